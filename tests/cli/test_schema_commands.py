"""What a model remembers about its training file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softcount as sc

STATES = np.arange(300) // 10 % 3
SIGNAL = np.random.default_rng(0).normal(8.0 * STATES).round(2)


def test_model_remembers_missing_code(run_cli):
    pd.DataFrame(
        {"x": np.where(np.arange(300) % 9, SIGNAL, -999), "z": -SIGNAL + STATES % 2}
    ).to_csv("in.csv", index=False)
    assert run_cli("fit mixture in.csv -k 1 --missing -999 -o model.json").status == 0
    assert run_cli("impute model.json in.csv").table.x.min() > -10
    assert sc.load("model.json").impute(pd.read_csv("in.csv")).x.min() > -10


def test_model_remembers_characters(run_cli):
    Path("in.txt").write_text("ab ba ab\nba ab bb\n")
    fitted = run_cli("fit hmm in.txt -k 1 --characters -o model.json --json")
    assert fitted.status == 0
    assert (
        run_cli("score model.json in.txt").out
        == run_cli("score model.json in.txt --characters").out
    )


@pytest.mark.parametrize("options", ["", "--columns x", "--covariance diag"])
def test_hmm_reads_time_column(run_cli, options):
    pd.DataFrame({"time": np.arange(300) / 50, "x": SIGNAL})[::-1].to_csv("in.csv", index=False)
    assert run_cli(f"fit hmm in.csv -k 3 -o model.json {options}").status == 0
    assert sc.load("model.json").transitions_[0, 1] == pytest.approx(0.1, abs=1e-3)
    assert run_cli("predict model.json in.csv").table.state.tolist() == STATES[::-1].tolist()


def test_groups_with_trailing_zero_are_distinct(run_cli):
    pd.DataFrame({"plot": np.array(["1.1", "1.10", "2.1"])[STATES], "y": SIGNAL}).to_csv(
        "in.csv", index=False
    )
    assert run_cli("fit variance in.csv --response y --groups plot -o model.json").status == 0
    assert list(sc.load("model.json").breeding_values_.index) == ["1.1", "1.10", "2.1"]
