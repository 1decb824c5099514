"""Mean recursions of the Kalman filter and of the Durbin-Koopman disturbance smoother.

The model is x[t+1] = A x[t] + N(0, Q) and y[t] = C x[t] + N(0, R), with K states and D channels.
A batch has B sequences of T steps. `entry_indices` and `table` are the outputs of
`covariance_kernels.filter_covariances`.
"""

import math

import numpy as np

from softcount.core.types import Array
from softcount.models.statespace.covariance_kernels import CovarianceTable
from softcount.runtime.jit import kernel


@kernel
def filter_means(
    A: Array,
    C: Array,
    rows: Array,
    entry_indices: Array,
    table: CovarianceTable,
    states: Array,
    scaled_innovations: Array,
    squared_distances: Array,
) -> None:
    """Run the forward mean recursion.

    Parameters
    ----------
    A : ndarray of shape (K, K)
    C : ndarray of shape (D, K)
    rows : ndarray of shape (B, T, D)
        The observations minus the channel means. NaN marks a missing value.
    entry_indices : ndarray of int, shape (T,)
    table : CovarianceTable
    states : ndarray of shape (B, T + 1, K)
        Output: the predicted state means. On entry, `states[:, 0]` holds the initial mean,
        and the other rows hold the effect of the measured inputs.
    scaled_innovations : ndarray of shape (B, T, D)
        Output: each innovation (one-step prediction error) multiplied by its precision matrix.
    squared_distances : ndarray of shape (B,)
        Output: the summed squared Mahalanobis norms of each sequence's innovations.
    """
    _, whiteners, gains = table
    n_channels, n_states = C.shape
    innovation = np.empty(n_channels)
    for b in range(len(rows)):
        squared_distance = 0.0
        for t in range(len(entry_indices)):
            entry = entry_indices[t]
            for i in range(n_channels):
                total = rows[b, t, i]
                for j in range(n_states):
                    total -= C[i, j] * states[b, t, j]
                innovation[i] = 0.0 if math.isnan(rows[b, t, i]) else total
            for i in range(n_channels):
                whitened = scaled_innovations[b, t, i] = 0.0
                for j in range(i + 1):
                    whitened += whiteners[entry, i, j] * innovation[j]
                for j in range(i + 1):
                    scaled_innovations[b, t, j] += whiteners[entry, i, j] * whitened
                squared_distance += whitened * whitened
            for i in range(n_states):
                total = states[b, t + 1, i]
                for j in range(n_states):
                    total += A[i, j] * states[b, t, j]
                for j in range(n_channels):
                    total += gains[entry, j, i] * innovation[j]
                states[b, t + 1, i] = total
        squared_distances[b] = squared_distance


@kernel
def smooth_scores(
    At: Array,
    Ct: Array,
    entry_indices: Array,
    gains: Array,
    state_scores: Array,
    measurement_scores: Array,
) -> None:
    """Run the backward mean recursion.

    A score is the gradient of the log-likelihood with respect to a predicted state (r in Durbin and
    Koopman's notation) or a predicted measurement (u). Multiplied by the corresponding noise
    covariance, it is the posterior mean of that noise.

    Parameters
    ----------
    At : ndarray of shape (K, K)
    Ct : ndarray of shape (K, D)
        The transposes of A and C.
    entry_indices : ndarray of int, shape (T,)
    gains : ndarray of shape (E, D, K)
    state_scores : ndarray of shape (B, T + 1, K)
        Output. On entry, `state_scores[:, T]` must be 0.
    measurement_scores : ndarray of shape (B, T, D)
        Output. On entry it holds the scaled innovations from `filter_means`.
    """
    n_states, n_channels = Ct.shape
    for b in range(len(state_scores)):
        for t in range(len(entry_indices) - 1, -1, -1):
            entry = entry_indices[t]
            for i in range(n_channels):
                total = measurement_scores[b, t, i]
                for j in range(n_states):
                    total -= gains[entry, i, j] * state_scores[b, t + 1, j]
                measurement_scores[b, t, i] = total
            for i in range(n_states):
                total = 0.0
                for j in range(n_states):
                    total += At[i, j] * state_scores[b, t + 1, j]
                for j in range(n_channels):
                    total += Ct[i, j] * measurement_scores[b, t, j]
                state_scores[b, t, i] = total


@kernel
def correct_states(entry_indices: Array, covariances: Array, scores: Array, states: Array) -> None:
    """Add to each predicted mean in `states` (B, T, K) its covariance times its score, in place."""
    for b in range(len(states)):
        for t in range(len(entry_indices)):
            entry = entry_indices[t]
            for i in range(states.shape[2]):
                total = 0.0
                for j in range(states.shape[2]):
                    total += covariances[entry, i, j] * scores[b, t, j]
                states[b, t, i] += total


@kernel
def propagate_states(A: Array, states: Array) -> None:
    """Simulate a state trajectory in place.

    On entry, `states` (T, K) holds the first state followed by the process noise of each step.
    """
    for t in range(1, len(states)):
        for i in range(len(A)):
            for j in range(len(A)):
                states[t, i] += A[i, j] * states[t - 1, j]
