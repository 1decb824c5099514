"""The E-step of K factor analysers, in time and memory that are linear in the D columns.

Shapes use N for rows and Q for factors. The *regressors* of a row are 1 and its Q factors, and its
*residuals* are ``row - mean - loadings @ factors``. The *scores* are the posterior means of the
factors. Kernels evaluate the complete rows. In each other row the factors have their own posterior
covariance, and matrix products evaluate blocks of such rows.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from softcount.core.types import Array, Stats
from softcount.families import factor_kernels
from softcount.runtime.buffers import round_up
from softcount.runtime.jit import as_read_only
from softcount.runtime.simd import LANES

_BLOCK_CELLS = 1 << 17
_MIN_BLOCK_ROWS = 8


class FactorComponents:
    """Gaussians with the covariances ``loadings @ loadings.T + diag(noise_variances)``.

    In all methods, `rows` (N, D) has NaN where missing.

    Parameters
    ----------
    means : ndarray of shape (K, D)
    loadings : ndarray of shape (K, D, Q)
    noise_variances : ndarray of shape (K, D)
    """

    def __init__(self, means: Array, loadings: Array, noise_variances: Array) -> None:
        self._means, self._loadings, self._precisions = means, loadings, 1 / noise_variances
        self._scaled_loadings = loadings * self._precisions[..., None]
        self._identity = np.eye(loadings.shape[-1])
        self._covariances = np.linalg.inv(self._identity + loadings.mT @ self._scaled_loadings)
        self._projections = self._covariances @ self._scaled_loadings.mT
        self._terms = as_read_only(means), as_read_only(self._projections), as_read_only(loadings)
        self._log_normalizers = np.log(2 * np.pi * noise_variances)

    def compute_log_densities(self, rows: Array) -> Array:
        """Return the log-densities (N, K) of the observed cells."""
        # A sum of squares, because Woodbury's difference cancels if a noise variance is small.
        terms = np.empty((len(self._means), round_up(len(rows), LANES)))
        factor_kernels.compute_distances(as_read_only(rows), *self._terms, self._precisions, terms)
        log_determinants = np.linalg.slogdet(self._covariances).logabsdet
        terms += (self._log_normalizers.sum(axis=1) - log_determinants)[:, None]
        for indices, observed in self._iter_blocks(rows, np.isnan(terms[0, : len(rows)])):
            scores, covariances, residuals = self._infer_factors(rows[indices], observed)
            distances = (np.square(residuals) @ self._precisions[..., None])[..., 0]
            distances += np.einsum("knq,knq->kn", scores, scores)
            log_determinants = np.linalg.slogdet(covariances).logabsdet
            terms[:, indices] = distances + self._log_normalizers @ observed.T - log_determinants
        return -0.5 * terms[:, : len(rows)].T

    def compute_stats(self, rows: Array, responsibilities: Array) -> Stats:
        """Return expected sums over the completed rows, weighted by `responsibilities` (N, K).

        They are ``"gram"`` (K, Q + 1, Q + 1), of the products of regressors; ``"cross"``
        (K, D, Q + 1), of residuals times regressors; ``"squares"`` (K, D), of the squared
        residuals; and ``"explained"`` (K, D), of the fraction of the variance of a residual that
        the row explains.
        """
        size, column_count, factor_count = self._loadings.shape
        is_incomplete = np.isnan(rows.sum(axis=1))
        complete = np.flatnonzero(~is_incomplete) if is_incomplete.any() else slice(None)
        complete_rows = as_read_only(rows[complete])
        weights = np.zeros((size, round_up(len(complete_rows), LANES)))
        weights[:, : len(complete_rows)] = responsibilities[complete].T
        gram = np.zeros((size, factor_count + 1, factor_count + 1))
        cross, squares = (
            np.zeros((size, column_count, factor_count + 1)),
            np.zeros(self._means.shape),
        )
        factor_kernels.add_moments(complete_rows, *self._terms, weights, gram, cross, squares)
        gram[:, 1:, 1:] += (totals := gram[:, :1, :1] * self._covariances)
        uncertainties, missing_counts = self._loadings @ totals, np.zeros(squares.shape)
        for indices, observed in self._iter_blocks(rows, is_incomplete):
            scores, covariances, residuals = self._infer_factors(rows[indices], observed)
            weights = responsibilities[indices].T[..., None]
            regressors = np.insert(scores, 0, 1.0, axis=-1)
            gram += regressors.mT @ (weights * regressors)
            cross += residuals.mT @ (weights * regressors)
            squares += (weights.mT @ np.square(residuals))[:, 0]
            entries = weights * covariances.reshape(size, len(indices), -1)
            gram[:, 1:, 1:] += entries.sum(axis=1).reshape(totals.shape)
            # The residual of a missing cell is independent of the factors.
            column_totals = (observed.T @ entries).reshape(size, column_count, factor_count, -1)
            uncertainties += np.einsum("kdq,kdqr->kdr", self._loadings, column_totals)
            missing_counts += weights[..., 0] @ (1 - observed)
        cross[..., 1:] -= uncertainties
        variances = np.einsum("kdq,kdq->kd", uncertainties, self._loadings)
        variances += missing_counts / self._precisions
        explained = gram[:, 0, :1] - variances * self._precisions
        return {
            "gram": gram,
            "cross": cross,
            "squares": squares + variances,
            "explained": explained,
        }

    def predict_rows(self, rows: Array, posteriors: Array) -> Array:
        """Return the expectations (N, D) of the missing cells, given `posteriors` (N, K)."""
        predictions = np.zeros(rows.shape)
        for indices, observed in self._iter_blocks(rows, np.isnan(rows.sum(axis=1))):
            scores = self._infer_factors(rows[indices], observed)[0]
            means = self._means[:, None] + scores @ self._loadings.mT
            predictions[indices] = np.einsum("nk,knd->nd", posteriors[indices], means)
        return predictions

    def _iter_blocks(self, rows: Array, mask: Array) -> Iterator[tuple[Array, Array]]:
        """Yield cache-sized blocks of the indices in `mask`, with indicators of observed cells."""
        row_size = self._means.size + self._covariances.size
        indices, step = np.flatnonzero(mask), max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // row_size)
        for start in range(0, len(indices), step):
            block = indices[start : start + step]
            yield block, 1.0 - np.isnan(rows[block])

    def _infer_factors(self, rows: Array, observed: Array) -> tuple[Array, Array, Array]:
        """The scores (K, N, Q), covariances (K, N, Q, Q) and residuals (K, N, D), 0 if missing."""
        residuals = np.where(observed > 0, rows - self._means[:, None], 0.0)
        precisions = (observed @ self._outer_products).reshape(
            *residuals.shape[:2], *self._identity.shape
        )
        covariances = np.linalg.inv(self._identity + precisions)
        scores = np.einsum("knq,knqr->knr", residuals @ self._scaled_loadings, covariances)
        residuals -= scores @ self._loadings.mT * observed
        return scores, covariances, residuals

    @cached_property
    def _outer_products(self) -> Array:
        """Each column's contribution (K, D, Q * Q) to the precision of the factors."""
        products = self._loadings[..., :, None] * self._scaled_loadings[..., None, :]
        return products.reshape(*self._means.shape, -1)
