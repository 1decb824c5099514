"""The E-step of K factor analysers on complete rows, with `LANES` rows in a vector.

`rows` has shape (N, D) and `means` (K, D). `projections` (K, Q, D) maps a centred row to the
posterior mean of its factors, and `loadings` has shape (K, D, Q). Arrays (K, B) have a column for
each row, and are padded to a multiple of `LANES`.
"""

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import inlined, internal_kernel, kernel
from softcount.runtime.simd import (
    BLOCK,
    LANES,
    Vector,
    load,
    load_short_column,
    splat,
    store,
    sum_of,
)

# This many columns of `LANES` rows stay in the L1 cache.
_CHUNK_SIZE = 64


@internal_kernel
def _transpose_rows(rows: Array, first: int, out: Array) -> None:
    for lane in range(0, LANES, BLOCK):
        for j in range(len(out)):
            store(out, (j, lane), load_short_column(rows, first + lane, j))


@internal_kernel
def _compute_scores(
    values: Array, mean: Array, projection: Array, centred: Array, scores: Array
) -> None:
    """Write the `scores` (Q, LANES) of `values` (D, LANES); `centred` holds a chunk of columns."""
    for first in range(0, len(values), len(centred)):
        count = min(len(centred), len(values) - first)
        for j in range(count):
            store(centred, (j, 0), load(values, (first + j, 0), LANES) - mean[first + j])
        for q in range(len(scores)):
            total = load(scores, (q, 0), LANES) if first else splat(0.0, LANES)
            for j in range(count):
                total += load(centred, (j, 0), LANES) * projection[q, first + j]
            store(scores, (q, 0), total)


@inlined
def _compute_residual(
    values: Array, means: Array, loadings: Array, scores: Array, k: int, j: int
) -> Vector:
    residual = load(values, (j, 0), LANES) - means[k, j]
    for q in range(len(scores)):
        residual -= load(scores, (q, 0), LANES) * loadings[k, j, q]
    return residual


@kernel
def compute_distances(
    rows: Array, means: Array, projections: Array, loadings: Array, precisions: Array, out: Array
) -> None:
    """Write the squared Mahalanobis distances (K, B); `precisions` (K, D) invert the noise."""
    _, factor_count, column_count = projections.shape
    values, centred = np.empty((column_count, LANES)), np.empty((_CHUNK_SIZE, LANES))
    scores = np.empty((factor_count, LANES))
    for first in range(0, len(rows), LANES):
        _transpose_rows(rows, first, values)
        for k in range(len(means)):
            _compute_scores(values, means[k], projections[k], centred, scores)
            total = splat(0.0, LANES)
            for q in range(factor_count):
                score = load(scores, (q, 0), LANES)
                total += score * score
            for j in range(column_count):
                residual = _compute_residual(values, means, loadings, scores, k, j)
                total += residual * residual * precisions[k, j]
            store(out, (k, first), total)


@kernel
def add_moments(
    rows: Array,
    means: Array,
    projections: Array,
    loadings: Array,
    weights: Array,
    gram: Array,
    cross: Array,
    squares: Array,
) -> None:
    """Add the statistics of `FactorComponents` at the scores, for `weights` (K, B)."""
    _, factor_count, column_count = projections.shape
    values, centred = np.empty((column_count, LANES)), np.empty((_CHUNK_SIZE, LANES))
    regressors, weighted = np.empty((factor_count + 1, LANES)), np.empty((factor_count + 1, LANES))
    store(regressors, (0, 0), splat(1.0, LANES))
    scores = regressors[1:]
    for first in range(0, len(rows), LANES):
        _transpose_rows(rows, first, values)
        for k in range(len(means)):
            _compute_scores(values, means[k], projections[k], centred, scores)
            for q in range(factor_count + 1):
                product = load(regressors, (q, 0), LANES) * load(weights, (k, first), LANES)
                store(weighted, (q, 0), product)
                for r in range(factor_count + 1):
                    gram[k, q, r] += sum_of(product * load(regressors, (r, 0), LANES))
            for j in range(column_count):
                residual = _compute_residual(values, means, loadings, scores, k, j)
                squares[k, j] += sum_of(residual * residual * load(weighted, (0, 0), LANES))
                for q in range(factor_count + 1):
                    cross[k, j, q] += sum_of(residual * load(weighted, (q, 0), LANES))
