"""Encoded rows with their weights: the input of the E-step of mixtures and Markov models."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.engine.online import get_minibatch_indices

# Above this row count, rows are deduplicated only if a probe finds enough duplicates.
_DEDUPLICATION_THRESHOLD = 20_000
_PROBE_ROW_COUNT = 4000
_MAX_DISTINCT_FRACTION = 0.9
_CHUNK_ROW_COUNT = 8192
_CHUNK_CELL_COUNT = 1 << 18
_MAX_MINIBATCH_RUN_LENGTH = 64


@dataclass(frozen=True, eq=False)
class EncodedData:
    """Immutable encoded rows.

    Parameters
    ----------
    encoded_groups : tuple of ndarray or sparse matrix
        The encoded rows of each group of columns. The first axis has length n_rows.
    format_location : callable
        Formats the location in the user's input of a row index.
    weights : ndarray of shape (n_sequences,) or (n_rows,), optional
        One weight for each sequence or, without `lengths`, for each row. None means all ones.
    lengths : ndarray of shape (n_sequences,), optional
        None for independent rows.
    label_codes : ndarray of shape (n_rows,), optional
        Each row's index into the model's table of allowed components.
    log_offsets : ndarray of shape (n_rows,), optional
        A term of each row's log-likelihood that is the same for every component. Only scoring
        uses it; back ends ignore it, and subsets omit it.
    covariates : ndarray of shape (n_rows, n_terms), optional
        The terms on which the latent process depends.
    """

    encoded_groups: tuple[Any, ...]
    format_location: Callable[[int], str]
    weights: Array | None = None
    lengths: Array | None = None
    label_codes: Array | None = None
    log_offsets: Array | None = None
    covariates: Array | None = None

    def __len__(self) -> int:
        return self.encoded_groups[0].shape[0]

    @property
    def sizes(self) -> Array:
        """The sequence lengths, shape (n_sequences,). Independent rows have length 1."""
        return np.ones(len(self), dtype=np.intp) if self.lengths is None else self.lengths

    @cached_property
    def bounds(self) -> Array:
        """The first row of each sequence, followed by n_rows; shape (n_sequences + 1,)."""
        bounds = np.zeros(len(sizes := self.sizes) + 1, dtype=np.intp)
        np.add.accumulate(sizes, out=bounds[1:])
        return bounds

    @property
    def sequence_weights(self) -> Array:
        """The weight of each sequence, shape (n_sequences,)."""
        return np.ones(len(self.sizes)) if self.weights is None else self.weights

    @property
    def row_weights(self) -> Array:
        """The weight of each row, shape (n_rows,)."""
        if self.weights is None:
            return np.ones(len(self))
        return self.weights if self.lengths is None else np.repeat(self.weights, self.lengths)

    @property
    def total_weight(self) -> float:
        """The sum of `row_weights`."""
        if self.weights is None:
            return float(len(self))
        return float(self.weights.sum() if self.lengths is None else self.weights @ self.lengths)

    def get_covariates(self) -> Array:
        """Return `covariates`, or an array of shape (n_rows, 0) if there are none."""
        return np.empty((len(self), 0)) if self.covariates is None else self.covariates

    def add_log_offsets(self, log_likelihoods: Array) -> Array:
        """Add `log_offsets` to the log-likelihood of each sequence, or of each independent row."""
        if self.log_offsets is None:
            return log_likelihoods
        return log_likelihoods + np.add.reduceat(self.log_offsets, self.bounds[:-1])

    def select_rows(
        self, rows: Array, weights: Array | None = None, lengths: Array | None = None
    ) -> "EncodedData":
        """Return the rows at the indices `rows`, with new `weights` and `lengths`."""
        return EncodedData(
            tuple(take_rows(group, rows) for group in self.encoded_groups),
            partial(_format_subset_location, self.format_location, rows),
            weights,
            lengths,
            None if self.label_codes is None else self.label_codes[rows],
            covariates=None if self.covariates is None else take_rows(self.covariates, rows),
        )

    def take_runs(self, starts: Array, lengths: Array, weights: Array | None) -> "EncodedData":
        """Return runs of consecutive rows as sequences. Each argument has shape (n_runs,)."""
        offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        return self.select_rows(np.arange(len(offsets)) + offsets, weights, lengths)

    def select_sequences(self, mask: Array) -> "EncodedData":
        """Return the sequences that the boolean `mask` of shape (n_sequences,) selects."""
        if mask.all():
            return self
        return self.take_runs(self.bounds[:-1][mask], self.sizes[mask], self._take_weights(mask))

    def get_minibatch(self, index: int, count: int) -> "EncodedData | None":
        """Return minibatch `index` of `count`, or None if it is empty.

        A minibatch consists of entire sequences or, for independent rows, of short runs of rows.
        """
        if self.lengths is not None:
            selected = get_minibatch_indices(len(self.lengths), index, count)
            weights = self._take_weights(selected)
            minibatch = self.take_runs(self.bounds[selected], self.lengths[selected], weights)
        else:
            max_length = _MAX_MINIBATCH_RUN_LENGTH
            run_length = min(max_length, 1 + len(self) // (max_length * count))
            runs = get_minibatch_indices(-(-len(self) // run_length), index, count)
            rows = (run_length * runs[:, None] + range(run_length)).ravel()
            rows = rows[rows < len(self)]
            minibatch = self.select_rows(rows, self._take_weights(rows))
        return minibatch if len(minibatch) else None

    def deduplicate_rows(self, always: bool = False) -> "EncodedData":
        """Replace duplicate rows by one row with their total weight.

        The order of the result depends only on the values. A weight of 2 is therefore equivalent
        to a repeated row, even for random starts. Sparse data are returned unchanged.

        Parameters
        ----------
        always : bool, default False
            By default, large data with too few duplicates to justify the cost are also unchanged.

        Returns
        -------
        EncodedData
        """
        arrays = list(self.encoded_groups)
        if self.label_codes is not None:
            arrays.append(self.label_codes[:, None])
        if self.covariates is not None:
            arrays.append(self.covariates)
        if not all(isinstance(array, np.ndarray) for array in arrays):
            return self
        if len(self) > _DEDUPLICATION_THRESHOLD and not always:
            stride = len(self) // _PROBE_ROW_COUNT
            first_rows, _ = _find_distinct_rows([array[::stride] for array in arrays])
            if len(first_rows) > _MAX_DISTINCT_FRACTION * _PROBE_ROW_COUNT:
                return self
        first_rows, inverse_indices = _find_distinct_rows(arrays)
        return self.select_rows(
            first_rows, np.bincount(inverse_indices, self.weights).astype(np.float64)
        )

    def count_distinct_rows(self, max_count: int) -> int:
        """Return the number of distinct rows, or `max_count` if there are more."""
        first_rows = self.encoded_groups[0][: 4 * max_count]  # These usually suffice.
        is_dense = isinstance(first_rows, np.ndarray)
        if is_dense and len({row.tobytes() for row in first_rows}) >= max_count:
            return max_count
        return min(max_count, len(self.deduplicate_rows(always=True)))

    def _take_weights(self, selection: Array) -> Array | None:
        return None if self.weights is None else self.weights[selection]


def take_rows(values: Any, rows: slice | Array) -> Any:
    """Return `values[rows]`, using `ndarray.take`, which is much faster for narrow arrays."""
    can_use_take = isinstance(values, np.ndarray) and not isinstance(rows, slice)
    return values.take(rows, axis=0) if can_use_take else values[rows]


def _format_subset_location(format_location: Callable[[int], str], rows: Array, row: int) -> str:
    return format_location(int(rows[row]))


def _find_distinct_rows(arrays: list[Array]) -> tuple[Array, Array]:
    """Return the index of the first occurrence of each distinct row, and the inverse indices.

    Rows are hashed and ordered by a random projection of the rescaled columns, so the order does
    not depend on their units.
    """
    rng, row_count = np.random.default_rng(0), len(arrays[0])
    step = min(_CHUNK_ROW_COUNT, 1 + _CHUNK_CELL_COUNT // sum(array.shape[1] for array in arrays))
    chunks = [slice(start, start + step) for start in range(0, row_count, step)]
    hashes = np.zeros(row_count)
    for array in arrays:
        sample = array[:: 1 + row_count // _DEDUPLICATION_THRESHOLD]
        low, high = np.fmin.reduce(sample).astype(np.float64), np.fmax.reduce(sample)
        projection = rng.uniform(1, 2, array.shape[1])
        for rows in chunks:
            scaled = (array[rows] - low) / np.where(high > low, high - low, 1.0)
            scaled[np.isnan(scaled)] = -np.pi
            hashes[rows] += np.einsum("nd,d->n", scaled, projection)
    inverse_indices, distinct_hashes = pd.factorize(hashes, sort=True, use_na_sentinel=False)
    first_rows = np.empty(len(distinct_hashes), dtype=np.intp)
    first_rows[inverse_indices[::-1]] = np.arange(row_count)[::-1]

    # Rounding can cause hash collisions. Compare the bits, so that NaN equals itself.
    collision_mask = np.zeros(row_count, dtype=bool)
    for array, rows in product(arrays, chunks):
        bits = array.view(f"u{array.itemsize}")
        is_unequal = bits[rows] != bits.take(first_rows[inverse_indices[rows]], axis=0)
        if is_unequal.any():
            collision_mask[rows] |= is_unequal.any(axis=1)
    collisions = np.flatnonzero(collision_mask)
    inverse_indices[collisions] = len(first_rows) + np.arange(len(collisions))
    return np.append(first_rows, collisions), inverse_indices
