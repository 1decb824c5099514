"""Adapts the families that `family="auto"` assigns by column type to the data and the model.

Each rule has a cheap screen, which most data pass unchanged. Pilot fits decide the remaining cases.
"""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, cast

import numpy as np
import pandas as pd
import scipy

from softcount.core.errors import Message, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.column_statistics import TableStatistics
from softcount.data.outliers import find_gross_outliers, has_heavy_tails
from softcount.families.base import Family
from softcount.families.categorical import Categorical
from softcount.families.covariance.structures import StructureName
from softcount.families.gaussian import Gaussian
from softcount.families.poisson import Poisson
from softcount.families.product import FamilyChoice
from softcount.families.registry import Assignment
from softcount.families.student_t import StudentT
from softcount.models.components.pilot import PilotFit, PilotFitter

# With more rows than this for each component and column, a full covariance is reliable.
_RELIABLE_ROWS_PER_COLUMN = 5
# With fewer, it is singular or nearly so.
_MIN_ROWS_PER_COLUMN = 2
# From this many columns, a component with this fraction of the rows is also looked for.
_MIN_WIDE_COLUMNS, _SMALL_FRACTION = 10, 0.02
_MIN_AGREEMENT = 0.9
_MIN_ACCURACY_GAIN = 0.02
# Integer columns with fewer values are codes, whose order no rule may use.
_MIN_COUNT_LEVELS = 4
_MAX_SMALL_COUNT = 30
# A latent class model of fewer columns is not identifiable.
_MIN_LATENT_CLASS_COLUMNS = 3
_MAX_REPORTED_ROWS = 3


