"""The design matrix of a formula, with everything that it learned from the training data."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from softcount.core.coefficients import INTERCEPT, TermBasis
from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.categories import get_level_indices, sort_levels
from softcount.data.formulas.expressions import (
    CATEGORY,
    MAX_TERM_COUNT,
    Expression,
    Variables,
)
from softcount.data.formulas.parsing import ParsedFormula
from softcount.data.state import State, get_distinct_values, get_field

# A column is collinear if the earlier columns leave this fraction of its spread, or of its size.
_MIN_RELATIVE_SPREAD, _MIN_RELATIVE_SIZE = 1e-7, 1e-12
_QR_BLOCK_SIZE = 4096


@dataclass(frozen=True, eq=False)
class Design:
    """Converts rows to the P columns of a formula's right-hand side.

    Attributes
    ----------
    formula : ParsedFormula
    levels : mapping of str to list
        The levels of each categorical factor. The first is the reference.
    transform_states : dict
        See `Variables.evaluate_expression`.
    """

    formula: ParsedFormula
    levels: Mapping[str, Sequence[Hashable]]
    transform_states: dict[str, Any]

    @classmethod
    def from_variables(
        cls, formula: ParsedFormula, variables: Variables, level_orders: Mapping[str, pd.Index]
    ) -> Self:
        """Learn from training rows. `level_orders` has the categories of categorical dtypes."""
        states: dict[str, Any] = {}
        levels = {}
        for factor in formula.factors:
            values = variables.evaluate_expression(factor, states)
            if factor.operation == CATEGORY or values.dtype == object:
                column = next(factor.iter_references(), ("", 0))[0]
                levels[factor.text] = _find_levels(factor, values, level_orders.get(column))
        return cls(formula, levels, states)

    @classmethod
    def from_state(cls, formula: ParsedFormula, state: State) -> Self:
        """Restore the result of `to_state`."""
        levels = get_field(state, "levels", dict)
        levels = {name: get_distinct_values(levels, name) for name in levels}
        return cls(formula, levels, get_field(state, "transforms", dict))

    def to_state(self) -> State:
        """Return the learned values, for a model file."""
        return {"levels": dict(self.levels), "transforms": self.transform_states}

    def make_matrix(self, variables: Variables) -> tuple[list[str], Array]:
        """Return the names of the columns, and the matrix (N, P), with NaN for missing covariates.

        Raises
        ------
        DataError
            If a level did not occur in training, or there are too many columns.
        """
        factors = {
            factor: variables.evaluate_expression(factor, self.transform_states)
            for factor in self.formula.factors
        }
        if (count := self._count_columns(factors)) > MAX_TERM_COUNT:
            raise DataError(
                f"the formula has {count:,} columns, but the limit is {MAX_TERM_COUNT:,}; check "
                f"the levels of {format_list(list(self.levels))}"
            )
        for factor, values in factors.items():
            if factor.text in self.levels:
                factors[factor] = self._encode_levels(factor, values, variables)
            elif values.dtype == object:
                raise DataError(f"{factor.text} is text, but was numeric in the training data")
        names: list[str] = []
        matrix = np.ones((count, len(variables.steps)))
        for block in self._blocks:
            products: list[tuple[list[str], Array | float]] = [([], 1.0)]
            for factor, is_full in block.items():
                products = [
                    ([*labels, label], product * column)
                    for label, column in self._iter_columns(factor, factors[factor], is_full)
                    for labels, product in products
                ]
            for labels, product in products:
                matrix[len(names)] = product
                names.append(":".join(labels) or INTERCEPT)
        return names, matrix.T

    @cached_property
    def _blocks(self) -> list[dict[Expression, bool]]:
        """Products of factors, and whether each keeps its reference level, without redundancy."""
        blocks, spanned = [], set()
        for term in self.formula.terms:
            categorical = [factor for factor in term if factor.text in self.levels]
            numeric = [factor for factor in term if factor not in categorical]
            term_blocks: list[dict[Expression, bool]] = []
            for size in range(len(categorical) + 1):
                for subset in combinations(categorical, size):
                    if (key := frozenset([*numeric, *subset])) not in spanned:
                        spanned.add(key)
                        _add_block(term_blocks, dict.fromkeys(key, False), categorical)
            blocks += [{f: block[f] for f in term if f in block} for block in term_blocks]
        return blocks

    def _count_columns(self, factors: Mapping[Expression, Array]) -> int:
        def count_factor(factor: Expression, is_full: bool) -> int:
            if levels := self.levels.get(factor.text):
                return len(levels) - (not is_full)
            return math.prod(factors[factor].shape[1:])

        return sum(math.prod(map(count_factor, block, block.values())) for block in self._blocks)

    def _encode_levels(self, factor: Expression, values: Array, variables: Variables) -> Array:
        """Return each row's index into the levels of `factor`, as a float that may be NaN."""
        levels = self.levels[factor.text]
        codes, distinct = _factorize_levels(values)
        indices = get_level_indices(levels, distinct, match_variants=True)
        if (indices < 0).any():
            code = int(np.argmin(indices))
            raise DataError(
                f"{variables.format_location(int(np.argmax(codes == code)))}: {factor.text} has "
                f"the unknown level {distinct[code]!r}; its levels are {format_list(levels)}"
            )
        return np.append(indices, np.nan)[codes]

    def _iter_columns(
        self, factor: Expression, values: Array, is_full: bool
    ) -> Iterator[tuple[str, Array]]:
        if levels := self.levels.get(factor.text):
            for index in range(not is_full, len(levels)):
                label = f"{factor.text}[{'' if is_full else 'T.'}{levels[index]}]"
                yield label, (values == index) + 0.0 * values  # This propagates NaN.
        elif values.ndim == 1:
            yield factor.text, values
        else:
            yield from ((f"{factor.text}[{j}]", column) for j, column in enumerate(values.T, 1))


