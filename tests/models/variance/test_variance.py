"""`VarianceComponents`: reference results, numerical edge cases and invalid input."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import softcount as sc
from tests.oracles import assert_close, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")
parametrize_methods = pytest.mark.parametrize("method", ["ml", "reml"])


def make_grouped_data():
    """Return unbalanced groups with a numeric and a categorical fixed effect."""
    rng = np.random.default_rng(0)
    herd = np.repeat(np.arange(25), rng.integers(1, 12, 25))
    frame = pd.DataFrame({"herd": herd, "age": rng.normal(size=len(herd))})
    frame["feed"] = rng.choice(["hay", "oats", "rye"], len(herd))
    effects = rng.normal(size=25)[herd] + rng.normal(size=len(herd))
    return frame.assign(milk=10 + frame.age + (frame.feed == "oats") + effects)


def simulate_marker_trait(n_individuals=60, n_markers=90, heritability=0.5, seed=0):
    """Return a singular kinship matrix from centred markers, and a trait."""
    rng = np.random.default_rng(seed)
    genotypes = rng.binomial(2, 0.3, (n_individuals, n_markers))
    genotypes = (genotypes - genotypes.mean(axis=0)) / np.sqrt(0.42 * n_markers)
    noise = np.sqrt(1 - heritability) * rng.normal(size=n_individuals)
    genetic_values = np.sqrt(heritability) * genotypes @ rng.normal(size=n_markers)
    return genotypes @ genotypes.T, genetic_values + noise


class DenseReference:
    """The mixed-model formulas on dense matrices. `incidence` maps individuals to records."""

    def __init__(self, variances, design, y, incidence, kinship, method):
        self.variances, self.y, self.cross_kinship = variances, y, incidence @ kinship
        self.record_kinship, self.kinship = self.cross_kinship @ incidence.T, kinship
        inverse = np.linalg.inv(variances[0] * self.record_kinship + variances[1] * np.eye(len(y)))
        self.covariance = np.linalg.inv(design.T @ inverse @ design)
        self.coefficients = self.covariance @ design.T @ inverse @ y
        self.projection = inverse - inverse @ design @ self.covariance @ design.T @ inverse
        self.weighting = self.projection if method == "reml" else inverse
        self.log_likelihood = (
            np.linalg.slogdet(inverse / (2 * np.pi))[1] - y @ self.projection @ y
        ) / 2
        if method == "reml":
            self.log_likelihood += np.linalg.slogdet(2 * np.pi * self.covariance)[1] / 2

    def compute_effects(self):
        cross_covariance = self.variances[0] * self.cross_kinship
        gain = cross_covariance.T @ self.projection
        error_covariance = self.variances[0] * self.kinship - gain @ cross_covariance
        return np.column_stack([gain @ self.y, np.sqrt(np.diag(error_covariance))])

    def compute_variance_covariance(self):
        """Invert the observed information: twice the average, minus the expected."""
        derivatives = np.array([self.record_kinship, np.eye(len(self.y))])
        variates, products = derivatives @ self.projection @ self.y, derivatives @ self.weighting
        expected = np.einsum("aij,bji->ab", products, products) / 2
        return np.linalg.inv(variates @ self.projection @ variates.T - expected)


def get_variances(model):
    return np.array([model.group_variance_, model.residual_variance_])


def test_fit_matches_lme4_and_anova_on_dyestuff(real_data):
    entry = json.loads((real_data / "reference.json").read_text())["dyestuff_ml"]
    frame = sc.read_table(real_data / entry["data"])
    model = sc.VarianceComponents("ml").fit(frame, "Yield", groups="Batch")
    assert model.log_likelihood_ == pytest.approx(entry["loglik"], abs=1e-8)
    assert_allclose(model.coefficients_, entry["mean"])
    assert_allclose(
        get_variances(model), [entry["batch_variance"], entry["residual_variance"]], 1e-6
    )
    assert_allclose(model.breeding_values_[list("ABCDEF")], entry["batch_effects"], 1e-6)

    batches = frame.groupby("Batch").Yield
    within = batches.var().mean()
    restricted = sc.VarianceComponents().fit(None, frame.Yield, groups=frame.Batch)
    assert_allclose(get_variances(restricted), [batches.mean().var() - within / 5, within], 1e-6)


@parametrize_methods
def test_fit_matches_statsmodels_on_unbalanced_groups(method):
    formulas, frame = pytest.importorskip("statsmodels.formula.api"), make_grouped_data()
    reference = formulas.mixedlm("milk ~ feed + age", frame, groups="herd")
    reference = reference.fit(reml=method == "reml", gtol=1e-8)
    model = sc.VarianceComponents(method).fit(
        frame[["feed", "age", "herd"]], frame.milk, groups="herd"
    )
    assert model.coefficient_names_ == ["intercept", "feed=oats", "feed=rye", "age"]
    assert model.log_likelihood_ == pytest.approx(reference.llf, abs=1e-8)
    assert_allclose(model.coefficients_, reference.fe_params, atol=1e-6)
    assert_allclose(get_variances(model), [reference.cov_re.iloc[0, 0], reference.scale], 1e-5)
    assert_allclose(model.predict(frame), reference.fittedvalues, atol=1e-5)


@threadpool_limits.wrap(1)  # BLAS threads are slower for matrices this small.
def maximize_likelihood(problem):
    return optimize.minimize(
        lambda log_variances: -DenseReference(np.exp(log_variances), *problem).log_likelihood,
        [-0.7, -0.7],
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-12},
    )


@parametrize_methods
@pytest.mark.parametrize("records", ["one each", "some missing", "any number"])
def test_kinship_fit_matches_direct_maximization(method, records):
    (kinship, y), rng = simulate_marker_trait(), np.random.default_rng(1)
    individual_indices, fit_params = np.arange(60), {"kinship": kinship}
    if records == "some missing":
        y[::7] = np.nan
    if records == "any number":
        individual_indices = rng.integers(60, size=90)
        names = np.array([f"cow {index}" for index in range(60)])
        y = y[individual_indices] + rng.normal(size=90) / 2
        fit_params = {"kinship": pd.DataFrame(kinship, names, names).iloc[:, ::-1]}
        fit_params["groups"] = names[individual_indices]
    x, observed = rng.normal(size=len(y)), ~np.isnan(y)
    model = sc.VarianceComponents(method).fit(x, y, **fit_params)

    design, incidence = np.column_stack([x**0, x]), np.eye(60)[individual_indices]
    problem = design[observed], y[observed], incidence[observed], kinship, method
    optimum = maximize_likelihood(problem)
    assert model.log_likelihood_ == pytest.approx(-optimum.fun, abs=1e-8)
    assert_allclose(get_variances(model), np.exp(optimum.x), 1e-4)

    dense, tables = DenseReference(get_variances(model), *problem), model.summary().tables
    assert_allclose(tables["effects"].iloc[:, :2], dense.compute_effects(), atol=1e-8)
    errors = np.sqrt(np.diag(dense.covariance))
    assert_allclose(tables["coefficients"].T, [dense.coefficients, errors], atol=1e-6)

    def compute_heritability(variances):
        return 1 / (1 + variances[1] / variances[0] / np.diag(dense.record_kinship).mean())

    jacobian = np.vstack([np.eye(2), optimize.approx_fprime(dense.variances, compute_heritability)])
    errors = np.sqrt(np.diag(jacobian @ dense.compute_variance_covariance() @ jacobian.T))
    expected = [*dense.variances, compute_heritability(dense.variances)]
    assert_allclose(tables["variances"]["estimate"], expected, 1e-5)
    assert_allclose(tables["variances"]["standard_error"], errors, 3e-4)  # Finite differences.


def test_reml_iteration_matches_henderson_equations():
    frame = make_grouped_data()
    init = {"coefficients": [0, 0], "group_variance": 3.0, "residual_variance": 0.5}
    model = sc.VarianceComponents(init=init, **make_plain_em_settings(1))
    model.fit(frame.age, frame.milk, groups=frame.herd)
    inputs = np.column_stack([frame.age**0, frame.age, np.eye(25)[frame.herd]])
    covariance = np.linalg.inv(inputs.T @ inputs / 0.5 + np.diag([0, 0] + [1 / 3] * 25))
    mean = covariance @ inputs.T @ frame.milk / 0.5
    residual = (frame.milk - inputs @ mean) ** 2 + np.diag(inputs @ covariance @ inputs.T)
    assert_allclose(
        get_variances(model), [(mean**2 + np.diag(covariance))[2:].mean(), residual.mean()]
    )


def test_fit_decomposes_kinship_once(monkeypatch):
    calls, eigh = [], linalg.eigh
    monkeypatch.setattr(linalg, "eigh", lambda *a, **k: calls.append(1) or eigh(*a, **k))
    kinship, y = simulate_marker_trait()
    model = sc.VarianceComponents(**make_plain_em_settings(30)).fit(None, y, kinship=kinship)
    assert model.n_iter_ == 30
    assert len(calls) == 1


def fit_grouped_data(method, **settings):
    return sc.VarianceComponents(method, **settings).fit(make_grouped_data(), "milk", groups="herd")


def test_log_likelihood_is_additive_over_independent_groups():
    model, frame = fit_grouped_data("ml"), make_grouped_data()
    parts = [model.log_likelihood(rows) for _, rows in frame.groupby(frame.herd % 3)]
    assert sum(parts) == pytest.approx(model.log_likelihood_, 1e-12)


@parametrize_methods
def test_loaded_kinship_model_reproduces_predictions_and_summary(method, tmp_path):
    frame, names = make_grouped_data(), list(range(30))
    kinship = pd.DataFrame(simulate_marker_trait(30)[0], names, names)
    fitted = sc.VarianceComponents(method).fit(frame, "milk", groups="herd", kinship=kinship)
    sc.save(fitted, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(frame), fitted.predict(frame))
    assert loaded.summary().to_dict() == fitted.summary().to_dict()
    assert loaded.log_likelihood(frame, kinship=kinship) == pytest.approx(fitted.log_likelihood_)


def test_from_params_reproduces_fitted_score():
    frame = make_grouped_data()
    data = {"X": frame[["age"]].to_numpy(), "y": frame.milk, "groups": frame.herd}
    fitted = sc.VarianceComponents().fit(**data)
    model = sc.VarianceComponents.from_params(fitted.params_)
    assert model.score(**data) == pytest.approx(fitted.log_likelihood_ / len(frame))
    assert model.plot()._repr_png_().startswith(b"\x89PNG")


@parametrize_methods
def test_fit_is_scale_equivariant(method):
    frame = make_grouped_data()
    rescaled = frame.assign(milk=1e-6 * (frame.milk + 1e8), age=1e5 * (frame.age + 1e6))
    expected = fit_grouped_data(method)
    actual = sc.VarianceComponents(method).fit(rescaled, "milk", groups="herd")
    assert_allclose(get_variances(actual), 1e-12 * get_variances(expected), 1e-5)
    assert_allclose(actual.breeding_values_, 1e-6 * expected.breeding_values_, atol=1e-11)


def test_fit_reaches_and_reports_zero_variance():
    y = np.tile([1.0, 2.0, 6.0], 4) + np.repeat([0, 0.1, 0, -0.1], 3)
    with pytest.warns(sc.FitWarning, match="group_variance is at its lower bound of 0"):
        model = sc.VarianceComponents().fit(None, y, groups=np.repeat(range(4), 3))
    assert_allclose(get_variances(model), [0, y.var(ddof=1)])
    kinship, y = simulate_marker_trait(n_markers=20, heritability=1)
    with pytest.warns(sc.FitWarning, match="residual_variance is at its lower bound of 0"):
        model = sc.VarianceComponents().fit(None, y, kinship=kinship)
    assert model.result_.converged
    assert_allclose(model.breeding_values_, y, atol=1e-6)


def test_variance_on_the_boundary_has_no_standard_error(tmp_path):
    kinship, y = simulate_marker_trait(n_markers=200, heritability=1, seed=3)
    with pytest.warns(sc.FitWarning, match="residual_variance is at its lower bound of 0"):
        model = sc.VarianceComponents().fit(None, y, kinship=kinship)
    sc.save(model, tmp_path / "model.json")
    errors = sc.load(tmp_path / "model.json").summary().tables["variances"].standard_error
    assert_allclose(errors, [model.group_variance_ * np.sqrt(2 / 59), np.nan, np.nan], 1e-3)


def test_fit_escapes_zero_initial_group_variance():
    model = fit_grouped_data("reml", init={"group_variance": 0})
    assert_close(model.params_, fit_grouped_data("reml").params_, 1e-5)


def test_fit_accepts_rounded_kinship():
    kinship, y = simulate_marker_trait(n_markers=30)
    exact = sc.VarianceComponents().fit(None, y, kinship=kinship)
    rounded = sc.VarianceComponents().fit(None, y, kinship=kinship.round(4))
    assert rounded.heritability_ == pytest.approx(exact.heritability_, abs=1e-3)


def test_fit_reports_incomplete_rows_and_collinear_effects():
    frame = make_grouped_data().assign(twice=lambda frame: 2 * frame.age)
    frame.loc[3, "age"] = frame.loc[4, "herd"] = frame.loc[5, "milk"] = np.nan
    with pytest.warns(sc.FitWarning) as warning_records:
        model = sc.VarianceComponents().fit(frame, "milk", groups="herd")
    assert "2 of" in str(warning_records[0].message)
    assert "'twice': set to 0" in str(warning_records[1].message)
    clean = clone(model).fit(frame.dropna().drop(columns="twice"), "milk", groups="herd")
    assert model.bic() == pytest.approx(clean.bic())
    assert model.impute(frame).milk[5] == pytest.approx(clean.predict(frame)[5])
    with pytest.warns(sc.FitWarning, match="'herd': 99 not seen"):
        new_group = model.predict(frame.head(1).assign(herd=99))
    assert new_group[0] == model.predict(frame.drop(columns="herd"))[0]


Y, GROUP_LABELS = np.array([1.0, 2.0, 4.0, 7.0]), list("aabb")
LABELLED_KINSHIP = pd.DataFrame(np.eye(2), list("ac"), list("ac"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kinship": linalg.block_diag([[1, 2], [2, 1]], 1, 1)}, "semi-definite: row 1 "),
        ({"kinship": np.tri(4)}, "row 0, column 1: 0 differs from the transposed entry"),
        ({"kinship": np.diag([1, 1, np.nan, 1])}, "kinship matrix: row 2, column 2"),
        ({"kinship": np.ones((4, 2))}, "must be square"),
        ({"kinship": np.eye(3)}, "has 3 rows, but the data have 4"),
        ({"kinship": LABELLED_KINSHIP}, "labelled, so groups is required"),
        (
            {"kinship": LABELLED_KINSHIP, "groups": GROUP_LABELS},
            "row 2: 'b' is not in the kinship matrix",
        ),
        (
            {"kinship": LABELLED_KINSHIP.rename(columns={"c": "b"}), "groups": GROUP_LABELS},
            "same individuals",
        ),
        ({"kinship": np.eye(4)}, "not separately identifiable"),
        ({"groups": list("abcd")}, "not separately identifiable"),
        ({"groups": list("aaaa")}, "only one group"),
        ({"X": GROUP_LABELS, "groups": GROUP_LABELS}, "also a fixed effect"),
        ({"X": list("wxyz"), "groups": GROUP_LABELS}, "4 complete records are too few"),
        ({}, "pass groups, kinship or both"),
        ({"y": None, "groups": GROUP_LABELS}, "pass the response"),
        ({"y": np.full(4, 0.1), "groups": GROUP_LABELS}, "response is constant"),
        ({"y": [1, 2, "x", 4], "groups": GROUP_LABELS}, "row 2, column 'y': 'x' is not a number"),
        ({"y": np.full(4, np.nan), "groups": GROUP_LABELS}, "no row has a response"),
        ({"groups": GROUP_LABELS, "sample_weight": [1, 1.5, 1, 1]}, "row 1.*not an integer"),
    ],
)
def test_fit_rejects_invalid_input(arguments, message):
    with pytest.raises(sc.DataError, match=message):
        sc.VarianceComponents().fit(**{"X": None, "y": Y} | arguments)
