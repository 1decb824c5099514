"""`read_genotypes`."""

import gzip
import io

import numpy as np
import pytest

import softcount as sc
from softcount.io.model_data.predictions import predict_file

pytestmark = pytest.mark.filterwarnings("error")

HEADER = """##fileformat=VCFv4.2
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
##FORMAT=<ID=PS,Number=1,Type=Integer,Description="Phase set">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT ann bob
"""


def make_vcf(*records):
    return (HEADER + "".join(f"{record}\n" for record in records)).replace(" ", "\t").encode()


def test_calls_have_bases_phase_and_unique_names(capfd):
    content = make_vcf(
        "1 10 rs1 A G . . . GT 0/1 1|0",
        "1 20 . C T,CA . . . GT 2/2 ./.",
        "1 20 . C . . . . GT 0/0 .",
    )
    table = sc.read_genotypes(io.BytesIO(gzip.compress(content)))
    assert table.to_dict("index") == {
        "ann": {"rs1": "A/G", "1:20": "CA/CA", "1:20 (2)": "C/C"},
        "bob": {"rs1": "G|A", "1:20": None, "1:20 (2)": None},
    }
    assert not capfd.readouterr().err


def test_only_largest_phase_set_remains_phased():
    records = [f"1 {n} . A G . . . GT:PS 0|1:{5 if n == 1 else 9} 1|0:." for n in (1, 2, 3)]
    table = sc.read_genotypes(io.BytesIO(make_vcf(*records)))
    assert table.to_numpy().tolist() == [["A/G", "A|G", "A|G"], ["G|A"] * 3]


def test_incomplete_calls_are_missing():
    content = make_vcf("X 1 rs1 A G . . . GT 0 1", "X 2 rs2 A G . . . GT ./1 0/1/1")
    with pytest.warns(sc.FitWarning, match="4 calls .* the first is at rs1"):
        assert sc.read_genotypes(io.BytesIO(content)).isna().all(axis=None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\n", "not VCF"),
        (make_vcf(), "no genotypes"),
        (make_vcf("1 10 rs1 A G . . . GT 0/1 0/0", "1 20 rs2 A G . . . GT 0/1"), "cannot be read"),
        (make_vcf("1 10 rs1 A G . . . GT 0/1 0/5"), "cannot be read"),
    ],
)
def test_invalid_file_is_rejected(content, message):
    with pytest.raises(sc.DataError, match=message):
        sc.read_genotypes(io.BytesIO(content))


def test_real_genotypes_equal_reference_panel(real_data):
    directory = real_data / "corpora/chr20"
    table = sc.read_genotypes(directory / "chr20_50snps_unphased.vcf.gz")
    haplotypes = np.load(directory / "chr20_50snps_truth.npz")["haplotypes"]
    is_heterozygous = table.map(lambda call: len(set(call.split("/"))) == 2)
    np.testing.assert_array_equal(is_heterozygous.T, haplotypes.sum(axis=2) == 1)
    assert table.loc["HG00097", "rs13163"] == "A/G"


def test_table_reader_fits_and_phases_vcf(tmp_path):
    path = tmp_path / "calls.vcf"
    path.write_bytes(make_vcf("1 1 rs1 A G . . . GT 0|1 0/0", "1 2 rs2 C T . . . GT 1|0 0/0"))
    with pytest.warns(sc.FitWarning, match="'sample_id' is left out"):
        model = sc.Haplotypes().fit(sc.read_table(path))
    np.testing.assert_allclose(model.frequencies_, [0.5, 0.25, 0.25, 0])
    predict_file(sc.Haplotypes.from_state(model.to_state()), path).write(tmp_path / "phased.csv")
    row = sc.read_table(tmp_path / "phased.csv").iloc[0]
    assert row[["sample_id", "haplotype_1", "haplotype_2"]].tolist() == ["ann", "AT", "GC"]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_blank_lines_are_skipped(newline):
    content = make_vcf("1 1 rs1 A G . . . GT 0|1 0/0", "1 2 rs2 C T . . . GT 1/1 0/1")
    table = sc.read_genotypes(io.BytesIO(content.replace(b"\n", 2 * newline) + b" \t"))
    assert table.to_numpy().tolist() == [["A|G", "T/T"], ["A/A", "C/T"]]
