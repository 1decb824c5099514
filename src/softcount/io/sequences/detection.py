"""Detect the format of a sequence file, and distinguish sequence files from tables."""

from collections import Counter

from softcount.io.encoding import convert_to_utf8
from softcount.io.formats import TABLE_FORMATS, TABLE_SUFFIXES
from softcount.io.sequences.conllu import is_conllu
from softcount.io.sequences.fasta import is_fasta
from softcount.io.sequences.tagged import is_tagged_text
from softcount.io.sequences.text import iter_token_lines
from softcount.io.sequences.unsupported import check_format_is_supported
from softcount.io.source import Source, SourceLike, open_source
from softcount.io.tables.cells import is_number
from softcount.io.tables.separator import SEPARATORS

_FORMAT_BY_SUFFIX = {
    ".conllu": "conllu",
    ".tagged": "tagged",
    **dict.fromkeys((".fasta", ".fa", ".fas", ".fna", ".faa", ".ffn"), "fasta"),
}
_HEAD_BYTES = 1 << 18
_HEAD_LINE_COUNT = 200
_MIN_CONSISTENT_ROW_FRACTION = 0.75


def sequence_format(source: SourceLike, *, encoding: str | None = None) -> str | None:
    """Detect whether a file is input for `read_sequences` or for `read_table`.

    Parameters
    ----------
    source : str, path-like or file object
        Standard input (``"-"``) can still be read afterwards. For any other pipe, pass the result
        of `open_source` to this function and then to the reader.
    encoding : str, optional
        A codec that `bytes.decode` accepts. By default it is detected.

    Returns
    -------
    {"text", "tagged", "conllu", "fasta"} or None
        The sequence format, or None for a table.

    Raises
    ------
    DataError
        If the file is neither a table nor text, or has a known format that is not supported.
    """
    source = open_source(source)
    if source.suffix in _FORMAT_BY_SUFFIX:
        return _FORMAT_BY_SUFFIX[source.suffix]
    if source.suffix in TABLE_SUFFIXES or source.detect_format() in TABLE_FORMATS:
        return None
    source = convert_to_utf8(source, encoding)
    lines = _read_head_lines(source)
    if format := _detect_structured_format(lines):
        return format
    check_format_is_supported(source, allow_tables=True)
    if _is_table(lines) and not is_tagged_text([line.split() for line in lines]):
        return None
    return _detect_token_format(source)


def detect_sequence_format(source: Source, characters: bool) -> str:
    """Detect the format of UTF-8 text that is known to contain sequences.

    With `characters`, text is never treated as tagged unless the suffix says so.
    """
    format = _FORMAT_BY_SUFFIX.get(source.suffix)
    if format := format or _detect_structured_format(_read_head_lines(source)):
        return format
    check_format_is_supported(source, allow_tables=False)
    return "text" if characters else _detect_token_format(source)


def _read_head_lines(source: Source) -> list[str]:
    """Return the first non-blank lines, stripped."""
    raw_lines = source.read_bytes(_HEAD_BYTES).splitlines()
    lines = (line.decode(errors="ignore").strip() for line in raw_lines)
    return list(filter(None, lines))[:_HEAD_LINE_COUNT]


def _detect_structured_format(lines: list[str]) -> str | None:
    if is_fasta(lines):
        return "fasta"
    return "conllu" if is_conllu(lines) else None


def _detect_token_format(source: Source) -> str:
    if b"/" in source.read_bytes() and is_tagged_text(
        [tokens for _, tokens in iter_token_lines(source)]
    ):
        return "tagged"
    return "text"


def _is_table(lines: list[str]) -> bool:
    """Return whether lines have one token each, a consistent separator count, or many numbers."""
    rows = lines[len(lines) // 2 :] if len(lines) > 4 else lines  # The first half may have titles.
    row_tokens = [row.split() for row in rows]
    token_counts = list(map(len, row_tokens))
    if all(token_count == 1 for token_count in token_counts):
        return True
    for separator in SEPARATORS:
        # In prose, a comma or a semicolon is followed by a space.
        if _are_consistent([row.count(separator) - row.count(separator + " ") for row in rows]):
            return True
    numbers = [token for tokens in row_tokens for token in tokens if is_number(token.rstrip(",;"))]
    is_numeric = len(numbers) >= sum(token_counts) / 3
    return is_numeric and (_are_consistent(token_counts) or not all(map(str.isdigit, numbers)))


def _are_consistent(counts: list[int]) -> bool:
    """Return whether most of `counts` are the same positive number."""
    modal_frequency = max(Counter(filter(None, counts)).values(), default=0)
    return modal_frequency >= _MIN_CONSISTENT_ROW_FRACTION * len(counts)
