"""Back ends: they evaluate a latent form and density forms on data."""
