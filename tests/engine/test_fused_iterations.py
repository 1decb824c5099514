"""Fused iterations reach the optimum of the loop's own passes, within the same limits."""

import numpy as np
import pytest

import softcount as sc
from softcount.backends.cpu.stacked import gaussian_mixtures
from softcount.engine.loop import EMLoop
from softcount.engine.run import Budget
from tests.engine.test_batching import CASES, ROWS, fit_case

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")


def sample_overlapping_rows(scale=1.0):
    rng = np.random.default_rng(0)
    return scale * (rng.normal(size=(1500, 3)) + rng.integers(3, size=(1500, 1)) * [2, 0, 1] + 1e3)


def start_runs(name, **settings):
    _, X, fit_params = CASES[name]
    return start_fitted_runs(fit_case(name, n_init=1, max_iter=0, **settings), X, **fit_params)


def start_fitted_runs(estimator, X, **fit_params):
    problem = estimator.prepare_refit(X, **fit_params)
    evaluator = problem.model.make_evaluator(problem.data)
    loop = EMLoop(evaluator, "accelerated", problem.strategy)
    starts = problem.strategy.initializer.make_starts(evaluator, range(3), np.random.default_rng(0))
    return loop, loop.start_runs(starts)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"tied", "tied_missing"}))
def test_fused_iterations_are_monotonic_and_end_at_fixed_point(name):
    loop, runs = start_runs(name)
    assert loop.fuse_iterations(dict.fromkeys(runs, Budget(2000, 1e-10))) == runs
    converged = [run for run in runs if run.stop_reason == "converged"]
    assert converged
    for run in converged:
        assert np.diff(run.objective_history).min() > -1e-9
        update = loop.evaluator.model.m_step(run.iterate.stats, run.iterate.params)
        objective = loop.evaluator.compute_iterate(update).objective
        assert objective == pytest.approx(run.objective, abs=1e-7)


@pytest.mark.parametrize(
    ("name", "covariance"),
    [
        ("full", "full"),
        ("full", "tied"),
        ("diag_missing", "diag"),
        ("diag_missing", "spherical"),
        ("left_to_right", "full"),
        ("left_to_right", "tied"),
    ],
)
def test_moment_kernels_equal_m_step_of_model(name, covariance, monkeypatch):
    histories = []
    for _ in range(2):
        loop, runs = start_runs(name, family=sc.Gaussian(covariance))
        loop.fuse_iterations(dict.fromkeys(runs, Budget(8, 0.0)))
        histories.append([run.objective_history for run in runs])
        monkeypatch.setattr(sc.Gaussian, "has_moment_estimates", False)
    assert np.shape(histories) == (2, 3, 9)
    np.testing.assert_allclose(*histories, rtol=1e-10)


@pytest.mark.parametrize(
    ("covariance", "scale", "weight"), [("full", 1, 0.1), ("full", 1e-60, 1), ("diag", 1e60, 1e9)]
)
def test_float32_objectives_are_tight_lower_bounds(covariance, scale, weight, monkeypatch):
    rows, weights, histories = sample_overlapping_rows(scale), np.full(1500, weight), []
    model = sc.Mixture(3, sc.Gaussian(covariance), n_init=1, max_iter=0)
    model.fit(rows, sample_weight=weights)
    for _ in range(2):
        loop, runs = start_fitted_runs(model, rows, sample_weight=weights)
        loop.fuse_iterations(dict.fromkeys(runs, Budget(4, 1e-4)))
        histories.append([run.objective_history for run in runs])
        monkeypatch.setattr(gaussian_mixtures, "_MIN_FLOAT32_PRODUCT_COUNT", np.inf)
    deficits = np.subtract(*histories[::-1]) / loop.evaluator.n_observations
    assert ((deficits[:, 1:-1] > 0) & (deficits[:, 1:-1] < 1e-5)).all()
    np.testing.assert_allclose(deficits[:, -1], 0, atol=1e-7)  # The loop evaluates the last one.


def test_float32_search_is_monotonic_exact_and_independent_of_thread_count():
    rows = sample_overlapping_rows()
    serial, threaded = (sc.Mixture(3, "gaussian", n_jobs=count).fit(rows) for count in (1, 3))
    assert threaded.result_.starts == serial.result_.starts
    np.testing.assert_array_equal(threaded.result_.objective, serial.result_.objective)
    assert np.diff(serial.result_.objective).min() > -1e-9
    assert serial.log_likelihood_ == pytest.approx(serial.log_likelihood(rows), rel=1e-13)
    polished = sc.Mixture(3, "gaussian", init=serial.params_, tol=1e-13).fit(rows)
    assert polished.log_likelihood_ == pytest.approx(serial.log_likelihood_, abs=1e-5)


def test_run_that_stops_below_min_objective_is_not_evaluated():
    loop, runs = start_runs("full")
    assert not loop.fuse_iterations(dict.fromkeys(runs, Budget(200, 1e-3, min_objective=0.0)))
    assert [(run.is_pending, run.n_iter) for run in runs] == [(False, 0)] * 3


def test_model_with_prior_is_not_fused():
    loop, runs = start_runs("tied")
    assert not loop.fuse_iterations(dict.fromkeys(runs, Budget(2000, 1e-10)))


def test_narrow_distant_component_is_finished_by_loop():
    distant = 1e5 + 1e-2 * ROWS[:20]
    model = sc.Mixture(2, "gaussian").fit(np.r_[ROWS, distant])
    assert model.result_.converged
    np.testing.assert_allclose(model.covariances_[1], np.cov(distant.T, bias=True), rtol=1e-6)
