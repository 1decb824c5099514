"""The kinds of partitioned input: table scans, Dask collections and large memory maps."""

import mmap
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.roles import is_nested
from softcount.data.table import to_table
from softcount.partitioned.partitions import Partition, PartitionedCollection
from softcount.partitioned.splitting import is_dask, snap_to_sequence_ends, split_by_partition
from softcount.partitioned.streaming import Reader, StreamedCollection

STREAMED_BYTES = 256 << 20
"""A file or a memory-mapped array above this size is read in partitions."""

PARTITION_BYTES = 16 << 20
"""The default size of a partition."""


@dataclass(frozen=True, eq=False)
class TableScan:
    """Data that are read one partition at a time, as `softcount.scan_table` returns them.

    Iterating yields the partitions.

    Parameters
    ----------
    readers : sequence of callable
        Each returns one partition.
    file_names : sequence of str
        The file of each partition, or "" if there is none.
    is_recomputable : bool, default False
        Whether reading a partition again costs less than storing it.
    row_offsets : sequence of int, optional
        The first row of each partition, followed by the row count.
    """

    readers: Sequence[Reader]
    file_names: Sequence[str]
    is_recomputable: bool = False
    row_offsets: Sequence[int] | None = None

    @classmethod
    def from_items(cls, items: Sequence[Any], items_per_partition: int) -> Self:
        """Partition in-memory sequences or sentences, for distribution to a cluster."""
        offsets = [*range(0, len(items), items_per_partition), len(items)]
        readers: list[Reader] = [
            partial(list, items[start:stop]) for start, stop in pairwise(offsets)
        ]
        return cls(readers, [""] * len(readers), row_offsets=offsets)

    @cached_property
    def columns(self) -> list[Any]:
        """The column names of the first partition; empty if it is not a frame."""
        return list(getattr(self.readers[0](), "columns", ()))

    def __iter__(self) -> Iterator[Any]:
        return (read() for read in self.readers)

    def __repr__(self) -> str:
        file_count = len(set(self.file_names))
        return f"<TableScan of {file_count} file(s) in {len(self.readers)} partition(s)>"


def is_lazy(data: object) -> bool:
    """Return whether `data` can be read only in partitions, unlike a memory map."""
    return is_dask(data) or isinstance(data, TableScan)


def check_in_memory(data: object, subject: str) -> None:
    """Raise `DataError` if `data` is lazy. `subject` names what requires data in memory."""
    if is_lazy(data):
        raise DataError(
            f"{subject} needs its data in memory; read them with read_table, or call compute() on "
            "a Dask collection"
        )


def is_partitioned(data: object) -> bool:
    """Return whether `data` is lazy, or is a memory map that is too large to read at once."""
    if isinstance(data, np.memmap):
        return data.ndim <= 2 and data.nbytes > STREAMED_BYTES
    return is_lazy(data)


def check_y_is_not_lengths(method: str, X: Any, y: Any, lengths: Any, groups: Any) -> None:
    """Raise `DataError` if `y`, which `method` ignores, appears to hold sequence lengths.

    hmmlearn takes the lengths as the second positional argument.
    """
    if y is None or lengths is not None or groups is not None or is_nested(X):
        return
    if is_lazy(X) or np.size(y) < len(to_table(X)):
        raise DataError(f"{method}(X, y) would ignore y; pass the sequence lengths as lengths=y")


def to_partitions(data: Any, fit_params: Mapping[str, Any]) -> PartitionedCollection:
    """Open partitioned input.

    Parameters
    ----------
    data : Dask collection, TableScan or numpy.memmap
    fit_params : mapping
        The arguments that accompany `data`. With `lengths`, an array is split between sequences.

    Returns
    -------
    PartitionedCollection of Partition
        The workers read a scan if there is a `dask.distributed` client.
    """
    fit_params = {role: values for role, values in fit_params.items() if values is not None}
    if is_dask(data):
        from softcount.partitioned.dask_input import open_dask_partitions

        return open_dask_partitions(data, fit_params)
    scan = data if isinstance(data, TableScan) else _scan_memory_map(data, fit_params)
    offsets = scan.row_offsets
    partition_params = split_by_partition(fit_params, offsets, len(scan.readers))
    readers = [
        partial(
            _read_partition, read, params, i, name and f"{name}, ", offsets[i] if offsets else 0
        )
        for i, (read, name, params) in enumerate(
            zip(scan.readers, scan.file_names, partition_params, strict=True)
        )
    ]
    if scan is data and "distributed" in sys.modules:
        from softcount.partitioned.dask_cluster import DaskCollection, get_current_client

        if get_current_client() is not None:
            return DaskCollection.from_readers(readers)
    return StreamedCollection(readers, scan.is_recomputable)


def _read_partition(
    read: Reader, fit_params: dict[str, Any], index: int, name: str, first_row: int
) -> Partition:
    return Partition(read(), fit_params, index, name, first_row)


def _scan_memory_map(array: np.memmap[Any, Any], fit_params: Mapping[str, Any]) -> TableScan:
    rows_per_partition = max(1, PARTITION_BYTES // (8 * array[:1].size))
    offsets = [*range(0, len(array), rows_per_partition), len(array)]
    offsets = snap_to_sequence_ends(offsets, fit_params)
    readers = [partial(_copy_rows, array, start, stop) for start, stop in pairwise(offsets)]
    return TableScan(readers, [""] * len(readers), is_recomputable=True, row_offsets=offsets)


def _copy_rows(array: np.memmap[Any, Any], start: int, stop: int) -> Array:
    """Copy rows of a memory map, and release its pages so that they do not stay resident."""
    rows = np.array(array[start:stop], order="C")
    mapping: object = array
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    # In copy-on-write mode, releasing the pages would discard the user's changes.
    if isinstance(mapping, mmap.mmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
    return rows
