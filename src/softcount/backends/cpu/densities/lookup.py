"""`LookupDensity`: a table row for each code."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from softcount.backends.cpu.densities.base import TileDensity
from softcount.backends.cpu.densities.polynomial import get_row_group
from softcount.core.types import Array, Stats
from softcount.families.base import EncodedRows
from softcount.families.densities import LookupDensity
from softcount.runtime.buffers import allocate_aligned, round_up
from softcount.runtime.intrinsics import load_scalar
from softcount.runtime.jit import as_read_only, inlined, leaf_kernel
from softcount.runtime.simd import BLOCK, GROUP, LANES, load, prefetch_lines, store, transpose_group

_MAX_CACHED_TABLE_SIZE = 1 << 15
_PREFETCH_DISTANCE = 16


def make_lookup_table(values: Array, missing_value: float) -> Array:
    """Transpose `values` (K, V), pad K to a multiple of `GROUP`, and add a row for code V."""
    n_components, n_codes = values.shape
    table = allocate_aligned(n_codes + 1, round_up(n_components, GROUP))
    table[:-1, :n_components] = values.T
    table[:-1, n_components:] = 0.0
    table[-1] = missing_value
    return table


class LookupTileDensity(TileDensity[Array, Array]):
    """A tile, and its features, are the codes (B, D).

    With `use_logs` false, `compute_log_densities` writes probabilities instead. This is valid for
    one column only, since the entries of a row's codes are added.
    """

    def __init__(self, density: LookupDensity, use_logs: bool = True) -> None:
        self._n_components = len(density.probabilities)
        self.use_logs = use_logs
        self.table = make_lookup_table(density.probabilities, missing_value=1.0)
        if use_logs:
            with np.errstate(divide="ignore"):
                np.log(self.table, out=self.table)

    @staticmethod
    def make_tile(rows: EncodedRows) -> Array:
        return as_read_only(rows, np.uint32)

    def compute_features(self, tile: Array, buffer_key: Hashable) -> Array:
        return tile

    def compute_log_densities(self, features: Array, out: Array) -> None:
        sum_table_rows(features, np.arange(len(features)), self.table, False, out)

    def make_accumulators(self) -> Stats:
        counts = allocate_aligned(*self.table.shape)
        counts.fill(0.0)
        return {"counts": counts}

    def accumulate_stats(
        self, features: Array, responsibilities: Array, accumulators: Stats
    ) -> None:
        count_codes(features, np.arange(len(features)), responsibilities, accumulators["counts"])

    def finalize_stats(self, accumulators: Stats) -> Stats:
        return {"counts": np.ascontiguousarray(accumulators["counts"][:-1, : self._n_components].T)}


@inlined
def _load_table_rows(codes: Array, rows: Any, column: int, table: Array, k: int) -> Any:
    return (
        load(table, (load_scalar(codes, (rows[0], column)), k), GROUP),
        load(table, (load_scalar(codes, (rows[1], column)), k), GROUP),
        load(table, (load_scalar(codes, (rows[2], column)), k), GROUP),
        load(table, (load_scalar(codes, (rows[3], column)), k), GROUP),
    )


@inlined
def _load_group(tile: Array, row: int, column: int) -> Any:
    last = len(tile) - 1
    return (
        load(tile, (row, column), GROUP),
        load(tile, (min(row + 1, last), column), GROUP),
        load(tile, (min(row + 2, last), column), GROUP),
        load(tile, (min(row + 3, last), column), GROUP),
    )


@inlined
def _prefetch_codes(codes: Array, row_indices: Array, first: int, direction: int) -> None:
    """Request the codes of one of `GROUP` lanes, in turn, for the next or the previous tile."""
    row = load_scalar(row_indices, (first + first // LANES % GROUP,))
    prefetch_lines(codes, (row + direction * (len(row_indices) // LANES), 0), 1)


@inlined
def _prefetch_table_rows(codes: Array, row_indices: Array, first: int, table: Array) -> None:
    """Request the table rows that a later group reads, so that their cache misses overlap."""
    stop = min(first + GROUP + _PREFETCH_DISTANCE, len(row_indices))
    for index in range(first + _PREFETCH_DISTANCE if first else 0, stop):
        code = load_scalar(codes, (max(load_scalar(row_indices, (index,)), 0), 0))
        for k in range(0, table.shape[1], BLOCK):
            prefetch_lines(table, (code, k), BLOCK)


@inlined
def _sum_group(
    codes: Array, rows: Any, table: Array, should_add: bool, out: Array, k: int, first: int
) -> None:
    """Write `GROUP` components from `k`, for the `GROUP` rows of the columns from `first`."""
    a, b, c, d = _load_table_rows(codes, rows, 0, table, k)
    for column in range(1, codes.shape[1]):
        terms = _load_table_rows(codes, rows, column, table, k)
        a, b, c, d = a + terms[0], b + terms[1], c + terms[2], d + terms[3]
    a, b, c, d = transpose_group((a, b, c, d))
    if should_add:
        terms = _load_group(out, k, first)
        a, b, c, d = a + terms[0], b + terms[1], c + terms[2], d + terms[3]
    # In descending order, so that the last row of `out` overwrites the padding.
    last = len(out) - 1
    store(out, (min(k + 3, last), first), d)
    store(out, (min(k + 2, last), first), c)
    store(out, (min(k + 1, last), first), b)
    store(out, (k, first), a)


@leaf_kernel
def sum_table_rows(
    codes: Array, row_indices: Array, table: Array, should_add: bool, out: Array
) -> None:
    """Set out[k, b] to the sum over d of table[codes[row_indices[b], d], k], or add that to it."""
    if table.size > _MAX_CACHED_TABLE_SIZE:  # Read each table row once, while it is cached.
        for first in range(0, len(row_indices), GROUP):
            rows = get_row_group(row_indices, first)
            _prefetch_table_rows(codes, row_indices, first, table)
            for k in range(0, len(out), GROUP):
                _sum_group(codes, rows, table, should_add, out, k, first)
        return
    for k in range(0, len(out), GROUP):
        for first in range(0, len(row_indices), GROUP):
            _prefetch_codes(codes, row_indices, first, 1)
            _sum_group(codes, get_row_group(row_indices, first), table, should_add, out, k, first)


@inlined
def _count_group(
    codes: Array, rows: Any, responsibilities: Array, counts: Array, k: int, first: int
) -> None:
    increments = transpose_group(_load_group(responsibilities, k, first))
    for column in range(codes.shape[1]):
        for offset in range(GROUP):
            cell = load_scalar(codes, (rows[offset], column)), k
            store(counts, cell, load(counts, cell, GROUP) + increments[offset])


@leaf_kernel
def count_codes(codes: Array, row_indices: Array, responsibilities: Array, counts: Array) -> None:
    """Add responsibilities[k, b] to counts[codes[row_indices[b], d], k], for each d.

    The padding of `counts`, its last row included, receives arbitrary values.
    """
    if counts.size > _MAX_CACHED_TABLE_SIZE:
        for first in range(0, len(row_indices), GROUP):
            rows = get_row_group(row_indices, first)
            _prefetch_table_rows(codes, row_indices, first, counts)
            for k in range(0, len(responsibilities), GROUP):
                _count_group(codes, rows, responsibilities, counts, k, first)
        return
    for k in range(0, len(responsibilities), GROUP):
        for first in range(0, len(row_indices), GROUP):
            _prefetch_codes(codes, row_indices, first, -1)
            rows = get_row_group(row_indices, first)
            _count_group(codes, rows, responsibilities, counts, k, first)
