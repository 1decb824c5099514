"""Recursions over entire sequences, computed on chunks in parallel.

A long sequence is split into chunks, each of which starts from a guessed message. The message that
leaves a chunk then replaces the guess of the next, until all of them agree. The first chunk is
exact, so that verifies every chunk. Two passes suffice if the chain forgets its state within a
chunk; if it forgets slowly, the chunks are made longer.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from softcount.backends.chunking import split_sequences_evenly
from softcount.backends.gpu.batches import Batch
from softcount.backends.gpu.markov_kernels import (
    TRANSITION_FLOOR,
    Semiring,
    propagate_messages,
    trace_paths,
)
from softcount.backends.gpu.rows import copy_to_device
from softcount.core.types import Array
from softcount.data.encoded import EncodedData

CHUNK_LENGTH = 256
_CHUNK_GROWTH_FACTOR = 8
_MAX_PASS_COUNT = 6
_MESSAGE_TOLERANCE = 1e-12


class ChunkLayout:
    """The chunks of the sequences of a batch, ordered by length so that lanes finish together.

    Attributes
    ----------
    chunks : Tensor of shape (2, n_chunks)
        The first row and the length of each chunk.
    first_rows, last_rows : Tensor of shape (n_sequences,)
    cut_rows : Tensor of shape (n_cuts,)
        The first row of each chunk that continues a sequence.
    chunks_at_cuts : Tensor of shape (2, n_cuts)
        The chunks before and after each cut.
    final_chunk : int
        The chunk that has the last row.
    """

    def __init__(self, lengths: Array, chunk_length: int, device: torch.device) -> None:
        sequences = EncodedData((), str, lengths=lengths)
        # Splitting doubles the number of passes, so a sequence of a few chunks stays intact.
        chunk_counts = np.where(lengths > 4 * chunk_length, -(-lengths // chunk_length), 1)
        sequence_indices, first_rows, chunk_lengths = split_sequences_evenly(
            sequences, np.arange(len(lengths)), chunk_counts
        )
        order = np.argsort(-chunk_lengths, kind="stable")
        ranks = np.argsort(order)
        cuts = np.flatnonzero(sequence_indices[1:] == sequence_indices[:-1])
        self.chunks = copy_to_device(np.stack([first_rows, chunk_lengths])[:, order], device)
        self.first_rows = copy_to_device(sequences.bounds[:-1], device)
        self.last_rows = copy_to_device(sequences.bounds[1:] - 1, device)
        self.cut_rows = copy_to_device(first_rows[cuts + 1], device)
        self.chunks_at_cuts = copy_to_device(ranks[np.stack([cuts, cuts + 1])], device)
        self.final_chunk, self._row_count = int(ranks[-1]), int(sequences.bounds[-1])

    @classmethod
    def from_batch(cls, batch: Batch, chunk_length: int | None = None) -> "ChunkLayout":
        """Return the cached layout of `batch`; by default, with the shortest chunks."""
        length = chunk_length or CHUNK_LENGTH
        return batch.get_cached(
            ("layout", length), lambda: cls(batch.lengths, length, batch.device)
        )

    @cached_property
    def is_last(self) -> Tensor:
        """Whether each row ends its sequence, as int8."""
        flags = self.chunks.new_zeros(self._row_count, dtype=torch.int8)
        return flags.index_fill_(0, self.last_rows, 1)


def compute_messages(
    batch: Batch, emissions: Tensor, transitions: Tensor, initial: Tensor, semiring: Semiring
) -> tuple[Tensor, ChunkLayout]:
    """Run the forward recursion and, if the arguments have two directions, the backward one.

    Parameters
    ----------
    batch : Batch
    emissions, transitions, semiring
        As for `propagate_messages`.
    initial : Tensor of shape (n_directions, n_runs, n_states)
        The message into the first row of a sequence, and into its last row.

    Returns
    -------
    messages : Tensor of shape (n_directions, n_rows + n_chunks, n_runs, n_states)
    layout : ChunkLayout
    """
    chunk_length = CHUNK_LENGTH
    while True:
        layout = ChunkLayout.from_batch(batch, chunk_length)
        messages = _iterate_chunks(layout, emissions, transitions, initial, semiring)
        if messages is not None:
            return messages, layout
        chunk_length *= _CHUNK_GROWTH_FACTOR


def _iterate_chunks(
    layout: ChunkLayout, emissions: Tensor, transitions: Tensor, initial: Tensor, semiring: Semiring
) -> Tensor | None:
    """Return None if the messages at the cuts do not converge."""
    row_count, direction_count = len(emissions), len(initial)
    is_log = semiring is not Semiring.SUM_PRODUCT
    shape = (direction_count, row_count + layout.chunks.shape[1], *emissions.shape[1:])
    messages = emissions.new_empty(shape)
    for direction, rows in enumerate((layout.first_rows, layout.last_rows)[:direction_count]):
        messages[direction, rows] = initial[direction] + (0.0 if is_log else TRANSITION_FLOOR)
    if not len(layout.cut_rows):
        propagate_messages(messages, emissions, transitions, layout.chunks, semiring)
        return messages
    directions = torch.arange(direction_count, device=messages.device)[:, None]
    targets = directions, layout.cut_rows - directions
    sources = directions, row_count + layout.chunks_at_cuts[:direction_count]
    messages[targets] = 0.0 if is_log else 1.0
    for _ in range(_MAX_PASS_COUNT):
        propagate_messages(messages, emissions, transitions, layout.chunks, semiring)
        outgoing = messages[sources]
        tolerances = _MESSAGE_TOLERANCE, _MESSAGE_TOLERANCE * is_log
        if torch.allclose(outgoing, messages[targets], *tolerances):
            return messages
        messages[targets] = outgoing
    return None


def decode_paths(
    layout: ChunkLayout, scores: Tensor, log_transitions: Tensor, log_stop: Tensor
) -> Tensor:
    """Return Viterbi's path (n_rows,), from its `scores` (n_rows, n_states) at each row."""
    incoming = log_transitions.T.contiguous()
    path = layout.chunks.new_empty(len(scores))
    path[layout.last_rows] = (scores[layout.last_rows] + log_stop).argmax(dim=1)
    end_rows = layout.cut_rows - 1
    end_scores = scores[end_rows]
    end_states = end_scores.argmax(dim=1)
    while True:
        path[end_rows] = end_states
        trace_paths(path, scores, incoming, layout.chunks)
        end_states = (end_scores + incoming[path[layout.cut_rows]]).argmax(dim=1)
        if torch.equal(end_states, path[end_rows]):
            return path
