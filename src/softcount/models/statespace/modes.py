"""Modal analysis and power spectrum of a state-space model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import fft

from softcount.core.types import Array, Params

MAX_DAMPING_RATIO = 0.2
"""A pole with more damping describes the background spectrum, not a resonance."""

_WELCH_SEGMENT_LENGTH = 2048
_MIN_PERIODS_IN_SEGMENT = 16


@dataclass(frozen=True, eq=False)
class ModalParameters:
    """M vibration modes of D channels, by ascending frequency.

    Attributes
    ----------
    frequencies : ndarray of shape (M,)
        Undamped natural frequencies, in the unit of `sampling_rate`.
    damping_ratios : ndarray of shape (M,)
        Fractions of critical damping.
    shapes : complex ndarray of shape (M, D)
        The amplitude and phase of each channel, relative to the channel of largest amplitude.
    scaled_shapes : complex ndarray of shape (M, D)
        The same after dividing each channel by its standard deviation, so independent of units.
    channels : list
        The D channel names.
    """

    frequencies: Array
    damping_ratios: Array
    shapes: Array = field(repr=False)
    scaled_shapes: Array = field(repr=False)
    channels: list[Hashable] = field(repr=False)

    @property
    def mode_index(self) -> pd.Index:
        """The numbers of the modes, from 1."""
        return pd.RangeIndex(1, len(self.frequencies) + 1, name="mode")

    @property
    def shape_magnitudes(self) -> pd.DataFrame:
        """The magnitudes of `scaled_shapes`, by mode and channel."""
        return pd.DataFrame(np.abs(self.scaled_shapes), self.mode_index, self.channels)

    @property
    def shape_phases(self) -> pd.DataFrame:
        """The phases of `scaled_shapes` in degrees, by mode and channel."""
        return pd.DataFrame(np.angle(self.scaled_shapes, deg=True), self.mode_index, self.channels)


@dataclass(frozen=True, eq=False)
class Modes(ModalParameters):
    """The modes of a state-space model, each from a complex-conjugate pair of poles.

    Attributes
    ----------
    frequencies, damping_ratios, shapes, scaled_shapes, channels
        As for `ModalParameters`.
    shares : ndarray of shape (M,)
        The variance of each mode in isolation, as a fraction of the summed channel variances.
        NaN for an unstable mode.
    """

    shares: Array

    @classmethod
    def from_params(
        cls, params: Params, sampling_rate: float, channels: Sequence[Hashable]
    ) -> Self:
        """Compute the modes from the eigendecomposition of the transition matrix.

        Parameters
        ----------
        params : dict of str to ndarray
        sampling_rate : float
            Steps per unit of time.
        channels : sequence of length D
            The channel names.

        Returns
        -------
        Modes
        """
        poles, eigenvectors = np.linalg.eig(params["transitions"])
        poles = poles.astype(complex)
        shapes = (params["loadings"] @ eigenvectors).T.astype(complex)
        variance_fractions, scales = _decompose_variance(params, poles, eigenvectors, shapes)

        indices = np.flatnonzero(poles.imag > 0)
        indices = indices[np.argsort(np.abs(np.log(poles[indices])))]
        continuous_poles, shapes = np.log(poles[indices]), shapes[indices]
        return cls(
            frequencies=compute_frequencies(continuous_poles, sampling_rate),
            damping_ratios=compute_damping_ratios(continuous_poles),
            shapes=normalize_shapes(shapes),
            scaled_shapes=normalize_shapes(shapes / scales),
            shares=variance_fractions[indices],
            channels=list(channels),
        )

    @property
    def table(self) -> pd.DataFrame:
        """One row for each mode, numbered from 1: `frequency`, `damping_ratio` and `share`."""
        columns = {
            "frequency": self.frequencies,
            "damping_ratio": self.damping_ratios,
            "share": self.shares,
        }
        return pd.DataFrame(columns, self.mode_index)

    def select(self, indices: Array) -> Self:
        """Return the modes at `indices`."""
        arrays = {name: value for name, value in vars(self).items() if name != "channels"}
        return replace(self, **{name: value[indices] for name, value in arrays.items()})


def compute_poles(transitions: Array) -> Array:
    """Return the logarithm of one eigenvalue of each complex pair, by ascending magnitude."""
    eigenvalues = np.linalg.eigvals(transitions).astype(complex)
    poles = np.log(eigenvalues[eigenvalues.imag > 0])
    return poles[np.argsort(np.abs(poles))]


def compute_frequencies(poles: Array, sampling_rate: float) -> Array:
    """Return the undamped natural frequency of each of the `poles` from `compute_poles`."""
    return np.abs(poles) * sampling_rate / (2 * np.pi)


def compute_damping_ratios(poles: Array) -> Array:
    """Return the fraction of critical damping of each of the `poles` from `compute_poles`."""
    return -poles.real / np.abs(poles)


def normalize_shapes(shapes: Array) -> Array:
    """Divide each row of `shapes` by its entry of largest magnitude."""
    references = np.take_along_axis(shapes, np.abs(shapes).argmax(axis=1)[:, None], axis=1)
    return shapes / np.where(references, references, 1.0)


def _decompose_variance(
    params: Params, poles: Array, eigenvectors: Array, shapes: Array
) -> tuple[Array, Array]:
    """Return the variance fraction (K,) of each pole pair, and each channel's deviation (D,).

    An unstable pole has the fraction NaN, and does not contribute to the deviations.
    """
    is_stable = np.abs(poles) < 1
    stable_block, to_modal = np.ix_(is_stable, is_stable), np.linalg.pinv(eigenvectors)
    # In modal coordinates, the Lyapunov equation of the stationary covariance is elementwise.
    modal_noise = (to_modal @ params["process_noise"] @ to_modal.conj().T)[stable_block]
    modal_covariance = modal_noise / (1 - np.outer(poles, poles.conj())[stable_block])
    shapes = shapes[is_stable]
    variances = np.abs((shapes * (modal_covariance @ shapes.conj())).sum(axis=0).real)
    variances += np.diag(params["measurement_noise"])
    modal_variances = 2 * np.diag(modal_covariance).real * np.square(np.abs(shapes)).sum(axis=1)
    fractions = np.full(len(poles), np.nan)
    fractions[is_stable] = modal_variances / variances.sum()
    return fractions, np.sqrt(variances)


def estimate_spectrum(rows: Array, sampling_rate: float, frequencies: Array) -> pd.Series:
    """Return Welch's one-sided power density by frequency, averaged over the columns of `rows`.

    The segments are long enough to resolve `frequencies`. Importing `scipy.signal` for this would
    take longer than identifying the modes.
    """
    min_length = _MIN_PERIODS_IN_SEGMENT * sampling_rate / frequencies.min(initial=sampling_rate)
    length = fft.next_fast_len(max(_WELCH_SEGMENT_LENGTH, int(min(min_length, len(rows)))))
    length = max(min(length, len(rows) // 4), 2)
    window, power = np.hanning(length + 1)[:-1], np.zeros(length // 2 + 1)
    starts = range(0, len(rows) - length + 1, length // 2)
    for start in starts:
        segment = rows[start : start + length].T
        centred = segment - segment.mean(axis=1, keepdims=True)
        power += np.square(np.abs(fft.rfft(centred * window))).mean(axis=0)
    power *= 2 / (max(len(starts), 1) * sampling_rate * (window @ window))
    return pd.Series(power, fft.rfftfreq(length, 1 / sampling_rate)).iloc[1:-1]


def compute_spectrum(params: Params, frequencies: Array, sampling_rate: float) -> Array:
    """Compute the one-sided power spectral density of each channel.

    Parameters
    ----------
    params : dict of str to ndarray
    frequencies : ndarray of shape (F,)
        In the unit of `sampling_rate`.
    sampling_rate : float

    Returns
    -------
    ndarray of shape (F, D)
    """
    transitions = params["transitions"]
    z = np.exp(2j * np.pi * frequencies / sampling_rate)[:, None, None]
    transfer = params["loadings"] @ np.linalg.pinv(z * np.eye(len(transitions)) - transitions)
    power = ((transfer @ params["process_noise"]) * transfer.conj()).sum(axis=-1).real
    return 2 * (power + np.diag(params["measurement_noise"])) / sampling_rate
