"""Format a frame as delimited text that is safe to open in a spreadsheet or to print."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from softcount.io.output import escape_controls
from softcount.io.tables.cells import MAX_EXACT_INTEGER, is_number

SAFE_BYTES = bytes(set(range(0x20, 0x7F)) - set(b'",;'))
"""The printable ASCII characters that do not require quoting."""

POSSIBLE_FORMULA = re.compile(r"\n(?:'* *[=+@]|[' ]+-|-(?![0-9]+(?:\.[0-9]+)?\n))")
"""In newline-delimited cells, matches the start of a formula but not a simple negative number."""

_CHUNK_CELL_COUNT = 500_000
_UNIQUENESS_SAMPLE_SIZE = 1000
# Text that already has the prefix gets another, so that reading can always remove one.
_FORMULA = re.compile(r"'*\s*[=+\-@].", re.DOTALL)
# Some spreadsheets also split at semicolons and tabs, which could start a formula inside a cell.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_NEEDS_ESCAPING = re.compile(r"""^'*\s*[=+\-@]|[",;\x00-\x1f\x7f-\x9f]""")


def format_frames(frames: Iterable[pd.DataFrame], separator: str) -> Iterator[str]:
    """Yield the header of the first frame, then all rows in chunks. The index is omitted."""
    for frame_index, frame in enumerate(frames):
        if frame_index == 0:
            yield format_header(frame.columns, separator)
        yield from _format_rows(frame, separator)


def format_header(names: Iterable[object], separator: str) -> str:
    """Return the header line for the columns `names`, with its newline."""
    return separator.join(_escape_cell(str(name), separator) for name in names) + "\n"


def format_cells(column: pd.Series, separator: str) -> list[str]:
    """Return the quoted and escaped text of each cell. A missing value is an empty string."""
    if (
        column.dtype == np.float64
        and column.iloc[:_UNIQUENESS_SAMPLE_SIZE].is_unique
        and not column.hasnans
    ):
        return list(map(repr, column.tolist()))
    if isinstance(column.dtype, pd.StringDtype) or pd.api.types.infer_dtype(column) == "string":
        cells = column.to_numpy(object, na_value="").tolist()
        if _are_safe_cells(cells):
            return cells
    elif column.dtype == object:
        column = column.map(str, na_action="ignore")  # Lists and dicts cannot be factorized.
    codes, values = pd.factorize(column)  # Each distinct value is formatted once.
    if column.dtype == np.float64 or column.dtype.kind in "iu":
        texts = list(map(repr, values.tolist()))
    elif column.dtype == np.float32:  # As a float64, 0.1 would print as 0.10000000149011612.
        texts = values.to_numpy(np.float32).astype(str).tolist()
    else:
        texts = [_escape_cell(text, separator) for text in values.astype(str).tolist()]
    return np.array([*texts, ""], dtype=object)[codes].tolist()


def unescape_cell(text: str) -> str:
    """Remove the apostrophe that protects a formula, if `format_cells` would have added it."""
    return text[1:].strip() if text.startswith("'") and _is_formula(text[1:]) else text


def downcast_to_integers(column: pd.Series) -> pd.Series:
    """Convert a float column to nullable integers if that is lossless, so 181.0 prints as 181."""
    if column.dtype.kind != "f":
        return column
    values = column.dropna().to_numpy(dtype=float)
    integer_mask = (values == np.floor(values)) & (np.abs(values) < MAX_EXACT_INTEGER)
    return column.astype("Int64") if integer_mask.all() else column


def _format_rows(frame: pd.DataFrame, separator: str) -> Iterator[str]:
    columns = [downcast_to_integers(column) for _, column in frame.items()]
    empty_line = separator * (len(columns) - 1)
    # Readers skip empty rows at the end of a file, which would shorten a series.
    missing_line = "NA" + empty_line
    chunk_size = _CHUNK_CELL_COUNT // max(len(columns), 1) + 1
    for start in range(0, len(frame), chunk_size):
        rows = slice(start, start + chunk_size)
        cells = [format_cells(column.iloc[rows], separator) for column in columns]
        lines = map(separator.join, zip(*cells, strict=True))
        yield "\n".join([line if line != empty_line else missing_line for line in lines]) + "\n"


def _are_safe_cells(cells: list[str]) -> bool:
    """Check in one pass that `_escape_cell` would change nothing. False negatives are possible."""
    text = "\n".join(["", *cells, ""])
    newline_count = len(cells) + 1
    if not text.isascii() or len(text.encode().translate(None, SAFE_BYTES)) > newline_count:
        return False
    return not POSSIBLE_FORMULA.search(text)


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not is_number(text.lstrip("'"))


def _escape_cell(text: str, separator: str) -> str:
    if not _NEEDS_ESCAPING.search(text) or (separator not in text and is_number(text)):
        return text
    text = escape_controls(text)
    if _is_formula(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
