"""The methods of a fitted mixed model that take data."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from softcount.core.errors import DataError, Option
from softcount.core.types import Array, Rng, Seed
from softcount.data.outputs import replace_cells, wrap_like_input
from softcount.data.table import Table, to_table
from softcount.models.estimator import Estimator
from softcount.models.residuals import Residuals
from softcount.models.variance.data import DecorrelatedData
from softcount.models.variance.design_matrix import FormulaMatrixSpec
from softcount.models.variance.fitted_model import FittedVarianceModel
from softcount.models.variance.inputs import VarianceInputs
from softcount.models.variance.simulation import ResponseDistribution
from softcount.partitioned.sources import check_in_memory
from softcount.runtime.threads import get_thread_count, use_threads


class VariancePredictor(Estimator[FittedVarianceModel, VarianceInputs, DecorrelatedData]):
    """The part of `VarianceComponents` that reads, scores, predicts and simulates data."""

    def log_likelihood(self, X: object, y: ArrayLike | None = None, **fit_params: object) -> float:
        """Compute the total log-likelihood, which is the restricted one if `method` is "reml".

        Parameters
        ----------
        X, y, **fit_params
            As for `fit`. `kinship` is required if the fit used one.

        Returns
        -------
        float
        """
        return self.measure(X, y=y, **fit_params)[0]

    def score(
        self,
        X: object,
        y: ArrayLike | None = None,
        *,
        sample_weight: object = None,
        groups: object = None,
        **fit_params: object,
    ) -> float:
        """Compute the mean log-likelihood of a record, from the arguments of `log_likelihood`."""
        log_likelihood, n_records = self.measure(
            X, y=y, sample_weight=sample_weight, groups=groups, **fit_params
        )
        return log_likelihood / n_records

    def predict(self, X: object, *, groups: ArrayLike | None = None) -> Array | pd.Series:
        """Predict the response.

        Parameters
        ----------
        X, groups
            As for `fit`.

        Returns
        -------
        ndarray or Series of shape (n_rows,)
            The fixed effects, plus the random effects of the row's groups. A new group, or
            an absent grouping column, contributes 0.
        """
        model, inputs = self._model, self.read_inputs(X, groups=groups)
        design_matrix = model.design.build_matrix(self._match_covariates(inputs))
        predictions = design_matrix.multiply_coefficients(self._params["coefficients"])
        predictions += model.predict_random_effects(inputs)
        return wrap_like_input(X, inputs.covariates, predictions, "predicted")

    def impute(self, X: object, *, groups: ArrayLike | None = None) -> pd.DataFrame:
        """Replace the missing values of the response column by predictions.

        Parameters
        ----------
        X, groups
            As for `fit`.

        Returns
        -------
        frame
            A copy of `X`.

        Raises
        ------
        DataError
            If `y` was not a column name in `fit`, or `X` lacks that column.
        """
        name, table = self.fitted_.schema.roles.get("y"), to_table(X)
        if name not in table.columns:
            raise DataError(
                "impute fills the column whose name was passed to fit as y, but the data have no "
                "such column"
            )
        index, predictions = (
            list(table.columns).index(name),
            np.asarray(self.predict(X, groups=groups)),
        )
        missing_rows = np.flatnonzero(pd.isna(table.get_column(index)))
        return replace_cells(X, table, {index: (missing_rows, predictions[missing_rows])})

    def make_residuals(
        self, X: Any, random_state: Seed, fit_params: Mapping[str, Any]
    ) -> Residuals:
        inputs = self._match_inputs(self.read_inputs(X, **fit_params))
        values = ResponseDistribution(self._model, self._params, inputs).compute_residuals()
        return Residuals(inputs, [inputs.role_columns.get("y", "y")], values[:, None])

    def iter_simulated_datasets(
        self, inputs: VarianceInputs, rng: Rng
    ) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yield the arguments of `fit` for the records of `inputs`, with simulated responses."""
        inputs = self._match_inputs(inputs)
        return ResponseDistribution(self._model, self._params, inputs).iter_datasets(rng)

    def _limit_threads(self, fit_params: Mapping[str, object]) -> AbstractContextManager[object]:
        return self._limit_blas_threads(fit_params.get("kinship") is not None)

    def _limit_blas_threads(self, has_kinship: bool) -> AbstractContextManager[object]:
        """Only a kinship matrix is large enough for multithreaded BLAS to be faster."""
        return (
            nullcontext() if has_kinship and get_thread_count(self.n_jobs) > 1 else use_threads(1)
        )

    def _read_inputs(self, X: object, **fit_params: Any) -> VarianceInputs:
        return VarianceInputs.from_arguments(X, **fit_params)

    def read_inputs(self, X: object, **fit_params: Any) -> VarianceInputs:
        check_in_memory(X, type(self).__name__)
        fitted_columns = self.fitted_.schema.used_columns if self.is_fitted else ()
        fit_params = self._resolve_fit_params(X, fit_params)
        return VarianceInputs.from_arguments(X, fitted_columns=fitted_columns, **fit_params)

    def _match_covariates(self, inputs: VarianceInputs) -> Table:
        if isinstance(self._model.design, FormulaMatrixSpec):
            return inputs.table
        schema = self.fitted_.schema
        table = inputs.drop_grouping_columns(self._model.terms).covariates
        if table.is_frame and not schema.used_columns:  # Only an intercept is fitted.
            return table
        return schema.match_columns(table, type(self).__name__)

    def _match_inputs(self, inputs: VarianceInputs) -> VarianceInputs:
        if self._model.has_kinship and inputs.kinship is None:
            raise DataError(
                "the likelihood of this model requires the kinship matrix; pass ", Option("kinship")
            )
        inputs = replace(inputs, covariates=self._match_covariates(inputs))
        self._model.design.check_levels(inputs.covariates)
        return inputs

    def _encode_inputs(self, inputs: VarianceInputs) -> DecorrelatedData:
        model, inputs = self._model, self._match_inputs(inputs)
        # REML integrates out the free coefficients, whereas ML evaluates all at their estimates.
        fixed_mask = model.fixed_coefficient_mask | (not model.is_restricted)
        coefficients = self._params["coefficients"]
        return inputs.decorrelate_records(model.design, model.terms, fixed_mask, coefficients)[0]

    def _compute_log_likelihood(self, data: DecorrelatedData) -> tuple[float, float]:
        model, params = self._model, self._params
        equations = model.solve_equations(params, data)
        total = equations.compute_log_likelihood(params["coefficients"], model.is_restricted)
        return total, data.n_records
