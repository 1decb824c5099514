"""Multichannel sequences, in batches whose members have the same Kalman filter covariances."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from softcount.core.types import Array

StepResults: TypeAlias = Array | pd.DataFrame | list[Array]
"""One row for each step, in the container type of the input."""

_TARGET_BATCH_ROW_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class SequenceBatch:
    """B sequences with the same length T, weight and missing-value pattern.

    Attributes
    ----------
    rows : ndarray of shape (B, T, D)
    observed_mask : ndarray of bool, shape (T, D)
    weight : float
    sequence_indices : ndarray of int, shape (B,)
        Indices into `SequenceData.lengths`.
    row_indices : ndarray of int, shape (B, T)
        Indices into `SequenceData.rows`.
    input_rows : ndarray of shape (B, T, M)
    """

    rows: Array
    observed_mask: Array
    weight: float
    sequence_indices: Array
    row_indices: Array
    input_rows: Array


@dataclass(frozen=True, eq=False)
class SequenceData:
    """S concatenated sequences of D channels.

    Attributes
    ----------
    rows : ndarray of shape (N, D)
        NaN marks a missing value.
    lengths, weights : ndarray of shape (S,)
    input_rows : ndarray of shape (N, M)
        The measured inputs; M may be 0.
    row_positions : ndarray of int, optional
        If absent steps were inserted, the index in `rows` of each row of the input table.
    source_sequences : ndarray of int, shape (S,), optional
        If sequences were split at restarts, the index of the input sequence of each.
    """

    rows: Array
    lengths: Array
    weights: Array
    input_rows: Array
    row_positions: Array | None = None
    source_sequences: Array | None = None

    @property
    def n_steps(self) -> float:
        """The weighted number of rows."""
        return float(self.weights @ self.lengths)

    @cached_property
    def batches(self) -> list[SequenceBatch]:
        """The sequences, grouped by weight and missing-value pattern. Large groups are split."""
        observed_mask, offsets = ~np.isnan(self.rows), np.cumsum(self.lengths) - self.lengths
        indices_by_pattern = defaultdict(list)
        for index, (offset, length) in enumerate(zip(offsets, self.lengths, strict=True)):
            pattern = observed_mask[offset : offset + length].tobytes()
            indices_by_pattern[self.weights[index], pattern].append(index)
        batches = []
        for (weight, _), indices in indices_by_pattern.items():
            length = self.lengths[indices[0]]
            batch_count = min(len(indices), 1 + len(indices) * length // _TARGET_BATCH_ROW_COUNT)
            for sequence_indices in np.array_split(indices, batch_count):
                row_indices = offsets[sequence_indices, None] + np.arange(length)
                rows, mask = self.rows[row_indices], observed_mask[row_indices[0]]
                input_rows = self.input_rows[row_indices]
                batches.append(
                    SequenceBatch(rows, mask, weight, sequence_indices, row_indices, input_rows)
                )
        return batches

    def iter_sequences(self) -> Iterator[Self]:
        """Yield each sequence on its own, with weight 1."""
        stops = np.cumsum(self.lengths)
        for rows in map(slice, stops - self.lengths, stops):
            values = self.rows[rows]
            yield type(self)(values, np.array([len(values)]), np.ones(1), self.input_rows[rows])

    def take_longest(self, count: int) -> Self:
        """Return the `count` longest sequences, in their original order."""
        if count >= len(self.lengths):
            return self
        is_retained = np.zeros(len(self.lengths), dtype=bool)
        is_retained[np.argsort(-self.lengths, kind="stable")[:count]] = True
        rows = np.repeat(is_retained, self.lengths)
        return type(self)(
            self.rows[rows],
            self.lengths[is_retained],
            self.weights[is_retained],
            self.input_rows[rows],
        )

    def drop_absent_steps(self, values: Array) -> Array:
        """Select from `values`, which are ordered as `rows`, those of the input table's rows."""
        return values if self.row_positions is None else values[self.row_positions]

    def count_values(self) -> float:
        """Return the weighted number of observed cells, with every weight raised to at least 1."""
        row_weights = np.repeat(np.maximum(self.weights, 1), self.lengths)
        return float((row_weights @ ~np.isnan(self.rows)).sum())

    def merge_row_results(self, results: Sequence[Array]) -> Array:
        """Merge one array (B, T, M) for each batch into one, with the input table's rows."""
        merged = np.empty((len(self.rows), results[0].shape[-1]))
        for batch, result in zip(self.batches, results, strict=True):
            merged[batch.row_indices] = result
        return self.drop_absent_steps(merged)

    def merge_sequence_results(self, results: Sequence[Array]) -> Array:
        """Merge one array (B,) for each batch into one array (S,), ordered as `lengths`."""
        merged = np.empty(len(self.lengths))
        indices = np.concatenate([batch.sequence_indices for batch in self.batches])
        merged[indices] = np.concatenate(results)
        return merged
