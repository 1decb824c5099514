"""Tells a real narrow component from one that fits an artefact of the data.

The likelihood of a continuous family rewards any component that narrows onto tied or nearly
coplanar rows. Such a component is real only if it is separated from all the others.
"""

import numpy as np

from softcount.core.types import Array
from softcount.data.numeric_statistics import NumericStatistics
from softcount.families.base import Moments

# In standard deviations of the difference. A Gaussian exceeds it with probability 7e-6.
_MIN_SEPARATION = 4.5
# Relative to the within-cluster scale. It is above the variance floor of every built-in family.
_POINT_MASS_WIDTH = 1e-3
# A column that is nearly constant overall has a low variance in every component.
_MAX_VARIANCE_FRACTION = 0.1


def find_isolated_point_masses(moments: Moments, statistics: NumericStatistics) -> Array:
    """Find the components that consist of one isolated tied value of a column.

    Parameters
    ----------
    moments : Moments
    statistics : NumericStatistics

    Returns
    -------
    ndarray of bool, shape (K, D)
    """
    mask = np.zeros(moments.means.shape, dtype=bool)
    for column, values in statistics.ties.isolated_values.items():
        width = _POINT_MASS_WIDTH * statistics.scale[column]
        distances = np.abs(moments.means[:, column, None] - values).min(axis=1)
        mask[:, column] = (distances < width) & (moments.variances[:, column] < width**2)
    return mask


def find_separated_pairs(moments: Moments, statistics: NumericStatistics) -> Array:
    """Find the pairs of components that some column separates.

    Parameters
    ----------
    moments : Moments
    statistics : NumericStatistics

    Returns
    -------
    ndarray of bool, shape (K, K)
        Entry (k, l) is whether component k is separated from component l.
    """
    means, variances = moments.means, moments.variances
    squared_distances = np.square(means[:, None] - means)
    # With this term, point masses on adjacent recorded values are not separated.
    spreads = variances[:, None] + variances + np.square(statistics.ties.resolution / 2)
    is_distant = squared_distances > _MIN_SEPARATION**2 * spreads
    is_distinct = squared_distances > np.square(2 * _POINT_MASS_WIDTH * statistics.scale)
    is_isolated = find_isolated_point_masses(moments, statistics)[:, None] & is_distinct
    return np.any(is_distant | is_isolated, axis=2)


def find_unresolved_components(
    moments: Moments, statistics: NumericStatistics, shape: tuple[int, ...]
) -> Array:
    """Find the components that are narrower than the resolution of a column.

    For a resolution δ, a variance under δ²/2π gives one recorded value a probability above 1.

    Parameters
    ----------
    moments : Moments
    statistics : NumericStatistics
    shape : tuple of int
        (K,), or (R, K) if `moments` holds the components of stacked runs.

    Returns
    -------
    ndarray of bool, of `shape`
    """
    means, variances = moments.means.reshape(*shape, -1), moments.variances.reshape(*shape, -1)
    is_unresolved = variances < statistics.ties.resolution**2 / (2 * np.pi)
    if is_unresolved.any():
        total_variances = variances.mean(axis=-2) + means.var(axis=-2)
        is_unresolved &= variances < _MAX_VARIANCE_FRACTION * total_variances[..., None, :]
        is_unresolved &= ~find_isolated_point_masses(moments, statistics).reshape(means.shape)
    return np.any(is_unresolved, axis=-1)
