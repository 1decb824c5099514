"""StepMix: latent classes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stepmix import StepMix

from benchmarks.libraries import MAX_ITERATIONS
from benchmarks.workloads import Workload


def make_plain_fit(workload: Workload, n_iter: int) -> Callable[[], StepMix]:
    class InitializedStepMix(StepMix):
        """StepMix has no setting for initial parameters."""

        def _initialize_parameters(self, X: np.ndarray, random_state: Any) -> None:
            super()._initialize_parameters(X, random_state)
            self.weights_ = workload.start["weights"]
            self._mm.parameters["pis"] = workload.start["probabilities"].reshape(
                workload.n_components, -1
            )

    model, X = (
        InitializedStepMix(**_get_settings(workload), abs_tol=0, max_iter=n_iter),
        encode_one_hot(workload),
    )
    return lambda: model.fit(X)


def fit_with_defaults(workload: Workload, seed: int) -> StepMix:
    return StepMix(**_get_settings(workload), random_state=seed).fit(encode_one_hot(workload))


def fit_to_convergence(workload: Workload, seed: int, min_gain: float) -> StepMix:
    model = StepMix(
        **_get_settings(workload),
        init_params=("random", "kmeans")[seed % 2],
        random_state=seed,
        abs_tol=min_gain / len(workload.X),
        max_iter=MAX_ITERATIONS,
    )
    return model.fit(encode_one_hot(workload))


def compute_log_likelihood(model: StepMix, workload: Workload) -> float:
    return model.score(encode_one_hot(workload)) * len(workload.X)


def encode_one_hot(workload: Workload) -> np.ndarray:
    """Encode once. With integer codes, StepMix would encode twice in every iteration."""
    return np.eye(workload.n_symbols)[workload.X].reshape(len(workload.X), -1)


def _get_settings(workload: Workload) -> dict[str, Any]:
    encoding = {
        "integer_codes": False,
        "max_n_outcomes": workload.n_symbols,
        "total_outcomes": workload.n_symbols * workload.X.shape[1],
    }
    return {
        "n_components": workload.n_components,
        "measurement": "categorical",
        "measurement_params": encoding,
        "progress_bar": 0,
    }
