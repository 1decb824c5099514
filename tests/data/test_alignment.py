"""Role columns in any frame library, alignment by label, and spellings of one value."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import softcount as sc

pytestmark = pytest.mark.usefixtures("ignore_fit_warnings")

RNG = np.random.default_rng(0)
CLASSES = np.arange(120) % 2
FRAME = pd.DataFrame(
    {
        "a": RNG.normal(size=120) + 8 * CLASSES,
        "b": RNG.normal(20, 1, 120),
        "n": RNG.integers(1, 40, 120),
    }
)


def fit_levels(data):
    (family,) = sc.Mixture(1).fit(data).families_.values()
    return family.levels_[0]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, dict])
def test_weight_column_is_not_fitted(convert):
    data = convert(FRAME)
    model = sc.Mixture(1).fit(data, sample_weight=data["n"])
    assert_allclose(model.means_[0], np.average(FRAME[["a", "b"]], axis=0, weights=FRAME.n))


def test_derived_series_refers_to_its_column():
    assert sc.Mixture(1).fit(FRAME, sample_weight=FRAME.n / FRAME.n.mean()).n_features_in_ == 2
    assert sc.Mixture(1).fit(FRAME, sample_weight=1 / FRAME.b).n_features_in_ == 3
    frame = FRAME.assign(kind=CLASSES)
    for labels in (frame.kind.where(frame.index < 10), frame.kind.map({0: "p", 1: "q"})):
        assert sc.Mixture(2, n_init=1).fit(frame, labels=labels).n_features_in_ == 3


def test_fitted_column_may_equal_weights_of_new_data():
    model = sc.Mixture(1).fit(FRAME)
    expected = model.score_samples(FRAME) @ FRAME.n
    assert_allclose(model.log_likelihood(FRAME, sample_weight=FRAME.n), expected)


def test_arrow_columns_are_matched_by_name():
    table = pa.table(FRAME.assign(b=FRAME.b.mask(FRAME.index == 3)))
    model = sc.Mixture(1).fit(table)
    assert model.score(table.select(["n", "b", "a"])) == model.score(table)
    assert model.impute(table)["b"].null_count == 0


def test_labels_and_accuracy_align_by_index():
    gold = pd.Series(CLASSES).map({0: "low", 1: "high"})
    rows = FRAME.sort_values("b")
    for labels in (gold, gold[5:15]):
        predicted = sc.Mixture(2, n_init=1).fit(rows, labels=labels).predict(rows)
        assert sc.accuracy(gold, predicted).plain == 1
    with pytest.raises(sc.DataError, match="its index lacks"):
        sc.Mixture(2).fit(rows, labels=gold.set_axis(gold.index + 1).iloc[::-1])


def test_init_aligns_by_label():
    means = pd.DataFrame({"b": [21.0, 19.0], "a": [0.0, 8.0]}, ["low", "high"])
    model = sc.Mixture(2, init={"means": means}, fixed="means", n_init=1)
    model.fit(FRAME[["a", "b"]], labels=np.where(CLASSES, "high", "low"))
    assert_allclose(model.means_, [[8, 19], [0, 21]])
    with pytest.raises(sc.DataError, match="means has the label 'b'"):
        model.fit(FRAME[["a", "n"]])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["male", "Male", "Male", "FEMALE", "female", "female"], ["Male", "female"]),
        (["TRUE", "True", "True", "false"], ["True", "false"]),
        (["08", "8", "9", "x"], ["8", "9", "x"]),
        (["m", "M", "M", "F"], ["F", "M"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["A", "a"], ["A", "a"]),
    ],
)
def test_variants_of_one_value_are_merged(values, expected):
    assert fit_levels(pd.DataFrame({"value": values * 5})) == expected


def test_tokens_are_case_sensitive():
    tokens = ["The", "the", "US", "us"] * 5
    assert len(fit_levels(tokens)) == len(fit_levels(pd.DataFrame({"word": tokens}))) == 4


def test_new_data_may_use_another_variant():
    frame = pd.DataFrame({"flag": [True, True, False], "sex": ["male", "female", "male"]})
    respelled = pd.DataFrame({"flag": ["TRUE", "true", "FALSE"], "sex": ["MALE", "Female", "Male"]})
    model = sc.Mixture(1).fit(frame)
    assert_allclose(model.log_likelihood(respelled), 2 * np.log(4 / 27))


def test_tags_passed_as_y_are_labels():
    sentences, tags = [["the", "cat"], ["a", "dog"]], [["DET", "NOUN"]] * 2
    assert list(sc.HMM(2).fit(sentences, tags).predict(sentences)[1]) == tags[1]
    with pytest.raises(sc.DataError, match="labels"):
        sc.HMM(2).fit(sentences, ["p", "q"])


def test_minus_one_is_unknown_label_if_it_has_no_component():
    model = sc.Mixture(2, n_init=1).fit(FRAME, labels=np.where(FRAME.index < 6, CLASSES, -1))
    assert (model.predict(FRAME) == CLASSES).all()
    with pytest.raises(sc.DataError, match="-1 could be a class"):
        sc.Mixture(3).fit(FRAME, labels=np.where(FRAME.index < 6, CLASSES, -1))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_variance_fits_neither_roles_nor_row_numbers(convert):
    frame = convert(FRAME.assign(herd=np.arange(120) % 8).reset_index())
    model = sc.VarianceComponents().fit(frame, frame["a"], groups=frame["herd"])
    assert model.coefficient_names_ == ["intercept", "b", "n"]
    assert_allclose(model.log_likelihood(frame), model.log_likelihood_)


@pytest.mark.parametrize("first_id", [0, 1])
def test_kinship_aligns_by_label(first_id):
    genes = np.random.default_rng(1).normal(size=(120, 30)) / np.sqrt(30)
    ids, response = pd.RangeIndex(first_id, first_id + 120), 2 * genes.sum(axis=1) + FRAME.b
    expected = sc.VarianceComponents().fit(None, response, kinship=genes @ genes.T).heritability_
    kinship = pd.DataFrame(genes @ genes.T, ids, ids)
    cows = pd.DataFrame({"y": response.to_numpy()}, ids).sample(frac=1, random_state=0)
    by_index = sc.VarianceComponents().fit(cows, "y", kinship=kinship)
    by_groups = sc.VarianceComponents().fit(
        cows.reset_index(), "y", groups="index", kinship=kinship
    )
    assert_allclose([by_index.heritability_, by_groups.heritability_], expected, rtol=1e-5)


def test_blank_row_needs_no_group_or_weight():
    frame = FRAME.assign(unit=np.arange(120) // 60).astype(float)
    frame.iloc[30] = np.nan
    assert sc.HMM().read_inputs(frame, groups="unit").lengths.tolist() == [60, 60]
    assert sc.Mixture(1).fit(frame, sample_weight="n").n_observations_ == frame.n.sum()


def test_variance_likelihood_rejects_unseen_category():
    frame = FRAME.assign(herd=np.arange(120) % 8, zip=10_001 + 7 * (np.arange(120) % 3))
    model = sc.VarianceComponents().fit(frame, "a", groups="herd")
    assert model.coefficient_names_[-2:] == ["zip=10008", "zip=10015"]
    with pytest.raises(sc.DataError, match="99999 not seen in training"):
        model.log_likelihood(frame.replace({"zip": {10_008: 99_999}}))


def test_sequence_weights_align_by_group():
    frame = FRAME.assign(unit=np.repeat(["p", "q"], 60))
    inputs = sc.HMM().read_inputs(frame, groups="unit", sample_weight=pd.Series({"q": 3, "p": 1}))
    assert inputs.weights.tolist() == [1, 3]
