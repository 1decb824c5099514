"""Fit statistics, identifiability, the likelihood-ratio test and pseudo-residuals.

The values of poLCA and mirt are what R printed, with tolerances of 1e-14 and 1e-8 or less.
"""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import softcount as sc
from softcount.report.residuals import compute_autocorrelations

pytestmark = pytest.mark.usefixtures("ignore_fit_warnings")


def sample_items(item_count, row_count=500):
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.1, 0.9, (4, item_count))[rng.integers(4, size=row_count)]
    return (rng.random(rates.shape) < rates).astype(int)


def test_latent_class_statistics_match_polca(real_data):
    data = pd.read_csv(real_data / "classic" / "carcinoma.csv")
    model = sc.Mixture(3, "categorical").fit(data)
    result = sc.compute_fit_statistics(model, data)
    actual = [result.g_squared, result.chi_squared, result.bic, result.icl]
    assert_allclose(actual, [15.2617123, 20.5033561, 697.1357039, model.icl(data)], rtol=1e-4)
    assert result.degrees_of_freedom == 127 - 23
    joint = model.weights_ * model.probabilities_[:, range(7), data - 1].prod(axis=2).T
    posteriors = joint / joint.sum(axis=1, keepdims=True)
    assert result.entropy == pytest.approx(1 - stats.entropy(posteriors.T, base=3).mean())
    expected = pd.DataFrame(posteriors).groupby(posteriors.argmax(axis=1)).mean()
    assert_allclose(result.classification_table, expected, atol=1e-8)
    assert "Bivariate residuals" in str(result)


def test_bivariate_residuals_of_one_class_are_tests_of_independence():
    X = sample_items(3) + sample_items(4)[:, :3] * [1, 0, 1]
    table = sc.compute_fit_statistics(sc.Mixture(1, "categorical").fit(X), X).bivariate_residuals
    for first, second in itertools.combinations(range(3), 2):
        expected = stats.chi2_contingency(pd.crosstab(X[:, first], X[:, second]), correction=False)
        actual = table.loc[(first, second), ["chi_squared", "df"]]
        assert_allclose(actual, [expected.statistic, expected.dof], rtol=1e-6)


def test_item_response_statistics_match_mirt(real_data):
    data = pd.read_csv(real_data / "models" / "lsat7.csv")
    result = sc.compute_fit_statistics(sc.ItemResponse("2pl").fit(data), data)
    actual = [result.g_squared, result.degrees_of_freedom, result.adjusted_bic]
    assert_allclose(actual, [31.7005408, 21, 5354.92722], rtol=1e-6)
    expected = [4.750540, 14.453453, 1.272660, 5.236482, 0.940942]
    assert_allclose(result.item_fit["s_chi_squared"], expected, rtol=1e-4)
    assert (result.item_fit["df"] == 2).all()
    assert_allclose(result.bivariate_residuals["chi_squared"][:3], [0.451, 0.856, 2.578], atol=1e-3)


def test_polytomous_item_fit_matches_mirt(real_data):
    data = pd.read_csv(real_data / "classic" / "science.csv")
    result = sc.compute_fit_statistics(sc.ItemResponse("graded").fit(data), data)
    assert_allclose([result.g_squared, result.degrees_of_freedom], [213.560771, 239], rtol=1e-6)
    assert "response patterns is sparse" in str(result.summary())
    actual = result.item_fit.loc[["Future", "Benefit"], ["s_chi_squared", "df"]]
    assert_allclose(actual, [[7.554197, 8], [9.925387, 11]], rtol=1e-4)


