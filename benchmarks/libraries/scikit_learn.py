"""scikit-learn: Gaussian mixtures."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.mixture import GaussianMixture

from benchmarks.libraries import MAX_ITERATIONS
from benchmarks.workloads import Workload

INIT_METHODS = ("kmeans", "k-means++", "random_from_data", "random")


def make_plain_fit(workload: Workload, n_iter: int) -> Callable[[], GaussianMixture]:
    model = _make_estimator(workload, **_get_explicit_init(workload), tol=0, max_iter=n_iter)
    return lambda: model.fit(workload.X)


def fit_with_defaults(workload: Workload, seed: int) -> GaussianMixture:
    return _make_estimator(workload, random_state=seed).fit(workload.X)


def fit_to_convergence(workload: Workload, seed: int, min_gain: float) -> GaussianMixture:
    start = _get_explicit_init(workload) if workload.start else _get_builtin_init(workload, seed)
    tol = min_gain / len(workload.X)
    return _make_estimator(workload, **start, tol=tol, max_iter=MAX_ITERATIONS).fit(workload.X)


def compute_log_likelihood(model: GaussianMixture, workload: Workload) -> float:
    return model.score(workload.X) * len(workload.X)


def get_log_likelihood_history(model: GaussianMixture, workload: Workload) -> list[float]:
    return [mean * len(workload.X) for mean in model.lower_bounds_]


def _make_estimator(workload: Workload, **settings: Any) -> GaussianMixture:
    return GaussianMixture(workload.n_components, covariance_type=workload.family, **settings)


def _get_explicit_init(workload: Workload) -> dict[str, Any]:
    invert = np.linalg.inv if workload.family in ("full", "tied") else np.reciprocal
    return {
        "weights_init": workload.start["weights"],
        "means_init": workload.start["means"],
        "precisions_init": invert(workload.start["covariances"]),
        "reg_covar": 0,
    }


def _get_builtin_init(workload: Workload, seed: int) -> dict[str, Any]:
    return {
        "init_params": INIT_METHODS[seed % len(INIT_METHODS)],
        "random_state": seed,
        # Two of these methods initialize each component from one row, so they need a ridge.
        "reg_covar": 1e-9 * workload.X.var(axis=0).min(),
    }
