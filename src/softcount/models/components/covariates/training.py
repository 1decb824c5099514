"""Collects the formulas of an estimator's settings, and fits them to the training data."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.data.dataset import Dataset
from softcount.data.formulas.covariates import Covariates, FormulaSpec, Role
from softcount.data.formulas.expressions import COLUMN, Expression, compile_expression
from softcount.data.formulas.inputs import ConditionalInputs
from softcount.data.formulas.parsing import parse_formula
from softcount.data.inputs import FitInputs
from softcount.data.table import Table
from softcount.families.product import ProductEmission
from softcount.families.registry import (
    FamilySetting,
    is_auto,
    make_family,
    parse_family_mapping,
)
from softcount.families.regression.base import IS_OBSERVED, ConditionalFamily
from softcount.families.regression.family import Regression


def find_formula_columns(family: FamilySetting, formulas: Iterable[str | None]) -> set[str]:
    """Return the names that the formulas of `family` and the latent `formulas` refer to."""
    texts, names = list(formulas), set()
    for entry in family.values() if isinstance(family, Mapping) else [family]:
        if isinstance(entry, Regression):
            texts += [entry.formula, entry.zero_inflation]
            names |= {name for name, _ in entry.response_expression.iter_references()}
            for text in (entry.trials, entry.offset):
                if isinstance(text, str):  # A column's name, or else an expression.
                    expression = compile_expression(text) if "(" in text else Expression(text)
                    names |= {name for name, _ in expression.iter_references()}
    return names | {name for text in texts if text for name, _ in parse_formula(text).references}


def resolve_family(family: FamilySetting, table: Table) -> FamilySetting:
    """Assign a lone `Regression` to its response, which may be a column of an array."""
    if not isinstance(family, Regression):
        return family
    name = family.response_expression.text
    return {next((column for column in table.columns if str(column) == name), name): family}


def fit_covariates(
    family: FamilySetting, formulas: Mapping[Role, str | None], inputs: FitInputs, is_markov: bool
) -> Covariates | None:
    """Fit all formulas to `inputs`. Return None if there are none, and no groups of rows.

    Raises
    ------
    DataError
        If a formula does not suit the data, or a column is both modelled and a latent covariate.
    """
    table, family = inputs.table, resolve_family(family, inputs.table)
    specs: dict[str, FormulaSpec] = {
        role: FormulaSpec(text, role) for role, text in formulas.items() if text
    }
    references = [item for spec in specs.values() for item in spec.parse().references]
    modelled: list[Hashable] = []
    if isinstance(family, Mapping):
        assignment = parse_family_mapping(family, table.columns)
    elif not is_auto(family) and isinstance(entry := make_family(family), ConditionalFamily):
        # The lags of the series may drive the latent process, but no other covariate is modelled.
        names = {name for name, lag in references if not lag or len(table.columns) > 1}
        assignment = [(entry, [column for column in table.columns if str(column) not in names])]
    else:
        assignment = []
    for entry, columns in assignment:
        modelled += columns
        if isinstance(entry, Regression) and entry.response_expression.operation == COLUMN:
            table.select(columns)  # Reports a misspelt response before any other problem.
        if isinstance(entry, ConditionalFamily):
            specs |= entry.get_formulas(columns, table)
    if circular := [column for column in modelled if (str(column), 0) in references]:
        raise DataError(
            f"column {circular[0]!r} is modelled, so it cannot also determine the latent "
            f"probabilities of its own row; remove it from `family`, or use lag({circular[0]}, 1)"
        )
    if not specs and (is_markov or inputs.lengths is None):
        return None
    return Covariates.from_inputs(specs, inputs, modelled, is_markov)


def format_omitted_rows(emission: ProductEmission, data: Dataset[ConditionalInputs]) -> list[str]:
    """Return warnings that count the rows which contribute nothing, for lack of a value."""
    assert emission.covariates is not None
    counts = data.reduce_partitions(partial(_count_omitted_rows, emission), _add_counts)
    names = format_list(emission.covariates.columns)
    messages = {
        "removed": f"left out, because a covariate or a lag of {names} is missing",
        "unobserved": "left out of a regression, because a response, a covariate or a lag is "
        "missing",
    }
    return [
        f"{count:,} {'row is' if count == 1 else 'rows are'} {messages[kind]}"
        for kind, count in counts.items()
        if count
    ]


def _count_omitted_rows(emission: ProductEmission, inputs: ConditionalInputs) -> Counter[str]:
    is_unobserved = np.zeros(len(inputs), dtype=bool)
    for group in emission.groups:
        if isinstance(group.family, ConditionalFamily):
            is_unobserved |= group.encode(inputs.table)[:, IS_OBSERVED] == 0
    # The rows of a time series that only supply lags are expected, and the summary states them.
    removed_count = 0 if inputs.table.covariates.is_markov else len(inputs.source) - len(inputs)
    return Counter(removed=removed_count, unobserved=int(is_unobserved.sum()))


def _add_counts(counts: Sequence[Counter[str]]) -> Counter[str]:
    return sum(counts, Counter())
