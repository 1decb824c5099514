"""The design matrices that the settings of a `Regression` require."""

from collections.abc import Hashable, Mapping, Sequence

from softcount.core.errors import DataError
from softcount.data.formulas.covariates import FormulaSpec
from softcount.data.formulas.expressions import COLUMN
from softcount.data.formulas.parsing import parse_formula, quote_name
from softcount.data.table import Table


def make_formula_specs(
    formula: str,
    zero_inflation: str | None,
    values: Mapping[str, str | int | None],
    columns: Sequence[Hashable],
    table: Table,
) -> dict[str, FormulaSpec]:
    """Implement `Regression.get_formulas`. `values` holds the settings "trials" and "offset"."""
    response, names = parse_formula(formula).response, list(map(str, table.columns))
    assert response is not None
    if list(map(str, columns)) != [response.text]:
        raise DataError(
            f"the key of {formula!r} in `family` must be its response, {response.text!r}"
        )
    others = tuple(name for name in names if name not in values.values())
    dot_columns = others if "." in formula else ()
    specs = {formula: FormulaSpec(formula, "terms", dot_columns)}
    if zero_inflation:
        specs[f"zero_inflation of {formula}"] = FormulaSpec(zero_inflation, "terms")
    for setting, text in values.items():
        if isinstance(text, str):
            text = f"0 + I({quote_name(text) if text in names else text})"
            specs[f"{setting} of {formula}"] = FormulaSpec(text, "value")
    inputs = {(name, 0) for name, _ in response.iter_references()}
    if any(inputs.intersection(spec.parse().references) for spec in specs.values()):
        raise DataError(f"the response of {formula!r} is also one of its covariates")
    if response.operation != COLUMN:
        text = f"0 + I({formula.partition('~')[0]})"
        specs[response.text] = FormulaSpec(text, "response")
    return specs
