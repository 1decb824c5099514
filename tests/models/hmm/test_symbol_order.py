"""`Categorical(order=)`, against enumeration, and the default order of a genome."""

import numpy as np
import pytest

import softcount as sc
from tests import oracles

CHAIN = {"start": np.array([0.3, 0.7]), "transitions": np.array([[0.8, 0.2], [0.4, 0.6]])}
PROBABILITIES = np.random.default_rng(0).dirichlet(np.ones(3), size=(2, 9))
SYMBOLS = np.array([2, 0, 1, 1, np.nan, 0, 2, 2, 1])


@pytest.fixture(scope="module")
def hmm():
    return sc.HMM.from_params(CHAIN | {"probabilities": PROBABILITIES}, sc.Categorical(order=2))


def test_inference_matches_enumeration_within_each_sequence(hmm):
    emissions = np.full((len(SYMBOLS), 2), 1 / 3)
    emissions[4] = 1.0
    for t in (2, 3, 7, 8):
        first, second, symbol = SYMBOLS[t - 2 : t + 1].astype(int)
        emissions[t] = PROBABILITIES[:, 3 * first + second, symbol]
    expected, _ = oracles.enumerate_paths(CHAIN, np.log(emissions))
    np.testing.assert_allclose(hmm.score_samples([SYMBOLS, SYMBOLS]), expected.log_likelihood)
    np.testing.assert_allclose(hmm.predict_proba(SYMBOLS), expected.posterior)


def test_tracking_retains_context_between_chunks(hmm):
    tracker = hmm.track()
    chunks = [tracker.filter(SYMBOLS[t : t + 1]) for t in range(len(SYMBOLS))]
    np.testing.assert_allclose(np.concatenate(chunks), hmm.filter(SYMBOLS))


def test_one_state_recovers_the_sampled_chain():
    params = {"start": [1], "transitions": [[1]], "probabilities": PROBABILITIES[:1]}
    symbols = sc.HMM.from_params(params, sc.Categorical(order=2)).sample(500_000)[0]
    model = sc.HMM(1, sc.Categorical(order=2)).fit(symbols)
    np.testing.assert_allclose(model.probabilities_, PROBABILITIES[:1], atol=0.04)
    frequencies = model.summary().tables["parameters"].to_numpy().ravel()
    np.testing.assert_allclose(frequencies, np.bincount(symbols.ravel()) / 500_000, atol=1e-3)


def test_impossible_combinations_are_named(hmm):
    family = sc.Categorical(order=1)
    with pytest.raises(sc.DataError, match="order=1 needs sequences"):
        sc.Mixture(2, family).fit(SYMBOLS)
    with pytest.raises(sc.DataError, match="order=1 applies to one column"):
        sc.HMM(2, family).fit(np.column_stack([SYMBOLS, SYMBOLS]))
    with pytest.raises(sc.DataError, match="lower the order"):
        sc.HMM(2, sc.Categorical(order=25)).fit(SYMBOLS)
    with pytest.raises(sc.DataError, match="forecast does not support order=2"):
        hmm.forecast(SYMBOLS)


def test_default_fit_of_a_vertebrate_gives_regions(real_data):
    genome = sc.read_sequences(real_data / "corpora/human_mhc/human_mhc_BA000025.fa.gz")
    model = sc.HMM(2).fit(genome)
    assert model.families_[0,].order == 1
    assert len(sc.segments(model.predict(genome))) < len(genome[0]) / 200


def test_four_states_of_a_phage_are_regions(examples):
    """Without a bound on the durations, states model codons and last for a few bases."""
    genome = sc.read_sequences(examples / "NC_001416.fasta")[0][:8000]
    bounded, free = (
        sc.HMM(4, sc.Categorical(order=1), n_init=4, tol=1e-5, min_mean_duration=bound).fit(genome)
        for bound in ("auto", 1)
    )
    assert np.diagonal(free.transitions_).min() < 0.9
    assert np.diagonal(bounded.transitions_).min() >= 1 - 1 / 50 - 1e-12
    assert "at least 50 bases" in str(bounded.summary())


def test_bounded_m_step_keeps_the_proportions_of_the_exits():
    states = np.tile([0, 0, 1, 0, 2, 0, 1] + [2] * 30, 3)
    model = sc.HMM(3, "categorical", min_mean_duration=5).fit(states, labels=states)
    np.testing.assert_allclose(model.transitions_[0], [0.8, 0.2 * 2 / 3, 0.2 / 3])
    assert model.transitions_[2, 2] == pytest.approx(87 / 92)
    with pytest.raises(ValueError, match="min_mean_duration=5 cannot be combined with stop"):
        model.set_params(stop=True).fit(states)
