"""All the formulas of one model, applied to its input."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias, cast, get_args

import numpy as np
import pandas as pd

from softcount.core.coefficients import TermBasis
from softcount.core.domains import Real
from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.core.validation import to_float_array
from softcount.data.formulas.design import Design, compute_term_basis
from softcount.data.formulas.expressions import Variables
from softcount.data.formulas.parsing import ParsedFormula, parse_formula
from softcount.data.inputs import FitInputs
from softcount.data.state import State, get_field, get_list
from softcount.data.table import Table

Role: TypeAlias = Literal["terms", "value", "response", "weights", "transitions", "start"]
"""What a formula computes: a family's terms, one number for each row (such as an offset), a
transformed response, or the terms of a latent parameter."""

LATENT_ROLES = ("weights", "transitions", "start")
_MAX_SUMMARY_ROWS = 20_000
_NUMERIC_TYPES = ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")


@dataclass(frozen=True)
class FormulaSpec:
    """A formula's `text` and `role`. `dot_columns` are the columns that `.` stands for."""

    text: str
    role: Role
    dot_columns: tuple[str, ...] = ()

    def parse(self) -> ParsedFormula:
        """Return the validated formula."""
        return parse_formula(self.text, self.dot_columns)


@dataclass(frozen=True, eq=False)
class Covariates:
    """The formulas of a model, by key, and what they learned from the training data.

    Attributes
    ----------
    specs : mapping of str to FormulaSpec
        The key of a latent formula is its role, and that of a response is its column name.
    designs : mapping of str to Design
    bases : mapping of str to TermBasis
        For each formula that has coefficients.
    columns : sequence of hashable
        The columns that the formulas read.
    exogenous_columns : sequence of hashable
        Those of `columns` that are not modelled.
    text_columns : sequence of hashable
        Those of `columns` that are categorical.
    quantiles : mapping of str to list
        A low, the median and a high value of each of `columns`; for text, one frequent value.
    is_markov, is_grouped : bool
        Whether sequences are time series, or groups of rows from one component.
    """

    specs: Mapping[str, FormulaSpec]
    designs: Mapping[str, Design]
    bases: Mapping[str, TermBasis]
    columns: Sequence[Hashable]
    exogenous_columns: Sequence[Hashable]
    text_columns: Sequence[Hashable]
    quantiles: Mapping[str, list[Any]]
    is_markov: bool
    is_grouped: bool

    @classmethod
    def from_inputs(
        cls,
        specs: Mapping[str, FormulaSpec],
        inputs: FitInputs,
        modelled_columns: Collection[Hashable],
        is_markov: bool,
    ) -> Self:
        """Learn levels, transforms and bases from training data.

        Raises
        ------
        DataError
            If a column is absent, or the terms of a formula are collinear.
        """
        table = inputs.table
        by_name = {str(column): column for column in table.columns}
        for spec in specs.values():
            if absent := [name for name, _ in spec.parse().references if name not in by_name]:
                raise DataError(
                    f"the formula {spec.text!r} refers to {absent[0]!r}, which is not a column; "
                    f"the data have {format_list(table.columns)}"
                )
        names = {name for spec in specs.values() for name, _ in spec.parse().references}
        columns = [column for column in table.columns if str(column) in names]
        cells = {column: table.select([column]).get_column(0) for column in columns}
        text_columns = [
            column
            for column in columns
            if pd.api.types.infer_dtype(cells[column]) not in _NUMERIC_TYPES
        ]
        exogenous = [column for column in columns if column not in modelled_columns]
        is_grouped = not is_markov and inputs.lengths is not None
        result = cls(specs, {}, {}, columns, exogenous, text_columns, {}, is_markov, is_grouped)
        variables = result.read_variables(table, inputs.lengths)
        orders = {
            str(column): cells[column].dtype.categories
            for column in text_columns
            if isinstance(cells[column].dtype, pd.CategoricalDtype)
        }
        designs = {
            key: Design.from_variables(spec.parse(), variables, orders)
            for key, spec in specs.items()
        }
        result = replace(result, designs=designs)
        quantiles = {name: _summarize_column(values) for name, values in variables.columns.items()}
        return replace(result, bases=result.compute_bases(variables), quantiles=quantiles)

    def compute_bases(self, variables: Variables) -> dict[str, TermBasis]:
        """Orthonormalize the terms of each formula, on the rows in which it applies."""
        named = {key: design.make_matrix(variables) for key, design in self.designs.items()}
        is_retained = self.find_retained_rows({k: v[1] for k, v in named.items()}, variables)
        if not is_retained.any():
            raise DataError("no row has all the covariates and lags that the formulas require")
        bases = {}
        for key, (names, matrix) in named.items():
            spec = self.specs[key]
            if spec.role in ("terms", *LATENT_ROLES):
                is_used = is_retained & self._find_relevant_rows(spec.role, variables.steps)
                is_used &= ~_find_missing_rows(matrix)
                rows = matrix if is_used.all() else matrix[is_used]
                bases[key] = compute_term_basis(names, rows, repr(spec.text))
            elif matrix.shape[1] != 1 or self.designs[key].levels:
                raise DataError(f"{spec.parse().factors[0].text} must be one number for each row")
        return bases

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore and validate the result of `to_state`. No formula is evaluated."""
        specs, designs, bases = {}, {}, {}
        column_lists = [
            get_field(state, key, list) for key in ("columns", "exogenous_columns", "text_columns")
        ]
        for key, item in get_field(state, "formulas", dict).items():
            text, role = get_field(item, "text", str), get_field(item, "role", str)
            if role not in get_args(Role):
                raise DataError(f"the formula {text!r} has the unknown role {role!r}")
            specs[key] = spec = FormulaSpec(
                text, cast(Role, role), tuple(get_list(item, "dot_columns", str))
            )
            designs[key] = Design.from_state(spec.parse(), item)
            if not {name for name, _ in spec.parse().references} <= set(map(str, column_lists[0])):
                raise DataError(f"the formula {text!r} refers to a column that the model lacks")
            if role in ("terms", *LATENT_ROLES):
                bases[key] = deserialize_basis(get_field(item, "basis", dict))
        flags = [get_field(state, key, bool) for key in ("is_markov", "is_grouped")]
        quantiles = get_field(state, "quantiles", dict)
        if any(len(get_field(quantiles, str(name), list)) != 3 for name in column_lists[0]):
            raise DataError("quantiles must have three values for each covariate")
        columns, exogenous, text_columns = column_lists
        return cls(specs, designs, bases, columns, exogenous, text_columns, quantiles, *flags)

    def to_state(self) -> State:
        """Return the entry "covariates" of a model file."""
        formulas = {
            key: {"text": spec.text, "role": spec.role, "dot_columns": list(spec.dot_columns)}
            | dict(self.designs[key].to_state())
            | ({"basis": serialize_basis(self.bases[key])} if key in self.bases else {})
            for key, spec in self.specs.items()
        }
        return {"formulas": formulas} | {
            item.name: getattr(self, item.name) for item in fields(self)[3:]
        }

    @cached_property
    def max_lag(self) -> int:
        """The largest lag in any formula."""
        return max((self._get_lag(spec) for spec in self.specs.values()), default=0)

    @cached_property
    def presample_count(self) -> int:
        """The number of rows at the start of a time series that only supply lags."""
        lags = (self._get_lag(spec) - (spec.role == "transitions") for spec in self.specs.values())
        return max([0, *lags])

    @property
    def term_columns(self) -> list[Hashable]:
        """The `columns` that some formula other than a transformed response reads."""
        specs = [spec for spec in self.specs.values() if spec.role != "response"]
        names = {name for spec in specs for name, _ in spec.parse().references}
        return [column for column in self.columns if str(column) in names]

    def get_column_levels(self) -> dict[Hashable, Sequence[Any]]:
        """Return the levels of the `text_columns` that are categorical factors."""
        levels = {
            name: design.levels[factor.text]
            for design in self.designs.values()
            for factor in design.formula.factors
            for name, _ in factor.iter_references()
            if factor.text in design.levels
        }
        return {name: levels[str(name)] for name in self.text_columns if str(name) in levels}

    @property
    def derived_columns(self) -> list[str]:
        """The names of the transformed responses, which become columns of the table."""
        return [key for key, spec in self.specs.items() if spec.role == "response"]

    def read_variables(self, table: Table, lengths: Array | None) -> Variables:
        """Convert the `columns` of `table`, whose sequences have `lengths`."""
        columns = {}
        for name in self.columns:
            selected = table.select([name])
            if name in self.text_columns:
                cells = pd.Series(selected.get_column(0)).astype(object)
                columns[str(name)] = cells.where(cells.notna(), np.nan).to_numpy()
            else:
                columns[str(name)] = selected.to_float_array()[:, 0]
        steps = np.arange(len(table))
        if lengths is not None:
            steps -= np.repeat(np.cumsum(lengths) - lengths, lengths)
        return Variables(columns, steps, table.make_row_locator())

    def make_matrix(self, key: str, variables: Variables) -> Array:
        """Return the matrix (N, P) of formula `key`; orthonormal, if it has coefficients."""
        names, matrix = self.designs[key].make_matrix(variables)
        basis = self.bases.get(key)
        if len(names) != (len(basis) if basis else 1):
            raise DataError(f"the stored terms do not match the formula {self.specs[key].text!r}")
        return matrix @ basis.inverse if basis else matrix

    def find_retained_rows(self, matrices: Mapping[str, Array], variables: Variables) -> Array:
        """Return a mask (N,). A time series keeps its interior rows, even without covariates."""
        is_retained = variables.steps >= (self.presample_count if self.is_markov else 0)
        for key, matrix in matrices.items():
            spec, is_missing = self.specs[key], _find_missing_rows(matrix)
            if not self.is_markov and spec.role != "response":
                is_retained &= ~is_missing
            elif spec.role in LATENT_ROLES:
                is_missing &= is_retained & self._find_relevant_rows(spec.role, variables.steps)
                for row in np.flatnonzero(is_missing)[:1].tolist():
                    name, lag = next(
                        (name, lag)
                        for name, lag in spec.parse().references
                        if pd.isna(variables.columns[name][row - lag])
                    )
                    raise DataError(
                        f"{variables.format_location(row - lag)}, column {name!r}: the covariate "
                        f"of the {spec.role} is missing; fill it in, or end the sequence there"
                    )
        return is_retained

    def _find_relevant_rows(self, role: Role, steps: Array) -> Array:
        """Return a mask (N,) of the rows in which a formula with `role` affects the likelihood."""
        if role in ("start", "transitions"):
            return (steps == self.presample_count) == (role == "start")
        return np.ones(len(steps), dtype=bool)

    @staticmethod
    def _get_lag(spec: FormulaSpec) -> int:
        return max((lag for _, lag in spec.parse().references), default=0)


def _summarize_column(values: Array) -> list[Any]:
    known = pd.Series(values[:: 1 + len(values) // _MAX_SUMMARY_ROWS]).dropna()
    if values.dtype == object:
        return known.mode().tolist()[:1] * 3 or [None] * 3
    return known.quantile([0.005, 0.5, 0.995], interpolation="nearest").fillna(0.0).tolist()


def _find_missing_rows(matrix: Array) -> Array:
    return np.isnan(matrix @ np.ones(matrix.shape[1]))


def serialize_basis(basis: TermBasis) -> State:
    """Return `basis` for a model file."""
    return {"names": list(basis.names), "factor": basis.factor, "means": basis.means}


def deserialize_basis(state: State) -> TermBasis:
    """Restore and validate the result of `serialize_basis`."""
    names = get_list(state, "names", str)
    factor, means = (to_float_array(key, get_field(state, key)) for key in ("factor", "means"))
    if not names or factor.shape != (len(names),) * 2 or means.shape != (len(names),):
        raise DataError("the factor and the means of a basis must have an entry for each term")
    Real(factor.shape).validate_value("factor", factor)
    Real(means.shape).validate_value("means", means)
    if not (np.diagonal(factor) > 0).all():
        raise DataError("the diagonal of the factor of a basis must be positive")
    return TermBasis(names, factor, means)
