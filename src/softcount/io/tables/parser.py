"""Parse the data rows of delimited text with pandas, and check the shape of the rows."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from softcount.core.errors import Option
from softcount.core.types import Array
from softcount.io.source import BLOCK_BYTES, Source
from softcount.io.tables.dialect import TableDialect
from softcount.io.tables.records import WHITESPACE, Record, split_records

_MIN_CHUNKED_BYTES = 4 << 20  # pandas parses the chunks of a larger file in parallel.


class RowParser:
    """Accesses the data rows of a file as a frame, as records or as bytes.

    A frame's columns are labelled by their zero-based index, and its rows by their record index,
    counting blank rows.

    Parameters
    ----------
    source : Source
        UTF-8 text without a footer.
    dialect : TableDialect
        Its dialect.
    """

    def __init__(self, source: Source, dialect: TableDialect) -> None:
        self.source = source
        self.dialect = dialect
        self._data_offset = dialect.data_start
        leading_lines = [
            line.decode() for line in source.read_bytes(dialect.data_start).splitlines(True)
        ]
        # pandas reads a path twice as fast as a stream, but must then skip the leading lines
        # itself. It counts them correctly only if they end in LF and have balanced quotes.
        self._uses_path = isinstance(source.content, Path) and all(
            line.endswith("\n") and line.count('"') % 2 == 0 for line in leading_lines
        )
        # It is 25% faster again if it discards a header instead of skipping lines.
        self._discards_header = (
            self._uses_path
            and dialect.separator != WHITESPACE
            and all(dialect.names)
            and [line.count(dialect.separator) for line in leading_lines] == [dialect.width - 1]
        )

    def parse_columns(
        self, numeric_indices: Sequence[int], label_indices: Sequence[int]
    ) -> pd.DataFrame:
        """Parse all columns.

        pandas infers the types of the integer and label columns, which for labels is twice as fast
        as requesting text. The other columns are text, with "" for an empty cell.
        """
        # pandas would truncate a long first row, but rejects any later one.
        for record in islice(self._iter_records(), 1):
            self.check_width(record)
        text_indices = set(range(self.dialect.width)).difference(numeric_indices, label_indices)
        dtypes = dict.fromkeys(text_indices, "str")
        markers = list(self.dialect.number_format.numeric_missing_markers)
        na_values = dict.fromkeys(numeric_indices, markers)
        if self._uses_path and self.source.size >= _MIN_CHUNKED_BYTES:
            # Stating the numeric types prevents chunks with different types.
            numeric_dtypes = {index: self._predict_dtype(index) for index in numeric_indices}
            # A cell of another type or a ragged row is handled below.
            with suppress(ValueError, OverflowError):
                return self._read_csv(dtypes | numeric_dtypes, na_values)
        return self._read_csv(dtypes, na_values, in_chunks=False)

    def parse_text_columns(self, column_indices: list[int]) -> pd.DataFrame:
        """Parse only `column_indices`, as text with "" for an empty cell."""
        return self._read_csv(dict.fromkeys(column_indices, "str"), {}, column_indices)

    def find_line(self, row_index: int) -> int:
        """Return the one-based line on which the record at `row_index` starts."""
        return next(islice(self._iter_records(), row_index, None)).line

    def check_width(self, record: Record) -> None:
        """Raise a DataError if `record` has too many cells, or too few without being blank."""
        expected, actual = self.dialect.width, len(record.cells)
        if actual > expected or (actual < expected and any(record.cells)):
            raise self.source.make_error(
                f"expected {expected} cells, found {actual}. Correct or remove the line. If the "
                "layout was detected incorrectly, set ",
                Option("separator"),
                " or ",
                Option("skip_rows"),
                ".",
                line=record.line,
            )

    def find_blank_rows(self, frame: pd.DataFrame) -> list[int]:
        """Return the rows of `frame` that are blank lines. Raise if another row is short.

        A row of empty cells is a missing observation, and so is a blank line in a single column.
        """
        width = self.dialect.width
        # pandas pads a short row, so a row can be short only if its last cell is missing.
        if width == 1 or not _get_missing_mask(frame[width - 1]).any():
            return []
        if self._count_separators() == (width - 1) * len(frame):
            return []
        cell_counts = self._count_cells()
        if cell_counts is not None and len(cell_counts) == len(frame):
            short_rows = np.flatnonzero(cell_counts != width)
            if all(_get_missing_mask(column).all() for _, column in frame.take(short_rows).items()):
                return list(short_rows)
        blank_rows = []
        for row_index, record in enumerate(self._iter_records()):
            self.check_width(record)
            if len(record.cells) < width:
                blank_rows.append(row_index)
        return blank_rows

    def has_zero_padding(self) -> bool:
        """Return whether the file may contain a cell such as 007, which pandas reads as 7."""
        separator = self.dialect.separator
        return any(
            _has_zero_padding(np.frombuffer(b"".join((b"\n", block, b"\n")), np.uint8), separator)
            for block in self.source.iter_blocks(self._data_offset)
        )

    def has_decimal_mark(self) -> bool:
        """Return whether the decimal mark occurs anywhere in the data rows."""
        mark = self.dialect.number_format.decimal.encode()
        return any(mark in block for block in self.source.iter_blocks(self._data_offset))

    def _predict_dtype(self, column_index: int) -> str:
        cells = self.dialect.get_sample_cells(column_index)
        return "int64" if all(cell.lstrip("+-").isdigit() for cell in cells) else "float64"

    def _read_csv(
        self,
        dtypes: dict[int, str],
        na_values: dict[int, list[str]],
        column_indices: list[int] | None = None,
        in_chunks: bool = True,
    ) -> pd.DataFrame:
        """Parse with `dtypes`. Without `in_chunks`, an inferred type is that of a whole column."""
        dialect, separator = self.dialect, self.dialect.separator
        skips_lines = self._uses_path and not self._discards_header
        # skipinitialspace makes pandas 50% slower, and text cells are stripped later anyway.
        is_padded = f"{separator} ".encode() in self.source.read_bytes(
            self._data_offset + BLOCK_BYTES
        )
        with self.source.open_binary() as stream:
            stream.seek(self._data_offset)
            try:
                return pd.read_csv(
                    self.source.content if self._uses_path else stream,
                    skiprows=dialect.first_data_line - 1 if skips_lines else 0,
                    compression=None,
                    sep=r"\s+" if separator == WHITESPACE else separator,
                    decimal=dialect.number_format.decimal,
                    header=0 if self._discards_header else None,
                    names=range(dialect.width),
                    index_col=False,
                    usecols=column_indices,
                    dtype=dtypes,
                    low_memory=in_chunks,
                    na_values=na_values,
                    keep_default_na=False,
                    skip_blank_lines=False,
                    quoting=csv.QUOTE_MINIMAL if dialect.is_quoted else csv.QUOTE_NONE,
                    skipinitialspace=is_padded,
                )
            except pd.errors.ParserError as error:
                line = None
                for record in self._iter_records():
                    self.check_width(record)
                    line = record.line
                message = "a quotation mark is never closed."
                raise self.source.make_error(message, line=line) from error

    def _count_separators(self) -> int | None:
        if (separator := self.dialect.separator) == WHITESPACE:
            return None
        blocks = self.source.iter_blocks(self._data_offset)
        return sum(
            int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(separator)))
            for block in blocks
        )

    def _count_cells(self) -> Array | None:
        """Count the cells of each record from its delimiters alone, if the separator allows it."""
        if (separator := self.dialect.separator) == WHITESPACE:
            return None
        delimiters = (separator + ('"\n' if self.dialect.is_quoted else "\n")).encode()
        other_bytes = bytes(set(range(256)) - set(delimiters))
        blocks = self.source.iter_blocks(self._data_offset)
        text = b"".join(block.translate(None, other_bytes) for block in blocks)
        unquoted_text = b"".join(text.replace(b'""', b"").split(b'"')[::2])
        if self.source.read_bytes(offset=self.source.size - 1) != b"\n":
            unquoted_text += b"\n"
        newline_indices = np.flatnonzero(np.frombuffer(unquoted_text, np.uint8) == ord("\n"))
        return np.diff(newline_indices, prepend=-1)

    def _iter_records(self) -> Iterator[Record]:
        with self.source.open_text(self._data_offset) as stream:
            dialect = self.dialect
            yield from split_records(
                stream, dialect.separator, dialect.first_data_line, dialect.is_quoted
            )


def _get_missing_mask(column: pd.Series) -> Array:
    missing_mask = column.isna().to_numpy()
    return missing_mask if column.dtype.kind == "f" else missing_mask | (column == "").to_numpy()


def _has_zero_padding(block: Array, separator: str) -> bool:
    """Search `block` for a delimiter, a zero, one or more digits and another delimiter."""
    # Newlines and spaces precede the quotation mark in ASCII.
    delimiter_mask = (block <= ord('"')) | (block == ord(separator))
    start_mask = block[1:-1] == ord("0")
    start_mask &= delimiter_mask[:-2]
    if not start_mask.any():
        return False
    digit_mask = block - np.uint8(ord("0")) < 10
    start_mask &= digit_mask[2:]
    if not start_mask.any():
        return False
    non_digits = np.flatnonzero(~digit_mask)
    ends = non_digits[np.searchsorted(non_digits, np.flatnonzero(start_mask), side="right")]
    return bool(delimiter_mask[ends].any())
