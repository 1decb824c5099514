"""Plain EM for Gaussian mixtures of one size and different covariance structures, as one batch.

A run's state is its sums (K, F + 1) of the monomials of the rows, as in `MixturePass`. All
covariances are held as full matrices, so that one E-step serves every structure.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from softcount.backends.cpu.stacked import gaussian_kernels
from softcount.backends.cpu.stacked.features import FullGaussianFeatures
from softcount.backends.cpu.stacked.passes import MixturePass
from softcount.core.types import Array
from softcount.data.encoded import EncodedData
from softcount.families.covariance import eigen_kernels
from softcount.families.covariance.registry import STRUCTURE_CODES
from softcount.runtime.jit import as_read_only

# Beyond this factor on the rounding errors, a component counts as collapsed.
_MAX_CANCELLATION = 1e9
_NO_EIGENVECTORS = np.empty((0, 0, 0, 0))
_DIAGONAL_CODE_COUNT = sum(code.endswith("I") for code in STRUCTURE_CODES)


class Runs(NamedTuple):
    """R runs with K components, in increasing order of `codes`.

    Attributes
    ----------
    codes : ndarray of shape (R,)
        Indices of `STRUCTURE_CODES`.
    sums : ndarray of shape (R, K, F + 1)
        The statistics for the next M-step.
    tables, offsets, covariances : ndarray of shape (R, K, F + 1), (R, K, D) and (R, K, D, D)
        The coefficients of the log-densities followed by the log-weight, the means less the
        centre, and the covariances that gave `sums`.
    log_likelihoods : ndarray of shape (R,)
        -inf for a run that has collapsed.
    is_stopped : ndarray of bool, shape (R,)
    """

    codes: Array
    sums: Array
    tables: Array
    offsets: Array
    covariances: Array
    log_likelihoods: Array
    is_stopped: Array


class StructureEM:
    """Advances `Runs` on `data`, which are complete numeric rows with the variance `floor` (D,)."""

    def __init__(self, data: EncodedData, floor: Array) -> None:
        rows = data.encoded_groups[0]
        self.centre, self._floor = np.median(rows, axis=0), as_read_only(floor)
        self._features = features = FullGaussianFeatures(self.centre).compute_features(rows)
        self._pass = MixturePass([data], lambda _: features, len(features))

    def sum_rows(self, indices: Array, responsibilities: Array) -> Array:
        """Return the sums (..., K, F + 1) of the rows at `indices`, for weights (..., K, rows)."""
        sums = responsibilities @ self._features[:, indices].T
        return np.concatenate([sums, sums[..., :1]], axis=-1)

    def compute_posteriors(self, table: Array) -> Array:
        """Return the posteriors (K, N) of one run."""
        return softmax(table[:, :-1] @ self._features + table[:, -1:], axis=0)

    def start_runs(self, codes: Array, sums: Array) -> Runs:
        """Create runs whose iterative M-steps begin at the pooled covariance of their `sums`."""
        offsets, estimates = self._compute_moments(sums)
        covariances = _pool_matrices(estimates, sums[..., -1]).repeat(sums.shape[1], axis=1)
        outcomes = np.full(len(codes), -np.inf), np.zeros(len(codes), dtype=bool)
        return Runs(codes, sums, np.zeros(sums.shape), offsets, covariances, *outcomes)

    def advance_runs(self, runs: Runs, max_step_count: int, min_gain: float) -> None:
        """Iterate in place, and stop each run when its log-likelihood gains under `min_gain`."""
        for _ in range(max_step_count):
            if not len(active := np.flatnonzero(~runs.is_stopped)):
                return
            sums = runs.sums[active]
            offsets, estimates = self._compute_moments(sums)
            counts = as_read_only(sums[..., -1])
            current = as_read_only(runs.covariances[active])
            covariances = _constrain_runs(
                runs.codes[active], as_read_only(estimates), counts, current
            )
            tables, cancellations = np.empty(sums.shape), np.empty(counts.shape)
            gaussian_kernels.compute_full_coefficients(
                _merge_runs(offsets),
                _merge_runs(covariances),
                self._floor,
                _merge_runs(tables),
                cancellations.ravel(),
            )
            tables[..., -1] = np.log(counts / counts.sum(axis=1, keepdims=True))
            runs.sums[active], totals = self._pass.run_e_steps(tables, np.zeros_like(active))
            totals[~(cancellations.max(axis=1) < _MAX_CANCELLATION) | np.isnan(totals)] = -np.inf
            runs.is_stopped[active] = ~(totals - runs.log_likelihoods[active] > min_gain)
            runs.tables[active], runs.log_likelihoods[active] = tables, totals
            runs.offsets[active], runs.covariances[active] = offsets, covariances

    def _compute_moments(self, sums: Array) -> tuple[Array, Array]:
        shape = *sums.shape[:2], len(self.centre)
        offsets, estimates = np.empty(shape), np.empty((*shape, shape[-1]))
        gaussian_kernels.compute_full_moments(*map(_merge_runs, (sums, offsets, estimates)))
        return offsets, estimates


def _merge_runs(values: Array) -> Array:
    return values.reshape(-1, *values.shape[2:])


def _pool_matrices(matrices: Array, counts: Array) -> Array:
    fractions = counts / counts.sum(axis=1, keepdims=True)
    return np.einsum("rk,rkij->rij", fractions, matrices)[:, None]


def _constrain_runs(codes: Array, estimates: Array, counts: Array, current: Array) -> Array:
    """One cycle of the M-step of each run's structure, which ignores the variance floor."""
    bounds = np.searchsorted(codes, np.arange(len(STRUCTURE_CODES) + 1)).tolist()
    diagonal, out = slice(bounds[_DIAGONAL_CODE_COUNT]), estimates.copy()
    diagonals, old = (as_read_only(m[diagonal].diagonal(0, 2, 3)) for m in (estimates, current))
    variances = diagonals.copy()
    for code, first, stop in zip(STRUCTURE_CODES, bounds, bounds[1:], strict=False):
        if first == stop or code in ("VVI", "VVV"):
            continue
        runs = slice(first, stop)
        if code == "VII":
            variances[runs] = diagonals[runs].mean(axis=-1, keepdims=True)
        elif code == "EEE":
            out[runs] = _pool_matrices(estimates[runs], counts[runs])
        elif code[2] == "I":
            rule = eigen_kernels.VARIANCE_RULES.index(code[:2])
            arguments = diagonals[runs], counts[runs], old[runs]
            eigen_kernels.fit_diagonals(rule, *arguments, 1, variances[runs])
        else:
            rule = eigen_kernels.VARIANCE_RULES.index(code[:2])
            arguments = estimates[runs], counts[runs], current[runs]
            eigen_kernels.fit_matrices(
                rule, code[2] == "E", *arguments, 1, _NO_EIGENVECTORS, out[runs]
            )
    out[diagonal] = variances[..., None] * np.eye(out.shape[-1])
    return out
