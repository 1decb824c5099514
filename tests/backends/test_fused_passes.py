"""Fused passes, the warm-up at chunk boundaries, and the reuse of prepared parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import softcount as sc
from softcount.backends.cpu import cost_model, mixture
from softcount.backends.cpu.markov import vectorized
from softcount.backends.cpu.markov.boundaries import Boundaries
from tests import oracles

pytestmark = pytest.mark.usefixtures("small_blocks", "ignore_fit_warnings")


def record_calls(monkeypatch, target, name):
    calls, function = [], getattr(target, name)

    def call_and_record(*arguments):
        calls.append(arguments)
        return function(*arguments)

    monkeypatch.setattr(target, name, call_and_record)
    return calls


def test_numeric_and_categorical_columns_are_fused(monkeypatch):
    calls = record_calls(monkeypatch, mixture, "run_fused_blocks")
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=301), rng.integers(3, size=301)])
    family = {0: sc.Gaussian("diag"), 1: sc.Categorical(range(3))}
    model = sc.Mixture(2, family, n_init=1, max_iter=3, random_state=0).fit(rows)
    params = {name.split(".")[-1]: values for name, values in model.params_.items()}
    scales = np.sqrt(params["covariances"].T)
    joint = stats.norm.logpdf(rows[:, :1], params["means"].T, scales) + np.log(params["weights"])
    joint += np.log(params["probabilities"].reshape(2, 3).T[rows[:, 1].astype(int)])
    calls.clear()
    assert_allclose(model.score_samples(rows), logsumexp(joint, axis=1), rtol=1e-12)
    assert calls


@pytest.mark.parametrize("n_states", [3, 9])
@pytest.mark.parametrize(
    ("leave_probability", "spacing", "is_warm_up_valid"), [(0.9, 1.0, True), (1e-4, 0.01, False)]
)
def test_warm_up_is_used_only_if_chain_forgets(
    monkeypatch, n_states, leave_probability, spacing, is_warm_up_valid
):
    monkeypatch.setattr(cost_model, "WARM_UP_STEPS", 40)
    monkeypatch.setattr(cost_model.MarkovCostModel, "get_chunk_length", lambda *_: 170)
    exact_calls = record_calls(monkeypatch, Boundaries, "compute_exactly")
    rng = np.random.default_rng(0)
    jumps = rng.dirichlet(np.full(n_states, 20.0), n_states)
    params = {
        "start": rng.dirichlet(np.ones(n_states)),
        "transitions": (1 - leave_probability) * np.eye(n_states) + leave_probability * jumps,
        "means": spacing * np.arange(n_states)[:, None],
        "covariances": np.ones((n_states, 1)),
    }
    values = rng.normal(spacing, 1, 1000)
    log_densities = stats.norm.logpdf(values[:, None], params["means"].T)
    expected = oracles.run_forward_backward(params, log_densities)
    model = sc.HMM.from_params(params, sc.Gaussian("diag"))
    assert model.log_likelihood(values) == pytest.approx(expected.log_likelihood, rel=1e-13)
    assert_allclose(model.predict_proba(values), expected.posterior, rtol=1e-9)
    assert len(exact_calls) == (0 if is_warm_up_valid else 2)


def test_prediction_follows_parameters_modified_in_place():
    params = {"weights": [0.5, 0.5], "means": [[0.0], [4.0]], "covariances": [[1.0], [1.0]]}
    model = sc.Mixture.from_params(params, sc.Gaussian("diag"))
    assert model.predict([[1.0]]) == [0]
    model.fitted_.params["means"][1] = 1.0
    assert model.predict([[1.0]]) == [1]


def test_merged_codes_give_the_same_fit(monkeypatch):
    rng = np.random.default_rng(0)
    level_counts = [2, 5, 1, 300, 3, 3, 4, 2, 7]
    rows = rng.integers(level_counts, size=(700, len(level_counts))).astype(np.float64)
    rows[:, [1, 5]] = np.where(rng.random((700, 2)) < 0.2, np.nan, rows[:, [1, 5]])
    rows[:, 7] = np.nan
    family = sc.Categorical([range(count) for count in level_counts])
    start = sc.Mixture(5, family, n_init=1, max_iter=0).fit(rows).params_
    estimator = sc.Mixture(5, family, init=start, **oracles.make_plain_em_settings(3))
    expected = estimator.fit(rows).params_
    monkeypatch.setattr(cost_model, "MIN_MERGED_CODE_ROWS", 0)
    calls = record_calls(monkeypatch, mixture, "run_fused_blocks")
    assert_allclose(estimator.fit(rows).probabilities_, expected["probabilities"], rtol=1e-11)
    assert {terms.codes.shape[1] for terms, *_ in calls} == {4}


@pytest.mark.parametrize("n_states", [3, 6])
def test_recomputed_tiles_give_the_same_bits_as_stored_ones(monkeypatch, n_states):
    rng = np.random.default_rng(0)
    lengths = [900, *rng.integers(1, 9, 200)]
    values = rng.normal(size=sum(lengths))
    monkeypatch.setattr(cost_model, "MAX_TILE_STEPS", 3)
    start = sc.HMM(n_states, n_init=1, max_iter=0).fit(values, lengths=lengths).params_
    estimator = sc.HMM(n_states, init=start, **oracles.make_plain_em_settings(2))
    expected = estimator.fit(values, lengths=lengths).params_
    monkeypatch.setattr(cost_model, "MAX_CACHED_STATE_STEPS", 0)
    calls = record_calls(monkeypatch, vectorized, "run_batches")
    oracles.assert_bitwise_equal(estimator.fit(values, lengths=lengths).params_, expected)
    assert {buffers.stores_tiles for _, _, _, buffers, *_ in calls} == {False}
