"""Regression coefficients: their domains, and Newton's method under linear constraints.

Parameters are in the units of the data. Design matrices, gradients and information matrices are in
orthonormal coordinates, so that no result depends on the scale or the origin of a covariate.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from softcount.core.domains import Real
from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.core.types import Array

INTERCEPT = "Intercept"

TERM_AXIS = "term"
"""An axis over the columns of a design matrix, which `Coefficients.basis` names."""

# The largest root mean square change of a linear predictor in one step, unless it is larger itself.
_MAX_STEP_NORM = 2.0
_RELATIVE_RIDGE = 1e-11


@dataclass(frozen=True, eq=False)
class TermBasis:
    """The P columns X of a design matrix, and the orthonormal columns Z with ``X = Z @ factor``.

    Attributes
    ----------
    names : sequence of str
    factor : ndarray of shape (P, P)
        Upper triangular. ``factor.T @ factor`` is the mean of the training rows' outer products.
    means : ndarray of shape (P,)
        The mean of X.
    """

    names: Sequence[str]
    factor: Array
    means: Array

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def inverse(self) -> Array:
        """The inverse of `factor`."""
        return solve_triangular(self.factor, np.eye(len(self)))

    @cached_property
    def term_sizes(self) -> Array:
        """The root mean square (P,) of each column of X."""
        return np.linalg.norm(self.factor, axis=0)

    @cached_property
    def constant_coefficients(self) -> Array:
        """The coefficients (P,) of the linear predictor that is closest to 1 in every row."""
        return self.inverse @ (self.means @ self.inverse)

    def match_terms(self, requested: Sequence[str]) -> Array:
        """Return a mask (P,) of the `requested` columns. A term stands for all of its columns.

        Raises
        ------
        DataError
            If a name matches no column.
        """
        columns = [name.replace(" ", "") for name in self.names]
        terms = [re.sub(r"\[[^]]*\](?=:|$)", "", name) for name in columns]
        mask = np.zeros(len(self), dtype=bool)
        for name in requested:
            key = INTERCEPT if name in ("1", "intercept") else re.sub("[ `]", "", name)
            if not any(matches := [key in pair for pair in zip(columns, terms, strict=True)]):
                raise DataError(f"{name!r} is not a term; the terms are {format_list(self.names)}")
            mask |= matches
        return mask

    def to_orthonormal(self, coefficients: Array) -> Array:
        """Convert coefficients (..., P) of X to coefficients of Z."""
        return coefficients @ self.factor.T

    def from_orthonormal(self, coordinates: Array) -> Array:
        """Invert `to_orthonormal`."""
        return coordinates @ self.inverse.T


@dataclass(frozen=True, eq=False, kw_only=True)
class Coefficients(Real):
    """Coefficients (K, ..., P), whose last axis is the terms.

    Parameters
    ----------
    basis : TermBasis
    shared_mask : ndarray of bool, shape (P,), optional
        The terms whose coefficients are equal along the first axis.
    """

    basis: TermBasis = field(repr=False)
    shared_mask: Array | None = None

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        if self.shared_mask is not None and not np.allclose(value, self._tie_shared(value), atol=0):
            raise DataError(f"{name} must be equal in all components for the shared terms")

    def count_free(self, fixed_mask: Array) -> int:
        return len(self._index_parameters(fixed_mask)[1])

    def to_coordinates(self, value: Array) -> Array:
        return self.basis.to_orthonormal(value) / self.scale

    def from_coordinates(self, coordinates: Array) -> Array:
        return self.basis.from_orthonormal(coordinates * self.scale)

    def apply_constraints(self, value: Array, reference: Array, fixed_mask: Array | None) -> Array:
        return super().apply_constraints(self._tie_shared(value), reference, fixed_mask)

    def _get_free_directions(self, fixed_mask: Array | None) -> Array | None:
        """Return orthonormal columns that span the feasible steps, or None if all steps are."""
        if fixed_mask is None:
            return self._default_directions
        return self._compute_directions(fixed_mask)

    def compute_newton_update(
        self,
        value: Array,
        gradient: Array,
        information: Array,
        fixed_mask: Array | None,
        is_quadratic: bool = False,
    ) -> Array:
        """Take one Newton step from `value`. All but `fixed_mask` may have a leading run axis.

        Parameters
        ----------
        value, gradient : ndarray of the domain's shape
        information : ndarray of shape (B, M, M)
            The diagonal blocks of the negative Hessian; B * M is the size of `value`.
        fixed_mask : ndarray of bool, or None
        is_quadratic : bool, default False
            Whether the objective is quadratic. If not, the length of the step is limited.

        Returns
        -------
        ndarray of the domain's shape
        """
        gradient = gradient.reshape(information.shape[:-1])
        if (directions := self._get_free_directions(fixed_mask)) is None:
            step = solve_information(information, gradient[..., None])[..., 0]
        else:
            reduced = reduce_information(information, directions)
            step = directions @ solve_information(
                reduced, directions.T @ gradient.reshape(*reduced.shape[:-2], -1, 1)
            )
            step = step.mT
        if not is_quadratic:
            current = self.basis.to_orthonormal(value).reshape(step.shape)
            limits = np.maximum(np.sqrt(np.vecdot(current, current)), _MAX_STEP_NORM)
            step *= (limits / np.maximum(np.sqrt(np.vecdot(step, step)), limits))[..., None]
        return value + self.basis.from_orthonormal(step.reshape(value.shape))

    def find_unbounded_terms(
        self, information: Array, fixed_mask: Array | None, min_information: float
    ) -> list[str]:
        """Name the terms along which `information` (B, M, M) is below `min_information`."""
        is_fixed = np.zeros(self.shape, dtype=bool) if fixed_mask is None else fixed_mask
        directions = self._compute_directions(is_fixed)
        values, vectors = np.linalg.eigh(reduce_information(information, directions))
        steps = (directions @ vectors[:, values < min_information]).T.reshape(-1, len(self.basis))
        effects = np.abs(self.basis.from_orthonormal(steps)) * np.diagonal(self.basis.factor)
        is_affected = (effects > 0.2 * effects.max(initial=0.0)).any(axis=0)
        return [self.basis.names[index] for index in np.flatnonzero(is_affected).tolist()]

    @cached_property
    def _default_directions(self) -> Array | None:
        fixed_mask = np.zeros(self.shape, dtype=bool)
        is_free = self.count_free(fixed_mask) == fixed_mask.size
        return None if is_free else self._compute_directions(fixed_mask)

    def make_free_steps(self, fixed_mask: Array) -> Array:
        """Return feasible changes (F, *shape) of the coefficients, orthonormal in their effects."""
        indices, free_indices = self._index_parameters(fixed_mask)
        steps = self._compute_directions(fixed_mask).T.reshape(-1, *self.shape)
        return self.basis.from_orthonormal(steps) * np.isin(indices, free_indices)

    def _compute_directions(self, fixed_mask: Array) -> Array:
        indices, free_indices = self._index_parameters(fixed_mask)
        free_map = indices.reshape(-1, 1) == free_indices
        steps = self.basis.to_orthonormal(free_map.T.reshape(-1, *self.shape))
        return np.linalg.qr(steps.reshape(free_map.T.shape).T).Q

    def _index_parameters(self, fixed_mask: Array) -> tuple[Array, Array]:
        """Return an index for each entry, equal for shared ones, and the indices that are free."""
        indices = np.arange(fixed_mask.size).reshape(self.shape)
        if self.shared_mask is not None:
            indices = np.where(self.shared_mask, indices[:1], indices)
        return indices, np.setdiff1d(indices, indices[fixed_mask])

    def _tie_shared(self, value: Array) -> Array:
        return (
            value
            if self.shared_mask is None
            else np.where(self.shared_mask, value[..., :1, :], value)
        )


class LogitCoefficients(Coefficients):
    """Multinomial logit coefficients (..., K, P). Those of the first of the K outcomes are 0."""

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        if value[..., 0, :].any():
            raise DataError(f"{name} must be 0 for the reference, which is outcome 0")

    def iter_indices(self) -> Iterator[tuple[int, ...]]:
        return (index for index in super().iter_indices() if index[-2])

    def to_canonical(self, value: Array) -> Array:
        return value - value[..., :1, :]

    def apply_constraints(self, value: Array, reference: Array, fixed_mask: Array | None) -> Array:
        return super().apply_constraints(self.to_canonical(value), reference, fixed_mask)

    @cached_property
    def _default_directions(self) -> None:
        """The statistics of the reference are 0, so an unconstrained step leaves it unchanged."""

    def _index_parameters(self, fixed_mask: Array) -> tuple[Array, Array]:
        return super()._index_parameters(fixed_mask | (np.arange(self.shape[-2]) == 0)[:, None])


def solve_information(information: Array, right: Array) -> Array:
    """Solve with positive semidefinite matrices (..., M, M). A null direction gets no step."""
    ridge = _RELATIVE_RIDGE * information.max(axis=(-2, -1), keepdims=True, initial=0.0) + 1e-200
    return np.linalg.solve(information + ridge * np.eye(information.shape[-1]), right)


def reduce_information(information: Array, directions: Array) -> Array:
    """Restrict the block diagonal matrix `information` (B, M, M) to `directions` (B * M, F)."""
    products = information @ directions.reshape(*information.shape[-3:-1], directions.shape[1])
    return directions.T @ products.reshape(*information.shape[:-3], *directions.shape)


def compute_weighted_grams(weights: Array, columns: Array) -> Array:
    """Return ``columns @ diag(w) @ columns.T`` (K, P, P) for each row w of `weights` (K, N)."""
    if len(weights) > 2 * (size := len(columns)):
        products = (columns[:, None] * columns).reshape(size**2, -1)
        return (weights @ products.T).reshape(-1, size, size)
    return np.array([(columns * row) @ columns.T for row in weights])
