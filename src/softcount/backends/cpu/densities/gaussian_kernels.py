"""Kernels of the Gaussian densities. Rows lie along the last axis, unless stated otherwise.

The arguments `columns`, `runs` and `row_indices` of the full-covariance kernels are
`NumericTile.sorted_columns`.
"""

import numpy as np

from softcount.backends.cpu.densities.numeric_tile import PatternRuns
from softcount.core.types import Array
from softcount.runtime.jit import inlined, kernel
from softcount.runtime.simd import LANES, load, splat, store


@kernel
def compute_masked_monomials(
    columns: Array, observed_mask: Array, centre: Array, out: Array
) -> None:
    """Write [observed, x, x²] for x = column - centre, or 0 where the cell is missing."""
    n_columns, n_rows = columns.shape
    for i in range(n_columns):
        for first in range(0, n_rows, LANES):
            observed = load(observed_mask, (i, first), LANES)
            value = (load(columns, (i, first), LANES) - centre[i]) * observed
            store(out, (i, first), observed)
            store(out, (n_columns + i, first), value)
            store(out, (2 * n_columns + i, first), value * value)


@kernel
def compute_diagonal_log_densities(
    columns: Array,
    observed_mask: Array,
    means: Array,
    half_precisions: Array,
    log_normalizers: Array,
    out: Array,
) -> None:
    """Sum log_normalizer - half_precision × (x - mean)², each (K, D), over the observed cells."""
    for first in range(0, columns.shape[1], LANES):
        for k in range(len(means)):
            total = splat(0.0, LANES)
            for i in range(len(columns)):
                observed = load(observed_mask, (i, first), LANES)
                value = (load(columns, (i, first), LANES) - means[k, i]) * observed
                total += observed * log_normalizers[k, i] - value * value * half_precisions[k, i]
            store(out, (k, first), total)


@kernel
def add_diagonal_moments(
    columns: Array, observed_mask: Array, means: Array, responsibilities: Array, moments: Array
) -> None:
    """Add the count, deviation and squared deviation of each cell to `moments` (3, K, D)."""
    for k in range(len(means)):
        for i in range(len(columns)):
            count = total = square = 0.0
            for row in range(columns.shape[1]):
                weight = responsibilities[k, row] * observed_mask[i, row]
                value = columns[i, row] - means[k, i]
                count += weight
                total += weight * value
                square += weight * value * value
            moments[0, k, i] += count
            moments[1, k, i] += total
            moments[2, k, i] += square


@inlined
def _sweep_missing_block(precision: Array, order: Array, n_missing: int, swept: Array) -> float:
    """Invert the submatrix of `precision` on `order[:n_missing]`; return its log-determinant.

    Gauss-Jordan elimination fills the first `n_missing` rows of `swept` (D, D), whose columns
    follow `order`: the conditional covariance of the missing cells, and then their negated
    regression slopes on the observed cells. Multiplying by the inverse instead would give
    inaccurate slopes for nearly dependent columns.
    """
    size = len(precision)
    for a in range(n_missing):
        for b in range(size):
            swept[a, b] = precision[order[a], order[b]]
    log_determinant = 0.0
    for pivot in range(n_missing):
        log_determinant += np.log(swept[pivot, pivot])
        reciprocal = 1.0 / swept[pivot, pivot]
        swept[pivot, pivot] = 1.0
        for b in range(size):
            swept[pivot, b] *= reciprocal
        for a in range(n_missing):
            if a != pivot:
                factor = swept[a, pivot]
                swept[a, pivot] = 0.0
                for b in range(size):
                    swept[a, b] -= factor * swept[pivot, b]
    return log_determinant


@inlined
def _compute_minor_log_determinant(whitener: Array, indices: Array, basis: Array) -> float:
    """Return the log-determinant of the precision's submatrix on `indices`, by Gram-Schmidt.

    Its rounding error grows only with the square root of the condition number. `basis` (D, D) is
    a workspace.
    """
    size, log_determinant = len(whitener), 0.0
    for a in range(len(indices)):
        for i in range(size):
            basis[a, i] = whitener[i, indices[a]]
        for b in range(a + 1):
            product = 0.0
            for i in range(size):
                product += basis[a, i] * basis[b, i]
            for i in range(size):
                if b < a:
                    basis[a, i] -= product * basis[b, i]
                else:
                    basis[a, i] /= np.sqrt(product)
        log_determinant += np.log(product)
    return log_determinant


