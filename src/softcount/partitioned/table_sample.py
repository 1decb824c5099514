"""A bounded summary of a partitioned table: a random sample, and the rows that it could miss."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.categories import factorize_column
from softcount.data.column_roles import ColumnRoles
from softcount.data.inputs import FitInputs
from softcount.data.table import Table
from softcount.partitioned.partitions import concatenate_rows
from softcount.partitioned.sampling import BottomKSample

MAX_SAMPLE_ROWS = 1 << 16
_MIN_SAMPLE_ROWS = 2000
_SAMPLE_CELL_COUNT = 1 << 20
_SUBSEQUENCE_LENGTH = 2000
_MAX_COVERED_VALUES = 64
_COVERED_ROWS_PER_LABEL = 50
_ROW_ID_BITS = 40


@dataclass(frozen=True, eq=False)
class _Rows:
    """Rows from any partitions, divided into the units of sampling by `lengths`.

    `row_ids` are unique across partitions. `weights` and `labels` have an entry for each row.
    """

    table: Table
    row_ids: Array
    weights: Array | None
    labels: Array | None
    lengths: Array

    def select_items(self, mask: Array) -> Self:
        return self.take_rows(np.flatnonzero(np.repeat(mask, self.lengths)), self.lengths[mask])

    def take_rows(self, rows: Array, lengths: Array | None = None) -> Self:
        """Return the rows at these indices; by default, each is its own unit."""
        return type(self)(
            self.table.select_rows(rows),
            self.row_ids[rows],
            None if self.weights is None else self.weights[rows],
            None if self.labels is None else self.labels[rows],
            np.ones(len(rows), dtype=np.intp) if lengths is None else lengths,
        )

    @classmethod
    def concatenate_items(cls, parts: Sequence[Self]) -> Self:
        first = parts[0].table
        for table in (part.table for part in parts):
            if list(table.columns) != list(first.columns):
                raise DataError(
                    f"{table.source_names[0]}the columns are {format_list(table.columns)}, but "
                    f"those of earlier partitions are {format_list(first.columns)}"
                )

        def concatenate_field(name: str) -> Any:
            values = list(map(attrgetter(name), parts))
            return None if values[0] is None else concatenate_rows(values)

        table_fields = {
            name: concatenate_field(f"table.{name}")
            for name in ("values", "source_row_indices", "source_names")
        }
        row_fields = map(concatenate_field, ("row_ids", "weights", "labels", "lengths"))
        return cls(replace(first, **table_fields), *row_fields)


@dataclass(frozen=True, eq=False)
class TableSample:
    """A random sample of a partitioned table, which can be merged across partitions.

    Parameters
    ----------
    sample : BottomKSample
        Of rows or of sequences.
    coverage_rows
        What a random sample can miss: examples of every label, the minimum and maximum of each
        numeric column, and one row for each distinct value of a column.
    high_cardinality_columns : frozenset of hashable
        The columns with more than 64 distinct values, which are not all covered.
    row_count : int
        The number of rows that were sampled from.
    has_sequences : bool
    role_columns, column_roles, all_columns
        As in `FitInputs`.
    """

    sample: BottomKSample[_Rows]
    coverage_rows: _Rows
    high_cardinality_columns: frozenset[Hashable]
    row_count: int
    has_sequences: bool
    role_columns: Mapping[str, Hashable]
    column_roles: ColumnRoles
    all_columns: Sequence[Hashable] | None

    @classmethod
    def from_inputs(cls, inputs: FitInputs, partition_index: int) -> Self:
        """Sample the `inputs` of one partition."""
        source, row_count = inputs.table, len(inputs.table)
        column_count = 1 if source.is_sparse else len(source.columns)
        max_size = min(max(_SAMPLE_CELL_COUNT // column_count, _MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
        row_indices, source_rows = np.arange(row_count), source.source_row_indices
        source_rows = row_indices if source_rows is None else source_rows
        table = Table(
            source.values,
            source.columns,
            source_row_indices=source_rows + source.first_row,
            source_names=np.broadcast_to(np.array(source.source_names, dtype=object), row_count),
        )
        if inputs.lengths is None:
            lengths = np.ones(row_count, dtype=np.intp)
        else:
            lengths = _split_long_sequences(inputs.lengths, max_size)
        row_ids = (partition_index << _ROW_ID_BITS) + row_indices
        rows = _Rows(table, row_ids, inputs.row_weights, inputs.labels, lengths)
        return cls(
            BottomKSample.from_items(rows, partition_index, max_size),
            *_select_coverage_rows(rows),
            row_count,
            inputs.lengths is not None,
            inputs.role_columns,
            inputs.column_roles,
            inputs.all_columns,
        )

    @classmethod
    def merge_samples(cls, parts: Sequence[Self]) -> Self:
        """Return the sample of the union of the partitions that `parts` were drawn from."""
        sample = BottomKSample.merge_samples([part.sample for part in parts])
        candidates = _Rows.concatenate_items([part.coverage_rows for part in parts])
        coverage_rows, columns = _select_coverage_rows(candidates)
        return replace(
            parts[0],
            sample=sample,
            coverage_rows=coverage_rows,
            high_cardinality_columns=columns.union(*(p.high_cardinality_columns for p in parts)),
            row_count=sum(part.row_count for part in parts),
        )

    @property
    def is_complete(self) -> bool:
        """Whether the random sample has every row."""
        return len(self.sample.items.table) == self.row_count

    def make_covering_inputs(self) -> FitInputs:
        """Return the sample and the other coverage rows, each as a sequence of length 1."""
        rows, coverage = self.sample.items, self.coverage_rows
        if len(unsampled := np.flatnonzero(~np.isin(coverage.row_ids, rows.row_ids))):
            rows = _Rows.concatenate_items([rows, coverage.take_rows(unsampled)])
        return self._to_inputs(rows)

    def make_start_inputs(self) -> FitInputs:
        """Return the data on which the starts of a fit are generated and compared."""
        # Isolated rows would bias the starts of a sequence model. `Subsampler.smooth_params` keeps
        # the values that its sample lacks possible.
        if self.has_sequences or self.is_complete:
            return self._to_inputs(self.sample.items)
        return self._to_inputs(_Rows.concatenate_items([self.sample.items, self.coverage_rows]))

    def _to_inputs(self, rows: _Rows) -> FitInputs:
        table, weights, lengths = rows.table, rows.weights, rows.lengths
        inputs = FitInputs(None, table, table, weights, rows.labels, role_columns=self.role_columns)
        inputs = replace(inputs, column_roles=self.column_roles, all_columns=self.all_columns)
        if not self.has_sequences:
            return inputs
        weights = None if weights is None else weights[np.cumsum(lengths) - lengths]
        return replace(inputs, weights=weights, lengths=lengths, retained_mask=lengths > 0)


def _split_long_sequences(lengths: Array, max_length: int) -> Array:
    """Return the lengths after dividing each sequence that would fill the sample by itself."""
    counts = np.where(lengths > max_length, -(-lengths // _SUBSEQUENCE_LENGTH), 1)
    split_lengths = np.repeat(lengths // counts, counts)
    split_lengths[np.cumsum(counts) - 1] += lengths % counts
    return split_lengths


def _select_coverage_rows(rows: _Rows) -> tuple[_Rows, frozenset[Hashable]]:
    """Return the coverage rows among `rows`, and the high-cardinality columns."""
    table, selected, high_cardinality_columns = rows.table, [np.zeros(1, dtype=np.intp)], set()
    if rows.labels is not None:
        labels = pd.Series(rows.labels)
        examples = labels.groupby(labels, sort=False).head(_COVERED_ROWS_PER_LABEL)
        selected.append(examples.index.to_numpy())
    max_code_count = _MAX_COVERED_VALUES + 1  # One more for the missing value.
    for column_index, name in enumerate(() if table.is_sparse else table.columns):
        column = table.get_column(column_index)
        if column.dtype.kind in "iuf":
            numbers = pd.Series(column, copy=False).to_numpy(np.float64, na_value=np.nan, copy=True)
            for extreme in (np.fmin.reduce(numbers), np.fmax.reduce(numbers)):
                selected.append(np.flatnonzero(numbers == extreme)[:1])
            # The first rows are usually enough to avoid hashing a numeric column.
            if len(pd.unique(numbers[: 4 * _MAX_COVERED_VALUES])) > max_code_count:
                high_cardinality_columns.add(name)
                continue
        codes, values = factorize_column(table, column_index)
        selected.append(pd.Series(codes).drop_duplicates().index.to_numpy()[:max_code_count])
        if len(values) > _MAX_COVERED_VALUES:
            high_cardinality_columns.add(name)
    return rows.take_rows(np.unique(np.concatenate(selected))), frozenset(high_cardinality_columns)
