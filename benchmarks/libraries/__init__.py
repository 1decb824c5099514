"""One adapter module for each library, which runs a workload through its public `fit`.

Peers run in float64, with their fastest settings and with regularisation off, so that every
library does the same arithmetic and their log-likelihoods can be compared.
"""

from collections.abc import Callable, Sequence
from importlib import import_module, metadata
from typing import Any, Protocol

import numpy as np

from benchmarks.workloads import Workload

SOFTCOUNT = "softcount"
PEERS = (
    "scikit-learn",
    "hmmlearn",
    "pomegranate",
    "deeptime",
    "dynamax",
    "stepmix",
    "gmmx",
    "torchgmm",
    "torch-struct",
    "nltk",
    "scikit-image",
    "pykalman",
    "pyOMA-2",
    "statsmodels",
    "mirt",
    "mclust",
)
MAX_ITERATIONS = 20_000  # for a fit that is expected to converge
OPTIMUM_TOLERANCE = 0.01  # fits this close in total log-likelihood have the same optimum


class Library(Protocol):
    def make_plain_fit(self, workload: Workload, n_iter: int) -> Callable[[], Any]:
        """Prepare a call that runs exactly `n_iter` EM iterations and returns the model."""

    def compute_log_likelihood(self, model: Any, workload: Workload) -> float:
        """Return the total log-likelihood, as the library computes it."""


class ReferencePeer(Library, Protocol):
    """The most widely used library for a model. Its complete fits are also compared."""

    def fit_with_defaults(self, workload: Workload, seed: int) -> Any:
        """Fit with the default settings."""

    def fit_to_convergence(self, workload: Workload, seed: int, min_gain: float) -> Any:
        """Fit until an iteration gains less than `min_gain` in total log-likelihood."""

    def get_log_likelihood_history(self, model: Any, workload: Workload) -> Sequence[float]:
        """Return the total log-likelihood after 0, 1, 2, ... iterations. StepMix lacks this."""


def load_adapter(name: str) -> Any:
    return import_module(f"{__name__}.{name.replace('-', '_')}")


def get_installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def get_reference_peer(workload: Workload) -> str:
    if workload.model == "HMM":
        return "hmmlearn"
    return "scikit-learn" if workload.is_gaussian else "stepmix"


def are_close(actual: float | np.ndarray, expected: float | np.ndarray) -> bool:
    """Return whether two results are equal up to rounding."""
    return np.allclose(actual, expected, rtol=1e-8, atol=1e-8)
