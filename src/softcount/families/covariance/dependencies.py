"""Constant and linearly dependent columns, which make every covariance matrix singular."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.column_statistics import ColumnStatistics, TableStatistics
from softcount.families.covariance.constraints import (
    compute_variance_floor,
    find_null_directions,
    raise_floor_to_range,
)

_MIN_LOADING = 1e-4


@dataclass(frozen=True, eq=False)
class Dependencies:
    """The directions in which D columns do not vary.

    Attributes
    ----------
    is_constant, is_dependent : ndarray of bool, shape (D,)
        Whether a column is constant; whether it varies but is part of a linear dependency.
    rank_deficiency : int
        The number of directions, including the constant columns.
    """

    is_constant: Array
    is_dependent: Array
    rank_deficiency: int

    @classmethod
    def from_constant_mask(cls, is_constant: Array) -> "Dependencies":
        """Describe columns without testing for linear dependencies, given `is_constant` (D,)."""
        return cls(is_constant, np.zeros_like(is_constant), int(is_constant.sum()))


def find_dependencies(columns: ColumnStatistics) -> Dependencies:
    """Find the constant columns, and the linear dependencies among the complete rows.

    Parameters
    ----------
    columns : ColumnStatistics

    Returns
    -------
    Dependencies
    """
    is_constant = columns.numeric.is_constant
    floor = compute_variance_floor(columns.numeric.scale[~is_constant])
    for use_all_rows in (False, True):  # A dependency in the sample is confirmed on all rows.
        covariance = columns.compute_covariance(use_all_rows)
        if covariance is None or not (directions := find_null_directions(covariance, floor)).any():
            return Dependencies.from_constant_mask(is_constant)
    is_dependent = np.zeros_like(is_constant)
    is_dependent[~is_constant] = np.abs(directions).max(axis=1) > _MIN_LOADING
    rank_deficiency = int(is_constant.sum() + directions.any(axis=0).sum())
    return Dependencies(is_constant, is_dependent, rank_deficiency)


def choose_floor(columns: ColumnStatistics, dependencies: Dependencies) -> Array:
    """Return the variance floor (D,), which is raised for widely spread dependent columns.

    Parameters
    ----------
    columns : ColumnStatistics
    dependencies : Dependencies

    Returns
    -------
    ndarray of shape (D,)
    """
    floor = compute_variance_floor(columns.numeric.scale)
    if not isinstance(columns, TableStatistics):
        stored_floor = columns.get_stored_floor()
        return floor if stored_floor is None else stored_floor
    if not dependencies.is_dependent.any():
        return floor
    ranges = np.nanmax(columns.numbers, axis=0) - np.nanmin(columns.numbers, axis=0)
    return raise_floor_to_range(floor, ranges * dependencies.is_dependent)


def format_degenerate_columns(columns: ColumnStatistics, dependencies: Dependencies) -> list[str]:
    """Format the warnings about constant and linearly dependent columns.

    Parameters
    ----------
    columns : ColumnStatistics
    dependencies : Dependencies

    Returns
    -------
    list of str
    """
    masks = {
        "constant": dependencies.is_constant,
        "linearly dependent, one being determined by the others": dependencies.is_dependent,
    }
    return [
        f"column {format_list([*compress(columns.names, mask)])}: {problem}; this adds no "
        "information, and inflates the log-likelihood"
        for problem, mask in masks.items()
        if mask.any()
    ]
