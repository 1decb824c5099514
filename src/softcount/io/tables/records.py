"""Split delimited text into records as pandas does, and track their line numbers.

The `csv` module is not used, because its limit on the length of a cell is global to the process.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from softcount.io.tables.cells import NumberFormat, split_unit

WHITESPACE = " "
"""The separator that stands for any run of spaces and tabs."""

MAX_TITLE_ROWS = 20
"""The number of title rows that detection allows for when it samples the top of a file."""


class Record(NamedTuple):
    """A row of a file: the one-based line on which it starts, and its stripped cells."""

    line: int
    cells: list[str]


def split_records(
    lines: Iterable[str], separator: str, first_line: int = 1, is_quoted: bool = True
) -> Iterator[Record]:
    """Split `lines` into records, numbered from `first_line`."""
    groups = group_lines(lines, separator) if is_quoted else ([line] for line in lines)
    for group in groups:
        yield Record(first_line, split_cells("".join(group), separator, is_quoted))
        first_line += len(group)


def group_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Yield the lines of each record. There are several if a quoted cell contains a newline."""
    group: list[str] = []
    for line in lines:
        is_open = ends_inside_quotes(line, separator, starts_inside=bool(group))
        group.append(line)
        if not is_open:
            yield group
            group = []
    if group:
        yield group


def ends_inside_quotes(line: str, separator: str, starts_inside: bool) -> bool:
    """Return whether the newline of `line` is part of a quoted cell."""
    if '"' not in line:
        return starts_inside
    return bool(_compile_patterns(separator)[1].fullmatch('"' + line if starts_inside else line))


def split_cells(text: str, separator: str, is_quoted: bool = True) -> list[str]:
    """Return the stripped cells of one record. A blank line has none."""
    text = text.strip(" \t\r\n") if separator == WHITESPACE else text.rstrip("\r\n")
    if not text:
        return []
    if is_quoted and '"' in text:
        matches = _compile_patterns(separator)[0].findall(separator + text)
        return [(quoted.replace('""', '"') + rest).strip() for quoted, rest in matches]
    cells = re.split("[ \t]+", text) if separator == WHITESPACE else text.split(separator)
    return [cell.strip() for cell in cells]


def find_quoted_integer_columns(lines: Iterable[str], separator: str) -> frozenset[int]:
    """Return the indices of the columns that quote integers, if others have unquoted numbers.

    Such a file, as R writes it, uses quotation marks to declare text.
    """
    quoted_indices, unquoted_indices = set(), set()
    for line in lines:
        if '"' not in line:
            continue
        cells = _compile_patterns(separator)[0].findall(separator + line.strip("\r\n"))
        for index, (quoted, rest) in enumerate(cells):
            if quoted.isdigit():
                quoted_indices.add(index)
            elif not quoted and split_unit(rest):
                unquoted_indices.add(index)
    return frozenset(quoted_indices - unquoted_indices if unquoted_indices else ())


@cache
def _compile_patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the patterns of a separator with its cell, and of a line with an unclosed cell."""
    characters = " \t" if separator == WHITESPACE else re.escape(separator)
    padding = "[ \t]*+" if separator == WHITESPACE else " *+"
    opening, rest = '"((?:[^"]++|"")*+)', f"([^{characters}]*+)"
    closed_cell = f'{padding}(?:{opening}"|(?!")){rest}'
    return (
        re.compile(f'[{characters}]{padding}(?:{opening}"?)?{rest}'),
        re.compile(f"(?:{closed_cell}[{characters}])*+{padding}{opening}"),
    )


def find_modal_width(records: Sequence[Record]) -> tuple[int, int]:
    """Return the most frequent cell count (the largest on a tie) and its number of records."""
    width_counts = Counter(len(record.cells) for record in records)
    return max(width_counts.items(), key=lambda item: item[::-1], default=(1, 0))


def find_numeric_columns(
    records: Sequence[Record], width: int, number_format: NumberFormat
) -> dict[int, str]:
    """Return the unit of each column that has numbers, and no more words than numbers, by index.

    Only records of `width` cells count, from the second half of `records`, which has no titles.
    """
    rows = [record.cells for record in records if len(record.cells) == width]
    unit_by_index = {}
    for index, cells in enumerate(zip(*rows[len(rows) // 2 :][:MAX_TITLE_ROWS], strict=True)):
        units = Counter(quantity[1] for quantity in map(split_unit, cells) if quantity)
        present_count = sum(cell not in number_format.numeric_missing_markers for cell in cells)
        for unit, count in units.most_common(1):
            if 2 * count >= present_count:
                unit_by_index[index] = unit
    return unit_by_index
