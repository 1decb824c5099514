"""Each density form, evaluated through the `Backend` interface, equals its NumPy reference."""

import pickle
from functools import partial
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logsumexp

import softcount as sc
from softcount.backends.base import ComponentSpec
from softcount.backends.registry import get_backend
from softcount.core.parameter_space import ParameterSpace
from softcount.data.encoded import EncodedData
from softcount.families import densities
from softcount.families.product import select_group_stats
from softcount.latent.independent import IndependentProcess
from softcount.latent.markov import MarkovProcess
from tests import oracles
from tests.backends.reference_densities import (
    REFERENCES,
    condition_rows,
    make_exponential_density,
)

pytestmark = pytest.mark.usefixtures("small_blocks")

# Three tiles: the first is complete, the second may have missing cells, and the last is padded.
ROW_COUNT = 75
COMPLETE_ROW_COUNT = 32


def make_missing_mask(rng, n_columns, fraction):
    mask = rng.random((ROW_COUNT, n_columns)) < fraction
    mask[:COMPLETE_ROW_COUNT] = False
    return mask


def make_linear_case(rng, k):
    return densities.LinearDensity(rng.normal(size=(k, 5))), rng.normal(size=(ROW_COUNT, 5))


def make_lookup_case(rng, k, n_columns):
    codes = rng.integers(4, size=(ROW_COUNT, n_columns)) + 4 * np.arange(n_columns)
    codes[make_missing_mask(rng, n_columns, 0.2)] = 4 * n_columns
    probabilities = rng.dirichlet(np.ones(4), (k, n_columns)).reshape(k, -1)
    return densities.LookupDensity(probabilities), codes.astype(np.uint32)


def make_multinomial_case(rng, k, n_columns):
    counts = rng.multinomial(4, np.full(n_columns, 1 / n_columns), ROW_COUNT).astype(float)
    counts[make_missing_mask(rng, n_columns, 0.03)] = np.nan
    rows = sparse.csr_array(np.column_stack([counts, rng.random(ROW_COUNT)]))
    return densities.MultinomialDensity(rng.dirichlet(np.ones(n_columns), k), n_columns), rows


def make_gaussian_case(rng, k, structure, separation, n_columns=3):
    """A large `separation` or `n_columns` selects the direct method instead of the monomials."""
    means = separation * rng.normal(size=(k, n_columns))
    factors = rng.normal(size=(1 if structure == "tied" else k, n_columns, n_columns))
    covariances = factors @ factors.mT / n_columns + np.eye(n_columns)
    if structure == "diag":
        covariances = np.diagonal(covariances, axis1=1, axis2=2).copy()
    rows = means[rng.integers(k, size=ROW_COUNT)] + rng.normal(size=(ROW_COUNT, n_columns))
    rows[make_missing_mask(rng, n_columns, 0.3)] = np.nan
    rows[40] = np.nan
    return densities.GaussianDensity(means, covariances, np.full(n_columns, 1e-10)), rows


def make_student_case(rng, k, structure, separation):
    gaussian, rows = make_gaussian_case(rng, k, structure, separation)
    return densities.StudentDensity(gaussian, rng.uniform(2, 6, k)), rows


def make_custom_case(rng, k):
    return make_exponential_density(rng.uniform(1, 3, k)), rng.exponential(size=(ROW_COUNT, 1))


CASES = {
    "linear": make_linear_case,
    "lookup-one-column": partial(make_lookup_case, n_columns=1),
    "lookup": partial(make_lookup_case, n_columns=3),
    "multinomial-dense": partial(make_multinomial_case, n_columns=5),
    "multinomial-sparse": partial(make_multinomial_case, n_columns=80),
    **{
        f"{name}-{structure}-{method}": partial(make_case, structure=structure, separation=distance)
        for name, make_case in [("gaussian", make_gaussian_case), ("student", make_student_case)]
        for structure in ["diag", "full", "tied"]
        for method, distance in [("monomials", 1), ("direct", 1e3)]
    },
    "gaussian-wide": partial(make_gaussian_case, structure="full", separation=1, n_columns=26),
    "custom": make_custom_case,
}


def bind_density(latent, density, rows, **data_fields):
    model = ComponentSpec()
    model.latent, model.space, model.allowed_states = latent, ParameterSpace(latent.domains), None
    model.emission = SimpleNamespace(make_densities=lambda params: [density])
    return get_backend().bind(model, EncodedData((rows,), str, **data_fields))


def assert_matches_reference_stats(stats, density, rows, responsibilities):
    actual = select_group_stats(stats, 0)
    _, expected = REFERENCES[type(density)](density, rows, responsibilities)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert actual[name].shape == value.shape, name
        tolerance = 1e-6 if name == "curvature" else 1e-8  # The reference is a second difference.
        assert_allclose(actual[name], value, rtol=tolerance, atol=tolerance, err_msg=name)


def compute_reference_log_densities(density, rows, k):
    return REFERENCES[type(density)](density, rows, np.ones((k, ROW_COUNT)))[0]


