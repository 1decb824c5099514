import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import softcount as sc


@pytest.fixture
def sensors(run_cli):
    rng = np.random.default_rng(0)
    displacement = lfilter([1], [1, -0.98 * np.exp(0.2j * np.pi)], rng.normal(size=600)).real
    frame = pd.DataFrame(
        np.outer(displacement, [1, -0.5]) + rng.normal(size=(600, 2)), columns=["x", "y"]
    )
    frame.loc[5, "y"] = np.nan
    frame = frame.round(4).assign(run=np.repeat(["a", "b"], 300))
    frame.to_csv("sensors.csv", index=False)
    return frame


def test_statespace_commands_match_library(run_cli, sensors):
    options = "--groups run --sampling-rate 20 -o m.json --report m.html --json"
    fit = run_cli(f"fit statespace sensors.csv -k 2 {options}").json
    assert fit["tables"]["modes"]["data"][0][0] == pytest.approx(2, 0.02)
    score = run_cli("score m.json sensors.csv --json").json
    assert score["log_likelihood"] == pytest.approx(fit["log_likelihood"])

    model = sc.load("m.json")
    pd.testing.assert_frame_equal(run_cli("impute m.json sensors.csv").table, model.impute(sensors))
    states = run_cli("predict m.json sensors.csv").table
    pd.testing.assert_frame_equal(states, sensors.join(model.predict(sensors)))
    samples = run_cli("sample m.json -n 3 --sequences 2").table
    assert (list(samples), len(samples)) == (["sequence", "x", "y", "state_0", "state_1"], 6)
    refitted = run_cli(
        "fit statespace sensors.csv --groups run --init m.json --fixed means --json"
    ).json
    assert refitted["params"]["means"] == fit["params"]["means"]
    assert "no segments" in run_cli("predict m.json sensors.csv --segments").error_message


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}])
def test_modes_command_matches_library(run_cli, sensors, dialect):
    sensors = sensors.assign(time=np.arange(600) / 20)
    sensors[::-1].to_csv("timed.csv", index=False, **dialect)
    options = "--columns x,y --groups run -o modes.csv --report modes.html --json"
    actual = run_cli(f"modes timed.csv {options}").json["tables"]["modes"]["data"]
    expected = sc.identify_modes(sensors[["x", "y", "run"]], 20, groups="run")
    assert expected.frequencies == pytest.approx([2], 0.02)
    assert actual[0][0] == pytest.approx(expected.frequencies[0], 1e-3)
    assert pd.read_csv("modes.csv")["frequency"][0] == pytest.approx(actual[0][0])


def test_saved_model_reads_input_columns(run_cli, sensors):
    sensors.rename(columns={"x": "force"}).to_csv("sensors.csv", index=False)
    options = "--groups run --columns y --inputs force -o m.json --json"
    fit = run_cli(f"fit statespace sensors.csv {options}")
    assert fit.json["params"]["feedthrough"][0][0] < -0.1
    score = run_cli("score m.json sensors.csv --json").json
    assert score["log_likelihood"] == pytest.approx(fit.json["log_likelihood"])
    assert "has measured inputs" in run_cli("sample m.json -n 3").error_message


def test_fit_statespace_rejects_text_column(run_cli, sensors):
    assert "row 2, column 'run'" in run_cli("fit statespace sensors.csv").error_message
