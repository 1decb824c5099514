"""Tables as people and spreadsheets write them give the clean table, from every reader."""

import bz2
import contextlib
import gzip
import io
import lzma
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import softcount as sc
from softcount.io.matrices import read_array
from softcount.io.source import Source
from softcount.io.tables.options import TableOptions
from softcount.io.tables.read import read_numbered_tables

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")

CLEAN = pd.DataFrame(
    {"site": list("ab") * 15, "h": np.arange(30) + 0.5, "w": np.arange(30) % 7 + 10}
)
ROWS = CLEAN.to_csv(index=False, header=False, lineterminator="\n")
HEADER = "site,h,w\n"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("layouts") / "table.csv"


def read_both_ways(path, content, piece_bytes=100, **options):
    """Return the result of `read_table`, after checking that `scan_table` agrees."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)

    def read_by_scan():
        return pd.concat(sc.scan_table(path, piece_bytes=piece_bytes, **options))

    try:
        frame = sc.read_table(path, row_numbers=True, **options)
    except sc.DataError:
        with pytest.raises(sc.DataError):
            read_by_scan()
        raise
    pd.testing.assert_frame_equal(read_by_scan(), frame, check_index_type=False)
    return frame.reset_index(drop=True)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS + ",,\nSource: survey 2024,,\n",
        HEADER + ROWS + "\nMeasured twice\nRounded\n",
        HEADER + ROWS + "* provisional, see the text\n",
        HEADER + ROWS + '"Note: one,\ntwo",,\n',
        HEADER + ROWS + "Total,450,385\nMean,15,12.8\n,,\n",
        HEADER + ROWS + ",450,385\n",
        HEADER + ROWS + "Mean,15,12.8\nSD,8.8,2.1\nMedian,15,13\nMax,29.5,16\n",
        HEADER + ROWS + ",,\n" * 3000,
        HEADER + ",cm,kg\n" + ROWS,
        HEADER + ",[m],\n---,---,---\n" + ROWS,
        HEADER + ",-,-\n" + ROWS,
        ",Size,\n" + HEADER + ROWS,
        HEADER + "".join(f"{site},{h} mm,{w}%\n" for site, h, w in CLEAN.to_numpy()),
        HEADER + "".join(f"{site},${h},{w} days\n" for site, h, w in CLEAN.to_numpy()),
    ],
    ids=range(14),
)
def test_layout_gives_clean_table(path, text):
    pd.testing.assert_frame_equal(read_both_ways(path, text), CLEAN)


@pytest.mark.parametrize("last_row", ["c,,", "SD,1,2", "Total,1,2\nTotal,3,4", "New York,,"])
def test_incomplete_or_recurring_last_row_is_data(path, last_row):
    frame = read_both_ways(path, HEADER + "Total,0,0\n" + ROWS + last_row)
    assert len(frame) == 32 + last_row.count("\n")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("a,a,a_2\n", ["a", "a_2_", "a_2"]),
        (",Left,Right\nsite,h,h\n", ["site", "Left h", "Right h"]),
        ("site,Size,\n,h,w\n", ["site", "Size h", "Size w"]),
        ('"h","w"\n', ["x1", "h", "w"]),
        ("site,2020,2021\n", ["site", "2020", "2021"]),
        ("site,400,450\n", ["site", "400", "450"]),
        ("site,400 nm,450 nm\n", ["site", "400 nm", "450 nm"]),
        ("", ["x1", "x2", "x3"]),
    ],
)
def test_header_gives_unique_names(path, header, expected):
    rows = "".join(f"r{row},{row}.5,{row % 7}\n" for row in range(30))
    frame = read_both_ways(path, header + rows)
    assert (list(frame), len(frame)) == (expected, 30)


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("angles", [None, np.arange(12), np.linspace(0, 180, 12, endpoint=False)])
def test_sinogram_header_is_not_a_detector(angles, has_index):
    counts = np.random.default_rng(0).poisson(40, (16, 12))
    has_header = angles is not None
    text = pd.DataFrame(counts, columns=angles).to_csv(
        header=has_header, index=has_index and has_header
    )
    np.testing.assert_array_equal(read_array(io.StringIO(text)), counts)


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("common", "rare", "expected"),
    [
        ("1;2", "1,250;3", 1.25),
        ("1;2", "1.250;3,5", 1250),
        ("1;2", "1,250;3.5", 1250),
        ("1;2", "08;3", 8),
        ("1;2", "007;3", "007"),
        ("1;2", "Crew;3\nCrew;4", "Crew"),
        ("1;2", "136A;3", "136A"),
        ("1.5;2", "#DIV/0!;3", np.nan),
        ("1;2", ";", np.nan),
        ("a;2", '"' + "ACGT" * 40_000 + '";3', "ACGT" * 40_000),
        ('12" pipe;2', '"two\nlines";3', "two\nlines"),
    ],
    ids=range(11),
)
def test_value_does_not_depend_on_position_or_file(path, common, rare, expected, is_late):
    row_index = 600 if is_late else 1
    rows = [common] * 601
    rows.insert(row_index, rare)
    frame = read_both_ways(path, "\n".join(["a;b", *rows]), piece_bytes=1500)
    np.testing.assert_equal(frame["a"][row_index], expected)
    parts = [
        Source(f"{index}.csv", "\n".join(["a;b", *part]).encode())
        for index, part in enumerate([rows[:300], rows[300:]])
    ]
    frames = read_numbered_tables(parts, TableOptions())
    pd.testing.assert_frame_equal(pd.concat(frames, ignore_index=True), frame)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('h,site\n1.5,North\n2.5,"\n3.5,"\n4.5,South\n', "line 3: a quotation mark merges 2"),
        (HEADER + ROWS * 20 + '"a,1,2\nb,3,4\nc",5,6\n', "line 602: a quotation mark merges 3"),
        ("x,y\n" + "".join(f"{n} {'mm' if n else 'cm'},1\n" for n in range(40)), "line 2.*'mm'"),
        (HEADER + ROWS + HEADER + ROWS + HEADER + ROWS, "line 32: column 'h'"),
        ("a;b\n" + "1;2\n" * 600 + "1.000;2\n", "line 602: '1.000' could be"),
    ],
    ids=range(5),
)
def test_ambiguous_table_error_names_cause(path, text, message):
    with pytest.raises(sc.DataError, match=message):
        read_both_ways(path, text, piece_bytes=2000)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row", ["0.123,2.123\n", "12345,21234\n"])
def test_large_file_reports_late_word_without_pandas_warning(path, row):
    path.write_text("x,y\n" + row * 400_000 + "oops,1.5\n")
    with pytest.raises(sc.DataError, match="line 400002: column 'x'"):
        sc.read_table(path)


@pytest.mark.parametrize(
    ("name", "cells", "is_text"),
    [
        ("g", ["1.1", "1.10"], True),
        ("plot", [f"{block}.{index}" for block in (1, 2) for index in range(1, 61)], True),
        ("x", ["1.1", "1.2", "2.3"], False),
        ("x", ["1.1", "1.10", "1.05"], False),
        ("x", ["1.7", "1.70", "1.85"], False),
        ("dose", ["1.1", "1.10"], False),
    ],
)
def test_dotted_codes_that_are_one_float_stay_text(path, name, cells, is_text):
    cells = [cell for cell in cells for _ in range(10)]
    frame = read_both_ways(path, f"{name},y\n" + "".join(f"{c},0.5\n" for c in cells), 2000)
    assert frame[name].tolist() == (cells if is_text else list(map(float, cells)))


def test_quotation_marks_are_literal_in_unquoted_tsv(path):
    words = ["He", "said", '"', "go", "home", '"', "now"]
    frame = read_both_ways(path, "word\ttag\n" + "".join(f"{word}\tX\n" for word in words), 10)
    assert frame["word"].tolist() == words


@pytest.mark.parametrize(
    ("codes", "missing_count"), [("EMEA APAC", 0), ("AA AB", 1), ("YES NO", 1)]
)
def test_na_is_a_value_only_among_regions(path, codes, missing_count):
    frame = read_both_ways(
        path, "code,x\n" + "".join(f"{code},1\n" for code in ["NA", *codes.split()])
    )
    assert frame["code"].isna().sum() == missing_count


def test_worksheet_is_read_as_it_is_displayed():
    workbook = openpyxl.Workbook()
    hidden, cover, sheet = workbook.active, *map(workbook.create_sheet, ["About", "Data"])
    for row in [["old"], [1], [2]]:
        hidden.append(row)
    hidden.sheet_state, workbook.active = "hidden", 1
    cover.append(["Exported on Monday"])
    for row in [
        ["herd", "text", "number"],
        ["A", "1,234", 1.234],
        [None, "2,500", 2],
        ["B", "3", 3],
    ]:
        sheet.append(row)
    sheet.merge_cells("A2:A3")
    workbook.save(stream := io.BytesIO())
    actual = sc.read_table(io.BytesIO(stream.getvalue()), decimal=",").to_dict("list")
    assert actual == {"herd": list("AAB"), "text": [1.234, 2.5, 3], "number": [1.234, 2, 3]}


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("cp1251", "Москва"), ("cp932", "東京の人口"), ("utf-8-sig", "é"), ("utf-16", "é")],
)
def test_encoding_is_detected_or_named(path, encoding, label):
    content = ("city,x\n" + f"{label},1.5\n" * 30).encode(encoding)
    for options in ({}, {"encoding": encoding}):
        assert read_both_ways(path, content, **options).to_dict("list")["city"] == [label] * 30


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compression_matches_standard_library(path, suffix, module):
    sc.write_table(CLEAN, output_path := path.with_suffix(f".csv.{suffix}"))
    assert module.decompress(output_path.read_bytes()).decode() == HEADER + ROWS
    members = module.compress(HEADER.encode()) + module.compress(ROWS.encode())
    pd.testing.assert_frame_equal(read_both_ways(path, members), CLEAN)


def test_archive_suffix_is_rejected(path):
    with pytest.raises(sc.DataError, match=r"\.zip cannot be written"):
        sc.write_table(CLEAN, path.with_suffix(".csv.zip"))


def test_tagged_text_written_as_csv_is_escaped(path):
    sc.write_tagged(sc.read_sequences(io.StringIO("=1+1 a,=2\n")), [["X", "Y"]], path)
    assert path.read_text() == 'sequence,word,tag\n0,\'=1+1,X\n0,"a,=2",Y\n'


def test_write_back_aligns_sorted_results(path, capsys):
    path.write_text("x\n3\n1\n2\n")
    results = sc.read_table(path).sort_values("x") * 10
    sc.write_back(path, added=results)
    assert capsys.readouterr().out == "x,x_2\n3,30\n1,10\n2,20\n"
    with pytest.raises(sc.DataError, match="index"):
        sc.write_back(path, added=results.set_axis(list("abc")))


# Shrinking a table can take minutes.
SEEDED_SETTINGS = settings(derandomize=True, deadline=None, phases=[Phase.generate])
LABELS = st.text("ab=+-@'\",;\t\n é", max_size=5).map(lambda text: f"{text}z".strip())
ROUND_TRIP_ROWS = st.tuples(
    st.none() | LABELS,
    st.none() | st.floats(-1e15, 1e15),
    st.none() | st.integers(-(10**15), 10**15),
)


@settings(SEEDED_SETTINGS, max_examples=60)
@given(st.lists(ROUND_TRIP_ROWS, max_size=8), st.sampled_from(",;\t"))
def test_written_table_reads_back(path, rows, separator):
    expected = pd.DataFrame([("a", 0.5, 1), *rows], columns=["+label", "x", "n"])
    sc.write_table(expected, path, separator=separator)
    actual = read_both_ways(path, path.read_bytes(), piece_bytes=60)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-15, atol=0)


FRAGMENTS = [*'\n\n\n\r,,,;\t ".-%01', "\n1,2", "\nx,1.5", "007", "NA", "x", "Total", " mm", "é"]


@settings(SEEDED_SETTINGS, max_examples=150)
@given(st.binary() | st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join))
def test_scan_agrees_with_read_table_on_any_bytes(path, content):
    with (
        warnings.catch_warnings(action="error", category=RuntimeWarning),
        contextlib.suppress(sc.DataError),
    ):
        read_both_ways(path, content, piece_bytes=6)


def test_sinogram_row_with_text_cell_is_not_dropped_as_header():
    with pytest.raises(ValueError, match="'about 3' among numbers"):
        read_array(io.StringIO("about 3,1,2,0\n" + "4,5,6,7\n" * 9))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1252", "area (m²)"), ("cp1252", "Größe"), ("cp1253", "βάρος"), ("cp932", "身長と体重")],
)
def test_encoding_of_header_is_detected_above_many_numbers(encoding, name):
    rows = "".join(f"{index / 7:.3f};{index / 3:.3f}\n" for index in range(3000))
    assert list(sc.read_table(io.BytesIO(f"x;{name}\n{rows}".encode(encoding)))) == ["x", name]


def test_word_among_quoted_integers_is_a_level_if_other_numbers_are_unquoted():
    rows = [f'"{4 + row % 3}",{row}.5' for row in range(30)]
    text = "\n".join(['"cylinders","price"', *rows, '"rotary",9.5'])
    assert sc.read_table(io.StringIO(text))["cylinders"].tolist()[-2:] == ["6", "rotary"]
    with pytest.raises(sc.DataError, match="'rotary' is not a number"):
        sc.read_table(io.StringIO(text.replace('"', "")))
