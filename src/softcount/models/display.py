"""Tables and paragraphs for a terminal or an HTML page. User-supplied text is always escaped."""

import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from rich.cells import cell_len

from softcount.core.formatting import choose_decimal_count, escape_and_truncate, format_cell

Decimals: TypeAlias = int | Sequence[int | None] | None

LINE_WIDTH = 100
_MAX_ROWS = 64
_MAX_COLUMNS = 48
_MAX_NAME_LENGTH = 44
_MAX_ERROR_DECIMALS = 8
_NUMERIC_TYPES = ("floating", "integer", "mixed-integer-float")


class TextTable:
    """The formatted cells of a DataFrame, with the header first and the index in the first columns.

    Parameters
    ----------
    frame : DataFrame
        Only its first 64 rows and 48 columns are displayed.
    decimals : int or sequence of int, optional
        The decimal count of all columns, or of each. By default, the numbers of a row have the
        same count, because a row holds one quantity. None for a column gives each of its numbers
        four significant digits.
    errors : DataFrame, optional
        Standard errors in the shape of `frame`, NaN where there is none.
    """

    def __init__(
        self, frame: pd.DataFrame, decimals: Decimals = None, errors: pd.DataFrame | None = None
    ) -> None:
        self.is_truncated = len(frame) > _MAX_ROWS or frame.shape[1] > _MAX_COLUMNS
        frame = frame.iloc[:_MAX_ROWS, :_MAX_COLUMNS]
        self._n_index_columns = frame.index.nlevels
        self._is_text = [True] * self._n_index_columns
        self._is_text += [infer_dtype(column) not in _NUMERIC_TYPES for _, column in frame.items()]
        index_names = ["" if name is None else name for name in frame.index.names]
        self._rows = [_format_names([*index_names, *frame.columns])]
        all_floats, previous_key = all(dtype.kind == "f" for dtype in frame.dtypes), None
        for key, *values in frame.itertuples(name=None):
            index_cells = _format_names(key if self._n_index_columns > 1 else [key])
            if self._n_index_columns > 1:
                index_cells[0] = "" if key[0] == previous_key else index_cells[0]
                previous_key = key[0]
            values = [None if value is pd.NA else value for value in values]
            counts = decimals
            if counts is None and all_floats:
                counts = choose_decimal_count(np.array(values, dtype=np.float64))
            cell_counts = counts if isinstance(counts, Sequence) else [counts] * len(values)
            self._rows.append(index_cells + list(map(format_cell, values, cell_counts)))
        self.has_errors = False
        for position in range(frame.shape[1]):
            column = self._n_index_columns + position
            if self._is_text[column]:
                continue
            cells = [row[column] for row in self._rows[1:]]
            aligned = align_decimal_points(cells)
            if errors is not None and errors.iloc[: len(cells), position].notna().any():
                suffixes = list(map(_format_error, errors.iloc[:, position], cells))
                width, self.has_errors = max(map(len, suffixes)), True
                aligned = [f"{a} {b:{width}}" for a, b in zip(aligned, suffixes, strict=True)]
            for row, text in zip(self._rows[1:], aligned, strict=True):
                row[column] = text

    def iter_lines(self) -> Iterator[str]:
        """Yield aligned lines. Columns beyond `LINE_WIDTH` continue in further blocks."""
        for block_index, columns in enumerate(self._split_columns()):
            if block_index:
                yield ""
            rows = [[row[column] for column in columns] for row in self._rows]
            for line in align_columns(rows, [self._is_text[column] for column in columns]):
                yield f"  {line}".rstrip()

    def _split_columns(self) -> Iterator[list[int]]:
        widths = [max(map(cell_len, cells)) + 2 for cells in zip(*self._rows, strict=True)]
        block = list(range(self._n_index_columns + 1))
        for column in range(self._n_index_columns + 1, len(widths)):
            if sum(widths[index] for index in (*block, column)) > LINE_WIDTH:
                yield block
                block = block[: self._n_index_columns]
            block.append(column)
        yield block

    def to_html(self) -> str:
        """Return a `<table>` element for each block of columns."""
        tables = []
        for columns in self._split_columns():
            header, *rows = (
                self._format_html_row(row, columns, is_header=not index)
                for index, row in enumerate(self._rows)
            )
            tables.append(f"<table><thead>{header}</thead><tbody>{''.join(rows)}</tbody></table>")
        return "".join(tables)

    def _format_html_row(self, row: Sequence[str], columns: list[int], is_header: bool) -> str:
        cells = []
        for column in columns:
            tag = "th" if is_header or column < self._n_index_columns else "td"
            alignment = "left" if self._is_text[column] else "right"
            cells.append(f'<{tag} style="text-align:{alignment}">{escape(row[column])}</{tag}>')
        start_tag = "<tr>" if is_header or row[0] else '<tr class="continued">'
        return f"{start_tag}{''.join(cells)}</tr>"


def align_decimal_points(cells: Sequence[str]) -> list[str]:
    """Pad numbers on the right, so that their decimal points align when they are right-aligned."""
    lengths = [len(cell) - len(cell.partition(".")[0]) for cell in cells]
    width = max(lengths, default=0)
    return [cell + " " * (width - length) for cell, length in zip(cells, lengths, strict=True)]


def _format_error(error: float, estimate: str) -> str:
    """Format `error` in parentheses, with the decimals of `estimate` or one significant digit."""
    if not error > 0:
        return ""
    decimal_count = max(len(estimate.partition(".")[2]), -int(np.floor(np.log10(error))))
    is_scientific = "e" in estimate or decimal_count > _MAX_ERROR_DECIMALS
    return f"({error:.1e})" if is_scientific else f"({format_cell(error, decimal_count)})"


def _format_names(names: Sequence[object]) -> list[str]:
    return [escape_and_truncate(name, _MAX_NAME_LENGTH) for name in names]


def align_columns(rows: Sequence[Sequence[str]], is_text: Sequence[bool]) -> list[str]:
    """Return one line for each row, with text columns left-aligned and the others right-aligned."""
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]

    def pad_cell(text: str, width: int, is_left_aligned: bool) -> str:
        padding = " " * (width - cell_len(text))
        return text + padding if is_left_aligned else padding + text

    return ["  ".join(map(pad_cell, row, widths, is_text)).rstrip() for row in rows]


def wrap_paragraph(text: str, prefix: str = "  ") -> list[str]:
    """Wrap `text` to `LINE_WIDTH`, with `prefix` on the first line and a matching indent below."""
    return textwrap.wrap(
        escape_and_truncate(text),
        LINE_WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
    )
