"""Summary tables of a mixed model."""

import numpy as np
import pandas as pd

from softcount.core.formatting import choose_decimal_count
from softcount.core.types import Params
from softcount.models.summary import ERROR_COLUMN, Section
from softcount.models.variance.fitted_model import FittedVarianceModel

_PREVIEW_ROWS_PER_END = 5
_MAX_PREVIEW_COEFFICIENT_COUNT = 60


def make_sections(model: FittedVarianceModel, params: Params) -> list[Section]:
    """Return the sections "variances", "coefficients", "effects" and those of further effects."""
    names, (variances, correlations) = model.design.coefficient_names, model.list_variances(params)
    rows = [*zip(names, params["coefficients"], strict=True), *variances, *correlations]
    labels, values = zip(*rows, strict=True)
    table = pd.DataFrame(
        {"estimate": np.array(values), ERROR_COLUMN: model.estimates.standard_errors}, labels
    )
    start, stop = len(names), len(names) + len(variances)
    caption = (
        "Heritability is the fraction of the variance that is due to the genetic effects."
        if model.has_kinship
        else "The intraclass correlation is the fraction of the variance that is due to the "
        "random effects."
    )
    sections = [Section("variances", "Variance components", table.iloc[start:stop], caption)]
    if correlations:
        title, caption = "Correlations of random effects", "Between the effects of one level."
        sections.append(Section("correlations", title, table.iloc[stop:], caption))
    sections.append(_make_coefficients_section(table.iloc[:start]))
    return sections + [_make_effects_section(*item) for item in model.list_effect_tables()]


def _make_coefficients_section(table: pd.DataFrame) -> Section:
    caption = "The effect of a category is its difference from the first category of its column."
    if len(table) <= _MAX_PREVIEW_COEFFICIENT_COUNT:
        return Section("coefficients", "Fixed effects", table, caption)
    caption += f" These are the first {_MAX_PREVIEW_COEFFICIENT_COUNT} of {len(table):,}."
    preview = table.head(_MAX_PREVIEW_COEFFICIENT_COUNT)
    return Section("coefficients", "Fixed effects", table, caption, preview)


def _make_effects_section(key: str, title: str, effects: pd.DataFrame) -> Section:
    caption, row_count = "Best linear unbiased predictions, highest first.", _PREVIEW_ROWS_PER_END
    preview = effects.sort_values("value", ascending=False)
    if len(effects) > 4 * row_count:
        preview = pd.concat([preview.head(row_count), preview.tail(row_count)])
        caption += f" These are the {row_count} highest and {row_count} lowest of {len(effects):,}."
    decimals = choose_decimal_count(effects[["value", ERROR_COLUMN]].to_numpy().ravel())
    return Section(key, title, effects, caption, preview, decimals, has_estimates=False)
