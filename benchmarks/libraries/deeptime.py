"""deeptime: HMMs over symbols."""

from collections.abc import Callable

import numpy as np
from deeptime.markov.hmm import HiddenMarkovModel, MaximumLikelihoodHMM

from benchmarks.workloads import Workload


def make_plain_fit(workload: Workload, n_iter: int) -> Callable[[], HiddenMarkovModel]:
    start, sequences = workload.start, _to_int32_sequences(workload)
    initial = HiddenMarkovModel(start["transitions"], start["probabilities"], start["start"])
    estimator = MaximumLikelihoodHMM(
        initial, lagtime=1, reversible=False, accuracy=-np.inf, maxit=n_iter
    )
    return lambda: estimator.fit(sequences).fetch_model()


def compute_log_likelihood(model: HiddenMarkovModel, workload: Workload) -> float:
    return model.compute_observation_likelihood(_to_int32_sequences(workload))


def _to_int32_sequences(workload: Workload) -> list[np.ndarray]:
    return [sequence.ravel().astype(np.int32) for sequence in workload.split_sequences()]
