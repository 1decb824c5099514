"""The Viterbi algorithm, parallelized over tiles by speculation."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from softcount.backends.cpu import cost_model
from softcount.backends.cpu.cost_model import MarkovCostModel
from softcount.backends.cpu.densities.joint import JointDensity
from softcount.backends.cpu.markov import viterbi_kernels as kernels
from softcount.backends.cpu.markov.chain import Chain
from softcount.backends.cpu.markov.sequential_kernels import MIN_LOG
from softcount.backends.cpu.softmax import restore_log_zero
from softcount.backends.cpu.tiling import TiledData
from softcount.core.types import Array
from softcount.runtime.buffers import get_thread_buffer
from softcount.runtime.simd import BLOCK, GROUP
from softcount.runtime.threads import parallel_map, split_into_blocks

Carry = TypeVar("Carry", Array, int)

_CARRY_TOLERANCE = 1e-8


def run_viterbi(
    chain: Chain, density: JointDensity, tiled_data: TiledData[MarkovCostModel]
) -> tuple[Array, Array]:
    """Return the state of each row, and the joint log-probability of each sequence and its path.

    The log-probability of an impossible sequence is -inf, and its path is arbitrary.
    """
    data, tiles, k = tiled_data.data, tiled_data.tiles, chain.n_states
    forward_tables, backward_tables = chain.padded_log_tables, chain.incoming_log_probabilities
    boundary_mask = np.zeros(len(data) + 1, dtype=bool)
    boundary_mask[data.bounds] = True
    start_mask, end_mask = boundary_mask[:-1], boundary_mask[1:]
    tile_size = tiles[0].row_count
    flat_scores = np.empty((len(tiles), (tile_size + 1) * k + BLOCK))
    scores = [
        flat_scores[index, k : (tile.row_count + 1) * k].reshape(-1, k)
        for index, tile in enumerate(tiles)
    ]
    path, max_scores = np.empty(len(data), dtype=np.intp), np.empty(len(tiles))
    compute_scores = kernels.compute_scores_small if k <= GROUP else kernels.compute_scores

    def score_tile(index: int, previous_scores: Array) -> Array:
        tile = tiles[index]
        log_densities = get_thread_buffer("densities", k, tile.padded_row_count)
        density.compute_log_densities(tile.joint_tile, log_densities)
        flat_scores[index, :k] = previous_scores
        compute_scores(log_densities, start_mask[tile.rows], *forward_tables, flat_scores[index])
        max_scores[index] = max(scores[index][-1].max(), MIN_LOG)
        return scores[index][-1] - max_scores[index]

    def backtrack_tile(index: int, next_state: int) -> int:
        rows = tiles[index].rows
        kernels.backtrack_path(
            scores[index], end_mask[rows], *backward_tables, next_state, path[rows]
        )
        return int(path[rows.start])

    _scan_speculatively(range(len(tiles)), score_tile, np.zeros(k))
    _scan_speculatively(range(len(tiles))[::-1], backtrack_tile, 0)

    last_rows = data.bounds[1:] - 1
    last_states = path[last_rows]
    tile_indices, offsets = np.divmod(last_rows, tile_size)
    totals = (
        flat_scores[tile_indices, (offsets + 1) * k + last_states] + chain.log_stop[last_states]
    )
    if len(tiles) > 1:  # Add back the maximum subtracted at each tile boundary within a sequence.
        tile_ends = [tile.rows.stop - 1 for tile in tiles]
        subtracted = np.where(end_mask[tile_ends], 0.0, max_scores)
        totals += np.bincount(np.searchsorted(last_rows, tile_ends), subtracted, len(totals))
    return path, restore_log_zero(totals)


def _scan_speculatively(
    indices: range, step: Callable[[int, Carry], Carry], initial_carry: Carry
) -> None:
    """Call `step(index, carry)` on each index with the result for the previous one, in parallel.

    Each block of consecutive indices first starts from `initial_carry`. It is then recomputed from
    the true carry, but only until a result equals the speculative one. That typically takes one
    tile, since optimal paths coalesce.
    """
    if len(indices) == 1:
        step(indices[0], initial_carry)
        return
    max_block_count = len(indices) / cost_model.MIN_VITERBI_TILES_PER_BLOCK
    block_size = -(-len(indices) // len(split_into_blocks(indices, max_block_count)))
    blocks = [indices[first : first + block_size] for first in range(0, len(indices), block_size)]
    carries: dict[int, Carry] = {}

    def scan_block(block: range) -> None:
        carry = initial_carry
        for index in block:
            carry = carries[index] = step(index, carry)

    parallel_map(scan_block, blocks)
    for block in blocks[1:]:
        for index in block:
            speculative_carry = carries[index]
            carries[index] = step(index, carries[index - indices.step])
            if np.allclose(speculative_carry, carries[index], rtol=0, atol=_CARRY_TOLERANCE):
                break
