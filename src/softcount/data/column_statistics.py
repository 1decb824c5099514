"""What a family may learn about its columns, from any of four sources.

Parameter shapes give a `ColumnStatistics`, a model file a `StoredStatistics`, and data in memory
or in partitions a `TableStatistics`. A family's `bind` is therefore written once for all four.
Each statistic is computed on first use, so a family pays only for those that it reads.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data import categories
from softcount.data.dataset import Dataset
from softcount.data.inputs import FitInputs
from softcount.data.numeric_statistics import (
    MIN_SCALE,
    NumericStatistics,
    check_positive_cells,
    subsample_rows,
)
from softcount.data.table import Table
from softcount.data.value_counts import ValueCounts, count_values, merge_value_counts
from softcount.data.value_identity import merge_variants

_PROBE_ROW_COUNT = 256


@dataclass(frozen=True)
class SupervisionInfo:
    """The settings of a fit that affect a vocabulary.

    Attributes
    ----------
    unlabelled_weight : float, default 1
        The weight of a row without a label, relative to one with a label.
    dictionary_words : sequence of str, default ()
        The words of a tag dictionary.
    """

    unlabelled_weight: float = 1.0
    dictionary_words: Sequence[str] = ()


class ColumnStatistics:
    """Statistics of D columns. This base class has the values that apply when there are no data.

    Parameters
    ----------
    names : sequence of hashable
    level_count : int, default 0
        The number of levels of a categorical column, which are then 0, 1, ....

    Attributes
    ----------
    has_data : bool
        Whether the statistics come from training rows.
    supervision : SupervisionInfo
    """

    has_data = False
    supervision = SupervisionInfo()

    def __init__(self, names: Sequence[Hashable], level_count: int = 0) -> None:
        self.names = names
        self._level_count = level_count

    @cached_property
    def numeric(self) -> NumericStatistics:
        """The location and scale. Without data, the scale is so small that it implies no floor."""
        return NumericStatistics.from_scale(np.full(len(self.names), MIN_SCALE))

    @cached_property
    def log_numeric(self) -> NumericStatistics:
        """The location and scale of the logarithms. A cell that is not positive is an error."""
        return NumericStatistics.from_scale(np.ones(len(self.names)))

    @cached_property
    def unit(self) -> Array:
        """The typical magnitude (D,) of positive columns: about the median."""
        return np.exp(self.log_numeric.location)

    @cached_property
    def median_total(self) -> int:
        """The median of the rows' totals, among those that are not 0."""
        return 1

    @cached_property
    def value_counts(self) -> list[ValueCounts]:
        """The exact counts of each column's values, over all partitions."""
        return [ValueCounts([], np.zeros(0), np.zeros(0))] * len(self.names)

    def get_levels(self, declared: list[list[Hashable]] | None) -> list[list[Hashable]]:
        """Return the categories of each column.

        Parameters
        ----------
        declared : list of list, or None
            The user's categories. They take precedence, except over those of a model file.

        Returns
        -------
        list of list

        Raises
        ------
        DataError
            If a training cell is not among the `declared` categories.
        """
        return declared or [list(range(self._level_count))] * len(self.names)

    def get_stored(self, key: str) -> object | None:
        """Read a value that the family wrote to a model file.

        Parameters
        ----------
        key : str
            A name in `Family.serialized_attributes`, without the trailing underscore.

        Returns
        -------
        object or None
            The value, not validated. None if the source is not a model file.

        Raises
        ------
        DataError
            If the model file has no such value.
        """
        return None

    def get_stored_floor(self) -> Array | None:
        """Return the variance floor (D,) of a model file, or None if there is none."""
        return None

    def compute_covariance(self, use_all_rows: bool) -> Array | None:
        """Compute the covariance of the non-constant columns, from the complete rows.

        Parameters
        ----------
        use_all_rows : bool
            Whether to use every row in memory instead of the sample behind `numeric`.

        Returns
        -------
        ndarray of shape (n_varying, n_varying), or None
            None unless there are at least two such columns, and more complete rows than that.
        """
        return None

    def check_observed(self) -> None:
        """Raise `DataError` if every training cell of a column is missing."""


