"""Covariance recursions of the Kalman filter and of the Durbin-Koopman disturbance smoother.

The model is x[t+1] = A x[t] + N(0, Q) and y[t] = C x[t] + N(0, R), with K states and D channels.
The smoother inverts no state covariance.

The covariances depend on the missing-value pattern but not on the observed values, and they
converge to a steady state. They are therefore stored in a table with one entry for each run of
consecutive steps that have equal covariances. `entry_indices[t]` is the entry of step t.

For matrices this small, a product costs less than the overhead of a BLAS call. All matrices except
those in the table are zero-padded to a multiple of the SIMD block size, `BLOCK`.
"""

import math
from typing import TypeAlias

import numpy as np

from softcount.core.types import Array
from softcount.runtime.buffers import round_up
from softcount.runtime.jit import kernel
from softcount.runtime.simd import BLOCK, load, splat, store

CovarianceTable: TypeAlias = tuple[Array, Array, Array]
"""For each of E entries: the predicted state covariance (E, K, K), the lower-triangular matrix
that whitens the innovation (E, D, D), and the transposed Kalman gain (E, D, K)."""

_STEADY_STATE_TOLERANCE = 1e-12
_LOG_TWO_PI = math.log(2 * math.pi)


def pad_matrix(matrix: Array) -> Array:
    """Return a copy of `matrix` with both axes zero-padded to a multiple of `BLOCK`."""
    padded = np.zeros([round_up(size, BLOCK) for size in matrix.shape])
    padded[: len(matrix), : matrix.shape[1]] = matrix
    return padded


@kernel
def _matmul_padded(left: Array, right: Array) -> Array:
    product = np.empty((len(left), right.shape[1]))
    for i in range(0, len(left), 4):
        for j in range(0, right.shape[1], BLOCK):
            sum0 = sum1 = sum2 = sum3 = splat(0.0, BLOCK)
            for k in range(len(right)):
                row = load(right, (k, j), BLOCK)
                sum0 += left[i, k] * row
                sum1 += left[i + 1, k] * row
                sum2 += left[i + 2, k] * row
                sum3 += left[i + 3, k] * row
            store(product, (i, j), sum0)
            store(product, (i + 1, j), sum1)
            store(product, (i + 2, j), sum2)
            store(product, (i + 3, j), sum3)
    return product


@kernel
def _add_scaled(total: Array, term: Array, factor: float) -> Array:
    """Add `factor * term` to `total` in place, and return `total`."""
    for i in range(len(total)):
        for j in range(0, total.shape[1], BLOCK):
            store(total, (i, j), load(total, (i, j), BLOCK) + factor * load(term, (i, j), BLOCK))
    return total


@kernel
def _copy_overlap(source: Array, target: Array) -> None:
    """Copy the leading rows and columns that both matrices have. Either may be the padded one."""
    for i in range(min(len(source), len(target))):
        for j in range(min(source.shape[1], target.shape[1])):
            target[i, j] = source[i, j]


@kernel
def _symmetrize_and_compare(new: Array, old: Array, size: int) -> bool:
    """Symmetrize `new` in place, and return whether it equals `old` within the tolerance."""
    is_equal = True
    for i in range(size):
        for j in range(i + 1):
            new[i, j] = new[j, i] = (new[i, j] + new[j, i]) / 2
            threshold = _STEADY_STATE_TOLERANCE**2 * new[i, i] * new[j, j]
            is_equal &= (new[i, j] - old[i, j]) ** 2 <= threshold
    return is_equal


@kernel
def _invert_cholesky_factor(matrix: Array, observed_mask: Array) -> float:
    """Replace the observed block of a covariance by its inverse Cholesky factor; zero the rest.

    Returns the Gaussian log normalizer of that block. Forming the inverse of the covariance itself
    would lose twice as many digits.
    """
    size, log_normalizer = len(observed_mask), 0.0
    for k in range(size):
        scale = 0.0
        if observed_mask[k]:
            log_normalizer -= (_LOG_TWO_PI + np.log(matrix[k, k])) / 2
            scale = 1 / np.sqrt(matrix[k, k])
        matrix[k, k] = 1.0
        for j in range(0, size, BLOCK):
            store(matrix, (k, j), scale * load(matrix, (k, j), BLOCK))
        # Entries left of the diagonal belong to the inverse, and those right of it to the factor.
        for i in range(k + 1, size):
            factor, matrix[i, k] = matrix[k, i], 0.0
            for j in range(0, size, BLOCK):
                if j <= k or j + BLOCK > i:
                    row = load(matrix, (i, j), BLOCK) - factor * load(matrix, (k, j), BLOCK)
                    store(matrix, (i, j), row)
        for j in range(k + 1, size):
            matrix[k, j] = 0.0
    return log_normalizer


