"""Relative-frequency estimation of a grammar from a treebank."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.models.pcfg.grammar import Grammar, Rule, Terminal
from softcount.models.pcfg.trees import ROOT_LABEL, Tree
from softcount.models.pcfg.vocabulary import count_words, learn_word_classes


def estimate_treebank_grammar(trees: Sequence[Tree], min_count: int) -> tuple[Grammar, Array]:
    """Extract the rules of a treebank, with their relative frequencies.

    Parameters
    ----------
    trees : list of Tree
    min_count : int
        A word with a lower count is replaced by its class.

    Returns
    -------
    grammar : Grammar
        Each symbol's rules are in descending order of count.
    probabilities : ndarray of shape (n_rules,)

    Raises
    ------
    DataError
        If `trees` is empty.
    """
    if not trees:
        raise DataError("there are no trees")
    word_counts = count_words((tree.words for tree in trees), np.ones(len(trees)))
    word_classes = learn_word_classes(word_counts, min_count)
    root_labels = {tree.nodes[0].label for tree in trees}
    start = next(iter(root_labels)) if len(root_labels) == 1 else ROOT_LABEL
    counts: Counter[Rule] = Counter()
    for tree in trees:
        labels = [node.label for node in tree.nodes]
        terminals = [Terminal(word_classes.get_symbol(word)) for word in tree.words]
        if labels[0] != start:
            counts[start, (labels[0],)] += 1
        counts.update(
            (label, tuple(labels[child] if child >= 0 else terminals[~child] for child in children))
            for label, children in zip(labels, tree.get_children(), strict=True)
        )
    rules = sorted(counts, key=lambda rule: (rule[0] != start, rule[0], -counts[rule]))
    # An unused class is still the parent of more specific ones, so it gets a rule of count 0.
    used_items = {item for _, children in rules for item in children}
    class_terminals = list(map(Terminal, word_classes.classes))
    unused_classes = [terminal for terminal in class_terminals if terminal not in used_items]
    if len(unused_classes) < len(class_terminals):
        rules += [(start, (terminal,)) for terminal in unused_classes]
    grammar = Grammar.from_rules(rules, start)
    rule_counts = np.array([counts[rule] for rule in rules], dtype=np.float64)
    return grammar, rule_counts / grammar.broadcast_to_rules(grammar.sum_by_symbol(rule_counts))
