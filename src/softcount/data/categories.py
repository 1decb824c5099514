"""Encoding of categorical columns as integer codes."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.formatting import to_python_scalar
from softcount.core.types import Array
from softcount.data.column_names import classify_name
from softcount.data.table import Table, make_cell_error
from softcount.data.value_identity import get_value_keys, merge_variants
from softcount.runtime.jit import as_read_only, kernel
from softcount.runtime.threads import split_row_slices

# Integers within a range of this size are coded by direct addressing, without hashing.
_MAX_DIRECT_RANGE = 1 << 16
_PROBE_ROW_COUNT = 4096
_MAX_SHORT_ROW_COUNT = 1000
_LOOKUP_TABLE_SIZE = 1 << 14
_MIN_LOOKUP_SIZE_PER_COLUMN = 64


def factorize_values(column: Any) -> tuple[Array, list[Any]]:
    """Encode values as indices into their distinct values.

    Parameters
    ----------
    column : Series or ndarray of shape (n_rows,)

    Returns
    -------
    codes : ndarray of shape (n_rows,)
        -1 where the value is missing. It may be a view of `column`.
    values : list
        Python scalars. Floats with integer values become integers.
    """
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu" and len(column):
        integers = np.ascontiguousarray(column)
        low, high = int(integers.min()), int(integers.max())
        if high - low < _MAX_DIRECT_RANGE and abs(high) < 2**62:
            offsets = integers.astype(np.intp, copy=False)
            offsets = offsets - low if low else offsets
            is_present = np.zeros(high - low + 1, dtype=bool)
            is_present[offsets[:_PROBE_ROW_COUNT]] = True
            if not is_present.all():
                is_present[offsets] = True
            codes = offsets if is_present.all() else (np.cumsum(is_present) - 1)[offsets]
            return codes, (np.flatnonzero(is_present) + low).tolist()
    if isinstance(column, pd.Series) and column.dtype.kind not in "mM":
        column = column.values  # For a Series, pandas would also build an index.
    codes, uniques = pd.factorize(column)
    if uniques.dtype == np.float32:  # Its 0.1 is the category 0.1 of a float64 column.
        uniques = uniques.astype(str).astype(np.float64)
    values = uniques.tolist()
    return codes, [value if type(value) is str else _normalize_number(value) for value in values]


def factorize_column(table: Table, column_index: int) -> tuple[Array, list[Any]]:
    """Apply `factorize_values` to one column of `table`.

    Raises
    ------
    DataError
        If a cell is infinite or not hashable.
    """
    column = table.get_column(column_index)
    try:
        codes, values = factorize_values(column)
    except TypeError:
        row, cell = next((row, cell) for row, cell in enumerate(column) if not np.isscalar(cell))
        location = table.format_location(row, column_index)
        raise make_cell_error(location, cell, "is not a category") from None
    for infinity in {np.inf, -np.inf}.intersection(values):
        row = int(np.argmax(codes == values.index(infinity)))
        raise make_cell_error(table.format_location(row, column_index), infinity, "is infinite")
    return codes, values


def factorize_table(table: Table) -> tuple[Array, list[list[Any]]]:
    """Apply `factorize_column` to every column of `table`.

    Returns
    -------
    codes : ndarray of int32, shape (n_rows, n_columns)
    values : list of list
        The distinct values of each column.
    """
    column_count = len(table.columns)
    codes = np.empty((len(table), column_count), dtype=np.int32)
    kinds = {dtype.kind for dtype in table.dtypes}
    is_long_integer_column = (
        column_count == 1 and "f" not in kinds and len(table) > _PROBE_ROW_COUNT
    )
    if not table.is_sparse and kinds <= set("iuf") and not is_long_integer_column:
        cells = table.values
        cells = cells.to_numpy(np.float64, na_value=np.nan) if table.is_frame else cells
        lookup_size = max(_MIN_LOOKUP_SIZE_PER_COLUMN, _LOOKUP_TABLE_SIZE // column_count)
        lookup = np.zeros((column_count, lookup_size), np.int32)
        levels = np.empty((column_count, min(lookup_size, len(cells))), np.int32)
        counts = np.zeros(column_count, dtype=np.intp)
        if all(
            _encode_small_integers(as_read_only(cells[rows]), lookup, levels, counts, codes[rows])
            for rows in split_row_slices(cells)
        ):
            return codes, [row[:count].tolist() for row, count in zip(levels, counts, strict=True)]
    is_text = all(isinstance(dtype, pd.StringDtype) for dtype in table.dtypes)
    if is_text and column_count > 1 and len(table) <= _MAX_SHORT_ROW_COUNT:
        # Extracting a short column from a frame takes longer than factorizing it.
        table = Table(table.values.to_numpy(object), table.columns)
    values = []
    for column_index in range(column_count):
        codes[:, column_index], column_values = factorize_column(table, column_index)
        values.append(column_values)
    return codes, values


@kernel
def _encode_small_integers(
    cells: Array, lookup: Array, levels: Array, level_counts: Array, codes: Array
) -> bool:
    """Write `codes`, and add new values to `levels`. `lookup` holds each value's code plus 1.

    Returns False at the first cell that is not a valid index into `lookup`.
    """
    for row in range(len(cells)):
        for j in range(cells.shape[1]):
            cell = cells[row, j]
            is_observed = not np.isnan(cell)
            cell = cell if is_observed else 0.0
            if not (0.0 <= cell < lookup.shape[1] and cell == np.floor(cell)):
                return False
            value = np.uintp(np.intp(cell))
            if is_observed & (lookup[j, value] == 0):
                levels[j, level_counts[j]] = value
                level_counts[j] += 1
                lookup[j, value] = level_counts[j]
            codes[row, j] = lookup[j, value] * is_observed - 1
    return True


def _normalize_number(value: Any) -> Any:
    """Convert 2.0 to 2, because one missing value turns a column of integers into floats."""
    value = float(value) if isinstance(value, Decimal) else to_python_scalar(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def sort_levels(values: Iterable[Any]) -> list[Any]:
    """Return `values` sorted, with numbers before text."""

    def get_sort_key(value: Any) -> tuple[bool, float | str]:
        return (False, value) if isinstance(value, int | float) else (True, str(value))

    return sorted(values, key=get_sort_key)


def order_levels(dtype: Any, values: list[Any]) -> list[Any]:
    """Return a column's distinct `values` in the order of its ordered `dtype`, or else sorted."""
    if not getattr(dtype, "ordered", False):
        return sort_levels(values)
    return [values[index] for index in np.argsort(dtype.categories.get_indexer(values))]