def test_item_fit_pools_sparse_scores_response_by_response(real_data):
    # The counts of mirt's itemfit(return.tables=TRUE) before pooling. mirt then adds response 0 of
    # the scores 1 to 3 to the responses 0 and 1 of the score 4, and has one cell fewer.
    observed = [1, 7, 7, 1, 8, 23, 7, 50, 1, 4, 61, 5, 4, 74, 13, 56, 56]
    expected = [1.6269, 5.6245, 7.7485, 1.0261, 6.9225, 24.0515, 8.9791, 46.0602, 2.9607, 6.0607]
    expected += [57.5997, 6.3396, 3.1425, 73.3931, 14.4644, 60.4135, 51.5865]
    data = pd.read_csv(real_data / "classic" / "science.csv")
    table = sc.compute_fit_statistics(sc.ItemResponse("graded").fit(data), data).item_fit
    statistic = np.sum(np.subtract(observed, expected) ** 2 / expected)
    assert_allclose(table.loc["Comfort", ["s_chi_squared", "df"]], [statistic, 17 - 6 - 4], 1e-3)


def test_latent_class_regression_matches_polca_and_has_a_ratio_test(real_data):
    data = pd.read_csv(real_data / "models" / "cheating.csv").dropna()
    model = sc.Mixture(2, weights_formula="~ GPA", n_init=3).fit(data)
    result = sc.compute_fit_statistics(model, data)
    actual = [result.g_squared, result.chi_squared, result.bic, result.degrees_of_freedom]
    assert_allclose(actual, [8.356538, 8.641723, 916.802495, 5], rtol=1e-4)
    null = sc.Mixture(2, n_init=3).fit(data.drop(columns="GPA"))
    test = sc.compare_models(null, model, data, n=39)
    assert test.p_value == 1 / 40
    assert 0.5 < test.samples.mean() < 2.5  # The covariate has one coefficient.


@pytest.mark.parametrize("is_mixed", [False, True])
def test_likelihood_ratio_of_a_covariate_has_a_chi_squared_distribution(is_mixed):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(120, 3)), columns=list("xyz"))
    frame["g"] = np.arange(120) % 12
    null, alternative = (
        sc.VarianceComponents("ml", fixed_effects=f"~ {terms}").fit(frame, "y", groups="g")
        if is_mixed
        else sc.Mixture(1, sc.Regression(f"y ~ {terms}")).fit(frame)
        for terms in ("x", "x + z")
    )
    result = sc.compare_models(null, alternative, frame, n=49)
    assert stats.kstest(result.samples, stats.chi2(1).cdf).pvalue > 0.01


def test_restricted_likelihoods_of_other_fixed_effects_are_refused():
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 2)), columns=list("xy"))
    frame["g"] = np.arange(60) % 6
    models = [sc.VarianceComponents().fit(frame[list(n)], "y", groups="g") for n in ("yg", "xyg")]
    with pytest.raises(sc.DataError, match="same fixed effects"):
        sc.compare_models(*models, frame)


@pytest.mark.parametrize(
    ("item_count", "class_count", "is_identified"),
    [(4, 4, False), (4, 3, False), (4, 2, True), (3, 2, True), (2, 2, False), (5, 5, True)],
)
def test_fit_reports_an_unidentified_model(item_count, class_count, is_identified):
    model = sc.Mixture(class_count, "categorical", n_init=1, max_iter=3)
    notes = model.fit(sample_items(item_count)).result_.notes
    assert any("not identified" in note for note in notes) != is_identified


def test_unidentified_model_has_no_standard_errors():
    X = sample_items(4)
    errors = sc.compute_standard_errors(sc.Mixture(4, "categorical", n_init=2).fit(X), X)
    assert not errors.is_identified
    assert errors.table["standard_error"].isna().all()


def test_likelihood_ratio_test_detects_a_second_component():
    rng = np.random.default_rng(0)
    X = np.concatenate([rng.normal(0, 1, 100), rng.normal(4, 1, 60)])
    null, alternative = (sc.Mixture(size, "gaussian").fit(X) for size in (1, 2))
    result = sc.compare_models(null, alternative, X, n=49)
    expected = 2 * (alternative.log_likelihood_ - null.log_likelihood_)
    assert_allclose([result.statistic, result.refit_statistic], expected, rtol=1e-3)
    assert result.p_value == 1 / 50
    with pytest.raises(sc.DataError, match="smaller model first"):
        sc.compare_models(alternative, null, X)


