"""Detect the title rows and the header of a table, and extract the column names."""

import re
from itertools import accumulate, pairwise, takewhile

from softcount.core.errors import Option
from softcount.io.source import Source
from softcount.io.tables.cells import KNOWN_UNIT, NumberFormat, split_unit
from softcount.io.tables.numeric_names import are_numeric_names
from softcount.io.tables.records import WHITESPACE, Record, find_modal_width, find_numeric_columns

_MAX_SUBHEADER_ROW_COUNT = 3
# A horizontal rule, or the unit of a dimensionless column.
_DASHES = re.compile(":?[-=\N{EN DASH}\N{EM DASH}]+:?")
_UNIT = re.compile(rf"\(.*\)|\[.*\]|{KNOWN_UNIT.pattern}|s|(second|day|year|count|percent)s?")


class HeaderDetector:
    """Classifies the first rows of a table by comparing them with its numeric columns.

    Parameters
    ----------
    source : Source
        The file, for messages.
    records : list of Record
        Its first non-blank rows.
    number_format : NumberFormat
        Identifies missing values.

    Attributes
    ----------
    width : int
        The most frequent number of cells in a row.
    units : dict of int to str
        The unit of each numeric column, or "", by index.
    """

    def __init__(self, source: Source, records: list[Record], number_format: NumberFormat) -> None:
        self.width, _ = find_modal_width(records)
        self._source = source
        self._records = records
        self._number_format = number_format
        self.units = find_numeric_columns(records, self.width, number_format)

    def find_first_row(self) -> int:
        """Return the index of the first record after the titles. Warn if a title could be data."""
        title_count = self._count_title_rows()
        for (line, cells), next_record in pairwise(self._records[: title_count + 1]):
            is_isolated = next_record.line > line + 1 and not any(cells[1:])
            is_comment = cells[0].startswith(("#", "sep="))
            if len(cells) == self.width > 1 and not is_isolated and not is_comment:
                self._source.issue_warning(
                    f"line {line} is skipped as a title. If it is not a title, set ",
                    Option("skip_rows"),
                    ".",
                )
                break
        return title_count

    def is_header(self, row_index: int) -> bool:
        """Return whether the record at `row_index`, the first of the table, contains names."""
        line, first_row = self._records[row_index]
        later_rows = [record.cells for record in self._records[row_index + 1 :]]
        if not self.units:
            # A name does not recur as a value of its column.
            return not all(self._is_repeated(index, cell) for index, cell in enumerate(first_row))
        if not self._is_data_row(first_row) or self.count_subheader_rows(row_index):
            return True
        if are_numeric_names(first_row, later_rows, list(self.units)):
            self._source.issue_warning(
                f"line {line} is read as names. If it is data, set ", Option("header", False), "."
            )
            return True
        return False

    def count_subheader_rows(self, row_index: int) -> int:
        """Count the rows of units, rules or further names below the header at `row_index`."""
        rows = self._records[row_index + 1 : -1][:_MAX_SUBHEADER_ROW_COUNT]
        return len(list(takewhile(lambda record: self._is_subheader(record.cells), rows)))

    def extract_names(self, row_index: int, separator: str, is_quoted: bool) -> list[str]:
        """Return the names of the header at `row_index`, with "" for an unnamed column.

        `is_quoted` says whether the header line starts with a quotation mark, as R writes it.
        """
        records, width = self._records[row_index:], self.width
        names = records[0].cells
        if separator == WHITESPACE and names[0] == "#" and len(names) > width:
            names = names[1:]
        names = [names[0].removeprefix("# "), *names[1:]]  # numpy.savetxt writes this prefix.
        if len(names) < width and not any(any(cells[len(names) :]) for _, cells in records):
            names += [""] * (width - len(names))  # The rows have a trailing separator.
        elif len(names) == width - 1 and (
            separator in (WHITESPACE, "\t") or _has_row_names(records[1:], is_quoted)
        ):
            names = ["", *names]  # R's write.table does not name the column of row names.
        elif not any(names[width:]):
            names = names[:width]
        return self._merge_header_rows(row_index, names)

    def _merge_header_rows(self, row_index: int, names: list[str]) -> list[str]:
        """Complete empty or repeated `names` from the header rows above and below them."""
        below = self._records[row_index + 1 :][: self.count_subheader_rows(row_index)]
        rows_above, rows_below = (
            [
                cells
                for _, cells in records
                if len(cells) == len(names) and any(cells[1:]) and not _is_rule(cells)
            ]
            for records in (self._records[:row_index][-1:], below[:1])
        )
        for row in rows_above:
            names = [name or cell for name, cell in zip(names, row, strict=True)]
        has_repeats = len(set(names) - {""}) < sum(map(bool, names))
        has_empty_names = any(
            row[index] and not names[index] for row in rows_below for index in self.units
        )
        if not (has_repeats or has_empty_names):
            return names
        rows: list[list[str]] = [*rows_above, names, *rows_below]
        # A banner is written once, above the first of its columns.
        spans = [list(accumulate(row, _extend_banner)) for row in rows[:-1]]
        columns = zip(*spans, rows[-1], strict=True)
        return [" ".join(dict.fromkeys(filter(None, cells))) for cells in columns]

    def _is_subheader(self, cells: list[str]) -> bool:
        if len(cells) == 1 < self.width or _is_rule(cells):
            return _is_rule(cells) and (self.width > 1 or len(cells[0]) > 2)
        filled_cells = {
            index: cells[index] for index in self.units if any(cells[index : index + 1])
        }
        words = [
            cell
            for index, cell in filled_cells.items()
            if self._is_word(index, cell) and not self._is_repeated(index, cell)
        ]
        if any(self._is_number(*item) for item in filled_cells.items()):
            return False
        return len(words) > 1 or any(map(_UNIT.fullmatch, words))

    def _count_title_rows(self) -> int:
        """Count the records above the header, or above the data if there is no header."""
        records = self._records
        is_single_column = self.width == 1 or not any(any(cells[1:]) for _, cells in records)
        text_rows = list(takewhile(lambda record: not self._is_data_row(record.cells), records))
        if not self.units or len(text_rows) == len(records):
            # Without numeric columns, a title is a single cell above wider rows.
            titles = takewhile(lambda record: self._is_single_cell(record.cells), records[:-1])
            return 0 if is_single_column else len(list(titles))
        candidate_indices = [
            index
            for index, (_, cells) in enumerate(text_rows)
            if is_single_column or any(cells[1:])
        ]
        return max(candidate_indices, key=self._get_header_rank, default=len(text_rows))

    def _get_header_rank(self, row_index: int) -> tuple[int, ...]:
        """Return a sort key that is highest for the most probable header."""
        line, cells = self._records[row_index]
        is_comment = cells[0].startswith("#") and cells[0] != "#"
        preceding_blank_lines = line - row_index
        name_counts = len(set(cells) - {""}), sum(map(bool, cells))
        return len(cells) == self.width, not is_comment, *name_counts, preceding_blank_lines

    def _is_single_cell(self, cells: list[str]) -> bool:
        return not any(cells[1:]) or (self.width > 2 and sum(map(bool, cells)) == 1)

    def _is_data_row(self, cells: list[str]) -> bool:
        """Return whether the numeric columns hold values. A recurring word among them is one."""
        items = [(index, cells[index]) for index in self.units if any(cells[index : index + 1])]
        words = [item for item in items if self._is_word(*item)]
        if words and not any(self._is_number(*item) for item in items):
            return False
        return bool(items) and all(self._is_repeated(*item) for item in words)

    def _is_number(self, index: int, cell: str) -> bool:
        """Return whether `cell` is a number with the unit of the numeric column `index`."""
        quantity = split_unit(cell)
        return quantity is not None and quantity[1] in (self.units[index], "")

    def _is_word(self, index: int, cell: str) -> bool:
        return self._number_format.is_word(cell) and not self._is_number(index, cell)

    def _is_repeated(self, index: int, cell: str) -> bool:
        return sum(cells[index : index + 1] == [cell] for _, cells in self._records) > 1


def _extend_banner(left_cell: str, cell: str) -> str:
    return cell or left_cell


def _is_rule(cells: list[str]) -> bool:
    return all(map(_DASHES.fullmatch, filter(None, cells)))


def _has_row_names(rows: list[Record], is_quoted: bool) -> bool:
    """Distinguish R's row names from a column whose name was forgotten, or a decimal comma."""
    cells = [record.cells[0] for record in rows]
    are_row_numbers = len(cells) > 2 and cells == [str(row + 1) for row in range(len(cells))]
    are_labels = is_quoted or are_row_numbers or not any(map(split_unit, cells))
    return are_labels and len(set(cells)) == len(cells)
