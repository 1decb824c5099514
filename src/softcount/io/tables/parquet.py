"""Read and update Parquet files and partitioned datasets through Arrow."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from softcount.core.atomic_write import open_atomic
from softcount.io.formats import BinaryFormat, require_extra
from softcount.io.source import BLOCK_BYTES, Source
from softcount.io.tables.cells import MAX_EXACT_INTEGER
from softcount.io.tables.names import make_unique_name

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

PartitionKeys: TypeAlias = dict[str, Any]
"""The Arrow scalar of each column that a file's path stores, as in ``site=a/part.parquet``."""

_BATCH_ROW_COUNT = 1 << 18


def list_dataset_files(source: Source) -> list[Source]:
    """Return the data files of a dataset's directory in order, or else only `source`."""
    if not source.is_directory:
        return [source]
    require_extra("parquet")
    from pyarrow.dataset import dataset

    with source.translate_errors("a directory of Parquet files"):
        paths = sorted(map(Path, dataset(source.content, format="parquet").files))
    if not paths:
        raise source.make_error("this is a directory without Parquet files.")
    root = str(source.content)
    return [Source(str(Path(source.name, os.path.relpath(path, root))), path) for path in paths]


def find_partition_keys(sources: Sequence[Source]) -> list[PartitionKeys]:
    """Return the partition keys of each Parquet file. Any other source has none."""
    paths = {
        source: source.content.absolute()
        for source in sources
        if isinstance(source.content, Path)
        and "=" in source.content.absolute().parent.name
        and not source.is_directory
        and source.detect_format() is BinaryFormat.PARQUET
    }
    # A single file is read as it is stored, wherever it is.
    if len(sources) < 2 or not paths:
        return [{} for _ in sources]
    require_extra("parquet")
    import pyarrow as pa
    from pyarrow.dataset import dataset, get_partition_keys

    root = Path(os.path.commonpath([path.parent for path in paths.values()]))
    root = next(directory for directory in (root, *root.parents) if "=" not in directory.name)
    with sources[0].translate_errors("a partitioned Parquet dataset"):
        files = dataset(
            [path.as_posix() for path in paths.values()],
            partitioning="hive",
            partition_base_dir=root.as_posix(),
        )
        keys_by_source = {
            source: {
                field.name: pa.scalar(
                    get_partition_keys(fragment.partition_expression).get(field.name), field.type
                )
                for field in files.partitioning.schema
            }
            for source, fragment in zip(paths, files.get_fragments(), strict=True)
        }
    return [keys_by_source.get(source, {}) for source in sources]


@contextmanager
def open_parquet(source: Source) -> Iterator["ParquetFile"]:
    """Open one Parquet file, and convert any error in the block to a `DataError`."""
    require_extra("parquet")
    from pyarrow.parquet import ParquetFile

    with source.translate_errors("Parquet"), source.open_binary() as stream:
        yield ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False)


def read_parquet(source: Source, keys: PartitionKeys) -> pd.DataFrame:
    """Read a Parquet file with its partition `keys`, or a dataset, with rows numbered from 1."""
    if source.is_directory:
        import pyarrow as pa

        with source.translate_errors("a partitioned Parquet dataset"):
            table = pa.concat_tables(iter_arrow_tables(source), promote_options="permissive")
            return convert_arrow_to_frame(table, keys)
    with open_parquet(source) as file:
        return convert_arrow_to_frame(file.read(), keys)


def iter_arrow_tables(source: Source) -> Iterator["pa.Table"]:
    """Yield a file or a dataset in batches, with the stored types."""
    files = list_dataset_files(source)
    for file, keys in zip(files, find_partition_keys(files), strict=True):
        with open_parquet(file) as reader:
            import pyarrow as pa

            if not reader.metadata.num_rows:
                yield _append_keys(reader.read(), keys)
            for batch in reader.iter_batches(_BATCH_ROW_COUNT):
                yield _append_keys(pa.Table.from_batches([batch]), keys)


def convert_arrow_to_frame(
    table: "pa.Table", keys: PartitionKeys, row_offset: int = 0
) -> pd.DataFrame:
    """Convert `table`, with rows numbered from `row_offset` + 1. A named index becomes a column.

    Byte strings become text, and decimals become floats. Integers are never rounded.
    """
    import pyarrow as pa

    table = _append_keys(table, keys)
    exact_columns = {}
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if "binary" in str(value_type).partition("[")[0] and not pa.types.is_nested(value_type):
            cells = [
                cell if cell is None else cell.decode(errors="backslashreplace")
                for cell in column.to_pylist()
            ]
            table = table.set_column(index, name, pa.array(cells, pa.string()))
        elif pa.types.is_decimal(value_type):
            is_integer = value_type.scale == 0 and value_type.precision > 15
            table = table.set_column(
                index,
                name,
                column.cast("string" if is_integer and _exceeds_float(column) else "float64"),
            )
        elif column.null_count and pa.types.is_integer(column.type) and _exceeds_float(column):
            dtype = pd.Int64Dtype() if pa.types.is_signed_integer(column.type) else pd.UInt64Dtype()
            exact_columns[name] = dtype.__from_arrow__(column)
    frame = table.to_pandas()
    frame = frame.reset_index(drop=not any(frame.index.names)).assign(**exact_columns)
    frame.index += row_offset + 1
    return frame


def append_arrow_columns(table: "pa.Table", new_columns: pd.DataFrame) -> "pa.Table":
    """Append `new_columns` to `table`. A name that is in use gets a numeric suffix."""
    import pyarrow as pa

    for name, column in new_columns.items():
        table = table.append_column(
            make_unique_name(str(name), table.column_names), pa.array(column)
        )
    return table


def replace_arrow_cells(table: "pa.Table", imputed_cells: pd.DataFrame) -> "pa.Table":
    """Replace the cells for which `imputed_cells` is not NaN.

    An integer column becomes float64 if a new value has a fractional part.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    for name, cells in imputed_cells.items():
        if cells.notna().any():
            column, values = table[name], pa.array(cells, from_pandas=True)
            if (
                pa.types.is_integer(column.type)
                and cells.dtype.kind == "f"
                and (cells % 1 > 0).any()
            ):
                column = column.cast("float64")
            is_dictionary = pa.types.is_dictionary(column.type)
            value_type = column.type.value_type if is_dictionary else column.type
            merged_column = pc.coalesce(values.cast(value_type), column.cast(value_type))
            if is_dictionary:
                merged_column = merged_column.dictionary_encode().cast(column.type)
            table = table.set_column(table.column_names.index(name), name, merged_column)
    return table


def write_arrow_tables(tables: Iterable["pa.Table"], destination: str) -> None:
    """Write `tables` as one Parquet file, which is replaced atomically."""
    require_extra("parquet")
    import pyarrow as pa
    from pyarrow.parquet import write_table

    # The types are known only at the end, because a later batch can promote integers to floats.
    table = pa.concat_tables(tables, promote_options="permissive")
    with open_atomic(destination) as stream:
        write_table(table, stream.buffer)


def _append_keys(table: "pa.Table", keys: PartitionKeys) -> "pa.Table":
    import pyarrow as pa

    for name, value in keys.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def _exceeds_float(column: "pa.ChunkedArray") -> bool:
    import pyarrow.compute as pc

    return any(
        abs(limit or 0) >= MAX_EXACT_INTEGER for limit in pc.min_max(column).as_py().values()
    )
