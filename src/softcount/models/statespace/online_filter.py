"""Incremental filtering of one sequence, and forecasting."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.types import Array, Params, Seed
from softcount.core.validation import check_integer, make_rng
from softcount.models.statespace.channels import wrap_rows
from softcount.models.statespace.data import SequenceData, StepResults
from softcount.models.statespace.inputs import StateSpaceInputs, validate_input_values
from softcount.models.statespace.kalman import KalmanFilter
from softcount.models.statespace.model import StateSpaceModel, compute_input_effects
from softcount.models.statespace.time_base import RESTART


@dataclass(frozen=True, eq=False)
class StateSpaceForecast:
    """The predictive distribution of the next steps of a sequence. Row 0 is the next step.

    Attributes
    ----------
    states : ndarray of shape (n_steps, K)
        The mean of each state.
    expected : frame or ndarray of shape (n_steps, D)
        The mean of each channel; a frame if the channels have names.
    covariances : ndarray of shape (n_steps, D, D)
        The covariance of the channels, including the measurement noise.
    """

    states: Array
    expected: pd.DataFrame | Array
    covariances: Array
    _channel_names: Sequence[Hashable] = field(repr=False)

    @property
    def standard_deviations(self) -> pd.DataFrame | Array:
        """The standard deviation of each channel, with the type and shape of `expected`."""
        variances = np.diagonal(self.covariances, axis1=1, axis2=2)
        return wrap_rows(np.sqrt(variances), self._channel_names)

    def sample(
        self, step: int, n_samples: int = 1000, *, random_state: Seed = 0
    ) -> pd.DataFrame | Array:
        """Draw observations of one step, to estimate quantiles or the probability of an event.

        Parameters
        ----------
        step : int
            A row index of `expected`.
        n_samples : int, default 1000
        random_state : int, Generator or None, default 0

        Returns
        -------
        frame or ndarray of shape (n_samples, D)
        """
        mean, covariance = np.asarray(self.expected)[step], self.covariances[step]
        rng = make_rng(random_state)
        rows = rng.multivariate_normal(mean, covariance, n_samples, method="cholesky")
        return wrap_rows(rows, self._channel_names)


class OnlineKalmanFilter:
    """Filters one sequence in chunks, with the same results as a single pass.

    `StateSpace.track` creates it.

    Parameters
    ----------
    model : StateSpaceModel
    params : dict of str to ndarray
    encode_inputs : callable
        `StateSpace.encode_inputs`.
    state_names, channel_names : sequence of hashable

    Attributes
    ----------
    log_likelihood : float
        The log-likelihood of all steps filtered so far.
    """

    def __init__(
        self,
        model: StateSpaceModel,
        params: Params,
        encode_inputs: Callable[..., tuple[StateSpaceInputs, SequenceData]],
        state_names: Sequence[Hashable],
        channel_names: Sequence[Hashable],
    ) -> None:
        self._model, self._initial_params = model, params
        self._last_time = np.nan
        self._params = dict(params)  # Its initial distribution is always that of the next state.
        self._encode_inputs = encode_inputs
        self._state_names = state_names
        self._channel_names = channel_names
        self.log_likelihood = 0.0

    def filter(self, X: object, inputs: object = None) -> StepResults:
        """Process the next chunk of the sequence.

        Parameters
        ----------
        X : array-like or frame of shape (n_steps, D)
            Steps that its times show to be absent, also since the last chunk, are missing.
        inputs : array-like of shape (n_steps, M), optional
            Required if the inputs of the fit were not columns of `X`.

        Returns
        -------
        ndarray or frame of shape (n_steps, K)
            The mean of each state, given the steps up to and including its own.

        Raises
        ------
        DataError
            If `X` contains more than one sequence.
        """
        chunk, data = self._encode_inputs(X, inputs=inputs)
        if chunk.lengths is not None and len(chunk.lengths) > 1:
            raise DataError(f"expected one sequence, but the data contain {len(chunk.lengths)}")
        self._skip_absent_steps(chunk.times)
        states = []
        for index, recording in enumerate(data.iter_sequences()):
            if index:
                self._params = dict(self._initial_params)
            kalman_filter = KalmanFilter(self._params, recording.batches[0])
            states.append(kalman_filter.compute_filtered_states()[0])
            self._params["initial_mean"] = kalman_filter.predicted_states[0, -1].copy()
            self._params["initial_covariance"] = kalman_filter.next_covariance
            self.log_likelihood += float(kalman_filter.log_likelihoods[0])
        return chunk.format_output(data.drop_absent_steps(np.vstack(states)), self._state_names)

    def _skip_absent_steps(self, times: Array | None) -> None:
        """Advance the state over the steps between the previous chunk and one with `times`."""
        time_base, previous_time = self._model.time_base, self._last_time
        if times is None or time_base.step is None:
            self._last_time = np.nan
            return
        self._last_time = times[-1]
        if np.isnan(interval := times[0] - previous_time):
            return
        (count,), _ = time_base.count_interval_steps(np.array([interval]), np.ones(1))
        if count == RESTART or (count and self._model.n_inputs):
            self._params = dict(self._initial_params)
            return
        params, transitions = self._params, self._params["transitions"]
        for _ in range(count):
            params["initial_mean"] = transitions @ params["initial_mean"]
            covariance = transitions @ params["initial_covariance"] @ transitions.T
            params["initial_covariance"] = covariance + params["process_noise"]

    def forecast(self, n_steps: int = 1, future_inputs: object = None) -> StateSpaceForecast:
        """Predict the next steps, given all steps filtered so far.

        Parameters
        ----------
        n_steps : int, default 1
        future_inputs : array-like of shape (n_steps, M), optional
            Required if the model has measured inputs.

        Returns
        -------
        StateSpaceForecast
        """
        check_integer("n_steps", n_steps)
        params, model = self._params, self._model
        input_rows = validate_input_values(
            future_inputs, n_steps, model.n_inputs, "future_inputs", model.input_columns
        )
        state_effects, row_effects = compute_input_effects(params, input_rows)
        transitions, loadings = params["transitions"], params["loadings"]
        mean, covariance = params["initial_mean"], params["initial_covariance"]
        states = np.empty((n_steps, len(mean)))
        covariances = np.tile(params["measurement_noise"], (n_steps, 1, 1))
        for step in range(n_steps):
            states[step] = mean
            covariances[step] += loadings @ covariance @ loadings.T
            mean = transitions @ mean + state_effects[step]
            covariance = transitions @ covariance @ transitions.T + params["process_noise"]
        expected = wrap_rows(
            params["means"] + states @ loadings.T + row_effects, self._channel_names
        )
        return StateSpaceForecast(states, expected, covariances, self._channel_names)
