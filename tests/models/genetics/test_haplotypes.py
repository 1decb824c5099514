"""`Haplotypes`: reference fits, pruning, call notations and invalid input."""

import json

import numpy as np
import pandas as pd
import pytest

import softcount as sc
from benchmarks.suites.haplotypes import PopulationSpec, simulate_genotypes
from softcount.models.genetics import candidates

pytestmark = pytest.mark.filterwarnings("error")

CALLS = pd.DataFrame(
    {"x": ["AA", "AG", "GA", "GG", "AA", None], "y": ["CC", "CT", "CT", "TT", "CT", "TT"]}
)


@pytest.mark.parametrize("entry", ["snp_haplotypes", "snp_haplotypes_complete_rows"])
def test_fit_matches_reference_frequencies(real_data, entry):
    reference = json.loads((real_data / "reference.json").read_text())[entry]
    rows = pd.read_csv(real_data / reference["data"])
    model = sc.Haplotypes().fit(rows.dropna() if "rows" in entry else rows, sample_weight="count")
    assert model.to_series().to_dict() == pytest.approx(reference["frequencies"], abs=1e-6)
    assert model.log_likelihood_ == pytest.approx(reference["loglik"], abs=1e-6)


def test_fit_phases_twenty_snps_with_pruned_haplotypes():
    calls, pairs = simulate_genotypes(PopulationSpec(20, 5000, missing_fraction=0.02), 5000)
    calls[0], calls[1, 1:] = np.nan, np.nan
    model = sc.Haplotypes(n_init=1).fit(calls)
    frequencies = pd.Series(pairs.ravel()).value_counts(normalize=True)
    true_model = sc.Haplotypes.from_params({"frequencies": frequencies}, list(frequencies.index))
    assert len(model.haplotypes_) < 2000
    assert model.log_likelihood_ > true_model.log_likelihood(calls)
    assert (
        model.to_series().sub(frequencies, fill_value=0).abs().max() < 0.005
    )  # One standard error.
    assert (model.predict(calls).iloc[:, :2] == pairs).all(axis=1).mean() > 0.95


def test_pruned_fit_matches_unpruned_fit(monkeypatch):
    calls, _ = simulate_genotypes(PopulationSpec(11, 500, missing_fraction=0.03), 500)
    unpruned = sc.Haplotypes().fit(calls)
    monkeypatch.setattr(candidates, "_PRUNING_THRESHOLD", 16)
    pruned = sc.Haplotypes().fit(calls)
    assert len(pruned.haplotypes_) < len(unpruned.haplotypes_) / 8
    assert pruned.to_series().sub(unpruned.to_series(), fill_value=0).abs().max() < 0.002


def test_fit_escapes_saddle_point_of_double_heterozygotes():
    for init in (None, {"frequencies": [0.25] * 4}):
        model = sc.Haplotypes(init=init).fit([["AG", "CT"]] * 10)
        assert model.log_likelihood_ == pytest.approx(10 * np.log(0.5))


@pytest.mark.parametrize(
    ("format_call", "missing_marker"),
    [
        ("/".join, "-/-"),
        (" ".join, "0 0"),
        (str, "NN"),
        (lambda call: "/".join(str(int(allele in "GT")) for allele in call), "./."),
        (lambda call: sum(allele in "GT" for allele in call), np.nan),
        (lambda call: "/".join(allele * (1 + (allele in "GT")) for allele in call), "?"),
    ],
)
def test_fit_is_independent_of_call_notation(format_call, missing_marker):
    rows = CALLS.map(format_call, na_action="ignore").fillna(missing_marker)
    model = sc.Haplotypes().fit(rows)
    np.testing.assert_array_equal(model.frequencies_, sc.Haplotypes().fit(CALLS).frequencies_)
    assert model.impute(rows[["y", "x"]])["x"][5] in (format_call("GG"), "1/1")


def test_known_phase_restricts_pairs():
    model = sc.Haplotypes.from_params(
        {"frequencies": np.arange(1, 9) / 36}, [f"{code:03b}" for code in range(8)]
    )
    rows = [["0|1", "1|0", "0|1"], ["1|0", "0|1", "0/1"], ["0|1", "./.", "1|0"]]
    expected = [2 * 3 * 6, 2 * (5 * 4 + 6 * 3), 2 * (2 + 4) * (5 + 7)]
    np.testing.assert_allclose(np.exp(model.score_samples(rows)) * 36**2, expected)
    fitted = sc.Haplotypes().fit([["0|1", "1|0"]] * 20 + [["0|0", "0|0"], ["1|1", "1|1"]])
    np.testing.assert_allclose(fitted.frequencies_ * 44, [2, 20, 20, 2])


@pytest.mark.parametrize(
    ("alleles", "suffixes"),
    [("ACGT", ["a", "b"]), ([1, 1, 2, 2], [".a1", ".a2"]), ([1, 2, 3, 4], ["", ".1"])],
)
def test_two_allele_columns_equal_one_call_column(alleles, suffixes):
    rows = pd.DataFrame(
        {
            name + suffix: CALLS[name].str[side].map(dict(zip("ACGT", alleles, strict=True)))
            for name in CALLS
            for side, suffix in enumerate(suffixes)
        }
    ).fillna("0" if alleles == "ACGT" else 0)
    model = sc.Haplotypes.from_state(sc.Haplotypes().fit(rows).to_state())
    np.testing.assert_array_equal(model.frequencies_, sc.Haplotypes().fit(CALLS).frequencies_)
    assert model.impute(rows).iloc[5, :2].tolist() == [alleles[2]] * 2
    assert list(model.sample(3)[0]) == list(rows)


