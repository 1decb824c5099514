"""Preparation of sequences for subspace identification: scales, outages, bursts and decimation."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import binary_opening

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.models.statespace.data import SequenceData

DECIMATION_FACTOR = 4
PASSBAND_EDGE = 0.5
"""In radians per step. Below it, `decimate_sequences` attenuates aliases by 100 dB."""

_FILTER_LENGTH, _KAISER_BETA = 73, 10.0
_MIN_OUTAGE_LENGTH = 5
_MIN_COMPLETE_WINDOW_FRACTION = 0.5
_CHUNK_LENGTH_IN_HORIZONS = 8
_MIN_CHUNK_LENGTH = 200
_BURST_VARIANCE_RATIO = 4.0  # Weights are its powers, so stationary data have constant weights.


def standardize_columns(rows: Array) -> Array:
    """Scale each column to mean 0 and variance 1; a constant one becomes 0."""
    is_observed = ~np.isnan(rows)
    counts = np.maximum(is_observed.sum(axis=0), 1)
    shifted = rows - np.nan_to_num(rows[is_observed.argmax(axis=0), np.arange(rows.shape[1])])
    centred = shifted - np.nansum(shifted, axis=0) / counts
    deviations = np.sqrt(np.nansum(centred**2, axis=0) / counts)
    return centred / np.where(deviations > 0, deviations, 1.0)


def split_at_outages(rows: Array, data: SequenceData, width: int) -> tuple[list[Array], Array]:
    """Return the runs of `rows` between outages that have a window, and their weights.

    Covariances of different channels over different periods would disagree, and split each mode in
    two. Scattered missing cells end a run too, unless that would discard most of the windows.
    """
    is_missing, sequence_ids = np.isnan(rows), np.repeat(np.arange(len(data.lengths)), data.lengths)
    min_window_count = _MIN_COMPLETE_WINDOW_FRACTION * (data.lengths - width + 1).clip(0).sum()
    for outage_length in (1, _MIN_OUTAGE_LENGTH):
        is_outage = _find_outages(is_missing, outage_length)
        labels = np.where(is_outage, -1, sequence_ids)
        starts = np.flatnonzero(np.diff(labels, prepend=-2))
        lengths = np.diff(starts, append=len(rows))
        window_counts = (lengths - width + 1).clip(0) * (labels[starts] >= 0)
        if window_counts.sum() >= min_window_count:
            break
    if window_counts.sum() < width * rows.shape[1]:
        raise DataError(
            f"too few runs of {width} steps have every channel; omit the channels with long "
            "outages, or reduce ",
            Option("horizon"),
        )
    starts, lengths = starts[window_counts > 0], lengths[window_counts > 0]
    runs = [rows[start : start + length] for start, length in zip(starts, lengths, strict=True)]
    return runs, data.weights[sequence_ids[starts]]


def downweight_bursts(
    runs: list[Array], weights: Array, autoregression: Array
) -> tuple[list[Array], Array, float] | None:
    """Weight periods of strong excitation by their inverse innovation variance.

    Otherwise a few gusts or vehicles would dominate the covariances, and their noise would pass for
    modes.

    Parameters
    ----------
    runs, weights
        From `split_at_outages`.
    autoregression : ndarray of shape (H, D, n_columns)

    Returns
    -------
    runs : list of ndarray
        The same windows, split where the weight changes.
    weights : ndarray
    efficiency : float
        The effective fraction of the windows. The whole result is None if there are no bursts.
    """
    horizon = len(autoregression)
    length = max(_CHUNK_LENGTH_IN_HORIZONS * horizon, _MIN_CHUNK_LENGTH)
    run_variances = [_compute_innovation_variances(run, autoregression, length) for run in runs]
    variances = np.concatenate(run_variances)
    ratios = (variances / np.median(variances, axis=0).clip(1e-12)).mean(axis=1)
    exponents = np.floor(np.log(ratios.clip(1)) / np.log(_BURST_VARIANCE_RATIO))
    if not exponents.any():
        return None
    factors, subruns, subrun_weights = _BURST_VARIANCE_RATIO**-exponents, [], []
    run_factors = np.split(factors, np.cumsum([len(values) for values in run_variances])[:-1])
    for run, weight, values in zip(runs, weights, run_factors, strict=True):
        starts = np.flatnonzero(np.diff(values, prepend=0))
        stops = [*(starts[1:] * length + 2 * horizon), len(run)]
        subruns += [run[start:stop] for start, stop in zip(starts * length, stops, strict=True)]
        subrun_weights.append(weight * values[starts])
    ratios *= factors
    return subruns, np.concatenate(subrun_weights), float(ratios.mean() ** 2 / np.mean(ratios**2))


def decimate_sequences(data: SequenceData) -> SequenceData | None:
    """Low-pass filter and downsample `data`. Return None if no sequence spans the filter."""
    if not (is_long := data.lengths >= _FILTER_LENGTH).any():
        return None
    offsets = np.arange(_FILTER_LENGTH) - _FILTER_LENGTH // 2
    taps = np.sinc(offsets / DECIMATION_FACTOR) * np.kaiser(_FILTER_LENGTH, _KAISER_BETA)
    taps /= taps.sum()
    lengths = (data.lengths[is_long] - _FILTER_LENGTH) // DECIMATION_FACTOR + 1
    first_rows = (np.cumsum(data.lengths) - data.lengths)[is_long]

    def apply_filter(rows: Array) -> Array:
        windows = sliding_window_view(np.asfortranarray(rows), _FILTER_LENGTH, axis=0)
        parts = zip(first_rows, lengths, strict=True)
        return np.concatenate(
            [windows[start::DECIMATION_FACTOR][:length] @ taps for start, length in parts]
        )

    # Replacing a scattered missing cell by the mean only adds white noise.
    rows, is_missing = data.rows - np.nanmean(data.rows, axis=0), np.isnan(data.rows)
    is_outage = _find_outages(is_missing, _MIN_OUTAGE_LENGTH)
    if is_missing.any() and not is_outage.all():
        rows = np.nan_to_num(rows) / (1 - is_missing[~is_outage].mean(axis=0)).clip(0.01)
    rows[is_outage] = np.nan
    rows, input_rows = apply_filter(rows), apply_filter(data.input_rows)
    return SequenceData(rows, lengths, data.weights[is_long], input_rows)


def _find_outages(is_missing: Array, min_length: int) -> Array:
    """Return whether each row is in a run of `min_length` missing cells of some column."""
    if not is_missing.any():
        return np.zeros(len(is_missing), dtype=bool)
    return np.asarray(binary_opening(is_missing, np.ones((min_length, 1))).any(axis=1))


def _compute_innovation_variances(run: Array, autoregression: Array, chunk_length: int) -> Array:
    """Return the mean squared prediction error (n_chunks, D) of each chunk of windows."""
    (horizon, n_channels, _), run = autoregression.shape, np.nan_to_num(run)
    errors = run[horizon:, :n_channels].copy()
    for lag, coefficients in enumerate(autoregression):
        errors -= run[lag : lag - horizon] @ coefficients.T
    sums = np.cumsum(np.vstack([np.zeros(n_channels), errors**2]), axis=0)
    # A window has `horizon + 1` future steps. The last chunk also takes the remainder.
    starts = chunk_length * np.arange(max((len(errors) - horizon) // chunk_length, 1))
    stops = np.append(starts[1:] + horizon, len(errors))
    return np.asarray((sums[stops] - sums[starts]) / (stops - starts)[:, None])
