"""Summarize and convert one column that was parsed as text."""

from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from softcount.core.errors import Message, Option
from softcount.io.tables.cells import (
    AMBIGUOUS_NOTATIONS,
    Notation,
    NumberFormat,
    get_notations,
    parse_number,
    split_unit,
)
from softcount.io.tables.column_types import ColumnProfile, ColumnType
from softcount.io.tables.csv_text import unescape_cell

_SAMPLE_CELL_COUNT = 2000
_SAMPLE_RUN_COUNT = 10
_MAX_QUOTED_LENGTH = 40


class InvalidCellError(ValueError):
    """A cell that does not have its column's type. The reader converts `row_index` to a line."""

    def __init__(self, row_index: int, message: Message) -> None:
        super().__init__(row_index, message)
        self.row_index = row_index
        self.message = message


class TextColumn:
    """The cells of a column. Unless most are distinct, each distinct cell is examined once.

    Parameters
    ----------
    name : str
        The name of the column, for messages.
    cells : pandas.Series of str
        The parsed cells. An empty cell is "" or NaN.
    """

    def __init__(self, name: str, cells: pd.Series, number_format: NumberFormat) -> None:
        self._name = name
        self._cells = cells
        self._number_format = number_format

    def count_cells(self) -> dict[str, int]:
        """Return the cached count of each distinct cell, or nothing if most cells are distinct."""
        return {} if self._is_mostly_distinct else self._cell_counts

    def compute_profile(self) -> ColumnProfile:
        """Return the evidence for the type of the column."""
        if self._is_mostly_distinct:
            # A sample proves that a long column holds identifiers, dates or free text.
            cell_counts = ((cell.strip(), 1) for cell in self._sample)
            profile = ColumnProfile.from_cells(cell_counts, self._number_format)
            if not profile.unit_counts or Notation.CODE in profile.notations:
                profile.word_count = len(self._cells)
                return profile
        cell_counts = ((cell.strip(), count) for cell, count in self._cell_counts.items())
        return ColumnProfile.from_cells(cell_counts, self._number_format)

    def convert_cells(self, column_type: ColumnType) -> pd.Series:
        """Return the column as numbers or as stripped text, with NaN for missing values.

        Raises
        ------
        InvalidCellError
            If `column_type` is numeric, and a cell is not a number or is ambiguous.
        """
        if column_type.dtype == "str":
            return self._convert_text(column_type.markers)
        codes, values = pd.factorize(self._cells.fillna(""))
        numbers = np.full(len(values), np.nan)
        for code, cell in enumerate(values.str.strip().tolist()):
            if cell not in column_type.markers:
                if (number := _parse_quantity(cell, column_type)) is None:
                    row_index = self._cells.index[np.argmax(codes == code)]
                    raise InvalidCellError(
                        row_index, self._describe_invalid_cell(cell, column_type)
                    )
                numbers[code] = number
        return pd.Series(numbers.astype(column_type.dtype)[codes], index=self._cells.index)

    def _convert_text(self, markers: frozenset[str]) -> pd.Series:
        cells = self._cells
        values = None if self._is_mostly_distinct else self._cell_counts.keys()
        if values is None or any(cell != cell.strip() or cell[:1] == "'" for cell in values):
            cells = cells.str.strip()
            if (escaped_mask := cells.str.startswith("'", na=False)).any():
                cells[escaped_mask] = cells[escaped_mask].map(unescape_cell)
        elif not (markers := markers.intersection(values)):
            return cells
        missing_mask = cells.isin(markers)
        return cells.mask(missing_mask) if missing_mask.any() else cells

    @cached_property
    def _sample(self) -> list[str]:
        """The distinct cells of evenly spaced runs of rows. Slices are cheaper than `take`."""
        run_length = _SAMPLE_CELL_COUNT // _SAMPLE_RUN_COUNT
        starts = range(0, len(self._cells), max(run_length, len(self._cells) // _SAMPLE_RUN_COUNT))
        runs = (
            self._cells.array[start : start + run_length].to_numpy(object, na_value="")
            for start in starts
        )
        return list(dict.fromkeys(chain.from_iterable(runs)))

    @property
    def _is_mostly_distinct(self) -> bool:
        return len(self._cells) > _SAMPLE_CELL_COUNT and len(self._sample) > _SAMPLE_CELL_COUNT / 4

    @cached_property
    def _cell_counts(self) -> dict[str, int]:
        """The count of each distinct cell. Of the words in the sample, only the sum is exact."""
        # Matching known words is three times as fast as counting each.
        is_word = self._number_format.is_word
        words = [
            cell for cell in self._sample if is_word(cell.strip()) and not split_unit(cell.strip())
        ]
        other_cells = self._cells.array[~self._cells.array.isin(words)]
        counts = pd.Series(other_cells).fillna("").value_counts(sort=False)
        word_counts = dict.fromkeys(words, 0) | dict.fromkeys(
            words[:1], len(self._cells) - len(other_cells)
        )
        return word_counts | dict(zip(counts.index.tolist(), counts.tolist(), strict=True))

    def _describe_invalid_cell(self, cell: str, column_type: ColumnType) -> Message:
        quoted_cell = repr(cell[:_MAX_QUOTED_LENGTH])
        quantity = split_unit(cell)
        if column_type.decimal is None and quantity and quantity[1] == column_type.unit:
            return Message(
                f"{quoted_cell} could be a decimal or a number of thousands. Set ",
                Option("decimal", ","),
                " or ",
                Option("decimal", "."),
                ".",
            )
        unit = f" in the unit {column_type.unit!r}" if column_type.unit else ""
        return Message(
            f"column {self._name!r} is numeric, but {quoted_cell} is not a number{unit} "
            f"(the decimal mark is {column_type.decimal or '.'!r}). Correct it, list it in ",
            Option("missing"),
            ", or list the column in ",
            Option("text_columns"),
            ".",
        )


def _parse_quantity(cell: str, column_type: ColumnType) -> float | None:
    number, unit = (split_unit(cell) if column_type.unit else (cell, "")) or ("", "")
    value = parse_number(number, column_type.decimal or ".")
    if value is None or unit != column_type.unit:
        return None
    is_ambiguous = column_type.decimal is None and any(
        notation in AMBIGUOUS_NOTATIONS.values() for notation in get_notations(number)
    )
    return None if is_ambiguous else value
