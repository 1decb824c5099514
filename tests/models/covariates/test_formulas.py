"""The formula language, its safety, and bad covariates."""

import json
import re

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import softcount as sc
from softcount.core.errors import InputError


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 3, (120, 3)), columns=["x", "scale", "dose (mg)"])
    frame["site"], frame["arm"] = rng.choice(list("abc"), 120), rng.integers(2, size=120)
    noise = 0.1 * rng.normal(size=120)
    return frame.assign(y=np.where(rng.random(120) < 0.5, 3 * frame.x, 12 - frame.x) + noise)


def fit_regression(formula, frame, size=1, **settings):
    return sc.Mixture(size, sc.Regression(formula, **settings), n_init=6).fit(frame)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * site + log(`dose (mg)`)",
        "y ~ 0 + site + I(x ** 2) + np.sqrt(x)",
        "y ~ site:C(arm) + x:site",
        "y ~ poly(x, 3) + scale + center(`dose (mg)`):C(site, contr.treatment('b'))",
        "log(y) ~ bs(x, df=5)",
    ],
)
def test_one_component_matches_least_squares(frame, formula, tmp_path):
    response, terms = formulaic.model_matrix(formula, frame)
    expected = sm.OLS(np.asarray(response), np.asarray(terms)).fit()
    sc.save(fit_regression(formula, frame), tmp_path / "model.json")
    model = sc.load(tmp_path / "model.json")
    assert model.log_likelihood_ == pytest.approx(expected.llf)
    np.testing.assert_allclose(np.sort(model.coefficients_[0]), np.sort(expected.params), atol=1e-8)
    # Three rows have neither every level nor the range from which the transforms learned.
    predictions = model.predict_response(frame.head(3).drop(columns="y"))
    np.testing.assert_allclose(predictions, expected.fittedvalues[:3])


def test_r_syntax_for_powers_and_factors(frame):
    frame["a^b"] = frame.scale
    formula = "y ~ I((1 + x)^2) + I(1 + 2 * `a^b`^2) + factor(arm)"
    model = fit_regression(formula, frame, offset="1 + x^3")
    terms = np.column_stack([(1 + frame.x) ** 2, 1 + 2 * frame.scale**2, frame.arm])
    expected = sm.OLS(frame.y - 1 - frame.x**3, sm.add_constant(terms)).fit()
    np.testing.assert_allclose(model.coefficients_[0], expected.params)


def test_dot_and_dotted_names(frame):
    model = fit_regression("y ~ .", frame[["y", "x", "site"]])
    assert model.terms_ == {"coefficients": ["Intercept", "x", "site[T.b]", "site[T.c]"]}
    model = fit_regression("y ~ log(Sepal.Length)", frame.rename(columns={"x": "Sepal.Length"}))
    assert "log(Sepal.Length)" in str(model.summary())


@pytest.mark.parametrize(
    "expression",
    [
        "open('marker', 'w')",
        "I(np.save('marker', x))",
        "{x.to_csv('marker')}",
        "log(x, out=open('marker', 'w'))",
        "poly(x, open('marker', 'w').write('2'))",
        "I([open('marker', 'w') for _ in x])",
    ],
)
def test_formula_in_model_file_cannot_run_code(frame, expression, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sc.save(fit_regression("y ~ x", frame), "model.json")
    text = (tmp_path / "model.json").read_text()
    occurrences = list(re.finditer('"y ~ x"', text))
    assert len(occurrences) >= 3
    for match in occurrences:
        changed = text[: match.start()] + json.dumps(f"y ~ {expression}") + text[match.end() :]
        (tmp_path / "changed.json").write_text(changed)
        with pytest.raises(InputError):
            sc.load("changed.json").predict(frame)
    assert not list(tmp_path.glob("marker*"))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ xx", "refers to 'xx', which is not a column"),
        ("yy ~ x", "no column 'yy'"),
        ("y ~ x + I(2 * x + 1)", r"'I\(2 \* x \+ 1\)' is collinear with 'Intercept'.*'x'"),
        ("y ~ log(x - 2)", r"row 1: log\(x - 2\) is not finite"),
        ("y ~ log(site)", "requires numbers"),
        ("y ~ x + y", "also one of its covariates"),
        ("y ~ (x + arm + site) ** 40", "too many terms"),
        ("y ~ x +", "is invalid"),
        ("y ~ x + offset(scale)", "not allowed in a formula; set offset"),
        ("cbind(y, scale) ~ x", "not allowed in a formula; set trials"),
        ("y ~ x | site", "grouping column as groups"),
        ("~ x", "response ~ terms"),
    ],
)
def test_invalid_formula_is_named(frame, formula, message):
    with pytest.raises(InputError, match=message):
        fit_regression(formula, frame)


def test_unseen_level_is_named(frame):
    model = fit_regression("y ~ site", frame)
    frame.loc[7, "site"] = "d"
    with pytest.raises(sc.DataError, match="row 7: site has the unknown level 'd'"):
        model.predict(frame)


def test_rows_with_missing_covariates_are_left_out_and_counted(frame):
    frame.loc[[3, 9], "x"] = np.nan
    with pytest.warns(sc.FitWarning, match="2 rows are left out"):
        model = fit_regression("y ~ x", frame, 2)
    assert "2 rows are left out" in str(model.summary())
    assert model.bic() == pytest.approx(fit_regression("y ~ x", frame.dropna(), 2).bic())
    assert np.flatnonzero(model.predict(frame) == -1).tolist() == [3, 9]
    with pytest.raises(sc.DataError, match="row 3, column 'x': the covariate of the transitions"):
        sc.HMM(2, {"y": "gaussian"}, transitions_formula="~ x").fit(frame)


def test_separation_is_named(frame):
    frame["passed"] = np.where(frame.site == "c", 1, frame.arm)
    with pytest.warns(sc.FitWarning, match=r"separation: .* for 'site\[T.c\]'"):
        model = fit_regression("passed ~ x + site", frame, family="binomial")
    np.testing.assert_allclose(model.predict_response(frame)[frame.site == "c"], 1, atol=1e-4)


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (60, 1.7e9)])
def test_rescaling_changes_only_the_coefficient(frame, factor, shift):
    def fit_model(data):
        return sc.Mixture(2, sc.Regression("y ~ x"), weights_formula="~ x", n_init=6).fit(data)

    expected, actual = fit_model(frame), fit_model(frame.assign(x=frame.x * factor + shift))
    assert actual.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-4)
    slopes = np.sort(actual.coefficients_[:, 1]) * factor
    np.testing.assert_allclose(slopes, np.sort(expected.coefficients_[:, 1]), 1e-5)


def test_weights_covariate_must_be_constant_in_group(frame):
    with pytest.raises(sc.DataError, match="'x' of weights_formula varies within a group"):
        sc.Mixture(2, {"y": "gaussian"}, weights_formula="~ x").fit(frame, groups="site")


def test_text_response_error_suggests_a_value_of_the_column():
    frame = pd.DataFrame({"y": ["TRUE", "FALSE", "FALSE"] * 10, "x": np.sin(np.arange(30))})
    with pytest.raises(sc.DataError, match=r'I\(y == "TRUE"\)'):
        sc.Mixture(1, sc.Regression("y ~ x", "binomial")).fit(frame)
    model = sc.Mixture(1, sc.Regression('I(y == "TRUE") ~ 1', "binomial")).fit(frame)
    assert model.coefficients_.item() == pytest.approx(-np.log(2))
