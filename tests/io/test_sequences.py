import io
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softcount as sc
from softcount.core.errors import DataError
from softcount.io.sequences.corpus import Corpus
from softcount.io.sequences.detection import sequence_format
from softcount.io.sequences.read import read_sequences
from softcount.io.sequences.segments import segments
from softcount.io.sequences.write import write_tagged
from softcount.io.tables.read import read_table


def make_conllu_line(number, form, upos="_", xpos="_"):
    return f"{number}\t{form}\t_\t{upos}\t{xpos}\t_\t_\t_\t_\t_\r\n"


CONLLU = (
    "# sent_id = first\r\n"
    + make_conllu_line("1-2", "don't")
    + make_conllu_line(1, "do", "AUX", "VBP")
    + make_conllu_line(2, "n't", "PART", "RB")
    + make_conllu_line("2.1", "go", "VERB")
    + "\r\n"
    + make_conllu_line(1, "# 1")
)


def read_content(content, **options):
    content = content.encode() if isinstance(content, str) else content
    return read_sequences(io.BytesIO(content), **options)


def format_records(corpus):
    return ["".join("?" if pd.isna(letter) else letter for letter in record) for record in corpus]


def test_read_sequences_splits_plain_text():
    corpus = read_content("an  in\r\n\r\ncafé\n".encode("cp1252"))
    assert corpus == [["an", "in"], ["café"]]
    assert (corpus.format, corpus.tags, corpus.names) == ("text", None, None)


def test_read_sequences_splits_characters():
    assert read_content("a/B  c\n", characters=True) == [["a", "/", "B", " ", "c"]]


@pytest.mark.parametrize(
    "text",
    [
        "and/or",
        "he/she and/or they",
        "see https://example.org/A on 1/2/2024",
        "TCP/IP I/O",
        "> quoted mail\nand an answer",
    ],
)
def test_read_sequences_detects_prose_as_plain_text(text):
    corpus = read_content(text)
    assert corpus.format == "text"
    assert corpus == [line.split() for line in text.splitlines()]


def test_read_tagged_splits_at_last_slash():
    corpus = read_content("1/2/NUM //SYM cup/_\nmilk/NOUN and/or tea\n")
    assert corpus == [["1/2", "/", "cup"], ["milk", "and/or", "tea"]]
    assert corpus.tags == [["NUM", "SYM", None], ["NOUN", None, None]]


def test_read_tagged_accepts_lower_case_tags():
    assert read_content("the/at jury/nn said/vbd\n").tags == [["at", "nn", "vbd"]]


def test_read_sequences_detects_single_tagged_line():
    corpus = read_content("a dog\n" * 500 + "a/DET cat/NOUN\n")
    assert (corpus.tags[0], corpus.tags[-1]) == ([None, None], ["DET", "NOUN"])


def test_read_conllu_returns_words_tags_and_names():
    corpus = read_content(CONLLU)
    assert corpus == [["do", "n't"], ["# 1"]]
    assert corpus.tags == [["AUX", "PART"], [None]]
    assert corpus.names == ["first", "2"]
    assert read_content(CONLLU, tagset="xpos").tags == [["VBP", "RB"], [None]]


def test_conllu_round_trip_is_byte_identical(real_data, tmp_path):
    path = real_data / "corpora/ud_english_ewt/en_ewt-ud-dev.conllu"
    corpus = read_sequences(path)
    assert (len(corpus), sum(map(len, corpus))) == (2001, 25147)
    write_tagged(corpus, corpus.tags, tmp_path / "out.conllu")
    assert (tmp_path / "out.conllu").read_bytes() == path.read_bytes()

    write_tagged(Corpus(corpus), corpus.tags, tmp_path / "out.txt")
    assert read_sequences(tmp_path / "out.txt").tags == corpus.tags


def test_read_fasta_counts_lambda_phage_bases(examples):
    (genome,) = read_sequences(examples / "NC_001416.fasta")
    assert genome.value_counts().to_dict() == {"A": 12334, "C": 11362, "G": 12820, "T": 11986}


def test_read_fasta_masks_ambiguous_nucleotides():
    corpus = read_content(";note\n>one first\r\nacgN\r\nRT-a\r\n\r\n>empty\n>\nGG\n")
    assert format_records(corpus) == ["ACG??T?A", "", "GG"]
    assert corpus.names == ["one", "empty", "3"]
    assert corpus[2].categories.tolist() == ["A", "C", "G", "T"]


