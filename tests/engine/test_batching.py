"""Runs in a batch equal the same runs alone, and the stacked E-step equals the tiled one."""

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from softcount.analysis.refitting import Refitter
from softcount.backends.cpu.stacked import passes
from softcount.core.stacking import get_run, is_stackable, stack_runs
from softcount.engine import loop
from softcount.engine.evaluator import RunSelection
from softcount.engine.strategy import FitStrategy
from softcount.models.components import initialization
from tests.oracles import make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")

RNG = np.random.default_rng(0)
STATES = np.cumsum(RNG.random(150) < 0.2) % 3
ROWS = RNG.normal(size=(150, 2)) + 2.0 * STATES[:, None]
INCOMPLETE_ROWS = np.where(RNG.random(ROWS.shape) < 0.1, np.nan, ROWS)
FRAME = pd.DataFrame(
    {"x": ROWS[:, 0], "count": RNG.poisson(1 + 3 * STATES), "level": RNG.binomial(2, 0.3, 150)}
)
PRODUCT = {"x": "gaussian", "count": "poisson", "level": "categorical"}
LABELS = np.where(RNG.random(150) < 0.1, STATES, np.nan)
# Every missingness pattern of three correlated columns, which are far from 0.
SPARSE_ROWS = np.column_stack([ROWS, 1e4 + ROWS[:, 0] + np.random.default_rng(1).normal(size=150)])
SPARSE_ROWS[:64][np.arange(64)[:, None] >> np.arange(3) & 1 == 1] = np.nan
LENGTHS = [1, 60, 89]
LEFT_TO_RIGHT = {"start": [1, 0, 0], "transitions": [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]}
CASES = {
    "full": (sc.Mixture(3, "gaussian"), ROWS, {"sample_weight": RNG.uniform(0.5, 2, 150)}),
    "tied": (sc.Mixture(3, sc.Gaussian("tied", prior_strength=1)), ROWS, {}),
    "diag_missing": (sc.Mixture(2, sc.Gaussian("diag")), INCOMPLETE_ROWS, {}),
    "full_missing": (sc.Mixture(2, "gaussian"), SPARSE_ROWS, {}),
    "tied_missing": (sc.HMM(3, sc.Gaussian("tied", prior_strength=1)), SPARSE_ROWS, {}),
    "product_labels": (sc.Mixture(4, PRODUCT), FRAME, {"labels": LABELS}),
    "hmm_stop": (
        sc.HMM(3, PRODUCT, stop=True),
        FRAME,
        {"lengths": LENGTHS, "sample_weight": [2, 1, 0.5]},
    ),
    "left_to_right": (sc.HMM(3, "gaussian", init=LEFT_TO_RIGHT), ROWS, {"lengths": LENGTHS}),
}


def fit_case(name, **settings):
    estimator, X, fit_params = CASES[name]
    return type(estimator)(**estimator.get_params(deep=False) | settings).fit(X, **fit_params)


