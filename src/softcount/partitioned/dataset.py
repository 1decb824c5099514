"""The `Dataset` interface for partitioned input."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, TypeVar, cast

import pandas as pd

from softcount.core.errors import DataError
from softcount.data.dataset import Dataset
from softcount.data.inputs import FitInputs
from softcount.engine.model import Model
from softcount.partitioned.evaluator import PartitionedEvaluator
from softcount.partitioned.partitions import (
    Merge,
    Partition,
    PartitionedCollection,
    R,
    add_error_context,
)
from softcount.partitioned.sampling import BottomKSample
from softcount.partitioned.sources import TableScan, to_partitions
from softcount.partitioned.table_sample import TableSample

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class _Entry(Generic[T]):
    """The value of a non-empty partition, with the partition's index and name."""

    value: T
    index: int
    name: str


class PartitionedDataset(Dataset[T]):
    """Training data in partitions. `Dataset` documents the methods.

    Parameters
    ----------
    entries : PartitionedCollection
        For each partition, its value with its index and name, or None if it is empty.
    sample : object, optional
        The sample from which starts are generated. `resample` draws one.
    """

    is_sample = True

    def __init__(self, entries: PartitionedCollection, sample: T | None = None) -> None:
        self._entries, self._sample = entries, sample

    @staticmethod
    def from_partitions(
        partitions: PartitionedCollection, read_inputs: Callable[[Partition], R]
    ) -> "PartitionedDataset[R]":
        """Create the lazy dataset of `read_inputs` of each partition, without a sample."""
        return PartitionedDataset(partitions.map_partitions(partial(_read_entry, read_inputs)))

    @staticmethod
    def from_table_partitions(
        partitions: PartitionedCollection, read_inputs: Callable[[Partition], R]
    ) -> "PartitionedDataset[R]":
        """Create the dataset of the `FitInputs` of each partition, and sample it in one pass."""
        entries = partitions.map_partitions(partial(_read_entry, read_inputs))
        table_sample = _reduce_entries(entries, _sample_table, TableSample.merge_samples)
        return cast(PartitionedDataset[R], _TableDataset(entries, table_sample))

    @property
    def inputs(self) -> T:
        assert self._sample is not None, "call resample first"
        return self._sample

    def map_partitions(self, function: Callable[[T], R]) -> "PartitionedDataset[R]":
        sample = None if self._sample is None else function(self._sample)
        return PartitionedDataset(
            self._entries.map_partitions(partial(_map_entry, function)), sample
        )

    def reduce_partitions(self, function: Callable[[T], R], merge: Merge[R]) -> R:
        return _reduce_entries(self._entries, partial(_apply_to_value, function), merge)

    def persist_partitions(self) -> "PartitionedDataset[T]":
        return PartitionedDataset(self._entries.persist_partitions(), self._sample)

    def redraw_sample(self, max_size: int) -> "PartitionedDataset[T]":
        sample_entry = partial(_sample_items, max_size)
        sample = _reduce_entries(self._entries, sample_entry, BottomKSample.merge_samples)
        return PartitionedDataset(self._entries, sample.items)

    def bind_model(self, model: Model) -> PartitionedEvaluator:
        return PartitionedEvaluator(model, self._entries.map_partitions(_get_value), self.inputs)


class _TableDataset(PartitionedDataset[FitInputs]):
    """Partitions of rows or sequences, whose `inputs` also cover rare labels and values.

    `functions` have been applied to `entries` since `table_sample` was drawn from them.
    """

    def __init__(
        self,
        entries: PartitionedCollection,
        table_sample: TableSample,
        functions: Sequence[Callable[[FitInputs], FitInputs]] = (),
    ) -> None:
        self._table_sample, self._functions = table_sample, functions
        super().__init__(entries, self._apply_functions(table_sample.make_start_inputs()))

    @cached_property
    def inputs(self) -> FitInputs:
        return self._apply_functions(self._table_sample.make_covering_inputs())

    @property
    def row_count(self) -> int:
        return self._table_sample.row_count

    def has_all_values(self, column: Hashable) -> bool:
        sample = self._table_sample
        # A function may have removed the coverage row of a value.
        is_covered = not self._functions and column not in sample.high_cardinality_columns
        return sample.is_complete or is_covered

    def map_inputs(self, function: Callable[[FitInputs], FitInputs]) -> "_TableDataset":
        entries = self._entries.map_partitions(partial(_map_entry, function))
        return _TableDataset(entries, self._table_sample, [*self._functions, function])

    def _apply_functions(self, inputs: FitInputs) -> FitInputs:
        for function in self._functions:
            inputs = function(inputs)
        return inputs


