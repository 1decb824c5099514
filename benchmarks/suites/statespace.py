"""State-space EM against dynamax and pykalman."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import softcount as sc
from benchmarks.libraries import are_close
from benchmarks.options import Options
from benchmarks.report import (
    EMPTY_CELL,
    Row,
    format_milliseconds,
    format_minimum_target,
    print_table,
)
from benchmarks.suites.modal import print_modal_table
from benchmarks.timing import SHORT_FIT_ITERATIONS, measure_iteration, time_call


class SeriesSpec(NamedTuple):
    n_states: int
    n_channels: int
    n_sequences: int
    n_steps: int
    missing_fraction: float = 0.0

    @property
    def name(self) -> str:
        size = "{} states, {} channels, {} × {:,} steps".format(*self)
        return (
            f"{size}, {self.missing_fraction:.0%} of cells missing"
            if self.missing_fraction
            else size
        )


class Problem(NamedTuple):
    sequences: np.ndarray
    start: dict[str, np.ndarray]


MAIN_SPEC = SeriesSpec(8, 4, 1, 5000)
SERIES_SPECS = [
    MAIN_SPEC,
    SeriesSpec(20, 6, 1, 5000),
    SeriesSpec(4, 2, 100, 100),
    MAIN_SPEC._replace(missing_fraction=0.05),
]


def run_suite(options: Options) -> None:
    print_table(
        "State space",
        "An iteration of plain EM from one start, in float64, fitting all but the means. A peer "
        "counts only if its log-likelihood agrees. Neither can use a step that lacks some "
        "channels, and over several sequences dynamax has another update for the first state.",
        [
            "Workload",
            "softcount, ms",
            "pykalman, ms",
            "dynamax, ms",
            "Speed-up",
            "Target",
            "Verdict",
        ],
        (
            compare_iterations(spec, options)
            for spec in SERIES_SPECS
            if options.matches_row(spec.name)
        ),
    )
    print_modal_table(options)


def compare_iterations(spec: SeriesSpec, options: Options) -> Row:
    problem = make_problem(spec._replace(n_steps=options.scale_count(spec.n_steps)))
    softcount_cost = measure_iteration(SoftcountAdapter(), problem)
    row = [spec.name, format_milliseconds(softcount_cost.seconds)]
    if spec.missing_fraction:
        return row
    if spec == MAIN_SPEC:
        row.append(
            options.get_skip_reason("pykalman")
            or time_pykalman(problem, softcount_cost.log_likelihood)
        )
    else:
        row.append(EMPTY_CELL)
    if skip_reason := options.get_skip_reason("dynamax"):
        return [*row, skip_reason]
    peer_cost = measure_iteration(DynamaxAdapter(), problem)
    if spec.n_sequences > 1:
        return [*row, format_milliseconds(peer_cost.seconds), "not comparable"]
    results_agree = are_close(softcount_cost.log_likelihood, peer_cost.log_likelihood)
    comparison = (
        format_minimum_target(peer_cost.seconds / softcount_cost.seconds, 8)
        if results_agree
        else ["**disagrees**"]
    )
    return [*row, format_milliseconds(peer_cost.seconds), *comparison]


def make_problem(spec: SeriesSpec) -> Problem:
    rng, (k, d) = np.random.default_rng(0), spec[:2]

    def sample_params() -> dict[str, np.ndarray]:
        return {
            "transitions": 0.95 * np.linalg.qr(rng.normal(size=(k, k)))[0],
            "process_noise": 0.1 * np.eye(k),
            "loadings": rng.normal(size=(d, k)),
            "means": np.zeros(d),
            "measurement_noise": 0.5 * np.eye(d),
            "initial_mean": np.zeros(k),
            "initial_covariance": np.eye(k),
        }

    rows, _ = sc.StateSpace.from_params(sample_params()).sample(spec.n_sequences * spec.n_steps)
    rows[rng.random(rows.shape) < spec.missing_fraction] = np.nan
    return Problem(rows.reshape(spec.n_sequences, -1, d), sample_params())


class SoftcountAdapter:
    def make_plain_fit(self, problem: Problem, n_iter: int) -> Callable[[], Any]:
        settings = {"fixed": ["means"], "algorithm": "plain", "max_iter": n_iter, "tol": 0}
        size = len(problem.start["transitions"])
        model = sc.StateSpace(size, learn_initial=True, init=problem.start, **settings)
        return partial(model.fit, problem.sequences)

    def compute_log_likelihood(self, model: Any, problem: Problem) -> float:
        return model.log_likelihood_


class DynamaxAdapter:
    """Runs dynamax. Compilation is not timed."""

    def _make_model(self, problem: Problem) -> Any:
        import jax
        from dynamax.linear_gaussian_ssm import LinearGaussianSSM

        jax.config.update("jax_enable_x64", True)
        d, k = problem.start["loadings"].shape
        return LinearGaussianSSM(k, d, has_dynamics_bias=False, has_emissions_bias=False)

    def make_plain_fit(self, problem: Problem, n_iter: int) -> Callable[[], Any]:
        import jax

        model, start = self._make_model(problem), problem.start
        params, properties = model.initialize(
            initial_mean=start["initial_mean"],
            initial_covariance=start["initial_covariance"],
            dynamics_weights=start["transitions"],
            dynamics_covariance=start["process_noise"],
            emission_weights=start["loadings"],
            emission_covariance=start["measurement_noise"],
        )

        def fit(params: Any, batch: Any) -> Any:
            return model.fit_em(params, properties, batch, num_iters=n_iter, verbose=False)

        compiled = jax.jit(fit).lower(params, problem.sequences).compile()
        return lambda: jax.block_until_ready(compiled(params, problem.sequences))[0]

    def compute_log_likelihood(self, params: Any, problem: Problem) -> float:
        import jax

        compute_per_sequence = jax.vmap(self._make_model(problem).marginal_log_prob, (None, 0))
        return float(compute_per_sequence(params, problem.sequences).sum())


def time_pykalman(problem: Problem, log_likelihood: float) -> str:
    """Time one short fit: pykalman has no set-up cost, and is too slow for a long fit."""
    from pykalman import KalmanFilter

    names = {
        "transition_matrices": "transitions",
        "transition_covariance": "process_noise",
        "observation_matrices": "loadings",
        "observation_covariance": "measurement_noise",
        "initial_state_mean": "initial_mean",
        "initial_state_covariance": "initial_covariance",
    }
    peer = KalmanFilter(
        **{peer_name: problem.start[softcount_name] for peer_name, softcount_name in names.items()}
    )
    (rows,) = problem.sequences
    seconds, _ = time_call(partial(peer.em, rows, n_iter=SHORT_FIT_ITERATIONS, em_vars=list(names)))
    results_agree = are_close(log_likelihood, peer.loglikelihood(rows))
    return format_milliseconds(seconds / SHORT_FIT_ITERATIONS) if results_agree else "**disagrees**"