def test_read_fasta_keeps_all_protein_letters():
    assert format_records(read_content(">p\nMNRle*\n>q\nACGN\n")) == ["MNRLE*", "ACGN"]
    assert format_records(read_content(">q\nACGN\n", alphabet="protein")) == ["ACGN"]


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        ("\n \n", "auto", "no sequences"),
        (CONLLU + "2\tword\n", "auto", "line 8: .* has 2"),
        (CONLLU + make_conllu_line(1, "again"), "auto", "line 8: expected word 2"),
        (CONLLU + make_conllu_line(2, ""), "auto", "line 8: field 2 is empty"),
        ("a/DET cat/NOUN\n\na/DET /NOUN\n", "auto", "line 3: '/NOUN'"),
        (">a1\nACGT\nAC1T\n", "auto", "line 3: '1'"),
        ("\nACGT\n", "fasta", "line 2: .*'>name'"),
    ],
)
def test_read_sequences_reports_malformed_line(tmp_path, text, format, message):
    (tmp_path / "bad.txt").write_bytes(text.encode())
    with pytest.raises(DataError, match=rf"bad\.txt.*{message}"):
        read_sequences(tmp_path / "bad.txt", format=format)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "some words\n", None),
        ("a.FA", "", "fasta"),
        ("a.txt", ">x\nACGT\n", "fasta"),
        ("a", CONLLU, "conllu"),
        ("a.txt", "a/DET cat/NOUN\n", "tagged"),
        ("a.txt", "Well, a cat\nYes, a dog\n", "text"),
        ("a.txt", "1 2 3\n2 1\n3 3 1 2\n", "text"),
        ("a.txt", "x y\n1.5 2\n3 4\n", None),
        ("a.txt", "city;state\nNew York;NY\n", None),
        ("a.txt", "speed\tunit\n3\tkm/h\n", None),
        ("a.txt", "H\nT\nH\n", None),
    ],
)
def test_sequence_format_uses_suffix_and_content(tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(text.encode())
    assert sequence_format(tmp_path / name) == expected


def test_sequence_format_does_not_consume_stdin(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,y\n1,2\n")))
    assert sequence_format("-") is None
    assert read_table("-").to_dict("list") == {"x": [1], "y": [2]}


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("a and/or\nb\n", [np.array([0, 1]), [None]], "a/0 and/or/1\nb/_\n"),
        ("a/DET\n", [["sit down/up"]], "a/sit_down_up\n"),
        (CONLLU, [["X", "PART"], [None]], CONLLU.replace("AUX", "X")),
        (">g\nACG\n", [[0, 0, 1]], "sequence,start,end,state\ng,0,2,0\ng,2,3,1\n"),
    ],
)
def test_write_tagged_matches_input_format(capsys, text, labels, expected):
    write_tagged(read_content(text), labels)
    assert capsys.readouterr().out == expected


def test_write_tagged_rejects_length_mismatch():
    with pytest.raises(DataError, match="2 symbols but 1 labels"):
        write_tagged(read_content("a b"), [[0]])


def test_segments_lists_runs():
    table = segments([np.array([1, 1, 0, 1]), [], [1]], ["a", "b", "c"])
    expected = [["a", 0, 2, 1], ["a", 2, 3, 0], ["a", 3, 4, 1], ["c", 0, 1, 1]]
    assert table.to_numpy().tolist() == expected
    assert table["state"].dtype.kind == "i"
    assert segments([["x", "x"]]).to_numpy().tolist() == [[0, 0, 2, "x"]]
    assert segments([4, 4, 2]).to_numpy().tolist() == [[0, 0, 2, 4], [0, 2, 3, 2]]
    assert segments([]).shape == (0, 4)


FRAGMENTS = [
    *"\n\n\r\t >;#/_1aNé",
    "ACGT",
    "a/DET",
    "# sent_id = 1",
    make_conllu_line(1, "a"),
    make_conllu_line(2, "b", "X"),
]


@pytest.mark.parametrize("format", ["auto", "text", "tagged", "conllu", "fasta"])
@given(st.binary() | st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join).map(str.encode))
def test_read_sequences_returns_corpus_or_raises_data_error(format, content):
    try:
        sequence_format(io.BytesIO(content))
        corpus = read_content(content, format=format)
    except DataError:
        return
    assert corpus.tags is None or list(map(len, corpus.tags)) == list(map(len, corpus))


def test_segments_are_written_as_bed(tmp_path):
    sc.write_table(sc.segments([[0, 0, 1]], ["chr1"]), tmp_path / "regions.bed")
    assert (tmp_path / "regions.bed").read_text() == "chr1\t0\t2\t0\nchr1\t2\t3\t1\n"


def test_one_untokenized_sequence_is_rejected_with_advice():
    with pytest.raises(sc.DataError, match="seem to be entire sequences"):
        sc.HMM(2).fit(["ACGT" * 20])
