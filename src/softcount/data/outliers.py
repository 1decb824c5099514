"""Screens numeric columns for gross outliers and for heavy tails."""

import numpy as np

from softcount.core.types import Array
from softcount.data.numeric_statistics import subsample_rows

_MIN_ROW_COUNT = 12
_TRIMMED_FRACTION = 0.02
# In multiples of the trimmed range. For one Gaussian, the fence is 10 standard deviations out.
_FENCE_DISTANCE = 2.0
# That of a Laplace distribution, or of Student's t with 6 degrees of freedom. A Gaussian has 3.
_HEAVY_TAIL_KURTOSIS = 6.0
_MIN_CLASS_SIZE = 50
_MAX_CLASS_ROWS = 20_000
_BLOCK_ROW_COUNT = 256


def find_gross_outliers(rows: Array) -> Array:
    """Find the few rows that are so extreme that they account for most of a column's variance.

    Parameters
    ----------
    rows : ndarray of shape (N, D)
        With NaN where missing.

    Returns
    -------
    ndarray of int
        The ascending row indices; usually empty.
    """
    sample = np.sort(subsample_rows(rows), axis=0)
    counts, columns = (~np.isnan(sample)).sum(axis=0), np.arange(rows.shape[1])
    trimmed_counts = np.minimum(1 + (_TRIMMED_FRACTION * counts).astype(int), counts // 2)
    low, high = sample[trimmed_counts, columns], sample[counts - 1 - trimmed_counts, columns]
    is_testable = (counts >= _MIN_ROW_COUNT) & (high > low)
    centres = (low + high) / 2
    radii = np.where(is_testable, (_FENCE_DISTANCE + 0.5) * (high - low), np.inf)
    deviations = np.maximum(
        _reduce_rows(np.fmax, rows) - centres, centres - _reduce_rows(np.fmin, rows)
    )
    outliers = [np.zeros(0, dtype=np.intp)]
    for column in np.flatnonzero(deviations > radii):
        squares = np.square((rows[:, column] - centres[column]) / radii[column])
        if squares[squares > 1].sum() > np.nansum(squares) / 2:
            outliers.append(np.flatnonzero(squares > 1))
    return np.unique(np.concatenate(outliers))


def _reduce_rows(function: np.ufunc, rows: Array) -> Array:
    """Reduce over axis 0. NumPy is slow on short rows, so blocks of rows are reduced first."""
    stop = len(rows) - len(rows) % _BLOCK_ROW_COUNT
    if stop and rows.flags.c_contiguous:
        blocks = rows[:stop].reshape(stop // _BLOCK_ROW_COUNT, -1)
        rows = np.concatenate([function.reduce(blocks).reshape(_BLOCK_ROW_COUNT, -1), rows[stop:]])
    return np.asarray(function.reduce(rows))


def has_heavy_tails(rows: Array, label_codes: Array, class_count: int) -> bool:
    """Test whether the columns typically have far heavier tails within a class than a Gaussian.

    Parameters
    ----------
    rows : ndarray of shape (N, D)
        With NaN where missing.
    label_codes : ndarray of int, shape (N,)
        The class of each row; `class_count` for none.
    class_count : int

    Returns
    -------
    bool
        Whether the median kurtosis of the columns is high in half of the classes or more.
    """
    results = []
    for code in range(class_count):
        indices = np.flatnonzero(label_codes == code)
        members = rows[indices[:: 1 + len(indices) // _MAX_CLASS_ROWS]]
        counts = (~np.isnan(members)).sum(axis=0)
        members, counts = members[:, counts >= _MIN_CLASS_SIZE], counts[counts >= _MIN_CLASS_SIZE]
        if not members.size:
            continue
        squares = np.square(members - np.nanmean(members, axis=0))
        totals = np.nansum(squares, axis=0)
        kurtoses = counts * np.nansum(np.square(squares / np.where(totals, totals, 1.0)), axis=0)
        results.append(np.median(kurtoses) > _HEAVY_TAIL_KURTOSIS)
    return bool(results) and bool(np.mean(results) >= 0.5)
