"""An ordered parallel map on a thread pool, and deterministic summation of its results."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, cached_property, lru_cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from softcount.core.types import Array, Stats

Item = TypeVar("Item")
Output = TypeVar("Output")

_MAX_BLOCK_COUNT = 64
_CELLS_PER_SLICE = 1 << 16
_MIN_ROWS_PER_SLICE = 256
_MIN_SCAN_CELLS_PER_BLOCK = 500_000


class _WorkerPool:
    """The threads in addition to the caller's. Started lazily: small data never need them.

    They take tasks from a queue. A future for each task would hold the GIL five times as long.
    """

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    @cached_property
    def worker_count(self) -> int:
        """Computed lazily too, because counting the CPUs reads the cgroup files."""
        return _get_recent_thread_count(self._n_jobs, int(time.monotonic())) - 1

    def run_concurrently(self, task: Callable[[], None], max_count: int) -> None:
        """Run `task` on this thread and on workers, `max_count` at most, and wait for them.

        When the call on this thread returns, the calls that have not begun are cancelled.
        """
        errors: SimpleQueue[BaseException | None] = SimpleQueue()
        task_count = min(self.worker_count, max_count - 1)
        while len(self._threads) < task_count:
            thread = threading.Thread(target=self._run_tasks, name="softcount", daemon=True)
            thread.start()
            self._threads.append(thread)
        unclaimed = [task] * task_count
        for _ in range(task_count):
            self._tasks.put(partial(copy_context().run, _run_if_unclaimed, unclaimed, errors))
        try:
            task()
        finally:
            while _pop_or_none(unclaimed):
                task_count -= 1
            outcomes = [errors.get() for _ in range(task_count)]
        for error in filter(None, outcomes):
            raise error

    def stop_workers(self) -> None:
        """Wait until every thread has finished its task and exited."""
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def _run_tasks(self) -> None:
        for task in iter(self._tasks.get, None):
            task()


def _run_if_unclaimed(
    unclaimed: list[Callable[[], None]], errors: SimpleQueue[BaseException | None]
) -> None:
    """Claim and run one of the tasks, if any is left, and report its exception or None."""
    if (task := _pop_or_none(unclaimed)) is None:
        return
    try:
        task()
    except BaseException as error:
        errors.put(error)
    else:
        errors.put(None)


# None during a parallel map, so a nested map runs serially.
_active_pool: ContextVar[_WorkerPool | None] = ContextVar("active_pool", default=None)
_blas_lock = threading.Lock()


def get_thread_count(n_jobs: int | None) -> int:
    """Interpret `n_jobs` as scikit-learn does: -1 is every core, -2 all but one, None is 1."""
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    import joblib

    return max(1, int(joblib.cpu_count()) + 1 + n_jobs)


@lru_cache(maxsize=1)
def _get_recent_thread_count(n_jobs: int | None, current_second: int) -> int:
    """Counting the CPUs takes longer than a prediction for a thousand rows."""
    return get_thread_count(n_jobs)


@cache
def _get_blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  # Kernels call SciPy's BLAS, which is listed once loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread until the returned context exits.

    A library that already has one thread is skipped. That limit may belong to a concurrent fit,
    and restoring it after that fit has ended would make it permanent.
    """
    controller = _get_blas_controller()
    with _blas_lock:
        paths = [blas.filepath for blas in controller.lib_controllers if blas.num_threads != 1]
        return controller.select(filepath=paths).limit(limits=1) if paths else nullcontext()


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Let `parallel_map` use `n_jobs` threads, including the caller's, and limit BLAS to one."""
    pool = _WorkerPool(n_jobs)
    with _limit_blas_threads():
        token = _active_pool.set(pool)
        try:
            yield
        finally:
            _active_pool.reset(token)
            pool.stop_workers()


