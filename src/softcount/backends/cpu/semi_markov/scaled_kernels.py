"""The E-step of `kernels` in scaled probabilities, which needs no exponential for each entry.

Probabilities can underflow, and lose a path that later observations would make likely. Every stay
therefore begins with at least the probability `_FLOOR`. That exceeds what underflow can lose, so
the expected number of stays that begin through the floor bounds the error.

Windows are read in vectors of `BLOCK` entries, and are zero outside their range.
"""

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import kernel, leaf_kernel
from softcount.runtime.simd import BLOCK, load, maximum, splat, store, sum_of
from softcount.runtime.vector_math import compute_exp

DONE, SHORT_TABLES, INEXACT = range(3)
"""The status of a pass."""

TOLERANCE = 1e-18
"""The fraction of the likelihood that each truncation of a window, and the floor, may change."""

# The rows of a state's table. Draw x is at column `BLOCK + x`, counted from the end if reversed.
PMF, SURVIVAL, REVERSED_PMF, REVERSED_SURVIVAL, REVERSED_ENVELOPE = range(5)

# For each row and state, the filtered probabilities that a stay begins at the row (before its
# observation), ends there and continues; and the first position of the next row's window.
_ENTRY, _EXIT, _CONTINUATION, _FIRST = range(4)

_FLOOR = 1e-100
# Up to this, a window entry times a table entry that has underflowed is far below the floor.
_MAX_WINDOW_ENTRY = 1e140
# The posteriors are running differences, whose rounding errors reach this size.
_MIN_POSTERIOR = 1e-12


@kernel
def make_scaled_tables(log_pmf: Array, inverse_hazards: Array, log_envelope: Array) -> Array:
    """Convert `DurationTables` to probabilities (K, 5, L + 1 + 2 `BLOCK`), padded with zeros."""
    state_count, count = log_pmf.shape
    tables = np.zeros((state_count, 5, count + 2 * BLOCK))
    for k in range(state_count):
        for x in range(count):
            tables[k, PMF, BLOCK + x] = log_pmf[k, x]
            tables[k, REVERSED_ENVELOPE, BLOCK + count - 1 - x] = log_envelope[k, x]
        for row in (PMF, REVERSED_ENVELOPE):
            for x in range(BLOCK, BLOCK + count, BLOCK):
                store(tables, (k, row, x), compute_exp(load(tables, (k, row, x), BLOCK)))
            store(tables, (k, row, BLOCK + count), splat(0.0, BLOCK))
        for x in range(count):
            pmf, ratio = tables[k, PMF, BLOCK + x], inverse_hazards[k, x]
            survival = 1.0 if ratio > 1e100 else pmf * ratio
            column = BLOCK + count - 1 - x
            tables[k, SURVIVAL, BLOCK + x] = tables[k, REVERSED_SURVIVAL, column] = survival
            tables[k, REVERSED_PMF, column] = pmf
    return tables


@leaf_kernel
def run_forward(
    start: Array,
    transitions: Array,
    tables: Array,
    bounds: Array,
    values: Array,
    normalizers: Array,
    trellis: Array,
    windows: Array,
) -> int:
    """Filter the sequences at `bounds`, and return the status.

    `values` (N, K) are scaled densities. `normalizers` (N,) receives their expectation given the
    earlier rows. `trellis` (rows of the sequences, 4, K) is indexed by `_ENTRY` and the like.
    Position p of `windows` (K, longest sequence + `BLOCK`) is for the stay that began at p, without
    its duration term.
    """
    state_count, zero_column = len(start), tables.shape[2] - BLOCK - 1
    largest = splat(0.0, BLOCK)
    for sequence in range(len(bounds) - 1):
        for t in range(bounds[sequence], bounds[sequence + 1]):
            p, row, total = t - bounds[sequence], t - bounds[0], 0.0
            for k in range(state_count):
                entry = _FLOOR if p else _FLOOR + start[k]
                for i in range(state_count if p else 0):
                    entry += trellis[row - 1, _EXIT, i] * transitions[i, k]
                if p % BLOCK == 0:
                    store(windows, (k, p), splat(0.0, BLOCK))
                trellis[row, _ENTRY, k] = windows[k, p] = entry
                total += (entry + (trellis[row - 1, _CONTINUATION, k] if p else 0.0)) * values[t, k]
            normalizers[t], scale = total, 1 / total
            for k in range(state_count):
                first, factor = int(trellis[row - 1, _FIRST, k]) if p else 0, values[t, k] * scale
                origin = zero_column - p  # The column of the stay that began at position 0.
                if origin + first <= BLOCK:
                    return SHORT_TABLES
                ending = continuing = splat(0.0, BLOCK)
                for x in range(first, p + 1, BLOCK):
                    window = load(windows, (k, x), BLOCK) * factor
                    store(windows, (k, x), window)
                    largest = maximum(largest, window)
                    ending += window * load(tables, (k, REVERSED_PMF, origin + x), BLOCK)
                    survival = load(tables, (k, REVERSED_SURVIVAL, origin + x - 1), BLOCK)
                    continuing += window * survival
                trellis[row, _EXIT, k] = exit_total = sum_of(ending)
                trellis[row, _CONTINUATION, k] = sum_of(continuing)
                while first + BLOCK <= p:
                    envelope = load(tables, (k, REVERSED_ENVELOPE, origin + first), BLOCK)
                    bound = sum_of(load(windows, (k, first), BLOCK) * envelope)
                    if factor > 0.0 and not bound < TOLERANCE * exit_total:
                        break
                    first += BLOCK
                trellis[row, _FIRST, k] = first
            if not total > 0.0:
                return INEXACT
    return DONE if sum_of(largest) < _MAX_WINDOW_ENTRY else INEXACT


