"""Conversions between M Gaussians and the monomials of the rows about a fixed centre.

The monomials are 1, x and the lower triangle of x xᵀ, or [observed, x, x²] for a diagonal
covariance. With small matrices, NumPy's overhead would far exceed this arithmetic.
"""

from typing import NamedTuple

import numpy as np

from softcount.core.types import Array
from softcount.runtime.intrinsics import call_lazily
from softcount.runtime.jit import kernel, leaf_kernel

_LOG_2PI = float(np.log(2 * np.pi))


class MomentRule(NamedTuple):
    """How the sample moments give the covariances.

    Attributes
    ----------
    indicator_count : int
        The number of features that mark observed cells, if they are diagonal; otherwise 0.
    is_pooled : bool
        Whether variances are pooled over the columns, or matrices over the components.
    floor : ndarray of shape (D,)
    """

    indicator_count: int
    is_pooled: bool
    floor: Array


@kernel
def estimate_coefficients(sums: Array, rule: MomentRule, tables: Array, factors: Array) -> None:
    """Write to `tables` (R, K, F or more) the Gaussians that have the moments in `sums`.

    `factors` (R, K) receives their cancellation factors.
    """
    size, width = sums.shape[1], len(rule.floor)
    offsets, variances = np.empty((size, width)), np.empty((size, width))
    matrices = np.empty((0 if rule.indicator_count else size, width, width))
    for run in range(len(sums)):
        table, out, count = tables[run], factors[run], rule.indicator_count
        if count:
            call_lazily(_compute_diagonal_moments, sums[run], rule, offsets, variances)
            call_lazily(compute_diagonal_coefficients, offsets, variances, count, table, out)
        else:
            call_lazily(compute_full_moments, sums[run], offsets, matrices)
            if rule.is_pooled:
                call_lazily(_pool_matrices, sums[run], matrices)
            call_lazily(compute_full_coefficients, offsets, matrices, rule.floor, table, out)


@kernel
def compute_full_coefficients(
    offsets: Array, covariances: Array, floor: Array, coefficients: Array, cancellations: Array
) -> None:
    """Write the coefficients (M, F) of the monomials, and their cancellation factors (M).

    `offsets` (M, D) are the means minus the centre. The factor is not finite for a matrix of
    `covariances` (M, D, D) that is indefinite or near `floor` (D).
    """
    size = offsets.shape[1]
    factor, whitener = np.zeros((size, size)), np.zeros((size, size))
    precision = np.empty((size, size))
    for k in range(len(covariances)):
        log_normalizer = -0.5 * size * _LOG_2PI
        for i in range(size):
            for j in range(i + 1):
                total = covariances[k, i, j]
                for column in range(j):
                    total -= factor[i, column] * factor[j, column]
                factor[i, j] = total * whitener[j, j] if j < i else np.sqrt(total)
            whitener[i, i] = 1.0 / factor[i, i]
            log_normalizer -= np.log(factor[i, i])
            for j in range(i):
                total = 0.0
                for column in range(j, i):
                    total -= factor[i, column] * whitener[column, j]
                whitener[i, j] = total * whitener[i, i]
        floor_ratio = 0.0
        for i in range(size):
            for j in range(i + 1):
                total = 0.0
                for row in range(i, size):
                    total += whitener[row, i] * whitener[row, j]
                precision[i, j] = precision[j, i] = total
            floor_ratio += precision[i, i] * floor[i]
        constant, feature = log_normalizer, 1 + size
        cancellations[k] = 0.0 if floor_ratio <= 0.5 else np.inf
        for i in range(size):
            slope = 0.0
            for j in range(size):
                slope += precision[i, j] * offsets[k, j]
            coefficients[k, 1 + i] = slope
            constant -= 0.5 * slope * offsets[k, i]
            for j in range(i + 1):
                coefficients[k, feature] = precision[i, j] * (-1.0 if j < i else -0.5)
                feature += 1
            square = offsets[k, i] * offsets[k, i] + covariances[k, i, i]
            cancellations[k] += precision[i, i] * square
        coefficients[k, 0] = constant


@leaf_kernel
def recentre_full_moments(moments: Array, offsets: Array, sums: Array, squares: Array) -> None:
    """Convert sums (M, F) of monomials to `sums` (M, D) and `squares` (M, D, D) about the means."""
    size = offsets.shape[1]
    for k in range(len(offsets)):
        feature = 1 + size
        for i in range(size):
            sums[k, i] = moments[k, 1 + i] - moments[k, 0] * offsets[k, i]
            for j in range(i + 1):
                cross_terms = offsets[k, i] * moments[k, 1 + j] + offsets[k, j] * sums[k, i]
                squares[k, i, j] = squares[k, j, i] = moments[k, feature] - cross_terms
                feature += 1


@leaf_kernel
def compute_full_moments(sums: Array, offsets: Array, covariances: Array) -> None:
    """Convert sums (M, F or more) of monomials to `offsets` (M, D) and `covariances` (M, D, D)."""
    size = offsets.shape[1]
    for k in range(len(offsets)):
        feature, scale = 1 + size, 1.0 / sums[k, 0]
        for i in range(size):
            offsets[k, i] = sums[k, 1 + i] * scale
            for j in range(i + 1):
                value = sums[k, feature] * scale - offsets[k, i] * offsets[k, j]
                covariances[k, i, j] = covariances[k, j, i] = value
                feature += 1


@leaf_kernel
def _pool_matrices(sums: Array, matrices: Array) -> None:
    for i in range(matrices.shape[1]):
        for j in range(matrices.shape[2]):
            scatter = count = 0.0
            for k in range(len(sums)):
                scatter, count = scatter + sums[k, 0] * matrices[k, i, j], count + sums[k, 0]
            for k in range(len(sums)):
                matrices[k, i, j] = scatter / count


@leaf_kernel
def _compute_diagonal_moments(
    sums: Array, rule: MomentRule, offsets: Array, variances: Array
) -> None:
    """Like `compute_full_moments`, for `variances` (M, D), which are clipped at the floor."""
    size, first = len(rule.floor), rule.indicator_count
    for k in range(len(offsets)):
        scatter = total_count = 0.0
        for i in range(size):
            count = sums[k, min(i, first - 1)]
            offset = offsets[k, i] = sums[k, first + i] / count
            variances[k, i] = sums[k, first + size + i] / count - offset * offset
            scatter, total_count = scatter + count * variances[k, i], total_count + count
        for i in range(size):
            variance = scatter / total_count if rule.is_pooled else variances[k, i]
            variances[k, i] = max(variance, rule.floor[i])


@leaf_kernel
def compute_diagonal_coefficients(
    offsets: Array,
    variances: Array,
    indicator_count: int,
    coefficients: Array,
    cancellations: Array,
) -> None:
    """Like `compute_full_coefficients`, for `variances` (M, D)."""
    size = offsets.shape[1]
    for k in range(len(offsets)):
        coefficients[k, 0] = cancellations[k] = 0.0
        for i in range(size):
            precision = 1.0 / variances[k, i]
            distance = 0.5 * precision * offsets[k, i] * offsets[k, i]
            constant = -0.5 * (np.log(variances[k, i]) + _LOG_2PI) - distance
            if i < indicator_count:
                coefficients[k, i] = constant
            else:
                coefficients[k, 0] += constant
            coefficients[k, indicator_count + i] = precision * offsets[k, i]
            coefficients[k, indicator_count + size + i] = -0.5 * precision
            cancellations[k] += distance