@inlined
def _impute_deviations(
    swept: Array, order: Array, n_missing: int, start: int, stop: int, deviations: Array
) -> None:
    """Set the missing deviations of rows `start` to `stop` to their conditional expectations."""
    for a in range(n_missing):
        for row in range(start, stop):
            deviations[order[a], row] = 0.0
        for b in range(n_missing, len(order)):
            slope, j = -swept[a, b], order[b]
            for row in range(np.uintp(start), np.uintp(stop)):  # Unsigned, so that it vectorizes.
                deviations[order[a], row] += slope * deviations[j, row]


@inlined
def _subtract_mean(columns: Array, mean: Array, out: Array) -> None:
    for i in range(len(columns)):
        for first in range(0, columns.shape[1], LANES):
            store(out, (i, first), load(columns, (i, first), LANES) - mean[i])


@kernel
def compute_full_log_densities(
    columns: Array,
    runs: PatternRuns,
    row_indices: Array,
    means: Array,
    whiteners: Array,
    precisions: Array,
    log_normalizers: Array,
    is_ill_conditioned: bool,
    workspace: Array,
    out: Array,
    row_normalizers: Array,
) -> None:
    """Write the log-densities (K, B), centring the rows on the mean of each component.

    An incomplete row is completed by conditional expectations, which gives the Mahalanobis distance
    of its observed cells. Shapes: whiteners, precisions (K, D, D); log_normalizers (K); workspace
    (2, D + 1, B). Unless it is empty, `row_normalizers` (K, B) receives the log-densities at
    distance 0.
    """
    bounds, orders, missing_counts = runs
    n_columns, n_rows = columns.shape
    swept = np.empty((n_columns, n_columns))
    deviations, whitened, totals = workspace[0, 1:], workspace[1, 1:], workspace[0, 0]
    for k in range(len(means)):
        _subtract_mean(columns, means[k], deviations)
        for run in range(len(missing_counts)):
            start, stop, n_missing = bounds[run], bounds[run + 1], missing_counts[run]
            log_determinant = _sweep_missing_block(precisions[k], orders[run], n_missing, swept)
            _impute_deviations(swept, orders[run], n_missing, start, stop, deviations)
            if is_ill_conditioned:
                missing = orders[run, :n_missing]
                log_determinant = _compute_minor_log_determinant(whiteners[k], missing, swept)
            normalizer = log_normalizers[k]
            for row in range(start, stop):
                totals[row] = normalizer + 0.5 * (n_missing * np.log(2 * np.pi) - log_determinant)
        for row in range(row_normalizers.shape[1]):
            row_normalizers[k, row_indices[row]] = totals[row]
        np.dot(whiteners[k], deviations, whitened)
        for first in range(0, n_rows, LANES):
            distance = splat(0.0, LANES)
            for i in range(n_columns):
                value = load(whitened, (i, first), LANES)
                distance += value * value
            store(totals, (first,), load(totals, (first,), LANES) - distance * 0.5)
        for row in range(n_rows):
            out[k, row_indices[row]] = totals[row]


