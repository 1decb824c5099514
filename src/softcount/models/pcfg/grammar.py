"""The rules of a grammar as arrays, and the domain of their probabilities."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from softcount.core.domains import NonNegative
from softcount.core.errors import DataError
from softcount.core.tangents import Tangent, get_limits, iter_tangents, iter_transfers
from softcount.core.types import Array

START_SYMBOL = 0
NO_RULE = -1
_SUM_TOLERANCE = 1e-6


class Terminal(NamedTuple):
    """A word on the right-hand side of a rule, as distinct from a symbol with the same name."""

    word: str


Rule: TypeAlias = tuple[str, tuple[str | Terminal, ...]]
"""A left-hand symbol and a right-hand side."""


@dataclass(frozen=True, eq=False)
class Grammar:
    """The rules of a context-free grammar, without probabilities.

    Rule r rewrites the symbol `parents[r]` as `items[offsets[r] : offsets[r + 1]]`.

    Attributes
    ----------
    symbols : list of str
        The start symbol is first.
    words : list of str
        The terminals.
    parents : ndarray of shape (n_rules,)
    offsets : ndarray of shape (n_rules + 1,)
    items : ndarray of shape (offsets[-1],)
        Indices into the concatenation of `symbols` and `words`.
    """

    symbols: list[str]
    words: list[str]
    parents: Array
    offsets: Array
    items: Array

    @classmethod
    def from_rules(cls, rules: Sequence[Rule], start: str) -> Self:
        """Build a grammar from its rules, in order, and the name of its start symbol."""
        symbols = list(dict.fromkeys([start, *(parent for parent, _ in rules)]))
        items = [item for _, children in rules for item in children]
        terminals = list(dict.fromkeys(item for item in items if isinstance(item, Terminal)))
        indices = {item: index for index, item in enumerate([*symbols, *terminals])}
        return cls(
            symbols,
            [terminal.word for terminal in terminals],
            np.array([indices[parent] for parent, _ in rules]),
            np.cumsum([0, *(len(children) for _, children in rules)]),
            np.array([indices[item] for item in items]),
        )

    @classmethod
    def from_sizes(cls, n_nonterminals: int, n_preterminals: int, words: list[str]) -> Self:
        """Build the complete grammar in Chomsky normal form, from which induction starts.

        Its rules are, in order, every `S -> X`, every `N -> X Y` and every `T -> word`, where N is
        a nonterminal, T is a preterminal, and X and Y are either.
        """
        child_count = n_nonterminals + n_preterminals
        binary = np.indices((n_nonterminals, child_count, child_count)).reshape(3, -1) + 1
        preterminals, word_indices = np.indices((n_preterminals, len(words))).reshape(2, -1)
        lengths = np.repeat([1, 2, 1], [child_count, binary.shape[1], len(preterminals)])
        return cls(
            [
                "S",
                *(f"N{index}" for index in range(n_nonterminals)),
                *(f"T{index}" for index in range(n_preterminals)),
            ],
            words,
            np.r_[np.full(child_count, START_SYMBOL), binary[0], 1 + n_nonterminals + preterminals],
            np.r_[0, lengths.cumsum()],
            np.r_[1 : child_count + 1, binary[1:].T.ravel(), 1 + child_count + word_indices],
        )

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def lengths(self) -> Array:
        """The length of each right-hand side."""
        return np.diff(self.offsets)

    @cached_property
    def first_items(self) -> Array:
        """The first item of each right-hand side."""
        return self.items[self.offsets[:-1]]

    @cached_property
    def is_unary(self) -> Array:
        """A mask of the rules whose right-hand side is one symbol."""
        return (self.lengths == 1) & (self.first_items < len(self.symbols))

    @cached_property
    def right_hand_sides(self) -> list[list[int]]:
        """The items of each rule, for Python loops that visit one rule at a time."""
        items, offsets = self.items.tolist(), self.offsets.tolist()
        return [items[offsets[rule] : offsets[rule + 1]] for rule in range(len(self))]

    @cached_property
    def _parent_runs(self) -> tuple[Array, Array, Array]:
        """The run-length encoding of `parents`: starts, values and lengths."""
        starts = np.flatnonzero(np.diff(self.parents, prepend=-1))
        return starts, self.parents[starts], np.diff(starts, append=len(self))

    def sum_by_symbol(self, rule_values: Array) -> Array:
        """Sum values of shape (n_rules,) over the rules of each symbol."""
        starts, parents, _ = self._parent_runs
        return np.bincount(parents, np.add.reduceat(rule_values, starts, dtype=np.float64))

    def broadcast_to_rules(self, symbol_values: Array) -> Array:
        """Repeat values of shape (n_symbols,) for the rules of each symbol."""
        _, parents, lengths = self._parent_runs
        return np.repeat(symbol_values[parents], lengths)

    def get_rule_mask(self, symbols: Iterable[str]) -> Array:
        """Return a mask of the rules whose left-hand side is one of `symbols`."""
        return np.isin(self.parents, [self.symbols.index(symbol) for symbol in symbols])


def count_complete_rules(n_nonterminals: int, n_preterminals: int, word_count: int) -> int:
    """Return the number of rules of `Grammar.from_sizes`, without allocating them."""
    n, t = int(n_nonterminals), int(n_preterminals)  # NumPy integers could overflow.
    return n + t + n * (n + t) ** 2 + t * word_count


@dataclass(frozen=True, eq=False)
class RuleProbabilities(NonNegative):
    """A simplex over the rules of each symbol. Zeros in a starting value are structural."""

    grammar: Grammar = field(kw_only=True)
    has_structural_zeros = True

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        totals = self.grammar.sum_by_symbol(value)
        for symbol, total in zip(self.grammar.symbols, totals, strict=True):
            if abs(total - 1) > _SUM_TOLERANCE:
                raise DataError(f"the {name} of {symbol!r} sum to {total:.7g}; they must sum to 1")

    def count_free(self, fixed_mask: Array) -> int:
        return int(np.maximum(self.grammar.sum_by_symbol(~fixed_mask) - 1, 0).sum())

    def apply_constraints(self, value: Array, reference: Array, fixed_mask: Array | None) -> Array:
        """Scale the free rules to the remaining mass. A symbol with no mass retains `reference`."""
        sum_by_symbol, to_rules = self.grammar.sum_by_symbol, self.grammar.broadcast_to_rules
        if fixed_mask is None:
            if (totals := sum_by_symbol(value)).all():
                return value / to_rules(totals)
            fixed_mask = np.zeros(value.shape, dtype=bool)
        free = np.where(fixed_mask, 0.0, value)
        totals = sum_by_symbol(free)
        remaining_mass = np.maximum(1 - sum_by_symbol(np.where(fixed_mask, reference, 0.0)), 0.0)
        normalized = free / to_rules(np.where(totals, totals, 1.0)) * to_rules(remaining_mass)
        return np.where(fixed_mask | to_rules(totals == 0), reference, normalized)


@iter_tangents.register
def _iter_rule_tangents(
    domain: RuleProbabilities, value: Array, fixed_mask: Array
) -> Iterator[Tangent]:
    symbols = domain.grammar.broadcast_to_rules(np.arange(len(domain.grammar.symbols)))
    return iter_transfers(value, fixed_mask, symbols)


@get_limits.register
def _get_rule_limits(domain: RuleProbabilities) -> tuple[Array, Array]:
    return np.zeros(domain.shape), np.ones(domain.shape)
