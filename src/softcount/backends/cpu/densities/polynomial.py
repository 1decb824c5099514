"""The features of complete numeric rows, in which a log-density is linear."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from softcount.core.types import Array
from softcount.runtime.buffers import get_thread_buffer
from softcount.runtime.intrinsics import load_scalar, make_view
from softcount.runtime.jit import inlined, leaf_kernel
from softcount.runtime.simd import (
    BLOCK,
    GROUP,
    LANES,
    gather_column,
    load,
    prefetch_lines,
    splat,
    store,
    transpose_group,
)

# The kinds of features of x = row - centre: x, [1, x, x²], and [1, x, the triangle of x xᵀ].
LINEAR, SQUARES, CROSS_PRODUCTS = range(3)


class PolynomialTerms(NamedTuple):
    """Log-densities `coefficients @ features`, whose statistics are weighted sums of features."""

    feature_kind: int
    centre: Array
    coefficients: Array
    accumulator_name: str

    def compute_features(self, rows: Array, buffer_key: Hashable) -> Array:
        """Return the features (F, B) of `rows` (B, D), in the thread buffer `buffer_key`."""
        features = get_thread_buffer(buffer_key, self.coefficients.shape[1], len(rows))
        row_indices = np.arange(len(rows))
        compute_polynomial_features(rows, row_indices, self.feature_kind, self.centre, features)
        return features


@inlined
def get_row_group(row_indices: Array, first: int) -> tuple[int, int, int, int]:
    """Return `GROUP` row indices, in which padding is row 0."""
    return (
        max(load_scalar(row_indices, (first,)), 0),
        max(load_scalar(row_indices, (first + 1,)), 0),
        max(load_scalar(row_indices, (first + 2,)), 0),
        max(load_scalar(row_indices, (first + 3,)), 0),
    )


@inlined
def _prefetch_cell(rows: Array, row_indices: Array, index: int, column: int) -> None:
    """Request the same cell of the next tile of a lane, forward and backward."""
    row, step_count = load_scalar(row_indices, (index,)), len(row_indices) // LANES
    prefetch_lines(rows, (row + step_count, column), 1)
    prefetch_lines(rows, (row - step_count, column), 1)


@inlined
def _gather_narrow_rows(
    rows: Array, row_indices: Array, first: int, centre: Array, out: Array
) -> None:
    """Write `LANES` centred rows to the columns of `out` from `first`."""
    for index in range(first, first + LANES, BLOCK):
        for lane in range(BLOCK):
            _prefetch_cell(rows, row_indices, index + lane, 0)
        for i in range(len(out)):
            store(out, (i, index), gather_column(rows, row_indices, index, i) - centre[i])


@inlined
def _transpose_wide_rows(
    rows: Array, row_indices: Array, first: int, centre: Array, out: Array
) -> None:
    """As `_gather_narrow_rows`, for at least `GROUP` columns."""
    for index in range(first, first + LANES, GROUP):
        a, b, c, d = get_row_group(row_indices, index)
        for start in range(0, len(out), GROUP):
            if start % BLOCK == 0:
                for lane in range(GROUP):
                    _prefetch_cell(rows, row_indices, index + lane, start)
            i = min(start, len(out) - GROUP)  # The last group may overlap the previous one.
            cells = transpose_group(
                (
                    load(rows, (a, i), GROUP),
                    load(rows, (b, i), GROUP),
                    load(rows, (c, i), GROUP),
                    load(rows, (d, i), GROUP),
                )
            )
            for j in range(GROUP):
                store(out, (i + j, index), cells[j] - load_scalar(centre, (i + j,)))


@leaf_kernel
def compute_polynomial_features(
    rows: Array, row_indices: Array, feature_kind: int, centre: Array, out: Array
) -> None:
    """Write the features of `rows[row_indices]` to `out` (F, B)."""
    n_columns, width = rows.shape[1], out.shape[1]
    deviations = make_view(out, (feature_kind != LINEAR) * width, (n_columns, width))
    for first in range(0, len(row_indices), LANES):
        if n_columns < GROUP:
            _gather_narrow_rows(rows, row_indices, first, centre, deviations)
        else:
            _transpose_wide_rows(rows, row_indices, first, centre, deviations)
        if feature_kind == LINEAR:
            continue
        store(out, (0, first), splat(1.0, LANES))
        feature = 1 + n_columns
        for i in range(n_columns):
            value = load(out, (1 + i, first), LANES)
            for j in range(0 if feature_kind == CROSS_PRODUCTS else i, i + 1):
                store(out, (feature, first), value * load(out, (1 + j, first), LANES))
                feature += 1
