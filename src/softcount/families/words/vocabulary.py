"""The symbols that `Words` emits, and the structure of their Dirichlet-tree prior."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np

from softcount.core.types import Array
from softcount.data.word_classes import ANY_WORD, WordClasses

WordCounts: TypeAlias = Mapping[str, float]

# Chosen by cross-validation on 25,000 tagged words; accuracy is insensitive to each.
_RARE_COUNT_THRESHOLD = 5
_MIN_CLASS_SIZE = 5
_CLASS_PSEUDOCOUNT = 1.5
_UNLABELLED_PSEUDOCOUNT = 0.1


class Vocabulary:
    """A mapping from every string to a symbol: a word or a word class.

    Parameters
    ----------
    symbols : sequence of str
        The words, and then the classes, of which the first is `ANY_WORD`.

    Attributes
    ----------
    symbols : list of str
    n_words : int
    """

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = list(symbols)
        self.n_words = n_words = self.symbols.index(ANY_WORD)
        self._classes = WordClasses([], self.symbols[n_words:])
        self._codes = {symbol: code for code, symbol in enumerate(self.symbols)}
        # Lower case sorts last, so it takes precedence among the variants of a word.
        self._caseless_codes = {
            word.lower(): self._codes[word] for word in sorted(symbols[:n_words])
        }

    @classmethod
    def from_counts(
        cls,
        counts: WordCounts,
        labelled_counts: WordCounts,
        dictionary_words: Sequence[str],
        min_count: int,
    ) -> Self:
        """Learn the words and the classes of a corpus.

        Parameters
        ----------
        counts, labelled_counts : mapping of str to float
            Of all tokens, and of those with a label.
        dictionary_words : sequence of str
            These and the labelled words are always symbols, and are case-sensitive.
        min_count : int
            Any other word is a symbol if its case variants occur this often in total.

        Returns
        -------
        Vocabulary
        """
        words, caseless_counts = {*labelled_counts, *dictionary_words}, _merge_case_variants(counts)
        covered = {word.lower() for word in words}
        words.update(
            word
            for word, count in caseless_counts.items()
            if count >= min_count and word.lower() not in covered
        )
        classes = WordClasses.from_tokens(
            labelled_counts or caseless_counts,
            max(min_count, _RARE_COUNT_THRESHOLD),
            _MIN_CLASS_SIZE * min_count,
        ).classes
        return cls(sorted(words.difference(classes)) + classes)

    def __contains__(self, word: str) -> bool:
        return word in self._codes

    def get_code(self, word: str) -> int:
        """Return the symbol index of `word`, else of a case variant, else of its deepest class."""
        code = self._codes.get(word, self._caseless_codes.get(word.lower()))
        return self._codes[self._classes.get_symbol(word)] if code is None else code

    def count_symbols(self, counts: WordCounts) -> Array:
        """Return the sum of the `counts` of the strings that map to each symbol, as (V,)."""
        codes = np.fromiter(map(self.get_code, counts), np.intp, len(counts))
        return np.bincount(codes, list(counts.values()), len(self.symbols))

    def build_tree(
        self, counts: WordCounts, unlabelled_counts: WordCounts, pseudocount: float
    ) -> tuple[Array, Array, Array]:
        """Build the prior's tree.

        A frequent word is a child of the root, and a rare word a child of its class. Each class
        has a reserve node with a fixed fraction, from the Good-Turing estimate. The reserve
        contains the class's symbol and the words that occur only in `unlabelled_counts`, which
        therefore start with the distribution of an unknown word.

        Parameters
        ----------
        counts : mapping of str to float
            The counts that determine the structure.
        unlabelled_counts : mapping of str to float
        pseudocount : float
            Of each word in `counts`.

        Returns
        -------
        parents, pseudocounts, fixed_fractions : ndarray of shape (n_nodes,)
            The arguments of `DirichletTree`.
        """
        n_words, n_symbols = self.n_words, len(self.symbols)
        n_classes = n_symbols - n_words
        parents = np.zeros(n_symbols + 2 * n_classes, dtype=np.intp)
        pseudocounts, fractions = np.full(len(parents), float(pseudocount)), np.zeros(len(parents))
        symbol_counts = self.count_symbols(counts).tolist()
        unlabelled_symbol_counts = self.count_symbols(unlabelled_counts)
        token_counts, type_counts, unseen_counts = np.zeros((3, n_classes))

        def add_to_classes(word: str, count: float) -> int:
            """Count a rare word in each of its classes, and return the index of the deepest."""
            group = 0
            for name in self._classes.get_classes(word):
                group, parent = self._codes[name] - n_words, group
                parents[n_symbols + group] = parent
                token_counts[group] += count
                type_counts[group] += count > 0
            return group

        for word, count in counts.items():
            if self.get_code(word) >= n_words:
                unseen_counts[add_to_classes(word, count)] += count
        for code, word in enumerate(self.symbols[:n_words]):
            if (count := symbol_counts[code]) >= _RARE_COUNT_THRESHOLD:
                token_counts[0] += count
            elif count:
                parents[code] = add_to_classes(word, count)
                unseen_counts[parents[code]] += count * (count <= 1)
            else:
                parents[code] = n_classes + add_to_classes(word, 0.0)
                pseudocounts[code] = _UNLABELLED_PSEUDOCOUNT * (unlabelled_symbol_counts[code] or 1)
        classes, reserves = np.split(np.arange(n_symbols, len(parents)), 2)
        parent_type_counts = type_counts[parents[classes]]
        pseudocounts[classes] = _CLASS_PSEUDOCOUNT * (type_counts + 1) / (parent_type_counts + 1)
        parents[reserves] = range(n_classes)
        fractions[reserves] = (unseen_counts + 0.5) / (token_counts + 1)
        parents[n_words:n_symbols], fractions[n_words:n_symbols] = reserves - n_symbols, 0.5
        return parents, pseudocounts, fractions


def _merge_case_variants(counts: WordCounts) -> dict[str, float]:
    """The total count of each word's case variants, under the most frequent variant."""
    variants = {word.lower(): word for word in sorted(counts, key=lambda w: (counts[w], w))}
    totals: dict[str, float] = dict.fromkeys(variants.values(), 0.0)
    for word, count in counts.items():
        totals[variants[word.lower()]] += count
    return totals
