import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import softcount as sc

STRUCTURES = ["full", "diag", "tied", "spherical"]
pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")


def make_two_clusters(n=300, missing_fraction=0.0, seed=0, degrees_of_freedom=(3, 6)):
    rng = np.random.default_rng(seed)
    shape = [[1, 0.5, 0], [0.5, 2, 0.3], [0, 0.3, 1]]
    X = np.concatenate(
        [
            stats.multivariate_t([centre] * 3, shape, df).rvs(n // 2, random_state=rng)
            for centre, df in zip((0, 8), degrees_of_freedom, strict=True)
        ]
    )
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X


def compute_scipy_log_densities(params, matrices, X):
    logs = np.zeros((len(X), len(matrices)))
    observed = ~np.isnan(X)
    for pattern in np.unique(observed[observed.any(axis=1)], axis=0):
        rows = (observed == pattern).all(axis=1)
        for k, matrix in enumerate(matrices):
            marginal = stats.multivariate_t(
                params["means"][k, pattern],
                matrix[np.ix_(pattern, pattern)],
                params["degrees_of_freedom"][k],
            )
            logs[rows, k] = marginal.logpdf(X[np.ix_(rows, pattern)])
    return special.logsumexp(logs + np.log(params["weights"]), axis=1)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.2])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_fit_maximizes_scipy_likelihood(structure, missing_fraction):
    X = make_two_clusters(missing_fraction=missing_fraction)
    model = sc.Mixture(2, sc.StudentT(structure), n_init=2, tol=1e-13).fit(X)
    (family,) = model.families_.values()

    def compute_log_densities(params):
        matrices = family.get_covariances(params)
        if matrices.ndim == 2:
            matrices = matrices[:, :, None] * np.eye(3)
        return compute_scipy_log_densities(params, np.broadcast_to(matrices, (2, 3, 3)), X)

    assert_allclose(model.score_samples(X), compute_log_densities(model.params_), atol=1e-9)
    rng = np.random.default_rng(0)
    for name in ["means", "covariances", "degrees_of_freedom"] * 2:
        value = model.params_[name]
        step = 1e-4 * rng.normal(size=value.shape)
        if name == "covariances" and structure in ("full", "tied"):
            step = step + step.mT
        up, down = (
            compute_log_densities(model.params_ | {name: value + s}).sum() for s in (step, -step)
        )
        assert max(up, down) < model.log_likelihood_ + 1e-8


def test_single_component_matches_direct_maximization():
    x = stats.t(4, 2, 3).rvs(500, random_state=1)
    optimum = optimize.minimize(
        lambda p: -stats.t(*p).logpdf(x).sum(), [4, 2, 3], method="Nelder-Mead", tol=1e-10
    )
    model = sc.Mixture(1, "student_t").fit(x)
    actual = [model.degrees_of_freedom_[0], model.means_.item(), model.covariances_.item() ** 0.5]
    assert_allclose(actual, optimum.x, rtol=1e-3)
    assert model.log_likelihood_ == pytest.approx(-optimum.fun, abs=1e-6)
    assert model.n_parameters_ == 3


def test_degrees_of_freedom_reach_upper_bound_quickly_for_light_tails():
    x = np.random.default_rng(0).uniform(size=500)
    model = sc.Mixture(1, "student_t", algorithm="plain").fit(x)
    assert model.degrees_of_freedom_[0] == 1000
    assert model.result_.converged
    assert model.n_iter_ < 40


@pytest.mark.parametrize("seed", range(16))
def test_objective_is_monotonic_from_random_start(seed):
    rng = np.random.default_rng(seed)
    X = make_two_clusters(60, 0.2 * (seed % 3), seed, 10 ** rng.uniform(-0.2, 2, 2))
    init = {"means": rng.normal(4, 6, (2, 3)), "degrees_of_freedom": 10 ** rng.uniform(0, 3, 2)}
    family = sc.StudentT(STRUCTURES[seed % 4], prior_strength=2 * (seed % 5 == 0))
    estimator_class = sc.HMM if seed > 11 else sc.Mixture
    model = estimator_class(2, family, init=init, algorithm="plain", tol=0, max_iter=50).fit(X)
    assert model.n_iter_ == 50
    assert np.diff(model.result_.objective).min() > -1e-8


@pytest.mark.parametrize("structure", ["full", "diag"])
def test_hmm_with_identical_transition_rows_matches_mixture(structure):
    X = make_two_clusters(3000, missing_fraction=0.1)
    mixture = sc.Mixture(2, sc.StudentT(structure), n_init=1).fit(X)
    params = dict(mixture.params_)
    weights = params.pop("weights")
    chain = {"start": weights, "transitions": [weights, weights]}
    hmm = sc.HMM(2, sc.StudentT(structure), init=params | chain, fixed=list(chain)).fit(X)
    assert hmm.log_likelihood_ == pytest.approx(mixture.log_likelihood_, abs=1e-4)


def test_fit_is_scale_equivariant():
    X, unit = make_two_clusters(), np.array([1e-6, 1, 1e6])
    unscaled, scaled = (
        sc.Mixture(2, "student_t", n_init=2).fit(x) for x in (X, X * unit + 50 * unit)
    )
    assert_allclose(scaled.means_ / unit - 50, unscaled.means_, atol=1e-3)
    assert_allclose(scaled.degrees_of_freedom_, unscaled.degrees_of_freedom_, rtol=1e-3)


def test_fit_estimates_scales_of_distant_clusters():
    x = stats.t(5).rvs(600, random_state=0) + np.repeat([0, 1e7], 300)
    model = sc.Mixture(2, "student_t", n_init=4).fit(x)
    assert_allclose(model.covariances_.ravel(), 1, atol=0.3)


def test_collapsed_component_is_flagged():
    x = np.append(np.random.default_rng(0).normal(size=100), np.full(60, 0.5))
    model = sc.Mixture(2, "student_t", init={"means": [0, 0.5], "covariances": [1, 0.01]}).fit(x)
    assert model.result_.degenerate
    assert np.isfinite(model.log_likelihood_)


def test_fixed_degrees_of_freedom_survive_fit_and_save(tmp_path):
    X, name = make_two_clusters(missing_fraction=0.1), "degrees_of_freedom"
    model = sc.Mixture(2, "student_t", init={name: [0.5, 4]}, fixed=name, n_init=2).fit(X)
    assert_array_equal(model.degrees_of_freedom_, [0.5, 4])
    sc.save(model, tmp_path / "model.json")
    assert_array_equal(sc.load(tmp_path / "model.json").score_samples(X), model.score_samples(X))


def test_sample_and_impute_follow_distribution():
    params = {"weights": [1], "means": [[1, 2]], "covariances": [[[4, 1], [1, 1]]]}
    model = sc.Mixture.from_params(params | {"degrees_of_freedom": [3]}, "student_t")
    assert stats.kstest(model.sample(4000)[0][:, 0], stats.t(3, 1, 2).cdf).pvalue > 0.01
    assert_allclose(model.impute(np.array([[5, np.nan]])), [[5, 3]])