def test_unnamed_allele_columns_require_setting():
    alleles = np.random.default_rng(0).integers(1, 3, (200, 6))
    with pytest.raises(sc.DataError, match="columns_per_snp=2"):
        sc.Haplotypes().fit(alleles)
    assert len(sc.Haplotypes(columns_per_snp=2, n_init=1).fit(alleles).haplotypes_) == 8


def test_case_distinguishes_only_alleles_of_one_letter():
    rows = CALLS.replace({"GA": "ga"}).assign(z=["CC", "cc"] * 3)
    model = sc.Haplotypes().fit(rows)
    assert model.haplotypes_ == ["ACC", "ATC", "GCC", "GTC"]
    assert model.score(rows.map(str.lower, na_action="ignore")) == model.score(rows)
    for calls in ([["Aa", "Bb"], ["AA", "bb"]], [["AA", "BB"], ["aa", "bb"]]):
        assert sc.Haplotypes().fit(calls).haplotypes_ == ["AB", "Ab", "aB", "ab"]


def test_new_individuals_get_haplotypes_absent_from_training():
    calls, pairs = simulate_genotypes(PopulationSpec(24, 400, missing_fraction=0.02), 400)
    model, new_calls = sc.Haplotypes(n_init=1).fit(calls[:200]), calls[200:]
    is_novel = np.isinf(model.score_samples(new_calls))
    predicted = model.predict(new_calls)
    alleles = np.array([list(map(list, pair)) for pair in predicted.iloc[:, :2].to_numpy()], int)
    assert ((alleles.sum(axis=1) == new_calls) | np.isnan(new_calls)).all()
    assert is_novel.sum() > 10
    assert (predicted.iloc[:, :2] == pairs[200:]).all(axis=1)[is_novel].mean() > 0.3
    assert not np.isnan(model.impute(new_calls)).any()


def test_calls_in_other_notation_are_rejected():
    with pytest.raises(sc.DataError, match="'0', '1' not seen in training"):
        sc.Haplotypes().fit(CALLS).predict([[0, 1], [1, 2]])


def test_incompatible_individuals_are_reported():
    model = sc.Haplotypes.from_params({"frequencies": [0.6, 0.4]}, ["AC", "GT"], ["x", "y"])
    assert np.isinf(model.score_samples(CALLS)).tolist() == [0, 0, 0, 0, 1, 0]
    with pytest.warns(sc.FitWarning, match="1 of the rows, the first being row 4"):
        assert model.predict(CALLS).isna().all(axis=1).tolist() == [0, 0, 0, 0, 1, 0]
    with pytest.warns(sc.FitWarning, match="no pair"):
        assert model.predict(CALLS[4:5]).isna().all(axis=None)
    with pytest.warns(sc.FitWarning, match="row 0, column 'x': 'C' not seen"):
        assert model.log_likelihood(CALLS[:1].assign(x="AC")) == -np.inf
    with pytest.warns(sc.FitWarning, match="'C' not seen"):
        assert model.predict(CALLS[:1].assign(x="AC")).iloc[0].tolist() == ["AC", "AC", 1.0]
    with pytest.warns(sc.FitWarning, match="'C' not seen"):
        assert model.impute(CALLS[:1].assign(x="AC")).loc[0, "x"] == "AC"


def test_duplicate_rows_match_single_row_results():
    calls, _ = simulate_genotypes(PopulationSpec(17, 60, missing_fraction=0.02), 60)
    model = sc.Haplotypes(n_init=1).fit(calls)
    rows = pd.DataFrame(calls[np.random.default_rng(0).integers(12, size=20)], range(100, 120))
    for method in (model.predict, model.score_samples, model.impute):
        assert method(rows).equals(pd.concat([method(rows.loc[[row]]) for row in rows.index]))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("snps", [{"name": "x"}], "'alleles' is missing"),
        ("haplotypes", [], "must not be empty"),
        ("haplotypes", [["A"]], "one allele for each of 2 SNPs"),
        ("haplotypes", [["A", "G"]], "'G' is not an allele of SNP 'y'"),
        ("haplotypes", [["A", "C"]] * 2, "duplicate"),
    ],
)
def test_from_state_rejects_invalid_structure(field, value, message):
    state = sc.Haplotypes().fit(CALLS).to_state()
    state["structure"][field] = value
    with pytest.raises(sc.DataError, match=message):
        sc.Haplotypes.from_state(state)


def test_monomorphic_snp_does_not_change_fit():
    model = sc.Haplotypes().fit(CALLS.assign(z="TT"))
    assert model.haplotypes_ == ["ACT", "ATT", "GCT", "GTT"]
    assert model.bic() == pytest.approx(sc.Haplotypes().fit(CALLS).bic())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (CALLS.replace("GG", "GGA"), "row 3, column 'x': cannot parse the genotype 'GGA'"),
        (CALLS.replace("GG", "G/."), "row 3, column 'x': cannot parse"),
        (CALLS.replace("GG", "GT"), "row 3, column 'x': a SNP has two alleles, not 'A', 'G', 'T'"),
        ([[0, 1], [2, -9]], "row 1, column 1: cannot parse the genotype -9"),
        ([[0, 0.93]], "cannot parse the genotype 0.93"),
        (CALLS.assign(z=None), "'z' has no calls"),
        (np.ones((3, 51)), "51 SNPs are too many"),
    ],
)
def test_fit_rejects_invalid_calls(rows, message):
    with pytest.raises(sc.DataError, match=message):
        sc.Haplotypes().fit(rows)
