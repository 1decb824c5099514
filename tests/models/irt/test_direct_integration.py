"""Item response models against direct evaluation of their formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit

import softcount as sc
from softcount.models.irt import quadrature
from tests.oracles import assert_bitwise_equal

pytestmark = pytest.mark.filterwarnings("error", "ignore:no person responded 2, 3")


def make_responses(kind, person_count=400):
    rng = np.random.default_rng(0)
    latent = 1.3 * rng.normal(size=(person_count, 1)) + rng.logistic(size=(person_count, 6))
    cells = np.digitize(latent + np.linspace(-1, 1, 6), [-1, 0, 1.5] if kind == "graded" else [0])
    cells[:, 1] = np.minimum(cells[:, 1], 1)
    missing_mask = rng.random(cells.shape) < [0, 0, 0.1, 0.1, 0.1, 0.3]
    return pd.DataFrame(cells, columns=list("abcdef")).mask(missing_mask)


@pytest.fixture(scope="module", params=["rasch", "1pl", "2pl", "3pl", "graded"])
def fitted_model(request):
    return sc.ItemResponse(request.param, tol=1e-14).fit(make_responses(request.param))


def compute_response_probability(model, item, level, ability):
    slope = np.broadcast_to(model.params_.get("slopes", 1.0), 6)[item]
    intercepts = np.atleast_1d(model.intercepts_[item])[: len(model.categories_[item]) - 1]
    guessing = model.params_.get("guessing", np.zeros(6))[item]
    upper_tails = [1.0, *(guessing + (1 - guessing) * expit(slope * ability + intercepts)), 0.0]
    return upper_tails[level] - upper_tails[level + 1]


def test_predictions_equal_direct_integration(fitted_model):
    model, rows = fitted_model, make_responses(fitted_model.model)
    people = rows[rows.isna().any(axis=1)][:3]
    prior = stats.norm(0, np.sqrt(model.params_.get("ability_variance", 1.0)))
    grid = np.linspace(-12, 12, 401)

    def compute_curve(item, level):
        return np.array([compute_response_probability(model, item, level, t) for t in grid])

    actual = model.predict(people).assign(total=model.score_samples(people))
    for row, person in people.iterrows():
        curves = [compute_curve(j, int(person.iloc[j])) for j in np.flatnonzero(person.notna())]
        joint = prior.pdf(grid) * np.prod(curves, axis=0)
        mass, first, second = (integrate.trapezoid(joint * grid**k, grid) for k in range(3))
        expected = first / mass, np.sqrt(second / mass - (first / mass) ** 2), np.log(mass)
        np.testing.assert_allclose(actual.loc[row], expected, atol=1e-6)
        for j in np.flatnonzero(person.isna()):
            predictive = [joint @ compute_curve(j, k) for k in range(len(model.categories_[j]))]
            assert model.impute(people).loc[row].iloc[j] == np.argmax(predictive)


def test_information_equals_variance_of_score(fitted_model):
    model, ability, step = fitted_model, 0.7, 1e-5
    for j, levels in enumerate(model.categories_):
        lower, central, upper = (
            np.array([compute_response_probability(model, j, k, ability + shift) for k in levels])
            for shift in (-step, 0, step)
        )
        expected = (((upper - lower) / (2 * step)) ** 2 / central).sum()
        assert model.information([ability]).iloc[0, j] == pytest.approx(expected, 1e-6)
        np.testing.assert_allclose(model.item_curves([ability])["abcdef"[j]].iloc[0], central)


def test_fit_is_stationary_point_of_posterior(fitted_model):
    rows = make_responses(fitted_model.model)

    def compute_objective(name, shift):
        params = fitted_model.params_ | {name: fitted_model.params_[name] + shift}
        settings = {"items": list("abcdef"), "categories": fitted_model.categories_}
        model = sc.ItemResponse.from_params(params, fitted_model.model, **settings)
        prior = stats.beta.logpdf(params.get("guessing", 0.2), 5, 17).sum()
        return model.log_likelihood(rows) + prior

    for name, value in fitted_model.params_.items():
        shift = 1e-5 * np.random.default_rng(0).normal(size=value.shape) * (value != 0)
        assert abs(compute_objective(name, shift) - compute_objective(name, -shift)) / 2e-5 < 1e-3


def test_fit_is_bitwise_equal_for_any_thread_count(monkeypatch):
    monkeypatch.setattr(quadrature, "_TILES_PER_BLOCK", 1)  # 32 blocks
    rows = np.random.default_rng(0).integers(2, size=(30_000, 30))
    serial, parallel = (sc.ItemResponse(n_jobs=n, max_iter=1, tol=0).fit(rows) for n in (1, 3))
    assert_bitwise_equal(serial.params_, parallel.params_)
