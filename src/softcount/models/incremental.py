"""`partial_fit`, by stepwise online EM."""

from typing import Any, Self

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Params
from softcount.data.schema import Schema
from softcount.engine.evaluator import make_evaluator
from softcount.engine.online import StepwiseState
from softcount.engine.result import Result
from softcount.models.estimator import DataT, Estimator, InputsT
from softcount.models.specs import ModelT
from softcount.partitioned.sources import is_lazy
from softcount.runtime.threads import use_threads


class PartialFitMixin(Estimator[ModelT, InputsT, DataT]):
    """An estimator whose statistics are additive, so that it can learn batch by batch."""

    _stepwise_state: StepwiseState | None = None

    def _encode_batch(self, X: Any, **fit_params: Any) -> object:
        """Encode a training batch for the E-step of the fitted model."""
        return self.encode_inputs(X, **fit_params)[1]

    def _record_batch(self, data: Any) -> None:
        """Account for an encoded batch that has been learned."""

    def smooth_estimated_zeros(self, params: Params) -> Params:
        """Return `params` such that events that have not occurred yet are possible."""
        return params

    def _set_fitted_state(
        self, schema: Schema, model: ModelT, params: Params, n_parameters: int | None
    ) -> None:
        self._stepwise_state = None
        super()._set_fitted_state(schema, model, params, n_parameters)

    def partial_fit(self, X: Any, y: Any = None, **fit_params: Any) -> Self:
        """Update the model with one batch, by one step of stepwise online EM.

        The first batch is fitted to convergence, and determines the columns, categories and
        labels. An estimator that was fitted or loaded continues from its parameters. Afterwards,
        `log_likelihood_` and `n_observations_` refer to this batch.

        Parameters
        ----------
        X, y, **fit_params
            As for `fit`.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If `X` is not in memory, or has probability 0 under the current parameters.
        """
        if is_lazy(X):
            raise DataError("partial_fit takes one batch in memory; pass partitioned data to fit")
        if not self.is_fitted:
            return self.fit(X, y, **fit_params)
        fitted = self.fitted_
        with use_threads(self.n_jobs):
            evaluator = make_evaluator(fitted.model, self._encode_batch(X, **fit_params))
            batch_size = evaluator.n_observations
            state = self._stepwise_state or StepwiseState.from_params(
                fitted.params, getattr(self, "n_observations_", batch_size)
            )
            before = evaluator.compute_iterate(self.smooth_estimated_zeros(state.params))
            state = state.update_state(fitted.model, before.stats, batch_size)
            after = evaluator.compute_iterate(state.params)
        self._set_fitted_state(fitted.schema, fitted.model, after.params, self.n_parameters_)
        result = Result(
            params=self.params_,
            log_likelihood=after.log_likelihood,
            stop_reason="max_iter",
            objective=np.array([before.objective, after.objective]),
            n_e_steps=2,
            degenerate=False,
            starts=[],
            notes=[],
        )
        self._store_result(result, batch_size)
        self._stepwise_state = state
        self._record_batch(evaluator.data)
        return self
