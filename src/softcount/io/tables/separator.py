"""Detect the separator of delimited text."""

import re
from itertools import takewhile

from softcount.core.errors import Option
from softcount.io.source import Source
from softcount.io.tables.cells import NumberFormat, is_number, split_unit
from softcount.io.tables.records import (
    MAX_TITLE_ROWS,
    WHITESPACE,
    Record,
    find_modal_width,
    find_numeric_columns,
    split_records,
)

SEPARATORS = ("\t", ";", "|", ",")
"""The candidates, in order of preference. A comma also occurs inside numbers and prose."""

_SAMPLE_LINE_COUNT = 5 * MAX_TITLE_ROWS
_INTEGER_PAIR = re.compile(r"-?[0-9]+,[0-9]+")


def detect_separator(
    source: Source, lines: list[str], decimal: str | None, number_format: NumberFormat
) -> str:
    """Choose the separator that splits the most lines into the same number of cells.

    Parameters
    ----------
    source : Source
        The file, for warnings.
    lines : list of str
        Its first lines.
    decimal : str or None
        The decimal mark, if the user set it.
    number_format : NumberFormat
        Identifies missing values.

    Returns
    -------
    str
        One of `SEPARATORS`, or `WHITESPACE`.
    """
    lines = [line for line in lines[:_SAMPLE_LINE_COUNT] if line.strip()]
    consistent_row_counts = {}
    for separator in (*SEPARATORS, WHITESPACE):
        records = list(split_records(lines, separator))
        width, row_count = find_modal_width(records)
        if separator == WHITESPACE and not _has_numeric_columns(records, width, number_format):
            continue
        if separator == "," and _is_decimal_comma_column(source, lines, decimal, number_format):
            return ";"
        if width > 1:
            consistent_row_counts[separator] = row_count
    return max(consistent_row_counts, key=consistent_row_counts.__getitem__, default=",")


def _has_numeric_columns(records: list[Record], width: int, number_format: NumberFormat) -> bool:
    """Distinguish space-separated columns from one column of phrases such as "Route 66"."""
    if not records:
        return False
    first_width = len(records[0].cells)
    if first_width == 1 and split_unit(" ".join(records[-1].cells)):
        return False  # The spaces separate thousands, or precede a unit.
    numeric_count = len(find_numeric_columns(records, width, number_format))
    return numeric_count > (0 if first_width >= width else width / 2)


def _is_decimal_comma_column(
    source: Source, lines: list[str], decimal: str | None, number_format: NumberFormat
) -> bool:
    """Distinguish one column of numbers such as 3,6 from two columns of integers."""
    cells = [line.strip() for line in lines]
    headings = list(takewhile(number_format.is_word, cells))
    values = cells[len(headings) :]
    if not any("," in value and is_number(value) for value in values):
        return False
    if sum(map(number_format.is_word, values)) > len(values) / 4:
        return False
    if headings:
        return "," not in headings[-1] or decimal == ","
    if decimal or not all(_INTEGER_PAIR.fullmatch(value) for value in values if "," in value):
        return decimal == ","
    if any("," not in value or re.search(",0[0-9]", value) for value in values):
        return True
    source.issue_warning(
        f"{values[0]!r} is read as two columns. Set ",
        Option("decimal", ","),
        " if it is one number, or ",
        Option("separator", ","),
        " to confirm.",
    )
    return False
