"""The forward and the backward recursion through one tile. See `lane_kernels` and `layout`.

These kernels handle the *events*, the starts and ends of chunks, and leave the steps between them
to `step_kernels`. `state` holds the running totals, then the K values that one tile passes to the
next. `cursor` holds the indices in `Lanes` of the next start and the next end, and the bounds of
the events of the batch.
"""

from typing import NamedTuple

import numpy as np

from softcount.backends.cpu.markov.lane_kernels import TRANSITION_FLOOR, ChainMatrices
from softcount.backends.cpu.markov.layout import Lanes
from softcount.backends.cpu.markov.step_kernels import (
    FLOOR_TOTAL,
    LOG_SUM,
    MIN_PROBABILITY,
    PRODUCT,
    STEP_TOTAL,
    TOTAL_COUNT,
    split_tile,
    step_backward,
    step_backward_small,
    step_forward,
    step_forward_small,
)
from softcount.core.types import Array
from softcount.runtime.intrinsics import call_lazily, load_scalar, make_view
from softcount.runtime.jit import inlined, internal_kernel
from softcount.runtime.simd import GROUP, LANES, load, store

CURSOR_SIZE = 4
_NEXT_START, _NEXT_END, _FIRST_EVENT, _STOP_EVENT = range(CURSOR_SIZE)


class ChunkPass(NamedTuple):
    """The inputs and outputs of a pass over all chunks.

    Attributes
    ----------
    matrices : ChainMatrices
    boundary_indices : ndarray of shape (n_chunks, 2)
    entries, exits : ndarray of shape (n_split_chunks + 1, K)
        Chunk c starts with the probabilities `entries[boundary_indices[c, 0]]`, and the rows after
        it have the likelihoods `exits[boundary_indices[c, 1]]`.
    weights : ndarray of shape (n_chunks,)
        Empty to skip the backward pass.
    log_likelihoods, floor_counts : ndarray of shape (n_chunks,)
        Outputs. Without a backward pass, `floor_counts` is the sum over the steps of
        `TRANSITION_FLOOR` divided by the step's normalizer.
    last_filtered, first_messages : ndarray of shape (n_split_chunks, K)
        Outputs: prediction times density at the last step of a chunk that is continued, and the
        scaled and weighted β at the first step of a chunk that continues another.
    posteriors : ndarray of shape (N, K)
        An output, unless it is empty.
    """

    matrices: ChainMatrices
    boundary_indices: Array
    entries: Array
    exits: Array
    weights: Array
    log_likelihoods: Array
    floor_counts: Array
    last_filtered: Array
    first_messages: Array
    posteriors: Array


@inlined
def _compute_exit_likelihood(
    exits: Array, exit_index: int, filtered: Array, column: int | np.uintp
) -> float:
    total = TRANSITION_FLOOR
    for k in range(len(filtered)):
        total += load_scalar(filtered, (k, column)) * load_scalar(exits, (exit_index, k))
    return total


@internal_kernel
def run_forward(
    chunk_pass: ChunkPass,
    lanes: Lanes,
    cursor: Array,
    first_step: int,
    tile: Array,
    state: Array,
    log_scales: Array,
    prefetch_offset: int,
) -> None:
    """Complete a tile of `LaneBuffers` from its densities, and move `cursor` past its events."""
    _, filtered, scales = split_tile(tile)
    n_states, width = filtered.shape
    carry = make_view(state, TOTAL_COUNT * LANES, (n_states, LANES))
    starts, ends, stop_event = lanes.chunk_starts, lanes.chunk_ends, cursor[_STOP_EVENT]
    incoming, _, incoming_sums, padded, _ = chunk_pass.matrices
    next_start, next_end, stop = cursor[_NEXT_START], cursor[_NEXT_END], 0
    while stop < width:
        column = stop
        start_step = load_scalar(starts, (next_start, 0)) if next_start < stop_event else -1
        if start_step == first_step + column // LANES:
            stop += LANES
            for lane in range(LANES):  # An empty lane repeats the last chunk.
                chunk = load_scalar(starts, (min(next_start + lane, stop_event - 1), 2))
                entry_index = load_scalar(chunk_pass.boundary_indices, (chunk, 0))
                total, cell = n_states * TRANSITION_FLOOR, np.uintp(column + lane)
                for k in range(n_states):
                    value = load_scalar(chunk_pass.entries, (entry_index, k)) * tile[k, cell]
                    filtered[k, cell], total = value, total + value * incoming_sums[k]
                state[STEP_TOTAL, lane], state[LOG_SUM, lane] = total, log_scales[cell]
                state[FLOOR_TOTAL, lane], state[PRODUCT, lane], scales[cell] = 0.0, 1.0, 1.0
            next_start = min(next_start + LANES, stop_event)
        else:
            # A layer's last end precedes the next start, so these steps contain no start.
            end_column = (load_scalar(ends, (next_end, 0)) - first_step) * LANES
            stop = min(end_column + LANES, width) if column else LANES
            previous = make_view(filtered, -LANES, filtered.shape) if column else carry
            columns = column, stop
            if n_states <= GROUP:
                call_lazily(step_forward_small, padded, previous, tile, log_scales, state, columns)
            else:
                call_lazily(
                    step_forward,
                    incoming,
                    incoming_sums,
                    previous,
                    tile,
                    log_scales,
                    state,
                    columns,
                    prefetch_offset,
                )
        column = stop - LANES
        step = first_step + column // LANES
        while next_end < stop_event and load_scalar(ends, (next_end, 0)) == step:
            end_lane, chunk = np.uintp(ends[next_end, 1]), ends[next_end, 2]
            if chunk_pass.boundary_indices[chunk, 1]:  # The later rows belong to the next chunk.
                total = state[STEP_TOTAL, end_lane]
                for k in range(n_states):
                    chunk_pass.last_filtered[chunk, k] = filtered[k, np.uintp(column) + end_lane]
            else:
                total = _compute_exit_likelihood(chunk_pass.exits, 0, filtered, column + end_lane)
            log_product = np.log(state[PRODUCT, end_lane] * total)
            chunk_pass.log_likelihoods[chunk] = state[LOG_SUM, end_lane] + log_product
            floor_total = state[FLOOR_TOTAL, end_lane] + 1.0 / total
            chunk_pass.floor_counts[chunk] = TRANSITION_FLOOR * floor_total
            next_end += 1
    for k in range(n_states):
        store(carry, (k, 0), load(filtered, (k, width - LANES), LANES))
    cursor[_NEXT_START], cursor[_NEXT_END] = next_start, next_end


