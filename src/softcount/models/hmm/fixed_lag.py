"""Fixed-lag smoothing of filtered state probabilities."""

from typing import Any

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.runtime.jit import kernel

# A filtered probability that underflowed must still receive the mass of a state that recovers.
_MIN_PROBABILITY = 1e-250


class FixedLagSmoother:
    """Buffers the last `lag` steps, and smooths each step when it leaves the buffer.

    Parameters
    ----------
    transitions : ndarray of shape (K, K)
    lag : int
    """

    def __init__(self, transitions: Array, lag: int) -> None:
        self._transitions, self._lag = transitions, lag
        self._pending = np.empty((0, len(transitions)))
        self._pending_index: pd.Index | None = None

    def add_steps(self, filtered: Array, index: pd.Index | None) -> tuple[Array, pd.Index | None]:
        """Return the posteriors and row labels of the steps that now have `lag` successors."""
        if index is None or not len(self._pending):
            full_index = index
        else:
            full_index = None if self._pending_index is None else self._pending_index.append(index)
        filtered = np.concatenate([self._pending, np.maximum(filtered, _MIN_PROBABILITY)])
        count = max(len(filtered) - self._lag, 0)
        self._pending = filtered[count:].copy()
        self._pending_index = _slice_index(full_index, slice(count, None))
        return self._smooth_steps(filtered, count), _slice_index(full_index, slice(count))

    def smooth_pending(self) -> tuple[Array, pd.Index | None]:
        """Return the posteriors and row labels of the buffered steps, given all steps so far."""
        return self._smooth_steps(self._pending, len(self._pending)), self._pending_index

    def smooth_sequences(self, filtered: Array, bounds: Array) -> Array:
        """Return the posteriors of complete sequences, whose first rows are at `bounds`."""
        last_rows = np.repeat(bounds[1:] - 1, np.diff(bounds))
        return self._smooth_rows(np.maximum(filtered, _MIN_PROBABILITY), last_rows)

    def _smooth_steps(self, filtered: Array, count: int) -> Array:
        return self._smooth_rows(filtered, np.full(count, len(filtered) - 1))

    def _smooth_rows(self, filtered: Array, last_rows: Array) -> Array:
        """Smooth the first rows, each of which is in a sequence that ends at its `last_rows`."""
        posteriors = np.empty((len(last_rows), filtered.shape[1]))
        predicted = np.maximum(filtered @ self._transitions, np.finfo(np.float64).tiny)
        ends = np.minimum(np.arange(len(last_rows)) + min(self._lag, len(filtered)), last_rows)
        _smooth_windows(filtered, predicted, self._transitions, ends, posteriors)
        return posteriors


def _slice_index(index: Any, rows: slice) -> pd.Index | None:
    return None if index is None else index[rows]


@kernel
def _smooth_windows(
    filtered: Array, predicted: Array, transitions: Array, ends: Array, posteriors: Array
) -> None:
    """Run the backward recursion to each row from its entry of `ends`."""
    k = len(transitions)
    ratios = np.empty(k)
    for row in range(len(posteriors)):
        last = ends[row]
        for i in range(k):
            posteriors[row, i] = filtered[last, i]
        for t in range(last - 1, row - 1, -1):
            for j in range(k):
                ratios[j] = posteriors[row, j] / predicted[t, j]
            for i in range(k):
                total = 0.0
                for j in range(k):
                    total += transitions[i, j] * ratios[j]
                posteriors[row, i] = filtered[t, i] * total
