"""Fits of nearly dependent columns, and predictions from columns that were constant."""

import numpy as np
import pytest

import softcount as sc
from softcount.families.covariance.constraints import clip_eigenvalues

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")


def make_clusters(rng):
    return rng.standard_t(5, size=(200, 3)) + np.outer(np.arange(200) % 2, [6, 0, 0])


def assert_converged_monotonically(model):
    assert model.result_.stop_reason == "converged"
    assert np.diff(model.result_.objective[1:]).min() > -1e-8


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize("noise", [0, 1e-5, 3e-5])
def test_nearly_dependent_columns_with_missing_cells_converge(family, noise):
    rng = np.random.default_rng(0)
    X = make_clusters(rng)
    X = np.column_stack([X, X[:, 0] + X[:, 1] + noise * rng.normal(size=200)])
    X[rng.random(X.shape) < 0.2] = np.nan
    assert_converged_monotonically(sc.Mixture(2, family, n_init=2).fit(X))


@pytest.mark.parametrize("covariance", ["full", "tied", "VEV"])
def test_skewed_dependent_columns_converge_and_reload(covariance, tmp_path):
    parts = np.random.default_rng(0).lognormal(sigma=2.5, size=(200, 2))
    X = np.column_stack([parts, parts.sum(axis=1)])
    model = sc.Mixture(2, sc.Gaussian(covariance), n_init=2).fit(X)
    assert_converged_monotonically(model)
    sc.save(model, tmp_path / "model.json")
    assert sc.load(tmp_path / "model.json").log_likelihood(X) == model.log_likelihood(X)


def test_student_t_converges_if_only_outliers_violate_a_dependency():
    X = make_clusters(np.random.default_rng(0))
    X[:, 1] = 24 - X[:, 0]
    X[:2, 1] += 0.05
    assert_converged_monotonically(sc.Mixture(2, "student_t", n_init=2).fit(X))


def test_student_t_converges_on_a_point_mass_in_one_column():
    X = make_clusters(np.random.default_rng(0))
    X[:, 2] = np.where(np.arange(200) % 2, 20 + X[:, 2], 0.0)
    assert_converged_monotonically(sc.Mixture(2, "student_t", n_init=2).fit(X))


@pytest.mark.parametrize("matrix", [[[-1e-17]], [[-3.0, 2.0], [2.0, 5.0]]])
def test_grossly_indefinite_estimate_is_clipped_to_a_definite_one(matrix):
    floor = np.full(len(matrix), 1e-39)
    clipped = clip_eigenvalues(np.array(matrix), floor)
    assert (np.diag(np.linalg.cholesky(clipped)) ** 2 > 0.99 * floor).all()


@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
@pytest.mark.parametrize("rows", [[20], [20, 25, 150]])
@pytest.mark.parametrize("fill_value", [1e15, 1e20, 9.969209968386869e36])
def test_fill_value_does_not_hide_the_clusters(estimator, rows, fill_value):
    X = np.random.default_rng(0).normal(size=(200, 2)) + np.outer(np.arange(200) // 100, [6, 0])
    X[rows, 0] = fill_value
    means = np.sort(estimator(3).fit(X).means_[:, 0])
    np.testing.assert_allclose(means, [0, 6, fill_value], atol=0.3)


def make_constant_column_data():
    return np.column_stack([make_clusters(np.random.default_rng(0)), np.full(200, 0.1)])


@pytest.mark.parametrize(
    "model",
    [
        sc.Mixture(2),
        sc.Mixture(2, "student_t"),
        sc.Mixture(2, sc.Gaussian("spherical")),
        sc.Mixture(2, sc.Gaussian("diag", prior_strength=1)),
        sc.Mixture(2, sc.FactorAnalyzer(1)),
        sc.HMM(2, "gaussian"),
    ],
    ids=repr,
)
def test_new_value_of_constant_column_changes_only_the_score(model, tmp_path):
    X = make_constant_column_data()
    model.set_params(n_init=1).fit(X)
    sc.save(model, tmp_path / "model.json")
    changed = X.copy()
    changed[::3, -1] = 999
    for estimator in (model, sc.load(tmp_path / "model.json")):
        np.testing.assert_allclose(estimator.predict_proba(changed), model.predict_proba(X))
        assert estimator.log_likelihood(changed) < model.log_likelihood_ - 1e4
    assert changed[0, -1] == 999


def test_partial_fit_learns_that_a_constant_column_varies():
    X = make_constant_column_data()
    model = sc.Mixture(1, "gaussian").fit(X)
    X[:, -1] = np.linspace(1, 2, 200)
    model.partial_fit(X)
    assert model.means_[0, -1] > 0.2
    assert model.log_likelihood(X) == pytest.approx(model.log_likelihood_)
