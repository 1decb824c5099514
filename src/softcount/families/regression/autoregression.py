"""The `Autoregression` family."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

import numpy as np

from softcount.core.coefficients import TERM_AXIS, Coefficients, compute_weighted_grams
from softcount.core.coefficients import solve_information as solve
from softcount.core.domains import COLUMN_AXIS, COMPONENT_AXIS, Domain
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_choice, check_integer
from softcount.data.formulas.covariates import FormulaSpec
from softcount.data.formulas.parsing import quote_name
from softcount.data.table import Table
from softcount.families.base import Moments
from softcount.families.covariance.constraints import FLOOR_TOLERANCE
from softcount.families.covariance.registry import make_structure
from softcount.families.covariance.structures import (
    CovarianceStructure,
    StructureName,
)
from softcount.families.densities import CustomDensity
from softcount.families.regression.base import (
    IS_OBSERVED,
    MIN_RELATIVE_VARIANCE,
    RESPONSE,
    ConditionalFamily,
)


@dataclass
class Autoregression(ConditionalFamily):
    """A Gaussian vector autoregression in each state, conditional on a sequence's first rows.

    The parameters are `coefficients` (K, D, 1 + order * D), whose last axis `terms_` names (the
    intercept, then the D columns at each lag), and the `covariances` of the innovations.

    Parameters
    ----------
    order : int, default 1
        The number of lags.
    covariance : {"full", "diag", "tied", "spherical"}, default "full"
        As for `Gaussian`.
    """

    order: int = 1
    covariance: StructureName = "full"

    name = "autoregression"
    is_continuous = True
    summary_settings = ("covariance",)
    supports_stacking = True

    def __post_init__(self) -> None:
        check_integer("order", self.order)
        check_choice("covariance", self.covariance, get_args(StructureName))

    @property
    def _structure(self) -> CovarianceStructure:
        return make_structure(self.covariance, self.scale_, None)

    def get_terms_key(self, columns: Sequence[Hashable]) -> str:
        return f"lags of {columns[0]}"

    def get_formulas(self, columns: Sequence[Hashable], table: Table) -> dict[str, FormulaSpec]:
        table.select(columns).to_float_array()  # The lags of text would become categories.
        lags = range(1, min(self.order, len(table)) + 1)
        terms = [f"lag({quote_name(column)}, {lag})" for lag in lags for column in columns]
        return {self.get_terms_key(columns): FormulaSpec(f"~ {' + '.join(terms)}", "terms")}

    def encode(self, table: Table) -> Array:
        terms = self._get_matrix(table, self.get_terms_key(self.columns_))
        return self._assemble_rows(table.to_float_array(), terms)

    def replace_responses(self, rows: Array, responses: Array) -> Array:
        return np.hstack([rows[:, :RESPONSE], responses, rows[:, -len(self.basis_) :]])

    def get_coefficient_domains(self, n_components: int) -> dict[str, Coefficients]:
        shape = n_components, self.n_columns_, len(self.basis_)
        axes, scale = (COMPONENT_AXIS, COLUMN_AXIS, TERM_AXIS), self.scale_[:, None]
        return {"coefficients": Coefficients(shape, scale, axes=axes, basis=self.basis_)}

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        domains = self._structure.get_domains(n_components)
        return {**self.get_coefficient_domains(n_components), **domains}

    def get_default_params(self, n_components: int) -> Params:
        coefficients = np.outer(self.location_, self.basis_.constant_coefficients)
        params = self._structure.get_default_params(n_components)
        return {"coefficients": np.array([coefficients] * n_components)} | params

    def make_density(self, params: Params) -> CustomDensity:
        coefficients = self.basis_.to_orthonormal(params["coefficients"])
        factors = np.linalg.cholesky(self._get_covariance_matrices(params))
        return CustomDensity(
            partial(_compute_log_densities, coefficients, np.linalg.inv(factors)),
            partial(_compute_stats, coefficients),
        )

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        gradient, information = stats["gradient"], stats["information"]
        if "coefficients" in fixed:  # The equations then no longer share their terms.
            precisions = np.linalg.inv(self._get_covariance_matrices(params))
            domain = self.get_coefficient_domains(len(gradient))["coefficients"]
            blocks = np.array(list(map(np.kron, precisions, information)))
            coefficients = domain.compute_newton_update(
                params["coefficients"], precisions @ gradient, blocks, fixed["coefficients"], True
            )
        else:
            step = solve(information, gradient.mT).mT
            coefficients = params["coefficients"] + self.basis_.from_orthonormal(step)
        updated, structure = {"coefficients": coefficients}, self._structure
        scatter, counts = self.recentre(stats, params, updated)["squares"], stats["counts"][:, None]
        if not structure.is_correlated:
            scatter = np.diagonal(scatter, axis1=1, axis2=2)
            counts = np.broadcast_to(counts, scatter.shape)
        return updated | structure.m_step(scatter, counts, params, fixed)

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Convert moments of the residuals from `old` to those of the residuals from `new`."""
        step = self.basis_.to_orthonormal(new["coefficients"] - old["coefficients"])
        change = step @ stats["information"]
        cross = (stats["gradient"] - change / 2) @ step.mT
        squares = stats["squares"] - cross - cross.mT
        return stats | {"gradient": stats["gradient"] - change, "squares": squares}

    def compute_means(self, params: Params, rows: Array) -> Array:
        coefficients = self.basis_.to_orthonormal(params["coefficients"])
        return rows[:, -len(self.basis_) :] @ coefficients.mT

    def sample_responses(self, params: Params, components: Array, rows: Array, rng: Rng) -> Array:
        factors = np.linalg.cholesky(self._get_covariance_matrices(params))
        noise = rng.standard_normal((len(rows), self.n_columns_)) @ factors.mT
        return (self.compute_means(params, rows) + noise)[components, np.arange(len(rows))]

    def get_moments(self, params: Params) -> Moments:
        """Return the moments of one step from the mean of the training data."""
        variances = np.diagonal(self._get_covariance_matrices(params), axis1=1, axis2=2)
        return Moments(params["coefficients"] @ self.basis_.means, variances)

    def get_covariances(self, params: Params) -> Array:
        """Return the covariances of the innovations."""
        return self._structure.get_covariances(params | {"means": params["coefficients"]})

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the coefficient (K, D) of each term, and the standard deviation of the noise."""
        quantities = dict(zip(self.terms_, np.moveaxis(params["coefficients"], 2, 0), strict=True))
        return quantities | {"residual sd": np.sqrt(self.get_moments(params).variances)}

    def get_min_row_count(self) -> float:
        """Return the number of rows whose residuals have a non-singular covariance."""
        structure = self._structure
        rank = self.n_columns_ if structure.is_correlated else 1
        return 0.0 if structure.is_shared else float(len(self.basis_) + rank)

    def find_collapsed(self, params: Params) -> Array:
        """Return a mask (K,) of the states whose covariance is at the floor in some direction."""
        return self._compute_min_variances(params, self._structure.floor) <= FLOOR_TOLERANCE

    def find_narrow(self, params: Params, counts: Array, is_small: Array) -> Array:
        """Return a mask (K,) of the states whose few rows are almost exactly predicted."""
        variances = self.get_moments(params).variances.reshape(*counts.shape, -1)
        pooled = (counts / counts.sum(axis=-1, keepdims=True))[..., None, :] @ variances
        units = np.broadcast_to(pooled, variances.shape).reshape(counts.size, -1)
        ratios = self._compute_min_variances(params, units).reshape(counts.shape)
        return is_small & (ratios < MIN_RELATIVE_VARIANCE)

    def _compute_min_variances(self, params: Params, unit: Array) -> Array:
        scaled = self._get_covariance_matrices(params) / (
            np.sqrt(unit)[..., None] * np.sqrt(unit)[..., None, :]
        )
        return np.linalg.eigvalsh(scaled)[:, 0]

    def _get_covariance_matrices(self, params: Params) -> Array:
        covariances, size = self.get_covariances(params), self.n_columns_
        if covariances.ndim == 2:
            covariances = covariances[:, :, None] * np.eye(size)
        return np.broadcast_to(covariances, (len(params["coefficients"]), size, size))


def _compute_residuals(coefficients: Array, rows: Array) -> tuple[Array, Array]:
    """Return the residuals (K, D, N) and the terms (P, N)."""
    columns, term_count = np.ascontiguousarray(rows.T), coefficients.shape[2]
    terms = columns[-term_count:]
    return columns[RESPONSE:-term_count] - coefficients @ terms, terms


def _compute_log_densities(coefficients: Array, inverse_factors: Array, rows: Array) -> Array:
    whitened = inverse_factors @ _compute_residuals(coefficients, rows)[0]
    diagonals = np.diagonal(inverse_factors, axis1=1, axis2=2)
    constants = np.log(diagonals / np.sqrt(2 * np.pi)).sum(axis=1, keepdims=True)
    return ((constants - 0.5 * np.square(whitened).sum(axis=1)) * rows[:, IS_OBSERVED]).T


def _compute_stats(coefficients: Array, rows: Array, responsibilities: Array) -> Stats:
    residuals, terms = _compute_residuals(coefficients, rows)
    weights = responsibilities.T * rows[:, IS_OBSERVED]
    weighted = residuals * weights[:, None]
    return {
        "counts": weights.sum(axis=1),
        "gradient": weighted @ terms.T,
        "information": compute_weighted_grams(weights, terms),
        "squares": weighted @ residuals.mT,
    }
