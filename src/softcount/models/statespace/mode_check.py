"""Comparison of a fitted model's poles with the modes that are stable in its training data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from softcount.core.errors import DataError
from softcount.core.types import Array, Params
from softcount.core.validation import to_float_array
from softcount.models.statespace.bands import StableModes
from softcount.models.statespace.data import SequenceData
from softcount.models.statespace.modes import (
    Modes,
    compute_damping_ratios,
    compute_frequencies,
    compute_poles,
)
from softcount.models.statespace.sensor_errors import repair_channels

_MAX_CHECKED_SEQUENCE_COUNT = 300
# A pole reproduces a mode within this many standard errors, or within this fraction of its
# frequency, limited to this range of fractions of its decay rate.
_MAX_Z_SCORE = 4
_FREQUENCY_TOLERANCE = 0.012
_DECAY_RATE_TOLERANCES = np.array([0.35, 0.75])
# A pole that is this many tolerances from a mode may still be approaching it.
_APPROACH_DISTANCE = 10
_MAX_MEDIAN_STEP, _MAX_STEP = 0.05, 0.2  # In tolerances.
# The limit on the gain for each step of data grows with the cubed number of modes, so that a
# small model, whose iterations are cheap, nearly reaches its maximum likelihood.
_SINGLE_MODE_MAX_GAIN = 2e-5
_MIN_VARIANCE_FRACTION = 0.05


@dataclass(frozen=True, eq=False)
class ReferenceModes:
    """The R stable modes of some data.

    Attributes
    ----------
    poles : complex ndarray of shape (R,)
        As from `compute_poles`.
    tolerances : ndarray of shape (R,)
        The distance within which another estimate agrees.
    """

    poles: Array
    tolerances: Array

    @classmethod
    def from_data(cls, data: SequenceData) -> Self | None:
        """Identify the modes of the longest sequences. Return None if they are too short."""
        data = repair_channels(data.take_longest(_MAX_CHECKED_SEQUENCE_COUNT)).data
        try:
            stable_modes = StableModes.from_data(data)
        except DataError:  # The channels have too little in common, which EM does not require.
            return None
        if stable_modes is None:
            return None
        modes = stable_modes.remove_tones(data).estimates
        poles = np.array([mode.pole for mode in modes], dtype=complex)
        errors = np.array([np.linalg.norm(mode.pole_deviations) for mode in modes])
        limits = np.outer(_DECAY_RATE_TOLERANCES, np.abs(poles.real))
        tolerances = np.clip(_FREQUENCY_TOLERANCE * np.abs(poles), *limits)
        tolerances = np.maximum(tolerances, _MAX_Z_SCORE * errors)
        # No record resolves a decay that is much longer than itself.
        return cls(poles, np.maximum(tolerances, 2 / len(data.rows)))

    @classmethod
    def from_state(cls, state: object) -> Self:
        """Restore the result of `to_state`."""
        values = to_float_array("reference_modes", state)
        if values.ndim != 2 or len(values) != 3 or not (values[2] > 0).all():
            raise DataError("reference_modes must be real parts, imaginary parts and tolerances")
        return cls(values[0] + 1j * values[1], values[2])

    def to_state(self) -> Array:
        """Return the real parts, imaginary parts and tolerances, as an array (3, R)."""
        return np.stack([self.poles.real, self.poles.imag, self.tolerances])

    def match_poles(self, poles: Array, max_distance: float = 1.0) -> tuple[Array, Array]:
        """Pair modes with `poles` within `max_distance` tolerances; return the indices of both."""
        distances = np.abs(self.poles[:, None] - poles) / self.tolerances[:, None]
        mode_indices, pole_indices = linear_sum_assignment(np.fmin(distances, 2 * max_distance))
        is_close = distances[mode_indices, pole_indices] <= max_distance
        return mode_indices[is_close], pole_indices[is_close]


@dataclass(frozen=True, eq=False)
class CheckedModes:
    """The poles of a model, divided by whether they are modes of its training data.

    Attributes
    ----------
    confirmed, unconfirmed : Modes
    missed : DataFrame
        The `frequency` and `damping_ratio` of each mode of the data that the model lacks.
    """

    confirmed: Modes
    unconfirmed: Modes
    missed: pd.DataFrame

    @classmethod
    def from_modes(
        cls, modes: Modes, poles: Array, reference: ReferenceModes | None, sampling_rate: float
    ) -> Self:
        """Compare `modes`, which have the given `poles`, with `reference`, if there is one."""
        is_confirmed, missed_poles = np.ones(len(poles), dtype=bool), poles[:0]
        if reference is not None and len(reference.poles):
            mode_indices, pole_indices = reference.match_poles(poles)
            is_confirmed = np.isin(np.arange(len(poles)), pole_indices)
            missed_poles = np.delete(reference.poles, mode_indices)
        elif reference is not None:  # No resonance: any real oscillation is heavily damped.
            is_confirmed = ~(modes.shares < _MIN_VARIANCE_FRACTION)
        missed = {
            "frequency": compute_frequencies(missed_poles, sampling_rate),
            "damping_ratio": compute_damping_ratios(missed_poles),
        }
        index = pd.RangeIndex(1, len(missed_poles) + 1)
        return cls(
            modes.select(is_confirmed), modes.select(~is_confirmed), pd.DataFrame(missed, index)
        )


class ModeCheck:
    """Identifies the modes of `data` when a fit first needs them."""

    def __init__(self, data: SequenceData) -> None:
        self._data = data

    @cached_property
    def reference(self) -> ReferenceModes | None:
        """The modes of the data."""
        return ReferenceModes.from_data(self._data)

    def have_modes_converged(self, current: Params, candidate: Params, gain: float) -> bool:
        """Return whether a step with this `gain` leaves the poles near the modes unchanged."""
        poles, next_poles = (
            compute_poles(params["transitions"]) for params in (current, candidate)
        )
        unit_gain = _SINGLE_MODE_MAX_GAIN * self._data.n_steps
        if gain >= unit_gain * min(len(poles), len(next_poles)) ** 3 or not len(next_poles):
            return False
        if (reference := self.reference) is None:
            return False
        mode_indices, pole_indices = reference.match_poles(poles, _APPROACH_DISTANCE)
        if not len(mode_indices) or gain >= unit_gain * len(mode_indices) ** 3:
            return False
        distances = np.abs(poles[pole_indices] - reference.poles[mode_indices])
        # With a pole near every mode, the fit can reproduce them all. Poles can pause, or drift
        # away, while the noise covariances are far from converged.
        is_approaching = (
            len(distances) == len(reference.poles) and (distances > reference.tolerances).any()
        )
        if is_approaching and gain >= unit_gain * len(mode_indices) ** 2:
            return False
        steps = np.abs(poles[pole_indices, None] - next_poles).min(axis=1)
        steps /= np.maximum(reference.tolerances[mode_indices], distances)
        return bool(np.median(steps) < _MAX_MEDIAN_STEP and steps.max() < _MAX_STEP)