@leaf_kernel
def run_backward(
    transitions: Array,
    tables: Array,
    bounds: Array,
    weights: Array,
    values: Array,
    normalizers: Array,
    trellis: Array,
    windows: Array,
    state: Array,
    posteriors: Array,
    transition_counts: Array,
    draw_counts: Array,
) -> int:
    """Write the weighted `posteriors` (K, N), add the counts, and return the status.

    Position q of `windows` is for the stay that ends at q, and `state` (5, K) is scratch. The
    counts of transitions (K, K) and of complete stays `draw_counts[0]` (K, L + `BLOCK`) are yet to
    be multiplied by their probabilities; `draw_counts[1]` counts the censored stays.
    """
    state_count, error = len(transitions), 0.0
    futures, endings, to_end, occupancies, lasts = 0, 1, 2, 3, 4
    for sequence in range(len(bounds) - 1):
        weight, offset = weights[sequence], bounds[sequence] - bounds[0]
        length = bounds[sequence + 1] - bounds[sequence]
        for k in range(state_count):
            state[endings, k], state[to_end, k], state[lasts, k] = 0.0, 1.0, length - 1
            store(windows, (k, length), splat(0.0, BLOCK))
        for p in range(length - 1, -1, -1):
            t, row = bounds[sequence] + p, offset + p
            scale = 1 / normalizers[t]
            for k in range(state_count):
                last, factor = int(state[lasts, k]), values[t, k] * scale
                while last > p and trellis[offset + last - 1, _FIRST, k] > p:
                    windows[k, last] = 0.0
                    last -= 1
                state[lasts, k], windows[k, p] = last, state[endings, k]
                entry, total = weight * trellis[row, _ENTRY, k], splat(0.0, BLOCK)
                for x in range(0, last + 1 - p, BLOCK):
                    window = load(windows, (k, p + x), BLOCK) * factor
                    store(windows, (k, p + x), window)
                    total += window * load(tables, (k, PMF, BLOCK + x), BLOCK)
                    counts = load(draw_counts, (0, k, x), BLOCK)
                    store(draw_counts, (0, k, x), counts + window * entry)
                future = sum_of(total)
                if last == length - 1:
                    state[to_end, k] *= factor
                    censored = state[to_end, k] * tables[k, SURVIVAL, BLOCK + last - p]
                    draw_counts[1, k, last - p] += entry * censored
                    future += censored
                state[futures, k], error = future, error + future
                occupancy = state[occupancies, k] + trellis[row, _EXIT, k] * state[endings, k]
                if p == length - 1:
                    occupancy = trellis[row, _EXIT, k] + trellis[row, _CONTINUATION, k]
                is_positive = occupancy > _MIN_POSTERIOR and factor > 0.0
                posteriors[k, t] = weight * occupancy if is_positive else 0.0
                state[occupancies, k] = occupancy - trellis[row, _ENTRY, k] * future
            for i in range(state_count if p else 0):
                ending, exit_weight = 0.0, weight * trellis[row - 1, _EXIT, i]
                for k in range(state_count):
                    ending += transitions[i, k] * state[futures, k]
                    transition_counts[i, k] += exit_weight * state[futures, k]
                state[endings, i] = ending
    return DONE if _FLOOR * error <= TOLERANCE else INEXACT
