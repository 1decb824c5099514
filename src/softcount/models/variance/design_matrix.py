"""The design matrix of the fixed effects."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from softcount.core.errors import DataError, Option, issue_warning
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.categories import factorize_column, get_level_indices, merge_codes, order_levels
from softcount.data.column_names import classify_name
from softcount.data.column_statistics import format_unknown_values
from softcount.data.table import Table
from softcount.models.variance.terms import RandomTerm

# A column with more levels than this, and than half the row count, is taken to be an identifier.
_LEVEL_COUNT_THRESHOLD = 20
_MAX_DENSE_LEVEL_COUNT = 30

MAX_DENSE_ORDER = 12_000
"""The largest system of equations that is solved as a dense matrix, of which a fit holds six."""


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The columns of the fixed effects. Those of factors with many levels are sparse.

    Attributes
    ----------
    dense : ndarray of shape (n_rows, D)
        The intercept is first. A row with a missing cell or an unknown category contains NaN.
    indicators : sparse array of shape (n_rows, n_coefficients - D), or None
    is_dense : ndarray of bool, shape (n_coefficients,)
    """

    dense: Array
    indicators: sparse.csr_array | None
    is_dense: Array

    def take_rows(self, rows: Array) -> "DesignMatrix":
        """Return the rows with the indices `rows`."""
        indicators = None if self.indicators is None else self.indicators[rows]
        return DesignMatrix(self.dense.take(rows, 0), indicators, self.is_dense)

    def multiply_coefficients(self, coefficients: Array) -> Array:
        """Return the linear predictor of each row."""
        product = np.einsum("ij,j->i", self.dense, coefficients[self.is_dense])
        if self.indicators is not None:
            product += self.indicators @ coefficients[~self.is_dense]
        return product


@dataclass(frozen=True)
class DesignMatrixSpec:
    """An intercept, a slope for each numeric column, and treatment contrasts for each other column.

    Attributes
    ----------
    levels : dict of hashable to list or None
        For each covariate, its categories with the reference level first, or None if it is numeric.
    """

    levels: dict[Hashable, list[Hashable] | None]

    @classmethod
    def from_table(cls, table: Table) -> Self:
        """Infer the type and levels of each column.

        Raises
        ------
        DataError
            If a column has no values, or too many categories.
        """
        return cls({name: _infer_levels(table, index) for index, name in enumerate(table.columns)})

    @property
    def coefficient_names(self) -> list[str]:
        """The name of each column of the design matrix."""
        names = ["intercept"]
        for column, levels in self.levels.items():
            name = f"column {column}" if isinstance(column, int) else str(column)
            names += [name] if levels is None else [f"{name}={level}" for level in levels[1:]]
        return names

    def check_levels(self, table: Table) -> None:
        """Raise `DataError` for a category that has no coefficient, and hence no likelihood."""
        for name, levels in self.levels.items():
            if levels is not None:
                codes, values = factorize_column(column := table.select([name]), 0)
                if ((indices := get_level_indices(levels, values, match_variants=True)) < 0).any():
                    cells = format_unknown_values(column, 0, codes, values, indices)
                    raise DataError(f"{cells} not seen in training, so it has no fixed effect")

    def build_matrix(self, table: Table) -> DesignMatrix:
        """Encode the covariates in `table`, which has the training column names."""
        blocks, sparse_blocks, is_dense = [np.ones((len(table), 1))], [], [True]
        for name, levels in self.levels.items():
            column = table.select([name])
            if levels is None:
                blocks.append(column.to_float_array())
                is_dense.append(True)
                continue
            codes = encode_levels(column, levels, "the row is treated as incomplete")
            blocks[0][codes < 0] = np.nan
            is_dense += [len(levels) <= _MAX_DENSE_LEVEL_COUNT] * (len(levels) - 1)
            if len(levels) <= _MAX_DENSE_LEVEL_COUNT:
                blocks.append(codes[:, None] == np.arange(1, len(levels)))
            else:
                rows = np.flatnonzero(codes > 0)
                entries = np.ones(len(rows)), (rows, codes[rows] - 1)
                sparse_blocks.append(sparse.csr_array(entries, (len(table), len(levels) - 1)))
        indicators = sparse.hstack(sparse_blocks, format="csr") if sparse_blocks else None
        return DesignMatrix(np.hstack(blocks), indicators, np.array(is_dense))


@dataclass(frozen=True)
class FormulaMatrixSpec(DesignMatrixSpec):
    """The columns of a formula, which `term` evaluates. `levels` is empty."""

    term: RandomTerm

    @classmethod
    def from_formula(cls, formula: str, table: Table) -> Self:
        """Learn the levels and transforms of `formula`, which must have an intercept."""
        term = RandomTerm.from_table("fixed", (), formula, table)
        if term.effect_names[0] != "intercept":
            raise DataError(Option("fixed_effects", formula), " must have an intercept")
        return cls({}, term)

    @property
    def coefficient_names(self) -> list[str]:
        return list(self.term.effect_names)

    def build_matrix(self, table: Table) -> DesignMatrix:
        matrix = self.term.build_matrix(table)
        return DesignMatrix(matrix, None, np.ones(matrix.shape[1], dtype=bool))


def encode_levels(column: Table, levels: Sequence[Hashable], consequence: str) -> Array:
    """Map each cell to its index in `levels`, and warn of unknown values.

    Parameters
    ----------
    column : Table
        A single column.
    levels : sequence of hashable
    consequence : str
        The end of the warning: how an unknown value is handled.

    Returns
    -------
    ndarray of int, shape (n_rows,)
        -1 for a missing or unknown value.
    """
    codes, values = factorize_column(column, 0)
    indices = get_level_indices(levels, values, match_variants=True)
    if unknown := [value for value, index in zip(values, indices, strict=True) if index < 0]:
        name = column.columns[0]
        issue_warning(
            f"column {name!r}: {format_list(unknown)} not seen in training; {consequence}"
        )
    return np.append(indices, -1)[codes]


def _infer_levels(table: Table, index: int) -> list[Hashable] | None:
    column, name = table.get_column(index), table.columns[index]
    if pd.isna(column).all():
        raise DataError(f"column {name!r} has no values")
    # Herd ids and postcodes are not quantities.
    is_code = classify_name(name) in ("identifier", "code")
    if column.dtype.kind in "biuf" and not is_code:
        return None
    _, values = merge_codes(*factorize_column(table, index))
    is_categorical = is_code or isinstance(column.dtype, pd.CategoricalDtype)
    if not is_categorical and any(isinstance(value, int | float) for value in values):
        return None  # Numbers with dtype object. `build_matrix` raises for any text among them.
    if len(values) > max(_LEVEL_COUNT_THRESHOLD, len(table) / 2):
        raise DataError(
            f"column {name!r} has {len(values):,} categories in {len(table):,} rows, too many for "
            "a fixed effect; if it identifies individuals, pass it as ",
            Option("groups"),
        )
    return order_levels(column.dtype, values)
