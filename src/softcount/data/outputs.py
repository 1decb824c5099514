"""Per-row results in the container type of the input."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.data.device_arrays import copy_to_device_of, is_device_array
from softcount.data.table import Table, is_arrow_table, is_polars

CellUpdates: TypeAlias = Mapping[int, tuple[Array, Array]]
"""For a column index: row indices, and the new value for each."""


def wrap_like_input(data: Any, table: Table, values: Array, name: str | Sequence[Hashable]) -> Any:
    """Wrap per-row results in the container type of the input.

    Parameters
    ----------
    data : object
        The input, as it was passed.
    table : Table
        The table of `data`.
    values : ndarray of shape (n_rows,) or (n_rows, n_outputs)
    name : str or sequence of hashable
        The name of a Series, or the column names of a frame.

    Returns
    -------
    ndarray, Series, frame or list of ndarray
        A pandas result has the index of `data`. A list of sequences gives a list.
    """
    if is_device_array(data):
        values = (
            values if table.lengths is None else values.reshape(*data.shape[:2], *values.shape[1:])
        )
        return copy_to_device_of(data, values)
    if table.lengths is not None:
        return np.split(values, np.cumsum(table.lengths[:-1]))
    if isinstance(data, pd.DataFrame | pd.Series):
        if values.ndim == 1:
            return pd.Series(values, index=data.index, name=name, copy=False)
        return pd.DataFrame(values, index=data.index, columns=name, copy=False)
    if is_polars(data):
        import polars

        if values.ndim == 1:
            return polars.Series(str(name), values.tolist() if values.dtype == object else values)
        return polars.DataFrame(values, schema=[str(column) for column in name], orient="row")
    return values


def assemble_rows(columns: dict[Hashable, Array], has_names: bool) -> pd.DataFrame | Array:
    """Join `columns`, each of shape (n_rows,), in a frame if `has_names`, else in a 2-D array."""
    if not has_names and len({column.dtype for column in columns.values()}) == 1:
        return np.array(list(columns.values())).T
    frame = pd.DataFrame(columns)
    return frame if has_names else frame.to_numpy()


def replace_cells(data: Any, table: Table, updates: CellUpdates) -> Any:
    """Return a copy of the input with some cells replaced.

    Parameters
    ----------
    data : object
        The input, as it was passed.
    table : Table
        The table of `data`.
    updates : mapping of int to (ndarray, ndarray)
        For a column index: row indices, and the new value for each.

    Returns
    -------
    object
        Of the same type and shape as `data`. A column keeps its dtype if that can hold the values.
    """
    is_float_array = type(data) is np.ndarray and data.dtype.kind == "f"
    if is_float_array and all(values.dtype.kind in "iuf" for _, values in updates.values()):
        cells = table.values.copy()
        for index, (rows, values) in updates.items():
            cells[rows, index] = values
        return cells.reshape(data.shape)
    frame = table.values.copy() if table.is_frame else pd.DataFrame(table.values, copy=True)
    for index, (rows, values) in updates.items():
        frame.isetitem(index, _replace_values(frame.iloc[:, index], rows, values))
    if is_polars(data):
        return _replace_polars_columns(data, frame, updates)
    if is_arrow_table(data):
        return type(data).from_pandas(frame, preserve_index=False)
    if isinstance(data, pd.DataFrame):
        return frame
    if isinstance(data, pd.Series):
        return frame.iloc[:, 0].rename(data.name)
    if table.lengths is None:
        return frame.to_numpy().reshape(np.shape(data))
    sequence_rows = np.split(np.arange(len(frame)), np.cumsum(table.lengths[:-1]))
    cells = frame.to_numpy()
    return [
        frame.iloc[rows]
        if isinstance(sequence, pd.DataFrame)
        else cells[rows].reshape(np.shape(sequence))
        for sequence, rows in zip(data, sequence_rows, strict=True)
    ]


def _replace_values(column: pd.Series, rows: Array, values: Array) -> pd.Series:
    """Return a copy of `column` with `values` at `rows`, promoting its dtype only if necessary."""
    column = column.copy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(pd.Index(values).difference(column.cat.categories))
    elif values.dtype.kind == "f" and column.dtype.kind in "iu":
        column = column.astype("Float64")
    elif values.dtype.kind in "iuf" and column.dtype.kind == "f":
        values = values.astype(column.dtype.type)
    elif values.dtype.kind in "Ob" and column.dtype.kind == "f":
        column = column.astype(object)
    try:
        column.iloc[rows] = values
    except (TypeError, ValueError):
        column = column.astype(object)
        column.iloc[rows] = values
    return column


def _replace_polars_columns(data: Any, frame: pd.DataFrame, updates: CellUpdates) -> Any:
    import polars

    is_frame = isinstance(data, polars.DataFrame)
    result = data if is_frame else data.to_frame()
    for index, (_, values) in updates.items():
        name, dtype = result.columns[index], result.dtypes[index]
        column = polars.Series(name, frame.iloc[:, index].tolist(), strict=False)
        if dtype != polars.Null and (dtype.is_float() or values.dtype.kind != "f"):
            # The cast fails if the original dtype cannot hold the new values.
            with suppress(polars.exceptions.PolarsError):
                column = column.cast(dtype)
        result = result.with_columns(column)
    return result if is_frame else result.to_series()
