"""Normalization of log-densities over the states."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK_ELEMENT_COUNT = 1024
_PARTIAL_SUM_COUNT = 2112


def choose_row_block(state_count: int) -> tuple[int, int]:
    """Return the shape of a block that has all the states of its rows."""
    state_block = triton.next_power_of_2(state_count)
    return max(_BLOCK_ELEMENT_COUNT // state_block, 1), state_block


def apply_softmax(
    values: Tensor, log_weights: Tensor | None, row_weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Replace log-densities by weighted responsibilities, in place.

    Parameters
    ----------
    values : Tensor of shape (n_rows, n_runs, n_states)
    log_weights : Tensor of shape (n_runs, n_states), optional
        Added to each row.
    row_weights : Tensor of shape (n_rows,), optional

    Returns
    -------
    log_likelihoods : Tensor of shape (n_rows, n_runs)
        Unweighted. A row that is -inf in every state has responsibilities 0.
    sums : Tensor of shape (n_runs, n_states + 1)
        The weighted sums of the responsibilities, and then of the log-likelihoods.
    """
    row_count, run_count, state_count = values.shape
    row_block, state_block = choose_row_block(state_count)
    part_count = min(triton.cdiv(row_count, row_block), triton.cdiv(_PARTIAL_SUM_COUNT, run_count))
    log_likelihoods = values.new_empty((row_count, run_count), dtype=torch.float64)
    partial_sums = log_likelihoods.new_empty((part_count, run_count, state_count + 1))
    _apply_softmax[run_count, part_count](
        values,
        log_weights,
        row_weights,
        log_likelihoods,
        partial_sums,
        row_count,
        state_count,
        ROW_BLOCK=row_block,
        STATE_BLOCK=state_block,
        enable_fp_fusion=True,
    )
    return log_likelihoods, partial_sums.sum(dim=0)


@triton.jit(do_not_specialize=["row_count"])
def _apply_softmax(
    values: tl.tensor,
    log_weights: tl.tensor,
    row_weights: tl.tensor,
    log_likelihoods: tl.tensor,
    partial_sums: tl.tensor,
    row_count: int,
    state_count: int,
    ROW_BLOCK: tl.constexpr,
    STATE_BLOCK: tl.constexpr,
) -> None:
    run, run_count, part = tl.program_id(0), tl.num_programs(0), tl.program_id(1)
    states = tl.arange(0, STATE_BLOCK)
    state_mask = states < state_count
    counts = tl.zeros((ROW_BLOCK, STATE_BLOCK), tl.float64)
    totals = tl.zeros((ROW_BLOCK,), tl.float64)
    for first_row in range(part * ROW_BLOCK, row_count, tl.num_programs(1) * ROW_BLOCK):
        rows = (first_row + tl.arange(0, ROW_BLOCK)).to(tl.int64)
        row_mask, cells = rows < row_count, rows * run_count + run
        pointers = values + cells[:, None] * state_count + states[None, :]
        mask = row_mask[:, None] & state_mask[None, :]
        block = tl.load(pointers, mask, -float("inf"))
        if log_weights is not None:
            offsets = tl.load(log_weights + run * state_count + states, state_mask, 0.0)
            block += offsets.to(block.dtype)[None, :]
        maxima = tl.max(block, axis=1)
        block = tl.exp(block - tl.where(maxima > -float("inf"), maxima, 0.0)[:, None])
        normalizers = tl.maximum(tl.sum(block, axis=1), 1.0)
        row_totals = maxima.to(tl.float64) + tl.log(normalizers).to(tl.float64)
        tl.store(log_likelihoods + cells, row_totals, row_mask)
        factors = 1.0 / normalizers
        if row_weights is not None:
            weights = tl.load(row_weights + rows, row_mask, 0.0)
            factors *= weights.to(block.dtype)
            row_totals = tl.where(weights > 0.0, row_totals, 0.0) * weights
        block *= factors[:, None]
        tl.store(pointers, block, mask)
        counts += block
        totals += tl.where(row_mask, row_totals, 0.0)
    out = partial_sums + (part * run_count + run) * (state_count + 1)
    tl.store(out + states, tl.sum(counts, axis=0), state_mask)
    tl.store(out + state_count, tl.sum(totals))
