"""Model selection, the bootstrap and evaluation of fitted estimators."""