def test_regular_likelihood_ratio_has_a_chi_squared_distribution():
    X = np.random.default_rng(0).normal(size=(200, 3))
    null, alternative = (sc.Mixture(1, sc.Gaussian(name)) for name in ("diag", "full"))
    result = sc.compare_models(null, alternative, X)
    assert stats.kstest(result.samples, stats.chi2(3).cdf).pvalue > 0.01
    assert result.p_value == pytest.approx(stats.chi2(3).sf(result.statistic), abs=0.1)


def test_likelihood_ratio_test_of_item_response_models():
    truth = {"slopes": [0.2, 0.4, 2.5, 2.5, 1.0], "intercepts": np.zeros(5)}
    X, _ = sc.ItemResponse.from_params(truth).sample(500, random_state=0)
    result = sc.compare_models(sc.ItemResponse("1pl"), sc.ItemResponse("2pl"), X, n=9)
    assert result.p_value == 0.1


@pytest.mark.parametrize(
    ("family", "params"),
    [
        ("gaussian", {"means": [[0.0], [3.0]], "covariances": [[[1.0]], [[0.2]]]}),
        ("poisson", {"rates": [[0.5], [6.0]]}),
        ("gamma", {"shapes": [[2.0], [9.0]], "scales": [[1.0], [2.0]]}),
        ("negative_binomial", {"means": [[0.5], [6.0]], "shapes": [[1.0], [3.0]]}),
        (sc.ZeroInflated(), {"rates": [[1.0], [6.0]], "zero_probabilities": [[0.5], [0.2]]}),
        ("von_mises", {"means": [[0.0], [3.0]], "concentrations": [[8.0], [1.0]]}),
        (
            sc.Categorical(order=1),
            {"probabilities": [[[0.9, 0.1], [0.3, 0.7]], [[0.1, 0.9], [0.8, 0.2]]]},
        ),
        (sc.Binomial(4), {"probabilities": [[0.2], [0.9]]}),
        ("categorical", {"probabilities": [[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]]}),
    ],
)
def test_residuals_of_the_true_hmm_are_independent_and_normal(family, params):
    chain = {"start": [0.5, 0.5], "transitions": [[0.95, 0.05], [0.1, 0.9]]}
    model = sc.HMM.from_params(chain | params, family)
    X = model.sample(30_000, random_state=1)[0]
    residuals = np.ravel(model.compute_residuals(X))
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert np.abs(compute_autocorrelations(residuals, np.array([30_000]))).max() < 0.025


@pytest.mark.parametrize(
    ("settings", "params"),
    [
        (
            {"durations": "poisson"},
            {"transitions": 1 - np.eye(2), "dwell_means": [3.0, 9.0], "rates": [[1.0], [5.0]]},
        ),
        (
            {"components_per_state": 2},
            {
                "transitions": [[0.9, 0.1], [0.2, 0.8]],
                "component_weights": [[0.3, 0.7], [0.5, 0.5]],
                "rates": [[1.0], [5.0], [9.0], [20.0]],
            },
        ),
    ],
)
def test_residuals_of_hmm_variants_are_independent_and_normal(settings, params):
    model = sc.HMM.from_params({"start": [0.5, 0.5]} | params, "poisson", **settings)
    residuals = np.ravel(model.compute_residuals(model.sample(30_000, random_state=1)[0]))
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert np.abs(compute_autocorrelations(residuals, np.array([30_000]))).max() < 0.025


def test_residuals_of_a_mixed_model_are_standardized_by_the_total_variance():
    params = {"coefficients": [1.0, 2.0], "group_variance": 3.0, "residual_variance": 1.0}
    model = sc.VarianceComponents.from_params(params)
    residuals = model.compute_residuals([[0.0], [1.0], [2.0]], y=[3, 0, np.nan], groups=[0, 0, 1])
    assert_allclose(residuals, [[1], [-1.5], [np.nan]])


