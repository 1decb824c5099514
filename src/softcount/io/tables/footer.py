"""Detect the notes, totals and empty rows below a table."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

from softcount.io.source import Source
from softcount.io.tables.cells import NumberFormat, parse_any_number, split_unit
from softcount.io.tables.records import Record, split_cells

_FIRST_TAIL_BYTES = 1 << 12
_MAX_UNCERTAIN_ROW_COUNT = 20
_MIN_SUMMED_ROW_COUNT = 8
_MIN_PROSE_WORD_COUNT = 3
_MAX_QUOTED_LENGTH = 40
_NOTE = re.compile(r"(foot)?notes?\s*:|sources?\s*:|[*†‡©]|# |```|\(\d+ rows?", re.IGNORECASE)
_TOTAL_LABEL = re.compile(
    r"((grand |column )?totals?|totale|totaal|sum|summe|gesamt|итого|合計|合计)( \(.*\))?:?",
    re.IGNORECASE,
)
_STATISTIC_LABEL = re.compile(
    r"(mean|average|avg|median|std\.? ?(dev|err)\.?|std|stdev|standard (deviation|error)|variance"
    r"|minimum|maximum):?",
    re.IGNORECASE,
)
# These can also be labels of data, such as a state or a name.
_SHORT_STATISTIC_LABEL = re.compile(r"(s\.?d\.?|s\.?e\.?m?|cv|min|max|count|n):?", re.IGNORECASE)


@dataclass(frozen=True)
class FooterDetector:
    """Classifies the last rows of a table by comparing them with its first rows.

    Attributes
    ----------
    source : Source
        The complete file.
    sample : list of Record
        Its first data rows.
    width : int
        The number of columns.
    units : dict of int to str
        The unit of each numeric column, by index.
    number_format : NumberFormat
        Identifies missing values.
    """

    source: Source
    sample: list[Record]
    width: int
    units: dict[int, str]
    number_format: NumberFormat

    def find_start(
        self, first_row_offset: int, separator: str, is_quoted: bool, encoding: str
    ) -> int:
        """Return the byte offset of the footer, and warn if it has text. The first row is data."""
        start, first_label = self.source.size, ""
        uncertain_labels: list[str] = []  # Of rows that are in the footer if the previous row is.
        for offset, raw_text in self._iter_reversed_records(first_row_offset, is_quoted):
            cells = split_cells(raw_text.decode(encoding, "replace"), separator, is_quoted)
            labels = list(filter(None, cells))
            if not labels and (self.width > 1 or not raw_text.strip()):
                if uncertain_labels and " " not in uncertain_labels[-1]:
                    break
                labels = uncertain_labels[-1:]
            elif not labels or not (self._is_note(cells) or self._is_total(cells)):
                is_label = len(labels) == 1 < self.width and self.number_format.is_word(labels[0])
                if labels and _SHORT_STATISTIC_LABEL.fullmatch(labels[0]):
                    is_label, labels = True, labels[:1]
                if not is_label or len(uncertain_labels) == _MAX_UNCERTAIN_ROW_COUNT:
                    break
                uncertain_labels += labels
                continue
            start, first_label, uncertain_labels = offset, [*labels, first_label][0], []
        if first_label:
            self.source.issue_warning(
                f"the last rows, from {first_label[:_MAX_QUOTED_LENGTH]!r}, are skipped as notes "
                "or totals. If they are data, change that label."
            )
        return start

    def _iter_reversed_records(self, start: int, is_quoted: bool) -> Iterator[tuple[int, bytes]]:
        """Yield the offset and the text of each record after the one at `start`, last first."""
        stop, tail_bytes, has_start = self.source.size, _FIRST_TAIL_BYTES, False
        while not has_start:
            tail_start = max(start, stop - tail_bytes)
            has_start, tail_bytes = tail_start == start, 2 * tail_bytes
            lines: list[bytes] = []
            is_open = False
            for line in self.source.read_bytes(stop - tail_start, tail_start).splitlines(True)[
                :0:-1
            ]:
                lines.append(line)
                is_open ^= is_quoted and line.count(b'"') % 2 == 1
                if not is_open:
                    text, lines = b"".join(reversed(lines)), []
                    stop -= len(text)
                    yield stop, text
            if is_open:
                return  # A note is short, so this is a long cell or a literal quotation mark.

    def _is_note(self, cells: list[str]) -> bool:
        index, label = next((index, cell) for index, cell in enumerate(cells) if cell)
        if split_unit(label) or not self.number_format.is_word(label):
            return False
        typical_cells = self._get_column(index)[: len(self.sample) // 2 + 1]
        is_marked = bool(_NOTE.match(label)) and not any(map(_NOTE.match, typical_cells))
        if self.width == 1:
            return is_marked and bool(self.units)
        word_count = len(label.split())
        max_word_count = max((len(cell.split()) for cell in typical_cells), default=0)
        is_prose = word_count >= _MIN_PROSE_WORD_COUNT and word_count > 2 * max_word_count
        if len(cells) != self.width or sum(map(bool, cells)) == 1:
            return (
                is_marked or is_prose or (len(cells) == 1 and word_count >= _MIN_PROSE_WORD_COUNT)
            )
        return is_marked and bool(self.units) and not any(split_unit(cells[i]) for i in self.units)

    def _is_total(self, cells: list[str]) -> bool:
        """Return whether the row has a label such as Total that no other row has, or holds sums."""
        if len(cells) != self.width or not any(split_unit(cells[i]) for i in self.units):
            return False
        index, label = next((index, cell) for index, cell in enumerate(cells) if cell)
        other_rows = [row for _, row in self.sample if row != cells and len(row) == self.width]
        is_unique = all(row[index] != label for row in other_rows)
        if _TOTAL_LABEL.fullmatch(label):
            return is_unique
        if _STATISTIC_LABEL.fullmatch(label):  # In a short table, Average can be a rating.
            is_long = len(other_rows) > _MAX_UNCERTAIN_ROW_COUNT
            return is_unique and (is_long or self._has_aggregates(cells, other_rows, fmean, 1))
        is_long = len(other_rows) >= _MIN_SUMMED_ROW_COUNT
        return is_long and self._has_aggregates(cells, other_rows, sum, 2)  # One could be chance.

    def _has_aggregates(
        self,
        cells: list[str],
        rows: list[list[str]],
        aggregate: Callable[[list[float]], float],
        min_count: int,
    ) -> bool:
        """Return whether `cells` has `min_count` numbers, each the `aggregate` of its column."""
        match_count = 0
        for index in self.units:
            if (actual := parse_any_number(cells[index])) is not None:
                values = [parse_any_number(row[index]) for row in rows]
                numbers = [value for value in values if value is not None]
                if sum(map(bool, numbers)) < 2 or not math.isclose(
                    actual, aggregate(numbers), rel_tol=0.002
                ):
                    return False
                match_count += 1
        return match_count >= min_count

    def _get_column(self, index: int) -> list[str]:
        return [cells[index] for _, cells in self.sample if index < len(cells)]
