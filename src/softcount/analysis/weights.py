"""Expansion of weights into the repetitions that they represent."""

import numpy as np

from softcount.core.types import Array

_MAX_REPETITION_COUNT = 10_000_000


def expand_weights(weights: Array) -> tuple[Array, Array]:
    """Split each weighted row or sequence into repetitions.

    Parameters
    ----------
    weights : ndarray of shape (n_items,)

    Returns
    -------
    item_indices, repetition_weights : ndarray of shape (n_repetitions,)
        The weight of a repetition is 1 if `weights` are integers that sum to at most ten million.
    """
    counts = np.ceil(weights / max(1.0, weights.sum() / _MAX_REPETITION_COUNT)).astype(np.intp)
    item_indices = np.repeat(np.arange(len(weights)), counts)
    return item_indices, weights[item_indices] / counts[item_indices]
