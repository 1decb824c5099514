"""Vectorized and sequential forward-backward, and Viterbi, against reference implementations."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import softcount as sc
from softcount.backends.cpu import cost_model
from tests import oracles
from tests.oracles import assert_close, make_plain_em_settings, normalize_counts

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning", "error::RuntimeWarning")


@contextmanager
def force_algorithm(algorithm):
    """Use the "vectorized" or the "sequential" pass for data of any size."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cost_model, "MIN_ACTIVE_LANES", 0 if algorithm == "vectorized" else np.inf)
        patch.setattr(cost_model, "VECTORIZED_PASS_OVERHEAD", 0)
        patch.setattr(cost_model, "LAYOUT_OVERHEAD", 0)
        yield


def make_chain_params(start, table):
    """Normalize the rows. An extra last column of `table` is STOP."""
    k, table = len(start), normalize_counts(table)
    stop = {"stop": table[:, k]} if table.shape[1] > k else {}
    return {"start": normalize_counts(start), "transitions": table[:, :k]} | stop


@st.composite
def draw_small_problem(draw):
    k, stop, sparse, labelled = draw(st.integers(1, 3)), *(draw(st.booleans()) for _ in range(3))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))

    def sample_table(*shape):
        values = rng.random(shape)
        return values * ((values > 0.3 * sparse) | (values == values.max(-1, keepdims=True)))

    params = make_chain_params(sample_table(k), sample_table(k, k + stop)) | {
        "probabilities": normalize_counts(sample_table(k, 3))
    }
    assume(not stop or params["stop"].any())
    lengths = draw(st.lists(st.integers(1, 4), min_size=1, max_size=3))
    sequences = [rng.choice([0, 1, 2, np.nan], length) for length in lengths]
    labels = [
        np.where(rng.random(n) < 0.3 * labelled, rng.integers(k, size=n), np.nan) for n in lengths
    ]
    return params, sequences, labels, rng.uniform(0.1, 3, len(lengths))


def compute_symbol_log_densities(params, sequence, labels=None):
    probabilities = params["probabilities"].T[np.nan_to_num(sequence).astype(int)]
    probabilities[np.isnan(sequence)] = 1.0
    if labels is not None:
        probabilities *= np.isnan(labels)[:, None] | (
            labels[:, None] == np.arange(probabilities.shape[1])
        )
    return oracles.safe_log(probabilities)


@given(draw_small_problem())
def test_inference_equals_enumeration(problem):
    params, (sequence, *_), _, _ = problem
    model, emissions = sc.HMM.from_params(params), compute_symbol_log_densities(params, sequence)
    expected, pairs = oracles.enumerate_paths(params, emissions)
    assert_allclose(model.log_likelihood(sequence), expected.log_likelihood, atol=1e-12)
    if expected.log_likelihood == -np.inf:
        for method in (model.predict, model.predict_proba, model.forward_backward):
            with pytest.raises(sc.DataError, match=r"row \d: the model cannot produce"):
                method(sequence)
        return
    actual = model.forward_backward(sequence)
    for name in ("log_alpha", "log_beta", "posterior", "log_likelihood"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-12, err_msg=name)
    assert_allclose(actual.pair_posterior, pairs, atol=1e-12)
    step_totals = logsumexp(actual.log_alpha + actual.log_beta, axis=1)
    assert_allclose(step_totals, expected.log_likelihood, atol=1e-12)
    path, (total,) = model.viterbi(sequence)
    path_total = oracles.compute_path_log_probability(params, emissions, path)
    assert_allclose([total, path_total], expected.best_path_log_probability, atol=1e-12)


