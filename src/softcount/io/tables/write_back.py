"""Copy a table file, appending columns or replacing cells."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import pandas as pd

from softcount.core.errors import DataError
from softcount.data.schema import match_names_ignoring_case
from softcount.io.formats import PARQUET_SUFFIXES, TYPED_TABLE_FORMATS, BinaryFormat, get_suffix
from softcount.io.output import Destination, write_text
from softcount.io.source import Source, SourceLike, open_source
from softcount.io.tables.csv_text import format_header
from softcount.io.tables.delimited import read_delimited
from softcount.io.tables.dialect import TableDialect
from softcount.io.tables.names import fill_empty_names, make_unique_name
from softcount.io.tables.options import TableOptions
from softcount.io.tables.parquet import (
    append_arrow_columns,
    iter_arrow_tables,
    replace_arrow_cells,
    write_arrow_tables,
)
from softcount.io.tables.raw_lines import append_to_raw_lines, count_raw_lines
from softcount.io.tables.read import open_delimited, read_numbered_table
from softcount.io.tables.scan import make_scan
from softcount.io.tables.text_partitions import open_text_file
from softcount.io.tables.write import choose_separator, write_table

if TYPE_CHECKING:
    import pyarrow as pa

_Partition = TypeVar("_Partition", bound=Sized)

RowResults: TypeAlias = pd.DataFrame | Iterator[pd.DataFrame]
"""One row of results for each row of a table, in one frame or in consecutive frames."""


def write_back(
    source: SourceLike,
    destination: Destination = None,
    *,
    added: RowResults | None = None,
    filled: RowResults | None = None,
    text_columns: Iterable[str] = (),
    **options: Any,
) -> None:
    """Copy a table file with results inserted.

    Existing cells keep their original text, and new numbers use the file's decimal mark. If the
    results are an iterator of frames, the file is scanned and text is written in bounded memory.

    Parameters
    ----------
    source : str, path-like or file object
        The table, as for `read_table`.
    destination : str or path-like, optional
        As for `write_table`. A semicolon separator is preserved, and so is a tab unless the suffix
        is ``.csv``.
    added : pandas.DataFrame or iterator of pandas.DataFrame, optional
        Columns to append, with one row for each row of the table. A name that is already in use
        gets a numeric suffix. A frame is matched to the rows by its index, as `read_table`
        returned it, so it can have been sorted.
    filled : pandas.DataFrame or iterator of pandas.DataFrame, optional
        New values for some columns of the table, with NaN wherever a cell is unchanged.
    text_columns : iterable of str, default ()
        As for `read_table`.
    **options
        The other options of `read_table`.

    Raises
    ------
    DataError
        If the table cannot be read, or `added` or `filled` has a different number of rows or
        an index that is not row numbers.
    """
    table_options = TableOptions.from_keywords(text_columns=text_columns, **options)
    is_typed_output = get_suffix(destination) in PARQUET_SUFFIXES
    is_streamed = isinstance(added, Iterator) or isinstance(filled, Iterator)
    file = open_source(source)
    if is_typed_output and file.detect_format() is BinaryFormat.PARQUET:
        write_arrow_tables(_update_arrow_tables(file, added, filled), str(destination))
        return
    dialect: TableDialect | None = None  # Set if the cells are copied as text.
    partitions: Iterable[pd.DataFrame]
    copies_text = not is_typed_output and file.detect_format() not in TYPED_TABLE_FORMATS
    if copies_text:
        table_options = replace(table_options, text_columns=(), interpret=())
    if is_streamed:
        dialect = open_text_file(file, table_options).dialect if copies_text else None
        partitions = filter(len, make_scan([str(source)], table_options))
    elif copies_text:
        file, dialect = open_delimited(file, table_options)
        has_same_separator = _choose_output_separator(dialect, destination) == dialect.separator
        if has_same_separator and (row_count := count_raw_lines(file, dialect)):
            write_text(_copy_raw_lines(file, dialect, row_count, added, filled), destination)
            return
        partitions = read_delimited([(file, dialect)], table_options)
    else:
        partitions = [read_numbered_table(file, table_options)]

    decimal = dialect.number_format.decimal if dialect else None
    if filled is not None:
        partitions = (_fill_cells(*pair, decimal) for pair in _align_results(partitions, filled))
    if added is not None:
        partitions = (_add_columns(*pair, decimal) for pair in _align_results(partitions, added))
    separator = _choose_output_separator(dialect, destination)
    # Data in memory are processed first, so that an error precedes any output.
    write_table(partitions if is_streamed else list(partitions), destination, separator=separator)


def _update_arrow_tables(
    source: Source, new_columns: RowResults | None, imputed_cells: RowResults | None
) -> Iterator["pa.Table"]:
    """Insert the results in Arrow tables, so that every other cell keeps its type and its bits."""
    tables: Iterable[pa.Table] = iter_arrow_tables(source)
    if imputed_cells is not None:
        tables = (
            replace_arrow_cells(table, _match_names(cells, table.column_names))
            for table, cells in _align_results(tables, imputed_cells)
        )
    if new_columns is not None:
        tables = (append_arrow_columns(*pair) for pair in _align_results(tables, new_columns))
    yield from tables


def _choose_output_separator(dialect: TableDialect | None, destination: Destination) -> str:
    preserved_separators = ";" if get_suffix(destination) == ".csv" else ";\t"
    if dialect and dialect.separator in preserved_separators:
        return choose_separator(destination, dialect.separator)
    return choose_separator(destination, ",")


def _copy_raw_lines(
    source: Source,
    dialect: TableDialect,
    row_count: int,
    new_columns: pd.DataFrame | None,
    imputed_cells: pd.DataFrame | None,
) -> Iterator[str]:
    """Yield the header and the rows of a file that `count_raw_lines` accepts."""
    for results in (new_columns, imputed_cells):
        if results is not None:
            _check_result_count(len(results), row_count)
    new_columns = pd.DataFrame() if new_columns is None else _sort_results(new_columns)
    imputed_cells = pd.DataFrame() if imputed_cells is None else _sort_results(imputed_cells)
    names = fill_empty_names(dialect.names)
    imputed_by_index = {
        names.index(name): column for name, column in _match_names(imputed_cells, names).items()
    }
    for name in new_columns:
        names.append(make_unique_name(str(name), names))
    yield format_header(names, dialect.separator)
    yield from append_to_raw_lines(source, dialect, imputed_by_index, new_columns)


def _align_results(
    partitions: Iterable[_Partition], results: RowResults
) -> Iterator[tuple[_Partition, pd.DataFrame]]:
    """Yield each partition with the results for its rows, however `results` is partitioned."""
    frames = iter([_sort_results(results)]) if isinstance(results, pd.DataFrame) else results
    buffer, row_count, aligned_count = next(frames, pd.DataFrame()), 0, 0
    for partition in partitions:
        row_count += len(partition)
        while len(buffer) < len(partition) and (frame := next(frames, None)) is not None:
            buffer = pd.concat([buffer, frame]) if len(buffer) else frame
        if aligned_count + len(buffer) >= row_count:
            yield partition, buffer.iloc[: len(partition)]
            buffer, aligned_count = buffer.iloc[len(partition) :], row_count
    _check_result_count(aligned_count + len(buffer) + sum(map(len, frames)), row_count)


def _sort_results(results: pd.DataFrame) -> pd.DataFrame:
    """Restore the order of the file, which the integer index from `read_table` records."""
    index = results.index
    if index.dtype.kind in "iu" and index.name is None:
        # Repeated labels come from partitions that were concatenated in order.
        return results.sort_index() if index.is_unique else results
    raise DataError(
        "the index of the results does not identify rows of the file. Keep the index from "
        "read_table or, if the rows are in the order of the file, call reset_index(drop=True)."
    )


def _check_result_count(result_count: int, row_count: int) -> None:
    if result_count != row_count:
        raise DataError(f"There are {result_count} results for {row_count} rows.")


def _match_names(results: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Rename the columns of `results` that differ from one of `names` only in case."""
    return results.rename(columns=match_names_ignoring_case(results.columns, names))


