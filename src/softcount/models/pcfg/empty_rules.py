"""Rewrite a grammar that has empty rules, which the chart algorithms do not support."""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import product

from softcount.core.errors import DataError
from softcount.models.pcfg.grammar import Rule, Terminal

_MAX_OPTIONAL_ITEMS = 12  # A rule with n optional items becomes 2 ** n rules.
_MAX_ITERATIONS = 10_000


def eliminate_empty_rules(rules: dict[Rule, float], start: str) -> dict[Rule, float]:
    """Return a grammar without empty rules that has the same distribution of non-empty sentences.

    Each rule is written with and without each symbol that can be empty.

    Parameters
    ----------
    rules : dict of Rule to float
        The probabilities, which sum to 1 for each symbol.
    start : str

    Returns
    -------
    dict of Rule to float

    Raises
    ------
    DataError
        If `start` derives no word, or a rule has too many symbols that can be empty.
    """
    rules = {rule: probability for rule, probability in rules.items() if probability > 0}
    nullable = _find_symbols(rules, lambda children, matches: matches.issuperset(children))
    non_empty = _find_symbols(
        rules,
        lambda children, matches: any(isinstance(x, Terminal) or x in matches for x in children),
    )
    if start not in non_empty:
        raise DataError(f"the start symbol {start!r} derives no words")
    empty_probabilities = _compute_empty_probabilities(rules, nullable)

    def list_options(item: str | Terminal) -> list[tuple[tuple[str | Terminal, ...], float]]:
        probability = empty_probabilities.get(item, 0.0)
        is_retained = isinstance(item, Terminal) or item in non_empty
        return [((item,), 1 - probability)] * is_retained + [((), probability)] * (item in nullable)

    weights: dict[Rule, float] = defaultdict(float)
    totals: dict[str, float] = defaultdict(float)
    for (parent, children), probability in rules.items():
        if sum(item in nullable for item in children) > _MAX_OPTIONAL_ITEMS:
            raise DataError(
                f"a rule of {parent!r} has more than {_MAX_OPTIONAL_ITEMS} symbols that can be "
                "empty; split it into shorter rules"
            )
        for options in product(*map(list_options, children)):
            if retained := tuple(item for items, _ in options for item in items):
                weight = probability * math.prod(factor for _, factor in options)
                weights[parent, retained] += weight
                totals[parent] += weight
    return {rule: weight / (totals[rule[0]] or math.nan) for rule, weight in weights.items()}


def _find_symbols(
    rules: dict[Rule, float], is_sufficient: Callable[[tuple[str | Terminal, ...], set[str]], bool]
) -> set[str]:
    """Return the least set that contains the parent of each rule that is sufficient, given it."""
    matches: set[str] = set()
    while added := {parent for parent, items in rules if is_sufficient(items, matches)} - matches:
        matches |= added
    return matches


def _compute_empty_probabilities(
    rules: dict[Rule, float], nullable: set[str]
) -> dict[str | Terminal, float]:
    """Return the probability that each nullable symbol is empty, by fixed-point iteration."""
    nullable_rules = {rule: value for rule, value in rules.items() if nullable.issuperset(rule[1])}
    current: dict[str | Terminal, float] = dict.fromkeys(nullable, 0.0)
    for _ in range(_MAX_ITERATIONS):
        previous, current = current, dict.fromkeys(nullable, 0.0)
        for (parent, children), probability in nullable_rules.items():
            current[parent] += probability * math.prod(previous[item] for item in children)
        if current == previous:
            break
    return {symbol: min(probability, 1.0) for symbol, probability in current.items()}
