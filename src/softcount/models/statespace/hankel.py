"""Covariances between the past and the future of multichannel sequences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.models.statespace.data import SequenceData
from softcount.models.statespace.preprocessing import (
    downweight_bursts,
    split_at_outages,
    standardize_columns,
)

_BLOCK_COUNT = 24
_MAX_COMPONENT_COUNT = 24
_MAX_DEFAULT_HORIZON = 100
_MIN_REGRESSOR_COUNT = 8
_DEFAULT_REGRESSOR_COUNT = 240
_MAX_REGRESSOR_COUNT = 640
_MIN_ROWS_PER_REGRESSOR = 20
# Channels have unit variance, so this is a noise floor 80 dB below them.
_RIDGE = 1e-8


@dataclass(frozen=True, eq=False)
class HankelMatrices:
    """The block Hankel matrices of B consecutive blocks of the data, which sum to that of all.

    A window has H past steps and H + 1 future steps, of D channels and any measured inputs. The
    linear effect of the future inputs is removed from everything else.

    Attributes
    ----------
    blocks : ndarray of shape (B, (H + 1) * D, P)
        The covariance of the future channels with the whitened past.
    future_whitener : ndarray of shape (H * D, H * D)
    autoregression : ndarray of shape (H, D, D + n_inputs)
        The coefficients that predict the channels from the steps before, earliest first.
    channel_basis : ndarray of shape (n_channels, D)
        The identity or, for more than 24 channels, the leading principal components.
    window_count : float
        The effective number of windows.
    """

    blocks: Array
    future_whitener: Array
    autoregression: Array
    channel_basis: Array
    window_count: float

    @classmethod
    def from_data(cls, data: SequenceData, horizon: int) -> Self:
        """Compute the matrices of the standardized `data`.

        Raises
        ------
        DataError
            If `horizon` is too long for the sequences, or for the memory limit, or if the channels
            are never recorded together.
        """
        max_horizon = min(_MAX_REGRESSOR_COUNT // _count_columns(data), data.lengths.max() // 4)
        if horizon > max_horizon:
            raise DataError(
                Option("horizon"), f" must be at most {max_horizon} for these data, not {horizon}"
            )
        channels, basis = _reduce_channels(standardize_columns(data.rows))
        columns = np.hstack([channels, standardize_columns(data.input_rows)])
        runs, weights = split_at_outages(columns, data, 2 * horizon + 1)
        hankel = cls._from_runs(runs, weights, basis, horizon)
        if (reweighted := downweight_bursts(runs, weights, hankel.autoregression)) is None:
            return hankel
        runs, weights, efficiency = reweighted
        window_count = efficiency * hankel.window_count
        return replace(cls._from_runs(runs, weights, basis, horizon), window_count=window_count)

    @classmethod
    def _from_runs(cls, sequences: list[Array], weights: Array, basis: Array, horizon: int) -> Self:
        width, n_columns = 2 * horizon + 1, sequences[0].shape[1]
        n_channels, has_missing = basis.shape[1], any(np.isnan(rows).any() for rows in sequences)
        grams = np.zeros((_BLOCK_COUNT, width * n_columns, width * n_columns))
        pair_counts, total_weight, squared_weight = np.zeros(grams.shape[1:]), 0.0, 0.0
        for block_index, sequence_index, rows in _split_into_blocks(sequences, width):
            weight, window_count = weights[sequence_index], len(rows) - width + 1
            grams[block_index] += weight * _compute_window_gram(np.nan_to_num(rows), width)
            if has_missing:
                pair_counts += weight * _compute_window_gram(1.0 * ~np.isnan(rows), width)
            total_weight += weight * window_count
            squared_weight += weight**2 * window_count
        grams /= total_weight
        gram = grams.sum(axis=0) + _RIDGE * np.eye(grams.shape[1])
        if has_missing:
            # Each lag has its own number of observed pairs; ignoring that would add damping. The
            # diagonal restores the scale of the zero-filled `gram`, which whitens.
            fractions = pair_counts / total_weight
            expected = np.outer(np.diag(fractions), np.diag(fractions))
            grams *= expected / np.maximum(fractions, 0.1 * expected + _RIDGE)
            basis = basis / np.maximum(np.diag(fractions)[:n_channels], _RIDGE)

        indices = np.arange(width * n_columns).reshape(width, n_columns)
        past, future = indices[:horizon].ravel(), indices[horizon:, :n_channels].ravel()
        future_inputs = indices[horizon:, n_channels:].ravel()
        slopes = np.linalg.solve(gram[np.ix_(future_inputs, future_inputs)], gram[future_inputs])
        residual_gram = gram - gram[:, future_inputs] @ slopes
        past_whitener = compute_whitener(residual_gram[np.ix_(past, past)])
        blocks = np.empty((_BLOCK_COUNT, len(future), len(past)))
        for block, block_gram in zip(blocks, grams, strict=True):
            rows = block_gram[future] - slopes[:, future].T @ block_gram[future_inputs]
            block[:] = (rows[:, past] - rows[:, future_inputs] @ slopes[:, past]) @ past_whitener.T
        leading = future[:-n_channels]
        future_whitener = compute_whitener(residual_gram[np.ix_(leading, leading)])
        coefficients = residual_gram[np.ix_(future[:n_channels], past)] @ past_whitener.T
        coefficients = (coefficients @ past_whitener).reshape(n_channels, horizon, n_columns)
        autoregression = coefficients.swapaxes(0, 1)
        return cls(blocks, future_whitener, autoregression, basis, total_weight**2 / squared_weight)


def choose_modal_horizon(data: SequenceData, max_order: int | None = None) -> int | None:
    """Return the default horizon, or None if `data` are too short to compare model orders."""
    n_columns, n_channels = _count_columns(data), min(data.rows.shape[1], _MAX_COMPONENT_COUNT)
    target = min(_MAX_DEFAULT_HORIZON, max(_DEFAULT_REGRESSOR_COUNT // n_columns, 4))
    horizon = min(
        max(target, (max_order or 0) // n_channels + 1),
        _MAX_REGRESSOR_COUNT // n_columns,
        len(data.rows) // (_MIN_ROWS_PER_REGRESSOR * n_columns),
        data.lengths.max() // 4,
    )
    return int(horizon) if horizon > 1 and horizon * n_channels >= _MIN_REGRESSOR_COUNT else None


def compute_whitener(covariance: Array) -> Array:
    """Return the inverse of the Cholesky factor of `covariance`."""
    return np.linalg.inv(np.linalg.cholesky(covariance))


def _count_columns(data: SequenceData) -> int:
    return min(data.rows.shape[1], _MAX_COMPONENT_COUNT) + data.input_rows.shape[1]


def _reduce_channels(rows: Array) -> tuple[Array, Array]:
    """Project many channels on their principal components. Return the rows and the basis."""
    if rows.shape[1] <= _MAX_COMPONENT_COUNT:
        return rows, np.eye(rows.shape[1])
    filled = np.nan_to_num(rows)
    basis = np.linalg.eigh(filled.T @ filled)[1][:, -_MAX_COMPONENT_COUNT:]
    return np.where(np.isnan(rows).all(axis=1, keepdims=True), np.nan, filled @ basis), basis


def _split_into_blocks(sequences: Sequence[Array], width: int) -> Iterator[tuple[int, int, Array]]:
    """Divide the windows equally, and yield a block index, a sequence index and their rows."""
    window_counts = np.array([max(len(sequence) - width + 1, 0) for sequence in sequences])
    offsets = np.cumsum(window_counts) - window_counts
    edges = np.linspace(0, window_counts.sum(), _BLOCK_COUNT + 1).astype(int)
    for block_index in range(_BLOCK_COUNT):
        starts = np.clip(edges[block_index] - offsets, 0, window_counts)
        stops = np.clip(edges[block_index + 1] - offsets, 0, window_counts)
        for index in np.flatnonzero(stops > starts).tolist():
            yield block_index, index, sequences[index][starts[index] : stops[index] + width - 1]


def _compute_window_gram(rows: Array, width: int) -> Array:
    """Return the sum of w wᵀ over the flattened windows w of `width` consecutive rows.

    Only the first block row takes a pass over the data. Moving down a diagonal shifts the range of
    the sum by one step, which adds one product and removes another.
    """
    n_columns, window_count = rows.shape[1], len(rows) - width + 1
    gram = np.empty((width, n_columns, width * n_columns))
    lagged = sliding_window_view(rows, window_count, axis=0).mT
    gram[0] = np.concatenate(rows[:window_count].T @ lagged, axis=1)
    head, tail = rows[: width - 1], rows[window_count:]
    gram[1:, :, :n_columns] = gram[0, :, n_columns:].T.reshape(width - 1, n_columns, n_columns)
    edges = np.stack([tail.ravel(), head.ravel()])
    updates = ((edges.T * [1, -1]) @ edges).reshape(width - 1, n_columns, -1)
    for step in range(1, width):
        np.add(gram[step - 1, :, :-n_columns], updates[step - 1], out=gram[step, :, n_columns:])
    return gram.reshape(width * n_columns, -1)
