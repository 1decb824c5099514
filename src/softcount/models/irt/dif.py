"""Likelihood-ratio tests of differential item functioning (DIF).

An item gets its own parameters in each group by being split into one item per group, to which the
other groups did not respond.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from softcount.core.errors import DataError, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.encoded import EncodedData
from softcount.engine.em import em
from softcount.models.irt.curves import ItemCurves
from softcount.models.irt.item_bank import ItemBank
from softcount.models.irt.model import ItemResponseModel
from softcount.models.irt.parameters import ItemParameters
from softcount.models.irt.patterns import GroupedResponses
from softcount.models.irt.population import Population

_MAX_PURIFICATION_ROUNDS = 5
_TOLERANCE = 1e-4  # In the total log-likelihood.
_UNUSED_PRIOR = (2.0, 2.0)  # Guessing is fixed.


class _Fit(NamedTuple):
    """A model in which some of J items are split, for G groups."""

    log_likelihood: float
    values: Array  # (G, J, P): for each group, the start of later fits, as in `ItemCurves.values`.
    population: Population
    bank: ItemBank
    columns: Array  # (G, J): the item of `bank` to which each group responded.


class DifTester:
    """Compares models in which different items have group-specific parameters.

    Parameters
    ----------
    bank : ItemBank
        The fitted model, in which the groups share every item.
    data : EncodedData
        The responses, with the groups as `label_codes`.
    n_jobs : int, optional
    """

    def __init__(self, bank: ItemBank, data: EncodedData, n_jobs: int | None) -> None:
        self._bank, self._data, self._n_jobs = bank, data, n_jobs
        self._fits: dict[frozenset[int], _Fit] = {}
        design = bank.design
        (codes,), (item_count, width) = data.encoded_groups, design.scores.shape
        assert data.label_codes is not None
        self._groups = data.label_codes
        self._levels = np.where(codes < design.scores.size, codes % width, width).astype(np.uint8)
        # Whether each group gave each response, shape (G, J, C).
        is_used = np.zeros((design.group_count, item_count, width + 1), dtype=bool)
        is_used[self._groups[:, None], np.arange(item_count), self._levels] = True
        self._used_mask = is_used[:, :, :-1]
        self._has_responses = np.asarray(self._used_mask.any(axis=2))
        if len(absent := np.flatnonzero(~self._has_responses.any(axis=1))):
            raise DataError(
                f"the data have no responses of group {design.group_names[absent[0]]!r}"
            )
        has_slopes = design.kind not in ("rasch", "1pl", "pcm")
        parameter_counts = design.level_counts - 1 + has_slopes * design.loading_mask.sum(axis=1)
        self._dfs = parameter_counts * np.maximum(self._has_responses.sum(axis=0) - 1, 0)

    def test_items(self, anchors: Sequence[Hashable] | str, alpha: float) -> pd.DataFrame:
        """Return the table that `ItemResponse.test_dif` documents."""
        tested = np.flatnonzero(self._dfs).tolist()
        if not isinstance(anchors, str):
            anchor_indices = self._find_anchor_indices(anchors)
            tested = [item for item in tested if item not in anchor_indices]
            return self._test_against(frozenset(tested), tested, alpha)
        baselines: list[frozenset[int]] = [frozenset()]
        for _ in range(_MAX_PURIFICATION_ROUNDS if anchors == "auto" else 1):
            table = self._test_against(baselines[-1], tested, alpha)
            if (split_items := self._select_split_items(table)) in baselines:
                break
            baselines.append(split_items)
        return table

    def _find_anchor_indices(self, anchors: Sequence[Hashable]) -> list[int]:
        design = self._bank.design
        if unknown := [item for item in anchors if item not in design.items]:
            raise DataError(Option("anchors"), f" lists {format_list(unknown)}, which is no item")
        indices = list(map(list(design.items).index, anchors))
        loadings = design.loading_mask[[index for index in indices if self._dfs[index]]]
        if len(loadings) < design.factor_count or not loadings.any(axis=0).all():
            raise DataError(
                Option("anchors"), " needs, for each ability, an item that several groups answered"
            )
        return indices

    def _select_split_items(self, table: pd.DataFrame) -> frozenset[int]:
        """Return the items with DIF, but retain half of each ability's items as anchors."""
        loading_mask = self._bank.design.loading_mask
        remaining = loading_mask[self._dfs > 0].sum(axis=0) // 2
        selected = []
        for item in np.lexsort((-table["statistic"], table["p_value"])).tolist():
            if table["has_dif"].iloc[item] and (remaining >= loading_mask[item]).all():
                remaining -= loading_mask[item]
                selected.append(item)
        return frozenset(selected)

    def _test_against(
        self, split_items: frozenset[int], tested: list[int], alpha: float
    ) -> pd.DataFrame:
        """Test each item, while the other `split_items` have group-specific parameters."""
        design = self._bank.design
        baseline = self._fit_model(split_items, None)
        statistics = np.full(len(design.items), np.nan)
        effects = np.full((len(design.items), design.group_count), np.nan)
        for item in tested:
            null = self._fit_model(split_items - {item}, baseline)
            alternative = self._fit_model(split_items | {item}, baseline)
            statistics[item] = max(2 * (alternative.log_likelihood - null.log_likelihood), 0.0)
            effects[item] = self._compute_effects(alternative, item)
        p_values = chdtrc(self._dfs, statistics)
        adjusted = _adjust_by_holm(p_values)
        columns: dict[str, Any] = {"statistic": statistics, "df": self._dfs, "p_value": p_values}
        columns |= {"adjusted_p_value": adjusted, "has_dif": adjusted < alpha}
        pairs = zip(design.group_names[1:], effects.T[1:], strict=True)
        columns |= {f"effect_{name}": values for name, values in pairs}
        return pd.DataFrame(columns, self._bank.item_index)

    def _compute_effects(self, fit: _Fit, item: int) -> Array:
        """Return each group's mean score (G,), minus that with the first group's parameters."""
        design, scale = fit.bank.design, self._bank.design.response_scales[item]
        columns, has_responses = fit.columns[:, item], self._has_responses[:, item]
        lowest_scores = np.array([scale.index(design.response_levels[j][0]) for j in columns])
        effects = np.full(len(columns), np.nan)
        for group in np.flatnonzero(has_responses & has_responses[0])[1:]:
            grid = fit.bank.grids[group]
            probabilities = fit.bank.curves.evaluate_abilities(grid.nodes).probabilities[columns]
            means = np.vecdot(probabilities @ np.exp(grid.log_weights), design.scores[columns])
            effects[group] = means[group] + lowest_scores[group] - means[0] - lowest_scores[0]
        return effects

    def _fit_model(self, split_items: frozenset[int], start: _Fit | None) -> _Fit:
        if split_items in self._fits:
            return self._fits[split_items]
        bank = self._bank
        group_count, item_count, width = self._used_mask.shape
        values = np.tile(bank.curves.values, (group_count, 1, 1)) if start is None else start.values
        is_copied = self._has_responses & np.isin(np.arange(item_count), list(split_items))
        # A split item keeps its column for the first group that responded; the others get new ones.
        first_groups = is_copied.argmax(axis=0)
        new_groups, new_items = np.nonzero(
            is_copied & (np.arange(group_count)[:, None] > first_groups)
        )
        groups, items = np.append(first_groups, new_groups), np.append(range(item_count), new_items)
        columns = np.tile(np.arange(item_count), (group_count, 1))
        columns[new_groups, new_items] = np.arange(item_count, len(items))
        all_levels = np.arange(width) < bank.design.level_counts[items, None]
        level_mask = np.where(
            is_copied[groups, items, None], self._used_mask[groups, items], all_levels
        )

        curves = _select_levels(bank.curves, items, values[groups, items], level_mask)
        fixed = {"guessing": curves.guessing} if bank.design.kind == "3pl" else {}
        model = ItemResponseModel(ItemParameters(curves.design, fixed, list(fixed)), _UNUSED_PRIOR)
        data = self._encode_split_items(curves, columns, level_mask)
        result = em(
            model,
            data,
            init=model.parameters.make_params(curves, (start or bank).population),
            tol=_TOLERANCE / data.total_weight,
            n_jobs=self._n_jobs,
            progress=False,
        )
        fitted, values = ItemBank(model, result.params), values.copy()
        is_complete = (level_mask == all_levels).all(axis=1)[columns]
        if fitted.curves.values.shape[1] == values.shape[2]:
            values[is_complete] = fitted.curves.values[columns[is_complete]]
        fit = _Fit(result.log_likelihood, values, fitted.population, fitted, columns)
        self._fits[split_items] = fit
        return fit

    def _encode_split_items(
        self, curves: ItemCurves, columns: Array, level_mask: Array
    ) -> GroupedResponses:
        """Move each group's responses to its `columns` (G, J), with the levels of `level_mask`."""
        design, missing_code = curves.design, curves.design.scores.size
        first_codes = design.scores.shape[1] * np.arange(len(level_mask))[:, None]
        code_map = first_codes + level_mask.cumsum(axis=1) - 1
        code_map = np.pad(code_map, [(0, 0), (0, 1)], constant_values=missing_code)
        codes = np.full((len(self._levels), len(level_mask)), missing_code, dtype=np.uint32)
        for group, targets in enumerate(columns):
            rows = np.flatnonzero(self._groups == group)
            codes[rows[:, None], targets] = code_map[targets, self._levels[rows]]
        data = replace(self._data, encoded_groups=(codes,))
        return GroupedResponses.from_encoded(data, design, deduplicate=True)


