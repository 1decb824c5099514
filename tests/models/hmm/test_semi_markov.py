"""Hidden semi-Markov models, against enumeration, an untruncated recursion and published fits."""

import json
from itertools import groupby, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import softcount as sc
from softcount.backends.cpu.semi_markov.e_step import SemiMarkovEStep
from softcount.latent.durations import DurationTables
from tests.oracles import make_plain_em_settings, safe_log

POISSON = {
    "start": np.array([0.5, 0.2, 0.3]),
    "transitions": np.array([[0, 0.7, 0.3], [1, 0, 0], [0.4, 0.6, 0]]),
    "dwell_means": np.array([0.5, 3.0, 1.5]),
    "means": np.array([[-1.0], [0.0], [1.5]]),
    "covariances": np.ones((3, 1)),
}
NEGATIVE_BINOMIAL = POISSON | {"dwell_sizes": np.array([0.4, 2.0, 30.0])}
VALUES = np.array([0.2, -1.1, np.nan, 1.9, 1.2, -0.3])

each_distribution = pytest.mark.parametrize("params", [POISSON, NEGATIVE_BINOMIAL])


def get_draw_distribution(params):
    if "dwell_sizes" not in params:
        return stats.poisson(params["dwell_means"])
    sizes = params["dwell_sizes"]
    return stats.nbinom(sizes, sizes / (sizes + params["dwell_means"]))


def compute_tables(params, values):
    """Return the log-densities, log-pmf and log-survival function, each of shape (T, K)."""
    draws, distribution = np.arange(len(values))[:, None], get_draw_distribution(params)
    emissions = np.nan_to_num(stats.norm.logpdf(values[:, None], params["means"].ravel()))
    return emissions, distribution.logpmf(draws), distribution.logsf(draws - 1)


def enumerate_paths(params, values):
    """Return all paths, and the joint log-probability of each."""
    emissions, log_pmf, log_survival = compute_tables(params, values)
    paths = np.array(list(product(range(3), repeat=len(values))))
    totals = emissions[np.arange(len(values)), paths].sum(axis=1)
    for index, path in enumerate(paths):
        states, draws = np.array([(k, len(list(run)) - 1) for k, run in groupby(path)]).T
        totals[index] += np.log(params["start"][states[0]]) + log_survival[draws[-1], states[-1]]
        totals[index] += log_pmf[draws[:-1], states[:-1]].sum()
        totals[index] += safe_log(params["transitions"][states[:-1], states[1:]]).sum()
    return paths, totals


def compute_marginals(paths, totals):
    return np.tensordot(np.exp(totals - logsumexp(totals)), np.eye(3)[paths], 1)


@each_distribution
def test_inference_matches_enumeration(params):
    model, (paths, totals) = sc.HMM.from_params(params), enumerate_paths(params, VALUES)
    np.testing.assert_allclose(model.score_samples([VALUES, VALUES]), logsumexp(totals))
    np.testing.assert_allclose(model.predict_proba(VALUES), compute_marginals(paths, totals))
    path, log_probability = model.viterbi(VALUES)
    np.testing.assert_array_equal(path, paths[totals.argmax()])
    np.testing.assert_allclose(log_probability, totals.max())
    codes = 3 ** np.arange(6)[::-1] @ model.sample_paths(VALUES, 4000)
    frequencies = np.bincount(codes, minlength=len(paths)) / 4000
    np.testing.assert_allclose(frequencies, np.exp(totals - logsumexp(totals)), atol=0.015)


@each_distribution
def test_tracking_and_forecast_match_enumeration(params):
    model = sc.HMM.from_params(params)
    tracker = model.track()
    filtered = np.concatenate([tracker.filter(VALUES[:1]), tracker.filter(VALUES[1:4])])
    expected = [compute_marginals(*enumerate_paths(params, VALUES[:t]))[-1] for t in range(1, 5)]
    np.testing.assert_allclose(filtered, expected)
    np.testing.assert_allclose(model.filter(VALUES[:4]), expected)
    paths, totals = enumerate_paths(params, np.append(VALUES[:4], [np.nan, np.nan]))
    assert tracker.log_likelihood == pytest.approx(logsumexp(totals))
    np.testing.assert_allclose(tracker.forecast(2).states, compute_marginals(paths, totals)[4:])


