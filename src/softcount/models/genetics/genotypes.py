"""Conversion between the genotype calls of a table and integer codes."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from softcount.core.errors import DataError, Option, issue_warning
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.categories import decode_levels
from softcount.data.state import State, get_field, get_list
from softcount.data.table import Table
from softcount.models.genetics.calls import ParsedSnp, parse_snp

MISSING_CALL = 3
"""The code of a missing call. The codes 0 to 2 are dosages of the second allele."""

PHASED_CALLS = (4, 5)
"""The codes of the phased heterozygotes 0|1 and 1|0."""

UNKNOWN_CALL = 6
"""The code of a call with an allele that did not occur in training. It has probability 0."""

_BASES = frozenset("ACGT")


@dataclass(frozen=True)
class SnpCodec:
    """Converts between the genotype calls of one SNP and their codes.

    Attributes
    ----------
    name : hashable
        The name of the column.
    alleles : sequence of str
        One or two alleles, sorted.
    separator : str or None
        The text between the alleles of a call, or None if the column has dosages.
    second_column : hashable, optional
        If set, `name` has only one allele of each call, and this column has the other.
    """

    name: Hashable
    alleles: Sequence[str]
    separator: str | None
    second_column: Hashable = None

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Invert `to_state`, raising a `DataError` for an invalid field."""
        return cls(
            get_field(state, "name", (Hashable,)),
            get_list(state, "alleles", str),
            get_field(state, "separator", (str, type(None))),
            get_field({"second_column": None} | state, "second_column", (Hashable,)),
        )

    def to_state(self) -> State:
        """Return the fields under their model file keys."""
        return asdict(self)

    @property
    def columns(self) -> list[Hashable]:
        """The names of the one or two columns."""
        return [self.name] if self.second_column is None else [self.name, self.second_column]

    def encode(self, table: Table) -> Array:
        """Return the code of each row. A call with an unknown allele gives a warning.

        Raises
        ------
        DataError
            If a call is malformed, or the column has none of `alleles` but two others.
        """
        indices = [table.columns.index(name) for name in self.columns]
        is_zero_missing = len(indices) == 2 and "0" not in self.alleles
        snp = parse_snp(table, indices, is_zero_missing).normalize_case(self.alleles)
        # The additional last entry is for the code -1 of an empty cell.
        codes = np.full(snp.codes.max() + 2, MISSING_CALL, dtype=np.uint8)
        unknown_alleles = snp.alleles.difference(self.alleles)
        for code, call in snp.calls.items():
            if unknown_alleles.isdisjoint(call.alleles):
                first, second = map(self.alleles.index, call.alleles)
                is_phased = call.is_phased and first != second
                codes[code] = PHASED_CALLS[first] if is_phased else first + second
            else:
                codes[code] = UNKNOWN_CALL
        if unknown_alleles:
            row = int(np.argmax(snp.find_carriers(unknown_alleles)))
            location = table.format_location(row, indices[0])
            problem = f"{location}: {format_list(sorted(unknown_alleles))} not seen in training"
            if len(unknown_alleles) > 1 and unknown_alleles == snp.alleles:
                raise DataError(
                    f"{problem}, where the alleles were {format_list(self.alleles)}; use the "
                    "notation and the strand of the training data"
                )
            issue_warning(f"{problem}; treated as missing in predictions")
        return codes[snp.codes]

    def decode(self, dosages: Array) -> list[Array]:
        """Format dosages of the second allele as the values of each of `columns`."""
        first, second = self.alleles[0], self.alleles[-1]
        pairs = (first, first), (first, second), (second, second)
        if self.second_column is not None:
            cast = int if (first + second).isdecimal() else str
            sides = zip(*pairs, strict=True)
            return [decode_levels(list(map(cast, alleles)), dosages) for alleles in sides]
        if self.separator is None:
            return [decode_levels([pair.count("1") for pair in pairs], dosages)]
        return [decode_levels([self.separator.join(pair) for pair in pairs], dosages)]


def infer_snp_codecs(table: Table, columns_per_snp: int) -> list[SnpCodec]:
    """Infer the alleles and the notation of each SNP.

    Parameters
    ----------
    table : Table
    columns_per_snp : {1, 2}

    Returns
    -------
    list of SnpCodec

    Raises
    ------
    DataError
        If a call is malformed, or a SNP has no calls or more than two alleles.
    """
    if len(table.columns) % columns_per_snp:
        raise DataError(
            f"each column has single alleles, but {len(table.columns)} columns do not form pairs; "
            "select two for each SNP, or set ",
            Option("columns_per_snp", 1),
        )
    groups = np.arange(len(table.columns)).reshape(-1, columns_per_snp).tolist()
    snps = [parse_snp(table, indices, is_zero_missing=False) for indices in groups]
    if columns_per_snp == 2 and not all(snp.alleles <= {"0", "1"} for snp in snps):
        snps = [parse_snp(table, indices, is_zero_missing=True) for indices in groups]
    has_bases = any(len({allele.upper() for allele in snp.alleles}) > 1 for snp in snps)
    return [
        _make_codec(table, indices, snp.normalize_case(_select_canonical_alleles(snp, has_bases)))
        for indices, snp in zip(groups, snps, strict=True)
    ]


def _select_canonical_alleles(snp: ParsedSnp, has_bases: bool) -> list[str]:
    """Return one spelling of each allele, or both cases of a letter if they are different alleles.

    They are if the SNP has only that letter, unless it is a base in a table of bases and no call
    combines the two cases.
    """
    canonical_alleles = {allele.upper(): allele for allele in sorted(snp.alleles, reverse=True)}
    is_base = has_bases and _BASES.issuperset(canonical_alleles)
    has_mixed_case = any(call.has_mixed_case for call in snp.calls.values())
    is_case_sensitive = len(canonical_alleles) == 1 and (has_mixed_case or not is_base)
    return sorted(snp.alleles if is_case_sensitive else canonical_alleles.values())


def _make_codec(table: Table, column_indices: list[int], snp: ParsedSnp) -> SnpCodec:
    name, *other_names = (table.columns[index] for index in column_indices)
    if not snp.calls:
        raise DataError(f"column {name!r} has no calls; exclude it")
    alleles = sorted(snp.alleles)
    if len(alleles) > 2:
        rarest_allele = min(alleles, key=lambda allele: snp.find_carriers({allele}).sum())
        row = int(np.argmax(snp.find_carriers({rarest_allele})))
        raise DataError(
            f"{table.format_location(row, column_indices[0])}: a SNP has two alleles, not "
            f"{format_list(alleles)}; correct the call, or select only the SNP columns"
        )
    separator = next(iter(snp.calls.values())).separator
    return SnpCodec(name, alleles, separator and separator.replace("|", "/"), *other_names)
