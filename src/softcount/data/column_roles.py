"""Finds the columns of a frame that are not measurements, from their names and values."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data import dates, spacing
from softcount.data.column_names import TIME_HINTS, NameHint, classify_name, split_name
from softcount.data.state import State, check_distinct, get_field, get_list
from softcount.data.table import Table, is_number
from softcount.data.time_index import TimeIndex, has_time_axis, to_numbers

ColumnRole: TypeAlias = Literal["time", "row number", "identifier"]

_PROBE_SIZE = 32
_TIME_PROBE_SIZE = 1 << 16
_MIN_TEXT_IDENTIFIER_COUNT = 6
_MIN_PACKED_DATE_COUNT = 5
_MIN_TIMESTAMP = 1000
_EXCLUSION_REASONS = {
    "time": "holds dates or times",
    "row number": "numbers the rows",
    "identifier": "holds identifiers",
}
_GENOTYPE_SEPARATOR = re.compile(r"[/|]")


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that a model does not fit, and the source of its times.

    Parameters
    ----------
    excluded : mapping of hashable to {"time", "row number", "identifier"}
    time_index : TimeIndex, optional
        Set only for sequences.
    """

    excluded: Mapping[Hashable, ColumnRole] = field(default_factory=dict)
    time_index: TimeIndex | None = None

    def format_warnings(self) -> list[str]:
        """Return a warning for each role that excludes a column."""
        return [
            format_unused_columns(columns, reason)
            for role, reason in _EXCLUSION_REASONS.items()
            if (columns := [name for name in self.excluded if self.excluded[name] == role])
        ]

    def to_state(self) -> State:
        """Return the roles as they are stored in a model file."""
        return {
            "columns": list(self.excluded),
            "roles": list(self.excluded.values()),
            "time_index": self.time_index and self.time_index.to_state(),
        }

    @classmethod
    def from_state(cls, state: object) -> Self:
        """Create the roles that `to_state` returned. Raise `DataError` if they are invalid."""
        columns, roles = get_field(state, "columns", list), get_list(state, "roles", str)
        if columns:
            check_distinct("the excluded columns", columns)
        if len(columns) != len(roles) or not set(roles).issubset(_EXCLUSION_REASONS):
            raise DataError(
                f"each excluded column needs one role of {format_list(list(_EXCLUSION_REASONS))}"
            )
        time_state = get_field(state, "time_index")
        time_index = None if time_state is None else TimeIndex.from_state(time_state)
        return cls(dict(zip(columns, roles, strict=True)), time_index)


def format_unused_columns(columns: Sequence[Hashable], reason: str) -> str:
    """Format the warning that `columns` are not fitted. `reason` is such as "has no values"."""
    if len(columns) == 1:
        return f"column {format_list(columns)} is left out: it {reason}"
    return f"columns {format_list(columns)} are left out: each {reason}"


def infer_column_roles(
    table: Table,
    lengths: Array | None = None,
    fitted_columns: Collection[Hashable] = (),
    allow_empty: bool = False,
) -> ColumnRoles:
    """Find the times, row numbers and identifiers of training data.

    Parameters
    ----------
    table : Table
        The training rows, or a sample of them in their original order.
    lengths : ndarray of shape (n_sequences,), optional
        None for independent rows.
    fitted_columns : collection of hashable, optional
        Columns that the user has declared to be measurements.
    allow_empty : bool, default False
        Whether every column may be excluded. Otherwise one is left to fit, unless all are dates.

    Returns
    -------
    ColumnRoles
    """
    if not table.is_frame or not table.columns:
        return ColumnRoles()
    kinds = {
        table.columns[index]: kind
        for index in _find_candidates(table, lengths is not None)
        if table.columns[index] not in fitted_columns
        and (kind := _classify_column(table.get_column(index), table.columns[index], lengths))
    }
    has_date = "date" in kinds.values()
    kinds |= _find_calendar_fields(table, fitted_columns, has_date)
    if len(kinds) == len(table.columns) and not allow_empty:
        kinds = _restore_measurements(table, kinds)
    excluded: dict[Hashable, ColumnRole] = {}
    time_kinds = {}
    for name in filter(kinds.__contains__, table.columns):
        if (kind := kinds[name]) in ("row number", "identifier"):
            excluded[name] = "identifier" if kind == "identifier" else "row number"
        else:
            excluded[name], time_kinds[name] = "time", kind
    time_index = None if lengths is None else _choose_time_index(table, time_kinds, lengths)
    return ColumnRoles(excluded, time_index)


