"""The fast path of `write_back`: append results to the lines of a file without parsing them.

It is several times faster than parsing, and applies only if every line is already formatted as
`write_table` would format it.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from softcount.io.source import BLOCK_BYTES, Source
from softcount.io.tables.csv_text import (
    POSSIBLE_FORMULA,
    SAFE_BYTES,
    downcast_to_integers,
    format_cells,
)
from softcount.io.tables.dialect import TableDialect


def count_raw_lines(source: Source, dialect: TableDialect) -> int | None:
    """Return the number of data rows, or None if any line cannot be copied unchanged."""
    separator, width = dialect.separator, dialect.width
    first_row = zip(dialect.names, dialect.sample[0].cells, strict=False)
    has_empty_column = not all(name or cell for name, cell in first_row)
    has_cr_newlines = b"\r" in source.read_bytes(BLOCK_BYTES).replace(b"\r\n", b"")[:-1]
    if width == 1 or has_empty_column or has_cr_newlines or dialect.number_format.decimal != ".":
        return None
    empty_line, row_count = separator * (width - 1) + "\n", 0
    for block in _iter_blocks(source, dialect):
        # One comparison excludes ragged rows, quotation marks and control characters.
        delimiters = block.translate(None, SAFE_BYTES)
        block_row_count = len(delimiters) // width
        if delimiters != empty_line.encode() * block_row_count:
            return None
        text = "\n" + block.decode()
        cells = text.replace(separator, "\n")
        is_padded = " " in cells and ("\n " in cells or " \n" in cells)
        if is_padded or "\n" + empty_line in text or POSSIBLE_FORMULA.search(cells):
            return None
        row_count += block_row_count
    return row_count


def append_to_raw_lines(
    source: Source,
    dialect: TableDialect,
    imputed_cells: Mapping[int, pd.Series],
    new_columns: pd.DataFrame,
) -> Iterator[str]:
    """Yield the data rows of a file, in chunks, with results inserted.

    Parameters
    ----------
    source : Source
        A file that `count_raw_lines` accepts.
    dialect : TableDialect
        Its dialect.
    imputed_cells : mapping of int to pandas.Series
        Replacement values by column index, with NaN where a cell is unchanged.
    new_columns : pandas.DataFrame
        The columns to append.
    """
    separator, start = dialect.separator, 0
    columns = [downcast_to_integers(column) for _, column in new_columns.items()]
    for block in _iter_blocks(source, dialect):
        lines = block.decode().splitlines()
        rows = slice(start, start + len(lines))
        start = rows.stop
        for column_index, column in imputed_cells.items():
            _replace_cells(lines, column_index, column.iloc[rows], separator)
        cells = [format_cells(column.iloc[rows], separator) for column in columns]
        yield "\n".join(map(separator.join, zip(lines, *cells, strict=True))) + "\n"


def _iter_blocks(source: Source, dialect: TableDialect) -> Iterator[bytes]:
    """Yield blocks of complete data lines, with LF newlines."""
    with source.open_binary() as stream:
        stream.seek(dialect.data_start)
        while block := stream.read(4 * BLOCK_BYTES) + stream.readline():
            yield block.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"


def _replace_cells(lines: list[str], column_index: int, values: pd.Series, separator: str) -> None:
    row_indices = np.flatnonzero(values.notna())
    new_cells = format_cells(values.iloc[row_indices], separator)
    for row_index, new_cell in zip(row_indices.tolist(), new_cells, strict=True):
        cells = lines[row_index].split(separator)
        cells[column_index] = new_cell
        lines[row_index] = separator.join(cells)
