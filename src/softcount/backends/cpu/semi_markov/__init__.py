"""Inference in hidden semi-Markov models."""
