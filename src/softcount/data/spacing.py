"""Tests of whether numbers are spaced like a clock or a counter, as opposed to a measurement.

Each takes non-missing values in their input order. `sequence_ids` is the sequence of each value, or
None for independent rows. The tests tolerate deleted rows, so they also apply to a random sample.
"""

import numpy as np

from softcount.core.types import Array

_MIN_STEP_COUNT = 10
_MIN_SHUFFLED_COUNT = 20
_MIN_UNIFORM_COUNT = 100
_MIN_EXPECTED_COLLISIONS = 10


def compute_steps(values: Array, sequence_ids: Array | None) -> Array:
    """Return the differences of adjacent `values` that are in the same sequence."""
    steps = np.diff(values)
    return steps if sequence_ids is None else steps[sequence_ids[1:] == sequence_ids[:-1]]


def is_clock(values: Array, sequence_ids: Array | None, is_bare_name: bool) -> bool:
    """Return whether a column that is named like a time is a clock, and not a duration.

    `is_bare_name` is true for a name such as "time" or "day", which needs less evidence.
    """
    steps = compute_steps(values, sequence_ids)
    steps = steps[steps != 0]
    if len(steps) < (_MIN_STEP_COUNT if sequence_ids is None else 4):
        return False
    ordered_fraction = max(np.mean(steps > 0), np.mean(steps < 0))
    # Independent rows may be sorted by a duration, so order alone is evidence only in a sequence.
    if sequence_ids is not None and is_bare_name and ordered_fraction >= 0.95:
        return True
    if ordered_fraction >= 0.8:
        # A sorted integer duration also has constant steps, but its values repeat unevenly.
        is_mostly_distinct = 2 * len(steps) > len(values) or sequence_ids is not None
        if (is_mostly_distinct and _is_regular(steps)) or _is_uniform(values):
            return True
    if len(values) < _MIN_SHUFFLED_COUNT:
        return False
    order = np.argsort(values) if sequence_ids is None else np.lexsort((values, sequence_ids))
    sorted_steps = compute_steps(values[order], sequence_ids)
    if np.mean(sorted_steps > 0) >= 0.9 and _is_regular(sorted_steps, min_fraction=0.7):
        return True
    return is_bare_name and len(values) >= _MIN_UNIFORM_COUNT and _is_uniform(values)


def has_constant_increment(values: Array, sequence_ids: Array) -> bool:
    """Return whether over 80% of the steps within the sequences are one non-zero number."""
    steps = compute_steps(values, sequence_ids)
    if len(steps) < _MIN_STEP_COUNT:
        return False
    return _is_regular(steps, min_fraction=0.8, tolerance=1e-3)


def is_row_number(values: Array, is_entity_name: bool) -> bool:
    """Return whether integers number the rows. `is_entity_name` is true for "index" or "case"."""
    count, span = len(values), np.ptp(values) + 1
    if count <= _MIN_STEP_COUNT or span < count:
        return False
    # Independent measurements in so narrow a range would have repeated values.
    is_dense = span == count or count**2 / (2 * span) >= _MIN_EXPECTED_COLLISIONS
    is_increasing = bool((values[1:] > values[:-1]).all())
    if not is_dense and is_entity_name + is_increasing + (count >= _MIN_SHUFFLED_COUNT) < 2:
        return False
    steps = np.diff(values if is_increasing else np.sort(values))
    if not steps.all() or span > 2**53:
        return False
    # Multiples of a larger step are the levels of a design, such as doses.
    return is_entity_name or (
        np.gcd.reduce(steps.astype(np.int64)) == 1 and (is_dense or _is_uniform(values))
    )


def has_runs(values: Array) -> bool:
    """Return whether many values each occupy one run of rows, as the subjects of a panel do."""
    run_values = values[np.flatnonzero(np.diff(values, prepend=np.nan))]
    run_count = len(run_values)
    return (
        _MIN_STEP_COUNT < run_count <= len(values) / 2 and len(np.unique(run_values)) == run_count
    )


def _is_regular(steps: Array, min_fraction: float = 0.6, tolerance: float = 0.25) -> bool:
    """Whether at least `min_fraction` of `steps` are within `tolerance` of their median."""
    median = np.median(steps)
    return bool(np.mean(np.abs(steps - median) < tolerance * abs(median)) >= min_fraction)


def _is_uniform(values: Array) -> bool:
    """Whether the Kolmogorov-Smirnov distance from a uniform distribution is small."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= _MIN_STEP_COUNT:
        return False
    quantiles = (np.cumsum(counts) - counts / 2) / len(values)
    distance = np.abs((levels - levels[0]) / np.ptp(levels) - quantiles).max()
    return bool(distance < 0.1)
