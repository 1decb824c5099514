"""Parse and format grammars in NLTK's text format: `S -> NP VP [0.9] | 'yes' [0.1]`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.models.pcfg.empty_rules import eliminate_empty_rules
from softcount.models.pcfg.grammar import START_SYMBOL, Grammar, Rule, Terminal

_ROUNDING_TOLERANCE = 1e-9
# NLTK's tolerance on the sum of a symbol's probabilities, which accepts three rules of 0.33.
_SUM_TOLERANCE = 0.01 + _ROUNDING_TOLERANCE
_TOKEN_PATTERN = re.compile(
    r"""\s*(?:
        (?P<comment>\#.*) | (?P<continuation>\\\s*$) | (?P<arrow>->) | (?P<bar>\|)
      | (?P<probability>\[[^]]*\]) | (?P<json>json"(?:\\.|[^\\"])*") | (?P<word>'[^']*'|"[^"]*")
      | (?P<symbol>(?:\\.|(?!->)[^\s'"|[\]\#\\])+) | (?P<unmatched>\S)
    )""",
    re.VERBOSE,
)
_NEEDS_ESCAPE_PATTERN = re.compile(r"""[\s'"|[\]#\\]|^%|(?<=-)>""")


class _Token(NamedTuple):
    kind: str  # A group name of _TOKEN_PATTERN.
    text: str
    line: int


def parse_grammar(text: str) -> tuple[Grammar, Array]:
    """Parse a grammar in NLTK's format.

    Parameters
    ----------
    text : str

    Returns
    -------
    grammar : Grammar
        The rules in the order of the text. Repeated rules are merged, and empty ones eliminated.
    probabilities : ndarray of shape (n_rules,)
        NaN for a rule whose probability is not specified.

    Raises
    ------
    DataError
        If the text is invalid. The message includes the line number.
    """
    rule_lines: dict[Rule, int] = {}
    probabilities: dict[Rule, float] = {}
    start_token = None
    for tokens in _iter_statements(text.removeprefix("\N{BYTE ORDER MARK}")):
        is_directive = all(token.kind == "symbol" for token in tokens)
        if is_directive and [token.text for token in tokens[:-1]] in (["%start"], ["%", "start"]):
            start_token = tokens[-1]
            continue
        for rule, probability, line in _iter_alternatives(tokens):
            if rule in probabilities and np.isnan(probability) != np.isnan(probabilities[rule]):
                message = f"a rule of {rule[0]!r} duplicates one on line {rule_lines[rule]}"
                raise _make_syntax_error(line, f"{message}, and only one has a probability")
            rule_lines.setdefault(rule, line)
            probabilities[rule] = probabilities.get(rule, 0.0) + probability
    if not rule_lines:
        raise DataError("the grammar has no rules; expected rules such as S -> NP VP | 'yes'")
    start = _unescape_symbol(start_token.text) if start_token else next(iter(rule_lines))[0]
    defined_symbols = {parent for parent, _ in rule_lines}
    if start_token and start not in defined_symbols:
        raise _make_syntax_error(start_token.line, f"the start symbol {start!r} has no rules")
    for (_, children), line in rule_lines.items():
        for item in children:
            if not isinstance(item, Terminal) and item not in defined_symbols:
                message = f"the symbol {item} has no rules; if it is a word, quote it"
                raise _make_syntax_error(line, message)
    grammar = Grammar.from_rules(list(rule_lines), start)
    lines = list(rule_lines.values())
    values = _normalize_probabilities(grammar, np.array(list(probabilities.values())), lines)
    if grammar.lengths.all():
        return grammar, values
    rules = eliminate_empty_rules(
        dict(zip(rule_lines, _fill_probabilities(grammar, values).tolist(), strict=True)), start
    )
    values = np.full(len(rules), np.nan) if np.isnan(values).all() else np.array([*rules.values()])
    return Grammar.from_rules(list(rules), start), values


def _fill_probabilities(grammar: Grammar, probabilities: Array) -> Array:
    """Divide the remaining probability of each symbol equally among its NaN entries."""
    is_missing = np.isnan(probabilities)
    remainders = 1 - grammar.sum_by_symbol(np.nan_to_num(probabilities))
    fractions = remainders / np.maximum(grammar.sum_by_symbol(is_missing), 1)
    return np.where(is_missing, grammar.broadcast_to_rules(fractions), probabilities)


def _make_syntax_error(line: int, message: str) -> DataError:
    return DataError(f"grammar, line {line}: {message}")


def _iter_statements(text: str) -> Iterator[list[_Token]]:
    """Tokenize each statement: one line, or several joined by trailing backslashes."""
    tokens: list[_Token] = []
    for line, content in enumerate([*re.split(r"\r\n?|\n", text), ""], start=1):
        kind = None
        for match in _TOKEN_PATTERN.finditer(content.rstrip()):
            kind = str(match.lastgroup)
            if kind == "unmatched":
                message = f"the {match[kind]} in column {match.end()} is unmatched"
                raise _make_syntax_error(line, message)
            if kind not in ("comment", "continuation"):
                tokens.append(_Token(kind, match[kind], line))
        if tokens and kind != "continuation":
            yield tokens
            tokens = []


def _iter_alternatives(tokens: list[_Token]) -> Iterator[tuple[Rule, float, int]]:
    """Yield the rule, probability and line number of each alternative of a statement."""
    if [token.kind for token in tokens[:2]] != ["symbol", "arrow"]:
        message = "a rule must begin with one symbol and ->, as in S -> NP VP"
        raise _make_syntax_error(tokens[0].line, message)
    parent = _unescape_symbol(tokens[0].text)
    bar_indices = [index for index, token in enumerate(tokens) if token.kind == "bar"]
    for separator_index, end in pairwise([1, *bar_indices, len(tokens)]):
        body, line, probability = tokens[separator_index + 1 : end], tokens[end - 1].line, np.nan
        index = next((i for i, token in enumerate(body) if token.kind == "probability"), None)
        if index is not None:  # NLTK accepts it anywhere in the alternative.
            probability = _parse_probability(body.pop(index).text, line)
        children = tuple(map(_parse_item, body))
        if Terminal("") in children:
            raise _make_syntax_error(line, "a word is empty; for an empty rule, omit the quotes")
        yield (parent, children), probability, line


def _parse_probability(text: str, line: int) -> float:
    with suppress(ValueError):
        if 0 <= (probability := float(text[1:-1])) <= 1:
            return probability
    raise _make_syntax_error(line, f"{text} is not a probability between 0 and 1")


def _parse_item(token: _Token) -> str | Terminal:
    kind, text, line = token
    if kind == "symbol":
        return _unescape_symbol(text)
    if kind == "word":
        return Terminal(text[1:-1])
    if kind != "json":
        raise _make_syntax_error(line, f"unexpected {text}; separate rules with | or a newline")
    try:
        return Terminal(json.loads(text.removeprefix("json")))
    except ValueError:
        raise _make_syntax_error(line, f"{text} is not a valid JSON string") from None


def _unescape_symbol(symbol: str) -> str:
    return re.sub(r"\\(.)", r"\1", symbol) if "\\" in symbol else symbol


def _normalize_probabilities(grammar: Grammar, probabilities: Array, lines: list[int]) -> Array:
    """Rescale the sums that are within `_SUM_TOLERANCE` of 1, and raise for the others."""
    totals = grammar.sum_by_symbol(np.nan_to_num(probabilities))
    is_complete = grammar.sum_by_symbol(np.isnan(probabilities)) == 0
    errors = np.abs(totals - 1)
    is_invalid = np.where(is_complete, errors > _SUM_TOLERANCE, totals > 1 - _ROUNDING_TOLERANCE)
    if is_invalid.any():
        symbol = int(np.argmax(is_invalid))
        message = f"the probabilities of {grammar.symbols[symbol]!r} sum to {totals[symbol]:.7g}"
        if is_complete[symbol]:
            message += "; they must sum to 1"
        else:
            message += ", leaving none for its other rules"
        raise _make_syntax_error(lines[int(np.argmax(grammar.parents == symbol))], message)
    needs_rescaling = is_complete & (errors > _ROUNDING_TOLERANCE)
    return probabilities / grammar.broadcast_to_rules(np.where(needs_rescaling, totals, 1.0))


def format_items(grammar: Grammar) -> list[str]:
    """Return the escaped symbols and then the quoted words, indexed like `Grammar.items`."""
    symbols = [_NEEDS_ESCAPE_PATTERN.sub(r"\\\g<0>", symbol) for symbol in grammar.symbols]
    return symbols + [_quote_word(word) for word in grammar.words]


def _quote_word(word: str) -> str:
    quote = '"' if "'" in word else "'"
    if quote in word or "\n" in word or "\r" in word:  # NLTK's format cannot represent these.
        return f"json{json.dumps(word)}"
    return f"{quote}{word}{quote}"


def format_rules(grammar: Grammar) -> list[str]:
    """Return the text of each rule, such as ``S -> NP VP``."""
    names = format_items(grammar)
    return [
        f"{names[parent]} -> {' '.join([names[item] for item in children])}"
        for parent, children in zip(grammar.parents.tolist(), grammar.right_hand_sides, strict=True)
    ]


def format_grammar(grammar: Grammar, probabilities: Array | None = None) -> str:
    """Format a grammar with one rule on each line.

    Parameters
    ----------
    grammar : Grammar
    probabilities : ndarray of shape (n_rules,), optional
        Written with round-trip precision, and without exponents because NLTK cannot parse them.

    Returns
    -------
    str
    """
    lines = format_rules(grammar)
    if probabilities is not None:
        numbers = (np.format_float_positional(value, trim="0") for value in probabilities)
        lines = [f"{line} [{number}]" for line, number in zip(lines, numbers, strict=True)]
    if grammar.parents[0] != START_SYMBOL:
        lines.insert(0, f"%start {format_items(grammar)[START_SYMBOL]}")
    return "\n".join(lines) + "\n"
