"""Distinguish quoted cells that span lines from stray quotation marks, which would merge rows."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from softcount.io.source import Source
from softcount.io.tables.cells import NumberFormat, split_unit
from softcount.io.tables.records import (
    ends_inside_quotes,
    find_modal_width,
    find_numeric_columns,
    group_lines,
    split_cells,
    split_records,
)

_BYTE_ENCODING = "latin-1"  # Decodes any byte, and preserves the ASCII delimiters.


def detect_quoting(
    source: Source, skipped_count: int, head: list[str], separator: str, number_format: NumberFormat
) -> bool:
    """Return whether quotation marks enclose cells, from all lines after the first `skipped_count`.

    A mark is stray if each line that it would merge is a complete row, like those in `head`.
    Tab-separated text and lists of words often have no quoting, and are then read literally.

    Raises
    ------
    DataError
        If another kind of file has a stray mark.
    """
    if not any(map(_has_unpaired_quote, source.iter_blocks())):
        return True
    records = [record for record in split_records(head, separator) if record.cells]
    width, _ = find_modal_width(records)
    numeric_indices = find_numeric_columns(records, width, number_format)

    def is_row(line: str) -> bool:
        cells = split_cells(line, separator, is_quoted=False)
        if len(cells) != width:
            return not cells
        numeric_cells = (cells[index].strip('"') for index in numeric_indices)
        return all(split_unit(cell) or not number_format.is_word(cell) for cell in numeric_cells)

    def has_lone_quote(line: str) -> bool:
        return '"' in split_cells(line, separator, is_quoted=False)

    lines = (
        line.decode(errors="replace") for line in islice(source.iter_lines(), skipped_count, None)
    )
    line_number = skipped_count + 1
    for group in group_lines(lines, separator):
        if len(group) > 1 and all(map(is_row, group)):
            # Two lines of text alone are more probably one cell, such as an address.
            is_table = width > 1 and (numeric_indices or separator == "\t" or len(group) > 2)
            if is_table or (has_lone_quote(group[0]) and has_lone_quote(group[-1])):
                if separator == "\t" or width == 1:
                    return False
                raise source.make_error(
                    f"a quotation mark merges {len(group)} rows into one cell. Remove it, close "
                    "it, or replace a ditto mark with its value.",
                    line=line_number,
                )
        line_number += len(group)
    return True


def iter_record_blocks(
    source: Source, start: int, stop: int, block_bytes: int, separator: str | None
) -> Iterator[tuple[bytes, int]]:
    """Yield blocks of about `block_bytes` between two offsets, with their quoted newline counts.

    No block ends inside quotes. `separator` is None if the file has no quoting.
    """
    with source.open_binary() as stream:
        stream.seek(start)
        while (remaining_bytes := stop - stream.tell()) > 0:
            parts = [stream.read(block_bytes) + stream.readline()]
            is_open, quoted_newline_count = False, 0
            if separator and _has_unpaired_quote(parts[0]):
                for part in parts:  # The list grows until the last cell is closed.
                    for line in part.splitlines():
                        is_open = ends_inside_quotes(
                            line.decode(_BYTE_ENCODING), separator, is_open
                        )
                        quoted_newline_count += is_open
                    if is_open and (next_line := stream.readline()):
                        parts.append(next_line)
            yield b"".join(parts)[:remaining_bytes], quoted_newline_count


def _has_unpaired_quote(block: bytes) -> bool:
    """Return whether a line of `block` has an odd number of quotation marks."""
    if b'"' not in block:
        return False
    codes = np.frombuffer(block + b"\n" * (64 - len(block) % 64), np.uint8)
    parities, newlines = (
        np.packbits(mask, bitorder="little").view("<u8")
        for mask in (codes == ord('"'), (codes == ord("\n")) | (codes == ord("\r")))
    )
    # A prefix XOR, within each word and then across words, sets the bits that are inside quotes.
    for shift in (1, 2, 4, 8, 16, 32):
        parities ^= parities << shift
    parities[1:] ^= -np.bitwise_xor.accumulate(parities[:-1] >> 63)
    return bool((parities & newlines).any())
