"""The expressions inside a formula, such as `log(x + 1)`.

A formula can come from a model file, so its text is never passed to `eval`. It is compiled to a
tree of `Expression` nodes, which can only name columns, constants and the functions listed here.
"""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.types import Array

MAX_TERM_COUNT = 2000
"""The limit on the columns of a design matrix, whose Hessian is quadratic in their number."""

COLUMN, CONSTANT, LAG, CATEGORY = "column", "constant", "lag", "C"

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (
        *("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign", "floor", "ceil"),
        *("sin", "cos", "tan", "tanh", "minimum", "maximum"),
    )
} | {"I": np.positive}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "FloorDiv": np.floor_divide,
    "Mod": np.mod,
    "Pow": np.power,
    "USub": np.negative,
    "UAdd": np.positive,
    "Eq": np.equal,
    "NotEq": np.not_equal,
    "Lt": np.less,
    "LtE": np.less_equal,
    "Gt": np.greater,
    "GtE": np.greater_equal,
    "BitAnd": np.logical_and,
    "BitOr": np.logical_or,
}
# The options of the functions that take one expression, in positional order.
_OPTION_NAMES = {
    LAG: ("k",),
    CATEGORY: ("reference", "levels"),
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound"),
    "cr": ("df", "knots", "lower_bound", "upper_bound"),
    "cc": ("df", "knots", "lower_bound", "upper_bound"),
}
# New data may exceed the training range, and a basis must not contain the intercept.
_DEFAULT_OPTIONS = {
    "bs": {"extrapolation": "extend"},
    "cr": {"constraints": "center"},
    "cc": {"constraints": "center"},
}
_TREATMENT_CONTRASTS = ("Treatment", "contr.treatment")
# Functions of R's formulas whose purpose is a setting of `Regression`.
_SETTING_BY_R_FUNCTION = {"offset": "offset", "cbind": "trials"}