def _fill_cells(
    partition: pd.DataFrame, imputed_cells: pd.DataFrame, decimal: str | None
) -> pd.DataFrame:
    """Replace cells in place. The cells of `partition` are text unless `decimal` is None."""
    for name, column in _match_names(imputed_cells, list(partition.columns)).items():
        if (imputed_mask := column.notna().to_numpy()).any():
            values = _apply_decimal_mark(column[imputed_mask], decimal)
            cells = partition[name].to_numpy(object, copy=True)
            cells[imputed_mask] = values.astype(str) if decimal else values
            merged_column = pd.Series(cells, partition.index, object)
            partition[name] = merged_column if decimal else merged_column.infer_objects()
    return partition


def _add_columns(
    partition: pd.DataFrame, new_columns: pd.DataFrame, decimal: str | None
) -> pd.DataFrame:
    for name, column in new_columns.items():
        unique_name = make_unique_name(str(name), partition.columns)
        partition[unique_name] = _apply_decimal_mark(column, decimal).set_axis(partition.index)
    return partition


def _apply_decimal_mark(column: pd.Series, decimal: str | None) -> pd.Series:
    if decimal == "," and column.dtype.kind == "f":
        return column.map(_format_with_decimal_comma, na_action="ignore")
    return column


def _format_with_decimal_comma(number: float) -> str:
    return str(number).removesuffix(".0").replace(".", ",")
