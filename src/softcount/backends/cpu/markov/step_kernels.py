"""The steps of the forward and the backward recursion in which no chunk starts or ends.

A step is one pass over the states: the product with the transition matrix stays in registers until
it has been normalized and multiplied by the densities. With at most `GROUP` states, loop overhead
would exceed the arithmetic, so those chains have kernels without loops over the states.

Each kernel processes the `columns` (first, stop) of a tile of `LaneBuffers`, and updates the
running totals in the first rows of `state`. `prefetch_offset` is the flat offset of the next tile.
"""

from typing import Any

import numpy as np

from softcount.backends.cpu.markov.lane_kernels import (
    TRANSITION_FLOOR,
    BlockSparseMatrix,
    multiply_group,
)
from softcount.core.types import Array
from softcount.runtime.intrinsics import load_scalar, make_view
from softcount.runtime.jit import inlined, internal_kernel
from softcount.runtime.simd import (
    GROUP,
    LANES,
    REGISTER_WIDTH,
    STRIP,
    exceeds,
    keep_if_above,
    ldexp,
    load,
    prefetch_lines,
    splat,
    store,
)

MIN_PROBABILITY = 1e-120
"""A smaller probability may be an artefact of the floor, and is set to 0."""

TOTAL_COUNT = 4
# The likelihood is exp(log sum) × product, so no step computes a logarithm.
STEP_TOTAL, FLOOR_TOTAL, LOG_SUM, PRODUCT = range(TOTAL_COUNT)
_RESCALE_EXPONENT = 500.0
_WIDTH = REGISTER_WIDTH


@inlined
def split_tile(tile: Array) -> tuple[Array, Array, Array]:
    """Return the densities (K, B), prediction times density (K, B) and the scales (B) of a tile."""
    shape = len(tile) // 2, tile.shape[1]
    size = shape[0] * shape[1]
    return (
        make_view(tile, 0, shape),
        make_view(tile, size, shape),
        make_view(tile, 2 * size, shape[1:]),
    )


@inlined
def _update_likelihood(totals: Array, lane: int, log_scale: Any) -> Any:
    """Multiply in the likelihood of the previous step, and return its reciprocal."""
    normalizer = load(totals, (STEP_TOTAL, lane), _WIDTH)
    product, scale = load(totals, (PRODUCT, lane), _WIDTH) * normalizer, 1.0 / normalizer
    store(totals, (FLOOR_TOTAL, lane), load(totals, (FLOOR_TOTAL, lane), _WIDTH) + scale)
    shifts = exceeds(2.0**-_RESCALE_EXPONENT, product) * _RESCALE_EXPONENT
    store(totals, (PRODUCT, lane), ldexp(product, shifts))
    log_factor = log_scale - shifts * np.log(2.0)
    store(totals, (LOG_SUM, lane), load(totals, (LOG_SUM, lane), _WIDTH) + log_factor)
    return scale


@internal_kernel
def step_forward(
    incoming: BlockSparseMatrix,
    incoming_sums: Array,
    previous: Array,
    tile: Array,
    log_scales: Array,
    state: Array,
    columns: tuple[int, int],
    prefetch_offset: int,
) -> None:
    """Complete the columns of `tile`. The same column of `previous` is the step before each."""
    densities, filtered, scales = split_tile(tile)
    totals, n_states = make_view(state, 0, (TOTAL_COUNT, LANES)), len(densities)
    for column in range(columns[0], columns[1], STRIP):
        lane = column & (LANES - 1)
        for offset in range(0, STRIP, _WIDTH):
            log_scale = load(log_scales, (column + offset,), _WIDTH)
            store(scales, (column + offset,), _update_likelihood(totals, lane + offset, log_scale))
        total = splat(n_states * TRANSITION_FLOOR, STRIP)
        for group in range(len(incoming[0]) - 1):
            rows = multiply_group(incoming, group, previous, column, TRANSITION_FLOOR)
            scale = load(scales, (column,), STRIP)
            for row in range(GROUP):
                k = GROUP * group + row
                if k < n_states:
                    value = rows[row] * scale * load(densities, (k, column), STRIP)
                    store(filtered, (k, column), value)
                    total += value * load_scalar(incoming_sums, (k,))
                    prefetch_lines(densities, (k, column + prefetch_offset), STRIP)
                    prefetch_lines(filtered, (k, column + prefetch_offset), STRIP)
        store(totals, (STEP_TOTAL, lane), total)


