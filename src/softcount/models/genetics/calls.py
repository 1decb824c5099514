"""Parsing of genotype calls, from one column for each SNP or from two."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.categories import factorize_column
from softcount.data.table import Table

MISSING_MARKERS = frozenset(".-?N")
"""The characters that denote a missing allele."""

_SEPARATED_PATTERN = re.compile(r"([^\s/|]+)(\s*[/|]\s*|\s+)([^\s/|]+)")
_ALLELES_BY_DOSAGE = {"0": ("0", "0"), "1": ("0", "1"), "2": ("1", "1")}


class GenotypeCall(NamedTuple):
    """Two alleles, and the text between them; `separator` is None if the call was a dosage."""

    alleles: tuple[str, str]
    separator: str | None

    @property
    def is_phased(self) -> bool:
        """Whether the order of `alleles` is that of the two chromosomes."""
        return "|" in (self.separator or "")

    @property
    def has_mixed_case(self) -> bool:
        """Whether the alleles differ only in case, as in "Aa"."""
        first, second = self.alleles
        return first != second and first.upper() == second.upper()


class ParsedSnp(NamedTuple):
    """The calls of one SNP."""

    codes: Array  # For each row, the index of its distinct value, or -1 for an empty cell.
    calls: dict[int, GenotypeCall]  # By code, without the missing calls.

    @property
    def alleles(self) -> set[str]:
        """The distinct alleles, as they are spelled."""
        return {allele for call in self.calls.values() for allele in call.alleles}

    def find_carriers(self, alleles: set[str]) -> Array:
        """Return a mask of the rows that have at least one of `alleles`."""
        codes = [code for code, call in self.calls.items() if alleles.intersection(call.alleles)]
        return np.isin(self.codes, codes)

    def normalize_case(self, alleles: Sequence[str]) -> "ParsedSnp":
        """Replace each allele with the only one of `alleles` that equals it, ignoring case."""
        canonical_alleles = {allele.upper(): allele for allele in alleles}
        if len(canonical_alleles) < len(alleles):
            return self
        calls = dict(self.calls)
        for code, call in self.calls.items():
            if not call.has_mixed_case or len(alleles) > 1:
                first, second = (
                    canonical_alleles.get(allele.upper(), allele) for allele in call.alleles
                )
                calls[code] = call._replace(alleles=(first, second))
        return self._replace(calls=calls)


def parse_genotype(genotype: object) -> GenotypeCall | None:
    """Parse "AG", "A/G", "A|G", "A G" or ("A", "G"). Return None for anything else."""
    if isinstance(genotype, tuple):
        is_pair = len(genotype) == 2
        return GenotypeCall((str(genotype[0]), str(genotype[1])), "/") if is_pair else None
    text = str(genotype).strip()
    if match := _SEPARATED_PATTERN.fullmatch(text):
        return GenotypeCall((match[1], match[3]), match[2])
    if len(text) == 2 and set(text).isdisjoint("/|"):
        return GenotypeCall((text[0], text[1]), "")
    return None


def parse_snp(table: Table, column_indices: Sequence[int], is_zero_missing: bool) -> ParsedSnp:
    """Parse the calls of one SNP.

    Parameters
    ----------
    table : Table
    column_indices : sequence of int
        One column of calls, or two columns of alleles.
    is_zero_missing : bool
        Whether 0 is a missing allele, as in linkage files. Among letters, it always is.

    Returns
    -------
    ParsedSnp

    Raises
    ------
    DataError
        If a call is malformed.
    """
    codes, values = _factorize_calls(table, column_indices)
    texts = [str(value).strip() for value in values]
    missing_markers = MISSING_MARKERS | ({"0"} if is_zero_missing else set())
    if any(letter.isalpha() and letter not in "Nn" for text in texts for letter in text):
        missing_markers |= {"0", "n"}
    elif any("n" in text for text in texts) and not any(map(str.isdigit, "".join(texts))):
        missing_markers -= {"N"}  # The gene has the alleles N and n.
    calls = {}
    for code, text in enumerate(texts):
        if set(text) <= missing_markers | set("/| "):
            continue
        if text in _ALLELES_BY_DOSAGE:
            calls[code] = GenotypeCall(_ALLELES_BY_DOSAGE[text], None)
        elif (call := parse_genotype(values[code])) and missing_markers.isdisjoint(call.alleles):
            calls[code] = call
        else:
            location = table.format_location(int(np.argmax(codes == code)), column_indices[0])
            raise DataError(
                f"{location}: cannot parse the genotype {values[code]!r}; expected two alleles "
                "(AG, A/G), a dosage (0, 1, 2) or a missing value"
            )
    return ParsedSnp(codes, calls)


def _factorize_calls(table: Table, column_indices: Sequence[int]) -> tuple[Array, list[object]]:
    """Factorize one column, or two columns of alleles as calls such as "A/G"."""
    if len(column_indices) == 1:
        return factorize_column(table, column_indices[0])
    (first_codes, first), (second_codes, second) = (
        factorize_column(table, index) for index in column_indices
    )
    first, second = [".", *first], [".", *second]
    keys = (first_codes + 1) * len(second) + second_codes + 1
    distinct_keys, codes = np.unique(keys, return_inverse=True)
    pairs = (divmod(key, len(second)) for key in distinct_keys.tolist())
    return codes, [f"{first[i]}/{second[j]}" for i, j in pairs]
