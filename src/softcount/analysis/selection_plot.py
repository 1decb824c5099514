"""The picture that compares the candidates of a selection."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import FigureBase

from softcount.models.drawing import GREY, Picture, escape_mathtext, get_colours, make_axes

_CRITERIA = ("bic", "aic", "icl")
_MARKERS = "os^vD"
_MAX_LEGEND_ROWS = 20


def make_size_picture(table: pd.DataFrame, criterion: str | None = None) -> Picture:
    """Return a picture of `Selection.table`. With a grid, it shows only `criterion`, or BIC."""
    caption = "A dotted line marks the selected size, a cross a degenerate fit."
    if table.index.nlevels == 1:
        curves = {name.upper(): (table, name) for name in _CRITERIA}
        draw = partial(_draw_curves, table, curves, "")
        return Picture("Criteria by size", f"Lower is better. {caption}", 2.8, draw)
    criterion = criterion or "bic"
    groups = table.groupby([", ".join(filter(None, key[1:])) for key in table.index], sort=False)
    curves = {str(label): (rows, criterion) for label, rows in groups}
    name, direction = (
        ("Held-out", "Higher") if criterion == "heldout" else (criterion.upper(), "Lower")
    )
    draw = partial(_draw_curves, table, curves, name)
    return Picture(f"{name} by size and setting", f"{direction} is better. {caption}", 4.2, draw)


def _draw_curves(
    table: pd.DataFrame,
    curves: dict[str, tuple[pd.DataFrame, str]],
    axis_label: str,
    figure: FigureBase,
) -> None:
    """`curves` maps each legend label to rows of `table` and the name of a column."""
    (axes,) = make_axes(figure)
    for index, (label, colour) in enumerate(zip(curves, get_colours(len(curves)), strict=True)):
        rows, column = curves[label]
        sizes, values = rows.index.get_level_values(0), rows[column].to_numpy(np.float64)
        is_degenerate = rows["degenerate"].to_numpy(bool)
        axes.plot(
            sizes,
            np.where(is_degenerate, np.nan, values),
            marker=_MARKERS[index % len(_MARKERS)],
            color=colour,
            markersize=4,
            label=escape_mathtext(label, 40),
        )
        axes.plot(sizes[is_degenerate], values[is_degenerate], "x", color=colour)
    axes.axvline(table.index.get_level_values(0)[table["best"].argmax()], color=GREY, linestyle=":")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.ticklabel_format(axis="y", useOffset=False, style="plain")
    axes.set(xlabel=escape_mathtext(table.index.names[0]), ylabel=axis_label)
    column_count = -(-len(curves) // _MAX_LEGEND_ROWS)
    figure.legend(loc="outside right upper", frameon=False, fontsize=9, ncols=column_count)
