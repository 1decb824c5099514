"""The interface that the CPU implementation of each density form provides."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Generic, TypeVar

from softcount.backends.cpu.densities.polynomial import PolynomialTerms
from softcount.core.types import Array, Stats
from softcount.families.base import EncodedRows

TileT = TypeVar("TileT")
FeaturesT = TypeVar("FeaturesT")


class TileDensity(ABC, Generic[TileT, FeaturesT]):
    """A density form, with everything precomputed that depends only on the parameters.

    Threads use one instance concurrently, so its methods do not modify it. A *tile* depends only
    on the data, and is cached between passes. Its *features* may depend on the parameters, and
    are recomputed in each pass, once for both the log-densities and the statistics.

    Attributes
    ----------
    polynomial : PolynomialTerms or None
        The density of complete rows, if it has that form. It permits a fused pass.
    """

    polynomial: PolynomialTerms | None = None

    @staticmethod
    @abstractmethod
    def make_tile(rows: EncodedRows) -> TileT:
        """Convert B encoded rows to the layout that the kernels read."""

    @abstractmethod
    def compute_features(self, tile: TileT, buffer_key: Hashable) -> FeaturesT:
        """Compute the features of a tile. They may be stored in the thread buffer `buffer_key`."""

    @abstractmethod
    def compute_log_densities(self, features: FeaturesT, out: Array) -> None:
        """Write the log-density of each row under each component to `out` (K, B)."""

    @abstractmethod
    def make_accumulators(self) -> Stats:
        """Return zeros for `accumulate_stats`, in whichever layout is fastest."""

    @abstractmethod
    def accumulate_stats(
        self, features: FeaturesT, responsibilities: Array, accumulators: Stats
    ) -> None:
        """Add the statistics of a tile, given weighted `responsibilities` (K, B)."""

    def finalize_stats(self, accumulators: Stats) -> Stats:
        """Convert accumulators to the statistics of the form. The conversion must be linear."""
        return accumulators