@each_distribution
def test_stay_far_beyond_the_tail_is_not_truncated(params):
    params = params | {"means": 8 * params["means"]}
    states = np.repeat([0, 1, 0, 2, 1, 0], [3, 40, 2, 300, 5, 2])
    values = np.random.default_rng(0).normal(params["means"][states, 0])
    emissions, log_pmf, log_survival = compute_tables(params, values)
    model = sc.HMM.from_params(params)
    for reduce, actual in (
        (logsumexp, model.score_samples(values)),
        (np.max, model.viterbi(values)[1]),
    ):
        entries, windows = np.log(params["start"]), np.empty((0, 3))
        for row in emissions:
            windows = np.vstack([entries, windows]) + row
            exits = reduce(windows + log_pmf[: len(windows)], axis=0)
            entries = reduce(exits[:, None] + safe_log(params["transitions"]), axis=0)
        assert actual == pytest.approx(reduce(windows + log_survival), 1e-12)


@each_distribution
@pytest.mark.parametrize("separation", [1, 8, 60])
def test_scaled_e_step_matches_the_logarithmic_one(params, separation, monkeypatch):
    """With a separation of 60 the scaled densities underflow, and the pass must detect that."""
    params = params | {"means": separation * params["means"]}
    states = np.repeat([0, 1, 2, 0, 2, 1, 0], [3, 40, 2, 1, 300, 5, 2])
    values = np.random.default_rng(0).normal(params["means"][states, 0])
    settings = {"init": params, **make_plain_em_settings(1)}
    model = sc.HMM.from_params(params).set_params(**settings)
    fit_params = {"lengths": [1, 30, 322], "sample_weight": [1, 2, 0.5]}
    actual = model.fit(values, **fit_params).params_
    monkeypatch.setattr(SemiMarkovEStep, "_run_scaled_pass", lambda *_: None)
    for name, expected in model.fit(values, **fit_params).params_.items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    ("mean", "size"), [(1e-3, np.inf), (900, np.inf), (5, 0.05), (3000, 2), (3, 40)]
)
def test_censored_stay_is_completed_by_its_conditional_mean(mean, size):
    tables = DurationTables.from_params(np.array([float(mean)]), np.array([float(size)]), 50)
    distribution = get_draw_distribution(
        {"dwell_means": mean} | ({"dwell_sizes": size} if size < np.inf else {})
    )
    draws = np.arange(100_000)
    log_pmf = distribution.logpmf(draws)
    log_survival = np.logaddexp.accumulate(log_pmf[::-1])[::-1]
    np.testing.assert_allclose(tables.compute_log_survival()[0], log_survival[:51], 1e-9, 1e-9)
    draw_sum = tables.compute_stats(np.zeros((1, 50)), np.eye(50)[[48]])[0, 0]
    assert draw_sum == pytest.approx(np.exp(log_pmf[48:] - log_survival[48]) @ draws[48:], 1e-8)


def test_fit_recovers_the_sampled_durations():
    params = NEGATIVE_BINOMIAL | {"means": 8 * POISSON["means"]}
    values, _ = sc.HMM.from_params(params).sample(20_000)
    settings = {"durations": "negative_binomial", "init": params, **make_plain_em_settings(2)}
    model = sc.HMM(3, sc.Gaussian("diag"), **settings).fit(values)
    np.testing.assert_allclose(model.dwell_means_, params["dwell_means"], rtol=0.1)
    np.testing.assert_allclose(1 / model.dwell_sizes_, 1 / params["dwell_sizes"], 0.15, 0.05)


@pytest.mark.parametrize(("name", "durations"), [("poisson",) * 2, ("negbin", "negative_binomial")])
def test_default_fit_matches_reference(real_data, name, durations):
    reference = json.loads((real_data / "models/reference.json").read_text())
    (expected,) = (item for item in reference["models"] if item["id"] == f"hsmm_{name}_elnino")
    model = sc.HMM(2, durations=durations).fit(pd.read_csv(real_data / "models/elnino.csv").anomaly)
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=1e-4)
    assert model.n_parameters_ == expected["n_parameters"]
    durations = model.summary().tables["states"]["duration"]
    np.testing.assert_allclose(durations - 1, expected["estimates"]["dwell_mu"], rtol=1e-3)


def test_impossible_combinations_are_named():
    with pytest.raises(ValueError, match="durations='poisson' cannot be combined with stop=True"):
        sc.HMM(stop=True, durations="poisson").fit(VALUES)
    with pytest.raises(sc.DataError, match="diagonal of transitions must be 0"):
        sc.HMM.from_params(POISSON | {"transitions": np.eye(3)})
    with pytest.raises(ValueError, match="lag=2 cannot be combined with durations"):
        sc.HMM.from_params(POISSON).track(2)


def test_starts_find_stays_that_occur_once():
    counts = np.random.default_rng(3).poisson(np.repeat([3.7, 8.0, 3.7, 2.1], [27, 4, 43, 26]))
    model = sc.HMM(3, "poisson", durations="poisson", n_init=16).fit(counts)
    assert model.log_likelihood_ > -192  # Clusters of rolling means alone reach -194.
