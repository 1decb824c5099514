"""The terms of `GaussianDensity` that depend only on the parameters, for every back end.

The fast method is one matrix product with the monomials [1, x, x xᵀ] of a tile about a common
centre. It suffers cancellation if a component is narrow and far from that centre, or nearly
singular. The direct method then centres the rows on the mean of each component in turn. With
either method, the final statistics are moments about the component means.
"""

from abc import ABC, abstractmethod
from functools import cache, cached_property

import numpy as np

from softcount.core.types import Array, Stats
from softcount.families.covariance.constraints import round_to_floor
from softcount.families.densities import GaussianDensity

# The rounding error of the monomials, in a log-density or a variance ratio, is about 1e-16 × this.
MAX_CANCELLATION = 1e5
_LOG_2PI = float(np.log(2 * np.pi))


def should_use_monomials(n_components: int, n_columns: int) -> bool:
    """Whether D²/2 monomials for each row cost less than two D × D products for each component."""
    return n_columns <= 24 or n_columns <= min(64, 4 * n_components)


class GaussianTerms(ABC):
    """The means, and the common centre about which monomials are computed.

    Attributes
    ----------
    cancellation : float
        The factor by which the monomials amplify rounding error.
    """

    cancellation: float

    def __init__(self, means: Array) -> None:
        self.means = np.ascontiguousarray(means)
        self.centre = np.sort(means, axis=0)[len(means) // 2]
        self._offsets = means - self.centre

    @abstractmethod
    def make_accumulators(self) -> Stats:
        """Return zeros for the sums that `finalize_stats` takes."""

    @abstractmethod
    def finalize_stats(self, accumulators: Stats) -> Stats:
        """Convert accumulated sums to the statistics of `GaussianDensity`."""

    def _recentre_sums(self, counts: Array, sums: Array) -> tuple[Array, Array]:
        """Convert sums about the centre to sums about the means; also return their average."""
        recentred_sums = sums - counts * self._offsets
        return recentred_sums, (sums + recentred_sums) / 2


class DiagonalGaussianTerms(GaussianTerms):
    """Diagonal covariances. The monomials are [1, x, x²], or [mask, x, x²] with missing cells."""

    def __init__(self, density: GaussianDensity) -> None:
        super().__init__(density.means)
        self.half_precisions = 0.5 / density.covariances
        self.log_normalizers = -0.5 * (np.log(density.covariances) + _LOG_2PI)
        half_distances = self._offsets**2 * self.half_precisions
        self.cancellation = half_distances.sum(axis=1).max()
        self.uses_monomials = self.cancellation < MAX_CANCELLATION
        self._constants = self.log_normalizers - half_distances
        self._slopes = np.concatenate(
            [2 * self._offsets * self.half_precisions, -self.half_precisions], axis=1
        )
        self.complete_coefficients = np.concatenate(
            [self._constants.sum(axis=1, keepdims=True), self._slopes], axis=1
        )

    @cached_property
    def masked_coefficients(self) -> Array:
        """The coefficients (K, 3 D) of rows with missing cells."""
        return np.concatenate([self._constants, self._slopes], axis=1)

    def make_accumulators(self) -> Stats:
        n_components, n_columns = self.means.shape
        if not self.uses_monomials:
            return {"direct": np.zeros((3, n_components, n_columns))}
        return {
            "complete": np.zeros(self.complete_coefficients.shape),
            "masked": np.zeros((n_components, 3 * n_columns)),
        }

    def finalize_stats(self, accumulators: Stats) -> Stats:
        if not self.uses_monomials:
            return dict(zip(("counts", "sums", "squares"), accumulators["direct"], strict=True))
        n_columns = self.means.shape[1]
        masked, complete = accumulators["masked"], accumulators["complete"]
        counts = masked[:, :n_columns] + complete[:, :1]
        moments = masked[:, n_columns:] + complete[:, 1:]
        sums, average_sums = self._recentre_sums(counts, moments[:, :n_columns])
        squares = moments[:, n_columns:] - 2 * self._offsets * average_sums
        return {"counts": counts, "sums": sums, "squares": squares}


@cache
def _get_triangle_indices(n_columns: int) -> tuple[Array, Array, Array]:
    """Map between a symmetric matrix P and the quadratic monomials.

    Returns the flat matrix index of each quadratic monomial, its factor in -x P xᵀ / 2, and the
    monomial index (D, D) of each matrix entry.
    """
    rows, columns = np.tril_indices(n_columns)
    monomial_indices = np.empty((n_columns, n_columns), dtype=np.intp)
    monomial_indices[rows, columns] = 1 + n_columns + np.arange(len(rows))
    monomial_indices[columns, rows] = monomial_indices[rows, columns]
    return rows * n_columns + columns, np.where(rows == columns, -0.5, -1.0), monomial_indices


class FullGaussianTerms(GaussianTerms):
    """Full covariances. The monomials are 1, x and the lower triangle of x xᵀ.

    `coefficients` is None if the direct method is required. Its accumulator holds the products
    of [1, x - mean] with itself.
    """

    def __init__(self, density: GaussianDensity) -> None:
        super().__init__(density.means)
        n_components, n_columns = density.means.shape
        covariances, floor = density.covariances, density.variance_floor
        # An upper triangle is inverted without pivoting, which is accurate for any column scales.
        factors = np.linalg.cholesky(covariances)
        whiteners = np.ascontiguousarray(np.linalg.inv(factors.mT).mT)
        precision_diagonal = np.square(whiteners).sum(axis=1)
        variances = np.diagonal(covariances, axis1=1, axis2=2)
        normalizers = -np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        normalizers -= n_columns * _LOG_2PI / 2
        variance_inflation = (precision_diagonal * variances).max()
        self.is_ill_conditioned = bool(variance_inflation > MAX_CANCELLATION)
        if (precision_diagonal @ floor).max() > 0.5 or variance_inflation > 1e10:
            whiteners, normalizer_changes = round_to_floor(covariances, whiteners, floor)
            normalizers += normalizer_changes
        arrays = [whiteners, whiteners.mT @ whiteners, normalizers]
        if len(covariances) < n_components:
            arrays = [np.repeat(array, n_components // len(array), axis=0) for array in arrays]
        self.whiteners, self.precisions, self.log_normalizers = arrays
        self.cancellation = (precision_diagonal * (self._offsets**2 + variances)).sum(axis=1).max()
        self.coefficients: Array | None = None
        if self.cancellation < MAX_CANCELLATION and should_use_monomials(n_components, n_columns):
            self.coefficients = self._compute_monomial_coefficients()

    def _compute_monomial_coefficients(self) -> Array:
        n_components, n_columns = self.means.shape
        matrix_indices, factors, _ = _get_triangle_indices(n_columns)
        slopes = (self.precisions @ self._offsets[:, :, None])[:, :, 0]
        constants = self.log_normalizers - 0.5 * (slopes * self._offsets).sum(axis=1)
        curvatures = self.precisions.reshape(n_components, -1)[:, matrix_indices] * factors
        return np.concatenate([constants[:, None], slopes, curvatures], axis=1)

    def make_accumulators(self) -> Stats:
        n_components, n_columns = self.means.shape
        accumulators = {"direct": np.zeros((n_components, n_columns + 1, n_columns + 1))}
        if self.coefficients is not None:
            accumulators["monomials"] = np.zeros(self.coefficients.shape)
        return accumulators

    def finalize_stats(self, accumulators: Stats) -> Stats:
        direct = accumulators["direct"]
        counts, sums, squares = direct[:, 0, :1], direct[:, 0, 1:], direct[:, 1:, 1:]
        if self.coefficients is not None:
            n_columns, moments = self.means.shape[1], accumulators["monomials"]
            _, _, monomial_indices = _get_triangle_indices(n_columns)
            recentred_sums, average_sums = self._recentre_sums(
                moments[:, :1], moments[:, 1 : 1 + n_columns]
            )
            cross_terms = self._offsets[:, :, None] * average_sums[:, None, :]
            counts, sums = counts + moments[:, :1], sums + recentred_sums
            squares = squares + moments[:, monomial_indices] - cross_terms - cross_terms.mT
        return {"counts": counts, "sums": sums, "squares": squares}
