import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_expit, logsumexp

import softcount as sc
from tests.oracles import assert_close

pytestmark = pytest.mark.filterwarnings("error")

TRUE_PARAMS = {"slopes": np.linspace(0.8, 2, 8), "intercepts": np.linspace(1.5, -1.5, 8)}


@pytest.fixture(scope="module")
def response_data():
    return sc.ItemResponse.from_params(TRUE_PARAMS, items=list("abcdefgh")).sample(600)[0]


@pytest.mark.parametrize(
    ("entry", "kind", "names"),
    [
        ("lsat6_rasch", "rasch", {"difficulties_": "difficulty", "ability_variance_": None}),
        ("lsat6_1pl", "1pl", {"slopes_": "slope", "intercepts_": "intercept"}),
        ("lsat6_2pl", "2pl", {"slopes_": "slope", "difficulties_": "difficulty"}),
        ("science_grm", "graded", {"slopes_": "slope", "difficulties_": "thresholds"}),
        ("lsat6_rasch_unit_slope", "rasch", {"difficulties_": "difficulty"}),
    ],
)
def test_fit_matches_reference_values(real_data, entry, kind, names):
    reference = json.loads((real_data / "reference.json").read_text())[entry]
    constraints = (
        {"init": {"ability_variance": 1}, "fixed": "ability_variance"} if "unit" in entry else {}
    )
    model = sc.ItemResponse(kind, **constraints).fit(pd.read_csv(real_data / reference["data"]))
    assert model.log_likelihood_ == pytest.approx(reference["loglik"], abs=1e-5)
    assert model.n_parameters_ == reference["n_parameters"]
    for attribute, key in names.items():
        np.testing.assert_allclose(
            getattr(model, attribute), reference[key or attribute[:-1]], atol=1e-4
        )


@pytest.mark.parametrize("slope", [1.0, 3.0])
def test_quadrature_is_accurate_for_100_items(slope):
    rng = np.random.default_rng(0)
    true_params = {
        "slopes": slope * rng.lognormal(0, 0.2, 100),
        "intercepts": rng.normal(0, slope, 100),
    }
    rows, abilities = sc.ItemResponse.from_params(true_params).sample(1000)
    model = sc.ItemResponse().fit(rows)
    grid = np.linspace(-8, 8, 1601)
    logits = model.slopes_[:, None] * grid + model.intercepts_[:, None]
    joint = rows @ log_expit(logits) + (1 - rows) @ log_expit(-logits) + stats.norm.logpdf(grid)
    assert model.result_.converged
    assert model.log_likelihood_ == pytest.approx(
        (logsumexp(joint, 1) + np.log(0.01)).sum(), abs=1e-4
    )
    actual = model.abilities(rows)
    assert np.std((actual["ability"] - abilities) / actual["standard_error"]) == pytest.approx(
        1, 0.1
    )


def test_fit_recovers_guessing():
    true_params = {"slopes": np.full(12, 2.0), "intercepts": np.linspace(-3, 0, 12)}
    true_params["guessing"] = np.tile([0.1, 0.3], 6)
    rows, _ = sc.ItemResponse.from_params(true_params, "3pl").sample(30_000)
    np.testing.assert_allclose(
        sc.ItemResponse("3pl").fit(rows).guessing_, true_params["guessing"], atol=0.04
    )


@pytest.mark.parametrize("kind", ["rasch", "2pl", "3pl", "graded"])
def test_constant_item_does_not_affect_other_items(response_data, kind):
    with pytest.warns(sc.FitWarning, match="same response to 'easy'"):
        model = sc.ItemResponse(kind).fit(response_data.assign(easy=1)[["easy", *response_data]])
    without = sc.ItemResponse(kind).fit(response_data)
    assert model.bic() == pytest.approx(without.bic(), abs=1e-6)
    np.testing.assert_allclose(model.difficulties_[1:], without.difficulties_, atol=1e-5)
    assert model.summary().tables["items"].loc["easy"].isna().all()
    assert (model.sample(9)[0]["easy"] == 1).all()


def test_fit_preserves_level_labels_and_warns_about_unused_level(response_data):
    scores = pd.DataFrame(
        {
            name: response_data.iloc[:, j] + response_data.iloc[:, j + 4]
            for j, name in enumerate("wxyz")
        }
    )
    scores["z"] = scores["z"].replace(1, 2)
    scale = ["never", "at times", "always"]
    words = scores.map(scale.__getitem__)
    ordered = words.astype(pd.CategoricalDtype(scale, ordered=True))
    fits = []
    for rows, categories in (
        (scores, None),
        (10 * scores - 1, None),
        (ordered, None),
        (words, scale),
    ):
        with pytest.warns(sc.FitWarning, match="no person responded .* to 'z'"):
            fits.append(sc.ItemResponse("graded", categories=categories).fit(rows))
        assert_close(fits[-1].params_, fits[0].params_)
    assert fits[-1].categories_[-1] == ["never", "always"]
    assert fits[-1].n_parameters_ == 11
    with pytest.warns(sc.FitWarning, match="'at times' not seen"):
        assert np.isfinite(fits[-1].score(words.assign(z="at times")))


@pytest.mark.parametrize(
    ("offset", "code", "columns"), [(1, 99, "ab"), (1, 9, "a"), (0, -1, "ab"), (1, 55, "c")]
)
def test_skip_code_is_rejected(response_data, offset, code, columns):
    rows = offset + response_data + np.roll(response_data, 1, 1) + np.roll(response_data, 2, 1)
    rows.loc[7:9, list(columns)] = code
    with pytest.raises(sc.DataError, match=rf"row 7, column '{columns[0]}': {code} .*missing"):
        sc.ItemResponse("graded").fit(rows)


