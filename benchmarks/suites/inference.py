"""The cost and the calibration of standard errors and of the likelihood-ratio test."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import softcount as sc
from benchmarks.calibration import (
    COVERAGE_CASES,
    NULL_CASES,
    measure_coverage,
    measure_false_positives,
)
from benchmarks.options import Options
from benchmarks.report import Row, format_milliseconds, print_table
from benchmarks.timing import measure_within_budget

N_REPLICATES = 199
N_SIMULATIONS = 400
R_PROGRAM = """
suppressMessages(library(mclust)); X <- read.csv(commandArgs(TRUE)[1], header = FALSE)
cat(system.time(mclustBootstrapLRT(X, "VVV", nboot = 199, maxG = 1, verbose = FALSE))[3])
"""


def run_suite(options: Options) -> None:
    print_table(
        "Standard errors",
        "The observed information, beside the default fit.",
        ["Workload", "Parameters", "Fit, ms", "Errors, ms"],
        iter_error_costs(options),
    )
    print_table(
        "Likelihood-ratio test",
        f"One Gaussian against two, with {N_REPLICATES} replicates. The target is 10 times as "
        "fast as mclustBootstrapLRT; Rscript must be on the PATH.",
        ["Workload", "softcount, ms", "mclust, ms", "Speed-up"],
        (time_test(count) for count in (300, 2000) if options.matches_row(f"test, {count} rows")),
    )
    count = options.scale_count(N_SIMULATIONS)
    print_table(
        "Coverage of 95% intervals",
        f"Over {count} simulated data sets. The target is 93% to 97%.",
        ["Model", "Entries", "Coverage", "Lowest entry", "Highest entry"],
        (
            measure_coverage(name, count)
            for name in COVERAGE_CASES
            if options.matches_row(f"coverage, {name}")
        ),
    )
    print_table(
        "False positives of the likelihood-ratio test",
        f"Over {count} data sets from the smaller model, with 19 replicates each.",
        ["Models", "At level 5%", "At level 10%"],
        (
            measure_false_positives(name, count)
            for name in NULL_CASES
            if options.matches_row(f"false positives, {name}")
        ),
    )


def sample_clusters(rng: np.random.Generator, row_count: int, size: int, width: int) -> np.ndarray:
    return rng.normal(size=(row_count, width)) + 3 * rng.integers(size, size=(row_count, 1))


def iter_error_costs(options: Options) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.1, 0.9, (3, 10))[rng.integers(3, size=2000)]
    responses = rng.logistic(size=(5000, 20)) < rng.normal(size=(5000, 1))
    counts = rng.poisson(np.repeat(rng.choice([2, 8, 20], 250), 20))
    workloads = {
        "mixture, 300 × 2": (sc.Mixture(2, "gaussian"), sample_clusters(rng, 300, 2, 2)),
        "mixture, 50,000 × 4": (sc.Mixture(3, "gaussian"), sample_clusters(rng, 50_000, 3, 4)),
        "latent classes, 2,000 × 10": (sc.Mixture(3), rng.random(rates.shape) < rates),
        "Poisson HMM, 5,000 steps": (sc.HMM(3, "poisson"), counts),
        "2PL, 5,000 × 20": (sc.ItemResponse(), responses.astype(int)),
    }
    for name, (model, X) in workloads.items():
        if options.matches_row(name):
            calls = partial(model.fit, X), partial(sc.compute_standard_errors, model, X)
            for call in calls:
                call()
            times = [format_milliseconds(measure_within_budget(call, 0.3)) for call in calls]
            yield name, str(model.n_parameters_), *times


def time_test(row_count: int) -> Row:
    X = sample_clusters(np.random.default_rng(0), row_count, 2, 2)
    test = partial(sc.compare_models, sc.Mixture(1, "gaussian"), sc.Mixture(2, "gaussian"), X)
    test(n=1)
    name, seconds = f"test, {row_count} rows", measure_within_budget(test, 1.0)
    if not shutil.which("Rscript"):
        return name, format_milliseconds(seconds), "mclust skipped"
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(path := Path(directory) / "rows.csv", X, delimiter=",")
        command = ["Rscript", "-e", R_PROGRAM, str(path)]
        peer_seconds = float(subprocess.run(command, capture_output=True, check=True).stdout)
    return (
        name,
        *map(format_milliseconds, (seconds, peer_seconds)),
        f"{peer_seconds / seconds:.1f}×",
    )
