"""The summary of a grammar: each symbol's rules in descending order of probability."""

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.models.pcfg.grammar import Grammar
from softcount.models.pcfg.text import format_items
from softcount.models.summary import Section

_PREVIEW_RULE_THRESHOLD = 64
_MAX_PREVIEW_RULES_PER_SYMBOL = 6
_MIN_PREVIEW_PROBABILITY = 0.005
_MAX_PREVIEW_WIDTH = 84
_ALTERNATIVE_SEPARATOR = " | "


def format_title(grammar: Grammar) -> str:
    """Return a title with the numbers of rules, symbols and words."""
    counts = {"rule": len(grammar), "symbol": len(grammar.symbols), "word": len(grammar.words)}
    rules, symbols, words = (f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in counts.items())
    return f"Grammar with {rules}, {symbols} and {words}"


def make_rule_table(grammar: Grammar, probabilities: Array) -> pd.DataFrame:
    """Return a row for each rule, with columns `yields` and `probability`, indexed by symbol."""
    names, order = format_items(grammar), np.lexsort((-probabilities, grammar.parents))
    right_hand_sides = [
        " ".join([names[item] for item in grammar.right_hand_sides[rule]])
        for rule in order.tolist()
    ]
    symbols = np.array(grammar.symbols, dtype=object)[grammar.parents[order]]
    columns = {"yields": right_hand_sides, "probability": probabilities[order]}
    return pd.DataFrame(columns, pd.Index(symbols, name="symbol"))


def make_sections(grammar: Grammar, probabilities: Array) -> list[Section]:
    """Return the table of rules. For a large grammar, only a preview is displayed."""
    table = make_rule_table(grammar, probabilities)
    if len(table) <= _PREVIEW_RULE_THRESHOLD:
        return [Section("rules", "Rules", table, decimals=4)]
    probable_rules = table[table["probability"] >= _MIN_PREVIEW_PROBABILITY]
    top_rules = probable_rules.groupby(level=0).head(_MAX_PREVIEW_RULES_PER_SYMBOL)
    alternatives = top_rules["yields"] + top_rules["probability"].map(" [{:.2f}]".format)
    lines = alternatives.groupby(level=0, sort=False).agg(_join_alternatives)
    caption = "The most probable rules of each symbol. The text of the grammar lists all rules."
    return [Section("rules", "Rules", table, caption, lines.to_frame("most probable rules"))]


def _join_alternatives(alternatives: pd.Series) -> str:
    """Join as many alternatives as fit on one line, and at least one."""
    widths = (alternatives.str.len() + len(_ALTERNATIVE_SEPARATOR)).cumsum()
    count = max(1, (widths <= _MAX_PREVIEW_WIDTH).sum())
    return _ALTERNATIVE_SEPARATOR.join(alternatives.iloc[:count])