@kernel
def add_full_moments(
    columns: Array,
    runs: PatternRuns,
    row_indices: Array,
    means: Array,
    precisions: Array,
    responsibilities: Array,
    covariance_weights: Array,
    workspace: Array,
    moments: Array,
) -> None:
    """Add the expected sum of [1, d] [1, d]ᵀ, for d = row - mean, to `moments` (K, D + 1, D + 1).

    `covariance_weights` (K, B) multiply the conditional covariances of missing cells. `workspace`
    has shape (2, D + 1, B).
    """
    bounds, orders, missing_counts = runs
    n_columns, n_rows = columns.shape
    swept = np.empty((n_columns, n_columns))
    product = np.empty((n_columns + 1, n_columns + 1))
    augmented, weighted, deviations = workspace[0], workspace[1], workspace[0, 1:]
    for k in range(len(means)):
        for row in range(n_rows):
            augmented[0, row] = 1.0
            weighted[0, row] = responsibilities[k, row_indices[row]]
        _subtract_mean(columns, means[k], deviations)
        for run in range(len(missing_counts)):
            start, stop = bounds[run], bounds[run + 1]
            n_missing, order = missing_counts[run], orders[run]
            if n_missing:
                _sweep_missing_block(precisions[k], order, n_missing, swept)
                _impute_deviations(swept, order, n_missing, start, stop, deviations)
                run_weight = 0.0
                for row in range(start, stop):
                    run_weight += covariance_weights[k, row_indices[row]]
                for a in range(n_missing):
                    for b in range(n_missing):
                        moments[k, 1 + order[a], 1 + order[b]] += run_weight * swept[a, b]
        for i in range(1, n_columns + 1):
            for first in range(0, n_rows, LANES):
                value = load(augmented, (i, first), LANES) * load(weighted, (0, first), LANES)
                store(weighted, (i, first), value)
        np.dot(weighted, augmented.T, product)
        for i in range(n_columns + 1):
            for j in range(n_columns + 1):
                moments[k, i, j] += product[i, j]


@kernel
def add_conditional_means(
    columns: Array,
    runs: PatternRuns,
    row_indices: Array,
    means: Array,
    precisions: Array,
    posteriors: Array,
    deviations: Array,
    out: Array,
) -> None:
    """Add the expectation of each cell, given the observed cells of its row, to `out` (B, D).

    `posteriors` has shape (B, K). `deviations` (D, B) is a workspace.
    """
    bounds, orders, missing_counts = runs
    swept = np.empty((len(columns), len(columns)))
    for k in range(len(means)):
        _subtract_mean(columns, means[k], deviations)
        for run in range(len(missing_counts)):
            start, stop, n_missing = bounds[run], bounds[run + 1], missing_counts[run]
            _sweep_missing_block(precisions[k], orders[run], n_missing, swept)
            _impute_deviations(swept, orders[run], n_missing, start, stop, deviations)
        for row in range(len(row_indices)):
            index = row_indices[row]
            for i in range(len(columns)):
                out[index, i] += posteriors[index, k] * (deviations[i, row] + means[k, i])


@kernel
def add_completed_moments(
    orders: Array,
    missing_counts: Array,
    covariances: Array,
    counts: Array,
    sums: Array,
    squares: Array,
    out: Array,
) -> None:
    """Like `add_full_moments`, given the moments of the observed deviations in P patterns.

    Shapes: covariances (K, D, D); counts (P, K); sums (P, K, D); squares (P, K, D, D).
    """
    size = sums.shape[2]
    precision, swept = np.empty((size, size)), np.empty((size, size))
    half, moments = np.empty((size, size + 1)), np.empty((size, size))
    all_columns = np.arange(size).astype(np.uintp)
    for k in range(len(covariances)):
        _sweep_missing_block(covariances[k], all_columns, size, precision)
        for pattern in range(len(orders)):
            order, n_missing = orders[pattern], missing_counts[pattern]
            _sweep_missing_block(precision, order, n_missing, swept)
            # Imputation is linear, so it applies to the rows and then to the columns.
            for i in range(size):
                half[i, 0] = sums[pattern, k, i]
                for j in range(size):
                    half[i, 1 + j] = squares[pattern, k, i, j]
            _impute_deviations(swept, order, n_missing, 0, size + 1, half)
            for i in range(size):
                for j in range(size):
                    moments[i, j] = half[j, 1 + i]
            _impute_deviations(swept, order, n_missing, 0, size, moments)
            for a in range(n_missing):
                for b in range(n_missing):
                    moments[order[a], order[b]] += counts[pattern, k] * swept[a, b]
            out[k, 0, 0] += counts[pattern, k]
            for i in range(size):
                out[k, 0, 1 + i] += half[i, 0]
                for j in range(size):
                    out[k, 1 + i, 1 + j] += moments[i, j]