class TableStatistics(ColumnStatistics):
    """The statistics of training data, in memory or partitioned.

    For partitioned data, `table` is the merged sample. Location, scale and totals are estimated
    from it. Value counts, and levels that the sample may lack, are merged in one further pass.

    Parameters
    ----------
    table : Table
    dataset : Dataset, optional
        The data that `table` holds columns of. By default, `table` is complete and unweighted.
    supervision : SupervisionInfo, optional
    """

    has_data = True

    def __init__(
        self,
        table: Table,
        dataset: Dataset[FitInputs] | None = None,
        supervision: SupervisionInfo | None = None,
    ) -> None:
        super().__init__(table.columns)
        self.table = table
        self.supervision = supervision or self.supervision
        self._dataset = dataset
        self._selections: dict[tuple[Hashable, ...], Self] = {}

    @classmethod
    def from_dataset(
        cls, dataset: Dataset[FitInputs], supervision: SupervisionInfo | None = None
    ) -> Self:
        """Create the statistics of every column of `dataset`; see the class for the arguments."""
        return cls(dataset.inputs.table, dataset, supervision)

    @property
    def row_count(self) -> int:
        """The number of rows in all partitions."""
        return len(self.table) if self._dataset is None else self._dataset.row_count

    def select(self, columns: Sequence[Hashable]) -> Self:
        """Return the statistics of `columns`: the same object for each call, to reuse its cache."""
        if (key := tuple(columns)) not in self._selections:
            table = self.table.select(columns)
            self._selections[key] = type(self)(table, self._dataset, self.supervision)
        return self._selections[key]

    @cached_property
    def numbers(self) -> Array:
        """The cells of `table` as float64 (N, D), with NaN where missing."""
        return self.table.to_float_array()

    @cached_property
    def _factorization(self) -> tuple[Array, list[list[Hashable]]]:
        return categories.factorize_table(self.table)

    def pop_factorization(self) -> tuple[Array, list[list[Hashable]]]:
        """Return ``factorize_table(table)`` and uncache it, so that the caller may overwrite it."""
        factorization = self._factorization
        del self._factorization
        return factorization

    @cached_property
    def numeric(self) -> NumericStatistics:
        return NumericStatistics.from_rows(self.numbers)

    @cached_property
    def log_numeric(self) -> NumericStatistics:
        check_positive_cells(self.table, self.numbers)
        return NumericStatistics.from_rows(self.numbers, np.log)

    @cached_property
    def median_total(self) -> int:
        # Cells that are not counts must not cause an error here: encoding reports their location.
        if self.table.is_sparse:
            counts = abs(self.table.values)
            counts.data = np.nan_to_num(counts.data, copy=False, posinf=1)
            totals = counts.sum(axis=1)
        else:
            totals = np.abs(self.numbers.sum(axis=1, where=~np.isnan(self.numbers)))
        if not totals.any():
            raise DataError("every count is 0 or missing")
        return int(np.median(totals[totals > 0]))

    @cached_property
    def value_counts(self) -> list[ValueCounts]:
        dataset = self._dataset
        if dataset is not None and dataset.is_sample:
            return dataset.reduce_partitions(partial(count_values, self.names), merge_value_counts)
        codes, values = self._factorization
        inputs = None if dataset is None else dataset.inputs
        return [ValueCounts.from_codes(*pair, inputs) for pair in zip(codes.T, values, strict=True)]

    def get_levels(self, declared: list[list[Hashable]] | None) -> list[list[Hashable]]:
        codes, values = self._factorization
        if declared:
            for index, levels in enumerate(declared):
                match_variants = categories.allows_variants(self.table, index)
                level_indices = categories.get_level_indices(levels, values[index], match_variants)
                if (level_indices < 0).any():
                    cells = format_unknown_values(
                        self.table, index, codes[:, index], values[index], level_indices
                    )
                    raise DataError(f"{cells} not among the given categories")
            return declared
        if self._dataset is not None and not all(map(self._dataset.has_all_values, self.names)):
            values = [counts.values for counts in self.value_counts]
        return [
            categories.order_levels(self.table.get_dtype(index), self._merge_levels(index, levels))
            for index, levels in enumerate(values)
        ]

    def _merge_levels(self, index: int, values: list[Hashable]) -> list[Hashable]:
        """Keep only the most frequent variant of each of a column's distinct `values`."""
        if not categories.allows_variants(self.table, index) or merge_variants(values) == values:
            return values
        counts = self.value_counts[index]
        totals = (counts.labelled + counts.unlabelled).tolist()
        return list(dict.fromkeys(merge_variants(counts.values, totals)))

    def compute_covariance(self, use_all_rows: bool) -> Array | None:
        rows = self.numbers if use_all_rows else subsample_rows(self.numbers)
        rows = rows[:, ~self.numeric.is_constant]
        rows = rows[~np.isnan(rows).any(axis=1)]
        return np.cov(rows.T) if len(rows) > rows.shape[1] > 1 else None

    def check_observed(self) -> None:
        if self.table.is_sparse:
            return
        if not np.isnan(self.table.head_numbers).all(axis=0).any():
            return
        cells = self.table.values
        first_rows = (cells.iloc if self.table.is_frame else cells)[:_PROBE_ROW_COUNT]
        # The first rows nearly always suffice.
        if _find_empty_columns(first_rows).any() and (is_empty := _find_empty_columns(cells)).any():
            raise DataError(f"column {self.names[int(np.argmax(is_empty))]!r} has no values")


def _find_empty_columns(cells: Array | pd.DataFrame) -> Array:
    return np.all(np.asarray(pd.isna(cells)), axis=0)


def format_unknown_values(
    table: Table, column_index: int, codes: Array, values: list[Hashable], level_indices: Array
) -> str:
    """Format the location of the first cell that is not a level, and the values that are not.

    `codes` (N,) and `values` are the factorized column; `level_indices` is -1 for those values.
    """
    unknown_codes = np.flatnonzero(level_indices < 0)
    location = table.format_location(int(np.argmax(codes == unknown_codes[0])), column_index)
    return f"{location}: {format_list([values[code] for code in unknown_codes])}"
