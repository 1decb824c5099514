"""Peak memory against the arrays that a naive fit would allocate, and time against size."""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.isolation import run_in_subprocess
from benchmarks.libraries import softcount
from benchmarks.options import Options
from benchmarks.report import (
    Row,
    format_maximum_target,
    format_milliseconds,
    format_number,
    format_verdict,
    print_table,
)
from benchmarks.timing import measure_best_time
from benchmarks.workloads import Workload, WorkloadSpec

WORKLOAD_SPECS = [
    WorkloadSpec("mixture", "full", 2_000_000, n_features=4, n_components=32),
    WorkloadSpec("mixture", "categorical", 2_000_000, n_features=5, n_symbols=4, n_components=32),
    WorkloadSpec("HMM", "diag", 2_000_000, n_features=3, n_components=16),
    WorkloadSpec("HMM", "categorical", 20_000, length=100, n_symbols=50, n_components=32),
]
N_ITER = 5
PROC_DIRECTORY = Path("/proc/self")


def run_suite(options: Options) -> None:
    specs = [spec for spec in WORKLOAD_SPECS if options.matches_row(spec.name)]
    print_table(
        "Memory",
        "Peak resident memory that a fit adds to the data, in a fresh process. The target is under "
        "half of the table: N×K for a mixture, T×K×K for an HMM.",
        ["Workload", "Data, MB", "Peak beyond it, MB", "Table, MB", "Verdict"],
        measure_memory(specs, options),
    )
    print_table(
        "Ten times the data",
        f"A complete fit of {N_ITER} plain iterations.",
        ["Workload", "A tenth, ms", "All, ms", "Ratio", "Target", "Verdict"],
        (measure_growth(spec, options) for spec in specs),
    )


def measure_memory(specs: list[WorkloadSpec], options: Options) -> Iterator[Row]:
    for spec in specs:
        if not (PROC_DIRECTORY / "clear_refs").exists():
            yield [spec.name, "measured on Linux only"]
            continue
        workload = spec.sample(options.scale)
        peak_bytes = run_in_subprocess(measure_peak_bytes, workload)
        table_bytes = (
            8 * len(workload.X) * spec.n_components ** (1 if spec.model == "mixture" else 2)
        )
        sizes = [format_number(size / 1e6) for size in (workload.X.nbytes, peak_bytes, table_bytes)]
        yield [spec.name, *sizes, format_verdict(peak_bytes < table_bytes / 2)]


def measure_growth(spec: WorkloadSpec, options: Options) -> Row:
    small_seconds, full_seconds = (
        measure_best_time(softcount.make_plain_fit(spec.sample(options.scale * fraction), N_ITER))
        for fraction in (0.1, 1)
    )
    return [
        spec.name,
        format_milliseconds(small_seconds),
        format_milliseconds(full_seconds),
        *format_maximum_target(full_seconds / small_seconds, 11),
    ]


def measure_peak_bytes(workload: Workload) -> int:
    softcount.make_plain_fit(workload.take_head(10_000), 1)()  # excludes imports and compilation
    (PROC_DIRECTORY / "clear_refs").write_text("5")  # resets this process's high-water mark
    initial_bytes = _read_high_water_mark()
    softcount.make_plain_fit(workload, N_ITER)()
    return _read_high_water_mark() - initial_bytes


def _read_high_water_mark() -> int:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", (PROC_DIRECTORY / "status").read_text())
    return 1024 * int(kilobytes)
