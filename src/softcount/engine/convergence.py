"""Tests on the history of a run's objective: convergence and monotonicity.

A back end compiles them, so they use only what Numba supports.
"""

import math
from collections.abc import Sequence

from softcount.core.types import Array

CONVERGENCE_WINDOW = 4
"""The tests read at most this many gains."""

MIN_PASSES_BEFORE_PRUNING = 6
"""The first passes of a stage have small gains, because acceleration begins anew."""

_RELATIVE_EPSILON = 4e-16
_DECREASE_PER_OBSERVATION = 1e-5
_RELATIVE_DECREASE = 1e-9
_MAX_DEFICIT_RATIO = 50
# Gains fall this fast only if almost no information is missing, as with separated clusters.
_SUPERLINEAR_RATIO = 1e-5


def has_converged(history: Sequence[float] | Array, threshold: float, is_accelerated: bool) -> bool:
    """Return whether the recent and the predicted gains in `history` are below `threshold`."""
    if len(history) < 3:
        return False
    previous_gain, gain = history[-2] - history[-3], history[-1] - history[-2]
    if max(abs(previous_gain), abs(gain)) <= _RELATIVE_EPSILON * abs(history[-1]):
        return True
    if is_accelerated:  # The gains of extrapolation are irregular, so sum them over a window.
        if abs(gain) < min(threshold, _SUPERLINEAR_RATIO * previous_gain):
            return True
        window_size = min(CONVERGENCE_WINDOW, len(history) - 1)
        return abs(history[-1] - history[-1 - window_size]) < threshold
    # Aitken's criterion: plain EM converges linearly, so its gains are a geometric series.
    return abs(previous_gain) < threshold and (
        gain <= 0 or gain**2 < threshold * (previous_gain - gain)
    )


def is_objective_decrease(
    history: Sequence[float], objective: float, n_observations: float
) -> bool:
    """Return whether `objective` is not finite, or is below `history[-1]` beyond rounding error."""
    if len(history) == 1:  # A start may violate the bounds that the M-step then enforces.
        return not math.isfinite(objective)
    tolerance = _DECREASE_PER_OBSERVATION * n_observations + _RELATIVE_DECREASE * abs(history[-1])
    return not history[-1] - tolerance <= objective < math.inf


def can_reach_objective(history: Sequence[float] | Array, target: float) -> bool:
    """Return False if the recent gains of `history` are far too small to reach `target`."""
    recent_gain = history[-1] - history[max(-1 - CONVERGENCE_WINDOW, -len(history))]
    return target - history[-1] <= _MAX_DEFICIT_RATIO * abs(recent_gain)
