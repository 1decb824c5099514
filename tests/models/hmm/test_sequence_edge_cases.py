"""Sequence inputs for which HMM implementations often return wrong results without an error."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softcount as sc
from tests.oracles import BLOBS, GROUPS, assert_bitwise_equal, assert_close, compute_accuracy

pytestmark = pytest.mark.filterwarnings("error")

LEFT_TO_RIGHT = {
    "start": [1, 0],
    "transitions": [[0.5, 0.5], [0, 1]],
    "probabilities": [[1, 0], [0, 1]],
}


@pytest.mark.parametrize("copy_count", [1, 40])
def test_score_retains_state_whose_probability_underflows(copy_count):
    values = np.random.default_rng(0).normal(size=270) + np.repeat([0, 10, 0], [50, 20, 200])
    chain = {"start": [1, 0], "transitions": [[0.99, 0.01], [0, 1]]}
    model = sc.HMM.from_params(chain | {"means": [0, 10], "covariances": [1, 1]})
    assert_allclose(model.score_samples([values] * copy_count), -1380.310181, rtol=0, atol=1e-6)

    chain = {"start": [0.5, 0.5], "transitions": np.eye(2)}
    model = sc.HMM.from_params(chain | {"probabilities": [[0.9, 0.1], [0.1, 0.9]]})
    symbols = np.repeat([0, 1], [400, 1000])
    assert_allclose(model.score_samples([symbols] * copy_count), -1027.087700, rtol=0, atol=1e-6)


def test_score_is_finite_for_distant_outlier():
    model = sc.HMM(2, "gaussian").fit([0, 1, 5, 6] * 5)
    assert np.isfinite(model.log_likelihood([0, 1000]))


@pytest.mark.usefixtures("ignore_fit_warnings")
@pytest.mark.parametrize(
    ("data", "init"),
    [
        (list("aaaaab"), {"probabilities": np.eye(2)}),
        (list("aaaaaa"), {"start": [1, 0], "transitions": np.eye(2)}),
        (list(BLOBS[:, :1]), None),
    ],
    ids=["last step", "never", "length 1"],
)
def test_fit_gives_valid_row_to_state_without_outgoing_counts(data, init):
    model = sc.HMM(2, init=init).fit(data)
    assert_allclose(model.transitions_.sum(axis=1), 1)
    assert np.isfinite(model.log_likelihood(model.sample(20)[0]))


def test_empty_sequence_has_no_effect():
    head, tail, empty = BLOBS[:120], BLOBS[120:], BLOBS[:0]
    model = sc.HMM(2, n_init=1).fit([empty, head, empty, tail, empty])
    assert_bitwise_equal(model.params_, sc.HMM(2, n_init=1).fit([head, tail]).params_)
    assert [len(path) for path in model.predict([empty, head, empty])] == [0, 120, 0]
    assert model.score_samples([empty, head]).tolist() == [0, model.log_likelihood(head)]
    assert model.log_likelihood(BLOBS, lengths=[120, 0, 180]) == pytest.approx(
        model.log_likelihood_
    )


@pytest.mark.parametrize("pseudocount", [0, 1])
def test_left_to_right_fit_preserves_zeros_and_time_order(pseudocount):
    values = np.random.default_rng(0).normal(size=150) + np.repeat([10, 0, 5], 50)
    init = {"start": [1, 0, 0], "transitions": [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]}
    model = sc.HMM(3, init=init, pseudocount=pseudocount).fit(values)
    assert_array_equal(model.transitions_ == 0, np.equal(init["transitions"], 0))
    assert model.n_parameters_ == 2 + 3 + 3
    assert compute_accuracy(model.predict(values), np.repeat([0, 1, 2], 50)) > 0.98


@pytest.mark.parametrize("length", [3, 5000])
def test_impossible_sequence_scores_negative_infinity_and_fails_decoding(length):
    model = sc.HMM.from_params(LEFT_TO_RIGHT)
    sequences = [np.array([0, 1]), np.repeat([0, 1, 0, 1], [1, length, 1, length])]
    assert model.score_samples(sequences).tolist() == [pytest.approx(np.log(0.5)), -np.inf]
    for method in (model.predict, model.predict_proba, sc.HMM(2, init=LEFT_TO_RIGHT).fit):
        with pytest.raises(sc.DataError, match=f"sequence 1, position {length + 1}: the model can"):
            method(sequences)


def test_batched_results_equal_single_sequence_results():
    sequences = np.split(BLOBS, [1, 3, 40, 41, 100, 150, 200, 260])
    model = sc.HMM(2, n_init=1).fit(sequences)
    assert_allclose(model.score_samples(sequences), [*map(model.log_likelihood, sequences)], 1e-12)
    for batched, sequence in zip(model.predict_proba(sequences), sequences, strict=True):
        assert_allclose(batched, model.predict_proba(sequence), atol=1e-12)


def test_fit_preserves_tokens_and_rejects_single_string():
    assert set(sc.HMM(1).fit(["an", "in"]).sample(50)[0].ravel()) == {"an", "in"}
    with pytest.raises(sc.DataError, match="one string"):
        sc.HMM(1).fit("an in")


def test_fit_combines_labelled_and_unlabelled_sequences():
    sentences = [["a", "cat"], ["a", "dog"], ["a", "dog"]]
    model = sc.HMM(2).fit(sentences, labels=[["D", "N"], ["D", "N"], None])
    assert_allclose(model.probabilities_, [[1, 0, 0], [0, 1 / 3, 2 / 3]], atol=1e-6)
    assert model.predict(["a", "cat"]).tolist() == ["D", "N"]


def test_fit_is_independent_of_sequence_input_format():
    frame = pd.DataFrame(BLOBS, columns=["x", "y"]).assign(trip=np.repeat(["b", "a", "c"], 100))
    interleaved = frame.iloc[np.arange(300).reshape(3, 100).T.ravel()]
    expected = sc.HMM(2, n_init=1).fit(np.split(BLOBS, 3)).params_
    for data, fit_params in [
        (BLOBS, {"lengths": [100, 100, 100]}),
        (BLOBS.tolist(), {"groups": frame["trip"]}),
        ([sequence.tolist() for sequence in np.split(BLOBS, 3)], {}),
        (BLOBS.reshape(3, 100, 2), {}),
        ([group[["x", "y"]] for _, group in frame.groupby("trip", sort=False)], {}),
        (interleaved, {"groups": "trip"}),
    ]:
        assert_close((model := sc.HMM(2, n_init=1).fit(data, **fit_params)).params_, expected)
    states = model.predict(interleaved)
    assert states.index.equals(interleaved.index)
    assert compute_accuracy(states.sort_index(), GROUPS) > 0.99


def test_sample_follows_transition_and_stop_probabilities():
    chain = {"start": [0.2, 0.8], "transitions": [[0.9, 0.1], [0.3, 0.7]], "rates": [[1], [9]]}
    counts, states = sc.HMM.from_params(chain).sample(50_000)
    refit = sc.HMM(2, "poisson").fit(counts, labels=states)
    assert_close(refit.params_, {name: chain[name] for name in ("transitions", "rates")}, 0.05)

    model = sc.HMM.from_params({"start": [1], "transitions": [0.75], "stop": [0.25], "rates": [1]})
    lengths = [len(model.sample(100, random_state=seed)[1]) for seed in range(300)]
    assert np.mean(lengths) == pytest.approx(4, abs=0.6)


def test_values_over_many_orders_of_magnitude_give_finite_starts():
    values = np.random.default_rng(0).normal(size=300)
    values[[20, 25, 150]] = 1e40, 3e35, -7e30
    with warnings.catch_warnings(action="ignore", category=sc.FitWarning):
        model = sc.HMM(2, "gaussian", n_init=9, max_iter=5).fit(values)
    assert np.isfinite(model.log_likelihood_)
