"""Operations that apply equally to dense and sparse matrices, and a block Cholesky solver."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse

from softcount.core.types import Array

Matrix: TypeAlias = Array | sparse.sparray

_TILE_CELL_COUNT = 2**21


def to_dense(matrix: Matrix) -> Array:
    """Return `matrix` as an ndarray."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def make_block_diagonal(blocks: Array) -> sparse.csr_array:
    """Return the sparse matrix with `blocks` (G, q, q) on its diagonal."""
    pointers = np.arange(len(blocks) + 1)
    return sparse.bsr_array((blocks, pointers[:-1], pointers)).tocsr()


def multiply_blocks(blocks: Array, matrix: Matrix) -> Matrix:
    """Return ``make_block_diagonal(blocks) @ matrix``. `matrix` may be a vector."""
    if not isinstance(matrix, np.ndarray):
        return make_block_diagonal(blocks) @ matrix
    stacked = matrix.reshape(*blocks.shape[:2], matrix.size // len(matrix))
    return (blocks * stacked if blocks.shape[1] == 1 else blocks @ stacked).reshape(matrix.shape)


def invert_blocks(blocks: Array) -> tuple[Array, float]:
    """Return the inverses of positive definite `blocks` (G, q, q), and the log-determinant."""
    if blocks.shape[1] == 1:  # LAPACK's overhead for each matrix would dominate.
        return 1 / blocks, float(np.log(blocks).sum())
    return np.linalg.inv(blocks), float(np.linalg.slogdet(blocks)[1].sum())


def compute_diagonal_blocks(left: Matrix, right: Matrix, size: int) -> Array:
    """Return the diagonal blocks (G, size, size) of ``left @ right.T``, which is symmetric."""
    blocks = np.empty((left.shape[0] // size, size, size))
    for row in range(size):
        for column in range(row + 1):
            products = (left[row::size] * right[column::size]).sum(axis=1)
            blocks[:, row, column] = blocks[:, column, row] = products
    return blocks


class BlockCholesky:
    """Factors a positive definite matrix whose leading part is block diagonal.

    The blocks are inverted in batches, and their Schur complement is factored as a dense matrix.

    Parameters
    ----------
    matrix : ndarray or sparse array of shape (M, M)
        It may be overwritten.
    block_shapes : sequence of (int, int)
        The count and the size of the blocks of each batch, in the order of the columns.

    Attributes
    ----------
    factor : ndarray of shape (D, D)
        The lower Cholesky factor of the Schur complement.
    """

    def __init__(self, matrix: Matrix, block_shapes: Sequence[tuple[int, int]]) -> None:
        self._block_log_determinant, inverses, stop = 0.0, [], 0
        for count, size in block_shapes:
            start, stop = stop, stop + count * size
            entries = sparse.coo_array(matrix[start:stop, start:stop])
            blocks = np.zeros((count * size, size))
            blocks[entries.row, entries.col % size] = entries.data
            inverse, log_determinant = invert_blocks(blocks.reshape(count, size, size))
            inverses.append(make_block_diagonal(inverse))
            self._block_log_determinant += log_determinant
        self._offset = stop
        complement = to_dense(matrix[stop:, stop:])
        if stop:
            self._block_inverse = sparse.block_diag(inverses, format="csr")
            border = matrix[:stop, stop:]
            self._multipliers = self._block_inverse @ to_dense(border)
            complement -= border.T @ self._multipliers
        self.factor = linalg.cholesky(
            complement.T, lower=True, overwrite_a=True, check_finite=False
        )
        self._inverses: dict[int, Array] = {}

    def compute_log_determinant(self, order: int) -> float:
        """Return the log-determinant of the first `order` rows and columns."""
        diagonal = np.diag(self.factor)[: order - self._offset]
        return self._block_log_determinant + 2 * float(np.log(diagonal).sum())

    def solve_system(self, right_side: Array) -> Array:
        """Return the solution for `right_side`, of shape (M,) or (M, K)."""
        head, tail = right_side[: self._offset], right_side[self._offset :]
        if self._offset:
            tail = tail - self._multipliers.T @ head
        if len(tail):
            tail = linalg.lapack.dpotrs(self.factor, tail, lower=True)[0]
        if not self._offset:
            return tail
        return np.concatenate([self._block_inverse @ head - self._multipliers @ tail, tail])

    def compute_quadratic_forms(self, rows: Matrix, size: int, order: int) -> Array:
        """Return the diagonal blocks (G, size, size) of ``rows @ inverse @ rows.T``.

        The inverse is that of the first `order` rows and columns, and is padded with zeros.
        """
        inverse = self._invert_complement(order - self._offset)
        tile_size = size * max(_TILE_CELL_COUNT // (size * len(inverse) + 1), 1)
        forms = []
        for start in range(0, rows.shape[0], tile_size):
            tile = rows[start : start + tile_size]
            tail = tile[:, self._offset : order]
            head_forms: Array | float = 0.0
            if self._offset:
                head = tile[:, : self._offset]
                head_forms = compute_diagonal_blocks(head, head @ self._block_inverse, size)
                tail = to_dense(tail) - head @ self._multipliers[:, : len(inverse)]
            forms.append(head_forms + compute_diagonal_blocks(tail, tail @ inverse, size))
        return np.concatenate(forms)

    def _invert_complement(self, order: int) -> Array:
        if order not in self._inverses:
            lower = self.factor[:order, :order]
            lower = linalg.lapack.dpotri(lower, lower=True)[0] if order else lower
            self._inverses[order] = inverse = np.add(lower, lower.T, order="C")
            np.fill_diagonal(inverse, np.diag(lower))
        return self._inverses[order]
