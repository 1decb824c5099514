"""The GPU evaluators give the results of the CPU evaluators."""

from itertools import product

import numpy as np
import pytest

import softcount as sc
from softcount.backends.gpu import batches, recursions
from softcount.backends.gpu.markov import GpuMarkovEvaluator
from softcount.backends.gpu.mixture import GpuMixtureEvaluator
from softcount.backends.registry import get_backend
from softcount.core.stacking import stack_runs
from softcount.engine.evaluator import RunSelection
from tests.conformance.family_cases import FAMILY_CASES
from tests.conformance.registry import make_component_case
from tests.oracles import BLOBS, assert_bitwise_equal, assert_close, make_plain_em_settings


def bind_both(estimator, precision="float64", **data):
    """Return the parameters of a fitted estimator, and its GPU and CPU evaluators."""
    fitted, encoded = estimator.fitted_, estimator.encode_inputs(**data)[1]
    backends = get_backend("cuda", precision), get_backend()
    return fitted.params, *(backend.bind(fitted.model, encoded) for backend in backends)


def assert_same_results(estimator, **data):
    params, actual, expected = bind_both(estimator, **data)
    (stats, total), (expected_stats, expected_total) = (
        evaluator.evaluate([params])[0] for evaluator in (actual, expected)
    )
    assert total == pytest.approx(expected_total, rel=1e-11)
    assert stats.keys() == expected_stats.keys()
    assert_close(stats, expected_stats, atol=1e-8)
    for method in ("compute_posteriors", "compute_log_likelihoods"):
        results = (getattr(evaluator, method)(params) for evaluator in (actual, expected))
        np.testing.assert_allclose(*results, rtol=1e-10, atol=1e-10)
    return params, actual, expected


def assert_same_decoding(params, actual, expected):
    (path, totals), (expected_path, expected_totals) = (
        evaluator.run_viterbi(params) for evaluator in (actual, expected)
    )
    np.testing.assert_array_equal(path, expected_path)
    np.testing.assert_allclose(totals, expected_totals, rtol=1e-11)
    filtered, expected_filtered = (vars(e.filter_states(params)) for e in (actual, expected))
    assert_close(filtered, expected_filtered, atol=1e-10)


def make_gaussian_hmm(state_count, self_transition_probability, spacing):
    rng = np.random.default_rng(0)
    transitions = (1 - self_transition_probability) * rng.dirichlet(
        np.ones(state_count), state_count
    )
    return sc.HMM.from_params(
        {
            "start": np.full(state_count, 1 / state_count),
            "transitions": transitions + self_transition_probability * np.eye(state_count),
            "means": spacing * np.arange(state_count)[:, None],
            "covariances": np.ones(state_count),
        }
    )


@pytest.mark.parametrize(
    ("model", "family", "variant"),
    [
        *product(
            ["mixture"],
            [name for name, case in FAMILY_CASES.items() if not case.is_cpu_only],
            ["complete", "missing+labels"],
        ),
        *product(["hmm", "hmm+stop"], ["full", "mixed"], ["complete", "missing+labels"]),
    ],
)
def test_evaluator_matches_cpu(model, family, variant):
    case = make_component_case(model, family, variant, row_count=80)
    estimator = case.fit(n_init=1, **make_plain_em_settings(2))
    weights = np.random.default_rng(0).uniform(0.5, 2, case.unit_count)
    params, actual, expected = assert_same_results(
        estimator, **case.get_data(), sample_weight=weights
    )
    if model != "mixture":
        assert_same_decoding(params, actual, expected)
    responsibilities = np.random.default_rng(1).random((2, 80))
    stats = (
        evaluator.accumulate_stats(params, responsibilities) for evaluator in (actual, expected)
    )
    assert_close(*stats, atol=1e-8)


@pytest.mark.parametrize("family", [sc.Gaussian(), sc.Gaussian("diag"), sc.StudentT("diag")])
@pytest.mark.parametrize("missing_count", [0, 9])
def test_distant_components_keep_precision(family, missing_count):
    rows = BLOBS[:100] + 1e7 * (np.arange(100) % 2)[:, None]
    rows[:missing_count, 0] = np.nan
    estimator = sc.Mixture(2, family, init={"means": [[0, 0], [1e7, 1e7]]}, max_iter=3, tol=0)
    assert_same_results(estimator.fit(rows), X=rows)


