"""Filtering, smoothing and path sampling one step at a time, accurate for any chain.

Probabilities are stored in *extended range*: one that is too small to multiply safely is replaced
by its logarithm, which the sign distinguishes. No state is lost to underflow, and yet a typical
step computes no logarithm. `bounds` holds the first row of each sequence, then the row count.
"""

import math
from typing import TypeAlias

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import as_read_only, inlined, kernel, leaf_kernel
from softcount.runtime.simd import BLOCK, keep_if_above, load, maximum, splat, store
from softcount.runtime.vector_math import compute_exp, compute_log

_MIN_LINEAR = 1e-200
_LOG_MIN_LINEAR = math.log(_MIN_LINEAR)
# A larger sum is not affected by omitting the terms that are stored as logarithms.
_MIN_ACCURATE_SUM = 1e-180
MIN_LOG = -1e300
"""A finite lower bound for a logarithm that is subtracted, so that -inf minus it is not NaN."""

# An unsigned index spares Numba the test for a negative one.
_Index: TypeAlias = int | np.uintp
BandedMatrix: TypeAlias = tuple[Array, Array, Array]
"""A matrix, its logarithm, and the range of nonzero columns of each row."""
BlockedMatrix: TypeAlias = tuple[Array, Array, Array]
"""A matrix and its logarithm, in blocks of `BLOCK` columns, and each block's nonzero rows."""


def to_extended_range(probabilities: Array) -> Array:
    """Convert probabilities to extended range."""
    with np.errstate(divide="ignore"):
        return np.where(probabilities > _MIN_LINEAR, probabilities, np.log(probabilities))


def log_to_extended_range(log_probabilities: Array) -> Array:
    """Convert log-probabilities to extended range."""
    is_linear = log_probabilities > _LOG_MIN_LINEAR
    return np.exp(log_probabilities, out=log_probabilities.copy(), where=is_linear)


def extended_range_to_log(values: Array, out: Array | None = None) -> Array:
    """Convert extended-range values to log-probabilities, in a C-contiguous `out` if given."""
    logs = np.empty(values.shape) if out is None else out
    _write_logs(as_read_only(values).ravel(), logs.ravel())
    return logs


@inlined
def _to_log(value: float) -> float:
    return np.log(value) if value > 0.0 else value


@leaf_kernel
def _write_logs(values: Array, out: Array) -> None:
    """NumPy's logarithm is not vectorized on processors without AVX-512."""
    stop = len(values) // BLOCK * BLOCK
    for index in range(0, stop, BLOCK):
        value = load(values, (index,), BLOCK)
        log_value = keep_if_above(compute_log(value), value, 0.0)
        store(out, (index,), log_value - maximum(0.0 - value, 0.0))
    for index in range(stop, len(values)):
        out[index] = _to_log(values[index])


@leaf_kernel
def scale_densities(log_densities: Array, densities: Array, log_scales: Array) -> None:
    """Subtract from each column (K, B) its maximum, `log_scales`, and write the exponentials.

    The huge log-densities of an outlier would cause cancellation in sums along the sequence.
    """
    for column in range(0, len(log_scales), BLOCK):
        log_scale = splat(MIN_LOG, BLOCK)
        for k in range(len(densities)):
            log_scale = maximum(load(log_densities, (k, column), BLOCK), log_scale)
        store(log_scales, (column,), log_scale)
        for k in range(len(densities)):
            value = load(log_densities, (k, column), BLOCK) - log_scale
            store(log_densities, (k, column), value)
            store(densities, (k, column), compute_exp(value))


@inlined
def _from_log(log_value: float) -> float:
    return np.exp(log_value) if log_value > _LOG_MIN_LINEAR else log_value


@inlined
def _exponentiate_terms(terms: Array, first: _Index, stop: _Index) -> tuple[float, float]:
    """Replace logarithms by exp(term - their maximum). Return the new sum, and that maximum."""
    total, max_term = 0.0, MIN_LOG
    for i in range(first, stop):
        max_term = max(max_term, terms[i])
    for i in range(first, stop):
        terms[i] = np.exp(terms[i] - max_term)
        total += terms[i]
    return total, max_term


@inlined
def _compute_predecessor_terms(
    incoming: BandedMatrix, filtered: Array, t: _Index, state: _Index, terms: Array
) -> tuple[float, float]:
    """Write the probability of being in each state at step `t` and then moving to `state`.

    Only the range of nonzero transitions is written. The terms are divided by a common scale.
    Returns their sum, and the logarithm of the scale.
    """
    first, stop = incoming[2][state, 0], incoming[2][state, 1]
    total = 0.0
    for i in range(first, stop):
        terms[i] = max(filtered[t, i], 0.0) * incoming[0][state, i]
        total += terms[i]
    if total > _MIN_ACCURATE_SUM:
        return total, 0.0
    for i in range(first, stop):
        terms[i] = _to_log(filtered[t, i]) + incoming[1][state, i]
    return _exponentiate_terms(terms, first, stop)


