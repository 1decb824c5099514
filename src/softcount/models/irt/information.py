"""The Hessian of the log-likelihood for the parameters of the items, by Louis's identity.

It is the expected Hessian of the complete data, plus the posterior covariance of their score. That
takes one pass over the people, instead of two E-steps for each parameter.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax

from softcount.core.types import Array, Stats
from softcount.models.irt.curves import ItemCurves
from softcount.models.irt.grid import Grid
from softcount.models.irt.patterns import ResponsePatterns
from softcount.runtime.threads import map_and_sum, split_range_evenly

_STEP = 1e-5
_CELLS_PER_TILE = 1 << 19
_TILES_PER_BLOCK, _MAX_HESSIAN_CELLS = 8, 1 << 23
_MIN_POSTERIOR = 1e-8  # A node with less does not contribute to a person's covariance.


def compute_item_gradient(curves: ItemCurves, nodes: Array, counts: Array) -> Array:
    """Return the gradient (J, M) by `curves.values`, given the `counts` (J, C, Q) at `nodes`."""
    derivatives = curves.evaluate_abilities(nodes).compute_derivatives(counts)
    return np.hstack([derivatives.predictor_gradient @ nodes, derivatives.gradient])


def compute_item_hessian(curves: ItemCurves, grid: Grid, data: ResponsePatterns) -> Array:
    """Return the Hessian (J * M, J * M) by `curves.values`, for the people of one group."""
    log_probabilities = curves.evaluate_abilities(grid.nodes).log_probabilities
    (item_count, level_count, node_count), size = log_probabilities.shape, curves.values.size
    scores = _differentiate_items(
        curves, lambda item: item.evaluate_abilities(grid.nodes).log_probabilities
    )
    scores = np.pad(scores, [(0, 0), (0, 1), (0, 0), (0, 0)])  # Level C is a missing response.
    scores = scores.reshape(-1, scores.shape[-1])
    first_cells = (level_count + 1) * np.arange(item_count)
    shape = len(data), data.indicators.shape[0]
    people = sparse.csr_array((np.ones(len(data.codes)), data.codes, data.offsets), shape)
    tile_size = max(_CELLS_PER_TILE // (node_count * size), 1)

    def accumulate_block(block: slice) -> tuple[Stats, float]:
        responses, weights = (people[block] @ data.indicators).toarray(), data.weights[block]
        joint = responses @ log_probabilities.reshape(-1, node_count) + grid.log_weights
        posteriors = softmax(joint, axis=1)
        levels = responses.reshape(-1, item_count, level_count) @ (np.arange(level_count) + 1.0)
        cells = node_count * (first_cells + (levels.astype(np.intp) - 1) % (level_count + 1))
        covariance = np.zeros((size, size))
        for start in range(0, len(cells), tile_size):
            rows = slice(start, start + tile_size)
            covariance += _sum_covariances(scores, cells[rows], posteriors[rows], weights[rows])
        return {"covariance": covariance, "counts": responses.T * weights @ posteriors}, 0.0

    block_count = min(len(data) / tile_size / _TILES_PER_BLOCK, _MAX_HESSIAN_CELLS / size**2)
    sums = map_and_sum(accumulate_block, split_range_evenly(len(data), block_count))[0]
    counts = sums["counts"].reshape(log_probabilities.shape)
    blocks = _differentiate_items(
        curves, lambda item: compute_item_gradient(item, grid.nodes, counts)
    )
    return linalg.block_diag(*(blocks + blocks.mT) / 2) + sums["covariance"]


def _differentiate_items(curves: ItemCurves, function: Callable[[ItemCurves], Array]) -> Array:
    """Return the derivatives (J, ..., M) of a function that treats each item separately."""
    steps = _STEP * np.eye(curves.values.shape[1])
    forward, backward = (
        np.stack([function(replace(curves, values=curves.values + step)) for step in signed], -1)
        for signed in (steps, -steps)
    )
    return (forward - backward) / (2 * _STEP)


def _sum_covariances(scores: Array, cells: Array, posteriors: Array, weights: Array) -> Array:
    """Sum over people; `cells` (N, J) plus the index of a node are their rows of `scores`."""
    people, nodes = np.nonzero(posteriors > _MIN_POSTERIOR)
    values = scores.take(cells[people] + nodes[:, None], axis=0).reshape(len(people), -1)
    probabilities, pointers = posteriors[people, nodes], people.searchsorted(range(len(cells) + 1))
    means = sparse.csr_array((probabilities, np.arange(len(people)), pointers)) @ values
    values *= np.sqrt(probabilities * weights[people])[:, None]
    return values.T @ values - means.T * weights @ means
