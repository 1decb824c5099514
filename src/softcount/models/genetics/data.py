"""The pairs of variants that are compatible with each individual.

A variant is an allele or a haplotype.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from softcount.core.types import Array
from softcount.data.encoded import EncodedData

NO_VARIANT = -1
_CODES_PER_KEY = 10  # Three bits each, in the lower half of a 64-bit key.


@dataclass(frozen=True, eq=False)
class PhaseData:
    """The phases of each individual. A phase is a set of variants for each of two chromosomes.

    Without missing data, each set has one variant. With missing data, using sets makes the cost
    linear in the number of compatible variants rather than quadratic.

    Attributes
    ----------
    individuals : EncodedData
        The distinct rows, with their weights.
    individual_indices : ndarray of shape (n_phases,)
        The row of `individuals` that each phase belongs to, in ascending order.
    left, right : csr_array of shape (n_phases, n_variants)
        The indicator vectors of the two sets, which are either equal or disjoint.
    multiplicities : ndarray of shape (n_phases,)
        1 if the sets are equal, and 2 if they are disjoint and can therefore be swapped.
    inverse_indices : ndarray of shape (n_rows,), optional
        The row of `individuals` for each row of the caller's data. None for training data.
    """

    individuals: EncodedData
    individual_indices: Array
    left: sparse.csr_array
    right: sparse.csr_array
    multiplicities: Array
    inverse_indices: Array | None = None

    def sum_by_individual(self, phase_values: Array) -> Array:
        """Sum values of shape (n_phases,) over the phases of each individual."""
        return np.bincount(self.individual_indices, phase_values, len(self.individuals))

    def compute_likelihoods(self, frequencies: Array) -> Array:
        """Return each individual's probability under Hardy-Weinberg equilibrium."""
        left, right = self.left @ frequencies, self.right @ frequencies
        return self.sum_by_individual(self.multiplicities * left * right)

    def find_best_pairs(self, frequencies: Array) -> tuple[Array, Array]:
        """Find the most probable pair of variants of each individual.

        Parameters
        ----------
        frequencies : ndarray of shape (n_variants,)

        Returns
        -------
        pairs : ndarray of shape (n_individuals, 2)
            Sorted variant indices, or `NO_VARIANT` if no pair has positive probability.
        posteriors : ndarray of shape (n_individuals,)
            The posterior probability of the pair, or NaN if there is none.
        """
        order = np.argsort(-frequencies, kind="stable")
        first, alternative = _get_top_two_members(self.left, order)
        second, _ = _get_top_two_members(self.right, order)
        # Within one set, a heterozygous pair has two orderings and a homozygous pair has one.
        is_heterozygous = (self.multiplicities == 1) & (
            2 * frequencies[alternative] > frequencies[first]
        )
        second = np.where(is_heterozygous, alternative, second)
        probabilities = frequencies[first] * frequencies[second] * (1 + (first != second))

        ranked_phases = np.lexsort((-probabilities, self.individual_indices))
        best_phases = ranked_phases[np.diff(self.individual_indices, prepend=-1) > 0]
        best_phases = best_phases[probabilities[best_phases] > 0]
        rows = self.individual_indices[best_phases]
        pairs = np.full((len(self.individuals), 2), NO_VARIANT)
        pairs[rows] = np.sort(np.column_stack([first, second])[best_phases])
        posteriors = np.full(len(self.individuals), np.nan)
        posteriors[rows] = probabilities[best_phases] / self.compute_likelihoods(frequencies)[rows]
        return pairs, np.minimum(posteriors, 1.0)


def factorize_individuals(rows: EncodedData) -> tuple[EncodedData, Array]:
    """Merge identical rows, retaining the order of first appearance.

    Parameters
    ----------
    rows : EncodedData
        One array of codes. If it has several columns, each code must fit in three bits.

    Returns
    -------
    individuals : EncodedData
        The distinct rows, with their weights summed.
    inverse_indices : ndarray of shape (n_rows,)
        The index of each row in `individuals`.
    """
    (codes,), inverse_indices = rows.encoded_groups, np.zeros(len(rows), dtype=np.int64)
    for start in range(0, codes.shape[1], _CODES_PER_KEY):
        chunk = codes[:, start : start + _CODES_PER_KEY]
        keys = inverse_indices << 32 | chunk @ 8 ** np.arange(chunk.shape[1])
        inverse_indices, _ = pd.factorize(keys)
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(inverse_indices), prepend=-1))
    return rows.select_rows(
        first_rows, np.bincount(inverse_indices, rows.row_weights)
    ), inverse_indices


def _get_top_two_members(sets: sparse.csr_array, order: Array) -> tuple[Array, Array]:
    """Return the first two members of each set in `order`; for a singleton, its member twice."""
    ranked = sets[:, order].sorted_indices()
    starts, ends = ranked.indptr[:-1], ranked.indptr[1:]
    return order[ranked.indices[starts]], order[ranked.indices[np.minimum(starts + 1, ends - 1)]]
