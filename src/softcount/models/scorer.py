"""How a fitted estimator scores data: likelihoods, information criteria and residuals."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Seed
from softcount.data.inputs import FitInputs
from softcount.data.roles import resolve_sequence_labels
from softcount.data.weights import compute_weight_scale
from softcount.models.input_reader import InputReader, InputsT
from softcount.models.residuals import Residuals
from softcount.models.specs import ModelT
from softcount.partitioned.dataset import sum_over_partitions
from softcount.partitioned.partitions import Partition
from softcount.partitioned.sources import (
    check_y_is_not_lengths,
)
from softcount.runtime.threads import use_threads

DataT = TypeVar("DataT")


class Scorer(InputReader[ModelT, InputsT], Generic[ModelT, InputsT, DataT]):
    """The part of `Estimator` that encodes new data and scores them."""

    # Hooks

    def _encode_inputs(self, inputs: InputsT) -> DataT:
        """Encode new data for the fitted model."""
        raise NotImplementedError

    def _compute_log_likelihood(self, data: DataT) -> tuple[float, float]:
        """Return the total log-likelihood of encoded data, and their observation count."""
        raise NotImplementedError

    def _limit_threads(self, fit_params: Mapping[str, Any]) -> AbstractContextManager[object]:
        """Return the context in which data are prepared and scored."""
        return use_threads(self.n_jobs)

    # Scoring

    def encode_inputs(self, X: Any, **fit_params: Any) -> tuple[InputsT, DataT]:
        """Encode data in memory for the fitted model.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        inputs : object
            The result of `read_inputs`.
        data : object
            The input of the model's E-step.
        """
        self._check_is_fitted()
        inputs = self.read_inputs(X, **fit_params)
        return inputs, self._encode_inputs(inputs)

    def encode_read_inputs(self, inputs: InputsT) -> DataT:
        """Encode a result of `read_inputs`, which the caller may have reweighted."""
        return self._encode_inputs(inputs)

    def measure(self, X: Any, **fit_params: Any) -> tuple[float, float]:
        """Compute the total log-likelihood and the number of observations in one pass.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        log_likelihood, n_observations : float
        """
        with self._limit_threads(fit_params):
            if not self._should_partition(X):
                return self._compute_log_likelihood(self.encode_inputs(X, **fit_params)[1])
            partitions = self._partition_new_data(X, fit_params)
            measure = partial(_measure_partition, self._make_serial_copy())
            return sum_over_partitions(partitions, measure)

    def log_likelihood(self, X: Any, **fit_params: Any) -> float:
        """Compute the total log-likelihood of `X`, with the data arguments that `fit` takes."""
        return self.measure(X, **fit_params)[0]

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        **fit_params: Any,
    ) -> float:
        """Compute the mean log-likelihood of an observation.

        Parameters
        ----------
        X, sample_weight, groups, **fit_params
            As for `fit`.
        y : list of lists, optional
            The labels of tokens or of a list of sequences. For a table, it is ignored.

        Returns
        -------
        float
        """
        named_params = {"sample_weight": sample_weight, "groups": groups}
        fit_params |= {name: value for name, value in named_params.items() if value is not None}
        if self.input_spec.kind == "sequences":
            if "labels" in self.input_spec.fit_params:
                fit_params["labels"] = resolve_sequence_labels(X, y, fit_params.get("labels"))
            check_y_is_not_lengths("score", X, y, *map(fit_params.get, ("lengths", "groups")))
        log_likelihood, observation_count = self.measure(X, **fit_params)
        return log_likelihood / observation_count

    def bic(self, X: Any = None, **fit_params: Any) -> float:
        """Compute the Bayesian information criterion. Lower is better.

        Weights whose mean is below 1, such as those that sum to 1, are scaled to a mean of 1.

        Parameters
        ----------
        X, **fit_params
            As for `fit`. By default, the totals of the training data are used.

        Returns
        -------
        float

        Raises
        ------
        DataError
            If `X` is None and the estimator was created from parameters.
        """
        log_likelihood, observation_count = self._get_totals(X, fit_params)
        return -2 * log_likelihood + self.n_parameters_ * float(np.log(observation_count))

    def aic(self, X: Any = None, **fit_params: Any) -> float:
        """Compute the Akaike information criterion. The arguments are those of `bic`."""
        return -2 * self._get_totals(X, fit_params)[0] + 2 * self.n_parameters_

    def _get_totals(self, X: Any, fit_params: dict[str, Any]) -> tuple[float, float]:
        self._check_is_fitted()
        if X is not None:
            total, count = self.measure(X, **fit_params)
            is_weighted = fit_params.get("sample_weight") is not None
            if not is_weighted or self._should_partition(X):
                return total, count
            scale = get_weight_scale(self.read_inputs(X, **fit_params))
            return scale * total, scale * count
        if not hasattr(self, "result_"):
            raise DataError("this model was created from parameters, not fitted; pass the data")
        return self._weight_scale * self.log_likelihood_, self._weight_scale * self.n_observations_

    def _make_serial_copy(self) -> Self:
        """Return a single-threaded snapshot, which a later fit of `self` does not affect."""
        estimator = copy.copy(self)
        estimator.n_jobs = 1
        return estimator

    def _make_example_inputs(self) -> tuple[Any, dict[str, Any]]:
        """Return valid `X` and `fit_params`, from which the type of a lazy result is inferred."""
        return self.sample(1, random_state=0)[0], {}

    def compute_residuals(self, X: Any, *, random_state: Seed = 0, **fit_params: Any) -> Any:
        """Compute pseudo-residuals, which are standard normal if the model is correct.

        Each is the normal quantile of a cell's predictive distribution function. In a sequence,
        the prediction is conditional on the earlier rows.

        Parameters
        ----------
        X, **fit_params
            As for `fit`, in memory.
        random_state : int, Generator or None, default 0
            Randomizes the residuals of counts and categories, which makes them continuous.

        Returns
        -------
        ndarray or frame of shape (n_rows, n_columns), or a list of them for a list of sequences
            NaN for a missing cell.

        Raises
        ------
        DataError
            If the model has no pseudo-residuals.
        """
        fit_params.pop("sample_weight", None)  # A residual does not depend on its weight.
        inputs, names, values = self.make_residuals(X, random_state, fit_params)
        return inputs.format_output(values, names)

    def make_residuals(
        self, X: Any, random_state: Seed, fit_params: Mapping[str, Any]
    ) -> Residuals:
        """Return the result of `compute_residuals`, in the row order of the model's inputs."""
        raise DataError(f"{type(self).__name__} has no pseudo-residuals")


def get_weight_scale(inputs: object) -> float:
    """Return `compute_weight_scale` of any result of `read_inputs`."""
    return compute_weight_scale(inputs.weights) if isinstance(inputs, FitInputs) else 1.0


def _measure_partition(
    estimator: Scorer[Any, Any, Any], partition: Partition
) -> tuple[float, float]:
    return estimator.measure(partition.data, **partition.fit_params)