def parallel_map(function: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
    """Apply `function` to each item, and return the results in order.

    The map is parallel inside `use_threads`, unless it is nested in another parallel map.
    """
    pool = _active_pool.get()
    if pool is None or len(items) < 2 or not pool.worker_count:
        return [function(item) for item in items]
    # The caller and the workers pop indices from one list. `Executor.map` would create a future
    # for each item and leave the caller idle, which is slower for maps of under a millisecond.
    results: list[Any] = [None] * len(items)
    pending = list(reversed(range(len(items))))

    def process_pending() -> None:
        try:
            while (index := _pop_or_none(pending)) is not None:
                results[index] = function(items[index])
        finally:
            pending.clear()  # After an error or Ctrl-C, the other threads stop too.

    token = _active_pool.set(None)
    try:
        pool.run_concurrently(process_pending, len(items))
    finally:
        _active_pool.reset(token)
    return results


def count_available_threads() -> int:
    """Return the number of threads on which `parallel_map` would now run."""
    pool = _active_pool.get()
    return 1 if pool is None else 1 + pool.worker_count


def _pop_or_none(items: list[Item]) -> Item | None:
    try:
        return items.pop()
    except IndexError:
        return None


def split_row_slices(matrix: Array) -> list[slice]:
    """Split the rows of a 2-D array into consecutive slices that fit the cache."""
    step = max(_MIN_ROWS_PER_SLICE, _CELLS_PER_SLICE // matrix.shape[1])
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def map_rows(function: Callable[[slice], Output], matrix: Array) -> list[Output]:
    """Apply `function` in parallel to each slice of `split_row_slices(matrix)`."""
    return parallel_map(function, split_row_slices(matrix))


def sum_squares(matrix: Array) -> float:
    """Return the sum of the squared cells, in parallel: a fast test for NaN and huge values."""

    def sum_slice(rows: slice) -> float:
        cells = matrix[rows].ravel(order="K")
        return float(np.vdot(cells, cells))

    if matrix.size < 2 * _MIN_SCAN_CELLS_PER_BLOCK:
        return sum_slice(slice(None))
    slices = split_range_evenly(len(matrix), matrix.size / _MIN_SCAN_CELLS_PER_BLOCK)
    return sum(parallel_map(sum_slice, slices))


def get_block_count(item_count: int, max_count: float) -> int:
    """Return a power of two, which is a multiple of common core counts."""
    return 1 << int(max(1, min(max_count, item_count, _MAX_BLOCK_COUNT))).bit_length() - 1


def split_into_blocks(items: Sequence[Item], max_count: float) -> list[Sequence[Item]]:
    """Distribute `items` round-robin over at most `max_count` blocks."""
    count = get_block_count(len(items), max_count)
    return [items[block::count] for block in range(count)]


def split_range_evenly(length: int, max_count: float) -> list[slice]:
    """Split `range(length)` into at most `max_count` consecutive slices of similar length."""
    count = get_block_count(length, max_count)
    return [slice(length * index // count, length * (index + 1) // count) for index in range(count)]


def sum_stats(terms: Iterable[tuple[Stats, float]]) -> tuple[Stats, float]:
    """Sum pairs of statistics and log-likelihood in order, without modifying `terms`."""
    total: Stats = {}
    total_log_likelihood, is_copy = 0.0, False
    for stats, log_likelihood in terms:
        total_log_likelihood += log_likelihood
        if not total or not stats:  # A term without observations has no statistics.
            total = total or stats
        elif not is_copy:
            total, is_copy = {name: total[name] + value for name, value in stats.items()}, True
        else:
            for name, value in stats.items():
                total[name] += value
    return total, float(total_log_likelihood)


def map_and_reduce(
    function: Callable[[Item], Output],
    combine: Callable[[Output, Output], Output],
    items: Sequence[Item],
) -> Output:
    """Apply `function` to each item, and `combine` the results pairwise in a fixed binary tree.

    The thread that completes the second child of a node combines the two. The reduction is thus
    parallel, keeps few results in memory, and is bitwise identical for any thread count.
    """
    if len(items) == 1:
        return function(items[0])
    waiting: dict[tuple[int, int], tuple[Output]] = {}

    def reduce_item(index: int) -> None:
        result, node_count = function(items[index]), len(items)
        while node_count > 1:
            if index ^ 1 < node_count:
                node, entry = (node_count, index // 2), (result,)
                if waiting.setdefault(node, entry) is entry:  # `setdefault` is atomic.
                    return
                (sibling,) = waiting.pop(node)
                result = combine(sibling, result) if index % 2 else combine(result, sibling)
            index, node_count = index // 2, (node_count + 1) // 2
        waiting[1, 0] = (result,)

    parallel_map(reduce_item, range(len(items)))
    return waiting[1, 0][0]


def accumulate_blocks(
    add_block: Callable[[Item, Stats], float],
    make_accumulators: Callable[[], Stats],
    blocks: Sequence[Item],
) -> tuple[Stats, float]:
    """Sum the statistics that `add_block(block, zeros)` adds in place, and its return values.

    Accumulators are reused once they are summed, because new memory costs page faults.
    """
    unused: list[Stats] = []

    def evaluate_block(block: Item) -> tuple[Stats, float]:
        if (accumulators := _pop_or_none(unused)) is None:
            accumulators = make_accumulators()
        return accumulators, add_block(block, accumulators)

    def add_in_place(left: tuple[Stats, float], right: tuple[Stats, float]) -> tuple[Stats, float]:
        for name, values in right[0].items():
            left[0][name] += values
            values.fill(0.0)
        unused.append(right[0])
        return left[0], left[1] + right[1]

    return map_and_reduce(evaluate_block, add_in_place, blocks)


def map_and_sum(
    function: Callable[[Item], tuple[Stats, float]], items: Sequence[Item]
) -> tuple[Stats, float]:
    """Sum `function` over `items`. The result is bitwise identical for any thread count."""
    return sum_stats(parallel_map(function, items))
