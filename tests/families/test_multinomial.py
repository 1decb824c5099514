import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special, stats

import softcount as sc


def make_documents(n=200, n_terms=5, length=20):
    rng = np.random.default_rng(0)
    topics = np.arange(n) // 20 % 2
    probabilities = rng.dirichlet(np.full(n_terms, 0.5), size=2)
    return rng.multinomial(rng.poisson(length, n), probabilities[topics]), topics


@pytest.mark.parametrize("n_terms", [5, 400])
def test_fit_matches_scipy_densities_and_is_fixed_point(n_terms):
    X, _ = make_documents(n_terms=n_terms)
    model = sc.Mixture(2, "multinomial", n_init=4, tol=1e-13).fit(X)
    log_densities = np.column_stack(
        [stats.multinomial.logpmf(X, X.sum(1), p) for p in model.probabilities_]
    )
    assert_allclose(
        model.score_samples(X), special.logsumexp(log_densities, 1, model.weights_), atol=1e-7
    )
    counts = special.softmax(log_densities + np.log(model.weights_), axis=1).T @ X
    assert_allclose(model.probabilities_, counts / counts.sum(1, keepdims=True), atol=1e-7)
    assert model.n_parameters_ == 1 + 2 * (n_terms - 1)


@pytest.mark.parametrize("estimator_class", [sc.Mixture, sc.HMM])
def test_sparse_and_dense_fits_are_equal(estimator_class, tmp_path):
    X, topics = make_documents(1000, n_terms=400)
    dense = estimator_class(2, "multinomial", n_init=3).fit(X)
    model = estimator_class(2, n_init=3).fit(sparse.coo_matrix(X))
    assert_array_equal(model.probabilities_, dense.probabilities_)
    assert abs((model.predict(sparse.csr_array(X)) == topics).mean() - 0.5) > 0.48
    sc.save(model, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert loaded.score(X) == model.score(X)
    assert_array_equal(loaded.sample(5)[0].sum(axis=1), np.median(X.sum(axis=1)))


def test_sparse_fit_does_not_densify():
    n, n_terms, rng = 4000, 20_000, np.random.default_rng(0)
    rows = np.repeat(np.arange(n), 20)
    terms = (rng.zipf(1.3, len(rows)) + rows % 2 * 10_000) % n_terms
    X = sparse.csr_array((np.ones(len(rows)), (rows, terms)), shape=(n, n_terms))
    sc.Mixture(2, n_init=1).fit(X[:50])  # Excludes the memory of compilation.
    tracemalloc.start()
    labels = sc.Mixture(2, n_init=2).fit_predict(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < n * n_terms
    assert_array_equal(labels != labels[0], np.arange(n) % 2)


def test_fit_matches_direct_maximization_with_missing_cells():
    X = make_documents(n_terms=4)[0].astype(float)
    X[np.random.default_rng(1).random(X.shape) < 0.25] = np.nan
    counts = np.nan_to_num(X)
    constant = special.gammaln(counts.sum(1) + 1).sum() - special.gammaln(counts + 1).sum()

    def compute_loss(logits):
        probabilities = special.softmax(logits) * ~np.isnan(X)
        probabilities /= probabilities.sum(axis=1, keepdims=True) + 1e-300
        return -special.xlogy(counts, probabilities).sum() - constant

    optimum = optimize.minimize(compute_loss, np.zeros(4))
    model = sc.Mixture(1, "multinomial").fit(X)
    assert model.log_likelihood_ == pytest.approx(-optimum.fun, abs=1e-6)
    assert_allclose(model.probabilities_[0], special.softmax(optimum.x), atol=1e-5)


def test_impute_scales_with_observed_counts():
    params = {"weights": [1], "probabilities": [[0.2, 0.3, 0.5]]}
    model = sc.Mixture.from_params(params, sc.Multinomial(total=100))
    imputed = model.impute(np.array([[4, 6, np.nan], [np.nan] * 3]))
    assert_allclose(imputed, [[4, 6, 10], [20, 30, 50]])


def test_unseen_word_has_positive_probability():
    model = sc.Mixture(2, "multinomial").fit(np.array([[5, 0, 0], [6, 0, 0], [0, 7, 0], [0, 4, 0]]))
    scores = model.score_samples(np.array([[3, 0, 0], [3, 0, 1], [3, 1, 0]]))
    assert scores[0] == pytest.approx(np.log(0.5))
    assert ((scores[1:] > -30) & (scores[1:] < -20)).all()


def test_m_step_applies_pseudocounts_and_fixed_entries():
    X = np.array([[3, 1, 0], [2, 2, 0]])
    smoothed = sc.Mixture(1, sc.Multinomial(pseudocount=1)).fit(X)
    assert_allclose(smoothed.probabilities_, [[6 / 11, 4 / 11, 1 / 11]])
    init, mask = {"probabilities": [[0.4, 0.4, 0.2]]}, {"probabilities": [[False, False, True]]}
    constrained = sc.Mixture(1, "multinomial", init=init, fixed=mask).fit(X)
    assert_allclose(constrained.probabilities_, [[0.5, 0.3, 0.2]])


@pytest.mark.parametrize("value", [-1, 0.5, np.inf])
def test_invalid_count_error_names_cell(value):
    X = sparse.csr_array([[1, 0, 2], [0, 0, 0], [0, value, 1]])
    with pytest.raises(sc.DataError, match=r"row 2, column 1: .* is not a count"):
        sc.Mixture(1, "multinomial").fit(X)
