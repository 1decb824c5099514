"""`LinearDensity`: one matrix product with the encoded rows."""

from collections.abc import Hashable

import numpy as np

from softcount.backends.cpu.densities.base import TileDensity
from softcount.backends.cpu.densities.polynomial import LINEAR, PolynomialTerms
from softcount.core.types import Array, Stats
from softcount.families.base import EncodedRows
from softcount.families.densities import LinearDensity
from softcount.runtime.jit import as_read_only
from softcount.runtime.matmul import add_weighted_sums, multiply_coefficients


class LinearTileDensity(TileDensity[Array, Array]):
    """A tile is the rows (B, F), and its features are their transpose."""

    polynomial: PolynomialTerms

    def __init__(self, density: LinearDensity) -> None:
        self._coefficients = density.coefficients
        centre = np.zeros(self._coefficients.shape[1])
        self.polynomial = PolynomialTerms(LINEAR, centre, self._coefficients, "sums")

    @staticmethod
    def make_tile(rows: EncodedRows) -> Array:
        return as_read_only(rows)

    def compute_features(self, tile: Array, buffer_key: Hashable) -> Array:
        return self.polynomial.compute_features(tile, buffer_key)

    def compute_log_densities(self, features: Array, out: Array) -> None:
        multiply_coefficients(self._coefficients, features, out)

    def make_accumulators(self) -> Stats:
        return {"sums": np.zeros(self._coefficients.shape)}

    def accumulate_stats(
        self, features: Array, responsibilities: Array, accumulators: Stats
    ) -> None:
        add_weighted_sums(responsibilities, features, accumulators["sums"])
