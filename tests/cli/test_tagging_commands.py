from pathlib import Path

import pandas as pd
import pytest

import softcount as sc
from tests.models.hmm.test_tagging import FEW_TAGS, TAGS, TEXT


@pytest.fixture(autouse=True)
def tagged_file(run_cli):
    lines = (" ".join(map("{}/{}".format, *pair)) for pair in zip(TEXT, TAGS, strict=True))
    Path("train.txt").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("options", "settings", "labels"),
    [
        ("", {}, TAGS),
        ("--ignore-tags -k 4", {}, None),
        ("--labelled 20 --unlabelled-weight 0.5", {"unlabelled_weight": 0.5}, FEW_TAGS),
    ],
)
def test_tagging_commands_match_library(run_cli, options, settings, labels):
    model = sc.HMM(4, **settings).fit(TEXT, labels=labels)
    fit = run_cli(f"fit hmm train.txt -o model.json --json {options}").json
    assert fit["log_likelihood"] == pytest.approx(model.log_likelihood_)
    scores, expected = run_cli("score model.json train.txt --json").json, model.predict(TEXT)
    assert scores["log_likelihood"] == pytest.approx(model.log_likelihood(TEXT))
    assert scores["accuracy"] == sc.accuracy(TAGS, expected).plain
    assert scores["many_to_one"] == sc.accuracy(TAGS, expected).many_to_one


def test_dictionary_labels_states(run_cli):
    Path("words.txt").write_text("la/DET dum/NOUN\ndet/VERB dik/ADJ\n")
    command = "fit hmm train.txt --ignore-tags --dictionary words.txt -o m.json --report m.html"
    assert run_cli(command).status == 0
    dictionary = {"la": "DET", "dum": "NOUN", "det": "VERB", "dik": "ADJ"}
    expected = sc.accuracy(TAGS, sc.HMM(4).fit_predict(TEXT, dictionary=dictionary)).plain
    assert run_cli("score m.json train.txt --json").json["accuracy"] == expected > 0.9


def test_score_predicts_without_gold_labels(run_cli, faithful_model):
    frame = pd.read_csv("faithful.csv")
    frame["kind"] = (frame.waiting > 75).map({True: "long", False: "short"})
    frame.to_csv("gold.csv", index=False)
    run_cli("fit mixture gold.csv --labels kind -o labelled.json")
    for name in ("labelled.json", "faithful.json"):
        expected = sc.accuracy(frame.kind, sc.load(name).predict(frame)).one_to_one
        assert (
            run_cli(f"score {name} gold.csv --labels kind --json").json["one_to_one"]
            == expected
            < 1
        )


def test_tag_options_require_tagged_file(run_cli):
    assert "tagged file" in run_cli("fit hmm faithful.csv --labelled 3").error_message
    assert "needs tags" in run_cli("fit hmm train.txt --dictionary NC_001416.fasta").error_message
