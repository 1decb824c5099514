"""Probabilities, counts and trees, compared with enumeration, NLTK and a hidden Markov model."""

import math
from collections import Counter
from itertools import product

import nltk
import numpy as np
import pytest

import softcount as sc
from tests.models.pcfg import enumeration
from tests.oracles import make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")

SHORT_SENTENCES = [list(words) for n in (1, 2, 3, 4) for words in product("xy", repeat=n)]


def make_random_case(seed, allow_cycles):
    """Return random rules, their estimator, and the last of `SHORT_SENTENCES` that has a parse."""
    rules = enumeration.make_random_grammar(np.random.default_rng(seed), allow_cycles)
    model = sc.PCFG.from_text(enumeration.format_grammar(rules))
    parseable_indices = np.flatnonzero(model.score_samples(SHORT_SENTENCES) > -99)
    return rules, model, SHORT_SENTENCES[parseable_indices[-1]]


def get_span_posteriors(model, words, **fit_params):
    rows = model.span_posteriors(words, **fit_params).itertuples(index=False)
    return {(row.start, row.end, row.symbol): row.probability for row in rows}


def uses_dense_parser(model):
    return model.fitted_.model.chart_parser.dense is not None


def crosses_brackets(tree, brackets):
    spans = tree.labelled_spans
    return any(i < a < j < b or a < i < b < j for i, j, _ in spans for a, b in brackets)


def assert_viterbi_is_optimal(model, words, trees, **fit_params):
    best_tree, [log_probability] = model.viterbi(words, **fit_params)
    probabilities = {tree.text: tree.probability for tree in trees}
    assert probabilities[best_tree] == pytest.approx(max(probabilities.values()), 1e-12)
    assert math.exp(log_probability) == pytest.approx(probabilities[best_tree], 1e-12)


@pytest.mark.parametrize("brackets", [[], [(1, 3)]])
@pytest.mark.parametrize("seed", range(10))
def test_inference_equals_enumeration(seed, brackets):
    rules, model, words = make_random_case(seed, allow_cycles=False)
    all_trees = enumeration.enumerate_trees(rules, words)
    trees = [tree for tree in all_trees if not crosses_brackets(tree, brackets)]
    total, counts, posteriors = sum(tree.probability for tree in trees), Counter(), Counter()
    for tree in trees:
        posterior = tree.probability / total
        counts.update({rule: count * posterior for rule, count in tree.rule_counts.items()})
        posteriors.update(dict.fromkeys(tree.labelled_spans, posterior))
    assert np.exp(model.score_samples(words, brackets=brackets)) == pytest.approx(total, 1e-12)
    if trees:
        actual_counts = model.expected_counts(words, brackets=brackets)
        assert actual_counts.tolist() == pytest.approx([counts[rule] for rule in rules], 1e-11)
        actual_posteriors = get_span_posteriors(model, words, brackets=brackets)
        assert actual_posteriors == pytest.approx(posteriors, 1e-11)
        assert_viterbi_is_optimal(model, words, trees, brackets=brackets)


@pytest.mark.parametrize("seed", range(8))
def test_inference_is_exact_with_unary_cycles(seed):
    rules, model, words = make_random_case(seed, allow_cycles=True)
    totals = [enumeration.sum_tree_probabilities(rules, s).real for s in SHORT_SENTENCES]
    np.testing.assert_allclose(np.exp(model.score_samples(SHORT_SENTENCES)), totals, rtol=1e-11)
    counts = enumeration.compute_expected_counts(rules, words)
    np.testing.assert_allclose(model.expected_counts(words), counts, rtol=1e-10)
    total = totals[SHORT_SENTENCES.index(words)]
    for span, posterior in get_span_posteriors(model, words).items():
        remainder = enumeration.sum_tree_probabilities(rules, words, excluded_span=span).real
        assert posterior == pytest.approx(1 - remainder / total, abs=1e-11)
    word_pair = SHORT_SENTENCES[max(range(2, 6), key=totals.__getitem__)]
    assert_viterbi_is_optimal(model, word_pair, enumeration.enumerate_trees(rules, word_pair))


