"""Plots of a hidden Markov model: the decoded states, and the transition matrix."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from softcount.core.types import Array
from softcount.latent.durations import DurationTables
from softcount.models.components.categorical_plots import make_categorical_pictures
from softcount.models.components.numeric_plots import make_numeric_pictures
from softcount.models.components.profiles import (
    AssignedRows,
    CategoricalProfile,
    ComponentProfiles,
    NumericProfile,
    select_informative_profiles,
)
from softcount.models.drawing import (
    GREY,
    Picture,
    add_legend,
    draw_heatmap,
    escape_mathtext,
    format_column_label,
    get_colours,
    make_axes,
    set_tick_labels,
)
from softcount.models.hmm.summary import (
    TRANSITIONS_CAPTION,
    get_state_profiles,
    make_transition_table,
)

_MAX_SERIES = 3
_MAX_DURATION = 100_000
_MAX_WINDOWS = 1000
_MIN_SYMBOLS_PER_WINDOW = 50
_MIN_SYMBOL_WINDOWS = 10
_MAX_SYMBOL_WINDOWS = 100
_MAX_SEQUENCES = 30
_MAX_DELIMITED_SEQUENCES = 12
_MAX_TEXT_LINES = 12
_WORDS_PER_LINE = 11

_ColumnProfile = NumericProfile | CategoricalProfile


def make_pictures(
    profiles: ComponentProfiles, rows: AssignedRows | None, unconditional: ComponentProfiles
) -> list[Picture]:
    """Make the panels of `HMM.plot`.

    Parameters
    ----------
    profiles : ComponentProfiles
    rows : AssignedRows or None
        Data with their Viterbi path. With None, only the parameters are drawn.
    unconditional : ComponentProfiles
        The part of `profiles` whose distributions do not depend on covariates.

    Returns
    -------
    list of Picture
    """
    pictures = []
    if rows is not None:
        # The state frequencies of these data can differ from the stationary distribution.
        state_counts = np.bincount(rows.components, rows.weights, len(profiles.names))
        profiles = replace(profiles, proportions=state_counts / state_counts.sum())
        pictures = _make_path_pictures(profiles, rows)
    height = float(np.clip(1.2 + 0.35 * len(profiles.names), 2.2, 7.5))
    draw = partial(_draw_transitions, get_state_profiles(profiles))
    pictures.append(Picture("Transition matrix", TRANSITIONS_CAPTION, height, draw))
    if "dwell_means" in profiles.params:
        caption = "The probability that a stay in each state lasts for each number of steps."
        pictures.append(Picture("Durations", caption, 3.0, partial(_draw_durations, profiles)))
    return [
        *pictures,
        *make_numeric_pictures(replace(unconditional, proportions=profiles.proportions), rows),
        *make_categorical_pictures(profiles),
    ]


def _draw_transitions(profiles: ComponentProfiles, figure: FigureBase) -> None:
    (axes,), table = make_axes(figure), make_transition_table(profiles)
    sources, targets = ([escape_mathtext(name, 16) for name in names] for names in table.axes)
    draw_heatmap(axes, table.to_numpy(), sources, targets)
    axes.set(xlabel="to", ylabel="from", box_aspect=0.5 if len(table) < 5 else 0.8)


def _draw_durations(profiles: ComponentProfiles, figure: FigureBase) -> None:
    (axes,), colours = make_axes(figure), get_colours(len(profiles.names))
    means = profiles.params["dwell_means"]
    sizes = profiles.params.get("dwell_sizes", np.full(len(means), np.inf))
    length = int(min((means + 4 * np.sqrt(means * (1 + means / sizes))).max() + 2, _MAX_DURATION))
    probabilities = np.exp(DurationTables.from_params(means, sizes, length).log_pmf)
    for curve, colour in zip(probabilities, colours, strict=True):
        axes.plot(1 + np.arange(length + 1), curve, color=colour, marker="." * (length < 80))
    axes.set(xlabel="steps", ylabel="probability", ylim=(0, None))
    axes.locator_params(axis="x", integer=True)
    add_legend(figure, profiles.component_term, profiles.names, colours)


def _make_path_pictures(profiles: ComponentProfiles, rows: AssignedRows) -> list[Picture]:
    lengths = np.asarray(rows.lengths)
    categorical = [column for column in profiles.categorical if [*column.columns] == [column.name]]
    word_column = next((column for column in categorical if column.is_vocabulary), None)
    candidates: list[_ColumnProfile] = [
        *profiles.numeric,
        *(column for column in categorical if not column.is_vocabulary),
    ]
    series = select_informative_profiles(candidates, _MAX_SERIES)
    pictures = []
    if series or len(lengths) == 1:
        caption = "The band shows the most probable path of states."
        if len(rows.table) > _MAX_WINDOWS:
            caption += " Each stripe of the band shows the state frequencies in a window of steps."
        if len(lengths) > 1:
            caption += f" The {len(lengths):,} sequences are concatenated."
        draw = partial(_draw_timeline, profiles, rows, series)
        pictures.append(Picture("States over time", caption, 1.2 + 2.0 * len(series) ** 0.7, draw))
    if word_column is not None:
        caption = "The first values of the data, each above its most probable state."
        lines = _split_into_lines(lengths)
        draw = partial(_draw_text, profiles, rows, word_column, lines)
        height = 0.3 + 0.42 * len(lines)
        pictures.append(Picture("States of the first values", caption, height, draw))
    elif len(lengths) > 1:
        count = min(len(lengths), _MAX_SEQUENCES)
        caption = f"The most probable states of {count} of the {len(lengths):,} sequences."
        draw = partial(_draw_sequences, profiles, rows)
        pictures.append(Picture("States by sequence", caption, 1.4 + 0.14 * count, draw))
    return pictures


def _draw_timeline(
    profiles: ComponentProfiles,
    rows: AssignedRows,
    series: list[_ColumnProfile],
    figure: FigureBase,
) -> None:
    *series_axes, band_axes = make_axes(
        figure, len(series) + 1, sharex=True, height_ratios=[4] * len(series) + [1]
    )
    colours = get_colours(len(profiles.names))
    times, time_label = _get_time_axis(rows)
    offsets, frequencies = _compute_window_frequencies(rows.components, len(colours), _MAX_WINDOWS)
    for axes, column in zip(series_axes, series, strict=True):
        if isinstance(column, CategoricalProfile):
            _draw_symbols(axes, rows, column, times, colours)
        elif len(offsets) == len(times):
            values = rows.get_numbers(column.name)
            axes.plot(times, values, color=GREY, linewidth=0.6)
            area = np.clip(2500 / len(times), 4, 22)
            axes.scatter(times, values, area, colours[rows.components], linewidths=0, zorder=3)
        else:
            low, high = _compute_window_ranges(rows.get_numbers(column.name), offsets)
            window_colours = colours[frequencies.argmax(axis=0)]
            axes.vlines(times[offsets], low, high, window_colours, linewidth=0.7)
        axes.set_ylabel(format_column_label(column.name, 20))
    half_step = (times[-1] - times[0]) / max(len(times) - 1, 1) / 2 or 0.5
    edges = np.append(times[offsets] - half_step, times[-1] + half_step)
    heights = np.column_stack([frequencies, frequencies[:, -1]])
    band_axes.stackplot(edges, heights, colors=colours, step="post", linewidth=0, rasterized=True)
    band_axes.set(xlim=edges[[0, -1]], ylim=(0, 1), yticks=[], xlabel=time_label)
    band_axes.spines["left"].set_visible(False)
    if len(lengths := np.asarray(rows.lengths)) <= _MAX_DELIMITED_SEQUENCES:
        for axes in series_axes:
            for boundary in np.cumsum(lengths)[:-1]:
                axes.axvline(boundary - 0.5, color=GREY, linestyle=":")
    add_legend(figure, profiles.component_term, profiles.names, colours)


def _get_time_axis(rows: AssignedRows) -> tuple[Array, str]:
    """Return the x values and label: a frame's index if it is increasing, else step numbers."""
    if rows.table.is_frame and len(np.asarray(rows.lengths)) == 1 and len(rows.table) > 1:
        index = rows.table.values.index
        if isinstance(index, pd.PeriodIndex):
            index = index.to_timestamp()
        if isinstance(index, pd.DatetimeIndex):
            index = index.tz_localize(None).as_unit("us")
        if index.dtype.kind in "iufM" and index.is_monotonic_increasing and index.is_unique:
            default_label = "" if index.dtype.kind == "M" else "step"
            return index.to_numpy(), escape_mathtext(index.name or default_label)
    return np.arange(len(rows.table)), "step"


