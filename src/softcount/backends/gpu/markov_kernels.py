"""The recursions of a Markov chain, on chunks of sequences that advance together.

The forward and backward recursions are the same operation. The *message* into a row excludes the
row's emission. The next message is the normalized product of the two, times the transition matrix
(transposed, for the backward direction). Viterbi and the exact pass replace the semiring.
"""

from enum import IntEnum

import triton
import triton.language as tl
from torch import Tensor

from softcount.backends.gpu.product_kernels import choose_block_size
from softcount.backends.gpu.softmax_kernels import choose_row_block

TRANSITION_FLOOR = 1e-140
"""Added to every message of probabilities. It exceeds what underflow can lose."""

# The probability of a floor transition at a row is below 2 n_states × TRANSITION_FLOOR / its
# normalizer, so above this value the floor has no measurable effect.
_MIN_NORMALIZER = tl.constexpr(1e-100)
_FLOOR = tl.constexpr(TRANSITION_FLOOR)
_LANE_COUNT = 16


class Semiring(IntEnum):
    """How a recursion combines paths."""

    SUM_PRODUCT = 0
    LOG_SUM = 1
    MAX_SUM = 2


_SUM_PRODUCT = tl.constexpr(Semiring.SUM_PRODUCT.value)
_MAX_SUM = tl.constexpr(Semiring.MAX_SUM.value)


def propagate_messages(
    messages: Tensor, emissions: Tensor, transitions: Tensor, chunks: Tensor, semiring: Semiring
) -> None:
    """Compute the messages of each chunk from the one into its first row, in place.

    Parameters
    ----------
    messages : Tensor of shape (n_directions, n_rows + n_chunks, n_runs, n_states)
        Direction 0 is forward. The last rows receive the message that leaves each chunk.
    emissions : Tensor of shape (n_rows, n_runs, n_states)
    transitions : Tensor of shape (n_directions, n_runs, n_states, n_states)
    chunks : Tensor of shape (2, n_chunks)
        The first row and the length of each chunk.
    semiring : Semiring
        The arrays hold probabilities for `SUM_PRODUCT`, and otherwise their logarithms.
    """
    row_count, run_count, state_count = emissions.shape
    chunk_count = chunks.shape[1]
    if semiring is Semiring.SUM_PRODUCT:
        state_block = choose_block_size(state_count, 64)
        warp_count = state_block // 16
    else:
        state_block, warp_count = min(triton.next_power_of_2(state_count), 16), 4
    _propagate_messages[triton.cdiv(chunk_count, _LANE_COUNT), run_count, len(messages)](
        messages,
        emissions,
        transitions,
        chunks,
        row_count,
        chunk_count,
        state_count,
        SEMIRING=semiring.value,
        LANE_COUNT=_LANE_COUNT,
        STATE_BLOCK=state_block,
        num_warps=warp_count,
        num_stages=1,  # Each step reads what the previous one wrote, so nothing may be prefetched.
        enable_fp_fusion=True,
    )


