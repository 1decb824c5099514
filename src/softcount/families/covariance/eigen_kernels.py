"""The M-step of the covariances whose volume, shape or orientation is equal in all components.

Each kernel handles R runs. `estimates` are the unconstrained estimates, `counts` (R, K) are
positive, and `current` is the starting point of the factors that have no closed form. The result,
in `out`, has a likelihood at least that of `current`. `rule` is an index of `VARIANCE_RULES`, and
`cycle_count` the number of cycles of conditional maximization after the first estimate.
"""

import numpy as np

from softcount.core.types import Array
from softcount.families.covariance.rotations import compose_matrix, rotate_axes, transform_to_axes
from softcount.runtime.jit import inlined, internal_kernel, kernel

VARIANCE_RULES = ("EI", "EE", "EV", "VE", "VV")
"""The first two letters of a code: the constraints on the volume and on the shape."""

_EI, _EE, _EV, _VE, _VV = range(len(VARIANCE_RULES))
_MAX_EIGENVALUE_SWEEPS = 30


@internal_kernel
def _compute_geometric_mean(values: Array) -> float:
    total = 0.0
    for value in values:
        total += np.log(value)
    return float(np.exp(total / len(values)))


@internal_kernel
def _compute_volume(matrix: Array, factor: Array, pivots: Array) -> float:
    """Return the geometric mean of the eigenvalues; `factor` and `pivots` are scratch."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            total = matrix[i, j]
            for n in range(j):
                total -= factor[i, n] * pivots[n] * factor[j, n]
            if j < i:
                factor[i, j] = total / pivots[j]
            else:
                pivots[i] = total
    return _compute_geometric_mean(pivots)


@internal_kernel
def _constrain_variances(
    rule: int, estimates: Array, counts: Array, volumes: Array, cycle_count: int, out: Array
) -> None:
    """Constrain the variances (K, D) along given axes. `_VE` starts from `volumes` (K,)."""
    component_count, size = estimates.shape
    total_count = pooled_volume = 0.0
    for k in range(component_count):
        total_count += counts[k]
        if rule != _VE:
            volumes[k] = _compute_geometric_mean(estimates[k]) if rule == _EV else 1.0
        pooled_volume += counts[k] * volumes[k]
    if rule in (_EV, _VV):
        for k in range(component_count):
            for j in range(size):
                out[k, j] = estimates[k, j] * (pooled_volume / total_count / volumes[k])
        return
    shape = out[0]
    for _ in range(1 + cycle_count if rule == _VE else 1):
        mean = 0.0
        for j in range(size):
            total = 0.0
            for k in range(component_count):
                total += counts[k] / volumes[k] * estimates[k, j]
            shape[j] = total / total_count
            mean += shape[j] / size
        for j in range(size if rule == _EI else 0):
            shape[j] = mean
        for k in range(component_count if rule == _VE else 0):
            total = 0.0
            for j in range(size):
                total += estimates[k, j] / shape[j]
            volumes[k] = total / size
    for k in range(component_count - 1, -1, -1):
        for j in range(size):
            out[k, j] = volumes[k] * shape[j]


@inlined
def _set_identity(matrix: Array) -> None:
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            matrix[i, j] = i == j


@internal_kernel
def _diagonalize_matrix(matrix: Array, axes: Array, ranks: Array) -> None:
    """Rotate `matrix` (1, D, D) and `axes` until its diagonal has the increasing eigenvalues."""
    for j in range(len(axes)):
        ranks[0, j] = -j
    for _ in range(_MAX_EIGENVALUE_SWEEPS):
        if not rotate_axes(matrix, ranks, axes):
            return


@kernel
def fit_diagonals(
    rule: int, estimates: Array, counts: Array, current: Array, cycle_count: int, out: Array
) -> None:
    """Fit variances (R, K, D) along the columns' axes."""
    volumes = np.empty(counts.shape[1])
    for run in range(len(out)):
        for k in range(len(volumes) if rule == _VE else 0):
            volumes[k] = _compute_geometric_mean(current[run, k])
        _constrain_variances(rule, estimates[run], counts[run], volumes, cycle_count, out[run])


@kernel
def fit_matrices(
    rule: int,
    has_common_axes: bool,
    estimates: Array,
    counts: Array,
    current: Array,
    cycle_count: int,
    eigenvectors: Array,
    out: Array,
) -> None:
    """Fit matrices (R, K, D, D). Unless empty, `eigenvectors` approximates those of `estimates`."""
    run_count, component_count, size, _ = out.shape
    axes, rotated = np.empty(out.shape[1:]), np.empty(out.shape[1:])
    diagonals, variances = np.empty(out.shape[1:3]), np.empty(out.shape[1:3])
    volumes, scratch = np.empty(component_count), np.empty((1, size))
    for run in range(run_count):
        for k in range(component_count if rule == _VE else 0):
            volumes[k] = _compute_volume(current[run, k], rotated[0], scratch[0])
        if rule == _EV and not has_common_axes:  # Only the volumes change.
            for k in range(component_count):
                volumes[k] = _compute_volume(estimates[run, k], rotated[0], scratch[0])
            total_count = pooled_volume = 0.0
            for k in range(component_count):
                total_count += counts[run, k]
                pooled_volume += counts[run, k] * volumes[k]
            for k, i, j in np.ndindex(out.shape[1:]):
                ratio = pooled_volume / total_count / volumes[k]
                out[run, k, i, j] = estimates[run, k, i, j] * ratio
            continue
        if has_common_axes:
            _combine_matrices(current[run], rotated[0])
            _set_identity(axes[0])
            _diagonalize_matrix(rotated[:1], axes[0], scratch)
        for k in range(component_count):
            if not has_common_axes:
                for i, j in np.ndindex(size, size):
                    axes[k, i, j] = eigenvectors[run, k, j, i] if len(eigenvectors) else i == j
            basis = axes[0 if has_common_axes else k]
            transform_to_axes(estimates[run, k], basis, rotated[k], scratch[0])
            if not has_common_axes:
                _diagonalize_matrix(rotated[k : k + 1], basis, scratch)
        for cycle in range(1 + cycle_count if has_common_axes else 1):
            if cycle:
                for k, j in np.ndindex(variances.shape):
                    variances[k, j] = counts[run, k] / variances[k, j]
                rotate_axes(rotated, variances, axes[0])
            for k, j in np.ndindex(variances.shape):
                diagonals[k, j] = rotated[k, j, j]
            inner_count = 0 if has_common_axes else cycle_count
            _constrain_variances(rule, diagonals, counts[run], volumes, inner_count, variances)
        for k in range(component_count):
            compose_matrix(variances[k], axes[0 if has_common_axes else k], out[run, k])


@internal_kernel
def _combine_matrices(matrices: Array, out: Array) -> None:
    """Sum matrices that have common axes, with irrational weights to prevent equal eigenvalues."""
    for k in range(len(matrices)):
        trace = 0.0
        for i in range(len(out)):
            trace += matrices[k, i, i]
        weight = np.log(2.0 + k) / trace
        for i in range(len(out)):
            for j in range(len(out)):
                out[i, j] = weight * matrices[k, i, j] + (out[i, j] if k else 0.0)
