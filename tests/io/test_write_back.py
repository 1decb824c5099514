import contextlib
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softcount.core.errors import DataError
from softcount.io.tables.read import read_table
from softcount.io.tables.write_back import write_back

EXPORT = "Weighings\n\nid;mass\n007;3,50\n\n008;n/a\n"
ADDED = pd.DataFrame({"id": [0.25, -1.5]})
FILLED = pd.DataFrame({"mass": [np.nan, 2.5]})
DIALECT_OPTIONS = {"separator": ",", "header": True, "skip_rows": 0}


def test_write_back_preserves_cell_text_separator_and_decimal_mark(capsys):
    write_back(io.StringIO(EXPORT), added=ADDED, filled=FILLED)
    assert capsys.readouterr().out == "id;mass;id_2\n007;3,50;0,25\n008;2,5;-1,5\n"


def test_write_back_preserves_types_to_and_from_parquet(tmp_path):
    write_back(io.StringIO(EXPORT), tmp_path / "a.parquet", added=ADDED)
    write_back(tmp_path / "a.parquet", tmp_path / "b.parquet", filled=FILLED)
    expected = {"id": ["007", "008"], "mass": [3.5, 2.5], "id_2": [0.25, -1.5]}
    assert pd.read_parquet(tmp_path / "b.parquet").to_dict("list") == expected


def test_write_back_rejects_row_count_mismatch():
    with pytest.raises(DataError, match="1 results for 2 rows"):
        write_back(io.StringIO(EXPORT), added=ADDED[:1])


def test_row_numbers_match_file_lines():
    assert read_table(io.StringIO(EXPORT), row_numbers=True).index.tolist() == [4, 6]


def test_interpret_skips_validation_of_other_columns():
    frame = read_table(io.StringIO("a,b\n1,1.0\n2,2\n3,oops\n"), interpret=["a"])
    assert frame.to_dict("list") == {"a": [1, 2, 3], "b": ["1.0", "2", "oops"]}


def test_write_back_accepts_partitioned_results(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text(EXPORT)
    write_back(path, added=iter([ADDED[:1], ADDED[1:]]))
    assert capsys.readouterr().out == "id;mass;id_2\n007;3,50;0,25\n008;n/a;-1,5\n"
    with pytest.raises(DataError, match="4 results for 2 rows"):
        write_back(path, tmp_path / "b.csv", added=iter([ADDED, ADDED]))
    assert not (tmp_path / "b.csv").exists()


CELLS = st.sampled_from(
    ["1", "-2.50", "a b", "007", "", "NA"] * 6 + ["-1+1", " a", "=a", "é", "a;b"]
)


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=4), st.sampled_from(["\n", "\r\n"]))
def test_write_back_raw_line_path_matches_parsed_path(rows, newline):
    def write_back_text(first_row):
        text = newline.join(["a,b", first_row, *map(",".join, rows), ""])
        row_count = len(read_table(io.StringIO(text), interpret=(), **DIALECT_OPTIONS))
        added = pd.DataFrame({"a": np.arange(row_count) / 2, "kind": "x,y"})
        filled = pd.DataFrame({"B": [0.5] + [np.nan] * (row_count - 1)})
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            write_back(io.StringIO(text), added=added, filled=filled, **DIALECT_OPTIONS)
        return stdout.getvalue()

    # Quotation marks disable the raw-line path.
    assert write_back_text("1,") == write_back_text('"1",')