def assert_stacked_equals_tiled(evaluator, params_batch):
    selection = RunSelection(np.arange(len(params_batch)), len(params_batch))
    stats, log_likelihoods = evaluator.evaluate_stacked(stack_runs(params_batch), selection)
    for index, (expected_stats, expected) in enumerate(evaluator.evaluate(params_batch)):
        assert log_likelihoods[index] == pytest.approx(expected, rel=1e-12)
        assert stats.keys() == expected_stats.keys()
        for name, value in get_run(stats, index).items():
            np.testing.assert_allclose(value, expected_stats[name], 1e-9, 1e-10, err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_stacked_e_step_equals_tiled_e_step(name):
    _, X, fit_params = CASES[name]
    problem = fit_case(name, n_init=1, max_iter=0).prepare_refit(X, **fit_params)
    evaluator = problem.model.make_evaluator(problem.data)
    assert evaluator.has_cheap_passes
    starts = problem.strategy.initializer.make_starts(
        evaluator, range(11), np.random.default_rng(0)
    )
    assert_stacked_equals_tiled(evaluator, starts)


def test_stacked_e_step_is_exact_for_narrow_distant_component():
    rows = np.r_[ROWS, 1e5 + 1e-2 * ROWS[:20]]
    model = sc.Mixture(2, "gaussian").fit(rows)
    narrow = model.params_ | {"means": model.means_ + 1}
    wide = narrow | {"covariances": np.tile(1e9 * np.eye(2), (2, 1, 1))}
    problem = model.prepare_refit(rows)
    assert_stacked_equals_tiled(problem.model.make_evaluator(problem.data), [wide, narrow])


def test_stacked_e_step_recovers_path_that_underflows():
    # The first state becomes negligible, and the later rows then require it.
    rows = np.r_[0.0, np.full(30, 10.0), np.zeros(60)]
    params = {"start": [1, 0], "transitions": [[0.5, 0.5], [0, 1]], "means": [0, 10]}
    model = sc.HMM.from_params(params | {"covariances": [1, 1]})
    evaluator = model.fitted_.model.make_evaluator(model.encode_inputs(rows)[1])
    assert_stacked_equals_tiled(evaluator, [model.fitted_.params] * 2)


@pytest.mark.parametrize("name", CASES)
def test_fit_is_independent_of_batch_size_and_thread_count(name, monkeypatch):
    expected = fit_case(name, n_init=9, max_iter=25, n_jobs=1)
    monkeypatch.setattr(passes, "_MIN_TASK_COST", 1)
    threaded = fit_case(name, n_init=9, max_iter=25, n_jobs=3)
    monkeypatch.setattr(loop, "_MAX_BATCH_ENTRIES", 1)
    monkeypatch.setattr(initialization, "_MAX_BATCH_ENTRIES", 0)
    for actual in (threaded, fit_case(name, n_init=9, max_iter=25, n_jobs=1)):
        assert actual.result_.starts == expected.result_.starts
        assert actual.result_.n_e_steps == expected.result_.n_e_steps
        for key, value in expected.params_.items():
            np.testing.assert_array_equal(actual.params_[key], value)


@pytest.mark.parametrize("covariance", ["full", "tied", "spherical"])
def test_subclass_is_called_once_for_each_run_and_gives_same_fit(covariance):
    component_counts = set()

    class RecordingGaussian(sc.Gaussian):
        def m_step(self, stats, params, fixed):
            component_counts.add(len(params["means"]))
            return super().m_step(stats, params, fixed)

    settings = make_plain_em_settings(4) | {"n_init": 5}
    stacked, separate = (
        sc.Mixture(3, family(covariance), **settings).fit(ROWS)
        for family in (sc.Gaussian, RecordingGaussian)
    )
    assert is_stackable(stacked.fitted_.model)
    assert component_counts == {3}
    np.testing.assert_allclose(
        *([start.objective for start in model.result_.starts] for model in (stacked, separate))
    )


def test_step_halving_makes_overshooting_m_step_converge():
    class NewtonLocation:
        """The objective is -log cosh(x), on which Newton's method diverges from |x| > 1.09."""

        def e_step(self, params, data):
            return {}, -np.log(np.cosh(params["x"]))

        def m_step(self, stats, params):
            return {"x": params["x"] - np.sinh(2 * params["x"]) / 2}

        def start(self, data, rng):
            return {"x": 2.0}

    settings = {"n_init": 2, "algorithm": "plain"}
    with np.errstate(over="ignore"):
        assert sc.em(NewtonLocation(), None, **settings).stop_reason == "objective_fell"
    result = sc.em(NewtonLocation(), None, strategy=FitStrategy(max_step_halvings=8), **settings)
    assert result.converged
    assert abs(result.params["x"]) < 1e-5
    assert (np.diff(result.objective) >= 0).all()


@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_batched_refits_equal_separate_fits(estimator, family):
    rows = ROWS + 3.0 * STATES[:, None]
    model = estimator(3, family, n_init=1).fit(rows)
    replicates = [rows + 0.3 * np.random.default_rng(i).normal(size=rows.shape) for i in range(3)]
    refitter = Refitter(model.prepare_refit(rows), model.fitted_.params)
    refits = refitter.fit_replicates(model.encode_inputs(item)[1] for item in replicates)
    for refit, replicate in zip(refits, replicates, strict=True):
        expected = estimator(3, family, init=model.params_).fit(replicate)
        assert refit.status == "converged"
        assert refit.log_likelihood == pytest.approx(expected.log_likelihood_, abs=1e-3)
        np.testing.assert_allclose(refit.params["means"], expected.means_, atol=5e-3)


def test_select_is_independent_of_thread_count():
    rows = np.random.default_rng(0).normal(size=(1200, 1)) + np.tile([[0], [5]], (600, 1))
    serial, threaded = (
        sc.select(sc.Mixture(family="gaussian", n_init=2, n_jobs=count), rows, range(1, 5))
        for count in (1, 3)
    )
    pd.testing.assert_frame_equal(threaded.table, serial.table, check_exact=True)
    assert [model.n_jobs for model in threaded.models.values()] == [3] * 4


def test_checkpoint_rejects_other_step_and_stop_rules(tmp_path):
    disc, angles = np.hypot(*(np.indices((10, 10)) - 5)) < 4, np.arange(0, 180, 15)
    means = (sc.ParallelBeam(10, angles) @ (20.0 * disc.ravel())).reshape(10, -1)
    counts, path = np.random.default_rng(0).poisson(means), tmp_path / "fit.npz"
    sc.Tomography(n_subsets=2, early_stopping=False, max_iter=5).fit(counts, checkpoint=path)
    for settings in ({"n_subsets": 2}, {"n_subsets": 3, "early_stopping": False}):
        with pytest.raises(sc.DataError, match="another model"):
            sc.Tomography(max_iter=5, **settings).fit(counts, checkpoint=path)
