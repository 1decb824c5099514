"""`compute_fit_statistics`: the statistics of latent class and item response analyses."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from softcount.analysis.classification import Classification
from softcount.analysis.contingency import MISSING, ResponseTable
from softcount.analysis.training_problem import check_exact_likelihood, get_weight_scale
from softcount.core.types import Array
from softcount.families.categorical import Categorical
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.estimator import AnyEstimator
from softcount.models.irt.estimator import ItemResponse
from softcount.models.irt.response_levels import encode_responses
from softcount.models.mixture.estimator import Mixture
from softcount.models.summary import Section, Summary

_MAX_TOTAL_LEVEL_COUNT = 2000
_MAX_ITEM_FIT_COUNT = 200
_MIN_ROWS_PER_CELL = 5
_SPARSE_TABLE_CAPTION = (
    "The table of response patterns is sparse, so the p-values of g_squared and chi_squared are "
    "unreliable; use the bivariate residuals."
)
_PREVIEW_PAIR_COUNT = 20


@dataclass(frozen=True, eq=False, repr=False)
class FitStatistics:
    """The result of `compute_fit_statistics`. A statistic that does not apply is None.

    Attributes
    ----------
    log_likelihood, n_observations, n_parameters, aic, bic : float
    adjusted_bic : float
        BIC with the sample size (n + 2) / 24.
    icl : float or None
    entropy : float or None
        The relative entropy: 1 if every row belongs to one component with certainty.
    smallest_class : float or None
        The expected fraction of the rows in the smallest component.
    g_squared, chi_squared, degrees_of_freedom, g_squared_p_value, chi_squared_p_value : float
        The tests against the saturated model of categorical items, on the complete rows.
    classification_table : DataFrame or None
        The mean posterior of each component, by the most probable component.
    bivariate_residuals : DataFrame or None
        For each pair of items: `chi_squared`, `df` and their ratio, `residual`.
    item_fit : DataFrame or None
        For each item of an item response model: `s_chi_squared`, `df` and `p_value`.
    """

    log_likelihood: float
    n_observations: float
    n_parameters: int
    aic: float
    bic: float
    adjusted_bic: float
    icl: float | None = None
    entropy: float | None = None
    smallest_class: float | None = None
    g_squared: float | None = None
    chi_squared: float | None = None
    degrees_of_freedom: float | None = None
    g_squared_p_value: float | None = None
    chi_squared_p_value: float | None = None
    classification_table: pd.DataFrame | None = field(default=None, repr=False)
    bivariate_residuals: pd.DataFrame | None = field(default=None, repr=False)
    item_fit: pd.DataFrame | None = field(default=None, repr=False)

    def summary(self) -> Summary:
        """Return the statistics that apply, as tables."""
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        scalars = {name: value for name, value in values.items() if value is not None}
        statistics = pd.DataFrame({"value": scalars}, dtype=float).rename_axis("statistic")
        # The preview shows counts as integers.
        cells = [
            int(value) if abs(value) < 1e15 and value % 1 == 0 else value
            for value in scalars.values()
        ]
        preview = statistics.assign(value=np.array(cells, dtype=object))
        is_sparse = (self.degrees_of_freedom or 0) * _MIN_ROWS_PER_CELL > self.n_observations
        caption = _SPARSE_TABLE_CAPTION if is_sparse else ""
        sections = [Section("statistics", "Statistics", statistics, caption, preview, decimals=4)]
        if (table := self.classification_table) is not None:
            caption = "The mean posterior of each component, by the most probable component."
            sections.append(Section("classification", "Classification", table, caption, decimals=3))
        if (table := self.bivariate_residuals) is not None:
            caption = "The largest first. A residual above about 4 suggests local dependence."
            preview = table.nlargest(_PREVIEW_PAIR_COUNT, "residual")
            sections.append(
                Section("bivariate_residuals", "Bivariate residuals", table, caption, preview, 2)
            )
        if (table := self.item_fit) is not None:
            caption = "A small p-value is evidence that the model does not fit the item."
            sections.append(Section("item_fit", "Item fit", table, caption, decimals=3))
        return Summary("Fit statistics", {}, sections)

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics by name, with each table as a list of records."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {
            name: value.reset_index().to_dict("records")
            if isinstance(value, pd.DataFrame)
            else value
            for name, value in values.items()
        }

    def __repr__(self) -> str:
        return repr(self.summary())


def compute_fit_statistics(model: AnyEstimator, X: Any, **context: Any) -> FitStatistics:
    """Compute information criteria, classification statistics and tests of fit.

    Parameters
    ----------
    model : estimator
        Fitted, with an exact likelihood.
    X : data
        In memory.
    **context
        The other arguments that accompany `X` in `fit`.

    Returns
    -------
    FitStatistics
    """
    check_exact_likelihood("model", model)
    totals, inputs = model.measure(X, **context), model.read_inputs(X, **context)
    scale, size = get_weight_scale(inputs), model.n_parameters_
    log_likelihood, count = (scale * total for total in totals)
    penalties = {"aic": 2, "bic": math.log(count), "adjusted_bic": math.log((count + 2) / 24)}
    values: dict[str, Any] = {
        name: size * penalty - 2 * log_likelihood for name, penalty in penalties.items()
    }
    proportions = np.ones(1)
    if isinstance(model, TabularEstimator):
        classification = Classification.from_data(model, X, context)
        proportions = classification.proportions
        values |= {
            "icl": values["bic"] + 2 * classification.total_entropy,
            "entropy": classification.relative_entropy,
            "smallest_class": classification.smallest_class,
            "classification_table": classification.make_table(model.component_names_),
        }
    if (table := _make_response_table(model, inputs, scale, proportions)) is not None:
        values |= table.compute_goodness_of_fit(size)
        level_count = sum(item.shape[1] for item in table.level_probabilities)
        if len(table.items) > 1 and level_count <= _MAX_TOTAL_LEVEL_COUNT:
            values["bivariate_residuals"] = table.compute_bivariate_residuals()
        if isinstance(model, ItemResponse) and len(table.items) <= _MAX_ITEM_FIT_COUNT:
            values["item_fit"] = table.compute_item_fit(_count_item_parameters(model))
    return FitStatistics(log_likelihood, count, size, **values)


def _make_response_table(
    model: AnyEstimator, inputs: Any, scale: float, proportions: Array
) -> ResponseTable | None:
    """Return None unless the rows are independent responses to categorical items.

    With covariates, the classes have their mean `proportions`, as in poLCA.
    """
    if not isinstance(model, Mixture | ItemResponse) or inputs.lengths is not None:
        return None
    params = model.fitted_.params
    weights = scale * (np.ones(len(inputs)) if inputs.weights is None else inputs.weights)
    if isinstance(model, ItemResponse):
        return _make_item_table(model, inputs, weights)
    items: list[Hashable] = []
    codes, tables = [], []
    for group, values in model.fitted_.model.emission.iter_groups(params):
        if not isinstance(family := group.family, Categorical):
            return None
        items += group.columns
        tables += family.get_level_probabilities(values)
        width = max(map(len, family.levels_))
        codes.append(_to_level_indices(np.asarray(group.encode(inputs.table)), width))
    return ResponseTable(
        items, np.hstack(codes), weights, params.get("weights", proportions), tables
    )


def _make_item_table(model: ItemResponse, inputs: Any, weights: Array) -> ResponseTable | None:
    inner, params = model.fitted_.model, model.fitted_.params
    if (design := inner.design).group_names:
        return None
    (grid,) = inner.make_grids(params)
    link = inner.parameters.make_curves(params).evaluate_abilities(grid.nodes)
    pairs = zip(link.probabilities, design.level_counts, strict=True)
    tables = [table[:count].T for table, count in pairs]
    codes = _to_level_indices(encode_responses(design, inputs.table), design.scores.shape[1])
    return ResponseTable(design.items, codes, weights, np.exp(grid.log_weights), tables)


def _to_level_indices(codes: Array, width: int) -> Array:
    """Convert the codes of `Categorical.encode`, in which each column has `width` codes."""
    return np.where(codes < codes.shape[1] * width, codes.astype(np.intp) % width, MISSING)


def _count_item_parameters(model: ItemResponse) -> Array:
    params: Mapping[str, Array] = model.fitted_.params
    design = model.fitted_.model.design
    has_item_slopes = "slopes" in params and design.kind != "1pl"
    slope_counts = design.loading_mask.sum(axis=1) * has_item_slopes
    return slope_counts + design.level_counts - 1 + ("guessing" in params)
