"""Sums over blocks that the threads of a kernel claim from a queue, without the GIL.

A *queue* is the integer array (next block, stop block, block count). Each block adds to its own row
of the sums, and the rows are added in order, so the result does not depend on the thread count.
"""

from collections.abc import Callable

import numpy as np

from softcount.core.types import Array, Stats
from softcount.runtime import threads
from softcount.runtime.buffers import allocate_aligned, round_up
from softcount.runtime.intrinsics import fetch_and_increment
from softcount.runtime.jit import inlined

# Blocks in a queue have no overhead, so more of them balance the threads better.
_BLOCKS_PER_TASK = 4
_MAX_QUEUED_BLOCK_COUNT = 256
# One thread adds up this many values in a fraction of a millisecond.
_MAX_QUEUED_SUM_COUNT = 1 << 17
# Longer passes return to Python after each block, which lets Ctrl-C interrupt them.
_MAX_QUEUED_TASK_COUNT = 1000


def make_queue(first_block: int, stop_block: int, block_count: int) -> Array:
    """Return a queue of the blocks from `first_block` to `stop_block`, out of `block_count`."""
    return np.array([first_block, stop_block, block_count], dtype=np.intp)


@inlined
def claim_block(queue: Array) -> int:
    """Remove the next block from `queue` and return its index, or -1 if there is none."""
    block = fetch_and_increment(queue, (0,))
    return block if block < queue[1] else -1


@inlined
def get_sums_offset(sums: Array, block: int) -> int:
    """Return the flat index in `sums` of the row to which `block` adds."""
    return min(block, len(sums) - 1) * sums.shape[1]


def sum_queued_blocks(
    run_blocks: Callable[[Array, Array], None], item_count: int, size: int, max_task_count: float
) -> Array:
    """Divide items into blocks, run them in parallel, and return the total of their sums.

    Parameters
    ----------
    run_blocks : callable
        ``run_blocks(queue, sums)`` processes blocks until `claim_block` fails. It chooses the items
        of a block from its index and the block count, and adds to `sums` at `get_sums_offset`.
    item_count : int
    size : int
        The number of sums.
    max_task_count : float
        The number of threads for which there is enough work.

    Returns
    -------
    ndarray of shape (size,)
    """

    def make_zeros(row_count: int) -> Array:
        sums = allocate_aligned(row_count, round_up(size, 8))  # No two rows share a cache line.
        sums.fill(0.0)
        return sums

    task_count = int(min(item_count, max_task_count))
    if task_count < 2:
        run_blocks(make_queue(0, 1, 1), sums := make_zeros(1))
        return sums[0, :size]
    block_count = min(_BLOCKS_PER_TASK * task_count, item_count, _MAX_QUEUED_BLOCK_COUNT)
    if block_count * size <= _MAX_QUEUED_SUM_COUNT and max_task_count <= _MAX_QUEUED_TASK_COUNT:
        queue, sums = make_queue(0, block_count, block_count), make_zeros(block_count)
        tasks = range(min(task_count, threads.count_available_threads()))
        threads.parallel_map(lambda _: run_blocks(queue, sums), tasks)
        return sums.sum(axis=0)[:size]

    blocks = range(threads.get_block_count(item_count, max_task_count))

    def add_block(block: int, accumulators: Stats) -> float:
        run_blocks(make_queue(block, block + 1, len(blocks)), accumulators["sums"])
        return 0.0

    total, _ = threads.accumulate_blocks(add_block, lambda: {"sums": make_zeros(1)}, blocks)
    return total["sums"][0, :size]
