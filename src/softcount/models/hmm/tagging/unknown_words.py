"""Decoding in which each unknown word has its own emission probabilities."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from softcount.core.types import Array, Params
from softcount.data.categories import factorize_column
from softcount.data.encoded import EncodedData
from softcount.data.table import Table
from softcount.families.categorical import Categorical
from softcount.families.densities import LookupDensity
from softcount.families.words.family import Words
from softcount.models.hmm.tagging.guesser import StateGuesser


@dataclass(frozen=True, eq=False, kw_only=True)
class UnknownWordData(EncodedData):
    """Encoded text that retains the spelling of its unknown words.

    Attributes
    ----------
    words : list of str
        The distinct strings that are not symbols, or never had a tag.
    symbols : ndarray of shape (n_words,)
        The symbol that stands for each of them in `encoded_groups`.
    word_indices : ndarray of shape (n_rows,)
        Indices into `words`; -1 for any other row.
    """

    words: list[str]
    symbols: Array
    word_indices: Array

    @classmethod
    def from_table(
        cls, data: EncodedData, table: Table, family: Words, guesser: StateGuesser
    ) -> Self:
        """Add the unknown words of the one column of `table` to `data`, its encoding."""
        codes, values = factorize_column(table, 0)
        strings, vocabulary = list(map(str, values)), family.vocabulary_
        unknown = [
            index
            for index, word in enumerate(strings)
            if word not in vocabulary or word in guesser.untagged_words
        ]
        indices = np.full(len(strings) + 1, -1)  # The last entry is for missing cells.
        indices[unknown] = range(len(unknown))
        words = [strings[index] for index in unknown]
        symbols = np.fromiter(map(vocabulary.get_code, words), np.intp, len(words))
        return cls(**_get_fields(data), words=words, symbols=symbols, word_indices=indices[codes])

    def to_extended_codes(self) -> EncodedData:
        """Return the data for `GuessedWords`, whose codes begin with those of `words`."""
        symbols, *other_groups = self.encoded_groups
        indices = self.word_indices[:, None]
        codes = np.where(indices < 0, symbols + len(self.words), indices).astype(np.uint32)
        entries: dict[str, Any] = _get_fields(self) | {"encoded_groups": (codes, *other_groups)}
        return _ExtendedData(**entries, source=self)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ExtendedData(EncodedData):
    source: UnknownWordData


class GuessedWords(Categorical):
    """`Words` with a code for each unknown word of one data set. It only evaluates densities."""

    def __init__(self, family: Words, guesser: StateGuesser, data: UnknownWordData) -> None:
        vars(self).update(vars(family))
        self._guesser, self._words, self._symbols = guesser, data.words, data.symbols

    def make_density(self, params: Params) -> LookupDensity:
        probabilities = params["probabilities"]
        guessed = self._guesser.compute_emissions(self._words, probabilities[:, self._symbols])
        return LookupDensity(np.hstack([guessed, probabilities]))


def to_symbol_data(data: EncodedData) -> EncodedData:
    """Return `data` with each unknown word represented only by its symbol."""
    data = data.source if isinstance(data, _ExtendedData) else data
    return EncodedData(**_get_fields(data)) if isinstance(data, UnknownWordData) else data


def _get_fields(data: EncodedData) -> dict[str, Any]:
    return {field.name: getattr(data, field.name) for field in fields(EncodedData)}
