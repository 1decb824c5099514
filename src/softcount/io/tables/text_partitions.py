"""Split delimited text into partitions that are read independently.

The dialect is detected once for each file. A first pass over all partitions infers the column
types, so that the partitions concatenate to the table that `read_table` returns.
"""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from softcount.io.encoding import decode_text, detect_encoding
from softcount.io.source import BLOCK_BYTES, Source, decompress_source
from softcount.io.tables.binary_partitions import FrameReader
from softcount.io.tables.column_types import (
    ColumnTypes,
    FileProfile,
    add_profiles,
    infer_column_types,
)
from softcount.io.tables.delimited import ParsedRows, find_margins, resolve_names
from softcount.io.tables.dialect import TableDialect, detect_dialect
from softcount.io.tables.options import TableOptions
from softcount.io.tables.quotes import iter_record_blocks
from softcount.io.tables.read import DOUBLED_CR_NEWLINE, open_delimited


class _ByteRange(NamedTuple):
    """Complete records of a file, and the one-based line and row at which they start."""

    start: int
    stop: int
    first_line: int
    first_row: int


@dataclass(frozen=True)
class TextFile:
    """A delimited file or a worksheet. `encoding` is None if it can only be read as a whole."""

    source: Source
    dialect: TableDialect
    options: TableOptions
    encoding: str | None

    def split_rows(self, partition_bytes: int) -> Iterator[_ByteRange | None]:
        """Yield ranges of about `partition_bytes`, or only None for the whole file."""
        if self.encoding is None:
            yield None
            return
        dialect = self.dialect
        start, line = dialect.data_start, dialect.first_data_line
        separator = dialect.separator if dialect.is_quoted else None
        blocks = iter_record_blocks(
            self.source, start, dialect.data_stop, partition_bytes, separator
        )
        row = line
        for block, quoted_newline_count in blocks:
            if dialect.width == 1 or block.strip(b"\r\n"):
                yield _ByteRange(start, start + len(block), line, row)
            start += len(block)
            line_count = block.count(b"\n")
            if b"\r" in block:
                line_count += block.count(b"\r") - block.count(b"\r\n")
            line, row = line + line_count, row + line_count - quoted_newline_count

    def parse_rows(self, byte_range: _ByteRange | None) -> ParsedRows:
        """Parse one of the ranges from `split_rows`."""
        if byte_range is None or self.encoding is None:
            text, dialect = open_delimited(decompress_source(self.source), self.options)
            return ParsedRows(text, dialect, self.options)
        start, stop, first_line, _ = byte_range
        rows = decode_text(self.source, self.source.read_bytes(stop - start, start), self.encoding)
        excerpt = replace(self.source, content=rows.encode())
        dialect = replace(
            self.dialect, first_data_line=first_line, data_start=0, data_stop=excerpt.size
        )
        return ParsedRows(excerpt, dialect, self.options)

    def read_rows(
        self, byte_range: _ByteRange | None, types: ColumnTypes, margins: set[str]
    ) -> pd.DataFrame:
        """Read one of the ranges from `split_rows`, with the `types` of the whole input."""
        frame = self.parse_rows(byte_range).convert_columns(types, margins)
        if byte_range:
            frame.index += byte_range.first_row - byte_range.first_line
        return frame


def open_text_file(source: Source, options: TableOptions) -> TextFile:
    """Detect the dialect of a file, without loading it if it is text with single-byte newlines."""
    if source.detect_format() is None:
        encoding, head = options.encoding or detect_encoding(source), source.read_bytes(BLOCK_BYTES)
        if _is_ascii_superset(encoding) and DOUBLED_CR_NEWLINE not in head:
            return TextFile(source, detect_dialect(source, options, encoding), options, encoding)
    return TextFile(source, open_delimited(decompress_source(source), options)[1], options, None)


def split_text_files(
    sources: Sequence[Source], partition_bytes: int, options: TableOptions
) -> list[list[FrameReader]]:
    """Return the readers of the partitions of each file."""
    files = [open_text_file(source, options) for source in sources]
    ranges_by_file = [list(file.split_rows(partition_bytes)) for file in files]
    profiles = []
    for file, byte_ranges in zip(files, ranges_by_file, strict=True):
        _, typed_indices = resolve_names(file.source, file.dialect, options)
        is_verbatim = not typed_indices and all(file.dialect.names)
        parts = (file.parse_rows(byte_range).compute_profiles() for byte_range in byte_ranges)
        profiles.append(
            FileProfile(file.source, file.dialect, {} if is_verbatim else add_profiles(parts))
        )
    types_by_file = infer_column_types(profiles, options.decimal)
    return [
        [
            partial(file.read_rows, byte_range, types, find_margins(profile, options))
            for byte_range in byte_ranges
        ]
        for file, byte_ranges, types, profile in zip(
            files, ranges_by_file, types_by_file, profiles, strict=True
        )
    ]


def _is_ascii_superset(encoding: str) -> bool:
    try:
        return codecs.decode(b'\n",', encoding) == '\n",'
    except (LookupError, UnicodeError):
        return False  # Reading the whole file reports an invalid encoding.
