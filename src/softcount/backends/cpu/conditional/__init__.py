"""Latent processes with covariates, and mixtures of grouped rows."""
