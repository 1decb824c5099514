"""Brute-force reference results for small grammars.

A grammar is a dict from (parent, right-hand side) to probability, and each item is one character.
"""

from collections import Counter
from itertools import combinations, pairwise, product
from typing import NamedTuple

import numpy as np

SYMBOLS, WORDS = "SABC", "xy"


class EnumeratedTree(NamedTuple):
    text: str
    probability: float
    rule_counts: Counter
    labelled_spans: list


def make_random_grammar(rng, allow_cycles):
    """Draw rules of one to three items, which include words and unary rules."""
    rules = {}
    for rank, parent in enumerate(SYMBOLS):
        unary_children = SYMBOLS if allow_cycles else SYMBOLS[rank + 1 :]
        sides = {str(rng.choice(list(WORDS)))}
        sides |= {symbol for symbol in unary_children if rng.random() < 0.35}
        sides |= {"".join(rng.choice(list(SYMBOLS + WORDS), size)) for size in (2, 2, 3)}
        for side, probability in zip(sorted(sides), rng.dirichlet([3] * len(sides)), strict=True):
            rules[parent, side] = float(probability)
    return rules


def format_grammar(rules):
    return "\n".join(
        f"{parent} -> {' '.join(repr(i) if i in WORDS else i for i in side)} [{probability:.18f}]"
        for (parent, side), probability in rules.items()
    )


def iter_splits(side, start, end):
    """Yield each division of a span among the items of a right-hand side, as (item, span) pairs."""
    for split_points in combinations(range(start + 1, end), len(side) - 1):
        yield list(zip(side, pairwise((start, *split_points, end)), strict=True))


def enumerate_trees(rules, words, item="S", span=None, unary_ancestors=""):
    """List the trees that contain no unary cycle."""
    start, end = span or (0, len(words))
    if item in WORDS:
        return [EnumeratedTree(item, 1.0, Counter(), [])] if words[start:end] == [item] else []
    trees = []
    for (parent, side), probability in rules.items():
        if parent != item or item in unary_ancestors:
            continue
        ancestors = unary_ancestors + item if len(side) == 1 else ""
        for parts in iter_splits(side, start, end):
            subtrees = (enumerate_trees(rules, words, *part, ancestors) for part in parts)
            for children in product(*subtrees):
                texts, probabilities, rule_counts, spans = zip(*children, strict=True)
                trees.append(
                    EnumeratedTree(
                        f"({item} {' '.join(texts)})",
                        probability * np.prod(probabilities),
                        sum(rule_counts, Counter([(parent, side)])),
                        [(start, end, item), *(s for child_spans in spans for s in child_spans)],
                    )
                )
    return trees


def sum_tree_probabilities(rules, words, excluded_span=None):
    """Sum over all trees, including unary cycles, by fixed-point iteration."""
    inside = Counter({(word, (index, index + 1)): 1.0 for index, word in enumerate(words)})
    for start, end in sorted(combinations(range(len(words) + 1), 2), key=lambda s: s[1] - s[0]):
        unary_matrix = np.zeros((len(SYMBOLS),) * 2, dtype=complex)
        values = np.zeros(len(SYMBOLS), dtype=complex)
        for (parent, side), probability in rules.items():
            if (start, end, parent) == excluded_span:
                continue
            row = SYMBOLS.index(parent)
            if len(side) == 1 and side in SYMBOLS:
                unary_matrix[row, SYMBOLS.index(side)] = probability
                continue
            for parts in iter_splits(side, start, end):
                values[row] += probability * np.prod([inside[part] for part in parts])
        for _ in range(12):  # Each iteration doubles the length of the summed unary chains.
            values, unary_matrix = values + unary_matrix @ values, unary_matrix @ unary_matrix
        for symbol, value in zip(SYMBOLS, values, strict=True):
            inside[symbol, (start, end)] = value
    return inside["S", (0, len(words))]


def compute_expected_counts(rules, words):
    """Compute d log P(words) / d log P(rule) for each rule, by complex-step differentiation."""
    step = 1e-30
    totals = (
        sum_tree_probabilities(rules | {rule: probability * (1 + step * 1j)}, words)
        for rule, probability in rules.items()
    )
    return [total.imag / total.real / step for total in totals]
