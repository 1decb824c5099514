"""Fits on two worker processes, compared with the same fits in memory."""

import json
import os
import signal

import numpy as np
import pytest

import softcount as sc
from softcount.cli.app import main
from tests.scale.helpers import (
    GRAMMAR,
    HMM_PARAMS,
    MIXTURE_PARAMS,
    PLAIN_EM_SETTINGS,
    assert_same_fit,
    make_dask_bag,
    make_dask_frame,
    make_sentences,
    split_at,
)

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

# Repeated indices create empty partitions. 19 partitions need a reduction tree of two levels.
PARTITIONINGS = [[], [0, 0, 250, 250, 599], list(range(7, 600, 33))]


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Without a dashboard there is still a status server, which would bind a fixed port.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("split_indices", PARTITIONINGS)
def test_mixture_fit_is_invariant_to_partitioning(visits, split_indices):
    rows = visits.drop(columns="visitor")
    actual = sc.Mixture(2, init=MIXTURE_PARAMS, **PLAIN_EM_SETTINGS).fit(
        make_dask_frame(rows, split_indices)
    )
    assert_same_fit(actual, sc.Mixture(2, init=MIXTURE_PARAMS, **PLAIN_EM_SETTINGS).fit(rows))
    assert actual.families_[("colour",)].levels_ == [["blue", "green", "red"]]


@pytest.mark.parametrize("split_indices", [*PARTITIONINGS[1:], [5, 10, 10, 15, 45]])
def test_hmm_fit_aligns_sequences_that_cross_partitions(visits, split_indices):
    actual = sc.HMM(2, init=HMM_PARAMS, **PLAIN_EM_SETTINGS).fit(
        make_dask_frame(visits, split_indices), groups="visitor"
    )
    expected = sc.HMM(2, init=HMM_PARAMS, **PLAIN_EM_SETTINGS).fit(visits, groups="visitor")
    assert_same_fit(actual, expected)
    assert (
        actual.predict(make_dask_frame(visits, split_indices))
        .compute()
        .equals(expected.predict(visits))
    )


@pytest.mark.parametrize("split_indices", [[], [0, 30, 30, 60]])
def test_pcfg_fit_is_invariant_to_partitioning(split_indices):
    actual = sc.PCFG(GRAMMAR, **PLAIN_EM_SETTINGS).fit(
        make_dask_bag(make_sentences(), split_indices)
    )
    assert_same_fit(actual, sc.PCFG(GRAMMAR, **PLAIN_EM_SETTINGS).fit(make_sentences()))


def test_default_fit_matches_in_memory_fit_beyond_sample_size():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(90_000, 2)) + 4 * np.repeat([0, 1, 2], 30_000)[:, None]
    actual = sc.Mixture(3).fit(da.from_array(rows, chunks=(25_000, 1)))
    assert_same_fit(actual, sc.Mixture(3).fit(rows), 1e-5)


def test_fit_is_unaffected_by_worker_failure(visits, client):
    rows, steps = visits.drop(columns="visitor"), []

    def kill_worker(*_):
        steps.append(len(steps))
        if len(steps) == 2:
            worker_addresses = {address for address, keys in client.has_what().items() if keys}
            os.kill(client.run(os.getpid)[min(worker_addresses)], signal.SIGKILL)

    partitions = make_dask_frame(rows, PARTITIONINGS[2])
    actual = sc.Mixture(2, init=MIXTURE_PARAMS, **PLAIN_EM_SETTINGS).fit(
        partitions, on_step=kill_worker
    )
    assert_same_fit(
        actual, sc.Mixture(2, init=MIXTURE_PARAMS, **PLAIN_EM_SETTINGS).fit(partitions), tolerance=0
    )
    client.wait_for_workers(2)


def test_worker_error_has_cell_location(visits):
    rows = visits[["a", "b"]].copy()
    rows.loc[400, "a"] = np.inf
    with pytest.raises(sc.DataError, match="partition 1, row 400, column 'a': inf"):
        sc.Mixture(2, "gaussian").fit(make_dask_frame(rows, [300]))


def test_cli_fit_runs_on_scheduler(visits, client, tmp_path, capsys):
    for index, partition in enumerate(split_at(visits, [210])):
        partition.to_csv(tmp_path / f"day{index}.csv", index=False)
    (tmp_path / "day.txt").write_text("\n".join(map(" ".join, make_sentences())))
    commands = [
        ["hmm", str(tmp_path / "day*.csv"), "--groups", "visitor", "--covariance", "diag"],
        ["hmm", str(tmp_path / "day.txt")],
    ]
    # Fused iterations accelerate differently, so only plain EM follows the same path.
    options = ["--json", "--n-init", "1", "--max-iter", "5", "--algorithm", "plain"]
    for command in commands:
        log_likelihoods = []
        for scheduler_arguments in ([], ["--scheduler", client.scheduler.address]):
            with pytest.raises(SystemExit) as exit_info:
                main(["fit", *command, *options, *scheduler_arguments])
            output = capsys.readouterr()
            assert exit_info.value.code == 0, output.err
            log_likelihoods.append(json.loads(output.out)["log_likelihood"])
        assert log_likelihoods[1] == pytest.approx(log_likelihoods[0], rel=1e-5)
