import numpy as np
import pandas as pd
import pytest

import softcount as sc

FIT = "fit variance cows.csv --response milk --json"


@pytest.fixture
def kinship_data(run_cli):
    """Ten families of four full siblings, and their kinship."""
    rng = np.random.default_rng(0)
    kinship = (np.kron(np.eye(10), np.ones((4, 4))) + np.eye(40)) / 2
    milk = np.linalg.cholesky(kinship) @ rng.normal(size=40) + rng.normal(size=40)
    frame = pd.DataFrame({"id": rng.permutation(40) + 101, "milk": milk.round(3)})
    frame.to_csv("cows.csv", index=False)
    return frame, pd.DataFrame(kinship, frame.id.to_numpy(), frame.id.to_numpy())


def test_variance_commands_match_library(run_cli):
    options = "--response body_mass_g --groups species --covariates sex --method ml"
    fit = run_cli(f"fit variance penguins.csv {options} -o m.json --report m.html --json").json
    score = run_cli("score m.json penguins.csv --json").json
    assert score["log_likelihood"] == pytest.approx(fit["log_likelihood"])
    assert score["n_observations"] == 333
    expected = sc.load("m.json").predict(pd.read_csv("penguins.csv"))
    np.testing.assert_allclose(run_cli("predict m.json penguins.csv").table.predicted, expected)
    assert "sex=male" in run_cli("show m.json").out


@pytest.mark.parametrize("form", ["named", "blank corner", "header only", "bare", "npy", "npz"])
def test_kinship_is_read_in_each_form(run_cli, kinship_data, form):
    frame, kinship = kinship_data
    expected = sc.VarianceComponents().fit(frame, "milk", groups="id", kinship=kinship)
    path = f"k.{form}" if form in ("npy", "npz") else "k.csv"
    ordered = kinship.sort_index().sort_index(axis=1)
    {
        "named": lambda: ordered.to_csv(path, index_label="id"),
        "blank corner": lambda: ordered.to_csv(path),
        "header only": lambda: ordered.to_csv(path, index=False),
        "bare": lambda: np.savetxt(path, kinship),
        "npz": lambda: np.savez(path, kinship),
        "npy": lambda: np.save(path, kinship),
    }[form]()
    fit = run_cli(f"{FIT} --groups id --kinship {path} --effects values.csv").json
    assert fit["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    values = pd.read_csv("values.csv", index_col="group").value
    np.testing.assert_allclose(values[frame.id], expected.breeding_values_, atol=1e-5)


def test_command_rejects_invalid_input(run_cli, kinship_data):
    np.save("k.npy", kinship_data[1] - 0.6 * np.eye(40))
    assert "not positive semi-definite" in run_cli(f"{FIT} --kinship k.npy").error_message
    assert "is also an input" in run_cli(f"{FIT} --kinship k.npy --effects k.npy").error_message
    assert "pass --groups" in run_cli(FIT).error_message


def test_score_requires_kinship_of_model(run_cli, kinship_data):
    kinship_data[1].to_csv("k.csv")
    fit = run_cli(f"{FIT} --groups id --kinship k.csv -o m.json").json
    score = run_cli("score m.json cows.csv --kinship k.csv --json").json
    assert score["log_likelihood"] == pytest.approx(fit["log_likelihood"])
    assert "--kinship" in run_cli("score m.json cows.csv").error_message


def test_random_effects_option_matches_library(run_cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(20, size=300), "b": rng.integers(9, size=300)})
    frame["x"] = rng.normal(size=300).round(3)
    effects = rng.normal(size=(3, 20))
    y = effects[0, frame.a] + effects[1, frame.a] * frame.x + effects[2, frame.b]
    frame.assign(y=(y + rng.normal(size=300)).round(3), unused=1).to_csv("d.csv", index=False)
    options = "--random-effects a~1+x --random-effects b --effects e.csv -o m.json --report m.html"
    fit = run_cli(f"fit variance d.csv --response y {options} --json").json
    frame = pd.read_csv("d.csv").drop(columns="unused")
    expected = sc.VarianceComponents(random_effects={"a": "~ 1 + x", "b": "~ 1"}).fit(frame, "y")
    assert fit["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    predicted = run_cli("predict m.json d.csv").table.predicted
    np.testing.assert_allclose(predicted, expected.predict(frame), atol=1e-5)
    counts = pd.read_csv("e.csv").groupby(["term", "effect"]).size().to_dict()
    assert counts == {("a", "intercept"): 20, ("a", "x"): 20, ("b", "intercept"): 9}


def test_kinship_command_writes_matrix_that_fit_reads(run_cli, kinship_data):
    frame, kinship = kinship_data
    families = np.arange(40) // 4
    frame[["id"]].assign(sire=families + 1, dam=families + 21).to_csv("p.csv", index=False)
    run_cli("kinship --pedigree p.csv -o k.csv")
    expected = sc.VarianceComponents().fit(frame, "milk", groups="id", kinship=kinship)
    fit = run_cli(f"{FIT} --groups id --kinship k.csv").json
    assert fit["log_likelihood"] == pytest.approx(expected.log_likelihood_)
