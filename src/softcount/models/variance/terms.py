"""The random terms of a mixed model: a grouping factor and a formula each."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from softcount.core.coefficients import INTERCEPT
from softcount.core.errors import DataError, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.formulas.design import Design
from softcount.data.formulas.expressions import Variables
from softcount.data.formulas.parsing import ParsedFormula, parse_formula
from softcount.data.state import State, get_field, get_list
from softcount.data.table import Table, to_table
from softcount.models.variance.kinship import KinshipStructure

RESIDUAL_NAME = "residual_variance"
MAX_EFFECT_COUNT = 20

_INTERCEPT_FORMULA = "~ 1"
_INTERCEPT_PATTERN = re.compile(r"\s*~?\s*1\s*")  # Recognized without importing formulaic.


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Correlated random effects for each level of one grouping factor.

    Attributes
    ----------
    name : str
    columns : sequence of hashable
        The columns whose combinations are the levels. The term of `groups` has none.
    formula : str
    effect_names : sequence of str
    design : Design or None
        None for an intercept alone.
    text_columns : sequence of str
        The categorical columns of `formula`.
    """

    name: str = "group"
    columns: Sequence[Hashable] = ()
    formula: str = _INTERCEPT_FORMULA
    effect_names: Sequence[str] = ("intercept",)
    design: Design | None = None
    text_columns: Sequence[str] = ()

    @classmethod
    def from_table(cls, name: str, columns: Sequence[Hashable], formula: str, table: Table) -> Self:
        """Learn the levels and transforms of `formula` from the training `table`."""
        if (parsed := _parse_terms(formula)) is None:
            return cls(name, columns)
        cells = {
            key: column.get_column(0) for key, column in _select_columns(parsed, table).items()
        }
        text_columns = [
            key
            for key, values in cells.items()
            if pd.api.types.infer_dtype(values) in ("string", "categorical")
        ]
        orders = {
            key: values.dtype.categories
            for key, values in cells.items()
            if isinstance(values.dtype, pd.CategoricalDtype)
        }
        variables = _read_variables(parsed, table, text_columns)
        design = Design.from_variables(parsed, variables, orders)
        names = design.make_matrix(variables)[0]
        names = ["intercept" if item == INTERCEPT else item for item in names]
        return cls(name, columns, formula, names, design, text_columns)

    @classmethod
    def from_state(cls, state: State, max_count: int = MAX_EFFECT_COUNT) -> Self:
        """Invert `to_state`, without evaluating the formula. Raise a `DataError` if invalid."""
        parsed = _parse_terms(formula := get_field(state, "formula", str))
        if not 0 < len(effect_names := get_list(state, "effect_names", str)) <= max_count:
            raise DataError(f"'effect_names' must have from 1 to {max_count} entries")
        return cls(
            get_field(state, "name", str),
            get_list(state, "columns", Hashable),
            formula,
            effect_names,
            Design.from_state(parsed, state) if parsed else None,
            get_list(state, "text_columns", str),
        )

    def to_state(self) -> State:
        """Return the term for a model file."""
        lists = {key: list(vars(self)[key]) for key in ("columns", "effect_names", "text_columns")}
        design = self.design.to_state() if self.design else {}
        return {"name": self.name, "formula": self.formula, **lists, **design}

    @property
    def parameter_name(self) -> str:
        """The key of its variance, or covariance matrix, in `params_`."""
        return f"{self.name}_{'variance' if len(self.effect_names) == 1 else 'covariance'}"

    @property
    def formula_columns(self) -> list[str]:
        """The names of the columns that `formula` reads."""
        references = self.design.formula.references if self.design else ()
        return list(dict.fromkeys(name for name, _ in references))

    def read_groups(self, table: Table) -> Table:
        """Return one column of level names. Those of several `columns` are joined by colons."""
        if len(self.columns) == 1:
            return table.select(self.columns)
        factors = [
            KinshipStructure.from_inputs(table, table.select([column]), None)
            for column in self.columns
        ]
        codes = pd.DataFrame(dict(enumerate(factor.individual_indices for factor in factors)))
        grouped = codes.where(codes >= 0).groupby(list(codes))
        escaped = [[str(name).replace(":", r"\:") for name in item.names] for item in factors]
        labels = [
            ":".join(names[int(code)] for names, code in zip(escaped, key, strict=True))
            for key in grouped.size().index
        ]
        indices = grouped.ngroup().fillna(-1).to_numpy(int)
        return to_table(pd.DataFrame({self.name: np.array([*labels, None], object)[indices]}))

    def build_matrix(self, table: Table) -> Array:
        """Return the columns (n_rows, q) of `formula`, with NaN where a cell is missing."""
        matrix = np.ones((len(table), 1))
        if self.design is not None:
            variables = _read_variables(self.design.formula, table, self.text_columns)
            matrix = self.design.make_matrix(variables)[1]
        if matrix.shape[1] != len(self.effect_names):
            raise DataError(f"the stored effects do not match the formula {self.formula!r}")
        return matrix


