import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import softcount as sc

COMPONENTS = np.repeat([0, 1, 0, 1, 0, 1], 50)
ROWS = np.random.default_rng(0).normal(size=(300, 2)) + 10 * COMPONENTS[:, None] * [0, 1]
pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")


def test_bootstrap_errors_match_formulas_when_components_need_alignment():
    model = sc.Mixture(2, n_init=2).fit(ROWS)
    result = sc.bootstrap(model, ROWS)
    deviations = np.sqrt(np.diagonal(model.covariances_, axis1=1, axis2=2))
    assert_allclose(result.standard_errors["means"], deviations / np.sqrt(150), rtol=0.15)
    assert_allclose(result.standard_errors["weights"], np.sqrt(0.25 / 300), rtol=0.15)
    low, high = result.intervals["means"]
    assert_allclose(high - low, 2 * 1.96 * deviations / np.sqrt(150), rtol=0.2)
    assert result.samples["covariances"].shape == (200, 2, 2, 2)


def test_bootstrap_weight_equals_repetition():
    x, weights = np.arange(7), [162, 267, 271, 185, 111, 61, 27]
    model = sc.Mixture(1, "poisson").fit(x, sample_weight=weights)
    weighted = sc.bootstrap(model, x, n=10, sample_weight=weights)
    pd.testing.assert_frame_equal(
        weighted.table, sc.bootstrap(model, np.repeat(x, weights), 10).table
    )
    with pytest.raises(sc.DataError, match="fitted to 1084 observations"):
        sc.bootstrap(model, x, n=5)


def test_bootstrap_rescales_weights_that_sum_to_one():
    x, weights = ROWS[:64, 0], np.full(64, 1 / 64)
    actual = sc.bootstrap(sc.Mixture(1).fit(x, sample_weight=weights), x, 10, sample_weight=weights)
    pd.testing.assert_frame_equal(actual.table, sc.bootstrap(sc.Mixture(1).fit(x), x, 10).table)


def test_bootstrap_table_is_labelled_and_equal_for_loaded_model(examples, tmp_path):
    frame = sc.read_table(examples / "penguins.csv").drop(columns="year")
    model = sc.Mixture(3).fit(frame, labels="species")
    sc.save(model, tmp_path / "model.json")
    table, loaded = (
        sc.bootstrap(m, frame, n=10, labels="species").table
        for m in (model, sc.load(tmp_path / "model.json"))
    )
    pd.testing.assert_frame_equal(table, loaded)
    assert table.loc[("means", "Gentoo, body_mass_g"), "estimate"] == pytest.approx(5076, abs=1)
    assert table.loc[("probabilities", "Gentoo, island=Dream"), "note"] == "boundary"


def test_bootstrap_preserves_fixed_entries_and_structural_zeros():
    x = ROWS[:100, 1]
    init = {"start": [1, 0], "transitions": [[0.9, 0.1], [0, 1]], "means": [0, 10]}
    model = sc.HMM(2, init=init, fixed={"means": [True, False]}).fit(x)
    result = sc.bootstrap(model, x, n=20)
    assert_array_equal(result.standard_errors["transitions"] > 0, [[True, True], [False, False]])
    assert_array_equal(result.standard_errors["means"].ravel() > 0, [False, True])
    assert set(result.table.loc["start", "note"]) == {"fixed"}


def test_bootstrap_start_interval_is_wide_for_single_sequence():
    model = sc.HMM(2, n_init=2).fit(ROWS)
    assert model.start_.max() == pytest.approx(1)
    assert_allclose(sc.bootstrap(model, ROWS, n=40).intervals["start"], [[0, 0], [1, 1]], atol=1e-6)


def test_simulated_sequences_preserve_missing_cells_and_weights():
    X = np.random.default_rng(0).poisson(9, (400, 2)).astype(float)
    X[np.arange(400) % 4 > 0, 1] = np.nan
    fit_params = {"lengths": [100, 300], "sample_weight": [5, 1]}
    model = sc.HMM(1, "poisson").fit(X, **fit_params)
    errors = sc.bootstrap(model, X, **fit_params).standard_errors["rates"]
    assert_allclose(errors, np.sqrt(model.rates_ / [800, 200]), rtol=0.15)


def test_simulated_sequences_preserve_labelled_positions():
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=400), rng.choice(["a", "b"], 400)  # Only the labels differ.
    model = sc.HMM(2).fit(x, labels=labels)
    errors = sc.bootstrap(model, x, n=100, labels=labels).standard_errors["means"]
    assert_allclose(errors, 1 / np.sqrt(200), rtol=0.25)


def test_simulated_sequences_have_random_lengths_with_stop():
    rng = np.random.default_rng(0)
    sentences = [list(rng.choice(["a", "b"], n)) for n in rng.geometric(0.2, 100)]
    model = sc.HMM(1, stop=True).fit(sentences)
    result, stop = sc.bootstrap(model, sentences), model.stop_[0]
    assert_allclose(result.standard_errors["stop"], stop * np.sqrt((1 - stop) / 100), rtol=0.15)
    assert result.table.loc[("stop", "0"), "estimate"] == stop


def test_simulated_documents_preserve_totals():
    X = np.random.default_rng(0).multinomial([1] * 30 + [1000] * 10, [0.5, 0.3, 0.2])
    model = sc.HMM(1).fit(sparse.csr_array(X))
    errors = sc.bootstrap(model, sparse.csr_array(X), n=100).standard_errors["probabilities"]
    probabilities = model.probabilities_
    assert_allclose(errors, np.sqrt(probabilities * (1 - probabilities) / X.sum()), rtol=0.25)


def test_bootstrap_counts_and_excludes_degenerate_refits():
    x = np.append(ROWS[:50, 0], [20, 21, 22, 23, 24])
    with pytest.warns(sc.FitWarning, match="refits were degenerate"):
        result = sc.bootstrap(sc.Mixture(2, n_init=2).fit(x), x, n=40)
    assert result.n_degenerate > 0
    assert len(result.samples["means"]) == 40 - result.n_degenerate - result.n_failed


@pytest.mark.parametrize("arguments", [{"n": 1}, {"level": 95}])
def test_bootstrap_names_invalid_argument(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
        sc.bootstrap(sc.Mixture(1).fit(ROWS), ROWS, **arguments)