@inlined
def _predict_in_logs(outgoing: BlockedMatrix, log_filtered: Array, first: int, out: Array) -> None:
    """Replace the inaccurate predictions of the block of states from `first` in `out[0]`."""
    _, log_transitions, ranges = outgoing
    sources = range(ranges[first // BLOCK, 0], ranges[first // BLOCK, 1])
    max_term, total = splat(MIN_LOG, BLOCK), splat(0.0, BLOCK)
    for i in sources:
        max_term = maximum(load(log_transitions, (i, first), BLOCK) + log_filtered[i], max_term)
    for i in sources:
        if log_filtered[i] > -np.inf:
            terms = load(log_transitions, (i, first), BLOCK) + log_filtered[i]
            total += compute_exp(terms - max_term)
    store(out, (1, first), max_term)
    store(out, (2, first), total)
    for k in range(first, min(first + BLOCK, len(log_filtered))):
        if out[0, k] <= _MIN_ACCURATE_SUM:
            out[0, k] = _from_log(np.log(out[2, k]) + out[1, k])


@inlined
def _predict_next_state(
    outgoing: BlockedMatrix, filtered: Array, t: _Index, terms: Array, out: Array
) -> None:
    """Write the probabilities of the state after step `t` to the first of the 3 rows of `out`."""
    (transitions, _, ranges), has_logs = outgoing, False
    for block in range(len(ranges)):
        first, total = block * BLOCK, splat(0.0, BLOCK)
        for i in range(ranges[block, 0], ranges[block, 1]):
            total += load(transitions, (i, first), BLOCK) * max(filtered[t, i], 0.0)
        store(out, (0, first), total)
        is_accurate = True
        for k in range(np.uintp(first), np.uintp(min(first + BLOCK, len(terms)))):
            is_accurate &= out[0, k] > _MIN_ACCURATE_SUM
        if not is_accurate:
            for i in range(0 if has_logs else len(terms)):
                terms[i] = _to_log(filtered[t, i])
            has_logs = True
            _predict_in_logs(outgoing, terms, first, out)


@kernel
def run_forward(
    log_densities: Array,
    densities: Array,
    bounds: Array,
    start: Array,
    outgoing: BlockedMatrix,
    predicted: Array,
    filtered: Array,
    normalizers: Array,
) -> None:
    """Write `filtered` (T, K), and the likelihood of each step given the previous steps (T).

    `densities` (K, T or more) are at most 1. `start` and the outputs are in extended range, and
    -inf from the first impossible step on. `predicted` receives the probabilities of the next state
    after each step if it has T rows, and after the last step if it has one row.
    """
    n_states = len(start)
    scratch, terms = np.empty((3, outgoing[0].shape[1])), np.empty(n_states)
    prediction = scratch[0]
    for sequence in range(len(bounds) - 1):
        for k in range(n_states):
            prediction[k] = start[k]
        for t in range(np.uintp(bounds[sequence]), np.uintp(bounds[sequence + 1])):
            total, has_logs = 0.0, False
            for k in range(n_states):
                joint = prediction[k] * densities[k, t]
                if joint > _MIN_LINEAR:
                    total += joint
                else:
                    joint, has_logs = _to_log(prediction[k]) + log_densities[k, t], True
                filtered[t, k] = joint
            if total <= _MIN_ACCURATE_SUM:
                for k in range(n_states):
                    filtered[t, k] = terms[k] = _to_log(filtered[t, k])
                total, log_scale = _exponentiate_terms(terms, np.uintp(0), np.uintp(n_states))
                total = np.log(total) + log_scale
            normalizers[t] = total
            log_total = max(_to_log(total), MIN_LOG) if has_logs or total < 0.0 else 0.0
            for k in range(n_states):
                joint = filtered[t, k]
                filtered[t, k] = joint / total if joint > 0.0 else _from_log(joint - log_total)
            _predict_next_state(outgoing, filtered, t, terms, scratch)
            for k in range(n_states if len(predicted) > 1 else 0):
                predicted[t, k] = prediction[k]
    for k in range(n_states):
        predicted[-1, k] = prediction[k]


@kernel
def run_smoother(
    filtered: Array,
    bounds: Array,
    incoming: BandedMatrix,
    weights: Array,
    posteriors: Array,
    counts: Array,
) -> None:
    """Write `posteriors` (T, K), each times the weight of its sequence, and add to `counts`.

    `counts[j, i]` is the expected number of transitions from i to j.
    """
    ranges, n_states = incoming[2], filtered.shape[1]
    terms = np.empty(n_states)
    for sequence in range(len(bounds) - 1):
        last = bounds[sequence + 1] - 1
        for k in range(n_states):
            posteriors[last, k] = weights[sequence] * max(filtered[last, k], 0.0)
        for step in range(last, bounds[sequence], -1):
            t = np.uintp(step - 1)
            for k in range(n_states):
                posteriors[t, k] = 0.0
            for j in range(n_states):
                posterior = posteriors[np.uintp(step), j]
                if posterior > 0.0:
                    total, _ = _compute_predecessor_terms(incoming, filtered, t, j, terms)
                    scale = posterior / total
                    for i in range(ranges[j, 0], ranges[j, 1]):
                        count = scale * terms[i]
                        posteriors[t, i] += count
                        counts[j, i] += count


@kernel
def sample_paths_backward(
    filtered: Array, bounds: Array, incoming: BandedMatrix, uniforms: Array, paths: Array
) -> None:
    """Draw `paths` (T, N) from the posterior: each state given its past and the next state."""
    ranges, n_states = incoming[2], filtered.shape[1]
    terms = np.empty(n_states)
    for sequence in range(len(bounds) - 1):
        last = bounds[sequence + 1] - 1
        for t in range(last, bounds[sequence] - 1, -1):
            for path in range(paths.shape[1]):
                if t == last:
                    state, stop, total = np.uintp(0), np.uintp(n_states), 1.0
                    for k in range(n_states):
                        terms[k] = max(filtered[t, k], 0.0)
                else:
                    next_state = np.uintp(paths[t + 1, path])
                    state, stop = ranges[next_state, 0], ranges[next_state, 1]
                    total, _ = _compute_predecessor_terms(
                        incoming, filtered, np.uintp(t), next_state, terms
                    )
                remainder = uniforms[t, path] * total
                for i in range(state, stop):
                    state = np.uintp(i) if remainder >= 0.0 and terms[i] > 0.0 else state
                    remainder -= terms[i]
                paths[t, path] = state
