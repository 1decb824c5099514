"""Models in which a latent process selects one of K components to emit each row."""
