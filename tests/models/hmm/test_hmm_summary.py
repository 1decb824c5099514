"""The tables of the summary of a hidden Markov model."""

import numpy as np
import pytest

import softcount as sc


def make_summary(start, transitions, **stop):
    rates = np.arange(1.0, len(start) + 1)[:, None]
    params = {"start": start, "transitions": transitions, "rates": rates, **stop}
    return sc.HMM.from_params(params).summary()


@pytest.mark.parametrize(
    ("start", "transitions", "expected"),
    [
        ([1, 0], [[0.9, 0.1], [0.3, 0.7]], [0.75, 0.25]),
        ([1, 0], [[1 - 1e-12, 1e-12], [3e-12, 1 - 3e-12]], [0.75, 0.25]),
        ([1, 0], [[0, 1], [1, 0]], [0.5, 0.5]),
        ([0.2, 0.8], [[1, 0], [0, 1]], [0.2, 0.8]),
        ([1, 0, 0], [[0.6, 0.1, 0.3], [0, 1, 0], [0, 0, 1]], [0, 0.25, 0.75]),
    ],
    ids=["ergodic", "slow", "periodic", "disconnected", "absorbing"],
)
def test_summary_reports_stationary_distribution(start, transitions, expected):
    states = make_summary(start, transitions).tables["states"]
    np.testing.assert_allclose(states["stationary"], expected, atol=1e-9)


def test_stationary_distribution_matches_expected_visits_with_stop():
    transitions = np.array([[0.8, 0.1], [0.3, 0.4]])
    tables = make_summary([1, 0], transitions, stop=[0.1, 0.3]).tables
    visits = np.linalg.inv(np.eye(2) - transitions)[0]
    np.testing.assert_allclose(tables["states"]["stationary"], visits / visits.sum())
    np.testing.assert_allclose(tables["states"]["duration"], [5, 1 / 0.6])
    np.testing.assert_allclose(tables["transitions"]["STOP"], [0.1, 0.3])


def test_summary_serializes_infinite_duration_as_null():
    states = make_summary([1, 0], [[0.5, 0.5], [0, 1]]).to_dict()["tables"]["states"]
    assert [row[states["columns"].index("duration")] for row in states["data"]] == [2, None]
