"""Jacobi rotations, which find the eigenvectors of one matrix or the common axes of several.

Unlike the QR algorithm, they retain the relative accuracy of small eigenvalues when the columns
have very different units. On small matrices they are also several times faster than LAPACK.

`axes` (D, D) has orthonormal rows. These functions are for use in kernels.
"""

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import inlined, internal_kernel

_NEGLIGIBLE_CORRELATION = 1e-14


@internal_kernel
def transform_to_axes(matrix: Array, axes: Array, out: Array, row: Array) -> None:
    """Write ``axes @ matrix @ axes.T`` of a symmetric `matrix` to `out`; `row` (D,) is scratch."""
    size = len(axes)
    for i in range(size):
        for m in range(size):
            total = 0.0
            for n in range(size):
                total += matrix[m, n] * axes[i, n]
            row[m] = total
        for j in range(i + 1):
            total = 0.0
            for m in range(size):
                total += row[m] * axes[j, m]
            out[i, j] = out[j, i] = total


@internal_kernel
def compose_matrix(variances: Array, axes: Array, out: Array) -> None:
    """Write ``axes.T @ diag(variances) @ axes`` to `out`."""
    for i in range(len(axes)):
        for j in range(i + 1):
            total = 0.0
            for n in range(len(axes)):
                total += axes[n, i] * variances[n] * axes[n, j]
            out[i, j] = out[j, i] = total


@inlined
def _rotate_pair(first: float, second: float, cosine: float, sine: float) -> tuple[float, float]:
    return cosine * first + sine * second, cosine * second - sine * first


@inlined
def _find_rotation(matrices: Array, weights: Array, i: int, j: int) -> tuple[float, float]:
    """The cosine and sine of the θ that minimizes ``difference cos 2θ + coupling sin 2θ``."""
    difference = coupling = magnitude = 0.0
    for m in range(len(matrices)):
        contrast = weights[m, i] - weights[m, j]
        difference += 0.5 * contrast * (matrices[m, i, i] - matrices[m, j, j])
        coupling += contrast * matrices[m, i, j]
        magnitude += (
            abs(contrast) * np.sqrt(abs(matrices[m, i, i])) * np.sqrt(abs(matrices[m, j, j]))
        )
    if not max(difference, abs(coupling)) > _NEGLIGIBLE_CORRELATION * magnitude:
        return 1.0, 0.0
    scale = 1 / (abs(difference) + abs(coupling))  # The squares could overflow.
    difference, coupling = difference * scale, coupling * scale
    radius = np.sqrt(difference * difference + coupling * coupling)
    larger = np.sqrt(0.5 + 0.5 * abs(difference) / radius)
    smaller = -0.5 * coupling / (radius * larger)
    return (larger, smaller) if difference <= 0.0 else (smaller, larger)


@internal_kernel
def rotate_axes(matrices: Array, weights: Array, axes: Array) -> bool:
    """Rotate each pair of axes once, to decrease the weighted sum of the diagonals of M matrices.

    `matrices` (M, D, D) are in the coordinates of `axes`, and both are updated. `weights` has
    shape (M, D). Returns whether any pair has changed.
    """
    size, has_rotated = len(axes), False
    for i in range(size):
        for j in range(i + 1, size):
            cosine, sine = _find_rotation(matrices, weights, i, j)
            if sine == 0.0:
                continue
            has_rotated = True
            for n in range(size):
                axes[i, n], axes[j, n] = _rotate_pair(axes[i, n], axes[j, n], cosine, sine)
            for m in range(len(matrices)):
                matrix = matrices[m]
                for n in range(size):
                    matrix[i, n], matrix[j, n] = _rotate_pair(
                        matrix[i, n], matrix[j, n], cosine, sine
                    )
                for n in range(size):
                    matrix[n, i], matrix[n, j] = _rotate_pair(
                        matrix[n, i], matrix[n, j], cosine, sine
                    )
    return has_rotated
