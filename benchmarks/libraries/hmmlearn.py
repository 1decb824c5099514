"""hmmlearn: HMMs, in its faster scaling implementation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hmmlearn.base import BaseHMM
from hmmlearn.hmm import CategoricalHMM, GaussianHMM, PoissonHMM

from benchmarks.libraries import MAX_ITERATIONS
from benchmarks.workloads import Workload

ATTRIBUTE_BY_PARAM = {
    "start": "startprob_",
    "transitions": "transmat_",
    "probabilities": "emissionprob_",
    "means": "means_",
    "covariances": "covars_",
    "rates": "lambdas_",
}


def make_plain_fit(workload: Workload, n_iter: int) -> Callable[[], BaseHMM]:
    return lambda: _fit_unregularised(workload, tol=-np.inf, n_iter=n_iter)


def fit_with_defaults(workload: Workload, seed: int) -> BaseHMM:
    return make_estimator(workload, random_state=seed).fit(workload.X, workload.lengths)


def fit_to_convergence(workload: Workload, seed: int, min_gain: float) -> BaseHMM:
    return _fit_unregularised(workload, random_state=seed, tol=min_gain, n_iter=MAX_ITERATIONS)


def compute_log_likelihood(model: BaseHMM, workload: Workload) -> float:
    return model.score(workload.X, workload.lengths)


def get_log_likelihood_history(model: BaseHMM, workload: Workload) -> list[float]:
    return list(model.monitor_.history)


def make_estimator(workload: Workload, **settings: Any) -> BaseHMM:
    if workload.family == "categorical":
        return CategoricalHMM(workload.n_components, n_features=workload.n_symbols, **settings)
    if workload.family == "poisson":
        return PoissonHMM(workload.n_components, **settings)
    return GaussianHMM(workload.n_components, workload.family, **settings)


def _fit_unregularised(workload: Workload, **settings: Any) -> BaseHMM:
    if workload.is_gaussian:
        settings |= {"covars_prior": 0, "covars_weight": 0}
    if workload.start:
        settings["init_params"] = ""
    model = make_estimator(workload, implementation="scaling", **settings)
    for name, value in workload.start.items():
        setattr(model, ATTRIBUTE_BY_PARAM[name], value.copy())
    return model.fit(workload.X, workload.lengths)
