"""`family="auto"` departs from the default of a column type only where that default fails."""

import numpy as np
import pandas as pd
import pytest

import softcount as sc

pytestmark = pytest.mark.filterwarnings("error")


def get_families(model):
    return list(model.families_.values())


def compute_accuracy(model, X, truth):
    return sc.accuracy(truth, np.asarray(model.predict(X))).one_to_one


@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
@pytest.mark.parametrize("column_count", [12, 30, 200])
def test_few_rows_restrict_covariance(estimator, column_count, tmp_path):
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 0, 1], 12)
    rows, new_rows = rng.normal(4 * groups[:, None], size=(2, 48, column_count))
    model = estimator(2, n_init=4).fit(rows)
    assert get_families(model) == [sc.Gaussian("diag")]
    assert compute_accuracy(model, new_rows, groups) == 1
    sc.save(model, tmp_path / "model.json")
    assert "48 rows are too few" in str(sc.load(tmp_path / "model.json").summary())


def test_few_rows_with_correlated_columns_use_tied_covariance():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], 40)
    rows = rng.normal(size=(80, 20)) + 4 * rng.normal(size=(80, 1))
    rows += 3 * np.outer(groups, np.tile([1, -1], 10))
    model = sc.Mixture(2, n_init=16).fit(rows)
    assert get_families(model) == [sc.Gaussian("tied")]
    assert compute_accuracy(model, rows, groups) == 1


def test_fit_recovers_small_group_in_wide_table():
    groups = (np.arange(200) < 10).astype(int)
    rows = np.random.default_rng(0).normal(4 * groups[:, None], size=(200, 14))
    assert compute_accuracy(sc.Mixture(2, n_init=6).fit(rows), rows, groups) == 1


def test_full_covariance_is_retained_if_it_finds_same_groups():
    rows = np.random.default_rng(0).normal(size=(80, 8)) + np.repeat([0, 5], 40)[:, None]
    assert sc.Mixture(2).fit(rows).covariances_.shape == (2, 8, 8)


@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
@pytest.mark.parametrize(("row_count", "outlier"), [(60, -999), (400, 9999), (400, 1e9)])
def test_gross_outlier_does_not_merge_groups(estimator, row_count, outlier):
    groups = np.repeat([0, 1, 0, 1], row_count // 4)
    rows = np.random.default_rng(0).normal(np.outer(groups, [6, 0]))
    rows[7, 0] = outlier
    with pytest.warns(sc.FitWarning, match=r"gross outliers \(row 7\)"):
        model = estimator(2, n_init=8).fit(rows)
    assert compute_accuracy(model, rows, groups) > 0.95


def test_segmenter_tolerates_hot_pixel():
    truth = np.indices((20, 20))[0] > 9
    image = np.random.default_rng(0).normal(6 * truth)
    image[3, 3] = 65535
    with pytest.warns(sc.FitWarning, match=r"pixel \(3, 3\)"):
        assert (sc.Segmenter(2).fit_predict(image) == truth).mean() > 0.99


def test_labelled_classes_with_heavy_tails_use_student_t():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 500)
    for noise, family in (
        (rng.standard_t(3, 1000), sc.StudentT()),
        (rng.normal(size=1000), sc.Gaussian()),
    ):
        assert get_families(sc.Mixture(2).fit(noise + 3 * labels, labels=labels)) == [family]


def test_activity_recognition_generalizes_to_new_person(real_data):
    activities = {1: "stand", 2: "sit", 3: "sit", 4: "walk", 5: "walk", 6: "stairs", 7: "stairs"}
    paths = (f"corpora/forth_trace/participant{number}_right_wrist.csv" for number in (8, 9, 10))
    tables = [pd.read_csv(real_data / path) for path in paths]
    signals = [table.filter(regex="^(acc|gyro)_") for table in tables]
    labels = [table["activity"].map(activities) for table in tables]
    model = sc.HMM(4).fit(signals[:2], labels=labels[:2])
    assert sc.accuracy(labels[2], model.predict(signals[2])).plain > 0.875


@pytest.mark.parametrize(("offset", "has_noise_column"), [(0, False), (1, True), (500, False)])
def test_small_integers_keep_their_order(offset, has_noise_column):
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], 100)
    frame = pd.DataFrame({"visits": offset + 7 * groups + rng.integers(3, size=200)})
    if has_noise_column:
        frame["age"] = rng.normal(40, 10, 200)
    assert compute_accuracy(sc.Mixture(2).fit(frame), frame, groups) == 1


def test_integer_codes_remain_categories():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], 100)
    codes = groups + 2 * rng.integers(3, size=200)
    frame = pd.DataFrame({"x": rng.normal(3 * groups), "region": codes})
    assert get_families(sc.Mixture(2, n_init=2).fit(frame)) == [sc.Gaussian(), sc.Categorical()]
    assert get_families(sc.HMM(2, n_init=2).fit(codes)) == [sc.Categorical()]


@pytest.mark.parametrize("total", [1, 100])
def test_information_criteria_rescale_relative_weights(total, tmp_path):
    rows = np.random.default_rng(0).normal(np.repeat([0, 5], 150))
    weights = np.full(300, total / 300)
    expected, actual = (
        sc.select(sc.Mixture(n_init=2), rows, range(1, 4), sample_weight=value)
        for value in (None, weights)
    )
    scores = ["bic", "aic", "icl"]
    np.testing.assert_allclose(actual.table[scores][:2], expected.table[scores][:2])
    assert actual.best.n_components == 2
    sc.save(actual.best, tmp_path / "model.json")
    model = sc.load(tmp_path / "model.json")
    assert model.bic() == pytest.approx(expected.best.bic())
    assert model.bic(rows, sample_weight=weights) == pytest.approx(expected.best.bic())


def test_few_fractional_values_do_not_capture_components():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    doses = labels * rng.choice([0, 0.1, 0.2], 200)
    frame = pd.DataFrame({"size": rng.normal(4.0 * labels), "dose": doses})
    model = sc.Mixture(2).fit(frame)
    assert not model.result_.degenerate
    assert (model.predict(frame) == labels).mean() > 0.97
    assert model.score(frame.astype(np.float32)) == pytest.approx(model.score(frame))


def test_code_for_missing_values_is_reported():
    values = np.where(np.arange(200) % 25, np.random.default_rng(0).normal(50, 5, 200), -999)
    with pytest.warns(sc.FitWarning, match="column 'income': -999 recurs far from all other"):
        sc.Mixture(2).fit(pd.DataFrame({"income": values}))


def test_new_value_of_constant_column_does_not_change_predictions():
    frame = pd.DataFrame({"size": np.random.default_rng(0).normal(np.arange(200) % 2 * 3.0)})
    expected = sc.Mixture(2).fit(frame).predict_proba(frame)
    with pytest.warns(sc.FitWarning, match="column 'version': constant"):
        model = sc.Mixture(2).fit(frame.assign(version=1.5))
    with pytest.warns(sc.FitWarning, match="not seen in training"):
        actual = model.predict_proba(frame.assign(version=2024.5))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
