"""A robust regression of the differences of log-intensity between nearby pixels on a spline.

Within a segment such a difference is that of the log-field, and across an edge it is an outlier.
The estimate needs no labels, and does not depend on the local proportions of the segments.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.ndimage import uniform_filter

from softcount.core.types import Array
from softcount.models.segmentation.splines import (
    compute_gram_matrix,
    evaluate_spline,
    project_values,
)
from softcount.models.segmentation.subgrid import Subgrid

_LAGS = (1, 2)  # In points of the subgrid.
_RIDGE_PENALTY = 1e-8
_ITERATION_COUNT = 12
_SCALE_ITERATION_COUNT = 3
# The scale of Welsch's weight function, as a multiple of the median absolute residual.
_SCALE_FACTOR = 2.5
_MIN_SCALE = 0.05  # A smaller scale would reject the slope of a strong field as an edge.
_MIN_RELATIVE_GRADIENT = 1e-3
_DARK_FRACTION = 0.5  # Of the intensity-weighted median intensity.
_WINDOWS_PER_SIDE = 4


class _Pairs(NamedTuple):
    """The pairs of points at one lag along one axis."""

    bases: list[Array]
    differences: Array
    weights: Array
    distance: float  # As a fraction of the longest side.


def fit_differences(subgrid: Subgrid, bending_penalty: float) -> tuple[Array, Array]:
    """Estimate the log-field by iteratively reweighted least squares.

    Parameters
    ----------
    subgrid : Subgrid
    bending_penalty : float
        The weight of the mean squared second derivative.

    Returns
    -------
    coefficients : ndarray of shape (n_coefficients,)
    precision : ndarray of shape (n_coefficients, n_coefficients)
        The Hessian of the objective, whose data term is the mean squared error of the slope.
    """
    terms, bending = _make_pairs(subgrid), subgrid.splines.bending
    penalty = bending_penalty * bending + _RIDGE_PENALTY * np.eye(len(bending))
    coefficients, precision = np.zeros(len(bending)), penalty
    pair_weights = np.concatenate([term.weights for term in terms] or [np.zeros(0)], axis=None)
    for iteration in range(_ITERATION_COUNT if pair_weights.any() else 0):
        residuals = [term.differences - evaluate_spline(term.bases, coefficients) for term in terms]
        if iteration < _SCALE_ITERATION_COUNT:
            median = _compute_median(np.abs(np.concatenate(residuals, axis=None)), pair_weights)
            scale = max(_SCALE_FACTOR * median, _MIN_SCALE)
        gram, moments, total = np.zeros_like(penalty), np.zeros(len(bending)), 0.0
        for term, residual in zip(terms, residuals, strict=True):
            weights = term.weights * np.exp(-0.5 * (residual / scale) ** 2)
            gram += compute_gram_matrix(term.bases, weights)
            moments += project_values(term.bases, weights * term.differences)
            total += weights.sum() * term.distance**2
        precision = gram / total + penalty
        coefficients = solve(precision, moments / total, assume_a="pos")
    return coefficients, precision


def _make_pairs(subgrid: Subgrid) -> list[_Pairs]:
    intensities = np.linalg.norm(subgrid.means, axis=1).clip(np.finfo(np.float32).tiny)
    weights = _compute_point_weights(subgrid, intensities)
    log_image, terms = subgrid.to_grid(np.log(intensities)), []
    for axis, lag in product(range(log_image.ndim), _LAGS):
        if lag < log_image.shape[axis]:
            lower, upper = ((slice(None),) * axis + (s,) for s in (slice(-lag), slice(lag, None)))
            bases = list(subgrid.splines.bases)
            bases[axis] = bases[axis][lag:] - bases[axis][:-lag]
            differences, distance = log_image[upper] - log_image[lower], lag / max(log_image.shape)
            terms.append(_Pairs(bases, differences, weights[upper] * weights[lower], distance))
    return terms


def _compute_point_weights(subgrid: Subgrid, intensities: Array) -> Array:
    """Downweight dark points, where additive noise dominates, and points near an edge."""
    dark_level = _DARK_FRACTION * _compute_median(intensities, intensities)
    brightness = np.minimum(intensities / dark_level, 1) ** 2
    gradients = subgrid.gradient_norms / intensities
    gradients /= _compute_median(gradients, brightness) + _MIN_RELATIVE_GRADIENT
    flatness = subgrid.to_grid(1 / (1 + gradients**2))
    # Without local normalization, the penalty would determine the field of every noisy region.
    size = 1 + max(flatness.shape) // _WINDOWS_PER_SIDE
    sums, counts = (uniform_filter(a, size)[subgrid.mask] for a in (flatness, 1.0 * subgrid.mask))
    return flatness * subgrid.to_grid(brightness * counts / np.maximum(sums, 0.05 * counts))


def _compute_median(values: Array, weights: Array) -> float:
    """Return the weighted median."""
    indices = np.flatnonzero(weights)
    indices = indices[np.argsort(values[indices])]
    totals = np.cumsum(weights[indices])
    return float(values[indices[np.searchsorted(totals, totals[-1] / 2)]])
