import json

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len
from sklearn.exceptions import NotFittedError

import softcount as sc
from softcount.engine.result import StartResult
from softcount.models.display import TextTable
from softcount.models.summary import count_starts_at_best


@pytest.fixture(scope="module")
def penguins(examples):
    return sc.read_table(examples / "penguins.csv").drop(columns=["sex", "year"]).dropna()


@pytest.fixture(scope="module")
def labelled_model(penguins):
    return sc.Mixture(3).fit(penguins, labels="species")


def test_tables_match_group_statistics_for_labelled_fit(penguins, labelled_model):
    tables = labelled_model.summary().tables
    for species, group in penguins.groupby("species"):
        parameters = tables["parameters"][species]
        assert tables["weights"].loc[species, "weight"] == pytest.approx(len(group) / len(penguins))
        assert parameters["body_mass_g", "mean"] == pytest.approx(group.body_mass_g.mean())
        assert parameters["body_mass_g", "sd"] == pytest.approx(group.body_mass_g.std(ddof=0))
        assert parameters["island", "Dream"] == pytest.approx((group.island == "Dream").mean())
        assert tables["correlations"][species]["bill_depth_mm", "body_mass_g"] == pytest.approx(
            group.bill_depth_mm.corr(group.body_mass_g)
        )
    assert tables["families"].loc["Categorical", "columns"] == ["island"]


def test_summary_is_unchanged_by_save_and_load(labelled_model, tmp_path):
    sc.save(labelled_model, tmp_path / "model.json")
    summary, loaded = labelled_model.summary(), sc.load(tmp_path / "model.json").summary()
    assert str(loaded) == str(summary) == repr(summary)
    assert json.loads(json.dumps(summary.to_dict(), allow_nan=False)) == loaded.to_dict()
    assert summary.fit["bic"] == labelled_model.bic()


def test_summary_omits_fit_statistics_for_from_params():
    summary = sc.Mixture.from_params({"weights": [0.25, 0.75], "rates": [[2], [90]]}).summary()
    assert summary.fit == {"n_parameters": 3}
    assert ["0", "rate", "2.00", "90.00"] in [line.split() for line in str(summary).splitlines()]


def test_summary_and_plot_raise_if_not_fitted():
    for method in (sc.Mixture().summary, sc.HMM().plot):
        with pytest.raises(NotFittedError):
            method()


def test_wide_summary_displays_informative_columns_and_retains_all():
    means = np.zeros((2, 100))
    means[1, [17, 83]] = 5
    names = tuple(f"c{j:02}" for j in range(100))
    params = {"weights": [0.5, 0.5], "means": means, "covariances": [np.eye(100)] * 2}
    summary = sc.Mixture.from_params(params, {names: sc.Gaussian()}).summary()
    lines = str(summary).splitlines()
    assert {"c17", "c83"} <= {line.split()[0] for line in lines if " mean " in line}
    assert len(lines) < 70
    assert len(summary.tables["parameters"]) == 200
    assert len(summary.tables["correlations"]) == 4950


def test_summary_lists_distinctive_values_of_large_vocabulary():
    words = [f"w{v}" for v in range(10_000)]
    counts = np.ones((45, 10_000))
    counts[:, 0] = 5000  # The most frequent word in every state, so it is not distinctive.
    counts[range(45), range(100, 145)] = 500
    params = {
        "start": np.full(45, 1 / 45),
        "transitions": np.roll(np.eye(45), 1, axis=1),
        "probabilities": counts / counts.sum(axis=1, keepdims=True),
    }
    summary = sc.HMM.from_params(params, sc.Categorical(words)).summary()
    assert [values[0] for values in summary.tables["telling values"]["values"]] == words[100:145]
    lines = str(summary).splitlines()
    assert len(lines) < 170
    assert max(map(len, lines)) <= 100


def test_summary_escapes_user_text():
    names = ["<script>", "[bold]", "\x1b[2J", "two\nlines", "\u202eback"]
    frame = pd.DataFrame(dict.fromkeys(names, names * 4))
    summary = sc.Mixture(5, "categorical").fit(frame, labels=names * 4).summary()
    assert all(line.isprintable() for line in str(summary).split("\n"))
    for escaped in ("<script>", "[bold]", r"\x1b[2J", r"two\nlines"):
        assert escaped in str(summary)
    assert "<script>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([3697.2, -5076.0], ["3,697", "-5,076"]),
        ([0.5, -1e-9], ["0.500", "0.000"]),
        ([1e9, 1e9 + 6], ["1,000,000,000.0", "1,000,000,006.0"]),
        ([2e-7, 6e-6], ["2.000e-07", "6.000e-06"]),
        ([np.inf, np.nan], ["inf"]),
    ],
)
def test_text_table_formats_distinguishing_digits(values, expected):
    _, line = TextTable(pd.DataFrame([values])).iter_lines()
    assert line.split()[1:] == expected


def test_text_table_wraps_and_aligns_wide_characters():
    lines = list(TextTable(pd.DataFrame(np.ones((2, 30)), ["重量", "mass"])).iter_lines())
    assert len({cell_len(line) for line in lines[:3]}) == 1
    assert max(map(cell_len, lines)) <= 100
    assert "\n".join(lines).count("1.000") == 60


def test_best_start_count_excludes_degenerate_starts():
    outcomes = [(5.0, True), (-10.0, False), (-10.01, False), (-14.0, False)]
    assert (
        count_starts_at_best(
            [StartResult(value, 9, "converged", is_degenerate) for value, is_degenerate in outcomes]
        )
        == 2
    )
