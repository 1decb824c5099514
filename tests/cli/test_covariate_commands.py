import numpy as np
import pytest

import softcount as sc
from tests.conformance.covariate_cases import make_frame


@pytest.fixture
def frame(run_cli):
    make_frame().round(4).to_csv("data.csv", index=False)
    return sc.read_table("data.csv")


@pytest.mark.parametrize(
    ("options", "estimator", "groups"),
    [
        (
            "mixture --formula wins~x --family binomial --trials 12 --shared x --groups unit",
            sc.Mixture(2, sc.Regression("wins ~ x", "binomial", trials=12, shared="x")),
            "unit",
        ),
        (
            "mixture --columns w --weights-formula ~age",
            sc.Mixture(2, {"w": "gaussian"}, weights_formula="~ age"),
            None,
        ),
        (
            "hmm --columns y --family autoregression --order 2 --stationary",
            sc.HMM(2, {"y": sc.Autoregression(2)}, stationary=True),
            None,
        ),
        (
            "hmm --formula y~x --transitions-formula ~z --start-formula ~age --groups unit",
            sc.HMM(2, sc.Regression("y ~ x"), transitions_formula="~ z", start_formula="~ age"),
            "unit",
        ),
    ],
)
def test_commands_match_library(run_cli, frame, options, estimator, groups):
    command, options = options.split(" ", 1)
    fit = run_cli(f"fit {command} data.csv {options} --n-init 3 -o m.json --json").json
    estimator.set_params(n_init=3).fit(frame, groups=groups)
    assert fit["log_likelihood"] == pytest.approx(estimator.log_likelihood_, abs=1e-3)
    predictions = run_cli("predict m.json data.csv").table
    np.testing.assert_array_equal(predictions.iloc[:, -2], estimator.predict(frame))
    resumed = run_cli(
        f"fit {command} data.csv --init m.json --max-iter 0 --json --errors none"
    ).json
    assert resumed["log_likelihood"] == pytest.approx(fit["log_likelihood"], abs=1e-6)
    assert resumed["fit"]["n_parameters"] == fit["fit"]["n_parameters"]


def test_response_and_sample_need_only_covariates(run_cli, frame):
    run_cli("fit mixture data.csv --formula y~x --n-init 3 -o m.json")
    frame[["x"]].to_csv("new.csv", index=False)
    predictions = run_cli("predict m.json new.csv --response").table
    np.testing.assert_allclose(predictions.expected_y, sc.load("m.json").predict_response(frame))
    assert list(run_cli("sample m.json --covariates new.csv").table) == ["x", "y", "component"]
