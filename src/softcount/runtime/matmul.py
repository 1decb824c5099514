"""Matrix products with a tile, whose last axis is a multiple of `LANES`.

BLAS first copies a matrix into blocks, which costs more than multiplying it by a few rows. The
accumulators of each kernel fit in the vector registers of the target processor.
"""

from typing import Any

import numpy as np

from softcount.core.types import Array
from softcount.runtime.intrinsics import load_scalar
from softcount.runtime.jit import inlined, internal_kernel, leaf_kernel
from softcount.runtime.simd import GROUP, LANES, REGISTER_WIDTH, STRIP, load, splat, store, sum_of

PRODUCT_BLOCK_SHAPE = GROUP, 3
"""The block of `left @ right.T` whose sums stay in registers together."""

_BLAS_ROW_THRESHOLD = 32
_COLUMNS_IN_CACHE = 512
_VALUES_IN_CACHE = 24_000


def multiply_coefficients(coefficients: Array, tile: Array, out: Array) -> None:
    """Compute `out` (K, B) = `coefficients` (K, F) @ `tile` (F, B)."""
    if len(coefficients) <= _BLAS_ROW_THRESHOLD:
        multiply_tile(np.ascontiguousarray(coefficients), tile, out)
    else:
        with np.errstate(over="ignore"):
            np.matmul(coefficients, tile, out=out)


def add_weighted_sums(weights: Array, tile: Array, out: Array) -> None:
    """Compute `out` (K, F) += `weights` (K, B) @ `tile` (F, B).T."""
    if len(weights) <= _BLAS_ROW_THRESHOLD:
        add_products(weights, tile, out)
    else:
        out += np.dot(weights, tile.T)  # Unlike `@`, it releases the GIL for a small result.


@leaf_kernel
def multiply_tile(left: Array, right: Array, out: Array) -> None:
    """Compute `out = left @ right`."""
    last, width = len(left) - 1, right.shape[1]
    panel_width = max(_VALUES_IN_CACHE // (len(right) * LANES + 1), 1) * LANES
    for start in range(0, width, panel_width):
        for a in range(0, len(left), GROUP):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            for column in range(start, min(start + panel_width, width), STRIP):
                first = second = third = fourth = splat(0.0, STRIP)
                for j in range(len(right)):
                    source = load(right, (j, column), STRIP)
                    first += source * load_scalar(left, (a, j))
                    second += source * load_scalar(left, (b, j))
                    third += source * load_scalar(left, (c, j))
                    fourth += source * load_scalar(left, (d, j))
                store(out, (a, column), first)
                store(out, (b, column), second)
                store(out, (c, column), third)
                store(out, (d, column), fourth)


@inlined
def _multiply_add(sums: Any, factor: Any, vectors: Any) -> tuple[Any, Any, Any]:
    return (
        sums[0] + factor * vectors[0],
        sums[1] + factor * vectors[1],
        sums[2] + factor * vectors[2],
    )


@inlined
def _add_totals(sums: Any, row: int, column: int, out: Array) -> None:
    if row < len(out):
        for offset in range(len(sums)):
            if column + offset < out.shape[1]:
                out[np.uintp(row), np.uintp(column + offset)] += sum_of(sums[offset])


@inlined
def _add_block(left: Array, right: Array, a: int, i: int, start: int, out: Array) -> None:
    """Add the block at row `a` and column `i` of `out`, summed over the columns from `start`."""
    b, c, d = min(a + 1, len(left) - 1), min(a + 2, len(left) - 1), min(a + 3, len(left) - 1)
    j, k = min(i + 1, len(right) - 1), min(i + 2, len(right) - 1)
    zero = splat(0.0, REGISTER_WIDTH)
    first = second = third = fourth = (zero, zero, zero)
    for column in range(start, min(start + _COLUMNS_IN_CACHE, left.shape[1]), REGISTER_WIDTH):
        vectors = (
            load(right, (i, column), REGISTER_WIDTH),
            load(right, (j, column), REGISTER_WIDTH),
            load(right, (k, column), REGISTER_WIDTH),
        )
        first = _multiply_add(first, load(left, (a, column), REGISTER_WIDTH), vectors)
        second = _multiply_add(second, load(left, (b, column), REGISTER_WIDTH), vectors)
        third = _multiply_add(third, load(left, (c, column), REGISTER_WIDTH), vectors)
        fourth = _multiply_add(fourth, load(left, (d, column), REGISTER_WIDTH), vectors)
    _add_totals(first, a, i, out)
    _add_totals(second, a + 1, i, out)
    _add_totals(third, a + 2, i, out)
    _add_totals(fourth, a + 3, i, out)


@leaf_kernel
def add_products(left: Array, right: Array, out: Array) -> None:
    """Compute `out += left @ right.T`. Any further columns of `right` are ignored."""
    for start in range(0, left.shape[1], _COLUMNS_IN_CACHE):
        for row in range(0, len(left), PRODUCT_BLOCK_SHAPE[0]):
            for column in range(0, len(right), PRODUCT_BLOCK_SHAPE[1]):
                _add_block(left, right, row, column, start, out)


@internal_kernel
def add_block_products(left: Array, right: Array, block_offsets: Array, out: Array) -> None:
    """As `add_products`, for the blocks of `PRODUCT_BLOCK_SHAPE` at `block_offsets` (n, 2) only."""
    for start in range(0, left.shape[1], _COLUMNS_IN_CACHE):
        for block in range(len(block_offsets)):
            _add_block(left, right, block_offsets[block, 0], block_offsets[block, 1], start, out)
