"""The pass over independent rows: one kernel for a tile, and a fused one for a block of tiles."""

from typing import NamedTuple

import numpy as np

from softcount.backends.cpu.fused import FusedTerms, add_fused_stats, compute_fused_densities
from softcount.backends.cpu.softmax import add_logs, apply_softmax, argmax_columns
from softcount.core.types import Array
from softcount.runtime.block_queue import claim_block, get_sums_offset
from softcount.runtime.intrinsics import call_lazily, make_view
from softcount.runtime.jit import as_read_only, internal_kernel, leaf_kernel
from softcount.runtime.simd import BLOCK, LANES, load, maximum, splat, store

SCRATCH_ROW_COUNT = 3
"""The rows of the `scratch` (·, B) of `normalize_tile`."""

# A product of this many softmax denominators, each at most K, cannot overflow.
_MAX_FACTOR_COUNT = 32


class SoftmaxPass(NamedTuple):
    """The inputs and the per-row outputs of a pass over N rows. An empty array is unused.

    Attributes
    ----------
    log_weights : ndarray of shape (K,)
    row_weights : ndarray of shape (N,)
    log_likelihoods : ndarray of shape (N,)
    posteriors : ndarray of shape (N, K)
    components : ndarray of shape (N,)
        If requested, it is the only output, and no responsibilities are computed.
    """

    log_weights: Array
    row_weights: Array = as_read_only(np.empty(0))
    log_likelihoods: Array = np.empty(0)
    posteriors: Array = np.empty((0, 0))
    components: Array = np.empty(0, dtype=np.intp)


@internal_kernel
def _multiply_totals(weights: Array, totals: Array) -> None:
    """Replace the first `LANES` of `totals` by products of those whose weight is 1, not 0."""
    product = splat(1.0, LANES)
    for column in range(0, len(totals), LANES):
        factor = load(totals, (column,), LANES) * load(weights, (column,), LANES)
        product *= maximum(factor, 1.0)
    store(totals, (0,), product)


@internal_kernel
def _write_outputs(
    softmax_pass: SoftmaxPass, first_row: int, values: Array, log_sums: Array
) -> None:
    """Copy the results of the rows of `log_sums` to the outputs that are requested."""
    _, _, log_likelihoods, posteriors, components = softmax_pass
    first, row_count = np.uintp(first_row), len(log_sums)
    for row in range(np.uintp(min(row_count, len(components)))):
        components[first + row] = np.int32(values[0, row])
    for row in range(np.uintp(min(row_count, len(log_likelihoods)))):
        log_likelihoods[first + row] = log_sums[row]
    for start in range(0, row_count, BLOCK):  # These rows of `posteriors` stay in the L1 cache.
        for k in range(posteriors.shape[1]):
            for row in range(np.uintp(start), np.uintp(min(start + BLOCK, row_count))):
                posteriors[first + row, k] = values[k, row]


@leaf_kernel
def normalize_tile(
    softmax_pass: SoftmaxPass,
    first_row: int,
    row_count: int,
    values: Array,
    scratch: Array,
    lane_counts: Array,
) -> float:
    """Turn the log-densities `values` (K, B) into weighted responsibilities, 0 for the padding.

    Adds them to `lane_counts` (K, LANES), and writes the outputs of the rows from `first_row`.
    Returns the weighted log-likelihood; for `components`, that of the most probable ones.
    """
    log_weights, row_weights, log_likelihoods, posteriors, components = softmax_pass
    width = values.shape[1]
    weights, log_sums = make_view(scratch, 0, (width,)), make_view(scratch, width, (width,))
    totals = make_view(scratch, 2 * width, (width,))
    for row in range(width):
        weights[row] = 1.0 if row < row_count else 0.0
    for row in range(np.uintp(min(row_count, len(row_weights)))):
        weights[row] = row_weights[np.uintp(first_row) + row]
    if len(components):
        call_lazily(argmax_columns, values, log_weights, log_sums)
    else:
        call_lazily(apply_softmax, values, log_weights, weights, log_sums, totals, lane_counts)
        if not (len(row_weights) or len(log_likelihoods)) and width <= _MAX_FACTOR_COUNT * LANES:
            call_lazily(_multiply_totals, weights, totals)  # Only the sum of logs is needed.
            totals = make_view(totals, 0, (LANES,))
        call_lazily(add_logs, totals, log_sums)
    if len(components) or len(log_likelihoods) or len(posteriors):
        row_log_sums = make_view(log_sums, 0, (row_count,))
        call_lazily(_write_outputs, softmax_pass, first_row, values, row_log_sums)
    total = 0.0
    for row in range(row_count):
        total += weights[row] * log_sums[row]
    return total


@leaf_kernel
def run_fused_blocks(
    terms: FusedTerms,
    softmax_pass: SoftmaxPass,
    row_count: int,
    needs_stats: bool,
    workspace: Array,
    row_indices: Array,
    queue: Array,
    sums: Array,
) -> None:
    """Compute densities, `normalize_tile` and statistics for blocks of consecutive tiles.

    `workspace` has shape (K + F + SCRATCH_ROW_COUNT, B), and `row_indices` (B). A row of `sums`
    holds the lane counts (K, LANES), the log-likelihood padded to `LANES`, and the statistics.
    """
    n_states, size = len(softmax_pass.log_weights), len(row_indices)
    values = make_view(workspace, 0, (n_states, size))
    features = make_view(workspace, values.size, (terms.coefficients.shape[1], size))
    scratch = make_view(workspace, values.size + features.size, (SCRATCH_ROW_COUNT, size))
    tile_count, block_count = (row_count + size - 1) // size, queue[2]
    while True:
        block = claim_block(queue)
        if block < 0:
            return
        lane_sums = make_view(sums, get_sums_offset(sums, block), (n_states + 1, LANES))
        stats = make_view(lane_sums, lane_sums.size, (sums.shape[1] - lane_sums.size,))
        first_tile = tile_count * block // block_count
        for tile in range(first_tile, tile_count * (block + 1) // block_count):
            start = tile * size
            for row in range(size):
                row_indices[row] = start + row if start + row < row_count else -1
            call_lazily(compute_fused_densities, terms, row_indices, features, values)
            count = min(size, row_count - start)
            total = normalize_tile(softmax_pass, start, count, values, scratch, lane_sums)
            lane_sums[n_states, 0] += total
            if needs_stats:
                call_lazily(add_fused_stats, terms, row_indices, features, values, stats)
