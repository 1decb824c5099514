"""The explicit-duration recursions, in logarithms.

For each state, the forward pass keeps a window of the steps at which the current stay may have
begun. It drops the oldest once the later ones outweigh it by a given factor, whatever observations
follow; `DurationTables.log_envelope` provides that bound. A step therefore costs
K (K + window length), and a window grows only while a long stay is plausible.

Vector loads run up to `BLOCK` entries past a window, where one operand is always -inf.
"""

import math
from typing import NamedTuple

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import inlined, kernel
from softcount.runtime.simd import BLOCK, load, maximum, splat, store, sum_of
from softcount.runtime.vector_math import compute_exp

# The stays that begin at a step are not counted if their total posterior is below this.
_MIN_LOG_POSTERIOR = math.log(1e-30)


class LogChain(NamedTuple):
    """Log-probabilities with K rows. All but `envelope` end in `BLOCK` columns of -inf.

    `incoming[j, i]` and `outgoing[i, j]` are the transition from i to j. The other tables are those
    of `DurationTables`, for the L draws of `envelope`.
    """

    incoming: Array
    outgoing: Array
    pmf: Array
    survival: Array
    reversed_pmf: Array
    reversed_survival: Array
    envelope: Array


class Trellis(NamedTuple):
    """The results of the forward pass over N rows in S sequences.

    Each log-probability is joint with the observations so far, less the sum of their `shifts`.

    Attributes
    ----------
    log_densities : ndarray of shape (N, K)
    shifts : ndarray of shape (N,)
        -inf at the row where a sequence becomes impossible.
    entries, exits : ndarray of shape (N, K)
        That a stay begins at the row, before its observation; that a stay ends at the row.
    window_lengths : ndarray of shape (N, K)
    finals : ndarray of shape (S, K)
        That the last row is in each state.
    occupancies : ndarray of shape (N, K) or (0, K)
        The same for each row.
    """

    log_densities: Array
    shifts: Array
    entries: Array
    exits: Array
    window_lengths: Array
    finals: Array
    occupancies: Array


@inlined
def _compute_log_dot(
    left: Array,
    left_index: tuple[int, int],
    right: Array,
    right_index: tuple[int, int],
    count: int,
    use_max: bool,
    scratch: Array,
) -> float:
    """Return the log-sum-exp, or the maximum, of the sums of `count` entries of two rows."""
    (i, left_start), (j, right_start) = left_index, right_index
    maxima = splat(-np.inf, BLOCK)
    for x in range(0, count, BLOCK):
        terms = load(left, (i, left_start + x), BLOCK) + load(right, (j, right_start + x), BLOCK)
        maxima = maximum(terms, maxima)
    store(scratch, (0, 0), maxima)
    largest = -np.inf
    for x in range(BLOCK):
        largest = max(largest, scratch[0, x])
    if use_max or largest == -np.inf:
        return largest
    totals = splat(0.0, BLOCK)
    for x in range(0, count, BLOCK):
        terms = load(left, (i, left_start + x), BLOCK) + load(right, (j, right_start + x), BLOCK)
        totals += compute_exp(terms - largest)
    return largest + math.log(sum_of(totals))


@inlined
def _add_to_window(windows: Array, k: int, first: int, count: int, value: float) -> None:
    for x in range(first, first + count, BLOCK):
        store(windows, (k, x), load(windows, (k, x), BLOCK) + value)


@kernel
def run_forward(
    chain: LogChain,
    trellis: Trellis,
    bounds: Array,
    sequences: Array,
    initial: Array,
    use_max: bool,
    log_tolerance: float,
    windows: Array,
) -> bool:
    """Fill `trellis` for `sequences`. Return false if a window outgrows the tables of `chain`.

    Column p of `windows` is for the stays that began at position p, without their duration term.
    Its first columns are `initial` (K, A), of which the last is for the first row of a sequence.
    """
    state_count, table_length = chain.envelope.shape
    scratch, exits = np.empty((1, BLOCK)), np.full((1, state_count + BLOCK), -np.inf)
    firsts, history = np.empty(state_count, np.intp), initial.shape[1] - 1
    for sequence in sequences:
        start, stop = bounds[sequence], bounds[sequence + 1]
        for k in range(state_count):
            firsts[k] = 0
            for p in range(history + stop - start + BLOCK + 1):
                windows[k, p] = initial[k, p] if p <= history else -np.inf
        level = 0.0
        for t in range(start, stop):
            p, largest = history + t - start, -np.inf
            for k in range(state_count):
                largest = max(largest, trellis.log_densities[t, k])
            shift = largest + level if largest > -np.inf else 0.0
            level = -np.inf
            for k in range(state_count):
                first, count = firsts[k], p + 1 - firsts[k]
                if count > table_length:
                    return False
                trellis.entries[t, k], trellis.window_lengths[t, k] = windows[k, p], count
                _add_to_window(windows, k, first, count, trellis.log_densities[t, k] - shift)
                window, draws = (k, first), (k, table_length - count)
                total = _compute_log_dot(
                    windows, window, chain.reversed_pmf, draws, count, use_max, scratch
                )
                trellis.exits[t, k] = exits[0, k] = total
                level = max(level, total)
                if t == stop - 1 or len(trellis.occupancies):
                    trellis.finals[sequence, k] = _compute_log_dot(
                        windows, window, chain.reversed_survival, draws, count, use_max, scratch
                    )
                    if len(trellis.occupancies):
                        trellis.occupancies[t, k] = trellis.finals[sequence, k]
                limit = total + log_tolerance if total > -np.inf else np.inf
                while first <= p and windows[k, first] + chain.envelope[k, p - first] < limit:
                    windows[k, first] = -np.inf
                    first += 1
                firsts[k] = first
            trellis.shifts[t] = shift if level > -np.inf else -np.inf
            if level == -np.inf:
                break
            for k in range(state_count):
                windows[k, p + 1] = _compute_log_dot(
                    exits, (0, 0), chain.incoming, (k, 0), state_count, use_max, scratch
                )
    return True