def _select_levels(
    curves: ItemCurves, items: Array, values: Array, level_mask: Array
) -> ItemCurves:
    """Return the `items` (M,) of `curves`, with `values` and only the marked levels."""
    design, factors = curves.design, curves.design.factors
    if isinstance(factors, Mapping):
        factors = {
            name: [index for index, item in enumerate(items) if design.items[item] in members]
            for name, members in factors.items()
        }
    retained = [np.flatnonzero(row) for row in level_mask]
    levels = [
        [design.response_levels[j][k] for k in row] for j, row in zip(items, retained, strict=True)
    ]
    scales = [design.response_scales[item] for item in items]
    subset = replace(
        design,
        items=range(len(items)),
        response_levels=levels,
        response_scales=scales,
        factors=factors,
    )
    source = replace(curves, values=values)
    intercepts: Array = np.zeros(subset.boundary_mask.shape)
    for target, row, indices in zip(
        intercepts, np.insert(source.intercepts, 0, 0, 1), retained, strict=True
    ):
        target[: len(indices) - 1] = row[indices[1:]] - (not curves.is_cumulative) * row[indices[0]]
    return ItemCurves.from_parts(subset, source.slopes, intercepts, source.guessing)


def _adjust_by_holm(p_values: Array) -> Array:
    """Apply Holm's step-down correction to the `p_values` that are not NaN."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = p_values.copy()
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)
