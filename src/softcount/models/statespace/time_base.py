"""The sampling interval that a time column implies, and the steps that are absent from it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import median_filter

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.core.validation import check_positive
from softcount.data.inputs import FitInputs
from softcount.data.state import State, get_field

RESTART = -1
"""The absent-step count of a row that begins a new recording."""

_MAX_ABSENT_STEP_COUNT = 10_000
_JITTER_WINDOW = 5
_MAX_STEP_DEVIATION = 0.25
_MAX_IRREGULAR_FRACTION = 0.3
_MAX_TIE_FRACTION = 0.1
_RATE_TOLERANCE = 0.01
_SECONDS_PER_HOUR = 3600
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class TimeBase:
    """The relation of steps to times and to frequencies.

    Attributes
    ----------
    sampling_rate : float
        Steps per unit of time.
    frequency_unit : str
    step : float or None
        The sampling interval in the unit of `FitInputs.times`, or None without times.
    resolution : float or None
        The interval of a clock that is too coarse to give each row its own time.
    """

    sampling_rate: float = 1.0
    frequency_unit: str = "cycles per step"
    step: float | None = None
    resolution: float | None = None

    @classmethod
    def from_rate(cls, sampling_rate: float | None) -> Self:
        """Return the time base of data without times."""
        return cls() if sampling_rate in (None, 1) else cls(sampling_rate or 1.0, "Hz")

    @classmethod
    def from_inputs(cls, inputs: FitInputs, sampling_rate: float | None) -> Self:
        """Estimate the sampling interval of training data.

        Raises
        ------
        DataError
            If the times contradict `sampling_rate`.
        """
        if inputs.times is None or inputs.lengths is None or inputs.time_index is None:
            return cls.from_rate(sampling_rate)
        _, intervals, row_counts = _compute_intervals(inputs.times, inputs.lengths)
        intervals = intervals[(row_counts == 1) & (intervals >= 0)]
        if not intervals.any():
            return cls.from_rate(sampling_rate)
        step, resolution = _estimate_step(intervals)
        seconds_per_unit, label = inputs.time_index.seconds_per_unit, inputs.time_index.label
        interval = step * (seconds_per_unit or 1.0)
        rate, unit = 1 / interval, "Hz" if seconds_per_unit else f"cycles per unit of {label}"
        if is_calendar := bool(seconds_per_unit and interval >= _SECONDS_PER_HOUR):
            rate, unit = rate * _SECONDS_PER_DAY, "cycles per day"
        if sampling_rate is None:
            return cls(float(f"{rate:.9g}"), unit, step, resolution)
        mismatch = math.log(sampling_rate / rate)
        if not seconds_per_unit:  # The column may be in seconds, ms, µs or ns, or count the steps.
            mismatch = 0.0 if round(step, 3) == 1 else math.remainder(mismatch, math.log(1000))
        if abs(mismatch) > _RATE_TOLERANCE and not is_calendar:
            raise DataError(
                Option("sampling_rate", sampling_rate),
                f" contradicts {label}, which implies {rate:.6g}; omit one of them",
            )
        return cls(
            sampling_rate, "cycles per unit of time" if is_calendar else "Hz", step, resolution
        )

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore the fields from a model file."""
        numbers = {
            name: get_field(state, name, (int, float, type(None)))
            for name in ("step", "resolution")
        }
        rate = get_field(state, "sampling_rate", (int, float))
        for name, value in (numbers | {"sampling_rate": rate}).items():
            check_positive(name, 1.0 if value is None else value)
        return cls(rate, get_field(state, "frequency_unit", str), **numbers)

    def count_absent_steps(self, inputs: FitInputs) -> Array:
        """Return the number of steps that are absent before each row, or `RESTART`.

        Raises
        ------
        DataError
            If a time is repeated, or the times are not on a grid of `step`.
        """
        counts = np.zeros(len(inputs), dtype=np.intp)
        if self.step is None or inputs.times is None or inputs.lengths is None:
            return counts
        rows, intervals, row_counts = _compute_intervals(inputs.times, inputs.lengths)
        counts[rows], excess = self.count_interval_steps(intervals, row_counts)
        label = inputs.time_index.label if inputs.time_index else "the time"
        if (is_repeated := (intervals == 0) & (excess < _MAX_STEP_DEVIATION - 1)).any():
            raise DataError(
                f"{inputs.table.format_location(rows[is_repeated.argmax()])}: {label} repeats the "
                "previous time; remove the duplicate row, or identify separate sequences with ",
                Option("groups"),
            )
        if (is_irregular := _is_irregular(excess)).sum() > _MAX_IRREGULAR_FRACTION * len(rows) + 1:
            raise DataError(
                f"{inputs.table.format_location(rows[is_irregular.argmax()])}: {label} does not "
                f"advance in multiples of {self.step:.6g}; resample the data to equal steps, or "
                "remove the times to treat each row as one step"
            )
        return counts

    def count_interval_steps(self, intervals: Array, row_counts: Array) -> tuple[Array, Array]:
        """Return the absent-step count of each interval, and its value before rounding."""
        assert self.step is not None
        if self.resolution is None:
            is_restart = (intervals < 0) | (intervals > _MAX_ABSENT_STEP_COUNT * self.step)
            excess = _remove_jitter(np.where(is_restart, 0.0, intervals / self.step - row_counts))
        else:  # The clock does not show how many steps a gap has.
            max_intervals = 1.5 * self.resolution + (row_counts - 1) * self.step
            is_restart = (intervals < 0) | (intervals > max_intervals)
            excess = np.zeros(len(intervals))
        return np.where(is_restart, RESTART, excess.round().clip(0)).astype(np.intp), excess


def _compute_intervals(times: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """Return each row that follows a known time in its sequence, and the time and rows since."""
    rows = np.flatnonzero(~np.isnan(times))
    is_inner = np.diff(np.repeat(np.arange(len(lengths)), lengths)[rows]) == 0
    return rows[1:][is_inner], np.diff(times[rows])[is_inner], np.diff(rows)[is_inner]


def _estimate_step(intervals: Array) -> tuple[float, float | None]:
    """Return the sampling interval and, if the clock is coarser than that, its resolution."""
    median, low_quantile = np.quantile(intervals[intervals > 0], [0.5, 0.1], method="lower")
    if np.mean(intervals == 0) > _MAX_TIE_FRACTION:
        # Complete ticks only: the first and last of a recording may have fewer rows.
        ticks = np.flatnonzero(intervals)
        is_complete = (intervals[ticks[1:]] < 1.5 * median) & (intervals[ticks[:-1]] < 1.5 * median)
        rows_per_tick = (
            np.diff(ticks)[is_complete].mean() if is_complete.any() else len(intervals) / 2
        )
        return float(median / rows_per_tick), float(median)
    candidates = []
    for typical in (median, low_quantile):  # The latter applies if most steps are absent.
        step = intervals[intervals < 1.5 * typical].mean()
        usable = intervals[intervals < 10 * typical]
        step = usable.sum() / (1 + _remove_jitter(usable / step - 1).round()).sum()
        candidates.append((_is_irregular(_remove_jitter(usable / step - 1)).mean(), float(step)))
    return min(candidates, key=lambda candidate: candidate[0])[1], None


def _remove_jitter(excess: Array) -> Array:
    """Keep the lasting shifts of the clock. A running median leaves a staircase unchanged."""
    return np.diff(median_filter(np.cumsum(np.append(0, excess)), _JITTER_WINDOW, mode="nearest"))


def _is_irregular(excess: Array) -> Array:
    return np.abs(excess - excess.round().clip(0)) > _MAX_STEP_DEVIATION
