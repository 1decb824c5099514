"""`identify_modes` and the validation of `StateSpace.modes`, compared with simulated frames."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import softcount as sc

pytestmark = pytest.mark.filterwarnings("error")

SAMPLING_RATE = 100.0


class ShearFrame:
    """A lightly damped shear frame under white forces, with sensors in different units."""

    def __init__(self, n_storeys, n_channels, max_frequency=35):
        stiffness = 2 * np.eye(n_storeys) - np.eye(n_storeys, k=1) - np.eye(n_storeys, k=-1)
        stiffness[-1, -1] = 1
        eigenvalues, vectors = np.linalg.eigh(stiffness)
        self.frequencies = max_frequency * np.sqrt(eigenvalues / eigenvalues[-1])
        self.damping_ratios = np.linspace(0.01, 0.0013, n_storeys)
        storeys = np.linspace(n_storeys - 1, 0, n_channels).round().astype(int)
        self.shapes = vectors[storeys].T * np.geomspace(1e-3, 1e3, n_channels)

    def simulate_response(self, n_steps, seed=0, force_scales=1.0):
        rng, ratios = np.random.default_rng(seed), self.damping_ratios
        angles = 2 * np.pi * self.frequencies / SAMPLING_RATE
        poles = np.exp(angles * (1j * np.sqrt(1 - ratios**2) - ratios))
        forces = force_scales * rng.normal(size=(len(poles), n_steps + 2000))
        responses = [
            signal.lfilter([1], [1, -p], f).imag for p, f in zip(poles, forces, strict=True)
        ]
        rows = np.transpose(responses)[2000:] @ self.shapes
        return rows + 0.1 * rows.std(axis=0) * rng.normal(size=rows.shape)


TALL_FRAME, LOW_FRAME = ShearFrame(10, 4), ShearFrame(2, 2)


@pytest.mark.parametrize("missing", ["none", "scattered", "periodic", "outage"])
def test_identify_modes_finds_exactly_the_ten_modes(missing):
    rows = TALL_FRAME.simulate_response(20_000)
    if missing == "scattered":
        rows[np.random.default_rng(0).random(rows.shape) < 0.05] = np.nan
    elif missing == "periodic":
        rows[np.arange(len(rows)) % 400 < 40] = np.nan
    elif missing == "outage":
        rows[3000:6000, 1] = np.nan
    modes = sc.identify_modes(rows, SAMPLING_RATE)
    assert_allclose(modes.frequencies, TALL_FRAME.frequencies, rtol=0.005)
    assert_allclose(modes.damping_ratios, TALL_FRAME.damping_ratios, rtol=0.4)
    expected = TALL_FRAME.shapes / np.nanstd(rows, axis=0)
    cosines = np.abs((modes.scaled_shapes * expected).sum(axis=1)) / np.linalg.norm(
        expected, axis=1
    )
    assert_allclose(cosines, np.linalg.norm(modes.scaled_shapes, axis=1), rtol=0.005)


@pytest.mark.parametrize("has_missing", [False, True])
def test_modes_of_oversampled_frame_are_resolved(has_missing):
    frame = ShearFrame(10, 3, max_frequency=2)
    rows = frame.simulate_response(120_000)
    if has_missing:
        rows[np.random.default_rng(0).random(rows.shape) < 0.01] = np.nan
        rows[3000:6000, 1] = np.nan
    modes = sc.identify_modes([rows[:70_000], rows[70_000:], rows[:50]], SAMPLING_RATE)
    assert_allclose(modes.frequencies, frame.frequencies, rtol=0.01)
    members = modes.poles.query("mode > 0")
    assert_allclose(members["frequency"], modes.frequencies[members["mode"] - 1], rtol=0.02)


def test_edge_of_sharp_high_pass_filter_is_not_a_mode():
    noise = np.random.default_rng(0).normal(size=(100_000, 3))
    rows = signal.sosfiltfilt(signal.butter(8, 0.01, "high", output="sos"), noise, axis=0)
    assert not len(sc.identify_modes(rows).frequencies)


def test_bursts_of_excitation_add_no_modes():
    force_scales = np.exp(1.5 * np.random.default_rng(0).normal(size=32)).repeat(1000)
    rows = TALL_FRAME.simulate_response(30_000, force_scales=force_scales)
    modes = sc.identify_modes(rows, SAMPLING_RATE)
    assert_allclose(modes.frequencies, TALL_FRAME.frequencies, rtol=0.005)
    assert_allclose(modes.damping_ratios, TALL_FRAME.damping_ratios, rtol=0.5)


@pytest.mark.parametrize("drift", [0, 0.02])
def test_mains_hum_is_not_a_mode(drift):
    rows = LOW_FRAME.simulate_response(10_000)
    phases = 2 * np.pi * np.cumsum(60 + drift * np.sin(np.arange(10_000) / 500)) / SAMPLING_RATE
    rows += 0.3 * np.outer(np.sin(phases), rows.std(axis=0))
    with pytest.warns(sc.FitWarning, match=r"frequency (40|39\.9).*: a pure tone"):  # Aliased.
        modes = sc.identify_modes(rows, SAMPLING_RATE)
    assert_allclose(modes.frequencies, LOW_FRAME.frequencies, rtol=0.005)


def test_record_of_only_a_tone_reports_it():
    wave = np.sin(2 * np.pi * 2 * np.arange(2000) / 50)
    rows = wave[:, None] + 0.3 * np.random.default_rng(0).normal(size=(2000, 2))
    assert_allclose(sc.identify_modes(rows, 50).frequencies, [2], rtol=0.005)
    model = sc.StateSpace(sampling_rate=50, max_iter=50).fit(rows)
    assert_allclose(model.modes().frequencies, [2], rtol=0.005)


@pytest.mark.parametrize("limits", [(-1.5, 1.5), (-np.inf, 1.2)])
def test_clipping_adds_no_modes_and_retains_shapes(limits):
    frame = ShearFrame(2, 2, max_frequency=12)
    rows = frame.simulate_response(10_000)
    expected = sc.identify_modes(rows, SAMPLING_RATE)
    rows[:, 0] = rows[:, 0].clip(*np.multiply(limits, rows[:, 0].std()))
    with pytest.warns(sc.FitWarning, match="column 0: up to 1.% of the samples are clipped"):
        modes = sc.identify_modes(rows, SAMPLING_RATE)
    assert_allclose(modes.frequencies, frame.frequencies, rtol=0.005)
    assert_allclose(modes.shapes, expected.shapes, rtol=0.03)


def test_channel_that_is_mostly_zero_is_not_clipped():
    rows = LOW_FRAME.simulate_response(5000)
    rainfall = np.maximum(np.random.default_rng(1).normal(size=5000) - 1.3, 0)
    modes = sc.identify_modes(np.column_stack([rows, rainfall]), SAMPLING_RATE)
    assert_allclose(modes.frequencies, LOW_FRAME.frequencies, rtol=0.005)


def test_mode_that_high_orders_split_is_reported_once():
    frame = ShearFrame(3, 3, max_frequency=21)
    modes = sc.identify_modes(frame.simulate_response(12_000)[:, :2], SAMPLING_RATE)
    assert_allclose(modes.frequencies, frame.frequencies, rtol=0.005)


def test_stuck_sensor_does_not_split_modes():
    rows = LOW_FRAME.simulate_response(10_000)
    rows[4000:, 1] = 0
    with pytest.warns(sc.FitWarning, match="column 1: up to 60% of the samples are stuck"):
        modes = sc.identify_modes(rows, SAMPLING_RATE)
    assert_allclose(modes.frequencies, LOW_FRAME.frequencies, rtol=0.005)


def test_summary_shows_small_damping_ratios():
    model = sc.StateSpace(4, sampling_rate=SAMPLING_RATE).fit(LOW_FRAME.simulate_response(3000))
    assert f"{model.modes().damping_ratios.min():.6f}" in str(model.summary())


def test_standard_errors_match_sampling_distribution():
    results = [
        sc.identify_modes(LOW_FRAME.simulate_response(5000, seed), SAMPLING_RATE, horizon=10)
        for seed in range(40)
    ]
    for name, error_name in [
        ("frequencies", "frequency_standard_errors"),
        ("damping_ratios", "damping_ratio_standard_errors"),
        ("shapes", "shape_standard_errors"),
    ]:
        values, errors = ([getattr(modes, key) for modes in results] for key in (name, error_name))
        assert_allclose(np.mean(errors, axis=0), np.std(values, axis=0), rtol=0.35, atol=1e-14)


def test_identify_modes_matches_published_palisaden_frequencies(real_data):
    entry = json.loads((real_data / "reference.json").read_text())["palisaden_modes"]
    modes = sc.identify_modes(np.load(real_data / entry["data"]), 20)
    assert_allclose(modes.frequencies[:3], entry["published"]["ssi_cov_frequencies_hz"], rtol=0.005)
    assert_allclose(modes.damping_ratios[:3], entry["damping_ratios"], rtol=0.15)
    assert modes.frequencies.max() < 8  # The edge of the anti-aliasing filter.


def test_filtered_noise_has_no_modes():
    noise = np.random.default_rng(0).normal(size=(10_000, 3))
    for rows in (noise, signal.sosfilt(signal.butter(6, 0.5, output="sos"), noise, axis=0)):
        modes = sc.identify_modes(rows)
        assert modes.table.empty
    assert "0 stable modes" in str(modes.summary())
    assert modes.plot().axes


def test_identify_modes_reduces_many_channels(tmp_path):
    frame = ShearFrame(3, 40)
    modes = sc.identify_modes(frame.simulate_response(6000), SAMPLING_RATE, orders=20)
    assert_allclose(modes.frequencies, frame.frequencies, rtol=0.005)
    assert (modes.shapes.shape, modes.poles["order"].max()) == ((3, 40), 20)
    sc.write_report(modes, None, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<img") == 2


def test_resonance_of_measured_input_is_not_a_mode():
    rng = np.random.default_rng(0)
    force = signal.lfilter([1], [1, -0.99 * np.exp(0.4j)], rng.normal(size=5000)).real
    response = signal.lfilter([0, 1], [1, -0.99 * np.exp(1.2j)], force + rng.normal(size=5000)).real
    response += rng.normal(size=5000)
    assert len(sc.identify_modes(response).frequencies) == 2
    assert_allclose(sc.identify_modes(response, 2 * np.pi, inputs=force).frequencies, [1.2], 0.005)


def test_underfitted_model_omits_and_reports_unreproduced_modes(tmp_path):
    sc.save(
        sc.StateSpace(12, SAMPLING_RATE).fit(TALL_FRAME.simulate_response(8000)),
        tmp_path / "m.json",
    )
    model = sc.load(tmp_path / "m.json")
    with pytest.warns(sc.FitWarning, match="does not reproduce the modes at .* increase n_states"):
        modes = model.modes()
    assert len(modes.frequencies) + len(model.summary().tables["missed_modes"]) == 10
    nearest = np.abs(modes.frequencies[:, None] - TALL_FRAME.frequencies).argmin(axis=1)
    assert_allclose(modes.frequencies, TALL_FRAME.frequencies[nearest], rtol=0.01)
    assert len(model.modes(validate=False).frequencies) > len(modes.frequencies)


def test_overfitted_model_stops_early_without_spurious_modes():
    model = sc.StateSpace(32, SAMPLING_RATE).fit(TALL_FRAME.simulate_response(8000))
    assert (model.result_.stop_reason, model.n_iter_ < 30) == ("early_stop", True)
    assert_allclose(model.modes().frequencies, TALL_FRAME.frequencies, rtol=0.005)
    assert len(model.modes(validate=False).frequencies) > 10


@pytest.mark.parametrize(
    ("n_steps", "arguments", "message"),
    [
        (50, {}, "too short to identify modes"),
        (500, {"orders": [2, 4]}, "at least 4 model orders"),
        (500, {"orders": 100}, "the data support at most"),
        (500, {"horizon": 400}, "horizon must be at most 125"),
        (500, {"sampling_rate": 0}, "sampling_rate must be positive"),
    ],
)
def test_identify_modes_rejects_invalid_input(n_steps, arguments, message):
    with pytest.raises(ValueError, match=message):
        sc.identify_modes(LOW_FRAME.simulate_response(n_steps), **arguments)
