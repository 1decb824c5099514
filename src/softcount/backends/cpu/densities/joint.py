"""The density of a complete row: the product over column groups, restricted by labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from softcount.backends.cpu.densities.base import TileDensity
from softcount.backends.cpu.densities.custom import CustomTileDensity
from softcount.backends.cpu.densities.gaussian import GaussianTileDensity, make_gaussian_density
from softcount.backends.cpu.densities.linear import LinearTileDensity
from softcount.backends.cpu.densities.lookup import LookupTileDensity, sum_table_rows
from softcount.backends.cpu.densities.multinomial import MultinomialTileDensity
from softcount.backends.cpu.densities.student_t import StudentTileDensity
from softcount.core.types import Array, Stats
from softcount.families import densities as forms
from softcount.families.base import EncodedRows
from softcount.families.densities import Density
from softcount.families.product import merge_group_stats, select_group_stats
from softcount.runtime.buffers import get_thread_buffer

# The tile and feature types differ between the column groups of one model.
AnyTileDensity: TypeAlias = TileDensity[Any, Any]
TileFactory: TypeAlias = Callable[[EncodedRows], object]

_IMPLEMENTATIONS: Mapping[type[Density], tuple[Callable[..., AnyTileDensity], TileFactory]] = {
    forms.LinearDensity: (LinearTileDensity, LinearTileDensity.make_tile),
    forms.LookupDensity: (LookupTileDensity, LookupTileDensity.make_tile),
    forms.GaussianDensity: (make_gaussian_density, GaussianTileDensity.make_tile),
    forms.StudentDensity: (StudentTileDensity, StudentTileDensity.make_tile),
    forms.MultinomialDensity: (MultinomialTileDensity, MultinomialTileDensity.make_tile),
    forms.CustomDensity: (CustomTileDensity, CustomTileDensity.make_tile),
}


def make_tile_density(density: Density) -> AnyTileDensity:
    """Return the CPU implementation of a density form."""
    return _IMPLEMENTATIONS[type(density)][0](density)


def get_tile_factory(density: Density) -> TileFactory:
    """Return the function that converts encoded rows to a tile for this type of form."""
    return _IMPLEMENTATIONS[type(density)][1]


@dataclass(frozen=True, eq=False)
class JointTile:
    """B rows: a tile for each column group, and their label codes (B, 1) if the data have any."""

    group_tiles: tuple[object, ...]
    label_codes: Array | None


class JointDensity:
    """The densities of all column groups at one value of the parameters.

    Parameters
    ----------
    densities : sequence of Density
    label_table : ndarray or None
        A lookup table that is 0 where a label code permits a state, and -inf elsewhere.
    """

    is_fusible = True
    """Whether `groups` determines the density, as a fused pass requires."""

    def __init__(self, densities: Sequence[Density], label_table: Array | None) -> None:
        self.groups = [make_tile_density(density) for density in densities]
        self._label_table = label_table

    def compute_features(self, tile: JointTile) -> list[object]:
        """Compute the features of each group. They are valid until this thread's next call."""
        return [
            group.compute_features(tile.group_tiles[index], index)
            for index, group in enumerate(self.groups)
        ]

    def compute_log_densities(self, tile: JointTile, out: Array) -> list[object]:
        """Write the log-densities to `out` (K, B), and return the features of the tile."""
        features = self.compute_features(tile)
        self.groups[0].compute_log_densities(features[0], out)
        for index in range(1, len(features)):
            term = get_thread_buffer("log_density_term", *out.shape)
            self.groups[index].compute_log_densities(features[index], term)
            out += term
        if tile.label_codes is not None:
            assert self._label_table is not None
            sum_table_rows(tile.label_codes, np.arange(out.shape[1]), self._label_table, True, out)
        return features

    def make_accumulators(self) -> Stats:
        """Return the merged zeros of all groups."""
        return merge_group_stats([group.make_accumulators() for group in self.groups])

    def accumulate_stats(
        self, features: list[object], responsibilities: Array, accumulators: Stats
    ) -> None:
        """Add the statistics of a tile, given weighted `responsibilities` (K, B)."""
        group_sums = [select_group_stats(accumulators, index) for index in range(len(features))]
        for group, group_features, sums in zip(self.groups, features, group_sums, strict=True):
            group.accumulate_stats(group_features, responsibilities, sums)
        accumulators |= merge_group_stats(group_sums)  # A custom density adds its keys lazily.

    def finalize_stats(self, sums: Stats) -> Stats:
        """Convert merged accumulators to the emission's statistics. Other entries are dropped."""
        return merge_group_stats(
            [
                group.finalize_stats(select_group_stats(sums, index))
                for index, group in enumerate(self.groups)
            ]
        )


class SymbolDensity(JointDensity):
    """One unlabelled categorical column, whose probabilities need no logarithm and no scaling.

    It serves only the fused forward-backward pass.
    """

    def __init__(self, density: forms.LookupDensity) -> None:
        super().__init__([], None)
        self.groups.append(LookupTileDensity(density, use_logs=False))
