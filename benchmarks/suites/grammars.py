"""Inside-outside against torch-struct, and parsing against NLTK."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import softcount as sc
from benchmarks.libraries import are_close
from benchmarks.options import Options
from benchmarks.report import (
    Row,
    format_maximum_target,
    format_milliseconds,
    format_minimum_target,
    print_table,
)
from benchmarks.timing import SHORT_FIT_ITERATIONS, measure_best_time, measure_iteration, time_call


class DenseSpec(NamedTuple):
    n_nonterminals: int
    n_preterminals: int
    n_sentences: int
    length: int
    n_words: int = 1000

    @property
    def name(self) -> str:
        return "Dense, {} + {} symbols, {} sentences of {} words".format(*self)


DENSE_SPECS = [DenseSpec(15, 30, 16, 15), DenseSpec(10, 20, 64, 10), DenseSpec(30, 60, 8, 20)]
SPARSE_SIZES = [
    (100, 20),
    (20, 140),
]  # Phrase symbols and rules per symbol: low and high ambiguity.
SENTENCE_LENGTH = 12
SENTENCE_COUNT = 3


def run_suite(options: Options) -> None:
    print_table(
        "Inside-outside",
        "A complete iteration of plain EM in softcount, against the E-step alone in torch-struct, "
        "in float64. It counts only if the log-likelihoods and the expected counts agree.",
        ["Workload", "softcount, ms", "torch-struct, ms", "Speed-up", "Target", "Verdict"],
        (compare_training(spec, options) for spec in DENSE_SPECS if options.matches_row(spec.name)),
    )
    print_table(
        "Parsing",
        f"Time per sentence, over {SENTENCE_COUNT} of {SENTENCE_LENGTH} words, against NLTK's "
        "`ViterbiParser`. It counts only if the best trees have the same probabilities.",
        ["Workload", "softcount, ms", "NLTK, ms", "Speed-up", "Target", "Verdict"],
        (
            row
            for spec in SPARSE_SIZES
            if options.matches_row("Sparse")
            for row in compare_parsing(*spec, options)
        ),
    )
    print_table(
        "Parsing time and the size of the grammar",
        "Eight times the symbols and the rules. Time that is linear in the rules grows 8 times, "
        "and time that is cubic in the symbols 512 times.",
        ["Workload", "Small, ms", "Large, ms", "Growth", "Target", "Verdict"],
        [measure_growth()] if options.matches_row("Growth") else (),
    )


class InductionAdapter:
    """The part of a library's adapter that `measure_iteration` needs."""

    def __init__(self, spec: DenseSpec) -> None:
        self.spec = spec

    def make_plain_fit(self, sentences: Any, n_iter: int) -> Callable[[], Any]:
        settings = {"min_count": 1, "n_init": 1, "algorithm": "plain", "tol": 0}
        return partial(sc.PCFG(None, *self.spec[:2], max_iter=n_iter, **settings).fit, sentences)

    def compute_log_likelihood(self, model: Any, sentences: Any) -> float:
        return model.log_likelihood_


def compare_training(spec: DenseSpec, options: Options) -> Row:
    size = options.scale_count(spec.n_sentences), spec.length
    words = np.random.default_rng(0).integers(spec.n_words, size=size).astype(str)
    sentences, adapter = words.tolist(), InductionAdapter(spec)
    cost = measure_iteration(adapter, sentences)
    row = [spec.name, format_milliseconds(cost.seconds)]
    if skip_reason := options.get_skip_reason("torch-struct"):
        return [*row, skip_reason]

    import torch
    from torch_struct import CKY

    model, (nonterminal_count, preterminal_count) = (
        adapter.make_plain_fit(sentences, SHORT_FIT_ITERATIONS)(),
        spec[:2],
    )
    split_indices = np.cumsum(
        [
            nonterminal_count + preterminal_count,
            nonterminal_count * (nonterminal_count + preterminal_count) ** 2,
        ]
    )
    root, binary, lexical = np.split(np.log(model.probabilities_.clip(1e-300)), split_indices)
    codes = np.unique(words, return_inverse=True)[1].reshape(size)
    terms = torch.tensor(lexical.reshape(preterminal_count, -1).T[codes], requires_grad=True)
    rules = torch.tensor(
        binary.reshape(
            nonterminal_count,
            nonterminal_count + preterminal_count,
            nonterminal_count + preterminal_count,
        ),
        requires_grad=True,
    )
    roots = torch.tensor(root[:nonterminal_count], requires_grad=True)

    def e_step() -> tuple[float, np.ndarray]:
        scores = terms, rules.expand(len(terms), -1, -1, -1), roots.expand(len(terms), -1)
        total = CKY().sum(scores).sum()
        return total.item(), torch.autograd.grad(total, (terms, rules, roots))[1].numpy().ravel()

    log_likelihood, counts = e_step()
    peer_seconds = min(time_call(e_step)[0] for _ in range(3))
    softcount_counts = np.split(model.expected_counts(sentences).to_numpy(), split_indices)[1]
    results_agree = are_close(cost.log_likelihood, log_likelihood) and are_close(
        softcount_counts, counts
    )
    comparison = (
        format_minimum_target(peer_seconds / cost.seconds, 20)
        if results_agree
        else ["**disagrees**"]
    )
    return [*row, format_milliseconds(peer_seconds), *comparison]


