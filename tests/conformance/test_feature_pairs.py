"""Every pair of a model, a data condition and an operation matches an equivalent computation.

The table is a pairwise covering: each model meets each operation under one condition, and the
conditions rotate, so that each also meets every model and every operation.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone

import softcount as sc
from softcount.partitioned import table_sample
from tests.conformance.covariate_cases import UNIT_LENGTH, make_frame
from tests.oracles import assert_close, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error", "ignore::softcount.FitWarning")

LINE = sc.Regression("y ~ x")
NUMBERS = {("y", "w"): "gaussian"}
COUNTS = {"count": "negative_binomial", "visits": "zero_inflated"}

# The estimator, its modelled columns, and whether the rows of a unit form a sequence or a group.
MODELS = {
    "structure": (sc.Mixture(2, {("y", "w"): sc.Gaussian("VEV")}), ["y", "w"], False),
    "counts": (sc.Mixture(2, COUNTS), ["count", "visits"], False),
    "regression": (sc.Mixture(2, LINE, weights_formula="~ z"), ["y"], False),
    "groups": (sc.Mixture(2, LINE, weights_formula="~ age"), ["y"], True),
    "transitions": (sc.HMM(2, NUMBERS, transitions_formula="~ z"), ["y", "w"], True),
    "lags": (sc.HMM(2, sc.Regression("y ~ x + lag(y, 1)"), stationary=True), ["y"], True),
    "left_to_right": (sc.HMM(2, NUMBERS, topology="left_to_right"), ["y", "w"], True),
    "durations": (sc.HMM(2, NUMBERS, durations="poisson"), ["y", "w"], True),
}
CONDITIONS = ["missing", "weights", "labels", "fixed"]


@dataclass
class Scenario:
    """A fitted model, with the arguments of its fit and the modelled `columns`."""

    model: sc.Mixture | sc.HMM
    frame: pd.DataFrame
    roles: dict[str, str]
    columns: list[str]

    @property
    def unweighted_roles(self):
        return {role: name for role, name in self.roles.items() if role != "sample_weight"}

    @cached_property
    def errors(self):
        return sc.compute_standard_errors(self.model, self.frame, **self.roles)

    def take_em_steps(self, X, roles, count=2):
        estimator = clone(self.model).set_params(init=self.model.params_)
        return estimator.set_params(**make_plain_em_settings(count)).fit(X, **roles)

    def repeat_units(self):
        """Return a frame and its roles, with repeated units in place of any weights."""
        if "sample_weight" not in self.roles:
            return self.frame, self.roles
        size = UNIT_LENGTH if "groups" in self.roles else 1
        units = np.arange(len(self.frame)).reshape(-1, size)
        rows = units.repeat(self.frame["weight"][::size], axis=0).ravel()
        frame = self.frame.iloc[rows].reset_index(drop=True)
        return frame.assign(unit=frame.index // size), self.unweighted_roles


@cache
def make_scenario(model_name, condition):
    estimator, columns, has_groups = MODELS[model_name]
    estimator, frame, rng = (
        clone(estimator).set_params(n_init=2),
        make_frame(),
        np.random.default_rng(1),
    )
    roles = {"groups": "unit"} if has_groups else {}
    units = frame["unit"].to_numpy() if has_groups else np.arange(len(frame))
    if condition == "missing":
        frame[columns] = frame[columns].mask(rng.random((len(frame), len(columns))) < 0.1)
        frame.loc[2, columns] = np.nan
    elif condition == "weights":
        frame["weight"] = rng.integers(0, 3, len(frame))[units]
        roles["sample_weight"] = "weight"
    elif condition == "labels":
        # One label for a unit, on its last row, is consistent with every topology.
        labels = pd.Series(np.where(frame["y"] - 0.5 * frame["x"] > 1.5, "b", "a"))
        frame["label"] = labels.where(frame.index % (3 * UNIT_LENGTH) == UNIT_LENGTH - 1)
        roles["labels"] = "label"
    else:
        params = estimator.fit(frame, **roles).params_
        estimator.set_params(init=params, fixed=list(params)[-1:])
    return Scenario(estimator.fit(frame, **roles), frame, roles, columns)


def check_partitions(scenario, partitioned, concatenate):
    model, frame, roles = scenario.model, scenario.frame, scenario.unweighted_roles
    actual, expected = (scenario.take_em_steps(X, scenario.roles) for X in (partitioned, frame))
    assert_close(actual.params_, expected.params_)
    assert actual.bic() == pytest.approx(expected.bic(), 1e-10)
    for method in (model.predict_proba, model.score_samples):
        np.testing.assert_allclose(
            concatenate(method(partitioned, **roles)), method(frame, **roles)
        )


def check_scan(scenario, directory):
    scenario.frame.to_csv(directory / "data.csv", index=False)
    scan = sc.scan_table(directory / "data.csv", piece_bytes=15_000)
    check_partitions(scenario, scan, lambda parts: np.concatenate(list(parts)))


def check_dask(scenario, directory):
    check_partitions(scenario, dd.from_pandas(scenario.frame, 4), lambda result: result.compute())


def check_loading(scenario, directory):
    sc.save(scenario.model, directory / "model.json")
    loaded = sc.load(directory / "model.json")
    actual = sc.compute_standard_errors(loaded, scenario.frame, **scenario.roles)
    pd.testing.assert_frame_equal(actual.table, scenario.errors.table, rtol=1e-3)


def check_standard_errors(scenario, directory):
    """The errors equal those of the units in reverse order, repeated instead of weighted."""
    frame, roles = scenario.repeat_units()
    frame = frame.iloc[np.argsort(-frame["unit"].to_numpy(), kind="stable")]
    expected = sc.compute_standard_errors(scenario.take_em_steps(frame, roles, 0), frame, **roles)
    pd.testing.assert_frame_equal(scenario.errors.table, expected.table, rtol=1e-3, atol=1e-6)


def check_bootstrap(scenario, directory):
    actual = sc.bootstrap(scenario.model, scenario.frame, n=20, **scenario.roles).table
    expected = scenario.errors.table
    ratios = (actual["standard_error"] / expected["standard_error"])[expected["note"] == ""]
    assert 0.6 < ratios.median() < 1.6


def check_selection(scenario, directory):
    model, (frame, roles) = scenario.model, scenario.repeat_units()
    selection = sc.select(model, scenario.frame, [2], "heldout", folds=2, **scenario.roles)
    row = selection.table.loc[2]
    assert row["bic"] == pytest.approx(model.bic(frame, **roles), 1e-6)
    assert -0.5 < (row["heldout"] - model.log_likelihood_) / model.n_observations_ < 0


def check_residuals(scenario, directory):
    residuals = scenario.model.compute_residuals(scenario.frame, **scenario.roles)
    observed = scenario.frame[scenario.columns]
    assert residuals[observed.isna()].isna().all(axis=None)
    assert np.nanstd(residuals) == pytest.approx(1, abs=0.2)


def check_sampling(scenario, directory):
    """A likelihood-ratio test does not reject the model on its own sample."""
    model, covariates = scenario.model, scenario.frame[["unit", "x", "z", "age"]]
    rows, _ = model.sample(300, **{"covariates": covariates} if model.terms_ else {})
    roles = (
        {"groups": "unit"} if isinstance(model, sc.Mixture) and "groups" in scenario.roles else {}
    )
    if not roles:
        rows = rows.drop(columns="unit", errors="ignore")
    refitted = scenario.take_em_steps(rows, roles, 10)
    statistic = 2 * (refitted.log_likelihood_ - model.log_likelihood(rows, **roles))
    assert 0 < statistic < stats.chi2.isf(1e-4, model.n_parameters_)


OPERATIONS = {
    "scan": check_scan,
    "dask": check_dask,
    "loading": check_loading,
    "standard_errors": check_standard_errors,
    "bootstrap": check_bootstrap,
    "selection": check_selection,
    "residuals": check_residuals,
    "sampling": check_sampling,
}
TABLE = [
    (model_name, CONDITIONS[(model_index + index) % len(CONDITIONS)], operation)
    for model_index, model_name in enumerate(MODELS)
    for index, operation in enumerate(OPERATIONS)
]


@pytest.mark.parametrize(("model_name", "condition", "operation"), TABLE)
def test_feature_pair_matches_equivalent(model_name, condition, operation, tmp_path):
    OPERATIONS[operation](make_scenario(model_name, condition), tmp_path)


@pytest.mark.parametrize(
    "operation",
    [
        sc.bootstrap,
        sc.compute_standard_errors,
        sc.compute_fit_statistics,
        sc.select,
        sc.Mixture.plot,
    ],
)
def test_analysis_rejects_partitioned_data(operation):
    scenario = make_scenario("structure", "missing")
    with pytest.raises(sc.DataError, match="needs its data in memory"):
        operation(scenario.model, dd.from_pandas(scenario.frame, 2))


@pytest.mark.parametrize(
    "estimator", [sc.Mixture(weights_formula="~ z"), sc.HMM(transitions_formula="~ lag(z, 1)")]
)
def test_partitioned_fit_with_formula_finds_category_outside_sample(estimator, monkeypatch):
    monkeypatch.setattr(table_sample, "MAX_SAMPLE_ROWS", 100)
    frame = make_frame()[["unit", "z", "y"]].assign(colour=["red", "blue"] * 150)
    frame.loc[[3, 104, 207], "colour"] = ["cyan", "green", "pink"]
    roles = {"groups": "unit"} if isinstance(estimator, sc.HMM) else {}
    estimator = clone(estimator).set_params(n_init=1, max_iter=1, tol=0)
    model = estimator.fit(dd.from_pandas(frame, 3), **roles)
    assert model.families_["colour",].levels_ == [["blue", "cyan", "green", "pink", "red"]]


def test_cross_validation_accepts_label_that_occurs_once():
    frame = make_frame()[["y", "w"]]
    labels = pd.Series({frame["y"].idxmin(): "low", frame["y"].idxmax(): "high"})
    selection = sc.select(sc.Mixture(n_init=2), frame, [2], "heldout", folds=2, labels=labels)
    difference = selection.table["heldout"][2] - selection.best.log_likelihood_
    assert -50 < difference < 0


def test_impute_warns_of_cells_without_lag():
    frame = make_frame()[["unit", "x", "y"]].astype({"y": float})
    frame.loc[[0, 7, 8], "y"] = np.nan  # Row 0 begins a sequence, and row 7 is the lag of row 8.
    with pytest.warns(sc.FitWarning, match="2 of the missing cells are not imputed"):
        imputed = make_scenario("lags", "missing").model.impute(frame)
    assert imputed.index[imputed["y"].isna()].tolist() == [0, 8]


def test_from_params_rejects_logit_coefficients_by_name():
    params = {"weight_coefficients": [[0], [1]], "rates": [[1], [5]]}
    with pytest.raises(sc.DataError, match="from_params does not support weight_coefficients"):
        sc.Mixture.from_params(params, weights_formula="~ 1")
