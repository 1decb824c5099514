"""The Q-Q and autocorrelation plots of pseudo-residuals."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import FigureBase
from scipy.special import ndtri

from softcount.core.errors import InputError
from softcount.core.types import Array
from softcount.models.drawing import GREY, Picture, format_column_label, get_colours, make_axes
from softcount.models.estimator import Estimator
from softcount.models.residuals import Residuals

_MAX_COLUMNS = 6
_PANELS_PER_ROW = 3
_PANEL_HEIGHT = 2.6
_MAX_POINTS = 300
_MAX_LAG = 20
_MAX_CELLS = 5_000_000


def make_residual_pictures(model: object, X: Any, fit_params: Mapping[str, Any]) -> list[Picture]:
    """Return the plots of the columns that depart most from normality, if there are residuals."""
    if X is None or not isinstance(model, Estimator):
        return []
    if fit_params.get("sample_weight") is not None:
        return []  # The residuals of weighted rows are not a sample of the distribution.
    size = getattr(model, "n_observations_", 0) * len(model.fitted_.schema.used_columns)
    if size > _MAX_CELLS:
        return []
    try:
        residuals = model.make_residuals(X, 0, fit_params)
    except InputError:  # The model has no residuals.
        return []
    # A mixture reproduces the frequencies of a categorical column, whether or not it fits.
    is_mixture = residuals.inputs.lengths is None
    excluded = model.get_column_levels() if is_mixture else {}
    quantiles = {
        index: _compute_quantiles(column)
        for index, column in enumerate(residuals.values.T)
        if np.isfinite(column).sum() > 1 and residuals.names[index] not in excluded
    }
    ranked = sorted(quantiles, key=lambda index: -np.square(np.subtract(*quantiles[index])).mean())
    if not (columns := sorted(ranked[:_MAX_COLUMNS])):
        return []
    names = [format_column_label(residuals.names[index]) for index in columns]
    height = _PANEL_HEIGHT * -(-len(columns) // _PANELS_PER_ROW)
    caption = "If the model fits, the pseudo-residuals are standard normal and follow the line."
    if len(ranked) > len(columns):
        caption += f" Of {len(ranked):,} columns, the {len(columns)} that fit worst."
    draw = partial(_draw_quantiles, names, [quantiles[index] for index in columns])
    pictures = [Picture("Q-Q plot of residuals", caption, height, draw)]
    if residuals.inputs.lengths is not None:
        caption = "If the model captures the serial dependence, 95% of the bars are in the band."
        draw = partial(_draw_autocorrelations, names, residuals, columns)
        pictures.append(Picture("Autocorrelation of residuals", caption, height, draw))
    return pictures


def compute_autocorrelations(values: Array, lengths: Array) -> Array:
    """Return the autocorrelations at lags 1 to 20, from pairs within the same sequence."""
    centred = np.nan_to_num(values - np.nanmean(values))
    sequences = np.repeat(np.arange(len(lengths)), lengths)
    sums = [
        centred[lag:] * (sequences[lag:] == sequences[:-lag]) @ centred[:-lag]
        for lag in range(1, min(_MAX_LAG + 1, lengths.max()))
    ]
    return np.array(sums) / (centred @ centred or 1.0)


def _compute_quantiles(values: Array) -> tuple[Array, Array]:
    """Return normal and sample quantiles, thinned evenly on the normal scale."""
    ordered = np.sort(values[np.isfinite(values)])
    expected = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    grid = np.linspace(expected[0], expected[-1], _MAX_POINTS)
    indices = np.unique(np.searchsorted(expected, grid))
    return expected[indices], ordered[indices]


def _draw_quantiles(
    names: list[str], quantiles: list[tuple[Array, Array]], figure: FigureBase
) -> None:
    panels = make_axes(figure, len(names), _PANELS_PER_ROW)
    for axes, name, points in zip(panels, names, quantiles, strict=True):
        axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
        axes.plot(*points, ".", color=get_colours(1)[0], markersize=3)
        axes.set(xlabel="normal quantile", ylabel=name)


def _draw_autocorrelations(
    names: list[str], residuals: Residuals, columns: list[int], figure: FigureBase
) -> None:
    panels, lengths = make_axes(figure, len(names), _PANELS_PER_ROW), residuals.inputs.lengths
    assert lengths is not None
    for axes, name, values in zip(panels, names, residuals.values.T[columns], strict=True):
        correlations = compute_autocorrelations(values, lengths)
        limit = ndtri(0.975) / np.sqrt(np.isfinite(values).sum())
        axes.axhspan(-limit, limit, color=GREY, alpha=0.25, linewidth=0)
        axes.bar(1 + np.arange(len(correlations)), correlations, 0.5, color=get_colours(1)[0])
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="lag", ylabel=name)