def make_sparse_case(n_phrases: int, n_rules: int = 20) -> tuple[Any, list[list[str]]]:
    """Return a random grammar and sentences sampled from it.

    Each phrase symbol has a preterminal, and each preterminal emits ten words.
    """
    rng, lines = np.random.default_rng(0), []
    for phrase in range(n_phrases):
        right_hand_sides = {f"T{phrase}"}
        while len(right_hand_sides) < n_rules:
            kinds = rng.choice(["P", "T"], rng.choice([2, 2, 2, 3, 3, 4]), p=[0.3, 0.7])
            right_hand_sides.add(" ".join(f"{kind}{rng.integers(n_phrases)}" for kind in kinds))
        words = (f"'w{word}'" for word in rng.choice(5 * n_phrases, 10, replace=False))
        lines += [
            f"P{phrase} -> {' | '.join(sorted(right_hand_sides))}",
            f"T{phrase} -> {' | '.join(words)}",
        ]
    model = sc.PCFG.from_text("\n".join(lines))
    sampled_sentences, _ = model.sample(1000, max_length=SENTENCE_LENGTH)
    return model, [words for words in sampled_sentences if len(words) == SENTENCE_LENGTH][
        :SENTENCE_COUNT
    ]


def compare_parsing(n_phrases: int, n_rules: int, options: Options) -> Iterator[Row]:
    model, sentences = make_sparse_case(n_phrases, n_rules)
    calls = {
        "in one call": partial(model.parse, sentences),
        "one per call": lambda: [model.parse(sentence) for sentence in sentences],
    }
    if not (skip_reason := options.get_skip_reason("nltk")):
        import nltk

        parser = nltk.ViterbiParser(nltk.PCFG.fromstring(model.to_text()))
        peer_seconds, trees = time_call(
            lambda: [next(parser.parse(sentence)) for sentence in sentences]
        )
        results_agree = are_close(
            model.viterbi(sentences)[1], [math.log(tree.prob()) for tree in trees]
        )
    for mode, call in calls.items():
        softcount_seconds = measure_best_time(call)
        row = [
            f"Sparse, {2 * n_phrases} symbols, {len(model.rules_):,} rules, {mode}",
            format_milliseconds(softcount_seconds / len(sentences)),
        ]
        if skip_reason:
            yield [*row, skip_reason]
            continue
        comparison = (
            format_minimum_target(peer_seconds / softcount_seconds, 100)
            if results_agree
            else ["**disagrees**"]
        )
        yield [*row, format_milliseconds(peer_seconds / len(sentences)), *comparison]


def measure_growth() -> Row:
    cases = make_sparse_case(100), make_sparse_case(800)
    small_seconds, large_seconds = (
        measure_best_time(partial(model.parse, X)) / len(X) for model, X in cases
    )
    name = "Growth, 200 to 1,600 symbols, 3,000 to 24,000 rules"
    return [
        name,
        format_milliseconds(small_seconds),
        format_milliseconds(large_seconds),
        *format_maximum_target(large_seconds / small_seconds, 8),
    ]
