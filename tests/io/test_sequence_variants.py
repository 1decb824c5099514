"""FASTA alphabets, text between trees, and the formats that have no reader."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softcount as sc

PROTEIN = "MKVLFEQPILSDEARWYHKLLEPF"
TREES = ["(S (NP (NN rain)) (VP (VBZ falls)))", "(S (NP (# #) (CD 5))\n (: ;)\n (VP *))"]
TEXT_LINES = [
    "",
    "# checked (by hand)",
    "*x* (C) 1995 *x*",
    "% 1) first",
    "Sentence 2 (short)",
    "<s>",
]


def read_records(*records, **options):
    text = "".join(f">r{index}\n{record}\n" for index, record in enumerate(records))
    corpus = sc.read_sequences(io.StringIO(text), format="fasta", **options)
    return ["".join(x if isinstance(x, str) else "?" for x in record) for record in corpus]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (["ACGT" * 9 + "NN", "ACIG"], ["ACGT" * 9 + "??", "AC?G"]),
        (["ACGT", "ACGU"], ["ACGT", "ACGT"]),
        (["ACGU"], ["ACGU"]),
        (["ARYK" * 10], ["A???" * 10]),
        ([PROTEIN + "XBZJNU*"], [PROTEIN + "????NU*"]),
        ([PROTEIN + "-" * 500], [PROTEIN + "?" * 500]),
    ],
)
def test_fasta_alphabet_determines_missing_residues(records, expected):
    assert read_records(*records) == expected


def test_fasta_rejects_protein_among_nucleotides():
    with pytest.raises(sc.DataError, match=r"record 'r1' is a protein.*alphabet='protein'"):
        read_records("ACGT" * 500, PROTEIN)


@given(seed=st.integers(0, 99), width=st.integers(1, 80), unknown=st.sampled_from("NRXIEZ*-"))
def test_fasta_round_trip_with_one_unknown_residue(seed, width, unknown):
    bases = "".join(np.random.default_rng(seed).choice(list("ACGT"), 60))
    text = bases[:seed] + unknown + bases[seed:]
    lines = "\n".join(text[start : start + width] for start in range(0, len(text), width))
    assert read_records(lines.lower()) == [text.replace(unknown, "?")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("FASTQ", "@read1\nACGT\n+\nII#I\n@read2\nACGA\n+\nIIII\n"),
        ("FASTQ", "@read1 x\r\nACGT\r\n+read1\r\nII#I"),
        ("GenBank", "LOCUS       NC_001416    48502 bp    DNA\nDEFINITION  Phage lambda\n"),
        ("CoNLL-2003", "-DOCSTART- -X- -X- O\n\nEU NNP B-NP B-ORG\n"),
        ("CoNLL-2003", "EU\tB-ORG\nrejects\tO\n\nPeter\tB-PER\n.\tO\n"),
        ("CoNLL", "The DT\ncat NN\n. .\n\nIt PRP\nsat VBD\n\nYes UH\n"),
    ],
)
def test_unsupported_format_is_named(name, text):
    with pytest.raises(sc.DataError, match=f"this is {name}.* not a supported format"):
        sc.read_sequences(io.StringIO(text))
    assert sc.read_sequences(io.StringIO(text), format="text")


@pytest.mark.parametrize(
    "text", ["@ann hello there\nyes\n+1 to that\nok\n", "A O\nB O\nO O\nA O\n"]
)
def test_similar_text_is_read(text):
    assert len(sc.read_sequences(io.StringIO(text))) == 4


@given(
    separators=st.lists(st.lists(st.sampled_from(TEXT_LINES), max_size=3), min_size=2, max_size=2),
    prefix=st.sampled_from(["", "  ", "wsj_0001.1\t"]),
    suffix=st.sampled_from(["", " # (sic)"]),
)
def test_read_trees_skips_text_between_trees(separators, prefix, suffix):
    blocks = [
        [*lines, prefix + tree + suffix] for lines, tree in zip(separators, TREES, strict=True)
    ]
    trees = sc.read_trees(io.StringIO("\n".join(blocks[0] + blocks[1])))
    assert trees == [sc.Tree(tree) for tree in TREES]
    assert trees.line_numbers == [len(blocks[0]), len(blocks[0] + blocks[1])]


def test_read_trees_reports_tree_that_closes_early():
    with pytest.raises(sc.DataError, match="line 2"):
        sc.read_trees(io.StringIO("(S (NP rain))\nfalls)\n"))


def test_read_trees_concatenates_files(tmp_path):
    paths = [tmp_path / "a.mrg", tmp_path / "b.mrg"]
    for path, tree in zip(paths, TREES, strict=True):
        path.write_text(tree)
    assert sc.read_trees(paths) == sc.read_trees(tmp_path / "*.mrg") == list(map(sc.Tree, TREES))
