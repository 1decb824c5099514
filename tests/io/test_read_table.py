import gzip
import io
import sys
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softcount.core.errors import DataError, FitWarning
from softcount.io import formats
from softcount.io.tables.read import read_table

pytestmark = pytest.mark.filterwarnings("error::softcount.core.errors.FitWarning")

XY = {"x": [1.5, 2.25, 3.0], "y": [10, 20, 30]}
MANY_ROWS = "a,b\n" + "1,2\n" * 2000  # Longer than the sample for dialect detection.


def read_content(content, **options):
    return read_table(
        io.BytesIO(content.encode() if isinstance(content, str) else content), **options
    )


def to_column_lists(frame):
    return {
        name: [None if pd.isna(cell) else cell for cell in column] for name, column in frame.items()
    }


@pytest.mark.parametrize("name", ["faithful.csv", "penguins.csv"])
def test_read_table_matches_pandas_on_examples(examples, name):
    pd.testing.assert_frame_equal(read_table(examples / name), pd.read_csv(examples / name))


def test_read_table_matches_pandas_on_real_data(real_data):
    for path in sorted(real_data.rglob("*.csv")):
        pd.testing.assert_frame_equal(read_table(path), pd.read_csv(path), obj=path.name)


@pytest.mark.parametrize(
    "text",
    [
        "x\ty\n1.5\t10\n2.25\t20\n3\t30",
        "x|y\r1.5|10\r2.25|20\r3|30\r",
        "x;y\r\n1,5;10\r\n2,25;20\r\n3;30\r\n",
        'x,y\n"1,5",10\n"2,25",20\n3,30\n',
        "sep=;\nx;y\n1.5;10\n2.25;20\n3;30\n",
        "  x    y\n 1.5  10\n2.25 \t20 \n   3  30\n",
        "# x y\n1.5 10\n2.25 20\n3 30\n",
        "x , y\n1.5 , 10\n2.25 , 20\n3 , 30\n",
        "Survey of 2024\n\nx,y\n1.5,10\n2.25,20\n3,30\n",
        '12" pipes\n"A title\nin two lines"\n"x","y"\n1.5,10\n2.25,20\n3,30\n',
        "# made by hand, twice\nx,y\n1.5,10\n2.25,20\n3,30\n",
        "Survey;\n;\nx;y\n1,5;10\n2,25;20\n3;30\n;\n;\n",
        "\n\nx,y\n\n1.5,10\n\n2.25,20\n  \n3,30\n\n",
        "x,y,\n1.5,10,\n2.25,20,\n3,30,\n",
        "x,y\n1.5,10,\n2.25,20,\n3,30,\n",
        ",x,y\n,1.5,10\n,2.25,20\n,3,30\n",
    ],
)
def test_read_table_detects_dialect(tmp_path, text):
    (tmp_path / "table").write_bytes(text.encode())
    pd.testing.assert_frame_equal(read_table(tmp_path / "table"), pd.DataFrame(XY))
    pd.testing.assert_frame_equal(read_content(text), pd.DataFrame(XY))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5,a\n2.5,b\n", {"x1": [1.5, 2.5], "x2": ["a", "b"]}),
        ("NA 1e3\n2 -4\n", {"x1": [None, 2], "x2": [1000, -4]}),
        ("H\nT\nH\n", {"x1": ["H", "T", "H"]}),
        ("city\nNew York\nSan Jose\n", {"city": ["New York", "San Jose"]}),
        ("road\nRoute 66\nRoute 1\n", {"road": ["Route 66", "Route 1"]}),
        ("body mass\n1\n2\n", {"body mass": [1, 2]}),
        ('"a" "b"\n"r1" 1 2\n"r2" 3 4\n', {"x1": ["r1", "r2"], "a": [1, 3], "b": [2, 4]}),
        (",x1\n0,5\n1,6\n", {"x1_": [0, 1], "x1": [5, 6]}),
        ("x\n1\n\n3\n\n\n", {"x": [1, None, 3]}),
        ("x\n\n1\nNA\n", {"x": [None, 1, None]}),
        ('x\n1\n""\n', {"x": [1, None]}),
        ("x\n3,6\n1,8\n\n4\n", {"x": [3.6, 1.8, None, 4]}),
        ("3,6\n1,05\n", {"x1": [3.6, 1.05]}),
        ("x\r\r\n1\r\r\n2\r\r\n", {"x": [1, 2]}),
        ("x,\n1.5,\n2.5,\n", {"x": [1.5, 2.5]}),
        ("x,y\n3,6\n1,8\n", {"x": [3, 1], "y": [6, 8]}),
        ("x,y\n1,2\nNA,NA\n3,4\n", {"x": [1, None, 3], "y": [2, None, 4]}),
        ('x,y\n"1,234",0.5\n12,2\n', {"x": [1234, 12], "y": [0.5, 2]}),
        ("x;y\n1.234,5;1 000\n−2;12\n", {"x": [1234.5, -2], "y": [1000, 12]}),
        ("id,x\n007,1\n12,2\n", {"id": ["007", "12"], "x": [1, 2]}),
        ("id,x\n9007199254740993,1\n,2\n", {"id": ["9007199254740993", None], "x": [1, 2]}),
        ("drug,x\nNone,None\nA,-\nNA,1\n", {"drug": ["None", "A", None], "x": [None, None, 1]}),
        ('a,x\n"two\nlines, ""q""",1\nb,\n', {"a": ['two\nlines, "q"', "b"], "x": [1, None]}),
    ],
)
def test_read_table_parses_cells(text, expected):
    assert to_column_lists(read_content(text)) == expected


