"""Tabular input and output: missing values, categories, weights, labels and frame types."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import softcount as sc
from tests.oracles import BLOBS, GROUPS, assert_bitwise_equal, assert_close, compute_accuracy

pytestmark = pytest.mark.filterwarnings("error")

COLOURS = np.where(np.random.default_rng(1).random(300) < 0.1 + 0.8 * GROUPS, "red", "blue")


@pytest.fixture(params=[sc.Mixture, sc.HMM])
def make_estimator(request):
    return lambda *arguments, **settings: request.param(*arguments, **{"n_init": 2} | settings)


@pytest.fixture
def frame():
    columns = {"x": BLOBS[:, 0], "y": BLOBS[:, 1], "colour": COLOURS}
    return pd.DataFrame(columns, index=np.arange(300)[::-1] + 1000)


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, np.nan, 3],
        [1, 2, None, 3],
        [1, 2, pd.NA, 3],
        ["1", "2", None, "3"],
        pd.array([1, 2, None, 3], dtype="Int64"),
        pd.Series([1, 2, None, 3], dtype="Float32"),
        pl.Series([1, 2, None, 3]),
        np.ma.masked_equal([1, 2, -999, 3], -999),
    ],
    ids=repr,
)
def test_fit_marginalizes_every_missing_value_marker(make_estimator, values):
    model = make_estimator(1, "gaussian").fit(values)
    assert_close(model.params_, {"means": [[2]], "covariances": [[[2 / 3]]]}, rtol=1e-5)
    assert [float(cell) for cell in model.impute(values)] == pytest.approx([1, 2, 2, 3])


def test_predict_uses_observed_columns_of_incomplete_rows(make_estimator):
    rows = BLOBS.copy()
    rows[[10, 20]] = [[7, np.nan], [0, np.nan]]
    assert make_estimator(2).fit(BLOBS).predict(rows)[[10, 20]].tolist() == [1, 0]


@pytest.mark.usefixtures("ignore_fit_warnings")  # Six cells do not identify seven parameters.
def test_fit_is_invariant_to_category_coding(make_estimator):
    codes = np.random.default_rng(0).binomial([1, 2], 0.2 + 0.6 * GROUPS[:, None])
    expected = make_estimator(2, "categorical").fit(codes)
    assert expected.n_parameters_ == (7 if isinstance(expected, sc.Mixture) else 9)
    for levels in ([1, 2, 3], [0, 5, 10**12], [-1, 0, 1], ["a", "b", "c"], [0.5, 1.5, 2.5]):
        model = make_estimator(2, "categorical").fit(np.array(levels)[codes])
        assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)
        assert model.n_parameters_ == expected.n_parameters_
        assert set(model.sample(200)[0][:, 1]) == set(levels)


def test_predict_treats_unseen_category_as_missing_and_warns(make_estimator, frame):
    model = make_estimator(2).fit(frame)
    unseen, incomplete = frame.copy(), frame.copy()
    unseen.loc[1200, "colour"], incomplete.loc[1200, "colour"] = "green", None
    with pytest.warns(sc.FitWarning, match="row 1200, column 'colour': 'green' not seen"):
        pd.testing.assert_frame_equal(model.predict_proba(unseen), model.predict_proba(incomplete))


@pytest.mark.usefixtures("ignore_fit_warnings")
@pytest.mark.parametrize("family", ["gaussian", "poisson", "categorical", "auto"])
@pytest.mark.parametrize("values", [[1, 2, 7, 8, 10], [1.0, 2, 7, 8, 10]])
def test_sample_weight_equals_repeated_rows_with_random_starts(family, values):
    weighted = sc.Mixture(2, family).fit(values, sample_weight=[5, 1, 1, 1, 1])
    repeated = sc.Mixture(2, family).fit(values[:1] * 4 + values)
    assert_close(weighted.params_, repeated.params_)
    assert weighted.bic() == pytest.approx(repeated.bic())


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_fit_is_invariant_to_weight_scale(unit):
    model = sc.Mixture(2).fit(BLOBS, sample_weight=np.full(300, unit))
    assert_close(model.params_, sc.Mixture(2).fit(BLOBS).params_, atol=1e-5)


def test_predict_matches_columns_by_name(make_estimator, frame):
    model = make_estimator(2).fit(frame)
    shuffled = frame[["colour", "y", "x"]].assign(extra="unused")
    pd.testing.assert_frame_equal(model.predict_proba(shuffled), model.predict_proba(frame))
    with pytest.raises(sc.DataError, match="no column 'y'"):
        model.predict(frame.drop(columns="y"))


@pytest.mark.parametrize("names", [[2020, 2021], [("a", "x"), ("a", "y")], [1, "y"], [1, 0]])
def test_predict_matches_non_string_column_names(make_estimator, names):
    table = pd.DataFrame(BLOBS, columns=pd.Index(names))
    model = make_estimator(2).fit(table)
    assert_array_equal(model.predict(table[names[::-1]]), model.predict(table))
    assert_array_equal(model.predict(BLOBS), model.predict(table))


def test_fit_does_not_use_global_rng(make_estimator):
    before = np.random.get_state()[1:3]  # noqa: NPY002
    make_estimator(2, random_state=None).fit(BLOBS).sample(5)
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_pandas_input_returns_pandas_output(make_estimator, frame):
    model = make_estimator(2).fit(frame)
    assert model.predict(frame).index.equals(frame.index)
    assert model.predict_proba(frame).index.equals(frame.index)
    assert list(model.sample(3)[0]) == list(model.feature_names_in_) == ["x", "y", "colour"]
    assert compute_accuracy(model.predict(frame)) > 0.99


def test_records_and_dicts_fit_like_frames(make_estimator, frame):
    expected = make_estimator(2).fit(frame).params_
    for data in (frame.to_dict("records"), frame.to_dict("list"), frame.to_records(index=False)):
        assert_bitwise_equal(make_estimator(2).fit(data).params_, expected)


def test_polars_input_returns_polars_output(make_estimator, frame):
    frame = frame.assign(flag=GROUPS > 0, level=GROUPS + 1).astype({"flag": "boolean"})
    frame = frame.astype({"level": "Int64", "colour": "category"})
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    table = pl.from_pandas(frame)
    model, expected = make_estimator(2).fit(table), make_estimator(2).fit(frame)
    assert_bitwise_equal(model.params_, expected.params_)
    assert model.predict(table).to_list() == expected.predict(frame).tolist()
    assert model.predict_proba(table).columns == ["0", "1"]
    assert model.impute(table).equals(pl.from_pandas(expected.impute(frame)))
    assert model.impute(table).schema == table.schema


def test_auto_family_depends_on_column_type(frame):
    rng = np.random.default_rng(0)
    frame = frame.assign(
        flag=GROUPS > 0,
        rating=rng.integers(1, 6, 300),
        incomplete_rating=rng.choice([1, 2, 3, np.nan], 300),
        age=rng.integers(18, 90, 300),
        as_text=rng.normal(size=300).astype(str),
        declared=pd.Categorical(rng.integers(15, size=300)),
        paid=rng.normal(size=300),
    )
    assert sc.Mixture(1).fit(frame).families_ == {
        ("x", "y", "age", "as_text", "paid"): sc.Gaussian(),
        ("colour", "flag", "rating", "incomplete_rating", "declared"): sc.Categorical(),
    }
    assert sc.Mixture(1).fit(np.round(BLOBS / 4)).families_ == {(0, 1): sc.Gaussian()}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("name", [f"person {number}" for number in range(300)]),
        ("number", np.arange(300)),
        ("customer_id", np.random.default_rng(0).integers(10**6, size=300)),
        ("when", pd.date_range("2020", periods=300)),
        ("when", pd.date_range("2020", periods=300, tz="UTC")),
        ("day", pd.date_range("2020", periods=3).date.repeat(100)),
        ("day", np.repeat(["2020-01-01", "2020-01-02", "2020-01-03"], 100)),
        ("day", np.repeat(["30/1/2020 08:00", "31/1/2020 08:00"], 150)),
        ("rownames", np.arange(300) ** 2),
        ("remarks", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fit_excludes_non_measurement_column_and_warns(make_estimator, frame, name, values):
    extended_frame = frame.assign(**{name: values})
    with pytest.warns(sc.FitWarning, match=f"column '{name}' is left out"):
        model = make_estimator(2).fit(extended_frame)
    assert name in model.result_.notes[0]
    assert_bitwise_equal(model.params_, make_estimator(2).fit(frame).params_)
    assert model.predict(extended_frame).equals(model.predict(frame))
    pd.testing.assert_frame_equal(model.impute(extended_frame), extended_frame)


def test_single_column_of_distinct_words_is_not_identifier():
    words = [f"word{number}" for number in range(40)]
    (family,) = sc.HMM(1).fit(words).families_.values()
    assert set(words) <= set(family.levels_[0])


def test_ordered_categorical_keeps_level_order():
    sizes = pd.Categorical(["small", "large", "small"], ["small", "medium", "large"], ordered=True)
    assert_allclose(sc.Mixture(1).fit(sizes).probabilities_, [[2 / 3, 1 / 3]])


def test_impute_returns_conditional_means_and_modes(frame):
    model = sc.Mixture(2).fit(frame)
    incomplete = pd.DataFrame(
        {"colour": [None, "red"], "y": [np.nan, 0.5], "x": [3.2, 1.0]}, ["p", "p"]
    )
    (mean_x, mean_y), covariances = model.means_.T, model.covariances_
    responsibilities = model.weights_ * stats.norm.pdf(3.2, mean_x, np.sqrt(covariances[:, 0, 0]))
    regressions = mean_y + covariances[:, 0, 1] / covariances[:, 0, 0] * (3.2 - mean_x)
    colour = ["blue", "red"][np.argmax(responsibilities @ model.probabilities_)]
    expected = incomplete.fillna(
        {"colour": colour, "y": responsibilities @ regressions / responsibilities.sum()}
    )
    pd.testing.assert_frame_equal(model.impute(incomplete), expected)
    assert incomplete.isna().sum().sum() == 2


@pytest.mark.parametrize("dtype", [np.float64, object, "str", "category", "Int64"])
def test_impute_fills_entirely_missing_column(make_estimator, frame, dtype):
    model = make_estimator(2).fit(frame)
    for name in ("colour", "y"):
        incomplete = frame.assign(**{name: pd.Series(None, frame.index, dtype)})
        imputed = model.impute(incomplete)[name]
        assert imputed.tolist() == model.impute(frame.assign(**{name: None}))[name].tolist()
        assert imputed.notna().all()


def test_impute_preserves_sequence_structure():
    model = sc.HMM(2, n_init=2).fit([list("ababab"), list("abab")])
    imputed = model.impute([["a", None, "a"], [], ["a", "b", None]])
    assert [list(sequence) for sequence in imputed] == [list("aba"), [], list("aba")]


def test_partial_labels_name_components(make_estimator, frame):
    labels = np.full(300, None)
    labels[[0, 1, 50, 51]] = "west", "west", "east", "east"
    model = make_estimator(2).fit(frame.assign(side=labels), labels="side")
    assert list(model.classes_) == list(model.predict_proba(frame)) == ["east", "west"]
    assert compute_accuracy(model.predict(frame), np.where(GROUPS, "east", "west")) > 0.99


def test_complete_labels_yield_supervised_estimate(make_estimator):
    model = make_estimator(2).fit(BLOBS, labels=GROUPS > 0)
    assert_allclose(model.means_, [BLOBS[group == GROUPS].mean(axis=0) for group in (0, 1)])
    assert model.predict(BLOBS).dtype == bool


def test_unlabelled_component_finds_unlabelled_group(make_estimator):
    model = make_estimator(2).fit(BLOBS, labels=["known"] * 5 + [None] * 295)
    assert compute_accuracy(model.predict(BLOBS), np.where(GROUPS, "other 1", "known")) > 0.99


def test_label_supports_multiple_components():
    side = np.arange(300) % 2
    rows = BLOBS + 6 * np.column_stack([0 * side, side != GROUPS])
    model = sc.Mixture(4, components_per_label=2).fit(rows, labels=side)
    assert model.predict_proba(rows).shape == (300, 2)
    assert compute_accuracy(model.predict(rows), side) > 0.98


@pytest.mark.parametrize("column", ["labels", "sample_weight"])
def test_role_column_is_not_fitted(make_estimator, frame, column):
    extended_frame = frame.assign(extra=GROUPS if column == "labels" else 2.0)
    model = make_estimator(2)
    assert compute_accuracy(model.fit_predict(extended_frame, **{column: "extra"})) > 0.99
    assert model.n_features_in_ == 3


@pytest.mark.parametrize("role", ["labels", "sample_weight", "groups"])
def test_role_series_equals_column_name(frame, role):
    extended_frame = frame.assign(extra=2.0 if role == "sample_weight" else GROUPS)
    by_name = sc.HMM(2, n_init=2).fit(extended_frame, **{role: "extra"})
    by_series = sc.HMM(2, n_init=2).fit(extended_frame, **{role: extended_frame["extra"]})
    assert_bitwise_equal(by_series.params_, by_name.params_)
    pd.testing.assert_frame_equal(
        by_series.impute(extended_frame, groups=extended_frame["extra"]), extended_frame
    )


def test_named_family_excludes_time_column(make_estimator):
    counts = pd.DataFrame({"year": np.arange(300) + 1700, "count": 9 * GROUPS + 1})
    with pytest.warns(sc.FitWarning, match="'year' is left out"):
        assert list(make_estimator(2, "poisson").fit(counts).families_) == [("count",)]


@pytest.mark.parametrize("texts", [["the cat sat", "a dog ran off"], ["HHTTHHHT", "TTTHHT"]])
def test_fit_rejects_untokenized_text_unless_family_is_named(texts):
    with pytest.raises(sc.DataError, match="seem to be entire sequences"):
        sc.HMM(1).fit(texts)
    with pytest.warns(sc.FitWarning, match="each string is fitted as one symbol"):
        sc.HMM(1, "categorical").fit(texts)


def test_fit_excludes_time_index_within_groups(frame):
    panel = frame.assign(person=np.arange(300) % 3, step=np.arange(300) // 3)
    with pytest.warns(sc.FitWarning, match="'step' is left out"):
        sc.HMM(2, n_init=2).fit(panel, groups="person")


def test_decimal_values_are_numeric():
    prices = pd.Series([Decimal(price) for price in range(20)] * 3)
    assert_allclose(sc.Mixture(1).fit(prices).means_, [[9.5]])


def test_polars_lazy_frame_is_rejected():
    with pytest.raises(sc.DataError, match="collect"):
        sc.Mixture(1).fit(pl.LazyFrame({"x": [1.0, 2.0]}))


def test_label_series_is_aligned_by_index(make_estimator, frame):
    labels = pd.Series(GROUPS, frame.index)
    assert compute_accuracy(make_estimator(2).fit(frame, labels=labels).predict(frame)) > 0.99
    model = make_estimator(2).fit(frame, labels=labels.sort_index())
    assert (model.predict(frame) == labels).mean() > 0.99


def test_fit_excludes_index_column_of_sampled_frame(examples):
    frame = pd.read_csv(examples / "faithful.csv").reset_index().sample(200, random_state=0)
    with pytest.warns(sc.FitWarning, match="'index' is left out"):
        assert sc.Mixture(2, n_init=1).fit(frame).means_.shape == (2, 2)


def test_groups_series_is_remembered_by_column_name(examples):
    frame = pd.read_csv(examples / "faithful.csv").assign(day=np.arange(272) // 16)
    model = sc.HMM(2, n_init=1).fit(frame, groups=frame["day"])
    assert model.log_likelihood(frame) == pytest.approx(model.log_likelihood_)


def test_label_minus_one_is_class_if_it_has_component(examples):
    model = sc.Mixture(3).fit(pd.read_csv(examples / "faithful.csv"), labels=np.arange(272) % 3 - 1)
    assert list(model.classes_) == [-1, 0, 1]


@pytest.mark.parametrize("outlier", [3, -1, 0.5, 10**6, 2**60])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_categorical_counts_numeric_levels_of_any_magnitude(convert, outlier):
    cells = np.random.default_rng(0).choice([0, 7, 2, np.nan], (70_000, 3))
    cells[-1, 1] = outlier
    model = sc.Mixture(1, "categorical").fit(convert(cells))
    for column, actual in zip(cells.T, model.probabilities_[0], strict=True):
        _, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        assert_allclose(actual[: len(counts)], counts / counts.sum())


def test_predict_matches_columns_ignoring_case(make_estimator, frame):
    model = make_estimator(2).fit(frame)
    assert model.log_likelihood(frame.rename(columns=str.upper)) == model.log_likelihood(frame)


def test_count_density_is_exact_beyond_log_factorial_table():
    counts = np.array([0, 5, 1023, 1024, 1025, 5000])
    for family, params, expected in [
        (sc.Poisson(), {"rates": [[900.0]]}, stats.poisson(900)),
        (sc.Binomial(6000), {"probabilities": [[0.2]]}, stats.binom(6000, 0.2)),
    ]:
        model = sc.Mixture.from_params({"weights": [1.0]} | params, family)
        assert_allclose(model.score_samples(counts), expected.logpmf(counts))


def test_score_rejects_lengths_as_y():
    with pytest.raises(sc.DataError, match="lengths=y"):
        sc.HMM(2, n_init=1).fit(BLOBS).score(BLOBS, [100, 200])
