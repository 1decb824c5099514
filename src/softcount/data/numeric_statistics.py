"""Robust estimates of the location and scale of numeric columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from softcount.core.types import Array
from softcount.data.table import Table
from softcount.data.ties import Ties

MIN_SCALE = 1e-140
"""The smallest scale whose square, times the relative variance floor, is still a normal float."""

_MAX_SAMPLE_CELLS = 1 << 18
_MAX_SAMPLE_ROWS = 4000
_MAX_BLOCK_CELLS = 1 << 19


@dataclass(frozen=True, eq=False)
class NumericStatistics:
    """The location and scale of D columns, estimated from at most 4,000 rows.

    Attributes
    ----------
    location : ndarray of shape (D,)
        About the median.
    scale : ndarray of shape (D,)
        The within-cluster standard deviation; see `estimate_local_scale`. Always positive.
    is_constant : ndarray of bool, shape (D,)
        Exact, since a column that is constant in the sample is checked on all rows.
    has_missing : bool
        Whether the sample has a missing cell.
    ties : Ties
    """

    location: Array
    scale: Array
    is_constant: Array
    has_missing: bool
    ties: Ties

    @classmethod
    def from_scale(cls, scale: Array, constants: Array | None = None) -> Self:
        """Create the statistics of complete columns with `scale` (D,).

        `constants` (D,) has the value of each constant column, and NaN for a column that varies
        about 0. By default, all columns vary.
        """
        if constants is None:
            constants = np.full(len(scale), np.nan)
        ties = Ties(np.zeros(len(scale)), {})
        return cls(np.nan_to_num(constants), scale, ~np.isnan(constants), False, ties)

    def list_constants(self) -> list[float | None]:
        """Return the value of each constant column, and None for the others."""
        pairs = zip(self.location.tolist(), self.is_constant.tolist(), strict=True)
        return [value if is_constant else None for value, is_constant in pairs]

    @classmethod
    def from_rows(cls, rows: Array, transform: Callable[[Array], Array] = np.asarray) -> Self:
        """Estimate the statistics of ``transform(rows)``.

        Parameters
        ----------
        rows : ndarray of shape (N, D)
            With NaN where missing.
        transform : callable, optional
            An increasing elementwise function, which is applied to the sample only.

        Returns
        -------
        NumericStatistics
        """
        sample = subsample_rows(rows)
        # Sorting makes several copies, so wide data are processed in blocks of columns.
        block_count = -(-sample.size // _MAX_BLOCK_CELLS)
        if block_count <= 1:
            return cls._from_sample(rows, sample, transform)
        pairs = zip(*(np.array_split(a, block_count, axis=1) for a in (rows, sample)), strict=True)
        blocks = [cls._from_sample(full, part, transform) for full, part in pairs]
        return cls(
            np.concatenate([block.location for block in blocks]),
            np.concatenate([block.scale for block in blocks]),
            np.concatenate([block.is_constant for block in blocks]),
            any(block.has_missing for block in blocks),
            Ties.from_blocks([block.ties for block in blocks]),
        )

    @classmethod
    def _from_sample(cls, rows: Array, sample: Array, transform: Callable[[Array], Array]) -> Self:
        sample = np.sort(transform(sample), axis=0)
        counts = (~np.isnan(sample)).sum(axis=0)
        location = sample[counts // 2 - (counts > 1), np.arange(rows.shape[1])]
        scale = estimate_local_scale(sample)
        if len(sample) < len(rows):
            for column in np.flatnonzero(scale == 0):  # The sample can miss rare values.
                values = transform(np.unique(rows[:, column]))
                location[column] = values[0]
                scale[column] = estimate_local_scale(values[:, None])[0]
        is_constant = scale == 0
        scale = np.where(is_constant, np.where(location, np.abs(location), 1.0), scale)
        has_missing = bool((counts < len(sample)).any())
        ties = Ties.from_sorted_rows(sample)
        return cls(location, np.maximum(scale, MIN_SCALE), is_constant, has_missing, ties)


def check_positive_cells(table: Table, numbers: Array) -> None:
    """Raise `DataError` for the first of `numbers`, the cells of `table`, that is not above 0."""
    table.raise_if_invalid(numbers <= 0, numbers, "is not positive, as this family requires")


def subsample_rows(rows: Array) -> Array:
    """Draw a reproducible sample whose size does not grow with the data.

    Parameters
    ----------
    rows : ndarray of shape (N, D)

    Returns
    -------
    ndarray of shape (at most the sample size, D)
        `rows` itself if it is small enough. No row is repeated, since that would be a false tie.
    """
    n_columns = rows.shape[1]
    size = min(_MAX_SAMPLE_ROWS, max(2 * n_columns, _MAX_SAMPLE_CELLS // n_columns))
    if len(rows) <= size:
        return rows
    return rows[np.unique(np.random.default_rng(0).integers(len(rows), size=size))]


def estimate_local_scale(sorted_rows: Array) -> Array:
    """Estimate each column's within-cluster standard deviation.

    The estimate is the median spacing of consecutive distinct values, times their number, so
    neither an outlier nor a large distance between clusters inflates it.

    Parameters
    ----------
    sorted_rows : ndarray of shape (N, D)
        Each column in ascending order, with NaN last.

    Returns
    -------
    ndarray of shape (D,)
        About 1 for a standard Gaussian, and 0 for a constant column.
    """
    spacings = np.diff(sorted_rows, axis=0, append=np.nan)
    spacings = np.sort(np.where(spacings > 0, spacings, np.inf), axis=0)
    counts = np.isfinite(spacings).sum(axis=0)
    median = spacings[np.maximum(counts - 1, 0) // 2, np.arange(spacings.shape[1])]
    return np.where(counts, median, 0.0) * counts / 2.3
