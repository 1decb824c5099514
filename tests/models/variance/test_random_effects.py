"""`VarianceComponents` with several random terms, random slopes and large fixed factors."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softcount as sc

pytestmark = pytest.mark.filterwarnings("error")


def simulate_design(design):
    """Return a frame with the factors a, b and c, and the setting `random_effects`."""
    rng, row_count = np.random.default_rng(0), 500
    frame = pd.DataFrame({"x": 2 + rng.normal(size=row_count)})
    frame["a"], frame["b"] = rng.integers(60, size=row_count), rng.integers(8, size=row_count)
    formulas = {"a": "~ 1 + x", "b": "~ 1"}
    if design == "sparse":
        frame["b"] = rng.integers(25, size=row_count)
        frame["c"] = [f"level {code}" for code in rng.integers(40, size=row_count)]
        formulas = {"a": "~ 1", "b": "~ 1 + x"}
    if design == "nested":
        frame["a"], frame["b"] = rng.integers(110, size=row_count), frame.b % 3
        formulas = {"a": "~ 1 + x", "a:b": "~ 1"}
    frame["y"] = frame.x + rng.normal(size=row_count)
    for key, formula in formulas.items():
        matrix = make_term_matrix(frame, key, formula)
        frame["y"] += matrix @ rng.normal(size=matrix.shape[1])
    return frame, formulas


def make_term_matrix(frame, key, formula):
    indicators = pd.get_dummies(frame.groupby(key.split(":")).ngroup()).to_numpy(float)
    columns = np.column_stack([frame.x**0, frame.x])[:, : 1 + ("x" in formula)]
    return (indicators[:, :, None] * columns[:, None]).reshape(len(frame), -1)


def check_against_dense_formulas(model, frame, formulas):
    """Check the likelihood, predictions and standard errors, and the conditions for a maximum."""
    design = pd.get_dummies(frame.filter(["x", "c"]), drop_first=True).to_numpy(float)
    design, y = np.column_stack([np.ones(len(frame)), design]), frame.y.to_numpy()
    matrices = [make_term_matrix(frame, *item) for item in formulas.items()]
    covariances = [np.atleast_2d(value) for value in list(model.params_.values())[1:-1]]
    priors = [
        np.kron(np.eye(z.shape[1] // len(c)), c) for z, c in zip(matrices, covariances, strict=True)
    ]
    covariance = sum(z @ prior @ z.T for z, prior in zip(matrices, priors, strict=True))
    inverse = np.linalg.inv(covariance + model.residual_variance_ * np.eye(len(y)))
    fixed_covariance = np.linalg.inv(design.T @ inverse @ design)
    gain = fixed_covariance @ design.T @ inverse
    projection = inverse - inverse @ design @ gain
    expected = np.linalg.slogdet(inverse / (2 * np.pi))[1] - y @ projection @ y
    weight = inverse
    if model.method == "reml":
        expected += np.linalg.slogdet(2 * np.pi * fixed_covariance)[1]
        weight = projection
    assert model.log_likelihood_ == pytest.approx(expected / 2, abs=1e-6)
    expected = [gain @ y, np.sqrt(np.diag(fixed_covariance))]
    assert_allclose(model.summary().tables["coefficients"].T, expected, atol=1e-5)
    assert ((projection @ y) ** 2).sum() == pytest.approx(np.trace(weight), 1e-5)
    assert_allclose(y - model.predict(frame), model.residual_variance_ * projection @ y, atol=1e-5)
    tables = model.make_effects_table().groupby("term", sort=False)
    for z, prior, covariance, (_, table) in zip(matrices, priors, covariances, tables, strict=True):
        size = len(covariance)
        scores = (z.T @ projection @ y).reshape(-1, size)
        blocks = (z.T @ weight @ z).reshape(len(scores), size, len(scores), size)
        gradient = scores.T @ scores - np.einsum("gagb->ab", blocks)
        assert_allclose(gradient @ covariance, 0, atol=2e-3)
        assert np.linalg.eigvalsh(gradient).max() < 2e-3
        errors = np.sqrt(np.diag(prior - prior @ z.T @ projection @ z @ prior))
        assert_allclose(np.sort(table.standard_error), np.sort(errors), atol=1e-4)


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("design", ["crossed", "sparse", "nested"])
def test_fit_matches_dense_formulas(design, method):
    frame, formulas = simulate_design(design)
    model = sc.VarianceComponents(method, random_effects=formulas).fit(frame, "y")
    assert model.n_iter_ < 40
    assert bool(model.prepare_refit(frame).data.block_shapes) == (design == "nested")
    check_against_dense_formulas(model, frame, formulas)


@pytest.mark.parametrize("seed", range(3))
def test_fit_reaches_singular_maximum(seed):
    frame, formulas = simulate_design("crossed")[0].head(150), {"a": "~ 1", "b": "~ 1 + x"}
    frame = frame.assign(y=np.random.default_rng(seed + 1).normal(size=len(frame)))
    with pytest.warns(sc.FitWarning, match="standard errors are unreliable"):
        model = sc.VarianceComponents(random_effects=formulas).fit(frame, "y")
    assert model.n_iter_ < 40
    check_against_dense_formulas(model, frame, formulas)


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_random_slopes_match_lme4_on_sleepstudy(real_data, method):
    entry = next(
        item
        for item in iter_dicts(json.loads((real_data / "models/reference.json").read_text()))
        if f"lmm_sleepstudy_{method}" in item.values()
    )
    frame, expected = sc.read_table(real_data / "models" / entry["file"]), entry["estimates"]
    model = sc.VarianceComponents(method, random_effects={"Subject": "~ 1 + Days"})
    model.fit(frame, "Reaction")
    assert model.log_likelihood_ == pytest.approx(entry["log_likelihood"], abs=1e-6)
    assert model.n_parameters_ == entry["n_parameters"]
    assert_allclose(model.coefficients_, expected["coefficients"], 1e-8)
    assert_allclose(model.Subject_covariance_, expected["random_covariance"], 1e-5)
    assert_allclose(model.residual_variance_, expected["residual_variance"], 1e-5)


def iter_dicts(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from iter_dicts(item)


def test_cages_lower_heritability_of_mice(real_data):
    frame = sc.read_table(real_data / "corpora/mice/mice_bmi.csv").drop(columns="SUBJECT.NAME")
    kinship = np.load(real_data / "corpora/mice/mice_pedigree_A.npz")["A"]
    model = sc.VarianceComponents(random_effects={"cage": "~ 1"})
    model.fit(frame, "Obesity.BMI", kinship=kinship)
    assert model.heritability_ == pytest.approx(0.146, abs=1e-3)
    assert model.variance_fractions_["cage"] == pytest.approx(0.177, abs=1e-3)
    assert model.summary().tables["variances"].estimate["heritability"] == model.heritability_


def test_nested_key_expands_to_both_factors():
    frame = simulate_design("nested")[0]
    nested = sc.VarianceComponents(random_effects={"a/b": "~ 1"}).fit(frame, "y")
    explicit = sc.VarianceComponents(random_effects={"plot": "~ 1"})
    explicit.fit(frame.assign(plot=3 * frame.a + frame.b).drop(columns="b"), "y", groups="a")
    assert_allclose(nested.variance_fractions_, explicit.variance_fractions_, 1e-6)
    assert list(nested.params_)[1:3] == ["a_variance", "a:b_variance"]
    assert "heritability" not in nested.summary().tables["variances"].index


def test_loaded_model_reproduces_predictions_summary_and_plot(tmp_path):
    frame = simulate_design("crossed")[0]
    frame.loc[0, "x"] = frame.loc[1, "b"] = np.nan
    with pytest.warns(sc.FitWarning, match="2 of 500 records"):
        model = sc.VarianceComponents(random_effects={"a": "~ scale(x)", "b": "~ 1"}).fit(
            frame, "y"
        )
    sc.save(model, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(frame.head(9)), model.predict(frame).head(9))
    assert loaded.summary().to_dict() == model.summary().to_dict()
    assert loaded.log_likelihood(frame) == pytest.approx(model.log_likelihood_)
    assert_allclose(loaded.predict(frame[["x"]]), np.polyval(model.coefficients_[::-1], frame.x))
    assert len(loaded.pictures()) == 4
    assert loaded.plot()._repr_png_().startswith(b"\x89PNG")


def test_large_fixed_factor_drops_collinear_levels():
    frame = simulate_design("sparse")[0].drop(columns="b")
    expected = sc.VarianceComponents("ml").fit(frame, "y", groups="a")
    with pytest.warns(sc.FitWarning, match="collinear"):
        model = sc.VarianceComponents("ml").fit(frame.assign(d=frame.c), "y", groups="a")
    assert model.bic() == pytest.approx(expected.bic())


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ({"school": "~ 1"}, "refers to 'school', which is not a column"),
        ({"a": "~ print(x)"}, "not allowed in a formula"),
        ({"a": "~ x + (1 | a)"}, "in a mixed model, in random_effects"),
        ({"a": "y ~ x"}, "cannot have a response"),
        ({"a": "~ x + I(2 * x)"}, "are collinear"),
        ({"b": "~ C(a)"}, "the limit is 20"),
        ({"a": "~ 1", "copy": "~ 1"}, "a_variance and copy_variance are not separately"),
        ({"a": "~ 1", "x": "~ 1"}, "x_variance and residual_variance are not separately"),
        (["a"], "a dict from grouping column to formula"),
    ],
)
def test_fit_rejects_invalid_random_effects(formulas, message):
    frame = simulate_design("crossed")[0]
    frame = frame.assign(copy=frame.a + 100)
    with pytest.raises(ValueError, match=message):
        sc.VarianceComponents(random_effects=formulas).fit(frame, "y")


def test_formula_of_a_split_plot_matches_the_analysis_of_variance(tmp_path):
    rng, (block, variety, dose) = np.random.default_rng(0), np.indices((6, 3, 2)).reshape(3, -1)
    frame = pd.DataFrame({"block": block, "variety": np.array(list("abc"))[variety], "dose": dose})
    plots = 3 * np.arange(6)[:, None] + 2 * rng.normal(size=(6, 3))
    frame["y"] = variety * dose + plots[block, variety] + rng.normal(size=36)
    settings = {"random_effects": {"block/variety": "~ 1"}, "fixed_effects": "~ variety * dose"}
    sc.save(sc.VarianceComponents(**settings).fit(frame, "y"), tmp_path / "model.json")
    model = sc.load(tmp_path / "model.json")
    means = frame.groupby(["variety", "dose"]).y.transform("mean")
    assert_allclose(model.predict(frame[["variety", "dose"]]), means)
    differences = np.diff(frame.y.to_numpy().reshape(6, 3, 2))
    assert_allclose(model.residual_variance_, differences.var(axis=0, ddof=1).mean() / 2, 1e-5)
    assert_allclose(model.log_likelihood(frame), model.log_likelihood_)
