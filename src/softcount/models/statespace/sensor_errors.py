"""Repair of the samples at which a sensor was stuck or clipped, before modes are identified.

A channel that is stuck for part of the record splits each mode in two, so that part is an outage.
Clipping adds harmonics and intermodulation products, whose poles are as stable as those of modes,
and it biases the mode shapes. Clipped samples are restored by Janssen's method, which estimates
them and an autoregression in turn.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, signal, special

from softcount.core.types import Array
from softcount.models.statespace.data import SequenceData

_MIN_STUCK_LENGTH = 200
_MIN_CLIPPED_COUNT = 5
_MIN_LEVEL_COUNT = 10
_MIN_PEAK_RATIO = 3  # Of the count at a limit, to that at the adjacent value.
_MAX_ORDER, _MIN_ROWS_PER_COEFFICIENT = 48, 20
_ITERATION_COUNT = 8
_RIDGE = 1e-8


class RepairedData(NamedTuple):
    """Data, and the fractions (D,) of each channel that were stuck and that were clipped."""

    data: SequenceData
    stuck_fractions: Array
    clipped_fractions: Array


def repair_channels(data: SequenceData) -> RepairedData:
    """Mark the stuck samples of `data` as missing, and estimate the clipped ones."""
    rows, fractions = data.rows.copy(), np.zeros((2, data.rows.shape[1]))
    order = min(_MAX_ORDER, len(rows) // _MIN_ROWS_PER_COEFFICIENT)
    for index, channel in enumerate(rows.T):
        is_stuck = _find_stuck_samples(channel)
        channel[is_stuck] = np.nan
        fractions[0, index] = is_stuck.mean()
        if order and (signs := _find_clipped_samples(channel)).any():
            channel[:] = _restore_channel(channel, signs, order)
            fractions[1, index] = np.mean(signs != 0)
    return RepairedData(replace(data, rows=rows), *fractions)


def _find_stuck_samples(channel: Array) -> Array:
    """Mark the long constant runs, if the channel otherwise changes at most steps."""
    starts = np.flatnonzero(np.diff(channel, prepend=np.nan) != 0)
    lengths = np.diff(starts, append=len(channel))
    is_long = lengths >= _MIN_STUCK_LENGTH
    other_lengths = lengths[~is_long & ~np.isnan(channel[starts])]
    is_responsive = len(other_lengths) > max(other_lengths.sum() / 2, _MIN_STUCK_LENGTH)
    return np.repeat(is_long & is_responsive, lengths)


def _find_clipped_samples(channel: Array) -> Array:
    """Return 1 at a maximum, and -1 at a minimum, that is far more frequent than the next value."""
    levels, counts = np.unique(channel[~np.isnan(channel)], return_counts=True)
    signs = np.zeros(len(channel), dtype=np.int8)
    if len(levels) >= _MIN_LEVEL_COUNT:
        for sign, limit, adjacent in ((-1, 0, 1), (1, -1, -2)):
            if counts[limit] >= max(_MIN_CLIPPED_COUNT, _MIN_PEAK_RATIO * counts[adjacent]):
                signs[channel == levels[limit]] = sign
    # A channel that is mostly at a limit is a bounded quantity, such as rainfall.
    return signs * (np.count_nonzero(signs) < counts.sum() / 2)


def _restore_channel(channel: Array, signs: Array, order: int) -> Array:
    mean, is_missing = np.nanmean(channel), np.isnan(channel)
    clipped, indices = np.flatnonzero(signs), np.flatnonzero(signs | is_missing)
    values = np.nan_to_num(channel - mean)
    limits, signs = values[clipped], signs[clipped]
    for _ in range(_ITERATION_COUNT):
        offset, precisions = values.mean(), _estimate_precisions(values - values.mean(), order)
        kernel = np.concatenate([precisions[:0:-1], precisions])
        gradient = signal.oaconvolve(values - offset, kernel, "same")[indices]
        values[indices] -= linalg.solveh_banded(
            _make_banded_matrix(precisions, indices), gradient, lower=True
        )
        # The mean of a normal distribution that is truncated at the limit.
        scale = precisions[0] ** -0.5
        z = signs * (limits - values[clipped]) / scale
        values[clipped] += signs * scale * np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
    return np.where(is_missing, np.nan, values + mean)


def _estimate_precisions(values: Array, order: int) -> Array:
    """Return the diagonals of the inverse covariance matrix, from a Yule-Walker autoregression."""
    covariances = np.correlate(np.pad(values, (0, order)), values) / len(values)
    covariances[0] *= 1 + _RIDGE
    whitener = np.append(1, -linalg.solve_toeplitz(covariances[:-1], covariances[1:]))
    return np.correlate(np.pad(whitener, (0, order)), whitener) / (whitener @ covariances)


def _make_banded_matrix(diagonals: Array, indices: Array) -> Array:
    """Return the rows and columns `indices` of a banded Toeplitz matrix, in lower banded form."""
    bands, padded = (
        np.zeros((min(len(diagonals), len(indices)), len(indices))),
        np.append(diagonals, 0),
    )
    for lag, band in enumerate(bands):
        count = len(indices) - lag
        band[:count] = padded.take(indices[lag:] - indices[:count], mode="clip")
    return bands
