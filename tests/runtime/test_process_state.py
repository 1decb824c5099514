"""A fit leaves BLAS and the warning filters unchanged, and works without a kernel cache."""

import errno
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numba
import numpy as np
import scipy.linalg  # noqa: F401  # Loads the second BLAS library.
from numba.core.caching import IndexDataCacheFile
from threadpoolctl import threadpool_info, threadpool_limits

import softcount as sc
from softcount.core.errors import issue_warning, suppress_fit_warnings
from softcount.runtime.jit import kernel
from softcount.runtime.threads import get_thread_count, parallel_map, use_threads

TIMEOUT = 60


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def test_overlapping_contexts_restore_blas_threads():
    first_entered, second_entered, first_exited = (threading.Event() for _ in range(3))

    def hold_context(entered, released):
        with use_threads(1):
            counts = get_blas_thread_counts()
            entered.set()
            assert released.wait(TIMEOUT)
        return counts

    with ThreadPoolExecutor(1) as setup_pool:  # Only a live thread keeps control of OpenBLAS.
        original_limits = setup_pool.submit(threadpool_limits, 2, "blas").result()
    with original_limits, ThreadPoolExecutor(2) as pool:
        first = pool.submit(hold_context, first_entered, second_entered)
        assert first_entered.wait(TIMEOUT)
        second = pool.submit(hold_context, second_entered, first_exited)
        assert first.result() == {1}
        first_exited.set()
        second.result()
        assert get_blas_thread_counts() == {2}


def test_context_leaves_blas_under_control_of_other_threads():
    def count_in_context():
        with use_threads(1):
            return get_blas_thread_counts()

    assert count_in_context() == {1}
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(count_in_context).result() == {1}


def test_thread_count_obeys_joblib_limit(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert [get_thread_count(n_jobs) for n_jobs in (-1, -3, None, 3)] == [1, 1, 1, 3]


def test_select_does_not_change_warning_filters():
    X = np.random.default_rng(0).normal(size=(60, 2))
    estimator, observed = sc.Mixture(n_init=1, max_iter=2), []
    sc.select(estimator, X, [1])  # Libraries add filters when they are imported.
    sc.select(estimator, X, [1, 2], on_step=lambda *_: observed.append(list(warnings.filters)))
    assert observed
    assert all(filters == warnings.filters for filters in observed)


def test_suppression_applies_to_workers_but_not_to_other_threads():
    with warnings.catch_warnings(record=True) as record, suppress_fit_warnings(), use_threads(2):
        warnings.simplefilter("always")
        parallel_map(issue_warning, ["suppressed"] * 50)
        (thread := threading.Thread(target=issue_warning, args=["unrelated"])).start()
        thread.join()
    assert [str(warning.message) for warning in record] == ["unrelated"]


def test_threads_with_copies_of_one_context_use_its_pool():
    with use_threads(3), ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(copy_context().run, parallel_map, abs, [-1, 2]) for _ in range(500)]
        assert all(future.result(TIMEOUT) == [1, 2] for future in futures)


def add_one(value):
    return value + 1


def test_kernel_runs_if_cache_is_unwritable_or_truncated(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
        assert kernel(add_one)(1) == 2
    (index_path,) = tmp_path.rglob("*.nbi")
    index_path.write_bytes(b"")
    assert kernel(add_one)(1) == 2
    cached = kernel(add_one)
    assert cached(1) == 2
    assert cached.stats.cache_hits
