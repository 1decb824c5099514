"""Validation of sample weights, for rows and for sequences."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.table import Table


def validate_weights(weights: Array, format_location: Callable[[int], str]) -> Array:
    """Return `weights` as float64.

    Parameters
    ----------
    weights : ndarray of shape (n,)
    format_location : callable
        Formats the location of an index of `weights`, for the error message.

    Returns
    -------
    ndarray of shape (n,)

    Raises
    ------
    DataError
        If a weight is negative or not a finite number, or if all are zero.
    """
    try:
        numbers = weights.astype(np.float64)
    except (TypeError, ValueError):
        raise DataError("sample_weight must be numbers") from None
    invalid_mask = ~(np.isfinite(numbers) & (numbers >= 0))
    if invalid_mask.any():
        index = int(np.argmax(invalid_mask))
        raise DataError(
            f"{format_location(index)}: the weight is {numbers[index]}; it must be 0 or more"
        )
    if not numbers.any():
        raise DataError("every sample_weight is zero")
    return numbers


def compute_weight_scale(weights: Array | None) -> float:
    """Return the factor that raises the mean of `weights` to 1, or 1 if it is already 1 or more.

    Weights with a lower mean, such as those that sum to 1, are relative. Their total understates
    the sample size, on which information criteria and standard errors depend.
    """
    if weights is None or not weights.any():
        return 1.0
    return max(1.0, 1 / float(weights.mean(where=weights > 0)))


def exclude_empty_rows(table: Table, weights: Array | None, labels: Array | None) -> Array | None:
    """Give the weight 0 to independent rows with no observed cell and no label.

    Their likelihood is 1, so they must not add to the sample size. If every row is empty, `weights`
    (n_rows,) is returned unchanged.
    """
    if table.is_sparse or not table.columns:
        return weights
    if any(isinstance(dtype, np.dtype) and dtype.kind in "biu" for dtype in table.dtypes):
        return weights  # Such a column has no missing cell.
    rows = np.flatnonzero(_find_missing_cells(table, 0))  # One column rules out most rows.
    if len(rows):
        cells = table.values.iloc[rows] if table.is_frame else table.values.take(rows, axis=0)
        rows = rows[np.asarray(pd.isna(cells)).all(axis=1)]
    if labels is not None:
        rows = rows[pd.isna(labels[rows])]
    if len(rows) in (0, len(table)):
        return weights
    weights = np.ones(len(table)) if weights is None else weights.copy()
    weights[rows] = 0.0
    return weights


def _find_missing_cells(table: Table, column_index: int) -> Array:
    column = table.get_column(column_index)
    return pd.isna(column.array if table.is_frame else column)


def validate_sequence_weights(
    weights: Array, table: Table, lengths: Array, row_order: Array | None
) -> Array:
    """Return one validated weight for each sequence.

    Parameters
    ----------
    weights : ndarray of shape (n_sequences,) or (n_rows,)
        Weights of rows must be constant within each sequence.
    table : Table
    lengths : ndarray of shape (n_sequences,)
    row_order : ndarray of shape (n_rows,) or None
        The rows of `table` sorted by sequence, if the sequences are interleaved.

    Returns
    -------
    ndarray of shape (n_sequences,)

    Raises
    ------
    DataError
        If `weights` has another shape, is invalid, or varies within a sequence.
    """
    if weights.shape == lengths.shape and (len(lengths) != len(table) or row_order is None):
        return validate_weights(weights, "sequence {}".format)
    if weights.shape != (len(table),):
        raise DataError(
            f"sample_weight has shape {weights.shape}; expected one weight for each of the "
            f"{len(lengths)} sequences"
        )
    rows = np.arange(len(table)) if row_order is None else row_order
    row_weights = validate_weights(weights, table.format_location)[rows]
    sequence_weights = row_weights[np.minimum(np.cumsum(lengths) - lengths, len(rows) - 1)]
    if (changed_mask := row_weights != np.repeat(sequence_weights, lengths)).any():
        location = table.format_location(rows[np.argmax(changed_mask)])
        raise DataError(f"{location}: the weight changes within a sequence")
    return sequence_weights
