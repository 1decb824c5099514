"""Recognition and parsing of dates and times of day, in their common formats."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from softcount.core.types import Array

DateKind: TypeAlias = Literal["date", "time of day"]


_MIN_MATCH_FRACTION = 0.9
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_DATE_PATTERNS = (
    r"\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?",
    r"\d\d?(?P<b>[-/.])\d\d?(?P=b)\d{4}",
    r"\d\d?/\d\d?/\d\d|\d\d(?P<c>[-.])\d\d(?P=c)\d\d",
    rf"{_YEAR}[-/](?:0[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])[-/]{_YEAR}",
    rf"{_YEAR}[- ]?(?:q[1-4]|m\d\d|w\d\d(?:-?[1-7])?)|q[1-4][- ]?{_YEAR}",
    rf"{_YEAR}\d{{4}}t\d{{4,6}}z?",
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}[-/. ]*{_MONTH}|{_MONTH}(?:[-/ ]+{_DAY})?)[-/, ]*\d\d(?:\d\d)?",
    rf"{_YEAR}[-/ ]{_MONTH}(?:[-/ ]{_DAY})?|{_DAY}[- ]{_MONTH}",
)
_DATE_TEXT = re.compile(rf"(?:{'|'.join(_DATE_PATTERNS)})(?:[ T,_:]+{_TIME}.*)?", re.IGNORECASE)
_TIME_TEXT = re.compile(_TIME, re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d")

# Formats that pandas misreads or rejects: a pattern, and the equivalent that it accepts.
_SUBSTITUTIONS: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(r"(?i)^(q[1-4])[- ]?(\d{4})$"), r"\2\1"),
    (
        re.compile(r"(?i)^(\d{4})[- ]?q([1-4])$"),
        lambda match: f"{match[1]}-{3 * int(match[2]) - 2:02}",
    ),
    (re.compile(r"(?i)^(\d{4})[- ]?m(\d\d)$"), r"\1-\2"),
    (re.compile(r"(?i)^([a-z]{3})-(\d\d)$"), r"01-\1-\2"),
    (
        re.compile(r"(?i)^(\d{4})[- ]?w(\d\d)-?([1-7])?$"),
        lambda match: str(
            datetime.date.fromisocalendar(int(match[1]), 1, int(match[3] or 1))
            + datetime.timedelta(weeks=int(match[2]) - 1)
        ),
    ),
]
# The integers YYYYMM to YYYYMMDDhhmmss: the range of each field after the year.
_PACKED_FIELD_RANGES = ((1, 12), (1, 31), (0, 23), (0, 59), (0, 59))
CALENDAR_UNITS = ("year", "month", "day", "hour", "minute", "second")
CALENDAR_RANGES = dict(zip(CALENDAR_UNITS, ((1600, 2199), *_PACKED_FIELD_RANGES), strict=True))
CALENDAR_RANGES["quarter"] = (1, 4)
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NUMBERS = {name: index + 1 for index, name in enumerate(_MONTH_NAMES)}
_UNIX_TIME_RANGE = (6e8, 2.5e9)  # 1989 to 2049.


def classify_dates(values: Sequence[object]) -> DateKind | None:
    """Return whether nearly all of some non-missing `values` are dates, or times of day."""
    if isinstance(values[0], datetime.date | np.datetime64 | pd.Period):
        return "date"
    if isinstance(values[0], datetime.time):
        return "time of day"
    patterns: dict[DateKind, re.Pattern[str]] = {"date": _DATE_TEXT, "time of day": _TIME_TEXT}
    text_counts = Counter(value for value in values if isinstance(value, str))
    for kind, pattern in patterns.items():
        count = sum(count for text, count in text_counts.items() if pattern.fullmatch(text))
        if count >= _MIN_MATCH_FRACTION * len(values):
            return kind
    return None


def unpack_integer_dates(numbers: Array) -> dict[str, Array] | None:
    """Split integers such as 20240131 into calendar fields; return None unless all are valid."""
    observed = numbers[~np.isnan(numbers)]
    if not len(observed) or not 1e5 <= observed[0] < 1e14 or (observed % 1).any():
        return None
    units = CALENDAR_UNITS[: len(str(int(observed[0]))) // 2 - 1]
    fields, remainder = {}, numbers
    for unit in reversed(units):
        remainder, fields[unit] = np.divmod(remainder, np.inf if unit == "year" else 100)
        if not is_calendar_field(unit, fields[unit]):
            return None
    return fields


def is_unix_time(numbers: Array) -> bool:
    """Return whether `numbers` are in the range of Unix times, in seconds to nanoseconds."""
    low, high = _UNIX_TIME_RANGE
    minimum, maximum = numbers.min(), numbers.max()
    return any(low * scale < minimum and maximum < high * scale for scale in (1, 1e3, 1e6, 1e9))


def read_calendar_field(column: pd.Series) -> Array:
    """Convert numbers, names of months or quarters such as Q1 to float64, and the rest to NaN."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    codes, values = pd.factorize(column)
    texts = [str(value).lower().removeprefix("q") for value in values]
    numbers = [int(text) if text.isdecimal() else _MONTH_NUMBERS.get(text[:3]) for text in texts]
    return np.array([*numbers, None], dtype=np.float64)[codes]


