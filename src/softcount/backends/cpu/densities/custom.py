"""`CustomDensity`: calls the NumPy functions of a family on each tile."""

from collections.abc import Hashable

import numpy as np

from softcount.backends.cpu.densities.base import TileDensity
from softcount.core.types import Array, Stats
from softcount.families.base import EncodedRows
from softcount.families.densities import CustomDensity
from softcount.runtime.jit import as_read_only


class CustomTileDensity(TileDensity[Array, Array]):
    """A tile, and its features, are the encoded rows."""

    def __init__(self, density: CustomDensity) -> None:
        self._density = density

    @staticmethod
    def make_tile(rows: EncodedRows) -> Array:
        return as_read_only(rows, rows.dtype.type)

    def compute_features(self, tile: Array, buffer_key: Hashable) -> Array:
        return tile

    def compute_log_densities(self, features: Array, out: Array) -> None:
        log_densities = np.asarray(self._density.log_density(features))
        if log_densities.shape != out.T.shape:  # Broadcasting would hide the mistake.
            raise ValueError(
                f"CustomDensity.log_density returned shape {log_densities.shape}; expected "
                f"(n_rows, n_components) = {out.T.shape}"
            )
        out[:] = log_densities.T

    def make_accumulators(self) -> Stats:
        return {}  # The names and shapes are not known until the first tile.

    def accumulate_stats(
        self, features: Array, responsibilities: Array, accumulators: Stats
    ) -> None:
        for name, value in self._density.compute_stats(features, responsibilities.T).items():
            if name in accumulators:
                accumulators[name] += value
            else:
                accumulators[name] = np.array(value, dtype=np.float64)
