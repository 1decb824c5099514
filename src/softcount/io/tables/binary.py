"""Tables in spreadsheets and NumPy arrays."""

import csv
import io
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.io.formats import require_extra
from softcount.io.source import Source
from softcount.io.tables.cells import MAX_EXACT_INTEGER
from softcount.io.tables.names import make_default_names

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

NUMPY_TABLE_DESCRIPTION = "a NumPy table"
_MAX_COVER_ROW_COUNT = 15


def convert_sheet_to_csv(source: Source, sheet: str | int | None, decimal: str | None) -> Source:
    """Convert a worksheet to CSV, so that the rules for delimited text also apply to it.

    If `sheet` is None, the first visible worksheet with a table is used. Numeric cells are written
    with the mark `decimal`, which the user set for the numbers that are stored as text.
    """
    require_extra("excel")
    from python_calamine import (
        MergedCellsNotSupported,
        SheetTypeEnum,
        SheetVisibleEnum,
        load_workbook,
    )

    rows: list[list[object]] = []
    with source.translate_errors("a spreadsheet"), source.open_binary() as stream:
        workbook = load_workbook(stream)
        sheets = [item for item in workbook.sheets_metadata if item.typ == SheetTypeEnum.WorkSheet]
        names = [item.name for item in sheets]
        if sheet is None:
            candidates = [item.name for item in sheets if item.visible == SheetVisibleEnum.Visible]
        elif sheet in (*names, *range(len(names))):
            candidates = [sheet if isinstance(sheet, str) else names[sheet]]
        else:
            raise source.make_error(f"there is no sheet {sheet!r}. The sheets are {names}.")
        for name in candidates:
            try:
                cells = workbook.get_sheet_by_name(name, load_merged_cells=True)
            except MergedCellsNotSupported:  # OpenDocument.
                cells = workbook.get_sheet_by_name(name, load_merged_cells=False)
            sheet_rows = _read_sheet(cells)
            if _has_table(sheet_rows):
                rows = sheet_rows
                break
            rows = rows or sheet_rows
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [_format_sheet_cell(cell, decimal or ".") for cell in row] for row in rows
    )
    return replace(source, content=text.getvalue().encode())


def _read_sheet(sheet: "CalamineSheet") -> list[list[object]]:
    """Return the cells. A merged cell has its value in each of its rows."""
    rows: list[list[object]] = list(map(list, sheet.to_python(skip_empty_area=False)))
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if top < len(rows) and left < len(rows[top]):
            value = rows[top][left]
            # Text that is merged across columns is a title or a banner, and is not repeated.
            if isinstance(value, str) and right > left:
                continue
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [value] * len(row[left : right + 1])
    return rows


def _has_table(rows: list[list[object]]) -> bool:
    """Distinguish a table from a cover sheet, which has a few rows of text."""
    numeric_row_count = sum(
        any(isinstance(cell, float | int) for cell in row) for row in rows[:_MAX_COVER_ROW_COUNT]
    )
    wide_row_count = sum(sum(cell != "" for cell in row) > 1 for row in rows[:_MAX_COVER_ROW_COUNT])
    return len(rows) > _MAX_COVER_ROW_COUNT or numeric_row_count > 1 or wide_row_count > 2


def _format_sheet_cell(cell: object, decimal: str) -> str:
    if not isinstance(cell, float):
        return str(cell)
    is_integer = cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER
    return str(int(cell)) if is_integer else repr(cell).replace(".", decimal)


def read_numpy(source: Source) -> pd.DataFrame:
    """Read a 1-D or 2-D ``.npy`` array, with rows numbered from 1. Pickled data are rejected."""
    with source.translate_errors(NUMPY_TABLE_DESCRIPTION), source.open_binary() as stream:
        return convert_array_to_frame(np.load(stream, allow_pickle=False))


def convert_array_to_frame(array: Array, row_offset: int = 0) -> pd.DataFrame:
    """Wrap `array` in a frame with native byte order and rows numbered from `row_offset` + 1."""
    frame = pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False), copy=False)
    if array.dtype.names is None:
        frame.columns = make_default_names(frame.shape[1])
    frame.index += row_offset + 1
    return frame