def _add_block(
    blocks: list[dict[Expression, bool]],
    block: dict[Expression, bool],
    categorical: Sequence[Expression],
) -> None:
    """Append `block`. Together, B and B times the contrasts of a factor are B times all levels."""
    for factor in reversed(categorical):
        remainder = {key: value for key, value in block.items() if key != factor}
        if block.get(factor) is False and remainder in blocks:
            blocks.remove(remainder)
            return _add_block(blocks, block | {factor: True}, categorical)
    return blocks.append(block)


def _factorize_levels(values: Array) -> tuple[Array, list[Any]]:
    codes, distinct = pd.factorize(values)
    return codes, [
        int(value) if isinstance(value, float) and value.is_integer() else value
        for value in distinct.tolist()
    ]


def _find_levels(factor: Expression, values: Array, order: pd.Index | None) -> list[Hashable]:
    levels = sort_levels(_factorize_levels(values)[1])
    if order is not None:
        levels = [levels[index] for index in np.argsort(order.get_indexer(levels), kind="stable")]
    if "levels" in factor.options:
        levels = get_distinct_values(factor.options, "levels")
    if len(levels) < 2:
        raise DataError(f"{factor.text} has fewer than two levels, so it cannot be a covariate")
    if (reference := factor.options.get("reference", levels[0])) not in levels:
        raise DataError(f"{factor.text}: {reference!r} is not one of {format_list(levels)}")
    return sorted(levels, key=lambda level: level != reference)


def compute_term_basis(names: Sequence[str], matrix: Array, subject: str) -> TermBasis:
    """Orthonormalize the complete training rows `matrix` (N, P) of the formula `subject`.

    Raises
    ------
    DataError
        If the columns, whose `names` the message gives, are linearly dependent.
    """
    row_count, term_count = matrix.shape
    if row_count < term_count:
        raise DataError(f"{subject} has {term_count} terms, but only {row_count} usable rows")
    factor: Any = np.empty((0, term_count))
    for start in range(0, row_count, _QR_BLOCK_SIZE):
        factor = np.linalg.qr(np.vstack([factor, matrix[start : start + _QR_BLOCK_SIZE]]), "r")
    factor *= np.where(np.diagonal(factor) < 0, -1.0, 1.0)[:, None] / math.sqrt(row_count)
    basis = TermBasis(list(names), factor, matrix.mean(axis=0))
    sizes, spreads = basis.term_sizes, matrix.std(axis=0)
    limits = np.maximum(_MIN_RELATIVE_SPREAD * spreads, _MIN_RELATIVE_SIZE * sizes)
    for index in np.flatnonzero(np.diagonal(factor) <= limits)[:1].tolist():
        weights = np.linalg.solve(factor[:index, :index], factor[:index, index])
        others = np.flatnonzero(np.abs(weights) * sizes[:index] > 1e-6 * sizes[index])
        problem = f"is collinear with {format_list([names[j] for j in others.tolist()])}"
        raise DataError(
            f"{subject}: the term {names[index]!r} {problem if len(others) else 'is always 0'}, "
            "so its coefficient cannot be estimated; remove it from the formula"
        )
    return replace(basis, factor=np.triu(factor))