def test_read_table_strips_and_masks_repeated_labels():
    frame = read_content("x,kind\n" + "1,a\n2,b \n3,NA\n4,\n\n" * 20)
    assert to_column_lists(frame) == {"x": [1, 2, 3, 4] * 20, "kind": ["a", "b", None, None] * 20}
    with pytest.raises(DataError, match="line 22: column 'x'"):
        read_content("x\n" + "1\n" * 20 + "oops\n")


@pytest.mark.parametrize("code", ["007", "9007199254740993000000"])
def test_read_table_preserves_identifier_after_sample(code):
    frame = read_content(MANY_ROWS + f"{code},3\n")
    assert frame.iloc[[0, -1]].to_numpy().tolist() == [["1", 2], [code, 3]]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("3,6\n1,8\n", {"decimal": ","}, {"x1": [3.6, 1.8]}),
        ("3,6\n1,8\n", {"separator": ","}, {"x1": [3, 1], "x2": [6, 8]}),
        ("x;y\n1.234;1\n", {"decimal": ","}, {"x": [1234], "y": [1]}),
        ("1,2\n3,4\n", {"separator": ",", "header": True}, {"1": [3], "2": [4]}),
        ("a\nb\n", {"header": False}, {"x1": ["a", "b"]}),
        ("Title\nx\n1\n2\n", {"skip_rows": 1}, {"x": [1, 2]}),
        ("c\n1\n2\nX\nNA\n", {"text_columns": ["c"]}, {"c": ["1", "2", "X", "NA"]}),
        ("c,x\nNA,-999\nb,1\n", {"missing": ["-999"]}, {"c": ["NA", "b"], "x": [None, 1]}),
        ("город\n1\n".encode("cp1251"), {"encoding": "windows-1251"}, {"город": [1]}),
        ("x\n1\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, {"x": [1]}),
    ],
)
def test_read_table_applies_options(text, options, expected):
    assert to_column_lists(read_content(text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "message", "expected"),
    [
        ("3,6\n1,8\n", "two columns", {"x1": [3, 1], "x2": [6, 8]}),
        ("x;y\n1,234;1\n", "read as a decimal", {"x": [1.234], "y": [1]}),
        ("c,y\na,1\nTotal,1\n", "last row", {"c": ["a"], "y": [1]}),
        ("bob,\nal,3\ncy,4\n", "line 1 is skipped", {"x1": ["al", "cy"], "x2": [3, 4]}),
        ("region\nEU\nNA\n", "'NA' is kept", {"region": ["EU", "NA"]}),
        ("c,2019,2020\na,1,2\n", "as names", {"c": ["a"], "2019": [1], "2020": [2]}),
    ],
)
def test_read_table_warns_on_ambiguous_input(text, message, expected):
    with pytest.warns(FitWarning, match=message):
        assert to_column_lists(read_content(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (" \n,,\n", "empty"),
        ("a,b\n", "no rows"),
        ("Title\n\na,b\n1,2\n\n3,oops\n5,6\n", "line 6: column 'b'.*'oops'"),
        ("x\noops\n1\n2\n", "line 2: column 'x'.*'oops'"),
        ("a;b\n1,5;1\n2,5;2\n3.5;3\n", "line 4: column 'a'.*'3.5'"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3: expected 3 cells, found 2"),
        ("a,b,c\n1,2\n3,4\n", "line 2: expected 3 cells, found 2"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: expected 2 cells, found 3"),
        ('a,b\n"1,234",1\n', "line 2: '1,234' could be"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quotation mark"),
        ('a,b\n1.234,"1,2"\n', "line 2: '1.234' could be"),
        (b"\x1f\x8bnot gzip", "gzip"),
        (b"\x89PNG\r\n\x1a\n\0\0", "an image"),
        (b"\x7fELF\r\n\x1a\n\0\0", "not text"),
        (b"PK\x03\x04junk", "spreadsheet"),
        (b"PAR1\x15junk", "Parquet"),
    ],
)
def test_read_table_rejects_invalid_input(text, message):
    with pytest.raises(DataError, match=message):
        read_content(text)


@pytest.mark.parametrize(
    ("line", "message"), [("3,oops", "column 'b'"), ("3", "expected 2"), ("3,4,5", "expected 2")]
)
def test_read_table_reports_invalid_line_after_sample(line, message):
    with pytest.raises(DataError, match=f"line 2002: {message}"):
        read_content(MANY_ROWS + line + "\n1,2\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["é", "Größe", "prix €", "°C", "Nîmes", "año", "œuf"])
def test_read_table_decodes_short_western_european_files(encoding, word):
    assert to_column_lists(read_content(f"{word};x\nOrléans;1\n".encode(encoding))) == {
        word: ["Orléans"],
        "x": [1],
    }


def test_read_table_decompresses_stdin(monkeypatch):
    compressed = gzip.compress(pd.DataFrame(XY).to_csv(index=False).encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(compressed)))
    assert to_column_lists(read_table("-")) == XY


def test_read_table_applies_text_rules_to_spreadsheets(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    valid_sheet, invalid_sheet = workbook.create_sheet("valid"), workbook.create_sheet("invalid")
    for row in [["Title"], [], ["id", "x", "n"], ["007", 1.234, 181], ["008", "n/a", 2]]:
        valid_sheet.append(row)
    for row in [[], ["x"], [1], ["oops"], [2]]:
        invalid_sheet.append(row)
    workbook.save(path)
    assert to_column_lists(read_table(path)) == {
        "id": ["007", "008"],
        "x": [1.234, None],
        "n": [181, 2],
    }
    with pytest.raises(DataError, match="line 4: column 'x'"):
        read_table(path, sheet="invalid")
    with pytest.raises(DataError, match="no sheet 3"):
        read_table(path, sheet=3)


def test_read_table_keeps_named_parquet_index():
    assert to_column_lists(read_content(pd.DataFrame(XY).set_index("x").to_parquet())) == XY


def test_read_table_reads_npy_without_unpickling(tmp_path):
    path = tmp_path / "array.npy"
    np.save(path, np.array([[1, 2], [3, 4]], dtype=">f4"))
    assert to_column_lists(read_table(path)) == {"x1": [1, 3], "x2": [2, 4]}
    for array in (np.array([{}], dtype=object), np.zeros((2, 2, 2))):
        np.save(path, array)
        with pytest.raises(DataError, match="NumPy"):
            read_table(path)


def test_missing_extra_error_includes_install_command(monkeypatch):
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r'pip install "\.\[excel\]"'):
        read_content(b"PK\x03\x04")


FRAGMENTS = [*'\n\n\n\r,,,;\t| ".-#01', "1.5", "007", "NA", "x", "é", "1e999", "\ufeff", "\xa0"]


@given(st.binary() | st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join))
def test_read_table_returns_frame_or_raises_data_error(content):
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            frame = read_content(content)
    except DataError:
        return
    assert frame.columns.is_unique


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRUE", "false"], ["TRUE", "false"]),
        (["a", "NA", ""], ["a", "<missing>", "<missing>"]),
        (["a ", "a", "NA"], ["a", "a", "<missing>"]),
    ],
)
def test_read_table_keeps_repeated_words_as_text(cells, expected):
    frame = read_content("word,n\n" + "".join(f"{cell},1\n" for cell in cells) * 300)
    assert frame.word.fillna("<missing>").tolist() == expected * 300
