"""Open tables to be read one partition at a time: files larger than memory, or many files."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from softcount.core.errors import DataError
from softcount.core.validation import check_argument
from softcount.data.table import to_table
from softcount.io.formats import TYPED_TABLE_FORMATS, BinaryFormat
from softcount.io.source import Paths, Source, decompress_source, expand_paths
from softcount.io.tables.binary_partitions import FrameReader, split_numpy_file, split_parquet_file
from softcount.io.tables.options import TableOptions
from softcount.io.tables.parquet import find_partition_keys, list_dataset_files
from softcount.io.tables.read import read_numbered_table
from softcount.io.tables.text_partitions import split_text_files
from softcount.partitioned.sources import PARTITION_BYTES, TableScan


def scan_table(
    files: Paths,
    *,
    columns: Iterable[str] | None = None,
    piece_bytes: int = PARTITION_BYTES,
    **options: Any,
) -> TableScan:
    """Open tables for `fit`, `score` and `predict` to read in partitions, in bounded memory.

    Delimited text, Parquet and ``.npy`` files are split into partitions. A compressed file, a
    spreadsheet or UTF-16 text is a single partition. If a Dask client exists, its workers read the
    partitions. Text is read once when it is opened, to infer the same types as `read_table`.

    Parameters
    ----------
    files : str, path-like or iterable of these
        Paths, or patterns such as ``"logs/*.csv"``, whose matches are sorted by name. A directory
        is a Parquet dataset.
    columns : iterable of str, optional
        The columns to read. The default is all of them.
    piece_bytes : int, default 16 MiB
        The approximate size of one partition.
    **options
        The options of `read_table`.

    Returns
    -------
    TableScan
        Iteration yields the partitions as frames, indexed by their row numbers in the file.

    Raises
    ------
    DataError
        If a pattern has no match, a file occurs twice, or a text file is ragged.
    """
    check_argument(piece_bytes >= 1, "piece_bytes", piece_bytes, "positive")
    column_names = None if columns is None else list(columns)
    table_options = TableOptions.from_keywords(**{"interpret": column_names} | options)
    return make_scan(files, table_options, column_names, piece_bytes)


def make_scan(
    files: Paths,
    options: TableOptions,
    columns: list[str] | None = None,
    partition_bytes: int = PARTITION_BYTES,
) -> TableScan:
    """Implement `scan_table` for validated arguments."""
    sources = [
        file
        for name in expand_paths(files)
        for file in list_dataset_files(Source(name, Path(name).expanduser().absolute()))
    ]
    formats = [source.detect_format() for source in sources]
    # A compressed file can hold any format.
    text_sources = [
        source
        for source in sources
        if decompress_source(source).detect_format() not in TYPED_TABLE_FORMATS
    ]
    text_readers = dict(
        zip(text_sources, split_text_files(text_sources, partition_bytes, options), strict=True)
    )
    readers: list[FrameReader] = []
    file_names: list[str] = []
    for source, format, keys in zip(sources, formats, find_partition_keys(sources), strict=True):
        if format is BinaryFormat.NUMPY:
            file_readers = split_numpy_file(source, partition_bytes)
        elif format is BinaryFormat.PARQUET:
            file_readers = split_parquet_file(source, partition_bytes, columns, keys)
        else:
            file_readers = text_readers.get(source) or [
                partial(read_numbered_table, str(source.content), options)
            ]
        readers += [partial(_read_columns, reader, columns, source.name) for reader in file_readers]
        file_names += [source.name] * len(file_readers)
    # Only a memory-mapped array is cheaper to reread than to cache.
    is_recomputable = all(format is BinaryFormat.NUMPY for format in formats)
    return TableScan(readers, file_names, is_recomputable)


def _read_columns(reader: FrameReader, columns: list[str] | None, file_name: str) -> pd.DataFrame:
    frame = reader()
    try:
        return frame if columns is None else to_table(frame).select(columns).values
    except DataError as error:
        raise DataError(f"{file_name}: ", error.message) from None
