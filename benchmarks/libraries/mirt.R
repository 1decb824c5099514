# Time a default fit of R's mirt, and print its seconds and log-likelihood.
# Arguments: a CSV file, the item type, and a number of exploratory factors or mirt's model syntax.
suppressMessages(library(mirt))
arguments <- commandArgs(trailingOnly = TRUE)
responses <- read.csv(arguments[1])
model <- type.convert(gsub(";", "\n", arguments[3]), as.is = TRUE)
invisible(mirt(responses[1:200, 1:4], 1, arguments[2], verbose = FALSE, TOL = 1))  # Warm-up.
seconds <- system.time(fit <- mirt(responses, model, arguments[2], verbose = FALSE))[["elapsed"]]
cat(seconds, sprintf("%.4f", extract.mirt(fit, "logLik")), "\n")
