from pathlib import Path

import pytest


def test_fit_alleles_accepts_weighted_counts(run_cli):
    counts = "phenotype,count\nA,186\nB,38\nAB,13\nO,284\n"
    fit = run_cli("fit alleles - --weights count -o abo.json --json", counts).json
    assert fit["params"]["frequencies"] == pytest.approx([0.213591, 0.050145, 0.736264], abs=1e-6)
    assert run_cli("score abo.json - --weights count --json", counts).json["n_observations"] == 521
    assert run_cli("predict abo.json -", counts).table["allele_2"].tolist() == ["O", "O", "B", "O"]
    assert run_cli("sample abo.json -n 3").table.shape == (3, 2)
    assert "pass counts as --weights" in run_cli("fit alleles -", counts).error_message


def test_fit_alleles_reads_phenotype_map(run_cli):
    Path("map.csv").write_text("genotype,phenotype\n1/1,1\n1/2,1\n2/2,0\n")
    fit = run_cli("fit alleles - --phenotypes map.csv --json", "taster\n1\n1\n0\n1\n").json
    assert fit["params"]["frequencies"] == pytest.approx([0.5, 0.5])


def test_haplotype_commands_phase_and_impute(run_cli):
    Path("calls.csv").write_text("id,rs1,rs2\nann,AA,CC\nbob,AG,CT\ncy,GG,TT\ndi,--,TT\ned,,CC\n")
    assert "column 'id' is left out" in run_cli("fit haplotypes calls.csv").err
    assert "GT" in run_cli("fit haplotypes calls.csv --columns rs1,rs2 -o snps.json").out
    people = run_cli("predict snps.json calls.csv").table.set_index("id")
    assert people.loc["bob", ["haplotype_1", "haplotype_2"]].tolist() == ["AC", "GT"]
    assert run_cli("impute snps.json calls.csv --missing=--").table["rs1"].tolist()[3:] == [
        "GG",
        "AA",
    ]
    assert run_cli("sample snps.json -n 3").table.shape == (3, 3)
