"""Published analyses, compared with flexmix, poLCA, depmixS4, statsmodels and pscl."""

import json

import numpy as np
import pandas as pd
import pytest

import softcount as sc

SPEED_FAMILIES = {"rt": "gaussian", "correct": "categorical"}
TAYLOR_RULE = sc.Regression("fedfunds ~ fedfunds_lag + ogap + inf", shared="variance")
GNP_GROWTH = sc.Autoregression(1, "tied")
STUDENT_TERMS = "~ female + married + kid5 + phd + ment"

ESTIMATORS = {
    "mixreg_tone": sc.Mixture(2, sc.Regression("tuned ~ stretchratio")),
    "mixpoisson_patent": sc.Mixture(3, sc.Regression("Patents ~ lgRD", "poisson")),
    "mixlogit_betablocker": sc.Mixture(
        3, sc.Regression("Deaths ~ Treated", "binomial", trials="Total")
    ),
    "lcr_cheating": sc.Mixture(2, weights_formula="~ GPA"),
    "hmm_covariates_speed_current_row": sc.HMM(2, SPEED_FAMILIES, transitions_formula="~ Pacc"),
    "hmm_covariates_speed_previous_row": sc.HMM(
        2, SPEED_FAMILIES, transitions_formula="~ lag(Pacc, 1)"
    ),
    "msar_intercept_gnp_free_start": sc.HMM(2, GNP_GROWTH),
    "msar_intercept_gnp_stationary_start": sc.HMM(2, GNP_GROWTH, stationary=True),
    "msreg_fedfunds_free_start": sc.HMM(2, TAYLOR_RULE),
    "msreg_fedfunds_stationary_start": sc.HMM(2, TAYLOR_RULE, stationary=True),
    "negbin_biochemists_regression": sc.Mixture(
        1, sc.Regression(f"art {STUDENT_TERMS}", "negative_binomial")
    ),
    "zinb_biochemists_regression": sc.Mixture(
        1, sc.Regression(f"art {STUDENT_TERMS}", "negative_binomial", zero_inflation=STUDENT_TERMS)
    ),
    "zip_biochemists_regression": sc.Mixture(
        1, sc.Regression(f"art {STUDENT_TERMS}", "poisson", zero_inflation=STUDENT_TERMS)
    ),
}


@pytest.mark.usefixtures("ignore_fit_warnings")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_default_fit_matches_reference(real_data, name):
    entries = json.loads((real_data / "models" / "reference.json").read_text())["models"]
    (entry,) = [item for item in entries if item["id"] == name]
    frame = pd.read_csv(real_data / "models" / entry["file"])
    groups = entry["columns"].get("group") or entry["columns"].get("sequence")
    model = ESTIMATORS[name].fit(frame, groups=groups)

    assert model.log_likelihood_ == pytest.approx(entry["log_likelihood"], abs=0.01)
    assert (model.n_parameters_, model.n_observations_) == (entry["n_parameters"], entry["n_rows"])
    actual = dict(model.params_)
    if "weight_coefficients" in actual:
        # The reference class is the largest there, and the first here.
        proportions = model.predict_weights(frame).mean().to_numpy()
        coefficients = actual["weight_coefficients"][np.argsort(-proportions)]
        actual = {"coefficients": coefficients - coefficients[0]}
        actual["mean_class_shares"] = np.sort(proportions)[::-1]
    elif "transition_coefficients" in actual:
        actual["transition_coefficients"] = actual["transition_coefficients"][:, 1]
    else:
        actual["count_coefficients"] = actual["coefficients"]
    names = actual.keys() & entry["estimates"].keys()
    assert any(key.endswith("coefficients") for key in names)
    for key in names:
        expected = entry["estimates"][key]
        np.testing.assert_allclose(np.squeeze(actual[key]), expected, 0.01, 0.005, err_msg=key)
    if "standard_errors" in entry:
        assert_errors_match(model, frame, entry["standard_errors"])


def assert_errors_match(model, frame, references):
    result = sc.compute_standard_errors(model, frame)
    actual, tables = dict(result.standard_errors), model.summary(result).tables
    actual |= {"count_coefficients": actual.get("coefficients"), "theta": actual.get("shapes")}
    if "weight_coefficients" in actual:
        actual["coefficients"] = actual["weight_coefficients"]
    if "transition_coefficients" in actual:
        actual["transition_coefficients"] = actual["transition_coefficients"][:, 1]
        table = tables["parameters_standard_errors"]
        actual |= {"rt_mean": table.loc["rt", "mean"], "rt_sd": table.loc["rt", "sd"]}
        actual["p_correct"] = table.iloc[-1]
    if "sigma" in references:
        actual["sigma"] = tables["parameters_standard_errors"].iloc[-1]
    actual.setdefault("variances", actual.get("covariances"))
    for key, expected in references.items():
        if expected is not None:
            np.testing.assert_allclose(np.squeeze(actual[key]), expected, 0.01, err_msg=key)
