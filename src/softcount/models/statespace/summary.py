"""Summary tables of a state-space model."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from softcount.core.types import Params
from softcount.models.statespace.mode_check import CheckedModes
from softcount.models.statespace.modes import ModalParameters
from softcount.models.summary import Section

MAGNITUDES_CAPTION = (
    "The amplitude of each channel divided by its standard deviation, relative to the largest."
)
PHASES_CAPTION = "In degrees, relative to the channel of magnitude 1."


def make_sections(params: Params, checked: CheckedModes, frequency_unit: str) -> list[Section]:
    """Return the sections that have rows: the modes, their shapes and the channels."""
    modes, sections = checked.confirmed, []
    if len(modes.frequencies):
        caption = (
            f"Frequencies are in {frequency_unit}. The share is a fraction of the summed channel "
            "variances."
        )
        sections += [_make_section("modes", modes.table, caption), *make_shape_sections(modes)]
    if len(checked.missed):
        caption = (
            f"These modes, in {frequency_unit}, are stable in the data but the model does not "
            "reproduce them. Add states, or use identify_modes (softcount modes)."
        )
        sections.append(_make_section("missed_modes", checked.missed, caption))
    if len(checked.unconfirmed.frequencies):
        caption = "These poles shape the model's spectrum, but are not modes of the data."
        table = checked.unconfirmed.table.rename_axis("pole")
        sections.append(_make_section("other_poles", table, caption))
    channel_index = pd.Index(modes.channels, name="channel")
    noise_sd = np.sqrt(np.diag(params["measurement_noise"]))
    table = pd.DataFrame({"mean": params["means"], "noise_sd": noise_sd}, channel_index)
    caption = "The mean of each channel, and the standard deviation of its measurement noise."
    return [*sections, _make_section("channels", table, caption)]


def make_shape_sections(modes: ModalParameters) -> list[Section]:
    """Return the magnitudes and phases, and the undisplayed in-phase parts in physical units."""
    in_phase = pd.DataFrame(modes.shapes.real, modes.mode_index, modes.channels)
    magnitudes, phases = modes.shape_magnitudes, modes.shape_phases
    return [
        Section("shapes", "Mode shapes", in_phase, preview_table=pd.DataFrame()),
        Section("shape_magnitudes", "Shape magnitudes", magnitudes, MAGNITUDES_CAPTION, decimals=3),
        Section("shape_phases", "Shape phases", phases, PHASES_CAPTION, decimals=0),
    ]


def make_gain_section(params: Params, channels: list[Hashable], names: list[Hashable]) -> Section:
    """Return the steady-state response of each channel to each measured input."""
    resolvent = np.linalg.pinv(np.eye(len(params["transitions"])) - params["transitions"])
    gains = params["loadings"] @ resolvent @ params["input_gains"] + params["feedthrough"]
    table = pd.DataFrame(gains, pd.Index(channels, name="channel"), names)
    return Section("static_gains", "Static gains", table, "The response to a constant unit input.")


def _make_section(name: str, table: pd.DataFrame, caption: str) -> Section:
    """Return a section whose columns are different quantities, and so have their own decimals."""
    title = name.replace("_", " ").capitalize()
    return Section(name, title, table, caption, decimals=[None] * table.shape[1])
