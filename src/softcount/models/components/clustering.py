"""Weighted, constrained clustering of points, from which starts are estimated.

Throughout, `points` has shape (N, D), `centres` (K, D) and responsibilities (K, N).
`forbidden_mask[k, n]` is True if point n must not be assigned to cluster k. The kernels read
`points` by column, so they copy any that are not in Fortran order.
"""

import numpy as np

from softcount.core.types import Array, Rng
from softcount.data.encoded import EncodedData
from softcount.data.labels import LabelMap
from softcount.runtime.jit import as_read_only, kernel

_MAX_LLOYD_ITERATIONS = 8
_NO_MASK = np.zeros((0, 0), dtype=bool)
_PADDING_ROW_COUNT = 0.1


def compute_label_constraints(
    label_map: LabelMap | None, size: int, data: EncodedData
) -> tuple[Array, Array | None]:
    """Return the `sampling_weights` and `forbidden_mask` of `size` clusters of `data`."""
    weights = data.row_weights
    if label_map is None or data.label_codes is None:
        return np.tile(weights, (size, 1)), None
    has_label = label_map.class_indices[:, None] == data.label_codes
    is_unlabelled = data.label_codes == len(label_map.classes)
    # A centre is a row with the component's label or, if there is none, an unlabelled row.
    candidates = np.where(has_label.any(axis=1, keepdims=True), has_label, is_unlabelled + 1e-9)
    return weights * candidates, ~(has_label | is_unlabelled)


def choose_kmeans_pp_centres(
    points: Array, sampling_weights: Array, rng: Rng, effort: int = 1
) -> Array:
    """Choose initial centres by greedy k-means++.

    Parameters
    ----------
    points : ndarray of shape (N, D)
    sampling_weights : ndarray of shape (K, N)
        Candidates for centre k are drawn in proportion to `sampling_weights[k]` times the squared
        distance to the nearest centre chosen so far.
    rng : Generator
    effort : int, default 1
        Multiplies the usual number of candidates for each centre.

    Returns
    -------
    ndarray of shape (K, D)
    """
    size = len(sampling_weights)
    uniforms = rng.random((size, effort * (2 + int(np.log(size)))))
    columns = as_read_only(points.T)
    return points[_choose_centre_indices(columns, as_read_only(sampling_weights), uniforms)]


def choose_random_centres(points: Array, sampling_weights: Array, rng: Rng) -> Array:
    """Choose distinct points as centres. Distance is ignored, so outliers are not favoured.

    Parameters
    ----------
    points : ndarray of shape (N, D)
    sampling_weights : ndarray of shape (K, N)
        Centre k is drawn in proportion to `sampling_weights[k]`.
    rng : Generator

    Returns
    -------
    ndarray of shape (K, D)
    """
    # With no columns, all points are equally distant.
    no_columns, uniforms = as_read_only(points.T[:0]), rng.random((len(sampling_weights), 1))
    return points[_choose_centre_indices(no_columns, as_read_only(sampling_weights), uniforms)]


def assign_to_nearest(points: Array, centres: Array, forbidden_mask: Array | None) -> Array:
    """Assign each point to its nearest permitted centre, splitting ties equally.

    Parameters
    ----------
    points : ndarray of shape (N, D)
    centres : ndarray of shape (K, D)
    forbidden_mask : ndarray of bool of shape (K, N), or None

    Returns
    -------
    responsibilities : ndarray of shape (K, N)
    """
    responsibilities = np.empty((len(centres), len(points)))
    mask = _NO_MASK if forbidden_mask is None else np.ascontiguousarray(forbidden_mask)
    _assign_points(as_read_only(points.T), np.ascontiguousarray(centres), mask, responsibilities)
    return responsibilities


def run_kmeans(
    points: Array, weights: Array, centres: Array, forbidden_mask: Array | None
) -> Array:
    """Refine `centres` with a few iterations of Lloyd's algorithm.

    Parameters
    ----------
    points : ndarray of shape (N, D)
    weights : ndarray of shape (N,)
    centres : ndarray of shape (K, D)
    forbidden_mask : ndarray of bool of shape (K, N), or None

    Returns
    -------
    centres : ndarray of shape (K, D)
    """
    mask = _NO_MASK if forbidden_mask is None else np.ascontiguousarray(forbidden_mask)
    centres, workspace = np.array(centres, order="C"), np.empty((len(centres), len(points)))
    _run_lloyd_iterations(as_read_only(points.T), as_read_only(weights), centres, mask, workspace)
    return centres


