"""Smooth functions on a grid: tensor products of cubic B-splines, with a bending penalty."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.interpolate import BSpline

from softcount.core.types import Array

_SPAN_COUNT_BY_NDIM = {2: 8, 3: 4}  # Along the longest axis.
_QUADRATURE_POINT_COUNT = 64


class SplineGrid:
    """The splines on a box of pixels, evaluated on a subgrid.

    Parameters
    ----------
    shape : tuple of int
        The pixel count of each axis of the box.
    spacing : ndarray of shape (ndim,)
    strides : sequence of int
        The subgrid has every `strides[axis]`-th pixel.

    Attributes
    ----------
    bases : list of ndarray of shape (n_points, n_splines)
        For each axis, the splines at the points of the subgrid.
    bending : ndarray of shape (n_coefficients, n_coefficients)
        The mean squared second derivative as a quadratic form, if the longest side has length 1.
    """

    def __init__(self, shape: tuple[int, ...], spacing: Array, strides: Sequence[int]) -> None:
        extents = np.multiply(shape, spacing)
        extents = extents / extents.max()
        self._shape, self._splines, moments = shape, [], []
        points = (np.arange(_QUADRATURE_POINT_COUNT) + 0.5) / _QUADRATURE_POINT_COUNT
        for extent in extents:
            span_count = math.ceil(extent * _SPAN_COUNT_BY_NDIM[len(shape)])
            spline = BSpline(np.arange(-3, span_count + 4) / span_count, np.eye(span_count + 3), 3)
            self._splines.append(spline)
            # A lower bound on the extent keeps the penalty of a thin slab well conditioned.
            derivatives = (spline(points, order) / max(extent, 0.05) ** order for order in range(3))
            moments.append([values.T @ values / len(points) for values in derivatives])
        unit_orders = np.eye(len(shape), dtype=int)
        self.bending: Array = np.sum(
            [
                reduce(np.kron, (moments[axis][order] for axis, order in enumerate(first + second)))
                for first in unit_orders
                for second in unit_orders
            ],
            axis=0,
        )
        self.bases = self.make_bases(
            [np.arange(0, *pair) for pair in zip(shape, strides, strict=True)]
        )

    def make_bases(self, indices: Sequence[Array]) -> list[Array]:
        """Evaluate each axis's splines at pixel `indices`; they are constant outside the box."""
        return [
            spline((np.clip(axis_indices, 0, length - 1) + 0.5) / length)
            for spline, axis_indices, length in zip(
                self._splines, indices, self._shape, strict=True
            )
        ]


def evaluate_spline(bases: Sequence[Array], coefficients: Array) -> Array:
    """Return the values on the grid of `bases` of the spline with the flat `coefficients`."""
    tensor = coefficients.reshape([basis.shape[1] for basis in bases])
    return _contract_axes(tensor, [basis.T for basis in bases])


def project_values(bases: Sequence[Array], values: Array) -> Array:
    """Return ``Bᵀ values``, where B is the Kronecker product of `bases`."""
    return _contract_axes(values, bases).ravel()


def compute_gram_matrix(bases: Sequence[Array], weights: Array) -> Array:
    """Return ``Bᵀ diag(weights) B``, without forming B, the Kronecker product of `bases`."""
    sizes = [basis.shape[1] for basis in bases]
    products = [np.einsum("ni,nj->nij", b, b).reshape(len(b), b.shape[1] ** 2) for b in bases]
    tensor = _contract_axes(weights, products).reshape(np.repeat(sizes, 2))
    order = [*range(0, tensor.ndim, 2), *range(1, tensor.ndim, 2)]
    return tensor.transpose(order).reshape(math.prod(sizes), -1)


def _contract_axes(tensor: Array, matrices: Sequence[Array]) -> Array:
    for matrix in matrices:
        tensor = np.tensordot(tensor, matrix, (0, 0))
    return tensor
