"""Read a table into memory."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from softcount.io.encoding import convert_to_utf8
from softcount.io.formats import TYPED_TABLE_FORMATS, BinaryFormat
from softcount.io.source import BLOCK_BYTES, Source, SourceLike, open_source
from softcount.io.tables.binary import convert_sheet_to_csv, read_numpy
from softcount.io.tables.delimited import read_delimited
from softcount.io.tables.dialect import TableDialect, detect_dialect
from softcount.io.tables.options import TableOptions
from softcount.io.tables.parquet import find_partition_keys, read_parquet
from softcount.io.tables.vcf import read_vcf_table

DOUBLED_CR_NEWLINE = b"\r\r\n"
"""The newline of a CSV file that was written in text mode on Windows."""


def read_table(
    source: SourceLike,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    text_columns: Iterable[str] = (),
    missing: Iterable[str] | None = None,
    interpret: Iterable[str] | None = None,
    row_numbers: bool = False,
) -> pd.DataFrame:
    """Read delimited text, a spreadsheet, Parquet, VCF or a ``.npy`` array, optionally compressed.

    The format and the dialect are detected from the content; the options resolve ambiguous files.
    Parquet, VCF and ``.npy`` files store their types, so only `row_numbers` applies to them.

    Parameters
    ----------
    source : str, path-like or file object
        The input. ``"-"`` selects standard input, and a directory is a Parquet dataset.
    separator : str, optional
        One ASCII character. ``" "`` matches any run of spaces and tabs.
    decimal : {".", ","}, optional
        The decimal mark. The other character can separate thousands.
    header : bool, optional
        Whether the first row contains column names. Unnamed columns are named x1, x2, ...
    skip_rows : int, optional
        The number of lines above the table.
    encoding : str, optional
        A codec that `bytes.decode` accepts. By default it is detected.
    sheet : str or int, optional
        The name or zero-based index of a worksheet. The default is the first visible one
        with a table.
    text_columns : iterable of str, default ()
        Columns to read as text. Only an empty cell is missing in these columns.
    missing : iterable of str, optional
        Markers of a missing value, which replace the defaults. An empty cell is always missing.
    interpret : iterable of str, optional
        The only columns to validate and convert; the others are read like `text_columns`.
        A column whose name differs from one of these only in case is renamed to it.
    row_numbers : bool, default False
        Index the rows by their row numbers in a spreadsheet, so that a model's messages refer to
        locations in the file. Parquet and ``.npy`` rows are numbered from 1.

    Returns
    -------
    pandas.DataFrame
        Numeric and text columns, with NaN for missing values.

    Raises
    ------
    DataError
        If the file is empty, ragged or ambiguous, or a numeric column contains a word.
    ImportError
        If the format requires an extra that is not installed.

    Warns
    -----
    FitWarning
        If the file has two interpretations and the more probable one is used.
    """
    options = TableOptions(
        separator=separator,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
        encoding=encoding,
        sheet=sheet,
        text_columns=text_columns,
        missing=missing,
        interpret=interpret,
    )
    frame = read_numbered_table(source, options)
    if not row_numbers:
        frame.index = pd.RangeIndex(len(frame))
    return frame


def read_numbered_table(source: SourceLike, options: TableOptions) -> pd.DataFrame:
    """Read a table in any format, indexed by the one-based row numbers of the file."""
    return read_numbered_tables([open_source(source)], options)[0]


def read_numbered_tables(sources: Sequence[Source], options: TableOptions) -> list[pd.DataFrame]:
    """Read files that together form one table, so that a column has the same type in each."""
    formats = [source.detect_format() for source in sources]
    text_files = [
        open_delimited(source, options)
        for source, format in zip(sources, formats, strict=True)
        if format not in TYPED_TABLE_FORMATS
    ]
    text_frames = iter(read_delimited(text_files, options))
    partition_keys = find_partition_keys(sources)
    return [
        read_parquet(source, keys)
        if format is BinaryFormat.PARQUET
        else read_numpy(source)
        if format is BinaryFormat.NUMPY
        else read_vcf_table(source)
        if format is BinaryFormat.VCF
        else next(text_frames)
        for source, format, keys in zip(sources, formats, partition_keys, strict=True)
    ]


def open_delimited(source: Source, options: TableOptions) -> tuple[Source, TableDialect]:
    """Convert text or a worksheet to UTF-8 text without a footer, and detect its dialect."""
    if source.detect_format() is BinaryFormat.SPREADSHEET:
        text = convert_sheet_to_csv(source, options.sheet, options.decimal)
        options = replace(options, separator=",")
    else:
        text = _normalize_newlines(convert_to_utf8(source, options.encoding))
    dialect = detect_dialect(text, options)
    # pandas reads a path faster than a copy, and the parser itself skips blank lines.
    footer = text.read_bytes(offset=dialect.data_stop)
    if footer.strip(b"\r\n") or (footer and dialect.width == 1):
        text = replace(text, content=text.read_bytes(dialect.data_stop))
    return text, dialect


def _normalize_newlines(source: Source) -> Source:
    if DOUBLED_CR_NEWLINE not in source.read_bytes(BLOCK_BYTES):
        return source
    return replace(source, content=source.read_bytes().replace(DOUBLED_CR_NEWLINE, b"\n"))
