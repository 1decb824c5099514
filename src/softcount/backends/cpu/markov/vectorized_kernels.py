"""Forward-backward on `LANES` chunks at once. See `lane_kernels` and `layout`."""

import numpy as np

from softcount.backends.cpu.fused import FusedTerms, add_fused_stats, compute_fused_features
from softcount.backends.cpu.markov.lane_kernels import LaneBuffers, compute_scaled_densities
from softcount.backends.cpu.markov.layout import Lanes, fill_row_indices
from softcount.backends.cpu.markov.recursion_kernels import (
    CURSOR_SIZE,
    ChunkPass,
    run_backward,
    run_forward,
)
from softcount.backends.cpu.markov.step_kernels import TOTAL_COUNT
from softcount.core.types import Array
from softcount.runtime.block_queue import claim_block, get_sums_offset
from softcount.runtime.intrinsics import call_lazily, make_view
from softcount.runtime.jit import internal_kernel, leaf_kernel
from softcount.runtime.matmul import add_block_products
from softcount.runtime.simd import LANES, load, splat, store


@internal_kernel
def _scatter_rows(tile: Array, row_indices: Array, out: Array) -> None:
    """Set out[row_indices] = tile.T, lane by lane, since the rows of a lane are consecutive."""
    for lane in range(LANES):
        for k in range(len(tile)):
            for column in range(lane, len(row_indices), LANES):
                row = row_indices[np.uintp(column)]
                if row >= 0:
                    out[np.uintp(row), k] = tile[k, np.uintp(column)]


@internal_kernel
def _copy_tile(source: Array, out: Array) -> None:
    for k in range(len(source)):
        for column in range(0, source.shape[1], LANES):
            store(out, (k, column), load(source, (k, column), LANES))


@leaf_kernel
def run_batches(
    terms: FusedTerms,
    lanes: Lanes,
    batches: Array,
    buffers: LaneBuffers,
    chunk_pass: ChunkPass,
    queue: Array,
    sums: Array,
) -> None:
    """Run forward-backward on blocks of batches; see `BlockRunner.run_kernel`.

    The counts are the expected starts and stops, and then the transition counts divided by the
    transition probabilities. Statistics are added if `sums` has room for them. If `terms` has no
    group, the weighted posteriors replace the densities in the tiles.

    Unless `buffers` store every tile, the forward pass stores only its state before each, from
    which the backward pass computes the tile again.
    """
    tiles, scratch, states, row_indices, cursors, stores_tiles = buffers
    n_states, tile_steps = len(chunk_pass.matrices.incoming_sums), lanes.tile_step_count
    state_shape, tile_width = (TOTAL_COUNT + n_states, LANES), tile_steps * LANES
    state_size = state_shape[0] * LANES
    state, backward_state = (
        make_view(states, 0, state_shape),
        make_view(states, state_size, state_shape),
    )
    stride = stores_tiles * (2 * n_states + 1) * tile_width
    messages_offset = terms.coefficients.shape[1] * tile_width
    posteriors_offset = messages_offset + n_states * tile_width
    stats_offset = ((n_states + 2) * n_states + 7) // 8 * 8
    while True:
        block = claim_block(queue)
        if block < 0:
            return
        counts = make_view(sums, get_sums_offset(sums, block), (n_states + 2, n_states))
        products = make_view(counts, 2 * n_states, (n_states, n_states))
        stats = make_view(counts, stats_offset, (sums.shape[1] - stats_offset,))
        for index in range(block, len(batches), queue[2]):
            first_event, stop_event = batches[index, 0], batches[index, 1]
            call_lazily(fill_row_indices, lanes, first_event, stop_event, row_indices)
            for field in range(CURSOR_SIZE):
                cursors[field] = first_event if field < CURSOR_SIZE - 1 else stop_event
            for row in range(len(backward_state)):
                store(backward_state, (row, 0), splat(0.0, LANES))
            tile_count = (batches[index, 2] + tile_steps - 1) // tile_steps
            # The tiles in order and then, for a backward pass, in reverse; the last only once.
            for visit in range(2 * tile_count - 1 if len(chunk_pass.weights) else tile_count):
                tile_index = min(visit, 2 * tile_count - 2 - visit)
                step = tile_index * tile_steps
                width = min(tile_steps, batches[index, 2] - step) * LANES
                rows = make_view(row_indices, step * LANES, (width,))
                tile = make_view(tiles, tile_index * stride, (2 * n_states + 1, width))
                messages = make_view(scratch, messages_offset, (n_states, width))
                posteriors = make_view(scratch, posteriors_offset, (n_states, width))
                if not stores_tiles:
                    saved = make_view(states, (tile_index + 2) * state_size, state_shape)
                    is_first_visit = visit < tile_count
                    source, target = (state, saved) if is_first_visit else (saved, state)
                    call_lazily(_copy_tile, source, target)
                    for field in range(CURSOR_SIZE):
                        saved_field = (tile_index + 1) * CURSOR_SIZE + field
                        cursors[saved_field] = cursors[field if is_first_visit else saved_field]
                        cursors[field] = cursors[saved_field]
                is_recomputed = visit < tile_count or not stores_tiles
                if is_recomputed:
                    densities = make_view(tile, 0, messages.shape)
                    scales = make_view(messages, 0, (width,))
                    call_lazily(compute_scaled_densities, terms, rows, scratch, densities, scales)
                    call_lazily(
                        run_forward, chunk_pass, lanes, cursors, step, tile, state, scales, stride
                    )
                if visit < tile_count - 1 or not len(chunk_pass.weights):
                    continue
                outputs = messages, posteriors, counts
                call_lazily(
                    run_backward,
                    chunk_pass,
                    lanes,
                    cursors,
                    step,
                    tile,
                    backward_state,
                    outputs,
                    -stride,
                )
                if len(chunk_pass.posteriors):
                    call_lazily(_scatter_rows, posteriors, rows, chunk_pass.posteriors)
                    continue
                filtered = make_view(tile, messages.size, messages.shape)
                call_lazily(
                    add_block_products,
                    filtered,
                    messages,
                    chunk_pass.matrices.block_offsets,
                    products,
                )
                if terms.coefficients.size + terms.table.size == 0:
                    call_lazily(_copy_tile, posteriors, tile)
                elif len(stats):
                    features = make_view(scratch, 0, (terms.coefficients.shape[1], width))
                    if not is_recomputed:
                        call_lazily(compute_fused_features, terms, rows, features)
                    call_lazily(add_fused_stats, terms, rows, features, posteriors, stats)