@internal_kernel
def run_backward(
    chunk_pass: ChunkPass,
    lanes: Lanes,
    cursor: Array,
    first_step: int,
    tile: Array,
    state: Array,
    outputs: tuple[Array, Array, Array],
    prefetch_offset: int,
) -> None:
    """Write the messages and weighted posteriors (K, B) of a tile, and move `cursor` back.

    `filtered @ messages.T`, times the transition matrix, is then the expected transition counts of
    the tile. Adds the expected starts and stops to the first two rows of the third output. `state`
    must be 0 before the last tile of a batch.
    """
    messages, posteriors, counts = outputs
    (_, filtered, scales), (n_states, width) = split_tile(tile), messages.shape
    carry = make_view(state, TOTAL_COUNT * LANES, (n_states, LANES))
    starts, ends, first_event = lanes.chunk_starts, lanes.chunk_ends, cursor[_FIRST_EVENT]
    (_, outgoing, _, padded, _), exits = chunk_pass.matrices, chunk_pass.exits
    next_start, next_end, column = cursor[_NEXT_START], cursor[_NEXT_END], width
    for k in range(n_states):
        store(messages, (k, width - LANES), load(carry, (k, 0), LANES))
    while column > 0:
        event_step = load_scalar(starts, (next_start - 1, 0))
        if next_end > first_event:
            event_step = max(event_step, load_scalar(ends, (next_end - 1, 0)))
        stop = column
        column = max((event_step - first_step) * LANES, LANES) if stop > LANES else 0
        target = make_view(messages, -LANES, messages.shape) if column else carry
        columns, step = (column, stop), first_step + column // LANES
        if n_states <= GROUP:
            call_lazily(
                step_backward_small, padded, messages, target, tile, posteriors, state, columns
            )
        else:
            call_lazily(
                step_backward,
                outgoing,
                messages,
                target,
                tile,
                posteriors,
                state,
                columns,
                prefetch_offset,
            )
        while next_end > first_event and load_scalar(ends, (next_end - 1, 0)) == step:
            next_end -= 1
            end_lane, chunk = np.uintp(ends[next_end, 1]), ends[next_end, 2]
            exit_index, cell = chunk_pass.boundary_indices[chunk, 1], np.uintp(column) + end_lane
            likelihood = _compute_exit_likelihood(exits, exit_index, filtered, column + end_lane)
            weight, total = chunk_pass.weights[chunk] / likelihood, 0.0
            for k in range(n_states):
                future = load_scalar(exits, (exit_index, k)) * weight
                posterior = future * filtered[k, cell]
                posteriors[k, cell] = posterior if posterior > MIN_PROBABILITY else 0.0
                counts[1, k] += 0.0 if exit_index else posterior
                message = (future * tile[k, cell] + weight * TRANSITION_FLOOR) * scales[cell]
                target[k, cell], total = message, total + message
            state[STEP_TOTAL, end_lane] = total
            state[FLOOR_TOTAL, end_lane] = weight * TRANSITION_FLOOR
        while next_start > first_event and load_scalar(starts, (next_start - 1, 0)) == step:
            next_start -= 1
            start_lane, chunk = np.uintp(starts[next_start, 1]), starts[next_start, 2]
            is_continuation, cell = (
                chunk_pass.boundary_indices[chunk, 0],
                np.uintp(column) + start_lane,
            )
            for k in range(n_states):
                if is_continuation:
                    chunk_pass.first_messages[chunk, k] = target[k, cell]
                else:
                    counts[0, k] += posteriors[k, cell]
                target[k, cell] = 0.0
            chunk_pass.floor_counts[chunk] = state[FLOOR_TOTAL, start_lane]
            state[STEP_TOTAL, start_lane] = 0.0
    cursor[_NEXT_START], cursor[_NEXT_END] = next_start, next_end
