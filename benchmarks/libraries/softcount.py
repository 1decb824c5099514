"""softcount, through its public names only."""

from collections.abc import Callable
from typing import Any

import softcount as sc
from benchmarks.workloads import Workload


def fit(workload: Workload, **settings: Any) -> Any:
    estimator = sc.Mixture if workload.model == "mixture" else sc.HMM
    model = estimator(workload.n_components, make_family(workload), progress=False, **settings)
    return model.fit(workload.X, **workload.sequence_arguments)


def make_plain_fit(workload: Workload, n_iter: int) -> Callable[[], Any]:
    return lambda: fit(workload, init=workload.start, algorithm="plain", tol=0, max_iter=n_iter)


def fit_with_defaults(workload: Workload, seed: int) -> Any:
    return fit(workload, random_state=seed)


def compute_log_likelihood(model: Any, workload: Workload) -> float:
    return model.log_likelihood_


def make_family(workload: Workload) -> Any:
    if workload.family == "categorical":
        return sc.Categorical(categories=range(workload.n_symbols))
    return sc.Poisson() if workload.family == "poisson" else sc.Gaussian(workload.family)