class FamilySelector:
    """Chooses count families, the covariance structure and the tails.

    Parameters
    ----------
    pilot : PilotFitter
    size : int
        The number of components.
    class_count : int
        The number of labels; 0 without labels.
    can_compare : bool
        Whether the likelihoods of pilot fits are comparable. If not, none is run.
    """

    def __init__(
        self, pilot: PilotFitter[Any], size: int, class_count: int, can_compare: bool
    ) -> None:
        self._pilot = pilot
        self._statistics = pilot.statistics
        self._size = size
        self._class_count = class_count
        self._can_compare = can_compare and len(pilot.inputs) > max(size, 2)
        self._reasons: list[str] = []
        self._warnings: list[str] = []

    def choose_families(self, assignment: Assignment) -> FamilyChoice:
        """Return `assignment`, with each family replaced where it does not suit the data."""
        if columns := _get_columns(assignment, Gaussian):
            statistics = self._statistics.select(columns)
            statistics.check_observed()
            outliers = find_gross_outliers(statistics.numbers)
            structure = self._choose_structure(assignment, statistics, outliers)
            assignment = _set_family(assignment, columns, Gaussian(structure))
            if self._needs_heavy_tails(assignment, statistics, outliers):
                assignment = _set_family(assignment, columns, StudentT(structure))
                if structure == "full":
                    assignment = self._validate_correlations(assignment, columns)
        if self._can_compare and not self._class_count:
            assignment = self._order_counts(assignment)
        return FamilyChoice(assignment, self._reasons, self._warnings)

    def _choose_structure(
        self, assignment: Assignment, statistics: TableStatistics, outliers: Array
    ) -> StructureName:
        """Restrict the covariances if a component has too few rows for a full matrix."""
        size, column_count = self._size, len(statistics.names)
        reliable_rows = min(_RELIABLE_ROWS_PER_COLUMN * (column_count + 1), column_count**2 + 1)
        row_count = _count_distinct_rows(statistics, size * reliable_rows)
        if column_count == 1 or (size == 1 and row_count > column_count + 1):
            return "full"

        @cache
        def fit_structure(name: StructureName) -> PilotFit:
            candidate = _set_family(assignment, statistics.names, Gaussian(name))
            return self._pilot.fit_candidate(candidate, size, outliers)

        min_rows = _MIN_ROWS_PER_COLUMN * (column_count + 1)
        if row_count >= size * reliable_rows:
            # The average component has enough rows, but with many columns a small one may not.
            is_wide = column_count >= _MIN_WIDE_COLUMNS and row_count * _SMALL_FRACTION < min_rows
            if not (is_wide and self._can_compare):
                return "full"
            diagonal = fit_structure("diag")
            if diagonal.is_degenerate or np.bincount(diagonal.components).min() >= min_rows:
                return "full"
        names: list[StructureName] = ["diag"]
        if self._can_compare and row_count > size + column_count + 1:
            names += ["tied", "full"] if row_count >= size * min_rows else ["tied"]
        if len(names) > 1:
            names.sort(
                key=lambda name: (fit_structure(name).is_degenerate, fit_structure(name).bic)
            )
        best = names[0]
        if "full" in names and (
            best == "full" or _is_equivalent(fit_structure("full"), fit_structure(best), size)
        ):
            return "full"
        self._reasons.append(
            f"The covariance is {best}, because {row_count:,} rows are too few to estimate a full "
            f"matrix of {column_count:,} columns for each component."
        )
        return best

    def _needs_heavy_tails(
        self, assignment: Assignment, statistics: TableStatistics, outliers: Array
    ) -> bool:
        codes, size = self._pilot.label_codes, self._size
        if codes is not None and has_heavy_tails(statistics.numbers, codes, self._class_count):
            self._reasons.append("Student's t is used, because the classes have heavy tails.")
            return True
        if not len(outliers):
            return False
        if self._can_compare and size > 1 and not self._class_count:
            smaller, requested = (
                self._pilot.fit_candidate(assignment, count, outliers) for count in (size - 1, size)
            )
            if smaller.bic < requested.bic:
                return False  # The other rows leave a component for the outliers.
        format_location = self._statistics.table.format_location
        locations = "; ".join(map(format_location, outliers[:_MAX_REPORTED_ROWS].tolist()))
        if len(outliers) > _MAX_REPORTED_ROWS:
            locations += f"; and {len(outliers) - _MAX_REPORTED_ROWS:,} more"
        self._reasons.append("Student's t is used, because the data have gross outliers.")
        self._warnings.append(
            Message(
                f"the data have gross outliers ({locations}), so the numeric columns have ",
                Option("family", "student_t"),
                "; check for a data error",
            )
        )
        return True

    def _validate_correlations(
        self, assignment: Assignment, columns: Sequence[Hashable]
    ) -> Assignment:
        """Omit the correlations if they do not transfer from one labelled sequence to another."""
        lengths = self._pilot.inputs.lengths
        if not self._class_count or lengths is None or min(len(lengths), len(columns)) < 2:
            return assignment
        diagonal = _set_family(assignment, columns, StudentT("diag"))
        full_accuracy, diagonal_accuracy = (
            self._pilot.compute_held_out_accuracy(candidate, self._size)
            for candidate in (assignment, diagonal)
        )
        if diagonal_accuracy < full_accuracy + _MIN_ACCURACY_GAIN:
            return assignment
        self._reasons.append(
            f"The covariance is diag, because it labels {diagonal_accuracy:.0%} of held-out steps "
            f"correctly, and a full covariance {full_accuracy:.0%}."
        )
        return diagonal

    def _order_counts(self, assignment: Assignment) -> Assignment:
        """Give small counts an ordered family, unless the data support them as categories."""
        columns = _get_columns(assignment, Categorical)
        is_sequential = self._pilot.inputs.lengths is not None
        if not columns or (is_sequential and not self._statistics.table.is_frame):
            return assignment  # The integers of an unnamed sequence are symbols.
        levels = _get_integer_levels(self._statistics.select(columns))
        is_small = {
            name: min(ints) >= 0 and max(ints) <= _MAX_SMALL_COUNT for name, ints in levels.items()
        }
        used_count = sum(len(names) for _, names in assignment)
        if not is_sequential and len(columns) == used_count < _MIN_LATENT_CLASS_COLUMNS:
            counts = [name for name in levels if is_small[name]]
            numbers = [name for name in levels if not is_small[name]]
            ordered = _set_family(_set_family(assignment, numbers, Gaussian()), counts, Poisson())
            names = list(levels)
        else:
            names = [name for name in _find_count_columns(levels) if is_small[name]]
            ordered = _set_family(assignment, names, Poisson())
            if names and self._supports_categories(assignment, ordered):
                return assignment
        if names:
            self._reasons.append(
                f"The integers of column {format_list(names)} keep their order, because the data "
                "do not support unordered categories."
            )
        return ordered

    def _supports_categories(self, unordered: Assignment, ordered: Assignment) -> bool:
        """Whether unordered categories identify components, and fit better than `ordered`."""
        # The size is constant, so that `select` compares fits of the same families.
        bic = self._pilot.fit_candidate(unordered, 2).bic
        alternatives = ((unordered, 1), (ordered, 2))
        return all(bic < self._pilot.fit_candidate(*item).bic for item in alternatives)


