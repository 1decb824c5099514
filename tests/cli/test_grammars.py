from pathlib import Path

import pytest

import softcount as sc

RULES = """S -> NP VP
NP -> 'she' | 'fish' | NP 'with' NP
VP -> 'eats' NP | VP 'with' NP
"""
SENTENCES = "she eats fish\n\nshe eats fish with fish\n"
HIGH = "(S (NP she) (VP (VP eats (NP fish)) with (NP fish)))"
LOW = "(S (NP she) (VP eats (NP (NP fish) with (NP fish))))"


@pytest.fixture
def fitted(run_cli):
    Path("rules.cfg").write_text(RULES)
    Path("text.txt").write_text(SENTENCES)
    return run_cli("fit pcfg text.txt --grammar rules.cfg -o g.json --json").json


def test_pcfg_commands_match_library(run_cli, fitted):
    expected = sc.PCFG(RULES).fit(["she eats fish", "she eats fish with fish"])
    assert (fitted["log_likelihood"], fitted["n_observations"]) == (expected.log_likelihood_, 8)
    scores = run_cli("score g.json text.txt --json").json
    assert scores["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    assert "'eats' NP" in run_cli("show g.json").out
    assert run_cli("sample g.json -n 4").out.splitlines() == expected.sample(4)[1]


def test_predict_preserves_unparseable_sentence(run_cli, fitted):
    result = run_cli("predict g.json -", "she swims\nshe eats fish\n")
    assert result.out == "(NO-PARSE she swims)\n(S (NP she) (VP eats (NP fish)))\n"
    assert "1 of 2 sentences (line 1); the grammar lacks the words 'swims'" in result.err


def test_treebank_gives_grammar_and_bracket_scores(run_cli):
    Path("gold.txt").write_text(f"{HIGH}\n{HIGH}\n{LOW}\n")
    assert run_cli("fit pcfg gold.txt -o g.json --report g.html").status == 0
    assert sc.load("g.json").to_text() == sc.PCFG.from_trees([HIGH, HIGH, LOW]).to_text()
    assert "Parse of line 1" in Path("g.html").read_text()
    assert run_cli("predict g.json gold.txt").out.split("\n") == [HIGH] * 3 + [""]
    assert run_cli("score g.json gold.txt --json").json["bracket_f1"] == pytest.approx(5 / 6)
    bracketed = run_cli("predict g.json - --format brackets", "she eats (fish with fish)")
    assert bracketed.out == f"{LOW}\n"


def test_grammar_induced_from_tags_parses_tags(run_cli):
    Path("a.tagged").write_text("she/PRON eats/VERB\nhe/PRON runs/VERB\n")
    assert (
        run_cli("fit pcfg a.tagged --tags --nonterminals 1 --preterminals 2 -o g.json").status == 0
    )
    assert sc.Tree(run_cli("predict g.json -", "it/PRON is/VERB").out).words == ["PRON", "VERB"]


def test_command_rejects_invalid_input(run_cli, fitted):
    assert "line 2" in run_cli("fit pcfg text.txt --grammar -", "S -> A\nA -> 'a").error_message
    assert (
        "not both"
        in run_cli("fit pcfg text.txt --grammar rules.cfg --nonterminals 2").error_message
    )
    assert "line 3 has 5 words" in run_cli("fit pcfg text.txt --max-chart-bytes 1000").error_message
    assert "not a table" in run_cli("fit pcfg faithful.csv").error_message
    assert "no tags" in run_cli("fit pcfg text.txt --tags").error_message
    assert (
        "also an input"
        in run_cli("fit pcfg text.txt --grammar rules.cfg -o rules.cfg").error_message
    )
