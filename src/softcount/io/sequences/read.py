"""Read files of symbol sequences."""

from softcount.core.validation import check_choice
from softcount.io.encoding import convert_to_utf8
from softcount.io.sequences.conllu import TAG_FIELD_INDICES, read_conllu
from softcount.io.sequences.corpus import Corpus
from softcount.io.sequences.detection import detect_sequence_format
from softcount.io.sequences.fasta import ALPHABETS, read_fasta
from softcount.io.sequences.tagged import read_tagged
from softcount.io.sequences.text import read_text
from softcount.io.source import SourceLike, open_source

_FORMATS = ("auto", "text", "tagged", "conllu", "fasta")


def read_sequences(
    source: SourceLike,
    *,
    format: str = "auto",
    characters: bool = False,
    tagset: str = "upos",
    alphabet: str = "auto",
    encoding: str | None = None,
) -> Corpus:
    """Read plain text, ``word/TAG`` text, CoNLL-U or FASTA, optionally compressed.

    Parameters
    ----------
    source : str, path-like or file object
        The input. ``"-"`` selects standard input.
    format : {"auto", "text", "tagged", "conllu", "fasta"}, default "auto"
        ``"auto"`` detects the format from the suffix, or otherwise from the content.
    characters : bool, default False
        For plain text, make each character a symbol. A run of whitespace is one symbol.
    tagset : {"upos", "xpos"}, default "upos"
        The CoNLL-U field that contains the tags.
    alphabet : {"auto", "nucleotide", "protein"}, default "auto"
        The alphabet of a FASTA file. Gaps and unknown residues are missing: any letter but A, C, G,
        T and U in nucleotides, and B, J, X and Z in proteins.
    encoding : str, optional
        A codec that `bytes.decode` accepts. By default it is detected.

    Returns
    -------
    Corpus
        A list of sequences, with the attributes ``tags``, ``names`` and ``format``.

    Raises
    ------
    DataError
        If the file contains no symbols, a line is malformed, or the format is not supported.
    """
    check_choice("format", format, _FORMATS)
    check_choice("tagset", tagset, tuple(TAG_FIELD_INDICES))
    check_choice("alphabet", alphabet, ALPHABETS)
    source = convert_to_utf8(open_source(source), encoding)

    match detect_sequence_format(source, characters) if format == "auto" else format:
        case "fasta":
            corpus = read_fasta(source, alphabet)
        case "conllu":
            corpus = read_conllu(source, tagset)
        case "tagged":
            corpus = read_tagged(source)
        case _:
            corpus = read_text(source, characters)
    if not any(map(len, corpus)):
        raise source.make_error("the file contains no sequences.")
    return corpus