def test_inference_ignores_unproductive_cycle():
    model = sc.PCFG.from_text("S -> A [0.25] | 'a' [0.75]\nA -> B\nB -> A")
    assert model.score_samples("a") == pytest.approx(math.log(0.75))
    assert model.expected_counts("a").tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("seed", range(6))
def test_inference_equals_nltk(seed):
    _, model, words = make_random_case(seed, allow_cycles=False)
    grammar = nltk.PCFG.fromstring(model.to_text())
    [best_parse] = nltk.ViterbiParser(grammar).parse(words)
    tree, [log_probability] = model.viterbi(words)
    assert log_probability == pytest.approx(math.log(best_parse.prob()), 1e-12)
    rule_probabilities = {(rule.lhs(), rule.rhs()): rule.prob() for rule in grammar.productions()}
    parses = list(nltk.ChartParser(grammar).parse(words))
    probabilities = [
        math.prod(rule_probabilities[rule.lhs(), rule.rhs()] for rule in parse.productions())
        for parse in parses
    ]
    assert model.log_likelihood(words) == pytest.approx(math.log(sum(probabilities)), 1e-12)
    actual = probabilities[parses.index(nltk.Tree.fromstring(tree))]
    assert actual == pytest.approx(best_parse.prob(), 1e-12)


def test_right_linear_grammar_equals_hmm():
    rng, k = np.random.default_rng(0), 3
    start, transitions = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k + 1), k)
    emissions = rng.dirichlet(np.ones(4), k)
    lines = [f"S -> Q{i} [{start[i]}]" for i in range(k)]
    for i in range(k):
        lines += [f"Q{i} -> E{i} Q{j} [{transitions[i, j]}]" for j in range(k)]
        lines += [f"Q{i} -> E{i} [{transitions[i, k]}]"]
    lines += [f"E{i} -> '{'abcd'[v]}' [{emissions[i, v]}]" for i in range(k) for v in range(4)]
    sentences = [rng.choice(list("abcd"), size).tolist() for size in rng.integers(1, 30, 40)]
    init = {"start": start, "transitions": transitions[:, :k], "stop": transitions[:, k]}
    settings = make_plain_em_settings(3)
    hmm = sc.HMM(k, stop=True, init=init | {"probabilities": emissions}, **settings).fit(sentences)
    grammar = sc.PCFG("\n".join(lines), **settings).fit(sentences)
    np.testing.assert_allclose(grammar.result_.objective, hmm.result_.objective, rtol=1e-12)
    tables = hmm.start_, np.column_stack([hmm.transitions_, hmm.stop_]), hmm.probabilities_
    np.testing.assert_allclose(grammar.probabilities_, np.concatenate(tables, axis=None))
    pair_counts = hmm.forward_backward(sentences[0]).pair_posterior.sum(axis=0)
    counts = grammar.expected_counts(sentences[0]).to_numpy()
    np.testing.assert_allclose(counts[k : k + k * (k + 1)].reshape(k, -1)[:, :k], pair_counts)


@pytest.mark.parametrize(("n_nonterminals", "n_preterminals"), [(1, 1), (3, 5), (8, 2), (13, 9)])
def test_dense_parser_equals_sparse_parser(n_nonterminals, n_preterminals):
    rng = np.random.default_rng(n_nonterminals)
    sentences = [rng.choice(list("abcdefg"), size).tolist() for size in rng.integers(1, 13, 90)]
    fit_params = {
        "brackets": [[(1, 4), (2, 4)] if len(s) > 4 and s[0] < "d" else None for s in sentences],
        "sample_weight": rng.random(90),
    }
    dense = sc.PCFG(None, n_nonterminals, n_preterminals, n_init=1, **make_plain_em_settings(1))
    dense.fit(sentences, **fit_params)
    # A ternary rule of probability 0 takes the grammar out of Chomsky normal form.
    sparse = sc.PCFG.from_text(dense.to_text() + "N0 -> N0 N0 N0 [0]")
    assert not uses_dense_parser(sparse)
    assert n_nonterminals == 1 or uses_dense_parser(dense)
    models = dense, sparse
    actual, expected = (model.score_samples(sentences, **fit_params) for model in models)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    actual, expected = (model.expected_counts(sentences, **fit_params) for model in models)
    np.testing.assert_allclose(actual, expected[:-1], rtol=1e-10)
    (trees, actual), (_, expected) = (model.viterbi(sentences, **fit_params) for model in models)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    log_probabilities = dict(zip(dense.rules_, np.log(dense.probabilities_), strict=True))
    derivations = (nltk.Tree.fromstring(tree).productions() for tree in trees)
    actual = [sum(log_probabilities[str(rule)] for rule in rules) for rules in derivations]
    np.testing.assert_allclose(actual, expected)


