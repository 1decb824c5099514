import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import softcount as sc

STATES = np.repeat([0, 1, 0, 1], 100)


def make_two_clusters(missing_fraction=0.0):
    rng = np.random.default_rng(0)
    X = rng.gamma(np.array([[2, 0.5], [30, 6]])[STATES], np.array([[1, 2], [0.5, 3]])[STATES])
    return np.where(rng.random(X.shape) < missing_fraction, np.nan, X)


@pytest.mark.parametrize("shape", [0.05, 1, 40, 1e5])
def test_single_component_matches_scipy_fit(shape):
    x = np.random.default_rng(0).gamma(shape, 3, 300)
    model = sc.Mixture(1, "gamma").fit(x)
    expected, _, scale = stats.gamma.fit(x, floc=0)
    assert_allclose([model.shapes_.item(), model.scales_.item()], [expected, scale], rtol=1e-7)


def test_mixture_matches_direct_maximization_with_missing_cells():
    X = make_two_clusters(missing_fraction=0.2)

    def compute_loss(vector):
        shapes, scales = np.exp(vector[1:]).reshape(2, 2, 2)
        log_densities = np.nansum(stats.gamma.logpdf(X[:, None], shapes, scale=scales), axis=2)
        return -special.logsumexp(log_densities + special.log_softmax([0, vector[0]]), axis=1).sum()

    optimum = optimize.minimize(compute_loss, np.log([1, 2, 0.5, 30, 6, 1, 2, 0.5, 3]))
    model = sc.Mixture(2, "gamma", n_init=4).fit(X)
    assert model.log_likelihood_ == pytest.approx(-optimum.fun, abs=1e-6)
    assert_allclose(model.shapes_.ravel(), np.exp(optimum.x[1:5]), rtol=1e-3)
    assert model.n_parameters_ == 9


def test_m_step_is_exact_with_either_parameter_fixed():
    x = np.random.default_rng(0).gamma(3, 2, 200)
    exponential = sc.Mixture(1, "gamma", init={"shapes": [1]}, fixed="shapes").fit(x)
    assert exponential.scales_.item() == pytest.approx(x.mean())
    for scale in (0.1, 5, 1e6):
        model = sc.Mixture(1, "gamma", init={"scales": [scale]}, fixed="scales").fit(x)
        assert special.digamma(model.shapes_.item()) == pytest.approx(np.log(x / scale).mean())


def test_hmm_fit_is_scale_equivariant(tmp_path):
    X, unit = make_two_clusters(missing_fraction=0.1), np.array([1e-9, 1e9])
    unscaled, scaled = (sc.HMM(2, "gamma", n_init=4).fit(x) for x in (X, X * unit))
    assert (unscaled.predict(X) == STATES).mean() > 0.99
    assert_allclose(scaled.scales_ / unit, unscaled.scales_, rtol=1e-4)
    sc.save(scaled, tmp_path / "model.json")
    assert sc.load(tmp_path / "model.json").score(X * unit) == scaled.score(X * unit)


@pytest.mark.parametrize("value", [0.0, -2.0])
def test_non_positive_value_error_names_cell(value):
    with pytest.raises(sc.DataError, match=r"row 1, column 'wait'.*not positive"):
        sc.Mixture(1, "gamma").fit(pd.DataFrame({"size": [1, 2, 3], "wait": [1, value, 2]}))


def test_collapsed_component_is_bounded_and_flagged():
    x = np.append(np.random.default_rng(0).gamma(2, size=100), 500.0)
    with pytest.warns(sc.FitWarning, match="component 1 is degenerate"):
        model = sc.Mixture(2, "gamma", n_init=1).fit(x)
    assert model.shapes_[1] == pytest.approx(1e8)


def test_constant_column_warns_and_preserves_labels():
    X = make_two_clusters()
    extended = np.column_stack([X, np.full(len(X), 7.0)])
    with pytest.warns(sc.FitWarning, match="column 2: constant"):
        model = sc.Mixture(2, "gamma", n_init=4).fit(extended)
    assert model.result_.converged
    assert not model.result_.degenerate
    assert_array_equal(model.predict(extended), sc.Mixture(2, "gamma", n_init=4).fit_predict(X))


def test_sample_and_impute_follow_distribution():
    params = {"weights": [1], "shapes": [[2, 3]], "scales": [[5, 7]]}
    model = sc.Mixture.from_params(params, "gamma")
    assert stats.kstest(model.sample(4000)[0][:, 1], stats.gamma(3, scale=7).cdf).pvalue > 0.01
    assert_allclose(model.impute(np.array([[1, np.nan]])), [[1, 21]])