def test_select_chooses_the_number_of_nonterminals():
    sentences = [["a", "b"], ["b", "b", "a"]] * 20
    estimator = sc.PCFG(n_preterminals=2, n_init=2)
    assert sc.select(estimator, sentences, [1, 2]).table["log_likelihood"].is_monotonic_increasing


def test_residuals_keep_the_index_missing_cells_and_far_tails():
    model = sc.Mixture(1, "gaussian").fit(pd.DataFrame({"x": [-1.0, 1.0]}))
    frame = pd.DataFrame({"x": [0.5, np.nan, 20.0, -20.0]}, index=list("abcd"))
    pd.testing.assert_frame_equal(model.compute_residuals(frame), frame, rtol=1e-4)


def test_state_space_residuals_are_white_and_reach_the_report(tmp_path):
    rng = np.random.default_rng(0)
    rows = np.convolve(rng.normal(size=2000), 0.9 ** np.arange(60), "valid")[:, None] * [1, 3]
    rows += rng.normal(size=rows.shape)
    rows[5, 1] = np.nan
    model = sc.StateSpace(1).fit(rows)
    residuals = model.compute_residuals(rows)
    assert (np.isnan(residuals) == np.isnan(rows)).all()
    assert_allclose(np.nanstd(residuals, axis=0), 1, atol=0.05)
    assert np.abs(compute_autocorrelations(residuals[:, 0], np.array([len(rows)]))).max() < 0.08
    sc.write_report(model, rows, tmp_path / "report.html")
    assert "Autocorrelation of residuals" in (tmp_path / "report.html").read_text()


def test_unidentified_model_does_not_win_a_selection():
    patterns = np.array(list(itertools.product([0, 1], repeat=4)))
    counts = np.random.default_rng(0).integers(10, 2000, 16)
    estimator = sc.Mixture(family="categorical", n_init=3)
    table = sc.select(estimator, patterns, [1, 2, 4], sample_weight=counts).table
    assert table["bic"].idxmin() == 4
    assert table["identified"].tolist() == [True, True, False]
    assert table["best"].idxmax() == 2
    assert table["smallest_class"][1] == 1
    assert 0 < table["entropy"][2] < 1


def test_select_chooses_the_number_of_abilities():
    truth = {"slopes": np.full(6, 1.5), "intercepts": np.zeros(6)}
    X, _ = sc.ItemResponse.from_params(truth).sample(300, random_state=0)
    table = sc.select(sc.ItemResponse(), X, [1, 2, 5]).table
    assert table["best"].idxmax() == 1
    assert "limit" in table["problem"][5]


@pytest.mark.parametrize(
    "family", ["gaussian", "poisson", "negative_binomial", "gamma", "binomial", "inflated"]
)
def test_residuals_of_a_regression_are_normal(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = {
        "gaussian": rng.normal(x, 2),
        "poisson": rng.poisson(np.exp(x)),
        "negative_binomial": rng.negative_binomial(2, 2 / (2 + np.exp(x))),
        "inflated": rng.poisson(np.exp(1 + x)) * (rng.logistic(size=2000) > x),
        "gamma": rng.gamma(3, np.exp(x)),
        "binomial": rng.binomial(5, 1 / (1 + np.exp(-x))),
    }[family]
    frame = pd.DataFrame({"x": x, "y": y})
    frame.loc[7, "x"] = np.nan
    regression = sc.Regression("y ~ x", "poisson", zero_inflation="~ x")
    if family != "inflated":
        regression = sc.Regression("y ~ x", family, trials=5 if family == "binomial" else None)
    residuals = sc.Mixture(1, regression).fit(frame).compute_residuals(frame)["y"]
    assert residuals.isna().equals(frame["x"].isna())
    assert stats.kstest(residuals.dropna(), "norm").pvalue > 0.01


def test_report_of_latent_classes_has_bivariate_residuals_instead_of_a_quantile_plot(tmp_path):
    X = sample_items(4)
    sc.write_report(sc.Mixture(1, "categorical").fit(X), X, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Bivariate residuals" in page
    assert "Q-Q" not in page
