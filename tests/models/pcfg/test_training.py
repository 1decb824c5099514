"""Training, induction and sampling. The generic properties of a fit are in tests/conformance."""

import numpy as np
import pytest
from sklearn.base import clone

import softcount as sc
from softcount.models.pcfg import dense, sparse
from softcount.runtime.threads import map_and_sum
from tests.oracles import assert_bitwise_equal, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")

GRAMMAR_TEXT = """
S -> NP VP [0.9] | VP [0.1]
NP -> Det N [0.5] | NP PP [0.2] | N [0.2] | 'she' [0.1]
VP -> V NP [0.5] | VP PP [0.2] | V [0.2] | V NP 'to' NP [0.1]
PP -> 'with' NP [0.7] | 'to' NP [0.3]
Det -> 'the' [0.6] | 'a' [0.4]
N -> 'fish' [0.5] | 'saw' [0.2] | 'fork' [0.3]
V -> 'saw' [0.6] | 'fish' [0.1] | 'gave' [0.3]
"""
TRUE_MODEL = sc.PCFG.from_text(GRAMMAR_TEXT)
RULES = "\n".join(TRUE_MODEL.rules_)
SENTENCES, TREES = TRUE_MODEL.sample(120)
VARIANTS = {"specified": {"grammar": RULES}, "induced": {"n_nonterminals": 2, "n_preterminals": 3}}


@pytest.fixture(scope="module", params=VARIANTS)
def make_estimator(request):
    return lambda **settings: sc.PCFG(**VARIANTS[request.param], **settings)


@pytest.fixture(scope="module")
def fitted(make_estimator):
    return make_estimator(n_init=2, tol=1e-11).fit(SENTENCES)


def test_fit_reaches_true_held_out_likelihood_from_random_starts():
    train, held_out = (TRUE_MODEL.sample(n, random_state=n)[0] for n in (5000, 2000))
    model = sc.PCFG(RULES).fit(train)
    assert model.score(held_out) == pytest.approx(TRUE_MODEL.score(held_out), rel=0.005)
    np.testing.assert_allclose(model.probabilities_, TRUE_MODEL.probabilities_, atol=0.04)


def test_fit_preserves_fixed_symbols_and_structural_zeros():
    model = sc.PCFG(GRAMMAR_TEXT + "N -> 'she' [0]", fixed=["VP", "Det"]).fit(SENTENCES)
    fixed_mask = np.array([rule.startswith(("VP", "Det")) for rule in TRUE_MODEL.rules_])
    assert ((model.probabilities_[:-1] == TRUE_MODEL.probabilities_) == fixed_mask).all()
    assert (model.probabilities_[-1], model.n_parameters_) == (0, TRUE_MODEL.n_parameters_ - 4)


def test_model_file_and_text_round_trips_are_exact(fitted, tmp_path):
    sc.save(fitted, tmp_path / "model.json")
    for model in (
        sc.load(tmp_path / "model.json"),
        sc.PCFG.from_text(fitted.to_text()),
    ):
        assert_bitwise_equal(model.params_, fitted.params_)
        np.testing.assert_array_equal(*(m.score_samples(SENTENCES) for m in (model, fitted)))
        assert model.parse(SENTENCES) == fitted.parse(SENTENCES)
        assert model.sample(5) == fitted.sample(5)


def test_fit_is_independent_of_thread_count(make_estimator, monkeypatch):
    block_counts = []

    def record_block_count(function, blocks):
        block_counts.append(len(blocks))
        return map_and_sum(function, blocks)

    for module in (dense, sparse):
        monkeypatch.setattr(module, "map_and_sum", record_block_count)
    sentences = TRUE_MODEL.sample(3000)[0]
    model = make_estimator(n_init=1, n_jobs=1, max_iter=3, tol=0).fit(sentences)
    assert_bitwise_equal(clone(model).set_params(n_jobs=2).fit(sentences).params_, model.params_)
    assert min(block_counts) >= 8  # With fewer, the order of summation could hardly vary.


