"""Arrays, frames and lists as one table type, with error messages that locate the cell."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from softcount.core.errors import DataError
from softcount.core.formatting import format_list, to_python_scalar
from softcount.core.types import Array
from softcount.data.device_arrays import copy_to_host, is_device_array
from softcount.data.row_locator import RowLocator
from softcount.runtime.jit import as_read_only
from softcount.runtime.threads import sum_squares

_NUMERIC_KINDS = "biuf"
_HEAD_ROW_COUNT = 200
_MAX_MAGNITUDE = 1e150  # The square of a larger value is close to overflow.

format_sequence_position: Callable[[int, int], str] = "sequence {}, position {}".format


class CellTypeError(DataError, TypeError):
    """A cell that is neither a number nor text. scikit-learn expects a `TypeError` for one."""


@dataclass(frozen=True, eq=False)
class Table:
    """A read-only view of rows by columns. The input is never modified, and copied only if needed.

    Parameters
    ----------
    values : DataFrame, ndarray or sparse matrix of shape (n_rows, n_columns)
    columns : sequence of hashable
        The column names. Those of an array are 0, 1, ....
    lengths : ndarray of shape (n_sequences,), optional
        Set if the input was a list of sequences.
    source_row_indices : ndarray of shape (n_rows,), optional
        The index of each row in the input. Set if rows were dropped or reordered.
    format_position : callable, optional
        Formats a sequence index and a position in that sequence, for example as a line of a file.
    first_row : int, default 0
        The offset of an array that is part of a larger one.
    source_names : str or ndarray of shape (n_rows,), optional
        A prefix for locations that names the partition of all rows, or of each row.
    has_row_labels : bool, default False
        Whether the input was a pandas object, to whose index other arguments are aligned.
    """

    values: Any
    columns: Sequence[Hashable]
    lengths: Array | None = None
    source_row_indices: Array | None = None
    format_position: Callable[[int, int], str] = format_sequence_position
    first_row: int = 0
    source_names: str | Array = ""
    has_row_labels: bool = False

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def is_frame(self) -> bool:
        """Whether `values` is a DataFrame."""
        return isinstance(self.values, pd.DataFrame)

    @property
    def is_sparse(self) -> bool:
        """Whether `values` is a sparse matrix."""
        return sparse.issparse(self.values)

    @cached_property
    def dtypes(self) -> list[Any]:
        """The dtype of each column of a frame, or the single dtype of an array."""
        return self.values.dtypes.tolist() if self.is_frame else [self.values.dtype]

    @cached_property
    def head_numbers(self) -> Array:
        """The first rows as float64, with NaN in the columns that are not of a numeric dtype.

        Most questions about a column are settled by these, at the cost of one call to pandas.
        """
        self._check_is_dense()
        head, is_numeric = self.values, [dtype.kind in "iuf" for dtype in self.dtypes]
        if len(self) > _HEAD_ROW_COUNT:
            head = (head.iloc if self.is_frame else head)[:_HEAD_ROW_COUNT]
        if all(is_numeric):
            return _cast_to_float(head)
        numbers = np.full(head.shape, np.nan)
        if any(is_numeric):
            numbers[:, is_numeric] = _cast_to_float(head.take(np.flatnonzero(is_numeric), axis=1))
        return numbers

    def get_dtype(self, column_index: int) -> Any:
        """Return the NumPy or pandas dtype of one column."""
        return self.dtypes[column_index if self.is_frame else 0]

    def get_column(self, column_index: int) -> Any:
        """Return one column, as a Series or an array of shape (n_rows,)."""
        self._check_is_dense()
        return self.values.iloc[:, column_index] if self.is_frame else self.values[:, column_index]

    def select(self, columns: Sequence[Hashable]) -> Self:
        """Return the table of the named `columns`, in that order.

        Raises
        ------
        DataError
            If a column is absent.
        """
        if columns is self.columns or list(columns) == list(self.columns):
            return self
        index_by_name = {name: index for index, name in enumerate(self.columns)}
        if absent := [name for name in columns if name not in index_by_name]:
            raise DataError(
                f"no column {format_list(absent)}; the data have {format_list(self.columns)}"
            )
        indices = [index_by_name[name] for name in columns]
        values = self.values.take(indices, axis=1) if self.is_frame else self.values[:, indices]
        table = replace(self, values=values, columns=list(columns))
        if self.is_frame:  # Listing the dtypes again would take as long as the selection.
            vars(table)["dtypes"] = [self.dtypes[index] for index in indices]
        return table

    def drop_column(self, column: Hashable) -> Self:
        """Return the table without the named `column`."""
        return self.select([name for name in self.columns if name != column])

    def select_rows(self, rows: Array) -> Self:
        """Return the table of the rows at the indices `rows`. They keep their locations."""
        source_rows, names = self.source_row_indices, self.source_names
        return replace(
            self,
            values=self.values.iloc[rows] if self.is_frame else self.values[rows],
            source_row_indices=rows if source_rows is None else source_rows[rows],
            source_names=names if isinstance(names, str) else names[rows],
        )

    def make_row_locator(self) -> RowLocator:
        """Return a function that formats the location of a row and does not retain the cells."""
        return RowLocator(
            self.values.index if self.is_frame else None,
            self.lengths,
            self.source_row_indices,
            self.format_position,
            self.first_row,
            self.source_names,
        )

    def format_location(self, row: int, column: int | None = None) -> str:
        """Return the location in the user's input of the row, or the cell, at these indices."""
        location = self.make_row_locator()(row)
        if column is None or (len(self.columns) == 1 and not self.is_frame):
            return location
        return f"{location}, column {self.columns[column]!r}"

    def to_float_array(self) -> Array:
        """Convert the cells to numbers.

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            Read-only float64 values, with NaN where a cell is missing.

        Raises
        ------
        DataError
            If a cell is not a number, or its square would overflow.
        """
        self._check_is_dense()
        if all(dtype.kind in _NUMERIC_KINDS for dtype in self.dtypes):
            numbers = _cast_to_float(self.values)
        else:
            numbers = np.column_stack([self._parse_column(j) for j in range(len(self.columns))])
        numbers = as_read_only(numbers)
        # One dot product is faster than an elementwise test, and rules out most inputs.
        if not math.isfinite(sum_squares(numbers)):
            invalid_mask = np.abs(numbers) > _MAX_MAGNITUDE
            self.raise_if_invalid(invalid_mask, numbers, "is infinite or too large to square")
        return numbers

    def raise_if_invalid(self, invalid_mask: Array, numbers: Array, problem: str) -> None:
        """Raise `DataError` for the first invalid cell, if there is one.

        Parameters
        ----------
        invalid_mask : ndarray of bool, shape (n_rows, n_columns)
        numbers : ndarray of shape (n_rows, n_columns)
            The values to report.
        problem : str
            The predicate that follows the value in the message, such as "is negative".
        """
        if invalid_mask.any():
            row, column = map(int, np.unravel_index(np.argmax(invalid_mask), invalid_mask.shape))
            location = self.format_location(row, column)
            raise DataError(f"{location}: {numbers[row, column]:g} {problem}")

    def _parse_column(self, column_index: int) -> Array:
        cells = pd.Series(self.get_column(column_index)).astype(object)
        try:
            return cells.where(cells.notna(), np.nan).to_numpy().astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            row = next(row for row, cell in enumerate(cells) if not is_number(cell))
        location = self.format_location(row, column_index)
        raise make_cell_error(location, cells.iloc[row], "is not a number")

    def _check_is_dense(self) -> None:
        if self.is_sparse:
            raise DataError("only the Multinomial family takes a sparse matrix; use X.toarray()")


