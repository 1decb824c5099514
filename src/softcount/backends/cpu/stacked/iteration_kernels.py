"""The step control of fused iterations, and the M-steps of the plain latent processes."""

from typing import NamedTuple

import numpy as np

from softcount.core.types import Array
from softcount.engine import convergence
from softcount.families.densities import LOG_ZERO
from softcount.runtime.jit import internal_kernel, leaf_kernel

RUNNING, CONVERGED, OUTRANKED, EXHAUSTED, STALLED = range(5)
"""The status of a run. A stalled run has an EM update that these kernels cannot evaluate."""

RUN_STATE = np.dtype(
    [
        ("status", np.int64),
        ("first_length", np.int64),  # The length of the history before the first iteration.
        ("length", np.int64),
        ("max_length", np.int64),
        ("streak", np.int64),  # The iterations since the start or since the last rejection.
        ("is_accepted", np.int64),  # Whether the last candidate was.
        ("threshold", np.float64),
        ("target", np.float64),
    ]
)


class RunProgress(NamedTuple):
    """The progress of R runs, whose candidates are sums of shape (K, W).

    Attributes
    ----------
    states : ndarray of `RUN_STATE`, shape (R,)
    histories : ndarray of shape (R, max_length)
    accepted : ndarray of shape (R, 2, K, W)
        The last accepted candidate of each run, and the sums of its E-step.
    is_count : ndarray of bool, shape (W,)
        The sums that cannot be negative.
    """

    states: Array
    histories: Array
    accepted: Array
    is_count: Array


_MOMENTUM_DELAY = 3.0
# An extrapolated count is at least this fraction of the count, because EM never leaves a 0.
_MIN_COUNT_FRACTION = 0.25
_RELATIVE_ROUNDING_ERROR = 1e-12

_has_converged = internal_kernel(convergence.has_converged)
_can_reach_objective = internal_kernel(convergence.can_reach_objective)


@leaf_kernel
def review_candidates(
    log_likelihoods: Array, sums: Array, progress: RunProgress, active: Array, candidates: Array
) -> int:
    """Accept or reject the candidate of each of the A `active` runs, and write its next one.

    The M-steps on `candidates` (A, K, W) have given `log_likelihoods` (A) and `sums` (A, K, W). The
    next candidate is `sums` plus Nesterov's momentum or, after a rejection, the EM update.

    Returns the number of runs that continue. They move to the front of `active` and `candidates`.
    """
    (states, histories, accepted, is_count), (size, width) = progress, sums.shape[1:]
    count = 0
    for index in range(len(active)):
        run, objective = active[index], log_likelihoods[index]
        state = states[run]
        previous = histories[run, state.length - 1]
        is_extrapolated = state.streak > 1
        tolerance = 0.0 if is_extrapolated else _RELATIVE_ROUNDING_ERROR * abs(previous)
        state.is_accepted = previous - tolerance <= objective < np.inf
        if state.is_accepted:
            momentum = state.streak / (state.streak + _MOMENTUM_DELAY)
            for k in range(size):
                for j in range(width):
                    value = sums[index, k, j]
                    extrapolated = value + momentum * (value - accepted[run, 1, k, j])
                    minimum = _MIN_COUNT_FRACTION * value if is_count[j] else -np.inf
                    accepted[run, 0, k, j], accepted[run, 1, k, j] = candidates[index, k, j], value
                    candidates[count, k, j] = max(extrapolated, minimum)
            histories[run, state.length] = objective
            state.length += 1
            state.streak += 1
            history = histories[run, : state.length]
            is_late = state.length - state.first_length >= convergence.MIN_PASSES_BEFORE_PRUNING
            if state.threshold > 0 and _has_converged(history, state.threshold, True):
                state.status = CONVERGED
            elif is_late and not _can_reach_objective(history, state.target):
                state.status = OUTRANKED
            elif state.length == state.max_length:
                state.status = EXHAUSTED
        elif is_extrapolated:
            state.streak = 0
            for k in range(size):
                for j in range(width):
                    candidates[count, k, j] = accepted[run, 1, k, j]
        else:
            state.status = STALLED
        if state.status == RUNNING:
            active[count] = run
            count += 1
    return count


@leaf_kernel
def estimate_log_weights(sums: Array, tables: Array) -> None:
    """Write the last column of the `tables` (R, K, F + 1) of mixtures, given their `sums`."""
    column = sums.shape[2] - 1
    for run in range(len(sums)):
        total = 0.0
        for k in range(sums.shape[1]):
            total += sums[run, k, column]
        for k in range(sums.shape[1]):
            tables[run, k, column] = max(np.log(sums[run, k, column] / total), LOG_ZERO)


@leaf_kernel
def estimate_chain_terms(sums: Array, can_start: Array, has_stop: bool, tables: Array) -> None:
    """Write the last K + 2 columns of the `tables` of Markov chains, given their `sums`."""
    size, start_column = sums.shape[1], sums.shape[2] - 1
    first, stop = start_column - 1 - size, start_column - (not has_stop)
    for run in range(len(sums)):
        start_total = 0.0
        for k in range(size):
            start_total += sums[run, k, start_column] * can_start[k]
        for k in range(size):
            tables[run, k, start_column] = sums[run, k, start_column] * can_start[k] / start_total
            total = 0.0
            for column in range(first, stop):
                total += sums[run, k, column]
            for column in range(first, stop):
                tables[run, k, column] = sums[run, k, column] / total
