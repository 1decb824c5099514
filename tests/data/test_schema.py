"""Column matching and roles, which all estimators share through `Schema`."""

import inspect

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from softcount.data.inputs import FitInputs
from softcount.data.schema import Schema
from softcount.data.table import to_table
from softcount.models.estimator import Estimator
from tests.oracles import BLOBS

NAMED = Schema(["id", "x", "y"], unused_columns=["id"])
FRAME = pd.DataFrame(BLOBS, columns=["x", "y"]).assign(trip=np.arange(300) // 100)
ESTIMATOR_CLASSES = [
    exported
    for name in sc.__all__
    if isinstance(exported := getattr(sc, name), type) and issubclass(exported, Estimator)
]


def make_frame(*columns):
    return pd.DataFrame(np.zeros((1, len(columns))), columns=list(columns))


@pytest.mark.parametrize(
    ("schema", "data", "expected"),
    [
        (NAMED, make_frame("y", "extra", "x"), ["y", "extra", "x"]),
        (NAMED, make_frame("Y", "X"), ["y", "x"]),
        (NAMED, make_frame("x", "X", "y"), ["x", "X", "y"]),
        (NAMED, np.zeros((1, 3)), ["id", "x", "y"]),
        (NAMED, np.zeros((1, 2)), ["x", "y"]),
        (Schema(range(2)), make_frame("a", "b"), [0, 1]),
        (Schema(range(2)), make_frame(1, 0), [1, 0]),
        (Schema(range(4), unused_columns=[0]), make_frame(2, 1, 3), [2, 1, 3]),
        (Schema([1, 2]), make_frame(0, 1, 2), [0, 1, 2]),
    ],
)
def test_match_columns_renames_without_reordering(schema, data, expected):
    assert list(schema.match_columns(to_table(data), "Mixture").columns) == expected


@pytest.mark.parametrize("data", [np.zeros((1, 3)), make_frame(0, 1, 2)])
def test_match_columns_rejects_other_count_of_unnamed_columns(data):
    with pytest.raises(sc.DataError, match="3 features, but Mixture is expecting 2"):
        Schema(range(2)).match_columns(to_table(data), "Mixture")


def test_from_inputs_records_roles_and_unused_columns():
    frame = FRAME.assign(weight=1.0)
    inputs = FitInputs.from_sequences(frame, groups=frame["trip"], sample_weight="weight")
    expected = Schema(["x", "y"], ["x"], {"groups": "trip", "sample_weight": "weight"})
    assert Schema.from_inputs(inputs, ["y"]) == expected
    assert Schema.from_state(expected.to_state()) == expected


@pytest.mark.parametrize(
    "invalid_fields",
    [{"columns": ["x", "x"]}, {"columns": [[]]}, {"unused_columns": ["z"]}, {"roles": {"y": 1}}],
)
def test_from_state_rejects_invalid_field(invalid_fields):
    with pytest.raises(sc.DataError):
        Schema.from_state(NAMED.to_state() | invalid_fields)


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@pytest.mark.parametrize("estimator_class", [sc.HMM, sc.StateSpace])
@pytest.mark.parametrize("groups", ["trip", FRAME["trip"]], ids=["name", "series"])
def test_groups_column_is_remembered_until_next_fit(estimator_class, groups):
    model = estimator_class(2, n_init=1, max_iter=5).fit(FRAME, groups=groups)
    assert len(model.score_samples(FRAME)) == 3
    assert len(model.score_samples(FRAME, lengths=[300])) == 1
    assert len(model.fit(FRAME[["x", "y"]]).score_samples(FRAME)) == 1


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_input_spec_agrees_with_fit_signature(estimator_class):
    spec = estimator_class.input_spec
    expected = {"self", "X", "y", "on_step", "checkpoint", *spec.fit_params}
    assert set(inspect.signature(estimator_class.fit).parameters) == expected
    assert spec.predicts_probabilities == hasattr(estimator_class, "predict_proba")


def test_score_rejects_unknown_argument():
    with pytest.raises(TypeError, match="unexpected keyword argument 'lengths'"):
        sc.Mixture(1).fit(BLOBS).score(BLOBS, lengths=[300])
