"""Covariance structures, and the constraints and degeneracies of covariance matrices."""