@kernel
def filter_covariances(
    system: tuple[Array, ...],
    initial_covariance: Array,
    observed_mask: Array,
    entry_indices: Array,
    table: CovarianceTable,
) -> tuple[bool, Array, float]:
    """Run the forward covariance (Riccati) recursion.

    Parameters
    ----------
    system : tuple of ndarray
        Aᵀ, Cᵀ, Q and R, padded.
    initial_covariance : ndarray
        The covariance of the first state, padded.
    observed_mask : ndarray of bool, shape (T, D)
    entry_indices : ndarray of int, shape (T,)
        Output.
    table : CovarianceTable
        Output.

    Returns
    -------
    is_complete : bool
        False if `table` has too few entries. The other results are then invalid.
    next_covariance : ndarray
        The padded covariance of the state after the last step.
    log_normalizer : float
        The term of the log-likelihood that does not depend on the observed values.
    """
    At, Ct, Q, R = system
    covariances, whiteners, gains = table
    covariance, t, log_normalizer = initial_covariance, 0, 0.0
    for entry in range(len(gains)):
        cross_covariance = _matmul_padded(Ct.T, covariance)
        whitener = _add_scaled(_matmul_padded(cross_covariance, Ct), R, 1.0)
        step_log_normalizer = _invert_cholesky_factor(whitener, observed_mask[t])
        whitened_cross = _matmul_padded(whitener, cross_covariance)
        gain = _matmul_padded(whitener.T, _matmul_padded(whitened_cross, At))
        _copy_overlap(covariance, covariances[entry])
        _copy_overlap(whitener, whiteners[entry])
        _copy_overlap(gain, gains[entry])
        # The Joseph form is a sum of quadratic forms, so rounding cannot make it indefinite.
        closed_loop = _add_scaled(_matmul_padded(Ct, gain), At, -1.0)
        propagated = _matmul_padded(closed_loop.T, _matmul_padded(covariance, closed_loop))
        next_covariance = _add_scaled(_matmul_padded(gain.T, _matmul_padded(R, gain)), Q, 1.0)
        _add_scaled(next_covariance, propagated, 1.0)
        is_steady = _symmetrize_and_compare(next_covariance, covariance, gains.shape[2])
        covariance = next_covariance
        while True:
            entry_indices[t] = entry
            log_normalizer += step_log_normalizer
            t += 1
            if t == len(observed_mask):
                return True, covariance, log_normalizer
            for channel in range(observed_mask.shape[1]):
                is_steady &= observed_mask[t, channel] == observed_mask[t - 1, channel]
            if not is_steady:
                break
    return False, covariance, log_normalizer


@kernel
def smooth_covariances(
    A: Array, C: Array, entry_indices: Array, table: CovarianceTable
) -> tuple[Array, ...]:
    """Run the backward covariance recursion, and sum over steps the covariances that EM needs.

    Parameters
    ----------
    A, C : ndarray
        The transition and loading matrices, padded.
    entry_indices, table
        The outputs of `filter_covariances`.

    Returns
    -------
    tuple of ndarray
        Seven padded matrices. x is the state, and r and u are the state and measurement scores of
        `mean_kernels.smooth_scores`, with r taken at the following step. In order: the posterior
        covariance of the first state, of the last state, and summed over all states; then the sums
        of Cov(r), Cov(r, x), Cov(u) and Cov(u, x).
    """
    covariances, whiteners, gains = table
    first_xx, last_xx, sum_xx = np.zeros(A.shape), np.zeros(A.shape), np.zeros(A.shape)
    sum_rr, sum_rx = np.zeros(A.shape), np.zeros(A.shape)
    sum_uu, sum_ux = np.zeros((len(C), len(C))), np.zeros(C.shape)
    covariance, whitener, gain = np.zeros(A.shape), np.zeros(sum_uu.shape), np.zeros(C.shape)
    next_rr, t = np.zeros(A.shape), len(entry_indices) - 1
    while t >= 0:
        entry, run_end = entry_indices[t], t
        _copy_overlap(covariances[entry], covariance)
        _copy_overlap(whiteners[entry], whitener)
        _copy_overlap(gains[entry], gain)
        # `closed_loop`, `propagated`, `rx` and `xx` are negated, which avoids a copy of each.
        whitened_loadings = _matmul_padded(whitener, C)
        closed_loop = _add_scaled(_matmul_padded(gain.T, C), A, -1.0)
        propagated = _matmul_padded(next_rr, closed_loop)
        rr = _matmul_padded(whitened_loadings.T, whitened_loadings)
        _add_scaled(rr, _matmul_padded(closed_loop.T, propagated), 1.0)
        is_steady = _symmetrize_and_compare(rr, next_rr, gains.shape[2])
        t -= 1
        while is_steady and t >= 0 and entry_indices[t] == entry:
            t -= 1
        step_count = float(run_end - t)

        xx = _matmul_padded(covariance, _matmul_padded(rr, covariance))
        _add_scaled(xx, covariance, -1.0)
        if t < 0:
            _add_scaled(first_xx, xx, -1.0)
        if run_end == len(entry_indices) - 1:
            _add_scaled(last_xx, xx, -1.0)
        _add_scaled(sum_xx, xx, -step_count)
        _add_scaled(sum_rr, next_rr, step_count)
        rx = _matmul_padded(propagated, covariance)
        _add_scaled(sum_rx, rx, -step_count)
        whitened_cross = _matmul_padded(whitened_loadings, covariance)
        weighted_gain = _matmul_padded(gain, next_rr)
        _add_scaled(sum_uu, _matmul_padded(whitener.T, whitener), step_count)
        _add_scaled(sum_uu, _matmul_padded(weighted_gain, gain.T.copy()), step_count)
        _add_scaled(sum_ux, _matmul_padded(whitener.T, whitened_cross), step_count)
        _add_scaled(sum_ux, _matmul_padded(gain, rx), step_count)
        next_rr = rr
    return first_xx, last_xx, sum_xx, sum_rr, sum_rx, sum_uu, sum_ux
