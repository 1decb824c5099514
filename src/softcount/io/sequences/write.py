"""Write a corpus with new labels."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.io.formats import TABLE_SUFFIXES, get_suffix
from softcount.io.output import Destination, write_text
from softcount.io.sequences.conllu import ConlluCorpus
from softcount.io.sequences.corpus import Corpus
from softcount.io.sequences.segments import segments
from softcount.io.sequences.tagged import NO_TAG, format_tagged_lines
from softcount.io.tables.write import write_table


def write_tagged(corpus: Corpus, labels: Sequence[Any], destination: Destination = None) -> None:
    """Write a corpus with new labels.

    For CoNLL-U, only the field from which the tags were read changes. Text is written as
    ``word/TAG``. FASTA cannot store labels, so the table from `segments` is written instead. If
    `destination` names a table, such as ``out.csv``, `write_table` writes a row for each word.

    Parameters
    ----------
    corpus : Corpus
        The result of `read_sequences`.
    labels : sequence of array-like
        One label for each symbol of each sequence. None is written as ``_``.
    destination : str or path-like, optional
        A file is replaced atomically. None and ``"-"`` select standard output.

    Raises
    ------
    DataError
        If the lengths of `labels` do not match those of `corpus`.
    """
    if len(labels) != len(corpus):
        raise DataError(f"labels has {len(labels)} sequences, but corpus has {len(corpus)}.")
    for index, (sequence, sequence_labels) in enumerate(zip(corpus, labels, strict=True)):
        if len(sequence_labels) != len(sequence):
            raise DataError(
                f"Sequence {index} has {len(sequence)} symbols but {len(sequence_labels)} labels."
            )
    if corpus.format == "fasta":
        write_table(segments(labels, corpus.names), destination)
    elif get_suffix(destination) in TABLE_SUFFIXES:
        write_table(_make_word_table(corpus, labels), destination)
    elif isinstance(corpus, ConlluCorpus):
        write_text(corpus.format_lines(_format_tags(labels, r"\s")), destination)
    else:
        write_text(format_tagged_lines(corpus, _format_tags(labels, r"[\s/]")), destination)


def _make_word_table(corpus: Corpus, labels: Sequence[Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "sequence": np.repeat(np.arange(len(corpus)), list(map(len, corpus))),
            "word": list(chain.from_iterable(corpus)),
            "tag": list(chain.from_iterable(labels)),
        }
    )


def _format_tags(labels: Sequence[Any], reserved_pattern: str) -> list[list[str]]:
    """Convert labels to text, replacing each match of `reserved_pattern` with an underscore."""
    rows = [row.tolist() if isinstance(row, np.ndarray | pd.Series) else row for row in labels]
    tag_by_label = {
        label: re.sub(reserved_pattern, "_", str(label))
        for label in set().union(*rows)
        if pd.notna(label)
    }
    return [[tag_by_label.get(label) or NO_TAG for label in row] for row in rows]
