"""`GaussianDensity`, by the fastest method that is accurate at the current parameters."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np

from softcount.backends.cpu.densities import gaussian_kernels as kernels
from softcount.backends.cpu.densities.base import TileDensity
from softcount.backends.cpu.densities.numeric_tile import NumericTile
from softcount.backends.cpu.densities.polynomial import CROSS_PRODUCTS, SQUARES, PolynomialTerms
from softcount.backends.gaussian import DiagonalGaussianTerms, FullGaussianTerms, GaussianTerms
from softcount.core.types import Array, Stats
from softcount.families.base import EncodedRows
from softcount.families.densities import GaussianDensity
from softcount.runtime.buffers import get_thread_buffer
from softcount.runtime.jit import as_read_only
from softcount.runtime.matmul import add_weighted_sums, multiply_coefficients

_NO_OUTPUT = np.empty((0, 0))

GaussianFeatures: TypeAlias = tuple[NumericTile, Array | None]
"""A tile and its monomials, or None for the direct method."""


class GaussianTileDensity(GaussianTerms, TileDensity[NumericTile, GaussianFeatures]):
    """What the diagonal and full implementations have in common, and Student's t builds on."""

    @staticmethod
    def make_tile(rows: EncodedRows) -> NumericTile:
        return NumericTile(rows)

    @abstractmethod
    def compute_log_densities_and_normalizers(
        self, features: GaussianFeatures, out: Array, buffer_key: Hashable
    ) -> Array:
        """Write the log-densities to `out`, and return their values at Mahalanobis distance 0.

        The result has shape (K, 1) for a complete tile. Otherwise it has shape (K, B), and is
        stored in the thread buffer `buffer_key`.
        """


class DiagonalGaussianDensity(DiagonalGaussianTerms, GaussianTileDensity):
    """Diagonal covariances."""

    def __init__(self, density: GaussianDensity) -> None:
        super().__init__(density)
        if self.uses_monomials:
            coefficients = self.complete_coefficients
            self.polynomial = PolynomialTerms(SQUARES, self.centre, coefficients, "complete")

    def compute_features(self, tile: NumericTile, buffer_key: Hashable) -> GaussianFeatures:
        if self.polynomial is None:
            return tile, None
        if tile.is_complete:
            return tile, self.polynomial.compute_features(tile.rows, buffer_key)
        n_rows, n_columns = tile.rows.shape
        monomials = get_thread_buffer(buffer_key, 3 * n_columns, n_rows)
        kernels.compute_masked_monomials(*tile.masked_columns, self.centre, monomials)
        return tile, monomials

    def compute_log_densities(self, features: GaussianFeatures, out: Array) -> None:
        tile, monomials = features
        if monomials is None:
            kernels.compute_diagonal_log_densities(
                *tile.masked_columns, self.means, self.half_precisions, self.log_normalizers, out
            )
        elif tile.is_complete:
            multiply_coefficients(self.complete_coefficients, monomials, out)
        else:
            multiply_coefficients(self.masked_coefficients, monomials, out)

    def compute_log_densities_and_normalizers(
        self, features: GaussianFeatures, out: Array, buffer_key: Hashable
    ) -> Array:
        self.compute_log_densities(features, out)
        tile, _ = features
        if tile.is_complete:
            return self.log_normalizers.sum(axis=1, keepdims=True)
        _, observed_mask = tile.masked_columns
        buffer = get_thread_buffer(buffer_key, *out.shape)
        return np.matmul(self.log_normalizers, observed_mask, out=buffer)

    def accumulate_stats(
        self, features: GaussianFeatures, responsibilities: Array, accumulators: Stats
    ) -> None:
        tile, monomials = features
        if monomials is None:
            kernels.add_diagonal_moments(
                *tile.masked_columns, self.means, responsibilities, accumulators["direct"]
            )
        else:
            sums = accumulators["complete" if tile.is_complete else "masked"]
            add_weighted_sums(responsibilities, monomials, sums)


class FullGaussianDensity(FullGaussianTerms, GaussianTileDensity):
    """Full covariances: one for each component, or one for all."""

    def __init__(self, density: GaussianDensity) -> None:
        super().__init__(density)
        if (coefficients := self.coefficients) is not None:
            self.polynomial = PolynomialTerms(
                CROSS_PRODUCTS, self.centre, coefficients, "monomials"
            )

    def compute_features(self, tile: NumericTile, buffer_key: Hashable) -> GaussianFeatures:
        if self.polynomial is None or not tile.is_complete:
            return tile, None
        return tile, self.polynomial.compute_features(tile.rows, buffer_key)

    def compute_log_densities(self, features: GaussianFeatures, out: Array) -> None:
        tile, monomials = features
        if monomials is None or self.coefficients is None:
            self._compute_direct_log_densities(tile, out, _NO_OUTPUT)
        else:
            multiply_coefficients(self.coefficients, monomials, out)

    def compute_log_densities_and_normalizers(
        self, features: GaussianFeatures, out: Array, buffer_key: Hashable
    ) -> Array:
        tile, _ = features
        if tile.is_complete:
            self.compute_log_densities(features, out)
            return self.log_normalizers[:, None]
        row_normalizers = get_thread_buffer(buffer_key, *out.shape)
        self._compute_direct_log_densities(tile, out, row_normalizers)
        return row_normalizers

    def _compute_direct_log_densities(
        self, tile: NumericTile, out: Array, row_normalizers: Array
    ) -> None:
        n_rows, n_columns = tile.rows.shape
        kernels.compute_full_log_densities(
            *tile.sorted_columns,
            self.means,
            self.whiteners,
            self.precisions,
            self.log_normalizers,
            self.is_ill_conditioned,
            get_thread_buffer("deviations", 2, n_columns + 1, n_rows),
            out,
            row_normalizers,
        )

    def accumulate_stats(
        self,
        features: GaussianFeatures,
        responsibilities: Array,
        accumulators: Stats,
        covariance_weights: Array | None = None,
    ) -> None:
        """Add the statistics of a tile.

        `covariance_weights` (K, B) replace `responsibilities` as the weights of the conditional
        covariances of missing cells.
        """
        tile, monomials = features
        if monomials is not None:
            add_weighted_sums(responsibilities, monomials, accumulators["monomials"])
            return
        n_rows, n_columns = tile.rows.shape
        kernels.add_full_moments(
            *tile.sorted_columns,
            self.means,
            self.precisions,
            responsibilities,
            responsibilities if covariance_weights is None else covariance_weights,
            get_thread_buffer("deviations", 2, n_columns + 1, n_rows),
            accumulators["direct"],
        )

    def compute_conditional_means(self, tile: NumericTile, posteriors: Array) -> Array:
        """Return the expectation (B, D) of each cell given its row and `posteriors` (B, K)."""
        expectations = np.zeros(tile.rows.shape)
        kernels.add_conditional_means(
            *tile.sorted_columns,
            self.means,
            self.precisions,
            as_read_only(posteriors),
            get_thread_buffer("deviations", *tile.rows.shape[::-1]),
            expectations,
        )
        return expectations


def make_gaussian_density(density: GaussianDensity) -> GaussianTileDensity:
    """Return the implementation for the covariance shape of `density`."""
    if density.is_diagonal:
        return DiagonalGaussianDensity(density)
    return FullGaussianDensity(density)
