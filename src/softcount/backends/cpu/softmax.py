"""Kernels that turn a tile of log-densities into probabilities, in place."""

import numpy as np

from softcount.core.types import Array
from softcount.families.densities import LOG_ZERO
from softcount.runtime.jit import internal_kernel
from softcount.runtime.simd import LANES, STRIP, exceeds, load, maximum, splat, store
from softcount.runtime.vector_math import compute_exp, compute_log

# The exponential is one long dependency chain, so it needs several registers to hide its latency.
_WIDTH = min(2 * STRIP, LANES)


def restore_log_zero(log_values: Array) -> Array:
    """Replace values that derive from `LOG_ZERO` by -inf, in place, and return the array."""
    log_values[log_values < LOG_ZERO * 1e-10] = -np.inf
    return log_values


def may_contain_log_zero(log_likelihood: float) -> bool:
    """Whether a weighted sum of log-likelihoods may have a term that is `LOG_ZERO` or -inf."""
    return not log_likelihood > LOG_ZERO * 1e-20


@internal_kernel
def apply_softmax(
    tile: Array, offsets: Array, weights: Array, maxima: Array, totals: Array, counts: Array
) -> None:
    """Replace each column of `tile` by the softmax of `column + offsets`, times its weight.

    Shapes: tile (K, B); offsets (K); weights, maxima, totals (B); counts (K, LANES). Adds the
    results to `counts`. The log-sum-exp of each column is `maxima + log(totals)`.
    """
    n_components, width = tile.shape
    for column in range(0, width, LANES):
        max_value = splat(-np.inf, LANES)
        for k in range(n_components):
            max_value = maximum(load(tile, (k, column), LANES) + offsets[k], max_value)
        store(maxima, (column,), max_value)
    for column in range(0, width, _WIDTH):
        total = splat(0.0, _WIDTH)
        for k in range(n_components):
            value = load(tile, (k, column), _WIDTH) + offsets[k] - load(maxima, (column,), _WIDTH)
            value = compute_exp(value)
            store(tile, (k, column), value)
            total += value
        store(totals, (column,), maximum(total, 1.0))  # It is 0 where every value is -inf.
    for column in range(0, width, LANES):
        scale = load(weights, (column,), LANES) / load(totals, (column,), LANES)
        for k in range(n_components):
            responsibility = load(tile, (k, column), LANES) * scale
            store(tile, (k, column), responsibility)
            store(counts, (k, 0), load(counts, (k, 0), LANES) + responsibility)


@internal_kernel
def add_logs(values: Array, out: Array) -> None:
    """Add the logarithms of `values` (B), which must be positive, to `out` (B)."""
    for column in range(0, len(values), _WIDTH):
        log_value = compute_log(load(values, (column,), _WIDTH))
        store(out, (column,), load(out, (column,), _WIDTH) + log_value)


@internal_kernel
def exponentiate_columns(tile: Array, maxima: Array) -> None:
    """Replace each column of `tile` (K, B) by exp(column - its maximum); write `maxima` (B)."""
    n_components, width = tile.shape
    for column in range(0, width, LANES):
        max_value = splat(-np.inf, LANES)
        for k in range(n_components):
            max_value = maximum(load(tile, (k, column), LANES), max_value)
        store(maxima, (column,), max_value)
    for k in range(n_components):
        for column in range(0, width, _WIDTH):
            value = load(tile, (k, column), _WIDTH) - load(maxima, (column,), _WIDTH)
            store(tile, (k, column), compute_exp(value))


@internal_kernel
def argmax_columns(tile: Array, offsets: Array, maxima: Array) -> None:
    """Write the maximum of each column of `tile + offsets`; `tile[0]` receives its first index."""
    for column in range(0, tile.shape[1], _WIDTH):
        max_value, index = splat(-np.inf, _WIDTH), splat(0.0, _WIDTH)
        for k in range(len(tile)):
            value = load(tile, (k, column), _WIDTH) + offsets[k]
            index = maximum(exceeds(value, max_value) * k, index)
            max_value = maximum(value, max_value)
        store(tile, (0, column), index)
        store(maxima, (column,), max_value)
