"""Split-merge moves: the order in which a local search tries them, and the splits."""

from itertools import product
from typing import NamedTuple

import numpy as np

from softcount.core.types import Array, Rng
from softcount.models.components.clustering import compute_principal_component, sample_index
from softcount.runtime.jit import as_read_only, internal_kernel, kernel

# In one short column, a few close rows can be the best component. Random splits rarely find them.
_PEAK_ROW_COUNT, _MAX_PEAK_DATA_SIZE = 5, 150
_RADIUS, _NEIGHBOURHOOD, _PROJECTION = range(3)
_BISECTION_COUNT = 50
_NO_DIRECTION = np.empty(0)


class SplitMerge(NamedTuple):
    """Merge `removed_index` into `merge_target`, then reuse it for a part of `split_index`.

    The first attempt splits along the principal axis of `points` (N, D).
    """

    removed_index: int
    merge_target: int
    split_index: int
    points: Array


def rank_split_merge_moves(
    responsibilities: Array, weights: Array, can_merge: Array, points: Array
) -> list[SplitMerge]:
    """Order the moves that `can_merge` (K, K) permits by the sum of merge rank and split rank."""
    weighted = responsibilities * weights
    counts = responsibilities @ weights
    joint_counts = weighted @ responsibilities.T
    overlaps = np.where(can_merge, (joint_counts + 1e-9) / (counts[:, None] + 1e-9), -1.0)
    # Removing a component costs little if it is small, or if another explains its rows as well.
    removal_order = np.argsort(counts * -np.log(np.maximum(overlaps.max(axis=1), 1e-3))).tolist()
    variances = [compute_principal_component(points, row)[1] for row in weighted]
    split_order = np.argsort(-np.array(variances) * np.sqrt(counts)).tolist()
    merge_targets = overlaps.argmax(axis=1).tolist()
    ranks = sorted(product(range(len(counts)), repeat=2), key=sum)
    pairs = ((removal_order[removal], split_order[split]) for removal, split in ranks)
    moves: dict[tuple[frozenset[int], int], SplitMerge] = {}
    for removed_index, split_index in pairs:
        if can_merge[removed_index, split_index]:
            move = SplitMerge(removed_index, merge_targets[removed_index], split_index, points)
            # Two components that are each other's target would give every move twice.
            merged = frozenset(move[:2])
            moves.setdefault((merged, -1 if split_index in merged else split_index), move)
    return list(moves.values())


def apply_move(
    responsibilities: Array,
    move: SplitMerge,
    points: Array,
    row_weights: Array,
    attempt: int,
    rng: Rng,
) -> Array:
    """Return the responsibilities (K, N) after `move`. Only `attempt` 0 is not random."""
    updated = responsibilities.copy()
    updated[move.merge_target] += updated[move.removed_index]
    members = updated[move.split_index]
    if attempt == 1 and points.size == len(points) <= _MAX_PEAK_DATA_SIZE:
        split_mask = _find_densest_interval(points[:, 0], members, _PEAK_ROW_COUNT)
    elif attempt:
        split_mask = _split_randomly(points, members * row_weights, rng)
    else:
        split_mask = compute_principal_component(points, members * row_weights)[0] > 0
    members -= np.multiply(members, split_mask, out=updated[move.removed_index])
    return updated


def _split_randomly(points: Array, weights: Array, rng: Rng) -> Array:
    """Return a mask (N,) of one part of the cluster in which `points` (N, D) have `weights` (N,).

    The boundary is a random quantile of the distance from the mean, the distance from a random
    point, or a random projection.
    """
    method, quantile = int(3 * rng.random()), 0.1 + 0.8 * rng.random()
    direction = rng.standard_normal(points.shape[1]) if method == _PROJECTION else _NO_DIRECTION
    uniform = rng.random() if method == _NEIGHBOURHOOD else 0.0
    return _split_at_quantile(as_read_only(points.T), weights, method, quantile, direction, uniform)


def _find_densest_interval(values: Array, weights: Array, count: int) -> Array:
    """Mark the `count` closest distinct `values` (N,) of the cluster with `weights` (N,)."""
    distinct = np.unique(values[weights > 0.5 * weights.max()])
    count = min(count, len(distinct) // 2)
    if not count:
        return weights > 0
    first = np.argmin(distinct[count - 1 :] - distinct[: len(distinct) - count + 1])
    return (distinct[first] <= values) & (values <= distinct[first + count - 1])


@kernel
def _split_at_quantile(
    columns: Array, weights: Array, method: int, quantile: float, direction: Array, uniform: float
) -> Array:
    width, row_count = columns.shape
    scores, mask, total = np.empty(row_count), np.empty(row_count, np.bool_), 0.0
    for row in range(row_count):
        scores[row] = total = total + weights[row]
    index = sample_index(scores, uniform)
    for row in range(row_count):
        scores[row] = 0.0
    for j in range(width):
        if method == _PROJECTION:
            for row in range(row_count):
                scores[row] += direction[j] * columns[j, row]
            continue
        centre = 0.0 if method == _RADIUS else columns[j, index]
        for row in range(row_count if method == _RADIUS and total else 0):
            centre += weights[row] * columns[j, row] / total
        for row in range(row_count):
            scores[row] += (columns[j, row] - centre) * (columns[j, row] - centre)
    for row in range(0 if method == _PROJECTION else row_count):
        scores[row] = np.sqrt(scores[row])  # It narrows the range that outliers give the bisection.
    quantile = quantile * quantile / 2 if method == _NEIGHBOURHOOD else quantile
    threshold = _find_threshold(scores, weights, quantile * total)
    for row in range(row_count):
        mask[row] = scores[row] > threshold
    return mask


@internal_kernel
def _find_threshold(values: Array, weights: Array, min_weight: float) -> float:
    """Bisect for the fewest lowest `values` that exceed `min_weight`. A sort is slower."""
    low = high = values[0]
    for row in range(len(values)):
        low, high = min(low, values[row]), max(high, values[row])
    low_count, high_count = 0, len(values)
    for _ in range(_BISECTION_COUNT):
        middle, weight, count = 0.5 * (low + high), 0.0, 0
        for row in range(len(values)):
            weight += weights[row] * (values[row] <= middle)
            count += values[row] <= middle
        if weight > min_weight:
            high, high_count = middle, count
        else:
            low, low_count = middle, count
        if high_count - low_count <= 1:
            break
    return high
