"""FASTA files of nucleotides or amino acids."""

import re
import string
from collections.abc import Iterator

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.io.sequences.corpus import Corpus
from softcount.io.source import Source

ALPHABETS = ("auto", "nucleotide", "protein")

_BASES = b"ACGTU"
_AMBIGUITY_CODES = b"NRYSWKMBDHVX"
_INDEL_SYMBOLS = b"-.?~"
_RESIDUES = string.ascii_uppercase.encode() + b"*"
_KNOWN_RESIDUES = _RESIDUES.translate(None, b"BJXZ")
_WHITESPACE = string.whitespace.encode()
_UPPER_CASE_TABLE = bytes(range(256)).upper()
_COMMENT = re.compile(rb"^;.*", re.MULTILINE)
_MISSING_CODE = 0xFF  # -1 as int8, the code of a missing category in pandas.
# In a typical protein, 40% of the letters are ambiguity codes and 35% occur only in proteins.
_MAX_AMBIGUOUS_FRACTION = 0.25
_MAX_OUTLIER_FRACTION = 0.1
_MAX_OUTLIER_COUNT = 2  # Allowed in a nucleotide record of any length.
_MIN_CONCLUSIVE_COUNT = 30


def is_fasta(lines: list[str]) -> bool:
    """Return whether the non-blank `lines` start with a FASTA record, ignoring comments."""
    header, *other_lines = [line for line in lines if not line.startswith(";")] or [""]
    # Quoted e-mail also starts with ">", but continues with words.
    letters = next((line for line in other_lines if not line.startswith(">")), "")
    return header.startswith(">") and bool(letters) and (" " not in letters or letters.isupper())


def read_fasta(source: Source, alphabet: str) -> Corpus:
    """Read each record as a `pandas.Categorical`. All records have the same categories."""
    names, sequences = [], []
    for name, body in _iter_records(source):
        names.append(name)
        sequences.append(body.translate(_UPPER_CASE_TABLE, _WHITESPACE))

    # A genome has few other letters, so checking only these is fast.
    other_letters = [
        sequence.translate(None, _BASES + b"N" + _INDEL_SYMBOLS) for sequence in sequences
    ]
    all_other_letters = b"".join(other_letters)
    if invalid := all_other_letters.translate(None, _RESIDUES):
        raise _make_invalid_letter_error(source, invalid[:1])
    if alphabet == "auto":
        alphabet = _detect_alphabet(all_other_letters, sequences)
    if alphabet == "nucleotide":
        for name, sequence, letters in zip(names, sequences, other_letters, strict=True):
            if letters and _is_protein_record(letters, sequence):
                raise source.make_error(
                    f"record {name!r} is a protein, not a nucleotide sequence. Remove it, or set ",
                    Option("alphabet", "protein"),
                    ".",
                )
    records = _encode_sequences(sequences, alphabet)
    return Corpus(records, format="fasta", names=names)


def _iter_records(source: Source) -> Iterator[tuple[str, bytes]]:
    """Yield the identifier and the sequence lines of each record."""
    content = source.read_bytes()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b";" in content:
        content = _COMMENT.sub(b"", content)
    start = len(content) - len(content.lstrip())
    if start == len(content):
        return
    if not content.startswith(b">", start):
        line = content.count(b"\n", 0, start) + 1
        raise source.make_error(
            "a FASTA record must start with a header such as '>name'.", line=line
        )
    for number, record in enumerate(content[start:].split(b"\n>"), start=1):
        header, _, body = record.removeprefix(b">").partition(b"\n")
        words = header.decode().split()
        yield (words[0] if words else str(number)), body


def _count_residues(sequence: bytes) -> int:
    return len(sequence) - sum(sequence.count(code) for code in _INDEL_SYMBOLS if code in sequence)


def _detect_alphabet(other_letters: bytes, sequences: list[bytes]) -> str:
    """Choose nucleotides if `other_letters` are rare, or if many are all ambiguity codes."""
    count, total_count = len(other_letters), sum(map(_count_residues, sequences))
    if other_letters.translate(None, _AMBIGUITY_CODES):
        is_nucleotide = count <= _MAX_OUTLIER_FRACTION * total_count
    else:
        is_rare = count <= _MAX_AMBIGUOUS_FRACTION * total_count
        is_nucleotide = is_rare or len(other_letters.replace(b"X", b"")) >= _MIN_CONCLUSIVE_COUNT
    return "nucleotide" if is_nucleotide else "protein"


def _is_protein_record(other_letters: bytes, sequence: bytes) -> bool:
    """Return whether too many of the `other_letters` of `sequence` occur only in proteins."""
    count = len(other_letters.translate(None, _AMBIGUITY_CODES))
    return count > _MAX_OUTLIER_COUNT and count > _MAX_OUTLIER_FRACTION * _count_residues(sequence)


def _encode_sequences(sequences: list[bytes], alphabet: str) -> Iterator[pd.Categorical]:
    """Yield each sequence, with the known residues that occur as categories."""
    letters = _BASES if alphabet == "nucleotide" else _KNOWN_RESIDUES
    categories = sorted(
        letter for letter in letters if any(letter in sequence for sequence in sequences)
    )
    codes_by_letter = {letter: code for code, letter in enumerate(categories)}
    if alphabet == "nucleotide" and bytes(categories[-2:]) == b"TU":  # DNA and RNA are mixed.
        codes_by_letter[categories.pop()] -= 1
    code_table = bytes(codes_by_letter.get(byte, _MISSING_CODE) for byte in range(256))
    dtype = pd.CategoricalDtype([chr(letter) for letter in categories])
    for sequence in sequences:
        codes = np.frombuffer(bytearray(sequence).translate(code_table), np.int8)
        yield pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def _make_invalid_letter_error(source: Source, letter: bytes) -> DataError:
    line_number, line = next(
        (line_number, line)
        for line_number, line in enumerate(source.read_bytes().splitlines(), start=1)
        if letter in line.upper() and not line.startswith((b">", b";"))
    )
    character = line[line.upper().index(letter) :].decode(errors="replace")[0]
    return source.make_error(f"{character!r} is not valid in a FASTA sequence.", line=line_number)
