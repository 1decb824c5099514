"""Orthographic classes for rare and unknown words, by shape and suffix, learned from a corpus."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby, takewhile
from typing import Self

from softcount.data.state import State, get_list

ANY_WORD = "<any word>"
"""The root class, which contains every string."""

_MAX_SHAPE_LENGTH = 3
_MAX_SUFFIX_LENGTH = 4


@dataclass(frozen=True)
class WordClasses:
    """The words that are symbols themselves, and a tree of classes for every other string.

    The tree branches by first character type, by shape, and then by suffixes of increasing length:
    "Walking" is in `<any word>`, `<A ...>`, `<Aa ->`, `<Aa -g>`, `<Aa -ng>` and so on. A class
    exists if it contains enough rare words, so the suffixes suit the language of the corpus.

    Attributes
    ----------
    words : list of str
    classes : list of str
        Each follows its ancestors. The first is `ANY_WORD`.
    """

    words: list[str]
    classes: list[str]

    @classmethod
    def from_tokens(
        cls,
        tokens: Iterable[str] | Mapping[str, float],
        min_count: int = 2,
        min_class_size: int = 20,
    ) -> Self:
        """Learn the words and classes of a corpus.

        Parameters
        ----------
        tokens : iterable of str, or mapping of str to float
            The tokens, or their counts.
        min_count : int, default 2
            A word that occurs fewer times is rare.
        min_class_size : int, default 20
            The number of distinct rare words that a class needs.

        Returns
        -------
        WordClasses
        """
        counts = Counter(tokens)
        rare_words = sorted(word for word, count in counts.items() if count < min_count)
        sizes = Counter(name for word in rare_words for name in _get_class_hierarchy(word))
        classes = [name for name, size in sizes.items() if size >= min_class_size]
        return cls(sorted(counts.keys() - set(rare_words)), classes or [ANY_WORD])

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore the result of `to_state`, or raise `DataError` if a field is invalid."""
        return cls(get_list(state, "words", str), get_list(state, "classes", str))

    def to_state(self) -> dict[str, list[str]]:
        """Return the words and classes as JSON values."""
        return {"words": self.words, "classes": self.classes}

    @property
    def symbols(self) -> list[str]:
        """Every result of `get_symbol`: the words, then the classes."""
        return self.words + self.classes

    def get_symbol(self, word: str) -> str:
        """Return `word` itself or, if it is rare or unknown, its deepest class."""
        return word if word in self._word_set else self.get_classes(word)[-1]

    def get_classes(self, word: str) -> list[str]:
        """Return the classes that contain `word`, from the root down."""
        return list(takewhile(self._class_set.__contains__, _get_class_hierarchy(word)))

    @cached_property
    def _word_set(self) -> frozenset[str]:
        return frozenset(self.words)

    @cached_property
    def _class_set(self) -> frozenset[str]:
        return frozenset([ANY_WORD, *self.classes])


def get_shape(word: str) -> str:
    """Return the first runs of character types in `word`: "Aa" for "Walking", "9*9" for "1.5"."""
    return "".join(key for key, _ in groupby(map(_get_character_type, word)))[:_MAX_SHAPE_LENGTH]


def _get_class_hierarchy(word: str) -> list[str]:
    """Every class that could contain `word`. The names have a space, which tokens seldom do."""
    shape, lowered = get_shape(word), word.lower()
    lengths = range(min(_MAX_SUFFIX_LENGTH, len(lowered) - 1) + 1)
    suffix_classes = (f"<{shape} -{lowered[len(lowered) - length :]}>" for length in lengths)
    return [ANY_WORD, f"<{shape[:1]} ...>", *suffix_classes]


@cache
def _get_character_type(character: str) -> str:
    """A for an upper-case letter, a for any other letter or mark, 9 for a digit, and else *."""
    if character.isupper():
        return "A"
    return {"L": "a", "M": "a", "N": "9"}.get(unicodedata.category(character)[0], "*")