@kernel
def run_backward(
    chain: LogChain,
    trellis: Trellis,
    bounds: Array,
    sequences: Array,
    log_totals: Array,
    weights: Array,
    windows: Array,
    posteriors: Array,
    counts: tuple[Array, Array, Array],
) -> None:
    """Add the weighted `posteriors` (K, N) and `counts` of `sequences`.

    The counts are of transitions (K, K), and of the draws of complete and censored stays (K, L).
    `log_totals` is the log-sum-exp of `trellis.finals`. Column p of `windows` is for the stays
    that end at position p.
    """
    transition_counts, complete_counts, censored_counts = counts
    state_count, table_length = chain.envelope.shape
    scratch = np.empty((1, table_length + BLOCK))
    futures = np.full((1, state_count + BLOCK), -np.inf)
    lasts, to_end = np.empty(state_count, np.intp), np.empty(state_count)
    for sequence in sequences:
        start, weight = bounds[sequence], weights[sequence]
        length, log_total = bounds[sequence + 1] - start, log_totals[sequence]
        for k in range(state_count):
            lasts[k], to_end[k] = length - 1, 0.0
            for p in range(length + BLOCK):
                windows[k, p] = -np.inf
        for p in range(length - 1, -1, -1):
            t = start + p
            for k in range(state_count):
                last = lasts[k]
                while last - p >= trellis.window_lengths[start + last, k]:
                    windows[k, last] = -np.inf
                    last -= 1
                lasts[k], count = last, last + 1 - p
                log_density = trellis.log_densities[t, k] - trellis.shifts[t]
                _add_to_window(windows, k, p, count, log_density)
                future = _compute_log_dot(windows, (k, p), chain.pmf, (k, 0), count, False, scratch)
                censored = -np.inf
                if last == length - 1:
                    to_end[k] += log_density
                    censored = to_end[k] + chain.survival[k, count - 1]
                    future = np.logaddexp(future, censored)
                futures[0, k], past = future, trellis.entries[t, k] - log_total
                if past + future < _MIN_LOG_POSTERIOR:
                    continue
                for x in range(0, count, BLOCK):
                    terms = load(windows, (k, p + x), BLOCK) + load(chain.pmf, (k, x), BLOCK)
                    store(scratch, (0, x), compute_exp(terms + past) * weight)
                ongoing = weight * math.exp(past + censored)
                censored_counts[k, count - 1] += ongoing
                for x in range(count - 1, -1, -1):
                    complete_counts[k, x] += scratch[0, x]
                    ongoing += scratch[0, x]
                    posteriors[k, t + x] += ongoing
                for i in range(state_count if p else 0):
                    log_joint = trellis.exits[t - 1, i] + chain.incoming[k, i] + future
                    transition_counts[i, k] += weight * math.exp(log_joint - log_total)
            for k in range(state_count if p else 0):
                windows[k, p - 1] = _compute_log_dot(
                    futures, (0, 0), chain.outgoing, (k, 0), state_count, False, scratch
                )


@inlined
def _choose_index(log_weights: Array, count: int, uniform: float) -> int:
    """Draw one of the first `count` indices or, if `uniform` is negative, return the best."""
    best = 0
    for x in range(count):
        if log_weights[x] > log_weights[best]:
            best = x
    if uniform < 0:
        return best
    largest, total = log_weights[best], 0.0
    for x in range(count):
        total += math.exp(log_weights[x] - largest)
        log_weights[x] = total
    for x in range(count):
        if log_weights[x] > uniform * total:
            return x
    return best


@kernel
def trace_path(
    chain: LogChain, trellis: Trellis, bounds: Array, uniforms: Array, path: Array
) -> None:
    """Choose each stay from the last to the first, by `_choose_index` with `uniforms` (N, 2)."""
    state_count, table_length = chain.envelope.shape
    terms = np.empty(max(state_count, table_length))
    for sequence in range(len(bounds) - 1):
        t, table = bounds[sequence + 1] - 1, chain.survival
        for k in range(state_count):
            terms[k] = trellis.finals[sequence, k]
        while t >= bounds[sequence]:
            state, log_density = _choose_index(terms, state_count, uniforms[t, 0]), 0.0
            for x in range(trellis.window_lengths[t, state]):
                log_density += trellis.log_densities[t - x, state] - trellis.shifts[t - x]
                terms[x] = trellis.entries[t - x, state] + log_density + table[state, x]
            for _ in range(
                1 + _choose_index(terms, trellis.window_lengths[t, state], uniforms[t, 1])
            ):
                path[t] = state
                t -= 1
            table = chain.pmf
            for k in range(state_count):
                terms[k] = trellis.exits[max(t, 0), k] + chain.incoming[state, k]
