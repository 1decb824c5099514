"""Arguments such as `labels` and `groups`, which are either values or a column of the table."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.data.alignment import align_rows
from softcount.data.table import Table, is_arrow_table, to_array

_PROBE_SIZE = 8


def is_sequence(item: object) -> bool:
    """Return whether `item` is an ordered, list-like value."""
    return pd.api.types.is_list_like(item, allow_sets=False) and not isinstance(item, dict)


def is_nested(data: Any) -> bool:
    """Return whether `data` is a list of sequences."""
    if isinstance(data, np.ndarray) and data.ndim == 3:
        return True
    is_list = isinstance(data, list | tuple)
    if not is_list and not (isinstance(data, np.ndarray | pd.Series) and data.dtype == object):
        return False
    return (is_list or data.ndim == 1) and is_sequence(
        next((item for item in data if item is not None), None)
    )


def get_column_names(data: Any) -> Collection[Hashable]:
    """Return the column names of any input without converting it; empty if it has none."""
    if isinstance(data, np.ndarray):
        return data.dtype.names or ()
    if isinstance(data, list):
        return data[0].keys() if data and isinstance(data[0], dict) else ()
    if isinstance(data, dict):
        return data.keys()
    return data.column_names if is_arrow_table(data) else getattr(data, "columns", ())


def align_to_table(values: Any, table: Table, role: str) -> Any:
    """Align the argument `role` with the rows of `table` by label, if both have an index."""
    if not table.has_row_labels or table.lengths is not None:
        return values
    if role == "sample_weight" and isinstance(values, pd.Series) and len(values) < len(table):
        return values  # There may be one weight for each sequence.
    return align_rows(values, table.values.index, role, allow_partial=role == "labels")


def find_role_column(table: Table, values: Any, allow_only: bool = False) -> Hashable | None:
    """Return the name of the column that `values` refers to, or None.

    A string is the name of a column. An array refers to a column that has the same values. A named
    series also refers to its column after masking, rescaling or recoding. The only column of a
    table is data, unless `allow_only` is true.
    """
    if isinstance(values, str):
        return values
    if values is None or not table.is_frame or table.lengths is not None:
        return None
    if len(table.columns) < (1 if allow_only else 2):
        return None
    name = getattr(values, "name", None)
    if (array := to_array(values)).shape not in ((len(table),), (len(table), 1)):
        return None
    array = array.ravel()
    rows = np.flatnonzero(pd.notna(array))
    if not len(rows):
        return None
    if name is not None and name in table.columns:
        column = np.asarray(table.select([name]).get_column(0))
        if _is_derived_from(array[rows], column[rows]):
            return name
    probe_rows = rows[:_PROBE_SIZE]
    head = table.values.iloc[probe_rows].to_numpy(object, na_value=None)
    is_match = (head == array[probe_rows, None].astype(object)).all(axis=0)
    for index in np.flatnonzero(is_match).tolist():
        column = np.asarray(table.get_column(index))
        if len(rows) == pd.notna(column).sum() and _are_equal(array[rows], column[rows]):
            return table.columns[index]
    return None


def resolve_sequence_labels(data: Any, y: Any, labels: Any) -> Any:
    """Return the labels of a sequence model, which are `y` unless `data` is a table.

    scikit-learn requires that an unsupervised estimator of tables ignore `y`.

    Raises
    ------
    DataError
        If `y` would be ignored, although `data` are tokens or a list of sequences.
    """
    if y is None:
        return labels
    has_sequences = is_nested(data) and not is_numeric_matrix(data)
    is_tokens = isinstance(data, list | tuple) and all(isinstance(item, str) for item in data)
    if not has_sequences and not (is_tokens and np.size(y) == len(data)):
        return labels
    if labels is not None:
        raise DataError("pass y or ", Option("labels"), ", not both")
    if has_sequences and not is_nested(y) and np.size(y) != sum(map(len, data)):
        raise DataError(
            "y must have a list of labels for each sequence, as ", Option("labels"), " does"
        )
    return y


def is_numeric_matrix(data: Any) -> bool:
    """Return whether `data` is a list of equal-length lists of numbers."""
    if not all(isinstance(row, list | tuple) and len(row) == len(data[0]) for row in data):
        return False
    return all(cell is None or isinstance(cell, int | float | np.number) for cell in data[0])


def fill_blank_rows(table: Table, values: Array, fill_value: float | None = None) -> Array:
    """Replace the missing `values` (n_rows,) of the rows in which every cell is missing.

    A spreadsheet writes such a row for a gap in a series. By default, it takes the previous value.
    """
    if not table.is_frame or values.shape != (len(table),) or not pd.isna(values).any():
        return values
    is_blank = pd.isna(values) & table.values.isna().to_numpy().all(axis=1)
    replacement = pd.Series(values).ffill().bfill().to_numpy() if fill_value is None else fill_value
    return np.where(is_blank, replacement, values)


def _are_equal(values: Array, column: Array) -> bool:
    return not pd.isna(column).any() and bool((values == column).all())


def _is_derived_from(values: Array, column: Array) -> bool:
    """Whether `values` equal `column`, are a multiple of it, or rename its categories."""
    if _are_equal(values, column):
        return True
    if values.dtype.kind in "iuf" and column.dtype.kind in "iuf":
        scale = values.sum() / (column.sum() or np.nan)
        if np.allclose(values, scale * column, rtol=1e-6, atol=0):
            return True
    codes = pd.factorize(values)[0]
    # A transformed measurement, such as the weights 1 / x, is also one-to-one.
    is_categorical = "f" not in (values.dtype.kind, column.dtype.kind) and (
        2 * codes.max() < len(codes)
    )
    return is_categorical and np.array_equal(codes, pd.factorize(column)[0])


def extract_column(table: Table, values: Any) -> tuple[Table, Array]:
    """Resolve an argument that is either values or a column of `table`.

    Parameters
    ----------
    table : Table
    values : array-like or str

    Returns
    -------
    table : Table
        Without the column, if `values` refers to one.
    values : ndarray

    Raises
    ------
    DataError
        If the named column is absent.
    """
    if isinstance(values, str):
        return table.drop_column(values), np.asarray(table.select([values]).get_column(0))
    column = find_role_column(table, values)
    return table if column is None else table.drop_column(column), to_array(values)


def extract_row_values(table: Table, values: Any, name: str) -> tuple[Table, Array]:
    """Resolve an argument that has one value for each row, as `extract_column` does.

    A Series is aligned with the rows by label.

    Parameters
    ----------
    table : Table
    values : array-like, list of array-like, or str
        If `table` was a list of sequences, this may have an array or None for each sequence.
    name : str
        The name of the argument, for error messages.

    Returns
    -------
    table : Table
    values : ndarray of shape (n_rows,)

    Raises
    ------
    DataError
        If the number of values differs from the number of rows.
    """
    if table.lengths is not None and is_nested(values):
        values = _flatten_sequences(values, table.lengths, name)
    table, array = extract_column(table, align_to_table(values, table, name))
    if array.shape not in ((len(table),), (len(table), 1)):
        raise DataError(f"{name} has shape {array.shape}, but the data have {len(table)} rows")
    return table, array.ravel()


def _flatten_sequences(sequences: Any, lengths: Array, name: str) -> list[object]:
    if len(sequences) != len(lengths):
        raise DataError(f"{name} has {len(sequences)} sequences, but the data have {len(lengths)}")
    flattened: list[object] = []
    for index, (values, length) in enumerate(zip(sequences, lengths, strict=True)):
        if values is not None and not (is_sequence(values) and len(values) == length):
            actual = f"{len(values)} {name}" if is_sequence(values) else f"{values!r} as its {name}"
            raise DataError(f"sequence {index} has {length} steps, but {actual}")
        flattened.extend([None] * length if values is None else values)
    return flattened
