"""Parses a formula into terms of validated expressions. Nothing is evaluated."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from softcount.core.errors import DataError, Option
from softcount.core.validation import check_argument
from softcount.data.formulas.expressions import (
    MAX_TERM_COUNT,
    Expression,
    compile_expression,
    replace_carets,
)

# The parser enumerates every product of the operands of `*` and `**`.
_MAX_EXPANSION_COUNT = 500_000


@dataclass(frozen=True)
class ParsedFormula:
    """A formula.

    Attributes
    ----------
    response : Expression or None
    terms : tuple of tuple of Expression
        The factors of each term of the right-hand side. The intercept has none.
    """

    response: Expression | None
    terms: tuple[tuple[Expression, ...], ...]

    @property
    def factors(self) -> list[Expression]:
        """The distinct factors of `terms`."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def references(self) -> list[tuple[str, int]]:
        """Each column that `terms` read, with its lag."""
        return [item for factor in self.factors for item in factor.iter_references()]


@lru_cache(maxsize=64)
def parse_formula(text: str, available_columns: tuple[str, ...] = ()) -> ParsedFormula:
    """Parse and validate `text`, in which `.` stands for `available_columns`.

    Raises
    ------
    DataError
        If the syntax is invalid, or an expression is not allowed.
    """
    import formulaic  # It is slow to import.

    context = {"__formulaic_variables_available__": list(available_columns)}
    try:
        _check_expansion_count(text, len(available_columns))
        formula: Any = formulaic.Formula(replace_carets(text), _context=context)
    except DataError:
        raise
    except (formulaic.errors.FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        if "|" in text:
            raise _make_grouping_error(text) from None
        reason = str(error).partition("\n")[0]
        raise DataError(f"the formula {text!r} is invalid: {reason}") from None
    left, right = getattr(formula, "lhs", None), getattr(formula, "rhs", formula)
    if not isinstance(right, formulaic.SimpleFormula):
        raise _make_grouping_error(text)
    responses = [] if left is None else [_compile_term(term, text) for term in left]
    if responses and list(map(len, responses)) != [1]:
        raise DataError(f"the formula {text!r} must have one response to the left of ~")
    terms = tuple(_compile_term(term, text) for term in right)
    if not 0 < len(terms) <= MAX_TERM_COUNT:
        raise DataError(f"the formula {text!r} must have from 1 to {MAX_TERM_COUNT} terms")
    return ParsedFormula(responses[0][0] if responses else None, terms)


def _compile_term(term: Any, text: str) -> tuple[Expression, ...]:
    factors = []
    for factor in getattr(term, "factors", None) or ():
        if factor.eval_method.value == "lookup":
            factors.append(Expression(factor.expr))
        elif factor.eval_method.value == "python":
            factors.append(compile_expression(factor.expr))
        elif factor.expr != "1":
            raise DataError(f"the formula {text!r} has the constant {factor.expr}; use I(...)")
    return tuple(factors)


def _check_expansion_count(text: str, column_count: int) -> None:
    """Raise if an upper bound on the number of terms that the parser enumerates is too large."""
    from formulaic.parser.algos.tokenize import tokenize

    sums, products = [0.0], [0.0]  # Of the finished and current summands, at each depth.
    operator, operand_count = "", 0.0
    for token in tokenize(text):
        symbol, kind = token.token, token.kind and token.kind.value
        if kind == "context" and symbol in "([":
            sums, products = [*sums, 0.0], [*products, 0.0]
            continue
        if kind == "operator" and "." not in symbol:
            operator = symbol
            if re.search("[-+~]", symbol):
                sums[-1], products[-1] = sums[-1] + products[-1], 0.0
            continue
        if kind == "value" and operator in ("**", "^"):
            count = max(operand_count, 2.0) ** min(float(symbol), 30.0)
        elif kind == "context" and len(sums) > 1:
            count = sums.pop() + products.pop()
        else:
            count = column_count if kind == "operator" else 1.0
        operand_count, products[-1] = count, (products[-1] + 1) * (count + 1) - 1
        if products[-1] > _MAX_EXPANSION_COUNT:
            raise DataError(f"the formula {text!r} expands to too many terms")


def check_one_sided(name: str, formula: object) -> None:
    """Raise unless the setting `name` is None or a valid `formula` without a response."""
    is_valid = formula is None or (isinstance(formula, str) and not parse_formula(formula).response)
    check_argument(is_valid, name, formula, "a formula without a response, such as '~ x'")


def quote_name(column: object) -> str:
    """Return the name of `column` as a formula refers to it."""
    return column if isinstance(column, str) and column.isidentifier() else f"`{column}`"


def _make_grouping_error(text: str) -> DataError:
    return DataError(
        f"the formula {text!r} has `|`; give a grouping column as ",
        Option("groups"),
        " or, in a mixed model, in ",
        Option("random_effects"),
    )
