# Usage: Rscript mhsmm.R FILE STATES MEAN_STAY MAX_STAY. Prints the seconds per iteration of hsmmfit().
suppressMessages(library(mhsmm))
arguments <- commandArgs(trailingOnly = TRUE)
values <- scan(arguments[1], quiet = TRUE)
k <- as.integer(arguments[2])
stays <- list(lambda = rep(as.numeric(arguments[3]) - 1, k), shift = rep(1, k), type = "poisson")
emission <- list(mu = 2 * (seq_len(k) - 1), sigma = rep(1, k))
model <- hsmmspec(rep(1 / k, k), (1 - diag(k)) / (k - 1), emission, stays, dnorm.hsmm, mstep = mstep.norm)
data <- structure(list(x = values, N = length(values)), class = "hsmm.data")
max_stay <- as.integer(arguments[4])
repeat_count <- max(1, 20000 %/% length(values))
seconds <- system.time(
  for (index in seq_len(repeat_count)) fit <- hsmmfit(data, model, M = max_stay, maxit = 2)
)[["elapsed"]]
cat(seconds / repeat_count / length(fit$loglik))
