"""Plots of categorical columns and vocabularies, for any family and any latent process."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import FigureBase

from softcount.core.types import Array
from softcount.models.components.profiles import (
    CategoricalProfile,
    ComponentProfiles,
    select_informative_profiles,
)
from softcount.models.drawing import (
    Picture,
    add_legend,
    draw_heatmap,
    escape_mathtext,
    format_column_label,
    get_colours,
    make_axes,
    set_tick_labels,
)

_MAX_COLUMNS = 12
_MAX_GROUPED_BARS = 6
_MAX_LISTED_COMPONENTS = 20
_MAX_LISTED_LEVELS = 8
_PANELS_PER_ROW = 4


def make_categorical_pictures(profiles: ComponentProfiles) -> Iterator[Picture]:
    """Plot the categorical columns.

    Parameters
    ----------
    profiles : ComponentProfiles

    Yields
    ------
    Picture
        The probabilities in columns with few levels, and the distinctive values of a vocabulary.
    """
    term, n_components = profiles.component_term, len(profiles.names)
    if columns := [column for column in profiles.categorical if not column.is_vocabulary]:
        selected = select_informative_profiles(columns, _MAX_COLUMNS)
        caption = f"The probability of each category within each {term}."
        if len(selected) < len(columns):
            caption += f" The {len(selected)} columns of {len(columns):,} that separate them most."
        if n_components <= _MAX_GROUPED_BARS:
            height, draw = 0.4 + 1.9 * math.ceil(len(selected) / _PANELS_PER_ROW), _draw_bars
        else:
            height, draw = min(1.6 + 0.25 * n_components, 8.0), _draw_probability_heatmap
        yield Picture("Profiles", caption, height, partial(draw, profiles, selected))
    vocabularies = [column for column in profiles.categorical if column.is_vocabulary]
    for vocabulary in select_informative_profiles(vocabularies, 1):
        ranking = np.argsort(-profiles.proportions, kind="stable")
        components = np.sort(ranking[:_MAX_LISTED_COMPONENTS])
        caption = (
            f"The probabilities of the values that are common in a {term} and rarer elsewhere."
        )
        if len(components) < n_components:
            caption += f" The {len(components)} largest {term}s of {n_components}."
        height = 1.9 * math.ceil(len(components) / _PANELS_PER_ROW)
        draw_values = partial(_draw_distinctive_values, profiles, vocabulary, components)
        yield Picture("Most telling values", caption, height, draw_values)


def _draw_bars(
    profiles: ComponentProfiles, columns: list[CategoricalProfile], figure: FigureBase
) -> None:
    colours, panels_per_row = get_colours(len(profiles.names)), min(len(columns), _PANELS_PER_ROW)
    width, grid = 0.8 / len(colours), make_axes(figure, len(columns), panels_per_row, sharey=True)
    for axes, column in zip(grid, columns, strict=True):
        left_edges = np.arange(len(column.levels)) - 0.4
        for k, colour in enumerate(colours):
            axes.bar(
                left_edges + k * width, column.probabilities[k], width, align="edge", color=colour
            )
        labels = [escape_mathtext(level, 14) for level in column.levels]
        rotate = max(map(len, labels)) * len(labels) * panels_per_row > 80
        set_tick_labels(axes.xaxis, labels, rotate)
        axes.set_title(format_column_label(column.name, 22), fontsize=10)
    grid[0].set_ylabel("probability")
    add_legend(figure, profiles.component_term, profiles.names, colours)


def _draw_probability_heatmap(
    profiles: ComponentProfiles, columns: list[CategoricalProfile], figure: FigureBase
) -> None:
    (axes,) = make_axes(figure)
    labels = [
        escape_mathtext(f"{column.name}: {level}" if len(columns) > 1 else level)
        for column in columns
        for level in column.levels
    ]
    probabilities = np.hstack([column.probabilities for column in columns])
    draw_heatmap(axes, probabilities, [escape_mathtext(name) for name in profiles.names], labels)
    axes.set_ylabel(profiles.component_term)


def _draw_distinctive_values(
    profiles: ComponentProfiles, column: CategoricalProfile, components: Array, figure: FigureBase
) -> None:
    colours = get_colours(len(profiles.names))
    grid = make_axes(figure, len(components), min(len(components), _PANELS_PER_ROW))
    for axes, k in zip(grid, components, strict=True):
        indices = column.get_distinctive_levels(k, _MAX_LISTED_LEVELS)
        labels = [escape_mathtext(column.levels[index], 14) for index in indices]
        axes.barh(range(len(indices)), column.probabilities[k, indices], color=colours[k])
        axes.set_yticks(range(len(indices)), labels)
        axes.set_ylim(_MAX_LISTED_LEVELS - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=2)
        title = f"{profiles.component_term} {profiles.names[k]}"
        axes.set_title(escape_mathtext(title, 22), fontsize=10)
