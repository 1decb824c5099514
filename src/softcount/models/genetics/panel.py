"""A sequence of SNPs with a list of candidate haplotypes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.encoded import EncodedData
from softcount.data.state import State, get_list
from softcount.data.table import Table
from softcount.models.genetics.data import PhaseData
from softcount.models.genetics.genotypes import PHASED_CALLS, SnpCodec
from softcount.runtime.threads import parallel_map

# A row index within a block and a haplotype code are packed into one 63-bit sort key.
_MAX_SNPS = 50
_MAX_BLOCK_SIZE = 1 << (63 - _MAX_SNPS)
_COMPARISONS_PER_BLOCK = 1 << 20


class CallBits(NamedTuple):
    """Sets of SNPs for each individual, with the bit layout of `HaplotypePanel.codes`."""

    homozygous: Array
    second_alleles: Array  # Homozygous for the second allele.
    heterozygous: Array
    phased: Array  # Heterozygous, with a known phase.
    phases: Array  # Phased, with the second allele on the first chromosome.


class _PhaseBlock(NamedTuple):
    """The arrays of `PhaseData` for a block of individuals."""

    individual_indices: Array
    left: sparse.csr_array
    right: sparse.csr_array
    multiplicities: Array


@dataclass(frozen=True, eq=False)
class HaplotypePanel:
    """A `Locus` whose variants are haplotypes.

    Attributes
    ----------
    snps : sequence of SnpCodec
        At most 50.
    codes : ndarray of shape (n_haplotypes,)
        Each haplotype as an integer with one bit for each SNP. The first SNP has the highest bit.
    """

    snps: Sequence[SnpCodec]
    codes: Array

    def __post_init__(self) -> None:
        check_snp_count(len(self.snps))

    @classmethod
    def from_alleles(cls, snps: Sequence[SnpCodec], haplotypes: Sequence[Sequence[str]]) -> Self:
        """Build a panel from the alleles of each haplotype.

        Raises
        ------
        DataError
            If either argument is empty, a SNP is not biallelic, or a haplotype is duplicated or
            does not match the SNPs.
        """
        if not snps or not haplotypes:
            raise DataError("snps and haplotypes must not be empty")
        for snp in snps:
            if len(snp.alleles) not in (1, 2):
                raise DataError(f"SNP {snp.name!r} has {len(snp.alleles)} alleles; expected 1 or 2")
        codes = [_encode_haplotype(snps, alleles) for alleles in haplotypes]
        if len(set(codes)) < len(codes):
            raise DataError("haplotypes contains a duplicate")
        return cls(snps, np.array(codes))

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Invert `to_state`, raising a `DataError` for an invalid field."""
        snps = [SnpCodec.from_state(snp) for snp in get_list(state, "snps", dict)]
        return cls.from_alleles(snps, get_list(state, "haplotypes", list))

    def to_state(self) -> State:
        """Return the `structure` entry of a model file."""
        return {"snps": [snp.to_state() for snp in self.snps], "haplotypes": self._list_alleles()}

    @property
    def columns(self) -> list[Hashable]:
        """The names of the one or two columns of each SNP."""
        return [name for snp in self.snps for name in snp.columns]

    @cached_property
    def variants(self) -> list[str]:
        """The names of the haplotypes: their alleles, with commas if any has several letters."""
        has_single_letters = all(len(allele) == 1 for snp in self.snps for allele in snp.alleles)
        separator = "" if has_single_letters else ","
        return [separator.join(alleles) for alleles in self._list_alleles()]

    @property
    def allele_indices(self) -> Array:
        """The allele of each haplotype at each SNP, 0 or 1, in shape (n_haplotypes, n_snps)."""
        return self.codes[:, None] >> self._bit_positions & 1

    @property
    def _bit_positions(self) -> Array:
        return np.arange(len(self.snps))[::-1]

    def _list_alleles(self) -> list[list[str]]:
        return [
            [snp.alleles[index] for snp, index in zip(self.snps, indices, strict=True)]
            for indices in self.allele_indices.tolist()
        ]

    def encode(self, table: Table) -> Array:
        """Return the call codes of a table, of shape (n_rows, n_snps)."""
        return encode_calls(self.snps, table)

    def decode_pairs(self, pairs: Array) -> list[Array]:
        """Return the values of each column, for haplotype indices of shape (n_rows, 2)."""
        columns = zip(self.snps, self.allele_indices.T, strict=True)
        return [
            values for snp, indices in columns for values in snp.decode(indices[pairs].sum(axis=1))
        ]

    def pack_calls(self, calls: Array) -> CallBits:
        """Convert call codes of shape (n_rows, n_snps) to bit sets of shape (n_rows,)."""
        first, second, unphased, *phased = (
            (calls == code) @ (1 << self._bit_positions) for code in (0, 2, 1, *PHASED_CALLS)
        )
        phased_bits = phased[0] | phased[1]
        return CallBits(first | second, second, unphased | phased_bits, phased_bits, phased[1])

    def enumerate_phases(self, individuals: EncodedData) -> PhaseData:
        """Find the pairs of haplotypes that are compatible with each individual."""
        (calls,) = individuals.encoded_groups
        block_size = min(max(_COMPARISONS_PER_BLOCK // len(self.codes), 1), _MAX_BLOCK_SIZE)
        blocks = parallel_map(
            lambda start: self._match_block(calls[start : start + block_size], start),
            range(0, len(calls), block_size),
        )
        return PhaseData(
            individuals,
            np.concatenate([block.individual_indices for block in blocks]),
            sparse.vstack([block.left for block in blocks], format="csr"),
            sparse.vstack([block.right for block in blocks], format="csr"),
            np.concatenate([block.multiplicities for block in blocks]),
        )

    def _match_block(self, calls: Array, first_row: int) -> _PhaseBlock:
        """Pair the haplotypes by a sort-based join, which avoids testing every pair."""
        bits = self.pack_calls(calls)
        heterozygous_bits = bits.heterozygous
        is_compatible = self.codes & bits.homozygous[:, None] == bits.second_alleles[:, None]
        rows, members = np.divmod(np.flatnonzero(is_compatible), len(self.codes))
        if bits.phased.any():  # A haplotype must match one chromosome at all the phased SNPs.
            differences = self.codes[members] & bits.phased[rows] ^ bits.phases[rows]
            is_in_phase = (differences == 0) | (differences == bits.phased[rows])
            rows, members = rows[is_in_phase], members[is_in_phase]
        # The haplotypes that agree at an individual's heterozygous SNPs form a set. It is paired
        # with its complement, the set that has the other allele at each of those SNPs.
        keys = rows << _MAX_SNPS | self.codes[members] & heterozygous_bits[rows]
        order = np.argsort(keys)
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        keys, rows = keys[order[starts]], rows[order[starts]]
        sets = sparse.csr_array(
            (np.ones(len(order)), members[order], np.append(starts, len(order))),
            shape=(len(keys), len(self.codes)),
        )
        complement_keys = keys ^ heterozygous_bits[rows]
        complements = np.minimum(np.searchsorted(keys, complement_keys), len(keys) - 1)
        left = np.flatnonzero((keys[complements] == complement_keys) & (keys <= complement_keys))
        right = complements[left]
        return _PhaseBlock(first_row + rows[left], sets[left], sets[right], 1.0 + (left != right))


def check_snp_count(snp_count: int) -> None:
    """Raise a `DataError` if haplotypes of `snp_count` SNPs are too long for a panel."""
    if snp_count > _MAX_SNPS:
        raise DataError(f"{snp_count} SNPs are too many; fit windows of at most {_MAX_SNPS}")


def encode_calls(snps: Sequence[SnpCodec], table: Table) -> Array:
    """Return the call codes, of shape (n_rows, n_snps), of a table with the columns of `snps`."""
    return np.column_stack([snp.encode(table) for snp in snps])


def _encode_haplotype(snps: Sequence[SnpCodec], alleles: Sequence[str]) -> int:
    if len(alleles) != len(snps):
        raise DataError(f"haplotype {alleles!r} must have one allele for each of {len(snps)} SNPs")
    code = 0
    for snp, allele in zip(snps, alleles, strict=True):
        if allele not in snp.alleles:
            raise DataError(f"{allele!r} is not an allele of SNP {snp.name!r}")
        code = 2 * code + snp.alleles.index(allele)
    return code