def test_dense_parser_falls_back_to_sparse_parser_on_underflow():
    # The start symbol is an ordinary nonterminal, and only rules of probability 1e-200 reach 'b'.
    model = sc.PCFG.from_text("""
        P -> P A [0.5] | A A [0.25] | A P [0.25] | P B [1e-200] | B B [1e-200] | B P [0] | P P [0]
        A -> 'a'
        B -> 'b'
    """)
    assert uses_dense_parser(model)
    sentences = ["a a a", "b b b b b", "a b", "a"]
    expected = [math.log(0.75 * 0.25), 4 * math.log(1e-200), -np.inf, -np.inf]
    np.testing.assert_allclose(model.score_samples(sentences), expected, rtol=1e-13)
    counts = model.expected_counts(sentences[:2])
    assert counts[["P -> P B", "P -> B B", "P -> P A"]].tolist() == pytest.approx([3, 1, 2 / 3])
    assert model.parse(["a a a", "b b b"]) == [
        "(P (P (A a) (A a)) (A a))",
        "(P (P (B b) (B b)) (B b))",
    ]


def test_sparse_parser_retains_symbol_far_below_others_in_span():
    model = sc.PCFG.from_text("""
        S -> A 'x' | B 'y'
        A -> A 'a' [1e-30] | 'a'
        B -> B 'a' [0.9] | 'a'
    """)
    sentence = ["a"] * 100 + ["x"]
    expected = math.log(0.5) + 99 * math.log(1e-30)
    assert model.log_likelihood(sentence) == pytest.approx(expected, 1e-13)
    assert model.viterbi(sentence)[1] == pytest.approx(expected, 1e-13)
    assert model.expected_counts(sentence)["A -> A 'a'"] == pytest.approx(99, 1e-12)


@pytest.mark.parametrize("branching_probability", [0.5, 1e-5])
def test_long_sentence_sums_catalan_number_of_trees(branching_probability):
    model = sc.PCFG.from_text(f"S -> S S [{branching_probability}] | 'a'")
    tree_score = 199 * math.log(branching_probability) + 200 * math.log1p(-branching_probability)
    expected = math.log(math.comb(398, 199) // 200) + tree_score
    assert model.log_likelihood(["a"] * 200) == pytest.approx(expected, 1e-12)
    assert model.expected_counts(["a"] * 200).tolist() == pytest.approx([199, 200], 1e-12)
    assert model.viterbi(["a"] * 200)[1] == pytest.approx(tree_score, 1e-12)


def test_ternary_rule_is_not_binarized_in_results():
    model = sc.PCFG.from_text("S -> A A A [1.0]\nA -> 'a' [0.3] | 'b' [0.7]")
    assert model.log_likelihood("a b b") == pytest.approx(math.log(0.3 * 0.7 * 0.7))
    assert model.parse("a b b") == "(S (A a) (A b) (A b))"
    expected = {"S -> A A A": 1, "A -> 'a'": 1, "A -> 'b'": 2}
    assert model.expected_counts("a b b").to_dict() == pytest.approx(expected)


def test_parse_handles_tree_deeper_than_recursion_limit():
    tree = sc.PCFG.from_text("S -> 'a' S | 'b'").parse(["a"] * 1100 + ["b"])
    assert sc.Tree(tree).nodes[-1] == ("S", 1100, 1101, 1099)


def test_parser_rejects_sentence_above_max_chart_bytes():
    model = sc.PCFG.from_text("S -> S S | 'a'")
    with pytest.raises(sc.DataError, match=r"sentence 0 has 100,000 words.*allows 8,\d+ words"):
        model.parse(["a"] * 100_000)
    with pytest.raises(sc.DataError, match="max_chart_bytes=1e"):
        sc.PCFG(max_chart_bytes=1e6).fit([["a"] * 50])
