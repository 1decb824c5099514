"""Classify the text of a cell as a number, a quantity, a missing value or a word."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

MAX_EXACT_INTEGER = 2**53
"""From this magnitude on, float64 cannot distinguish adjacent integers."""

_MAX_SPARSE_SUFFIX = 31
_MISSING_MARKERS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"}
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
)
# In a text column these can be categories: no treatment, the minus strand, sodium.
_NUMERIC_ONLY_MISSING_MARKERS = frozenset(
    variant
    for marker in (
        *("none", "null", "na", "n.a.", "n/a", "nan", "-nan", "missing", "unknown"),
        *(".", "..", "...", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"),
    )
    for variant in (marker, marker.upper(), marker.capitalize())
)
_THOUSANDS_MARK_BY_DECIMAL = {".": ",", ",": "."}
# Thousands separators that are valid with either decimal mark.
_OTHER_THOUSANDS_MARKS = (
    " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
)
_LITERAL_TRANSLATIONS = {
    decimal: str.maketrans(decimal + "\N{MINUS SIGN}", ".-", mark + _OTHER_THOUSANDS_MARKS)
    for decimal, mark in _THOUSANDS_MARK_BY_DECIMAL.items()
}

KNOWN_UNIT = re.compile(
    r"[%‰$€£¥₹℃]|°[CF]?|[kcmµμn]m|[kmµμn]?g(?:/[dm]?[lL])?|[dm]?[lL]|m|[mµμ]s|min|h|[kMG]?Hz"
    r"|k?W|m?V|[kh]?Pa|mmHg|[kMG]B|dB|lbs?|oz|ft|in|mph|km/h|m/s|ppm|bpm|kcal"
)
"""Units that need no space after the number. Another suffix, as in 3A, is part of a label."""

_QUANTITY = re.compile(
    r"(?P<sign>-?)(?P<currency>[$€£¥₹]?)\s?(?P<number>[-+\N{MINUS SIGN}]?[0-9.,][0-9.,'\s]{0,40}?)"
    rf"(?:\s?(?P<known_unit>{KNOWN_UNIT.pattern})|\s(?P<other_unit>[^\W\d]\S{{0,9}}))?"
)

DOTTED_CODE = re.compile(r"[1-9][0-9]{0,3}\.[1-9][0-9]{0,2}")
"""A cell that could be a two-level code, such as 1.10 for the tenth plot of the first block."""


class Notation(Enum):
    """What the text of a number reveals about its column."""

    INTEGER = auto()
    CODE = auto()  # 007, or an integer that float64 would round.
    FRACTION = auto()  # Not an integer with any decimal mark.
    POINT = auto()  # Valid only if the decimal mark is a point.
    COMMA = auto()
    POINT_OR_THOUSANDS = auto()  # 1.234
    COMMA_OR_THOUSANDS = auto()


DECISIVE_NOTATIONS = {".": Notation.POINT, ",": Notation.COMMA}
AMBIGUOUS_NOTATIONS = {".": Notation.POINT_OR_THOUSANDS, ",": Notation.COMMA_OR_THOUSANDS}


def _compile_number_pattern(decimal: str, integer_part: str, sign: str) -> re.Pattern[str]:
    mark = re.escape(decimal)
    finite = rf"(?:(?:{integer_part})(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][+-]?[0-9]+)?"
    return re.compile(rf"{sign}?(?:{finite}|[Ii]nf(?:inity)?)")


NUMBER_PATTERNS = {
    decimal: _compile_number_pattern(
        decimal,
        rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands_mark}{_OTHER_THOUSANDS_MARKS}][0-9]{{3}})+",
        "[-+\N{MINUS SIGN}]",
    )
    for decimal, thousands_mark in _THOUSANDS_MARK_BY_DECIMAL.items()
}
"""For each decimal mark, the pattern of a number with optional thousands separators."""

_PLAIN_NUMBER_PATTERNS = {
    decimal: _compile_number_pattern(decimal, "[0-9]+", "(?!0[0-9]+$)[-+]")
    for decimal in NUMBER_PATTERNS
}


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in NUMBER_PATTERNS.values())


def split_unit(cell: str) -> tuple[str, str] | None:
    """Return the number and the unit of a cell such as ``5 mm``, ``$5`` or ``5``, or else None."""
    if is_number(cell):
        return cell, ""
    if not (match := _QUANTITY.fullmatch(cell)):
        return None
    number = match["sign"] + match["number"]
    suffix = match["known_unit"] or match["other_unit"] or ""
    unit = match["currency"] + (suffix.removesuffix("s") if len(suffix) > 3 else suffix)
    return (number, unit) if unit and is_number(number) else None


def get_notations(number: str) -> list[Notation]:
    """Return the notations of `number`, for which `is_number` is true."""
    if number.lstrip("+-").isdigit():
        is_padded = len(number) > 2 and number[0] == "0"
        is_code = is_padded or abs(float(number)) >= MAX_EXACT_INTEGER
        return [Notation.CODE if is_code else Notation.INTEGER]
    marks = [mark for mark, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(number)]
    if len(marks) == 1:
        notations = [DECISIVE_NOTATIONS[marks[0]]]
    else:
        notations = [AMBIGUOUS_NOTATIONS[mark] for mark in marks if mark in number]
    if any(number.translate(_LITERAL_TRANSLATIONS[mark]).lstrip("+-").isdigit() for mark in marks):
        return notations
    return [*notations, Notation.FRACTION]


def could_be_dotted_codes(cells: Collection[str]) -> bool:
    """Return whether all `cells` are two-level codes whose second levels are small or dense."""
    if not cells or not all(map(DOTTED_CODE.fullmatch, cells)):
        return False
    suffixes = {int(cell.partition(".")[2]) for cell in cells}
    return max(suffixes) <= max(_MAX_SPARSE_SUFFIX, len(suffixes))


def parse_number(number: str, decimal: str) -> float | None:
    """Return the value of `number`, or None if it is not valid with the decimal mark `decimal`."""
    if NUMBER_PATTERNS[decimal].fullmatch(number):
        return float(number.translate(_LITERAL_TRANSLATIONS[decimal]))
    return None


def parse_any_number(cell: str) -> float | None:
    """Return the finite value of `cell`, ignoring its unit, before the decimal mark is known."""
    number, _ = split_unit(cell) or ("", "")
    values = (parse_number(number, decimal) for decimal in NUMBER_PATTERNS)
    return next((value for value in values if value is not None and math.isfinite(value)), None)


@dataclass(frozen=True)
class NumberFormat:
    """The notation for numbers and missing values in one file.

    Attributes
    ----------
    decimal : {".", ","}
        The decimal mark. The other character can separate thousands.
    missing : iterable of str, optional
        Markers of a missing value, which replace the default markers.
    """

    decimal: str = "."
    missing: Iterable[str] | None = None

    @cached_property
    def text_missing_markers(self) -> frozenset[str]:
        """The markers of a missing value in a text column."""
        return _MISSING_MARKERS if self.missing is None else frozenset({"", *self.missing})

    @cached_property
    def numeric_missing_markers(self) -> frozenset[str]:
        """The markers of a missing value in a numeric column."""
        if self.missing is None:
            return _MISSING_MARKERS | _NUMERIC_ONLY_MISSING_MARKERS
        return self.text_missing_markers

    def is_word(self, cell: str) -> bool:
        """Return whether `cell` is neither a number nor a missing value."""
        return cell not in self.numeric_missing_markers and not is_number(cell)

    def are_plain_numbers(self, cells: Iterable[str]) -> bool:
        """Return whether all `cells` are missing or are numbers that pandas parses correctly."""
        pattern = _PLAIN_NUMBER_PATTERNS[self.decimal]
        return all(map(pattern.fullmatch, set(cells) - self.numeric_missing_markers))
