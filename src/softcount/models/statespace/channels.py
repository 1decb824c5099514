"""Summary statistics of the channels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.models.statespace.data import SequenceData

_RELATIVE_NOISE_FLOOR = 1e-8


@dataclass(frozen=True, eq=False)
class ChannelStatistics:
    """The location, scale and variance floor of D channels.

    Attributes
    ----------
    means, scales : ndarray of shape (D,)
        The mean and standard deviation of each channel.
    noise_floors : ndarray of shape (D,)
        The minimum variance of the measurement noise.
    noiseless_log_likelihood : float
        The log-likelihood of the training data if the prediction errors have variance
        `noise_floors`.
    """

    means: Array
    scales: Array
    noise_floors: Array
    noiseless_log_likelihood: float = np.inf

    @classmethod
    def from_data(cls, data: SequenceData) -> Self:
        """Compute the weighted statistics of `data`. Raise a `DataError` if no channel varies."""
        weights = np.repeat(data.weights, data.lengths)
        means = _compute_nan_mean(data.rows, weights)
        is_varying = np.nanmax(data.rows, axis=0) > np.nanmin(data.rows, axis=0)
        if not is_varying.any():
            raise DataError("every channel is constant, so there are no dynamics to fit")
        variances = np.where(is_varying, _compute_nan_mean((data.rows - means) ** 2, weights), 1.0)
        # First differences bound the noise and, unlike the variance, are not inflated by a trend.
        has_successor = np.ones(len(weights), dtype=bool)
        has_successor[np.cumsum(data.lengths) - 1] = False
        pair_weights = (weights * has_successor)[:-1]
        squared_differences = _compute_nan_mean(np.diff(data.rows, axis=0) ** 2, pair_weights)
        floors = _RELATIVE_NOISE_FLOOR * np.where(
            squared_differences > 0, squared_differences, variances
        )
        observed_counts = weights @ ~np.isnan(data.rows)
        log_likelihood = -observed_counts @ (np.log(2 * np.pi * floors) + 1) / 2
        return cls(means, np.sqrt(variances), floors, float(log_likelihood))

    @classmethod
    def from_channel_count(cls, n_channels: int) -> Self:
        """Return unit scales and no floor, for a model that has no training data."""
        return cls(np.zeros(n_channels), np.ones(n_channels), np.zeros(n_channels))


def wrap_rows(rows: Array, channel_names: Sequence[Hashable]) -> pd.DataFrame | Array:
    """Return `rows` (N, D) as a frame if all `channel_names` are strings, else unchanged."""
    has_names = all(isinstance(name, str) for name in channel_names)
    return pd.DataFrame(rows, columns=channel_names) if has_names else rows


def _compute_nan_mean(rows: Array, weights: Array) -> Array:
    """Return the weighted mean of the observed cells of each column; 0 if there are none."""
    observed_mask = ~np.isnan(rows)
    total_weights = np.maximum(weights @ observed_mask, np.finfo(float).tiny)
    return weights @ np.where(observed_mask, rows, 0.0) / total_weights
