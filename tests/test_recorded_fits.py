"""Default fits with a fixed seed reproduce the results in `recorded_fits.json`.

These tests detect unintended changes of behaviour. After an intended change, check the differences
and record the results again with `python -m tests.test_recorded_fits`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import softcount as sc

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")

RECORD_PATH = Path(__file__).with_name("recorded_fits.json")
GRAMMAR = """
    S  -> NP VP [0.9] | 'yes' [0.1]
    NP -> 'she' [0.3] | 'fish' [0.3] | 'forks' [0.2] | NP 'with' NP [0.2]
    VP -> 'eats' NP [0.7] | VP 'with' NP [0.3]
"""
FITS = {}


def register_fit(function):
    FITS[function.__name__.removeprefix("fit_")] = function
    return function


def sample_states(rng, row_count):
    """Return a column of three persistent states."""
    return (np.cumsum(rng.random(row_count) < 0.1) % 3)[:, None]


def sample_clusters(rng, row_count=400):
    return rng.normal(size=(row_count, 2)) + sample_states(rng, row_count) * [4, -3]


def mask_cells(rng, values):
    return np.where(rng.random(values.shape) < 0.1, np.nan, values)


def sample_sentences(rng):
    sentences = []
    for _ in range(80):
        tags = np.arange(rng.integers(3, 9)) % 3
        sentences.append([f"{'dnv'[tag]}{rng.integers(4)}" for tag in tags])
    return sentences


@register_fit
def fit_mixture_full(rng):
    return sc.Mixture(3, "gaussian").fit(sample_clusters(rng))


@register_fit
def fit_mixture_tied_missing(rng):
    return sc.Mixture(3, sc.Gaussian("tied")).fit(mask_cells(rng, sample_clusters(rng)))


@register_fit
def fit_mixture_diag_subsampled(rng):
    return sc.Mixture(3, sc.Gaussian("diag")).fit(sample_clusters(rng, 20_000))


@register_fit
def fit_mixture_online(rng):
    return sc.Mixture(3, sc.Gaussian("spherical"), algorithm="online").fit(
        sample_clusters(rng, 20_000)
    )


@register_fit
def fit_mixture_student_t(rng):
    noise = rng.normal(size=(400, 2)) / np.sqrt(rng.chisquare(4, (400, 1)) / 4)
    return sc.Mixture(3, "student_t", n_init=4).fit(noise + 6 * sample_states(rng, 400))


@register_fit
def fit_mixture_product(rng):
    states = sample_states(rng, 400)[:, 0]
    frame = pd.DataFrame(
        {
            "duration": rng.gamma(2 + 5 * states),
            "count": rng.poisson(2 + 6 * states),
            "successes": rng.binomial(8, 0.2 + 0.3 * states),
            "colour": np.array(["red", "green", "blue"])[rng.binomial(2, 0.3 + 0.2 * states)],
        }
    )
    families = ["gamma", "poisson", sc.Binomial(8), "categorical"]
    model = sc.Mixture(3, dict(zip(frame, families, strict=True)), n_init=6)
    return model.fit(frame, sample_weight=rng.integers(1, 4, 400))


@register_fit
def fit_mixture_multinomial_labels(rng):
    states = sample_states(rng, 300)[:, 0]
    counts = rng.multinomial(12, (np.eye(3) + 0.5)[states] / 2.5)
    labels = np.where(rng.random(300) < 0.1, states, np.nan)
    return sc.Mixture(3, "multinomial").fit(counts, labels=labels)


@register_fit
def fit_hmm_gaussian(rng):
    return sc.HMM(3, "gaussian").fit(sample_clusters(rng, 600), lengths=[200, 150, 250])


@register_fit
def fit_hmm_categorical_subsampled(rng):
    symbols = rng.binomial(3, 0.1 + 0.4 * sample_states(rng, 60_000))
    return sc.HMM(3, "categorical", n_init=4).fit(symbols)


@register_fit
def fit_hmm_words(rng):
    return sc.HMM(3, "words", stop=True, n_init=3).fit(sample_sentences(rng))


@register_fit
def fit_pcfg_rules(rng):
    grammar = sc.PCFG.from_text(GRAMMAR)
    return sc.PCFG("\n".join(grammar.rules_)).fit(grammar.sample(200, random_state=0)[0])


@register_fit
def fit_pcfg_induced(rng):
    model = sc.PCFG(n_nonterminals=2, n_preterminals=3, n_init=2, max_iter=10, algorithm="plain")
    return model.fit(sample_sentences(rng))


@register_fit
def fit_item_response(rng):
    latent = rng.normal(size=(500, 1)) + rng.logistic(size=(500, 5))
    return sc.ItemResponse("graded").fit(mask_cells(rng, np.digitize(latent, [-1, 1])))


@register_fit
def fit_alleles(rng):
    return sc.AlleleFrequencies().fit({"A": 186, "B": 38, "AB": 13, "O": 284})


@register_fit
def fit_haplotypes(rng):
    params = {"frequencies": [0.4, 0.3, 0.2, 0.1]}
    population = sc.Haplotypes.from_params(params, ["ATG", "GTA", "GAG", "ATA"])
    return sc.Haplotypes().fit(population.sample(300, random_state=0)[0])


@register_fit
def fit_variance(rng):
    groups, dose = rng.integers(20, size=200), rng.normal(size=200)
    response = dose + rng.normal(size=20)[groups] + rng.normal(size=200)
    return sc.VarianceComponents().fit(pd.DataFrame({"dose": dose}), response, groups=groups)


@register_fit
def fit_segmenter(rng):
    disc = np.hypot(*(np.indices((40, 40)) - 20)) < 12
    return sc.Segmenter(2).fit(disc + rng.normal(scale=0.5, size=disc.shape))


@register_fit
def fit_tomography(rng):
    disc, angles = np.hypot(*(np.indices((10, 10)) - 5)) < 4, np.arange(0, 180, 10)
    means = (sc.ParallelBeam(10, angles) @ (20.0 * disc.ravel())).reshape(10, -1)
    return sc.Tomography(n_subsets=3).fit(rng.poisson(means + 1), angles=angles, background=1)


@register_fit
def fit_statespace(rng):
    motion = lfilter([1], [1, -np.exp(0.5j - 0.03)], rng.normal(size=800)).real
    return sc.StateSpace(2).fit(np.outer(motion, [1, 0.5]) + rng.normal(size=(800, 2)))


def run_fit(name):
    model = FITS[name](np.random.default_rng(0))
    return {
        "log_likelihood": model.log_likelihood_,
        "n_parameters": model.n_parameters_,
        "stop_reason": model.result_.stop_reason,
        "start_count": len(model.result_.starts),
        "params": {key: value.tolist() for key, value in model.params_.items()},
    }


@pytest.mark.parametrize("name", FITS)
def test_fit_matches_recorded_result(name):
    actual, expected = run_fit(name), json.loads(RECORD_PATH.read_text())[name]
    actual_params, expected_params = actual.pop("params"), expected.pop("params")
    assert actual.pop("stop_reason") == expected.pop("stop_reason")
    assert actual == pytest.approx(expected, rel=1e-8)
    assert actual_params.keys() == expected_params.keys()
    # Rounding differs between processors, and can move the last iteration of a converged fit.
    for key, value in expected_params.items():
        np.testing.assert_allclose(actual_params[key], value, rtol=1e-3, atol=1e-5, err_msg=key)


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(run_fit(name))}" for name in FITS]
    RECORD_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
