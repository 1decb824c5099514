"""Conversion of every supported form of sequence input to one table and the sequence lengths."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.categories import merge_codes
from softcount.data.device_arrays import copy_to_host, is_device_array
from softcount.data.roles import (
    extract_row_values,
    fill_blank_rows,
    is_nested,
    is_numeric_matrix,
    is_sequence,
)
from softcount.data.table import Table, format_sequence_position, to_array, to_table


@dataclass(frozen=True, eq=False)
class SequenceTable:
    """Rows that are divided into sequences.

    Parameters
    ----------
    table : Table
        The rows in input order, without the `groups` column.
    lengths : ndarray of shape (n_sequences,)
    row_order : ndarray of shape (n_rows,), optional
        The row indices sorted by sequence. Set if the groups are interleaved.
    names : list, optional
        The value of `groups` for each sequence.
    """

    table: Table
    lengths: Array
    row_order: Array | None = None
    names: list[Any] | None = None


def parse_sequences(data: Any, lengths: Any = None, groups: Any = None) -> SequenceTable:
    """Divide the input into sequences.

    Parameters
    ----------
    data : array-like, frame, or list of those
        An array, a frame or a flat list is one sequence, unless `lengths` or `groups` splits it.
    lengths : array-like of shape (n_sequences,), optional
    groups : array-like of shape (n_rows,) or str, optional

    Returns
    -------
    SequenceTable

    Raises
    ------
    DataError
        If the arguments are ambiguous or inconsistent.
    """
    if lengths is not None and groups is not None:
        raise DataError("pass lengths or groups, not both")
    data = copy_to_host(data) if is_device_array(data) else data
    is_split = lengths is not None or groups is not None
    if is_nested(data) and not (is_split and is_numeric_matrix(data)):
        if is_split:
            raise DataError("the data are already a list of sequences; omit lengths and groups")
        table = _concatenate_sequences(data)
        return SequenceTable(table, np.asarray(table.lengths))
    table = to_table(data)
    if groups is not None:
        return _split_by_groups(table, groups)
    if lengths is None:
        return SequenceTable(table, np.array([len(table)]))
    return SequenceTable(table, validate_lengths(lengths, len(table)))


def validate_lengths(lengths: Any, row_count: int) -> Array:
    """Return `lengths` as an integer array of shape (n_sequences,).

    Raises
    ------
    DataError
        Unless `lengths` are non-negative integers whose sum is `row_count`.
    """
    array = to_array(lengths)
    if array.ndim != 1 or array.dtype.kind not in "iuf" or ((array % 1 != 0) | (array < 0)).any():
        raise DataError("lengths must be a list of non-negative integers")
    if array.sum() != row_count:
        raise DataError(f"lengths sum to {array.sum():.0f}, but the data have {row_count} rows")
    return array.astype(np.intp)


def _concatenate_sequences(data: Any) -> Table:
    # A corpus that was read from a file locates a position by its line.
    format_position = getattr(data, "format_location", format_sequence_position)
    sequences = list(data)
    if any(map(sparse.issparse, sequences[:1])):
        raise DataError("stack sparse sequences with scipy.sparse.vstack, and pass their lengths")
    for index, sequence in enumerate(sequences):
        if not isinstance(sequence, list | np.ndarray) and not is_sequence(sequence):
            raise DataError(f"item {index} is {sequence!r}, but the others are sequences")
    lengths = np.array([len(sequence) for sequence in sequences], dtype=np.intp)
    if lengths.any() and is_numeric_matrix(sequences):
        raise DataError(
            f"a {len(lengths)} × {lengths[0]} list of lists of numbers is ambiguous: it could be "
            f"{len(lengths)} sequences, or one sequence with {lengths[0]} columns; pass a list of "
            "arrays for the first and one 2-D array for the second"
        )
    non_empty = [sequence for sequence in sequences if len(sequence)]
    types = set(map(type, non_empty))
    if types <= {list, tuple}:
        values: Any = list(chain.from_iterable(non_empty))
    elif types == {pd.Categorical}:
        values = pd.api.types.union_categoricals(non_empty)
    elif types == {np.ndarray} and len({(item.shape[1:], item.dtype) for item in non_empty}) == 1:
        values = np.concatenate(non_empty)
    else:
        values = _stack_tables(list(map(to_table, non_empty)), np.flatnonzero(lengths))
    return replace(to_table(values), lengths=lengths, format_position=format_position)


def _stack_tables(tables: list[Table], sequence_indices: Array) -> pd.DataFrame | Array:
    columns = tables[0].columns
    for index, table in zip(sequence_indices, tables, strict=True):
        if len(table.columns) != len(columns) or (
            len(columns) > 1 and set(table.columns) != set(columns)
        ):
            raise DataError(
                f"sequence {index} has the columns {list(table.columns)}, but sequence "
                f"{sequence_indices[0]} has {list(columns)}"
            )
    frames = [pd.DataFrame(table.values) for table in tables]
    if len(columns) == 1:
        frames = [frame.set_axis(frames[0].columns, axis=1) for frame in frames]
    stacked = pd.concat(frames)
    return stacked if tables[0].is_frame else stacked.to_numpy()


def _split_by_groups(table: Table, groups: Any) -> SequenceTable:
    table, group_ids = extract_row_values(table, groups, "groups")
    try:
        codes, names = pd.factorize(fill_blank_rows(table, group_ids))
    except TypeError:
        raise DataError("groups must be numbers or text, one for each row") from None
    if (codes < 0).any():
        raise DataError(f"{table.format_location(int(np.argmin(codes)))}: the group is missing")
    codes, merged_names = merge_codes(codes, names.tolist())
    row_order = None if (np.diff(codes) >= 0).all() else np.argsort(codes, kind="stable")
    return SequenceTable(table, np.bincount(codes), row_order, merged_names)