def _find_candidates(table: Table, has_sequences: bool) -> list[int]:
    """Rule out most numeric columns from their first rows; vectorized, as a frame can be wide."""
    is_numeric = np.array([dtype.kind in "iuf" for dtype in table.dtypes])
    cells = table.head_numbers[:_PROBE_SIZE, is_numeric]
    is_integer = ~(np.floor(cells) < cells).any(axis=0)
    is_distinct = (np.diff(np.sort(cells, axis=0), axis=0) != 0).all(axis=0)
    is_possible = (is_integer & is_distinct) | (cells >= 1e5).any(axis=0)
    if has_sequences:
        is_possible |= (
            np.abs(np.nansum(np.sign(np.diff(cells, axis=0)), axis=0)) >= (len(cells) - 1) / 2
        )
    is_candidate = ~is_numeric
    is_candidate[is_numeric] = is_possible
    return [
        index
        for index, name in enumerate(table.columns)
        if is_candidate[index] or classify_name(name) in (*TIME_HINTS, "identifier", "entity")
    ]


def _classify_column(column: pd.Series, name: Hashable, lengths: Array | None) -> str | None:
    """Return "row number", "identifier", a kind of `TimeIndex` part, or None for a measurement."""
    dtype, hint = column.dtype, classify_name(name)
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return "time of day" if dtype.kind == "m" else "date"
    if dtype.kind in "iuf":
        return _classify_numbers(to_numbers(column), hint, lengths)
    head = np.asarray(column.array[:_PROBE_SIZE], dtype=object)
    probe = head[~pd.isna(head)].tolist() or column.dropna()[:_PROBE_SIZE].tolist()
    if dtype.kind == "b" or not probe or not all(map(pd.api.types.is_hashable, probe)):
        return None
    if hint == "identifier":
        return "identifier"
    date_kind = dates.classify_dates(probe)
    # Without its name, 02:01 could be an HLA allele or a score.
    is_ambiguous = date_kind == "time of day" and str(probe[0]).count(":") == 1
    if date_kind and (not is_ambiguous or hint in TIME_HINTS or column.is_monotonic_increasing):
        return date_kind
    if isinstance(dtype, pd.CategoricalDtype):
        return None
    if 2 * sum(count for cell, count in Counter(probe).items() if is_number(cell)) > len(probe):
        return _classify_numbers(to_numbers(column), hint, lengths)
    texts = {cell for cell in probe if isinstance(cell, str)}
    if len(texts) < max(len(probe), _MIN_TEXT_IDENTIFIER_COUNT) or hint == "token":
        return None
    is_genotype = all(map(_GENOTYPE_SEPARATOR.search, texts))
    return "identifier" if not is_genotype and column.dropna().astype(str).is_unique else None


def _classify_numbers(numbers: Array, hint: NameHint, lengths: Array | None) -> str | None:
    is_observed = ~np.isnan(numbers)
    observed = numbers if is_observed.all() else numbers[is_observed]
    if not len(observed) or hint == "quantity" or np.isinf(observed).any():
        return None
    is_integer = not (np.floor(observed) < observed).any()
    if hint == "identifier":
        return "identifier" if is_integer else None
    if dates.unpack_integer_dates(numbers) and (
        hint in TIME_HINTS or len(pd.unique(observed)) >= _MIN_PACKED_DATE_COUNT
    ):
        return "date"
    sequence_ids = None
    if lengths is not None:
        sequence_ids = np.repeat(np.arange(len(lengths)), lengths)[is_observed]
    if hint in TIME_HINTS or dates.is_unix_time(observed):
        is_bare_name = hint in ("timestamp", "clock")
        is_timestamp = hint == "timestamp" and observed.min() >= _MIN_TIMESTAMP
        is_clock = is_timestamp or spacing.is_clock(observed, sequence_ids, is_bare_name)
        if is_clock or hint in TIME_HINTS:
            return "number" if is_clock else None
    if is_integer and spacing.is_row_number(observed, hint == "entity"):
        return "row number"
    if sequence_ids is not None and spacing.has_constant_increment(observed, sequence_ids):
        return "number"
    return "identifier" if hint == "entity" and is_integer and spacing.has_runs(observed) else None


