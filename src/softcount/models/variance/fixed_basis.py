"""A well-conditioned basis of the fixed effects that are estimated."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, sparse

from softcount.core.types import Array
from softcount.models.variance.design_matrix import DesignMatrix

_COLLINEARITY_TOLERANCE = 1e-11
# Indicator columns are compared through their Gram matrix, so these apply to squared norms.
_INDICATOR_TOLERANCE, _EXACT_INDICATOR_FIT_TOLERANCE = 1e-9, 1e-12
_EXACT_FIT_TOLERANCE = 1e-14
_QR_TILE_ROW_COUNT = 8192


@dataclass(frozen=True, eq=False)
class FixedBasis:
    """P columns: the free sparse indicators, then an orthonormal basis of the free dense columns.

    Attributes
    ----------
    indices : ndarray of int, shape (P,)
        The coefficient of each column. The others are fixed, or collinear with these.
    triangular_factor : ndarray of shape (D, D)
        The factor R of the QR decomposition of the dense columns, which are the last D.
    offsets : ndarray of shape (n_coefficients,)
        The coefficients whose effect is subtracted from the response: the fixed values, and the
        least-squares estimates for the dense columns.
    residual_sum_of_squares : float
        Of ordinary least squares on all the columns, or 0 if that fit is exact.
    """

    indices: Array
    triangular_factor: Array
    offsets: Array
    residual_sum_of_squares: float

    @classmethod
    def from_design(
        cls,
        design: DesignMatrix,
        response: Array,
        root_weights: Array,
        fixed_mask: Array,
        fixed_values: Array | float,
    ) -> tuple[Self, sparse.csr_array | None, Array]:
        """Build the basis for N complete records.

        Parameters
        ----------
        design : DesignMatrix
        response, root_weights : ndarray of shape (N,)
            Each row is multiplied by the square root of its weight.
        fixed_mask : ndarray of bool, shape (n_coefficients,)
            The coefficients that are not estimated.
        fixed_values : ndarray of shape (n_coefficients,), or float
            Their values.

        Returns
        -------
        basis : FixedBasis
        indicators : sparse array of shape (N, P - D), or None
        columns : ndarray of shape (N, D + 1)
            The orthonormal columns, and the residual of the response on them.
        """
        offsets = np.where(fixed_mask, fixed_values, 0.0)
        response = response - design.multiply_coefficients(offsets)
        records = np.column_stack([design.dense, response])
        # Centring prevents cancellation under a large offset. It requires a free intercept.
        origin = np.r_[0.0, records[0, 1:]] * (not fixed_mask[0])
        records -= origin
        records *= root_weights[:, None]
        centred_factor = compute_triangular_factor(records)
        factor = centred_factor + np.outer(centred_factor[:, 0], origin)
        dense_indices = np.flatnonzero(design.is_dense)
        free = _find_independent_columns(factor[:, :-1], ~fixed_mask[dense_indices])
        selected, count = np.r_[free, -1], len(free)
        centred_factor = compute_triangular_factor(centred_factor[:, selected])
        inverse = np.linalg.inv(centred_factor[:count, :count])
        transform = np.zeros((len(origin), count + 1))
        transform[free, :-1] = inverse
        transform[selected, -1] = np.r_[-inverse @ centred_factor[:count, -1], 1.0]
        columns = records @ transform
        if np.linalg.norm(columns[:, -1]) < _EXACT_FIT_TOLERANCE * np.linalg.norm(factor[:, -1]):
            columns[:, -1] = 0.0
        offsets[dense_indices[free]] = -transform[free, -1]
        offsets[0] += origin @ transform[:, -1]
        factor = centred_factor + np.outer(centred_factor[:, 0], origin[selected])

        indices, indicators = dense_indices[free], None
        sum_of_squares = float(columns[:, -1] @ columns[:, -1])
        if design.indicators is not None and not fixed_mask[~design.is_dense].all():
            indicators = sparse.csr_array(design.indicators * root_weights[:, None])
            free, sum_of_squares = _select_indicators(
                indicators, columns, ~fixed_mask[~design.is_dense]
            )
            indices = np.r_[np.flatnonzero(~design.is_dense)[free], indices]
            indicators = indicators[:, free]
        return cls(indices, factor[:count, :count], offsets, sum_of_squares), indicators, columns

    @property
    def free_mask(self) -> Array:
        """Whether each coefficient is estimated."""
        return np.isin(np.arange(len(self.offsets)), self.indices)

    @property
    def indicator_count(self) -> int:
        """The number of sparse columns, P - D."""
        return len(self.indices) - len(self.triangular_factor)

    def to_coefficients(self, coordinates: Array) -> Array:
        """Convert `coordinates` (P,) in the basis to all the coefficients."""
        count, coefficients = self.indicator_count, self.offsets.copy()
        coefficients[self.indices[:count]] += coordinates[:count]
        dense = np.linalg.solve(self.triangular_factor, coordinates[count:])
        coefficients[self.indices[count:]] += dense
        return coefficients

    def to_coordinates(self, difference: Array) -> Array:
        """Convert a `difference` of coefficient vectors to the basis."""
        count, coordinates = self.indicator_count, difference[self.indices]
        return np.r_[coordinates[:count], self.triangular_factor @ coordinates[count:]]


def compute_triangular_factor(matrix: Array) -> Array:
    """Return the square factor R of the QR decomposition of `matrix`, one tile at a time."""
    factor = np.zeros((matrix.shape[1],) * 2)
    for start in range(0, len(matrix), _QR_TILE_ROW_COUNT):
        tile = matrix[start : start + _QR_TILE_ROW_COUNT]
        factor = np.asarray(np.linalg.qr(np.vstack([tile, factor]), mode="r"))
    return factor


def _find_independent_columns(design: Array, candidate_mask: Array) -> Array:
    """Return the indices of the candidates that are linearly independent of earlier candidates."""
    indices = np.flatnonzero(candidate_mask)
    while True:
        columns = design[:, indices]
        residual_norms = np.abs(np.diag(np.linalg.qr(columns, mode="r")))
        is_dependent = residual_norms <= _COLLINEARITY_TOLERANCE * np.linalg.norm(columns, axis=0)
        if not is_dependent.any():
            return indices
        # The residual norms after the first dependent column are unreliable, so recompute them.
        indices = np.delete(indices, np.argmax(is_dependent))


def _select_indicators(
    indicators: sparse.csr_array, columns: Array, candidate_mask: Array
) -> tuple[Array, float]:
    """Return a maximal independent set of the candidates, and the residual sum of squares."""
    gram, products = (indicators.T @ indicators).toarray(), indicators.T @ columns
    scales = candidate_mask / np.sqrt(np.maximum(np.diag(gram), 1.0))
    gram -= products[:, :-1] @ products[:, :-1].T
    gram *= np.outer(scales, scales)
    total = float(columns[:, -1] @ columns[:, -1])
    if np.diag(gram).max() <= _INDICATOR_TOLERANCE:  # LAPACK does not test the first pivot.
        return np.arange(0), total
    factor, pivots, rank, _ = linalg.lapack.dpstrf(gram.T, _INDICATOR_TOLERANCE, overwrite_a=True)
    indices = pivots[:rank] - 1
    explained = linalg.solve_triangular(
        factor[:rank, :rank], (scales * products[:, -1])[indices], trans="T", check_finite=False
    )
    remainder = total - float(explained @ explained)
    return np.sort(indices), remainder * (remainder > _EXACT_INDICATOR_FIT_TOLERANCE * total)
