"""Plain text, with one sequence on each line."""

from collections.abc import Iterator

from softcount.io.sequences.corpus import Corpus
from softcount.io.source import Source


def iter_token_lines(source: Source) -> Iterator[tuple[int, list[str]]]:
    """Yield the one-based number and the whitespace-separated tokens of each non-blank line."""
    for line_number, line in enumerate(source.read_bytes().splitlines(), start=1):
        if tokens := line.decode().split():
            yield line_number, tokens


def read_text(source: Source, characters: bool) -> Corpus:
    """Read each line of UTF-8 text as a sequence of words, or of characters if `characters`."""
    lines = dict(iter_token_lines(source))
    sequences = (list(" ".join(tokens)) if characters else tokens for tokens in lines.values())
    return Corpus(sequences, format="text", line_numbers=list(lines))
