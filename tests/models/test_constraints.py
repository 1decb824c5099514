"""Fixed values and priors, against direct maximization of the objective."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit

import softcount as sc
from tests import oracles
from tests.oracles import BLOBS, GROUPS

pytestmark = pytest.mark.filterwarnings("error")

CORRELATED_ROWS = BLOBS[:60] @ [[1, 0.6], [0, 1]]
VALUES = BLOBS[20:80, 0]


def maximize_objective(objective, start):
    result = minimize(lambda x: -objective(*x), start, method="SLSQP", tol=1e-13)
    return result.x, -result.fun


def compute_mixture_log_likelihood(weight, means, variances):
    return np.log(
        stats.norm.pdf(VALUES[:, None], means, np.sqrt(variances)) @ [weight, 1 - weight]
    ).sum()


def test_fit_matches_direct_maximization_with_fixed_mean_and_weights():
    init = {"weights": [0.3, 0.7], "means": [1, 5]}
    model = sc.Mixture(2, init=init, fixed={"weights": True, "means": [True, False]}).fit(VALUES)
    optimum, max_objective = maximize_objective(
        lambda mean, *log_variances: compute_mixture_log_likelihood(
            0.3, [1, mean], np.exp(log_variances)
        ),
        [5, 0, 0],
    )
    assert_allclose(model.means_[:, 0], [1, optimum[0]], rtol=1e-5)
    assert_allclose(model.covariances_.ravel(), np.exp(optimum[1:]), rtol=1e-4)
    assert (model.log_likelihood_, model.n_parameters_) == (pytest.approx(max_objective), 3)


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_fit_matches_direct_maximization_with_fixed_covariance_entries(covariance_type):
    def compute_objective(mean, first, second):
        covariance = [[np.exp(first), 0.5], [0.5, np.exp(second)]]
        return stats.multivariate_normal.logpdf(CORRELATED_ROWS, [2, mean], covariance).sum()

    init = {"means": [2, 0], "covariances": [[1, 0.5], [0.5, 1]]}
    fixed = {"means": [True, False], "covariances": ~np.eye(2, dtype=bool)}
    model = sc.Mixture(1, sc.Gaussian(covariance_type), init=init, fixed=fixed).fit(CORRELATED_ROWS)
    optimum, max_objective = maximize_objective(compute_objective, [0.5, 1.7, 1])
    assert_allclose(model.means_[0], [2, optimum[0]], rtol=1e-4)
    assert (model.log_likelihood_, model.n_parameters_) == (pytest.approx(max_objective), 3)


def test_fit_distributes_remaining_mass_over_free_probabilities():
    settings = {"init": {"probabilities": [0.5, 0.25, 0.25]}, "fixed": {"probabilities": [1, 0, 0]}}
    model = sc.Mixture(1, **settings).fit(list("abccc"))
    assert_allclose(model.probabilities_, [[0.5, 0.125, 0.375]])
    assert model.n_parameters_ == 1


@pytest.mark.parametrize("name", ["means", "covariances", "weights"])
def test_multistart_preserves_fixed_parameter(name):
    value = {"means": [[6, 0], [0, 0]], "covariances": [np.eye(2)] * 2, "weights": [0.4, 0.6]}[name]
    model = sc.Mixture(2, init={name: value}, fixed=name).fit(BLOBS)
    assert_array_equal(model.params_[name], value)
    assert abs(oracles.compute_accuracy(model.predict(BLOBS)) - 0.5) > 0.49


def test_hmm_estimates_transitions_with_fixed_stop():
    model = sc.HMM(2, stop=True, init={"stop": [0.1, 0.2]}, fixed="stop").fit(BLOBS, labels=GROUPS)
    assert_array_equal(model.stop_, [0.1, 0.2])
    assert_allclose(
        model.transitions_, [[0.9 * 147 / 150, 0.9 * 3 / 150], [1.6 / 149, 0.8 * 147 / 149]]
    )


def test_fit_matches_direct_maximization_with_priors():
    def compute_objective(logit, *means_and_log_variances):
        weight, variances = expit(logit), np.exp(means_and_log_variances[2:])
        prior = 7 * np.log(weight * (1 - weight)) - 2 * (3 / variances + np.log(variances)).sum()
        return (
            compute_mixture_log_likelihood(weight, means_and_log_variances[:2], variances) + prior
        )

    family = sc.Gaussian(prior_strength=4, prior_covariance=3)
    model = sc.Mixture(2, family, pseudocount=7).fit(VALUES)
    optimum, max_objective = maximize_objective(compute_objective, [0, 0, 6, 0, 0])
    actual = [model.weights_[0], *model.means_[:, 0], *model.covariances_.ravel()]
    assert_allclose(actual, [expit(optimum[0]), *optimum[1:3], *np.exp(optimum[3:])], atol=1e-4)
    assert model.result_.objective[-1] == pytest.approx(max_objective + 4 * (1 + np.log(3)))
    assert model.log_likelihood_ == pytest.approx(model.log_likelihood(VALUES))


@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied", "spherical"])
def test_penalized_objective_is_monotonic(covariance_type):
    family = sc.Gaussian(covariance_type, prior_strength=20, prior_covariance=[[4, 1], [1, 3]])
    model = sc.HMM(2, family, pseudocount=2, n_init=1, **oracles.make_plain_em_settings(20)).fit(
        CORRELATED_ROWS
    )
    assert np.diff(model.result_.objective).min() > -1e-10


def test_m_step_adds_pseudocounts():
    family = sc.Categorical(["a", "b", "c"], pseudocount=0.5)
    model = sc.HMM(2, family, pseudocount=1).fit(list("aabb"), labels=[0, 0, 0, 1])
    expected = {
        "start": [2 / 3, 1 / 3],
        "transitions": [[3 / 5, 2 / 5], [1 / 2, 1 / 2]],
        "probabilities": [np.array([5, 3, 1]) / 9, np.array([1, 3, 1]) / 5],
    }
    oracles.assert_close(model.params_, expected)
    prior = np.log([expected["start"], *expected["transitions"]]).sum()
    prior += 0.5 * np.log(expected["probabilities"]).sum()
    assert model.result_.objective[-1] == pytest.approx(model.log_likelihood_ + prior)
