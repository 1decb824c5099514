"""The search over covariance structures against R's mclust, factor analysis, counts and angles."""

import os
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import FactorAnalysis

import softcount as sc
from benchmarks.options import Options
from benchmarks.r_scripts import run_r_script
from benchmarks.report import Row, format_minimum_target, format_number, print_table
from benchmarks.timing import measure_within_budget, time_call
from softcount.families.covariance.registry import STRUCTURE_CODES

FACTOR_COUNT = 5


def run_suite(options: Options) -> None:
    datasets = {
        "iris": load_iris().data,
        "wine": load_wine().data,
        "simulated, 5,000 × 5": simulate_clusters(max(200, options.scale_count(5000)), 5),
    }
    if directory := os.environ.get("SOFTCOUNT_DATA"):
        diabetes = sc.read_table(Path(directory, "models", "diabetes.csv"))
        datasets["diabetes"] = diabetes.select_dtypes("number").to_numpy()
    print_table(
        "14 covariance structures × 9 sizes",
        "Both programs use their defaults; Rscript must be on the PATH. A lower BIC is better.",
        ["Data", "softcount, s", "BIC", "Mclust, s", "BIC", "Speed-up", "Target", "Verdict"],
        (
            compare_searches(*item, options)
            for item in datasets.items()
            if options.matches_row(item[0])
        ),
    )
    shapes = [
        (300, 20),
        (options.scale_count(100_000) + 50, 50),
        (500, options.scale_count(20_000) + 10),
    ]
    print_table(
        f"Factor analysis with {FACTOR_COUNT} factors",
        "A complete default fit. The gain is softcount's log-likelihood minus scikit-learn's.",
        ["Data", "softcount, s", "scikit-learn, s", "Gain"],
        (compare_factor_fits(*shape) for shape in shapes if options.matches_row("factors")),
    )
    specs = product(["negative binomial", "zero-inflated", "von Mises"], [500, 1_000_000])
    print_table(
        "Counts and angles",
        "A complete default fit of one component, the only size that the peers have: statsmodels "
        "for counts and SciPy for angles. The gain is the difference of the log-likelihoods.",
        ["Data", "softcount, s", "Peer, s", "Gain"],
        (
            compare_family_fits(name, max(500, options.scale_count(row_count)))
            for name, row_count in specs
            if options.matches_row("families")
        ),
    )


def simulate_clusters(row_count: int, column_count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    means = 2 * rng.normal(size=(4, column_count))
    mixings = rng.normal(size=(4, column_count, column_count))
    components, noise = rng.integers(4, size=row_count), rng.normal(size=(row_count, column_count))
    return means[components] + np.einsum("nd,nde->ne", noise, mixings[components])


def compare_searches(name: str, rows: np.ndarray, options: Options) -> Row:
    grid = {"family": [sc.Gaussian(code) for code in STRUCTURE_CODES]}
    sc.select(sc.Mixture(n_init=1), rows, [2], grid=grid)  # Loads the kernels.
    seconds, selection = time_call(partial(sc.select, sc.Mixture(), rows, range(1, 10), grid=grid))
    cells = name, format_number(seconds), f"{selection.best.bic():,.2f}"
    if "mclust" not in options.peers or not (output := run_r_script("mclust", rows)):
        return *cells, "mclust skipped"
    peer_seconds, peer_bic = output
    verdict = format_minimum_target(peer_seconds / seconds, 1 if len(rows) < 5000 else 10)
    return *cells, format_number(peer_seconds), f"{peer_bic:,.2f}", *verdict


def compare_factor_fits(row_count: int, column_count: int) -> Row:
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(row_count, FACTOR_COUNT)) @ rng.normal(
        size=(FACTOR_COUNT, column_count)
    )
    rows += rng.normal(size=rows.shape) * rng.uniform(0.5, 2, column_count)
    model = sc.Mixture(1, sc.FactorAnalyzer(FACTOR_COUNT)).fit(
        rows[:100, :10]
    )  # Loads the kernels.
    peer = FactorAnalysis(FACTOR_COUNT)
    seconds, peer_seconds = (measure_within_budget(partial(m.fit, rows)) for m in (model, peer))
    gain = model.log_likelihood_ - peer.loglike_[-1]
    name = f"{row_count:,} × {column_count:,}"
    return name, format_number(seconds), format_number(peer_seconds), f"{gain:,.2f}"


def compare_family_fits(name: str, row_count: int) -> Row:
    from statsmodels.discrete.count_model import ZeroInflatedPoisson
    from statsmodels.discrete.discrete_model import NegativeBinomial

    rng, intercept = np.random.default_rng(0), np.ones((row_count, 1))
    family, values, peer_class = {
        "negative binomial": (
            sc.NegativeBinomial(),
            rng.negative_binomial(3, 0.1, row_count),
            NegativeBinomial,
        ),
        "zero-inflated": (
            sc.ZeroInflated(),
            rng.poisson(3, row_count) * (rng.random(row_count) > 0.3),
            ZeroInflatedPoisson,
        ),
        "von Mises": (sc.VonMises(), rng.vonmises(1, 2, row_count), None),
    }[name]

    def fit_peer() -> float:
        if peer_class:
            return peer_class(values, intercept).fit(disp=0).llf
        return -stats.vonmises.nnlf(stats.vonmises.fit(values, fscale=1), values)

    model = sc.Mixture(1, family)
    gain = model.fit(values[:, None]).log_likelihood_ - fit_peer()
    times = map(measure_within_budget, (partial(model.fit, values[:, None]), fit_peer))
    return f"{name}, {row_count:,}", *map(format_number, times), f"{gain:,.2f}"