def _get_columns(assignment: Assignment, family_class: type[Family]) -> Sequence[Hashable]:
    return next((names for family, names in assignment if type(family) is family_class), ())


def _set_family(assignment: Assignment, columns: Sequence[Hashable], family: Family) -> Assignment:
    """Move `columns` to a group of `family`, which precedes the remainder of their old group."""
    moved, updated = set(columns), []
    for old_family, names in assignment:
        updated.append((family, [name for name in names if name in moved]))
        updated.append((old_family, [name for name in names if name not in moved]))
    return [(group_family, names) for group_family, names in updated if names]


def _count_distinct_rows(statistics: TableStatistics, limit: int) -> int:
    """Count so that a weight is equivalent to repeated rows. Far above `limit`, count all rows."""
    if statistics.row_count > min(4 * limit, len(statistics.table)):
        return statistics.row_count
    return len(set(map(bytes, np.ascontiguousarray(statistics.numbers))))


def _is_equivalent(fit: PilotFit, reference: PilotFit, size: int) -> bool:
    """Whether `fit` is valid, and divides the rows as `reference` does."""
    pairs = fit.components.astype(np.intp) * size + reference.components
    counts = np.bincount(pairs, minlength=size**2).reshape(size, size)
    # Jaccard indices, so that a small component counts as much as a large one.
    overlaps = counts / np.maximum(counts.sum(axis=0) + counts.sum(axis=1)[:, None] - counts, 1)
    agreement = overlaps[scipy.optimize.linear_sum_assignment(overlaps, maximize=True)].mean()
    return not fit.is_degenerate and bool(agreement >= _MIN_AGREEMENT)


def _get_integer_levels(statistics: TableStatistics) -> dict[Hashable, list[int]]:
    """The values of each column of integers that are not declared to be categories."""
    return {
        name: sorted(cast(list[int], levels))
        for index, (name, levels) in enumerate(
            zip(statistics.names, statistics.get_levels(None), strict=True)
        )
        if len(levels) >= _MIN_COUNT_LEVELS
        and all(type(level) is int for level in levels)
        and not isinstance(statistics.table.get_dtype(index), pd.CategoricalDtype)
    }


def _find_count_columns(levels: dict[Hashable, list[int]]) -> list[Hashable]:
    """Exclude codes numbered 1, 2, ... and the items of a questionnaire, which share a scale."""
    maxima = [values[-1] for values in levels.values()]
    modal_count = max(map(maxima.count, set(maxima)), default=0)
    if modal_count >= max(_MIN_LATENT_CLASS_COLUMNS, len(maxima) / 2):
        return []
    return [
        name
        for name, values in levels.items()
        if values[0] == 0 or len(set(np.diff(values).tolist())) > 1
    ]
