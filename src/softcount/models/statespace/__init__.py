"""Linear Gaussian state-space models, and the vibration modes that they imply."""
