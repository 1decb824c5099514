"""Inference in hidden Markov models."""
