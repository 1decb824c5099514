"""The probabilities of a Markov chain, in the layouts that the kernels read."""

from functools import cached_property

import numpy as np

from softcount.backends.cpu.markov.lane_kernels import (
    TRANSITION_FLOOR,
    BlockSparseMatrix,
    ChainMatrices,
)
from softcount.backends.cpu.markov.sequential_kernels import (
    BandedMatrix,
    BlockedMatrix,
    to_extended_range,
)
from softcount.core.types import Array
from softcount.latent.base import MarkovForm
from softcount.runtime.buffers import allocate_aligned, round_up
from softcount.runtime.matmul import PRODUCT_BLOCK_SHAPE
from softcount.runtime.simd import BLOCK, GROUP, REGISTER_WIDTH


class Chain:
    """A `MarkovForm` whose layouts are computed on first use. Without STOP, `stop` is all ones."""

    def __init__(self, form: MarkovForm) -> None:
        self.start = form.start
        self.transitions = form.transitions
        self.n_states = len(form.start)
        self.has_stop = form.stop is not None
        self.stop = np.ones(self.n_states) if form.stop is None else form.stop

    @cached_property
    def _logs(self) -> tuple[Array, Array, Array]:
        with np.errstate(divide="ignore"):
            return np.log(self.start), np.log(self.transitions), np.log(self.stop)

    @property
    def log_start(self) -> Array:
        return self._logs[0]

    @property
    def log_transitions(self) -> Array:
        return self._logs[1]

    @property
    def log_stop(self) -> Array:
        return self._logs[2]

    @cached_property
    def extended_range_start(self) -> Array:
        """`start` in the representation of the sequential kernels."""
        return to_extended_range(self.start)

    @cached_property
    def _significant_transitions(self) -> Array:
        return np.where(self.transitions > TRANSITION_FLOOR, self.transitions, 0.0)

    @cached_property
    def matrices(self) -> ChainMatrices:
        """The transitions for the vectorized pass."""
        transitions = self._significant_transitions
        rows, columns = (np.arange(0, self.n_states, size) for size in PRODUCT_BLOCK_SHAPE)
        block_sums = np.add.reduceat(np.add.reduceat(self.transitions, rows), columns, axis=1)
        return ChainMatrices(
            _to_block_sparse(transitions.T),
            _to_block_sparse(transitions),
            transitions.sum(axis=1),
            _pad_matrices(transitions),
            np.ascontiguousarray(np.argwhere(block_sums) * PRODUCT_BLOCK_SHAPE),
        )

    @cached_property
    def reversed_matrices(self) -> ChainMatrices:
        """The transitions for a forward pass in reversed time."""
        incoming, outgoing, _, _, block_offsets = self.matrices
        transitions = self._significant_transitions.T
        sums = transitions.sum(axis=1)
        return ChainMatrices(outgoing, incoming, sums, _pad_matrices(transitions), block_offsets)

    @cached_property
    def incoming_band(self) -> BandedMatrix:
        """Row j holds the transitions into state j."""
        matrix, log_matrix = self.transitions.T.copy(), self.log_transitions.T.copy()
        return matrix, log_matrix, _find_column_ranges(matrix > 0)

    @cached_property
    def outgoing_blocks(self) -> BlockedMatrix:
        """Row i holds the transitions out of state i."""
        return _to_blocked(self.transitions, self.log_transitions)

    @cached_property
    def reversed_blocks(self) -> BlockedMatrix:
        """`outgoing_blocks` for a forward pass in reversed time."""
        return _to_blocked(self.transitions.T, self.log_transitions.T)

    @cached_property
    def padded_log_tables(self) -> tuple[Array, Array, Array]:
        """The log start and transitions padded to `BLOCK` states, and each block's source range."""
        _, log_transitions, ranges = self.outgoing_blocks
        log_start = np.full(log_transitions.shape[1], -np.inf)
        log_start[: self.n_states] = self.log_start
        return log_start, log_transitions, ranges

    @cached_property
    def incoming_log_probabilities(self) -> tuple[Array, Array]:
        """The log transitions into each state and then STOP, (K + 1, K), and the finite ranges."""
        log_probabilities = np.empty((self.n_states + 1, self.n_states))
        log_probabilities[:-1], log_probabilities[-1] = self.log_transitions.T, self.log_stop
        return log_probabilities, _find_column_ranges(np.isfinite(log_probabilities))


def _to_block_sparse(matrix: Array) -> BlockSparseMatrix:
    padded = np.zeros((round_up(len(matrix), GROUP), len(matrix)))
    padded[: len(matrix)] = matrix
    blocks = padded.reshape(-1, GROUP, len(matrix)).mT
    groups, columns = np.nonzero(blocks.any(axis=2))
    bounds = np.searchsorted(groups, np.arange(len(blocks) + 1))
    return bounds.astype(np.uintp), columns.astype(np.uintp), blocks[groups, columns]


def _pad_matrices(transitions: Array) -> Array:
    padded, k = allocate_aligned(2, GROUP + 1, GROUP, REGISTER_WIDTH), len(transitions)
    padded.fill(0.0)
    if k <= GROUP:
        targets = np.minimum(np.arange(GROUP), k - 1)
        padded[0, :k], padded[1, :k] = (
            transitions[:, targets, None],
            transitions.T[:, targets, None],
        )
        padded[0, GROUP, :k], padded[1, GROUP, :k] = transitions.sum(axis=1, keepdims=True), 1.0
    return padded


def _to_blocked(matrix: Array, log_matrix: Array) -> BlockedMatrix:
    k = len(matrix)
    shape = k, round_up(k, BLOCK)
    padded, log_padded = np.zeros(shape), np.full(shape, -np.inf)
    padded[:, :k], log_padded[:, :k] = matrix, log_matrix
    return padded, log_padded, _find_column_ranges(padded.reshape(k, -1, BLOCK).max(axis=2).T > 0)


def _find_column_ranges(mask: Array) -> Array:
    """For each row, return the first true column and the column after the last true one."""
    ranges = np.empty((len(mask), 2), dtype=np.uintp)
    ranges[:, 0] = mask.argmax(axis=1)
    ranges[:, 1] = mask.shape[1] - mask[:, ::-1].argmax(axis=1)
    return ranges
