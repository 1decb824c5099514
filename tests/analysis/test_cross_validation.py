"""The joint search of the folds equals separate fits, and no fold sees its held-out rows."""

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from softcount.analysis import cross_validation, fold_fitting
from softcount.backends.cpu.stacked.e_step import StackedReplicateEvaluator
from softcount.engine import loop

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")

RNG = np.random.default_rng(0)
STATES = RNG.integers(2, size=120)
ROWS = RNG.normal(size=(120, 2)) + 4.0 * STATES[:, None]
FRAME = pd.DataFrame({"x": ROWS[:, 0], "level": RNG.binomial(2, 0.3 + 0.4 * STATES)})
TRAINING_WEIGHTS = [(np.arange(120) % 3 != fold) * 1.0 for fold in range(3)]


def compute_held_out_scores(estimator, X, **fit_params):
    return sc.select(estimator, X, [1, 2], "heldout", folds=3, **fit_params).table["heldout"]


def fit_folds(rows, covariance="full", size=3, **settings):
    model = sc.Mixture(size, sc.Gaussian(covariance), **settings).fit(rows)
    table = model.read_inputs(rows).table
    fits = fold_fitting.fit_folds_jointly(model, table, TRAINING_WEIGHTS, 0, None)
    return [fit.params for fit in fits]


@pytest.mark.parametrize(
    ("family", "X", "weights"),
    [
        ("gaussian", ROWS, None),
        (sc.Gaussian("diag"), np.where(RNG.random(ROWS.shape) < 0.2, np.nan, ROWS), None),
        ({"x": "gaussian", "level": "categorical"}, FRAME, RNG.integers(3, size=120)),
    ],
)
def test_joint_search_equals_separate_fits(family, X, weights, monkeypatch):
    fold_counts, fuse_iterations = [], StackedReplicateEvaluator.fuse_iterations

    def record_fold_count(self, params, selection, limits):
        fold_counts.append(len(set(selection.replicate_indices)))
        return fuse_iterations(self, params, selection, limits)

    monkeypatch.setattr(StackedReplicateEvaluator, "fuse_iterations", record_fold_count)
    actual = compute_held_out_scores(sc.Mixture(family=family), X, sample_weight=weights)
    assert max(fold_counts) == 3
    monkeypatch.setattr(cross_validation, "can_fit_folds_jointly", lambda _: False)
    expected = compute_held_out_scores(sc.Mixture(family=family), X, sample_weight=weights)
    np.testing.assert_allclose(actual, expected, atol=1e-2)


@pytest.mark.parametrize("max_iter", [0, 2000])  # With 0, a fit is the best of its starts.
def test_fold_is_independent_of_its_held_out_rows(max_iter):
    changed = np.where(TRAINING_WEIGHTS[0][:, None], ROWS, ROWS * [30, 0.1] + 5)
    expected, actual = (fit_folds(rows, max_iter=max_iter)[0] for rows in (ROWS, changed))
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-6)


def test_variance_floor_of_fold_comes_from_its_training_rows():
    rows = np.where(STATES, 50 + ROWS[:, 0] * np.where(TRAINING_WEIGHTS[0], 1, 5), 0.0)
    expected = sc.Mixture(2, sc.Gaussian("diag")).fit(rows, sample_weight=TRAINING_WEIGHTS[0])
    actual = fit_folds(rows, "diag", size=2)[0]
    np.testing.assert_allclose(np.sort(actual["covariances"], 0), expected.covariances_, rtol=1e-9)


def test_held_out_score_is_independent_of_batch_size_and_thread_count(monkeypatch):
    def compute_score(n_jobs):
        estimator = sc.Mixture(family="gaussian", n_jobs=n_jobs)
        return sc.select(estimator, ROWS, [3], "heldout", folds=3).table["heldout"][3]

    expected = compute_score(1)
    assert compute_score(3) == expected
    monkeypatch.setattr(fold_fitting, "_MAX_BATCH_SIZE", 2)
    monkeypatch.setattr(loop, "_MAX_BATCH_ENTRIES", 50)
    assert compute_score(1) == expected