def _find_calendar_fields(
    table: Table, fitted_columns: Collection[Hashable], has_date: bool
) -> dict[Hashable, str]:
    """Find a date that is split over columns, such as `year` and `month`, or a date's `hour`."""
    names = {
        words[0]: name
        for name in table.columns
        if len(words := split_name(name)) == 1
        and words[0] in dates.CALENDAR_RANGES
        and name not in fitted_columns
    }
    fields = {
        name: unit
        for unit, name in names.items()
        if not np.isnan(numbers := dates.read_calendar_field(table.values[name])).all()
        and dates.is_calendar_field(unit, numbers)
    }
    units = {"month" if unit == "quarter" else unit for unit in fields.values()}
    indices = sorted(map(dates.CALENDAR_UNITS.index, units))
    is_contiguous = len(indices) > 1 and indices[-1] - indices[0] == len(indices) - 1
    return fields if has_date or is_contiguous else {}


def _restore_measurements(table: Table, kinds: dict[Hashable, str]) -> dict[Hashable, str]:
    """If there is nothing else to fit, the columns with the least evidence must be the data."""
    restorable = [name for name, kind in kinds.items() if kind not in ("date", "time of day")]
    # Consecutive integers, such as the row names that R writes, are the least likely data.
    restorable = [
        name for name in restorable if not (np.diff(to_numbers(table.values[name])) == 1).all()
    ] or restorable
    unnamed = [name for name in restorable if classify_name(name) in ("none", "token")]
    restored = unnamed[-1:] or restorable
    return {name: kind for name, kind in kinds.items() if name not in restored}


def _choose_time_index(
    table: Table, kinds: dict[Hashable, str], lengths: Array
) -> TimeIndex | None:
    """Choose the candidate that orders the most pairs of adjacent rows."""
    fields = {name: kind for name, kind in kinds.items() if kind in dates.CALENDAR_RANGES}
    times_of_day = [{name: kind} for name, kind in kinds.items() if kind == "time of day"]
    clock_fields = {name: unit for name, unit in fields.items() if unit in dates.CALENDAR_UNITS[3:]}
    candidates = [TimeIndex({})] if has_time_axis(table) else []
    for name in (name for name, kind in kinds.items() if kind == "date"):
        is_day_first = table.values[name].dtype.kind in "OT" and dates.infer_day_first(
            table.values[name]
        )
        suffixes = [*times_of_day, *filter(None, [clock_fields])] or [{}]
        candidates += [TimeIndex({name: "date"} | suffix, is_day_first) for suffix in suffixes]
    if "date" not in kinds.values():
        candidates += map(TimeIndex, filter(None, [fields, *times_of_day]))
    candidates += [TimeIndex({name: kind}) for name, kind in kinds.items() if kind == "number"]
    probe = table.select_rows(np.arange(min(len(table), _TIME_PROBE_SIZE)))
    sequence_ids = np.repeat(np.arange(len(lengths)), lengths)[: len(probe)]
    best, best_count = None, 0
    for candidate in candidates:
        times = candidate.read_times(probe)
        assert times is not None
        steps = spacing.compute_steps(times, sequence_ids)
        if (count := max(int(np.sum(steps > 0)), int(np.sum(steps < 0)))) > best_count:
            best, best_count = candidate, count
    return best
