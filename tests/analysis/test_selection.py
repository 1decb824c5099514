import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture

import softcount as sc
from softcount.runtime import processes

COMPONENTS = np.repeat([0, 1, 0, 1, 0, 1], 50)
ROWS = np.random.default_rng(0).normal(size=(300, 2)) + 6 * COMPONENTS[:, None] * [1, 0]
pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")


@pytest.mark.parametrize("estimator_class", [sc.Mixture, sc.HMM])
@pytest.mark.parametrize("criterion", ["bic", "icl", "heldout"])
def test_select_finds_two_components(estimator_class, criterion):
    estimator = estimator_class(n_init=2)
    # On ROWS, the held-out log-likelihoods of two and three states differ by less than 1.
    rows = np.random.default_rng(1).normal(size=(300, 2)) + 6 * COMPONENTS[:, None] * [1, 0]
    selection = sc.select(estimator, rows, [3, 1, 2], criterion)
    assert selection.best is selection.models[2]
    assert selection.best.selection_ is selection.table
    assert selection.table["best"].to_dict() == {1: False, 2: True, 3: False}
    assert selection.best.get_params() == estimator.get_params()
    assert not hasattr(estimator, "params_")


def test_criteria_equal_scikit_learn():
    table = sc.select(sc.Mixture(n_init=2), ROWS, [1, 2], "aic").table
    for size in (1, 2):
        reference = GaussianMixture(size, tol=1e-9, random_state=0).fit(ROWS)
        assert list(table.loc[size, ["bic", "aic"]]) == pytest.approx(
            [reference.bic(ROWS), reference.aic(ROWS)]
        )


def test_heldout_equals_leave_one_out_with_one_fold_per_row():
    x = np.array([1, 4, 2, 7, 3, 3])
    table = sc.select(sc.Mixture(family="poisson"), x, [1], "heldout", folds=6).table
    expected = stats.poisson.logpmf(x, (x.sum() - x) / 5).sum()
    assert table["heldout"][1] == pytest.approx(expected)


@pytest.mark.parametrize("fit_params", [{}, {"lengths": [4, 4, 4]}])
def test_heldout_splits_by_sequence_or_by_block(fit_params):
    x = np.array([1, 4, 2, 7, 3, 3, 9, 8, 6, 0, 1, 5])
    table = sc.select(sc.HMM(family="poisson"), x, [1], "heldout", folds=3, **fit_params).table
    blocks = x.reshape(3, 4)
    expected = stats.poisson.logpmf(blocks, (x.sum() - blocks.sum(1, keepdims=True)) / 8).sum()
    assert table["heldout"][1] == pytest.approx(expected)


def test_select_weight_equals_repetition():
    frame = pd.DataFrame({"deaths": range(7), "days": [162, 267, 271, 185, 111, 61, 27]})
    estimator = sc.Mixture(family="poisson", n_init=2)
    weighted = sc.select(estimator, frame, [1, 2], "heldout", sample_weight="days")
    repeated = sc.select(estimator, np.repeat(frame["deaths"], frame["days"]), [1, 2], "heldout")
    pd.testing.assert_frame_equal(weighted.table, repeated.table)


def test_select_rejects_component_collapsed_on_tied_values():
    x = np.round(np.random.default_rng(0).normal(size=300) + 4 * COMPONENTS)
    assert sc.select(sc.Mixture(n_init=6), x, range(1, 9)).best.n_components == 2


def test_select_skips_degenerate_fit_without_warning():
    x = np.append(ROWS[COMPONENTS == 0, 0], 12.0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        selection = sc.select(sc.Mixture(n_init=1), x, [1, 2])
    assert selection.table["bic"].idxmin() == 2
    assert selection.best.n_components == 1
    with pytest.warns(sc.FitWarning, match="every size .* is degenerate"):
        sc.select(sc.Mixture(n_init=1), x, [2])


def test_select_records_unsupported_size_and_raises_for_invalid_data():
    selection = sc.select(sc.Mixture(n_init=2), np.tile([1.0, 2.0, 4.0], 10), [1, 5])
    assert "too many for 3 distinct rows" in selection.table["problem"][5]
    assert list(selection.models) == [1]
    with pytest.raises(sc.DataError, match="row 1"):
        sc.select(sc.Mixture(), [1.0, np.inf, 2.0])


@pytest.mark.parametrize(("sizes", "limit"), [([1, 2], "largest"), ([2, 3], "smallest")])
def test_select_warns_if_best_size_is_at_range_limit(sizes, limit):
    with pytest.warns(sc.FitWarning, match=limit):
        best = sc.select(sc.Mixture(n_init=2), ROWS, sizes).best
    assert limit in best.result_.notes[-1]


@pytest.mark.parametrize(("sizes", "expected_size"), [([1, 2, 3], 2), ([3, 4], 3)])
def test_interrupted_select_retains_best_size(sizes, expected_size):
    def on_step(params, objective):
        if len(params["weights"]) == 3:
            raise KeyboardInterrupt

    with pytest.raises(sc.Interrupted) as caught:
        sc.select(sc.Mixture(n_init=2), ROWS, sizes, on_step=on_step)
    assert caught.value.best.n_components == expected_size
    assert "unfinished" in caught.value.best.result_.notes[-1]


@pytest.mark.parametrize(
    "arguments", [{"sizes": []}, {"sizes": 3}, {"sizes": [0]}, {"criterion": "r2"}]
)
def test_select_names_invalid_argument(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        sc.select(sc.Mixture(), ROWS, **arguments)


def test_process_pool_gives_same_selection(monkeypatch):
    rows = np.random.default_rng(0).normal(np.repeat([0, 5], 20))
    arguments = rows, [1, 2, 3, 4, 5, 6, 50]
    expected = sc.select(sc.Mixture(family="gaussian", n_init=2, n_jobs=1), *arguments)
    results = []

    def map_in_threads(function, items, n_jobs):
        """Starting processes takes seconds, so this only pickles what the pool would."""
        with joblib.parallel_config("threading"):
            results.extend(
                processes.map_in_processes(pickle.loads(pickle.dumps(function)), items, n_jobs)
            )
        return pickle.loads(pickle.dumps(results))

    monkeypatch.setattr(processes, "_START_UP_SECONDS", 0.0)
    monkeypatch.setattr("softcount.analysis.candidate_search.map_in_processes", map_in_threads)
    actual = sc.select(sc.Mixture(family="gaussian", n_init=2, n_jobs=2), *arguments)
    assert len(results) == 3
    pd.testing.assert_frame_equal(actual.table, expected.table, check_exact=True)
    assert max(map(len, str(actual).splitlines())) <= 100
