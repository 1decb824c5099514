import io
import sys

import numpy as np
import pandas as pd
import pytest

from softcount.core.errors import DataError
from softcount.io.tables.read import read_table
from softcount.io.tables.write import write_table


@pytest.fixture
def format_table(capsys):
    def write_and_capture(columns):
        write_table(pd.DataFrame(columns))
        return capsys.readouterr().out

    return write_and_capture


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz", ".parquet"])
def test_write_table_round_trip(examples, tmp_path, suffix):
    penguins = read_table(examples / "penguins.csv")
    write_table(penguins, tmp_path / f"out{suffix}")
    pd.testing.assert_frame_equal(read_table(tmp_path / f"out{suffix}"), penguins)


def test_write_table_reproduces_input_text(tmp_path):
    text = 'id,big,mm,x,note\n007,9007199254740993,181,-0.1,"a, ""b"""\n010,,,1e-07,None\n'
    path = tmp_path / "rows.csv"
    path.write_text(text)
    write_table(read_table(path), path)
    assert path.read_text() == text


def test_write_table_escapes_formulas_but_not_negative_numbers(format_table):
    cells = ["=A1", "+x", "-2+3", "@SUM(1)", " =1", "-1.5", "-", "a;=1"]
    assert format_table({"=1+1": cells, "n": -1}).splitlines() == [
        "'=1+1,n",
        *(f"{cell},-1" for cell in ["'=A1", "'+x", "'-2+3", "'@SUM(1)", "' =1", "-1.5", "-"]),
        '"a;=1",-1',
    ]


def test_write_table_escapes_control_characters(format_table):
    assert format_table({"\x1b[2J": ["a\rb\x9b"]}) == "\\x1b[2J\na\\x0db\\x9b\n"


def test_write_table_marks_all_missing_row(format_table):
    assert format_table({"x": [1.5, np.nan], "y": ["a", None]}) == "x,y\n1.5,a\nNA,\n"


def test_write_table_uses_utf8_on_ascii_stdout(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    write_table(pd.DataFrame({"é": [1]}))
    assert sys.stdout.buffer.getvalue() == "é\n1\n".encode()


def test_write_table_formats_other_dtypes(format_table):
    columns = {
        "single": np.float32([0.1]),
        "flag": [True],
        "day": pd.to_datetime(["2024-02-01"]),
        "kind": pd.Categorical(["=a"]),
        "list": [[1]],
        "count": pd.array([None], dtype="Int64"),
    }
    assert format_table(columns).splitlines()[1] == "0.1,True,2024-02-01,'=a,[1],"


def test_write_table_rejects_spreadsheet_suffix(tmp_path):
    with pytest.raises(DataError, match=r"Use \.csv"):
        write_table(pd.DataFrame({"x": [1]}), tmp_path / "out.xlsx")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("-1+1", "'-1+1"), ("  -x", "'  -x"), ("@a", "'@a"), ("a\nb", '"a\nb"'), ("\x7f", "\\x7f")],
)
def test_write_table_escapes_single_unsafe_cell(format_table, cell, expected):
    assert format_table({"x": ["-1.5", cell, "a"]}) == f"x\n-1.5\n{expected}\na\n"
