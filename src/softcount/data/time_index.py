"""The time of each row of a sequence, and the row order that it implies."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data import dates
from softcount.data.column_names import get_seconds_per_unit
from softcount.data.state import State, get_field, get_list
from softcount.data.table import Table

_PART_KINDS = ("number", "date", "time of day", *dates.CALENDAR_RANGES)
_MIN_ORDERED_FRACTION = 0.65
# Sorting one displaced row or block separates at most this many pairs of adjacent rows.
_MAX_BREAKS_PER_DESCENT = 3
# A shuffled sequence of about this length can look like interleaved runs by chance.
_MAX_RANDOM_BREAKS = 8


@dataclass(frozen=True)
class TimeIndex:
    """The columns that give the time of each row.

    Parameters
    ----------
    parts : mapping of hashable to str
        The kind of each column: "number", "date", "time of day", or a calendar unit such as
        "month". If it is empty, the times are the index of a frame.
    is_day_first : bool, default False
        Whether the text 01/02/2024 is in February.
    """

    parts: Mapping[Hashable, str]
    is_day_first: bool = False

    @property
    def label(self) -> str:
        """The source of the times, for messages."""
        return f"column {format_list(list(self.parts))}" if self.parts else "the index"

    @property
    def is_date(self) -> bool:
        """Whether the times are dates or times of day, as opposed to plain numbers."""
        return "number" not in self.parts.values()

    @property
    def seconds_per_unit(self) -> float | None:
        """The unit of `read_times` in seconds, or None if the column's name does not state it."""
        return 1.0 if self.is_date else get_seconds_per_unit(next(iter(self.parts)))

    def read_times(self, table: Table) -> Array | None:
        """Return the time (n_rows,) of each row, with NaN if missing; None if `table` has none."""
        if not all(name in table.columns for name in self.parts):
            return None
        if not self.parts:
            return dates.parse_dates(table.values.index) if has_time_axis(table) else None
        times, fields = np.zeros(len(table)), {}
        for name, kind in self.parts.items():
            column = pd.Series(table.get_column(table.columns.index(name)), copy=False)
            if kind in dates.CALENDAR_RANGES:
                fields[kind] = dates.read_calendar_field(column)
            elif kind == "number" and column.dtype.kind not in "mM":
                times += to_numbers(column)
            elif column.dtype.kind not in "iuf":
                times += dates.parse_dates(column, self.is_day_first)
            else:
                unknown = {"second": np.full(len(table), np.nan)}
                fields |= dates.unpack_integer_dates(to_numbers(column)) or unknown
        return times + dates.combine_calendar_fields(fields) if fields else times

    def order_rows(self, times: Array, lengths: Array, table: Table) -> Array | None:
        """Find the chronological order of the rows of each sequence.

        Rows with equal times keep their order, and a row without a time stays beside its neighbour.
        A clock that restarts, such as an hour of the day, is already in order.

        Parameters
        ----------
        times : ndarray of shape (n_rows,)
        lengths : ndarray of shape (n_sequences,)
        table : Table
            For the location in an error message.

        Returns
        -------
        ndarray of shape (n_rows,) or None
            Row indices, or None if the rows are in order.

        Raises
        ------
        DataError
            If rows are shuffled, and their times are missing or mostly equal.
        """
        if (times[1:] >= times[:-1]).all():
            return None
        sequence_ids = np.repeat(np.arange(len(lengths)), lengths)
        is_missing = np.isnan(times)
        if is_missing.any():
            times = pd.Series(times).groupby(sequence_ids).ffill().fillna(-np.inf).to_numpy()
        is_inner = sequence_ids[1:] == sequence_ids[:-1]
        is_descent = is_inner & (times[1:] < times[:-1])
        if not is_descent.any():
            return None
        is_ascent = is_inner & (times[1:] > times[:-1]) & np.isfinite(times[:-1])

        def count_by_sequence(mask: Array) -> Array:
            return np.bincount(sequence_ids[1:][mask], minlength=len(lengths))

        ascents, descents = count_by_sequence(is_ascent), count_by_sequence(is_descent)
        is_reversed = descents > ascents
        rows = np.arange(len(times))
        mirrored = (2 * np.cumsum(lengths) - lengths - 1)[sequence_ids] - rows
        rows = np.where(is_reversed[sequence_ids], mirrored, rows)
        ranks = np.lexsort((times[rows], sequence_ids))
        order = rows[ranks]

        # Each decision is made for one sequence, so that it does not depend on the partitions.
        reversals = np.minimum(ascents, descents)
        is_shuffled = reversals > (1 - _MIN_ORDERED_FRACTION) * (ascents + descents)
        ties = count_by_sequence(is_inner & (times[order][1:] == times[order][:-1]))
        is_ambiguous = (2 * ties > lengths) | (np.bincount(sequence_ids, is_missing) > 0)
        if (is_invalid := is_descent & (is_shuffled & is_ambiguous)[sequence_ids[1:]]).any():
            raise DataError(
                f"{table.format_location(int(np.argmax(is_invalid)) + 1)}: {self.label} is out of "
                "order, and has repeated or missing times, so the rows cannot be sorted; sort "
                "them, identify separate sequences with ",
                Option("groups"),
                ", or remove the column if it is not the time of each step",
            )
        breaks = count_by_sequence(is_inner & (np.diff(ranks) != 1))
        new_ties = ties - (lengths - 1 - ascents - descents)
        max_breaks = _MAX_BREAKS_PER_DESCENT * reversals + _MAX_RANDOM_BREAKS
        is_interleaved = (breaks > max_breaks) | (new_ties > reversals)
        restarts = ~is_shuffled & (is_interleaved | self._is_cyclic)
        order = np.where(restarts[sequence_ids], rows, order)
        return None if (np.diff(order) == 1).all() else order

    @property
    def _is_cyclic(self) -> bool:
        """Whether the times lack a date or a year, so that they wrap around."""
        return bool(self.parts) and not {"number", "date", "year"}.intersection(self.parts.values())

    def to_state(self) -> State:
        """Return the time index as it is stored in a model file."""
        return {
            "columns": list(self.parts),
            "kinds": list(self.parts.values()),
            "is_day_first": self.is_day_first,
        }

    @classmethod
    def from_state(cls, state: object) -> Self:
        """Create the time index that `to_state` returned. Raise `DataError` if it is invalid."""
        columns, kinds = get_field(state, "columns", list), get_list(state, "kinds", str)
        is_valid = len(columns) == len(kinds) and all(map(pd.api.types.is_hashable, columns))
        if not is_valid or not set(kinds).issubset(_PART_KINDS):
            raise DataError(f"each time column must have one kind of {format_list(_PART_KINDS)}")
        return cls(dict(zip(columns, kinds, strict=True)), get_field(state, "is_day_first", bool))


def has_time_axis(table: Table) -> bool:
    """Return whether `table` is a frame whose index holds dates or durations."""
    time_types = pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex
    return table.is_frame and isinstance(table.values.index, time_types)


def to_numbers(column: pd.Series) -> Array:
    """Convert a column to float64, with NaN for each cell that is not a number."""
    if column.dtype.kind not in "iuf":
        column = pd.to_numeric(column.astype(object), errors="coerce")
    return column.to_numpy(np.float64, na_value=np.nan)
