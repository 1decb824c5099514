"""Model files: lossless, written atomically, and validated on load."""

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softcount as sc
from tests.oracles import BLOBS, GROUPS, assert_bitwise_equal

VERSION_1_DIRECTORY = Path(__file__).parent / "models_v1"
VERSION_1_PATHS = sorted(VERSION_1_DIRECTORY.glob("*.json"))

FRAME = pd.DataFrame(BLOBS, columns=["größe", "$y"]).assign(
    colour=np.where(GROUPS, "rød", "$array"), flag=np.arange(300) % 3 == 0, count=GROUPS * 3
)
FRAME = FRAME.assign(trip=np.arange(300) // 100, side=np.where(GROUPS, "east", "west"))
FAMILY = {("größe", "$y"): "gaussian", ("colour", "flag"): "categorical", "count": sc.Binomial(3)}


@pytest.fixture(scope="module")
def model():
    init = {"stop": np.array([0.01, 0.02])}
    hmm = sc.HMM(2, FAMILY, stop=True, init=init, fixed={"stop": [True, False]}, pseudocount=0.5)
    return hmm.fit(FRAME, groups="trip", labels="side")


@pytest.fixture(scope="module")
def text(model, tmp_path_factory):
    sc.save(model, path := tmp_path_factory.mktemp("saved") / "model.json")
    return path.read_text()


@pytest.fixture(scope="module")
def load_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("edited") / "model.json"

    def load_content(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return sc.load(path)

    return load_content


def test_round_trip_preserves_estimator(model, text, load_text, tmp_path):
    loaded = load_text(text)
    assert_bitwise_equal(loaded.params_, model.params_)
    assert (repr(loaded), repr(loaded.result_)) == (repr(model), repr(model.result_))
    assert loaded.predict(FRAME).equals(model.predict(FRAME))
    assert loaded.sample(30)[0].equals(model.sample(30)[0])
    assert_bitwise_equal(loaded.fit(FRAME, groups="trip", labels="side").params_, model.params_)
    sc.save(load_text(text), tmp_path / "resaved.json")
    assert (tmp_path / "resaved.json").read_text() == text


@given(means=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4))
def test_round_trip_preserves_float_bits(means, tmp_path_factory):
    params = {"weights": [1], "means": [means], "covariances": [1.0]}
    path = tmp_path_factory.getbasetemp() / "bits.json"
    sc.save(sc.Mixture.from_params(params), path)
    assert sc.load(path).means_.tobytes() == np.array(means).tobytes()


@pytest.mark.parametrize(
    "levels",
    [[True, False], [1, "1.5"], [10**18, -1], [0.5, 2.5]],
    ids=str,
)
def test_round_trip_preserves_category_and_label_types(levels, tmp_path):
    values = pd.Series(list(levels) * 5, dtype=object)
    model = sc.Mixture(2, "categorical").fit(values, labels=values)
    sc.save(model, tmp_path / "model.json")
    assert repr(sc.load(tmp_path / "model.json").predict(values).tolist()) == repr(values.tolist())


@pytest.mark.filterwarnings("error")
def test_loaded_model_matches_interval_and_date_categories(tmp_path):
    days = pd.date_range("2020", periods=2)[GROUPS]
    frame = pd.DataFrame({"bin": pd.cut(BLOBS[:, 0], 4), "time": days, "day": days.date})
    sc.save(
        model := sc.Mixture(1, {tuple(frame): "categorical"}).fit(frame), tmp_path / "model.json"
    )
    assert sc.load(tmp_path / "model.json").score(frame) == model.score(frame)


def test_failed_save_preserves_existing_file(model, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("no space left")

    (path := tmp_path / "model.json").write_text("before")
    with pytest.raises(ValueError, match="not fitted"):
        sc.save(sc.Mixture(), path)
    with pytest.raises(TypeError, match="and then a path"):
        sc.save(path, model)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        sc.save(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["before"]


@pytest.mark.parametrize(
    "content",
    ["", "[]", "{}", "null", "x,y\n1,2", "[" * 100_000, b"\x80\x04\x95"],
    ids=lambda c: repr(c[:9]),
)
def test_load_rejects_other_file_types(load_text, content):
    with pytest.raises(sc.DataError, match=r"model\.json is not a usable softcount model"):
        load_text(content)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "upgrade"),
        ('"HMM"', '"save"', "no estimator named 'save'"),
        ('"start": [', '"start": [0.5, ', "start|labels"),
        ('"means"', '"averages"', "unknown parameter 'averages'"),
        ('"n_parameters"', '"n"', "'n_parameters' is missing"),
    ],
)
def test_load_error_names_invalid_field(text, load_text, old, new, message):
    with pytest.raises(sc.DataError, match=message):
        load_text(text.replace(old, new))


