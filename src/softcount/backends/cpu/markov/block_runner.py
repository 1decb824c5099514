"""Running a kernel of the vectorized pass on every batch of a schedule, fused or not."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from softcount.backends.cpu.densities.joint import JointDensity, JointTile
from softcount.backends.cpu.fused import FusedDensity, FusedTerms
from softcount.backends.cpu.markov.lane_kernels import LaneBuffers
from softcount.backends.cpu.markov.layout import LaneSchedule
from softcount.backends.cpu.markov.recursion_kernels import CURSOR_SIZE
from softcount.backends.cpu.markov.step_kernels import TOTAL_COUNT
from softcount.core.types import Array, Stats
from softcount.runtime.block_queue import make_queue, sum_queued_blocks
from softcount.runtime.buffers import get_thread_buffer, round_up
from softcount.runtime.simd import LANES
from softcount.runtime.threads import accumulate_blocks, parallel_map, split_into_blocks


class BlockRunner:
    """Supplies the buffers of a kernel and, if the pass is not fused, its log-densities."""

    def __init__(self, density: JointDensity, fused: FusedDensity | None, n_states: int) -> None:
        self.density = density
        self._fused = fused
        self._n_states = n_states

    def run_kernel(
        self,
        kernel: Callable[..., None],
        schedule: LaneSchedule,
        arguments: tuple[object, ...],
        *,
        has_backward_pass: bool = False,
        needs_stats: bool = False,
        min_state_row_count: int = 0,
    ) -> tuple[Array, Stats]:
        """Call `kernel(terms, lanes, batches, buffers, *arguments, queue, sums)` in parallel.

        Returns the total of the (K + 2, K) counts with which `sums` begins and, if `needs_stats`,
        the accumulators of the density.
        """
        k, fused, lanes, batches = self._n_states, self._fused, schedule.lanes, schedule.batches
        terms, size = fused.terms if fused else FusedTerms(), round_up((k + 2) * k, 8)
        stores_tiles = not fused or (has_backward_pass and not schedule.should_recompute_tiles())
        get_buffers = partial(
            _get_buffers,
            schedule,
            k,
            terms.coefficients.shape[1],
            stores_tiles,
            min_state_row_count,
        )

        def run_blocks(queue: Array, sums: Array) -> None:
            kernel(terms, lanes, batches, get_buffers(), *arguments, queue, sums)

        def make_accumulators() -> Stats:
            accumulators = self.density.make_accumulators() if needs_stats else {}
            return accumulators | {"chain_counts": np.zeros((1, size))}

        def add_unfused_block(indices: Sequence[int], accumulators: Stats) -> float:
            for index in indices:
                tiles = list(self._iter_tiles(schedule, batches[index], get_buffers().tiles))
                for tile, values in tiles:
                    self.density.compute_log_densities(tile, values)
                run_blocks(make_queue(index, index + 1, len(batches)), accumulators["chain_counts"])
                for tile, posteriors in tiles if needs_stats else ():
                    features = self.density.compute_features(tile)
                    self.density.accumulate_stats(features, posteriors, accumulators)
            return 0.0

        if fused:
            total_size = size + needs_stats * fused.stats_size
            sums = sum_queued_blocks(run_blocks, len(batches), total_size, schedule.max_block_count)
            accumulators = fused.to_accumulators(sums[size:], self.density) if needs_stats else {}
        else:
            blocks = split_into_blocks(range(len(batches)), schedule.max_block_count)
            if has_backward_pass:
                accumulators, _ = accumulate_blocks(add_unfused_block, make_accumulators, blocks)
            else:  # Nothing is added, so the blocks can share the zeros.
                accumulators = make_accumulators()
                parallel_map(partial(add_unfused_block, accumulators=accumulators), blocks)
            sums = accumulators.pop("chain_counts")[0]
        return sums[: (k + 2) * k].reshape(k + 2, k), accumulators

    def _iter_tiles(
        self, schedule: LaneSchedule, batch: Array, buffer: Array
    ) -> Iterator[tuple[JointTile, Array]]:
        """Yield each tile of `batch` with its (K, B) values, as in `LaneBuffers.tiles`."""
        k, column_count = self._n_states, int(batch[2]) * LANES
        tile_size = schedule.lanes.tile_step_count * LANES
        for index, tile in enumerate(schedule.get_tiles(batch)):
            start = index * tile_size
            offset, width = start * (2 * k + 1), min(tile_size, column_count - start)
            yield tile, buffer[offset : offset + k * width].reshape(k, width)


def _get_buffers(
    schedule: LaneSchedule, k: int, feature_count: int, stores_tiles: bool, min_state_row_count: int
) -> LaneBuffers:
    tile_width = schedule.lanes.tile_step_count * LANES
    tile_count = -(-schedule.max_step_count // schedule.lanes.tile_step_count)
    state_count = 2 if stores_tiles else tile_count + 2
    state_row_count = max(state_count * (TOTAL_COUNT + k), min_state_row_count)
    return LaneBuffers(
        get_thread_buffer(
            "densities", (2 * k + 1) * tile_width * (tile_count if stores_tiles else 1)
        ),
        get_thread_buffer("lane_scratch", (feature_count + 2 * k) * tile_width),
        get_thread_buffer("lane_states", state_row_count * LANES),
        get_thread_buffer("row_indices", tile_count * tile_width).view(np.intp),
        get_thread_buffer("lane_cursors", (tile_count + 1) * CURSOR_SIZE).view(np.intp),
        stores_tiles,
    )
