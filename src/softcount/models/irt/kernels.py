"""The loops of the E-step: one person at a time, vectorized over the quadrature nodes.

Person i has the patterns `codes[offsets[i] : offsets[i + 1]]`, so missing responses cost nothing.
A table has one row per pattern, and its node axis is padded to a multiple of `WIDTH`.
"""

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import kernel
from softcount.runtime.simd import load, maximum, splat, store, sum_of

WIDTH = 16
# Relative to the person's most probable node. `exp` is slow for arguments that underflow.
_MIN_LOG_POSTERIOR = -100.0
_NEGLIGIBLE_MASS = 1e-20


@kernel
def compute_log_posteriors(
    codes: Array, offsets: Array, table: Array, log_prior: Array, out: Array, maxima: Array
) -> None:
    """Fill `out` (B, Q) with `log_prior` plus each person's rows of `table`, minus `maxima` (B).

    `maxima` is also an output: the maximum of each row before the subtraction.
    """
    lane_maxima = np.empty(WIDTH)
    for person in range(len(out)):
        running_max = splat(-np.inf, WIDTH)
        for node in range(0, len(log_prior), WIDTH):
            total = load(log_prior, (node,), WIDTH)
            for index in range(offsets[person], offsets[person + 1]):
                total += load(table, (codes[index], node), WIDTH)
            store(out, (person, node), total)
            running_max = maximum(running_max, total)
        store(lane_maxima, (0,), running_max)
        row_max = lane_maxima[0]
        for lane in range(1, WIDTH):
            row_max = lane_maxima[lane] if lane_maxima[lane] > row_max else row_max
        maxima[person] = row_max
        for node in range(0, len(log_prior), WIDTH):
            shifted = load(out, (person, node), WIDTH) - row_max
            store(out, (person, node), maximum(shifted, _MIN_LOG_POSTERIOR))


@kernel
def accumulate_counts(
    codes: Array, offsets: Array, posteriors: Array, scales: Array, counts: Array
) -> None:
    """Add each person's `posteriors` (B, Q), times `scales` (B), to their rows of `counts`."""
    for person in range(len(posteriors)):
        for node in range(0, posteriors.shape[1], WIDTH):
            masses = load(posteriors, (person, node), WIDTH)
            if sum_of(masses) > _NEGLIGIBLE_MASS:  # On a long test, this skips nearly all nodes.
                masses *= scales[person]
                for index in range(offsets[person], offsets[person + 1]):
                    cell = (codes[index], node)
                    store(counts, cell, load(counts, cell, WIDTH) + masses)


@kernel
def add_digits(cells: Array, digit_values: Array, group_ends: Array, codes: Array) -> None:
    """Add `digit_values[cell]` to the code of the cell's group; group g ends at `group_ends[g]`."""
    for row in range(len(cells)):
        item = 0
        for group in range(len(group_ends)):
            code = codes[row, group]
            while item < group_ends[group]:
                code += digit_values[cells[row, item]]
                item += 1
            codes[row, group] = code
