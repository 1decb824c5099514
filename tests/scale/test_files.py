"""Files and memory maps, read in partitions, compared with the same data in memory."""

import json
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from softcount.cli.app import main
from softcount.partitioned import sources
from tests.scale.helpers import (
    HMM_PARAMS,
    MIXTURE_PARAMS,
    PLAIN_EM_SETTINGS,
    assert_same_fit,
    split_at,
)

pytestmark = pytest.mark.usefixtures("small_samples")


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_by_scan(path, **options):
    partitions = list(sc.scan_table(path, piece_bytes=1000, **options))
    assert len(partitions) > 3
    return pd.concat(partitions)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "groups.parquet", "t.npy"])
def test_scan_partitions_concatenate_to_table(visits, name):
    if name == "t.npy":
        np.save(name, np.asfortranarray(visits[["a", "b"]], dtype=">f4"))
    elif name == "groups.parquet":
        visits.to_parquet(name, row_group_size=12)
    else:
        sc.write_table(visits, name)
    pd.testing.assert_frame_equal(read_by_scan(name), sc.read_table(name, row_numbers=True))


def test_scan_applies_one_dialect_to_all_partitions(tmp_path):
    lines = [f'{n},5;"é;\n{n % 3}";{"007" if n < 9 else n % 4 or "NA"}' for n in range(400)]
    (tmp_path / "t.csv").write_text("\n".join(["A title", "", "x;note;code", *lines]), "utf-8")
    actual, expected = read_by_scan("t.csv"), sc.read_table("t.csv")
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected)


def test_scan_error_has_file_and_line(visits):
    rows = visits.astype({"a": object})
    rows.loc[500, "a"] = "oops"
    rows.to_csv("t.csv", index=False)
    with pytest.raises(sc.DataError, match=r"t\.csv, line 502: column 'a' is numeric"):
        sc.Mixture(2).fit(sc.scan_table("t.csv", piece_bytes=2000))
    with pytest.raises(sc.DataError, match=r"no file matches u\*.csv"):
        sc.scan_table("u*.csv")
    with pytest.raises(sc.DataError, match=r"t\.csv is given twice"):
        sc.scan_table(["t.csv", "*.csv"])


def test_scan_fit_matches_in_memory_fit(visits):
    for index, partition in enumerate(split_at(visits, [210])):
        partition.to_parquet(f"day{index}.parquet")
    scan = sc.scan_table("day*.parquet", piece_bytes=2000)
    actual = sc.HMM(2, init=HMM_PARAMS, **PLAIN_EM_SETTINGS).fit(scan, groups="visitor")
    assert_same_fit(
        actual, sc.HMM(2, init=HMM_PARAMS, **PLAIN_EM_SETTINGS).fit(visits, groups="visitor")
    )
    assert pd.concat(actual.predict(scan)).tolist() == actual.predict(visits).tolist()

    rows = visits.drop(columns="visitor")
    scan = sc.scan_table("day*.parquet", piece_bytes=2000, columns=rows.columns)
    make_mixture = partial(sc.Mixture, 2, init=MIXTURE_PARAMS, **PLAIN_EM_SETTINGS)
    assert_same_fit(make_mixture().fit(scan), make_mixture().fit(rows))
    per_file_fit = sc.HMM(2, init=HMM_PARAMS, **PLAIN_EM_SETTINGS).fit(rows, lengths=[210, 390])
    assert_same_fit(sc.HMM(2, init=HMM_PARAMS, **PLAIN_EM_SETTINGS).fit(scan), per_file_fit)


def test_scan_with_interleaved_groups_is_read_into_memory(visits):
    panel = visits.iloc[np.argsort(visits.index % 20, kind="stable")]
    panel.to_parquet("panel.parquet")
    model = sc.HMM(2, init=HMM_PARAMS, **PLAIN_EM_SETTINGS)
    with pytest.warns(sc.FitWarning, match=r"sequence 'v\d+' has rows in .* read into memory"):
        model.fit(sc.scan_table("panel.parquet", piece_bytes=2000), groups="visitor")
    assert_same_fit(
        model, sc.HMM(2, init=HMM_PARAMS, **PLAIN_EM_SETTINGS).fit(visits, groups="visitor")
    )


@pytest.mark.parametrize("mode", ["r", "c"])
def test_large_memory_map_is_not_copied_in_full(monkeypatch, mode):
    rows = np.random.default_rng(0).normal(size=(400_000, 4)).astype(np.float32)
    rows[::2] += 5
    np.save("t.npy", rows)
    mapped = np.load("t.npy", mmap_mode=mode)
    if mode == "c":
        mapped[-1] = rows[-1] = 3
    start = {"weights": [0.5, 0.5], "means": [[1] * 4, [3] * 4], "covariances": [np.eye(4)] * 2}
    expected = sc.Mixture(2, init=start, **PLAIN_EM_SETTINGS).fit(rows)
    monkeypatch.setattr(sources, "STREAMED_BYTES", 1 << 20)
    monkeypatch.setattr(sources, "PARTITION_BYTES", 1 << 19)
    tracemalloc.start()
    try:
        actual = sc.Mixture(2, init=start, n_jobs=1, **PLAIN_EM_SETTINGS).fit(mapped)
        max_allocated_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same_fit(actual, expected)
    assert max_allocated_bytes < rows.nbytes


def run_cli_fit(command, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["fit", *command.split(), "--json"])
    output = capsys.readouterr()
    assert exit_info.value.code == 0, output.err
    return json.loads(output.out)["log_likelihood"]


@pytest.mark.parametrize("limit", [1 << 30, 100], ids=["loaded", "streamed"])
def test_cli_fit_accepts_multiple_tables(visits, monkeypatch, capsys, limit):
    monkeypatch.setattr(sources, "STREAMED_BYTES", limit)
    for index, partition in enumerate(split_at(visits, [210])):
        partition.to_csv(f"day{index}.csv", index=False)
    rows, diagonal = visits[["a", "b"]], sc.Gaussian("diag")
    actual = run_cli_fit("mixture day0.csv day1.csv --columns a,b --covariance diag", capsys)
    assert actual == pytest.approx(sc.Mixture(2, diagonal).fit(rows).log_likelihood_)
    actual = run_cli_fit("hmm day*.csv --columns a,b", capsys)
    assert actual == pytest.approx(sc.HMM(2).fit(rows, lengths=[210, 390]).log_likelihood_)


def test_cli_fit_concatenates_text_files(tmp_path, capsys):
    first, second = "the/D cat/N sat/V\na/D dog/N ran/V\n", "the/D dog/N sat/V\n"
    for name, text in {"a.txt": first, "b.txt": second, "both.txt": first + second}.items():
        (tmp_path / name).write_text(text)
    assert run_cli_fit("hmm a.txt b.txt", capsys) == run_cli_fit("hmm both.txt", capsys)


@pytest.mark.parametrize("n_init", [1, 2])
def test_symbol_absent_from_subsample_has_positive_probability(n_init):
    symbols = np.repeat(np.random.default_rng(0).integers(3, size=10_000), 20)
    symbols[177_777] = 9
    model = sc.HMM(2, "categorical", n_init=n_init, max_iter=3, tol=0).fit(symbols)
    assert model.probabilities_[:, -1].max() > 0
