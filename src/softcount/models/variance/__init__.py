"""Variance components: a linear mixed model with one random effect."""
