"""`components_per_state`, against enumeration and hmmlearn."""

import numpy as np
import pytest
from scipy import stats

import softcount as sc
from softcount.backends.cpu.markov import mixture_states
from softcount.backends.cpu.stacked.e_step import StackedEStep
from tests import oracles

PARAMS = {
    "start": np.array([0.3, 0.7]),
    "transitions": np.array([[0.9, 0.1], [0.2, 0.8]]),
    "component_weights": np.array([[0.6, 0.4], [0.3, 0.7]]),
    "means": np.array([[0.0], [8.0], [4.0], [12.0]]),
    "covariances": np.array([[1.0], [0.5], [0.8], [1.2]]),
}
FAMILY = sc.Gaussian("diag")


def test_inference_matches_enumeration_of_states():
    params = PARAMS | {"means": PARAMS["means"] / 8}
    model, values = sc.HMM.from_params(params, FAMILY), np.array([0.1, 2.0, 0.7, -1.0, 1.4, 0.5])
    densities = stats.norm.pdf(values, params["means"], np.sqrt(params["covariances"]))
    emissions = np.einsum("km,kmt->tk", params["component_weights"], densities.reshape(2, 2, -1))
    expected, _ = oracles.enumerate_paths(params, np.log(emissions))
    assert (model.n_states, model.components_per_state) == (2, 2)
    assert model.log_likelihood(values) == pytest.approx(expected.log_likelihood)
    assert model.viterbi(values)[1] == pytest.approx(expected.best_path_log_probability)
    np.testing.assert_allclose(model.predict_proba(values), expected.posterior)
    np.testing.assert_allclose(model.forward_backward(values).posterior, expected.posterior)
    next_states = expected.posterior[-1] @ params["transitions"]
    np.testing.assert_allclose(model.forecast(values).states[0], next_states)
    np.testing.assert_allclose(model.filter(values)[-1], expected.posterior[-1])


def test_iteration_matches_hmmlearn():
    hmm = pytest.importorskip("hmmlearn.hmm")
    values, _ = sc.HMM.from_params(PARAMS, FAMILY).sample(500)
    # hmmlearn centres each covariance on the previous mean, so its covariances are not compared.
    peer = hmm.GMMHMM(2, 2, n_iter=1, init_params="")
    peer.startprob_, peer.transmat_ = PARAMS["start"], PARAMS["transitions"]
    peer.weights_ = PARAMS["component_weights"]
    peer.means_, peer.covars_ = (PARAMS[name].reshape(2, 2, 1) for name in ("means", "covariances"))
    log_probability, path = peer.decode(values)
    actual_path, actual_log_probability = sc.HMM.from_params(PARAMS, FAMILY).viterbi(values)
    np.testing.assert_array_equal(actual_path, path)
    assert actual_log_probability == pytest.approx(log_probability)
    settings = {"components_per_state": 2, "init": PARAMS, **oracles.make_plain_em_settings(1)}
    model = sc.HMM(2, FAMILY, **settings).fit(values)
    peer.fit(values)
    np.testing.assert_allclose(model.transitions_, peer.transmat_)
    np.testing.assert_allclose(model.component_weights_, peer.weights_)
    np.testing.assert_allclose(model.means_.ravel(), peer.means_.ravel())


@pytest.mark.parametrize("has_labels", [False, True])
def test_default_fit_separates_interleaved_states(has_labels):
    values, states = sc.HMM.from_params(PARAMS, FAMILY).sample(1000)
    labels = np.where(np.arange(1000) % 10, np.nan, states) if has_labels else None
    model = sc.HMM(2, FAMILY, components_per_state=2, n_init=6).fit(values, labels=labels)
    assert (model.predict(values) == states).mean() > 0.97
    np.testing.assert_allclose(model.means_, PARAMS["means"], atol=0.3)
    np.testing.assert_allclose(model.component_weights_, PARAMS["component_weights"], atol=0.08)
    assert model.summary().tables["transitions"].shape == (2, 2)
    assert model.pictures(values)


@pytest.mark.parametrize("row_count", [40, 6000])
def test_state_level_e_step_matches_the_chain_of_components(monkeypatch, row_count):
    values, states = sc.HMM.from_params(PARAMS, FAMILY).sample(row_count)
    labels = np.where(np.arange(row_count) % 10, np.nan, states)
    init = PARAMS | {"transitions": 0.9 * PARAMS["transitions"]}
    settings = {"components_per_state": 2, "init": init, **oracles.make_plain_em_settings(2)}
    model = sc.HMM(2, FAMILY, stop=True, **settings)
    monkeypatch.setattr(StackedEStep, "from_data", lambda *_: None)
    expected = model.fit(values, labels=labels).params_
    monkeypatch.setattr(mixture_states, "_MIN_COMPONENT_COUNT", 0)
    monkeypatch.setattr(mixture_states, "_MIN_COMPONENT_COUNT_OF_SHORT_DATA", 0)
    oracles.assert_close(model.fit(values, labels=labels).params_, expected)


def test_decoding_uses_fitted_component_count():
    X = np.repeat([0.0, 9.0], 30) + np.random.default_rng(0).normal(size=60)
    model = sc.HMM(2, "gaussian").fit(X).set_params(components_per_state=3)
    assert model.predict(X).tolist() == [0] * 30 + [1] * 30
