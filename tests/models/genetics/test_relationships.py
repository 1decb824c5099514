"""`compute_kinship`, against the recursive definition and the matrix formula."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import softcount as sc


def test_pedigree_matrix_matches_recursive_coancestry():
    rng = np.random.default_rng(0)
    parents = {i: rng.integers(i, size=2).tolist() if i > 5 else [0, 0] for i in range(1, 40)}

    @cache
    def compute_coancestry(first, second):
        older, younger = sorted([first, second])
        if older == 0:
            return 0.0
        if older == younger:
            return (1 + compute_coancestry(*parents[older])) / 2
        return sum(compute_coancestry(older, parent) for parent in parents[younger]) / 2

    rows = [(dam or None, name, sire) for name, (sire, dam) in parents.items() if name > 1]
    pedigree = pd.DataFrame(rows, columns=["Dam", "animal", "Sire"]).sample(frac=1, random_state=0)
    kinship = sc.compute_kinship(pedigree=pedigree)
    assert sorted(kinship.index) == list(parents)
    expected = [[2 * compute_coancestry(a, b) for a in kinship.columns] for b in kinship.index]
    assert_allclose(kinship, expected)


def test_genomic_matrix_matches_vanraden_for_dosages_and_calls():
    rng = np.random.default_rng(0)
    codes = np.where(rng.random((12, 30)) < 0.1, 3, rng.binomial(2, 0.3, (12, 30)))
    dosages = np.array([0, 1, 2, np.nan])[codes]
    frequencies = np.nanmean(dosages, axis=0) / 2
    centred = np.nan_to_num(dosages - 2 * frequencies)
    expected = centred @ centred.T / (2 * frequencies @ (1 - frequencies))
    assert_allclose(sc.compute_kinship(genotypes=dosages), expected, atol=1e-12)
    names = [f"cow {index}" for index in range(12)]
    calls = pd.DataFrame(np.array(["A/A", "G|A", "G/G", None])[codes], names).add_prefix("rs")
    for table in calls, calls.reset_index():
        kinship = sc.compute_kinship(genotypes=table)
        assert_allclose(kinship.loc[names, names], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one of pedigree and genotypes"),
        ({"pedigree": [[1, 2, 0], [2, 1, 0]]}, "its own ancestor"),
        ({"pedigree": [[1, 2, 3], [1, 2, 4]]}, "row 1: 1 is repeated with other parents"),
        ({"pedigree": [[1, 2]]}, "three columns"),
        ({"genotypes": [[0, 1], [2, 9]]}, "row 1, column 1: 9 is not a dosage"),
        ({"genotypes": [[0, 1], [0, 1]]}, "no variant that differs"),
        ({"genotypes": pd.DataFrame({"a": ["AG", "AA"], "b": ["AA", "AGT"]})}, "row 1, column 'b'"),
    ],
)
def test_compute_kinship_rejects_invalid_input(arguments, message):
    with pytest.raises(sc.DataError, match=message):
        sc.compute_kinship(**arguments)
