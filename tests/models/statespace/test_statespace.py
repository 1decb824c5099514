"""`StateSpace`: constraints, modes, numerical edge cases and invalid input."""

import copy
import json
from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, signal

import softcount as sc
from tests.oracles import assert_bitwise_equal, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")

SAMPLING_RATE = 50.0
STIFFNESS = 400 * np.array([[2.0, -1.0], [-1.0, 1.0]])  # Two storeys of unit mass.
DAMPING = 0.002 * STIFFNESS


def simulate_vibration(n_steps):
    """Return the displacements of the two storeys under random forces, with measurement noise."""
    dynamics = np.block([[np.zeros((2, 2)), np.eye(2)], [-STIFFNESS, -DAMPING]])
    transitions, forces = linalg.expm(dynamics / SAMPLING_RATE), np.diag([1e-3, 1e-3, 1.0, 1.0])
    params = {
        "transitions": transitions,
        "process_noise": forces,
        "loadings": np.eye(2, 4),
        "means": [1.0, -2.0],
        "measurement_noise": 0.01 * np.eye(2),
        "initial_mean": np.zeros(4),
        "initial_covariance": linalg.solve_discrete_lyapunov(transitions, forces),
    }
    return sc.StateSpace.from_params(params).sample(n_steps)[0]


class ShortSequences:
    """30 sequences of 20 steps from a model with one state and three channels."""

    def __init__(self, missing_fraction):
        rng = np.random.default_rng(0)
        level = signal.lfilter([1], [1, -0.7], rng.normal(size=(30, 20)))
        self.rows = level[..., None] * [1, -2, 0.5] + rng.normal(size=(30, 20, 3))
        self.rows[rng.random(self.rows.shape) < missing_fraction] = np.nan

    def fit(self, **settings):
        return sc.StateSpace(1, **settings).fit(self.rows)

    @cached_property
    def initial_values(self):
        return self.fit(**make_plain_em_settings(0)).params_

    @cached_property
    def fitted(self):
        return self.fit(tol=1e-11)


@pytest.fixture(scope="module", params=[0.0, 0.003], ids=["complete", "missing cells"])
def case(request):
    return ShortSequences(request.param)


def test_objective_increases_with_each_parameter_fixed(case):
    for name, value in case.initial_values.items():
        model = case.fit(init=case.initial_values, fixed=[name], max_iter=6, tol=0)
        assert_array_equal(model.params_[name], value)
        assert np.diff(model.result_.objective).min() > 0


def test_fit_reaches_constrained_maximum_with_fixed_masks(case):
    init = {"loadings": np.ones(3), "measurement_noise": np.eye(3)}
    fixed = {"loadings": [True, False, False], "measurement_noise": ~np.eye(3, dtype=bool)}
    model = case.fit(init=init, fixed=fixed, tol=1e-11)
    assert model.loadings_[0] == 1
    assert np.count_nonzero(model.measurement_noise_) == 3
    assert model.n_parameters_ == case.fitted.n_parameters_ - 3
    for name, index in [("loadings", (1, 0)), ("means", 0), ("measurement_noise", (2, 2))]:
        for shift in (-1e-3, 1e-3):
            params = copy.deepcopy(model.params_)
            params[name][index] += shift
            perturbed = sc.StateSpace.from_params(params)
            assert perturbed.log_likelihood(case.rows) < model.log_likelihood_


def test_fit_is_independent_of_thread_count(case):
    weights = 1 + np.arange(30) % 10  # Each distinct weight has its own shard.
    serial, threaded = (
        sc.StateSpace(1, max_iter=3, tol=0, n_jobs=n_jobs).fit(case.rows, sample_weight=weights)
        for n_jobs in (1, 2)
    )
    assert_bitwise_equal(threaded.params_, serial.params_)
    assert_array_equal(threaded.impute(case.rows), serial.impute(case.rows))


@pytest.mark.parametrize("is_passed_by_name", [True, False])
def test_groups_column_is_reused_after_fit_and_load(is_passed_by_name, tmp_path):
    frame = pd.DataFrame(simulate_vibration(300), columns=["a", "b"])
    frame["run"] = np.arange(300) // 30
    groups = "run" if is_passed_by_name else frame["run"]
    model = sc.StateSpace(max_iter=3, tol=0).fit(frame, groups=groups)
    sc.save(model, tmp_path / "model.json")
    for estimator in (model, sc.load(tmp_path / "model.json")):
        assert estimator.log_likelihood(frame) == pytest.approx(model.log_likelihood_)


