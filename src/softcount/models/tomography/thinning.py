"""Splitting of counts into two independent halves, for validation."""

import numpy as np

from softcount.core.types import Array, Rng

# A fourth difference cancels any cubic trend, so it leaves the noise of a smooth sinogram.
_DIFFERENCE_ORDER = 4
_SQUARED_COEFFICIENTS = np.array([1, 16, 36, 16, 1])
_BLOCK_LENGTH = 64
_MIN_BLOCK_COUNT = 4
_MAX_EVENT_COUNT = 2.0**53
_MIN_INTEGER_DISPERSION = 2.0
_MAX_SIGNAL_ROUGHNESS = 0.02  # The relative error that fine detail can add to the estimated noise.


def draw_held_out_counts(counts: Array, observed_mask: Array, is_sinogram: bool, rng: Rng) -> Array:
    """Return a random half of each count, uncorrelated with the other half.

    Binomial thinning splits a Poisson count into two independent Poisson counts. Fractional counts
    have been multiplied by a correction, so they are thinned in units of their dispersion. So are
    the integers of a sinogram that is much noisier than Poisson counts.
    """
    is_fractional = (counts % 1).any()
    dispersion = estimate_dispersion(counts, observed_mask) if is_fractional or is_sinogram else 1.0
    signal_dispersion = _MAX_SIGNAL_ROUGHNESS**2 * np.square(counts).sum() / (counts.sum() or 1.0)
    if not is_fractional and dispersion < max(_MIN_INTEGER_DISPERSION, signal_dispersion):
        return rng.binomial(counts.astype(np.int64), 0.5)
    rescaled = counts / dispersion
    event_counts = np.clip(rescaled.round(), 1, _MAX_EVENT_COUNT).astype(np.int64)
    return counts * rng.binomial(event_counts, 0.5) / event_counts


def estimate_dispersion(counts: Array, observed_mask: Array) -> float:
    """Estimate the ratio of the variance of a count to its mean; 1 if there are too few counts.

    Each block of adjacent bins gives an estimate. Edges only increase it, so the result is the
    median over the blocks, along the axis where that is smallest.
    """
    estimates = []
    for axis in np.flatnonzero(np.array(counts.shape) > _DIFFERENCE_ORDER):
        lines = np.moveaxis(np.where(observed_mask, counts, np.nan), axis, -1)
        windows = np.lib.stride_tricks.sliding_window_view(lines, _DIFFERENCE_ORDER + 1, axis=-1)
        variances = windows @ _SQUARED_COEFFICIENTS
        is_usable = variances > 0
        if (block_count := is_usable.sum() // _BLOCK_LENGTH) >= _MIN_BLOCK_COUNT:
            squares = np.diff(lines, _DIFFERENCE_ORDER) ** 2
            observed, expected = (
                values[is_usable][: block_count * _BLOCK_LENGTH].reshape(block_count, -1).sum(1)
                for values in (squares, variances)
            )
            estimates.append(float(np.median(observed / expected)))
    return max(min(estimates, default=1.0), counts.max() / _MAX_EVENT_COUNT)
