"""Word clustering by bigram statistics, with the exchange algorithm of Kneser and Ney (1993)."""

import numpy as np
from scipy import sparse

from softcount.core.types import Array, Rng
from softcount.data.encoded import EncodedData
from softcount.runtime.jit import kernel

_MAX_SWEEPS = 30

_CsrArrays = tuple[Array, Array, Array]
"""The row offsets, column indices and values of a CSR matrix."""


def count_bigrams(data: EncodedData, symbol_count: int) -> sparse.csr_array:
    """Count how often each symbol follows each other symbol, with the sequence weights.

    Parameters
    ----------
    data : EncodedData
        Sequences of one categorical column.
    symbol_count : int
        The vocabulary size V. Code V is a sequence boundary or a missing value.

    Returns
    -------
    csr_array of shape (V + 1, V + 1)
    """
    symbols = np.insert(data.encoded_groups[0][:, 0].astype(np.intp), data.bounds, symbol_count)
    weights = np.repeat(data.sequence_weights, data.sizes + 1)
    return sparse.csr_array((weights, (symbols[:-1], symbols[1:])), shape=(symbol_count + 1,) * 2)


def cluster_words(bigram_counts: sparse.csr_array, cluster_count: int, rng: Rng) -> Array:
    """Find a local optimum of the HMM in which each word is emitted by exactly one state.

    Parameters
    ----------
    bigram_counts : csr_array of shape (V + 1, V + 1)
        The result of `count_bigrams`.
    cluster_count : int
    rng : Generator

    Returns
    -------
    ndarray of int of shape (V,)
        The cluster of each word.
    """
    # The boundary symbol stays in an extra cluster.
    clusters = np.append(
        rng.integers(cluster_count, size=bigram_counts.shape[0] - 1), cluster_count
    )
    indicators = sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
    cluster_bigrams = (indicators @ bigram_counts @ indicators.T).toarray()
    successors, predecessors = (
        (matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data)
        for matrix in (bigram_counts, bigram_counts.T.tocsr())
    )
    for _ in range(_MAX_SWEEPS):
        sizes = cluster_bigrams.sum(axis=1)
        if not _run_exchange_sweep(successors, predecessors, clusters, cluster_bigrams, sizes):
            break
    return clusters[:-1]


@kernel
def _run_exchange_sweep(
    successors: _CsrArrays,
    predecessors: _CsrArrays,
    clusters: Array,
    cluster_bigrams: Array,
    sizes: Array,
) -> int:
    """Move each word in turn to the cluster that maximizes the likelihood; count the moves."""
    right_counts, left_counts = np.empty(len(sizes)), np.empty(len(sizes))
    move_count = 0
    for word in range(len(clusters) - 1):
        self_count = _count_neighbours(successors, word, clusters, right_counts)
        _count_neighbours(predecessors, word, clusters, left_counts)
        source, word_count = clusters[word], right_counts.sum() + self_count
        _add_counts(cluster_bigrams, sizes, source, left_counts, right_counts, self_count, -1.0)
        target, max_gain = source, -np.inf
        for k in range(len(sizes) - 1):
            within_count = left_counts[k] + right_counts[k] + self_count
            gain = _compute_gain(cluster_bigrams[k, k], within_count)
            gain -= 2 * _compute_gain(sizes[k], word_count)
            for other in range(len(sizes)):
                if other != k:
                    gain += _compute_gain(cluster_bigrams[k, other], right_counts[other])
                    gain += _compute_gain(cluster_bigrams[other, k], left_counts[other])
            if gain > max_gain:
                target, max_gain = k, gain
        _add_counts(cluster_bigrams, sizes, target, left_counts, right_counts, self_count, 1.0)
        clusters[word] = target
        move_count += target != source
    return move_count


@kernel
def _count_neighbours(neighbours: _CsrArrays, word: int, clusters: Array, out: Array) -> float:
    """Count the neighbours of `word` by cluster into `out`; return the count of (word, word)."""
    offsets, indices, counts = neighbours
    out.fill(0.0)
    self_count = 0.0
    for entry in range(offsets[word], offsets[word + 1]):
        if indices[entry] == word:
            self_count += counts[entry]
        else:
            out[clusters[indices[entry]]] += counts[entry]
    return self_count


@kernel
def _add_counts(
    cluster_bigrams: Array,
    sizes: Array,
    cluster: int,
    left_counts: Array,
    right_counts: Array,
    self_count: float,
    sign: float,
) -> None:
    """Add the bigram counts of a word to `cluster` (`sign` 1), or remove them (`sign` -1)."""
    cluster_bigrams[cluster, cluster] += sign * self_count
    sizes[cluster] += sign * (self_count + right_counts.sum())
    for other in range(len(sizes)):
        cluster_bigrams[cluster, other] += sign * right_counts[other]
        cluster_bigrams[other, cluster] += sign * left_counts[other]


@kernel
def _compute_gain(count: float, increment: float) -> float:
    """Return the increase of n log n when n grows from `count` by `increment`."""
    if increment == 0:
        return 0.0
    total = count + increment
    return total * np.log(total) - (count * np.log(count) if count > 0 else 0.0)
