"""The covariance structures of mclust."""

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from softcount.families.covariance.eigen import EigenConstraint
from softcount.families.covariance.registry import STRUCTURE_CODES
from tests.oracles import load_model_reference, make_plain_em_settings

COUPLED_CODES = [code for code in STRUCTURE_CODES if "E" in code and code != "EEE"]


def sample_rows(column_count=3):
    rng = np.random.default_rng(0)
    mixings = rng.normal(size=(3, column_count, column_count))
    return np.vstack([rng.normal(size=(60, column_count)) @ mixings[k] + 4 * k for k in range(3)])


@pytest.mark.parametrize("code", STRUCTURE_CODES)
def test_default_fit_matches_mclust(real_data, code):
    reference = load_model_reference(real_data, "mclust_diabetes")
    (expected,) = (item for item in reference["structures"] if item["model"] == code)
    X = pd.read_csv(real_data / "models/diabetes.csv")[reference["columns"]]
    model = sc.Mixture(3, sc.Gaussian(code)).fit(X)
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=1e-4)
    assert model.n_parameters_ == expected["n_parameters"]


@pytest.mark.parametrize("code", COUPLED_CODES)
def test_fit_with_missing_cells_and_prior_is_monotonic_and_constrained(code):
    X = sample_rows()
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    family = sc.Gaussian(code, prior_strength=2)
    model = sc.Mixture(3, family, n_init=2, **make_plain_em_settings(8)).fit(X)
    assert np.diff(model.result_.objective).min() > -1e-9
    matrices = model.covariances_
    matrices = matrices[:, None] * np.eye(3) if code[2] == "I" else matrices
    variances = np.einsum("kii->ki", matrices) if code[2] == "I" else np.linalg.eigvalsh(matrices)
    volumes = variances.prod(axis=1, keepdims=True) ** (1 / 3)
    assert np.allclose(volumes, volumes[0]) == (code[0] == "E")
    assert np.allclose(variances / volumes, variances[0] / volumes[0]) == (code[1] != "V")
    assert np.allclose(matrices @ matrices[0], matrices[0] @ matrices) == (code[2] != "V")


@pytest.mark.parametrize("code", ["VEE", "EVV"])
def test_scale_equivariant_structure_is_independent_of_units(code):
    X, units = sample_rows(), [1e-6, 1.0, 1e6]
    first, second = (
        sc.Mixture(3, sc.Gaussian(code), n_init=4).fit(rows) for rows in (X, X * units)
    )
    assert second.log_likelihood_ == pytest.approx(first.log_likelihood_, abs=1e-4)


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@pytest.mark.parametrize("code", ["EVI", "VEE", "EVE", "VEV"])
def test_constant_column_does_not_decrease_objective(code, tmp_path):
    X = np.column_stack([sample_rows(), np.ones(180)])
    model = sc.Mixture(3, sc.Gaussian(code), n_init=2).fit(X)
    assert model.result_.converged
    sc.save(model, tmp_path / "model.json")
    assert sc.load(tmp_path / "model.json").log_likelihood(X) == model.log_likelihood(X)


@pytest.mark.parametrize("size", [1, 4, 12])
def test_equal_eigenvalues_match_lapack(size):
    factors = np.random.default_rng(0).normal(size=(5, size, size + 2))
    matrices = factors @ factors.mT
    eigenvalues, axes = np.linalg.eigh(matrices)
    projected = EigenConstraint("EEV", np.full(size, 1e-12)).project(matrices)
    np.testing.assert_allclose(projected, axes * eigenvalues.mean(axis=0) @ axes.mT, atol=1e-10)


def test_invalid_covariances_name_the_structure():
    family, X = sc.Gaussian("EEI"), sample_rows()
    with pytest.raises(sc.DataError, match="constraints of covariance='EEI'"):
        sc.Mixture(2, family, init={"covariances": [[1, 1, 1], [1, 2, 1]]}).fit(X)
    init, fixed = {"covariances": np.ones((2, 3))}, {"covariances": [True, False]}
    with pytest.raises(sc.DataError, match="all fixed or all free"):
        sc.Mixture(2, family, init=init, fixed=fixed).fit(X)


@pytest.mark.parametrize("code", ["VEI", "VEE", "EVV"])
def test_failed_run_does_not_affect_the_others_of_its_batch(code):
    constraint, matrices = EigenConstraint(code, np.full(3, 1e-10)), np.cov(sample_rows().T)
    estimates = np.tile(matrices if code[2] != "I" else np.diag(matrices), (2, 2, 1, 1)).squeeze()
    current, estimates[0] = estimates.copy(), np.nan
    with np.errstate(invalid="ignore"):
        updated = constraint.maximize_likelihood(estimates, np.ones((2, 2, 1)), current)
    assert np.isnan(updated[0]).all()
    np.testing.assert_allclose(updated[1], current[1])
