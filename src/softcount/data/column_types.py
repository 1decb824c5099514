"""Infers the type of each column, for `family="auto"` and for warnings about likely mistakes."""

import re
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from softcount.data.categories import factorize_column
from softcount.data.column_names import classify_name
from softcount.data.dates import classify_dates
from softcount.data.table import Table, is_number

ColumnType: TypeAlias = Literal["number", "category", "constant", "identifier", "date", "empty"]

MAX_INTEGER_LEVELS = 10
"""An integer column with more distinct values is numeric, not categorical."""

SUFFIXED_INTEGER = re.compile("[0-9]+[A-Ea-e]")
"""A label such as 136A, which shows that the integers of its column are labels too."""

# A fractional column with few values, such as doses of 0.5, 1 and 2, is categorical too: a Gaussian
# component would collapse on each value.
_MAX_FRACTIONAL_LEVELS, _MIN_ROWS_PER_FRACTIONAL_LEVEL = 5, 10
_PROBE_SIZE = 200
_NUMERIC_PROBE_SIZE = 1000
_MAX_ALPHABET_SIZE = 30
_MAX_CLOSED_VOCABULARY_SIZE = 500
_MIN_SINGLETON_FRACTION = 0.1


def infer_column_types(table: Table) -> dict[Hashable, ColumnType]:
    """Infer the type of each column from its name and values.

    Parameters
    ----------
    table : Table
        Without the columns that `infer_column_roles` excludes.

    Returns
    -------
    dict
        The type by column name.
    """
    if not table.is_frame and table.values.dtype.kind == "f":
        return dict.fromkeys(table.columns, "number")
    continuous = _find_continuous_columns(table)
    types = {
        name: "number" if name in continuous else _infer_column_type(table, index)
        for index, name in enumerate(table.columns)
    }
    if not {"number", "category", "constant"}.intersection(types.values()):
        # If there is nothing else to fit, the apparent identifiers must be the data.
        for index, name in enumerate(table.columns):
            if types[name] == "identifier":
                is_numeric = table.get_column(index).dtype.kind in "iuf"
                types[name] = "number" if is_numeric else "category"
    return types


def is_untokenized_text(table: Table) -> bool:
    """Return whether `table` is one column of entire sentences or of strings of symbols."""
    if len(table.columns) > 1 or table.is_sparse or table.lengths is not None:
        return False
    if table.get_dtype(0).kind in "biuf":
        return False
    cells = list(table.select_rows(np.arange(min(len(table), _PROBE_SIZE))).get_column(0))
    texts = {cell for cell in cells if isinstance(cell, str) and not is_number(cell)}
    count = sum(len(text.split()) > 2 or len(text) >= 3 * len(set(text)) for text in texts)
    return count > max(len(table) > 1, len(cells) / 2)


def is_natural_language(table: Table) -> bool:
    """Return whether `table` is one unnamed column of words, not of the symbols of an alphabet."""
    if table.is_frame or table.is_sparse or len(table.columns) > 1:
        return False
    if table.values.dtype.kind not in "OUT":
        return False
    codes, values = factorize_column(table, 0)
    words = [value for value in values if isinstance(value, str)]
    if len(words) <= _MAX_ALPHABET_SIZE or len(words) < len(values):
        return False
    if sum(map(is_number, words)) > len(words) / 2:
        return False
    # An alphabet's symbols, such as letters or codons, have one length, or are few and all recur.
    singleton_fraction = float(np.mean(np.bincount(codes + 1)[1:] == 1))
    is_closed = (
        singleton_fraction < _MIN_SINGLETON_FRACTION and len(words) <= _MAX_CLOSED_VOCABULARY_SIZE
    )
    return not is_closed and len(set(map(len, words))) > 1


def _find_continuous_columns(table: Table) -> set[Hashable]:
    """The columns whose first rows have many values and a fraction; vectorized for wide frames."""
    cells = np.sort(table.head_numbers, axis=0)
    has_many_values = (cells[1:] > cells[:-1]).sum(axis=0) >= _MAX_FRACTIONAL_LEVELS
    has_fraction = np.any(np.floor(cells) < cells, axis=0)
    return set(compress(table.columns, (has_many_values & has_fraction).tolist()))


def _infer_column_type(table: Table, index: int) -> ColumnType:
    dtype, name = table.get_dtype(index), table.columns[index]
    if dtype.kind in "mM":
        return "date"
    is_categorical = isinstance(dtype, pd.CategoricalDtype)
    if is_categorical and len(table.columns) == 1:
        return "category"
    codes, values = factorize_column(table, index)
    if not values:
        return "empty"
    if not table.is_frame and classify_dates(values[:_PROBE_SIZE]) == "date":
        return "date"
    # A postcode or a product code is a category, even if it is spelled with digits.
    is_categorical = is_categorical or classify_name(name) == "code"
    value_count, cell_count = len(values), int((codes >= 0).sum())
    if not is_categorical and all(type(value) is int for value in values):
        has_few_values = value_count <= min(MAX_INTEGER_LEVELS, max(2, cell_count / 2))
        return "category" if has_few_values else "number"
    if not is_categorical and _are_numbers(values[:_NUMERIC_PROBE_SIZE]):
        max_count = min(_MAX_FRACTIONAL_LEVELS, cell_count / _MIN_ROWS_PER_FRACTIONAL_LEVEL)
        if value_count > max_count or len(table.columns) == 1:
            return "number"
        return "category" if value_count > 1 else "constant"
    is_mostly_unique = value_count > max(2 * MAX_INTEGER_LEVELS, cell_count / 2)
    return "identifier" if is_mostly_unique or value_count == cell_count > 5 else "category"


def _are_numbers(values: Sequence[object]) -> bool:
    """Whether a column is meant to be numeric, so that a word in it is an error, not a category."""
    numbers = [value for value in values if not isinstance(value, bool) and is_number(value)]
    if len(numbers) <= len(values) / 2:
        return False
    if any(isinstance(value, float) for value in numbers):
        return True
    has_fractions = any("." in str(value) for value in numbers)
    has_words = len(numbers) < len(values) and not any(
        SUFFIXED_INTEGER.fullmatch(str(value)) for value in values
    )
    return len(numbers) > max(MAX_INTEGER_LEVELS, 0.9 * len(values)) and (
        has_fractions or has_words
    )
