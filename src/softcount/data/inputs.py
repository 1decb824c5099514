"""The tabular input of one call, with its weights, labels and sequences resolved."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.alignment import align_rows
from softcount.data.column_roles import ColumnRoles
from softcount.data.encoded import EncodedData
from softcount.data.outputs import replace_cells, wrap_like_input
from softcount.data.roles import (
    align_to_table,
    extract_column,
    extract_row_values,
    fill_blank_rows,
    find_role_column,
    is_nested,
)
from softcount.data.sequences import parse_sequences
from softcount.data.table import Table, to_table
from softcount.data.time_index import TimeIndex
from softcount.data.weights import exclude_empty_rows, validate_sequence_weights, validate_weights


@dataclass(frozen=True, eq=False)
class FitInputs:
    """Validated rows or sequences, before encoding.

    Parameters
    ----------
    raw_input : object
        `X`, as it was passed.
    full_table : Table
        All rows and columns of `X`.
    table : Table
        The rows to fit, sorted by sequence and time. Rows of weight 0, `role_columns` and
        `column_roles.excluded` are removed.
    weights : ndarray of shape (n_rows,) or (n_sequences,), optional
    labels : ndarray of shape (n_rows,), optional
    lengths : ndarray of shape (n_sequences,), optional
        None for independent rows. Empty sequences are removed.
    retained_mask : ndarray of bool, optional
        For each sequence of `X`, whether it is in `table`.
    sequence_names : list, optional
        The value of `groups` for each sequence of `X`.
    role_columns : mapping of str to hashable, optional
        For each argument that referred to a column of `X`, such as `groups`, the column's name.
    dictionary : mapping, optional
        The labels that each symbol may have, as passed. The estimator validates it.
    column_roles : ColumnRoles, optional
        Set by `apply_roles`.
    all_columns : sequence of hashable, optional
        The columns of `table` before `apply_roles` removed any.
    times : ndarray of shape (n_rows,), optional
        The time of each row of `table`; see `TimeIndex.read_times`.
    groups : ndarray of shape (n_rows,), optional
        The group of each independent row.
    """

    raw_input: Any
    full_table: Table
    table: Table
    weights: Array | None = None
    labels: Array | None = None
    lengths: Array | None = None
    retained_mask: Array | None = None
    sequence_names: list[Any] | None = None
    role_columns: Mapping[str, Hashable] = field(default_factory=dict)
    dictionary: Mapping[Any, Any] | None = None
    column_roles: ColumnRoles = field(default_factory=ColumnRoles)
    all_columns: Sequence[Hashable] | None = None
    times: Array | None = None
    groups: Array | None = None

    @classmethod
    def from_rows(
        cls, data: Any, labels: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Validate independent rows.

        Parameters
        ----------
        data : array-like or frame of shape (n_rows, n_columns)
        labels, sample_weight, groups : array-like of shape (n_rows,) or column name, optional

        Returns
        -------
        FitInputs

        Raises
        ------
        DataError
            If there is nothing to fit, or an argument is invalid.
        """
        table = full_table = _check_has_rows(to_table(data))
        role_columns = _find_role_columns(
            table, groups=groups, labels=labels, sample_weight=sample_weight
        )
        weights = rows = None
        if groups is not None:
            table, groups = extract_row_values(table, groups, "groups")
        if labels is not None:
            table, labels = extract_row_values(table, labels, "labels")
        if sample_weight is not None:
            table, weights = extract_row_values(table, sample_weight, "sample_weight")
            weights = validate_weights(fill_blank_rows(table, weights, 0), table.format_location)
            if not weights.all():
                rows = np.flatnonzero(weights)
                weights = weights[rows]
        table, labels = _select_rows(table, labels, rows)
        groups = groups if groups is None or rows is None else groups[rows]
        return cls(
            data, full_table, table, weights, labels, role_columns=role_columns, groups=groups
        )

    @classmethod
    def from_sequences(
        cls,
        data: Any,
        lengths: Any = None,
        groups: Any = None,
        labels: Any = None,
        sample_weight: Any = None,
        dictionary: Mapping[Any, Any] | None = None,
    ) -> Self:
        """Validate one or more sequences.

        Parameters
        ----------
        data, lengths, groups
            As for `parse_sequences`.
        labels : array-like of shape (n_rows,), list of array-like, or column name, optional
        sample_weight : array-like of shape (n_sequences,) or (n_rows,), or column name, optional
        dictionary : mapping, optional

        Returns
        -------
        FitInputs

        Raises
        ------
        DataError
            If there is nothing to fit, or an argument is invalid.
        """
        if groups is None:
            sequences = parse_sequences(data, lengths)
            full_table = sequences.table
        else:
            source = data if is_nested(data) else to_table(data)
            sequences, full_table = parse_sequences(source, lengths, groups), to_table(source)
        table, lengths = _check_has_rows(sequences.table), sequences.lengths
        sample_weight = align_to_table(sample_weight, table, "sample_weight")
        is_per_sequence = isinstance(sample_weight, pd.Series) and len(sample_weight) < len(table)
        if is_per_sequence and sequences.names is not None:
            sample_weight = align_rows(sample_weight, pd.Index(sequences.names), "sample_weight")
        role_columns = _find_role_columns(
            full_table, groups=groups, labels=labels, sample_weight=sample_weight
        )
        if labels is not None:
            table, labels = extract_row_values(table, labels, "labels")
        rows, weights, retained_mask = sequences.row_order, None, lengths > 0
        if sample_weight is not None:
            table, weights = extract_column(table, sample_weight)
            weights = validate_sequence_weights(
                fill_blank_rows(table, weights), table, lengths, rows
            )
            if not weights[retained_mask].all():
                retained_mask = retained_mask & (weights > 0)
                rows = np.arange(len(table)) if rows is None else rows
                rows = rows[np.repeat(retained_mask, lengths)]
            weights = validate_weights(weights[retained_mask], str)
        table, labels = _select_rows(table, labels, rows)
        return cls(
            data,
            full_table,
            table,
            weights,
            labels,
            lengths[retained_mask],
            retained_mask,
            sequences.names,
            role_columns,
            dictionary,
        )

    def __len__(self) -> int:
        return len(self.table)

    @property
    def time_index(self) -> TimeIndex | None:
        """The source of `times`."""
        return self.column_roles.time_index

    def apply_roles(self, roles: ColumnRoles) -> Self:
        """Remove the columns that are not measurements, and sort each sequence by time.

        Raises
        ------
        DataError
            If the times do not determine the order of shuffled rows.
        """
        if not roles.excluded and roles.time_index is None:
            return self
        table, labels, times = self.table, self.labels, None
        columns = [name for name in table.columns if name not in roles.excluded]
        if not columns:
            raise DataError(f"nothing to fit: {'; '.join(roles.format_warnings())}")
        if roles.time_index is not None and self.lengths is not None:
            times = roles.time_index.read_times(table)
        table = table.select(columns)
        if roles.time_index is not None and self.lengths is not None and times is not None:
            rows = roles.time_index.order_rows(times, self.lengths, table)
            table, labels = _select_rows(table, labels, rows)
            times = times if rows is None else times[rows]
        return replace(
            self,
            table=table,
            labels=labels,
            column_roles=roles,
            all_columns=self.table.columns,
            times=times,
        )

    def restore_columns(self, columns: Collection[Hashable]) -> Self:
        """Put back any of `columns` that was removed because an argument has the same values."""
        role_columns = {
            role: name for role, name in self.role_columns.items() if name not in columns
        }
        if len(role_columns) == len(self.role_columns):
            return self
        table, rows = self.full_table, self.table.source_row_indices
        table = table.select([name for name in table.columns if name not in role_columns.values()])
        table = table if rows is None else table.select_rows(rows)
        return replace(self, table=table, role_columns=role_columns)

    @property
    def row_weights(self) -> Array | None:
        """The weight of each row, shape (n_rows,), or None if the data are unweighted."""
        if self.weights is None or self.lengths is None:
            return self.weights
        return np.repeat(self.weights, self.lengths)

    def drop_unused_columns(self, used_columns: Sequence[Hashable]) -> Self:
        """Keep only the modelled columns of independent rows, which decide if a row is empty."""
        if self.lengths is not None or len(used_columns) == len(self.table.columns):
            return self
        return replace(self, table=self.table.select(used_columns))

    def to_encoded_data(
        self, encoded_groups: tuple[Any, ...], label_codes: Array | None = None
    ) -> EncodedData:
        """Combine encoded rows with these weights and lengths. See `EncodedData`."""
        locator, weights = self.table.make_row_locator(), self.weights
        if self.lengths is None:
            weights = exclude_empty_rows(self.table, weights, self.labels)
        return EncodedData(encoded_groups, locator, weights, self.lengths, label_codes)

    def expand_sequence_values(self, values: Array) -> Array:
        """Expand a value for each retained sequence to one for each of `X`, with 0 if removed."""
        assert self.retained_mask is not None
        expanded = np.zeros(len(self.retained_mask))
        expanded[self.retained_mask] = values
        return expanded

    def format_output(self, values: Array, name: str | Sequence[Hashable]) -> Any:
        """Return per-row results in the row order and container type of `X`.

        Parameters
        ----------
        values : ndarray of shape (n_rows,) or (n_rows, n_outputs)
            In the row order of `table`.
        name : str or sequence of hashable
            The name of a Series, or the column names of a frame.

        Returns
        -------
        ndarray, Series, frame or list of ndarray

        Raises
        ------
        TypeError
            If rows were removed because their weight is 0.
        """
        if len(values) < len(self.full_table):
            raise TypeError("a sample_weight of 0 would drop rows from the result; omit it")
        if self.table.source_row_indices is not None:
            values = values[np.argsort(self.table.source_row_indices)]
        return wrap_like_input(self.raw_input, self.full_table, values, name)

    def fill_missing(self, imputed_cells: Mapping[Hashable, tuple[Array, Array]]) -> Any:
        """Return a copy of `X` with some cells replaced.

        Parameters
        ----------
        imputed_cells : mapping of hashable to (ndarray, ndarray)
            For the name of a column of `table`: indices of rows of `table`, and their new values.

        Returns
        -------
        object
            Of the same type and shape as `X`.
        """
        # `table` may have been renamed to the training columns, so pair the columns by position.
        removed = set(self.role_columns.values())
        indices = (j for j, name in enumerate(self.full_table.columns) if name not in removed)
        index_by_name = dict(zip(self.all_columns or self.table.columns, indices, strict=True))
        source_rows = self.table.source_row_indices
        cells = {
            index_by_name[name]: (rows if source_rows is None else source_rows[rows], values)
            for name, (rows, values) in imputed_cells.items()
        }
        return replace_cells(self.raw_input, self.full_table, cells)


def _check_has_rows(table: Table) -> Table:
    if not len(table):
        raise DataError("the data have no rows")
    return table


def _find_role_columns(table: Table, **arguments: Any) -> dict[str, Hashable]:
    """Map each argument to the column that extracting the arguments in order removes."""
    role_columns: dict[str, Hashable] = {}
    for role, values in arguments.items():
        name = find_role_column(table, align_to_table(values, table, role))
        if name is not None and name in table.columns and len(table.columns) > 1:
            role_columns[role] = name
            table = table.drop_column(name)
    return role_columns


def _select_rows(
    table: Table, labels: Array | None, rows: Array | None
) -> tuple[Table, Array | None]:
    if not table.columns:
        raise DataError("no column is left to fit after removing groups, labels and sample_weight")
    if rows is None:
        return table, labels
    return table.select_rows(rows), None if labels is None else labels[rows]