def test_mixture_spans_several_blocks_of_components_and_features():
    rng = np.random.default_rng(0)
    params = {
        "weights": rng.dirichlet(np.ones(70)),
        "means": rng.normal(size=(70, 21)),
        "covariances": rng.uniform(1, 2, (70, 21)),
    }
    assert_same_results(sc.Mixture.from_params(params), X=rng.normal(size=(130, 21)))


def test_hmm_spans_several_blocks_of_states():
    model = make_gaussian_hmm(70, 0.5, 1.0)
    rows = np.random.default_rng(0).uniform(0, 70, (9, 1))
    assert_same_decoding(*assert_same_results(model, X=rows, lengths=[4, 1, 4]))


@pytest.mark.parametrize(("self_transition_probability", "spacing"), [(0.2, 4.0), (0.999, 0.1)])
def test_chunks_of_long_sequence_are_joined_exactly(
    self_transition_probability, spacing, monkeypatch
):
    monkeypatch.setattr(recursions, "CHUNK_LENGTH", 6)
    model = make_gaussian_hmm(3, self_transition_probability, spacing)
    rows = np.random.default_rng(0).normal(spacing, 1 + spacing, (70, 1))
    assert_same_decoding(*assert_same_results(model, X=rows, lengths=[3, 62, 5]))


def test_underflowing_path_is_recovered():
    rows = np.random.default_rng(0).normal(size=270) + np.repeat([0, 10, 0], [50, 20, 200])
    params = {"start": [1, 0], "transitions": [[0.99, 0.01], [0, 1]], "means": [0, 10]}
    model = sc.HMM.from_params(params | {"covariances": [1, 1]})
    params, actual, expected = bind_both(model, X=rows)
    (stats, total), (expected_stats, _) = (e.evaluate([params])[0] for e in (actual, expected))
    assert total == pytest.approx(-1380.310181, abs=1e-6)
    assert_close(stats, expected_stats, atol=1e-8)


@pytest.mark.parametrize("estimator_class", [sc.Mixture, sc.HMM])
def test_impossible_row_is_located(estimator_class):
    latent = (
        {"weights": [1]} if estimator_class is sc.Mixture else {"start": [1], "transitions": [[1]]}
    )
    model = estimator_class.from_params(latent | {"rates": [0]})
    params, actual, expected = bind_both(model, X=np.array([0, 0, 3, 0]))
    np.testing.assert_array_equal(*(e.compute_log_likelihoods(params) for e in (actual, expected)))
    for call in (lambda: actual.evaluate([params]), lambda: actual.compute_posteriors(params)):
        with pytest.raises(sc.DataError, match=r"(row|step) 2"):
            call()


@pytest.mark.parametrize("model", ["mixture", "hmm+stop"])
def test_streamed_batches_equal_resident_batches(model, monkeypatch):
    case = make_component_case(model, "mixed", "missing+labels", row_count=80)
    estimator = case.fit(n_init=1, **make_plain_em_settings(2))
    for evaluator_class in (GpuMixtureEvaluator, GpuMarkovEvaluator):
        monkeypatch.setattr(evaluator_class, "_max_batch_elements", 210)
    params, resident, _ = assert_same_results(estimator, **case.get_data())
    monkeypatch.setattr(batches, "_MAX_RESIDENT_FRACTION", -1.0)
    _, streamed, _ = bind_both(estimator, **case.get_data())
    assert_bitwise_equal(streamed.evaluate([params])[0][0], resident.evaluate([params])[0][0])


@pytest.mark.parametrize(
    ("model", "family"), [("mixture", "tied"), ("mixture", "student_t"), ("hmm+stop", "mixed")]
)
def test_stacked_runs_equal_separate_runs(model, family):
    case = make_component_case(model, family, "missing+labels", row_count=40)
    estimators = [case.fit(n_init=1, **make_plain_em_settings(count)) for count in range(3)]
    runs = [estimator.fitted_.params for estimator in estimators]
    _, actual, expected = bind_both(estimators[0], **case.get_data())
    stats, totals = actual.evaluate_stacked(stack_runs(runs), RunSelection(np.zeros(3, int), 3))
    expected_stats, expected_totals = zip(*expected.evaluate(runs), strict=True)
    assert_close(stats, stack_runs(expected_stats), atol=1e-8)
    np.testing.assert_allclose(totals, expected_totals, rtol=1e-11)


def test_float32_error_is_small_but_not_zero():
    estimator = sc.Mixture(2, "gaussian", n_init=1).fit(BLOBS)
    params, actual, expected = bind_both(estimator, "float32", X=BLOBS)
    error = actual.evaluate([params])[0][1] / expected.evaluate([params])[0][1] - 1
    assert 1e-12 < abs(error) < 1e-5
