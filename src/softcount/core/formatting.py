"""Lists, numbers and escaped text for messages and tables."""

import math
import re
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from softcount.core.types import Array

_MAX_LISTED_ITEMS = 8
# Characters that move the cursor, break the line, reverse the text direction or cannot be encoded.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def to_python_scalar(value: Any) -> Any:
    """Convert a NumPy scalar to the Python type, and return any other value unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def to_json_value(value: Any) -> Any:
    """Convert nested containers and arrays to strict JSON types. Non-finite numbers become None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return value if value is None or isinstance(value, int | str) else str(value)


def format_list(items: Sequence[Any]) -> str:
    """Join the `repr` of the first few `items` for a message, and count the remainder."""
    text = ", ".join(repr(to_python_scalar(item)) for item in items[:_MAX_LISTED_ITEMS])
    remaining_count = len(items) - _MAX_LISTED_ITEMS
    return f"{text} and {remaining_count:,} more" if remaining_count > 0 else text


def format_names(names: Sequence[Any], max_length: int = 64) -> str:
    """Join as many unquoted `names` as fit in `max_length` characters, and count the remainder."""
    displayed: list[str] = []
    for name in names:
        text = escape_and_truncate(name, 32)
        if len(", ".join([*displayed, text])) > max_length:
            if len(displayed) == len(names) - 1:
                return ", ".join([*displayed, text])
            return f"{', '.join(displayed)} and {len(names) - len(displayed):,} more"
        displayed.append(text)
    return ", ".join(displayed)


def escape_and_truncate(value: Any, max_length: int | None = None) -> str:
    """Format `value` as one line without control characters, shortened in the middle if needed."""
    text = _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], str(value))
    if max_length is None or len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"


def format_cell(value: Any, decimal_count: int | None = None) -> str:
    """Format a table cell. A float has `decimal_count` decimals, or four significant digits."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if not isinstance(value, Real):
        return "" if value is None else escape_and_truncate(value)
    number = float(value)
    if np.isnan(number):
        return ""
    if decimal_count is None:
        decimal_count = choose_decimal_count(np.array([number]))
    return f"{number:.3e}" if decimal_count is None else f"{number:z,.{decimal_count}f}"


def choose_decimal_count(numbers: Array) -> int | None:
    """Return the decimals that show four significant digits, or None for scientific notation.

    More decimals are used if `numbers` agree in their first three digits.
    """
    finite = numbers[np.isfinite(numbers)]
    if not finite.any():
        return 0
    max_magnitude, value_range = np.abs(finite).max(), np.ptp(finite)
    if not 1e-4 <= max_magnitude < 1e15:
        return None
    exponent = int(np.floor(np.log10(max_magnitude)))
    decimal_count = 3 - (max(exponent, 0) if max_magnitude >= 0.1 else exponent)
    if max_magnitude * 1e-12 < value_range < max_magnitude * 1e-3:
        decimal_count = 1 - int(np.floor(np.log10(value_range)))
    return max(decimal_count, 0)
