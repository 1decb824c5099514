"""Emission tomography: an image from Poisson counts of its projections."""
