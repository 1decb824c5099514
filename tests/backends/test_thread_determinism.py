"""Results are bitwise equal for any thread count.

The sum of one or two blocks is the same in any order, so every test asserts that each E-step is
summed over at least `MIN_BLOCK_COUNT` blocks.
"""

import threading
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import softcount as sc
from softcount.data.encoded import EncodedData
from softcount.families.registry import get_family_classes
from softcount.runtime import block_queue, threads
from softcount.runtime.threads import map_and_reduce
from tests.conformance.family_cases import FAMILY_CASES
from tests.oracles import assert_bitwise_equal, make_plain_em_settings

pytestmark = pytest.mark.usefixtures("small_blocks", "ignore_fit_warnings")

MIN_BLOCK_COUNT = 8
THREAD_COUNT = 3
TIMEOUT_SECONDS = 60


class BlockRecorder:
    """Replaces `map_and_reduce`, to count the blocks and to make them finish out of order."""

    def __init__(self):
        self.block_counts = []
        self.should_delay_first_block = False

    def __call__(self, function, combine, blocks):
        self.block_counts.append(len(blocks))
        last_block_finished = threading.Event()

        def run_block(index):
            if index == 0 and self.should_delay_first_block:
                assert last_block_finished.wait(TIMEOUT_SECONDS), "blocks did not run concurrently"
            result = function(blocks[index])
            if index == len(blocks) - 1:
                last_block_finished.set()
            return result

        return map_and_reduce(run_block, combine, range(len(blocks)))


@pytest.fixture
def assert_deterministic(monkeypatch):
    recorder = BlockRecorder()
    monkeypatch.setattr(threads, "map_and_reduce", recorder)
    monkeypatch.setattr(block_queue, "_MAX_QUEUED_SUM_COUNT", 0)  # The queue has its own test.

    def compare_thread_counts(make_estimator, X, **fit_params):
        start = make_estimator(n_init=1, **make_plain_em_settings(0)).fit(X, **fit_params).params_
        make_estimator = partial(make_estimator, init=start, **make_plain_em_settings(2))
        recorder.block_counts.clear()
        serial = make_estimator(n_jobs=1).fit(X, **fit_params)
        assert min(recorder.block_counts) >= MIN_BLOCK_COUNT
        serial_counts, recorder.block_counts = recorder.block_counts, []
        recorder.should_delay_first_block = True
        parallel = make_estimator(n_jobs=THREAD_COUNT).fit(X, **fit_params)
        recorder.should_delay_first_block = False
        assert recorder.block_counts == serial_counts
        assert_bitwise_equal(parallel.params_, serial.params_)
        assert parallel.log_likelihood_ == serial.log_likelihood_
        for method in ("predict", "predict_proba"):
            actual, expected = (getattr(fit, method)(X, **fit_params) for fit in (parallel, serial))
            assert_array_equal(actual, expected, err_msg=method)

    return compare_thread_counts


def sample_rows(family_name, row_count, has_missing):
    rng = np.random.default_rng(0)
    classes = np.cumsum(rng.random(row_count) < 0.25) % 2
    rows = FAMILY_CASES[family_name].sample_rows(rng, classes[:, None]).astype(np.float64)
    return np.where(rng.random(rows.shape) < 0.1 * has_missing, np.nan, rows)


def test_cases_cover_every_built_in_family():
    tested_types = {
        type(family)
        for name, case in FAMILY_CASES.items()
        for family in sc.Mixture(1, case.setting)
        .fit(sample_rows(name, 50, False))
        .families_.values()
    }
    # tests/models/covariates checks the families that have covariates.
    family_types = set(get_family_classes().values()) - {sc.Regression, sc.Autoregression}
    assert tested_types == {cls for cls in family_types if cls.__module__.startswith("softcount.")}


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("family_name", FAMILY_CASES)
def test_mixture_is_independent_of_thread_count(
    assert_deterministic, monkeypatch, family_name, has_missing
):
    # Deduplication would leave too few rows of the discrete families for eight blocks.
    monkeypatch.setattr(EncodedData, "deduplicate_rows", lambda data, always=False: data)
    make_estimator = partial(sc.Mixture, 2, FAMILY_CASES[family_name].setting)
    assert_deterministic(make_estimator, sample_rows(family_name, 500, has_missing))


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("family_name", FAMILY_CASES)
def test_hmm_is_independent_of_thread_count(assert_deterministic, family_name, has_missing):
    lengths = np.array([200, 150] + [3, 4, 5] * 80)
    make_estimator = partial(sc.HMM, 2, FAMILY_CASES[family_name].setting)
    rows = sample_rows(family_name, lengths.sum(), has_missing)
    assert_deterministic(make_estimator, rows, lengths=lengths)


def test_hmm_is_independent_of_thread_count_on_one_long_symbol_sequence(assert_deterministic):
    symbols = sample_rows("categorical", 16_500, has_missing=True)[:, 2]
    assert_deterministic(partial(sc.HMM, 2, "categorical"), symbols)


@pytest.mark.parametrize("estimator_type", [sc.Mixture, sc.HMM])
def test_queued_blocks_are_independent_of_thread_count(monkeypatch, estimator_type):
    queues, make_queue = [], block_queue.make_queue
    monkeypatch.setattr(block_queue, "_MAX_QUEUED_TASK_COUNT", np.inf)
    monkeypatch.setattr(
        block_queue, "make_queue", lambda *bounds: queues.append(bounds) or make_queue(*bounds)
    )
    rows = sample_rows("full", 60_000, has_missing=False)
    start = estimator_type(2, n_init=1, max_iter=0).fit(rows[:100]).params_
    serial, parallel = (
        estimator_type(2, init=start, n_jobs=n_jobs, **make_plain_em_settings(2)).fit(rows)
        for n_jobs in (1, THREAD_COUNT)
    )
    assert max(stop - first for first, stop, _ in queues) >= MIN_BLOCK_COUNT
    assert_bitwise_equal(parallel.params_, serial.params_)


def test_segmenter_is_independent_of_thread_count(assert_deterministic):
    image = sample_rows("full", 24 * 25, has_missing=False).reshape(24, 25, 3)
    assert_deterministic(partial(sc.Segmenter, 2), image)
