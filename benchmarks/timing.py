"""Timing functions."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from time import perf_counter
from timeit import Timer
from typing import TypeVar

from benchmarks.libraries import Library
from benchmarks.workloads import Workload

T = TypeVar("T")

REPEAT_COUNT = 3
SHORT_FIT_ITERATIONS = 2
MIN_TIME_DIFFERENCE = 0.5  # seconds


@dataclass(frozen=True)
class IterationCost:
    seconds: float
    log_likelihood: float  # after the short fit, which is the same for every library


def time_call(call: Callable[[], T]) -> tuple[float, T]:
    start_time = perf_counter()
    result = call()
    return perf_counter() - start_time, result


def measure_best_time(call: Callable[[], object]) -> float:
    """Return the minimum seconds per call after a warm-up. Fast calls are timed in batches."""
    timer = Timer(call)
    batch_size, _ = timer.autorange()
    return min(timer.repeat(REPEAT_COUNT, batch_size)) / batch_size


def measure_within_budget(call: Callable[[], object], budget: float = 0.05) -> float:
    """Return the minimum time of repeated calls within `budget` seconds. A slow call runs once."""
    times = [time_call(call)[0]]
    deadline = perf_counter() + budget * (times[0] < 20 * budget)
    while perf_counter() < deadline:
        times.append(time_call(call)[0])
    return min(times)


def measure_iteration(library: Library, workload: Workload) -> IterationCost:
    """Time one plain EM iteration by subtracting a short fit from a long one, to cancel set-up."""
    short_fit = library.make_plain_fit(workload, SHORT_FIT_ITERATIONS)
    log_likelihood = library.compute_log_likelihood(short_fit(), workload)  # also the warm-up
    short_seconds = min(time_call(short_fit)[0] for _ in range(REPEAT_COUNT))

    # Add iterations until the difference is well above the jitter of the timer and of the set-up.
    min_difference = max(MIN_TIME_DIFFERENCE, short_seconds / 2)
    extra_iterations = 2
    while True:
        long_fit = library.make_plain_fit(workload, SHORT_FIT_ITERATIONS + extra_iterations)
        long_seconds, _ = time_call(long_fit)
        if long_seconds - short_seconds >= min_difference:
            break
        extra_iterations = ceil(
            extra_iterations
            * 1.5
            * min_difference
            / max(long_seconds - short_seconds, min_difference / 5)
        )
    long_seconds = min(long_seconds, *(time_call(long_fit)[0] for _ in range(REPEAT_COUNT - 1)))
    return IterationCost((long_seconds - short_seconds) / extra_iterations, log_likelihood)