def _cast_to_float(values: Array | pd.DataFrame) -> Array:
    if isinstance(values, pd.DataFrame):
        return values.to_numpy(np.float64, na_value=np.nan)
    return as_read_only(values)


def make_cell_error(location: str, cell: object, problem: str) -> DataError:
    """Return the error for an invalid `cell`: a `CellTypeError` if it is not a scalar."""
    if pd.api.types.is_scalar(cell):
        return DataError(f"{location}: {to_python_scalar(cell)!r} {problem}")
    # scikit-learn's estimator checks require this wording.
    return CellTypeError(
        f"{location}: each argument must be a string or a number, not a {type(cell).__name__}"
    )


def is_number(cell: Any) -> bool:
    """Return whether `cell` is a number, text that parses as one, or missing."""
    try:
        float(cell)
    except (TypeError, ValueError, OverflowError):
        return cell is None or cell is pd.NA or cell is pd.NaT
    return True


def is_polars(data: object) -> bool:
    """Return whether `data` is a Polars object, without importing Polars."""
    return type(data).__module__.startswith("polars.")


def is_arrow_table(data: object) -> bool:
    """Return whether `data` is an Arrow table or record batch, without importing PyArrow."""
    return type(data).__module__.startswith("pyarrow.") and hasattr(data, "column_names")


