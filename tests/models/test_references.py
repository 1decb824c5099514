"""Default fits of real data reach the optima that other programs report."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import softcount as sc
from tests.oracles import assert_close, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")

MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
# Hasselblad (1969): the days with 0, 1, ... death notices.
DAY_COUNTS = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
MIXED_FAMILY = {tuple(MEASUREMENTS): sc.Gaussian("diag"), ("island", "sex"): "categorical"}

# Each case: the estimator, the columns (None for all), and the column of weights.
REFERENCE_CASES = {
    "faithful_gmm2": (sc.Mixture(2), None, None),
    "earthquakes_poisson_hmm2": (sc.HMM(2, "poisson"), ["count"], None),
    "earthquakes_poisson_hmm3": (sc.HMM(3, "poisson"), ["count"], None),
    "deaths_poisson_mixture2": (sc.Mixture(2, "poisson"), None, "days"),
    "carcinoma_lca2": (sc.Mixture(2), None, None),
    "carcinoma_lca3": (sc.Mixture(3), None, None),
    "airquality_gaussian": (sc.Mixture(1), ["Ozone", "Solar.R", "Wind", "Temp"], None),
    "penguins_gmm3": (sc.Mixture(3), MEASUREMENTS, None),
    "penguins_mixed3": (sc.Mixture(3, MIXED_FAMILY), None, None),
}


@pytest.fixture(scope="module")
def reference(real_data):
    return json.loads((real_data / "reference.json").read_text())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_default_fit_reaches_reference_likelihood(real_data, reference, name, seed):
    (model, columns, weights), expected = REFERENCE_CASES[name], reference[name]
    table = pd.read_csv(real_data / expected["data"])
    model.set_params(random_state=seed).fit(table[columns or table.columns], sample_weight=weights)
    assert model.result_.converged
    assert model.log_likelihood_ == pytest.approx(expected["loglik"], abs=1e-4)
    assert model.n_parameters_ == expected.get("n_parameters", model.n_parameters_)


def test_old_faithful_params_match_mclust(examples):
    model = sc.Mixture(2).fit(pd.read_csv(examples / "faithful.csv"))
    expected = {
        "weights": [0.3558729, 0.6441271],
        "means": [[2.036388, 54.478516], [4.289662, 79.968115]],
        "covariances": [
            [[0.0691677, 0.435168], [0.435168, 33.69728]],
            [[0.1699684, 0.940609], [0.940609, 36.04621]],
        ],
    }
    assert_close(model.params_, expected, rtol=1e-4)


def test_fit_matches_norm_package_with_missing_cells(real_data, reference):
    expected = reference["airquality_gaussian"]
    model = sc.Mixture(1).fit(pd.read_csv(real_data / expected["data"])[expected["columns"]])
    estimates = {"means": [expected["mean"]], "covariances": [expected["covariance"]]}
    assert_close(model.params_, estimates, rtol=1e-4)


def test_acceleration_fits_death_notices_within_100_e_steps():
    model = sc.Mixture(2, "poisson", init={"weights": [0.3, 0.7], "rates": [1, 2.5]})
    model.fit(np.arange(10), sample_weight=DAY_COUNTS)
    actual = [model.weights_[0], *model.rates_[:, 0]]
    np.testing.assert_allclose(actual, [0.3598854, 1.2560951, 2.6634044], rtol=0, atol=1e-5)
    assert model.result_.n_e_steps <= 100


@pytest.mark.parametrize("n_iter", [1, 10])
def test_ice_cream_hmm_matches_published_iterations(real_data, reference, n_iter):
    def convert_params(published):
        table = np.array(published["transition"])
        chain_params = {
            "start": published["initial"],
            "transitions": table[:, :2],
            "stop": table[:, 2],
        }
        return chain_params | {"probabilities": published["emission"]}

    expected = reference["ice_cream_hmm"]
    published, observations = (
        expected["published"],
        pd.read_csv(real_data / expected["data"])["ice_creams"],
    )
    model = sc.HMM(
        2, stop=True, init=convert_params(published["start"]), **make_plain_em_settings(n_iter)
    ).fit(observations)
    assert_close(model.params_, convert_params(published[f"after_iteration_{n_iter}"]), atol=0)
    expected_objective = np.log(published["likelihood_after_iterations_0_to_10"][: n_iter + 1])
    np.testing.assert_allclose(model.result_.objective, expected_objective, rtol=1e-12)
    initial_model = sc.HMM.from_params(
        convert_params(published["start"]), sc.Categorical([1, 2, 3])
    )
    np.testing.assert_allclose(
        initial_model.predict_proba(observations)[1], published["posterior_hot_at_start"]
    )


@pytest.mark.parametrize("seed", range(2))
def test_lambda_genome_change_points_match_hmmlearn(examples, seed):
    bases = list("".join((examples / "NC_001416.fasta").read_text().splitlines()[1:]))
    model = sc.HMM(2, random_state=seed).fit(bases)
    assert model.log_likelihood_ == pytest.approx(-66678.071275, abs=1e-3)
    changes = np.flatnonzero(np.diff(model.predict(bases))) + 1
    assert changes.tolist() == [176, 22499, 31224, 33186, 38365, 46493]


def test_mixture_recovers_penguin_species_with_missing_cells(examples):
    penguins = pd.read_csv(examples / "penguins.csv")
    table, scores = penguins[[*MEASUREMENTS, "island"]], []
    for seed in range(10):
        incomplete_table = table.mask(np.random.default_rng(seed).random(table.shape) < 0.15)
        scores.append(
            adjusted_rand_score(penguins["species"], sc.Mixture(3).fit_predict(incomplete_table))
        )
    assert np.median(scores) >= 0.9
