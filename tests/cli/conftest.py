import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import softcount as sc
from softcount.cli.app import main


@dataclass
class CliResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def error_message(self):
        """The single line that a command prints for invalid input."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self.err
        return self.err


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path, examples):
    """Run a command, split at spaces, in a directory that contains a copy of each example."""
    monkeypatch.chdir(tmp_path)
    for example in examples.iterdir():
        Path(example.name).write_bytes(example.read_bytes())

    def run_command(command, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        return CliResult(stop.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def faithful_model(run_cli):
    """Old Faithful's mixture, which is also saved as faithful.json."""
    model = sc.Mixture(2, n_init=1).fit(pd.read_csv("faithful.csv"))
    sc.save(model, "faithful.json")
    return model
