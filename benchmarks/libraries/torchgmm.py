"""torchgmm: Gaussian mixtures on a GPU. Only means can be initialized, so results differ."""

from collections.abc import Callable

import torch
from torchgmm.bayes import GaussianMixture

from benchmarks.workloads import Workload


def make_plain_fit(workload: Workload, n_iter: int) -> Callable[[], GaussianMixture]:
    X = torch.tensor(workload.X, device="cuda")
    trainer_params = {
        "accelerator": "gpu",
        "devices": 1,
        "enable_progress_bar": False,
        "max_epochs": n_iter,
        "min_epochs": n_iter,
        "precision": 64,
    }
    return lambda: GaussianMixture(
        workload.n_components,
        covariance_type=workload.family,
        init_means=torch.tensor(workload.start["means"]),
        convergence_tolerance=0,
        trainer_params=trainer_params,
    ).fit(X)


def compute_log_likelihood(model: GaussianMixture, workload: Workload) -> float:
    return float("nan")
