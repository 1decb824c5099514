"""Behaviour that `AlleleFrequencies` and `Haplotypes` have in common."""

from itertools import combinations_with_replacement

import numpy as np
import pytest

import softcount as sc
from tests.oracles import make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")

HAPLOTYPES = ["ACG", "ACT", "ATG", "ATT", "GCG", "GCT", "GTG", "GTT"]


@pytest.fixture(scope="module", params=[sc.AlleleFrequencies, sc.Haplotypes])
def estimator_class(request):
    return request.param


@pytest.fixture(scope="module")
def rows(estimator_class):
    """300 individuals, with 20% of the cells and all of one row missing."""
    if estimator_class is sc.Haplotypes:
        params = {"frequencies": np.array([9, 1, 2, 3, 2, 1, 4, 8]) / 30}
        population = sc.Haplotypes.from_params(params, HAPLOTYPES, "xyz")
    else:
        population = sc.AlleleFrequencies().fit({"A": 9, "B": 3, "AB": 1, "O": 9})
    complete_rows, _ = population.sample(300)
    missing_mask = np.random.default_rng(0).random(complete_rows.shape) < 0.2
    missing_mask[2] = True
    return complete_rows.mask(missing_mask)


def get_observed_cells(first, second):
    """Return the row of an individual with two ABO alleles or two haplotypes."""
    if len(first) == 1:
        return ["".join(sorted({first, second} - {"O"})) or "O"]
    return ["/".join(sorted(pair)) for pair in zip(first, second, strict=True)]


def compute_pair_probabilities(frequencies, row):
    """Return the probability of each pair of variants that is compatible with `row`."""
    return {
        (a, b): frequencies[a] * frequencies[b] * (1 if a == b else 2)
        for a, b in combinations_with_replacement(sorted(frequencies), 2)
        if all(
            cell in (None, expected)
            for cell, expected in zip(row, get_observed_cells(a, b), strict=True)
        )
    }


def test_inference_and_em_step_equal_enumeration(estimator_class, rows):
    model = estimator_class(n_init=1, **make_plain_em_settings(0)).fit(rows)
    frequencies, predictions = model.to_series().to_dict(), model.predict(rows).to_numpy()
    log_likelihoods, expected = model.score_samples(rows), dict.fromkeys(sorted(frequencies), 0.0)
    is_observed = rows.notna().any(axis=1).to_numpy()  # An empty row has weight 0.
    for index, row in enumerate(rows.to_numpy(object, na_value=None)):
        probabilities = compute_pair_probabilities(frequencies, row)
        total, best_pair = sum(probabilities.values()), max(probabilities, key=probabilities.get)
        assert log_likelihoods[index] == pytest.approx(np.log(total), abs=1e-12)
        best_posterior = probabilities[best_pair] / total
        assert list(predictions[index]) == [*best_pair, pytest.approx(best_posterior)]
        for pair, probability in probabilities.items():
            for variant in pair:
                expected[variant] += (
                    is_observed[index] * probability / total / 2 / is_observed.sum()
                )
    updated = estimator_class(init=model.params_, **make_plain_em_settings(1)).fit(rows)
    np.testing.assert_allclose(updated.frequencies_, list(expected.values()))


def test_loaded_model_predicts_and_samples_identically(estimator_class, rows, tmp_path):
    model = estimator_class(n_init=2).fit(rows)
    sc.save(model, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert str(loaded.summary()) == str(model.summary())
    assert loaded.predict(rows).equals(model.predict(rows))
    assert loaded.sample(5)[0].equals(model.sample(5)[0])


def test_report_includes_frequencies(estimator_class, rows, tmp_path):
    model = estimator_class(n_init=2).fit(rows)
    sc.write_report(model, rows, tmp_path / "report.html")
    assert f"{model.frequencies_.max():.5f}" in (tmp_path / "report.html").read_text()
