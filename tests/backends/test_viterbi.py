"""Viterbi on long data, where blocks of tiles are decoded speculatively and then corrected."""

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM

import softcount as sc

CHAINS = {
    "fast-mixing": 0.8 * np.eye(3)
    + 0.2 * np.array([[0.1, 0.6, 0.3], [0.5, 0.2, 0.3], [0.7, 0.1, 0.2]]),
    "identity": np.eye(3),
    "left-to-right": np.array([[1 - 1e-5, 1e-5, 0], [0, 1 - 1e-5, 1e-5], [0, 0, 1]]),
}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("lengths", [[800_000], [32_032, 1, 500_000, 267_967]])
def test_viterbi_matches_hmmlearn_on_long_sequences(chain, lengths):
    rng = np.random.default_rng(0)
    reference = CategoricalHMM(3)
    reference.startprob_, reference.transmat_ = np.array([0.5, 0.3, 0.2]), CHAINS[chain]
    reference.emissionprob_ = rng.dirichlet(np.full(5, 3.0), 3)
    symbols = np.concatenate(
        [rng.choice(5, 200_000, p=reference.emissionprob_[k]) for k in (1, 0, 2, 1)]
    )
    params = {"start": reference.startprob_, "transitions": reference.transmat_}
    model = sc.HMM.from_params(params | {"probabilities": reference.emissionprob_})

    path, totals = model.viterbi(symbols, lengths=lengths)
    split_indices = np.cumsum(lengths)[:-1]
    for sequence, states, total in zip(
        np.split(symbols, split_indices), np.split(path, split_indices), totals, strict=True
    ):
        assert total == pytest.approx(reference.decode(sequence[:, None])[0], rel=1e-10)
        # Paths may tie, so compare their probabilities instead of their states.
        transitions, emissions = (
            reference.transmat_[states[:-1], states[1:]],
            reference.emissionprob_[states, sequence],
        )
        path_total = (
            np.log(reference.startprob_[states[0]])
            + np.log(transitions).sum()
            + np.log(emissions).sum()
        )
        assert path_total == pytest.approx(total, rel=1e-10)
