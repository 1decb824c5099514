"""Numeric inputs for which default fits often return invalid_value results without an error."""

import numpy as np
import pytest
from scipy import stats

import softcount as sc
from tests.oracles import BLOBS, GROUPS, assert_close, compute_accuracy

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=[sc.Mixture, sc.HMM])
def estimator(request):
    return request.param


def test_fit_finds_groups_in_same_order_for_every_seed(estimator):
    models = [estimator(2, n_init=1, random_state=seed).fit(BLOBS) for seed in range(30)]
    models += [estimator(2, random_state=seed).fit(BLOBS) for seed in range(3)]
    assert min(compute_accuracy(model.predict(BLOBS)) for model in models) > 0.99


@pytest.mark.parametrize("structure", ["full", "diag", "tied"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), ([1e-4, 1e4], 0), (1, 1e9)])
def test_fit_is_scale_equivariant(estimator, structure, scale, offset):
    scale, model = np.ones(2) * scale, estimator(2, sc.Gaussian(structure), n_init=4)
    labels, expected = model.fit_predict(BLOBS), model.params_
    np.testing.assert_array_equal(model.fit_predict(BLOBS * scale + offset), labels)
    squares = scale**2 if structure == "diag" else np.outer(scale, scale)
    actual = {"means": (model.means_ - offset) / scale, "covariances": model.covariances_ / squares}
    assert_close(expected, actual, atol=1e-4)


def test_fit_is_accurate_for_float32_with_large_offset(estimator):
    model = estimator(1, "gaussian").fit(np.float32([0, 1, 2, 3]) + np.float32(1e4))
    assert model.covariances_.item() == pytest.approx(1.25, 1e-12)


@pytest.mark.parametrize("structure", ["full", "diag", "tied", "spherical"])
def test_fit_is_accurate_for_widely_separated_groups(structure):
    values = BLOBS[:, 1] + 1e7 * GROUPS
    model = sc.Mixture(2, sc.Gaussian(structure)).fit(values)
    groups = np.array([values[GROUPS == 0], values[GROUPS == 1]])
    variances = (
        groups.var(axis=1).mean(keepdims=True) if structure == "tied" else groups.var(axis=1)
    )
    np.testing.assert_allclose(model.covariances_.ravel(), variances, rtol=1e-7)
    exact = stats.norm.logpdf(groups.T, groups.mean(axis=1), np.sqrt(variances)) + np.log(0.5)
    assert model.log_likelihood_ == pytest.approx(exact.sum(), abs=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("extra_column", "message"),
    [(np.full(300, 7.0), "column 2: constant"), (BLOBS.sum(axis=1), "column 0, 1, 2: linearly")],
    ids=["constant", "sum"],
)
def test_redundant_column_does_not_change_labels(estimator, extra_column, message, scale):
    with pytest.warns(sc.FitWarning, match=message):
        labels = estimator(2).fit_predict(np.column_stack([BLOBS, extra_column]) * scale)
    np.testing.assert_array_equal(labels, estimator(2, n_init=1).fit_predict(BLOBS))


@pytest.mark.parametrize("observed_count", [1, 150, 290])
def test_fit_converges_with_incomplete_constant_column(observed_count):
    extra_column = np.where(np.arange(300) < observed_count, 1.5, np.nan)
    with pytest.warns(sc.FitWarning):
        model = sc.Mixture(2, n_init=2).fit(rows := np.column_stack([BLOBS, extra_column]))
    assert model.result_.converged
    assert compute_accuracy(model.predict(rows)) > 0.99


@pytest.mark.usefixtures("ignore_fit_warnings")
def test_fit_flags_collapsed_component_on_tied_values():
    values = np.round(np.random.default_rng(0).normal(size=300) + 4 * GROUPS)
    models = [sc.Mixture(k).fit(values) for k in range(1, 9)]
    valid_models = [model for model in models if not model.result_.degenerate]
    assert min(valid_models, key=sc.Mixture.bic).n_components == 2
    assert min(model.covariances_.min() for model in valid_models) > 1e-3