@pytest.mark.parametrize("has_missing_block", [False, True])
def test_modes_match_two_storey_frame(has_missing_block):
    rows = simulate_vibration(12_000)
    if has_missing_block:
        rows[2000:5000, 0] = np.nan
    model = sc.StateSpace(4, SAMPLING_RATE).fit(rows)
    modes, (eigenvalues, shapes) = model.modes(), np.linalg.eigh(STIFFNESS)
    assert_allclose(modes.frequencies, np.sqrt(eigenvalues) / (2 * np.pi), rtol=0.005)
    assert_allclose(modes.damping_ratios, 0.001 * np.sqrt(eigenvalues), rtol=0.25)
    assert_allclose(modes.shapes, (shapes / shapes[[1, 0], [0, 1]]).T, atol=0.03)
    noise = np.trace(model.measurement_noise_) / np.nanvar(rows, axis=0).sum()
    assert modes.shares.sum() + noise == pytest.approx(1, abs=0.02)


def test_modes_match_published_palisaden_frequencies(real_data):
    entry = json.loads((real_data / "reference.json").read_text())["palisaden_modes"]
    model = sc.StateSpace(30, 20.0, max_iter=10, tol=0).fit(np.load(real_data / entry["data"]))
    with pytest.warns(sc.FitWarning, match="does not reproduce the modes at"):
        modes = model.modes().table.query("frequency < 3")
    assert_allclose(modes.frequency, entry["published"]["ssi_cov_frequencies_hz"], rtol=0.01)


@pytest.mark.usefixtures("ignore_fit_warnings")
def test_select_finds_model_order():
    rows = simulate_vibration(2000)
    best = sc.select(sc.StateSpace(), rows, sizes=[2, 4, 6]).best
    assert (best.n_states, best.result_.stop_reason) == (4, "converged")


@pytest.mark.usefixtures("ignore_fit_warnings")
def test_fit_runs_n_init_starts():
    assert len(sc.StateSpace(4, n_init=3).fit(simulate_vibration(2000)).result_.starts) == 3


def test_fit_is_scale_equivariant():
    rows, scale = simulate_vibration(1000), np.array([1e-6, 1e5])
    original, rescaled = (
        sc.StateSpace(4, **make_plain_em_settings(20)).fit(X) for X in (rows, (rows + 1e5) * scale)
    )
    assert_allclose(rescaled.modes().frequencies, original.modes().frequencies, rtol=1e-6)
    assert rescaled.log_likelihood_ == pytest.approx(original.log_likelihood_ - 1000 * np.log(0.1))


@pytest.mark.parametrize("algorithm", ["plain", "accelerated"])
@pytest.mark.parametrize("problem", ["linearly dependent", "constant"])
def test_fit_keeps_covariances_valid_with_redundant_channel(problem, algorithm):
    rows = simulate_vibration(300)
    rows = np.column_stack([rows, np.full(300, 0.1) if problem == "constant" else rows[:, 0]])
    with pytest.warns(sc.FitWarning, match=f"2: {problem}"):
        model = sc.StateSpace(4, SAMPLING_RATE, algorithm=algorithm, max_iter=500, tol=0).fit(rows)
    assert model.n_iter_ == 500
    assert np.diff(model.result_.objective).min() > -1e-4
    assert np.isfinite(sc.StateSpace.from_params(model.params_).log_likelihood(rows))
    assert model.modes().frequencies[0] == pytest.approx(1.967, 0.03)


@pytest.mark.parametrize("n_states", [2, 4])
def test_fit_stops_early_and_extrapolates_noiseless_line(n_states):
    line = np.arange(200.0)
    with pytest.warns(sc.FitWarning, match="predicts the data exactly"):
        model = sc.StateSpace(n_states).fit(line)
    assert model.result_.stop_reason == "early_stop"
    assert_allclose(model.forecast(line, 3).expected[:, 0], [200, 201, 202], atol=1e-3)


