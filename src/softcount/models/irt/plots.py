"""Plots of a test: item curves, information and the distribution of abilities."""

import math
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from softcount.core.types import Array
from softcount.models.drawing import (
    GREY,
    TEXT_COLOUR,
    Picture,
    add_legend,
    draw_heatmap,
    format_column_label,
    get_colours,
    make_axes,
)
from softcount.models.irt.item_bank import AbilityEstimates, ItemBank
from softcount.models.irt.loadings import standardize_slopes

_PANELS_PER_ROW = 4
_MAX_PANEL_COUNT = 24
_MAX_LOADING_ROWS = 60


def make_pictures(bank: ItemBank, estimates: AbilityEstimates | None) -> list[Picture]:
    """Return the pictures of `bank` and, with `estimates`, a histogram of the abilities."""
    means, deviations = bank.population.means, np.maximum(bank.population.deviations, 1.0)
    abilities = np.linspace((means - 4 * deviations).min(), (means + 4 * deviations).max(), 161)
    pictures = [_make_curve_picture(bank, abilities)]
    if bank.design.factor_count == 1:
        caption = "The Fisher information about ability, of each item and of the test."
        pictures.append(
            Picture("Information", caption, 2.4, partial(_draw_information, bank, abilities))
        )
    else:
        item_count = len(bank.design.items)
        title = "Loadings" + f", the first {_MAX_LOADING_ROWS}" * (item_count > _MAX_LOADING_ROWS)
        caption = "The standardized slope of each item on each ability."
        height = 0.8 + 0.18 * min(item_count, _MAX_LOADING_ROWS)
        pictures.append(Picture(title, caption, height, partial(_draw_loadings, bank)))
    if bank.design.group_names:
        caption = "The fitted distribution of ability in each group."
        pictures.append(Picture("Groups", caption, 2.0, partial(_draw_groups, bank, abilities)))
    if estimates is not None:
        draw = partial(_draw_abilities, bank, estimates, abilities)
        pictures.append(Picture("Abilities", "Each person's posterior mean.", 1.8, draw))
    return pictures


def _make_curve_picture(bank: ItemBank, abilities: Array) -> Picture:
    direction = ", in the direction of its slopes" * (bank.design.factor_count > 1)
    if bank.design.level_counts.max() == 2:
        caption = f"The probability of the higher response to each item{direction}."
        return Picture("Item curves", caption, 2.8, partial(_draw_binary_curves, bank, abilities))
    item_count = len(bank.design.items)
    title = "Item curves" + f", the first {_MAX_PANEL_COUNT}" * (item_count > _MAX_PANEL_COUNT)
    height = 0.4 + 1.7 * math.ceil(min(item_count, _MAX_PANEL_COUNT) / _PANELS_PER_ROW)
    caption = f"The probability of each response to each item{direction}."
    return Picture(title, caption, height, partial(_draw_graded_curves, bank, abilities))


def _draw_binary_curves(bank: ItemBank, abilities: Array, figure: FigureBase) -> None:
    (axes,) = make_axes(figure)
    used = np.flatnonzero(bank.design.level_counts > 1)
    colours = get_colours(len(bank.design.items))[used]
    curves = bank.evaluate_steepest(abilities).probabilities[used, 1]
    for curve, colour in zip(curves, colours, strict=True):
        axes.plot(abilities, curve, color=colour, linewidth=1.4)
    axes.set(xlabel="ability", ylabel="probability", xlim=abilities[[0, -1]], ylim=(0, 1))
    add_legend(axes, "item", [bank.design.items[j] for j in used.tolist()], colours)


def _draw_graded_curves(bank: ItemBank, abilities: Array, figure: FigureBase) -> None:
    design = bank.design
    count = min(len(design.items), _MAX_PANEL_COUNT)
    longest_first = sorted(design.response_levels, key=len)[::-1]
    all_levels = list(dict.fromkeys(level for levels in longest_first for level in levels))
    colours, curves = get_colours(len(all_levels)), bank.evaluate_steepest(abilities).probabilities
    for j, axes in enumerate(make_axes(figure, count, min(count, _PANELS_PER_ROW), sharey=True)):
        for level, curve in zip(design.response_levels[j], curves[j], strict=False):
            axes.plot(abilities, curve, color=colours[all_levels.index(level)], linewidth=1.4)
        axes.set_title(format_column_label(design.items[j]), fontsize=9)
        axes.set(xlim=abilities[[0, -1]], ylim=(0, 1))
    figure.supxlabel("ability", fontsize=10)
    add_legend(figure, "response", all_levels, colours)


def _draw_information(bank: ItemBank, abilities: Array, figure: FigureBase) -> None:
    item_axes, test_axes = make_axes(figure, 2, 2)
    information = bank.compute_information(bank.evaluate_steepest(abilities))
    colours = get_colours(len(information))
    for curve, colour in zip(information, colours, strict=True):
        item_axes.plot(abilities, curve, color=colour, linewidth=1.2)
    if bank.design.level_counts.max() > 2:  # For binary items, the curve picture has this legend.
        add_legend(item_axes, "item", bank.design.items, colours)
    test_axes.plot(abilities, information.sum(axis=0), color=TEXT_COLOUR)
    for axes, label in ((item_axes, "of each item"), (test_axes, "of the test")):
        axes.set(xlabel="ability", ylabel=label, xlim=abilities[[0, -1]], ylim=(0, None))


def _draw_loadings(bank: ItemBank, figure: FigureBase) -> None:
    (axes,) = make_axes(figure)
    loadings, _ = standardize_slopes(bank.curves.slopes, bank.population.covariances[0])
    items = [format_column_label(item) for item in bank.design.items[:_MAX_LOADING_ROWS]]
    names = list(map(format_column_label, bank.design.factor_names))
    draw_heatmap(axes, loadings[:_MAX_LOADING_ROWS], items, names, signed=True)


def _make_ability_axes(bank: ItemBank, figure: FigureBase, y_label: str) -> list[Axes]:
    """Create a panel for each ability."""
    names = bank.design.factor_names
    panels = list(make_axes(figure, len(names), len(names), sharey=True))
    for axes, name in zip(panels, names, strict=True):
        axes.set_xlabel(format_column_label(name))
    panels[0].set_ylabel(y_label)
    return panels


def _draw_groups(bank: ItemBank, abilities: Array, figure: FigureBase) -> None:
    colours, population = get_colours(bank.design.group_count), bank.population
    deviations = np.maximum(population.deviations, abilities[1] - abilities[0])
    z_scores = (abilities[:, None, None] - population.means) / deviations
    densities = np.exp(-0.5 * z_scores**2) / (deviations * math.sqrt(2 * math.pi))
    for axes, curves in zip(_make_ability_axes(bank, figure, "density"), densities.T, strict=True):
        for curve, colour in zip(curves, colours, strict=True):
            axes.plot(abilities, curve, color=colour, linewidth=1.4)
        axes.set_xlim(*abilities[[0, -1]])
    add_legend(figure, "group", bank.design.group_names, colours)


def _draw_abilities(
    bank: ItemBank, estimates: AbilityEstimates, abilities: Array, figure: FigureBase
) -> None:
    limits = min(abilities[0], estimates.means.min()), max(abilities[-1], estimates.means.max())
    panels = _make_ability_axes(bank, figure, "people")
    for axes, means in zip(panels, estimates.means.T, strict=True):
        axes.hist(means, 64, range=limits, weights=estimates.weights, color=GREY)
        axes.set_xlim(limits)
