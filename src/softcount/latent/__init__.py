"""Latent processes: the distribution of the hidden state of each row."""
