"""Summary tables of allele and haplotype frequencies."""

import pandas as pd
from scipy.special import chdtrc, rel_entr

from softcount.core.types import Array
from softcount.models.genetics.phenotypes import PhenotypeMap
from softcount.models.summary import ERROR_COLUMN, Section

_MAX_PREVIEW_HAPLOTYPES = 30
_MIN_PREVIEW_FREQUENCY = 5e-6  # Less would be displayed as 0.


def make_allele_sections(
    locus: PhenotypeMap, frequencies: Array, errors: Array | None, n_parameters: int
) -> list[Section]:
    """Tabulate the alleles, the phenotypes and, if possible, a test of equilibrium.

    Parameters
    ----------
    locus : PhenotypeMap
    frequencies : ndarray of shape (n_alleles,)
    errors : ndarray of shape (n_alleles,), or None
    n_parameters : int
        The number of free parameters.

    Returns
    -------
    list of Section
    """
    alleles = pd.DataFrame({"frequency": frequencies}, pd.Index(locus.variants, name="allele"))
    phenotypes = pd.DataFrame(
        {"probability": locus.compute_probabilities(frequencies)},
        pd.Index(locus.phenotypes, name="phenotype"),
    )
    total = locus.training_counts.sum()
    has_sample_size = not _are_proportions(locus.training_counts)
    caption = ""
    if total and not has_sample_size:
        caption = "The data are proportions. Standard errors and tests require counts."
    elif total:
        phenotypes["observed"] = locus.training_counts
        phenotypes["expected"] = total * phenotypes["probability"]
        if errors is not None:
            alleles[ERROR_COLUMN] = errors
    sections = [
        Section("alleles", "Alleles", alleles, caption, decimals=5),
        Section("phenotypes", "Phenotypes", phenotypes, decimals=[5, 1, 1], has_estimates=False),
    ]
    if has_sample_size and (degrees_of_freedom := len(phenotypes) - 1 - n_parameters) > 0:
        expected = phenotypes["expected"].to_numpy()
        sections.append(
            _make_equilibrium_section(locus.training_counts, expected, degrees_of_freedom)
        )
    return sections


def _are_proportions(counts: Array) -> bool:
    """Whether `counts` are rounded fractions of 1 or percentages, or are all 0."""
    total, are_fractional = counts.sum(), (counts % 1 != 0).any()
    return bool(not total or (are_fractional and (total < 2 or abs(total - 100) < 0.5)))


def _make_equilibrium_section(observed: Array, expected: Array, degrees_of_freedom: int) -> Section:
    """Tabulate the likelihood-ratio test (G-test) of Hardy-Weinberg equilibrium."""
    statistic = max(2 * rel_entr(observed, expected).sum(), 0.0)
    p_value = chdtrc(degrees_of_freedom, statistic)
    columns = {"statistic": statistic, "df": degrees_of_freedom, "p_value": p_value}
    table = pd.DataFrame(columns, ["likelihood ratio"])
    caption = (
        "A small p-value is evidence against equilibrium. The test requires expected counts of "
        "about 5 or more."
    )
    return Section(
        "equilibrium", "Hardy-Weinberg equilibrium", table, caption, decimals=4, has_estimates=False
    )


def make_haplotype_sections(frequencies: pd.Series) -> list[Section]:
    """Tabulate haplotype frequencies, which are indexed by name and in descending order."""
    table = frequencies.to_frame()
    top_rows = table[frequencies >= _MIN_PREVIEW_FREQUENCY].head(_MAX_PREVIEW_HAPLOTYPES)
    caption = ""
    if len(omitted := frequencies.iloc[len(top_rows) :]):
        caption = f"{len(omitted):,} more have a total frequency of {omitted.sum():.5f}."
    # The names become a column, because a long name in the index would be truncated.
    preview = top_rows.reset_index().set_axis(range(1, len(top_rows) + 1))
    return [Section("haplotypes", "Haplotypes", table, caption, preview, decimals=5)]