def to_table(data: Any) -> Table:
    """Convert any supported input to a table.

    Parameters
    ----------
    data : array-like, sparse matrix, pandas, Polars or Arrow object, dict of columns, or records
        One-dimensional data become one column.

    Returns
    -------
    Table

    Raises
    ------
    DataError
        If `data` has no columns, duplicate column names, more than two axes or complex values.
    """
    if isinstance(data, Table):
        return data
    values = _to_frame(data)
    if values is not None:
        if values.columns.has_duplicates:
            duplicates = values.columns[values.columns.duplicated()]
            raise DataError(f"more than one column is named {format_list(duplicates)}")
        columns: Sequence[Hashable] = values.columns.tolist()
    else:
        values = sparse.csr_array(data) if sparse.issparse(data) else to_array(data)
        if values.ndim == 1:
            values = values.reshape(-1, 1)
        if values.ndim != 2:
            raise DataError(f"the data have shape {values.shape}; expected rows by columns")
        columns = range(values.shape[1])
    table = Table(values, columns, has_row_labels=isinstance(data, pd.DataFrame | pd.Series))
    # scikit-learn's estimator checks require the wording of these two messages.
    if any(dtype.kind == "c" for dtype in table.dtypes):
        raise DataError("Complex data not supported")
    if not columns:
        raise DataError(
            f"the data have 0 feature(s) (shape={values.shape}) while a minimum of 1 is required."
        )
    return table


def _to_frame(data: Any) -> pd.DataFrame | None:
    """Convert input that has named columns to a DataFrame; return None for other input."""
    if type(data) is pd.DataFrame:
        return data
    if is_polars(data):
        if hasattr(data, "collect"):
            raise DataError("a Polars LazyFrame is not supported; pass X.collect()")
        frame = data if hasattr(data, "columns") else data.to_frame()
        return pd.DataFrame({name: frame[name].to_numpy() for name in frame.columns})
    if is_arrow_table(data):
        return data.to_pandas(ignore_metadata=True)
    is_records = (isinstance(data, np.ndarray) and data.dtype.names) or (
        isinstance(data, list) and data and isinstance(data[0], dict)
    )
    is_columns = isinstance(data, pd.DataFrame | pd.Series | pd.Categorical | dict)
    if not (is_records or is_columns) or sparse.issparse(data):  # The DOK format is a dict.
        return None
    try:
        return pd.DataFrame(data)
    except (TypeError, ValueError, AttributeError) as error:
        raise DataError(f"the data cannot be converted to a table: {error}") from None


def to_array(data: Any) -> Array:
    """Convert `data` to an array. Masked cells become NaN, and numbers are never cast to text.

    Raises
    ------
    DataError
        If `data` is a string, an iterator, a set, or a list of rows of unequal length.
    """
    if isinstance(data, str | bytes):
        raise DataError(
            "the data are one string; split it into symbols with text.split() or list(text), "
            "or read a file with read_table or read_sequences"
        )
    if isinstance(data, Iterator | Set):
        raise DataError(f"expected a list, an array or a frame, not a {type(data).__name__}")
    if isinstance(data, np.ma.MaskedArray):
        nullable_dtype = np.float64 if data.dtype.kind in _NUMERIC_KINDS else object
        return np.ma.filled(data.astype(nullable_dtype), np.nan)
    if is_device_array(data):
        return copy_to_host(data)
    if hasattr(data, "__array__"):
        return np.asarray(data)
    if isinstance(data, list) and data and isinstance(data[0], str):
        return np.array(data, dtype=object)
    try:
        array = np.asarray(data)
    except ValueError:
        sizes = [np.size(row) for row in data]
        row = next((row for row, size in enumerate(sizes) if size != sizes[0]), 0)
        raise DataError(f"row {row} has {sizes[row]} values, but row 0 has {sizes[0]}") from None
    return array if array.dtype.kind in _NUMERIC_KINDS + "c" else np.array(data, dtype=object)
