"""Models with covariates against flexmix, poLCA, depmixS4 and statsmodels, at equal starts."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import (
    Row,
    format_maximum_target,
    format_milliseconds,
    format_minimum_target,
    print_table,
)

LARGE_ROW_COUNT = 100_000
LARGE_START_COUNT, REFERENCE_START_COUNT = 1, 10


class Workload(NamedTuple):
    """`name` is that of a reference data set, or of a model of the simulated data."""

    name: str
    peer: str
    estimator: sc.Mixture | sc.HMM
    groups: str | None = None


SIMULATED_WORKLOADS = [
    Workload("lines", "flexmix", sc.Mixture(2, sc.Regression("y ~ x + z"))),
    Workload("counts", "flexmix", sc.Mixture(2, sc.Regression("count ~ x + z", "poisson"))),
    Workload(
        "classes", "poLCA", sc.Mixture(2, {tuple("abcde"): "categorical"}, weights_formula="~ z")
    ),
    Workload(
        "chain", "depmixS4", sc.HMM(2, {"w": "gaussian"}, transitions_formula="~ lag(z)"), "series"
    ),
]
SPEED_FAMILIES = {"rt": "gaussian", "correct": "categorical"}
TAYLOR_RULE = sc.Regression("fedfunds ~ fedfunds_lag + ogap + inf", shared="variance")
REFERENCE_WORKLOADS = [
    Workload("tone", "flexmix", sc.Mixture(2, sc.Regression("tuned ~ stretchratio"))),
    Workload("patent", "flexmix", sc.Mixture(3, sc.Regression("Patents ~ lgRD", "poisson"))),
    Workload(
        "betablocker",
        "flexmix",
        sc.Mixture(3, sc.Regression("Deaths ~ Treated", "binomial", trials="Total")),
        "Center",
    ),
    Workload("cheating", "poLCA", sc.Mixture(2, "categorical", weights_formula="~ GPA")),
    Workload(
        "speed", "depmixS4", sc.HMM(2, SPEED_FAMILIES, transitions_formula="~ lag(Pacc)"), "series"
    ),
    Workload("fedfunds", "statsmodels", sc.HMM(2, TAYLOR_RULE, stationary=True)),
]


def run_suite(options: Options) -> None:
    print_table(
        "Covariates",
        "Processor time of a whole fit on one thread, with the same number of starts. The peers "
        "need Rscript on the path, and the reference data need SOFTCOUNT_DATA.",
        [
            "Workload",
            "softcount, ms",
            "Peer",
            "ms",
            "Its shortfall",
            "Speed-up",
            "Target",
            "Verdict",
        ],
        iter_comparisons(options),
    )
    print_table(
        "Covariates: ten times the rows",
        "Default fits.",
        ["Workload", "Fewer rows, ms", "More rows, ms", "Ratio", "Target", "Verdict"],
        iter_scaling_rows(options),
    )


def simulate_frame(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, row_count))
    classes = rng.random(row_count) < expit(z - 0.5)
    states = np.cumsum(rng.random(row_count) < expit(np.roll(z, 1) - 2)) % 2
    predictor = np.where(classes, 2 + 0.5 * x, 0.3 * z - 0.5 * x)
    items = {name: 1 + (rng.random(row_count) < 0.25 + 0.5 * classes) for name in "abcde"}
    responses = {
        "y": predictor + 0.7 * rng.normal(size=row_count),
        "count": rng.poisson(np.exp(predictor)),
        "w": 2 * states + rng.normal(size=row_count),
    }
    return pd.DataFrame(
        {"series": np.arange(row_count) // 500, "x": x, "z": z, **responses, **items}
    )


def time_fit(workload: Workload, frame: pd.DataFrame, start_count: int | str) -> float:
    """Return the best of three times, of which the first may include compilation."""
    estimator, times = workload.estimator.set_params(n_init=start_count, n_jobs=1), []
    for _ in range(3):
        start = time.process_time()
        estimator.fit(frame, groups=workload.groups)
        times.append(time.process_time() - start)
    return min(times)


def time_peer(workload: Workload, frame: pd.DataFrame, start_count: int) -> tuple[float, float]:
    """Return the peer's seconds, without reading the data, and its best log-likelihood."""
    if workload.peer == "statsmodels":
        from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

        model = MarkovRegression(frame.fedfunds, 2, exog=frame[["fedfunds_lag", "ogap", "inf"]])
        start = time.process_time()
        result = model.fit(search_reps=start_count, cov_type="none")
        return time.process_time() - start, result.llf
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(path := Path(directory, "data.csv"), index=False)
        script = Path(__file__).with_name("covariates_peers.R")
        command = ["Rscript", str(script), workload.name, str(path), str(start_count)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, log_likelihood = map(float, output.split())
    return seconds, log_likelihood


def iter_comparisons(options: Options) -> Iterator[Row]:
    simulated = simulate_frame(options.scale_count(LARGE_ROW_COUNT))
    jobs = [(workload, simulated, LARGE_START_COUNT, 10) for workload in SIMULATED_WORKLOADS]
    if directory := os.environ.get("SOFTCOUNT_DATA"):
        jobs += [
            (item, pd.read_csv(f"{directory}/models/{item.name}.csv"), REFERENCE_START_COUNT, 1)
            for item in REFERENCE_WORKLOADS
        ]
    for workload, frame, start_count, target in jobs:
        if not options.matches_row(name := f"{workload.name}, {len(frame):,} rows"):
            continue
        seconds = time_fit(workload, frame, start_count)
        if not shutil.which("Rscript"):
            yield name, format_milliseconds(seconds), "no Rscript"
            continue
        peer_seconds, log_likelihood = time_peer(workload, frame, start_count)
        yield (
            name,
            format_milliseconds(seconds),
            workload.peer,
            format_milliseconds(peer_seconds),
            f"{workload.estimator.log_likelihood_ - log_likelihood:,.2f}",
            *format_minimum_target(peer_seconds / seconds, target),
        )


def iter_scaling_rows(options: Options) -> Iterator[Row]:
    row_count = options.scale_count(LARGE_ROW_COUNT)
    for workload in SIMULATED_WORKLOADS:
        if options.matches_row(name := f"{workload.name}, scaling from {row_count:,}"):
            times = [time_fit(workload, simulate_frame(n * row_count), "auto") for n in (1, 10)]
            yield (
                name,
                *map(format_milliseconds, times),
                *format_maximum_target(times[1] / times[0], 11),
            )
