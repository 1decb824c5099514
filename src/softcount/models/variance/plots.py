"""Plots of a mixed model: the variance decomposition, and the ranked random effects."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import FigureBase

from softcount.models.drawing import (
    GREY,
    Picture,
    escape_mathtext,
    get_colours,
    make_axes,
    set_tick_labels,
)

_MAX_LABEL_COUNT = 40
_MAX_POINT_COUNT = 400
_Z_95 = 1.96


def make_pictures(
    fractions: pd.Series, effect_tables: Sequence[tuple[str, str, pd.DataFrame]]
) -> list[Picture]:
    """Make the variance panel, and a caterpillar plot for each random effect.

    Parameters
    ----------
    fractions : Series
        The fraction of the variance by source, with the residual last.
    effect_tables : sequence of tuple
        From `FittedVarianceModel.list_effect_tables`.

    Returns
    -------
    list of Picture
    """
    caption = "The variance that the fixed effects do not explain, by source."
    height = 0.5 + 0.3 * len(fractions)
    pictures = [Picture("Variance", caption, height, partial(_draw_variance_fractions, fractions))]
    caption = "In rank order, with 95% prediction intervals. Those without records are grey."
    return pictures + [
        Picture(title, caption, 3.0, partial(_draw_effects, effects))
        for _, title, effects in effect_tables
        if len(effects)
    ]


def _draw_variance_fractions(fractions: pd.Series, figure: FigureBase) -> None:
    (axes,) = make_axes(figure)
    colours = [*map(tuple, get_colours(len(fractions) - 1)), GREY]
    bars = axes.barh(range(len(fractions)), fractions, color=colours)
    axes.bar_label(bars, [f"{fraction:.0%}" for fraction in fractions], padding=3)
    set_tick_labels(axes.yaxis, [escape_mathtext(name, 24) for name in fractions.index])
    axes.invert_yaxis()
    axes.set(xlim=(0, 1.1), xticks=[])


def _draw_effects(effects: pd.DataFrame, figure: FigureBase) -> None:
    (axes,) = make_axes(figure)
    point_count, has_labels = min(len(effects), _MAX_POINT_COUNT), len(effects) <= _MAX_LABEL_COUNT
    ranks = np.linspace(0, len(effects) - 1, point_count).round().astype(int)
    displayed = effects.sort_values("value").iloc[ranks]
    values, margins = displayed["value"], _Z_95 * displayed["standard_error"]
    colours = [tuple(get_colours(1)[0]) if count else GREY for count in displayed["n_records"]]
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.vlines(
        ranks, values - margins, values + margins, colours, alpha=0.8 if has_labels else 0.25
    )
    axes.scatter(ranks, values, 25 if has_labels else 5, colours)
    axes.set_ylabel("effect on the response")
    if has_labels:
        labels = [escape_mathtext(name, 16) for name in displayed.index]
        set_tick_labels(axes.xaxis, labels, rotate=point_count > 10)
    else:
        axes.set_xlabel("rank")
