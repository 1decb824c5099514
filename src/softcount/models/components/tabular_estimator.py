"""The methods that `Mixture` and `HMM` have in common."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from softcount.backends.base import Backend, ComponentEvaluator
from softcount.backends.registry import get_backend
from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.encoded import EncodedData, take_rows
from softcount.data.inputs import FitInputs
from softcount.data.state import State
from softcount.data.weights import compute_weight_scale
from softcount.models.components.estimator import ComponentEstimator, encode_training_data
from softcount.models.components.model import ModelT
from softcount.models.components.outputs import format_probabilities
from softcount.models.components.profiles import AssignedRows
from softcount.models.components.zero_smoothing import TrainingSize
from softcount.models.incremental import PartialFitMixin
from softcount.models.lazy_output import supports_lazy_input
from softcount.models.specs import FittedModel
from softcount.runtime.threads import map_rows, use_threads


class TabularEstimator(ComponentEstimator[ModelT], PartialFitMixin[ModelT, FitInputs, EncodedData]):
    """A component estimator for a table of independent rows or sequences.

    Its posteriors and likelihood are exact, and its statistics are additive.
    """

    device: str
    precision: str

    def _get_backend(self) -> Backend:
        return get_backend(self.device, self.precision)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self._get_backend()

    @property
    def fitted_(self) -> FittedModel[ModelT]:
        """The schema, model and parameters. The model runs on the current `device`."""
        fitted, backend = super().fitted_, self._get_backend()
        if fitted.model.backend != backend:
            fitted = self._fitted = replace(fitted, model=fitted.model.with_backend(backend))
        return fitted

    def to_state(self) -> State:
        """Return the settings and fitted state, without the device: a file opens anywhere."""
        state = super().to_state()
        del state["settings"]["device"], state["settings"]["precision"]
        return state

    def _assign_components(self, data: EncodedData) -> Array:
        """Return the component of each row that the plots show."""
        return self._model.make_evaluator(data).predict_components(self._predictive_params)

    def _encode_batch(self, X: Any, **fit_params: Any) -> EncodedData:
        return encode_training_data(self._model, self.read_inputs(X, **fit_params))

    def _record_batch(self, data: Any) -> None:
        self._weight_scale = scale = compute_weight_scale(data.weights)
        if size := self._training_size:
            self._training_size = TrainingSize(
                size.row_count + scale * data.total_weight,
                size.sequence_count + scale * float(data.sequence_weights.sum()),
            )

    def _compute_log_likelihood(self, data: EncodedData) -> tuple[float, float]:
        return self._sum_log_likelihoods(self._model.make_evaluator(data)), data.total_weight

    def _compute_log_likelihoods(self, evaluator: ComponentEvaluator) -> Array:
        return evaluator.data.add_log_offsets(evaluator.compute_log_likelihoods(self._params))

    def _sum_log_likelihoods(self, evaluator: ComponentEvaluator) -> float:
        values, weights = self._compute_log_likelihoods(evaluator), evaluator.data.weights
        return float(values.sum() if weights is None else values @ weights)

    def fit_predict(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit the model, and predict for the same data.

        Parameters
        ----------
        X, y, **fit_params
            As for `fit`.

        Returns
        -------
        ndarray, Series or list of ndarray
            The result of `predict`.
        """
        self.fit(X, y, **fit_params)
        for name in ("sample_weight", "on_step", "checkpoint"):
            fit_params.pop(name, None)
        return self.predict(X, **fit_params)

    @supports_lazy_input
    def predict_proba(self, X: Any, **fit_params: Any) -> Any:
        """Compute the posterior probabilities of the components, or of the labels.

        Parameters
        ----------
        X, **fit_params
            As for `fit`, without `sample_weight`.

        Returns
        -------
        ndarray or frame of shape (n_rows, n_components), or a list of them for a list of sequences
            After a fit with labels, the columns are `classes_`. A frame retains the index of `X`.
        """
        _check_unweighted(fit_params)
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, **fit_params)
            posteriors = self._model.make_evaluator(data).compute_posteriors(
                self._predictive_params
            )
            return format_probabilities(posteriors, inputs, self._model.output_map)

    def icl(self, X: Any, **fit_params: Any) -> float:
        """Compute the integrated completed likelihood criterion. Lower is better.

        It is BIC plus twice the entropy of the posteriors, so it favours separated components.

        Parameters
        ----------
        X, **fit_params
            As for `fit`, in memory.

        Returns
        -------
        float
        """
        with use_threads(self.n_jobs):
            _, data = self.encode_inputs(X, **fit_params)
            evaluator = self._model.make_evaluator(data)
            entropy = sum_entropies(evaluator.compute_posteriors(self._params), data.row_weights)
            scale = compute_weight_scale(data.weights)
            penalty = self.n_parameters_ * float(np.log(scale * data.total_weight))
            return 2 * scale * (entropy - self._sum_log_likelihoods(evaluator)) + penalty

    @supports_lazy_input
    def impute(self, X: Any, **fit_params: Any) -> Any:
        """Fill the missing cells, conditionally on the observed ones.

        A number is replaced by its expected value, and a category by the most probable one.

        Parameters
        ----------
        X, **fit_params
            As for `fit`, without `sample_weight`.

        Returns
        -------
        object
            A copy of `X`, of the same type and shape.

        Raises
        ------
        DataError
            If `X` is sparse.
        """
        _check_unweighted(fit_params)
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, **fit_params)
            if inputs.table.is_sparse:
                raise DataError(
                    "impute requires dense data; use X.toarray() on the incomplete rows"
                )
            return inputs.fill_missing(self._impute_cells(inputs, data))

    def _impute_cells(
        self, inputs: FitInputs, data: EncodedData
    ) -> dict[Hashable, tuple[Array, Array]]:
        """Return the row indices and imputed values of the missing cells of each column."""
        cells, posteriors = {}, None
        groups = self._model.emission.iter_groups(self._params)
        for (group, family_params), encoded in zip(groups, data.encoded_groups, strict=True):
            missing_mask = np.asarray(
                pd.isna(inputs.table.select(group.columns).values).T, order="C"
            )
            if not len(rows := np.flatnonzero(missing_mask.any(axis=0))):
                continue
            if posteriors is None:
                posteriors = self._model.make_evaluator(data).compute_posteriors(
                    self._predictive_params
                )
            imputed_columns = get_backend().impute_rows(
                group.family, family_params, take_rows(encoded, rows), take_rows(posteriors, rows)
            )
            for name, values, mask in zip(
                group.columns, imputed_columns, missing_mask, strict=True
            ):
                if len(indices := np.flatnonzero(mask[rows])):
                    cells[name] = rows[indices], values[indices]
        return cells

    def _assign_rows(self, X: Any, fit_params: Mapping[str, Any]) -> AssignedRows | None:
        """Return the rows of `X` with their components, for plotting; None if `X` is None."""
        if X is None:
            return None
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, **fit_params)
            components = self._assign_components(data)
        names = inputs.sequence_names
        names = names and list(compress(names, np.asarray(inputs.retained_mask)))
        return AssignedRows(inputs.table, components, inputs.row_weights, inputs.lengths, names)


def _check_unweighted(fit_params: Mapping[str, object]) -> None:
    if "sample_weight" in fit_params:
        raise TypeError("sample_weight does not affect a per-row result; omit it")


def sum_entropies(posteriors: Array, weights: Array) -> float:
    """Return the sum of the entropies of the rows of `posteriors` (N, K), with `weights` (N,)."""

    def sum_block(rows: slice) -> float:
        block = posteriors[rows]
        return -(weights[rows] @ (block * np.log(np.maximum(block, 1e-300)))).sum()

    return float(sum(map_rows(sum_block, posteriors)))
