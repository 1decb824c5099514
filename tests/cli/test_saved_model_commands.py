from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from softcount.partitioned import sources

TAGGED = "the/DET cat/NOUN\n\na/DET dog/NOUN\n"


def test_predict_preserves_input_rows(run_cli, faithful_model):
    lines = ["waiting,component,probability,eruptions", "79,007,NA,3.600", "54,1,oops,1.80"]
    Path("new.csv").write_text("\n".join(lines))
    written = run_cli("predict faithful.json new.csv").out.splitlines()
    added = [",component_2,probability_2", ",1,1", ",0,1"]
    assert written == [line + suffix for line, suffix in zip(lines, added, strict=True)]


def test_predict_matches_library(run_cli, faithful_model):
    rows = run_cli("predict faithful.json faithful.csv --probabilities").table
    expected = faithful_model.predict_proba(rows).to_numpy()
    np.testing.assert_array_equal(rows.component, expected.argmax(axis=1))
    np.testing.assert_allclose(rows.probability, expected.max(axis=1), atol=1e-6)
    np.testing.assert_allclose(rows.iloc[:, -2:], expected, atol=1e-6)


def test_score_matches_library(run_cli, faithful_model):
    actual = run_cli("score faithful.json faithful.csv --json").json
    assert actual["log_likelihood"] == pytest.approx(faithful_model.log_likelihood_)
    assert actual["n_observations"] == 272
    assert "-1130.26" in run_cli("score faithful.json faithful.csv").out


def test_score_writes_null_for_infinite_log_likelihood(run_cli):
    sc.save(sc.HMM.from_params({"start": [1], "transitions": [[1]], "rates": [0]}), "model.json")
    result = run_cli("score model.json - --json", stdin="x\n0\n3\n")
    assert result.json["log_likelihood"] is None


def test_impute_changes_only_missing_cells(run_cli, faithful_model):
    text = "eruptions,waiting,note\n3.600,,NA\n1.80,54,\n"
    lines = run_cli("impute faithful.json -", stdin=text).out.splitlines()
    expected = faithful_model.impute(
        pd.DataFrame({"eruptions": [3.6], "waiting": [np.nan]})
    ).waiting[0]
    first, filled, note = lines[1].split(",")
    assert (first, float(filled), note) == ("3.600", pytest.approx(expected), "NA")
    assert lines[2] == "1.80,54,"


def test_predict_preserves_training_column_types(run_cli):
    run_cli(
        "fit mixture - -k 1 -o model.json", stdin="code,x\n1,.1\nA,.7\nB,.4\nC,.2\n1,.5\nA,.9\n"
    )
    assert len(run_cli("predict model.json -", stdin="code,x\n1,.5\n1,.6\nA,.7\n").table) == 3


def test_sample_is_repeatable(run_cli, faithful_model):
    rows = run_cli("sample faithful.json -n 2000 --seed 1").table
    assert rows.waiting.mean() == pytest.approx(70.9, abs=1.5)
    assert rows.equals(run_cli("sample faithful.json -n 2000 --seed 1").table)
    assert not rows.equals(run_cli("sample faithful.json -n 2000 --seed 2").table)


def test_fit_hmm_trains_tagger_on_tagged_text(run_cli):
    assert run_cli("fit hmm - --stop -o model.json", stdin=TAGGED).status == 0
    assert run_cli("predict model.json -", stdin="a cat\n").out == "a/DET cat/NOUN\n"
    samples = run_cli("sample model.json --sequences 2").out.split()
    assert [token.split("/")[1] for token in samples] == ["DET", "NOUN"] * 2
    assert run_cli("sample model.json --sequences 2 -o samples.csv").status == 0
    assert list(pd.read_csv("samples.csv")) == ["sequence", "x1", "state"]


def test_fit_hmm_ignores_tags_on_request(run_cli):
    run_cli("fit hmm - --ignore-tags -k 1 -o model.json", stdin=TAGGED)
    assert run_cli("predict model.json -", stdin="cat\n").out == "cat/0\n"


def test_predict_fills_conllu_tags(run_cli):
    run_cli("fit hmm - -o model.json", stdin=TAGGED)
    text = "# sent_id = 1\n1\ta\ta\t{}\t_\t_\t2\tdet\t_\t_\n2\tcat\tcat\t{}\t_\t_\t0\troot\t_\t_\n"
    written = run_cli("predict model.json -", stdin=text.format("_", "_")).out
    assert written == text.format("DET", "NOUN")