def is_calendar_field(unit: str, numbers: Array) -> bool:
    """Return whether the non-missing `numbers` are integers in the range of a calendar `unit`."""
    low, high = CALENDAR_RANGES[unit]
    return not ((numbers < low) | (numbers > high) | (numbers % 1 > 0)).any()


def combine_calendar_fields(fields: dict[str, Array]) -> Array:
    """Return the seconds since 1970 of calendar fields by unit. An absent field is its minimum."""
    # 1972 is a leap year, so that February 29 is valid without a year.
    year = fields.get("year", 1972 if "month" in fields else 1970)
    month = fields.get("month", 3 * fields.get("quarter", 1) - 2)
    months = np.asarray(12.0 * (year - 1970) + month - 1)
    first_days = np.nan_to_num(months).astype(np.int64).astype("M8[M]").astype("M8[D]")
    days = (
        np.where(np.isnan(months), np.nan, first_days.astype(np.int64)) + fields.get("day", 1) - 1
    )
    hours = 24 * days + fields.get("hour", 0)
    return 60 * (60 * hours + fields.get("minute", 0)) + fields.get("second", 0)


def parse_dates(column: Any, is_day_first: bool = False) -> Array:
    """Convert dates to seconds since 1970, and durations and times of day to seconds.

    Parameters
    ----------
    column : Series or Index of shape (n_rows,)
    is_day_first : bool, default False
        Whether 01/02/2024 is in February, if no other cell determines the order of the fields.

    Returns
    -------
    ndarray of shape (n_rows,)
        NaN where a cell is missing or is not a date.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        column = pd.PeriodIndex(column).to_timestamp()
    if column.dtype.kind in "mM":
        stamps = column.to_numpy("m8[ns]" if column.dtype.kind == "m" else "M8[us]")
        return (stamps - np.zeros((), stamps.dtype)) / np.timedelta64(1, "s")
    codes, values = pd.factorize(column)
    if not len(values):
        return np.full(len(codes), np.nan)
    texts = list(map(str, values.tolist()))
    if _TIME_TEXT.fullmatch(texts[0]):
        texts = [f"1970-01-01 {text}" for text in texts]
    return np.append(parse_dates(_parse_texts(texts, is_day_first)), np.nan)[codes]


def infer_day_first(column: pd.Series) -> bool:
    """Return whether the day precedes the month: if both are valid, the more regular reading."""
    column = column.dropna()
    if not len(column) or not _DAY_AND_MONTH.match(str(column.iloc[0])):
        return False
    if (is_day_first := _find_field_order(map(str, column))) is not None:
        return is_day_first
    texts = column.drop_duplicates()
    steps = (np.diff(np.sort(parse_dates(texts, order))) for order in (True, False))
    day_first_interval, month_first_interval = (np.fmax.reduce(step, initial=0.0) for step in steps)
    return bool(day_first_interval < month_first_interval)


def _find_field_order(texts: Iterable[str]) -> bool | None:
    """Whether the day is first, according to the first date with a field above 12."""
    for match in filter(None, map(_DAY_AND_MONTH.match, texts)):
        if max(int(match[1]), int(match[2])) > 12:
            return int(match[1]) > 12
    return None


def _parse_texts(texts: list[str], is_day_first: bool) -> pd.DatetimeIndex:
    for pattern, replacement in _SUBSTITUTIONS:
        if pattern.match(texts[0]):
            texts = [pattern.sub(replacement, text) for text in texts]
    if not _DAY_AND_MONTH.match(texts[0]):
        is_day_first = False
    elif (field_order := _find_field_order(texts)) is not None:
        is_day_first = field_order
    options: dict[str, Any] = {"dayfirst": is_day_first, "utc": True, "errors": "coerce"}
    format = guess_datetime_format(texts[0], dayfirst=is_day_first)
    dates = pd.to_datetime(texts, format=format or "mixed", **options)
    # Parsing each cell by itself is slow, but accepts a column of several formats.
    return pd.to_datetime(texts, format="mixed", **options) if dates.hasnans else dates
