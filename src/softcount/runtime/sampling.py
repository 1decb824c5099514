"""Inverse-CDF sampling of categorical distributions and Markov chains."""

import numpy as np

from softcount.core.types import Array, Rng
from softcount.runtime.jit import as_read_only, inlined, kernel


def sample_categorical_rows(probabilities: Array, row_indices: Array, rng: Rng) -> Array:
    """Draw one category from each of the distributions `probabilities[row_indices]`.

    Parameters
    ----------
    probabilities : ndarray of shape (n_distributions, n_categories)
    row_indices : ndarray of shape (n_samples,)
    rng : Generator

    Returns
    -------
    ndarray of shape (n_samples,)
    """
    samples = np.empty(len(row_indices), dtype=np.intp)
    cdfs, uniforms = as_read_only(probabilities.cumsum(axis=1)), rng.random(len(row_indices))
    _sample_rows(cdfs, as_read_only(row_indices, np.intp), uniforms, samples)
    return samples


def sample_categorical(probabilities: Array, n_samples: int, rng: Rng) -> Array:
    """Draw categories independently from one distribution.

    Parameters
    ----------
    probabilities : ndarray of shape (n_categories,)
    n_samples : int
    rng : Generator

    Returns
    -------
    ndarray of shape (n_samples,)
    """
    return sample_categorical_rows(probabilities[None], np.zeros(n_samples, dtype=np.intp), rng)


def sample_markov_chain(start_cdf: Array, transition_cdfs: Array, uniforms: Array) -> Array:
    """Draw one path of a Markov chain, with one step for each uniform variate or until STOP.

    Parameters
    ----------
    start_cdf : ndarray of shape (n_states,)
        Cumulative start probabilities.
    transition_cdfs : ndarray of shape (n_states, n_states) or (n_states, n_states + 1)
        Cumulative transition probabilities. An extra last column is STOP.
    uniforms : ndarray of shape (max_length,)
        Independent variates in [0, 1).

    Returns
    -------
    ndarray of shape (length,)
        The states before STOP.
    """
    path = np.empty(len(uniforms), dtype=np.intp)
    return path[: _sample_path(start_cdf, transition_cdfs, uniforms, path)]


@inlined
def _invert_cdf(cdfs: Array, row: int, uniform: float) -> int:
    """Binary search without branches, which random targets would mispredict."""
    first, size = 0, cdfs.shape[1]
    target = uniform * cdfs[row, size - 1]
    while size > 1:
        half = size // 2
        first += half * (cdfs[row, first + half - 1] <= target)
        size -= half
    return first


@kernel
def _sample_rows(cdfs: Array, row_indices: Array, uniforms: Array, samples: Array) -> None:
    for i in range(len(samples)):
        samples[i] = _invert_cdf(cdfs, row_indices[i], uniforms[i])


@kernel
def _sample_path(start_cdf: Array, transition_cdfs: Array, uniforms: Array, path: Array) -> int:
    """Write states until `path` is full or STOP is drawn, and return their count."""
    state = _invert_cdf(start_cdf.reshape(1, -1), 0, uniforms[0])
    for t in range(len(path)):
        if t:
            state = _invert_cdf(transition_cdfs, state, uniforms[t])
        if state == len(start_cdf):
            return t
        path[t] = state
    return len(path)
