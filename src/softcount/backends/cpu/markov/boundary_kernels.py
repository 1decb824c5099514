"""Kernels that find the messages between the chunks of a split sequence."""

import numpy as np

from softcount.backends.cpu.fused import FusedTerms
from softcount.backends.cpu.markov.lane_kernels import (
    TRANSITION_FLOOR,
    BlockSparseMatrix,
    LaneBuffers,
    compute_scaled_densities,
    multiply_group,
)
from softcount.backends.cpu.markov.layout import Lanes, fill_row_indices
from softcount.core.types import Array
from softcount.runtime.block_queue import claim_block
from softcount.runtime.intrinsics import call_lazily, make_view
from softcount.runtime.jit import inlined, internal_kernel, kernel, leaf_kernel
from softcount.runtime.simd import GROUP, LANES, STRIP, load, maximum, splat, store

_RANK_ONE_TOLERANCE = 3e-14
_RANK_CHECK_INTERVAL = 8


@inlined
def _predict_states(
    incoming: BlockSparseMatrix, filtered: Array, predicted: Array, likelihoods: Array
) -> None:
    """Apply one transition and normalize. Multiply any `likelihoods` (LANES) by the normalizers."""
    for lane in range(0, LANES, STRIP):
        total = splat(0.0, STRIP)
        for group in range(len(incoming[0]) - 1):
            rows = multiply_group(incoming, group, filtered, lane, TRANSITION_FLOOR)
            for row in range(GROUP):
                k = GROUP * group + row
                if k < len(filtered):
                    store(predicted, (k, lane), rows[row])
                    total += rows[row]
        if len(likelihoods):
            store(likelihoods, (lane,), load(likelihoods, (lane,), STRIP) * total)
        scale = 1.0 / total
        for k in range(len(filtered)):
            store(predicted, (k, lane), load(predicted, (k, lane), STRIP) * scale)


@inlined
def _is_rank_one(predictions: Array, n_states: int) -> bool:
    """Whether the prediction is the same for every initial state, in every lane."""
    for i in range(1, n_states):
        for k in range(n_states):
            for lane in range(LANES):
                reference = predictions[0, k, lane]
                if abs(predictions[i, k, lane] - reference) > _RANK_ONE_TOLERANCE * reference:
                    return False
    return True


@inlined
def _advance_predictions(
    incoming: BlockSparseMatrix, densities: Array, column: int, active_count: int, state: Array
) -> None:
    """Advance the prediction `state[i]` from each initial state i, and its relative likelihood."""
    n_states = len(densities)
    likelihoods = make_view(state, n_states * n_states * LANES, (n_states, LANES))
    current = make_view(likelihoods, likelihoods.size, (n_states, LANES))
    for i in range(active_count):
        predicted = make_view(state, i * current.size, current.shape)
        for k in range(n_states):
            value = load(predicted, (k, 0), LANES) * load(densities, (k, column), LANES)
            store(current, (k, 0), value)
        # A single prediction stands for all, so it changes no relative likelihood.
        factors = make_view(likelihoods, i * LANES, (LANES * (active_count > 1),))
        _predict_states(incoming, current, predicted, factors)
    if active_count > 1:
        largest = splat(0.0, LANES)
        for i in range(n_states):
            largest = maximum(load(likelihoods, (i, 0), LANES), largest)
        scale = 1.0 / largest
        for i in range(n_states):
            store(likelihoods, (i, 0), load(likelihoods, (i, 0), LANES) * scale)


@leaf_kernel
def compute_transfer_matrices(
    terms: FusedTerms,
    lanes: Lanes,
    batches: Array,
    buffers: LaneBuffers,
    incoming: BlockSparseMatrix,
    matrices: Array,
    last_densities: Array,
    queue: Array,
    sums: Array,
) -> None:
    """Write the matrix from each chunk's first prediction to its last, and its last densities.

    Once that matrix has rank one, one prediction stands for all, so the cost is K forward passes
    only until then. Each batch must be one layer. See `BlockRunner.run_kernel`.
    """
    tiles, scratch, state_buffer, index_buffer, _, stores_tiles = buffers
    n_states, tile_steps, ends = matrices.shape[1], lanes.tile_step_count, lanes.chunk_ends
    state = make_view(state_buffer, 0, (n_states + 2, n_states, LANES))
    while True:
        block = claim_block(queue)
        if block < 0:
            return
        for index in range(block, len(batches), queue[2]):
            next_end, stop_event, active_count = batches[index, 0], batches[index, 1], n_states
            call_lazily(fill_row_indices, lanes, next_end, stop_event, index_buffer)
            for i in range(n_states + 1):
                for k in range(n_states):
                    store(state, (i, k, 0), splat((i == k) | (i == n_states), LANES))
            for first_step in range(0, batches[index, 2], tile_steps):
                width = min(tile_steps, batches[index, 2] - first_step) * LANES
                rows = make_view(index_buffer, first_step * LANES, (width,))
                offset = stores_tiles * first_step * LANES * (2 * n_states + 1)
                densities = make_view(tiles, offset, (n_states, width))
                log_scales = make_view(densities, densities.size, (width,))
                call_lazily(compute_scaled_densities, terms, rows, scratch, densities, log_scales)
                for column in range(0, width, LANES):
                    step = first_step + column // LANES
                    while next_end < stop_event and ends[next_end, 0] == step:
                        lane, chunk = ends[next_end, 1], ends[next_end, 2]
                        for i in range(n_states):
                            last_densities[chunk, i] = densities[i, column + lane]
                            source, factor = min(i, active_count - 1), state[n_states, i, lane]
                            for k in range(n_states):
                                matrices[chunk, i, k] = factor * state[source, k, lane]
                        next_end += 1
                    _advance_predictions(incoming, densities, column, active_count, state)
                    if active_count > 1 and step % _RANK_CHECK_INTERVAL == 0:
                        active_count = 1 if _is_rank_one(state, n_states) else active_count


@internal_kernel
def _multiply_dense(matrix: Array, vector: Array, offset: float, out: Array) -> float:
    """Set out = matrix @ vector + offset, and return its sum."""
    total = 0.0
    for i in range(len(out)):
        value = offset
        for j in range(len(vector)):
            value += matrix[i, j] * vector[j]
        out[i] = value
        total += value
    return total


@kernel
def join_chunks(
    matrices: Array,
    last_densities: Array,
    transitions: Array,
    boundary_indices: Array,
    entries: Array,
    exits: Array,
) -> None:
    """Write `entries` and `exits` for the chunks of split sequences, from transfer matrices."""
    n_chunks, n_states = last_densities.shape
    vector, message = np.empty(n_states), np.empty(n_states)
    for c in range(n_chunks):
        if boundary_indices[c, 1]:
            total = _multiply_dense(matrices[c].T, entries[boundary_indices[c, 0]], 0.0, vector)
            for k in range(n_states):
                message[k] = vector[k] / total * last_densities[c, k]
            total = _multiply_dense(transitions.T, message, TRANSITION_FLOOR, vector)
            for k in range(n_states):
                entries[boundary_indices[c + 1, 0], k] = vector[k] / total
    for c in range(n_chunks - 1, -1, -1):
        exit_likelihoods = exits[boundary_indices[c, 1]]
        if boundary_indices[c, 1]:
            _multiply_dense(transitions, message, 0.0, exit_likelihoods)
        for k in range(n_states):
            vector[k] = last_densities[c, k] * exit_likelihoods[k] + TRANSITION_FLOOR
        total = _multiply_dense(matrices[c], vector, 0.0, message)
        for k in range(n_states):
            message[k] /= total
