"""Selection of candidate haplotypes: extend by one SNP at a time, and prune the improbable ones."""

from collections.abc import Sequence

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array, Rng
from softcount.data.encoded import EncodedData
from softcount.engine.em import em
from softcount.engine.result import Interrupted
from softcount.models.genetics.genotypes import SnpCodec
from softcount.models.genetics.model import FREQUENCIES, GeneCountingModel
from softcount.models.genetics.panel import HaplotypePanel

_PRUNING_THRESHOLD = 4096
_MAX_CANDIDATES = 500_000
_PRUNING_ITERATIONS = 5
_MIN_EXPECTED_COPIES = 1e-5
_ALLELE_COUNTS_BY_CALL = np.array([[2, 0], [1, 1], [0, 2], [0, 0], [1, 1], [1, 1]])


def select_haplotypes(
    snps: Sequence[SnpCodec], individuals: EncodedData, rng: Rng
) -> tuple[HaplotypePanel, Array]:
    """Select haplotypes such that every individual has a compatible pair.

    All haplotypes are retained until their number exceeds `_PRUNING_THRESHOLD`.

    Parameters
    ----------
    snps : sequence of SnpCodec
    individuals : EncodedData
        The encoded calls, of shape (n_individuals, n_snps).
    rng : Generator

    Returns
    -------
    panel : HaplotypePanel
    frequencies : ndarray of shape (n_haplotypes,)
        An initial estimate, which need not sum to 1.

    Raises
    ------
    DataError
        If more than 500,000 candidates are needed.
    """
    codes, frequencies = np.zeros(1, dtype=np.int64), np.ones(1)
    (calls,), is_pruning = individuals.encoded_groups, False
    for snp_count, snp in enumerate(snps, 1):
        allele_counts = individuals.row_weights @ _ALLELE_COUNTS_BY_CALL[calls[:, snp_count - 1]]
        allele_frequencies = (allele_counts / allele_counts.sum())[: len(snp.alleles)]
        codes = (2 * codes[:, None] + np.arange(len(allele_frequencies))).ravel()
        frequencies = np.outer(frequencies, allele_frequencies).ravel()
        if len(codes) > _MAX_CANDIDATES:
            raise DataError(
                f"the first {snp_count} SNPs need more than {_MAX_CANDIDATES:,} haplotypes, so "
                "their linkage is too weak for phasing; fit shorter windows"
            )
        is_pruning = is_pruning or len(codes) > _PRUNING_THRESHOLD
        if is_pruning:
            prefixes = EncodedData(
                (calls[:, :snp_count],), individuals.format_location, individuals.weights
            ).deduplicate_rows(always=True)
            panel = HaplotypePanel(snps[:snp_count], codes)
            codes, frequencies = _prune_haplotypes(panel, frequencies, prefixes, rng)
    return HaplotypePanel(snps, codes), frequencies


def _prune_haplotypes(
    panel: HaplotypePanel, frequencies: Array, individuals: EncodedData, rng: Rng
) -> tuple[Array, Array]:
    """Return the codes and frequencies of the haplotypes that remain in use after a short fit.

    The fit starts from tempered frequencies and stops early, so that an uncertain haplotype is
    retained until later SNPs can provide evidence for it.
    """
    model = GeneCountingModel(panel, np.sqrt(frequencies))
    data = panel.enumerate_phases(individuals)
    try:
        result = em(
            model,
            data,
            init=model.start(data, rng),
            algorithm="plain",
            max_iter=_PRUNING_ITERATIONS,
            tol=0,
            n_jobs=1,
            progress=False,
        )
    except Interrupted:  # Its result covers only some of the SNPs, so it must not be stored.
        raise KeyboardInterrupt from None
    frequencies = result.params[FREQUENCIES]
    weights = individuals.row_weights
    min_weight = weights.min(where=weights > 0, initial=1.0)
    single_copy_frequency = min_weight / (2 * individuals.total_weight)
    retained_mask = frequencies > _MIN_EXPECTED_COPIES * single_copy_frequency
    best_pairs, _ = data.find_best_pairs(frequencies)
    retained_mask[best_pairs] = True
    return panel.codes[retained_mask], frequencies[retained_mask]