@pytest.mark.parametrize(
    ("structure", "message"),
    [
        ({"rules": 7}, "'rules' must have type str"),
        ({"sizes": [2], "words": ["a"]}, "two positive integers"),
        ({"sizes": [10**6, 10**6], "words": ["a"]}, "does not match sizes"),
        ({"sizes": [1, 1]}, "'words' is missing"),
    ],
)
def test_from_state_rejects_invalid_structure(structure, message):
    with pytest.raises(ValueError, match=message):
        sc.PCFG.from_state(TRUE_MODEL.to_state() | {"structure": structure})


def test_fit_stores_result_when_interrupted(make_estimator):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(sc.Interrupted):
        (model := make_estimator()).fit(SENTENCES, on_step=raise_interrupt)
    assert model.log_likelihood_ == pytest.approx(model.log_likelihood(SENTENCES))


def test_induction_sorts_symbols_by_expected_count():
    model = sc.PCFG(None, 3, 4, n_init=1, **make_plain_em_settings(5)).fit(SENTENCES)
    counts = model.expected_counts(SENTENCES).groupby(lambda rule: rule.split()[0]).sum()
    assert all(counts.filter(like=kind).is_monotonic_decreasing for kind in "NT")


def test_induction_has_higher_recall_with_brackets():
    settings = {"n_nonterminals": 6, "n_preterminals": 8, "n_init": 2, "tol": 1e-4}
    unconstrained, constrained = (
        sc.PCFG(**settings).fit(X).parse(TREES) for X in (SENTENCES, TREES)
    )
    assert sc.bracket_f1(constrained, TREES).recall > max(
        0.8, sc.bracket_f1(unconstrained, TREES).recall
    )


def test_parse_ignores_tree_brackets_by_default():
    tree = sc.Tree("(S she (VP saw (NP fish with fork)))")
    other = sc.Tree("(S she (VP saw fish) with fork)")
    assert TRUE_MODEL.parse(tree) == TRUE_MODEL.parse(other)
    assert TRUE_MODEL.parse(tree, brackets=tree) != TRUE_MODEL.parse(tree, brackets=other)


def test_pseudocount_is_added_to_each_rule():
    model = sc.PCFG("S -> 'a' | 'b' | 'c'", pseudocount=1).fit([["a"], ["a"], ["b"]])
    assert model.probabilities_ == pytest.approx([3 / 6, 2 / 6, 1 / 6])


def test_unparseable_sentences_are_reported():
    unparseable = [["the", "the"], ["she", "swims"], []]
    message = r"3 of 123 sentences \(sentence 120, sentence 121, sentence 122\).*'swims'"
    with pytest.warns(sc.FitWarning, match=message):
        model = sc.PCFG(GRAMMAR_TEXT).fit(SENTENCES + unparseable)
    assert "3 of 123" in model.result_.notes[0]
    assert_bitwise_equal(model.params_, sc.PCFG(GRAMMAR_TEXT).fit(SENTENCES).params_)
    with pytest.warns(sc.FitWarning, match="3 of 3"):
        assert model.parse(unparseable) == [None] * 3
    with pytest.warns(sc.FitWarning, match="1 of 1"):
        assert model.parse("swims") is None
    assert (model.score_samples(unparseable) == -np.inf).all()
    with pytest.raises(sc.DataError, match="nothing to fit"):
        sc.PCFG(GRAMMAR_TEXT).fit(unparseable)
    with pytest.raises(sc.DataError, match="no parse"):
        model.span_posteriors(unparseable[0])


def test_fit_reports_and_preserves_unused_symbol():
    with pytest.warns(sc.FitWarning, match="no parse uses B"):
        model = sc.PCFG("S -> 'a' [0.5] | B [0.5]\nB -> 'b' [0.3] | 'c' [0.7]").fit("a")
    assert model.probabilities_ == pytest.approx([1, 0, 0.3, 0.7])


