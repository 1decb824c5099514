"""Recursions that compute each step's transition matrix from its covariates, and do not store it.

Shapes: offsets (K, K); coefficients (K, K, Q); terms (T, Q); bounds (S + 1); the others (T, K).
"""

import math

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import inlined, kernel

# No transition with covariates underflows, so every state remains reachable.
_MIN_LOGIT = -300.0


@inlined
def _fill_transitions(
    offsets: Array, coefficients: Array, terms: Array, row: int, out: Array
) -> None:
    size, _, term_count = coefficients.shape
    for i in range(size):
        max_logit, total = -np.inf, 0.0
        for j in range(size):
            logit = offsets[i, j]
            for q in range(term_count):
                logit += coefficients[i, j, q] * terms[row, q]
            out[i, j], max_logit = logit, max(max_logit, logit)
        for j in range(size):
            difference = out[i, j] - max_logit
            out[i, j] = math.exp(max(difference, _MIN_LOGIT) if term_count else difference)
            total += out[i, j]
        for j in range(size):
            out[i, j] /= total


@kernel
def run_forward(
    offsets: Array, coefficients: Array, terms: Array, bounds: Array, values: Array, totals: Array
) -> None:
    """Replace scaled densities `values`, which include the start, by filtered probabilities.

    `totals` (T,) receives the normalizer of each step, which is 0 for an impossible one.
    """
    size = len(offsets)
    transitions = np.exp(offsets)
    for sequence in range(len(bounds) - 1):
        for row in range(bounds[sequence], bounds[sequence + 1]):
            if row > bounds[sequence]:
                if terms.shape[1]:
                    _fill_transitions(offsets, coefficients, terms, row, transitions)
                for j in range(size):
                    predicted = 0.0
                    for i in range(size):
                        predicted += values[row - 1, i] * transitions[i, j]
                    values[row, j] *= predicted
            total = 0.0
            for j in range(size):
                total += values[row, j]
            totals[row] = total
            for j in range(size):
                values[row, j] /= max(total, 1e-300)


@kernel
def run_smoother(
    offsets: Array,
    coefficients: Array,
    terms: Array,
    bounds: Array,
    values: Array,
    weights: Array,
    counts: Array,
    gradient: Array,
    information: Array,
) -> None:
    """Replace filtered probabilities `values` by posteriors times the sequence `weights` (S,).

    Adds to `counts` (K, K), `gradient` (K, K, Q) and the blocks j <= k of `information`
    (K, K, K, Q, Q), except for the reference, j = 0.
    """
    size, _, term_count = coefficients.shape
    transitions, ratios = np.exp(offsets), np.empty(size)
    for sequence in range(len(bounds) - 1):
        for j in range(size):
            values[bounds[sequence + 1] - 1, j] *= weights[sequence]
        for row in range(bounds[sequence + 1] - 1, bounds[sequence], -1):
            if term_count:
                _fill_transitions(offsets, coefficients, terms, row, transitions)
            for j in range(size):
                predicted = 0.0
                for i in range(size):
                    predicted += values[row - 1, i] * transitions[i, j]
                ratios[j] = values[row, j] / max(predicted, 1e-300)
            for i in range(size):
                filtered, posterior = values[row - 1, i], 0.0
                for j in range(size):
                    pair = filtered * transitions[i, j] * ratios[j]
                    counts[i, j] += pair
                    posterior += pair
                values[row - 1, i] = posterior
                for j in range(1, size if term_count else 0):
                    expected = posterior * transitions[i, j]
                    residual = filtered * transitions[i, j] * ratios[j] - expected
                    for q in range(term_count):
                        gradient[i, j, q] += residual * terms[row, q]
                    for k in range(j, size):
                        covariance = expected * ((j == k) - transitions[i, k])
                        for q in range(term_count):
                            product = covariance * terms[row, q]
                            for r in range(term_count):
                                information[i, j, k, q, r] += product * terms[row, r]


@kernel
def run_viterbi(
    offsets: Array, coefficients: Array, terms: Array, bounds: Array, values: Array, path: Array
) -> None:
    """Replace log-densities `values`, which include the start, by path scores; fill `path` (T,)."""
    size = len(offsets)
    transitions, sources = np.empty((size, size)), np.zeros(values.shape, dtype=np.int32)
    for sequence in range(len(bounds) - 1):
        first, last = bounds[sequence], bounds[sequence + 1] - 1
        for row in range(first + 1, last + 1):
            _fill_transitions(offsets, coefficients, terms, row, transitions)
            for j in range(size):
                best = -np.inf
                for i in range(size):
                    score = values[row - 1, i] + np.log(transitions[i, j])
                    if score > best:
                        best, sources[row, j] = score, i
                values[row, j] += best
        path[last] = 0
        for j in range(size):
            if values[last, j] > values[last, path[last]]:
                path[last] = j
        for row in range(last, first, -1):
            path[row - 1] = sources[row, path[row]]


@kernel
def sample_paths(
    offsets: Array,
    coefficients: Array,
    terms: Array,
    bounds: Array,
    values: Array,
    uniforms: Array,
    paths: Array,
) -> None:
    """Fill `paths` (T, M) backwards from filtered probabilities `values` and `uniforms` (T, M)."""
    size = len(offsets)
    transitions, cumulative = np.empty((size, size)), np.empty(size)
    for sequence in range(len(bounds) - 1):
        last = bounds[sequence + 1] - 1
        for row in range(last, bounds[sequence] - 1, -1):
            if row < last:
                _fill_transitions(offsets, coefficients, terms, row + 1, transitions)
            for draw in range(paths.shape[1]):
                total, state = 0.0, 0
                for i in range(size):
                    factor = transitions[i, paths[row + 1, draw]] if row < last else 1.0
                    cumulative[i] = total = total + values[row, i] * factor
                while state < size - 1 and cumulative[state] <= uniforms[row, draw] * total:
                    state += 1
                paths[row, draw] = state
