"""Plots of a reconstructed image and of its residuals."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from softcount.core.types import Array
from softcount.models.drawing import GREY, Picture, get_colours, make_axes

_MARKER_COUNT_THRESHOLD = 60
_RESIDUAL_LIMITS = (-4, 4)


def make_image_picture(image: Array, uncovered_mask: Array) -> Picture:
    """Make the panel of `image` and its central profile, omitting pixels in `uncovered_mask`."""
    caption = (
        "The activity in each pixel, and along the central row. Pixels that no bin covers are "
        "blank."
    )
    if image.ndim > 2:
        caption += " The central slice is shown."
    masked_image = np.where(uncovered_mask, np.nan, image)
    return Picture("Image", caption, 3.4, partial(_draw_image, _get_central_slice(masked_image, 2)))


def make_residual_picture(counts: Array, expected_counts: Array) -> Picture:
    """Make the panel of `counts` and their Anscombe residuals from `expected_counts`."""
    caption = (
        "The counts, and their residuals in standard deviations. A pattern in the residuals "
        "indicates an error in the geometry, attenuation or background."
    )
    # The Anscombe transform gives Poisson counts a variance near 1.
    residuals = 2 * (np.sqrt(counts + 3 / 8) - np.sqrt(expected_counts + 3 / 8))
    draw = partial(_draw_counts, _get_central_slice(counts, 2), _get_central_slice(residuals, 2))
    return Picture("Counts", caption, 3.0, draw)


def _get_central_slice(array: Array, n_axes: int) -> Array:
    """Index every axis but the last `n_axes` at its centre."""
    return array[tuple(size // 2 for size in array.shape[:-n_axes])]


def _draw_line(axes: Axes, values: Array, label: str) -> None:
    marker = "." if len(values) < _MARKER_COUNT_THRESHOLD else ""
    axes.plot(values, color=get_colours(1)[0], marker=marker)
    axes.set_ylabel(label)


def _draw_matrix(
    axes: Axes,
    values: Array,
    label: str,
    colour_map: str,
    limits: tuple[float | None, float | None] = (None, None),
) -> None:
    mappable = axes.imshow(values, colour_map, vmin=limits[0], vmax=limits[1])
    axes.figure.colorbar(mappable, ax=axes, label=label).outline.set_linewidth(0)


def _draw_image(image: Array, figure: FigureBase) -> None:
    all_axes = make_axes(figure, image.ndim, image.ndim)
    if image.ndim == 2:
        _draw_matrix(all_axes[0], image, "", "gray", (0, None))  # The profile labels the scale.
        all_axes[0].axhline(len(image) // 2, color=GREY, linewidth=0.6, linestyle=":")
    _draw_line(all_axes[-1], _get_central_slice(image, 1), "activity")
    all_axes[-1].set_xlabel("pixel")


def _draw_counts(counts: Array, residuals: Array, figure: FigureBase) -> None:
    count_axes, residual_axes = make_axes(figure, 2, 2)
    if counts.ndim == 1:
        _draw_line(count_axes, counts, "counts")
        _draw_line(residual_axes, residuals, "residual")
        properties = {"xlabel": "bin"}
    else:
        _draw_matrix(count_axes, counts, "counts", "gray")
        _draw_matrix(residual_axes, residuals, "residual", "RdBu_r", _RESIDUAL_LIMITS)
        properties = {"xlabel": "view", "ylabel": "bin", "aspect": "auto"}
    count_axes.set(**properties)
    residual_axes.set(**properties)
