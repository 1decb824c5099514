"""Dask collections without a distributed client."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from tests.scale.helpers import (
    HMM_PARAMS,
    MIXTURE_PARAMS,
    PLAIN_EM_SETTINGS,
    assert_same_fit,
    make_dask_bag,
    make_dask_frame,
    make_sentences,
    split_at,
)

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.usefixtures("small_samples")

SPLIT_INDICES = [0, 250, 250, 599]


def test_in_memory_fit_does_not_import_dask():
    program = (
        "import sys, numpy, softcount;"
        "softcount.Mixture(1).fit(numpy.arange(9.0)).predict([1.0]);"
        "assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("n_init", [1, "auto"])
def test_category_absent_from_sample_has_positive_probability(visits, n_init):
    partitions = make_dask_frame(visits, SPLIT_INDICES)
    actual = sc.HMM(2, n_init=n_init).fit(partitions, groups="visitor")
    assert_same_fit(actual, sc.HMM(2).fit(visits, groups="visitor"), 1e-3)
    assert actual.log_likelihood(partitions) == pytest.approx(actual.log_likelihood_, rel=1e-12)


def test_fit_accepts_labels_and_weights_as_names_or_arrays(visits):
    rows = visits[["a", "b"]].assign(weight=np.where(visits.index < 250, 0.0, 2.0), known=np.nan)
    rows.loc[[300, 590], "known"] = [7, 9]
    start = {name: MIXTURE_PARAMS[name] for name in ("weights", "means", "covariances")}
    make_model = partial(sc.Mixture, 2, init=start, **PLAIN_EM_SETTINGS)
    expected = make_model().fit(rows, labels="known", sample_weight="weight")
    actual = make_model().fit(
        make_dask_frame(rows, SPLIT_INDICES), labels="known", sample_weight="weight"
    )
    assert_same_fit(actual, expected)
    assert actual.classes_.tolist() == [7, 9]
    array = da.from_array(rows[["a", "b"]].to_numpy(), 100)
    weights = da.from_array(rows["weight"].to_numpy(), 77)
    assert_same_fit(make_model().fit(array, labels=rows["known"], sample_weight=weights), expected)


def test_fit_finds_all_levels_of_high_cardinality_column():
    rows = pd.DataFrame({"code": np.repeat(np.arange(300), 1 + np.arange(300) % 3) / 2})
    actual = sc.Mixture(1, "categorical").fit(make_dask_frame(rows, [200, 400]))
    assert_same_fit(actual, sc.Mixture(1, "categorical").fit(rows))


def test_fit_counts_words_in_every_partition():
    rng = np.random.default_rng(0)
    text = [[f"w{n}" for n in rng.zipf(1.4, rng.integers(1, 9)) % 500] for _ in range(300)]
    actual = sc.HMM(1, **PLAIN_EM_SETTINGS).fit(make_dask_bag(text, [100, 100, 299]))
    assert_same_fit(actual, sc.HMM(1, **PLAIN_EM_SETTINGS).fit(text))


def test_fit_excludes_row_index_column(visits):
    with pytest.warns(sc.FitWarning, match="'row' is left out"):
        sc.Mixture(2, n_init=1).fit(
            make_dask_frame(visits[["a"]].assign(row=range(600)), SPLIT_INDICES)
        )


def test_fit_accepts_sequences_by_lengths_or_in_bag(visits):
    values, lengths = visits["a"].to_numpy(), [130, 0, 20, 20, 430]
    start = {n: HMM_PARAMS[n] for n in ("start", "transitions")} | {
        "means": [0, 2],
        "covariances": [1, 1],
    }
    make_model = partial(sc.HMM, 2, init=start, **PLAIN_EM_SETTINGS)
    fit_params = {"lengths": lengths, "sample_weight": [1, 1, 2, 3, 1]}
    actual = make_model().fit(da.from_array(values, 70), **fit_params)
    assert_same_fit(actual, expected := make_model().fit(values, **fit_params))
    path = actual.predict(da.from_array(values, 70), lengths=lengths).compute()
    assert (path == expected.predict(values, lengths=lengths)).all()
    sequences = split_at(values, np.cumsum(lengths[:-1]))
    bag = make_dask_bag([sequence.tolist() for sequence in sequences], [1, 2, 4])
    assert_same_fit(make_model().fit(bag), make_model().fit(sequences))
    np.testing.assert_allclose(actual.score_samples(bag).compute(), actual.score_samples(sequences))


def test_fit_rejects_sequence_split_across_partitions(visits):
    with pytest.raises(sc.DataError, match="one sequence, which their 2 partitions would split"):
        sc.HMM(2).fit(make_dask_frame(visits[["a"]], [300]))
    with pytest.raises(sc.DataError, match="each item must be an entire sequence"):
        sc.HMM(2).fit(make_dask_bag(list("abcabc"), [3]))
    scattered = visits.assign(visitor=visits["visitor"].replace("v29", "v3"))
    with pytest.raises(sc.DataError, match="sequence 'v3' has rows in partitions 0 and 1"):
        sc.HMM(2).fit(make_dask_frame(scattered, [300]), groups="visitor")


def test_pcfg_fits_from_sentence_sample():
    text, rules_without_probabilities = (
        make_sentences(),
        "S -> S S | A B | B A\nA -> 'a' | 'b' | 'z'\nB -> 'b' | 'a'",
    )
    bag = make_dask_bag([*text, ["q"], ["a"]], [0, 30, 61, 62])
    with pytest.warns(sc.FitWarning, match="no parse for 2 of"):
        actual = sc.PCFG(rules_without_probabilities, n_init=2, tol=1e-4).fit(bag)
    assert actual.log_likelihood_ == pytest.approx(actual.log_likelihood(text))
    assert actual.parse(make_dask_bag(text, [30])).compute() == actual.parse(text)
    make_model = partial(sc.PCFG, None, 1, 2, n_init=1, **PLAIN_EM_SETTINGS)
    assert make_model().fit(make_dask_bag(text, [30])).words_ == make_model().fit(text).words_


def test_per_row_results_are_lazy_and_equal_in_memory_results(visits):
    rows, calls = visits.drop(columns="visitor"), []
    model = sc.Mixture(2, init=MIXTURE_PARAMS, **PLAIN_EM_SETTINGS).fit(rows)
    partitions = make_dask_frame(rows, SPLIT_INDICES).map_partitions(
        lambda p: calls.append(1) or p, meta=rows[:0]
    )
    methods = model.predict, model.predict_proba, model.score_samples, model.impute
    results = [method(partitions) for method in methods]
    assert not calls
    for method, result in zip(methods, results, strict=True):
        actual, expected = pd.DataFrame(result.compute()), pd.DataFrame(method(rows))
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_column_type=False)
    array = rows[["a", "b"]].to_numpy()
    model = sc.Mixture(2, n_init=1).fit(array)
    result = model.predict_proba(da.from_array(array, 250))
    assert result.chunks == ((250, 250, 100), (2,))
    np.testing.assert_allclose(result.compute(), model.predict_proba(array))


def test_invalid_input_error_has_location(visits):
    array = visits[["a", "b"]].to_numpy(copy=True)
    array[432, 1] = np.inf
    with pytest.raises(sc.DataError, match=r"^row 432, column 1"):
        sc.Mixture(2).fit(da.from_array(array, 100))
    with pytest.raises(sc.DataError, match="no rows"):
        sc.Mixture(2).fit(make_dask_frame(visits[:0], [0]))
    with pytest.raises(sc.DataError, match="pass the name of a column"):
        sc.Mixture(2).fit(make_dask_frame(visits, SPLIT_INDICES), sample_weight=np.ones(600))
    start = MIXTURE_PARAMS | {"probabilities": [[0.5, 0, 0.5]] * 2}
    with pytest.raises(sc.DataError, match="row 599: no component can produce"):
        sc.Mixture(2, init=start).fit(make_dask_frame(visits.drop(columns="visitor"), [300]))