def test_references_cover_every_density_form():
    tested_types = {type(make_case(np.random.default_rng(0), 2)[0]) for make_case in CASES.values()}
    assert tested_types == set(REFERENCES) == set(get_args(densities.Density))


@pytest.mark.parametrize("k", [1, 3, 33])
@pytest.mark.parametrize("case", CASES)
def test_log_densities_and_stats_equal_reference(case, k):
    rng = np.random.default_rng(0)
    density, rows = CASES[case](rng, k)
    expected = compute_reference_log_densities(density, rows, k)
    actual = get_backend().compute_log_densities(density, rows, k)
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
    responsibilities = rng.random((k, ROW_COUNT))
    evaluator = bind_density(IndependentProcess(k), density, rows)
    stats = evaluator.accumulate_stats({}, responsibilities)
    assert_matches_reference_stats(stats, density, rows, responsibilities)


@pytest.mark.parametrize("case", CASES)
def test_mixture_evaluator_equals_reference_for_each_params_in_batch(case):
    rng = np.random.default_rng(1)
    density, rows = CASES[case](rng, 3)
    row_weights = rng.uniform(0.5, 2, ROW_COUNT)
    evaluator = bind_density(IndependentProcess(3), density, rows, weights=row_weights)
    batch = [{"weights": weights} for weights in rng.dirichlet(np.ones(3), 2)]
    log_densities = compute_reference_log_densities(density, rows, 3)
    for params, (stats, total) in zip(batch, evaluator.evaluate(batch), strict=True):
        joint = log_densities + np.log(params["weights"])[:, None]
        log_likelihoods = logsumexp(joint, axis=0)
        posteriors = np.exp(joint - log_likelihoods)
        assert total == pytest.approx(log_likelihoods @ row_weights, 1e-10)
        assert_allclose(stats["weights"], posteriors @ row_weights)
        assert_matches_reference_stats(stats, density, rows, posteriors * row_weights)
        assert_allclose(evaluator.compute_log_likelihoods(params), log_likelihoods, atol=1e-9)
        assert_allclose(evaluator.compute_posteriors(params), posteriors.T, atol=1e-9)
        assert_array_equal(evaluator.predict_components(params), joint.argmax(axis=0))


@pytest.mark.parametrize("lengths", [[ROW_COUNT], [5] * 15], ids=["sequential", "vectorized"])
@pytest.mark.parametrize("case", CASES)
def test_markov_evaluator_equals_reference(case, lengths):
    rng = np.random.default_rng(2)
    density, rows = CASES[case](rng, 3)
    params = {"start": rng.dirichlet(np.ones(3)), "transitions": rng.dirichlet(np.ones(3), 3)}
    evaluator = bind_density(MarkovProcess(3), density, rows, lengths=np.array(lengths))
    emissions = np.split(compute_reference_log_densities(density, rows, 3).T, len(lengths))
    expected = [oracles.run_forward_backward(params, table) for table in emissions]
    ((stats, total),) = evaluator.evaluate([params])
    assert total == pytest.approx(sum(inference.log_likelihood for inference in expected), 1e-10)
    assert_allclose(stats["transitions"], sum(inference.transitions for inference in expected))
    posteriors = np.concatenate([inference.posterior for inference in expected])
    assert_matches_reference_stats(stats, density, rows, posteriors.T)


@pytest.mark.parametrize("case", ["gaussian-full-monomials", "gaussian-tied-direct"])
def test_impute_rows_returns_conditional_means(case):
    rng = np.random.default_rng(3)
    density, rows = CASES[case](rng, 3)
    posteriors = rng.dirichlet(np.ones(3), ROW_COUNT)
    family = SimpleNamespace(make_density=lambda params: density)
    _, _, deviations, _ = condition_rows(density, rows)
    expected = np.einsum("nk,knd->dn", posteriors, deviations + density.means[:, None])
    assert_allclose(get_backend().impute_rows(family, {}, rows, posteriors), expected)


def test_custom_density_rejects_log_densities_of_wrong_shape():
    density = densities.CustomDensity(lambda rows: rows[:, 0], lambda rows, weights: {})
    with pytest.raises(ValueError, match=r"returned shape \(32,\); expected .* \(32, 2\)"):
        get_backend().compute_log_densities(density, np.ones((5, 1)), 2)


def test_evaluator_pickle_omits_cached_tiles():
    fitted = sc.Mixture(2, n_init=1).fit(oracles.BLOBS).fitted_
    evaluator = get_backend().bind(fitted.model, EncodedData((oracles.BLOBS,), str))
    initial_size = len(pickle.dumps(evaluator))
    expected = evaluator.compute_posteriors(fitted.params)
    assert len(pickle.dumps(evaluator)) == initial_size
    restored = pickle.loads(pickle.dumps(evaluator))
    assert_array_equal(restored.compute_posteriors(fitted.params), expected)


def test_get_backend_rejects_unknown_name():
    with pytest.raises(ValueError, match="device must be"):
        get_backend("tpu")
