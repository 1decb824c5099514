"""A process pool for independent fits that hold the GIL too much to gain from threads."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from statistics import median
from typing import TypeVar

from softcount.runtime.threads import get_thread_count

Item = TypeVar("Item")
Output = TypeVar("Output")

# A worker imports the package and loads the compiled kernels.
_START_UP_SECONDS = 4.0
# The first tasks may compile kernels, so the estimate is the median of several.
_MIN_MEASURED_COUNT = 3
_ITEMS_PER_WORKER = 8


class WorkEstimate:
    """Measures the first of `task_count` tasks, to decide where the others run.

    The decision depends on timings, so it must not affect the results.
    """

    def __init__(self, task_count: int, n_jobs: int | None) -> None:
        self._task_count, self._worker_count = task_count, get_thread_count(n_jobs)
        self._durations: list[float] = []
        self._start_times = time.perf_counter(), time.process_time()

    @contextmanager
    def measure_task(self) -> Iterator[None]:
        """Record the processor time of the task that this thread runs in the context."""
        start_time = time.thread_time()
        yield
        self._durations.append(time.thread_time() - start_time)

    @property
    def prefers_processes(self) -> bool:
        """Whether a pool would finish the remaining tasks sooner, despite its start-up."""
        remaining_count = self._task_count - len(self._durations)
        if len(self._durations) < _MIN_MEASURED_COUNT or remaining_count < 2:
            return False
        wall_start, processor_start = self._start_times
        busy_cores = (time.process_time() - processor_start) / (time.perf_counter() - wall_start)
        saving = 1 / max(busy_cores, 1.0) - 1 / min(self._worker_count, remaining_count)
        return saving * remaining_count * median(self._durations) > _START_UP_SECONDS


def map_in_processes(
    function: Callable[[Item], Output], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Output]:
    """Yield the result of `function` for each item, in order. All three are pickled."""
    import joblib

    pool = joblib.Parallel(get_thread_count(n_jobs), return_as="generator", max_nbytes=None)
    yield from pool(map(joblib.delayed(function), items))


def map_adaptively(
    function: Callable[[Item, int | None], Output],
    items: Iterable[Item],
    count: int,
    n_jobs: int | None,
) -> Iterator[Output]:
    """Yield `function(item, n_jobs)` for the first `count` items, in a pool once that is faster."""
    estimate, pending = WorkEstimate(count, n_jobs), islice(items, count)
    for item in pending:
        with estimate.measure_task():
            result = function(item, n_jobs)
        yield result
        if estimate.prefers_processes:
            break
    # This thread generates the items, a few at a time, because they may be large.
    while chunk := list(islice(pending, _ITEMS_PER_WORKER * get_thread_count(n_jobs))):
        yield from map_in_processes(lambda item: function(item, 1), chunk, n_jobs)