def assign_by_random_projection(
    points: Array, cluster_count: int, forbidden_mask: Array | None, rng: Rng
) -> Array:
    """Make overlapping clusters from the softmax of random projections of the points.

    Parameters
    ----------
    points : ndarray of shape (N, D)
    cluster_count : int
    forbidden_mask : ndarray of bool of shape (cluster_count, N), or None
    rng : Generator

    Returns
    -------
    responsibilities : ndarray of shape (cluster_count, N)
    """
    scores = rng.standard_normal((cluster_count, points.shape[1])) @ points.T
    _standardize_values(scores.ravel(), 5.0, 0.5 + 1.5 * rng.random())
    np.exp(scores, out=scores)
    if forbidden_mask is not None:
        scores[forbidden_mask] = 0.0
    scores *= 1 / scores.sum(axis=0)
    return scores


def perturb_clusters(responsibilities: Array, is_subset: bool, rng: Rng) -> Array:
    """Keep a random subset of the rows, or else draw each row's cluster at a high temperature."""
    size, row_count = responsibilities.shape
    if is_subset:
        return responsibilities * (rng.random(row_count) < 0.15 + 0.3 * rng.random())
    cumulative = (responsibilities ** (0.08 + 0.1 * rng.random())).cumsum(axis=0)
    clusters = (cumulative < cumulative[-1] * rng.random(row_count)).sum(axis=0)
    return (clusters == np.arange(size)[:, None]).astype(np.float64)


@kernel
def pad_small_clusters(responsibilities: Array, min_count: float) -> None:
    """Give each cluster with under `min_count` rows a share of every row, so that it can grow."""
    row_count = responsibilities.shape[1]
    for cluster in responsibilities:
        total = 0.0
        for row in range(row_count):
            total += cluster[row]
        for row in range(row_count if total < min_count else 0):
            cluster[row] += _PADDING_ROW_COUNT / row_count


def compute_principal_component(points: Array, weights: Array) -> tuple[Array, float]:
    """Compute the first principal component of weighted points.

    Parameters
    ----------
    points : ndarray of shape (N, D)
    weights : ndarray of shape (N,)

    Returns
    -------
    scores : ndarray of shape (N,)
        The coordinate of each point on the principal axis.
    variance : float
        The weighted variance along that axis.
    """
    weights = weights / (weights.sum() or 1.0)
    deviations = points - weights @ points
    variances, axes = _decompose_scatter(deviations * np.sqrt(weights)[:, None])
    return deviations @ axes[:, -1], float(variances[-1])


def whiten_points(points: Array) -> Array:
    """Apply PCA whitening, which exposes clusters that a dominant common factor hides.

    Parameters
    ----------
    points : ndarray of shape (N, D)

    Returns
    -------
    ndarray of shape (N, min(N, D))
    """
    deviations = points - np.ones(len(points)) @ points / len(points)
    variances, axes = _decompose_scatter(deviations / np.sqrt(len(points)))
    return ((axes / np.sqrt(np.maximum(variances, 1e-6 * variances[-1] + 1e-300))).T @ points.T).T


