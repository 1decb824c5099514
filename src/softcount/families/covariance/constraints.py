"""The variance floor, and the M-step of a covariance matrix with fixed entries.

The floor clips eigenvalues, which is the exact M-step under that constraint; adding a ridge could
decrease the likelihood. It is relative to each column's within-cluster scale.

In this module, `covariances` has shape (..., D, D) and `floor` has shape (D,).
"""

from dataclasses import dataclass

import numpy as np

from softcount.core.domains import Covariance
from softcount.core.types import Array
from softcount.core.validation import check_argument
from softcount.runtime.jit import as_read_only, kernel

FLOOR_TOLERANCE = 1.01
"""A variance of at most this multiple of the floor counts as being at the floor."""

_RELATIVE_FLOOR = 1e-10
# Relative to the matrix's diagonal. Below it, rounding errors dominate the Cholesky factor.
_MIN_RELATIVE_EIGENVALUE = 1e-12
# In units of the floor.
_MAX_CORRECTION = 1e11
# Keeps the floor negligible within a cluster, however extreme an outlier is.
_MAX_FLOOR_INCREASE = 1e6
# Up to this many columns, the overhead of calling LAPACK exceeds its arithmetic.
_MAX_KERNEL_SIZE = 32
_MAX_SCORING_STEPS = 20
_MAX_STEP_HALVINGS = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class FlooredCovariance(Covariance):
    """The domain of covariance matrices whose eigenvalues the M-step clips at `floor` (D,)."""

    floor: Array

    def clip_to_bounds(self, value: Array) -> Array:
        return clip_eigenvalues(value, self.floor)


def compute_variance_floor(scale: Array) -> Array:
    """Return the minimum variance (D,) of columns with the within-cluster `scale` (D,)."""
    return _RELATIVE_FLOOR * scale**2


def raise_floor_to_range(floor: Array, ranges: Array) -> Array:
    """Return a floor (D,) at which any covariance of values with `ranges` (D,) is representable.

    Otherwise the floor of a wide component is relative to its variances. It then moves with them,
    so the M-step is not exact, and the likelihood can decrease.
    """
    max_variances = (ranges / 2) ** 2
    return np.clip(_MIN_RELATIVE_EIGENVALUE * max_variances, floor, _MAX_FLOOR_INCREASE * floor)


def clip_eigenvalues(covariances: Array, floor: Array) -> Array:
    """Return `covariances` with every eigenvalue raised to at least the floor."""
    if not (is_low := find_near_floor(covariances, floor)).any():
        return covariances
    scaled, scaling = _scale_by_floor(covariances[is_low], floor)
    # An infeasible extrapolation can give any entries. Its caller rejects the result.
    eigenvalues, eigenvectors = np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0.0))
    correction = eigenvectors * np.sqrt(np.maximum(1 - eigenvalues, 0.0))[..., None, :]
    clipped = covariances.copy()
    clipped[is_low] += (correction @ correction.mT) * scaling
    # The rounding error of a large correction can exceed the floor, so it is corrected in turn.
    is_low[is_low] = (eigenvalues[:, 0] < -_MAX_CORRECTION) & np.isfinite(scaled).all(axis=(1, 2))
    if is_low.any():
        clipped[is_low] = clip_eigenvalues(clipped[is_low], floor)
    return clipped


def find_null_directions(covariances: Array, floor: Array) -> Array:
    """Return the eigenvectors (..., D, D) as columns, set to 0 unless they are at the floor."""
    directions = np.zeros(covariances.shape)
    if (is_low := find_near_floor(covariances, floor)).any():
        eigenvalues, eigenvectors = np.linalg.eigh(_scale_by_floor(covariances[is_low], floor)[0])
        directions[is_low] = eigenvectors * (eigenvalues <= FLOOR_TOLERANCE)[..., None, :]
    return directions


def round_to_floor(covariances: Array, whiteners: Array, floor: Array) -> tuple[Array, Array]:
    """Set the eigenvalues that are near the floor exactly to it, in the `whiteners` (..., D, D).

    A covariance matrix represents such an eigenvalue to only a few digits, and that error would
    exceed the gain of an EM iteration. A whitener W, for which Wᵀ W is the precision, represents
    it accurately. Returns the new whiteners, and the change (...) of each log |det W|.
    """
    roots = _compute_floor_roots(covariances, floor)[..., None, :]
    left, singular_values, right = np.linalg.svd(whiteners * roots)
    is_at_floor = np.abs(singular_values**2 - 1) < FLOOR_TOLERANCE - 1
    singular_values = np.where(is_at_floor, singular_values, 1.0)
    corrections = (left * (1 - singular_values)[..., None, :]) @ right / roots
    return whiteners + corrections, -np.log(singular_values).sum(axis=-1)


