"""Mixtures and hidden Markov models with formulas: fitting, simulation, summaries and plots."""
