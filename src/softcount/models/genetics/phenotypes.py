"""One gene, observed through a map from genotypes to phenotypes."""

from collections.abc import Hashable, Mapping
from itertools import combinations_with_replacement
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from softcount.core.errors import DataError
from softcount.core.formatting import format_list, to_python_scalar
from softcount.core.types import Array
from softcount.core.validation import check_argument, to_float_array
from softcount.data.categories import decode_levels, factorize_column, get_level_indices
from softcount.data.encoded import EncodedData
from softcount.data.state import State, get_field
from softcount.data.table import Table
from softcount.models.genetics.calls import parse_genotype
from softcount.models.genetics.data import PhaseData

PhenotypeSetting: TypeAlias = str | Mapping[Any, object]  # Mapping is invariant in its key type.

_ABO = {"AA": "A", "AO": "A", "BB": "B", "BO": "B", "AB": "AB", "OO": "O"}
_RANK_TOLERANCE = 1e-6


class PhenotypeMap:
    """A `Locus` whose variants are the alleles of one gene.

    Parameters
    ----------
    mapping : "abo" or mapping
        The phenotype of every genotype.
    column : hashable
        The name of the data column.

    Attributes
    ----------
    variants : list of str
        The alleles, sorted.
    phenotypes : list
        The distinct phenotypes, in the order of `mapping`.
    training_counts : ndarray of shape (n_phenotypes,)
        The count of each phenotype in the training data; zeros if there were none.

    Raises
    ------
    DataError
        If `mapping` is malformed, inconsistent or incomplete.
    """

    def __init__(self, mapping: PhenotypeSetting, column: Hashable) -> None:
        self._phenotype_by_pair = by_pair = _parse_mapping(mapping)
        self.columns = [column]
        self.variants = sorted({allele for pair in by_pair for allele in pair})
        self.phenotypes = list(dict.fromkeys(by_pair.values()))
        self.training_counts = np.zeros(len(self.phenotypes))
        pairs = combinations_with_replacement(self.variants, 2)
        if unmapped := ["/".join(pair) for pair in pairs if pair not in by_pair]:
            raise DataError(f"the phenotype map has no phenotype for {format_list(unmapped)}")
        # The index into `phenotypes` of each ordered pair of alleles.
        self._phenotype_indices = np.array(
            [
                [self.phenotypes.index(by_pair[min(a, b), max(a, b)]) for b in self.variants]
                for a in self.variants
            ]
        )

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Invert `to_state`, raising a `DataError` for an invalid field."""
        locus = cls(get_field(state, "phenotypes", dict), get_field(state, "column", (Hashable,)))
        counts = to_float_array("counts", get_field(state, "counts", (np.ndarray, list)))
        if counts.shape != locus.training_counts.shape:
            raise DataError(f"counts has shape {counts.shape}; expected one for each phenotype")
        locus.training_counts = counts
        return locus

    def to_state(self) -> State:
        """Return the `structure` entry of a model file."""
        return {
            "phenotypes": self._phenotype_by_pair,
            "column": self.columns[0],
            "counts": self.training_counts,
        }

    def encode(self, table: Table) -> Array:
        """Return indices into `phenotypes`, of shape (n_rows, 1). Missing is `len(phenotypes)`."""
        codes, values = factorize_column(table, 0)
        indices = get_level_indices(self.phenotypes, values)
        index_by_text = {str(name).casefold(): i for i, name in enumerate(self.phenotypes)}
        if len(index_by_text) == len(self.phenotypes) and not self._has_cased_alleles:
            for code in np.flatnonzero(indices < 0).tolist():
                indices[code] = index_by_text.get(str(values[code]).strip().casefold(), -1)
        if (indices < 0).any():
            invalid_code = int(np.argmin(indices))
            location = table.format_location(int(np.argmax(codes == invalid_code)), 0)
            raise DataError(
                f"{location}: {values[invalid_code]!r} is not one of the phenotypes "
                f"{format_list(self.phenotypes)}"
            )
        return np.append(indices, len(self.phenotypes))[codes, None]

    @property
    def _has_cased_alleles(self) -> bool:
        """Whether a phenotype is spelled with alleles that differ only in case, such as A and a."""
        cased = {allele for allele in self.variants if allele.swapcase() in self.variants}
        return any(cased.issuperset(str(name)) for name in self.phenotypes)

    def decode_pairs(self, pairs: Array) -> list[Array]:
        """Return the column of phenotypes, for allele indices of shape (n_rows, 2)."""
        return [decode_levels(self.phenotypes, self._phenotype_indices[pairs[:, 0], pairs[:, 1]])]

    def enumerate_phases(self, individuals: EncodedData) -> PhaseData:
        """Find the genotypes that are compatible with each individual's phenotype."""
        first, second = np.triu_indices(len(self.variants))
        matches = self._phenotype_indices[first, second] == np.arange(len(self.phenotypes))[:, None]
        # The last row is for a missing phenotype, which every genotype matches.
        is_compatible = sparse.csr_array(np.vstack([matches, np.ones(len(first), dtype=bool)]))
        rows, genotypes = is_compatible[individuals.encoded_groups[0][:, 0]].nonzero()
        first, second = first[genotypes], second[genotypes]
        singletons = sparse.eye_array(len(self.variants), format="csr")
        multiplicities = 1.0 + (first != second)
        return PhaseData(individuals, rows, singletons[first], singletons[second], multiplicities)

    def count_phenotypes(self, individuals: EncodedData) -> Array:
        """Return the weighted count of each phenotype, excluding missing values."""
        codes = individuals.encoded_groups[0][:, 0]
        return np.bincount(codes, individuals.weights, len(self.phenotypes) + 1)[:-1]

    def compute_probabilities(self, frequencies: Array) -> Array:
        """Return the probability of each phenotype under Hardy-Weinberg equilibrium."""
        pair_probabilities = np.outer(frequencies, frequencies)
        return np.bincount(self._phenotype_indices.ravel(), pair_probabilities.ravel())

    def encode_training_counts(self) -> PhaseData:
        """Return the data that `training_counts` summarizes."""
        codes = np.flatnonzero(self.training_counts)
        location = "phenotype {}".format
        return self.enumerate_phases(
            EncodedData((codes[:, None],), location, self.training_counts[codes])
        )

    @property
    def is_identifiable(self) -> bool:
        """Whether the phenotype probabilities have a Jacobian of full rank at a generic point."""
        point = np.sqrt(np.arange(2.0, len(self.variants) + 2))
        phenotypes = np.arange(len(self.phenotypes))[:, None, None]
        jacobian = (self._phenotype_indices == phenotypes) @ (point / point.sum())
        return bool(np.linalg.matrix_rank(jacobian, tol=_RANK_TOLERANCE) == len(point))


def _parse_mapping(setting: PhenotypeSetting) -> dict[tuple[str, str], object]:
    """Return the phenotype of each sorted pair of alleles."""
    is_abo = isinstance(setting, str) and setting.lower() == "abo"
    mapping = _ABO if is_abo else setting if isinstance(setting, Mapping) else {}
    check_argument(mapping, "phenotypes", setting, "'abo', or a dict from genotype to phenotype")
    by_pair: dict[tuple[str, str], object] = {}
    for genotype, phenotype in mapping.items():
        if (call := parse_genotype(genotype)) is None:
            raise DataError(
                f"in the phenotype map, the genotype {genotype!r} is not two alleles, as in 'A/O'"
            )
        if not pd.api.types.is_scalar(phenotype) or pd.isna(phenotype):
            raise DataError(f"the phenotype of {genotype!r} must be a string or a number")
        pair = min(call.alleles), max(call.alleles)
        if by_pair.setdefault(pair, to_python_scalar(phenotype)) != phenotype:
            raise DataError(f"the phenotype map assigns {genotype!r} two phenotypes")
    return by_pair