def test_predict_writes_segments_for_fasta(run_cli):
    Path("dna.fa").write_text(">one\n" + "AATAT" * 20 + "ggcgc" * 20 + "\n")
    run_cli("fit hmm dna.fa -o model.json")
    runs = run_cli("predict model.json dna.fa").table
    assert runs.iloc[:, :3].to_numpy().tolist() == [["one", 0, 100], ["one", 100, 200]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict faithful.json penguins.csv", "no column 'eruptions'"),
        ("predict faithful.json faithful.csv -o faithful.csv", "also an input"),
        ("predict faithful.json faithful.csv --groups waiting", "fitted without --groups"),
        ("predict faithful.csv faithful.json", "not a usable softcount model"),
        ("sample faithful.json -o faithful.json", "also an input"),
        ("sample faithful.json --sequences 2", "no sequences"),
        ("score faithful.json -", "empty"),
    ],
)
def test_command_rejects_invalid_input(run_cli, faithful_model, command, message):
    assert message in run_cli(command).error_message


def test_impute_matches_column_names_ignoring_case(run_cli, faithful_model):
    rows = run_cli("impute faithful.json -", stdin="ERUPTIONS,Waiting\n3.6,\n1.8,54\n").table
    assert list(rows) == ["ERUPTIONS", "Waiting"]
    assert rows.Waiting.notna().all()


def test_predict_writes_json(run_cli, faithful_model):
    actual = run_cli("predict faithful.json faithful.csv --json -o out.csv").json
    assert actual["component"] == faithful_model.predict(pd.read_csv("faithful.csv")).tolist()
    assert actual["probability"] == pytest.approx(pd.read_csv("out.csv").probability.tolist())
    run_cli("fit hmm - -o tagger.json", stdin=TAGGED)
    actual = run_cli("predict tagger.json - --json", stdin="a cat\n").json
    assert actual == {"predicted": [["DET", "NOUN"]]}


def test_score_uses_fitted_weight_column(run_cli):
    Path("counts.csv").write_text("x,n\n0,3\n4,1\n")
    fit = run_cli("fit mixture counts.csv -k 1 --family poisson --weights n -o m.json --json").json
    score = run_cli("score m.json counts.csv --json").json
    assert score["log_likelihood"] == pytest.approx(fit["log_likelihood"])
    assert score["n_observations"] == 4
    assert run_cli("score m.json counts.csv --weights= --json").json["n_observations"] == 2
    assert run_cli("score m.json - --json", stdin="x\n0\n4\n").json["n_observations"] == 2


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("command", ["predict", "impute", "score"])
def test_streamed_file_matches_loaded_file(run_cli, faithful_model, monkeypatch, command, suffix):
    rows = pd.read_csv("faithful.csv").assign(note="=é")
    rows.loc[::7, "eruptions"] = np.nan
    rows.to_csv("rows.csv", sep=";", decimal=",", index=False)
    rows.to_parquet("rows.parquet")
    loaded = run_cli(f"{command} faithful.json rows.{suffix}")
    monkeypatch.setattr(sources, "STREAMED_BYTES", 100)
    monkeypatch.setitem(sc.scan_table.__kwdefaults__, "piece_bytes", 500)
    monkeypatch.delattr("softcount.io.model_data.loading.read_numbered_tables")
    assert run_cli(f"{command} faithful.json rows.{suffix}") == loaded
    assert loaded.status == 0


def test_error_names_unexpected_file_type(run_cli, faithful_model):
    sc.write_image(np.eye(4), "eye.png")
    Path("rows.json").write_text('[{"x": 1},\n{"x": 2}]')
    assert "this is an image" in run_cli("predict faithful.json eye.png").error_message
    assert "this is an image" in run_cli("score faithful.json eye.png").error_message
    assert "model: it is not text" in run_cli("score eye.png faithful.csv").error_message
    assert "a saved model, not data" in run_cli("fit hmm faithful.json").error_message
    assert "Convert the file to CSV" in run_cli("fit mixture rows.json").error_message


def test_segmenter_commands_accept_images(run_cli):
    image = np.random.default_rng(0).normal(np.arange(12) // 6 * 10, size=(8, 12))
    np.save("image.npy", image)
    sc.save(model := sc.Segmenter(2, n_init=1).fit(image), "m.json")
    assert run_cli("score m.json image.npy --json").json["n_observations"] == image.size
    assert run_cli("predict m.json image.npy -o labels.npy").status == 0
    np.testing.assert_array_equal(np.load("labels.npy"), model.predict(image))
    assert "require an output file" in run_cli("predict m.json image.npy").error_message
