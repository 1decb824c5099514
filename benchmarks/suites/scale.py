"""The cost of out-of-core and distributed fits: streaming, Dask workers and online EM."""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import (
    Row,
    format_milliseconds,
    format_minimum_target,
    format_number,
    format_verdict,
    print_table,
)
from softcount.engine.evaluator import make_evaluator

N_FEATURES = N_COMPONENTS = 16
BLOCK_ROWS = 500_000
FILE_ROWS = {"npy": 31_250_000, "parquet": 31_250_000, "csv": 28_000_000}  # 4 GB each.
CLUSTER_ROWS, ONLINE_ROWS = 10_000_000, 1_000_000
MAX_MEMORY_BYTES, MAX_MEMORY_GROWTH = 1e9, 1.1
MIN_RELATIVE_SPEED, MAX_SHORTFALL = 0.8, 0.005
ITERATIONS = 8
CENTRES = 2 * np.random.default_rng(0).normal(size=(N_COMPONENTS, N_FEATURES))

# The child reports its peak memory itself, because it inherits the parent's `ru_maxrss`.
CLI_SCRIPT = """
import atexit, pathlib, re, sys
from softcount.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
main(sys.argv[1:])
"""


def run_suite(options: Options) -> None:
    print_table(
        "Streaming",
        f"`softcount fit mixture FILE -k {N_COMPONENTS} --max-iter 5`, on {N_FEATURES} columns. "
        "The files are written to the temporary directory, which needs 12 GB. Linux only.",
        ["File", "GB", "Seconds", "Peak MB", "Peak MB at a tenth of the rows", "Verdict"],
        measure_streaming(options),
    )
    print_table(
        "Dask workers",
        f"The median iteration of plain EM, with {N_FEATURES} columns and "
        f"{N_COMPONENTS} full covariances.",
        [
            "Rows",
            "CPU ns per row",
            "Two threads, ms",
            "Two workers, ms",
            "Speed",
            "Target",
            "Verdict",
        ],
        measure_workers(options),
    )
    print_table(
        "Cost of an iteration",
        "The same model on partitions of 100 rows, so that the time is nearly all overhead. Sizes "
        "are those of the pickled parameters and of one partition's statistics.",
        ["Partitions", "ms", "Scheduler and driver CPU, ms", "Parameters, kB", "Statistics, kB"],
        measure_overheads(options),
    )
    print_table(
        "Online EM",
        f"{ONLINE_ROWS:,} rows from one poor start. The shortfall is from the log-likelihood at "
        "which batch EM ends. The first pass is a full E-step, and a last one only scores.",
        ["Fit", "Passes that update", "Seconds", "Shortfall", "Target", "Verdict"],
        measure_online(options),
    )


def generate_block(block_index: int, n_rows: int) -> np.ndarray:
    rng = np.random.default_rng(block_index + 1)
    return (
        rng.standard_normal((n_rows, N_FEATURES)) + CENTRES[rng.integers(N_COMPONENTS, size=n_rows)]
    )


def get_block_sizes(n_rows: int) -> list[int]:
    return [min(BLOCK_ROWS, n_rows - start) for start in range(0, n_rows, BLOCK_ROWS)]


def make_poor_start() -> dict[str, Any]:
    """Return means that are shrunk towards zero, with large covariances."""
    means = 0.1 * (CENTRES + np.random.default_rng(1).normal(size=(N_COMPONENTS, N_FEATURES)))
    return {
        "weights": np.full(N_COMPONENTS, 1 / N_COMPONENTS),
        "means": means,
        "covariances": [5 * np.eye(N_FEATURES)] * N_COMPONENTS,
    }


def write_data_file(path: Path, n_rows: int) -> None:
    blocks = (generate_block(*pair) for pair in enumerate(get_block_sizes(n_rows)))
    if path.suffix == ".npy":
        with path.open("wb") as stream:
            header = {"descr": "<f8", "fortran_order": False, "shape": (n_rows, N_FEATURES)}
            np.lib.format.write_array_header_1_0(stream, header)
            for rows in blocks:
                rows.tofile(stream)
        return
    import pyarrow
    from pyarrow import csv, parquet

    schema = pyarrow.schema([(f"x{index}", pyarrow.float64()) for index in range(N_FEATURES)])
    is_text = path.suffix == ".csv"
    with (csv.CSVWriter if is_text else parquet.ParquetWriter)(path, schema) as writer:
        for rows in blocks:
            writer.write_table(pyarrow.table(list((rows.round(6) if is_text else rows).T), schema))


def run_cli_fit(suffix: str, n_rows: int) -> tuple[float, float, float]:
    """Return the file size in bytes, the elapsed seconds and the peak resident bytes."""
    with tempfile.TemporaryDirectory() as directory:
        write_data_file(path := Path(directory, f"rows.{suffix}"), n_rows)
        command = [
            "fit",
            "mixture",
            str(path),
            "-k",
            str(N_COMPONENTS),
            "--max-iter",
            "5",
            "--json",
        ]
        start_time = time.perf_counter()
        completed = subprocess.run(
            [sys.executable, "-c", CLI_SCRIPT, *command], capture_output=True, text=True
        )
        if completed.returncode:
            raise RuntimeError(completed.stderr)
        seconds = time.perf_counter() - start_time
        return path.stat().st_size, seconds, 1024.0 * int(completed.stdout.split()[-1])


