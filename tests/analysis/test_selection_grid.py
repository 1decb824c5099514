"""`select` with a parameter grid."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import softcount as sc
from softcount.families.covariance.registry import STRUCTURE_CODES
from tests.oracles import BLOBS, load_model_reference

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")


def test_grid_is_crossed_with_sizes(tmp_path):
    estimator = sc.Mixture(family=sc.Gaussian(), n_init=2)
    selection = sc.select(estimator, BLOBS, [1, 2], grid={"family__covariance": ["VVV", "EII"]})
    assert selection.best is selection.models[2, "EII"]
    assert estimator.family.covariance == "full"
    expected = sc.Mixture(2, sc.Gaussian("VVV"), n_init=2).fit(BLOBS).bic()
    assert selection.table["bic"].unstack().loc[2, "VVV"] == expected
    assert [text.get_text() for text in selection.plot().legends[0].get_texts()] == ["VVV", "EII"]
    sc.write_report(selection, None, tmp_path / "report.html")
    assert "BIC by size and setting" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_screened_search_ends_at_the_best_known_bic(real_data):
    reference = load_model_reference(real_data, "mclust_diabetes")
    X = pd.read_csv(real_data / "models/diabetes.csv")[reference["columns"]]
    families = [sc.Gaussian(code) for code in ("EII", "VEI", "VVI", "EEE", "EEV", "VVV")]
    selection = sc.select(sc.Mixture(), X, range(1, 5), grid={"family": families})
    assert selection.best is selection.models[3, "Gaussian(VVV)"]
    assert selection.best.bic() == pytest.approx(reference["bic_choice"]["many_starts"]["bic"])
    assert selection.best.n_init == "auto"
    assert selection.table["screened"].sum() > 12


def test_batched_screening_matches_the_fit_of_each_structure():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(60, 3)) @ rng.normal(size=(3, 3)) + 15 * k for k in range(2)])
    grid = {"family__covariance": list(STRUCTURE_CODES)}
    selection = sc.select(sc.Mixture(family=sc.Gaussian()), X, [1, 2, 3], grid=grid)
    for code in STRUCTURE_CODES:
        expected, row = (
            sc.Mixture(2, sc.Gaussian(code), n_init=1).fit(X),
            selection.table.loc[2, code],
        )
        assert row["n_parameters"] == expected.n_parameters_
        assert row["icl"] == pytest.approx(expected.icl(X), abs=0.1)
        assert selection.models[2, code].bic() == pytest.approx(expected.bic(), abs=0.1)
        assert selection.models[2, code].init is None


def test_converged_screened_row_has_bic_of_its_estimator():
    grid = {"family__covariance": list(STRUCTURE_CODES)}
    selection = sc.select(sc.Mixture(family=sc.Gaussian()), load_iris().data, [2, 5, 6], grid=grid)
    table = selection.table
    for key, bic in table["bic"][table["screened"] & table["converged"]].items():
        assert selection.models[key].bic() == pytest.approx(bic, abs=1)


def test_batched_screening_reports_a_candidate_that_always_collapses():
    X = np.random.default_rng(0).normal(size=(14, 4))
    grid = {"family": [sc.Gaussian(code) for code in ("EII", "EEI", "EEE", "VVI", "VVV")]}
    selection = sc.select(sc.Mixture(), X, [1, 2, 3, 4, 5], grid=grid)
    assert "collapsed in every start" in selection.table.loc[(5, "Gaussian(VVV)"), "problem"]
    assert (5, "Gaussian(VVV)") not in selection.models


def test_continuous_and_discrete_candidates_get_a_warning():
    counts = np.random.default_rng(0).poisson(5, (50, 1))
    with pytest.warns(sc.FitWarning, match="not comparable"):
        sc.select(sc.Mixture(), counts, [1], grid={"family": ["gaussian", "poisson"]})


@pytest.mark.parametrize(
    "grid", [{"n_components": [2]}, {"unknown": [1]}, {"family": "gaussian"}, {"tol": [1, 1]}, []]
)
def test_invalid_grid_is_rejected(grid):
    with pytest.raises(ValueError, match="grid"):
        sc.select(sc.Mixture(), BLOBS, grid=grid)
