"""``word/TAG`` text, with one sentence on each line."""

import re
from collections.abc import Iterator

from softcount.io.sequences.corpus import Corpus
from softcount.io.sequences.text import iter_token_lines
from softcount.io.source import Source

NO_TAG = "_"

_TAGGED_TOKEN = re.compile(r"(.+)/([^/]+)")
# Any tag, unless the token is a date, a fraction or a URL.
_LOOSE_TAGGED_TOKEN = re.compile(r"(?![\d/.,-]+$|\w+://|www\.).+/[^/]+")
# An upper-case tag in a token that also has a lower-case letter, which excludes TCP/IP.
_STRICT_TAGGED_TOKEN = re.compile(r"(?!\w+://|www\.)(?=.*[^\W\dA-Z_]).+/(?:[A-Z][A-Z0-9$:-]*|_)")
_STRICT_FRACTION_THRESHOLD = 0.1
_LOOSE_FRACTION_THRESHOLD = 0.75


def is_tagged_text(sentences: list[list[str]]) -> bool:
    """Distinguish fully or partly tagged `sentences` from plain text that contains slashes."""
    token_count = sum(map(len, sentences))
    candidates = [token for sentence in sentences for token in sentence if "/" in token]
    return (
        _count_matches(_STRICT_TAGGED_TOKEN, candidates) > _STRICT_FRACTION_THRESHOLD * token_count
        or _count_matches(_LOOSE_TAGGED_TOKEN, candidates)
        > max(2, _LOOSE_FRACTION_THRESHOLD * token_count)
        or any(
            all(map(_TAGGED_TOKEN.fullmatch, sentence))
            and _count_matches(_STRICT_TAGGED_TOKEN, sentence) > 1
            for sentence in sentences
        )
    )


def read_tagged(source: Source) -> Corpus:
    """Read each line of UTF-8 text as ``word/TAG`` tokens, splitting each at its last slash."""
    lines = [
        (line_number, tokens, [_TAGGED_TOKEN.fullmatch(token) for token in tokens])
        for line_number, tokens in iter_token_lines(source)
    ]
    # In a partly tagged line, "and/or" and "1/2" are words. There, a tag must be in upper case or
    # occur in a fully tagged line, unless the file has no such tags.
    known_tags = {NO_TAG}
    for _, _, matches in lines:
        is_fully_tagged = len(matches) > 1 and all(matches)
        known_tags.update(
            match[2] for match in matches if match and (is_fully_tagged or match[2].isupper())
        )
    accepts_any_tag = known_tags == {NO_TAG}

    sentences, sentence_tags = [], []
    for line_number, tokens, matches in lines:
        words: list[str] = []
        tags: list[str | None] = []
        for token, match in zip(tokens, matches, strict=True):
            if match and (accepts_any_tag or match[2] in known_tags or all(matches)):
                words.append(match[1])
                tags.append(None if match[2] == NO_TAG else match[2])
            elif token.startswith("/") and token[1:] in known_tags:
                raise source.make_error(f"{token!r} is a tag without a word.", line=line_number)
            else:
                words.append(token)
                tags.append(None)
        sentences.append(words)
        sentence_tags.append(tags)
    line_numbers = [line_number for line_number, _, _ in lines]
    return Corpus(sentences, format="tagged", tags=sentence_tags, line_numbers=line_numbers)


def format_tagged_lines(
    sentences: list[list[str]], sentence_tags: list[list[str]]
) -> Iterator[str]:
    """Yield a ``word/TAG`` line for each sentence. A space symbol is written as U+2423."""
    for words, tags in zip(sentences, sentence_tags, strict=True):
        pairs = zip(words, tags, strict=True)
        yield " ".join(f"{word}/{tag}".replace(" ", "\N{OPEN BOX}") for word, tag in pairs) + "\n"


def _count_matches(pattern: re.Pattern[str], tokens: list[str]) -> int:
    return sum(1 for token in tokens if pattern.fullmatch(token))
