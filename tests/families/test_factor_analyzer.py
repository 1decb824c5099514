"""The factor analyser."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from tests.conformance.family_cases import compute_factor_analyzer
from tests.oracles import load_model_reference, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")


def sample_rows(row_count, column_count):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(row_count, 2)) @ rng.normal(size=(2, column_count))
    return signal + rng.normal(size=signal.shape)


def test_fit_matches_factanal(real_data):
    reference = load_model_reference(real_data, "factor_holzinger")
    model = sc.Mixture(1, sc.FactorAnalyzer(3)).fit(pd.read_csv(real_data / "models/holzinger.csv"))
    assert model.log_likelihood_ == pytest.approx(reference["log_likelihood"], abs=1e-5)
    assert model.n_parameters_ == reference["n_parameters"]
    estimates = reference["estimates"]
    np.testing.assert_allclose(model.noise_variances_[0], estimates["psi"], atol=1e-3)
    np.testing.assert_allclose(abs(model.loadings_[0]), np.abs(estimates["loadings"]), atol=1e-3)


def test_fit_with_missing_cells_and_fixed_zeros_is_a_stationary_point():
    X, rng = sample_rows(60, 6), np.random.default_rng(1)
    X[rng.random(X.shape) < 0.05] = np.nan
    is_fixed = np.arange(12).reshape(1, 6, 2) == 1
    init = {"loadings": np.where(is_fixed, 0.0, rng.normal(size=is_fixed.shape))}
    model = sc.Mixture(1, sc.FactorAnalyzer(2), init=init, fixed={"loadings": is_fixed}).fit(X)
    assert model.loadings_[0, 0, 1] == 0
    step = np.where(is_fixed, 0.0, 1e-3 * rng.normal(size=is_fixed.shape))
    lower, centre, upper = (
        compute_factor_analyzer(
            model.params_ | {"loadings": model.loadings_ + sign * step}, X
        ).sum()
        for sign in (-1, 0, 1)
    )
    assert model.log_likelihood_ == pytest.approx(centre, 1e-10)
    assert centre > max(lower, upper)


def test_imputation_is_the_conditional_mean():
    X = sample_rows(200, 6)
    model = sc.Mixture(1, sc.FactorAnalyzer(2)).fit(X)
    covariances = model.loadings_ @ model.loadings_.mT + np.diag(model.noise_variances_[0])
    dense = sc.Mixture.from_params(
        {"weights": [1], "means": model.means_, "covariances": covariances}
    )
    X[::2, 1] = X[::3, 4] = np.nan
    np.testing.assert_allclose(model.impute(X), dense.impute(X), atol=1e-10)


def test_heywood_case_converges_to_the_boundary():
    """With a noiseless first column, the maximum is a regression of the others on that column."""
    covariance = np.array([[1, 0.8, 0.7], [0.8, 1, 0.5], [0.7, 0.5, 1]])
    noise = np.random.default_rng(0).normal(size=(200, 3))
    whitened = np.linalg.qr(noise - noise.mean(axis=0)).Q * np.sqrt(200)
    X = whitened @ np.linalg.cholesky(covariance).T
    model = sc.Mixture(1, sc.FactorAnalyzer(), max_iter=100).fit(X)
    expected = -100 * (3 * np.log(2 * np.pi * np.e) + np.log((1 - 0.8**2) * (1 - 0.7**2)))
    assert model.log_likelihood_ == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("estimator_class", [sc.Mixture, sc.HMM])
def test_batched_starts_match_separate_ones(estimator_class, monkeypatch):
    X = sample_rows(90, 5)
    X[::7, 1] = np.nan
    model = estimator_class(2, sc.FactorAnalyzer(2), n_init=3, **make_plain_em_settings(4))
    actual = model.fit(X).log_likelihood_
    monkeypatch.setattr("softcount.backends.cpu.evaluator.can_batch_runs", lambda *_: False)
    assert actual == pytest.approx(model.fit(X).log_likelihood_, 1e-10)


def test_online_fit_approaches_batch_fit():
    X = sample_rows(3000, 8)
    batch, online = (
        sc.Mixture(1, sc.FactorAnalyzer(2), algorithm=name).fit(X)
        for name in ("accelerated", "online")
    )
    assert online.score(X) == pytest.approx(batch.score(X), abs=0.01)


def test_fit_of_wide_data_makes_only_one_copy():
    X = sample_rows(400, 8000)
    estimator = sc.Mixture(1, sc.FactorAnalyzer(2), **make_plain_em_settings(1))
    estimator.fit(X[:, :10])
    tracemalloc.start()
    estimator.fit(X)
    peak_size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_size < 2 * X.nbytes


def test_too_many_factors_are_rejected():
    with pytest.raises(sc.DataError, match="n_factors=3 must be less than the number of columns"):
        sc.Mixture(1, sc.FactorAnalyzer(3)).fit(sample_rows(20, 3))


def test_bootstrap_does_not_flip_the_sign_of_a_contrast():
    """The loadings sum to 0, so the convention of a positive sum does not determine their sign."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1)) * [1, -1, 1, -1] + rng.normal(size=(300, 4))
    table = sc.bootstrap(sc.Mixture(1, sc.FactorAnalyzer()).fit(X), X, 20).table
    assert table.loc["loadings", "standard_error"].max() < 0.15


def test_plot_shows_the_loadings():
    model = sc.Mixture(1, sc.FactorAnalyzer(2)).fit(sample_rows(50, 6))
    (image,) = model.pictures()[-1].figure().axes[0].images
    variances = np.square(model.loadings_[0]).sum(axis=1) + model.noise_variances_[0]
    np.testing.assert_allclose(image.get_array(), model.loadings_[0].T / np.sqrt(variances))
