"""What regressions and autoregressions have in common."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np

from softcount.core.coefficients import Coefficients, TermBasis
from softcount.core.domains import Positive
from softcount.core.errors import DataError
from softcount.core.types import Array, Params, Rng
from softcount.core.validation import to_float_array
from softcount.data.column_statistics import ColumnStatistics, TableStatistics
from softcount.data.formulas.covariates import FormulaSpec, deserialize_basis, serialize_basis
from softcount.data.formulas.inputs import CovariateTable
from softcount.data.numeric_statistics import MIN_SCALE, subsample_rows
from softcount.data.state import State, get_field
from softcount.data.stored_statistics import StoredStatistics
from softcount.data.table import Table
from softcount.families.base import Family

IS_OBSERVED, HAS_COVARIATES, RESPONSE = range(3)
"""The first columns of the encoded rows. A row that is not observed has density 1."""

# A small component with this fraction of the pooled residual variance fits its rows by chance.
MIN_RELATIVE_VARIANCE = 0.02
_MIN_RELATIVE_SCALE = 1e-8
_COVARIATE_EMBEDDING_WEIGHT = 0.3


class ConditionalFamily(Family):
    """A family whose D responses depend on P terms, through the parameter `coefficients`.

    Encoded rows are finite. They begin with `IS_OBSERVED`, `HAS_COVARIATES` and the responses, and
    end with the orthonormal terms.

    Attributes
    ----------
    basis_ : TermBasis
    scale_ : ndarray of shape (D,)
        The residual standard deviation of one least squares fit to all rows, on the link scale.
    location_ : ndarray of shape (D,)
        The mean response, on the link scale.
    """

    location_parameter = "coefficients"
    serialized_attributes = ("regression_",)

    columns_: Sequence[Hashable]
    basis_: TermBasis
    scale_: Array
    location_: Array

    @abstractmethod
    def get_formulas(self, columns: Sequence[Hashable], table: Table) -> dict[str, FormulaSpec]:
        """Return the formulas that modelling `columns` of `table` requires; first the terms."""

    @abstractmethod
    def get_terms_key(self, columns: Sequence[Hashable]) -> str:
        """Return the key of the formula of the terms."""

    @abstractmethod
    def compute_means(self, params: Params, rows: Array) -> Array:
        """Return the expected responses (K, N, D) given the covariates of the encoded `rows`."""

    @abstractmethod
    def sample_responses(self, params: Params, components: Array, rows: Array, rng: Rng) -> Array:
        """Draw responses (N, D) from `components` (N,), given the covariates of `rows`."""

    @abstractmethod
    def replace_responses(self, rows: Array, responses: Array) -> Array:
        """Return a copy of the encoded `rows` with other `responses` (N, D)."""

    @abstractmethod
    def get_coefficient_domains(self, n_components: int) -> dict[str, Coefficients]:
        """Return the entries of `get_domains` that are coefficients."""

    @property
    def is_linear(self) -> bool:
        """Whether the mean is linear in the terms, so that one M-step finds the optimum."""
        return True

    @property
    def terms_(self) -> list[str]:
        """The names of the terms: the last axis of `coefficients`."""
        return list(self.basis_.names)

    @property
    def regression_(self) -> State:
        """The learned attributes, for a model file."""
        basis = serialize_basis(self.basis_)
        return {"basis": basis, "scale": self.scale_, "location": self.location_}

    def bind(self, columns: ColumnStatistics) -> Self:
        family = super().bind(columns)
        family.columns_ = columns.names
        family.read_statistics(columns)
        return family

    def read_statistics(self, columns: ColumnStatistics) -> None:
        """Set the learned attributes of a new copy, from a model file or from training data."""
        if isinstance(columns, StoredStatistics):
            self._restore_attributes(columns.get_stored("regression"))
        elif isinstance(columns, TableStatistics) and isinstance(columns.table, CovariateTable):
            self._learn_attributes(columns.table)
        else:
            raise DataError(
                f"{type(self).__name__} learns its terms from data, so it needs Mixture.fit or "
                "HMM.fit; to use given parameters, pass them as init, with max_iter=0"
            )

    def _learn_attributes(self, table: CovariateTable) -> None:
        self.basis_ = table.covariates.bases[self.get_terms_key(self.columns_)]
        rows = self.encode(table)
        if not len(rows := subsample_rows(rows[rows[:, IS_OBSERVED] > 0])):
            raise DataError(f"no row has both {self.columns_[0]!r} and its covariates")
        responses, residuals = self._apply_link(rows), self._compute_pooled_residuals(rows)
        self.location_ = responses.mean(axis=0)
        min_scale = np.maximum(_MIN_RELATIVE_SCALE * np.abs(responses).max(axis=0), MIN_SCALE)
        self.scale_ = np.maximum(np.sqrt(np.square(residuals).mean(axis=0)), min_scale)

    def _restore_attributes(self, state: object) -> None:
        self.basis_ = deserialize_basis(get_field(state, "basis", dict))
        self.scale_, self.location_ = (
            to_float_array(key, get_field(state, key)) for key in ("scale", "location")
        )
        if not self.scale_.shape == self.location_.shape == (self.n_columns_,):
            raise DataError("scale and location must have a number for each column")
        Positive(self.scale_.shape).validate_value("scale", self.scale_)

    def _get_matrix(self, table: Table, key: str) -> Array:
        if not isinstance(table, CovariateTable) or key not in table.matrices:
            raise DataError(f"{type(self).__name__} needs the covariates of its formula")
        return table.matrices[key]

    def _assemble_rows(self, responses: Array, *covariates: Array) -> Array:
        rows = np.hstack([np.zeros((len(responses), RESPONSE)), responses, *covariates])
        is_missing = np.isnan(rows)
        rows[:, IS_OBSERVED] = ~is_missing.any(axis=1)
        rows[:, HAS_COVARIATES] = ~is_missing[:, RESPONSE + self.n_columns_ :].any(axis=1)
        rows[is_missing] = 0.0
        return np.ascontiguousarray(rows)

    def _apply_link(self, rows: Array) -> Array:
        """Return finite responses (N, D) on the scale of the linear predictor."""
        return rows[:, RESPONSE : RESPONSE + self.n_columns_]

    def _compute_pooled_residuals(self, rows: Array) -> Array:
        terms = rows[:, -len(self.basis_) :] * rows[:, [IS_OBSERVED]]
        responses = self._apply_link(rows) * rows[:, [IS_OBSERVED]]
        return responses - terms @ np.linalg.lstsq(terms, responses)[0]

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        raise DataError(f"{type(self).__name__} can only be sampled given its covariates")

    def sample_like(self, params: Params, components: Array, rows: Array, rng: Rng) -> Array:
        """Return `rows` with new responses. Lagged responses keep their observed values."""
        return self.replace_responses(rows, self.sample_responses(params, components, rows, rng))

    def impute(self, params: Params, rows: Array, posteriors: Array) -> Sequence[Array]:
        """Return the expected responses, with NaN where a covariate is missing."""
        means = np.einsum("nk,knd->dn", posteriors, self.compute_means(params, rows))
        return list(np.where(rows[:, HAS_COVARIATES] > 0, means, np.nan))

    def embed_rows(self, rows: Array) -> Array:
        """Return the standardized residuals of one regression and, with less weight, the terms."""
        weight = _COVARIATE_EMBEDDING_WEIGHT / np.sqrt(len(self.basis_))
        residuals = self._compute_pooled_residuals(rows) / self.scale_
        return np.hstack([residuals, weight * rows[:, -len(self.basis_) :]])

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Return `params`, which have no boundary."""
        return params

    def get_sort_keys(self, params: Params) -> Array:
        """Return the coefficients, in units of the terms and of the responses."""
        coefficients = params["coefficients"].reshape(-1, self.n_columns_, len(self.basis_))
        keys = coefficients * self.basis_.term_sizes / self.scale_[:, None]
        return keys.mT.reshape(len(keys), -1)

    def find_separated_pairs(self, params: Params) -> Array:
        """Return a mask (K, K) of False: a few rows on one line are never a separate group."""
        return np.zeros((len(params["coefficients"]),) * 2, dtype=bool)
