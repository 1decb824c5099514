"""NLTK's syntax, over-long sentences, and rules that training did not observe."""

import nltk
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softcount as sc

RULES = "S -> 'a' S [0.25] | 'b' [0.25] | 'c' [0.5] | 'd' [0]"


def save_and_load(model, directory):
    sc.save(model, directory / "model.json")
    return sc.load(directory / "model.json")


@pytest.mark.parametrize(
    "text",
    [
        "% start S\nA -> 'a' [1.0]\nS -> A A [1.0]",
        "S -> [0.25] 'a' | 'a' [0.75] 'a'",
        "S -> 'a' 'a' [0.5] | 'a' [.25]\nS -> 'a' \\\n 'a' [0.25]",
    ],
)
def test_from_text_agrees_with_nltk(text):
    expected = nltk.PCFG.fromstring(text)
    rules = expected.productions(expected.start())
    probability = sum(rule.prob() for rule in rules if len(rule.rhs()) == 2)
    assert sc.PCFG.from_text(text).log_likelihood("a a") == pytest.approx(np.log(probability))


@given(p=st.integers(1, 9), q=st.integers(1, 9))
def test_empty_rules_preserve_sentence_probabilities(p, q):
    p, q = p / 10, q / 10
    text = f"S -> A B E\nA -> 'a' A [{p}] | [{1 - p}]\nB -> 'b' [{q}] |\nE ->"
    model = sc.PCFG.from_text(sc.PCFG.from_text(text).to_text())
    joint = np.array([q, p * (1 - q), p * p * q]) * (1 - p)
    actual = np.exp(model.score_samples([["b"], ["a"], ["a", "a", "b"]]))
    np.testing.assert_allclose(actual, joint / (1 - (1 - p) * (1 - q)))


def test_over_long_sentence_is_skipped():
    sentences = [["a", "b"], ["a"] * 100_000 + ["b"], ["c"]]
    expected = sc.PCFG(RULES).fit(sentences[::2])
    message = r"sentence 1 has 100,001 words.*max_chart_bytes"
    with pytest.warns(sc.FitWarning, match=message):
        model = sc.PCFG(RULES).fit(sentences)
    np.testing.assert_array_equal(model.probabilities_, expected.probabilities_)
    with pytest.warns(sc.FitWarning, match=message):
        assert model.parse(sentences) == ["(S a (S b))", None, "(S c)"]
    with pytest.warns(sc.FitWarning, match=message):
        assert model.score(sentences) == expected.score(sentences[::2])
    with pytest.warns(sc.FitWarning, match=message):
        assert np.isnan(model.score_samples(sentences)).tolist() == [False, True, False]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_estimated_zero_is_possible_but_structural_zero_is_not(tmp_path, is_loaded):
    model = sc.PCFG(RULES).fit([["a", "b"], ["b"]])
    model = save_and_load(model, tmp_path) if is_loaded else model
    assert model.parse("a c") == "(S a (S c))"
    assert model.score_samples("a c") == -np.inf
    np.testing.assert_allclose(model.expected_counts("a c"), [1, 0, 1, 0])
    np.testing.assert_allclose(model.span_posteriors("a c")["probability"], 1)
    with pytest.warns(sc.FitWarning, match="no parse"):
        assert model.parse("a d") is None
    probabilities = model.partial_fit([["a", "c"], ["c"]]).probabilities_
    assert probabilities[2] > 0.1
    assert probabilities[3] == 0


def test_loaded_grammar_keeps_pseudocount_and_fixed(tmp_path):
    text = "S -> A [0.5] | A S [0.5]\nA -> 'a' [0.3] | 'b' [0.7]"
    model = sc.PCFG(text, pseudocount=2, fixed="A").fit([["a", "b"], ["a"]])
    loaded, batch = save_and_load(model, tmp_path), [["a", "a", "a", "a"], ["a"]]
    np.testing.assert_array_equal(
        loaded.partial_fit(batch).probabilities_, model.partial_fit(batch).probabilities_
    )
    np.testing.assert_array_equal(loaded.probabilities_[2:], [0.3, 0.7])


def test_unused_symbol_does_not_keep_random_start():
    with pytest.warns(sc.FitWarning, match="no parse uses"):
        model = sc.PCFG("S -> 'a' | B\nB -> 'b' | 'c'").fit([["a"], ["a"]])
    np.testing.assert_array_equal(model.probabilities_, [1, 0, 0.5, 0.5])
