"""The best optimum that a peer finds in many long runs. It is slow to compute, so it is cached."""

import json
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from statistics import median
from tempfile import gettempdir
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigvalsh
from threadpoolctl import threadpool_limits

from benchmarks.isolation import run_in_subprocess
from benchmarks.libraries import ReferencePeer, get_installed_version, load_adapter
from benchmarks.workloads import Workload

CACHE_DIRECTORY = Path(gettempdir(), "softcount-benchmarks")
GAIN_TOLERANCE = 1e-5
MIN_VARIANCE_RATIO = 1e-6  # a component's variance in some direction, relative to that of the data


class PeerLogLikelihoods(NamedTuple):
    best: float  # of the long runs that are not degenerate
    default: float  # the median over seeds


def get_peer_log_likelihoods(
    peer: str, workload: Workload, n_runs: int, n_seeds: int
) -> PeerLogLikelihoods:
    settings = (
        peer,
        get_installed_version(peer),
        workload.family,
        workload.n_components,
        n_runs,
        n_seeds,
    )
    key = sha256(
        repr((settings, GAIN_TOLERANCE, MIN_VARIANCE_RATIO)).encode() + workload.X.tobytes()
    )
    path = CACHE_DIRECTORY / f"{key.hexdigest()[:16]}.json"
    if not path.exists():
        values = run_in_subprocess(_search_optimum, peer, workload, n_runs, n_seeds)
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        path.write_text(json.dumps(values))
    return PeerLogLikelihoods(*json.loads(path.read_text()))


def is_degenerate(model: Any, workload: Workload) -> bool:
    """Return whether a component has at most about D+1 distinct rows, or a collapsed variance.

    Only a Gaussian likelihood is unbounded in these cases. The test uses only the posteriors, so
    it does not depend on each library's variance floor.
    """
    if not workload.is_gaussian:
        return False
    X = workload.X
    _, distinct_indices = np.unique(X, axis=0, return_index=True)
    data_covariance = _compute_covariance(workload, np.ones(len(X)))
    return any(
        weights[distinct_indices].sum() < X.shape[1] + 1.5
        or eigvalsh(_compute_covariance(workload, weights), data_covariance)[0] < MIN_VARIANCE_RATIO
        for weights in model.predict_proba(X).T
    )


def _compute_covariance(workload: Workload, weights: np.ndarray) -> np.ndarray:
    covariance = np.atleast_2d(np.cov(workload.X.T, aweights=weights, bias=True))
    return covariance if workload.family == "full" else np.diag(covariance.diagonal())


def _search_optimum(name: str, workload: Workload, n_runs: int, n_seeds: int) -> PeerLogLikelihoods:
    peer: ReferencePeer = load_adapter(name)
    threadpool_limits(1)  # one thread at the lowest priority does not slow other processes
    os.nice(19)
    best_log_likelihood = -np.inf
    for seed in range(n_runs):
        with suppress(ValueError):  # raised when a component of an unregularised fit collapses
            model = peer.fit_to_convergence(workload, seed, GAIN_TOLERANCE)
            if not is_degenerate(model, workload):
                best_log_likelihood = max(
                    best_log_likelihood, peer.compute_log_likelihood(model, workload)
                )
    default_models = (peer.fit_with_defaults(workload, seed) for seed in range(n_seeds))
    return PeerLogLikelihoods(
        best_log_likelihood,
        median(peer.compute_log_likelihood(model, workload) for model in default_models),
    )
