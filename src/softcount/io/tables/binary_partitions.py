"""Split ``.npy`` and Parquet files into partitions that are read independently."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.io.source import Source
from softcount.io.tables.binary import NUMPY_TABLE_DESCRIPTION, convert_array_to_frame
from softcount.io.tables.parquet import (
    PartitionKeys,
    convert_arrow_to_frame,
    open_parquet,
    read_parquet,
)

FrameReader: TypeAlias = Callable[[], pd.DataFrame]
"""A picklable function that reads one partition, indexed by its row numbers in the file."""

_BYTES_PER_CELL = 8


def split_numpy_file(source: Source, partition_bytes: int) -> list[FrameReader]:
    """Return readers for consecutive row ranges of a ``.npy`` file on disk."""
    array = _map_array(source)
    if array.ndim not in (1, 2):
        raise source.make_error(
            f"the array has shape {array.shape}, but a table has one or two dimensions."
        )
    row_bytes = max(_BYTES_PER_CELL * array[:1].size, array.itemsize)
    partition_size = max(1, partition_bytes // row_bytes)
    return [
        partial(_read_numpy_rows, source, start, partition_size)
        for start in range(0, len(array) or 1, partition_size)
    ]


def _map_array(source: Source) -> Array:
    with source.translate_errors(NUMPY_TABLE_DESCRIPTION):
        return np.load(str(source.content), mmap_mode="r", allow_pickle=False)


def _read_numpy_rows(source: Source, start: int, row_count: int) -> pd.DataFrame:
    rows = np.array(_map_array(source)[start : start + row_count], order="C")
    return convert_array_to_frame(rows, start)


def split_parquet_file(
    source: Source, partition_bytes: int, columns: list[str] | None, keys: PartitionKeys
) -> list[FrameReader]:
    """Return readers for a Parquet file on disk, merging small row groups and splitting large ones.

    Only `columns` are decoded, provided that the file and its partition `keys` have all of them.
    """
    with open_parquet(source) as file:
        sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        names = file.schema_arrow.names
    stored_columns = [name for name in columns or () if name not in keys]
    decoded_columns = (
        stored_columns if stored_columns and set(stored_columns) <= set(names) else None
    )
    partition_size = max(1, partition_bytes // (_BYTES_PER_CELL * len(decoded_columns or names)))
    readers: list[FrameReader] = []
    row_offset = 0
    for row_groups, row_count in _merge_row_groups(sizes, partition_size):
        read_rows = partial(
            _read_parquet_rows, source, keys, decoded_columns, row_groups, row_offset
        )
        readers += [
            partial(read_rows, start, partition_size)
            for start in range(0, row_count, partition_size)
        ]
        row_offset += row_count
    return readers or [partial(read_parquet, source, keys)]


def _merge_row_groups(sizes: list[int], max_row_count: int) -> Iterator[tuple[list[int], int]]:
    """Yield runs of row groups and their row counts. Only one group can exceed `max_row_count`."""
    row_groups: list[int] = []
    row_count = 0
    for row_group, size in enumerate(sizes):
        if row_groups and row_count + size > max_row_count:
            yield row_groups, row_count
            row_groups, row_count = [], 0
        row_groups.append(row_group)
        row_count += size
    yield row_groups, row_count


def _read_parquet_rows(
    source: Source,
    keys: PartitionKeys,
    columns: list[str] | None,
    row_groups: list[int],
    row_offset: int,
    start: int,
    row_count: int,
) -> pd.DataFrame:
    """Read `row_count` rows from row `start` of `row_groups`, which follow `row_offset` rows."""
    import pyarrow

    stop, batch_start, batches = start + row_count, 0, []
    with open_parquet(source) as file:
        # A row group has no random access, so earlier batches are decoded and discarded.
        for batch in file.iter_batches(row_count, row_groups, columns, use_threads=False):
            if batch_start + len(batch) > start:
                skipped_count = max(0, start - batch_start)
                batches.append(batch.slice(skipped_count, stop - batch_start - skipped_count))
            batch_start += len(batch)
            if batch_start >= stop:
                break
        return convert_arrow_to_frame(pyarrow.Table.from_batches(batches), keys, row_offset + start)
