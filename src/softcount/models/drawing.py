"""Matplotlib figures that need neither a display nor pyplot, and helpers shared by all plots."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure, FigureBase
from matplotlib.patches import Patch

from softcount.core.errors import DataError
from softcount.core.formatting import escape_and_truncate
from softcount.core.types import Array

GREY = "#8b939c"
TEXT_COLOUR = "#24292f"
_FIGURE_WIDTH = 9.0
_TITLE_HEIGHT = 0.35
_MAX_LEGEND_ENTRIES = 24
_LEGEND_ROW_HEIGHT = 0.22
_MAX_TICKS = 50
_MAX_ANNOTATED_SIZE = 13
# The Okabe-Ito palette, which is distinguishable with any kind of colour vision.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555", "#c9bd1c")


class NotebookFigure(Figure):
    """A figure that a notebook displays whether or not pyplot has been initialized."""

    def __init__(self, height: float) -> None:
        super().__init__(figsize=(_FIGURE_WIDTH, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


@dataclass(frozen=True)
class Picture:
    """One panel of a plot or a report.

    Parameters
    ----------
    title : str
        The heading.
    caption : str
        A description, which reports print below the heading.
    height : float
        The height in inches.
    draw : callable
        Draws the panel on the figure or subfigure that it receives.
    """

    title: str
    caption: str
    height: float
    draw: Callable[[FigureBase], None]

    def figure(self) -> Figure:
        """Draw the panel on a new figure, without its title.

        Returns
        -------
        matplotlib.figure.Figure
        """
        self.draw(figure := NotebookFigure(self.height))
        return figure


def stack_pictures(pictures: Sequence[Picture]) -> Figure:
    """Draw `pictures` in one column, each below its title."""
    if not pictures:
        raise DataError("this model has no plots")
    heights = [picture.height + _TITLE_HEIGHT for picture in pictures]
    figure = NotebookFigure(sum(heights))
    rows = figure.add_gridspec(len(pictures), height_ratios=heights)
    for row, picture in enumerate(pictures):
        subfigure = figure.add_subfigure(rows[row])
        subfigure.suptitle(escape_mathtext(picture.title, 80), x=0.01, ha="left", weight="bold")
        picture.draw(subfigure)
    return figure


def escape_mathtext(value: Any, max_length: int = 28) -> str:
    """Format `value` as a label that Matplotlib does not parse as a formula."""
    return escape_and_truncate(value, max_length).replace("$", r"\$")


def format_column_label(name: Any, max_length: int = 28) -> str:
    """Format a column's name, or its index if it has none, as an axis label."""
    return escape_mathtext(f"column {name}" if isinstance(name, int) else name, max_length)


def get_colours(count: int) -> Array:
    """Return the RGBA colours, of shape (count, 4), that every plot gives the components."""
    if count <= len(_PALETTE):
        return to_rgba_array(_PALETTE[:count])
    if count <= 20:
        return colormaps["tab20"](np.r_[0:20:2, 1:20:2][:count])
    # Steps of the golden ratio give consecutive components dissimilar hues.
    return colormaps["turbo"](np.arange(count) * 0.618034 % 1)


def make_axes(
    figure: FigureBase, count: int = 1, column_count: int = 1, **options: Any
) -> list[Axes]:
    """Add a grid of `count` axes in the common style. `options` go to `Figure.subplots`."""
    grid = figure.subplots(
        math.ceil(count / column_count), column_count, squeeze=False, **options
    ).ravel()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelsize=9)
    for axes in grid[count:]:
        axes.remove()
    return list(grid[:count])


def add_legend(target: FigureBase | Axes, title: str, names: Sequence[Any], colours: Array) -> None:
    """Add a legend to the right of `target`, unless it has too many entries to be readable."""
    if len(names) > _MAX_LEGEND_ENTRIES:
        return
    axes_location = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    location: dict[str, Any] = (
        axes_location if isinstance(target, Axes) else {"loc": "outside right upper"}
    )
    height_inches = target.get_window_extent().height / target.figure.dpi
    n_rows = max(int(height_inches / _LEGEND_ROW_HEIGHT) - 1, 1)
    legend = target.legend(
        [Patch(color=colour) for colour in colours],
        ["-"] * len(names),
        title=title,
        ncols=math.ceil(len(names) / n_rows),
        frameon=False,
        fontsize=9,
        title_fontsize=9,
        handlelength=0.9,
        alignment="left",
        **location,
    )
    # The labels are set afterwards, because `legend` omits those that begin with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(escape_mathtext(name, 20))


def set_tick_labels(axis: Axis, labels: Sequence[str], rotate: bool = False) -> None:
    """Label the positions 0, 1, ... of `axis`, skipping some if there are many."""
    step = math.ceil(len(labels) / _MAX_TICKS)
    options: dict[str, Any] = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if rotate else {}
    )
    font_size = 9 if len(labels) <= 24 else 7
    axis.set_ticks(range(0, len(labels), step), labels[::step], fontsize=font_size, **options)


def draw_heatmap(
    axes: Axes, values: Array, rows: Sequence[str], columns: Sequence[str], signed: bool = False
) -> None:
    """Draw probabilities, or `signed` values, as a heat map. A small one is annotated."""
    upper = max(float(np.abs(values).max()), 1e-9)
    colormap, lower = ("RdBu_r", -upper) if signed else ("Blues", 0.0)
    image = axes.imshow(
        values, colormap, vmin=lower, vmax=upper, aspect="auto", interpolation="none"
    )
    set_tick_labels(axes.yaxis, rows)
    set_tick_labels(axes.xaxis, columns, rotate=max(map(len, columns)) * len(columns) > 50)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if max(values.shape) > _MAX_ANNOTATED_SIZE:
        axes.figure.colorbar(image, ax=axes, fraction=0.03, pad=0.02).outline.set_linewidth(0)
        return
    for (row, column), value in np.ndenumerate(values):
        text = f"{value:z.2f}" if signed or not 1e-7 < value < 0.005 else f"{value:.0e}"
        colour = "white" if abs(value) > 0.6 * upper else TEXT_COLOUR
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
