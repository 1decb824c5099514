"""The steps that all kernels of the vectorized pass share.

These kernels hold scaled probabilities instead of logarithms, which can underflow and lose a path
that later evidence would make likely. They therefore add `TRANSITION_FLOOR` to every predicted
probability, as if the chain could jump to any state. The floor exceeds what underflow can lose, so
the expected number of such *floor transitions* bounds the error, and a sequence for which it is not
negligible is recomputed exactly. The floor also keeps every value positive and normal.
"""

from typing import Any, NamedTuple, TypeAlias

from softcount.backends.cpu.fused import FusedTerms, compute_fused_densities
from softcount.backends.cpu.softmax import exponentiate_columns
from softcount.core.types import Array
from softcount.runtime.intrinsics import call_lazily, make_view
from softcount.runtime.jit import inlined, internal_kernel
from softcount.runtime.simd import STRIP, load, splat

TRANSITION_FLOOR = 1e-140

BlockSparseMatrix: TypeAlias = tuple[Array, Array, Array]
"""CSR with GROUP × 1 blocks: the block bounds of each group of rows, their columns and values."""


class ChainMatrices(NamedTuple):
    """The transitions, without those below `TRANSITION_FLOOR`, as the kernels read them.

    Attributes
    ----------
    incoming, outgoing : BlockSparseMatrix
        Row j holds the transitions into, and out of, state j.
    incoming_sums : ndarray of shape (K,)
        The column sums of `incoming`.
    padded : ndarray of shape (2, GROUP + 1, GROUP, REGISTER_WIDTH)
        For at most `GROUP` states, the transposes of both, with each entry repeated to fill a
        register. An added state is a copy of the last one as a target, and has no weight as a
        source. The last row has the weights of the states in the total of a step.
    block_offsets : ndarray of shape (n_blocks, 2)
        The first row and column of each `PRODUCT_BLOCK_SHAPE` with a nonzero transition.
    """

    incoming: BlockSparseMatrix
    outgoing: BlockSparseMatrix
    incoming_sums: Array
    padded: Array
    block_offsets: Array


class LaneBuffers(NamedTuple):
    """The flat working memory of one thread.

    Attributes
    ----------
    tiles : ndarray
        A tile (2 K + 1, B) holds K rows of densities, K of prediction times density, and the factor
        that normalized each prediction.
    scratch : ndarray
        Room for F + 2 K rows of a tile.
    states : ndarray
        The state of a kernel, in rows of `LANES`.
    row_indices : ndarray of int
        The row of the data in each column of a batch.
    cursors : ndarray of int
    stores_tiles : bool
        Whether `tiles` has room for all tiles of a batch. If not, it has room for one.
    """

    tiles: Array
    scratch: Array
    states: Array
    row_indices: Array
    cursors: Array
    stores_tiles: bool


@internal_kernel
def compute_scaled_densities(
    terms: FusedTerms, row_indices: Array, scratch: Array, densities: Array, log_scales: Array
) -> None:
    """Write `densities` (K, B), scaled to at most 1, and the log of each column's scale.

    If `terms` has no group, `densities` must hold the log-densities already.
    """
    features = make_view(scratch, 0, (terms.coefficients.shape[1], len(row_indices)))
    call_lazily(compute_fused_densities, terms, row_indices, features, densities)
    if terms.use_logs:
        call_lazily(exponentiate_columns, densities, log_scales)
    else:
        for column in range(len(log_scales)):
            log_scales[column] = 0.0


@inlined
def multiply_group(
    matrix: BlockSparseMatrix, group: int, source: Array, column: int, offset: float
) -> tuple[Any, Any, Any, Any]:
    """Return one group of rows of `matrix @ source[:, column : column + STRIP] + offset`."""
    bounds, columns, values = matrix
    first = second = third = fourth = splat(offset, STRIP)
    for entry in range(bounds[group], bounds[group + 1]):
        vector = load(source, (columns[entry], column), STRIP)
        first += vector * values[entry, 0]
        second += vector * values[entry, 1]
        third += vector * values[entry, 2]
        fourth += vector * values[entry, 3]
    return first, second, third, fourth
