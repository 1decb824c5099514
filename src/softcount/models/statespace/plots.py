"""Plots of modal analysis: spectra, the stabilisation diagram and the mode shapes."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import FigureBase

from softcount.core.types import Array, Params
from softcount.models.drawing import (
    GREY,
    TEXT_COLOUR,
    Picture,
    escape_mathtext,
    format_column_label,
    get_colours,
    make_axes,
    set_tick_labels,
)
from softcount.models.statespace.modes import ModalParameters, compute_spectrum, estimate_spectrum
from softcount.models.statespace.summary import MAGNITUDES_CAPTION
from softcount.models.statespace.time_base import TimeBase

_MIN_WELCH_STEP_COUNT = 16
_MAX_SHAPE_COUNT = 12
_SHAPE_COLUMN_COUNT = 3
_MAX_LABELLED_CHANNEL_COUNT = 12


def make_spectrum_picture(
    params: Params, modes: ModalParameters, time_base: TimeBase, sequence: Array | None
) -> Picture:
    """Make the panel of the model's spectrum, over that of a complete `sequence` (T, D) if any."""
    caption = (
        "The mean power density of the standardized channels: the model in blue and the longest "
        "sequence in grey, without the response to measured inputs. Numbers mark the modes. A grey "
        "peak that the blue line lacks indicates that more states are needed."
    )
    draw = partial(_draw_spectrum, params, modes, time_base, sequence)
    return Picture("Spectrum", caption, 3.2, draw)


def make_diagram_picture(
    modes: ModalParameters, poles: pd.DataFrame, spectrum: pd.Series, frequency_unit: str
) -> Picture:
    """Make the stabilisation diagram, from the fields of `IdentifiedModes`."""
    caption = (
        "Above, the mean power density of the standardized channels, with the modes numbered. "
        "Below, the poles of each model order: blue if they belong to a mode, otherwise grey."
    )
    draw = partial(_draw_diagram, modes, poles, spectrum, frequency_unit)
    return Picture("Stabilisation diagram", caption, 5.0, draw)


def make_shape_pictures(modes: ModalParameters) -> list[Picture]:
    """Make the panel of the shapes of the lowest modes, if there are any modes."""
    if not (count := min(len(modes.frequencies), _MAX_SHAPE_COUNT)):
        return []
    height = 0.6 + 1.4 * -(-count // _SHAPE_COLUMN_COUNT)
    caption = f"Bars: {MAGNITUDES_CAPTION.lower()} Their colour is the phase."
    return [Picture("Mode shapes", caption, height, partial(_draw_shapes, modes, count))]


def _label_modes(axes: Axes, modes: ModalParameters, spectrum: pd.Series) -> None:
    previous_frequency, min_spacing = -np.inf, spectrum.index.max() / 50
    for number, frequency in enumerate(modes.frequencies, 1):
        if frequency - previous_frequency > min_spacing:  # Otherwise the labels would overlap.
            point = frequency, np.interp(frequency, spectrum.index, spectrum)
            axes.annotate(
                str(number),
                point,
                (0, 4),
                textcoords="offset points",
                ha="center",
                color=TEXT_COLOUR,
            )
            previous_frequency = frequency
    axes.set(yscale="log", ylabel="power density")
    axes.margins(y=0.15)


def _choose_max_frequency(modes: ModalParameters, nyquist_frequency: float) -> float:
    """Restrict the axis to the band of the modes if that is a small part of the spectrum."""
    limit = 1.5 * modes.frequencies.max(initial=0)
    return float(limit) if 0 < limit < nyquist_frequency / 3 else nyquist_frequency


def _set_frequency_axis(axes: Axes, max_frequency: float, unit: str) -> None:
    axes.set(xlim=(0, max_frequency), xlabel=escape_mathtext(f"frequency, {unit}", 80))


def _draw_spectrum(
    params: Params,
    modes: ModalParameters,
    time_base: TimeBase,
    sequence: Array | None,
    figure: FigureBase,
) -> None:
    (axes,), rate = make_axes(figure), time_base.sampling_rate
    grid = np.union1d(np.linspace(0, rate / 2, 1001)[1:], modes.frequencies)
    power = compute_spectrum(params, grid, rate)
    variances = np.trapezoid(power, grid, axis=0)
    if sequence is not None and len(sequence) >= _MIN_WELCH_STEP_COUNT:
        observed = estimate_spectrum(sequence / np.sqrt(variances), rate, modes.frequencies)
        axes.plot(observed, color=GREY, linewidth=0.8)
    spectrum = pd.Series((power / variances).mean(axis=1), grid)
    axes.plot(spectrum, color=get_colours(1)[0], linewidth=1.4)
    _label_modes(axes, modes, spectrum)
    _set_frequency_axis(axes, rate / 2, time_base.frequency_unit)


def _draw_diagram(
    modes: ModalParameters, poles: pd.DataFrame, spectrum: pd.Series, unit: str, figure: FigureBase
) -> None:
    spectrum_axes, pole_axes = make_axes(figure, 2, 1, sharex=True, height_ratios=[2, 3])
    spectrum = spectrum.loc[: _choose_max_frequency(modes, spectrum.index.max())]
    spectrum_axes.plot(spectrum, color=GREY, linewidth=0.9)
    _label_modes(spectrum_axes, modes, spectrum)
    for is_stable, colour, size in ((False, GREY, 3), (True, get_colours(1)[0], 9)):
        selected = poles[(poles["mode"] > 0) == is_stable]
        pole_axes.scatter(
            selected["frequency"], selected["order"], size, color=colour, linewidths=0
        )
    pole_axes.set_ylabel("model order")
    _set_frequency_axis(pole_axes, spectrum.index.max(), unit)


def _draw_shapes(modes: ModalParameters, count: int, figure: FigureBase) -> None:
    all_axes = make_axes(figure, count, min(count, _SHAPE_COLUMN_COUNT), sharey=True)
    labels = [format_column_label(channel, 10) for channel in modes.channels]
    phase_scale = ScalarMappable(Normalize(-180, 180), "twilight_shifted_r")
    for index, axes in enumerate(all_axes):
        shape = modes.scaled_shapes[index]
        colours = phase_scale.to_rgba(np.angle(shape, deg=True))
        axes.bar(range(len(shape)), np.abs(shape), color=colours, edgecolor=GREY, linewidth=0.5)
        frequency, damping_ratio = modes.frequencies[index], modes.damping_ratios[index]
        axes.set_title(f"{index + 1}: {frequency:.4g}, {damping_ratio:.2%} damping", fontsize=9)
        if len(labels) <= _MAX_LABELLED_CHANNEL_COUNT and index >= count - _SHAPE_COLUMN_COUNT:
            set_tick_labels(axes.xaxis, labels, rotate=sum(map(len, labels)) > 20)
        else:
            axes.tick_params(labelbottom=index >= count - _SHAPE_COLUMN_COUNT)
    all_axes[0].set_ylabel("magnitude")
    colour_bar = figure.colorbar(
        phase_scale,
        ax=all_axes,
        label="phase, degrees",
        ticks=[-180, -90, 0, 90, 180],
        fraction=0.03,
    )
    colour_bar.outline.set_linewidth(0)
