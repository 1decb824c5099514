"""The messages that enter and leave the chunks of split sequences.

Transfer matrices give them for any chain, at the cost of up to K forward passes. A *warm-up* over
the rows next to a boundary costs less than one, but is correct only if the chain forgets its state
within those rows. It is therefore checked against what the neighbouring chunk then computes.
"""

import numpy as np

from softcount.backends.cpu import cost_model
from softcount.backends.cpu.markov.block_runner import BlockRunner
from softcount.backends.cpu.markov.boundary_kernels import compute_transfer_matrices, join_chunks
from softcount.backends.cpu.markov.chain import Chain
from softcount.backends.cpu.markov.lane_kernels import TRANSITION_FLOOR
from softcount.backends.cpu.markov.layout import LaneLayout, LaneSchedule
from softcount.backends.cpu.markov.recursion_kernels import ChunkPass
from softcount.backends.cpu.markov.vectorized_kernels import run_batches
from softcount.core.types import Array
from softcount.runtime.buffers import get_thread_buffer

# Filtering does not amplify a relative error, so this bounds the error that a boundary adds.
_WARM_UP_TOLERANCE = 1e-13


class Boundaries:
    """The tables `entries` and `exits` of `ChunkPass`."""

    def __init__(self, chain: Chain, layout: LaneLayout, runner: BlockRunner) -> None:
        self._chain, self._layout, self._runner = chain, layout, runner
        self.entries, self.exits = np.ones((2, layout.split_chunk_count + 1, chain.n_states))
        self.entries[0], self.exits[0] = chain.start, chain.stop

    def compute_exactly(self) -> None:
        """Fill the tables from transfer matrices."""
        layout, k = self._layout, self._chain.n_states
        matrices = get_thread_buffer("transfer_matrices", layout.split_chunk_count, k, k)
        last_densities = np.empty((layout.split_chunk_count, k))
        arguments = self._chain.matrices.incoming, matrices, last_densities
        schedule = layout.split_schedule
        self._runner.run_kernel(
            compute_transfer_matrices, schedule, arguments, min_state_row_count=(k + 2) * k
        )
        transitions, indices = self._chain.transitions, layout.boundary_indices
        join_chunks(matrices, last_densities, transitions, indices, self.entries, self.exits)

    def should_try_warm_up(self) -> bool:
        """Whether a warm-up is likely to be faster than `compute_exactly`.

        With few states, a failure would cost more than a success saves, so the chunks must be long
        and the chain must forget its state within the rows before a sample of boundaries.
        """
        k = self._chain.n_states
        if k >= cost_model.MIN_WARM_UP_STATES:
            return True
        if self._layout.lengths[0] < 4 * cost_model.WARM_UP_STEPS:
            return False
        filtered = self._run_warm_up(self._layout.trial_warm_up, is_trial=True)
        entries = self._compute_entries(filtered)
        return _are_close(entries[::2], entries[1::2])

    def estimate_by_warm_up(self, needs_exits: bool) -> None:
        """Fill the tables from the rows next to each boundary."""
        layout, chunks = self._layout, self._layout.continued_chunks
        self.entries[chunks + 2] = self._compute_entries(self._run_warm_up(layout.forward_warm_up))
        if needs_exits:
            self.exits[chunks + 1] = self._compute_exits(self._run_warm_up(layout.backward_warm_up))

    def is_consistent(self, last_filtered: Array, first_messages: Array | None) -> bool:
        """Whether the tables equal the messages that a pass with those tables has computed."""
        chunks = self._layout.continued_chunks
        pairs = [(self.entries[chunks + 2], self._compute_entries(last_filtered[chunks]))]
        if first_messages is not None:
            pairs.append((self.exits[chunks + 1], self._compute_exits(first_messages[chunks + 1])))
        return all(_are_close(*pair) for pair in pairs)

    def compute_products(self, last_filtered: Array, first_messages: Array) -> Array:
        """Return the expected transitions between chunks, divided by their probabilities."""
        chunks = self._layout.continued_chunks
        filtered = last_filtered[chunks]
        totals = (filtered @ self._chain.transitions + TRANSITION_FLOOR).sum(axis=1, keepdims=True)
        return (filtered / totals).T @ first_messages[chunks + 1]

    def _compute_entries(self, filtered: Array) -> Array:
        return _normalize_rows(filtered @ self._chain.transitions + TRANSITION_FLOOR)

    def _compute_exits(self, messages: Array) -> Array:
        return _normalize_rows(messages + TRANSITION_FLOOR**2) @ self._chain.transitions.T

    def _run_warm_up(self, schedule: LaneSchedule, is_trial: bool = False) -> Array:
        """Return prediction times density at the last step of each chunk of `schedule`.

        The first prediction is uniform. In a trial, that of every second chunk is state 0.
        """
        k, count = self._chain.n_states, len(schedule.lanes.chunk_starts)
        is_reversed = schedule.lanes.row_stride < 0
        boundary_indices, entries = np.ones((count, 2), dtype=np.intp), np.full((2, k), 1 / k)
        boundary_indices[::2, 0], entries[0] = not is_trial, np.arange(k) == 0
        last_filtered, unused = np.empty((count, k)), np.empty(count)
        chunk_pass = ChunkPass(
            self._chain.reversed_matrices if is_reversed else self._chain.matrices,
            boundary_indices,
            entries,
            entries,
            np.empty(0),
            unused,
            unused,
            last_filtered,
            last_filtered,
            np.empty((0, 0)),
        )
        self._runner.run_kernel(run_batches, schedule, (chunk_pass,))
        return last_filtered


def _normalize_rows(values: Array) -> Array:
    with np.errstate(invalid="ignore"):  # A row of zeros becomes NaN, which is close to nothing.
        return values / values.sum(axis=-1, keepdims=True)


def _are_close(actual: Array, expected: Array) -> bool:
    return bool((np.abs(actual - expected) <= _WARM_UP_TOLERANCE * expected).all())
