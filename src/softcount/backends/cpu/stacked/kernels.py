"""The E-steps of R runs on precomputed features.

A run reads the data set that `sources` (R) gives. Its parameters are a table with one row for each
of K states: the F coefficients of the log-density, followed by the terms of the latent process.
`sums` has the same layout, and receives the weighted sums of the features and the latent counts.
"""

import math
from typing import NamedTuple

import numpy as np

from softcount.core.types import Array
from softcount.runtime.intrinsics import load_scalar, make_view
from softcount.runtime.jit import kernel, leaf_kernel
from softcount.runtime.simd import (
    convert_dtype,
    exceeds,
    get_width,
    load,
    maximum,
    splat,
    store,
    sum_of,
)
from softcount.runtime.vector_math import compute_exp, compute_log

WIDTH = 8
"""The number of values in a vector: rows of a mixture, or runs of a Markov chain."""

TILE_SIZE = 64
"""The number of rows of a mixture that are processed together."""

# The rows of a mixture that fill enough registers to hide the latency of the exponential.
_SPAN = 2 * WIDTH

# A Markov chain's predictions and scaled densities have a floor, which exceeds what underflow can
# lose. The posterior probability of using a floor then bounds the relative error.
_FLOOR = 1e-140
_LOG_FLOOR = math.log(_FLOOR)
_MAX_FLOOR_ERROR = 1e-18
_MIN_POSTERIOR = 1e-100
_MAX_MAGNITUDE = 1e280


class MixtureRows(NamedTuple):
    """S data sets of independent rows, in tiles.

    Attributes
    ----------
    features : ndarray of float64 or float32, shape (S, tiles, F, TILE_SIZE)
    weights : ndarray of shape (S, tiles, TILE_SIZE)
        0 for padding.
    row_counts, total_weights : ndarray of shape (S,)
    """

    features: Array
    weights: Array
    row_counts: Array
    total_weights: Array


@leaf_kernel
def discard_inexact_runs(cancellations: Array, limit: float, log_likelihoods: Array) -> None:
    """Set to NaN the results that involve log(0), or a factor (R, K) that is not below `limit`."""
    for run in range(len(log_likelihoods)):
        for k in range(cancellations.shape[1]):
            if not (cancellations[run, k] < limit and abs(log_likelihoods[run]) < _MAX_MAGNITUDE):
                log_likelihoods[run] = np.nan


