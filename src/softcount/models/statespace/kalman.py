"""Kalman filtering and smoothing of one batch of sequences."""

import numpy as np

from softcount.core.types import Array, Params, Stats
from softcount.models.statespace.covariance_kernels import (
    filter_covariances,
    pad_matrix,
    smooth_covariances,
)
from softcount.models.statespace.data import SequenceBatch
from softcount.models.statespace.mean_kernels import correct_states, filter_means, smooth_scores
from softcount.runtime.buffers import get_thread_buffer

_SYSTEM_MATRICES = ("transitions", "loadings", "process_noise", "measurement_noise")
# The estimated number of steps to reach the steady state, at the start and after missing values.
_TRANSIENT_STEP_COUNT = 256
_TABLE_GROWTH_FACTOR = 8


class KalmanFilter:
    """The forward pass over a batch, run on construction, and the results derived from it.

    Parameters
    ----------
    params : dict of str to ndarray
        The parameters of a model with K states and D channels.
    batch : SequenceBatch
        B sequences of T steps.
    reuse_buffers : bool, default False
        Store the per-step arrays in this thread's buffers, which avoids page faults in repeated
        E-steps. Those arrays are then valid only until the thread constructs another such filter.

    Attributes
    ----------
    predicted_states : ndarray of shape (B, T + 1, K)
        The mean of each state, given the steps before it.
    next_covariance : ndarray of shape (K, K)
        The covariance of the state after the last step.
    log_likelihoods : ndarray of shape (B,)
    """

    def __init__(self, params: Params, batch: SequenceBatch, reuse_buffers: bool = False) -> None:
        self._params = params
        self._input_rows = batch.input_rows
        self._reuse_buffers = reuse_buffers
        # Copies are writable and C-contiguous, so Numba compiles each kernel only once.
        self._system = tuple(params[name].copy() for name in _SYSTEM_MATRICES)
        log_normalizer = self._build_covariance_table(batch.observed_mask)
        A, C, _, _ = self._system
        n_sequences, n_steps, _ = batch.rows.shape
        self.predicted_states = self._allocate_array(
            "predicted_states", n_sequences, n_steps + 1, len(A)
        )
        self.predicted_states[:, 0] = params["initial_mean"]
        self._scaled_innovations = self._allocate_array("scaled_innovations", *batch.rows.shape)
        centred_rows = self._allocate_array("centred_rows", *batch.rows.shape)
        np.subtract(batch.rows, params["means"], out=centred_rows)
        if self._input_rows.size:
            centred_rows -= self._input_rows @ params["feedthrough"].T
            self.predicted_states[:, 1:] = self._input_rows @ params["input_gains"].T
        else:
            self.predicted_states[:, 1:] = 0.0
        squared_distances = np.empty(n_sequences)
        filter_means(
            A,
            C,
            centred_rows,
            self._entry_indices,
            self._table,
            self.predicted_states,
            self._scaled_innovations,
            squared_distances,
        )
        self.log_likelihoods = log_normalizer - squared_distances / 2

    def _allocate_array(self, name: str, *shape: int) -> Array:
        if self._reuse_buffers:
            return get_thread_buffer((__name__, name), *shape)
        return np.empty(shape)

    def _copy_array(self, name: str, source: Array) -> Array:
        copy = self._allocate_array(name, *source.shape)
        copy[...] = source
        return copy

    def _build_covariance_table(self, observed_mask: Array) -> float:
        """Run `filter_covariances`, growing the table as needed. Return the log normalizer."""
        A, C, Q, R = self._system
        (d, k), padded_system = C.shape, tuple(map(pad_matrix, (A.T, C.T, Q, R)))
        initial_covariance = pad_matrix(self._params["initial_covariance"])
        self._entry_indices = np.empty(len(observed_mask), dtype=np.intp)
        missing_run_count = int(np.count_nonzero(observed_mask[1:] < observed_mask[:-1]))
        size, is_complete = _TRANSIENT_STEP_COUNT * (1 + missing_run_count), False
        while not is_complete:
            size = min(size, len(observed_mask))
            self._table = (
                self._allocate_array("covariances", size, k, k),
                self._allocate_array("whiteners", size, d, d),
                self._allocate_array("gains", size, d, k),
            )
            is_complete, next_covariance, log_normalizer = filter_covariances(
                padded_system, initial_covariance, observed_mask, self._entry_indices, self._table
            )
            size *= _TABLE_GROWTH_FACTOR
        self.next_covariance = next_covariance[:k, :k]
        return log_normalizer

    def _correct_predictions(self, state_scores: Array) -> Array:
        states = self._copy_array("states", self.predicted_states[:, :-1])
        correct_states(self._entry_indices, self._table[0], state_scores, states)
        return states

    def _run_smoother(self) -> tuple[Array, Array, Array]:
        """Return the smoothed states, and the state and measurement scores of `smooth_scores`."""
        A, C, _, _ = self._system
        state_scores = self._allocate_array("state_scores", *self.predicted_states.shape)
        state_scores[:, -1] = 0.0
        measurement_scores = self._copy_array("measurement_scores", self._scaled_innovations)
        gains = self._table[2]
        smooth_scores(
            A.T.copy(), C.T.copy(), self._entry_indices, gains, state_scores, measurement_scores
        )
        return self._correct_predictions(state_scores), state_scores, measurement_scores

    def compute_filtered_states(self) -> Array:
        """Return the mean of each state (B, T, K), given the steps up to and including its own."""
        return self._correct_predictions(self._scaled_innovations @ self._params["loadings"])

    def compute_standardized_innovations(self, rows: Array) -> Array:
        """Return each one-step prediction error of `rows` (B, T, D), in standard deviations."""
        _, C, _, R = self._system
        predictions = self._params["means"] + self.predicted_states[:, :-1] @ C.T
        if self._input_rows.size:
            predictions += self._input_rows @ self._params["feedthrough"].T
        covariances = self._table[0][: self._entry_indices.max() + 1]
        variances = np.vecdot(C @ covariances, C) + np.diag(R)
        return (rows - predictions) / np.sqrt(variances)[self._entry_indices]

    def compute_smoothed_states(self) -> Array:
        """Return the mean of each state (B, T, K), given all steps."""
        return self._run_smoother()[0]

    def compute_expected_rows(self) -> Array:
        """Return the posterior mean of each cell (B, T, D).

        It includes the posterior mean of the measurement noise, which is nonzero in a missing cell
        whose noise is correlated with that of an observed channel.
        """
        states, _, measurement_scores = self._run_smoother()
        _, C, _, R = self._system
        rows = self._params["means"] + states @ C.T + measurement_scores @ R
        if self._input_rows.size:
            rows += self._input_rows @ self._params["feedthrough"].T
        return rows

    def compute_stats(self) -> Stats:
        """Compute the expected sufficient statistics of the M-step's three linear regressions.

        Residuals are taken about the current parameters, so that a small noise covariance is not
        computed as the difference of two large numbers.

        Returns
        -------
        dict of str to ndarray
            Keys are ``"<regression>_<statistic>"``. The regressions are ``initial``, ``process``
            and ``measurement``. The statistics are ``count``, ``gram`` (inputs by inputs),
            ``cross`` (residuals by inputs) and ``scatter`` (residuals by residuals).
        """
        A, C, Q, R = self._system
        (d, k), n_sequences = C.shape, len(self.predicted_states)
        sums = smooth_covariances(pad_matrix(A), pad_matrix(C), self._entry_indices, self._table)
        first_xx, last_xx, xx, rr, rx = (n_sequences * total[:k, :k] for total in sums[:5])
        uu, ux = n_sequences * sums[5][:d, :d], n_sequences * sums[6][:d, :k]

        states, state_scores, measurement_scores = self._run_smoother()
        x, r = states.reshape(-1, k), state_scores[:, 1:].reshape(-1, k)
        u = measurement_scores.reshape(-1, d)
        initial_residuals, last_states = states[:, 0] - self._params["initial_mean"], states[:, -1]
        n_transitions, m = len(x) - n_sequences, self._input_rows.shape[-1]
        # The regressors are the states x, then w: the measured inputs and a constant, for `means`.
        w = self._allocate_array("regressors", len(x), m + 1)
        w[:, :m], w[:, m] = self._input_rows.reshape(len(x), m), 1.0
        wx = w.T @ x
        gram = np.block([[x.T @ x + xx, wx.T], [wx, w.T @ w]])
        last_regressors = np.hstack([last_states, self._input_rows[:, -1]])
        process_gram = gram[:-1, :-1] - last_regressors.T @ last_regressors
        process_gram[:k, :k] -= last_xx
        return {
            "initial_count": np.array(float(n_sequences)),
            "initial_gram": np.full((1, 1), float(n_sequences)),
            "initial_cross": initial_residuals.sum(axis=0)[:, None],
            "initial_scatter": initial_residuals.T @ initial_residuals + first_xx,
            "process_count": np.array(float(n_transitions)),
            "process_gram": process_gram,
            "process_cross": Q @ np.hstack([r.T @ x - rx, r.T @ w[:, :m]]),
            "process_scatter": n_transitions * Q + Q @ (r.T @ r - rr) @ Q,
            "measurement_count": np.array(float(len(x))),
            "measurement_gram": gram,
            "measurement_cross": R @ np.hstack([u.T @ x - ux, u.T @ w]),
            "measurement_scatter": len(x) * R + R @ (u.T @ u - uu) @ R,
        }