@triton.jit
def _reduce_logs(total: tl.tensor, terms: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    """Combine `total` with axis 1 of `terms`, by maximum or by log-sum-exp."""
    result = tl.maximum(total, tl.max(terms, axis=1))
    if SEMIRING != _MAX_SUM:
        shift = tl.where(result > -float("inf"), result, 0.0)
        sums = tl.exp(total - shift) + tl.sum(tl.exp(terms - tl.expand_dims(shift, 1)), axis=1)
        result += tl.log(tl.maximum(sums, 1.0))
    return result


@triton.jit(do_not_specialize=["row_count", "chunk_count"])
def _propagate_messages(
    messages: tl.tensor,
    emissions: tl.tensor,
    transitions: tl.tensor,
    chunks: tl.tensor,
    row_count: int,
    chunk_count: int,
    state_count: int,
    SEMIRING: tl.constexpr,
    LANE_COUNT: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    run, run_count, direction = tl.program_id(1), tl.num_programs(1), tl.program_id(2)
    lanes = tl.program_id(0) * LANE_COUNT + tl.arange(0, LANE_COUNT)
    lengths = tl.load(chunks + chunk_count + lanes, lanes < chunk_count, 0)
    rows = tl.load(chunks + lanes, lanes < chunk_count, 0) + direction * (lengths - 1)
    row_size = run_count * state_count
    messages += direction.to(tl.int64) * (row_count + chunk_count) * row_size + run * state_count
    emissions += run * state_count
    transitions += (direction * run_count + run).to(tl.int64) * state_count * state_count
    ZERO: tl.constexpr = 0.0 if SEMIRING == _SUM_PRODUCT else -float("inf")
    for step in range(tl.max(lengths).to(tl.int32)):
        is_active = (step < lengths)[:, None]
        next_rows = tl.where(step + 1 < lengths, rows + 1 - 2 * direction, row_count + lanes)
        for first_target in range(0, state_count, STATE_BLOCK):
            targets = (first_target + tl.arange(0, STATE_BLOCK))[None, :]
            result = tl.full((LANE_COUNT, STATE_BLOCK), ZERO, tl.float64)
            totals = tl.full((LANE_COUNT,), ZERO, tl.float64)
            for first_source in range(0, state_count, STATE_BLOCK):
                sources = first_source + tl.arange(0, STATE_BLOCK)
                offsets = rows[:, None] * row_size + sources[None, :]
                mask = is_active & (sources < state_count)[None, :]
                emission = tl.load(emissions + offsets, mask, ZERO)
                message = tl.load(messages + offsets, mask, ZERO)
                matrix = tl.load(
                    transitions + sources[:, None] * state_count + targets,
                    (sources < state_count)[:, None] & (targets < state_count),
                    ZERO,
                )
                if SEMIRING == _SUM_PRODUCT:
                    joint = message * emission
                    totals += tl.sum(joint, axis=1)
                    result = tl.dot(joint, matrix, result, "ieee", out_dtype=tl.float64)
                else:
                    joint = message + emission
                    totals = _reduce_logs(totals, joint, SEMIRING)
                    result = _reduce_logs(result, joint[:, :, None] + matrix[None, :, :], SEMIRING)
            if SEMIRING == _SUM_PRODUCT:
                floor = tl.full((1, 1), _FLOOR, tl.float64)
                result = result * (1.0 / tl.where(totals > 0.0, totals, 1.0))[:, None] + floor
            else:
                result -= tl.where(totals > ZERO, totals, 0.0)[:, None]
            pointers = messages + next_rows[:, None] * row_size + targets
            tl.store(pointers, result, is_active & (targets < state_count))
        rows = next_rows
        tl.debug_barrier()


def combine_messages(
    messages: Tensor,
    emissions: Tensor,
    log_scales: Tensor,
    is_last: Tensor,
    row_weights: Tensor | None,
) -> None:
    """Convert the forward and backward messages of probabilities to posteriors, in place.

    Parameters
    ----------
    messages : Tensor of shape (2, n_rows + n_chunks, n_runs, n_states)
        Become two factors. The weighted posterior of the transition from state i at row t to
        state j is ``messages[0, t, :, i] * transitions[:, i, j] * messages[1, t + 1, :, j]``.
    emissions : Tensor of shape (n_rows, n_runs, n_states)
        Become the weighted posteriors.
    log_scales : Tensor of shape (n_rows, n_runs)
        The log of the factor that was removed from `emissions`. Becomes the log-likelihood of each
        row given the earlier ones, or NaN if the transition floor may have affected the row.
    is_last : Tensor of shape (n_rows,)
        Whether each row ends its sequence.
    row_weights : Tensor of shape (n_rows,), optional
    """
    row_count, run_count, state_count = emissions.shape
    row_block, state_block = choose_row_block(state_count)
    _combine_messages[triton.cdiv(row_count * run_count, row_block),](
        messages[0],
        messages[1],
        emissions,
        log_scales,
        is_last,
        row_weights,
        row_count,
        run_count,
        state_count,
        ROW_BLOCK=row_block,
        STATE_BLOCK=state_block,
        enable_fp_fusion=True,
    )


@triton.jit(do_not_specialize=["row_count"])
def _combine_messages(
    forward: tl.tensor,
    backward: tl.tensor,
    emissions: tl.tensor,
    log_scales: tl.tensor,
    is_last: tl.tensor,
    row_weights: tl.tensor,
    row_count: int,
    run_count: int,
    state_count: int,
    ROW_BLOCK: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    cells = tl.program_id(0).to(tl.int64) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)
    rows, states = cells // run_count, tl.arange(0, STATE_BLOCK)[None, :]
    row_mask = rows < row_count
    offsets, mask = (
        cells[:, None] * state_count + states,
        row_mask[:, None] & (states < state_count),
    )
    predicted = tl.load(forward + offsets, mask, 0.0)
    emission = tl.load(emissions + offsets, mask, 0.0)
    filtered, future = predicted * emission, emission * tl.load(backward + offsets, mask, 0.0)
    totals, normalizers = tl.sum(filtered, axis=1), tl.sum(predicted * future, axis=1)
    is_accurate = normalizers > tl.full((1,), _MIN_NORMALIZER, tl.float64)
    totals, normalizers = (
        tl.where(is_accurate, totals, 1.0),
        tl.where(is_accurate, normalizers, 1.0),
    )
    ends_sequence = tl.load(is_last + rows, row_mask, 0) != 0
    factors = 1.0 / normalizers
    if row_weights is not None:
        factors *= tl.load(row_weights + rows, row_mask, 0.0)
    future *= factors[:, None]
    filtered *= tl.where(ends_sequence, 0.0, 1.0 / totals)[:, None]
    tl.store(forward + offsets, filtered, mask)
    tl.store(backward + offsets, future, mask)
    tl.store(emissions + offsets, predicted * future, mask)
    # At the end of a sequence, the backward message is the probability of STOP.
    log_likelihoods = tl.log(tl.where(ends_sequence, normalizers, totals))
    log_likelihoods += tl.load(log_scales + cells, row_mask, 0.0)
    tl.store(log_scales + cells, tl.where(is_accurate, log_likelihoods, float("nan")), row_mask)


def trace_paths(path: Tensor, scores: Tensor, log_transitions: Tensor, chunks: Tensor) -> None:
    """Follow Viterbi's path backwards from the state at the last row of each chunk, in place.

    Parameters
    ----------
    path : Tensor of shape (n_rows,)
    scores : Tensor of shape (n_rows, n_states)
        The log-probability of the best path to each state, up to a constant for each row.
    log_transitions : Tensor of shape (n_states, n_states)
        Indexed by the target state, and then by the source.
    chunks : Tensor of shape (2, n_chunks)
    """
    chunk_count, state_count = chunks.shape[1], scores.shape[1]
    state_block = triton.next_power_of_2(state_count)
    lane_count = max(128 // state_block, 1)
    _trace_paths[triton.cdiv(chunk_count, lane_count),](
        path,
        scores,
        log_transitions,
        chunks,
        chunk_count,
        state_count,
        LANE_COUNT=lane_count,
        STATE_BLOCK=state_block,
        enable_fp_fusion=True,
    )


@triton.jit(do_not_specialize=["chunk_count"])
def _trace_paths(
    path: tl.tensor,
    scores: tl.tensor,
    log_transitions: tl.tensor,
    chunks: tl.tensor,
    chunk_count: int,
    state_count: int,
    LANE_COUNT: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    lanes = tl.program_id(0) * LANE_COUNT + tl.arange(0, LANE_COUNT)
    lane_mask, sources = lanes < chunk_count, tl.arange(0, STATE_BLOCK)[None, :]
    lengths = tl.load(chunks + chunk_count + lanes, lane_mask, 0)
    last_rows = tl.load(chunks + lanes, lane_mask, 0) + lengths - 1
    states = tl.load(path + last_rows, lane_mask, 0)
    for step in range(1, tl.max(lengths).to(tl.int32)):
        rows, is_active = last_rows - step, step < lengths
        mask = is_active[:, None] & (sources < state_count)
        candidates = tl.load(scores + rows[:, None] * state_count + sources, mask, -float("inf"))
        candidates += tl.load(log_transitions + states[:, None] * state_count + sources, mask, 0.0)
        states = tl.argmax(candidates, axis=1).to(states.dtype)
        tl.store(path + rows, states, is_active)
