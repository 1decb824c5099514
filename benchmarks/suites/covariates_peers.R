# Usage: Rscript covariates_peers.R MODEL FILE STARTS. Prints the seconds and the log-likelihood.
arguments <- commandArgs(trailingOnly = TRUE)
model <- arguments[1]
data <- read.csv(arguments[2])
start_count <- as.integer(arguments[3])
package <- switch(model, classes = , cheating = "poLCA", chain = , speed = "depmixS4", "flexmix")
suppressMessages(library(package, character.only = TRUE))

fit_flexmix <- function(formula, size, family = "gaussian") {
  control <- list(iter.max = 2000, tolerance = 1e-8, minprior = 0)
  flexmix(formula, data, k = size, model = FLXMRglm(family = family), control = control)@logLik
}
fit_classes <- function(formula) poLCA(formula, data, 2, calc.se = FALSE, verbose = FALSE)$llik
fit_chain <- function(...) {
  lengths <- rle(data$series)$lengths
  as.numeric(logLik(fit(depmix(data = data, nstates = 2, ntimes = lengths, ...), verbose = FALSE)))
}
fit_once <- switch(model,
  lines = function() fit_flexmix(y ~ x + z, 2),
  counts = function() fit_flexmix(count ~ x + z, 2, "poisson"),
  tone = function() fit_flexmix(tuned ~ stretchratio, 2),
  patent = function() fit_flexmix(Patents ~ lgRD, 3, "poisson"),
  betablocker = function() {
    fit_flexmix(cbind(Deaths, Total - Deaths) ~ Treated | Center, 3, "binomial")
  },
  classes = function() fit_classes(cbind(a, b, c, d, e) ~ z),
  cheating = function() fit_classes(cbind(LIEEXAM, LIEPAPER, FRAUD, COPYEXAM) ~ GPA),
  chain = function() fit_chain(response = w ~ 1, transition = ~z),
  speed = function() {
    fit_chain(
      response = list(rt ~ 1, correct ~ 1), family = list(gaussian(), binomial()),
      transition = ~Pacc
    )
  }
)

set.seed(0)
fit_safely <- function() tryCatch(fit_once(), error = function(error) -Inf)
times <- system.time(capture.output(values <- replicate(start_count, fit_safely())))
cat(times[["user.self"]] + times[["sys.self"]], format(max(values), digits = 12), "\n")