@given(fraction=st.floats(0, 0.999))
def test_load_rejects_truncated_file(text, load_text, fraction):
    with pytest.raises(sc.DataError):
        load_text(text[: int(fraction * (len(text) - 2))])


def iter_entries(node):
    """Yield every (container, key) of a JSON document."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from iter_entries(node[key])


DELETE = object()
CORRUPT_VALUES = [
    DELETE,
    None,
    True,
    -1,
    0,
    10**30,
    0.5,
    float("nan"),
    "",
    "x",
    [],
    [[]],
    [1, 1],
    {},
]


def corrupt_entry(document, data):
    """Delete or overwrite one entry of `document`, drawn from the Hypothesis `data`."""
    entries = list(iter_entries(document))
    container, key = entries[data.draw(st.integers(0, len(entries) - 1))]
    if (value := data.draw(st.sampled_from(CORRUPT_VALUES))) is DELETE:
        del container[key]
    else:
        container[key] = value


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@settings(max_examples=400)
@given(data=st.data())
def test_corrupt_file_is_rejected_or_loads_usable_model(text, load_text, data):
    document = json.loads(text)
    corrupt_entry(document, data)
    try:
        model = load_text(json.dumps(document))
        assert np.isfinite(model.log_likelihood(model.sample(5)[0]))
        assert np.isfinite(model.bic())
        assert len(model.predict(FRAME[:9])) == 9
    except sc.DataError:
        pass


def test_schema_entry_stores_columns_and_roles(text):
    assert json.loads(text)["schema"] == {
        "columns": ["größe", "$y", "colour", "flag", "count"],
        "unused_columns": [],
        "roles": {"groups": "trip", "labels": "side"},
        "column_roles": {"columns": [], "roles": [], "time_index": None},
        "reader_options": {},
    }


@pytest.mark.parametrize("path", VERSION_1_PATHS, ids=lambda path: path.stem)
def test_version_1_file_round_trips_through_current_version(path, tmp_path):
    migrated = sc.load(path)
    sc.save(migrated, tmp_path / "model.json")
    reloaded = sc.load(tmp_path / "model.json")
    assert reloaded.fitted_.schema == migrated.fitted_.schema
    assert_bitwise_equal(reloaded.params_, migrated.params_)


def test_migration_moves_sample_weight_column_to_schema(load_text):
    document = json.loads((VERSION_1_DIRECTORY / "mixture_gaussian_full.json").read_text())
    model = load_text(json.dumps(document | {"sample_weight_column": "count"}))
    assert model.fitted_.schema.roles == {"sample_weight": "count"}


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@pytest.mark.parametrize("path", VERSION_1_PATHS, ids=lambda path: path.stem)
@settings(max_examples=40)
@given(data=st.data())
def test_corrupt_file_of_any_estimator_raises_only_data_error(path, load_text, data):
    document = json.loads(path.read_text())
    corrupt_entry(document, data)
    with suppress(sc.DataError):
        load_text(json.dumps(document))