@leaf_kernel
def run_mixture_e_steps(
    rows: MixtureRows,
    sources: Array,
    tables: Array,
    sums: Array,
    log_likelihoods: Array,
    workspace: Array,
) -> None:
    """Evaluate mixtures. The latent term is the log weight, and its sum is the component's count.

    `tables` and `sums` have shape (R, K, F + 1), and `workspace` the size of (K + 1) × (TILE_SIZE +
    (F + 1) × WIDTH) float64 values. `tables` and `workspace` have the dtype of the features.
    """
    features, weights, row_counts, _ = rows
    size, feature_count = tables.shape[1], features.shape[2]
    width, span = get_width(features, WIDTH), get_width(features, _SPAN)
    zero = features.dtype.type(0)
    values = make_view(workspace, 0, (size + 1, TILE_SIZE))
    lane_sums = make_view(workspace, values.size, (size + 1, feature_count + 1, width))
    for run in range(len(tables)):
        source = sources[run]
        for k in range(size + 1):
            for f in range(feature_count + 1):
                store(lane_sums, (k, f, 0), splat(zero, width))
        total_log_likelihood = splat(0.0, span)
        for tile in range(-(-row_counts[source] // TILE_SIZE)):
            stop = min(row_counts[source] - tile * TILE_SIZE, TILE_SIZE)
            # Two components at a time share each load. An odd one is paired with a spare row.
            for row in range(0, stop, span):
                for k in range(0, size, 2):
                    other = min(k + 1, size - 1)
                    first = splat(tables[run, k, feature_count], span)
                    second = splat(tables[run, other, feature_count], span)
                    for f in range(feature_count):
                        feature = load(features, (source, tile, f, row), span)
                        first += feature * load_scalar(tables, (run, k, f))
                        second += feature * load_scalar(tables, (run, other, f))
                    store(values, (k, row), first)
                    store(values, (k + 1, row), second)
            for row in range(0, stop, span):
                largest = load(values, (0, row), span)
                for k in range(1, size):
                    largest = maximum(load(values, (k, row), span), largest)
                total = splat(zero, span)
                for k in range(size):
                    value = compute_exp(load(values, (k, row), span) - largest)
                    store(values, (k, row), value)
                    total += value
                weight = load(weights, (source, tile, row), span)
                total_log_likelihood += weight * convert_dtype(largest + compute_log(total), weight)
                scale = convert_dtype(weight, total) / total
                for k in range(size):
                    store(values, (k, row), load(values, (k, row), span) * scale)
                    cell = (k, feature_count, 0)
                    count = load(values, (k, row), width) + load(values, (k, row + width), width)
                    store(lane_sums, cell, load(lane_sums, cell, width) + count)
            for k in range(0, size, 2):
                for f in range(0, feature_count, 2):
                    g = min(f + 1, feature_count - 1)
                    a, b = load(lane_sums, (k, f, 0), width), load(lane_sums, (k, g, 0), width)
                    c = load(lane_sums, (k + 1, f, 0), width)
                    d = load(lane_sums, (k + 1, g, 0), width)
                    for row in range(0, stop, width):
                        left = load(features, (source, tile, f, row), width)
                        right = load(features, (source, tile, g, row), width)
                        upper = load(values, (k, row), width)
                        lower = load(values, (k + 1, row), width)
                        a, b = a + upper * left, b + upper * right
                        c, d = c + lower * left, d + lower * right
                    store(lane_sums, (k, f, 0), a)
                    store(lane_sums, (k, g, 0), b)
                    store(lane_sums, (k + 1, f, 0), c)
                    store(lane_sums, (k + 1, g, 0), d)
        log_likelihoods[run] = sum_of(total_log_likelihood)
        for k in range(size):
            for f in range(feature_count + 1):
                sums[run, k, f] = sum_of(convert_dtype(load(lane_sums, (k, f, 0), width), sums))


@kernel
def run_markov_e_steps(
    features: Array,
    bounds: Array,
    weights: Array,
    sources: Array,
    table: Array,
    sums: Array,
    log_likelihoods: Array,
    steps: Array,
    lane_features: Array,
) -> None:
    """Run forward-backward for `WIDTH` runs, one in each lane. An inexact run gets NaN.

    The latent terms of a state are the K probabilities of leaving it for each state, its STOP
    probability (1 without STOP) and its start probability.

    Shapes: features (S, T, F); bounds (n + 1) and weights (n) of the sequences; table, and the
    zero-initialized sums (K, F + K + 2, WIDTH). Workspaces: lane_features (F, WIDTH); steps
    (longest sequence + 1, 2 K + 1, WIDTH), whose last step holds the backward messages.
    """
    size, feature_count, spare = len(table), features.shape[2], len(steps) - 1
    stop_column, start_column = feature_count + size, feature_count + size + 1
    log_likelihood = error = splat(0.0, WIDTH)
    for sequence in range(len(weights)):
        first_row, weight = bounds[sequence], weights[sequence]
        length = bounds[sequence + 1] - first_row
        for visit in range(2 * length):
            t = visit if visit < length else 2 * length - 1 - visit
            for f in range(feature_count):
                if len(features) == 1:
                    store(lane_features, (f, 0), splat(features[0, first_row + t, f], WIDTH))
                else:
                    for lane in range(WIDTH):
                        lane_features[f, lane] = features[sources[lane], first_row + t, f]
            if visit < length:
                # Forward: a step stores the filtered probabilities, the densities divided by the
                # normalizer, and the reciprocal of the normalizer.
                largest = splat(-np.inf, WIDTH)
                for k in range(size):
                    value = splat(0.0, WIDTH)
                    for f in range(feature_count):
                        value += load(table, (k, f, 0), WIDTH) * load(lane_features, (f, 0), WIDTH)
                    store(steps, (t, size + k, 0), value)
                    largest = maximum(value, largest)
                total = splat(0.0, WIDTH)
                for k in range(size):
                    exponent = load(steps, (t, size + k, 0), WIDTH) - largest
                    density = compute_exp(maximum(exponent, _LOG_FLOOR))
                    if t == length - 1:
                        density = maximum(density * load(table, (k, stop_column, 0), WIDTH), _FLOOR)
                    value = splat(_FLOOR, WIDTH)
                    if t == 0:
                        value += load(table, (k, start_column, 0), WIDTH)
                    for j in range(size if t else 0):
                        transition = load(table, (j, feature_count + k, 0), WIDTH)
                        value += transition * load(steps, (t - 1, j, 0), WIDTH)
                    value *= density
                    store(steps, (t, k, 0), value)
                    store(steps, (t, size + k, 0), density)
                    total += value
                scale = 1.0 / total
                for k in range(2 * size):
                    store(steps, (t, k, 0), load(steps, (t, k, 0), WIDTH) * scale)
                store(steps, (t, 2 * size, 0), scale)
                log_likelihood += (largest + compute_log(total)) * weight
                continue
            # Backward. The messages of steps t and t + 1 alternate between two halves of a step.
            current, following = size * (t & 1), size * (1 - (t & 1))
            total = splat(0.0, WIDTH)
            for k in range(size):
                filtered = load(steps, (t, k, 0), WIDTH) * weight
                beta = splat(1.0 if t == length - 1 else 0.0, WIDTH)
                for j in range(0 if t == length - 1 else size):
                    cell = (k, feature_count + j, 0)
                    term = load(table, cell, WIDTH) * load(steps, (spare, following + j, 0), WIDTH)
                    store(sums, cell, load(sums, cell, WIDTH) + term * filtered)
                    beta += term
                total += beta
                message = beta * exceeds(beta, _FLOOR) * load(steps, (t, size + k, 0), WIDTH)
                store(steps, (spare, current + k, 0), message)
                value = filtered * beta
                value *= exceeds(value, _MIN_POSTERIOR * weight)
                for f in range(feature_count):
                    term = value * load(lane_features, (f, 0), WIDTH)
                    store(sums, (k, f, 0), load(sums, (k, f, 0), WIDTH) + term)
                if t == length - 1:
                    cell = (k, stop_column, 0)
                    store(sums, cell, load(sums, cell, WIDTH) + value)
                if t == 0:
                    cell = (k, start_column, 0)
                    store(sums, cell, load(sums, cell, WIDTH) + value)
            error += total * load(steps, (t, 2 * size, 0), WIDTH)
    store(log_likelihoods, (0,), log_likelihood)
    store(steps, (spare, 0, 0), error)
    for lane in range(WIDTH):
        if not 2 * _FLOOR * steps[spare, 0, lane] <= _MAX_FLOOR_ERROR:
            log_likelihoods[lane] = np.nan