@pytest.mark.parametrize("words", [("false", "TRUE"), ("no", "Yes"), ("N", "Y")])
def test_truth_values_as_text_are_ordered(response_data, words):
    model = sc.ItemResponse().fit(response_data.map(words.__getitem__))
    assert_close(model.params_, sc.ItemResponse().fit(response_data).params_)


def test_ability_equals_prior_without_responses(response_data):
    model = sc.ItemResponse("rasch").fit(response_data)
    actual = model.predict(pd.DataFrame(np.nan, ["absent"], response_data.columns)).loc["absent"]
    np.testing.assert_allclose(actual, [0, np.sqrt(model.ability_variance_)], atol=1e-8)
    assert model.predict(response_data.iloc[:, ::-1]).equals(model.predict(response_data))


def test_fit_warns_about_reversed_item(response_data):
    with pytest.warns(sc.FitWarning, match="slope of 'h' is negative"):
        model = sc.ItemResponse().fit(response_data.assign(h=1 - response_data["h"]))
    assert model.log_likelihood_ == pytest.approx(
        sc.ItemResponse().fit(response_data).log_likelihood_, 1e-9
    )


def test_fit_flags_duplicate_item_and_bounds_slope(response_data):
    with pytest.warns(sc.FitWarning, match="slope of 'h', 'copy' diverges to infinity"):
        model = sc.ItemResponse().fit(response_data.assign(copy=response_data["h"]))
    assert model.result_.converged
    assert model.result_.degenerate
    assert model.slopes_.max() <= 20


def test_fit_escapes_saddle_point_at_zero_slopes(response_data):
    model = sc.ItemResponse(init={"slopes": np.zeros(8)}).fit(response_data)
    assert model.log_likelihood_ == pytest.approx(
        sc.ItemResponse().fit(response_data).log_likelihood_, 1e-9
    )


def test_fit_rejects_too_few_items(response_data):
    with pytest.raises(sc.DataError, match="too few items to identify 4 parameters"):
        sc.ItemResponse().fit(response_data[["g", "h"]])


@pytest.mark.parametrize(
    ("transform", "settings", "message"),
    [
        (lambda x: x.assign(c=x["c"].mask(x.index == 7, 2)), {}, "row 7, column 'c'.* 0, 1, 2"),
        (lambda x: x.assign(age=x.index * 7 % 50), {}, "'age' has 50 different values"),
        (lambda x: x.assign(c=np.nan), {}, "'c'"),
        (lambda x: x.map(["wrong", "right"].__getitem__), {}, "order of 'right', 'wrong'"),
        (lambda x: x * 0, {}, "nothing to fit"),
        (lambda x: x, {"model": "4pl"}, "model must be 'rasch', '1pl'"),
        (lambda x: x, {"guessing_prior": (1, 0)}, "two numbers above 1"),
        (lambda x: x, {"model": "3pl", "init": {"guessing": np.zeros(8)}}, "'a' requires guessing"),
        (
            lambda x: x + np.roll(x, 1, axis=1),
            {"model": "graded", "init": {"intercepts": [[0, 1]] * 8}},
            "'a' requires strictly decreasing intercepts",
        ),
    ],
)
def test_fit_names_invalid_input(response_data, transform, settings, message):
    with pytest.raises(ValueError, match=message):
        sc.ItemResponse(**settings).fit(transform(response_data))


@pytest.mark.parametrize("kind", ["3pl", "graded"])
def test_report_escapes_item_names(response_data, kind, tmp_path):
    rows = response_data if kind == "3pl" else response_data + np.roll(response_data, 1, axis=1)
    rows = rows.rename(columns={"a": r"<b>$\oops$"})
    sc.write_report(sc.ItemResponse(kind).fit(rows), rows, tmp_path / "report.html")
    assert r"&lt;b&gt;$\oops$" in (tmp_path / "report.html").read_text()


def test_score_samples_equals_direct_integration_for_sparse_long_test():
    rng = np.random.default_rng(0)
    slopes, intercepts = rng.lognormal(0, 0.3, 300), rng.normal(size=300)
    model = sc.ItemResponse.from_params({"slopes": slopes, "intercepts": intercepts})
    responses = model.sample(3000)[0]
    responses = np.where(rng.random(responses.shape) < 0.9, np.nan, responses)
    responses[0] = np.nan
    grid = np.linspace(-8, 8, 801)
    logits = intercepts[:, None] + slopes[:, None] * grid
    joint = (responses == 1) @ log_expit(logits) + (responses == 0) @ log_expit(-logits)
    expected = logsumexp(joint + stats.norm.logpdf(grid), axis=1) + np.log(grid[1] - grid[0])
    np.testing.assert_allclose(model.score_samples(responses), expected, atol=1e-7)


def test_value_outside_scale_scores_below_every_response(response_data):
    model = sc.ItemResponse.from_params(TRUE_PARAMS, items=list("abcdefgh"))
    valid_scores = [model.score_samples(response_data.assign(c=level)) for level in (0, 1)]
    invalid_rows, missing_rows = response_data.assign(c=7), response_data.assign(c=np.nan)
    with pytest.warns(sc.FitWarning, match="not seen"):
        scores, abilities = model.score_samples(invalid_rows), model.abilities(invalid_rows)
    assert (scores < np.minimum(*valid_scores)).all()
    np.testing.assert_allclose(model.score_samples(missing_rows), logsumexp(valid_scores, axis=0))
    pd.testing.assert_frame_equal(abilities, model.abilities(missing_rows))
