"""Encoded data divided into tiles, and tiles grouped into blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from softcount.backends.cpu import cost_model
from softcount.backends.cpu.cost_model import CostModel
from softcount.backends.cpu.densities.code_groups import MergedCodes
from softcount.backends.cpu.densities.joint import JointDensity, JointTile, TileFactory
from softcount.backends.cpu.densities.numeric_tile import contains_nan
from softcount.backends.cpu.softmax import restore_log_zero
from softcount.core.types import Array, Stats
from softcount.data.encoded import EncodedData, take_rows
from softcount.runtime.buffers import get_thread_buffer, round_up
from softcount.runtime.jit import as_read_only
from softcount.runtime.simd import LANES
from softcount.runtime.threads import parallel_map, split_into_blocks

CostModelT = TypeVar("CostModelT", bound=CostModel)
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class RowTile:
    """The tile of the consecutive `rows`, padded to a multiple of `LANES` rows."""

    rows: slice
    joint_tile: JointTile

    @property
    def row_count(self) -> int:
        return self.rows.stop - self.rows.start

    @property
    def padded_row_count(self) -> int:
        return round_up(self.row_count, LANES)


class TiledData(Generic[CostModelT]):
    """Encoded data with the means to tile them for one model.

    Parameters
    ----------
    data : EncodedData
    tile_factories : sequence of callable
        One for each column group.
    cost_model : CostModel
    """

    def __init__(
        self, data: EncodedData, tile_factories: Sequence[TileFactory], cost_model: CostModelT
    ) -> None:
        self.data = data
        self.cost_model = cost_model
        self._tile_factories = tile_factories
        self._contiguous_rows: dict[int, Array] = {}
        self._merged_codes: dict[int, MergedCodes | None] = {}
        self._is_complete: dict[int, bool] = {}

    @cached_property
    def tiles(self) -> list[RowTile]:
        """The tiles of all rows, in order."""
        return list(self.iter_tiles(0, len(self.data)))

    def iter_tiles(self, first_row: int, stop_row: int) -> Iterator[RowTile]:
        """Yield the tiles of a range of rows. The last is padded with copies of its last row."""
        tile_size = self.cost_model.get_tile_step_count() * LANES
        for start in range(first_row, stop_row, tile_size):
            rows = slice(start, min(start + tile_size, stop_row))
            if padding := (start - rows.stop) % LANES:
                indices = np.minimum(np.arange(start, rows.stop + padding), rows.stop - 1)
                yield RowTile(rows, self.make_tile(indices))
            else:
                yield RowTile(rows, self.make_tile(rows))

    def get_contiguous_rows(self, group_index: int, dtype: type) -> Array:
        """Return all rows of a dense column group in the layout that kernels read."""
        if group_index not in self._contiguous_rows:
            rows = as_read_only(self.data.encoded_groups[group_index], dtype)
            self._contiguous_rows[group_index] = rows
        return self._contiguous_rows[group_index]

    def get_merged_codes(self, group_index: int, missing_code: int) -> MergedCodes | None:
        """Return the joint codes of a categorical column group, if they make a pass faster."""
        if group_index not in self._merged_codes:
            codes, merged = self.get_contiguous_rows(group_index, np.uint32), None
            if codes.shape[1] > 1 and len(codes) >= cost_model.MIN_MERGED_CODE_ROWS:
                merged = MergedCodes.from_codes(codes, missing_code, cost_model.MAX_JOINT_CODES)
            self._merged_codes[group_index] = merged
        return self._merged_codes[group_index]

    def is_group_complete(self, group_index: int) -> bool:
        """Whether a dense numeric column group has no missing cell."""
        if group_index not in self._is_complete:
            rows = self.data.encoded_groups[group_index]
            self._is_complete[group_index] = not contains_nan(rows)
        return self._is_complete[group_index]

    def make_tile(self, rows: slice | Array) -> JointTile:
        """Make the tile of `rows`, whose count must be a multiple of `LANES`."""
        pairs = zip(self._tile_factories, self.data.encoded_groups, strict=True)
        group_tiles = tuple(make_tile(take_rows(values, rows)) for make_tile, values in pairs)
        label_codes = self.data.label_codes
        if label_codes is not None:
            label_codes = as_read_only(label_codes[rows, None], np.uint32)
        return JointTile(group_tiles, label_codes)

    def split_into_blocks(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """Group the work items of one pass into tasks for the thread pool."""
        return split_into_blocks(items, self.cost_model.get_max_block_count(len(self.data)))

    def select_sequences(self, mask: Array) -> "TiledData[CostModelT]":
        """Return the sequences that the boolean `mask` selects."""
        if mask.all():
            return self
        return TiledData(self.data.select_sequences(mask), self._tile_factories, self.cost_model)

    def compute_log_densities(self, density: JointDensity, out: Array) -> Array:
        """Write the log-densities of all N rows to `out` (K, N), and return it."""

        def compute_tile(tile: RowTile) -> None:
            log_densities = get_thread_buffer("densities", len(out), tile.padded_row_count)
            density.compute_log_densities(tile.joint_tile, log_densities)
            out[:, tile.rows] = restore_log_zero(log_densities)[:, : tile.row_count]

        parallel_map(compute_tile, self.tiles)
        return out

    def accumulate_stats(self, density: JointDensity, responsibilities: Array) -> Stats:
        """Return the merged accumulators for weighted `responsibilities` (K, N)."""
        accumulators = density.make_accumulators()
        for tile in self.tiles:
            padded = get_thread_buffer("densities", len(responsibilities), tile.padded_row_count)
            padded[:, : tile.row_count] = responsibilities[:, tile.rows]
            padded[:, tile.row_count :] = 0.0
            features = density.compute_features(tile.joint_tile)
            density.accumulate_stats(features, padded, accumulators)
        return accumulators
