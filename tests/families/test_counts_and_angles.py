"""The negative binomial, zero-inflated and von Mises families."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import softcount as sc
from tests.oracles import load_model_reference

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("family", "reference_name", "parameter_count"),
    [
        (sc.ZeroInflated(), "zip_biochemists_plain", 2),
        (sc.ZeroInflated("negative_binomial"), "zinb_biochemists_plain", 3),
        (sc.NegativeBinomial(), "zinb_biochemists_plain", 2),  # Its zero probability is 0.
    ],
)
def test_fit_matches_pscl(real_data, family, reference_name, parameter_count):
    X = pd.read_csv(real_data / "models/biochemists.csv")[["art"]]
    model = sc.Mixture(1, family).fit(X)
    expected = load_model_reference(real_data, reference_name)["log_likelihood"]
    assert model.log_likelihood_ == pytest.approx(expected, abs=1e-5)
    assert model.n_parameters_ == parameter_count


@pytest.mark.parametrize("dispersion", [0.01, 2.5, 3000.0])
def test_negative_binomial_density_matches_scipy(dispersion):
    counts = np.array([0, 1, 2, 63, 64, 65, 500, 10**6])
    model = sc.Mixture.from_params({"weights": [1], "means": [40], "shapes": [dispersion]})
    expected = stats.nbinom.logpmf(counts, dispersion, dispersion / (dispersion + 40))
    np.testing.assert_allclose(model.score_samples(counts[:, None]), expected, rtol=1e-10)


@pytest.mark.parametrize(("mean", "dispersion"), [(0.5, 0.05), (60, 3), (1e6, 500)])
def test_dispersion_maximizes_likelihood(mean, dispersion):
    counts = np.random.default_rng(0).negative_binomial(
        dispersion, dispersion / (dispersion + mean), 500
    )

    def compute_loss(log_size):
        size = np.exp(log_size)
        return -stats.nbinom.logpmf(counts, size, size / (size + counts.mean())).sum()

    expected = optimize.minimize_scalar(compute_loss, bounds=(-8, 10))
    model = sc.Mixture(1, "negative_binomial").fit(counts[:, None])
    assert model.shapes_.item() == pytest.approx(np.exp(expected.x), 1e-3)


def test_underdispersed_counts_reach_the_poisson_limit():
    X = np.random.default_rng(0).binomial([10, 1000], 0.5, (300, 2))
    model, poisson = (sc.Mixture(1, name).fit(X) for name in ("negative_binomial", "poisson"))
    assert model.result_.converged
    assert model.log_likelihood_ == pytest.approx(poisson.log_likelihood_, abs=1e-4)


@pytest.mark.parametrize("algorithm", ["accelerated", "online"])
def test_zero_inflated_negative_binomial_recovers_sampled_parameters(algorithm):
    params = {"means": [[20, 150]], "shapes": [[3, 8]], "zero_probabilities": [[0.3, 0.1]]}
    X, _ = sc.Mixture.from_params(params | {"weights": [1]}).sample(4000)
    model = sc.Mixture(1, sc.ZeroInflated("negative_binomial"), algorithm=algorithm).fit(X)
    for name, expected in params.items():
        np.testing.assert_allclose(model.params_[name], expected, rtol=0.12)


@pytest.mark.parametrize("concentration", [0.05, 2.0, 5000.0])
def test_von_mises_matches_scipy_across_the_branch_cut(concentration):
    angles = np.random.default_rng(0).vonmises(np.pi, concentration, 400)
    expected_concentration, expected_mean, _ = stats.vonmises.fit(angles, fscale=1)
    model = sc.Mixture(1, "von_mises").fit(angles[:, None] % (2 * np.pi))
    assert model.concentrations_.item() == pytest.approx(expected_concentration, 1e-6)
    assert model.means_.item() == pytest.approx(expected_mean)


def test_imputed_angle_is_the_circular_mean():
    params = {"weights": [0.5, 0.5], "means": [3, -3], "concentrations": [5, 5]}
    imputed = sc.Mixture.from_params(params).impute(np.array([[np.nan]]))
    assert abs(np.asarray(imputed).item()) == pytest.approx(np.pi)


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        ("von_mises", 90, "not an angle in radians"),
        ("negative_binomial", -1, "not a count"),
        ("zero_inflated", 0.5, "not a count"),
    ],
)
def test_value_outside_support_is_rejected(family, value, message):
    with pytest.raises(sc.DataError, match=message):
        sc.Mixture(1, family).fit(np.array([[1], [value], [2]]))


def test_bootstrap_of_a_mean_at_the_branch_cut_matches_its_asymptotic_error():
    angles = np.random.default_rng(0).vonmises(np.pi, 3, (300, 1))
    table = sc.bootstrap(sc.Mixture(1, "von_mises").fit(angles), angles, 60).table
    expected = (300 * 3 * special.i1(3) / special.i0(3)) ** -0.5
    assert table.loc["means", "standard_error"].item() == pytest.approx(expected, rel=0.3)