def measure_streaming(options: Options) -> Iterator[Row]:
    for suffix, n_rows in FILE_ROWS.items():
        if options.matches_row(name := f"stream {suffix}"):
            *_, small_peak_bytes = run_cli_fit(suffix, options.scale_count(n_rows // 10))
            size, seconds, peak_bytes = run_cli_fit(suffix, options.scale_count(n_rows))
            cells = map(
                format_number, (size / 1e9, seconds, peak_bytes / 1e6, small_peak_bytes / 1e6)
            )
            yield [
                name,
                *cells,
                format_verdict(
                    peak_bytes < min(MAX_MEMORY_BYTES, MAX_MEMORY_GROWTH * small_peak_bytes)
                ),
            ]


@contextmanager
def start_two_workers() -> Iterator[None]:
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # With no dashboard there is still a status server, which would take a fixed port.
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster):
        yield


def make_dask_array(sizes: list[int]) -> Any:
    import dask
    import dask.array

    return dask.array.concatenate(
        [
            dask.array.from_delayed(
                dask.delayed(generate_block)(block_index, size), (size, N_FEATURES), np.float64
            )
            for block_index, size in enumerate(sizes)
        ]
    )


def time_iterations(data: Any) -> tuple[sc.Mixture, float, float]:
    """Return the fit, and the wall-clock and CPU seconds of its median iteration."""
    timestamps = []
    model = sc.Mixture(
        N_COMPONENTS,
        init=make_poor_start(),
        algorithm="plain",
        max_iter=ITERATIONS,
        tol=0,
        n_jobs=2,
    )
    model.fit(
        data, on_step=lambda *_: timestamps.append((time.perf_counter(), time.process_time()))
    )
    return model, *np.median(np.diff(timestamps, axis=0), axis=0)


def measure_workers(options: Options) -> Iterator[Row]:
    if not options.matches_row("workers"):
        return
    sizes = get_block_sizes(options.scale_count(CLUSTER_ROWS))
    expected, thread_seconds, cpu_seconds = time_iterations(
        np.concatenate([generate_block(*pair) for pair in enumerate(sizes)])
    )
    with start_two_workers():
        actual, worker_seconds, _ = time_iterations(make_dask_array(sizes))
    np.testing.assert_allclose(actual.means_, expected.means_, rtol=0, atol=1e-9)
    times = (
        format_number(1e9 * cpu_seconds / sum(sizes)),
        format_milliseconds(thread_seconds),
        format_milliseconds(worker_seconds),
    )
    yield [
        f"{sum(sizes):,}",
        *times,
        *format_minimum_target(thread_seconds / worker_seconds, MIN_RELATIVE_SPEED),
    ]


def measure_overheads(options: Options) -> Iterator[Row]:
    if not options.matches_row("cost"):
        return
    with start_two_workers():
        for n_partitions in (2, 20, 200):
            model, seconds, cpu_seconds = time_iterations(make_dask_array([100] * n_partitions))
            _, data = model.encode_inputs(generate_block(0, 100))
            stats = make_evaluator(model.fitted_.model, data).compute_iterate(model.params_).stats
            sizes = (
                format_number(len(pickle.dumps(payload)) / 1e3)
                for payload in (model.params_, stats)
            )
            yield [
                str(n_partitions),
                format_milliseconds(seconds),
                format_milliseconds(cpu_seconds),
                *sizes,
            ]


def measure_online(options: Options) -> Iterator[Row]:
    if not options.matches_row("online"):
        return
    rows = generate_block(0, options.scale_count(ONLINE_ROWS))

    def time_fit(**settings: Any) -> tuple[sc.Mixture, str]:
        start_time = time.perf_counter()
        model = sc.Mixture(N_COMPONENTS, init=make_poor_start(), **settings).fit(rows)
        return model, format_number(time.perf_counter() - start_time)

    batch, seconds = time_fit(algorithm="plain")
    yield ["plain, to the end", str(batch.n_iter_), seconds]
    plain, plain_seconds = time_fit(algorithm="plain", max_iter=2, tol=0)
    stepwise, seconds = time_fit(algorithm="online", max_iter=1, tol=0)
    shortfalls = [model.log_likelihood_ / batch.log_likelihood_ - 1 for model in (plain, stepwise)]
    yield ["plain", "2", plain_seconds, f"{shortfalls[0]:.3%}"]
    target = f"≤ {MAX_SHORTFALL:.1%}", format_verdict(shortfalls[1] <= MAX_SHORTFALL)
    yield ["online", "2", seconds, f"{shortfalls[1]:.3%}", *target]
