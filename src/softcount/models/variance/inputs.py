"""The arguments of `VarianceComponents.fit`, resolved to columns."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.column_roles import ColumnRoles, infer_column_roles
from softcount.data.outputs import wrap_like_input
from softcount.data.roles import align_to_table, extract_row_values, find_role_column
from softcount.data.table import Table, to_array, to_table
from softcount.data.weights import validate_weights
from softcount.models.variance.data import DecorrelatedData, TermData
from softcount.models.variance.design_matrix import DesignMatrixSpec
from softcount.models.variance.kinship import KinshipLike, KinshipStructure
from softcount.models.variance.terms import RandomTerm


@dataclass(frozen=True, eq=False)
class VarianceInputs:
    """The columns of one call. Rows with weight 0 or without a response are retained.

    Attributes
    ----------
    table : Table
        All of `X`.
    covariates : Table
        The columns of `X` that no other argument names. There may be none.
    response, groups, weights : Table or None
        A single column each.
    kinship : array-like, frame or None
        As passed. Simulated data have the validated `KinshipStructure`.
    role_columns : dict of str to hashable
        For each argument that referred to a column of `X`, that name.
    """

    table: Table
    covariates: Table
    response: Table | None
    groups: Table | None
    weights: Table | None
    kinship: KinshipLike | KinshipStructure | None
    role_columns: dict[str, Hashable]

    @classmethod
    def from_arguments(
        cls,
        X: object,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        kinship: KinshipLike | KinshipStructure | None = None,
        fitted_columns: Collection[Hashable] = (),
    ) -> Self:
        """Resolve the arguments of `VarianceComponents.fit`.

        `fitted_columns` remain covariates, even if an argument has the same values.

        Raises
        ------
        DataError
            If there are no rows, the lengths differ, or a named column is absent or named twice.
        """
        arguments = {"y": y, "groups": groups, "sample_weight": sample_weight}
        table = _make_empty_table(list(arguments.values())) if X is None else to_table(X)
        if not len(table):
            raise DataError("the data have no rows")
        names = [name for name in arguments.values() if isinstance(name, str)]
        if len(set(names)) < len(names):
            raise DataError(f"y, groups and sample_weight must name different columns, not {names}")
        response, group_column, weights = (
            _resolve_column(table, value, role) for role, value in arguments.items()
        )
        role_columns: dict[str, Hashable] = {}
        for role, values in arguments.items():
            name = find_role_column(table, align_to_table(values, table, role), allow_only=True)
            if name is not None and (isinstance(values, str) or name not in fitted_columns):
                role_columns[role] = name
        covariates = table.select([c for c in table.columns if c not in role_columns.values()])
        return cls(table, covariates, response, group_column, weights, kinship, role_columns)

    def drop_grouping_columns(self, terms: Sequence[RandomTerm]) -> Self:
        """Remove the grouping columns of `terms` from `covariates`."""
        grouping_columns = {column for term in terms for column in term.columns}
        names = [name for name in self.covariates.columns if name not in grouping_columns]
        return replace(self, covariates=self.covariates.select(names))

    def infer_column_roles(self) -> ColumnRoles:
        """Find the covariates that only number the rows. A time or a repeated id is an effect."""
        table = self.covariates
        excluded = infer_column_roles(table, allow_empty=True).excluded
        return ColumnRoles(
            {
                name: role
                for name, role in excluded.items()
                if role != "time"
                and (column := table.values[name]).dtype.kind in "iuf"
                and column.is_unique
            }
        )

    @property
    def lengths(self) -> None:
        """None, because the records do not form sequences."""

    def format_output(self, values: Array, names: Sequence[Hashable]) -> Any:
        """Return the one column of `values` (n_rows, 1) in the container type of `X`."""
        return wrap_like_input(self.table.values, self.table, values, list(names))

    def read_factor(self, term: RandomTerm) -> KinshipStructure:
        """Return the levels of `term`, and the level of each row."""
        if term.columns:
            return KinshipStructure.from_inputs(self.table, term.read_groups(self.table), None)
        if isinstance(self.kinship, KinshipStructure):
            return self.kinship
        return KinshipStructure.from_inputs(self.covariates, self.groups, self.kinship)

    def decorrelate_records(
        self,
        design: DesignMatrixSpec,
        terms: Sequence[RandomTerm],
        fixed_mask: Array,
        fixed_values: Array | float,
    ) -> tuple[DecorrelatedData, list[str]]:
        """Encode the complete records.

        Parameters
        ----------
        design : DesignMatrixSpec
        terms : sequence of RandomTerm
        fixed_mask, fixed_values
            As for `DecorrelatedData.from_records`.

        Returns
        -------
        data : DecorrelatedData
        warnings : list of str
            Reports the rows that have a response but are incomplete.

        Raises
        ------
        DataError
            If a value is invalid, or no record is complete.
        """
        response, weights = self.read_responses(), self.read_weights()
        matrix = design.build_matrix(self.covariates)
        factors = [self.read_factor(term) for term in terms]
        term_values = [term.build_matrix(self.table) for term in terms]
        has_response = ~np.isnan(response) & (weights > 0)
        is_complete = has_response.copy()
        for values in [matrix.dense, *term_values]:
            is_complete &= ~np.isnan(values @ np.ones(values.shape[1]))
        for factor in factors:
            is_complete &= factor.individual_indices >= 0
        if not is_complete.any():
            raise DataError("no row has a response, a group and all its fixed effects")
        warnings = []
        if len(incomplete_rows := np.flatnonzero(has_response & ~is_complete)):
            warnings.append(
                f"{len(incomplete_rows):,} of {has_response.sum():,} records are excluded because "
                "a group or a fixed effect is missing; the first is "
                f"{self.covariates.format_location(incomplete_rows[0])}"
            )
        rows = np.flatnonzero(is_complete)
        term_data = [
            TermData.from_rows(factor, values, weights * is_complete)
            for factor, values in zip(factors, term_values, strict=True)
        ]
        data = DecorrelatedData.from_records(
            matrix.take_rows(rows),
            response[rows],
            weights[rows],
            term_data,
            fixed_mask,
            fixed_values,
        )
        return data, warnings

    def read_responses(self) -> Array:
        """Return the response of each row, or raise a `DataError` if none was passed."""
        if self.response is None:
            raise DataError("pass the response as y: an array, or a column name")
        return self.response.to_float_array()[:, 0]

    def read_weights(self) -> Array:
        """Return the number of repetitions of each row."""
        if self.weights is None:
            return np.ones(len(self.covariates))
        column = self.weights.to_float_array()
        if self.response is not None and np.isnan(column).any():
            # A row without a response, such as a blank row, needs no weight.
            column = np.where(
                np.isnan(column) & pd.isna(self.response.values).to_numpy(), 0, column
            )
        weights = validate_weights(column[:, 0], self.weights.format_location)
        self.weights.raise_if_invalid(
            column % 1 != 0, column, "is not an integer number of repetitions"
        )
        return weights


def _make_empty_table(arguments: list[ArrayLike | None]) -> Table:
    """Return a table without columns that has the index of the first array in `arguments`."""
    values = next((value for value in arguments if not isinstance(value, str | None)), ())
    if isinstance(values, pd.Series):
        return Table(pd.DataFrame(index=values.index), [], has_row_labels=True)
    return Table(pd.DataFrame(index=range(len(np.atleast_1d(to_array(values))))), [])


def _resolve_column(table: Table, value: ArrayLike | None, role: str) -> Table | None:
    if value is None:
        return None
    if isinstance(value, str):
        return table.select([value])
    index = table.values.index if table.is_frame else None
    return to_table(pd.DataFrame({role: extract_row_values(table, value, role)[1]}, index=index))
