"""Filtering, forecasting and path sampling, against enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import softcount as sc

START = np.array([0.6, 0.3, 0.1])
TRANSITIONS = np.array([[0.6, 0.3, 0.0], [0.1, 0.5, 0.2], [0.3, 0.1, 0.3]])
STOP = 1 - TRANSITIONS.sum(axis=1)
EMISSIONS = np.array([[0.7, 0.3], [0.2, 0.8], [0.5, 0.5]])
SYMBOLS = np.array([0, 1, 1, 0, 1])


@pytest.fixture(scope="module")
def hmm():
    params = {"start": START, "transitions": TRANSITIONS, "stop": STOP, "probabilities": EMISSIONS}
    return sc.HMM.from_params(params)


def compute_path_probabilities(symbols, horizon=0):
    """Return P(path, symbols), with one axis per step, including `horizon` unobserved steps."""
    table = np.zeros((3,) * (len(symbols) + horizon))
    for path in product(range(3), repeat=table.ndim):
        emission_probability = EMISSIONS[path[: len(symbols)], symbols].prod()
        table[path] = (
            START[path[0]] * TRANSITIONS[path[:-1], path[1:]].prod() * emission_probability
        )
    return table


def test_filter_matches_enumeration_of_each_prefix(hmm):
    filtered = hmm.filter(SYMBOLS)
    for t in range(len(SYMBOLS)):
        joint = compute_path_probabilities(SYMBOLS[: t + 1]).reshape(-1, 3).sum(axis=0)
        np.testing.assert_allclose(filtered[t], joint / joint.sum())
        np.testing.assert_array_equal(hmm.filter(SYMBOLS[: t + 1]), filtered[: t + 1])


def test_filter_resets_at_each_sequence(hmm):
    first, second = hmm.filter([SYMBOLS, SYMBOLS[2:]])
    np.testing.assert_allclose(first, hmm.filter(SYMBOLS))
    np.testing.assert_allclose(second, hmm.filter(SYMBOLS[2:]))


def test_online_filter_resumes_from_previous_state(hmm):
    online_filter = hmm.track()
    results = [online_filter.filter(chunk) for chunk in np.split(SYMBOLS, [1, 3])]
    np.testing.assert_allclose(np.concatenate(results), hmm.filter(SYMBOLS))
    assert online_filter.log_likelihood == pytest.approx(
        np.log(compute_path_probabilities(SYMBOLS).sum())
    )


def test_online_filter_recovers_state_after_underflow():
    params = {
        "start": [0.5, 0.5],
        "transitions": np.eye(2),
        "probabilities": [[0.9, 0.1], [0.1, 0.9]],
    }
    online_filter = sc.HMM.from_params(params).track()
    assert online_filter.filter(np.zeros(400, dtype=int))[-1, 1] == 0
    assert online_filter.filter(np.ones(1000, dtype=int))[-1, 1] == pytest.approx(1)
    assert online_filter.log_likelihood == pytest.approx(-1027.087700, abs=1e-6)


def test_forecast_matches_enumeration(hmm):
    forecast = hmm.forecast(SYMBOLS, 2)
    for horizon in (1, 2):
        joint = compute_path_probabilities(SYMBOLS, horizon).reshape(-1, 3).sum(axis=0)
        np.testing.assert_allclose(forecast.states[horizon - 1], joint / joint.sum())
        survival = joint.sum() / compute_path_probabilities(SYMBOLS).sum()
        assert forecast.survival[horizon - 1] == pytest.approx(survival)
        assert forecast.expected[horizon - 1, 0] == np.argmax(joint @ EMISSIONS)


def test_forecast_returns_mixture_mean_with_column_names(examples):
    frame = pd.read_csv(examples / "faithful.csv")
    hmm = sc.HMM(2, n_init=1).fit(frame)
    forecast = hmm.forecast(frame, 3)
    assert list(forecast.expected) == ["eruptions", "waiting"]
    np.testing.assert_allclose(forecast.expected, forecast.states @ hmm.means_)
    np.testing.assert_allclose(
        forecast.sample(1, 20_000).mean(), forecast.expected.loc[1], rtol=0.01
    )


def test_sample_paths_matches_posterior(hmm):
    posterior = compute_path_probabilities(SYMBOLS[:3]) * STOP
    paths = hmm.sample_paths(SYMBOLS[:3], 40_000)
    frequencies = np.bincount(np.ravel_multi_index(paths, posterior.shape), minlength=27) / 40_000
    np.testing.assert_allclose(frequencies, posterior.ravel() / posterior.sum(), atol=0.008)
    assert not frequencies[posterior.ravel() == 0].any()


@pytest.mark.parametrize("lag", [1, 2, 7])
def test_fixed_lag_matches_enumeration(hmm, lag):
    series, tracker = pd.Series(SYMBOLS, index=list("abcde")), hmm.track(lag)
    chunks = [tracker.filter(series[rows]) for rows in (slice(1), slice(1, 4), slice(4, 5))]
    assert sum(map(len, chunks)) == max(len(SYMBOLS) - lag, 0)
    smoothed = pd.concat([*chunks, tracker.smooth_pending()])
    assert smoothed.index.equals(series.index)
    for t in range(len(SYMBOLS)):
        joint = np.moveaxis(compute_path_probabilities(SYMBOLS[: t + lag + 1]), t, 0)
        np.testing.assert_allclose(smoothed.iloc[t], joint.reshape(3, -1).sum(axis=1) / joint.sum())


def test_filter_with_a_lag_matches_tracking_of_each_sequence(hmm):
    sequences = [SYMBOLS, SYMBOLS[:1], SYMBOLS[1:]]
    for sequence, actual in zip(sequences, hmm.filter(sequences, lag=2), strict=True):
        tracker = hmm.track(2)
        expected = np.concatenate([tracker.filter(sequence), tracker.smooth_pending()])
        np.testing.assert_allclose(actual, expected)


def test_lag_halves_the_changes_of_decision_on_activity_data(real_data):
    activities = {1: "stand", 2: "sit", 3: "sit", 4: "walk", 5: "walk", 6: "stairs", 7: "stairs"}
    training, test = (
        pd.read_csv(real_data / f"corpora/forth_trace/participant{number}_right_wrist.csv")
        for number in (9, 10)
    )
    model = sc.HMM(4, sc.StudentT("diag"), n_init=1, tol=1e-3)
    model.fit(training.iloc[:, :6], labels=training["activity"].map(activities))
    immediate, delayed = (model.filter(test.iloc[:, :6], lag=lag).idxmax(axis=1) for lag in (0, 50))
    assert len(sc.segments(delayed)) < 0.5 * len(sc.segments(immediate))
    labels = test["activity"].map(activities)
    assert sc.accuracy(labels, delayed).plain > sc.accuracy(labels, immediate).plain
