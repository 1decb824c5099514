"""The gradient of the log-likelihood from the statistics of the smoother, by Fisher's identity."""

import numpy as np

from softcount.core.types import Params, Stats
from softcount.models.statespace.state_covariance import is_singular

REGRESSIONS = (
    ("process", ["transitions", "input_gains"], "process_noise"),
    ("measurement", ["loadings", "feedthrough", "means"], "measurement_noise"),
    ("initial", ["initial_mean"], "initial_covariance"),
)
"""The prefix of the statistics, the column blocks of the coefficients, and the noise of each."""


def compute_regression_gradients(params: Params, stats: Stats, count: int) -> Params:
    """Differentiate the first `count` of `REGRESSIONS`. Singular noise gives a gradient of 0."""
    gradient = {}
    for prefix, coefficient_names, noise_name in REGRESSIONS[:count]:
        noise, names = params[noise_name], [name for name in coefficient_names if name in params]
        precision = np.zeros_like(noise) if is_singular(noise) else np.linalg.inv(noise)
        widths = np.cumsum([params[name].size // len(noise) for name in names])
        blocks = np.split(precision @ stats[f"{prefix}_cross"], widths[:-1], axis=1)
        for name, block in zip(names, blocks, strict=True):
            gradient[name] = block.reshape(params[name].shape)
        excess = stats[f"{prefix}_scatter"] - stats[f"{prefix}_count"] * noise
        gradient[noise_name] = precision @ excess @ precision / 2
    return gradient
