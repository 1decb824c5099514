"""Sentences encoded as arrays, the input of the chart parsers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from softcount.core.types import Array

WORD, MAX_END, MIN_START = range(3)
"""The columns of `EncodedSentences.tokens`."""

_TOKENS_PER_BATCH = 512

Brackets: TypeAlias = tuple[tuple[int, int], ...]
"""Nested (start, end) spans, each before the spans that it contains."""


class SentenceBatch(NamedTuple):
    """Sentences of similar length, which share one dense chart."""

    indices: Array  # Of the sentences, in the data that they were taken from.
    sentences: "EncodedSentences"
    vocabulary: Array  # The distinct word indices.
    words: Array  # For each token, an index into `vocabulary`.


@dataclass(frozen=True, eq=False)
class EncodedSentences:
    """Weighted sentences with bracket constraints.

    Attributes
    ----------
    tokens : ndarray of shape (n_tokens, 3)
        Column `WORD` is an index into the grammar's words. `MAX_END` is the largest end of a
        constituent that starts at this token and crosses no bracket, and `MIN_START` the smallest
        start of one that ends with it. Both are relative to the start of the sentence.
    offsets : ndarray of shape (n_sentences + 1,)
        Sentence s is `tokens[offsets[s] : offsets[s + 1]]`.
    weights : ndarray of shape (n_sentences,)
    """

    tokens: Array
    offsets: Array
    weights: Array

    @staticmethod
    def from_word_indices(
        sentences: Sequence[tuple[tuple[int, ...], Brackets]], weights: Array
    ) -> "EncodedSentences":
        """Encode sentences, each a pair of its word indices and its brackets."""
        lengths = np.array([len(words) for words, _ in sentences], dtype=np.int64)
        offsets = np.r_[0, lengths.cumsum()]
        tokens = np.zeros((offsets[-1], 3), dtype=np.int64)
        tokens[:, WORD] = list(chain.from_iterable(words for words, _ in sentences))
        tokens[:, MAX_END] = lengths.repeat(lengths)
        for offset, (_, brackets) in zip(offsets[:-1].tolist(), sentences, strict=True):
            for start, end in brackets:  # Inner brackets come later and tighten the bounds.
                tokens[offset + start + 1 : offset + end, MAX_END] = end
                tokens[offset + start : offset + end - 1, MIN_START] = start
        return EncodedSentences(tokens, offsets, weights.astype(np.float64))

    @staticmethod
    def concatenate_items(parts: Sequence["EncodedSentences"]) -> "EncodedSentences":
        """Concatenate sets of sentences."""
        lengths = np.concatenate([part.lengths for part in parts])
        return EncodedSentences(
            np.concatenate([part.tokens for part in parts]),
            np.append(0, lengths.cumsum()),
            np.concatenate([part.weights for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def lengths(self) -> Array:
        """The number of words in each sentence."""
        return np.diff(self.offsets)

    def get_tokens(self, index: int) -> Array:
        """Return the rows of `tokens` that belong to one sentence."""
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def select_items(self, indices: Array | Sequence[int]) -> "EncodedSentences":
        """Copy the sentences that an index sequence or a boolean mask selects."""
        if isinstance(indices, range):  # NumPy would iterate over it in Python.
            indices = np.arange(indices.start, indices.stop, indices.step)
        lengths = self.lengths[indices]
        offsets = np.concatenate([[0], lengths.cumsum()])
        rows = np.arange(offsets[-1]) + (self.offsets[:-1][indices] - offsets[:-1]).repeat(lengths)
        return EncodedSentences(self.tokens.take(rows, axis=0), offsets, self.weights[indices])

    @cached_property
    def batches(self) -> list[SentenceBatch]:
        """Batches of about equal token count, and of even number where possible."""
        order = np.argsort(self.lengths, kind="stable")
        cumulative_lengths = self.lengths[order].cumsum()
        token_count = cumulative_lengths[-1]
        batch_count = 2 * -(-token_count // (2 * _TOKENS_PER_BATCH))
        targets = np.linspace(0, token_count, batch_count + 1)
        batches = []
        for start, end in pairwise(np.unique(cumulative_lengths.searchsorted(targets, "right"))):
            sentences = self.select_items(order[start:end])
            vocabulary, words = np.unique(sentences.tokens[:, WORD], return_inverse=True)
            batches.append(SentenceBatch(order[start:end], sentences, vocabulary, words))
        return batches
