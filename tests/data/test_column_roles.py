"""Columns that are not measurements, and the row order of sequences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softcount as sc
from softcount.data.column_names import classify_name
from softcount.data.column_roles import infer_column_roles
from softcount.data.table import to_table
from tests.scale.helpers import make_dask_frame

pytestmark = pytest.mark.filterwarnings("error", "ignore::softcount.FitWarning")

ROW_COUNT = 300
RNG = np.random.default_rng(0)
ROWS = np.arange(ROW_COUNT)
RETAINED = np.sort(RNG.choice(400, ROW_COUNT, replace=False))
SHUFFLED = RNG.permutation(ROW_COUNT)
DAYS = pd.date_range("2021-11-01", periods=ROW_COUNT)
STATES = ROWS // 10 % 3
SIGNAL = 6.0 * STATES + RNG.normal(size=ROW_COUNT)
DATE_FORMATS = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d.%m.%y",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%a %d %b %Y %H:%M",
    "%d%b%Y",
    "%Y%m%d",
    "%G-W%V-%u",
    "%Y-%m-%dT%H:%M:%S+01:00",
]
MONTHS = pd.period_range("1990-01", periods=ROW_COUNT, freq="M")
CLOCKS = {
    **{format: {"when": DAYS.strftime(format)} for format in DATE_FORMATS},
    "datetime": {"when": DAYS.tz_localize("UTC")},
    "date objects": {"when": DAYS.date},
    "integer date": {"when": DAYS.strftime("%Y%m%d").astype(int)},
    "periods": {"when": MONTHS},
    "months": {"when": MONTHS.strftime("%Y-%m")},
    "Excel months": {"when": MONTHS.strftime("%b-%y")},
    "ambiguous day": {"when": MONTHS.strftime("01/%m/%Y")},
    "quarters": {"when": pd.period_range("1940", periods=ROW_COUNT, freq="Q").strftime("Q%q %Y")},
    "calendar fields": {"Year": DAYS.year, "Month": DAYS.month, "Day": DAYS.day},
    "date and time": {
        "date": DAYS[ROWS // 4].astype(str),
        "time": [f"{6 * (i % 4)}:00" for i in ROWS],
    },
    "jitter": {"time_s": 0.02 * RETAINED + RNG.normal(0, 0.001, ROW_COUNT)},
    "events": {"timestamp": 1.7e9 + RNG.exponential(size=ROW_COUNT).cumsum()},
    "Unix time": {"logged": 1.7e9 + 60 * ROWS + RNG.integers(5, size=ROW_COUNT)},
    "month names": {"year": MONTHS.year, "month": MONTHS.strftime("%B")},
    "year and quarter": {"year": 1940 + ROWS // 4, "quarter": ROWS % 4 + 1},
    "t": {"t": ROWS / 10},
}


def infer_excluded(columns, lengths=None):
    return infer_column_roles(to_table(pd.DataFrame(columns).assign(y=SIGNAL)), lengths).excluded


def fit_chain(data, **fit_params):
    init = {"means": [0, 6, 12], "covariances": [1, 1, 1]}
    return sc.HMM(3, init=init, n_init=1).fit(data, **fit_params)


@pytest.fixture(scope="module")
def expected_transitions():
    return fit_chain(SIGNAL).transitions_


@pytest.mark.parametrize("name", CLOCKS)
@pytest.mark.parametrize(
    "order", [ROWS, ROWS[::-1], SHUFFLED], ids=["sorted", "reversed", "shuffled"]
)
def test_sequence_is_sorted_by_time(name, order):
    frame = pd.DataFrame(CLOCKS[name]).assign(y=SIGNAL).iloc[order]
    assert_array_equal(sc.HMM().read_inputs(frame).table.values, SIGNAL[:, None])
    assert set(sc.Mixture().read_inputs(frame).column_roles.excluded.values()) == {"time"}


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("x1", RETAINED, "row number"),
        ("x1", RETAINED[SHUFFLED], "row number"),
        ("x1", np.sort(RNG.choice(10**5, ROW_COUNT, replace=False)), "row number"),
        ("Patient No", 10 * SHUFFLED, "row number"),
        ("subject", ROWS // 10, "identifier"),
        ("customerId", RNG.integers(20, size=ROW_COUNT), "identifier"),
        ("day", ROWS % 30, "time"),
        ("dose", ROWS, None),
        ("dose", ROWS / 4, None),
        ("x", 5 * ROWS, None),
        ("time", np.sort(RNG.exponential(size=ROW_COUNT)), None),
        ("reaction_time", RNG.integers(300, 800, ROW_COUNT), None),
        ("days", np.sort(RNG.geometric(0.1, ROW_COUNT)), None),
        ("salary", RNG.choice(np.arange(190_000, 210_000), ROW_COUNT, replace=False), None),
        ("drb1", RNG.choice(["01:01", "04:01", "15:01"], ROW_COUNT), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_role_depends_on_name_and_values(name, values, role):
    assert infer_excluded({name: values}).get(name) == role


def test_results_follow_input_rows_after_reload(tmp_path, expected_transitions):
    frame = pd.DataFrame({"date": DAYS.strftime("%d/%m/%Y"), "y": SIGNAL}).iloc[SHUFFLED]
    sc.save(fit_chain(frame), tmp_path / "model.json")
    model = sc.load(tmp_path / "model.json")
    assert_allclose(model.transitions_, expected_transitions)
    assert_allclose(model.log_likelihood(frame), model.log_likelihood(SIGNAL))
    assert_array_equal(model.predict(frame), STATES[SHUFFLED])
    assert model.impute(frame.assign(y=frame.y.mask(frame.index == 15))).y[15] == pytest.approx(
        6, abs=1
    )
    roles = model.summary().tables["columns"]["role"]
    assert roles.to_dict() == {"date": "time (orders the rows)", "y": "fitted"}


def test_datetime_index_orders_rows(expected_transitions):
    assert_allclose(fit_chain(pd.Series(SIGNAL, DAYS)[::-1]).transitions_, expected_transitions)


@pytest.mark.parametrize(
    "times",
    [
        pd.bdate_range("2020", periods=ROW_COUNT),
        ROWS // 3,
        np.where(ROWS % 7 == 0, np.nan, ROWS),
        ROWS % 100,
        pd.date_range("2020-01-01 22:00", periods=ROW_COUNT, freq="min").strftime("%H:%M:%S"),
    ],
    ids=["business days", "repeated", "lost", "restart", "midnight"],
)
@pytest.mark.parametrize("step", [1, -1])
def test_irregular_clock_is_accepted(times, step):
    frame = pd.DataFrame({"time": times, "y": SIGNAL})[::step]
    assert_array_equal(sc.HMM().read_inputs(frame).table.values, SIGNAL[:, None])


def test_short_shuffled_sequences_are_sorted():
    frame = pd.DataFrame({"person": ROWS // 5, "visit": ROWS % 5, "y": SIGNAL})
    frame = frame.iloc[SHUFFLED].sort_values("person", kind="stable")
    assert_array_equal(sc.HMM().read_inputs(frame, groups="person").table.values, SIGNAL[:, None])


def test_shuffled_repeated_times_are_rejected():
    frame = pd.DataFrame({"date": DAYS[ROWS // 10], "y": SIGNAL}).iloc[SHUFFLED]
    with pytest.raises(sc.DataError, match="'date' is out of order"):
        sc.HMM().fit(frame)


def test_partitioned_input_has_same_roles(tmp_path):
    frame = pd.DataFrame({"unit": ROWS // 100, "time": ROWS % 100 / 10, "y": SIGNAL})
    expected = fit_chain(frame, groups="unit")
    frame[::-1].to_csv(tmp_path / "log.csv")
    scan = sc.scan_table(tmp_path / "log.csv", piece_bytes=2000)
    for data in (scan, make_dask_frame(frame[::-1].reset_index(drop=True), [150])):
        actual = fit_chain(data, groups="unit")
        assert list(actual.families_) == [("y",)]
        assert_allclose(actual.transitions_, expected.transitions_, atol=1e-4)


def test_family_mapping_overrides_inference():
    frame = pd.DataFrame({"time": ROWS / 10, "y": SIGNAL})
    assert list(sc.Mixture(1, "gaussian").fit(frame).families_) == [("y",)]
    assert list(sc.Mixture(1, {("time", "y"): "gaussian"}).fit(frame).families_) == [("time", "y")]


@pytest.mark.parametrize("name", ["zipCode", "zip_home"])
def test_postcode_is_category(name):
    frame = pd.DataFrame({name: 10_001 + 37 * (SHUFFLED % 15), "y": SIGNAL})
    assert sc.Mixture(1).fit(frame).families_[(name,)] == sc.Categorical()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lines_of_code", "none"),
        ("time_on_phone", "time"),
        ("area_code", "code"),
        ("MRN", "identifier"),
    ],
)
def test_name_hint_follows_head_noun(name, expected):
    assert classify_name(name) == expected


def test_row_names_are_not_fitted_instead_of_the_only_other_column():
    frame = pd.DataFrame({"x1": ROWS + 1, "date": 1851 + np.sort(SIGNAL)})
    roles = infer_column_roles(to_table(frame), np.array([ROW_COUNT]))
    assert roles.excluded == {"x1": "row number"}


def test_integers_with_a_suffixed_label_are_categories():
    families = [*map(str, ROWS[1:] // 10), "13A"]
    model = sc.Mixture(1).fit(pd.DataFrame({"family": families, "height": SIGNAL}))
    assert model.n_parameters_ == 2 + 30