@pytest.mark.parametrize(("algorithm", "copy_count"), [("sequential", 1), ("vectorized", 20)])
@given(problem=draw_small_problem())
def test_expected_counts_equal_enumeration(algorithm, copy_count, problem):
    params, sequences, labels, weights = problem
    k, known_labels = len(params["start"]), np.unique(np.concatenate(labels))
    known_labels = known_labels[~np.isnan(known_labels)]
    assume((known_labels == np.arange(len(known_labels))).all())
    emissions = [
        compute_symbol_log_densities(params, *pair) for pair in zip(sequences, labels, strict=True)
    ]
    expected = [oracles.enumerate_paths(params, table)[0] for table in emissions]
    total = weights @ [inference.log_likelihood for inference in expected]
    assume(total > -np.inf)
    model = sc.HMM(
        k, sc.Categorical(range(3)), "stop" in params, init=params, **make_plain_em_settings(1)
    )
    fit_params = {"labels": labels * copy_count, "sample_weight": np.tile(weights, copy_count)}
    with force_algorithm(algorithm):
        model.fit(sequences * copy_count, **fit_params)
    counts = sum(
        weight * inference.posterior.T @ (sequence[:, None] == np.arange(3))
        for weight, inference, sequence in zip(weights, expected, sequences, strict=True)
    )
    assert model.result_.objective[0] == pytest.approx(copy_count * total)
    assert_close(model.params_, oracles.compute_chain_update(params, expected, weights))
    assert_allclose(
        model.probabilities_, normalize_counts(counts, params["probabilities"]), atol=1e-12
    )


TOPOLOGIES = {
    "dense": lambda k, rng: rng.random((k, k)),
    "sticky": lambda k, rng: np.eye(k) + 1e-6 * rng.random((k, k)),
    "identity": lambda k, rng: np.eye(k),
    "cycle": lambda k, rng: np.roll(np.eye(k), 1, axis=1),
    "sparse": lambda k, rng: np.roll(np.eye(k), 1, axis=1) + (rng.random((k, k)) < 2 / k),
    "left-to-right": lambda k, rng: np.eye(k) + 0.01 * np.eye(k, k, 1),
    "near-zero": lambda k, rng: np.eye(k) + 10.0 ** rng.uniform(-300, -20, (k, k)),
}
LENGTHS = {
    "long": lambda rng: [2500],
    "ragged": lambda rng: rng.integers(1, 25, 70),
    "mixed": lambda rng: [3, 900, 1, 40, 500, 1, 2, 129],
}
# Unit-variance emissions with means `spacing` apart: 0.1 is uninformative, and 60 underflows.
SCENARIOS = [
    (topology, lengths, k, spacing)
    for t, topology in enumerate(TOPOLOGIES)
    for n, lengths in enumerate(LENGTHS)
    for s, spacing in enumerate([0.1, 3, 60])
    for k in [[1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 40][(9 * t + 3 * n + s + 1) % 11]]
]


