"""The recording resolution of numeric columns, and their isolated tied values."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from softcount.core.errors import Message, Option
from softcount.core.types import Array

# Inside a continuous group, one spacing exceeds the sum of the next six with probability 1/64.
_NEIGHBOUR_COUNT = 6
# For a value in this fraction of the rows, a gap of this many median spacings also suffices.
_FREQUENT_FRACTION, _FREQUENT_DISTANCE_RATIO = 0.1, 15
# Zeros in this fraction of the rows, beside this many distinct values, can be a point mass.
_MIN_ZERO_FRACTION, _MIN_ZERO_INFLATED_VALUE_COUNT = 0.02, 20
# Ratios of the widths of quintiles: adjacent ones, and fourth to first (3.1 for an exponential).
_MIN_QUINTILE_WIDTH_RATIO, _MIN_TAIL_WIDTH_RATIO = 0.75, 1.5
# Relative to the column's range. Smaller spacings are floating-point error.
_MIN_RELATIVE_SPACING = 1e-13
_MISSING_CODE_PATTERN = re.compile(r"(-9|-?9{2,})\.0")
_MAX_RANGE_RATIO = 1e4  # To the median magnitude of the distinct values.


@dataclass(frozen=True, eq=False)
class Ties:
    """Describes the repeated values of D columns.

    Attributes
    ----------
    resolution : ndarray of shape (D,)
        The step in which a column is recorded: the least spacing of its values, or 0 without ties.
    isolated_values : dict of int to ndarray
        By column index, the repeated values that a gap separates from all other values. For
        a single column, also the zeros of zero-inflated values.
    """

    resolution: Array
    isolated_values: dict[int, Array]

    @classmethod
    def from_sorted_rows(cls, sorted_rows: Array) -> Self:
        """Find the ties of `sorted_rows` (N, D): each column ascending, with NaN last."""
        resolution, isolated_values = np.zeros(sorted_rows.shape[1]), {}
        has_ties = (sorted_rows[1:] == sorted_rows[:-1]).any(axis=0)
        for column in np.flatnonzero(has_ties).tolist():
            cells = sorted_rows[:, column]
            cells = cells[~np.isnan(cells)]
            is_step = np.diff(cells) > _MIN_RELATIVE_SPACING * _compute_capped_range(cells)
            if not is_step.any():
                continue
            bounds = np.flatnonzero(np.concatenate([[True], is_step, [True]]))
            values = cells[bounds[:-1]]
            resolution[column] = (values[1:] - values[:-1]).min()
            counts = bounds[1:] - bounds[:-1]
            is_isolated = _find_isolated_values(values, counts, len(resolution) == 1)
            if is_isolated.any():
                isolated_values[column] = values[is_isolated]
        return cls(resolution, isolated_values)

    @classmethod
    def from_blocks(cls, blocks: "list[Ties]") -> Self:
        """Combine the ties of consecutive blocks of columns."""
        isolated_values: dict[int, Array] = {}
        offset = 0
        for block in blocks:
            isolated_values |= {offset + j: values for j, values in block.isolated_values.items()}
            offset += len(block.resolution)
        return cls(np.concatenate([block.resolution for block in blocks]), isolated_values)

    def format_code_warnings(self, names: Sequence[Hashable]) -> list[str]:
        """Return a warning for each isolated value that looks like a code for a missing value."""
        return [
            Message(
                f"column {names[column]!r}: {value:.0f} recurs far from all other values, and is "
                "fitted as a measurement; if it means a missing value, list it in ",
                Option("missing"),
                " when you read the file",
            )
            for column, values in self.isolated_values.items()
            for value in values.tolist()
            if _MISSING_CODE_PATTERN.fullmatch(str(value))
        ]


def _compute_capped_range(cells: Array) -> float:
    """The range of the ascending `cells`, except that a fill value such as 1e20 cannot set it."""
    magnitudes = np.abs(cells[1:][cells[1:] > cells[:-1]])
    if not len(magnitudes):
        return 0.0
    median = np.partition(magnitudes, len(magnitudes) // 2)[len(magnitudes) // 2]
    return float(min(cells[-1] - cells[0], _MAX_RANGE_RATIO * (median or np.inf)))


def _find_isolated_values(values: Array, counts: Array, is_only_column: bool) -> Array:
    """Mark the repeated ones of the ascending `values` that have a gap on both sides."""
    spacings = values[1:] - values[:-1]
    step, padded = spacings.min(), np.concatenate([[np.inf], spacings, [np.inf]])
    distances = np.minimum(padded[1:], padded[:-1])
    is_candidate = (distances > _NEIGHBOUR_COUNT * step) & (counts > 1)
    if not is_only_column and not is_candidate.any():
        return is_candidate
    # A few repeated values that are not on a grid are the levels of a signal without noise. Beside
    # other columns they are an indicator, which must not capture the components.
    is_grid = np.count_nonzero(spacings < 1.01 * step) > 1
    if is_only_column and not is_grid and counts.min() > 1:
        return counts > 1
    is_isolated = (
        _is_separated_from_next(values, step) & _is_separated_from_next(-values[::-1], step)[::-1]
    )
    # The spacings in the tail of a group are wide, but heaping cannot put many rows there.
    is_frequent = counts >= _FREQUENT_FRACTION * counts.sum()
    is_isolated |= is_frequent & (distances > _FREQUENT_DISTANCE_RATIO * np.median(spacings))
    is_isolated[0] |= is_only_column and _is_zero_inflated(values, counts)
    return is_isolated & (counts > 1)


def _is_zero_inflated(values: Array, counts: Array) -> bool:
    """Whether exact zeros lie below a decreasing density, and exceed what rounding explains."""
    if values[0] != 0 or len(values) < _MIN_ZERO_INFLATED_VALUE_COUNT:
        return False
    if counts[0] <= max(_MIN_ZERO_FRACTION * counts.sum(), _NEIGHBOUR_COUNT * counts[1:].max()):
        return False
    # The density of a group whose tail is clipped at 0 increases somewhere.
    widths = np.diff(np.quantile(np.repeat(values[1:], counts[1:]), [0, 0.2, 0.4, 0.6, 0.8]))
    is_decreasing = (widths[1:] > _MIN_QUINTILE_WIDTH_RATIO * widths[:-1]).all()
    return bool(is_decreasing and widths[3] > _MIN_TAIL_WIDTH_RATIO * widths[0])


def _is_separated_from_next(values: Array, step: float) -> Array:
    """Mark the ascending `values` whose next spacing is far wider than the spacings after it."""
    next_indices = np.arange(1, len(values))
    last_indices = np.minimum(next_indices + _NEIGHBOUR_COUNT, len(values) - 1)
    spacings = (values[last_indices] - values[1:]) / np.maximum(last_indices - next_indices, 1)
    return np.append(np.diff(values) > _NEIGHBOUR_COUNT * np.maximum(spacings, step), True)
