# Usage: Rscript mclust.R FILE. Prints the seconds and the BIC (lower is better) of Mclust().
suppressMessages(library(mclust))
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1], header = FALSE)
set.seed(0)
seconds <- system.time(model <- Mclust(rows, verbose = FALSE))[["elapsed"]]
cat(seconds, sprintf("%.4f", -model$bic))