def sample_scan(scan: TableScan, labels: str | None = None) -> tuple[pd.DataFrame, int]:
    """Read enough rows of a scan to infer the column types.

    Parameters
    ----------
    scan : TableScan
    labels : str, optional
        The name of a column whose values must all occur in the result.

    Returns
    -------
    frame : DataFrame
        A random sample and its coverage rows, with all the columns.
    row_count : int
        The number of rows in the scan.
    """
    partitions = to_partitions(scan, {"labels": labels})
    dataset = PartitionedDataset.from_table_partitions(partitions, _read_all_columns)
    return dataset.inputs.table.values, dataset.row_count


def sum_over_partitions(
    partitions: PartitionedCollection, measure: Callable[[Partition], tuple[float, float]]
) -> tuple[float, float]:
    """Sum the log-likelihood and observation count that `measure` returns for each partition.

    Raises
    ------
    DataError
        If every partition is empty.
    """
    return PartitionedDataset.from_partitions(partitions, measure).reduce_partitions(
        _get_pair, _sum_pairs
    )


def _get_pair(pair: tuple[float, float]) -> tuple[float, float]:
    return pair


def _sum_pairs(pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return sum(total for total, _ in pairs), sum(count for _, count in pairs)


def _read_all_columns(partition: Partition) -> FitInputs:
    return replace(FitInputs.from_rows(partition.X), labels=partition.get_role_values("labels"))


def _read_entry(
    read_inputs: Callable[[Partition], Any], partition: Partition
) -> _Entry[Any] | None:
    with add_error_context(partition.name):
        if partition.is_empty:
            return None
        inputs = read_inputs(partition)
    if isinstance(inputs, FitInputs):  # Encoded rows can then name their partition in errors.
        inputs = replace(inputs, table=replace(inputs.table, source_names=partition.name))
    return _Entry(inputs, partition.index, partition.name)


def _get_value(entry: _Entry[T] | None) -> T | None:
    return None if entry is None else entry.value


def _apply_to_value(function: Callable[[T], R], entry: _Entry[T]) -> R:
    with add_error_context(entry.name):
        return function(entry.value)


def _map_entry(function: Callable[[T], R], entry: _Entry[T] | None) -> _Entry[R] | None:
    if entry is None:
        return None
    return _Entry(_apply_to_value(function, entry), entry.index, entry.name)


def _sample_items(max_size: int, entry: _Entry[Any]) -> BottomKSample[Any]:
    return BottomKSample.from_items(entry.value, entry.index, max_size)


def _sample_table(entry: _Entry[FitInputs]) -> TableSample:
    with add_error_context(entry.name):
        return TableSample.from_inputs(entry.value, entry.index)


def _reduce_entries(
    entries: PartitionedCollection, function: Callable[[_Entry[Any]], R], merge: Merge[R]
) -> R:
    """Reduce over the non-empty partitions. Each partial result is a list of at most one item."""
    results: list[R] = entries.reduce_partitions(
        partial(_apply_unless_empty, function), partial(_merge_non_empty, merge)
    )
    if not results:
        raise DataError("the data have no rows, or every sample_weight is zero")
    return results[0]


def _apply_unless_empty(function: Callable[[_Entry[Any]], R], entry: _Entry[Any] | None) -> list[R]:
    return [] if entry is None else [function(entry)]


def _merge_non_empty(merge: Merge[R], partial_results: Sequence[list[R]]) -> list[R]:
    results = [result for items in partial_results for result in items]
    return [merge(results)] if len(results) > 1 else results
