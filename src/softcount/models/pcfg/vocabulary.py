"""The mapping from the words of sentences to the terminals of a grammar."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain

import numpy as np

from softcount.core.types import Array
from softcount.data.word_classes import WordClasses
from softcount.models.pcfg.grammar import Grammar

_CLASS_NAME_PATTERN = re.compile(r"<\S* \S+>")


def count_words(sentences: Iterable[list[str]], weights: Array) -> Counter[str]:
    """Count the occurrences of each word, with each sentence's weight rounded up."""
    counts: Counter[str] = Counter()
    for words, weight in zip(sentences, np.ceil(weights).astype(int).tolist(), strict=True):
        for word in words if weight else ():
            counts[word] += weight
    return counts


def learn_word_classes(word_counts: Counter[str], min_count: int) -> WordClasses:
    """Group the words with a count below `min_count` into classes; there are none if it is 1."""
    if min_count > 1:
        return WordClasses.from_tokens(word_counts, min_count)
    return WordClasses(sorted(word_counts), [])


def is_word_class(terminal: str) -> bool:
    """Return whether a terminal is the name of a word class, such as ``<a -ing>``."""
    return _CLASS_NAME_PATTERN.fullmatch(terminal) is not None


class TerminalVocabulary:
    """Maps a word to its terminal, or to its most specific class of positive probability.

    Word classes are ordinary terminals, so the text of a grammar determines this mapping.

    Parameters
    ----------
    grammar : Grammar
    probabilities : ndarray of shape (n_rules,)
    """

    def __init__(self, grammar: Grammar, probabilities: Array) -> None:
        self._indices = {word: index for index, word in enumerate(grammar.words)}
        class_names = list(filter(is_word_class, grammar.words))
        self._word_classes = WordClasses([], class_names)
        item_masses = np.bincount(grammar.items, probabilities.repeat(grammar.lengths))
        word_masses = item_masses[len(grammar.symbols) :]
        masses = {name: word_masses[self._indices[name]] for name in class_names}
        self._class_masses = {name: mass for name, mass in masses.items() if mass > 0}
        self._fallback_classes = sorted(self._class_masses, key=masses.__getitem__)[-1:]

    def get_word_indices(self, sentences: Iterable[list[str]]) -> dict[str, int]:
        """Map each word of `sentences` to an index into `Grammar.words`.

        A word that belongs to no class maps to the most probable class. If no class has positive
        probability, unknown words are omitted.
        """
        word_indices = {}
        for word in set(chain.from_iterable(sentences)):
            if word in self._indices:
                word_indices[word] = self._indices[word]
            elif self._class_masses:
                classes = self._word_classes.get_classes(word)
                candidates = [name for name in classes if name in self._class_masses]
                word_indices[word] = self._indices[(candidates or self._fallback_classes)[-1]]
        return word_indices
