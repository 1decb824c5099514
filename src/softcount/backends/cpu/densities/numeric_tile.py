"""The tile of the Gaussian and Student's t densities."""

import math
from functools import cached_property
from typing import TypeAlias

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import as_read_only, leaf_kernel
from softcount.runtime.simd import BLOCK, exceeds, keep_if_above, load_short_column, store
from softcount.runtime.threads import sum_squares

PatternRuns: TypeAlias = tuple[Array, Array, Array]
"""Runs of rows with the same missing columns: (row bounds, column orders, missing counts).

The column order of a run lists its missing columns first.
"""


def contains_nan(values: Array) -> bool:
    """Whether any value is NaN, in one pass that releases the GIL and allocates no mask."""
    return math.isnan(sum_squares(values))


def order_columns(missing_masks: Array) -> tuple[Array, Array]:
    """Return the column orders and the missing counts of `PatternRuns`, for masks (P, D)."""
    orders = np.argsort(~missing_masks, axis=1, kind="stable").astype(np.uintp)
    return orders, missing_masks.sum(axis=1)


@leaf_kernel
def _mask_columns(rows: Array, cells: Array, observed_mask: Array) -> None:
    for first in range(0, len(rows), BLOCK):
        for i in range(rows.shape[1]):
            values = load_short_column(rows, first, i)  # NaN fails every comparison.
            store(cells, (i, first), keep_if_above(values, values, -np.inf))
            store(observed_mask, (i, first), exceeds(values, -np.inf))


class NumericTile:
    """B rows (B, D), a multiple of `LANES`, with NaN where missing. Other layouts are lazy."""

    def __init__(self, rows: Array) -> None:
        self.rows = as_read_only(rows)
        self.is_complete = not contains_nan(self.rows)

    @cached_property
    def masked_columns(self) -> tuple[Array, Array]:
        """The cells (D, B) with 0 where missing, and a float mask that is 1 where observed."""
        cells, observed_mask = np.empty((2, *self.rows.T.shape))
        _mask_columns(self.rows, cells, observed_mask)
        return as_read_only(cells), as_read_only(observed_mask)

    @cached_property
    def observed_counts(self) -> Array:
        """The number of observed cells in each row."""
        return as_read_only((~np.isnan(self.rows)).sum(axis=1), np.int32)

    @cached_property
    def sorted_columns(self) -> tuple[Array, PatternRuns, Array]:
        """The cells (D, B) sorted by missingness pattern, the runs, and the row indices."""
        n_rows, n_columns = self.rows.shape
        if self.is_complete:
            runs = np.array([0, n_rows]), np.arange(n_columns, dtype=np.uintp)[None], np.array([0])
            return as_read_only(self.rows.T), runs, np.arange(n_rows, dtype=np.uintp)
        missing_mask = np.isnan(self.rows)
        row_order = np.lexsort(np.packbits(missing_mask, axis=1).T)
        missing_mask = missing_mask[row_order]
        starts_run = np.append(True, (missing_mask[1:] != missing_mask[:-1]).any(axis=1))
        run_starts = np.flatnonzero(starts_run)
        runs = np.append(run_starts, n_rows), *order_columns(missing_mask[run_starts])
        return as_read_only(self.rows[row_order].T), runs, row_order.astype(np.uintp)
