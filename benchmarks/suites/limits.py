"""The time of an iteration relative to the machine's arithmetic and memory-bandwidth limits."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.libraries import SOFTCOUNT, load_adapter
from benchmarks.options import Options
from benchmarks.report import Row, format_milliseconds, format_number, print_table
from benchmarks.suites.iteration import COMPARISONS
from benchmarks.timing import measure_best_time, measure_iteration
from benchmarks.workloads import Workload
from softcount.runtime.threads import get_thread_count


class WorkCounts(NamedTuple):
    operations: float
    exponentials: float
    bytes_read: float


def measure_machine_rates() -> WorkCounts:
    """Return the throughput per second on all cores."""
    core_count = get_thread_count(-1)
    square, tile, uncached_array = np.ones((2000, 2000)), np.ones((2, 16_384)), np.ones(50_000_000)

    with ThreadPoolExecutor(core_count) as pool:
        read_seconds = measure_best_time(
            lambda: list(pool.map(np.max, np.array_split(uncached_array, core_count)))
        )
    return WorkCounts(
        2 * len(square) ** 3 / measure_best_time(lambda: square @ square),
        core_count * tile.shape[1] / measure_best_time(lambda: np.exp(tile[0], out=tile[1])),
        uncached_array.nbytes / read_seconds,
    )


def compute_min_work(workload: Workload) -> WorkCounts:
    """Count the work of any E-step: densities, statistics and, for an HMM, three K × K products."""
    (n, d), k = workload.X.shape, workload.n_components
    is_chain = workload.model == "HMM"
    if workload.is_gaussian:
        monomials = 1 + d + (d * (d + 1) // 2 if workload.family == "full" else d)
        operations, exponentials, row_bytes = 4 * k * monomials, k, 8 * d
    else:
        operations, exponentials, row_bytes = 2 * k * d, 0 if is_chain else k, 4 * d
    return WorkCounts(n * (operations + 6 * k * k * is_chain), n * exponentials, n * row_bytes)


def run_suite(options: Options) -> None:
    print_table(
        "Hardware limits",
        "The arithmetic limit is the time of an iteration's multiplications and additions at the "
        "rate of a large matrix product, plus its exponentials at the rate of `np.exp`. The memory "
        "limit is the time to read the data once. The rates are measured beside each row.",
        [
            "Workload",
            "softcount, ms",
            "Arithmetic, ms",
            "Memory, ms",
            "Fraction of the limit",
            "GFLOP/s",
            "GB/s",
        ],
        (
            [comparison.spec.name, *compare_with_limits(comparison.spec.sample(options.scale))]
            for comparison in COMPARISONS
            if options.matches_row(comparison.spec.name)
        ),
    )


def compare_with_limits(workload: Workload) -> Row:
    softcount_seconds, rates = (
        measure_iteration(load_adapter(SOFTCOUNT), workload).seconds,
        measure_machine_rates(),
    )
    products, exponentials, memory = np.divide(compute_min_work(workload), rates)
    times = softcount_seconds, products + exponentials, memory
    speeds = format_number(rates.operations / 1e9), format_number(rates.bytes_read / 1e9)
    return [*map(format_milliseconds, times), f"{max(times[1:]) / softcount_seconds:.0%}", *speeds]
