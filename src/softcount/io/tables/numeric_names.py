"""Distinguish a header of numbers, such as years, wavelengths or angles, from a row of data."""

import re

import numpy as np

from softcount.core.types import Array
from softcount.io.tables.cells import parse_any_number

_YEAR = re.compile(r"(19|20)[0-9]{2}")
_MIN_ROW_COUNT = 3
_MAX_ROW_COUNT = 50
# With this many numbers, a row of data is unlikely to be evenly spaced, or sorted, by chance.
_MIN_EVENLY_SPACED_COUNT = 6
_MIN_SORTED_COUNT = 10


def are_numeric_names(
    first_row: list[str], later_rows: list[list[str]], indices: list[int]
) -> bool:
    """Return whether the cells of `first_row` at `indices` are sorted, and unlike their columns."""
    indices = [index for index in indices if any(first_row[index : index + 1])]
    rows = [row for row in later_rows if len(row) == len(first_row)][:_MAX_ROW_COUNT]
    if not rows or not indices:
        return False
    table = np.array(
        [[parse_any_number(row[index]) for index in indices] for row in [first_row, *rows]], float
    )
    names, values = table[0], table[1:]
    steps = np.diff(table, axis=1)
    sorted_mask = np.asarray((steps > 0).all(axis=1) | (steps < 0).all(axis=1))
    if not sorted_mask[0] or np.isnan(names).any() or np.isnan(values).all():
        return False
    # The tolerance allows for steps such as 180 / 128 that were rounded.
    even_mask = sorted_mask & (np.abs(steps - steps[:, :1]) <= 0.1 * np.abs(steps[:, :1])).all(
        axis=1
    )
    are_integers_above_fractions = (
        all(first_row[index].isdigit() for index in indices)
        and np.count_nonzero(values % 1 > 0) > values.size / 2
    )
    is_outlier = len(rows) >= _MIN_ROW_COUNT and _is_outlier(names, values)
    has_unique_label = _has_unique_label(first_row, rows, indices)
    if all(_YEAR.fullmatch(first_row[index]) for index in indices):
        is_outside_range = not np.nanmin(values) <= names[0] <= np.nanmax(values)
        are_values_years = all(_YEAR.fullmatch(row[index]) for row in rows for index in indices)
        is_unlike_values = len(names) > 1 or is_outside_range or are_integers_above_fractions
        return bool(is_unlike_values) and not are_values_years
    if len(names) == 1:
        return False
    return bool(
        is_outlier
        or (even_mask[0] and are_integers_above_fractions and (len(names) > 2 or names[0] == 0))
        or (even_mask[0] and len(names) > 2 and has_unique_label)
        or (even_mask[0] and len(names) >= _MIN_EVENLY_SPACED_COUNT and even_mask[1:].mean() < 0.1)
        or (len(names) >= _MIN_SORTED_COUNT and not sorted_mask[1:].any())
    )


def _is_outlier(names: Array, values: Array) -> bool:
    """Return whether most `names` are further from the range of their column than it is wide."""
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    distances = np.maximum(lowest - names, names - highest)
    # A few rows underestimate the range.
    margins = (highest - lowest) * (1 + _MAX_ROW_COUNT / len(values) ** 2)
    return bool(np.count_nonzero((distances > margins) & (margins > 0)) > len(names) / 2)


def _has_unique_label(first_row: list[str], rows: list[list[str]], indices: list[int]) -> bool:
    """Return whether another column repeats a few labels, none of which is in `first_row`."""
    for index in set(range(len(first_row))) - set(indices):
        labels = {row[index] for row in rows}
        if first_row[index] not in labels and 5 * len(labels) <= len(rows):
            return True
    return False
