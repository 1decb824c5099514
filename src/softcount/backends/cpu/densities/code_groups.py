"""Categorical columns merged into a few columns of joint codes, which need fewer table lookups."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from softcount.core.types import Array
from softcount.runtime.jit import as_read_only, kernel
from softcount.runtime.threads import map_rows


class MergedCodes(NamedTuple):
    """The joint codes of groups of adjacent columns.

    Attributes
    ----------
    codes : ndarray of uint32, shape (N, G)
    indicators : sparse array of shape (n_joint_codes, V + 1)
        The codes of which each joint code consists. It multiplies the lookup table, and its
        transpose multiplies the counts.
    """

    codes: Array
    indicators: sparse.csr_array

    @classmethod
    def from_codes(cls, codes: Array, missing_code: int, max_group_size: int) -> Self | None:
        """Merge `codes` (N, D) into groups with at most `max_group_size` joint codes each.

        Returns None if no two columns can be merged.
        """
        ranges = np.array(map_rows(lambda rows: _find_ranges(codes[rows], missing_code), codes))
        lows, (highs, has_missing) = ranges[:, 0].min(axis=0), ranges[:, 1:].max(axis=0)
        lows = np.minimum(lows, highs)  # A column may be entirely missing.
        # A digit is a code minus `lows`, and the last digit of a column with gaps is "missing".
        radices = highs - lows + 1 + has_missing
        groups = _group_columns(radices.tolist(), max_group_size)
        if len(groups) == len(radices):
            return None
        group_indices, strides, offsets = np.empty_like(lows), np.empty_like(lows), [0]
        members = []
        for index, columns in enumerate(groups):
            sizes = radices[columns]
            group_indices[columns], strides[columns] = index, np.cumprod(sizes) // sizes
            digits = np.arange(sizes.prod())[:, None] // strides[columns] % sizes
            group_codes = digits + lows[columns]
            members.append(np.where(group_codes > highs[columns], missing_code, group_codes))
            offsets.append(offsets[-1] + len(digits))
        merged = np.empty((len(codes), len(groups)), dtype=np.uint32)
        layout = np.array([group_indices, lows, radices, strides]), np.array(offsets)
        map_rows(lambda rows: _merge_columns(codes[rows], *layout, merged[rows]), codes)
        bounds = np.cumsum([0, *(len(row) for group_codes in members for row in group_codes)])
        entries = np.ones(bounds[-1]), np.concatenate(members, axis=None), bounds
        indicators = sparse.csr_array(entries, shape=(offsets[-1], missing_code + 1))
        return cls(as_read_only(merged, np.uint32), indicators)


def _group_columns(radices: list[int], max_group_size: int) -> list[list[int]]:
    groups, size = [[0]], radices[0]
    for column, radix in enumerate(radices[1:], 1):
        if (size := size * radix) > max_group_size:
            groups.append([])
            size = radix
        groups[-1].append(column)
    return groups


@kernel
def _find_ranges(codes: Array, missing_code: int) -> Array:
    """Return (3, D): the least and the greatest observed code, and whether any is missing."""
    ranges = np.empty((3, codes.shape[1]), dtype=np.intp)
    for column in range(codes.shape[1]):
        low, high, has_missing = missing_code, 0, False
        for row in range(len(codes)):
            code = codes[row, column]
            low, high = min(low, code), max(high, code * (code != missing_code))
            has_missing |= code == missing_code
        ranges[0, column], ranges[1, column], ranges[2, column] = low, high, has_missing
    return ranges


@kernel
def _merge_columns(codes: Array, layout: Array, offsets: Array, out: Array) -> None:
    """Write the joint codes. `layout` (4, D) has each column's group, low, radix and stride."""
    for row in range(len(out)):
        for group in range(out.shape[1]):
            out[row, group] = offsets[group]
    for column in range(codes.shape[1]):
        target, low = np.uintp(layout[0, column]), layout[1, column]
        last_digit, stride = layout[2, column] - 1, layout[3, column]
        for row in range(len(codes)):
            out[row, target] += min(codes[row, column] - low, last_digit) * stride
