"""Families: the distribution of a group of columns conditional on the hidden component."""
