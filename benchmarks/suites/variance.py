"""Variance components against statsmodels and lme4, and their cost under a kinship matrix."""

import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import Row, format_milliseconds, format_number, print_table
from benchmarks.timing import measure_best_time, time_call

GROUPED_SIZES = [(200, 20), (20_000, 1000), (1_000_000, 50_000)]
MAX_PEER_GROUP_COUNT = 1000
KINSHIP_SIZES = [500, 1000, 2000]
OPTIMUM_TOLERANCE = 1e-3
LONG_FIT_ITERATIONS = 200
R_SCRIPT = Path(__file__).parents[1] / "libraries" / "lme4.R"
# The setting `random_effects`, and the same terms in lme4's notation.
DESIGNS = {
    "Crossed": ({"a": "~ 1", "b": "~ 1"}, "(1 | a) + (1 | b)"),
    "Nested": ({"a/b": "~ 1"}, "(1 | a/b)"),
    "Slopes": ({"a": "~ 1 + x"}, "(1 + x | a)"),
}
DESIGN_ROW_COUNTS = [1000, 100_000]


def run_suite(options: Options) -> None:
    print_table(
        "Variance components: unbalanced groups",
        "A complete REML fit with three covariates, against `MixedLM`. It counts only if the "
        "log-likelihoods agree.",
        ["Workload", "softcount, ms", "statsmodels, ms", "Speed-up"],
        (compare_fits(*size, options) for size in GROUPED_SIZES if options.matches_row("Groups")),
    )
    print_table(
        "Variance components: several random effects",
        "The CPU time of a complete REML fit, against `lmer`; Rscript must be on the PATH.",
        ["Workload", "softcount, ms", "lme4, ms", "Speed-up"],
        (
            compare_with_lme4(name, options.scale_count(row_count), options)
            for name in DESIGNS
            for row_count in DESIGN_ROW_COUNTS
            if options.matches_row(name)
        ),
    )
    print_table(
        "Variance components: kinship",
        "A complete REML fit, with every breeding value and its standard error, beside the one "
        "eigendecomposition that it contains. An iteration is linear in the individuals.",
        ["Workload", "Complete fit, ms", "Eigendecomposition, ms", "Iteration, ms"],
        (
            time_kinship(options.scale_count(size))
            for size in KINSHIP_SIZES
            if options.matches_row("Kinship")
        ),
    )


def simulate_design(name: str, row_count: int) -> pd.DataFrame:
    """Return the columns y and x, and the factors of `DESIGNS[name]`, with 50 rows for a level."""
    rng, level_count = np.random.default_rng(0), max(row_count // 50, 10)
    a, b = rng.integers(level_count, size=(2, row_count))
    x, effects = rng.normal(size=row_count), rng.normal(size=(level_count, 11))
    y = x + effects[a, 0] + rng.normal(size=row_count)
    if name == "Slopes":
        return pd.DataFrame({"y": y + 0.5 * effects[a, 1] * x, "x": x, "a": a})
    b = b % 10 if name == "Nested" else b
    y += 0.5 * (effects[a, b + 1] if name == "Nested" else effects[b, 1])
    return pd.DataFrame({"y": y, "x": x, "a": a, "b": b})


def compare_with_lme4(name: str, row_count: int, options: Options) -> Row:
    frame, (formulas, terms) = simulate_design(name, row_count), DESIGNS[name]
    model = sc.VarianceComponents(random_effects=formulas, n_jobs=1).fit(frame, "y")
    start = process_time()
    model.fit(frame, "y")
    seconds = process_time() - start
    row = [f"{name}, {row_count:,} rows", format_milliseconds(seconds)]
    if not options.peers or not shutil.which("Rscript"):
        return [*row, "lme4 skipped"]
    with TemporaryDirectory() as directory:
        frame.to_csv(path := Path(directory, "records.csv"), index=False)
        command = ["Rscript", str(R_SCRIPT), str(path), f"y ~ x + {terms}"]
        output = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    peer_seconds, peer_log_likelihood = map(float, output.split()[-2:])
    results_agree = abs(peer_log_likelihood - model.log_likelihood_) < OPTIMUM_TOLERANCE
    return [
        *row,
        format_milliseconds(peer_seconds),
        f"{format_number(peer_seconds / seconds)}×" if results_agree else "**disagrees**",
    ]


def simulate_grouped_data(
    n_rows: int, n_groups: int, n_covariates: int = 3
) -> tuple[np.ndarray, ...]:
    """Return covariates, responses and groups."""
    rng = np.random.default_rng(0)
    groups = rng.choice(n_groups, n_rows, p=rng.dirichlet(np.full(n_groups, 2.0)))
    X = rng.normal(size=(n_rows, n_covariates))
    y = X.sum(axis=1) + rng.normal(size=n_groups)[groups] + 2 * rng.normal(size=n_rows)
    return X, y, groups


def compare_fits(n_rows: int, n_groups: int, options: Options) -> Row:
    X, y, groups = simulate_grouped_data(options.scale_count(n_rows), n_groups)
    fit = partial(sc.VarianceComponents().fit, X, y, groups=groups)
    softcount_seconds = measure_best_time(fit)
    row = [f"Groups, {n_rows:,} rows in {n_groups:,}", format_milliseconds(softcount_seconds)]
    if n_groups > MAX_PEER_GROUP_COUNT:
        return row
    if skip_reason := options.get_skip_reason("statsmodels"):
        return [*row, skip_reason]

    from statsmodels.api import MixedLM, add_constant

    # Its default optimiser fails to converge on the smallest workload.
    runs = [
        time_call(lambda: MixedLM(y, add_constant(X), groups).fit(method="powell"))
        for _ in range(2)
    ]
    peer_seconds = min(seconds for seconds, _ in runs)
    results_agree = abs(runs[0][1].llf - fit().log_likelihood_) < OPTIMUM_TOLERANCE
    return [
        *row,
        format_milliseconds(peer_seconds),
        f"{format_number(peer_seconds / softcount_seconds)}×" if results_agree else "**disagrees**",
    ]


def time_kinship(size: int) -> Row:
    rng = np.random.default_rng(0)
    genotypes = (rng.binomial(2, 0.5, (size, 2 * size)) - 1) / np.sqrt(size)
    kinship, X = genotypes @ genotypes.T, rng.normal(size=(size, 3))
    y = X.sum(axis=1) + genotypes @ rng.normal(size=2 * size) + rng.normal(size=size)

    def fit(on_step: Callable[..., None] | None = None, **settings: Any) -> None:
        sc.VarianceComponents(**settings).fit(X, y, kinship=kinship, on_step=on_step)

    # The jitter of the set-up exceeds an iteration, so record a timestamp after each iteration.
    timestamps: list[float] = []
    fit(
        lambda *_: timestamps.append(perf_counter()),
        algorithm="plain",
        max_iter=LONG_FIT_ITERATIONS,
        tol=0,
    )
    seconds = time_call(fit)[0], time_call(partial(linalg.eigh, kinship, driver="evd"))[0]
    return [
        f"Kinship, {size:,} individuals",
        *map(format_milliseconds, [*seconds, np.median(np.diff(timestamps))]),
    ]
