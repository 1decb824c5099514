"""Partial credit, several abilities, groups, anchors and differential item functioning."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import softcount as sc
from tests.oracles import assert_close

pytestmark = pytest.mark.filterwarnings("error")

ITEMS = list("abcdefghijkl")
FACTORS = {"verbal": ITEMS[:6], "spatial": ITEMS[6:]}


def simulate_groups(kind="2pl", shifted_items="", person_count=1200):
    """Group y has the mean 0.8 and the variance 1.44, and finds `shifted_items` easier."""
    rng = np.random.default_rng(1)
    is_focal = np.arange(person_count) % 2 == 1
    abilities = np.where(is_focal, 1.2, 1) * rng.normal(size=person_count) + 0.8 * is_focal
    logits = 1.3 * abilities[:, None] + np.linspace(-1.5, 0.5, len(ITEMS))
    logits += 1.2 * np.outer(is_focal, np.isin(ITEMS, list(shifted_items)))
    thresholds = [0] if kind in ("rasch", "2pl", "3pl") else [-0.8, 0.8]
    cells = np.digitize(logits + rng.logistic(size=logits.shape), thresholds)
    return pd.DataFrame(cells, columns=ITEMS).assign(cohort=np.where(is_focal, "y", "x"))


def integrate_directly(model, rows, group=()):
    """Return the log-likelihoods and posterior means of a gpcm, on a product grid."""
    slopes = model.slopes_.reshape(len(ITEMS), -1)
    axis = np.linspace(-7, 7, {1: 281, 2: 71, 3: 41}[slopes.shape[1]])
    grid = np.array(list(product(axis, repeat=slopes.shape[1])))
    mean = model.params_.get("ability_mean", np.zeros(slopes.shape[1]))[group]
    covariance = model.params_.get("ability_covariance", np.eye(slopes.shape[1]))[group]
    joint = stats.multivariate_normal.logpdf(grid, mean, covariance)
    joint = joint + slopes.shape[1] * np.log(axis[1] - axis[0])
    for item, slope, intercepts in zip(ITEMS, slopes, model.intercepts_, strict=True):
        logits = np.outer(range(3), grid @ slope) + np.append(0, intercepts)[:, None]
        joint = joint + (logits - logsumexp(logits, axis=0))[rows[item]]
    return logsumexp(joint, axis=1), softmax(joint, axis=1) @ grid


@pytest.mark.parametrize("name", ["pcm", "gpcm", "mirt_confirmatory", "mirt_exploratory"])
def test_fit_matches_mirt(real_data, name):
    entries = json.loads((real_data / "models/reference.json").read_text())["models"]
    (reference,) = (entry for entry in entries if entry["id"] == f"{name}_verbal_aggression")
    rows = pd.read_csv(real_data / "models" / reference["file"])
    if name.startswith("mirt"):
        factors = {"want": rows.columns[:12], "do": rows.columns[12:]} if "conf" in name else 2
        model = sc.ItemResponse(factors=factors).fit(rows.clip(upper=1))
    else:
        model = sc.ItemResponse(name).fit(rows)
    expected = {key: np.array(value) for key, value in reference["estimates"].items()}
    assert model.log_likelihood_ == pytest.approx(reference["log_likelihood"], abs=1e-4)
    assert model.n_parameters_ == reference["n_parameters"]
    np.testing.assert_allclose(model.intercepts_, expected["intercepts"], atol=1e-3)
    slopes = model.params_.get("slopes", np.ones(24)).reshape(24, -1)
    variance = model.params_.get("ability_variance", 1.0) * np.eye(slopes.shape[1])
    expected_slopes = expected["slopes"].reshape(24, -1)
    np.testing.assert_allclose(
        slopes @ model.params_.get("ability_covariance", variance) @ slopes.T,
        expected_slopes @ expected["ability_covariance"] @ expected_slopes.T,
        atol=3e-3,
    )


@pytest.mark.parametrize("factor_count", [2, 3])
def test_abilities_equal_direct_integration(factor_count):
    rng = np.random.default_rng(0)
    params = {
        "slopes": rng.normal(0.4, 0.6, (12, factor_count)),
        "intercepts": rng.normal(size=(12, 2)),
        "ability_mean": rng.normal(0, 0.3, (2, factor_count)),
        "ability_covariance": [np.eye(factor_count), 0.5 * (1 + np.eye(factor_count))],
    }
    model = sc.ItemResponse.from_params(params, "gpcm", ITEMS, ["x", "y"], factors=factor_count)
    rows = model.sample(6)[0]
    log_likelihoods, means = integrate_directly(model, rows, 1)
    groups = ["y"] * 6
    np.testing.assert_allclose(model.score_samples(rows, groups=groups), log_likelihoods, atol=2e-4)
    np.testing.assert_allclose(
        model.predict(rows, groups=groups).iloc[:, :factor_count], means, atol=1e-3
    )


def test_exploratory_fit_recovers_simple_structure():
    slopes = np.repeat([[2.0, 0], [0, 1.2]], 6, axis=0)
    params = {"slopes": slopes, "intercepts": np.linspace(-1, 1, 12)}
    rows, _ = sc.ItemResponse.from_params(params, items=ITEMS, factors=2).sample(4000)
    model = sc.ItemResponse(factors=2).fit(rows)
    np.testing.assert_allclose(model.slopes_, slopes, atol=0.3)
    assert model.n_parameters_ == 35
    assert "communality" in model.summary().tables["loadings"]
    assert len(model.plot(rows[:50]).axes) > 3


def test_nested_ability_is_uncorrelated_with_general_ability():
    factors = {"general": ITEMS, "verbal": ITEMS[:6]}
    params = {"slopes": np.repeat([[1.5, 1.5], [1.5, 0]], 6, axis=0), "intercepts": np.zeros(12)}
    rows, _ = sc.ItemResponse.from_params(params, items=ITEMS, factors=factors).sample(1500)
    model = sc.ItemResponse(factors=factors).fit(rows)
    np.testing.assert_allclose(model.slopes_, params["slopes"], atol=0.5)
    assert model.n_parameters_ == 30


def test_insufficient_quadrature_is_rejected():
    params = {"slopes": np.tile(3 * np.eye(4), (100, 1)), "intercepts": np.zeros(400)}
    with pytest.raises(sc.DataError, match="400 items measure 4 abilities too precisely"):
        sc.ItemResponse.from_params(params, factors=4).predict(np.ones((1, 400)))


def test_partial_credit_retains_scores_around_unused_level():
    rows = simulate_groups("pcm")[ITEMS]
    with pytest.warns(sc.FitWarning, match="no person responded 1 to 'a'"):
        model = sc.ItemResponse("pcm").fit(rows.assign(a=rows["a"].replace(1, 2)))
    low, high = model.item_curves([0, 1])["a"].to_numpy().T
    assert np.diff(np.log(high / low)) == pytest.approx(2)


def test_groups_have_separate_mean_and_variance():
    rows = simulate_groups(person_count=8000)
    model = sc.ItemResponse().fit(rows, groups="cohort")
    np.testing.assert_allclose(model.ability_mean_, [0, 0.8], atol=0.05)
    np.testing.assert_allclose(model.ability_variance_, [1, 1.44], atol=0.1)
    assert (model.groups_, model.n_parameters_) == (["x", "y"], 26)
    assert model.predict(rows[1::2]).equals(model.predict(rows)[1::2])
    assert model.sample(2000)[0]["cohort"].value_counts()["y"] == pytest.approx(1000, abs=70)
    assert model.pictures()[-1].figure().axes[0].get_ylabel() == "density"
    with pytest.raises(sc.DataError, match="row 0: the group 'z' is unknown"):
        model.predict(rows.assign(cohort="z"))
    with pytest.raises(sc.DataError, match="set groups"):
        model.predict(rows[ITEMS])
    rows.loc[1::2, ITEMS] = 1
    with pytest.raises(sc.DataError, match="group 'y' has only the highest"):
        model.fit(rows, groups="cohort")


@pytest.mark.parametrize("kind", ["rasch", "2pl", "graded", "gpcm"])
def test_anchored_items_recover_new_population(kind):
    rows = simulate_groups(kind, person_count=6000)
    joint = sc.ItemResponse(kind).fit(rows, groups="cohort")
    init = {name: value for name, value in joint.params_.items() if "ability" not in name}
    fixed = dict.fromkeys(init, np.arange(12) % 2 == 0)
    model = sc.ItemResponse(kind, init=init, fixed=fixed).fit(rows.loc[1::2, ITEMS])
    assert model.ability_mean_ == pytest.approx(joint.ability_mean_[1], abs=0.03)
    assert model.ability_variance_ == pytest.approx(joint.ability_variance_[1], rel=0.05)
    np.testing.assert_allclose(model.difficulties_, joint.difficulties_, atol=0.12)


def test_anchored_item_may_be_constant():
    rows = simulate_groups()[ITEMS].assign(a=1)
    init, fixed = {"intercepts": np.full(12, 4.0)}, {"intercepts": np.arange(12) == 0}
    model = sc.ItemResponse("rasch", init=init, fixed=fixed, max_iter=5, tol=0).fit(rows)
    assert (model.categories_[0], model.intercepts_[0]) == ([0, 1], 4)


def test_relative_weights_do_not_strengthen_guessing_prior():
    rows = simulate_groups(person_count=400)[ITEMS]
    weighted = sc.ItemResponse("3pl").fit(rows, sample_weight=np.full(400, 1 / 400))
    assert_close(weighted.params_, sc.ItemResponse("3pl").fit(rows).params_, atol=1e-4)


@pytest.mark.parametrize("kind", ["rasch", "3pl", "graded"])
def test_dif_finds_only_shifted_items(kind):
    rows = simulate_groups(kind, shifted_items="beh", person_count=1200)
    table = sc.ItemResponse(kind).fit(rows, groups="cohort").test_dif(rows)
    assert list(table.index[table["has_dif"]]) == list("beh")
    assert (table["effect_y"][list("beh")] > 0.1).all()


def test_dif_statistics_match_mirt(real_data):
    rows = pd.read_csv(real_data / "models" / "verbal_aggression.csv").iloc[:, :5]
    rows["cohort"] = rows.index % 2
    model = sc.ItemResponse("graded").fit(rows, groups="cohort")
    dropped = model.test_dif(rows, anchors="all")["statistic"]  # DIF(scheme="drop") of mirt 1.41
    np.testing.assert_allclose(dropped, [5.360, 4.266, 2.856, 7.512, 3.454], atol=2e-3)
    anchored = model.test_dif(rows, anchors=list(rows)[:3])["statistic"]
    np.testing.assert_allclose(anchored[3:], [10.582, 6.524], atol=2e-3)


def test_dif_statistic_equals_likelihood_ratio_of_split_item():
    rows = simulate_groups("gpcm", shifted_items="b", person_count=400)
    rows.loc[1::2, "b"] = rows["b"].replace(0, 1)
    model = sc.ItemResponse("gpcm").fit(rows, groups="cohort")
    is_focal = rows["cohort"] == "y"
    split = rows.assign(b=rows["b"].mask(is_focal), copy=rows["b"].where(is_focal))
    with pytest.warns(sc.FitWarning, match="no person responded 0 to 'copy'"):
        alternative = sc.ItemResponse("gpcm").fit(split, groups="cohort")
    table = model.test_dif(rows, anchors=[item for item in ITEMS if item != "b"])
    statistic = 2 * (alternative.log_likelihood_ - model.log_likelihood_)
    assert table.loc["b", "statistic"] == pytest.approx(statistic, abs=1e-3)
    assert table.loc["b", "p_value"] == pytest.approx(stats.chi2.sf(statistic, 3), rel=1e-2)
    assert table["statistic"].count() == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"factors": 5}, "5 abilities, but the limit is 4"),
        ({"factors": 2, "model": "rasch"}, "equal slopes"),
        ({"factors": {"verbal": "abc"}}, "a dict from each ability"),
        ({"factors": {"verbal": [*ITEMS, "z"]}}, "lists 'z'"),
        ({"factors": {"verbal": ITEMS[1:]}}, "assigns no ability to 'a'"),
        ({"factors": {"verbal": ITEMS, "spatial": ITEMS}}, "its own set of items"),
    ],
)
def test_fit_rejects_invalid_factors(settings, message):
    with pytest.raises(ValueError, match=message):
        sc.ItemResponse(**settings).fit(simulate_groups()[ITEMS])
