"""Rejection sampling of trees from a grammar, whose derivations need not terminate."""

from bisect import bisect
from collections.abc import Iterator

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array, Rng
from softcount.models.pcfg.grammar import START_SYMBOL, Grammar
from softcount.models.pcfg.trees import Tree

_MAX_RULES_PER_WORD = 50
_MAX_REJECTIONS_PER_TREE = 1000
_UNIFORM_BUFFER_SIZE = 1024


def sample_trees(
    grammar: Grammar, probabilities: Array, tree_count: int, max_length: int, rng: Rng
) -> tuple[list[Tree], int]:
    """Sample trees, rejecting those with more than `max_length` words.

    Parameters
    ----------
    grammar : Grammar
    probabilities : ndarray of shape (n_rules,)
    tree_count, max_length : int
    rng : Generator

    Returns
    -------
    trees : list of Tree
    rejection_count : int

    Raises
    ------
    DataError
        If about 1,000 derivations are rejected for each one that is accepted.
    """
    order = np.argsort(grammar.parents, kind="stable")
    order = order[probabilities[order] > 0]
    rules_by_symbol = np.split(order, np.flatnonzero(np.diff(grammar.parents[order])) + 1)
    distributions = [
        (rules.tolist(), probabilities[rules].cumsum()[:-1].tolist()) for rules in rules_by_symbol
    ]
    symbol_count, uniforms = len(grammar.symbols), _iter_uniforms(rng)
    max_rule_count = _MAX_RULES_PER_WORD * max_length

    def try_sample_tree() -> Tree | None:
        rules: list[int] = []
        words: list[str] = []
        stack = [START_SYMBOL]
        while stack:
            if (item := stack.pop()) >= symbol_count:
                words.append(grammar.words[item - symbol_count])
                continue
            candidates, cumulative_probabilities = distributions[item]
            rules.append(candidates[bisect(cumulative_probabilities, next(uniforms))])
            stack += grammar.right_hand_sides[rules[-1]][::-1]
            # Each item on the stack derives at least one word. The rule limit ends unary cycles.
            if len(words) + len(stack) > max_length or len(rules) > max_rule_count:
                return None
        return Tree.from_derivation(grammar, rules, words)

    trees: list[Tree] = []
    rejection_count = 0
    while len(trees) < tree_count:
        if (tree := try_sample_tree()) is not None:
            trees.append(tree)
            continue
        rejection_count += 1
        if rejection_count >= _MAX_REJECTIONS_PER_TREE * (len(trees) + 1):
            raise DataError(
                f"{rejection_count:,} derivations did not terminate within max_length={max_length} "
                "words; the grammar rarely or never generates sentences of that length or less"
            )
    return trees, rejection_count


def _iter_uniforms(rng: Rng) -> Iterator[float]:
    while True:
        yield from rng.random(_UNIFORM_BUFFER_SIZE).tolist()
