"""Detect the dialect of delimited text from its first lines."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, islice

from softcount.core.errors import Option
from softcount.io.encoding import decode_text
from softcount.io.source import Source
from softcount.io.tables.cells import Notation, NumberFormat, get_notations, split_unit
from softcount.io.tables.csv_text import unescape_cell
from softcount.io.tables.footer import FooterDetector
from softcount.io.tables.header import HeaderDetector
from softcount.io.tables.options import TableOptions
from softcount.io.tables.quotes import detect_quoting
from softcount.io.tables.records import (
    MAX_TITLE_ROWS,
    Record,
    find_quoted_integer_columns,
    split_records,
)
from softcount.io.tables.separator import detect_separator

_SAMPLE_LINE_COUNT = 500
_SAMPLE_CELL_COUNT = 20_000
_DECIMAL_SAMPLE_SIZE = 100
_QUOTING_SAMPLE_SIZE = 20


@dataclass(frozen=True)
class TableDialect:
    """The layout and the notation of a delimited file.

    Attributes
    ----------
    separator : str
        One character. `WHITESPACE` matches any run of spaces and tabs.
    names : list of str
        The name of each column, or "" if the file has none for it.
    sample : list of Record
        The first data rows that are not empty; at least one.
    number_format : NumberFormat
        The markers of missing values, and the most probable decimal mark in `sample`.
    is_quoted : bool
        Whether quotation marks enclose cells. If not, they are ordinary characters.
    first_data_line : int
        The one-based line on which the first data row starts.
    data_start, data_stop : int
        The byte offsets of the data rows, between the header and the footer.
    quoted_names : frozenset of str
        The columns whose integers are quoted, unlike the numbers of other columns.
    """

    separator: str
    names: list[str]
    sample: list[Record]
    number_format: NumberFormat
    is_quoted: bool
    first_data_line: int
    data_start: int
    data_stop: int
    quoted_names: frozenset[str]

    @property
    def width(self) -> int:
        """The number of cells in a row."""
        return len(self.names)

    def get_sample_cells(self, column_index: int) -> list[str]:
        """Return the cells of one column in `sample`."""
        return [cells[column_index] for _, cells in self.sample]


def detect_dialect(source: Source, options: TableOptions, encoding: str = "utf-8") -> TableDialect:
    """Detect the separator, the quoting, the header and the footer, unless `options` sets them.

    Parameters
    ----------
    source : Source
        The complete file.
    options : TableOptions
        The user's options.
    encoding : str, default "utf-8"
        The encoding of `source`, which must be a superset of ASCII.

    Returns
    -------
    TableDialect

    Raises
    ------
    DataError
        If there are no data rows, or a stray quotation mark would merge rows.
    """
    skipped_count = options.skip_rows or 0
    raw_lines = list(islice(source.iter_lines(), skipped_count + _SAMPLE_LINE_COUNT))
    offsets = [0, *accumulate(map(len, raw_lines))]
    lines = [decode_text(source, line, encoding) for line in raw_lines[skipped_count:]]
    number_format = NumberFormat(missing=options.missing)
    separator = options.separator or detect_separator(source, lines, options.decimal, number_format)
    is_quoted = detect_quoting(source, skipped_count, lines, separator, number_format)
    records = list(split_records(lines, separator, skipped_count + 1, is_quoted))
    if len(lines) == _SAMPLE_LINE_COUNT:
        records = records[:-1] or records  # The last record may be truncated inside quotes.
    if not (rows := [record for record in records if any(record.cells)]):
        raise source.make_error("the table is empty.")
    rows = rows[: 2 * MAX_TITLE_ROWS + _SAMPLE_CELL_COUNT // len(rows[-1].cells)]

    header = HeaderDetector(source, rows, number_format)
    first_index = header.find_first_row() if options.skip_rows is None else 0
    if header.is_header(first_index) if options.header is None else options.header:
        has_quoted_name = lines[rows[first_index].line - skipped_count - 1].startswith('"')
        names = list(
            map(unescape_cell, header.extract_names(first_index, separator, has_quoted_name))
        )
        first_index += 1 + header.count_subheader_rows(first_index)
        if first_index == len(rows):
            raise source.make_error(
                "there is a header but no rows. If it is data, set ", Option("header", False), "."
            )
        # A row of empty cells is a missing observation, as is a blank line in a single column.
        first_line = next(
            line
            for line, cells in records
            if line > rows[first_index - 1].line and (any(cells) or len(names) in (1, len(cells)))
        )
    else:
        names, first_line = [""] * header.width, rows[first_index].line

    sample, start = rows[first_index:], offsets[first_line - 1]
    footer = FooterDetector(source, sample, len(names), header.units, number_format)
    stop = footer.find_start(offsets[sample[0].line - 1], separator, is_quoted, encoding)
    sample = sample[: bisect_left(sample, stop, key=lambda record: offsets[record.line - 1])]
    number_format = NumberFormat(
        options.decimal or _guess_decimal_mark(sample, separator), options.missing
    )
    first_lines = (lines[row.line - skipped_count - 1] for row in sample[:_QUOTING_SAMPLE_SIZE])
    quoted_indices = find_quoted_integer_columns(first_lines, separator)
    quoted_names = frozenset(name for index, name in enumerate(names) if index in quoted_indices)
    return TableDialect(
        separator, names, sample, number_format, is_quoted, first_line, start, stop, quoted_names
    )


def _guess_decimal_mark(sample: list[Record], separator: str) -> str:
    """Choose the mark with which to parse. `infer_column_types` verifies it on the whole input."""
    if not any("," in "".join(cells) for _, cells in sample):
        return "."
    marked_cells = (cell for _, cells in sample for cell in cells if "," in cell or "." in cell)
    quantities = islice(filter(None, map(split_unit, marked_cells)), _DECIMAL_SAMPLE_SIZE)
    counts = Counter(notation for quantity in quantities for notation in get_notations(quantity[0]))
    ambiguous_count = counts[Notation.COMMA_OR_THOUSANDS] if separator == ";" else 0
    is_comma = (counts[Notation.COMMA], ambiguous_count) > (counts[Notation.POINT], 0)
    return "," if is_comma else "."
