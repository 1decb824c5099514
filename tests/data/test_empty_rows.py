"""An independent row with no observed cell is not an observation."""

import numpy as np
import pandas as pd
import pytest

import softcount as sc

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("has_weights", [False, True])
def test_empty_rows_do_not_change_information_criteria(has_weights):
    values = np.random.default_rng(0).normal(size=(60, 2)) + 8 * (np.arange(60) % 2)[:, None]
    clean = pd.DataFrame(values, index=np.arange(60) * 2, columns=["a", "b"])
    clean.iloc[0, 0] = np.nan
    clean["w"] = 1.0 + np.arange(60) % 3
    clean = clean if has_weights else clean[["a", "b"]]
    padded = clean.reindex(range(120)).fillna({"w": 1.0})
    fit_params = {"sample_weight": "w"} if has_weights else {}
    expected, actual = (sc.Mixture(2).fit(rows, **fit_params) for rows in (clean, padded))
    assert actual.n_observations_ == expected.n_observations_
    assert actual.bic() == pytest.approx(expected.bic())
    assert actual.bic(padded, **fit_params) == pytest.approx(expected.bic())
    assert actual.icl(padded, **fit_params) == pytest.approx(expected.icl(clean, **fit_params))
    np.testing.assert_allclose(actual.predict_proba(padded).iloc[1], actual.weights_)


@pytest.mark.parametrize("family", [{"y": "gaussian"}, sc.Regression("y ~ x")])
@pytest.mark.usefixtures("ignore_fit_warnings")
def test_unused_column_does_not_make_empty_row_an_observation(family):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["y", "x", "other"])
    frame.loc[:9, "y"] = np.nan
    model = sc.Mixture(1, family).fit(frame)
    assert model.n_observations_ == model.measure(frame)[1] == 50
    assert sc.compute_standard_errors(model, frame[["y", "x"]]).is_identified


def test_untyped_individuals_do_not_change_allele_frequencies():
    phenotypes = ["A"] * 5 + ["O"] * 7 + ["B"] * 2 + ["AB"]
    expected, actual = (
        sc.AlleleFrequencies().fit(pd.Series(rows)) for rows in (phenotypes, [*phenotypes, None])
    )
    assert actual.bic() == pytest.approx(expected.bic())
