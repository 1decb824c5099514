"""The picture of the convergence of a fit, and of the objectives of its starts."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from softcount.engine.result import Result, StartResult
from softcount.models.drawing import GREY, Picture, get_colours, make_axes

_MARKER_THRESHOLD = 60
# A narrower range of the objective would show only rounding error.
_MIN_OBJECTIVE_RANGE = 0.1


def make_convergence_picture(result: Result) -> Picture:
    """Return a picture of the objective by iteration and, with several starts, by start."""
    caption = "The objective (the log-likelihood plus any log prior) of the best run."
    if len(result.starts) > 1:
        caption += (
            " On the right, the objective of each start when it ended or was pruned; on large "
            "data, starts are compared on a subsample."
        )
    return Picture("Convergence", caption, 2.8, partial(_draw_convergence, result))


def _draw_convergence(result: Result, figure: FigureBase) -> None:
    count = 2 if len(result.starts) > 1 else 1
    all_axes = make_axes(figure, count, count)
    marker = "." if len(result.objective) < _MARKER_THRESHOLD else ""
    all_axes[0].plot(result.objective, color=get_colours(1)[0], marker=marker)
    all_axes[0].set(xlabel="iteration", ylabel="objective")
    if count == 2:
        _draw_starts(result.starts, all_axes[1])
    for axes in all_axes:
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.ticklabel_format(axis="y", useOffset=False, style="plain")
        if np.ptp(limits := axes.get_ylim()) < _MIN_OBJECTIVE_RANGE:
            centre, radius = np.mean(limits), _MIN_OBJECTIVE_RANGE / 2
            axes.set_ylim(centre - radius, centre + radius)


def _draw_starts(starts: list[StartResult], axes: Axes) -> None:
    ranked = sorted(starts, key=lambda start: -start.objective)
    for is_degenerate, marker, colour in ((False, ".", get_colours(1)[0]), (True, "x", GREY)):
        points = [
            (rank, start.objective)
            for rank, start in enumerate(ranked, 1)
            if start.degenerate == is_degenerate
        ]
        if points:
            label = "degenerate" if is_degenerate else None
            axes.plot(*np.transpose(points), marker, color=colour, label=label)
    if any(start.degenerate for start in starts):
        axes.legend(frameon=False)
    axes.set_xlabel("start, best first")
