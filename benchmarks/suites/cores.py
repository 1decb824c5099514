"""Time per plain EM iteration on large data, by the number of threads."""

from time import perf_counter

import numpy as np

import softcount as sc
from benchmarks.libraries.softcount import make_family
from benchmarks.options import Options
from benchmarks.report import Row, format_milliseconds, format_minimum_target, print_table
from benchmarks.workloads import Workload, WorkloadSpec
from softcount.runtime.threads import get_thread_count

TARGET_EFFICIENCY = 0.75  # 12× on 16 cores
MAX_ITERATION_COUNT = 12
WORKLOAD_SPECS = [
    WorkloadSpec("mixture", "full", 10_000_000, n_features=2, n_components=4),
    WorkloadSpec("mixture", "full", 2_000_000, n_features=16, n_components=16),
    WorkloadSpec("mixture", "diag", 1_000_000, n_features=64, n_components=64),
    WorkloadSpec("HMM", "categorical", 100_000, length=24, n_symbols=10_000, n_components=45),
    WorkloadSpec("HMM", "full", 4_000, length=500, n_features=8, n_components=16),
    WorkloadSpec("HMM", "diag", 10_000_000, n_features=3, n_components=4),
]


def run_suite(options: Options) -> None:
    core_count = get_thread_count(-1)
    thread_counts = sorted({1, max(1, core_count // 4), max(1, core_count // 2), core_count})
    print_table(
        "Many cores",
        "The median milliseconds between the iterations of a plain EM fit, by `n_jobs`.",
        ["Workload", *map(str, thread_counts), "Speed-up", "Target", "Verdict"],
        (
            [spec.name, *compare_thread_counts(spec.sample(options.scale), thread_counts)]
            for spec in WORKLOAD_SPECS
            if options.matches_row(spec.name)
        ),
    )


def compare_thread_counts(workload: Workload, thread_counts: list[int]) -> Row:
    seconds = [measure_iteration(workload, thread_count) for thread_count in thread_counts]
    target = TARGET_EFFICIENCY * thread_counts[-1]
    return [
        *map(format_milliseconds, seconds),
        *format_minimum_target(seconds[0] / seconds[-1], target),
    ]


def measure_iteration(workload: Workload, thread_count: int) -> float:
    estimator = sc.Mixture if workload.model == "mixture" else sc.HMM
    model = estimator(
        workload.n_components,
        make_family(workload),
        init=workload.start,
        algorithm="plain",
        tol=0,
        max_iter=min(3 * thread_count, MAX_ITERATION_COUNT),
        n_jobs=thread_count,
        progress=False,
    )
    times: list[float] = []
    model.fit(
        workload.X, on_step=lambda *_: times.append(perf_counter()), **workload.sequence_arguments
    )
    return float(np.median(np.diff(times)))
