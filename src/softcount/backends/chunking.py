"""Splitting sequences into chunks of consecutive rows."""

import numpy as np

from softcount.core.types import Array
from softcount.data.encoded import EncodedData


def split_sequences_evenly(
    data: EncodedData, sequence_indices: Array, chunk_counts: Array
) -> tuple[Array, Array, Array]:
    """Split sequences into chunks whose lengths, within a sequence, differ by at most 1.

    Parameters
    ----------
    data : EncodedData
    sequence_indices : ndarray of shape (n_selected,)
        The sequences to split, in the order of the result.
    chunk_counts : ndarray of shape (n_selected,)
        The number of chunks for each of them.

    Returns
    -------
    chunk_sequences, first_rows, lengths : ndarray of shape (n_chunks,)
        The sequence index, first row and row count of each chunk.
    """
    chunk_sequences = np.repeat(sequence_indices, chunk_counts)
    divisors = np.repeat(chunk_counts, chunk_counts)
    first_chunks = np.repeat(np.cumsum(chunk_counts) - chunk_counts, chunk_counts)
    ranks = np.arange(len(chunk_sequences)) - first_chunks
    sequence_lengths = data.sizes[chunk_sequences]
    offsets = ranks * sequence_lengths // divisors
    lengths = (ranks + 1) * sequence_lengths // divisors - offsets
    return chunk_sequences, data.bounds[chunk_sequences] + offsets, lengths
