"""Stable modes over the whole spectrum, from stabilisation diagrams at several sampling rates.

A Hankel matrix of bounded size cannot separate modes whose periods exceed its horizon. The data are
therefore decimated repeatedly, and each rate supplies the modes of one band of frequencies.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.models.statespace.data import SequenceData
from softcount.models.statespace.hankel import HankelMatrices, choose_modal_horizon
from softcount.models.statespace.preprocessing import (
    DECIMATION_FACTOR,
    PASSBAND_EDGE,
    decimate_sequences,
)
from softcount.models.statespace.stabilisation import (
    PoleEstimate,
    Realization,
    StabilisationDiagram,
)
from softcount.models.statespace.tones import find_tones

_MIN_HORIZON_GAIN = 2  # Decimation must multiply the duration of the horizon by this.
_MAX_PERIODS_IN_HORIZON = 2  # A mode with more is resolved without decimation.


@dataclass(frozen=True, eq=False)
class StableModes:
    """The modes of some data, and the P poles of its stabilisation diagram.

    Attributes
    ----------
    estimates : list of PoleEstimate
        By ascending frequency. Shapes are in the units of the channels, and `member_indices` index
        `poles`.
    poles : complex ndarray of shape (P,)
    orders : ndarray of int, shape (P,)
    tones : list of complex
        The stable poles that `remove_tones` found not to be modes.
    """

    estimates: list[PoleEstimate]
    poles: Array
    orders: Array
    tones: list[complex] = field(default_factory=list)

    @classmethod
    def from_horizon(cls, data: SequenceData, horizon: int, orders: Sequence[int] | None) -> Self:
        """Identify the modes at the sampling rate of `data` only."""
        hankel = HankelMatrices.from_data(data, horizon)
        realization = Realization.from_hankel(hankel, max(orders) if orders else None)
        diagram = StabilisationDiagram(realization, orders)
        basis = hankel.channel_basis.T * np.nanstd(data.rows, axis=0)
        estimates = [
            replace(mode, shape=mode.shape @ basis, shape_deviations=mode.shape_deviations @ basis)
            for mode in diagram.find_modes()
        ]
        return cls(estimates, diagram.poles, diagram.orders)

    @classmethod
    def from_data(cls, data: SequenceData, orders: Sequence[int] | None = None) -> Self | None:
        """Identify the modes in every band. Return None if `data` are too short."""
        max_order = max(orders) if orders else None
        if (horizon := choose_modal_horizon(data, max_order)) is None:
            return None
        modes, decimated = cls.from_horizon(data, horizon, orders), decimate_sequences(data)
        slow_horizon = decimated and choose_modal_horizon(decimated, max_order)
        if decimated and DECIMATION_FACTOR * (slow_horizon or 0) >= _MIN_HORIZON_GAIN * horizon:
            with suppress(DataError):  # Outages, or too few states for `orders`.
                if slow_modes := cls.from_data(decimated, orders):
                    max_edge = min(PASSBAND_EDGE, 2 * np.pi * _MAX_PERIODS_IN_HORIZON / horizon)
                    return modes.replace_low_band(slow_modes, max_edge)
        return modes

    def remove_tones(self, data: SequenceData) -> Self:
        """Move the estimates that are pure tones in `data` to `tones`, unless all of them are."""
        pairs = list(zip(self.estimates, find_tones(self.estimates, data), strict=True))
        if all(is_tone for _, is_tone in pairs):  # They are then the signal, not interference.
            return self
        return replace(
            self,
            estimates=[mode for mode, is_tone in pairs if not is_tone],
            tones=[mode.pole for mode, is_tone in pairs if is_tone],
        )

    def replace_low_band(self, slow_modes: Self, max_edge: float) -> Self:
        """Take the poles below an edge from `slow_modes`, which are those of the decimated data."""
        slow_estimates = [
            replace(
                mode,
                pole=mode.pole / DECIMATION_FACTOR,
                pole_deviations=mode.pole_deviations / DECIMATION_FACTOR,
            )
            for mode in slow_modes.estimates
        ]
        # The edge is in the widest gap between modes, so that none is duplicated or lost.
        frequencies = np.abs([mode.pole for mode in (*slow_estimates, *self.estimates)])
        points = np.sort(np.append(frequencies, [0, np.inf]).clip(0.7 * max_edge, max_edge))
        edge = points[np.diff(points).argmax() :][:2].mean()
        poles = np.concatenate([slow_modes.poles / DECIMATION_FACTOR, self.poles])
        is_slow = np.arange(len(poles)) < len(slow_modes.poles)
        is_retained = is_slow == (np.abs(poles) < edge)
        estimates = [mode for mode in slow_estimates if abs(mode.pole) < edge] + [
            replace(mode, member_indices=mode.member_indices + len(slow_modes.poles))
            for mode in self.estimates
            if abs(mode.pole) >= edge
        ]
        for mode in estimates:
            is_retained[mode.member_indices] = True
        indices = np.cumsum(is_retained) - 1
        return type(self)(
            [replace(mode, member_indices=indices[mode.member_indices]) for mode in estimates],
            poles[is_retained],
            np.concatenate([slow_modes.orders, self.orders])[is_retained],
        )
