"""Responses packed so that one table lookup covers several items."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from softcount.core.types import Array
from softcount.data.encoded import EncodedData
from softcount.models.irt.design import ItemDesign
from softcount.models.irt.kernels import add_digits
from softcount.runtime.jit import as_read_only

# The pattern tables must fit the cache, and be cheaper to build than a pass over the rows.
_MAX_PATTERNS_PER_GROUP = 256
_MAX_PATTERN_COUNTS = {1: 2048, 2: 256, 3: 128, 4: 128}  # By the number of abilities.
_ROWS_PER_PATTERN = 32


@dataclass(frozen=True, eq=False)
class ResponsePatterns:
    """Adjacent items form groups, and a person's responses to one group are a pattern.

    Attributes
    ----------
    codes : ndarray of uint32
    offsets : ndarray of shape (n_persons + 1,)
        Person i has the patterns `codes[offsets[i] : offsets[i + 1]]`. Groups without any response
        are omitted.
    weights : ndarray of shape (n_persons,)
    indicators : sparse array of shape (n_patterns, J * C)
        Marks the responses that make up each pattern.
    """

    codes: Array
    offsets: Array
    weights: Array
    indicators: sparse.csr_array

    @classmethod
    def from_encoded(cls, data: EncodedData, design: ItemDesign, deduplicate: bool = False) -> Self:
        """Pack rows that `Categorical` has encoded."""
        level_counts = design.level_counts
        (cells,), width = data.encoded_groups, int(level_counts.max())
        missing_code = len(level_counts) * width
        # A pattern is a mixed-radix number with one digit per item. If an item has missing
        # responses, they are its digit 0.
        has_missing = cells.max(axis=0, initial=0) == missing_code
        radices = level_counts + has_missing
        groups, strides, pattern_counts = _group_items(
            radices.tolist(), len(cells), _MAX_PATTERN_COUNTS[design.factor_count]
        )
        first_codes = np.cumsum(pattern_counts) - pattern_counts
        digit_values = np.append(strides[:, None] * (np.arange(width) + has_missing[:, None]), 0)
        codes = np.tile(first_codes.astype(np.uint32), (len(cells), 1))
        group_ends = np.cumsum(np.bincount(groups))
        add_digits(
            as_read_only(cells, np.uint32), digit_values.astype(np.uint32), group_ends, codes
        )
        packed = replace(data, encoded_groups=(codes,))
        packed = packed.deduplicate_rows() if deduplicate and len(cells) else packed

        items, numbers = np.nonzero(np.arange(pattern_counts.max()) < pattern_counts[groups, None])
        levels = numbers // strides[items] % radices[items] - has_missing[items]
        coordinates = np.stack([first_codes[groups[items]] + numbers, items * width + levels])
        coordinates = coordinates[:, levels >= 0]
        indicators = sparse.csr_array(
            (np.ones(coordinates.shape[1]), coordinates), (pattern_counts.sum(), missing_code)
        )

        (codes,) = packed.encoded_groups
        offsets = len(pattern_counts) * np.arange(len(codes) + 1)
        if not (has_response := np.diff(indicators.indptr) > 0).all():
            retained = np.flatnonzero(has_response[codes])
            codes, offsets = codes.take(retained), retained.searchsorted(offsets)
        return cls(codes.ravel(), offsets, packed.row_weights, indicators)

    def __len__(self) -> int:
        return len(self.weights)

    def count_responses(self) -> Array:
        """Return the weighted count (J * C,) of each response."""
        weights = np.repeat(self.weights, np.diff(self.offsets))
        return np.bincount(self.codes, weights, self.indicators.shape[0]) @ self.indicators


@dataclass(frozen=True, eq=False)
class GroupedResponses:
    """The responses of each group of people.

    Attributes
    ----------
    groups : list of ResponsePatterns
    row_order : ndarray of shape (n_persons,), or None
        The rows of the input in the order of `groups`. None for a single population.
    unknown_mask : ndarray of bool, shape (n_persons, J), optional
        In the row order of the input, the responses outside the scale. They are coded as missing.
    """

    groups: list[ResponsePatterns]
    row_order: Array | None
    unknown_mask: Array | None = None

    @classmethod
    def from_encoded(cls, data: EncodedData, design: ItemDesign, deduplicate: bool = False) -> Self:
        """Pack rows that `Categorical` has encoded, and whose `label_codes` are their groups."""
        if data.label_codes is None:
            return cls([ResponsePatterns.from_encoded(data, design, deduplicate)], None)
        order = np.argsort(data.label_codes, kind="stable")
        ends = np.bincount(data.label_codes, minlength=design.group_count).cumsum()
        weights, data = data.row_weights, replace(data, label_codes=None)
        groups = [
            ResponsePatterns.from_encoded(
                data.select_rows(rows, weights[rows]), design, deduplicate
            )
            for rows in np.split(order, ends[:-1])
        ]
        return cls(groups, order)

    @property
    def total_weight(self) -> float:
        """The weighted number of people."""
        return float(sum(group.weights.sum() for group in self.groups))

    def count_responses(self) -> Array:
        """Return the weighted count (J * C,) of each response."""
        return np.sum([group.count_responses() for group in self.groups], axis=0)

    def merge_rows(self, values: list[Array]) -> Array:
        """Convert per-person `values` of the non-empty groups to the row order of the input."""
        if self.row_order is None:
            return values[0]
        concatenated = np.concatenate(values)
        merged = np.empty_like(concatenated)
        merged[self.row_order] = concatenated
        return merged

    def sample_scores(self, scores: Array, count: int) -> tuple[Array, Array]:
        """Return the item scores (NaN if missing) and the weights of about `count` people.

        `scores` (J, C) has the score of each response.
        """
        stride = 1 + sum(map(len, self.groups)) // count
        samples = []
        for group in self.groups:
            shape = len(group), group.indicators.shape[0]
            people = sparse.csr_array(
                (np.ones(len(group.codes)), group.codes, group.offsets), shape
            )
            responses = (people[::stride] @ group.indicators).toarray().reshape(-1, *scores.shape)
            samples.append(np.where(responses.any(axis=2), np.vecdot(responses, scores), np.nan))
        weights = np.concatenate([group.weights[::stride] for group in self.groups])
        return np.concatenate(samples), weights


def _group_items(radices: list[int], row_count: int, max_total: int) -> tuple[Array, Array, Array]:
    """Return each item's group index and digit stride, and each group's pattern count."""
    max_count = min(row_count // _ROWS_PER_PATTERN, _MAX_PATTERNS_PER_GROUP)
    while True:
        groups, strides = [], []
        counts: list[int] = []
        for radix in radices:
            if not counts or counts[-1] * radix > max_count:
                counts.append(1)
            groups.append(len(counts) - 1)
            strides.append(counts[-1])
            counts[-1] *= radix
        if sum(counts) <= max_total or len(counts) == len(radices) or max_count < 2:
            return np.array(groups), np.array(strides), np.array(counts)
        max_count //= 2
