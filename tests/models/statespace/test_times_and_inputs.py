"""Time columns, measured inputs and singular noise, compared with equivalent explicit models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import softcount as sc
from tests.models.statespace.joint_gaussian import JointGaussian, make_random_params

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*left out:softcount.FitWarning")

STEP_COUNT = 3000
SECONDS = np.arange(STEP_COUNT) / 50


def simulate_oscillation():
    """Return a 2 Hz resonance, sampled at 50 Hz."""
    rng, pole = np.random.default_rng(0), np.exp(2 * np.pi * 2 / 50 * (1j - 0.01))
    return signal.lfilter([1], [1, -pole], rng.normal(size=STEP_COUNT)).real + rng.normal(
        size=STEP_COUNT
    )


VALUES = simulate_oscillation()
CLOCKS = {
    "seconds": ("time", SECONDS, 50),
    "milliseconds": ("time_ms", np.arange(STEP_COUNT) * 20, 50),
    "dates": ("stamp", pd.Timestamp("2024") + pd.to_timedelta(SECONDS, "s"), 50),
    "jitter": ("time", SECONDS + np.random.default_rng(1).uniform(-0.003, 0.003, STEP_COUNT), 50),
    "rounded": ("time", np.round(np.arange(STEP_COUNT) / 128, 3), 128),
    "hours": ("date", pd.date_range("2024", periods=STEP_COUNT, freq="h"), 24),
}


@pytest.mark.parametrize("absent_fraction", [0.2, 0.6])
@pytest.mark.parametrize("clock", CLOCKS)
def test_shuffled_rows_with_absent_steps_equal_missing_rows(clock, absent_fraction):
    (name, times, rate), rng = CLOCKS[clock], np.random.default_rng(2)
    is_retained = rng.random(STEP_COUNT) > absent_fraction
    is_retained[[0, -1]] = True
    frame = pd.DataFrame({name: times, "x": VALUES})[is_retained].sample(frac=1, random_state=0)
    grid = np.where(is_retained, VALUES, np.nan)
    model, expected = (sc.StateSpace(max_iter=2, tol=0).fit(X) for X in (frame, grid))
    assert model.sampling_rate_ == pytest.approx(rate, 0.002)
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)
    assert_allclose(model.predict(frame), expected.predict(grid)[frame.index], atol=1e-8)


def test_time_base_is_saved_and_applies_to_chunks_and_restarts(tmp_path):
    frame = pd.DataFrame({"time": SECONDS, "x": VALUES}).drop(range(1000, 1010))
    sc.save(sc.StateSpace().fit(frame), tmp_path / "model.json")
    model = sc.load(tmp_path / "model.json")
    assert_allclose(model.modes().frequencies, [2], rtol=0.01)
    tracker = model.track()
    chunks = [tracker.filter(frame[:1000]), tracker.filter(frame[1000:])]
    assert_allclose(pd.concat(chunks), model.filter(frame), atol=1e-8)
    assert model.impute(frame.assign(x=frame["x"].mask(frame.index == 1500)))["x"].notna().all()
    resumed = pd.concat([frame, frame.assign(time=frame["time"] + 1e6)])
    assert_allclose(model.score_samples(resumed), [2 * model.log_likelihood_])


def test_coarse_clock_gives_rate():
    stamps = pd.Timestamp("2024") + pd.to_timedelta(np.floor(SECONDS + 0.5), "s")
    model = sc.StateSpace().fit(pd.DataFrame({"time": stamps, "x": VALUES}))
    assert_allclose(model.modes().frequencies, [2], rtol=0.01)


@pytest.mark.parametrize(
    ("times", "rate", "message"),
    [
        (SECONDS, 40, "sampling_rate=40 contradicts column 'time', which implies 50"),
        (np.insert(SECONDS, 99, SECONDS[99])[:-1], None, "row 100: column 'time' repeats"),
        (np.random.default_rng(0).exponential(size=STEP_COUNT).cumsum(), None, "equal steps"),
    ],
)
def test_fit_rejects_inconsistent_times(times, rate, message):
    with pytest.raises(sc.DataError, match=message):
        sc.StateSpace(2, rate).fit(pd.DataFrame({"time": times, "x": VALUES}))


def make_forced_params(rng):
    params = make_random_params(rng, 2, 2)
    return params | {"input_gains": rng.normal(size=(2, 1)), "feedthrough": rng.normal(size=(2, 1))}


def simulate_forced_response(params, forces):
    matrices = (params[name] for name in ("transitions", "input_gains", "loadings", "feedthrough"))
    return signal.dlsim((*matrices, 1), forces)[1:]


def test_inference_with_inputs_matches_superposition():
    rng = np.random.default_rng(0)
    params, forces, rows = make_forced_params(rng), rng.normal(size=12), rng.normal(size=(12, 2))
    rows[3, 0] = rows[9:] = np.nan
    forced_rows, forced_states = simulate_forced_response(params, forces)
    expected, model = JointGaussian(params, rows - forced_rows), sc.StateSpace.from_params(params)
    assert model.log_likelihood(rows, inputs=forces) == pytest.approx(expected.log_likelihood)
    assert_allclose(model.predict(rows, inputs=forces), expected.states + forced_states)
    assert_allclose(model.impute(rows, inputs=forces), expected.cells + forced_rows)
    forecast = model.forecast(rows[:9], 3, inputs=forces[:9], future_inputs=forces[9:])
    assert_allclose(forecast.expected, (expected.cells + forced_rows)[9:])
    samples = [model.sample(12, inputs=values)[0] for values in (forces, 0 * forces)]
    assert_allclose(samples[0] - samples[1], forced_rows, atol=1e-12)
    with pytest.raises(sc.DataError, match="has measured inputs; pass inputs"):
        model.score(rows)


def test_fit_recovers_response_to_input_column():
    rng = np.random.default_rng(1)
    params, forces = make_forced_params(rng), 50 + 5 * rng.normal(size=STEP_COUNT)
    resting = np.linalg.solve(np.eye(2) - params["transitions"], 50 * params["input_gains"][:, 0])
    truth = sc.StateSpace.from_params(params | {"initial_mean": resting})
    rows = truth.sample(STEP_COUNT, inputs=forces)[0]
    frame = pd.DataFrame(rows, columns=["a", "b"]).assign(force=forces, time=SECONDS)[::-1]
    model = sc.StateSpace().fit(frame, inputs="force")
    impulse = np.eye(10)[0]
    actual, expected = (simulate_forced_response(p, impulse)[0] for p in (model.params_, params))
    assert_allclose(actual, expected, atol=0.03)
    assert model.log_likelihood(frame) > truth.log_likelihood(rows, inputs=forces)
    separate = sc.StateSpace().fit(frame.drop(columns="force"), inputs=frame["force"].sort_index())
    assert separate.log_likelihood_ == pytest.approx(model.log_likelihood_)
    assert list(model.summary().tables["static_gains"]) == ["force"]
    assert model.plot(frame).axes


@pytest.mark.parametrize(
    ("noise", "fixed_mask"),
    [([[0.25, 0.5], [0.5, 1]], False), ([[0.25, 0.5], [0.5, 1]], True), ([[0, 0], [0, 1]], False)],
)
def test_tracker_with_singular_noise_reaches_maximum_likelihood(noise, fixed_mask):
    known = {"transitions": [[1, 1], [0, 1]], "loadings": [[1, 0]], "means": [0]}
    known |= {"initial_mean": [0, 0], "initial_covariance": np.zeros((2, 2))}
    params = known | {"process_noise": noise, "measurement_noise": [[4]]}
    truth = sc.StateSpace.from_params(params)
    rows = truth.sample(300)[0]
    expected = JointGaussian(truth.params_, rows[:10])
    assert_allclose(truth.predict(rows[:10]), expected.states, atol=1e-8)
    fixed = dict.fromkeys(known, True) | {"process_noise": fixed_mask}
    model = sc.StateSpace(init=params, fixed=fixed, tol=1e-10).fit(rows)
    assert np.linalg.matrix_rank(model.process_noise_, tol=1e-8) == 1
    for name in ["measurement_noise"] + ["process_noise"] * (not fixed_mask):
        for factor in (0.99, 1.01):
            perturbed = sc.StateSpace.from_params(
                model.params_ | {name: factor * model.params_[name]}
            )
            assert perturbed.log_likelihood(rows) < model.log_likelihood_
