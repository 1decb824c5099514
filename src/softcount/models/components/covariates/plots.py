"""Regression lines, and latent probabilities, against each covariate."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import FigureBase

from softcount.core.types import Array
from softcount.data.formulas.covariates import Covariates
from softcount.data.formulas.inputs import ConditionalInputs
from softcount.families.regression.base import ConditionalFamily
from softcount.latent.logit import LogitProcess
from softcount.models.components.covariates.windows import Windows
from softcount.models.components.profiles import AssignedRows, ComponentProfiles
from softcount.models.drawing import (
    Picture,
    add_legend,
    escape_mathtext,
    format_column_label,
    get_colours,
    make_axes,
    set_tick_labels,
)
from softcount.models.specs import FittedModel

_GRID_SIZE = 100
_MAX_PANELS = 3
_MAX_PICTURES = 4
_MAX_POINTS = 3000
_HEIGHT = 2.9
_OTHERS_CAPTION = "The other covariates are at their median or most frequent values."


@dataclass(frozen=True, eq=False)
class _Axis:
    """A covariate at one lag, and `windows` in which only it varies."""

    name: str
    lag: int
    grid: Array
    levels: Sequence[Hashable] | None
    windows: Windows


@dataclass(frozen=True, eq=False)
class _Panel:
    """The `curves` (K, grid size) along `axis`, and optionally points as (x, y, component)."""

    axis: _Axis
    curves: Array
    points: tuple[Array, Array, Array] | None = None


def make_covariate_pictures(
    fitted: FittedModel[Any],
    profiles: ComponentProfiles,
    rows: AssignedRows | None,
    inputs: ConditionalInputs | None,
) -> list[Picture]:
    """Make a picture for each response and latent table. `rows` are the assigned `inputs`."""
    covariates, latent, term = (
        fitted.model.emission.covariates,
        fitted.model.latent,
        profiles.component_term,
    )
    pictures: list[Picture] = []

    def add_picture(title: str, caption: str, y_label: str, panels: list[_Panel]) -> None:
        if panels:
            draw = partial(_draw_panels, profiles, y_label, panels)
            pictures.append(Picture(title, f"{caption} {_OTHERS_CAPTION}", _HEIGHT, draw))

    for group, params in fitted.model.emission.iter_groups(fitted.params):
        if not isinstance(family := group.family, ConditionalFamily):
            continue
        key = family.get_terms_key(group.columns)
        for index, column in enumerate(group.columns[:_MAX_PICTURES]):
            panels = [
                _Panel(
                    axis,
                    family.compute_means(params, axis.windows.encode_group(group))[..., index],
                    _select_points(axis, column, rows, inputs) if rows and inputs else None,
                )
                for axis in _iter_axes(covariates, key, str(column))
            ]
            caption = f"The expected response in each {term}."
            add_picture(f"Regression of {column}", caption, format_column_label(column), panels)
    for name in latent.bases if isinstance(latent, LogitProcess) else ():
        table = latent.make_tables(fitted.params)[name]
        subjects = {"Weights" if name == "weights" else "Start probabilities": table}
        if name == "transitions":
            sources = enumerate(profiles.names[:_MAX_PICTURES])
            subjects = {
                f"Transitions from {term} {label}": table.get_row(k) for k, label in sources
            }
        for title, subject in subjects.items():
            panels = [
                _Panel(axis, np.exp(subject.compute_logs(axis.windows.make_latent_matrix())).T)
                for axis in _iter_axes(covariates, name)
            ]
            add_picture(title, f"The probability of each {term}.", "probability", panels)
    return pictures


def _iter_axes(covariates: Covariates, key: str, preferred_name: str = "") -> Iterator[_Axis]:
    """Yield the first covariates of formula `key`; numeric ones, and `preferred_name`, first."""
    levels = {str(name): values for name, values in covariates.get_column_levels().items()}
    for design in covariates.designs.values():
        levels |= {name[2:-1]: values for name, values in design.levels.items() if name[:2] == "C("}
    text_names = set(map(str, covariates.text_columns))
    references = [
        (name, lag)
        for name, lag in dict.fromkeys(covariates.specs[key].parse().references)
        if name in levels or name not in text_names
    ]
    references.sort(key=lambda item: (item[0] in levels, item[0] != preferred_name))
    for name, lag in references[:_MAX_PANELS]:
        low, _, high = covariates.quantiles[name]
        grid = (
            np.arange(len(levels[name])) if name in levels else np.linspace(low, high, _GRID_SIZE)
        )
        shape = len(grid), covariates.max_lag + 1
        columns = {
            other: np.full(shape, values[1], object if other in text_names else np.float64)
            for other, values in covariates.quantiles.items()
        }
        columns[name][:, -1 - lag] = levels.get(name, grid)
        yield _Axis(name, lag, grid, levels.get(name), Windows(covariates, columns, (len(grid), 1)))


def _select_points(
    axis: _Axis, column: Hashable, rows: AssignedRows, inputs: ConditionalInputs
) -> tuple[Array, Array, Array]:
    variables = inputs.table.covariates.read_variables(inputs.source.table, None)
    plotted_rows = slice(None, None, 1 + len(inputs) // _MAX_POINTS)
    x = variables.columns[axis.name][inputs.source_rows[plotted_rows] - axis.lag]
    if axis.levels is not None:
        x = np.where((codes := pd.Index(axis.levels).get_indexer(x)) < 0, np.nan, codes)
    return x, rows.get_numbers(column)[plotted_rows], rows.components[plotted_rows]


def _draw_panels(
    profiles: ComponentProfiles, y_label: str, panels: list[_Panel], figure: FigureBase
) -> None:
    colours = get_colours(len(profiles.names))
    all_axes = make_axes(figure, len(panels), len(panels), sharey=True)
    all_axes[0].set_ylabel(y_label)
    for axes, panel in zip(all_axes, panels, strict=True):
        axis = panel.axis
        if panel.points:
            x, y, components = panel.points
            axes.scatter(x, y, s=9, c=colours[components], alpha=0.45, linewidths=0)
        for curve, colour in zip(panel.curves, colours, strict=True):
            axes.plot(axis.grid, curve, "o-" if axis.levels else "-", color=colour)
        if axis.levels:
            set_tick_labels(
                axes.xaxis, list(map(escape_mathtext, axis.levels)), rotate=len(axis.levels) > 4
            )
        axes.set_xlabel(escape_mathtext(f"lag({axis.name}, {axis.lag})" if axis.lag else axis.name))
    add_legend(figure, profiles.component_term, profiles.names, colours)
