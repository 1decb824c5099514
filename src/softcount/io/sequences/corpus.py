"""The sequences of a file, with their tags and locations."""

from collections.abc import Iterable, Mapping
from typing import Any


class Corpus(list[Any]):
    """A list of sequences with their tags, their names and the format of their file.

    Parameters
    ----------
    sequences : iterable
        Each is a list of str tokens, a `Tree` or, for FASTA, a `pandas.Categorical` with NaN for
        an unknown residue.
    format, tags, names, line_numbers
        See the attributes.

    Attributes
    ----------
    format : {"text", "tagged", "conllu", "fasta", "trees", "brackets"}
        The format of the file.
    tags : list of list of (str or None), or None
        The tag of each token, with None for an untagged token. None if no token is tagged.
    names : list of str, or None
        The identifier of each record or sentence, if the file has identifiers.
    line_numbers : list of int, or None
        The one-based line on which each sequence starts, for text and trees.
    """

    def __init__(
        self,
        sequences: Iterable[Any] = (),
        *,
        format: str = "text",
        tags: list[list[str | None]] | None = None,
        names: list[str] | None = None,
        line_numbers: list[int] | None = None,
    ) -> None:
        super().__init__(sequences)
        self.format = format
        self.tags = tags if tags and any(map(any, tags)) else None
        self.names = names
        self.line_numbers = line_numbers

    @staticmethod
    def from_corpora(corpora: Mapping[str, "Corpus"]) -> "Corpus":
        """Concatenate the corpora of several files.

        Parameters
        ----------
        corpora : mapping of str to Corpus
            The corpus of each file, by file name.

        Returns
        -------
        Corpus
            Its `names` have the form ``file:sequence``, and its `format` is the first file's.
        """
        names, tags = [], []
        for file_name, corpus in corpora.items():
            identifiers = corpus.names or corpus.line_numbers or range(1, len(corpus) + 1)
            names += [f"{file_name}:{identifier}" for identifier in identifiers]
            tags += corpus.tags or [[None] * len(sequence) for sequence in corpus]
        sequences = (sequence for corpus in corpora.values() for sequence in corpus)
        return Corpus(sequences, format=next(iter(corpora.values())).format, tags=tags, names=names)

    def format_location(self, sequence_index: int, symbol_index: int) -> str:
        """Describe the location of a symbol in the file, for a message.

        Parameters
        ----------
        sequence_index, symbol_index : int
            Zero-based indices.

        Returns
        -------
        str
            The location with one-based numbers, such as ``"line 3, symbol 2"``.
        """
        if self.line_numbers:
            return f"line {self.line_numbers[sequence_index]}, symbol {symbol_index + 1}"
        name = repr(self.names[sequence_index]) if self.names else sequence_index + 1
        return f"sequence {name}, symbol {symbol_index + 1}"
