"""The methods of `StateSpace` that apply a fitted model to sequences."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.types import Array, Seed
from softcount.core.validation import check_integer
from softcount.models.estimator import Estimator
from softcount.models.residuals import Residuals
from softcount.models.statespace.channels import wrap_rows
from softcount.models.statespace.data import SequenceData, StepResults
from softcount.models.statespace.inputs import StateSpaceInputs, validate_input_values
from softcount.models.statespace.kalman import KalmanFilter
from softcount.models.statespace.model import (
    StateSpaceModel,
    sample_sequence,
)
from softcount.models.statespace.online_filter import OnlineKalmanFilter, StateSpaceForecast
from softcount.runtime.threads import parallel_map, use_threads


class KalmanEstimator(Estimator[StateSpaceModel, StateSpaceInputs, SequenceData]):
    """Scores, filters, smooths, forecasts, imputes and samples with the Kalman filter."""

    state_names_: list[str]

    def score_samples(self, X: object, **fit_params: object) -> Array:
        """Compute the log-likelihood of each sequence.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_sequences,)
            0 for an empty sequence.
        """
        inputs, data = self.encode_inputs(X, **fit_params)
        scores = self._score_sequences(data)
        if data.source_sequences is not None:
            scores = np.bincount(data.source_sequences, scores)
        return inputs.expand_sequence_values(scores)

    def predict(self, X: object, **fit_params: object) -> StepResults:
        """Run the Kalman smoother.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        ndarray or frame of shape (n_steps, K), or a list of arrays
            The mean of each state given its full sequence, in the container type of `X`.
        """
        inputs, data = self.encode_inputs(X, **fit_params)
        states = data.merge_row_results(
            self._map_batches(KalmanFilter.compute_smoothed_states, data)
        )
        return inputs.format_output(states, self.state_names_)

    def filter(self, X: object, **fit_params: object) -> StepResults:
        """Run the Kalman filter: as `predict`, but each state is conditioned on no later step."""
        inputs, data = self.encode_inputs(X, **fit_params)
        states = data.merge_row_results(
            self._map_batches(KalmanFilter.compute_filtered_states, data)
        )
        return inputs.format_output(states, self.state_names_)

    def make_residuals(
        self, X: Any, random_state: Seed, fit_params: Mapping[str, Any]
    ) -> Residuals:
        inputs, data = self.encode_inputs(X, **fit_params)
        blocks = [
            KalmanFilter(self._params, batch).compute_standardized_innovations(batch.rows)
            for batch in data.batches
        ]
        values = data.merge_row_results(blocks)
        values[np.isnan(data.drop_absent_steps(data.rows))] = np.nan
        return Residuals(inputs, self._channel_names, values)

    def track(self) -> OnlineKalmanFilter:
        """Return a filter for one sequence that retains its state from one chunk to the next."""
        return OnlineKalmanFilter(
            self._model, self._params, self.encode_inputs, self.state_names_, self._channel_names
        )

    def forecast(
        self,
        sequence: object,
        n_steps: int = 1,
        *,
        inputs: object = None,
        future_inputs: object = None,
    ) -> StateSpaceForecast:
        """Predict the states and observations that follow one sequence.

        Parameters
        ----------
        sequence : array-like or frame of shape (n_past_steps, D)
        n_steps : int, default 1
        inputs, future_inputs : array-like of shapes (n_past_steps, M) and (n_steps, M), optional
            For a model with measured inputs. `inputs` may instead be columns of `sequence`.

        Returns
        -------
        StateSpaceForecast
        """
        online_filter = self.track()
        online_filter.filter(sequence, inputs)
        return online_filter.forecast(n_steps, future_inputs)

    def impute(self, X: object, **fit_params: object) -> StepResults:
        """Replace each missing cell by its mean, given all observed cells of its sequence.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        object
            A copy of `X`, of the same type and shape.
        """
        inputs, data = self.encode_inputs(X, **fit_params)
        means = data.merge_row_results(self._map_batches(KalmanFilter.compute_expected_rows, data))
        imputed_cells, is_missing = {}, np.isnan(data.drop_absent_steps(data.rows))
        for index, name in enumerate(self._channel_names):
            if len(missing_rows := np.flatnonzero(is_missing[:, index])):
                imputed_cells[name] = missing_rows, means[missing_rows, index]
        return inputs.fill_missing(imputed_cells)

    def sample(
        self, n_samples: int = 1, *, inputs: object = None, random_state: Seed = None
    ) -> tuple[pd.DataFrame | Array, Array]:
        """Draw one sequence.

        Parameters
        ----------
        n_samples : int, default 1
            The number of steps.
        inputs : array-like of shape (n_samples, M), optional
            Required if the model has measured inputs.
        random_state : int or Generator, optional
            By default, the estimator's `random_state`.

        Returns
        -------
        rows : frame or ndarray of shape (n_samples, D)
        states : ndarray of shape (n_samples, K)
        """
        rng = self._make_rng(random_state)
        check_integer("n_samples", n_samples)
        model = self._model
        input_rows = validate_input_values(
            inputs, n_samples, model.n_inputs, "inputs", model.input_columns
        )
        rows, states = sample_sequence(self._params, input_rows, rng)
        return wrap_rows(rows, self._channel_names), states

    @property
    def _channel_names(self) -> list[Hashable]:
        input_columns = self._model.input_columns
        return [name for name in self.fitted_.schema.used_columns if name not in input_columns]

    def _encode_inputs(self, inputs: StateSpaceInputs) -> SequenceData:
        model, rows = self._model, inputs.table.select(self._channel_names).to_float_array()
        input_rows = inputs.get_input_rows(model.input_columns or inputs.input_columns)
        input_rows = validate_input_values(
            input_rows if input_rows.size else None, len(rows), model.n_inputs
        )
        return inputs.make_sequence_data(rows, input_rows, model.time_base)

    def _map_batches(
        self, function: Callable[[KalmanFilter], Array], data: SequenceData
    ) -> list[Array]:
        """Apply `function` to the forward pass of each batch, in parallel."""
        params = self._params
        with use_threads(self.n_jobs):
            return parallel_map(lambda batch: function(KalmanFilter(params, batch)), data.batches)

    def _score_sequences(self, data: SequenceData) -> Array:
        results = self._map_batches(lambda kalman_filter: kalman_filter.log_likelihoods, data)
        return data.merge_sequence_results(results)

    def _compute_log_likelihood(self, data: SequenceData) -> tuple[float, float]:
        return float(self._score_sequences(data) @ data.weights), data.n_steps
