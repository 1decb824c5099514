from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import softcount as sc

IDS = [2**60 + 1, None, 2**60 + 3]
TABLE = pa.table(
    {
        "id": pa.array(IDS, pa.int64()),
        "x": pa.array([1.5, None, 2.5], pa.float32()),
        "count": pa.array([1, None, 3], pa.int8()),
        "kind": pa.array([b"a", None, b"b"]),
        "label": pa.array(["u", None, "v"]).dictionary_encode(),
        "price": [Decimal("1.10"), None, Decimal("2.25")],
        "time": pa.array([1, 2, None], pa.timestamp("ns", "UTC")),
        "list": [[1], [], None],
    }
)
ADDED = pd.DataFrame({"x": [0, 1, 0]})


@pytest.fixture
def path(tmp_path):
    pq.write_table(TABLE, tmp_path / "in.parquet", row_group_size=2)
    return tmp_path / "in.parquet"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_write_back_keeps_types_and_bits(path, is_streamed):
    sc.write_back(path, path, added=iter([ADDED[:1], ADDED[1:]]) if is_streamed else ADDED)
    actual = pq.read_table(path)
    assert actual.schema.types[:-1] == TABLE.schema.types
    assert actual.drop_columns("time").to_pydict() == TABLE.drop_columns("time").to_pydict() | {
        "x_2": [0, 1, 0]
    }
    assert actual["time"].equals(TABLE["time"])


def test_write_back_fills_arrow_columns(path):
    filled = pd.DataFrame(
        {"x": [2.0], "count": [1.5], "kind": ["b"], "label": ["w"], "price": [1.234]}, [1]
    )
    sc.write_back(path, path, filled=filled.reindex(range(3)))
    actual = pq.read_table(path, columns=["id", *filled])
    assert actual.to_pylist()[1] == {
        "id": None,
        "x": 2,
        "count": 1.5,
        "kind": b"b",
        "label": "w",
        "price": Decimal("1.23"),
    }
    assert (actual["x"].type, actual["id"].to_pylist()) == (pa.float32(), IDS)


def test_read_table_converts_bytes_and_keeps_identifiers(path, capsys):
    frame = sc.read_table(path).dropna(subset="id")
    assert frame[["id", "kind", "price"]].to_dict("list") == {
        "id": IDS[::2],
        "kind": ["a", "b"],
        "price": [1.1, 2.25],
    }
    sc.write_back(path, added=ADDED)
    assert capsys.readouterr().out.splitlines()[1].startswith(f"{IDS[0]},1.5,1,a,")


def test_partitioned_dataset_has_its_partition_columns(tmp_path):
    expected = pd.DataFrame({"x": np.arange(6) + 0.5, "site": list("aabbcc"), "year": 2024})
    expected.to_parquet(directory := tmp_path / "run=1" / "data", partition_cols=["site", "year"])
    (directory / "_SUCCESS").touch()
    sc.write_back(directory, tmp_path / "out.parquet")
    for actual in (
        sc.read_table(directory),
        pd.concat(sc.scan_table(directory), ignore_index=True),
        pd.concat(sc.scan_table(f"{directory}/**/*.parquet"), ignore_index=True),
        pd.read_parquet(tmp_path / "out.parquet"),
    ):
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False)
