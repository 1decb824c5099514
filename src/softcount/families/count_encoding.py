"""Validates counts and encodes them with their log-factorials, in one pass."""

import math

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.table import Table
from softcount.runtime.jit import as_read_only, inlined, kernel
from softcount.runtime.threads import map_rows

_NOT_A_COUNT = "is not a count: an integer, 0 or more"
_LOG_FACTORIALS = gammaln(np.arange(1024) + 1.0)


def encode_counts(table: Table, trials: Array | None = None) -> Array:
    """Encode Poisson or binomial counts for a `LinearDensity`.

    Parameters
    ----------
    table : Table
    trials : ndarray of shape (D,), optional

    Returns
    -------
    ndarray of shape (N, 2 * D + 1)
        ``[counts, is_observed, -Σ log(count!)]`` or, with `trials`,
        ``[counts, failures, Σ log C(trials, count)]``. A missing cell is 0 in both blocks.

    Raises
    ------
    DataError
        If a cell is not a count, or exceeds `trials`.
    """
    numbers = table.to_float_array()
    features = np.empty((len(numbers), 2 * numbers.shape[1] + 1))
    limits = as_read_only(np.empty(0) if trials is None else trials)
    if not all(map_rows(lambda rows: _encode_rows(numbers[rows], limits, features[rows]), numbers)):
        table.raise_if_invalid((numbers < 0) | (numbers % 1 > 0), numbers, _NOT_A_COUNT)
        displayed = (limits if np.ptp(limits) else limits[0]).astype(int)
        table.raise_if_invalid(numbers > limits, numbers, f"is more than the trials ({displayed})")
    return features


def center_observed(values: Array, is_observed: Array) -> Array:
    """Return `values` (N, D) minus their column means, with 0 where not `is_observed` (N, D)."""
    means = (values * is_observed).sum(axis=0) / np.maximum(is_observed.sum(axis=0), 1)
    return (values - means) * is_observed


def encode_sparse_counts(table: Table) -> sparse.csr_array:
    """Encode counts for a `MultinomialDensity`.

    Parameters
    ----------
    table : Table
        Dense or sparse.

    Returns
    -------
    scipy.sparse.csr_array of shape (N, D + 1)
        The counts, with NaN where missing, and then the log multinomial coefficient.

    Raises
    ------
    DataError
        If a cell is not a count.
    """
    n_rows, n_columns = len(table), len(table.columns)
    if table.is_sparse:
        matrix = table.values
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        indptr, indices, cells = matrix.indptr, matrix.indices, as_read_only(matrix.data)
    else:
        cells = table.to_float_array().ravel()
        indptr, indices = np.arange(n_rows + 1) * n_columns, np.empty(0)
    capacity = int(np.count_nonzero(cells != 0)) + n_rows + 1
    index_type = np.int32 if max(capacity, n_columns + 1) < 2**31 else np.int64
    out = np.empty(capacity), np.empty(capacity, index_type), np.zeros(n_rows + 1, index_type)
    structure = as_read_only(indices, index_type), as_read_only(indptr, np.intp)
    invalid_cell = _compress_rows(cells, *structure, n_columns, *out)
    if invalid_cell >= 0:
        row = int(np.searchsorted(indptr, invalid_cell, side="right")) - 1
        column = int(indices[invalid_cell]) if len(indices) else invalid_cell % n_columns
        location = table.format_location(row, column)
        raise DataError(f"{location}: {cells[invalid_cell]:g} {_NOT_A_COUNT}")
    return sparse.csr_array(out, shape=(n_rows, n_columns + 1))


def split_counts(rows: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Decode the result of `encode_sparse_counts`.

    Parameters
    ----------
    rows : scipy.sparse.csr_array of shape (N, D + 1)

    Returns
    -------
    counts, missing_mask : scipy.sparse.csr_array of shape (N, D)
        A missing count is 0.
    """
    counts = rows[:, :-1]
    is_missing = np.isnan(counts.data)
    missing_mask = sparse.csr_array((is_missing, counts.indices, counts.indptr), counts.shape)
    counts.data[is_missing] = 0.0
    return counts, missing_mask


@inlined
def _is_count(value: float) -> bool:
    return (value >= 0.0) & (value == np.floor(value)) & (value < np.inf)


@inlined
def _compute_log_factorial(count: float) -> float:
    if count < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS[np.uintp(np.intp(count))]
    return math.lgamma(count + 1.0)


@kernel
def _encode_rows(numbers: Array, trials: Array, out: Array) -> bool:
    """Return whether every cell is valid. If `trials` is empty, the counts are unbounded."""
    n_columns = numbers.shape[1]
    for row in range(len(numbers)):
        log_base_measure = 0.0
        for j in range(n_columns):
            count, second_feature = numbers[row, j], 1.0
            if np.isnan(count):
                count = second_feature = 0.0
            elif not _is_count(count):
                return False
            elif len(trials):
                second_feature = failures = trials[j] - count
                if failures < 0.0:
                    return False
                log_ratio = _compute_log_factorial(trials[j]) - _compute_log_factorial(failures)
                log_base_measure += log_ratio
            log_base_measure -= _compute_log_factorial(count)
            out[row, j], out[row, n_columns + j] = count, second_feature
        out[row, 2 * n_columns] = log_base_measure
    return True


@kernel
def _compress_rows(
    cells: Array,
    indices: Array,
    indptr: Array,
    n_columns: int,
    out_cells: Array,
    out_indices: Array,
    out_indptr: Array,
) -> int:
    """Return the index of the first invalid cell, or -1. If `indices` is empty, rows are dense."""
    size = 0
    for row in range(len(indptr) - 1):
        total = log_factorials = 0.0
        for cell in range(indptr[row], indptr[row + 1]):
            count = cells[cell]
            if _is_count(count):
                total += count
                log_factorials += _compute_log_factorial(count)
            elif not np.isnan(count):
                return cell
            out_cells[size] = count
            out_indices[size] = indices[cell] if len(indices) else cell - indptr[row]
            size += count != 0.0
        out_cells[size] = _compute_log_factorial(total) - log_factorials
        out_indices[size] = n_columns
        size += out_cells[size] != 0.0
        out_indptr[row + 1] = size
    return -1