def make_terms(formulas: Mapping[str, str], table: Table, has_groups: bool) -> list[RandomTerm]:
    """Return the term of `groups`, if `has_groups`, followed by those of the setting `formulas`."""
    terms = [RandomTerm()] if has_groups else []
    for key, formula in formulas.items():
        for columns in resolve_grouping(key, table.columns):
            term = RandomTerm.from_table(":".join(map(str, columns)), columns, formula, table)
            if (count := len(term.effect_names)) > MAX_EFFECT_COUNT:
                raise DataError(
                    f"the formula {formula!r} gives each level of {term.name!r} {count} correlated "
                    f"effects, but the limit is {MAX_EFFECT_COUNT}; a factor with many levels can "
                    f"be nested instead, as '{term.name}/column'"
                )
            while term.name in ["residual", *(other.name for other in terms)]:
                term = replace(term, name=f"{term.name}_effect")
            terms.append(term)
    return terms


def resolve_grouping(key: Hashable, available: Collection[Hashable]) -> list[list[Hashable]]:
    """Return the columns of each factor of `key`: "a", "a:b", or "a/b" for both of those.

    Raises
    ------
    DataError
        If a column is not `available`.
    """
    by_name = {str(column): column for column in available}
    if str(key) in by_name:
        return [[by_name[str(key)]]]
    factors: list[list[Hashable]] = [[]]
    for part in str(key).split("/"):
        names = [name.strip() for name in part.split(":")]
        for name in (name for name in names if name not in by_name):
            raise DataError(
                Option("random_effects"),
                f" refers to {name!r}, which is not a column; the data have "
                f"{format_list(list(available))}",
            )
        factors.append([*factors[-1], *(by_name[name] for name in names)])
    return factors[1:]


def list_candidate_columns(formulas: Mapping[str, str]) -> list[str]:
    """Return the names of the columns that the setting `formulas` may refer to."""
    names = []
    for key, formula in formulas.items():
        parsed = _parse_terms(formula)
        names += [key, *map(str.strip, re.split("[/:]", key))]
        names += [name for name, _ in parsed.references] if parsed else []
    return list(dict.fromkeys(names))


def _parse_terms(formula: str) -> ParsedFormula | None:
    """Validate `formula`. Return None if it is an intercept alone."""
    if _INTERCEPT_PATTERN.fullmatch(formula):
        return None
    parsed = parse_formula(formula)
    if parsed.response is not None or any(lag for _, lag in parsed.references):
        raise DataError(
            f"the formula {formula!r} of a mixed model cannot have a response or lags; "
            "write it as '~ x', and pass the response separately"
        )
    return parsed


def _select_columns(formula: ParsedFormula, table: Table) -> dict[str, Table]:
    by_name = {str(column): column for column in table.columns}
    return {name: table.select([by_name.get(name, name)]) for name, _ in formula.references}


def _read_variables(formula: ParsedFormula, table: Table, text_columns: Sequence[str]) -> Variables:
    columns = {
        name: pd.Series(column.get_column(0)).to_numpy(object, na_value=np.nan)
        if name in text_columns
        else column.to_float_array()[:, 0]
        for name, column in _select_columns(formula, table).items()
    }
    return Variables(columns, np.arange(len(table)), table.make_row_locator())
