"""The plot of the EM trajectory for the three-coins model."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from scipy.stats import binom

from softcount.core.errors import DataError
from softcount.core.types import Array, Params
from softcount.models.drawing import TEXT_COLOUR, NotebookFigure, make_axes

_PATH_COLOUR = "#d55e00"


def em_path(trace_of_params: Sequence[Params], heads: ArrayLike, trials: ArrayLike) -> Figure:
    """Plot the EM trajectory for the three-coins model over the log-likelihood contours.

    The axes are the probabilities of heads of the two tossed coins. The contours are computed at
    the final mixture weights. A second panel plots all three parameters against the iteration.

    Parameters
    ----------
    trace_of_params : list of dict
        The start and then each iteration: `weights` (2,) and `probabilities` (2, 1).
    heads : array of int
        The number of heads in each round.
    trials : int or array of int
        The number of tosses in each round.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    DataError
        If `trace_of_params` is empty, or is not from a mixture of two coins.
    """
    if not trace_of_params or any(np.size(p["probabilities"]) != 2 for p in trace_of_params):
        raise DataError("trace_of_params must contain at least one step of a mixture of two coins")
    weights = np.array([params["weights"] for params in trace_of_params])
    path = np.array([np.ravel(params["probabilities"]) for params in trace_of_params])
    figure = NotebookFigure(4.4)
    contour_axes, history_axes = make_axes(figure, 2, 2, width_ratios=(5, 4))

    grid = np.linspace(0.002, 0.998, 150)
    surface = compute_coin_log_likelihoods(grid, weights[-1], heads, trials)
    # Equally spaced levels would concentrate in the corners, where the log-likelihood diverges.
    levels = np.unique(np.quantile(surface, 1 - np.linspace(0, 1, 14) ** 2))
    if len(levels) > 1:
        contours = contour_axes.contourf(
            grid, grid, surface, levels, colors=_make_blue_palette(len(levels) - 1)
        )
        colour_bar = figure.colorbar(contours, ax=contour_axes, format="%.4g")
        colour_bar.ax.set_title("log-likelihood", fontsize=9)
    contour_axes.plot(*path.T, ".-", color=_PATH_COLOUR, clip_on=False)
    for point, marker, label in ((path[0], "o", "start"), (path[-1], "*", "end")):
        contour_axes.plot(
            *point, marker, ms=10, mfc="white", mec=TEXT_COLOUR, clip_on=False, label=label
        )
    contour_axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    contour_axes.set(
        xlim=(0, 1), ylim=(0, 1), xlabel="p₁, heads of coin 1", ylabel="p₂, heads of coin 2"
    )

    for values, label in ((weights[:, 0], "λ"), (path[:, 0], "p₁"), (path[:, 1], "p₂")):
        history_axes.plot(values, ".-", label=label)
    history_axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    history_axes.locator_params(axis="x", integer=True)
    history_axes.set(xlabel="iteration", ylabel="probability", ylim=(-0.03, 1.03))
    return figure


def _make_blue_palette(count: int) -> Array:
    return np.linspace((0.97, 0.98, 1.0), (0.25, 0.5, 0.75), count)


def compute_coin_log_likelihoods(
    grid: Array, weights: Array, heads: ArrayLike, trials: ArrayLike
) -> Array:
    """Evaluate the log-likelihood of the three-coins model on a grid.

    Parameters
    ----------
    grid : ndarray of shape (G,)
        Probabilities of heads.
    weights : ndarray of shape (2,)
    heads, trials : array of int
        As for `em_path`.

    Returns
    -------
    ndarray of shape (G, G)
        The probability of coin 1 varies along the columns, and that of coin 2 along the rows.
    """
    rounds = np.column_stack(np.broadcast_arrays(np.ravel(heads), np.ravel(trials)))
    surface = np.zeros((len(grid), len(grid)))
    for (head_count, toss_count), count in zip(
        *np.unique(rounds, axis=0, return_counts=True), strict=True
    ):
        log_pmf = binom.logpmf(head_count, toss_count, grid)
        surface += count * logsumexp(
            np.meshgrid(log_pmf, log_pmf), axis=0, b=weights[:, None, None]
        )
    return surface
