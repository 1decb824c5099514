"""Validation of the sentences, brackets and weights that a caller passes."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.weights import validate_weights
from softcount.models.pcfg.data import Brackets, EncodedSentences
from softcount.models.pcfg.trees import Tree
from softcount.partitioned.partitions import Partition

NOT_ENCODED = -1

BracketsLike: TypeAlias = Iterable[object] | None


@dataclass(frozen=True, eq=False)
class SentenceInput:
    """The validated sentences of one call.

    Attributes
    ----------
    sentences : list of list of str
    brackets : list of Brackets
    weights : ndarray of shape (n_sentences,)
    format_location : callable
        Maps a sentence index to its location in the caller's data, for messages.
    is_single : bool
        Whether the caller passed one sentence rather than a list.
    """

    sentences: list[list[str]]
    brackets: list[Brackets]
    weights: Array
    format_location: Callable[[int], str]
    is_single: bool

    @classmethod
    def from_raw(
        cls,
        X: object,
        brackets: BracketsLike = None,
        sample_weight: ArrayLike | None = None,
        *,
        use_tree_brackets: bool = True,
    ) -> Self:
        """Validate one sentence or a list of sentences.

        Parameters
        ----------
        X : sentence or iterable of sentences
            A sentence is a list of words, a string that is split at whitespace, or a `Tree`.
        brackets : list, optional
            For each sentence: None, a tree, or (start, end) spans.
        sample_weight : array-like of shape (n_sentences,), optional
        use_tree_brackets : bool, default True
            Whether a `Tree` in `X` supplies its brackets when `brackets` is None.

        Returns
        -------
        SentenceInput

        Raises
        ------
        DataError
            If a sentence, a bracket or a weight is invalid.
        """
        items, is_single = _list_sentences(X)
        format_location = partial(_format_location, getattr(X, "line_numbers", None))
        sentences = [_to_words(item, format_location, index) for index, item in enumerate(items)]
        spans: list[object]
        if brackets is None:
            spans = [x if use_tree_brackets and isinstance(x, Tree) else None for x in items]
        elif is_single:
            spans = [brackets]
        else:
            spans = list(brackets) if isinstance(brackets, Iterable) else []
        weights = np.ones(len(items)) if sample_weight is None else np.atleast_1d(sample_weight)
        _check_entry_count("brackets", spans, len(items))
        _check_entry_count("sample_weight", weights if weights.ndim == 1 else (), len(items))
        valid_brackets = [
            () if value is None else _validate_brackets(value, len(words), format_location(index))
            for index, (value, words) in enumerate(zip(spans, sentences, strict=True))
        ]
        weights = validate_weights(weights, format_location)
        return cls(sentences, valid_brackets, weights, format_location, is_single)

    @classmethod
    def from_partition(cls, partition: Partition) -> Self:
        """Validate a partition from `tokenize_partition`. Locations include the partition."""
        inputs = cls.from_raw(partition.X, **partition.fit_params)
        format_location = partial(_prefix_location, partition.name, inputs.format_location)
        return replace(inputs, format_location=format_location)

    @cached_property
    def lengths(self) -> Array:
        """The number of words in each sentence."""
        return np.array(list(map(len, self.sentences)))

    def encode(
        self, word_indices: Mapping[str, int], max_length: int
    ) -> tuple[EncodedSentences, Array]:
        """Encode the distinct sentences, summing the weights of duplicates.

        Parameters
        ----------
        word_indices : mapping of str to int
        max_length : int

        Returns
        -------
        encoded : EncodedSentences
        inverse_indices : ndarray of shape (n_sentences,)
            Each sentence's index in `encoded`. It is `NOT_ENCODED` if the sentence is empty, is
            longer than `max_length`, or has a word that is not in `word_indices`.
        """
        distinct: dict[tuple[tuple[int, ...], Brackets], int] = {}
        inverse_indices = np.full(len(self.sentences), NOT_ENCODED)
        for index, (words, brackets) in enumerate(zip(self.sentences, self.brackets, strict=True)):
            try:
                key = tuple(map(word_indices.__getitem__, words)), brackets
            except KeyError:
                continue
            if 0 < len(words) <= max_length:
                inverse_indices[index] = distinct.setdefault(key, len(distinct))
        weights = np.bincount(inverse_indices + 1, self.weights)[1:]
        return EncodedSentences.from_word_indices(list(distinct), weights), inverse_indices


def tokenize_partition(partition: Partition) -> Partition:
    """Split each string into words, so that one-word sentences are not read as one sentence."""
    if getattr(partition.X, "ndim", 1) > 1:
        raise DataError("a grammar needs a bag or a series of sentences, not a table")
    return replace(partition, X=list(map(_tokenize_string, partition.X)))


def _tokenize_string(item: object) -> object:
    return item.split() if isinstance(item, str) and not isinstance(item, Tree) else item


def _list_sentences(X: object) -> tuple[list[object], bool]:
    """Return the sentences of `X`, and whether `X` is itself one sentence."""
    if isinstance(X, str):
        return [X], True
    if not isinstance(X, Iterable) or isinstance(X, Mapping | pd.DataFrame | bytes):
        raise DataError(f"X must be a sentence or a list of sentences, not a {type(X).__name__}")
    items = list(X)
    if not items:
        raise DataError("X contains no sentences")
    return ([items], True) if all(map(_is_word, items)) else (items, False)


def _format_location(line_numbers: list[int] | None, index: int) -> str:
    return f"line {line_numbers[index]}" if line_numbers else f"sentence {index}"


def _prefix_location(prefix: str, format_location: Callable[[int], str], index: int) -> str:
    return prefix + format_location(index)


def _check_entry_count(name: str, values: Sized, sentence_count: int) -> None:
    if len(values) != sentence_count:
        raise DataError(f"{name} must have one entry for each of the {sentence_count} sentences")


def _is_word(item: object) -> bool:
    if isinstance(item, str):
        return not isinstance(item, Tree) and len(item.split()) == 1
    return isinstance(item, Integral)


def _to_words(sentence: object, format_location: Callable[[int], str], index: int) -> list[str]:
    if isinstance(sentence, str):
        return sentence.words if isinstance(sentence, Tree) else sentence.split()
    if not isinstance(sentence, Iterable):
        location = format_location(index)
        raise DataError(f"{location} is {sentence!r}, not a string or a list of words")
    words = list(sentence)
    if set(map(type, words)) <= {str} and all(words):
        return words
    for position, word in enumerate(words):
        if not isinstance(word, str | Integral) or word == "":
            raise DataError(
                f"{format_location(index)}: word {position} is {word!r}; a word must be a "
                "non-empty string or an integer"
            )
    return list(map(str, words))


def _validate_brackets(spans: object, word_count: int, location: str) -> Brackets:
    """Check that the spans are nested, and drop those that constrain nothing."""
    ordered = sorted(_to_span_set(spans, location), key=lambda span: (span[0], -span[1]))
    enclosing = [(0, word_count)]
    for start, end in ordered:
        if not 0 <= start < end <= word_count:
            raise DataError(
                f"{location} has {word_count} words, so the bracket {start, end} is out of range"
            )
        while enclosing[-1][1] <= start:
            enclosing.pop()
        if enclosing[-1][1] < end:
            raise DataError(f"{location}: the brackets {enclosing[-1]} and {start, end} cross")
        enclosing.append((start, end))
    return tuple((start, end) for start, end in ordered if 1 < end - start < word_count)


def _to_span_set(spans: object, location: str) -> set[tuple[int, int]]:
    if isinstance(spans, Tree):
        return {(node.start, node.end) for node in spans.nodes}
    if isinstance(spans, Iterable):
        with suppress(TypeError, ValueError):
            return {(operator.index(start), operator.index(end)) for start, end in spans}
    raise DataError(f"{location}: a bracket must be a pair of integers, (start, end)")