def fit_with_fixed_entries(covariances: Array, estimates: Array, fixed_mask: Array) -> Array:
    """Apply `optimize_free_entries` to each matrix that has both fixed and free entries.

    Parameters
    ----------
    covariances, estimates : ndarray of shape (..., D, D)
        The current matrices, and the unconstrained estimates.
    fixed_mask : ndarray of bool, shape (..., D, D)
        Must be symmetric.

    Returns
    -------
    ndarray of shape (..., D, D)
        The other matrices are those of `estimates`.
    """
    is_symmetric = (fixed_mask == fixed_mask.mT).all()
    check_argument(is_symmetric, "the mask of fixed covariances", fixed_mask, "symmetric")
    fitted = estimates.copy()
    for index in np.ndindex(covariances.shape[:-2]):
        if (mask := fixed_mask[index]).any() and not mask.all():
            fitted[index] = optimize_free_entries(covariances[index], estimates[index], mask)
    return fitted


def optimize_free_entries(covariance: Array, estimate: Array, fixed_mask: Array) -> Array:
    """Increase the Gaussian likelihood over the free entries, by Fisher scoring.

    Parameters
    ----------
    covariance : ndarray of shape (D, D)
        The starting point, which supplies the fixed entries.
    estimate : ndarray of shape (D, D)
        The unconstrained maximum-likelihood estimate.
    fixed_mask : ndarray of bool, shape (D, D)

    Returns
    -------
    ndarray of shape (D, D)
        Positive definite, with a likelihood at least that of `covariance`.
    """
    rows, columns = np.nonzero(np.tril(~fixed_mask))
    scaling = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    current, target = covariance / scaling, estimate / scaling
    for _ in range(_MAX_SCORING_STEPS):
        precision = np.linalg.inv(current)
        information = (
            precision[np.ix_(rows, rows)] * precision[np.ix_(columns, columns)]
            + precision[np.ix_(rows, columns)] * precision[np.ix_(columns, rows)]
        )
        gradient = (precision @ (target - current) @ precision)[rows, columns]
        step = np.zeros_like(current)
        step[rows, columns] = np.linalg.lstsq(information, gradient)[0]
        loss = _compute_negative_log_likelihood(current, target)
        for halving_count in range(_MAX_STEP_HALVINGS):
            trial = current + (step + step.T) / 2**halving_count
            if _compute_negative_log_likelihood(trial, target) < loss:
                current = trial
                break
        else:
            break
    return current * scaling


def _compute_floor_roots(covariances: Array, floor: Array) -> Array:
    """The square roots (..., D) of the floor, which is raised for a very large variance."""
    variances = np.diagonal(covariances, axis1=-2, axis2=-1)
    return np.sqrt(np.maximum(floor, _MIN_RELATIVE_EIGENVALUE * variances))


def _scale_by_floor(covariances: Array, floor: Array) -> tuple[Array, Array]:
    """The matrices scaled so that the floor is the identity, and the elementwise divisor."""
    roots = _compute_floor_roots(covariances, floor)
    scaling = roots[..., :, None] * roots[..., None, :]
    return covariances / scaling, scaling


def find_near_floor(covariances: Array, floor: Array) -> Array:
    """Return a mask (...) that includes every matrix with an eigenvalue at or below the floor."""
    mask = np.zeros(covariances.shape[:-2], dtype=bool)
    if len(floor) <= _MAX_KERNEL_SIZE:
        matrices = as_read_only(covariances.reshape(-1, len(floor), len(floor)))
        _mark_indefinite(matrices, as_read_only(floor), mask.reshape(-1))
        return mask
    scaled, _ = _scale_by_floor(covariances, floor)
    try:
        np.linalg.cholesky(scaled - FLOOR_TOLERANCE * np.eye(len(floor)))
    except np.linalg.LinAlgError:
        mask.fill(True)
    return mask


@kernel
def _mark_indefinite(covariances: Array, floor: Array, mask: Array) -> None:
    """Set `mask` (M) where a matrix (M, D, D), minus the floor, has no Cholesky factor."""
    factor = np.empty((len(floor), len(floor)))
    for matrix in range(len(covariances)):
        for i in range(len(floor)):
            for j in range(i + 1):
                total = covariances[matrix, i, j]
                if j == i:
                    total -= FLOOR_TOLERANCE * max(floor[i], _MIN_RELATIVE_EIGENVALUE * total)
                for column in range(j):
                    total -= factor[i, column] * factor[j, column]
                factor[i, j] = total / factor[j, j] if j < i else np.sqrt(total)
            if not factor[i, i] > 0:
                mask[matrix] = True


def _compute_negative_log_likelihood(covariance: Array, estimate: Array) -> float:
    """Up to a constant and a factor; infinite if `covariance` is not positive definite."""
    try:
        log_determinant = 2 * np.log(np.diag(np.linalg.cholesky(covariance))).sum()
    except np.linalg.LinAlgError:
        return np.inf
    return float(log_determinant + np.trace(np.linalg.solve(covariance, estimate)))