def test_fit_converges_when_constant_state_is_collinear_with_means():
    model = sc.StateSpace(2).fit(5 + 3 * np.arange(50.0))
    assert model.result_.converged


def test_local_level_model_matches_statsmodels():
    api = pytest.importorskip("statsmodels.api")
    flow = api.datasets.nile.load().data["volume"]
    initial_params = {"transitions": 1, "loadings": 1, "means": 0, "initial_mean": 0}
    model = sc.StateSpace(
        1, init=initial_params | {"initial_covariance": 1e9}, fixed=list(initial_params), tol=1e-12
    )
    reference = api.tsa.UnobservedComponents(flow, "llevel", use_exact_diffuse=True)
    actual = [model.fit(flow).measurement_noise_.item(), model.process_noise_.item()]
    assert_allclose(actual, reference.fit(method="nm", maxiter=500, disp=False).params, rtol=2e-3)


def test_fit_accepts_single_step_sequences():
    rows = simulate_vibration(100)
    model = sc.StateSpace(1).fit(rows, lengths=np.ones(100))
    assert_allclose(model.forecast(rows[:1]).expected[0], rows.mean(axis=0), atol=0.05)


def test_fit_excludes_time_columns_with_warning():
    frame = pd.DataFrame(simulate_vibration(200), columns=["$a$", "b"])
    frame = frame.assign(t=np.arange(200) / SAMPLING_RATE, day=pd.date_range("2020", periods=200))
    with pytest.warns(sc.FitWarning, match="'t', 'day' are left out"):
        model = sc.StateSpace(max_iter=3, tol=0).fit(frame)
    assert list(model.forecast(frame).expected) == ["$a$", "b"]
    assert list(model.summary().tables["shapes"]) == ["$a$", "b"]
    assert model.plot(frame)._repr_png_().startswith(b"\x89PNG")


CHIRP = np.sin(np.arange(60.0) ** 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.append(CHIRP, np.inf)}, "row 60: inf is infinite"),
        ({"X": pd.DataFrame({"a": CHIRP, "b": np.nan})}, "column 'b' has no values"),
        ({"X": pd.DataFrame({"a": CHIRP, "b": "on"})}, "row 0, column 'b': 'on' is not a number"),
        ({"X": np.ones(60)}, "every channel is constant"),
        ({"X": np.stack([CHIRP, -CHIRP])}, "120 observed values, too few .* one row for each step"),
        ({"X": CHIRP, "y": [30, 30]}, "lengths=y"),
        ({"X": CHIRP, "y": CHIRP}, "pass a measured input, such as a force, as inputs"),
        ({"X": CHIRP, "inputs": CHIRP[1:]}, r"inputs has shape \(59, 1\); it must have 60 rows"),
        ({"X": CHIRP, "inputs": np.append(np.nan, CHIRP[1:])}, "inputs is nan in row 0"),
        ({"X": CHIRP, "inputs": np.ones(60)}, "input 0 is constant"),
        (
            {"X": pd.DataFrame({"a": CHIRP}), "inputs": "force"},
            "names 'force', which the data lack",
        ),
    ],
)
def test_fit_rejects_invalid_data(arguments, message):
    with pytest.raises(sc.DataError, match=message):
        sc.StateSpace().fit(**arguments)


def test_fit_rejects_invalid_settings():
    with pytest.raises(ValueError, match="sampling_rate must be positive"):
        sc.StateSpace(2, 0).fit(CHIRP)
    with pytest.raises(sc.DataError, match="process_noise is not positive semi-definite"):
        sc.StateSpace(init={"process_noise": [[1, 2], [2, 1]]}).fit(CHIRP)
    with pytest.raises(sc.DataError, match="singular, so EM cannot estimate transitions"):
        sc.StateSpace(init={"process_noise": np.ones((2, 2))}).fit(CHIRP)


def test_inference_rejects_mismatched_data(case):
    with pytest.raises(sc.DataError, match="StateSpace is expecting 3 features"):
        case.fitted.filter(CHIRP)
    with pytest.raises(sc.DataError, match="expected one sequence, but the data contain 30"):
        case.fitted.forecast(case.rows)