def _compute_window_frequencies(
    codes: Array, code_count: int, window_count: int
) -> tuple[Array, Array]:
    """Return the first step of each window, and the code frequencies (code_count, windows).

    The code -1 is a missing value, and is not counted.
    """
    window_count = min(window_count, len(codes))
    windows = np.arange(len(codes)) * window_count // len(codes)
    cells = (codes.astype(np.intp) + 1) * window_count + windows
    counts = np.bincount(cells, None, (code_count + 1) * window_count).reshape(-1, window_count)[1:]
    return np.searchsorted(windows, range(window_count)), counts / np.maximum(counts.sum(axis=0), 1)


def _compute_window_ranges(values: Array, offsets: Array) -> tuple[Array, Array]:
    """Return each window's minimum and maximum, extended to the value that precedes it."""
    preceding = values[np.maximum(offsets - 1, 0)]
    return (
        np.fmin(np.fmin.reduceat(values, offsets), preceding),
        np.fmax(np.fmax.reduceat(values, offsets), preceding),
    )


def _draw_symbols(
    axes: Axes, rows: AssignedRows, column: CategoricalProfile, times: Array, colours: Array
) -> None:
    """Draw each symbol or, for long data, the frequency of each symbol in each window."""
    codes = rows.get_codes(column)
    window_count = min(len(codes) // _MIN_SYMBOLS_PER_WINDOW, _MAX_SYMBOL_WINDOWS)
    if window_count < _MIN_SYMBOL_WINDOWS:
        observed = codes >= 0
        state_colours = colours[rows.components[observed]]
        axes.scatter(times[observed], codes[observed], 60, state_colours, marker="|")
        set_tick_labels(axes.yaxis, [escape_mathtext(level, 14) for level in column.levels])
        axes.set_ylim(-0.5, len(column.levels) - 0.5)
        return
    offsets, frequencies = _compute_window_frequencies(codes, len(column.levels), window_count)
    midpoints = times[(offsets + np.append(offsets[1:], len(codes))) // 2]
    level_colours = get_colours(max(len(colours), 2) + len(frequencies))[-len(frequencies) :]
    for frequency, colour in zip(frequencies, level_colours, strict=True):
        axes.plot(midpoints, frequency, color=colour, linewidth=1.2)
    add_legend(axes, "frequency of", column.levels, level_colours)


def _draw_sequences(profiles: ComponentProfiles, rows: AssignedRows, figure: FigureBase) -> None:
    (axes,), colours = make_axes(figure), get_colours(len(profiles.names))
    all_lengths = np.asarray(rows.lengths)
    indices = np.unique(np.linspace(0, len(all_lengths) - 1, _MAX_SEQUENCES).round().astype(int))
    offsets = (np.cumsum(all_lengths) - all_lengths)[indices, None]
    lengths = all_lengths[indices, None]
    steps = np.linspace(0, lengths.max(), min(lengths.max(), _MAX_WINDOWS), False, dtype=np.intp)
    image = colours[rows.components[offsets + np.minimum(steps, lengths - 1)]]
    image[steps >= lengths] = 1.0
    extent = (-0.5, lengths.max() - 0.5, len(indices) - 0.5, -0.5)
    axes.imshow(image, aspect="auto", interpolation="none", extent=extent)
    axes.hlines(np.arange(len(indices)) + 0.5, *extent[:2], "white", linewidth=1.5)
    names = rows.sequence_names or range(len(all_lengths))
    set_tick_labels(axes.yaxis, [escape_mathtext(names[index], 16) for index in indices])
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="step", ylabel="sequence")
    add_legend(figure, profiles.component_term, profiles.names, colours)


def _split_into_lines(lengths: Array) -> list[range]:
    """Split the first steps into lines of text. Each sequence begins a new line."""
    lines: list[range] = []
    for stop, length in zip(np.cumsum(lengths[:_MAX_TEXT_LINES]), lengths, strict=False):
        offsets = range(stop - length, stop, _WORDS_PER_LINE)[:_MAX_TEXT_LINES]
        lines += [range(offset, min(offset + _WORDS_PER_LINE, stop)) for offset in offsets]
    return lines[:_MAX_TEXT_LINES]


def _draw_text(
    profiles: ComponentProfiles,
    rows: AssignedRows,
    column: CategoricalProfile,
    lines: list[range],
    figure: FigureBase,
) -> None:
    (axes,), colours = make_axes(figure), get_colours(len(profiles.names))
    words = np.asarray(rows.table.select([column.name]).get_column(0))
    for y, line in enumerate(lines):
        for x, step in enumerate(line):
            state = rows.components[step]
            word, name = (
                escape_mathtext(words[step], 11),
                escape_mathtext(profiles.names[state], 12),
            )
            axes.barh(y, 0.97, 0.9, x - 0.485, color=colours[state], alpha=0.3, linewidth=0)
            axes.text(x, y, word, ha="center", va="bottom", fontsize=8.5)
            axes.text(x, y + 0.1, name, ha="center", va="top", fontsize=7, color="#57606a")
    axes.set(xlim=(-0.5, _WORDS_PER_LINE - 0.5), ylim=(len(lines) - 0.5, -0.5))
    axes.set_axis_off()
