"""pomegranate: Gaussian mixtures, and Gaussian HMMs on sequences of one length."""

from collections.abc import Callable

import numpy as np
import torch
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from pomegranate.hmm import DenseHMM

from benchmarks.workloads import Workload

torch.set_default_dtype(torch.float64)


class HMMWithoutEndState(DenseHMM):
    """Disables the end probabilities that pomegranate always learns, to match other libraries."""

    def from_summaries(self) -> None:
        self._xw_ends_sum.zero_()
        super().from_summaries()
        self.ends.zero_()  # log-probabilities: any state can be last, with no penalty


def make_plain_fit(workload: Workload, n_iter: int) -> Callable[[], torch.nn.Module]:
    X = _to_tensor(workload)

    def fit() -> torch.nn.Module:
        model = _make_model(workload)
        model.max_iter, model.tol = n_iter, -np.inf  # the constructor rejects a negative tol
        return model.fit(X)

    return fit


def compute_log_likelihood(model: torch.nn.Module, workload: Workload) -> float:
    return float(model.log_probability(_to_tensor(workload)).sum())


def _to_tensor(workload: Workload) -> torch.Tensor:
    return torch.tensor(
        np.stack(workload.split_sequences()) if workload.model == "HMM" else workload.X
    )


def _make_model(workload: Workload) -> torch.nn.Module:
    start = {name: torch.tensor(value) for name, value in workload.start.items()}
    components = [
        Normal(mean, covariance, workload.family, check_data=False)
        for mean, covariance in zip(start["means"], start["covariances"], strict=True)
    ]
    if workload.model == "mixture":
        return GeneralMixtureModel(components, start["weights"], check_data=False)
    ends = torch.ones(workload.n_components)
    return HMMWithoutEndState(
        components, start["transitions"], start["start"], ends, check_data=False
    )
