"""The overhead of missing cells in an iteration."""

from dataclasses import replace

import numpy as np

from benchmarks.libraries import SOFTCOUNT, load_adapter
from benchmarks.options import Options
from benchmarks.report import Row, format_maximum_target, format_milliseconds, print_table
from benchmarks.timing import measure_iteration
from benchmarks.workloads import WorkloadSpec

MISSING_FRACTION = 0.1
TARGETS = {
    WorkloadSpec(model, family, 200_000, n_features=8, n_symbols=n_symbols, n_components=8): target
    for model in ("mixture", "HMM")
    for family, n_symbols, target in [("diag", 0, 2), ("categorical", 4, 2), ("full", 0, 6)]
}


def run_suite(options: Options) -> None:
    print_table(
        "Missing cells",
        f"Time per plain iteration with {MISSING_FRACTION:.0%} of cells missing at random.",
        ["Workload", "Complete, ms", "Incomplete, ms", "Ratio", "Target", "Verdict"],
        (measure_missing_cost(spec, options) for spec in TARGETS if options.matches_row(spec.name)),
    )


def measure_missing_cost(spec: WorkloadSpec, options: Options) -> Row:
    workload = spec.sample(options.scale)
    missing_mask = np.random.default_rng(1).random(workload.X.shape) < MISSING_FRACTION
    incomplete_workload = replace(workload, X=np.where(missing_mask, np.nan, workload.X))
    complete_seconds, incomplete_seconds = (
        measure_iteration(load_adapter(SOFTCOUNT), variant).seconds
        for variant in (workload, incomplete_workload)
    )
    comparison = format_maximum_target(incomplete_seconds / complete_seconds, TARGETS[spec])
    return [
        spec.name,
        format_milliseconds(complete_seconds),
        format_milliseconds(incomplete_seconds),
        *comparison,
    ]
