"""Files of every format version open in every release, and give the same log-likelihoods."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import softcount as sc
from softcount.families.base import Family
from softcount.models.estimator import Estimator

TEST_DIRECTORY = Path(__file__).parent


def decode_frame(mapping):
    return pd.DataFrame(**mapping) if "columns" in mapping else mapping


def read_records(directory):
    for line in (directory / "recorded.jsonl").read_text().splitlines():
        record = json.loads(line, object_hook=decode_frame)
        yield record | {"model": f"{directory.name}/{record['model']}"}


RECORDS = [
    record
    for directory in sorted(TEST_DIRECTORY.glob("models_v*"))
    for record in read_records(directory)
]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["model"])
def test_stored_model_gives_recorded_log_likelihood(record):
    model = sc.load(TEST_DIRECTORY / record["model"])
    actual = model.log_likelihood(**record["arguments"])
    assert actual == pytest.approx(record["log_likelihood"], rel=1e-9)


def test_fixtures_cover_every_estimator_and_family():
    stored = "".join((TEST_DIRECTORY / record["model"]).read_text() for record in RECORDS)
    classes = [item for name in sc.__all__ if isinstance(item := getattr(sc, name), type)]
    patterns = [f'"estimator": "{cls.__name__}"' for cls in classes if issubclass(cls, Estimator)]
    patterns += [f'"$family": ["{cls.name}"' for cls in classes if issubclass(cls, Family)]
    assert [pattern for pattern in patterns if pattern not in stored] == []


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        ("segmenter", r'"scale": [^}]*', '"scale": {"$array": [[]]', "scale must have a number"),
        ("pcfg_trained", r'"max_chart_bytes": [^,]*', '"max_chart_bytes": ""', "max_chart_bytes"),
    ],
)
def test_load_rejects_corrupt_field(name, pattern, replacement, message, tmp_path):
    text = re.sub(pattern, replacement, (TEST_DIRECTORY / "models_v1" / f"{name}.json").read_text())
    (tmp_path / "model.json").write_text(text)
    with pytest.raises(sc.DataError, match=message):
        sc.load(tmp_path / "model.json")
