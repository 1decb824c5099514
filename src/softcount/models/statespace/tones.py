"""Detection of pure tones, such as mains hum, whose stable poles are not modes.

Under random excitation, the amplitude and the phase of a mode fluctuate within each decay time. A
tone has a constant frequency or, if that drifts, at least a constant amplitude.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from softcount.core.types import Array
from softcount.models.statespace.data import SequenceData
from softcount.models.statespace.preprocessing import standardize_columns
from softcount.models.statespace.stabilisation import PoleEstimate

_MAX_TONE_DAMPING_RATIO = 0.01
_MIN_MODE_DAMPING_RATIO = 0.001
_OVERSAMPLING_FACTOR = 4
_MIN_DECAY_RATE_IN_BINS = 1.5
_BAND_HALF_WIDTH, _MAX_PEAK_OFFSET = 6, 2  # In decay rates, from the frequency of the pole.
# The relative fluctuation of a tone is 0. That of a mode tends to 1 over many decay times.
_MAX_FLUCTUATION, _MAX_FLUCTUATION_PER_DECAY_TIME = 0.45, 0.02


def find_tones(estimates: Sequence[PoleEstimate], data: SequenceData) -> list[bool]:
    """Return whether each estimate is a tone in the longest sequence of `data`."""
    rows, scales = standardize_columns(data.take_longest(1).rows), np.nanstd(data.rows, axis=0)
    length = fft.next_fast_len(len(rows), real=True)
    spectrum = fft.rfft(np.nan_to_num(rows), length, axis=0) / np.where(scales > 0, scales, 1.0)
    is_observed = np.pad(np.isnan(rows).mean(axis=1) <= 0.5, (0, length - len(rows)))
    return [_is_tone(estimate, spectrum, is_observed) for estimate in estimates]


def _is_tone(estimate: PoleEstimate, spectrum: Array, is_observed: Array) -> bool:
    pole = estimate.pole * len(is_observed) / (2 * np.pi)  # In bins of `spectrum`.
    if -pole.real > _MAX_TONE_DAMPING_RATIO * abs(pole):
        return False
    decay_rate = max(-pole.real, _MIN_MODE_DAMPING_RATIO * abs(pole))
    width = max(decay_rate, _MIN_DECAY_RATE_IN_BINS)
    first, last = (max(round(pole.imag + sign * _BAND_HALF_WIDTH * width), 0) for sign in (-1, 1))
    band = spectrum[first : last + 1] @ estimate.shape.conj()
    if abs(first + np.abs(band).argmax() - pole.imag) > _MAX_PEAK_OFFSET * width:
        return False  # The band is dominated by another pole.
    sample_count = _OVERSAMPLING_FACTOR * len(band)
    mask = is_observed[np.arange(sample_count) * len(is_observed) // sample_count]
    envelope = fft.ifft(band, sample_count) * mask
    powers = np.abs(envelope[mask]) ** 2
    if not powers.any():
        return False
    line_power = np.abs(fft.fft(envelope, _OVERSAMPLING_FACTOR * sample_count)).max() ** 2
    fluctuation = min(
        1 - line_power / (len(powers) * powers.sum()), powers.var() / powers.mean() ** 2
    )
    decay_time_count = 2 * np.pi * decay_rate
    limit = min(_MAX_FLUCTUATION_PER_DECAY_TIME * decay_time_count, _MAX_FLUCTUATION)
    return bool(fluctuation < limit)
