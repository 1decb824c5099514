"""Which narrow components are real groups, and which are artefacts of ties or of a few rows."""

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from softcount.latent.markov import find_equivalent_states

pytestmark = pytest.mark.filterwarnings("error")

IS_ON = np.repeat(np.arange(20) % 3 > 0, 20)


def compute_accuracy(model, X, truth):
    return sc.accuracy(truth, model.fit_predict(X)).one_to_one


@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
@pytest.mark.parametrize(
    "sample_rows",
    [
        lambda rng: IS_ON * rng.normal(120, 8, 400).round(),
        lambda rng: IS_ON * rng.gamma(5, size=400),
        lambda rng: IS_ON * rng.exponential(5, size=400),
        lambda rng: IS_ON * 100.0,
        lambda rng: np.column_stack([IS_ON * rng.uniform(50, 150, 400), rng.normal(size=400)]),
        lambda rng: np.column_stack([IS_ON * rng.normal(size=400), rng.normal(9 * IS_ON)]),
    ],
    ids=["rounded", "skewed", "no_gap", "noiseless", "noise_column", "separated_in_other_column"],
)
def test_separated_point_mass_is_valid_component(estimator, sample_rows):
    model = estimator(2, n_init=8)
    assert compute_accuracy(model, sample_rows(np.random.default_rng(0)), IS_ON) == 1
    assert not model.result_.degenerate


@pytest.mark.parametrize(
    "add_ties",
    [
        lambda values: np.where(np.arange(400) % 5, values, 5.0 * IS_ON),
        lambda values: np.maximum(values, -1),
        lambda values: np.maximum(values + 1, 0),
        np.round,
    ],
    ids=["heaped", "clipped", "clipped_at_zero", "rounded"],
)
def test_ties_inside_group_do_not_capture_component(add_ties):
    values = add_ties(np.random.default_rng(0).normal(5 * IS_ON))
    best = sc.select(sc.Mixture(n_init=8), values, range(1, 5)).best
    assert best.covariances_.min() > 1e-3


def test_zero_inflation_with_small_weight_is_detected():
    rng = np.random.default_rng(3)
    values = rng.exponential(5, 2000) * (rng.random(2000) > 0.05)
    assert compute_accuracy(sc.Mixture(2), values, values > 0) == 1


def test_separated_pair_of_rows_is_valid_component():
    labels = sc.Mixture(2).fit_predict(np.array([0.0, 1, 2, 3, 10, 11]))
    assert labels.tolist() == [0, 0, 0, 0, 1, 1]


def test_separated_group_with_singular_covariance_is_retained_and_reported():
    rows = np.random.default_rng(0).normal(size=(22, 2)) + 30 * (np.arange(22) >= 20)[:, None]
    with pytest.warns(sc.FitWarning, match="component 1 is singular"):
        assert sc.Mixture(2, "gaussian").fit_predict(rows).tolist() == [0] * 20 + [1] * 2


def test_nearly_coplanar_rows_do_not_capture_component(real_data):
    frame = pd.read_csv(real_data / "models/diabetes.csv").select_dtypes("number")
    assert np.bincount(sc.Mixture(4).fit_predict(frame)).min() > 6


def test_states_are_equivalent_only_if_chain_is_lumpable():
    has_equal_emission = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]], dtype=bool)
    lumpable = np.array([[0.7, 0.1, 0.2], [0.3, 0.5, 0.2], [0.5, 0.1, 0.4]])
    assert find_equivalent_states(lumpable, has_equal_emission, 1e-3)[0, 1]
    cycle = np.roll(np.eye(3), 1, axis=1)
    assert not find_equivalent_states(cycle, has_equal_emission, 1e-3)[0, 1]
    init = {"transitions": cycle, "probabilities": [[1, 0], [1, 0], [0, 1]]}
    assert not sc.HMM(3, init=init).fit(list("aab" * 20)).result_.degenerate


def test_warning_counts_repeated_row_once():
    values = np.tile([0.0, 0, 0, 0, 1, 2, 3, 4], 3)
    with pytest.warns(sc.FitWarning, match="collapsed onto one repeated row"):
        sc.HMM(2, init={"means": [0, 3], "covariances": [0.01, 1]}).fit(values)


def test_tight_cluster_is_valid_optimum_but_does_not_decide_size():
    rows = np.r_[np.random.default_rng(1).normal(np.repeat([0, 5], 35)), np.linspace(0.5, 0.501, 5)]
    model = sc.Mixture(3, "gaussian").fit(rows)
    assert not model.result_.degenerate
    assert np.bincount(model.predict(rows)).min() == 5
    selection = sc.select(sc.Mixture(family="gaussian"), rows, range(1, 4))
    assert selection.table["bic"].idxmin() == 3
    assert selection.best.n_components == 2


def test_two_outlying_rows_of_many_are_not_separate_group():
    rows = np.random.default_rng(0).normal(size=(100, 3))
    rows[:2, 0] += 12
    init = {"means": [[0, 0, 0], [12, 0, 0]], "covariances": [np.eye(3)] * 2}
    with pytest.warns(sc.FitWarning, match="collapsed onto 2 distinct rows"):
        assert sc.Mixture(2, "gaussian", init=init).fit(rows).result_.degenerate


def test_warning_names_column_on_which_large_component_collapses():
    rng = np.random.default_rng(0)
    rainfall = np.where(np.arange(400) % 10, 0, rng.exponential(0.05, 400)).round(2)
    rows = np.column_stack([rng.normal(size=400), rainfall])
    with pytest.warns(sc.FitWarning, match="rows have one value in column 1"):
        sc.Mixture(2, "gaussian").fit(rows)