@pytest.mark.parametrize("family", ["gaussian", "categorical"])
@pytest.mark.parametrize(("topology", "lengths", "k", "spacing"), SCENARIOS)
def test_forward_backward_equals_log_space_recursions(topology, lengths, k, spacing, family):
    rng = np.random.default_rng([k, len(topology), len(lengths), len(family)])
    lengths, table = np.array(LENGTHS[lengths](rng)), TOPOLOGIES[topology](k, rng)
    if rng.random() < 0.5:
        table = np.column_stack([table, rng.uniform(1e-4, 0.1, k)])
    params = make_chain_params(
        np.eye(k)[0] if topology == "left-to-right" else rng.random(k), table
    )
    # The true states ignore the chain, so their transitions may be nearly impossible under it.
    states = np.cumsum(rng.random(lengths.sum()) < 0.02) * (k - 1) % k
    if family == "gaussian":
        params |= {"means": spacing * np.arange(k)[:, None], "covariances": np.ones((k, 1, 1))}
        values = spacing * states + rng.normal(size=len(states))
        values[rng.random(len(values)) < 0.05] = np.nan
        emissions = np.nan_to_num(stats.norm.logpdf(values[:, None], params["means"].T))
    else:
        params["probabilities"] = normalize_counts(np.eye(k) + np.exp(-10 * spacing))
        values = np.where(rng.random(len(states)) < 0.05, np.nan, states)
        emissions, family = compute_symbol_log_densities(params, values), sc.Categorical(range(k))
    sequence_emissions, weights = (
        np.split(emissions, np.cumsum(lengths)[:-1]),
        rng.uniform(0.1, 5, len(lengths)),
    )
    expected = [oracles.run_forward_backward(params, table) for table in sequence_emissions]
    posterior = np.concatenate([inference.posterior for inference in expected])
    update = oracles.compute_chain_update(params, expected, weights)
    visited = posterior[np.delete(np.arange(len(values)), np.cumsum(lengths) - 1)].sum(0) > 1e-6

    for algorithm in ("vectorized", "sequential"):
        model = sc.HMM.from_params(params, family)
        with force_algorithm(algorithm):
            scores = model.score_samples(values, lengths=lengths)
            assert_allclose(model.predict_proba(values, lengths=lengths), posterior, atol=1e-6)
            model.set_params(init=params, **make_plain_em_settings(1))
            model.fit(values, lengths=lengths, sample_weight=weights)
        assert_allclose(
            scores, [inference.log_likelihood for inference in expected], rtol=1e-10, atol=1e-10
        )
        assert model.result_.objective[0] == pytest.approx(weights @ scores, 1e-10)
        assert_allclose(model.start_, update["start"], atol=1e-6)
        for name in {"transitions", "stop"} & set(update):
            assert_allclose(model.params_[name][visited], update[name][visited], atol=1e-6)

    paths, totals = sc.HMM.from_params(params, family).viterbi(
        np.split(values, np.cumsum(lengths)[:-1])
    )
    path_totals = [
        oracles.compute_path_log_probability(params, *pair)
        for pair in zip(sequence_emissions, paths, strict=True)
    ]
    assert_allclose(
        [totals, path_totals],
        [[inference.best_path_log_probability for inference in expected]] * 2,
        rtol=1e-10,
        atol=1e-10,
    )


def test_long_sequence_matches_hmmlearn_for_any_thread_count():
    from hmmlearn.hmm import CategoricalHMM

    rng = np.random.default_rng(0)
    params = make_chain_params(rng.random(3), np.eye(3) + 1e-4 * rng.random((3, 3)))
    params["probabilities"] = normalize_counts(5 + rng.random((3, 4)))
    symbols = sc.HMM.from_params(params).sample(400_000)[0]
    reference = CategoricalHMM(3, implementation="scaling")
    reference.startprob_, reference.transmat_, reference.emissionprob_ = params.values()
    log_likelihood, posterior = reference.score_samples(symbols)
    serial, parallel = (sc.HMM.from_params(params, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert parallel.log_likelihood(symbols) == serial.log_likelihood(symbols)
    assert parallel.log_likelihood(symbols) == pytest.approx(log_likelihood, 1e-11)
    assert_allclose(parallel.predict_proba(symbols), posterior, atol=1e-9)
    np.testing.assert_array_equal(parallel.predict(symbols), reference.predict(symbols))


@pytest.mark.parametrize("k", [8, 19])
def test_tiny_transitions_among_many_states_equal_log_space_recursions(k):
    rng = np.random.default_rng(0)
    table = 10 ** -rng.uniform(0, 300, (k, k)) * (rng.random((k, k)) < 0.5) + np.eye(k)
    params = make_chain_params(np.ones(k), table)
    params["probabilities"] = normalize_counts(10 ** -rng.uniform(0, 150, (k, 3)))
    sequence = rng.integers(3, size=40).astype(float)
    emissions = compute_symbol_log_densities(params, sequence)
    log_transitions, expected = oracles.safe_log(params["transitions"]), [np.log(params["start"])]
    for row in emissions[:-1]:
        expected.append(logsumexp((expected[-1] + row)[:, None] + log_transitions, axis=0))
    actual = sc.HMM.from_params(params).forward_backward(sequence)
    assert_allclose(actual.log_alpha, expected, rtol=1e-12)
    totals = logsumexp(actual.log_alpha + actual.log_beta, axis=1)
    assert_allclose(totals, actual.log_likelihood, rtol=1e-12)