@internal_kernel
def step_backward(
    outgoing: BlockSparseMatrix,
    messages: Array,
    earlier: Array,
    tile: Array,
    posteriors: Array,
    state: Array,
    columns: tuple[int, int],
    prefetch_offset: int,
) -> None:
    """Write `posteriors` from `messages`, and the messages for the step before to `earlier`."""
    densities, filtered, scales = split_tile(tile)
    totals, n_states = make_view(state, 0, (TOTAL_COUNT, LANES)), len(densities)
    posteriors = make_view(posteriors, 0, densities.shape)  # With one stride for all, it is faster.
    for column in range(columns[1] - STRIP, columns[0] - 1, -STRIP):
        lane = column & (LANES - 1)
        floor_count = load(totals, (STEP_TOTAL, lane), STRIP) * TRANSITION_FLOOR
        store(totals, (FLOOR_TOTAL, lane), load(totals, (FLOOR_TOTAL, lane), STRIP) + floor_count)
        prefetch_lines(scales, (column + prefetch_offset,), STRIP)
        total = splat(0.0, STRIP)
        for group in range(len(outgoing[0]) - 1):
            rows = multiply_group(outgoing, group, messages, column, 0.0)
            scale = load(scales, (column,), STRIP)
            for row in range(GROUP):
                k = GROUP * group + row
                if k < n_states:
                    future, cell = rows[row], (k, column)
                    value = future * load(filtered, cell, STRIP)
                    store(posteriors, cell, keep_if_above(value, value, MIN_PROBABILITY))
                    value = (future * load(densities, cell, STRIP) + floor_count) * scale
                    store(earlier, cell, value)
                    total += value
                    prefetch_lines(densities, (k, column + prefetch_offset), STRIP)
                    prefetch_lines(filtered, (k, column + prefetch_offset), STRIP)
        store(totals, (STEP_TOTAL, lane), total)


@inlined
def _multiply_small(matrix: Array, source: Array, column: int, offset: float) -> Any:
    """Return `matrix @ source[:, column] + offset`, for a matrix of `ChainMatrices.padded`."""
    first = second = third = fourth = splat(offset, _WIDTH)
    for i in range(GROUP):
        vector = load(source, (min(i, len(source) - 1), column), _WIDTH)
        first += vector * load(matrix, (i, 0, 0), _WIDTH)
        second += vector * load(matrix, (i, 1, 0), _WIDTH)
        third += vector * load(matrix, (i, 2, 0), _WIDTH)
        fourth += vector * load(matrix, (i, 3, 0), _WIDTH)
    return first, second, third, fourth


@internal_kernel
def step_forward_small(
    matrices: Array,
    previous: Array,
    tile: Array,
    log_scales: Array,
    state: Array,
    columns: tuple[int, int],
) -> None:
    """As `step_forward`, for at most `GROUP` states and `ChainMatrices.padded`."""
    densities, filtered, scales = split_tile(tile)
    totals = make_view(state, 0, (TOTAL_COUNT, LANES))
    matrix = make_view(matrices, 0, (GROUP + 1, GROUP, _WIDTH))
    for column in range(columns[0], columns[1], _WIDTH):
        lane = column & (LANES - 1)
        scale = _update_likelihood(totals, lane, load(log_scales, (column,), _WIDTH))
        store(scales, (column,), scale)
        rows = _multiply_small(matrix, previous, column, TRANSITION_FLOOR)
        total = splat(len(densities) * TRANSITION_FLOOR, _WIDTH)
        for row in range(GROUP):
            cell = min(row, len(densities) - 1), column
            value = rows[row] * scale * load(densities, cell, _WIDTH)
            store(filtered, cell, value)
            total += value * load(matrix, (GROUP, row, 0), _WIDTH)
        store(totals, (STEP_TOTAL, lane), total)


@internal_kernel
def step_backward_small(
    matrices: Array,
    messages: Array,
    earlier: Array,
    tile: Array,
    posteriors: Array,
    state: Array,
    columns: tuple[int, int],
) -> None:
    """As `step_backward`, for at most `GROUP` states and `ChainMatrices.padded`."""
    densities, filtered, scales = split_tile(tile)
    totals = make_view(state, 0, (TOTAL_COUNT, LANES))
    posteriors = make_view(posteriors, 0, densities.shape)
    matrix = make_view(matrices, (GROUP + 1) * GROUP * _WIDTH, (GROUP + 1, GROUP, _WIDTH))
    for column in range(columns[1] - _WIDTH, columns[0] - 1, -_WIDTH):
        lane = column & (LANES - 1)
        floor_count = load(totals, (STEP_TOTAL, lane), _WIDTH) * TRANSITION_FLOOR
        store(totals, (FLOOR_TOTAL, lane), load(totals, (FLOOR_TOTAL, lane), _WIDTH) + floor_count)
        rows = _multiply_small(matrix, messages, column, 0.0)
        total, scale = splat(0.0, _WIDTH), load(scales, (column,), _WIDTH)
        for row in range(GROUP):
            future, cell = rows[row], (min(row, len(densities) - 1), column)
            value = future * load(filtered, cell, _WIDTH)
            store(posteriors, cell, keep_if_above(value, value, MIN_PROBABILITY))
            value = (future * load(densities, cell, _WIDTH) + floor_count) * scale
            store(earlier, cell, value)
            total += value * load(matrix, (GROUP, row, 0), _WIDTH)
        store(totals, (STEP_TOTAL, lane), total)