def test_unknown_words_map_to_shape_classes():
    stems = [a + b for a in "bcdfg" for b in "aeiou"]
    trees = [f"(S (N {stem.title()}) (V {stem}ing))" for stem in stems]
    trees += ["(S (V go) (N home))"] * 2
    for model in (
        sc.PCFG.from_trees(trees),
        sc.PCFG.from_text(sc.PCFG.from_trees(trees).to_text()),
    ):
        assert model.parse("Zoe running") == "(S (N Zoe) (V running))"
        assert model.parse("running Zoe") == "(S (V running) (N Zoe))"
    induced = sc.PCFG(None, 2, 3, n_init=1).fit(SENTENCES)
    assert np.isfinite(induced.score("she saw the 12,000"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": []}, "no sentences"),
        ({"X": [["a", None]]}, "sentence 0: word 1 is None"),
        ({"X": [["a"], 2.5]}, "sentence 1 is 2.5"),
        ({"X": ["a b", "a"], "sample_weight": [1, -1]}, "sentence 1: the weight"),
        ({"X": ["a b", "a"], "brackets": [None]}, "each of the 2 sentences"),
        ({"X": ["a b", "a"], "brackets": 3}, "each of the 2 sentences"),
        ({"X": ["a b c"], "brackets": [[(0, 2), (1, 3)]]}, r"\(0, 2\) and \(1, 3\) cross"),
        ({"X": ["a b c"], "brackets": [[(1, 4)]]}, "has 3 words"),
        ({"X": ["a b c"], "brackets": [[(0.5, 2)]]}, "pair of integers"),
    ],
)
def test_fit_rejects_invalid_sentences(arguments, message):
    with pytest.raises(sc.DataError, match=message):
        sc.PCFG().fit(**arguments)


def test_fit_rejects_too_many_symbols_before_allocation():
    with pytest.raises(sc.DataError, match=r"rules, .* reduce n_nonterminals"):
        sc.PCFG(None, 2000, 2000).fit(SENTENCES)


def test_sample_matches_rule_probabilities():
    _, trees = TRUE_MODEL.sample(4000)
    estimated = sc.PCFG.from_trees(trees)
    actual = dict(zip(estimated.rules_, estimated.probabilities_, strict=True))
    expected = dict(zip(TRUE_MODEL.rules_, TRUE_MODEL.probabilities_, strict=True))
    assert actual == pytest.approx(expected, abs=0.025)


def test_sample_terminates_for_inconsistent_grammar():
    with pytest.warns(sc.FitWarning, match="draws exceeded max_length=20"):
        sentences, _ = sc.PCFG.from_text("S -> S S [0.8] | 'a'").sample(50, max_length=20)
    assert len(sentences) == 50
    assert max(map(len, sentences)) <= 20
    for nonterminating in ("S -> S 'a'", "S -> S"):
        with pytest.raises(sc.DataError, match="rarely or never"):
            sc.PCFG.from_text(nonterminating).sample(max_length=5)


def test_summary_and_plot_escape_markup():
    model = sc.PCFG.from_text("S -> A '<b>'\nA -> '$x^$'")
    assert "&lt;b&gt;" in model.summary()._repr_html_()
    figure = model.plot(["$x^$ <b>", "no parse"])
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.axes[0].texts] == [r"\$x^\$", "<b>", "S", "A"]


def test_induced_grammar_predicts_real_tags_better_than_independence(real_data):
    paths = [real_data / f"corpora/ud_english_ewt/en_ewt-ud-{n}.conllu" for n in ("dev", "test")]
    train, test = ([t for t in sc.read_sequences(path).tags if len(t) <= 15] for path in paths)
    model = sc.PCFG(n_init=1, tol=1e-5, pseudocount=0.01).fit(train)
    assert round(model.score(test), 1) == -2.2
    assert round(sc.HMM(1, stop=True).fit(train).score(test), 1) == -2.9


def test_parse_suggests_from_text_when_not_fitted():
    with pytest.raises(ValueError, match="from_text"):
        sc.PCFG("S -> 'a' [1.0]").parse("a")