def _decompose_scatter(rows: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues and the eigenvectors of ``rows.T @ rows``; at most one per row."""
    if len(rows) >= rows.shape[1]:
        return np.linalg.eigh(rows.T @ rows)
    # The Gram matrix has the same nonzero eigenvalues, and avoids a D × D array.
    variances, scores = np.linalg.eigh(rows @ rows.T)
    axes = rows.T @ scores
    return variances, axes / np.sqrt(np.maximum(variances, 1e-12 * variances[-1] + 1e-300))


@kernel
def _standardize_values(values: Array, limit: float, factor: float) -> None:
    """Divide `values` by their standard deviation, clip them at ±`limit`, and apply `factor`."""
    total = square_total = 0.0
    for index in range(len(values)):
        total += values[index]
        square_total += values[index] * values[index]
    variance = (square_total - total * total / len(values)) / len(values)
    scale = 1.0 / np.sqrt(variance) if variance > 0 else 1.0
    for index in range(len(values)):
        values[index] = factor * min(max(values[index] * scale, -limit), limit)


@kernel
def sample_index(cumulative_weights: Array, uniform: float) -> int:
    """Return the first index whose cumulative weight exceeds `uniform` times the total."""
    target, low, high = uniform * cumulative_weights[-1], 0, len(cumulative_weights) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative_weights[middle] > target else (middle + 1, high)
    return low


@kernel
def _choose_centre_indices(columns: Array, sampling_weights: Array, uniforms: Array) -> Array:
    """Greedy k-means++, with one candidate for each entry of `uniforms` (K, candidates)."""
    (size, candidate_count), (width, row_count) = uniforms.shape, columns.shape
    indices, cumulative = np.empty(size, dtype=np.intp), np.empty(row_count)
    distances = np.empty((3, row_count))
    nearest, trial, best = distances[0], distances[1], distances[2]
    for row in range(row_count):
        nearest[row] = 1.0
    for k in range(size):
        total, best_cost = 0.0, np.inf
        for row in range(row_count):
            total += sampling_weights[k, row] * (nearest[row] + 1e-12)
            cumulative[row] = total
        for candidate in range(candidate_count if k else 1):
            index, cost = sample_index(cumulative, uniforms[k, candidate]), 0.0
            for row in range(row_count):
                trial[row] = 0.0 if width or row == index else 1.0
            for j in range(width):
                centre = columns[j, index]
                for row in range(row_count):
                    trial[row] += (columns[j, row] - centre) * (columns[j, row] - centre)
            for row in range(row_count if k else 0):
                trial[row] = min(trial[row], nearest[row])
                cost += sampling_weights[k, row] * trial[row]
            if candidate == 0 or cost < best_cost:
                indices[k], best_cost, best, trial = index, cost, trial, best
        nearest, best = best, nearest
    return indices


@kernel
def _assign_points(columns: Array, centres: Array, forbidden_mask: Array, out: Array) -> None:
    """Write the responsibilities of `assign_to_nearest`. An empty mask forbids nothing."""
    size, row_count = out.shape
    np.dot(centres, columns, out)
    minima, tie_counts = np.empty(row_count), np.empty(row_count)
    for row in range(row_count):
        minima[row], tie_counts[row] = np.inf, 0.0
    for k in range(size):
        half_norm = 0.0
        for value in centres[k]:
            half_norm += 0.5 * value * value
        for row in range(forbidden_mask.shape[1]):
            if forbidden_mask[k, row]:
                out[k, row] = -np.inf
        for row in range(row_count):
            distance = out[k, row] = half_norm - out[k, row]
            minima[row] = distance if distance < minima[row] else minima[row]
    for k in range(size):
        for row in range(row_count):
            tie_counts[row] += 1.0 if out[k, row] == minima[row] else 0.0
    for row in range(row_count):
        tie_counts[row] = 1.0 / tie_counts[row]
    for k in range(size):
        for row in range(row_count):
            out[k, row] = tie_counts[row] * (out[k, row] == minima[row])


@kernel
def _run_lloyd_iterations(
    columns: Array, weights: Array, centres: Array, forbidden_mask: Array, workspace: Array
) -> None:
    size, width = centres.shape
    sums = np.empty((size, width))
    totals = np.empty(size)
    for _ in range(_MAX_LLOYD_ITERATIONS):
        _assign_points(columns, centres, forbidden_mask, workspace)
        for k in range(size):
            total = 0.0
            for row in range(len(weights)):
                workspace[k, row] *= weights[row]
                total += workspace[k, row]
            totals[k] = total
        np.dot(workspace, columns.T, sums)
        has_moved = False
        for k in range(size):
            for j in range(width if totals[k] > 0 else 0):
                mean = sums[k, j] / totals[k]
                has_moved |= mean != centres[k, j]
                centres[k, j] = mean
        if not has_moved:
            break
