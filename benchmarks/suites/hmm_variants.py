"""Mixture emissions against hmmlearn's GMMHMM, and explicit durations against R's mhsmm."""

from collections.abc import Callable
from functools import partial

import numpy as np

import softcount as sc
from benchmarks.options import Options
from benchmarks.r_scripts import run_r_script
from benchmarks.report import Row, format_milliseconds, format_minimum_target, print_table
from benchmarks.timing import measure_within_budget

TARGET = 15
# Rows, states, components for each state, columns and covariance structure.
MIXTURE_SPECS = [
    (1000, 3, 2, 2, "diag"),
    (5000, 5, 3, 13, "diag"),
    (100_000, 3, 2, 2, "diag"),
    (50_000, 4, 3, 4, "full"),
    (20_000, 10, 4, 13, "diag"),
    (20_000, 10, 12, 13, "diag"),
]
# Rows, states, the mean stay and the target.
DURATION_SPECS = [(1000, 2, 20, 1), (200_000, 3, 20, 10), (200_000, 3, 200, 10)]


def run_suite(options: Options) -> None:
    print_table(
        "Mixture emissions against hmmlearn",
        "One plain EM iteration from the same parameters, on one sequence.",
        ["Workload", "softcount, ms", "hmmlearn, ms", "Speed-up", "Target", "Verdict"],
        (
            compare_mixtures(options, *spec)
            for spec in MIXTURE_SPECS
            if options.matches_row("mixtures")
        ),
    )
    print_table(
        "Hidden semi-Markov models",
        "One plain EM iteration with Poisson stays, on one sequence. mhsmm needs a maximum stay, "
        "which is the mean plus 8 standard deviations; Rscript must be on the PATH.",
        ["Workload", "softcount, ms", "mhsmm, ms", "Speed-up", "Target", "Verdict"],
        (compare_durations(options, *s) for s in DURATION_SPECS if options.matches_row("stays")),
    )


def time_iteration(fit: Callable[[int], object], iteration_count: int) -> float:
    """Subtract a short fit from a longer one, to cancel the set-up."""
    fit(1)
    short, long = (measure_within_budget(partial(fit, n)) for n in (1, 1 + iteration_count))
    return (long - short) / iteration_count


def fit_plain(model: sc.HMM, values: np.ndarray, iteration_count: int) -> sc.HMM:
    settings = {"init": model.params_, "algorithm": "plain", "tol": 0, "max_iter": iteration_count}
    return sc.HMM(**model.get_params(deep=False) | settings).fit(values)


def compare_mixtures(options: Options, row_count: int, k: int, m: int, d: int, kind: str) -> Row:
    rng, row_count = np.random.default_rng(0), max(1000, options.scale_count(row_count))
    covariance = np.eye(d) if kind == "full" else np.ones(d)
    params = {
        "start": np.full(k, 1 / k),
        "transitions": 0.9 * np.eye(k) + 0.1 / k,
        "component_weights": np.full((k, m), 1 / m),
        "means": rng.normal(0, 2, (k * m, d)),
        "covariances": np.stack([covariance] * (k * m)),
    }
    model = sc.HMM.from_params(params, sc.Gaussian(kind))
    values = model.sample(row_count)[0]
    name = f"{row_count:,} × {d}, {k} states × {m}, {kind}"
    seconds = time_iteration(partial(fit_plain, model, values), 20)
    if "hmmlearn" not in options.peers:
        return name, format_milliseconds(seconds), "hmmlearn skipped"
    from hmmlearn.hmm import GMMHMM

    class PresetGMMHMM(GMMHMM):
        def skip_clustering(self, X: np.ndarray, lengths: None = None) -> None:
            """hmmlearn runs k-means even if every parameter is given."""
            self.n_features = d
            self._init_covar_priors()
            self._fix_priors_shape()

        _init = skip_clustering

    def fit_peer(iteration_count: int) -> object:
        peer = PresetGMMHMM(k, m, covariance_type=kind, n_iter=iteration_count, tol=-np.inf)
        peer.implementation = "scaling"  # The faster of its two.
        peer.startprob_, peer.transmat_ = params["start"], params["transitions"]
        peer.weights_, peer.means_ = params["component_weights"], params["means"].reshape(k, m, d)
        peer.covars_ = params["covariances"].reshape(k, m, *covariance.shape)
        return peer.fit(values)

    peer_seconds = time_iteration(fit_peer, 2)
    times = map(format_milliseconds, (seconds, peer_seconds))
    return name, *times, *format_minimum_target(peer_seconds / seconds, TARGET)


def compare_durations(options: Options, row_count: int, k: int, mean: int, target: int) -> Row:
    row_count = max(1000, options.scale_count(row_count))
    params = {
        "start": np.full(k, 1 / k),
        "transitions": (1 - np.eye(k)) / (k - 1),
        "dwell_means": np.full(k, mean - 1),
        "means": 2.0 * np.arange(k),
        "covariances": np.ones(k),
    }
    model = sc.HMM.from_params(params, sc.Gaussian("diag"))
    values, name = model.sample(row_count)[0], f"{row_count:,} steps, {k} states, stays of {mean}"
    seconds = time_iteration(partial(fit_plain, model, values), 5)
    if not (output := run_r_script("mhsmm", values, k, mean, round(mean + 8 * mean**0.5))):
        return name, format_milliseconds(seconds), "mhsmm not installed"
    times = map(format_milliseconds, (seconds, output[0]))
    return name, *times, *format_minimum_target(output[0] / seconds, target)
