"""The distribution of the responses of given records: simulations and pseudo-residuals."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from softcount.core.types import Array, Params, Rng
from softcount.data.table import Table
from softcount.models.variance.fitted_model import FittedVarianceModel
from softcount.models.variance.inputs import VarianceInputs
from softcount.models.variance.terms import RESIDUAL_NAME


class ResponseDistribution:
    """The responses of the rows of `inputs`, with the random effects integrated out.

    Parameters
    ----------
    model : FittedVarianceModel
    params : dict of str to ndarray
    inputs : VarianceInputs
        With the covariates of the model.
    """

    def __init__(self, model: FittedVarianceModel, params: Params, inputs: VarianceInputs) -> None:
        self._inputs, self._residual_variance = inputs, params[RESIDUAL_NAME]
        self._has_groups, self._responses = not model.terms[0].columns, inputs.read_responses()
        matrix = model.design.build_matrix(inputs.covariates)
        self._means = matrix.multiply_coefficients(params["coefficients"])
        self._factors = [inputs.read_factor(term) for term in model.terms]
        self._loadings = []  # Of each row, on independent effects with unit variance.
        for term, factor in zip(model.terms, self._factors, strict=True):
            values, vectors = np.linalg.eigh(np.atleast_2d(params[term.parameter_name]))
            loadings = term.build_matrix(inputs.table) @ (vectors * np.sqrt(np.maximum(values, 0)))
            self._loadings.append(
                np.where(factor.individual_indices[:, None] < 0, np.nan, loadings)
            )

    def compute_residuals(self) -> Array:
        """Return the standardized marginal residual of each row, or NaN if it is incomplete."""
        variances = self._residual_variance + sum(
            factor.diagonal[factor.individual_indices] * np.vecdot(loadings, loadings)
            for factor, loadings in zip(self._factors, self._loadings, strict=True)
        )
        return (self._responses - self._means) / np.sqrt(variances)

    def iter_datasets(self, rng: Rng) -> Iterator[tuple[Table, dict[str, Any]]]:
        """Yield `X` and the other arguments of `fit`, with new effects and responses.

        Each repetition of a complete record is a row.
        """
        counts = self._inputs.read_weights() * np.isfinite(self.compute_residuals())
        rows = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
        factors = [
            replace(factor, individual_indices=factor.individual_indices[rows])
            for factor in self._factors
        ]
        table, roles = self._inputs.table, self._inputs.role_columns
        replaced = [roles[role] for role in ("y", "sample_weight") if role in roles]
        table = table.select([name for name in table.columns if name not in replaced]).select_rows(
            rows
        )
        fit_params = {"kinship": factors[0]} if self._has_groups else {}
        while True:
            y = rng.normal(self._means[rows], np.sqrt(self._residual_variance))
            for factor, loadings in zip(factors, self._loadings, strict=True):
                indices = factor.individual_indices
                record_counts = np.bincount(indices, minlength=len(factor.names)).astype(np.float64)
                effects = factor.sample_effects(record_counts, loadings.shape[1], rng)
                y += np.vecdot(effects[indices], loadings[rows])
            yield table, fit_params | {"y": y}
