# Usage: Rscript lme4.R FILE FORMULA. Prints the CPU seconds of the fit and its REML likelihood.
suppressMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
frame <- read.csv(arguments[1])
control <- lmerControl(calc.derivs = FALSE)
times <- system.time(model <- lmer(as.formula(arguments[2]), frame, control = control))
cat(sprintf("%.4f %.6f\n", times[["user.self"]] + times[["sys.self"]], logLik(model)))
