"""Inference over latent states whose probabilities are `LogitTable`s, for many runs at once."""
