"""`AlleleFrequencies`, compared with closed forms and published values."""

import numpy as np
import pandas as pd
import pytest

import softcount as sc

pytestmark = pytest.mark.filterwarnings("error")

ABO_COUNTS = {"A": 186, "B": 38, "AB": 13, "O": 284}  # Clarke and colleagues (1959).
RHESUS = {"D/D": "+", "D/d": "+", ("d", "d"): "-"}


def test_abo_fit_equals_root_of_score_equations():
    model = sc.AlleleFrequencies().fit(ABO_COUNTS)
    assert model.alleles_ == ["A", "B", "O"]
    np.testing.assert_allclose(model.frequencies_, [0.21359094, 0.05014533, 0.73626373], atol=1e-7)
    assert model.log_likelihood_ == pytest.approx(-511.5714697162092, abs=1e-8)
    phenotypes = np.repeat(list(ABO_COUNTS), list(ABO_COUNTS.values()))
    np.testing.assert_array_equal(
        sc.AlleleFrequencies().fit(phenotypes).frequencies_, model.frequencies_
    )


def test_recessive_allele_matches_closed_form():
    tables = sc.AlleleFrequencies(RHESUS).fit({"+": 840, "-": 160}).summary().tables
    np.testing.assert_allclose(tables["alleles"].loc["d"], [0.4, np.sqrt(0.84 / 4000)], 1e-6)
    assert "equilibrium" not in tables


def test_equilibrium_statistic_matches_closed_form():
    counts = {"M": 30, "MN": 40, "N": 30}
    model = sc.AlleleFrequencies({"MM": "M", "MN": "MN", "NN": "N"}).fit(counts)
    statistic = 2 * (60 * np.log(30 / 25) + 40 * np.log(40 / 50))
    np.testing.assert_allclose(
        model.summary().tables["equilibrium"], [[statistic, 1, 0.04478]], 1e-3
    )


def test_unobserved_allele_has_zero_frequency():
    model = sc.AlleleFrequencies().fit({"A": 75, "O": 25, "B": 0})
    np.testing.assert_allclose(model.frequencies_, [0.5, 0, 0.5], atol=1e-7)
    assert model.summary().tables["alleles"]["standard_error"].isna().tolist() == [0, 1, 0]


def test_model_of_named_column_scores_counts():
    rows = pd.DataFrame({"blood": list(ABO_COUNTS), "count": list(ABO_COUNTS.values())})
    model = sc.AlleleFrequencies().fit(rows, sample_weight="count")
    assert model.log_likelihood(ABO_COUNTS) == pytest.approx(-511.5714697162092, abs=1e-8)
    assert model.log_likelihood(["ab"]) == model.log_likelihood(["AB"])


@pytest.mark.parametrize("total", [1, 100])
def test_proportions_give_frequencies_without_standard_errors(total):
    proportions = {name: total * count / 521 for name, count in ABO_COUNTS.items()}
    tables = sc.AlleleFrequencies().fit(proportions).summary().tables
    np.testing.assert_allclose(tables["alleles"], [[0.213591], [0.050145], [0.736264]], atol=1e-6)
    assert "equilibrium" not in tables


def test_estimated_zero_is_possible_but_specified_zero_is_not():
    counts = {"A": 75, "O": 25}
    assert sc.AlleleFrequencies().fit(counts).predict(["B"]).iloc[0, :2].tolist() == ["B", "O"]
    model = sc.AlleleFrequencies(init={"frequencies": [0.5, 0, 0.5]}).fit(counts)
    with pytest.warns(sc.FitWarning, match="no pair"):
        assert model.predict(["B"]).isna().all(axis=None)


def test_fit_rejects_unidentifiable_map():
    with pytest.raises(sc.DataError, match=r"cannot identify .* init and fixed"):
        sc.AlleleFrequencies(RHESUS | {"DE": "+", "EE": "+", "Ed": "+"}).fit({"+": 8, "-": 2})


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, ["A", "O", "0"], "row 2: '0' is not one of the phenotypes 'A', 'B', 'AB', 'O'"),
        ({}, {"A": 3, "B": -1}, "row B: the weight is -1"),
        ({}, [None, None], "every phenotype is missing"),
        ({}, {"group": ["A"], "n": [3]}, "one column of phenotypes, not 'group', 'n'"),
        ({"phenotypes": {"DD": 1, "dd": 0}}, [1], "no phenotype for 'D/d'"),
        ({"phenotypes": RHESUS | {"dD": "-"}}, ["+"], "'dD' two phenotypes"),
        ({"phenotypes": {"ABC": 1}}, [1], "'ABC' is not two alleles"),
        ({"phenotypes": "rhesus"}, ["+"], "phenotypes must be 'abo'"),
        ({"init": {"frequencies": [0.5, 0, 0.5]}}, ["A", "B"], "row 1: the probability is 0"),
    ],
)
def test_fit_rejects_invalid_input(settings, data, message):
    with pytest.raises(ValueError, match=message):
        sc.AlleleFrequencies(**settings).fit(data)
