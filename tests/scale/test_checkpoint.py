import json
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import softcount as sc
from softcount.engine import checkpoint
from tests.scale.helpers import GRAMMAR, make_dask_frame, make_sentences

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")


def make_blobs(n_rows):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_rows, 2)) + 2.5 * rng.integers(2, size=(n_rows, 2))


class InjectedError(Exception):
    pass


def raise_after_steps(step, error):
    steps = count(1)

    def on_step(*_):
        if next(steps) == step:
            raise error

    return on_step


def assert_same_result(actual, expected):
    for name, value in expected.params_.items():
        np.testing.assert_array_equal(actual.params_[name], value)
    np.testing.assert_array_equal(actual.result_.objective, expected.result_.objective)
    assert actual.result_.starts == expected.result_.starts
    assert actual.result_.n_e_steps == expected.result_.n_e_steps


CASES = {
    "defaults": (lambda: sc.Mixture(4), make_blobs(300)),
    "subsampled": (lambda: sc.Mixture(4, n_init=3), make_blobs(9000)),
    "online": (lambda: sc.Mixture(4, n_init=1, algorithm="online"), make_blobs(9000)),
    "hmm": (lambda: sc.HMM(3, n_init=3), make_blobs(300)),
    "pcfg": (lambda: sc.PCFG(GRAMMAR), make_sentences()),
    "image": (lambda: sc.Segmenter(2, n_init=2), make_blobs(200).reshape(20, 20) + 3 * np.tri(20)),
}


@pytest.mark.parametrize("case", CASES)
def test_resumed_fit_equals_uninterrupted_fit(case, tmp_path):
    make_estimator, data = CASES[case]
    steps, path = [], tmp_path / "fit.npz"
    expected = make_estimator().fit(data, on_step=lambda *_: steps.append(1))
    interval = len(steps) // 3
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            make_estimator().fit(
                data, checkpoint=path, on_step=raise_after_steps(interval, KeyboardInterrupt)
            )
    remaining_steps = []
    assert_same_result(
        make_estimator().fit(data, checkpoint=path, on_step=lambda *_: remaining_steps.append(1)),
        expected,
    )
    assert len(remaining_steps) == len(steps) - 2 * interval
    assert_same_result(
        make_estimator().fit(data, checkpoint=path, on_step=raise_after_steps(1, InjectedError)),
        expected,
    )


def test_unseeded_partitioned_fit_resumes_after_error(visits, tmp_path, monkeypatch):
    pytest.importorskip("dask")
    monkeypatch.setattr(checkpoint, "_WRITE_INTERVAL_FACTOR", 0)
    partitions, path = make_dask_frame(visits[["a", "b"]], [300]), tmp_path / "fit.npz"

    def make_estimator(seed):
        return sc.Mixture(2, n_init=2, random_state=np.random.default_rng(seed))

    with pytest.raises(InjectedError):
        make_estimator(1).fit(
            partitions, checkpoint=path, on_step=raise_after_steps(5, InjectedError)
        )
    assert_same_result(
        make_estimator(2).fit(partitions, checkpoint=path), make_estimator(1).fit(partitions)
    )


def test_checkpoint_rejects_other_data_settings_and_files(tmp_path):
    rows, path = make_blobs(9000), tmp_path / "fit.npz"
    sc.Mixture(2, n_init=2).fit(rows, checkpoint=path)
    written, changed = path.read_bytes(), rows.copy()
    changed[-1, 0] += 0.001
    mismatches = [
        ({}, changed, "other data"),
        ({"n_components": 3}, rows, "another model"),
        ({"pseudocount": 1}, rows, "another model"),
        ({"family": sc.Gaussian("diag")}, rows, "another model"),
        ({"random_state": 1}, rows, "random_state=0, not 1"),
        ({"tol": 1e-3}, rows, "tol=1e-10, not 0.001"),
    ]
    for settings, data, message in mismatches:
        with pytest.raises(sc.DataError, match=message):
            sc.Mixture(n_init=2, **settings).fit(data, checkpoint=path)
        assert path.read_bytes() == written
    np.save(tmp_path / "rows.npy", rows)
    for content in (written[:-99], b"a,b\n1,2\n", (tmp_path / "rows.npy").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(sc.DataError, match="damaged, or is not a checkpoint"):
            sc.Mixture(2).fit(rows, checkpoint=path)
        assert path.read_bytes() == content


def test_killed_cli_preserves_model_file_and_resumes(tmp_path, monkeypatch, capsys):
    from softcount.cli.app import main

    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", make_blobs(5000))
    Path("model.json").write_text("an older model")
    command = ["fit", "mixture", "rows.npy", "-k", "6", "-o", "model.json", "--json"]
    with subprocess.Popen(
        [sys.executable, "-m", "softcount", *command, "--checkpoint", "c"]
    ) as run:
        while not Path("c").exists() and run.poll() is None:
            time.sleep(0.005)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    assert Path("model.json").read_text() == "an older model"
    outputs = []
    for extra_arguments in (["--checkpoint", "c"], []):
        with pytest.raises(SystemExit):
            main([*command, *extra_arguments])
        outputs.append(json.loads(capsys.readouterr().out))
    assert outputs[0] == outputs[1]
