"""Plots of allele and haplotype frequencies."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.figure import FigureBase

from softcount.core.types import Array
from softcount.models.drawing import (
    GREY,
    TEXT_COLOUR,
    Picture,
    add_legend,
    escape_mathtext,
    format_column_label,
    get_colours,
    make_axes,
    set_tick_labels,
)
from softcount.models.genetics.data import PhaseData
from softcount.models.genetics.panel import HaplotypePanel

_MAX_HAPLOTYPES = 16
_MIN_RELATIVE_FREQUENCY = 1e-3
_MAX_LABEL_LENGTH = 14
_BAR_WIDTH = 0.36
_MINOR_ALLELE_COLOUR_MAP = ListedColormap(["#eef1f4", "#f3cd7a"])


def make_allele_pictures(
    alleles: pd.DataFrame, probabilities: pd.Series, counts: Array
) -> list[Picture]:
    """Plot the allele frequencies, and the expected and observed phenotype proportions.

    Parameters
    ----------
    alleles : DataFrame
        The `alleles` table of the summary.
    probabilities : Series
        The probability of each phenotype, indexed by name.
    counts : ndarray of shape (n_phenotypes,)
        The observed counts, which are omitted if all are 0.

    Returns
    -------
    list of Picture
    """
    caption = "Allele frequencies ± 2 standard errors, and the implied phenotype proportions."
    draw = partial(_draw_alleles, alleles, probabilities, counts)
    return [Picture("Alleles and phenotypes", caption, 2.6, draw)]


def _draw_alleles(
    alleles: pd.DataFrame, probabilities: pd.Series, counts: Array, figure: FigureBase
) -> None:
    allele_axes, phenotype_axes = make_axes(figure, 2, 2)
    (colour,) = get_colours(1)
    errors = 2 * alleles["standard_error"] if "standard_error" in alleles else None
    allele_axes.bar(
        range(len(alleles)),
        alleles["frequency"],
        0.6,
        yerr=errors,
        color=colour,
        ecolor=TEXT_COLOUR,
    )
    allele_axes.set(xlabel="allele", ylabel="frequency")
    positions, offset = np.arange(len(probabilities)), _BAR_WIDTH / 2 if counts.any() else 0
    phenotype_axes.bar(positions + offset, probabilities, _BAR_WIDTH, color=colour)
    phenotype_axes.set(xlabel="phenotype", ylabel="proportion")
    if counts.any():
        phenotype_axes.bar(positions - offset, counts / counts.sum(), _BAR_WIDTH, color=GREY)
        add_legend(phenotype_axes, "", ["observed", "expected"], np.vstack([to_rgba(GREY), colour]))
    for axes, names in ((allele_axes, alleles.index), (phenotype_axes, probabilities.index)):
        labels = [escape_mathtext(name, _MAX_LABEL_LENGTH) for name in names]
        set_tick_labels(axes.xaxis, labels, rotate=len(names) > 5)


def make_haplotype_pictures(
    panel: HaplotypePanel, frequencies: Array, data: PhaseData | None
) -> list[Picture]:
    """Plot the most frequent haplotypes and, for `data`, the posteriors of the best pairs."""
    indices = np.argsort(-frequencies, kind="stable")[:_MAX_HAPLOTYPES]
    indices = indices[frequencies[indices] >= _MIN_RELATIVE_FREQUENCY * frequencies.max()]
    caption = "The most frequent haplotypes. The minor allele of each SNP is shaded."
    draw = partial(_draw_haplotypes, panel, frequencies, indices)
    pictures = [Picture("Haplotypes", caption, 1.0 + 0.22 * len(indices), draw)]
    if data is not None:
        _, posteriors = data.find_best_pairs(frequencies)
        caption = "The posterior probability of each individual's most probable pair."
        draw = partial(_draw_posteriors, posteriors, data.individuals.row_weights)
        pictures.append(Picture("Certainty of phase", caption, 1.6, draw))
    return pictures


def _draw_haplotypes(
    panel: HaplotypePanel, frequencies: Array, indices: Array, figure: FigureBase
) -> None:
    grid_width = min(0.12 * len(panel.snps), 3.0)
    grid_axes, bar_axes = make_axes(figure, 2, 2, sharey=True, width_ratios=[grid_width, 1])
    allele_indices = panel.allele_indices[indices]
    is_minor = allele_indices != (frequencies @ panel.allele_indices > 0.5)
    grid_axes.imshow(
        is_minor, _MINOR_ALLELE_COLOUR_MAP, vmin=0, vmax=1, aspect="auto", interpolation="none"
    )
    for (row, column), index in np.ndenumerate(allele_indices):
        allele = escape_mathtext(panel.snps[column].alleles[index], 3)
        grid_axes.text(column, row, allele, ha="center", va="center", color=TEXT_COLOUR, fontsize=8)
    labels = [format_column_label(snp.name, _MAX_LABEL_LENGTH) for snp in panel.snps]
    set_tick_labels(grid_axes.xaxis, labels, rotate=True)
    grid_axes.set_yticks([])
    grid_axes.spines[:].set_visible(False)
    bars = bar_axes.barh(range(len(indices)), frequencies[indices], 0.7, color=get_colours(1))
    bar_axes.bar_label(bars, fmt="%.3f", padding=3, fontsize=8)
    bar_axes.set(xlabel="frequency", xlim=(0, 1.2 * frequencies.max()))


def _draw_posteriors(posteriors: Array, weights: Array, figure: FigureBase) -> None:
    (axes,) = make_axes(figure)
    axes.hist(np.nan_to_num(posteriors), 40, range=(0, 1), weights=weights, color=GREY)
    axes.set(xlabel="probability of the most probable pair", ylabel="individuals", xlim=(0, 1))
