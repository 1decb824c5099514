"""Fused iterations of Gaussian mixtures, in which one kernel call takes a run to its end.

The early stages of a search have tolerances far above the rounding error of float32, in which an
E-step takes half the time. Such an E-step reports a lower bound on the log-likelihood, so the
history of a run remains monotonic when it returns to float64.
"""

import numpy as np

from softcount.backends.cpu.stacked.gaussian_kernels import MomentRule, estimate_coefficients
from softcount.backends.cpu.stacked.iteration_kernels import (
    RunProgress,
    estimate_log_weights,
    review_candidates,
)
from softcount.backends.cpu.stacked.kernels import (
    MixtureRows,
    discard_inexact_runs,
    run_mixture_e_steps,
)
from softcount.backends.gaussian import MAX_CANCELLATION
from softcount.core.types import Array
from softcount.runtime.intrinsics import call_lazily
from softcount.runtime.jit import internal_kernel, kernel

# The error of a log-density, for each unit of its largest term.
_FLOAT32_ERROR = 1.5e-7
# The convergence threshold of a run must exceed the error of its log-likelihood by this factor.
_MIN_THRESHOLD_RATIO = 3.0
# Beyond this factor, the rounding of the moments would lower the likelihood after the M-step.
_MAX_FLOAT32_CANCELLATION = 500.0
# Rows times components times features. A smaller E-step saves less than the conversions take.
_MIN_FLOAT32_PRODUCT_COUNT = 10_000


def can_use_float32(rows: MixtureRows, size: int, sources: Array, thresholds: Array) -> Array:
    """Return a mask (R,) of the runs, with `size` components, that may gain from float32.

    The first feature must be the constant 1.
    """
    product_counts = rows.row_counts[sources] * size * rows.features.shape[2]
    min_thresholds = _MIN_THRESHOLD_RATIO * _FLOAT32_ERROR * rows.total_weights[sources]
    return (product_counts >= _MIN_FLOAT32_PRODUCT_COUNT) & (thresholds > min_thresholds)


@kernel
def iterate_runs(
    runs: Array,
    rows: MixtureRows,
    float32_rows: MixtureRows,
    feature_scales: Array,
    is_float32: Array,
    sources: Array,
    tables: Array,
    cancellations: Array,
    rule: MomentRule,
    progress: RunProgress,
    workspace: Array,
    float32_workspace: Array,
) -> int:
    """Iterate each of `runs` until it stops, and return the number of E-steps.

    The features of `float32_rows` are those of `rows` divided by `feature_scales` (F + 1,), which
    are powers of 2. `is_float32` (R,) is the result of `can_use_float32`. Run i starts from
    `tables[i]` (K, F + 1), with the factors `cancellations[i]` (K,); all three are overwritten.
    """
    size, width = tables.shape[1:]
    sums, candidate = np.empty((1, size, width)), np.zeros((1, size, width))
    active, objective, e_step_count = np.empty(1, np.intp), np.empty(1), 0
    for run in runs:
        state, table, factors = progress.states[run], tables[run : run + 1], cancellations[run:]
        active[0], source = run, sources[run : run + 1]
        while True:
            e_step_count += 1
            previous = progress.histories[run, state.length - 1]
            error = _bound_float32_error(rows, source[0], table[0], factors[0])
            if is_float32[run] and _MIN_THRESHOLD_RATIO * error < state.threshold:
                call_lazily(
                    _run_float32_e_step,
                    float32_rows,
                    feature_scales,
                    source,
                    table,
                    sums,
                    objective,
                    float32_workspace,
                )
                objective[0] -= error
                if state.streak <= 1 and not objective[0] > previous:  # An EM update must gain.
                    is_float32[run] = False
                    continue
            else:
                call_lazily(run_mixture_e_steps, rows, source, table, sums, objective, workspace)
            call_lazily(discard_inexact_runs, factors, MAX_CANCELLATION, objective)
            if not review_candidates(objective, sums, progress, active, candidate):
                break
            call_lazily(estimate_log_weights, candidate, table)
            call_lazily(estimate_coefficients, candidate, rule, table, factors)
    return e_step_count


@internal_kernel
def _bound_float32_error(
    rows: MixtureRows, source: int, table: Array, cancellations: Array
) -> float:
    """The sum of a bias in each row, and of random errors that grow with the cancellation."""
    variance, total_weight = 0.0, rows.total_weights[source]
    for k in range(len(table)):
        if not cancellations[k] < _MAX_FLOAT32_CANCELLATION:
            return np.inf
        variance += np.exp(table[k, -1]) * cancellations[k] * cancellations[k]
    magnitude = np.sqrt(variance) + table.shape[1]
    return _FLOAT32_ERROR * total_weight * (1 + magnitude / np.sqrt(rows.row_counts[source]))


@kernel
def _run_float32_e_step(
    rows: MixtureRows,
    feature_scales: Array,
    source: Array,
    table: Array,
    sums: Array,
    log_likelihood: Array,
    workspace: Array,
) -> None:
    (size, width), offset = table.shape[1:], -np.inf
    # The constant terms are combined, and made small, because their errors would not average out.
    scaled, rounded = np.empty(table.shape), np.empty(table.shape, np.float32)
    for k in range(size):
        offset = max(offset, table[0, k, 0] + table[0, k, -1])
    for k in range(size):
        for f in range(width):
            scaled[0, k, f] = table[0, k, f] * feature_scales[f]
        scaled[0, k, 0], scaled[0, k, -1] = 0.0, table[0, k, 0] + table[0, k, -1] - offset
        for f in range(width):
            rounded[0, k, f] = scaled[0, k, f]
    call_lazily(run_mixture_e_steps, rows, source, rounded, sums, log_likelihood, workspace)
    log_likelihood[0] += offset * rows.total_weights[source[0]]
    # The rounding of a coefficient affects all rows alike. Its gradient is the feature's sum.
    for k in range(size):
        for f in range(width):
            log_likelihood[0] += (scaled[0, k, f] - rounded[0, k, f]) * sums[0, k, f]
            sums[0, k, f] *= feature_scales[f]
