"""The quadrature nodes that integrate over normally distributed abilities.

The trapezoid rule integrates a Gaussian of width s with an error of about
exp(-2 (pi s / spacing)^2). The spacing therefore follows the narrowest possible posterior. In
several dimensions the nodes are the points of the lattice A* within a ball, which reaches the same
error as a product grid with a fraction of the nodes.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.models.irt.curves import ItemCurves

# By the number of abilities: the radius in standard deviations, and the spacing in units of the
# narrowest posterior.
_RADII = {1: 7.0, 2: 6.0, 3: 5.5, 4: 5.0}
_SPACINGS = {1: 1.0, 2: 1.3, 3: 1.5, 4: 1.6}
_MAX_NODE_COUNTS = {1: 2800, 2: 20_000, 3: 30_000, 4: 40_000}
_MAX_TABLE_SIZE = 1 << 23  # Nodes times levels of all items.
_MAX_RELATIVE_SPACING = 1.9  # Beyond it, the error per person grows rapidly from about 0.01.
_PROBE_ABILITIES = np.linspace(-7.0, 7.0, 57)


class Grid(NamedTuple):
    """A quadrature rule with Q nodes."""

    nodes: Array  # (Q, D)
    log_weights: Array  # (Q,)


def make_grid(curves: ItemCurves, mean: Array, covariance: Array) -> Grid:
    """Return the rule for a population with this `mean` (D,) and `covariance` (D, D).

    Raises
    ------
    DataError
        If several abilities need a much finer grid than the limit on Q allows.
    """
    count = len(mean)
    factor = _factorize_covariance(covariance, curves.slopes)
    posterior_factor = np.linalg.cholesky(np.linalg.inv(_bound_precision(curves, mean, factor)))
    generator = posterior_factor @ _get_lattice_generator(count)
    volume = (math.sqrt(math.pi) * _RADII[count]) ** count / math.gamma(count / 2 + 1)
    max_node_count = min(_MAX_NODE_COUNTS[count], _MAX_TABLE_SIZE / curves.design.scores.size)
    relative_spacing = max(volume / generator.diagonal().prod() / max_node_count, 1) ** (1 / count)
    if count > 1 and relative_spacing > _MAX_RELATIVE_SPACING:
        raise DataError(
            f"{len(curves.values):,} items measure {count} abilities too precisely to integrate "
            f"them with {max_node_count:,.0f} nodes; fit subsets of the items with fewer ",
            Option("factors"),
        )
    points = _enumerate_lattice(relative_spacing * generator, _RADII[count])
    exponents = -0.5 * np.einsum("qd,qd->q", points, points)
    log_weights = exponents - np.log(np.exp(exponents).sum())
    return Grid(mean + points @ factor.T, log_weights)


def _factorize_covariance(covariance: Array, slopes: Array) -> Array:
    """Return a square root whose axes depend on the items, not on the rotation of the abilities.

    Its first column is the direction of the sum of the slopes.
    """
    if len(covariance) == 1:
        return np.sqrt(covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    factor = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.0))
    contrasts = np.cos(np.outer(np.linspace(0, 3, len(slopes)), np.arange(len(covariance))))
    rotation, triangle = np.linalg.qr((slopes @ factor).T @ contrasts)
    return factor @ (rotation * np.copysign(1.0, triangle.diagonal()))


def _bound_precision(curves: ItemCurves, mean: Array, factor: Array) -> Array:
    """Return the greatest posterior precision (D, D) of the standardized abilities."""
    slopes = curves.slopes @ factor
    squared_norms = np.einsum("jd,jd->j", slopes, slopes)
    link = curves.evaluate_abilities(mean + _PROBE_ABILITIES[:, None] * factor[:, 0])
    curvatures = link.compute_curvatures()
    precision = (slopes.T * curvatures[:, np.argmax(squared_norms @ curvatures)]) @ slopes
    # A steep item truncates the posterior. This is a smooth maximum of the squared slopes.
    eigenvalues, eigenvectors = np.linalg.eigh((slopes.T * squared_norms**3) @ slopes)
    return precision + (eigenvectors * (16 + np.abs(eigenvalues)) ** 0.25) @ eigenvectors.T


@cache
def _get_lattice_generator(count: int) -> Array:
    """Return the lower triangular generator of the lattice whose dual is a dense packing."""
    return _SPACINGS[count] * np.linalg.inv(np.linalg.cholesky((1 + np.eye(count)) / 2))


def _enumerate_lattice(generator: Array, radius: float) -> Array:
    """Return the points (Q, D) within `radius` of the lattice of a lower triangular `generator`."""
    points = np.zeros((1, len(generator)))
    for axis, column in enumerate(generator.T):
        half_widths = np.sqrt(np.maximum(radius**2 - (points[:, :axis] ** 2).sum(axis=1), 0.0))
        firsts = np.ceil((-half_widths - points[:, axis]) / column[axis])
        lasts = np.floor((half_widths - points[:, axis]) / column[axis])
        counts = (lasts - firsts + 1).astype(np.intp)
        multiples = np.arange(counts.sum()) + np.repeat(firsts + counts - counts.cumsum(), counts)
        points = np.repeat(points, counts, axis=0) + multiples[:, None] * column
    return points