def test_fit_reports_component_collapsed_onto_outlier(estimator):
    rows = BLOBS.copy()
    rows[17, 0] = 1e6
    with pytest.warns(sc.FitWarning, match=r"2 is degenerate.*one row \(row 17\)"):
        assert compute_accuracy(estimator(3).fit_predict(rows)) > 0.98


@pytest.mark.parametrize("structure", ["full", "diag", "tied", "spherical"])
def test_fit_reports_rows_of_outlier_dominated_component(estimator, structure):
    rows = BLOBS.copy()
    rows[[17, 200], 0] = 1e4, -2e4
    with pytest.warns(
        sc.FitWarning, match="dominated by outliers.*comes from row (17; row 200|200; row 17)"
    ):
        assert estimator(1, sc.Gaussian(structure)).fit(rows).result_.degenerate


def test_fit_accepts_component_with_large_true_variance(estimator):
    model = estimator(2).fit(BLOBS[:, 1] * np.where(GROUPS, 1000, 1))
    assert sorted(model.covariances_.ravel()) == pytest.approx([1, 1e6], rel=0.3)


@pytest.mark.parametrize("values", [[1.0, 2.0, 3.0] * 20, [1.0, 2.0, 3.0]])
def test_fit_rejects_more_components_than_distinct_rows(estimator, values):
    with pytest.raises(sc.DataError, match=r"5 \w+ are too many for 3 distinct rows"):
        estimator(5).fit(np.array(values))


def test_fit_rejects_more_components_than_rows_of_counts(estimator):
    with pytest.raises(sc.DataError, match=r"5 \w+ are too many for 3 rows"):
        estimator(5, "poisson").fit([1, 2, 3])


def test_fit_reports_empty_component(estimator):
    with pytest.warns(sc.FitWarning, match="2 is empty"):
        model = estimator(3, init={"means": [0, 6, 1000]}).fit(BLOBS[:, 0])
    assert all(np.isfinite(value).all() for value in model.params_.values())
    assert compute_accuracy(model.predict(BLOBS[:, 0])) > 0.99


def test_identical_components_are_split_or_reported_as_saddle(estimator):
    model = estimator(2, init={"means": [[3, 0], [3, 0]]})
    assert abs(compute_accuracy(model.fit_predict(BLOBS)) - 0.5) > 0.49
    with pytest.warns(sc.FitWarning, match="saddle|identical"):
        assert model.set_params(algorithm="plain").fit(BLOBS).result_.stop_reason == "saddle"


@pytest.mark.parametrize("max_iter", [0, 1, 3])
def test_fit_reports_max_iter_as_stop_reason(estimator, max_iter):
    with pytest.warns(sc.FitWarning, match="max_iter"):
        model = estimator(3, max_iter=max_iter).fit(BLOBS)
    assert model.result_.stop_reason == "max_iter"
    assert model.log_likelihood_ == pytest.approx(model.log_likelihood(BLOBS), 1e-12)


def test_poisson_fit_handles_large_and_all_zero_counts(estimator):
    counts = np.random.default_rng(0).poisson(1e5 * (1 + GROUPS))
    means = [[counts[group == GROUPS].mean()] for group in (0, 1)]
    np.testing.assert_allclose(estimator(2, "poisson").fit(counts).rates_, means)
    with pytest.warns(sc.FitWarning, match="identical"):
        model = estimator(2, "poisson").fit(np.zeros(20))
    assert not model.rates_.any()
    assert model.log_likelihood_ == pytest.approx(0)


@pytest.mark.parametrize("invalid_value", [2.5, -1])
def test_poisson_fit_reports_row_of_invalid_count(estimator, invalid_value):
    with pytest.raises(sc.DataError, match=f"row 2: {invalid_value} is not a count"):
        estimator(2, "poisson").fit([1, 2, invalid_value, 4])


def test_fit_rejects_full_covariance_of_50000_columns(estimator):
    with pytest.raises(sc.DataError, match="covariance='diag'"):
        estimator(2, "gaussian").fit(np.random.default_rng(0).normal(size=(2, 50_000)))
