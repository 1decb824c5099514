"""Families whose distribution depends on covariates."""
