"""Genotypes in the Variant Call Format, read by htslib."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.io.formats import BinaryFormat, require_extra
from softcount.io.source import Source, SourceLike, open_source

_SAMPLE_COLUMN = "sample_id"
_BCF_SIGNATURE = b"BCF"
_ABSENT_ALLELE = -2  # The second allele of a haploid call. A missing allele is -1.


def read_genotypes(source: SourceLike) -> pd.DataFrame:
    """Read a VCF or BCF file, optionally compressed, as the table that `Haplotypes` takes.

    Parameters
    ----------
    source : str, path-like or file object
        The input. ``"-"`` selects standard input.

    Returns
    -------
    pandas.DataFrame
        A row for each sample, indexed by name, and a column for each variant, named by its ID or
        else as ``CHROM:POS``. A call is "A/G", "A|G" if it is phased, or missing. Of a sample's
        phase sets, only the one with the most heterozygous calls remains phased.

    Raises
    ------
    DataError
        If the file is not valid VCF, or has no genotypes.
    ImportError
        If the extra `vcf` is not installed.

    Warns
    -----
    FitWarning
        If calls that are not complete and diploid are read as missing.
    """
    file = open_source(source)
    if file.detect_format() is not BinaryFormat.VCF:
        raise file.make_error("this is not VCF, whose first line is ##fileformat=VCF.")
    with file.translate_errors("VCF"), _open_reader(file) as reader:
        samples = pd.Index(reader.samples, name=_SAMPLE_COLUMN)
        columns: list[Array] = []
        names, phase_sets, incomplete_counts = [], {}, Counter[str]()
        for variant in reader if len(samples) else ():
            if "GT" not in variant.FORMAT:
                continue
            names.append(variant.ID or f"{variant.CHROM}:{variant.POS}")
            genotypes = variant.genotype.array()
            calls, is_incomplete = _format_calls([variant.REF, *variant.ALT], genotypes)
            incomplete_counts[names[-1]] += int(is_incomplete.sum())
            is_phased = (genotypes[:, -1] == 1) & (genotypes[:, 0] != genotypes[:, 1])
            if (is_phased := is_phased & pd.notna(calls)).any():
                phase_sets[len(columns)] = _read_phase_sets(variant, is_phased)
            columns.append(calls)
    if not columns:
        raise file.make_error("there are no genotypes (the field GT).")
    if incomplete_counts.total():
        file.issue_warning(
            f"{incomplete_counts.total():,} calls do not have exactly two known alleles, so they "
            f"are missing; the first is at {next(iter(+incomplete_counts))}."
        )
    cells = np.stack(columns)
    _unphase_minor_sets(cells, phase_sets)
    return pd.DataFrame(cells.T, samples, _make_names_unique(names), dtype=object, copy=False)


def read_vcf_table(source: Source) -> pd.DataFrame:
    """Return `read_genotypes` with the sample names as a column, and rows numbered from 1."""
    frame = read_genotypes(source).reset_index()
    return frame.set_axis(frame.index + 1)


@contextmanager
def _open_reader(source: Source) -> Iterator[Any]:
    require_extra("vcf")
    from cyvcf2 import VCF
    from cyvcf2.cyvcf2 import set_htslib_log_level

    set_htslib_log_level(0)  # htslib prints warnings about valid files, such as without contigs.
    with TemporaryDirectory() as directory:
        # htslib interprets parts of a file name, and needs a file, so it gets a neutral name.
        path = Path(directory, "input")
        with path.open("wb") as stream:
            if source.read_bytes(len(_BCF_SIGNATURE)) == _BCF_SIGNATURE:
                stream.writelines(source.iter_blocks())
            else:  # htslib rejects a blank line.
                stream.writelines(line for line in source.iter_lines() if not line.isspace())
        with closing(VCF(str(path))) as reader:
            yield reader


def _format_calls(alleles: list[str], genotypes: Array) -> tuple[Array, Array]:
    """Return each sample's call or None, and the mask of the calls that are not complete diploids.

    A row of `genotypes` has the indices into `alleles`, and then 1 if they are phased.
    """
    indices = genotypes[:, :-1]
    known_counts = (indices >= 0).sum(axis=1)
    is_complete = (known_counts == 2) & ((indices != _ABSENT_ALLELE).sum(axis=1) == 2)
    calls = np.full(len(genotypes), None, dtype=object)
    shape = 2, len(alleles), len(alleles)
    keys = np.ravel_multi_index(genotypes[is_complete][:, [-1, 0, 1]].T, shape)
    codes, distinct_keys = pd.factorize(keys)
    texts = [
        alleles[first] + "/|"[is_phased] + alleles[second]
        for is_phased, first, second in zip(*np.unravel_index(distinct_keys, shape), strict=True)
    ]
    calls[is_complete] = np.array(texts, dtype=object)[codes]
    return calls, ~is_complete & (known_counts > 0)


def _read_phase_sets(variant: Any, is_phased: Array) -> Array:
    """Return each sample's phase set: 0 if unphased, and 1 for the default set."""
    if "PS" not in variant.FORMAT:
        return is_phased.astype(np.uint8)
    identifiers = pd.to_numeric(variant.format("PS").ravel(), errors="coerce")
    return is_phased * np.where(identifiers >= 0, identifiers + 2, 1).astype(np.int64)


def _unphase_minor_sets(cells: Array, phase_sets: dict[int, Array]) -> None:
    """Unphase the `cells` (n_variants, n_samples) outside each sample's largest phase set."""
    if all(sets.max() <= 1 for sets in phase_sets.values()):
        return
    variants = np.array(list(phase_sets))
    for calls, sets in zip(cells.T, np.stack(list(phase_sets.values()), axis=1), strict=True):
        identifiers, counts = np.unique(sets[sets > 0], return_counts=True)
        if len(identifiers) > 1:
            minor = variants[(sets > 0) & (sets != identifiers[np.argmax(counts)])]
            calls[minor] = [call.replace("|", "/") for call in calls[minor]]


def _make_names_unique(names: list[str]) -> list[str]:
    """Number the repetitions of a name, such as those of a split multi-allelic variant."""
    counts, unique_names = Counter([_SAMPLE_COLUMN]), []
    for name in names:
        counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return unique_names