def allows_variants(table: Table, column_index: int) -> bool:
    """Return whether a column holds a table's values, as opposed to case-sensitive tokens."""
    name = table.columns[column_index]
    is_named = table.is_frame and (isinstance(name, str) or len(table.columns) > 1)
    return is_named and classify_name(name) != "token"


def merge_codes(codes: Array, values: list[Any]) -> tuple[Array, list[Any]]:
    """Give one code to all variants of a value, in the result of `factorize_values`."""
    if (variants := merge_variants(values)) == values:
        return codes, values
    counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    variants = merge_variants(values, counts.tolist())
    merged = list(dict.fromkeys(variants))
    return np.append(get_level_indices(merged, variants), -1)[codes], merged


def get_level_indices(
    levels: Sequence[Any], values: Sequence[Any], match_variants: bool = False
) -> Array:
    """Return the index in `levels` of each of `values`, or -1 if it is absent.

    A value without an equal level matches by its string form, so "1" matches 1. With
    `match_variants`, it also matches another variant; see `get_value_keys`.
    """
    index_by_level = dict(zip(levels, range(len(levels)), strict=True))
    exact_indices = [index_by_level.get(value, -1) for value in values]
    indices = np.array(exact_indices, dtype=np.intp)
    if -1 in exact_indices:
        index_by_text = {str(level): index for level, index in index_by_level.items()}
        for unmatched in np.flatnonzero(indices < 0).tolist():
            indices[unmatched] = index_by_text.get(str(values[unmatched]), -1)
    if match_variants and -1 in exact_indices:
        keys = get_value_keys([*levels, *values])
        index_by_key = {key: index for index, key in enumerate(keys[: len(levels)])}
        for unmatched in np.flatnonzero(indices < 0).tolist():
            indices[unmatched] = index_by_key.get(keys[len(levels) + unmatched], -1)
    return indices


def decode_levels(levels: Sequence[Any], codes: Array) -> Array:
    """Return `levels[codes]`, with a native dtype if the levels share one, and else as objects."""
    is_homogeneous = len(set(map(type, levels))) == 1 and not isinstance(levels[0], str | tuple)
    values = np.array(levels) if is_homogeneous else np.fromiter(levels, dtype=object)
    return values[codes]
