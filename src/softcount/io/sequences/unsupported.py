"""Recognize the text formats that have no reader, so that they are not read as prose."""

import re
from typing import NamedTuple

from softcount.core.errors import Option
from softcount.io.source import Source


class _Format(NamedTuple):
    name: str
    pattern: bytes  # Matches the start of a file.
    advice: str
    is_tabular: bool = False


_TO_FASTA = "Convert it to FASTA"
_TO_TAGGED = "Convert it to CoNLL-U or to word/TAG text"
_TO_TEXT = "Extract its text"
# A token and its annotations on each line, of which the last is a chunk or part-of-speech tag.
_CHUNK_LINE = rb"(?:\S+[ \t]+){1,9}(?:O|[BIESLU]-\S+)[ \t]*\n"
_TAG_LINE = rb"\S+[ \t]+(?:[A-Z][A-Z$+-]+|[^\w\s]+)[ \t]*\n"
_FORMATS = (
    _Format("FASTQ", rb"@.*\n(?:[A-Zacgtn.*-]+\n)+\+.*\n[!-~]+$", _TO_FASTA),
    _Format("GenBank", rb"LOCUS +\S+ +\d+ (?:bp|aa)\b", _TO_FASTA),
    _Format("EMBL or UniProt", rb"ID {3}\S.* \d+ (?:BP|AA)\.", _TO_FASTA),
    _Format("Stockholm", rb"# STOCKHOLM \d", _TO_FASTA),
    _Format("Clustal", rb"CLUSTAL.* alignment", _TO_FASTA),
    _Format("NEXUS", rb"#NEXUS\b", _TO_FASTA),
    _Format("PHYLIP", rb"\d+ +\d+ *\n\S+ +[A-Z?-]{10}", _TO_FASTA),
    _Format("SAM", rb"@(?:HD\tVN|SQ\tSN):", _TO_FASTA, is_tabular=True),
    _Format("VCF", rb"##fileformat=VCF", _TO_FASTA, is_tabular=True),
    _Format("GFF", rb"##gff-version", _TO_FASTA, is_tabular=True),
    _Format("CoNLL-2003", rb"-DOCSTART-", _TO_TAGGED),
    _Format(
        "CoNLL-2003 (one token on each line)",
        rb"(?=(?s:.*)[ \t][BI]-[A-Za-z]+$)(?:%b\n*){3,}+.*\n?\Z" % _CHUNK_LINE,
        _TO_TAGGED,
    ),
    _Format(
        "CoNLL (one token on each line)",
        rb"(?:(?:%b)++\n+){2,}+(?:%b)*+.*\n?\Z" % (_TAG_LINE, _TAG_LINE),
        _TO_TAGGED,
        is_tabular=True,
    ),
    _Format("XML or HTML", rb"(?i:<\?xml |<!doctype html|<html[ >])", _TO_TEXT, is_tabular=True),
    _Format("PDF", rb"%PDF-\d", _TO_TEXT),
    _Format("RTF", rb"\{\\rtf\d", _TO_TEXT),
)
_HEAD_BYTES = 1 << 20  # The first record of a FASTQ file can be a long read.


def check_format_is_supported(source: Source, *, allow_tables: bool) -> None:
    """Raise `DataError` if UTF-8 text has a known format that no reader supports.

    With `allow_tables`, the formats that could be tables are left to the table reader.
    """
    head = b"\n".join(source.read_bytes(_HEAD_BYTES).lstrip().splitlines()) + b"\n"
    for name, pattern, advice, is_tabular in _FORMATS:
        if not (allow_tables and is_tabular) and re.match(pattern, head, re.MULTILINE):
            raise source.make_error(
                f"this is {name}, which is not a supported format. {advice}, or set ",
                Option("format", "text"),
                " to read it as plain text.",
            )
