"""Estimated zeros do not veto new data, structural zeros do, and scores stay exact."""

import json

import numpy as np
import pandas as pd
import pytest

import softcount as sc

pytestmark = pytest.mark.usefixtures("ignore_fit_warnings")

TRAINING_STATES, NEW_STATES = np.repeat([0, 1, 2], 40), np.repeat([2, 0, 2, 1], 5)
FORWARD_CHAIN = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]


def sample_levels(states):
    return np.random.default_rng(0).normal(10.0 * states)


def save_as_format_1(model, path):
    sc.save(model, path)
    document = json.loads(path.read_text())
    del document["schema"], document["structure"]["training_size"]
    path.write_text(json.dumps(document | {"version": 1}))


@pytest.fixture(params=[None, sc.save, save_as_format_1], ids=["fitted", "saved", "format_1"])
def reload_model(request, tmp_path):
    def save_and_load(model):
        if request.param is None:
            return model
        request.param(model, tmp_path / "model.json")
        return sc.load(tmp_path / "model.json")

    return save_and_load


def test_decoding_accepts_unobserved_start_and_transitions(reload_model):
    model = sc.HMM(3).fit(sample_levels(TRAINING_STATES), labels=TRAINING_STATES)
    model, values = reload_model(model), sample_levels(NEW_STATES)
    assert model.start_.tolist() == [1, 0, 0]
    np.testing.assert_allclose(model.transitions_[0], [39 / 40, 1 / 40, 0])
    assert model.log_likelihood(values) < -500
    for method in (model.predict_proba, model.filter, model.track().filter):
        assert method(values).argmax(axis=1).tolist() == NEW_STATES.tolist()
    assert model.predict(values).tolist() == NEW_STATES.tolist()
    assert model.sample_paths(values)[:, 0].tolist() == NEW_STATES.tolist()
    assert model.impute(np.array([np.nan, 20, 20])).ravel()[0] > 15


def test_initial_zeros_remain_impossible(reload_model):
    init = {"start": [1, 0, 0], "transitions": FORWARD_CHAIN}
    model = reload_model(sc.HMM(3, init=init, n_init=2).fit(sample_levels(TRAINING_STATES)))
    path = model.predict(sample_levels(NEW_STATES))
    assert path[0] == 0
    assert set(np.diff(path)) <= {0, 1}


def test_from_params_zeros_remain_impossible(reload_model):
    model = sc.Mixture.from_params(
        {"weights": [0.5, 0.5], "probabilities": [np.eye(2)[[k, k]] for k in (0, 1)]}
    )
    with pytest.raises(sc.DataError, match="row 0"):
        reload_model(model).predict(np.array([[0, 1]]))


@pytest.mark.parametrize("family", ["categorical", "poisson", sc.Binomial(1)])
def test_mixture_classifies_row_with_unobserved_combination(reload_model, family):
    rows = np.repeat([[1, 1, 1, 0, 0], [0, 0, 0, 1, 1]], 20, axis=0)
    model = reload_model(sc.Mixture(2, family).fit(rows, labels=rows[:, -1]))
    new_row = np.array([[1, 1, 1, 1, 0]])
    assert model.predict(new_row).tolist() == [0]
    assert model.log_likelihood(new_row) < -1e200
    assert np.isfinite(model.partial_fit(new_row).log_likelihood_)


def test_fixed_zero_rate_remains_impossible():
    init = {"rates": [[0.0], [3.0]]}
    model = sc.Mixture(2, "poisson", init=init).fit([0, 0, 0, 0, 2, 3, 4])
    assert model.predict_proba([1])[0, 0] == 0


def test_segmenter_accepts_unobserved_combination():
    image = np.repeat([0, 1], 32).reshape(8, 8, 1).repeat(3, axis=2)
    model = sc.Segmenter(2, sc.Binomial(1), n_init=2).fit(image)
    image[0, 0, 0] = 1
    np.testing.assert_array_equal(model.predict(image), model.labels_)


@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
def test_unseen_category_scores_below_every_known_category(estimator):
    rng = np.random.default_rng(0)
    colours = rng.choice(["red", "green", "blue"], 200, p=[0.6, 0.35, 0.05])
    model = estimator(2, n_init=2).fit(pd.DataFrame({"x": rng.normal(size=200), "c": colours}))
    values = ["red", "green", "blue", "pink", None]
    rows = [pd.DataFrame({"x": [0.0], "c": [value]}) for value in values]
    *known, unseen, missing = (model.log_likelihood(row) for row in rows)
    assert -np.inf < unseen < min(known) <= max(known) < missing
    assert np.asarray(model.score_samples(rows[3])).item() == pytest.approx(unseen)
    np.testing.assert_array_equal(model.predict_proba(rows[3]), model.predict_proba(rows[4]))


def test_held_out_score_is_finite_with_rare_combination():
    rows = np.repeat([[0, 0, 0], [1, 1, 1], [0, 1, 2]], [30, 30, 1], axis=0)
    selection = sc.select(sc.Mixture(n_init=2), rows, [1, 2], "heldout")
    assert np.isfinite(selection.table["heldout"]).all()
    assert selection.best.n_components == 2


def test_prediction_follows_parameters_that_are_modified_in_place():
    X = np.random.default_rng(0).normal(size=(100, 1)) + 10 * (np.arange(100) % 2)[:, None]
    model = sc.Mixture(2, "gaussian", n_init=1).fit(X)
    components = model.predict(X)
    model.means_[:] = model.means_[::-1].copy()
    assert (model.predict(X) == 1 - components).all()
