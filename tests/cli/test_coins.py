import json
from pathlib import Path

import numpy as np
import pytest


def parse_cells(result):
    return [[float(cell) for cell in line.split()[1:]] for line in result.out.splitlines()[1:]]


def test_coins_matches_first_published_iteration(run_cli):
    assert parse_cells(run_cli("coins HHH TTT HHH TTT --start 0.3 0.3 0.6 --iterations 1")) == [
        [0.3, 0.3, 0.6, 0.0508, 0.6967, 0.0508, 0.6967],
        [0.3738, 0.068, 0.7578, 0.0004, 0.9714, 0.0004, 0.9714],
    ]


def test_coins_matches_published_tables(run_cli, real_data):
    for example in json.loads((real_data / "three_coins.json").read_text())["examples"]:
        rows, tosses = example["rows"], " ".join(example["tosses"])
        start = " ".join(map(str, rows[0][:3]))
        assert (
            parse_cells(run_cli(f"coins {tosses} --start {start} --iterations {len(rows) - 1}"))
            == rows
        )


def test_coins_escapes_saddle_only_when_accelerated(run_cli):
    command = "coins HHH TTT HHH TTT --start 0.3 0.7 0.7 --json"
    plain = run_cli(command)
    assert plain.json["stop_reason"] == "saddle"
    assert "--algorithm accelerated" in plain.err
    last = run_cli(f"{command} --algorithm accelerated").json["rows"][-1]
    np.testing.assert_allclose([last[0], *sorted(last[1:3])], [0.5, 0, 1], atol=1e-4)


def test_coins_writes_plot(run_cli):
    assert run_cli("coins HHT TTT --iterations 3 --plot path.png").status == 0
    assert Path("path.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("HHX TTT", "'HHX' is not"),
        ("HH TTT", "same number"),
        ("HH TT --start 0.5 0.5 2", "from 0 to 1"),
        ("HH TT --plot path.doc", ".png"),
    ],
)
def test_command_rejects_invalid_input(run_cli, arguments, message):
    assert message in run_cli(f"coins {arguments}").error_message
