"""Phasing of individuals who have a haplotype that the training data lack.

A novel haplotype is modelled as a known one with mutations, so its weight is the sum over the known
haplotypes of ``frequency * rate ** mismatches``.
"""

import numpy as np

from softcount.core.types import Array
from softcount.models.genetics.panel import CallBits

_MUTATION_RATE = 1e-3
_MAX_TEMPLATE_COUNT = 128


def phase_with_mutations(calls: CallBits, codes: Array, frequencies: Array) -> tuple[Array, Array]:
    """Find the most probable pair of haplotypes of each individual, whether known or not.

    Parameters
    ----------
    calls : CallBits
        Of N individuals.
    codes, frequencies : ndarray of shape (n_haplotypes,)
        The known haplotypes.

    Returns
    -------
    pairs : ndarray of shape (N, 2)
        The codes of the two haplotypes, which agree with every call.
    posteriors : ndarray of shape (N,)
        The probability of the pair, among those in which one haplotype is closest to a known one.
    """
    order = np.argsort(-frequencies, kind="stable")[:_MAX_TEMPLATE_COUNT]
    templates, frequencies = codes[order], frequencies[order]
    penalties = _MUTATION_RATE ** np.arange(64)
    pairs, posteriors = [], []
    for homozygous, second_alleles, heterozygous, phased, phases in zip(*calls, strict=True):
        observed = homozygous | heterozygous
        adapted = templates & heterozygous & ~phased | second_alleles
        first = np.concatenate([adapted | phases, adapted | phases ^ phased])
        first = np.unique(np.minimum(first, first ^ heterozygous))
        candidates = np.stack([first, first ^ heterozygous], axis=1)
        mismatch_counts = np.bitwise_count(candidates[:, :, None] ^ templates & observed)
        weights = frequencies * penalties[mismatch_counts]
        probabilities = weights.sum(axis=2).prod(axis=1)
        best = np.argmax(probabilities)
        # A missing call takes the alleles of the closest templates.
        pairs.append(candidates[best] | templates[weights[best].argmax(axis=1)] & ~observed)
        posteriors.append(probabilities[best] / probabilities.sum())
    return np.sort(pairs), np.array(posteriors)
