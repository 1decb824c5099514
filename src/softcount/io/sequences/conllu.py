"""CoNLL-U, the format of the Universal Dependencies treebanks."""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from sys import intern

from softcount.io.sequences.corpus import Corpus
from softcount.io.source import Source

TAG_FIELD_INDICES = {"upos": 3, "xpos": 4}

_FIELD_COUNT = 10
_NON_WORD_ID = re.compile(r"[0-9]+[-.][0-9]+")  # A multiword range or an empty node.
_SENTENCE_ID = re.compile(r"#\s*sent_id\s*=\s*(.*\S)")
_FIRST_WORD = re.compile(r"1\t([^\t]+\t){2}[^\t\d]+\t([^\t]+\t){2}(\d+|_)\t[^\t\d]+(\t[^\t]+){2}")


class ConlluCorpus(Corpus):
    """A corpus that retains its CoNLL-U file, so that it can be written with new tags.

    Attributes
    ----------
    source : Source
        The content of the file, in memory.
    word_line_indices : sequence of int
        The zero-based line of each word, over all sentences.
    tag_field_index : int
        The field from which the tags were read.
    """

    source: Source
    word_line_indices: Sequence[int]
    tag_field_index: int

    def format_location(self, sequence_index: int, symbol_index: int) -> str:
        """Return the line of a word, for a message. Both indices are zero-based."""
        word_index = sum(map(len, self[:sequence_index])) + symbol_index
        return f"line {self.word_line_indices[word_index] + 1}"

    def format_lines(self, sentence_tags: list[list[str]]) -> Iterator[str]:
        """Yield the lines of the file, with only the tag field replaced by `sentence_tags`."""
        tags, next_line_index = chain.from_iterable(sentence_tags), 0
        with self.source.open_text() as lines:
            for line_index, tag in zip(self.word_line_indices, tags, strict=True):
                if line_index > next_line_index:
                    yield from islice(lines, line_index - next_line_index)
                fields = next(lines).split("\t", self.tag_field_index + 1)
                fields[self.tag_field_index] = tag
                next_line_index = line_index + 1
                yield "\t".join(fields)
            yield from lines


def is_conllu(lines: list[str]) -> bool:
    """Return whether the non-blank `lines` start with a CoNLL-U sentence, ignoring comments."""
    word_lines = (line for line in lines if line[0] != "#" and not _NON_WORD_ID.match(line))
    first_line = next(word_lines, "")
    has_id = any(map(_SENTENCE_ID.match, lines))
    return bool(_FIRST_WORD.fullmatch(first_line)) or (has_id and first_line.startswith("1"))


def read_conllu(source: Source, tagset: str) -> ConlluCorpus:
    """Read the words of each sentence, with the tags of `tagset` (``"upos"`` or ``"xpos"``)."""
    source = Source(source.name, source.read_bytes())  # The output may overwrite the file.
    tag_field_index = TAG_FIELD_INDICES[tagset]
    sentences, sentence_tags, names, word_line_indices = [], [], [], array("q")
    words: list[str] = []
    tags: list[str | None] = []
    name = ""
    for line_index, line in enumerate(chain(source.open_text(), "\n")):
        fields = line.strip().split("\t")
        if fields[0] == str(len(words) + 1) and len(fields) == _FIELD_COUNT and all(fields):
            words.append(intern(fields[1]))
            tags.append(None if (tag := fields[tag_field_index]) == "_" else intern(tag))
            word_line_indices.append(line_index)
        elif line.isspace():
            if words:
                sentences.append(words)
                sentence_tags.append(tags)
                names.append(name)
            words, tags, name = [], [], ""
        elif sentence_id := _SENTENCE_ID.match(line):
            name = sentence_id[1]
        elif not line.startswith("#") and (message := _describe_invalid_line(fields, len(words))):
            raise source.make_error(message, line=line_index + 1)

    identifiers = [name or str(number) for number, name in enumerate(names, start=1)]
    corpus = ConlluCorpus(
        sentences, format="conllu", tags=sentence_tags, names=identifiers if any(names) else None
    )
    corpus.source = source
    corpus.word_line_indices = word_line_indices
    corpus.tag_field_index = tag_field_index
    return corpus


def _describe_invalid_line(fields: list[str], word_count: int) -> str | None:
    """Return the error in a line that is not the sentence's next word, or None if it is valid."""
    if len(fields) != _FIELD_COUNT:
        return f"CoNLL-U has {_FIELD_COUNT} tab-separated fields, but this line has {len(fields)}."
    if not all(fields):
        return f"field {fields.index('') + 1} is empty. CoNLL-U uses _ for a missing value."
    if not _NON_WORD_ID.fullmatch(fields[0]):
        return (
            f"expected word {word_count + 1}, found {fields[0]!r}. "
            "Sentences must be separated by a blank line."
        )
    return None
