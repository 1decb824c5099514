"""The methods of a fitted `HMM` that decode, filter, forecast, sample and plot sequences."""

from typing import TYPE_CHECKING, Any

from softcount.backends.results import ForwardBackward
from softcount.core.types import Array, Seed
from softcount.core.validation import (
    check_integer,
)
from softcount.data.encoded import EncodedData
from softcount.latent.markov import MarkovProcess
from softcount.models.components.covariates.estimator import check_no_covariates
from softcount.models.components.covariates.simulation import sample_conditional_rows
from softcount.models.components.outputs import format_probabilities, sample_rows, to_labels
from softcount.models.hmm.covariate_filter import CovariateFilter
from softcount.models.hmm.online_filter import Forecast, OnlineFilter, check_single_sequence
from softcount.models.hmm.summary import compute_stationary_distribution
from softcount.models.hmm.tagging.estimator import TaggingEstimator
from softcount.models.hmm.variants import count_components_per_state
from softcount.models.lazy_output import supports_lazy_input
from softcount.runtime.threads import use_threads

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


class SequenceInference(TaggingEstimator):
    """The part of `HMM` that applies a fitted model."""

    @supports_lazy_input
    def predict(self, X: Any, **fit_params: Any) -> Any:
        """Return the `path` of `viterbi`: the most probable states, or their labels."""
        return self.viterbi(X, **fit_params)[0]

    def viterbi(self, X: Any, **fit_params: Any) -> tuple[Any, Array]:
        """Find the most probable path of states.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        path : ndarray or Series of shape (n_rows,), or list of ndarray
            The states or, after a fit with labels, their labels.
        log_probabilities : ndarray of shape (n_sequences,)
            The joint log-probability of each sequence and its path, under the parameters that
            decoding uses: estimated zeros are replaced by small probabilities.
        """
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, **fit_params)
            params = self._predictive_params
            evaluator = self._model.make_state_evaluator(params, data)
            path, log_probabilities = evaluator.run_viterbi(params)
        if (component_count := count_components_per_state(params)) > 1:
            path *= component_count  # The first component represents its state.
        log_probabilities = data.add_log_offsets(log_probabilities)
        path = inputs.format_output(to_labels(path, self._model.output_map), "state")
        return path, inputs.expand_sequence_values(log_probabilities)

    @supports_lazy_input
    def score_samples(self, X: Any, **fit_params: Any) -> Array:
        """Compute the log-likelihood of each sequence.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_sequences,)
            -inf for an impossible sequence, and 0 for an empty one.
        """
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, **fit_params)
            log_likelihoods = self._compute_log_likelihoods(self._model.make_evaluator(data))
        return inputs.expand_sequence_values(log_likelihoods)

    def forward_backward(self, sequence: Any, *, labels: Any = None) -> ForwardBackward:
        """Run the forward-backward algorithm on one sequence.

        Parameters
        ----------
        sequence : array-like of shape (n_steps,) or (n_steps, n_columns)
        labels : array-like of shape (n_steps,), optional

        Returns
        -------
        ForwardBackward
            `log_alpha`, `log_beta` and `posterior` have shape (n_steps, n_states).
            `log_alpha[t]` excludes observation t and `log_beta[t]` includes it.
            `pair_posterior` has shape (n_steps - 1, n_states, n_states).

        Raises
        ------
        DataError
            If `sequence` contains more than one sequence, or has probability 0.
        """
        with use_threads(self.n_jobs):
            _, data = self.encode_inputs(sequence, labels=labels)
            check_single_sequence(data)
            params = self._predictive_params
            return self._model.make_state_evaluator(params, data).run_forward_backward(params)

    @supports_lazy_input
    def filter(self, X: Any, *, lag: int = 0, **fit_params: Any) -> Any:
        """As `predict_proba`, but each step is given only the steps up to `lag` after it.

        These are the results of `track`, for any number of complete sequences.
        """
        smoother = self.track(lag).smoother if lag != 0 else None
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, **fit_params)
            result = self._model.make_evaluator(data).filter_states(self._predictive_params)
        posteriors = result.posteriors
        if smoother:
            posteriors = smoother.smooth_sequences(posteriors, data.bounds)
        return format_probabilities(posteriors, inputs, self._model.output_map)

    def track(self, lag: int = 0) -> OnlineFilter:
        """Return an `OnlineFilter` for one sequence, whose results are delayed by `lag` steps."""
        return CovariateFilter(self, lag) if self._covariates else OnlineFilter(self, lag)

    def forecast(
        self, sequence: Any, n_steps: int = 1, *, labels: Any = None, covariates: Any = None
    ) -> Forecast:
        """Forecast the states and observations that follow one sequence.

        Parameters
        ----------
        sequence, labels
            As for `forward_backward`.
        n_steps : int, default 1
        covariates : frame with n_steps rows, optional
            The future values of the covariates, for a model that has any.

        Returns
        -------
        Forecast
        """
        online_filter = self.track()
        online_filter.filter(sequence, labels=labels)
        return online_filter.forecast(n_steps, covariates=covariates)

    def sample_paths(
        self, X: Any, n_paths: int = 1, *, random_state: Seed = None, **fit_params: Any
    ) -> Any:
        """Draw paths of states from their posterior.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.
        n_paths : int, default 1
        random_state : int or Generator, optional
            By default, the `random_state` of the estimator.

        Returns
        -------
        ndarray or frame of shape (n_rows, n_paths), or list of ndarray
        """
        check_integer("n_paths", n_paths)
        rng = self._make_rng(random_state)
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, **fit_params)
            paths = self._model.make_evaluator(data).sample_paths(
                self._predictive_params, n_paths, rng
            )
        return inputs.format_output(to_labels(paths, self._model.output_map), range(n_paths))

    def sample(
        self, n_samples: int = 1, *, covariates: Any = None, random_state: Seed = None
    ) -> tuple[Any, Array]:
        """Draw one sequence from the model.

        Parameters
        ----------
        n_samples : int, default 1
            The number of steps, unless the sequence reaches STOP earlier.
        covariates : frame, optional
            For a model with covariates: draws one step for each of its rows, instead of
            `n_samples`. The result includes its columns.
        random_state : int or Generator, optional
            By default, the `random_state` of the estimator.

        Returns
        -------
        X : DataFrame or ndarray of shape (n_steps, n_columns)
            A frame if the training columns had names.
        states : ndarray of shape (n_steps,)
        """
        check_integer("n_samples", n_samples)
        rng = self._make_rng(random_state)
        latent = self._model.latent
        if isinstance(latent, MarkovProcess) and not self._covariates:
            check_no_covariates(covariates)
            path = latent.sample(self._params, n_samples, rng)
            rows = sample_rows(self.fitted_, path, rng)
        else:
            rows, path = sample_conditional_rows(self.fitted_, covariates, n_samples, rng)
        return rows, to_labels(path, self._model.output_map)

    def pictures(self, X: Any = None, **fit_params: Any) -> list["Picture"]:
        from softcount.models.hmm.plots import make_pictures

        profiles, rows = self._make_profiles(), self._assign_rows(X, fit_params)
        pictures, unconditional = self._make_covariate_pictures(profiles, rows, X, fit_params)
        return [*make_pictures(profiles, rows, unconditional), *pictures]

    def _get_component_proportions(self) -> Array:
        fractions = compute_stationary_distribution(self._get_displayed_params())
        return (fractions[:, None] * self._params.get("component_weights", 1.0)).ravel()

    def _assign_components(self, data: EncodedData) -> Array:
        return self._model.make_evaluator(data).run_viterbi(self._predictive_params)[0]
