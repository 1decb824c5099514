"""The term of the negative binomial log-density that is not linear in features of the count.

For a count x and the shape θ, it is the sum of ``log(1 + j / θ)`` over j < x. That form has
no cancellation in the Poisson limit, unlike a difference of log-gamma functions. Small counts read
it from a table, and larger ones continue from the end of the table with Stirling's series.

The kernels hold `BLOCK` rows in a vector, so their arrays (K, B) are padded to a multiple of that.
"""

from typing import Any

import numpy as np

from softcount.core.types import Array, Stats
from softcount.families.densities import CustomDensity, LinearDensity
from softcount.runtime.buffers import round_up
from softcount.runtime.jit import as_read_only, inlined, internal_kernel, kernel
from softcount.runtime.simd import BLOCK, Vector, gather_column, load, splat, store, sum_of
from softcount.runtime.vector_math import compute_log

# From here on, three terms of Stirling's series are exact in float64.
_TABLE_END = 64
_COUNTS = np.arange(float(_TABLE_END))


def add_dispersion_term(linear: LinearDensity, shapes: Array) -> CustomDensity:
    """Complete the linear part of a negative binomial density.

    Parameters
    ----------
    linear : LinearDensity
        Its first D features are the counts, with 0 where missing.
    shapes : ndarray of shape (K, D)

    Returns
    -------
    CustomDensity
        Its statistics are the ``"sums"`` of `linear`, and ``"slope"`` and ``"curvature"`` (K, D),
        as in `NegativeBinomialSums`.
    """
    shapes = as_read_only(shapes)

    def log_density(rows: Array) -> Array:
        log_densities = _pad_columns(linear.coefficients @ rows.T)
        _add_values(as_read_only(rows), shapes, _COUNTS, log_densities)
        return log_densities[:, : len(rows)].T

    def compute_stats(rows: Array, responsibilities: Array) -> Stats:
        totals, weights = np.empty((2, *shapes.shape)), responsibilities.T
        _sum_derivatives(as_read_only(rows), shapes, _pad_columns(weights), totals)
        return {"sums": weights @ rows, "slope": totals[0], "curvature": totals[1]}

    return CustomDensity(log_density, compute_stats)


def _pad_columns(values: Array) -> Array:
    if padding := round_up(values.shape[1], BLOCK) - values.shape[1]:
        values = np.pad(values, ((0, 0), (0, padding)))
    return np.require(values, requirements=["C", "W"])


@inlined
def _compute_log1p(x: Any) -> Any:
    rounded = x + 1.0
    return compute_log(rounded) + (x - (rounded - 1.0)) / rounded


@inlined
def _compute_stirling_remainder(inverse: Vector) -> Vector:
    square = inverse * inverse
    return (1 / 12 - square * (1 / 360 - square * (1 / 1260))) * inverse


@internal_kernel
def _split_counts(rows: Array, column: int, indices: Array, excesses: Array) -> int:
    """Split each count into a table index and an excess. Return the largest, up to the end + 1."""
    largest = 0.0
    for row in range(len(indices)):
        count = rows[row, column] if row < len(rows) else 0.0
        indices[row], excesses[row] = int(min(count, _TABLE_END)), max(count - _TABLE_END, 0.0)
        largest = max(largest, count)
    return int(min(largest, _TABLE_END + 1))


@kernel
def _add_values(rows: Array, shapes: Array, counts: Array, out: Array) -> None:
    width = out.shape[1]
    indices, excesses = np.empty(width, np.intp), np.empty(width)
    table = np.zeros((_TABLE_END + 1, 1))
    for j in range(shapes.shape[1]):
        largest = _split_counts(rows, j, indices, excesses)
        for k in range(len(shapes)):
            for x in range(0, min(largest, _TABLE_END), BLOCK):
                ratios = load(counts, (x,), BLOCK) * (1 / shapes[k, j])
                store(table, (x + 1, 0), _compute_log1p(ratios))
            for x in range(min(largest, _TABLE_END)):
                table[x + 1, 0] += table[x, 0]
            for row in range(0, width, BLOCK):
                values = load(out, (k, row), BLOCK) + gather_column(table, indices, row, 0)
                store(out, (k, row), values)
            if largest <= _TABLE_END:
                continue
            start, rate = shapes[k, j] + _TABLE_END, np.log1p(_TABLE_END / shapes[k, j]) - 1
            offset = _compute_stirling_remainder(splat(1 / start, BLOCK))
            for row in range(0, width, BLOCK):
                excess = load(excesses, (row,), BLOCK)
                if sum_of(excess) > 0:
                    end = excess + start
                    values = excess * rate + (end - 0.5) * _compute_log1p(excess * (1 / start))
                    values += _compute_stirling_remainder(1.0 / end) - offset
                    store(out, (k, row), load(out, (k, row), BLOCK) + values)


@kernel
def _sum_derivatives(rows: Array, shapes: Array, weights: Array, out: Array) -> None:
    width = weights.shape[1]
    indices, excesses = np.empty(width, np.intp), np.empty(width)
    table = np.zeros((_TABLE_END + 1, 2))
    for j in range(shapes.shape[1]):
        largest = _split_counts(rows, j, indices, excesses)
        for k in range(len(shapes)):
            shape = shapes[k, j]
            for x in range(min(largest, _TABLE_END)):
                fraction = x / (shape + x)
                table[x + 1, 0] = table[x, 0] - fraction
                table[x + 1, 1] = table[x, 1] + fraction * (1 - fraction)
            slope = curvature = splat(0.0, BLOCK)
            for row in range(0, width, BLOCK):
                weight = load(weights, (k, row), BLOCK)
                slope += weight * gather_column(table, indices, row, 0)
                curvature += weight * gather_column(table, indices, row, 1)
            a = 1 / (shape + _TABLE_END)
            for row in range(0, width if largest > _TABLE_END else 0, BLOCK):
                excess, weight = load(excesses, (row,), BLOCK), load(weights, (k, row), BLOCK)
                if sum_of(excess) > 0:
                    # The increment of the digamma function from 1 / a to 1 / b, and the
                    # decrement of the trigamma function.
                    b = 1.0 / (excess + (shape + _TABLE_END))
                    difference, cube = excess * b * a, b * b * b
                    digamma = _compute_log1p(excess * a) + difference * (0.5 + (a + b) * (1 / 12))
                    digamma -= (a**4 - cube * b) * (1 / 120)
                    trigamma = difference * (1.0 + (a + b) * 0.5) + (a**3 - cube) * (1 / 6)
                    trigamma -= (a**5 - cube * b * b) * (1 / 30)
                    slope += weight * (digamma * shape - excess)
                    curvature += weight * (digamma - trigamma * shape) * shape
            out[0, k, j], out[1, k, j] = sum_of(slope), sum_of(curvature)
