"""Online filtering and forecasting for a model with covariates or lags."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.types import Array, Rng
from softcount.core.validation import check_argument, check_integer
from softcount.data.formulas.inputs import apply_covariates
from softcount.data.inputs import FitInputs
from softcount.data.outputs import assemble_rows
from softcount.data.table import Table
from softcount.models.components.covariates.estimator import CovariateEstimator
from softcount.models.components.covariates.simulation import Simulator
from softcount.models.components.outputs import format_probabilities
from softcount.models.hmm.model import MarkovModel
from softcount.models.hmm.online_filter import Forecast, OnlineFilter, check_single_sequence
from softcount.runtime.threads import use_threads


class CovariateFilter(OnlineFilter):
    """An `OnlineFilter` that retains the last rows, which supply the lags of the next ones."""

    _estimator: CovariateEstimator[MarkovModel]

    def __init__(self, estimator: CovariateEstimator[MarkovModel], lag: int = 0) -> None:
        check_argument(lag == 0, "lag", lag, "0 for a model with covariates")
        super().__init__(estimator)
        self._history = pd.DataFrame()
        self._posterior: Array | None = None

    def filter(self, X: Any, *, labels: Any = None) -> Any:
        estimator, fitted = self._estimator, self._estimator.fitted_
        model, params = fitted.model, estimator.smooth_estimated_zeros(fitted.params)
        assert model.emission.covariates is not None
        inputs = estimator.read_source_inputs(X, labels=labels)
        check_single_sequence(inputs.to_encoded_data((inputs.table.values,)))
        extended, offset = self._prepend_history(inputs), len(self._history)
        conditional = apply_covariates(model.emission.covariates, extended)
        conditional = conditional.select_rows(conditional.source_rows >= offset)
        posteriors = np.full((len(inputs), model.n_components), np.nan)
        if len(conditional):
            with use_threads(estimator.n_jobs):
                data, log_start = estimator.encode_matched_inputs(conditional), None
                if self._posterior is not None:
                    table = model.latent.make_tables(params)["transitions"]
                    transitions = np.exp(table.compute_logs(data.get_covariates()[:1]))[0]
                    with np.errstate(divide="ignore"):
                        log_start = np.log(self._posterior @ transitions)[: model.n_components]
                result = model.make_evaluator(data).filter_states(params, log_start)
            posteriors[conditional.source_rows - offset] = result.posteriors
            self._posterior = result.posteriors[-1]
            self.log_likelihood += float(data.add_log_offsets(result.log_likelihoods)[0])
        self._history = extended.table.values.tail(model.emission.covariates.max_lag)
        return format_probabilities(posteriors, inputs, model.label_map)

    def forecast(self, n_steps: int = 1, *, covariates: Any = None) -> Forecast:
        check_integer("n_steps", n_steps)
        fitted = self._estimator.fitted_
        simulator = Simulator(fitted, covariates, self._history, self._posterior)
        if covariates is not None and len(simulator.future) != n_steps:
            raise DataError(
                f"covariates has {len(simulator.future)} rows, but n_steps is {n_steps}"
            )
        states, columns = simulator.compute_expectations(n_steps)
        expected = assemble_rows(columns, fitted.schema.has_names)
        sample_step = partial(_sample_step, simulator, fitted.schema.has_names)
        return Forecast(states, expected, np.ones(n_steps), sample_step)

    def _prepend_history(self, inputs: FitInputs) -> FitInputs:
        frame = pd.DataFrame(inputs.table.values).set_axis(inputs.table.columns, axis=1)
        frame = pd.concat([self._history, frame]) if len(self._history) else frame
        labels = inputs.labels
        if labels is not None:
            labels = np.concatenate([np.full(len(self._history), None), labels])
        return replace(
            inputs,
            table=Table(frame, list(frame.columns)),
            labels=labels,
            lengths=np.array([len(frame)]),
            times=None,
        )


def _sample_step(simulator: Simulator, has_names: bool, step: int, count: int, rng: Rng) -> Any:
    columns = simulator.sample_paths(step + 1, count, rng)[1]
    return assemble_rows({name: values[:, -1] for name, values in columns.items()}, has_names)
