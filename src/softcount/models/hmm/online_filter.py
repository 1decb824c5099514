"""Online filtering of one sequence, and forecasting."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import ArgumentError, DataError, Option
from softcount.core.types import Array, Params, Rng, Seed
from softcount.core.validation import check_integer, make_rng
from softcount.data.encoded import EncodedData
from softcount.data.outputs import assemble_rows
from softcount.data.table import to_table
from softcount.latent.markov import MarkovProcess
from softcount.latent.semi_markov import SemiMarkovProcess
from softcount.models.components.covariates.estimator import check_no_covariates
from softcount.models.components.estimator import ComponentEstimator
from softcount.models.components.outputs import format_probabilities, sample_rows, sum_by_label
from softcount.models.hmm.fixed_lag import FixedLagSmoother
from softcount.models.hmm.model import MarkovModel
from softcount.models.specs import FittedModel
from softcount.runtime.sampling import sample_categorical
from softcount.runtime.threads import use_threads


@dataclass(frozen=True, eq=False)
class Forecast:
    """The predictive distribution of the next steps of a sequence. Row 0 is the next step.

    Attributes
    ----------
    states : ndarray of shape (n_steps, n_states)
        The probability of each state, given that the sequence reaches the step.
    expected : DataFrame or ndarray of shape (n_steps, n_columns)
        The expected value of each number, and the most probable value of each category.
    survival : ndarray of shape (n_steps,)
        The probability that the sequence reaches the step: 1 unless the model has STOP.
    """

    states: Array
    expected: Any
    survival: Array
    _sample_step: Callable[[int, int, Rng], Any] = field(repr=False)

    def sample(self, step: int, n_samples: int = 1000, *, random_state: Seed = 0) -> Any:
        """Draw the observation at one step, to estimate its quantiles or event probabilities.

        Parameters
        ----------
        step : int
            A row index of `states`.
        n_samples : int, default 1000
        random_state : int, Generator or None, default 0

        Returns
        -------
        DataFrame or ndarray of shape (n_samples, n_columns)
        """
        return self._sample_step(range(len(self.states))[step], n_samples, make_rng(random_state))


class OnlineFilter:
    """Filters one sequence in consecutive chunks, with the same results as in one call.

    Parameters
    ----------
    estimator : HMM
        A fitted estimator.
    lag : int, default 0
        The number of later steps on which the probabilities of each step are conditioned.

    Attributes
    ----------
    log_likelihood : float
        Of the steps so far, with estimated zeros replaced by small probabilities.
    smoother : FixedLagSmoother
    """

    def __init__(self, estimator: ComponentEstimator[MarkovModel], lag: int = 0) -> None:
        check_integer("lag", lag, minimum=0)
        self._estimator, self.lag = estimator, lag
        fitted = estimator.fitted_
        if lag and isinstance(fitted.model.latent, SemiMarkovProcess):
            raise ArgumentError(
                Option("lag", lag), " cannot be combined with ", Option("durations")
            )
        start, transitions = _get_chain(
            fitted.model, estimator.smooth_estimated_zeros(fitted.params)
        )
        self.smoother = FixedLagSmoother(transitions, lag)
        # Logarithms, so that a state whose probability underflows can recover later.
        with np.errstate(divide="ignore"):
            self._next_log_probabilities = np.log(start)
        self._previous_codes: dict[int, Array] = {}
        self.log_likelihood = 0.0

    def filter(self, X: Any, *, labels: Any = None) -> Any:
        """Process the next steps of the sequence.

        Parameters
        ----------
        X : array-like of shape (n_steps,) or (n_steps, n_columns)
        labels : array-like of shape (n_steps,), optional

        Returns
        -------
        ndarray or frame of shape (n_steps, n_states)
            The state or label probabilities of each step, given all the steps up to it. With a
            `lag`, the rows are those of the steps that now have `lag` successors, given the steps
            up to the last of these. The first calls therefore return `lag` fewer rows in total.

        Raises
        ------
        DataError
            If `X` contains several sequences, or has probability 0.
        """
        fitted = self._estimator.fitted_
        with use_threads(self._estimator.n_jobs):
            inputs, data = self._estimator.encode_inputs(X, labels=labels)
            check_single_sequence(data)
            data, previous_codes = self._continue_contexts(data)
            evaluator = fitted.model.make_evaluator(data)
            params = self._estimator.smooth_estimated_zeros(fitted.params)
            result = evaluator.filter_states(params, self._next_log_probabilities)
        self._previous_codes = previous_codes
        self._next_log_probabilities = result.next_log_probabilities
        self.log_likelihood += float(data.add_log_offsets(result.log_likelihoods)[0])
        if not self.lag:
            return format_probabilities(result.posteriors, inputs, fitted.model.output_map)
        index = None
        if isinstance(X, pd.DataFrame | pd.Series):
            rows = inputs.table.source_row_indices
            index = X.index if rows is None else X.index[rows]
        return self._format_delayed(*self.smoother.add_steps(result.posteriors, index))

    def smooth_pending(self) -> Any:
        """Return the probabilities of the last `lag` steps, given all the steps so far.

        Call it at the end of the sequence. It does not change the state of the filter.
        """
        return self._format_delayed(*self.smoother.smooth_pending())

    def _continue_contexts(self, data: EncodedData) -> tuple[EncodedData, dict[int, Array]]:
        """Return `data` with contexts that include earlier chunks, and its last `order` codes."""
        groups, last_codes = list(data.encoded_groups), {}
        for index, family in self._estimator.fitted_.model.conditional_families.items():
            previous = self._previous_codes.get(index, groups[index][:0])
            codes = np.concatenate([previous, groups[index]])
            groups[index] = family.add_contexts(codes, np.array([0, len(codes)]))[len(previous) :]
            last_codes[index] = codes[-family.order :].copy()
        return replace(data, encoded_groups=tuple(groups)), last_codes

    def _format_delayed(self, posteriors: Array, index: pd.Index | None) -> Any:
        label_map = self._estimator.fitted_.model.output_map
        values = sum_by_label(posteriors, label_map)
        if index is None:
            return values
        return pd.DataFrame(values, index, label_map.classes if label_map else None)

    def forecast(self, n_steps: int = 1, *, covariates: Any = None) -> Forecast:
        """Forecast the steps that follow those processed so far.

        Parameters
        ----------
        n_steps : int, default 1
        covariates : frame with n_steps rows, optional
            As for `HMM.forecast`.

        Returns
        -------
        Forecast

        Raises
        ------
        DataError
            If the sequence cannot continue for `n_steps` steps, or a family has an `order`.
        """
        check_integer("n_steps", n_steps)
        check_no_covariates(covariates)
        fitted = self._estimator.fitted_
        for family in fitted.model.conditional_families.values():
            raise DataError("forecast does not support ", Option("order", family.order))
        if isinstance(fitted.model.latent, SemiMarkovProcess):
            components = _forecast_stays(fitted, self._next_log_probabilities, n_steps)
            survival = np.ones(n_steps)
        else:
            _, transitions = _get_chain(fitted.model, fitted.params)
            components, survival = _forecast_chain(
                transitions, self._next_log_probabilities, n_steps
            )
        columns = fitted.model.emission.predict_values(fitted.params, components)
        expected = assemble_rows(columns, fitted.schema.has_names)
        states = components.reshape(n_steps, len(fitted.params["transitions"]), -1).sum(axis=2)
        return Forecast(states, expected, survival, partial(_sample_step, fitted, components))


def _sample_step(
    fitted: FittedModel[MarkovModel], states: Array, step: int, count: int, rng: Rng
) -> Any:
    return sample_rows(fitted, sample_categorical(states[step], count, rng), rng)


def _forecast_chain(transitions: Array, log_start: Array, n_steps: int) -> tuple[Array, Array]:
    """Return the state probabilities of each step, and the probability of reaching it."""
    states, continuation = np.empty((n_steps, len(transitions))), np.empty(n_steps)
    probabilities = np.exp(log_start)
    for step in range(n_steps):
        continuation[step] = probabilities.sum()
        if not continuation[step]:
            raise DataError(f"the sequence is certain to stop within {step} more steps")
        states[step] = probabilities / continuation[step]
        probabilities = states[step] @ transitions
    return states, np.cumprod(continuation)


def _forecast_stays(fitted: FittedModel[MarkovModel], log_start: Array, n_steps: int) -> Array:
    """Return the state probabilities of a semi-Markov model, by filtering missing rows."""
    groups = tuple(
        group.family.encode(to_table(np.full((n_steps, len(group.columns)), np.nan)))
        for group in fitted.model.emission.groups
    )
    evaluator = fitted.model.make_evaluator(EncodedData(groups, str, lengths=np.array([n_steps])))
    return evaluator.filter_states(fitted.params, log_start).posteriors


def _get_chain(model: MarkovModel, params: Params) -> tuple[Array, Array]:
    """Return the start and transition probabilities of the components, without STOP."""
    if isinstance(model.latent, MarkovProcess):
        form = model.latent.make_form(params)
        return form.start, form.transitions
    tables = model.latent.get_probabilities(params)
    return tables["start"], tables["transitions"]


def check_single_sequence(data: EncodedData) -> None:
    """Raise `DataError` if `data` contain more than one sequence."""
    if (count := len(data.sizes)) > 1:
        raise DataError(
            f"expected one sequence, but the input contains {count}; make one call for each"
        )
