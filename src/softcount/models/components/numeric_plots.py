"""Plots of numeric columns, for any family and any latent process."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from softcount.core.types import Array
from softcount.families.factor_analyzer import FactorAnalyzer
from softcount.models.components.profiles import (
    AssignedRows,
    ComponentProfiles,
    NumericProfile,
    select_informative_profiles,
)
from softcount.models.drawing import (
    TEXT_COLOUR,
    Picture,
    add_legend,
    draw_heatmap,
    escape_mathtext,
    format_column_label,
    get_colours,
    make_axes,
)

_MAX_PAIRED_COLUMNS = 4
_MAX_HEATMAP_COLUMNS = 40
_MAX_POINTS = 4000
_MAX_BINS = 80
_MAX_VECTOR_ELLIPSES = 20  # With more, a raster image makes a smaller file.
_GRID_SIZE = 400
_SAMPLES_PER_COMPONENT = 2000


def make_numeric_pictures(
    profiles: ComponentProfiles, rows: AssignedRows | None
) -> Iterator[Picture]:
    """Plot the numeric columns.

    Parameters
    ----------
    profiles : ComponentProfiles
    rows : AssignedRows or None
        The data to draw with the components.

    Yields
    ------
    Picture
        The densities of one column, or scatter plots of several; for many, also their means.
    """
    columns, term = profiles.numeric, profiles.component_term
    if len(columns) == 1:
        caption = f"Each {term}'s density times its fraction of the rows, and their sum in black."
        yield Picture("Distribution", caption, 3.6, partial(_draw_densities, profiles, rows))
    elif columns:
        paired = select_informative_profiles(columns, _MAX_PAIRED_COLUMNS)
        caption = "Crosses mark the means, and ellipses 2σ."
        if rows is not None:
            caption = f"Each row has the colour of its {term}. {caption}"
            if len(rows.table) > _MAX_POINTS:
                caption += f" A sample of {_MAX_POINTS:,} of the {len(rows.table):,} rows."
        if len(paired) < len(columns):
            caption += f" The {len(paired)} columns of {len(columns):,} that separate them most."
        height = {2: 4.8, 3: 3.0, 4: 5.4}[len(paired)]
        yield Picture(f"The {term}s", caption, height, partial(_draw_pairs, profiles, rows, paired))
    if len(columns) > _MAX_PAIRED_COLUMNS:
        selected = select_informative_profiles(columns, _MAX_HEATMAP_COLUMNS)
        caption = f"How far each {term}'s mean is from the overall mean, in standard deviations."
        if len(selected) < len(columns):
            caption += f" The {len(selected)} columns that separate the {term}s most."
        height = min(1.4 + 0.3 * len(profiles.names), 8.0)
        yield Picture("Means", caption, height, partial(_draw_means, profiles, selected))
    if factored := [item for item in columns if isinstance(item.group.family, FactorAnalyzer)]:
        yield _make_loadings_picture(profiles, factored)


def _make_loadings_picture(profiles: ComponentProfiles, columns: list[NumericProfile]) -> Picture:
    """Plot the columns of the first factor analyser that the factors explain best."""
    group, caption = columns[0].group, "The correlation of each column with each factor."
    params = group.select_params(profiles.params)
    loadings = params["loadings"] / np.sqrt(group.family.get_moments(params).variances)[..., None]
    indices = np.sort(np.argsort(-np.square(loadings).sum(axis=(0, 2)))[:_MAX_HEATMAP_COLUMNS])
    if len(indices) < len(group.columns):
        caption += f" The {len(indices)} columns that the factors explain best."
    prefixes = [f"{escape_mathtext(name)}: " * (len(loadings) > 1) for name in profiles.names]
    factors = [f"{prefix}factor {q}" for prefix in prefixes for q in range(loadings.shape[2])]
    values = loadings[:, indices].mT.reshape(len(factors), -1)
    names = [escape_mathtext(group.columns[index], 20) for index in indices]

    def draw_loadings(figure: FigureBase) -> None:
        draw_heatmap(make_axes(figure)[0], values, factors, names, signed=True)

    return Picture("Loadings", caption, min(1.4 + 0.3 * len(factors), 8.0), draw_loadings)


def compute_ellipse(centre: Array, covariance: Array) -> Array:
    """Compute the contour at a Mahalanobis distance of 2.

    Parameters
    ----------
    centre : ndarray of shape (2,)
    covariance : ndarray of shape (2, 2)

    Returns
    -------
    ndarray of shape (2, 100)
    """
    deviations = np.sqrt(np.diagonal(covariance))
    phase = np.arccos(np.clip(covariance[0, 1] / deviations[0] / deviations[1], -1, 1))
    angles = np.linspace(0, 2 * np.pi, 100)
    return centre[:, None] + 2 * deviations[:, None] * np.cos([angles, angles + phase])


def _draw_densities(
    profiles: ComponentProfiles, rows: AssignedRows | None, figure: FigureBase
) -> None:
    (axes,), (column,) = make_axes(figure), profiles.numeric
    family, colours = column.group.family, get_colours(len(profiles.names))
    values, weights, proportions = np.empty(0), None, profiles.average_weights
    if rows is not None:
        is_observed = ~np.isnan(values := rows.get_numbers(column.name))
        values, proportions = values[is_observed], profiles.proportions
        weights = None if rows.weights is None else rows.weights[is_observed]
    if not (has_data := len(values) > 0):  # Random draws determine the range instead.
        components = np.repeat(np.arange(len(colours)), _SAMPLES_PER_COMPONENT)
        params = column.group.select_params(profiles.params)
        (values,) = family.sample(params, components, np.random.default_rng(0))
    grid, edges = _make_grid_and_bin_edges(values, family.is_continuous)
    if has_data:
        _draw_histogram(axes, values, weights, edges)
    curves = proportions[:, None] * np.exp(profiles.compute_log_densities(column, grid))
    marker = "." if len(grid) <= _MAX_BINS else ""
    for curve, colour in zip(curves, colours, strict=True):
        axes.plot(grid, curve, color=colour, linewidth=2, marker=marker)
    axes.plot(grid, curves.sum(axis=0), color=TEXT_COLOUR, linewidth=1, linestyle="--")
    if not family.is_continuous:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel(format_column_label(column.name, 60))
    axes.set(ylabel="density" if family.is_continuous else "probability", ylim=(0, None))
    add_legend(figure, profiles.component_term, profiles.names, colours)


def _make_grid_and_bin_edges(values: Array, is_continuous: bool) -> tuple[Array, Array]:
    low, high = _get_robust_range(values)
    grid = np.linspace(low, high, _GRID_SIZE)
    if is_continuous:
        bin_count = int(np.clip(2 * math.sqrt(len(values)), 5, _MAX_BINS))
        return grid, np.histogram_bin_edges([low, high], bin_count)
    width = math.ceil((high - low + 1) / _MAX_BINS)
    return np.unique(grid.round()), np.arange(low, high + width + 1, width) - 0.5


def _get_robust_range(values: Array) -> tuple[float, float]:
    """The range of `values`, without outliers that would compress the others into one bin."""
    low, high = np.quantile(values, [0.01, 0.99])
    margin = 2 * (high - low) or np.inf
    inliers = values[(low - margin <= values) & (values <= high + margin)]
    return inliers.min(), inliers.max()


def _draw_histogram(axes: Axes, values: Array, weights: Array | None, edges: Array) -> None:
    counts, _ = np.histogram(values, edges, weights=weights)
    heights = counts / np.diff(edges) / (len(values) if weights is None else weights.sum())
    if outlier_count := np.count_nonzero((values < edges[0]) | (values > edges[-1])):
        axes.set_title(f"{outlier_count:,} off the scale", loc="right", fontsize=9)
    axes.bar(edges[:-1], heights, np.diff(edges), align="edge", color="#d8dde3", ec="white")


def _draw_pairs(
    profiles: ComponentProfiles,
    rows: AssignedRows | None,
    columns: list[NumericProfile],
    figure: FigureBase,
) -> None:
    pairs, colours = list(combinations(columns, 2)), get_colours(len(profiles.names))
    rasterized = len(colours) > _MAX_VECTOR_ELLIPSES
    for axes, (x, y) in zip(make_axes(figure, len(pairs), min(len(pairs), 3)), pairs, strict=True):
        if rows is not None:
            _draw_points(axes, rows, x, y, colours, area=18 if len(pairs) == 1 else 9)
        if (covariances := profiles.get_pair_covariances(x, y)) is not None:
            centres = np.column_stack([x.means, y.means])
            for centre, covariance, colour in zip(centres, covariances, colours, strict=True):
                contour = compute_ellipse(centre, covariance)
                axes.plot(*contour, color=colour, linewidth=1.5, rasterized=rasterized)
        axes.scatter(x.means, y.means, 70, colours, marker="X", edgecolors="white", zorder=3)
        axes.set(xlabel=format_column_label(x.name), ylabel=format_column_label(y.name))
        axes.locator_params(nbins=4 if len(pairs) > 1 else 8)
    add_legend(figure, profiles.component_term, profiles.names, colours)


def _draw_points(
    axes: Axes,
    rows: AssignedRows,
    x: NumericProfile,
    y: NumericProfile,
    colours: Array,
    area: float,
) -> None:
    count = min(len(rows.table), _MAX_POINTS)
    # In random order, so that no component hides the others.
    indices = np.random.default_rng(0).choice(len(rows.table), count, replace=False)
    xs, ys = rows.table.select_rows(indices).select([x.name, y.name]).to_float_array().T
    weights = np.ones(count) if rows.weights is None else rows.weights[indices]
    areas = area * min(1.0, 25 / math.sqrt(count)) * np.clip(weights / weights.mean(), 0.2, 20)
    point_colours = colours[rows.components[indices]]
    axes.scatter(xs, ys, areas, point_colours, alpha=0.6, linewidths=0, rasterized=True)


def _draw_means(
    profiles: ComponentProfiles, columns: list[NumericProfile], figure: FigureBase
) -> None:
    means = np.column_stack([column.means for column in columns])
    variances = np.column_stack([column.variances for column in columns])
    offsets = means - profiles.average_weights @ means
    deviations = np.sqrt(profiles.average_weights @ (variances + offsets**2))
    z_scores = offsets / np.where(deviations > 0, deviations, 1.0)
    (axes,) = make_axes(figure)
    row_labels = [escape_mathtext(name) for name in profiles.names]
    column_labels = [escape_mathtext(column.name, 20) for column in columns]
    draw_heatmap(axes, z_scores, row_labels, column_labels, signed=True)
    axes.set_ylabel(profiles.component_term)
