import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from softcount.core.progress import ProgressBar

BILL_COLUMNS = "bill_length_mm,bill_depth_mm"


def test_fit_mixture_reaches_known_optimum(run_cli):
    result = run_cli("fit mixture faithful.csv -k 2 -o model.json --errors none --json")
    assert result.json["log_likelihood"] == pytest.approx(-1130.264, abs=1e-3)
    assert (result.json["n_observations"], result.err) == (272, "")
    assert run_cli("show model.json --json").json == result.json
    assert run_cli("show model.json").out.strip() == str(sc.load("model.json").summary()).strip()


def test_fit_reads_standard_input(run_cli, faithful_model):
    result = run_cli("fit mixture - --n-init 1 --json", stdin=Path("faithful.csv").read_text())
    assert result.json["log_likelihood"] == pytest.approx(faithful_model.log_likelihood_)


def test_fit_combines_selection_bootstrap_and_report(run_cli):
    command = "fit mixture faithful.csv -k 1:3 --n-init 2 --bootstrap 5"
    actual = run_cli(f"{command} --report report.html --json").json
    assert (len(actual["params"]["weights"]), len(actual["selection"])) == (2, 3)
    assert actual["bootstrap"]
    assert "eruptions" in Path("report.html").read_text()
    assert {"Selection", "Bootstrap"} <= set(run_cli(command).out.splitlines())


def test_fit_weights_equal_repeated_rows(run_cli):
    Path("counts.csv").write_text("x,n\n0,3\n4,1\n")
    actual = run_cli("fit mixture counts.csv -k 1 --family poisson --weights n --json").json
    assert (actual["params"]["rates"], actual["n_observations"]) == ([[1.0]], 4)


def test_fit_labels_determine_size_and_predictions(run_cli):
    run_cli(f"fit mixture penguins.csv --columns {BILL_COLUMNS} --labels species -o model.json")
    assert len(sc.load("model.json").weights_) == 3
    rows = run_cli("predict model.json penguins.csv").table
    assert (rows.species == rows.component).mean() > 0.95


def test_fit_infers_family_of_unlisted_columns(run_cli):
    options = "--family year=poisson --covariance diag --n-init 1 -o model.json"
    run_cli(f"fit mixture penguins.csv --columns {BILL_COLUMNS},island,year {options}")
    assert sc.load("model.json").families_ == {
        ("year",): sc.Poisson(),
        tuple(BILL_COLUMNS.split(",")): sc.Gaussian("diag"),
        ("island",): sc.Categorical(),
    }


def test_fit_preserves_fixed_initial_values(run_cli):
    Path("start.json").write_text(json.dumps({"weights": [0.2, 0.3, 0.5]}))
    actual = run_cli("fit mixture faithful.csv --init start.json --fixed weights --n-init 1 --json")
    assert actual.json["params"]["weights"] == pytest.approx([0.2, 0.3, 0.5])


def test_init_model_supplies_size_columns_and_families(run_cli):
    options = f"-k 3 --columns {BILL_COLUMNS},sex --covariance tied --n-init 1 --json"
    first = run_cli(f"fit mixture penguins.csv {options} -o model.json").json
    second = run_cli("fit mixture penguins.csv --init model.json --json").json
    assert second["log_likelihood"] == pytest.approx(first["log_likelihood"])


def test_fit_hmm_splits_table_by_groups(run_cli):
    frame = pd.read_csv("faithful.csv").assign(day=np.arange(272) // 68)
    frame.to_csv("days.csv", index=False)
    expected = sc.HMM(2, stop=True, n_init=1).fit(frame[["waiting", "day"]], groups="day")
    options = "--columns waiting --groups day --stop --n-init 1 -o model.json --json"
    for command in (f"fit hmm days.csv {options}", "score model.json days.csv --json"):
        assert run_cli(command).json["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    runs = run_cli("predict model.json days.csv --segments").table
    assert runs.groupby("sequence").end.max().tolist() == [68] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "absent.csv: No such file"),
        ("faithful.csv -k 0", "-k must be"),
        ("faithful.csv -k 3:2", "-k must be"),
        ("faithful.csv --criterion aic", "give a range"),
        ("faithful.csv --columns wait", "no column 'wait'"),
        ("faithful.csv --labels kind", "no column 'kind'"),
        ("faithful.csv --family normal", "one of"),
        ("faithful.csv --family binomial", "trials"),
        ("faithful.csv --trials 3", "--trials"),
        ("faithful.csv --family poisson", "row 2, column 'eruptions'"),
        ("faithful.csv --fixed means", "init must give"),
        ("faithful.csv --init faithful.csv", "not JSON"),
        ("faithful.csv --report absent/report.html", "No such file"),
        ("faithful.csv --report .", "directory"),
        ("faithful.csv --report ./faithful.csv", "also an input"),
        ("faithful.csv --report model.json", "also another output"),
        ("NC_001416.fasta", "needs a table"),
    ],
)
def test_fit_rejects_invalid_input_and_preserves_output(run_cli, arguments, message):
    Path("model.json").write_text("as it was")
    before = set(Path().iterdir())
    assert message in run_cli(f"fit mixture {arguments} -o model.json").error_message
    assert (Path("model.json").read_text(), set(Path().iterdir())) == ("as it was", before)


def test_fit_rejects_table_suffix_for_model(run_cli):
    assert "softcount predict" in run_cli("fit mixture faithful.csv -o labelled.csv").error_message
    assert not Path("labelled.csv").exists()


def test_error_locates_row_by_line_number(run_cli):
    Path("data.csv").write_text("Counts by day\n\na,b\n1,2\n\n3,4\n5,-6\n")
    assert "row 7, column 'b'" in run_cli("fit mixture data.csv --family poisson").error_message


def test_convergence_warning_names_cli_option(run_cli):
    lines = run_cli("fit mixture faithful.csv --max-iter 1 --n-init 1").err.splitlines()
    assert len(lines) == 1
    assert lines[0].startswith("warning: ")
    assert lines[0].endswith("raise --max-iter")


@pytest.mark.parametrize("size", ["2", "2:3"])
def test_interrupt_saves_best_model(run_cli, monkeypatch, size):
    steps = iter(range(1, -100_000, -1))

    def raise_interrupt(*_):
        if next(steps) == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(ProgressBar, "show_progress", raise_interrupt)
    result = run_cli(f"fit mixture faithful.csv -k {size} -o model.json")
    assert result.status == 130
    assert "unfinished" in result.err
    assert "eruptions" in result.out
    assert sc.load("model.json").result_.stop_reason == "interrupted"

    Path("model.json").write_text("an earlier result")
    steps = iter(range(1, -100_000, -1))
    result = run_cli(f"fit mixture faithful.csv -k {size} -o model.json")
    assert "saved in model.unfinished.json" in result.err
    assert Path("model.json").read_text() == "an earlier result"
    assert sc.load("model.unfinished.json").result_.stop_reason == "interrupted"


def test_output_escapes_column_names(run_cli):
    names = ["<script>", "[bold]", "$x^$", "=1+1", "\x1b[2J"]
    values = np.random.default_rng(0).normal(size=(40, 5))
    pd.DataFrame(values, columns=names).to_csv("odd.csv", index=False)
    out = run_cli("fit mixture odd.csv -k 1 --bootstrap 3 -o model.json").out
    assert all(name in out for name in names[:4])
    assert "\x1b" not in out
    rows = run_cli("predict model.json odd.csv").table
    assert list(rows)[:4] == [*names[:3], "'=1+1"]
    np.testing.assert_allclose(rows.iloc[:, :5], values)