@dataclass(frozen=True)
class Expression:
    """A node of a validated expression.

    Attributes
    ----------
    text : str
    operation : str
        `COLUMN`, `CONSTANT`, or the name of a function or operator.
    operands : tuple of Expression
    options : mapping
        Constant arguments. That of `CONSTANT` is "value".
    """

    text: str
    operation: str = COLUMN
    operands: tuple["Expression", ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def iter_references(self, lag: int = 0) -> Iterator[tuple[str, int]]:
        """Yield each column that the expression reads, with its total lag."""
        if self.operation == COLUMN:
            yield self.text, lag
        lag += self.options.get("k", 1) if self.operation == LAG else 0
        for operand in self.operands:
            yield from operand.iter_references(lag)


def replace_carets(text: str) -> str:
    """Replace R's power operator `^` by `**`, except within quotes.

    This must precede parsing, because `^` has a lower precedence than `+` in Python.
    """
    return re.sub(r"""(`[^`]*`|"[^"]*"|'[^']*')|\^""", lambda match: match[1] or "**", text)


def compile_expression(text: str) -> Expression:
    """Validate `text`, in which backticks quote column names, without evaluating it.

    Raises
    ------
    DataError
        If `text` contains anything but columns, constants, arithmetic and the listed functions.
    """
    quoted_names: dict[str, str] = {}

    def replace_quoted(match: re.Match[str]) -> str:
        quoted_names[placeholder := f"_quoted_{len(quoted_names)}_"] = match[1]
        return placeholder

    try:
        source = re.sub("`([^`]*)`", replace_quoted, replace_carets(text))
        return _compile_node(ast.parse(source.strip(), mode="eval").body, quoted_names)
    except DataError:
        raise
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise DataError(f"{text!r} is not a valid expression in a formula") from None


def _compile_node(node: ast.expr, quoted_names: Mapping[str, str]) -> Expression:
    source = ast.unparse(node)
    text = re.sub(r"_quoted_\d+_", lambda match: quoted_names.get(match[0], match[0]), source)

    def make_node(operation: str, *operands: ast.expr, **options: Any) -> Expression:
        compiled = tuple(_compile_node(operand, quoted_names) for operand in operands)
        return Expression(text, operation, compiled, options)

    match node:
        case ast.Attribute() if source == "np.pi":
            return make_node(CONSTANT, value=np.pi)
        case ast.Name() | ast.Attribute() if re.fullmatch(r"[\w.]+", source):
            return Expression(text)  # A name such as Sepal.Length is a column, not an attribute.
        case ast.Constant(value=int() | float() | str() as value):
            return make_node(CONSTANT, value=value if isinstance(value, str) else float(value))
        case ast.UnaryOp(op, operand) if type(op).__name__ in _OPERATORS:
            return make_node(type(op).__name__, operand)
        case ast.BinOp(left, op, right) if type(op).__name__ in _OPERATORS:
            return make_node(type(op).__name__, left, right)
        case ast.Compare(left, [comparison], [right]) if type(comparison).__name__ in _OPERATORS:
            return make_node(type(comparison).__name__, left, right)
        case ast.Call(function, arguments, keywords) if arguments:
            name = ast.unparse(function).removeprefix("np.")
            name = CATEGORY if name == "factor" else name
            if setting := _SETTING_BY_R_FUNCTION.get(name):
                raise DataError(f"{text!r} is not allowed in a formula; set ", Option(setting))
            function_arity = getattr(_FUNCTIONS.get(name), "nin", None)
            if function_arity == len(arguments) and not keywords:
                return make_node(name, *arguments)
            if name in _OPTION_NAMES:
                return make_node(name, arguments[0], **_read_options(name, node, text))
    raise DataError(
        f"{text!r} is not allowed in a formula, which accepts only column names, numbers, "
        f"arithmetic and the functions {', '.join(sorted([*_FUNCTIONS, *_OPTION_NAMES]))}"
    )


def _read_options(name: str, call: ast.Call, text: str) -> dict[str, Any]:
    """Return the literal arguments of `call` after the first, by name."""
    names = _OPTION_NAMES[name]
    nodes = dict(zip(names, call.args[1:], strict=False))
    nodes |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    if len(call.args) > len(names) + 1 or not set(nodes).issubset(names):
        raise DataError(f"{text!r}: the options of {name} are {', '.join(names) or 'none'}")
    contrast = nodes.get("reference")
    if isinstance(contrast, ast.Call) and ast.unparse(contrast.func) in _TREATMENT_CONTRASTS:
        (nodes["reference"],) = [*contrast.args, *(item.value for item in contrast.keywords)]
    options = {key: ast.literal_eval(value) for key, value in nodes.items()}
    for key in options.keys() & {"k", "df", "degree"}:
        if type(options[key]) is not int or not 0 <= options[key] <= MAX_TERM_COUNT:
            raise DataError(f"{text!r}: {key} must be an integer from 0 to {MAX_TERM_COUNT}")
    return options


@dataclass(frozen=True, eq=False)
class Variables:
    """The N rows on which expressions are evaluated.

    Attributes
    ----------
    columns : mapping of str to ndarray of shape (N,)
        Float64 numbers or, for categories, objects. NaN is missing.
    steps : ndarray of int, shape (N,)
        The index of each row within its sequence.
    format_location : callable
        Formats the location of a row index in the user's input.
    """

    columns: Mapping[str, Array]
    steps: Array
    format_location: Callable[[int], str]

    def evaluate_expression(self, expression: Expression, states: dict[str, Any]) -> Array:
        """Return the values (N,) or (N, M) of `expression`, with NaN where an input is missing.

        `states` holds what transforms such as `center` have learned, by expression text. A
        transform without an entry learns from these rows, and adds one.

        Raises
        ------
        DataError
            If a function is undefined for a row, or is applied to text.
        """
        operation, options = expression.operation, expression.options
        if operation == COLUMN:
            return self.columns[expression.text]
        if operation == CONSTANT:
            value = options["value"]
            return np.full(len(self.steps), value, object if isinstance(value, str) else np.float64)
        operands = [self.evaluate_expression(item, states) for item in expression.operands]
        if operation == CATEGORY:
            return operands[0]
        if operation == LAG:
            lagged = np.roll(operands[0], offset := options.get("k", 1), axis=0)
            lagged[self.steps < offset] = np.nan
            return lagged
        if any(operand.ndim > 1 for operand in operands):
            raise DataError(f"{expression.text!r}: a basis cannot be the argument of a function")
        has_text = any(operand.dtype == object for operand in operands)
        if has_text and operation not in ("Eq", "NotEq"):
            raise DataError(f"{expression.text!r} requires numbers, but is applied to text")
        is_known = ~np.any([pd.isna(operand) for operand in operands], axis=0)
        known = _apply_function(expression, [operand[is_known] for operand in operands], states)
        values = np.full((len(is_known), *known.shape[1:]), np.nan)
        values[is_known] = known
        if not np.isfinite(known).all():
            row = int(np.flatnonzero(is_known)[np.argwhere(~np.isfinite(known))[0, 0]])
            raise DataError(
                f"{self.format_location(row)}: {expression.text} is not finite for the value "
                f"{operands[0][row]:g}"
            )
        return values


def _apply_function(expression: Expression, operands: list[Array], states: dict[str, Any]) -> Array:
    name = expression.operation
    with np.errstate(all="ignore"):
        if function := _FUNCTIONS.get(name) or _OPERATORS.get(name):
            return function(*operands).astype(np.float64, copy=False)
        from formulaic.transforms import TRANSFORMS

        transform: Any = TRANSFORMS[name]
        options = _DEFAULT_OPTIONS.get(name, {}) | dict(expression.options)
        state = states.setdefault(expression.text, {})
        # The transforms require a row, which new data with missing covariates may lack.
        values = operands[0] if len(operands[0]) or not state else np.zeros(1)
        try:
            result = transform(values, **options, _state=state)
            columns = list(result.values()) if isinstance(result, dict) else None
            matrix = np.column_stack(columns) if columns else np.asarray(result, dtype=np.float64)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise DataError(f"{expression.text} cannot be computed: {error}") from None
    return matrix[: len(operands[0])]
