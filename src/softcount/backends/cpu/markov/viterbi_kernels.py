"""The two passes of the Viterbi algorithm over a tile, in log space."""

from typing import TypeAlias

import numpy as np

from softcount.core.types import Array
from softcount.runtime.intrinsics import load_scalar
from softcount.runtime.jit import inlined, kernel, leaf_kernel
from softcount.runtime.simd import BLOCK, load, load_short_column, maximum, splat, store

Four: TypeAlias = tuple[float, float, float, float]


@kernel
def compute_scores(
    log_densities: Array,
    start_mask: Array,
    log_start: Array,
    log_transitions: Array,
    source_ranges: Array,
    scores: Array,
) -> None:
    """Run the max-product forward pass over a tile (K, B). `start_mask` marks sequence starts.

    `scores` is flat: the K scores of the row before the tile, K for each row, and `BLOCK` of
    padding. The last vector of a row may extend into the next row, which then overwrites it.
    """
    n_states = len(log_densities)
    for row in range(len(start_mask)):
        previous = np.uintp(row * n_states)
        for block in range(0, n_states, BLOCK):
            if start_mask[row]:
                best = load(log_start, (block,), BLOCK)
            else:
                best = splat(-np.inf, BLOCK)
                for i in range(source_ranges[block // BLOCK, 0], source_ranges[block // BLOCK, 1]):
                    candidate = load(log_transitions, (i, block), BLOCK) + scores[previous + i]
                    best = maximum(candidate, best)
            best += load_short_column(log_densities, block, row)
            store(scores, ((row + 1) * n_states + block,), best)


@inlined
def _maximize_score(scores: Four, log_probabilities: Four) -> float:
    a, b = scores[0] + log_probabilities[0], scores[1] + log_probabilities[1]
    c, d = scores[2] + log_probabilities[2], scores[3] + log_probabilities[3]
    a, c = a if a > b else b, c if c > d else d
    return a if a > c else c


@inlined
def _get_four(values: Array, last: int) -> Four:
    return values[0], values[min(1, last)], values[min(2, last)], values[last]


@leaf_kernel
def compute_scores_small(
    log_densities: Array,
    start_mask: Array,
    log_start: Array,
    log_transitions: Array,
    source_ranges: Array,
    scores: Array,
) -> None:
    """As `compute_scores`, for at most four states, whose scores then stay in registers.

    With fewer, the last state is repeated.
    """
    n_states, last = len(log_densities), len(log_densities) - 1
    second, third = min(1, last), min(2, last)
    into_a, into_b = (
        _get_four(log_transitions[:, 0], last),
        _get_four(log_transitions[:, second], last),
    )
    into_c, into_d = (
        _get_four(log_transitions[:, third], last),
        _get_four(log_transitions[:, last], last),
    )
    current, start = _get_four(scores, last), _get_four(log_start, last)
    for row in range(len(start_mask)):
        a, b = _maximize_score(current, into_a), _maximize_score(current, into_b)
        c, d = _maximize_score(current, into_c), _maximize_score(current, into_d)
        if start_mask[row]:
            a, b, c, d = start
        current = (
            a + load_scalar(log_densities, (0, row)),
            b + load_scalar(log_densities, (second, row)),
            c + load_scalar(log_densities, (third, row)),
            d + load_scalar(log_densities, (last, row)),
        )
        first = np.uintp((row + 1) * n_states)  # Any extra scores are overwritten by the next row.
        for k in range(len(current)):
            scores[first + np.uintp(k)] = current[k]


@kernel
def backtrack_path(
    scores: Array, end_mask: Array, log_incoming: Array, ranges: Array, next_state: int, path: Array
) -> None:
    """Backtrack through `scores` (n, K) from `next_state`, the state of the row after the tile.

    `log_incoming[j]` holds the log-probabilities of moving to j, with STOP as the last j. A tie
    goes to the lower state.
    """
    stop, state, row = np.uintp(scores.shape[1]), np.uintp(next_state), len(path) - 1
    while row >= 0:
        successor = state = stop if end_mask[row] else state
        # While the state is constant, a row has no data dependency on the result of the next.
        while state == successor:
            best, state = -np.inf, np.uintp(0)
            for k in range(ranges[successor, 0], ranges[successor, 1]):
                score = scores[np.uintp(row), k] + log_incoming[successor, k]
                if score > best:
                    best, state = score, np.uintp(k)
            path[row] = state
            row -= 1
            if row < 0 or end_mask[row]:
                break
