"""From the same start, ten unregularized EM iterations match scikit-learn and hmmlearn."""

import numpy as np
import pytest
from hmmlearn import hmm
from sklearn.mixture import GaussianMixture

import softcount as sc
from tests.oracles import assert_close, make_plain_em_settings

STRUCTURES = ["full", "diag", "tied", "spherical"]
CHAIN = {"start": np.array([0.5, 0.3, 0.2]), "transitions": np.eye(3) * 0.7 + 0.1}
TEN_ITERATIONS = {"n_iter": 10, "tol": -np.inf, "init_params": ""}
LENGTHS = {"short": [90], "long": [4000], "ragged": np.arange(1, 60)}


def sample_states(n_rows):
    return np.cumsum(np.random.default_rng(0).random(n_rows) < 0.15) % 3


def make_gaussian_problem(structure, n_rows, n_columns):
    rng, eye = np.random.default_rng(1), np.eye(n_columns)
    means = rng.normal(size=(3, n_columns))
    rows = 2 * means[sample_states(n_rows)] + rng.normal(size=(n_rows, n_columns)) @ (eye + 0.2)
    shapes = {"full": [eye] * 3, "diag": np.ones_like(means), "tied": eye, "spherical": np.ones(3)}
    return rows, {"means": means, "covariances": np.array(shapes[structure])}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_columns", [1, 3, 9, 33])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_gaussian_mixture_matches_scikit_learn(structure, n_columns):
    rows, init = make_gaussian_problem(structure, 1501, n_columns)
    init["weights"] = CHAIN["start"]
    model = sc.Mixture(3, sc.Gaussian(structure), init=init, **make_plain_em_settings(10)).fit(rows)
    reference = GaussianMixture(3, covariance_type=structure, reg_covar=0, tol=0, max_iter=10)
    reference.set_params(
        init_params="random", weights_init=init["weights"], means_init=init["means"]
    )
    reference.set_params(precisions_init=init["covariances"]).fit(
        rows
    )  # An identity is its inverse.
    assert_close(model.params_, {name: getattr(reference, f"{name}_") for name in init})
    for method in ("score_samples", "predict", "predict_proba", "score", "bic", "aic"):
        actual, expected = getattr(model, method)(rows), getattr(reference, method)(rows)
        np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-10, err_msg=method)


def assert_hmm_matches_reference(family, reference, names, init, rows, lengths):
    """`names` maps each parameter of `family` to its attribute in hmmlearn."""
    names, init = {"start": "startprob_", "transitions": "transmat_"} | names, CHAIN | init
    model = sc.HMM(3, family, init=init, **make_plain_em_settings(10)).fit(rows, lengths=lengths)
    for name, attribute in names.items():
        setattr(reference, attribute, init[name].copy())
    reference.fit(rows, lengths)
    expected = {name: getattr(reference, attribute) for name, attribute in names.items()}
    if "covariances" in init:  # The public attribute is always full matrices.
        expected["covariances"] = (
            reference._covars_[:, 0] if family.covariance == "spherical" else reference._covars_
        )
    assert_close(model.params_, expected)
    assert model.log_likelihood_ == pytest.approx(reference.score(rows, lengths), 1e-10)
    np.testing.assert_array_equal(
        model.predict(rows, lengths=lengths), reference.predict(rows, lengths)
    )


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
class TestHmmMatchesHmmlearn:
    @pytest.mark.parametrize("structure", STRUCTURES)
    def test_gaussian_fit_matches(self, structure, lengths):
        rows, init = make_gaussian_problem(structure, sum(lengths), 2)
        reference = hmm.GaussianHMM(
            3, structure, min_covar=0, covars_prior=0, covars_weight=0, **TEN_ITERATIONS
        )
        reference.n_features = 2
        names = {"means": "means_", "covariances": "covars_"}
        assert_hmm_matches_reference(sc.Gaussian(structure), reference, names, init, rows, lengths)

    def test_categorical_fit_matches(self, lengths):
        rng = np.random.default_rng(1)
        rows = (sample_states(sum(lengths)) + rng.integers(3, size=sum(lengths)))[:, None]
        init = {"probabilities": rng.dirichlet(np.full(5, 3), 3)}
        names = {"probabilities": "emissionprob_"}
        assert_hmm_matches_reference(
            sc.Categorical(), hmm.CategoricalHMM(3, **TEN_ITERATIONS), names, init, rows, lengths
        )

    def test_poisson_fit_matches(self, lengths):
        rows = np.random.default_rng(1).poisson([1, 4] + 3 * sample_states(sum(lengths))[:, None])
        init = {"rates": np.array([[1.0, 2], [3, 6], [9, 8]])}
        assert_hmm_matches_reference(
            sc.Poisson(),
            hmm.PoissonHMM(3, **TEN_ITERATIONS),
            {"rates": "lambdas_"},
            init,
            rows,
            lengths,
        )

    def test_binomial_fit_matches(self, lengths):
        successes = np.random.default_rng(1).binomial(8, 0.2 + 0.3 * sample_states(sum(lengths)))
        probabilities = np.array([0.3, 0.4, 0.6])
        model = sc.HMM(
            3,
            sc.Binomial(8),
            init=CHAIN | {"probabilities": probabilities},
            **make_plain_em_settings(10),
        )
        reference = hmm.MultinomialHMM(3, n_trials=8, **TEN_ITERATIONS)
        reference.startprob_, reference.transmat_ = CHAIN.values()
        reference.emissionprob_ = np.column_stack([probabilities, 1 - probabilities])
        reference.fit(np.column_stack([successes, 8 - successes]), lengths)
        expected = {
            "transitions": reference.transmat_,
            "probabilities": reference.emissionprob_[:, :1],
        }
        assert_close(model.fit(successes, lengths=lengths).params_, expected)
