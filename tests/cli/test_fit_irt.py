import numpy as np
import pytest

import softcount as sc


@pytest.fixture
def survey(run_cli):
    params = {"slopes": [1, 1.5, 2], "intercepts": [[1, -1], [0, -2], [2, 0]]}
    population = sc.ItemResponse.from_params(
        params, "graded", "abc", categories=["no", "maybe", "yes"]
    )
    rows = population.sample(300)[0].assign(name=[f"p{number}" for number in range(300)])
    rows.loc[0, "b"] = None
    rows.to_csv("survey.csv", index=False)
    return rows


def test_irt_commands_match_library(run_cli, survey):
    options = "--model graded --columns a,b,c --categories no,maybe,yes -o survey.json --json"
    fit = run_cli(f"fit irt survey.csv {options}").json
    model = sc.ItemResponse("graded", categories=["no", "maybe", "yes"]).fit(
        survey[["a", "b", "c"]]
    )
    assert fit["log_likelihood"] == pytest.approx(model.log_likelihood_)
    scores = run_cli("score survey.json survey.csv --json").json
    assert scores["log_likelihood"] == pytest.approx(model.log_likelihood_)
    people = run_cli("predict survey.json survey.csv").table
    np.testing.assert_allclose(people[["ability", "standard_error"]], model.predict(survey))
    assert run_cli("impute survey.json survey.csv").table["b"][0] == model.impute(survey)["b"][0]
    assert run_cli("sample survey.json -n 4").table.shape == (4, 4)
    assert "difficulty 2" in run_cli("show survey.json").out


def test_fit_irt_requires_order_of_text_responses(run_cli, survey):
    assert "set --categories" in run_cli("fit irt survey.csv --model graded").error_message


def test_factors_groups_and_dif_match_library(run_cli):
    factors = {"u": list("abcd"), "v": list("efgh")}
    params = {
        "intercepts": np.linspace(-1, 1, 8),
        "ability_mean": [[0, 0], [0.5, 1]],
        "ability_covariance": [np.eye(2)] * 2,
    }
    population = sc.ItemResponse.from_params(params, "rasch", "abcdefgh", "xy", factors=factors)
    rows = population.sample(400)[0].assign(form=["x", "y"] * 200)
    rows.to_csv("forms.csv", index=False)
    options = "--model rasch --factors u=a,b,c,d --factors v=e,f,g,h --groups form -o forms.json"
    run_cli(f"fit irt forms.csv {options}")
    model = sc.ItemResponse("rasch", factors=factors).fit(rows, groups="form")
    people = run_cli("predict forms.json forms.csv").table
    np.testing.assert_allclose(people[["u", "v"]], model.predict(rows)[["u", "v"]])
    items = run_cli("dif forms.json forms.csv --anchors a,b,c,e,f,g --json").json["items"]
    expected = model.test_dif(rows, anchors=list("abcefg"))["statistic"]
    assert items[3]["statistic"] == pytest.approx(expected["d"])
    assert "--factors" in run_cli("fit irt forms.csv --factors two").error_message
