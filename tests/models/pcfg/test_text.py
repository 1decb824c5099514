"""Parsing and formatting of grammars and trees."""

import io
import pickle

import nltk
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softcount as sc
from softcount.models.pcfg.trees import Node

TREEBANK = """
( (S (NP-SBJ-1 (PRP$ his) (NN dog))
     (VP (VBD tried) (S (NP-SBJ (-NONE- *-1)) (VP (TO to) (VB run))))
     (-LRB- -LRB-) ('' '') (# #)) )
(S (NP it) runs (ADVP fast))
"""


def test_from_text_parses_all_syntax_features():
    model = sc.PCFG.from_text("""
        # A comment.
        %start Top
        A->'a#'|"it's"[0.25] \\
          | '|'   # Another.
        Top -> A '->' A [1.0]
    """)
    assert model.rules_ == ["A -> 'a#'", 'A -> "it\'s"', "A -> '|'", "Top -> A '->' A"]
    assert model.probabilities_.tolist() == [0.375, 0.25, 0.375, 1]
    assert nltk.PCFG.fromstring(model.to_text()).start().symbol() == "Top"


def test_to_text_round_trips_small_probability():
    model = sc.PCFG.from_text("S -> 'a' [1e-05] | 'b' [0.99999]")
    assert sc.PCFG.from_text(model.to_text()).probabilities_.tolist() == [1e-05, 0.99999]
    assert nltk.PCFG.fromstring(model.to_text()).productions()[0].prob() == 1e-05


def test_from_text_normalizes_rounded_probabilities():
    model = sc.PCFG.from_text("S -> 'a' [0.33] | 'b' [0.33] | 'c' [0.33]")
    assert model.probabilities_ == pytest.approx([1 / 3] * 3)


@given(st.text(min_size=1), st.from_regex(r"[^\s()]+", fullmatch=True))
def test_to_text_round_trips_any_word_and_label(word, label):
    tree = sc.Tree.from_nodes([word], [Node(label, 0, 1, -1)])
    model = sc.PCFG.from_text(sc.PCFG.from_trees([tree], min_count=1).to_text())
    [parse] = model.parse([[word]])
    assert (parse.words, parse.nodes) == (tree.words, tree.nodes)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A -> ''", "empty rule"),
        ("A -> 'a", "the ' in column 6 is unmatched"),
        ("A 'a'", "must begin with one symbol"),
        ("A -> dog", "dog has no rules"),
        ("A -> 'a' [0.5] | 'a'", "duplicates one on line 3"),
        ("A -> 'a' [0.5] 'b' [0.5]", r"unexpected \[0.5\]"),
        ("A -> 'a' [1.5]", "not a probability"),
        ("A -> 'a' [nan]", "not a probability"),
        ("A -> 'a' [0.5] | 'b' [0.3]", "sum to 0.8"),
        ("A -> 'a' [1] | 'b'", "leaving none"),
        ("%start A", "'A' has no rules"),
    ],
)
def test_from_text_error_includes_line_number(line, message):
    with pytest.raises(sc.DataError, match=f"line 3: .*{message}"):
        sc.PCFG.from_text(f"S -> 'a'\n\n{line}")


def test_from_trees_equals_nltk_induce_pcfg():
    trees = ["(S (NP she) (VP saw (NP fish)))", "(S (NP fish) (VP (VP swim) (NP (NP fish))))"]
    rules = [rule for tree in trees for rule in nltk.Tree.fromstring(tree).productions()]
    expected = nltk.induce_pcfg(nltk.Nonterminal("S"), rules)
    actual = nltk.PCFG.fromstring(sc.PCFG.from_trees(trees, min_count=1).to_text())
    assert set(actual.productions()) == set(expected.productions())


def test_simplified_treebank_round_trips_through_parse(tmp_path):
    trees = sc.read_trees(io.StringIO(TREEBANK), simplify=True)
    assert trees[0] == (
        "(ROOT (S (NP (PRP$ his) (NN dog)) (VP (VBD tried) (S (VP (TO to) (VB run)))) "
        "(-LRB- -LRB-) ('' '') (# #)))"
    )
    assert (trees[0].words[5], trees.line_numbers) == ("(", [2, 5])
    parses = sc.PCFG.from_trees(trees, min_count=1).parse(trees)
    assert parses == [trees[0], f"(ROOT {trees[1]})"]
    sc.write_trees([*parses, None], tmp_path / "out.gz", sentences=[*trees, "a b"])
    assert sc.read_trees(tmp_path / "out.gz") == [*parses, "(NO-PARSE a b)"]
    assert pickle.loads(pickle.dumps(trees[0])).nodes == trees[0].nodes


def test_read_trees_parses_partly_bracketed_lines():
    trees = sc.read_trees(io.StringIO("(the dog) barks\n\nno brackets"), labelled=False)
    assert trees == ["(ROOT (X the dog) barks)", "(ROOT no brackets)"]


@pytest.mark.parametrize(
    ("text", "labelled", "message"),
    [
        ("(S a)\n(S (NP a)\n(S b)", True, "line 2: .* never closed"),
        ("(S a)\n(S a))", True, "line 2: .* outside every bracket"),
        ("(S a)\n(S (NP) a)", True, "line 2: the bracket 'NP' has no words"),
        ("a b\na) (b", False, "line 2: a bracket closes before it opens"),
        ("\n", True, "no trees"),
    ],
)
def test_read_trees_error_includes_line_number(text, labelled, message):
    with pytest.raises(sc.DataError, match=message):
        sc.read_trees(io.StringIO(text), labelled=labelled)


def test_bracket_f1_equals_known_scores():
    gold = ["(S (NP a b) (VP c (NP d e)))", "(S a (VP b c))"]
    predicted = ["(S (X a b) (VP (X c d) e))", None]
    assert sc.bracket_f1(predicted, gold) == pytest.approx((2 / 3, 2 / 4, 4 / 7))
    assert sc.bracket_f1(predicted, gold, labelled=True) == pytest.approx((1 / 3, 1 / 4, 2 / 7))
    assert sc.bracket_f1(gold, list(map(nltk.Tree.fromstring, gold))).f1 == 1
    with pytest.raises(sc.DataError, match="tree 0 has 3 words"):
        sc.bracket_f1(gold[::-1], gold)
