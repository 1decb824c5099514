"""Inference and EM iterations, compared with the dense joint Gaussian and with pykalman."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import softcount as sc
from tests.models.statespace.joint_gaussian import JointGaussian, make_random_params
from tests.oracles import assert_close, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("ignore:the dynamics are unstable", "error::RuntimeWarning")


def simulate_sequence(n_states, n_channels, n_steps, missing_fraction=0.0):
    rng = np.random.default_rng(n_steps)
    model = sc.StateSpace.from_params(make_random_params(rng, n_states, n_channels))
    rows, _ = model.sample(n_steps)
    rows[rng.random(rows.shape) < missing_fraction] = np.nan
    return model, rows


def simulate_missing_blocks():
    """The gain reaches its steady state before, during and after each block of missing values."""
    model, rows = simulate_sequence(2, 2, 160)
    rows[35:80, 0] = rows[115:118] = rows[-2:] = np.nan
    return model, rows


CASES = {
    "scalar": (1, 1, 9),
    "more states": (4, 1, 14),
    "more channels": (2, 4, 12),
    "missing cells": (3, 3, 15, 0.4),
    "several SIMD blocks": (9, 19, 12, 0.2),
}


@pytest.fixture(scope="module", params=[*CASES, "missing blocks"])
def case(request):
    if request.param in CASES:
        return simulate_sequence(*CASES[request.param])
    return simulate_missing_blocks()


def test_smoother_matches_joint_gaussian(case):
    model, rows = case
    joint = JointGaussian(model.params_, rows)
    assert model.log_likelihood(rows) == pytest.approx(joint.log_likelihood, 1e-10)
    assert_allclose(model.predict(rows), joint.states, atol=1e-9)
    assert_allclose(model.impute(rows), joint.cells, atol=1e-9)


def test_em_update_matches_joint_gaussian(case):
    model, rows = case
    updated = sc.StateSpace(model.n_states, init=model.params_, learn_initial=True)
    updated.set_params(**make_plain_em_settings(1)).fit(rows)
    assert_close(updated.params_, JointGaussian(model.params_, rows).compute_em_update(), atol=1e-9)


def test_filter_and_forecast_match_joint_gaussian(case):
    model, rows = case
    joint = JointGaussian(model.params_, np.vstack([rows[:6], np.full((3, rows.shape[1]), np.nan)]))
    assert_allclose(model.filter(rows)[5], joint.states[5], atol=1e-10)
    forecast = model.forecast(rows[:6], 3)
    assert_allclose(forecast.states, joint.states[6:], atol=1e-10)
    assert_allclose(forecast.expected, joint.cells[6:], atol=1e-10)
    covariances = [joint.get_covariance(indices) for indices in joint.cell_indices[6:]]
    assert_allclose(forecast.covariances, covariances, atol=1e-10)
    assert_allclose(forecast.sample(2, 20_000).std(axis=0), forecast.standard_deviations[2], 0.03)


def test_online_filter_matches_batch_filter(case):
    model, rows = case
    online_filter = model.track()
    filtered_chunks = [online_filter.filter(chunk) for chunk in np.split(rows, [1, 5])]
    assert_allclose(np.vstack(filtered_chunks), model.filter(rows), atol=1e-10)
    assert online_filter.log_likelihood == pytest.approx(model.log_likelihood(rows), 1e-10)


def test_log_likelihood_is_exact_when_gain_converges_slowly():
    model, rows = simulate_sequence(1, 1, 300)
    params = model.params_ | {"transitions": np.eye(1), "process_noise": 1e-7 * np.eye(1)}
    actual = sc.StateSpace.from_params(params).log_likelihood(rows)
    assert actual == pytest.approx(JointGaussian(params, rows).log_likelihood, 1e-10)


def test_em_iterations_match_pykalman():
    pykalman = pytest.importorskip("pykalman")
    _, rows = simulate_sequence(3, 2, 200)
    start = make_random_params(np.random.default_rng(5), 3, 2)
    names = {
        "transitions": "transition_matrices",
        "process_noise": "transition_covariance",
        "loadings": "observation_matrices",
        "measurement_noise": "observation_covariance",
        "initial_mean": "initial_state_mean",
        "initial_covariance": "initial_state_covariance",
    }
    reference = pykalman.KalmanFilter(
        observation_offsets=start["means"], **{names[name]: start[name] for name in names}
    ).em(rows, n_iter=5, em_vars=list(names.values()))
    model = sc.StateSpace(
        3, init=start, fixed=["means"], learn_initial=True, **make_plain_em_settings(5)
    )
    assert_close(model.fit(rows).params_, {name: getattr(reference, names[name]) for name in names})
    assert model.log_likelihood_ == pytest.approx(reference.loglikelihood(rows), 1e-10)


def test_batched_inference_matches_single_sequences():
    model, rows = simulate_sequence(2, 2, 31)
    rows[3, 0] = np.nan
    sequences = np.split(rows, [10, 20, 20, 30])
    non_empty = [sequence for sequence in sequences if len(sequence)]
    expected = [model.log_likelihood(sequence) for sequence in non_empty]
    assert_allclose(model.score_samples(sequences), np.insert(expected, 2, 0.0))
    for method in (model.filter, model.predict, model.impute):
        assert_allclose(np.vstack(method(sequences)), np.vstack(list(map(method, non_empty))))


def test_outputs_keep_input_order_with_interleaved_groups_and_reordered_columns():
    _, rows = simulate_sequence(2, 2, 200, missing_fraction=0.1)
    frame = pd.DataFrame(rows, np.arange(200) + 7, ["a", "b"]).assign(run=np.arange(200) % 2)
    model = sc.StateSpace(max_iter=3, tol=0).fit(frame, groups="run")
    odd_rows = frame.loc[frame.run == 1, ["a", "b"]]
    reordered = frame[["run", "b", "a"]]
    pd.testing.assert_frame_equal(
        model.filter(reordered).loc[odd_rows.index], model.filter(odd_rows)
    )
    pd.testing.assert_frame_equal(
        model.impute(reordered).loc[odd_rows.index, ["a", "b"]], model.impute(odd_rows)
    )
