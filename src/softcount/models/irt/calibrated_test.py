"""The methods of `ItemResponse` that apply a fitted model."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.types import Array, Seed
from softcount.core.validation import check_argument, check_integer
from softcount.data.categories import decode_levels
from softcount.data.encoded import EncodedData
from softcount.data.inputs import FitInputs
from softcount.data.outputs import assemble_rows
from softcount.data.weights import compute_weight_scale
from softcount.models.estimator import Estimator
from softcount.models.irt.dif import DifTester
from softcount.models.irt.groups import encode_groups
from softcount.models.irt.item_bank import AbilityEstimates, ItemBank
from softcount.models.irt.model import ItemResponseModel
from softcount.models.irt.patterns import GroupedResponses
from softcount.models.irt.response_levels import encode_responses, find_unknown_responses
from softcount.models.irt.summary import make_sections
from softcount.models.summary import Section
from softcount.runtime.threads import use_threads

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


class CalibratedTest(Estimator[ItemResponseModel, FitInputs, GroupedResponses]):
    """Scoring, prediction, sampling and summaries. `ItemResponse` adds the settings and the fit."""

    def score_samples(self, X: Any, *, groups: Any = None) -> Any:
        """Compute the log-likelihood of each person's responses.

        Parameters
        ----------
        X, groups
            As for `abilities`.

        Returns
        -------
        ndarray or Series of shape (n_persons,)
        """
        inputs, estimates = self._estimate_abilities(X, groups=groups)
        return inputs.format_output(estimates.log_likelihoods, "log_likelihood")

    def abilities(self, X: Any, *, groups: Any = None) -> pd.DataFrame:
        """Estimate each person's abilities. `predict` is the same method.

        Parameters
        ----------
        X : array-like or frame of shape (n_persons, n_items)
        groups : array-like of shape (n_persons,) or column name, optional
            Required if the model has groups. By default, the column that `fit` used.

        Returns
        -------
        DataFrame of shape (n_persons, 2 * n_abilities)
            `ability` and `standard_error`: the posterior mean and standard deviation. Several
            abilities have the columns `NAME` and `NAME_standard_error`.
        """
        inputs, estimates = self._estimate_abilities(X, groups=groups)
        index = inputs.full_table.values.index if inputs.full_table.is_frame else None
        names = self._model.design.factor_names
        errors = [f"{name}_" * (len(names) > 1) + "standard_error" for name in names]
        values = np.hstack([estimates.means, estimates.standard_errors])
        return pd.DataFrame(values, index, [*names, *errors])

    predict = abilities

    def impute(self, X: Any, *, groups: Any = None) -> Any:
        """Replace each missing response with the most probable one.

        Parameters
        ----------
        X, groups
            As for `abilities`.

        Returns
        -------
        object
            A copy of `X`, of the same type.
        """
        inputs, data = self.encode_inputs(X, groups=groups)
        design = self._model.design
        missing_mask = np.asarray(pd.isna(inputs.table.select(design.items).values))
        if not missing_mask.any():
            return inputs.fill_missing({})
        with use_threads(self.n_jobs):
            codes = self._bank.predict_levels(data)
        imputed_cells = {}
        for j, (item, levels) in enumerate(zip(design.items, design.response_levels, strict=True)):
            if len(rows := np.flatnonzero(missing_mask[:, j])):
                imputed_cells[item] = rows, decode_levels(levels, codes[rows, j])
        return inputs.fill_missing(imputed_cells)

    def item_curves(self, abilities: Any = None) -> pd.DataFrame:
        """Compute the probability of each response to each item.

        Parameters
        ----------
        abilities : array-like of shape (n_points,) or (n_points, n_abilities), optional
            By default, -4 to 4 in steps of 0.1. With several abilities, a single number is a
            position in the direction of each item's slopes.

        Returns
        -------
        DataFrame
            One row per point, and one column per (item, answer).
        """
        self._check_is_fitted()
        return self._bank.make_probability_table(abilities)

    def information(self, abilities: Any = None) -> pd.DataFrame:
        """Compute each item's Fisher information about ability, in the direction of its slopes.

        Parameters
        ----------
        abilities : array-like, optional
            As for `item_curves`.

        Returns
        -------
        DataFrame of shape (n_points, n_items)
            With one ability, the sum of a row is the information of the test.
        """
        self._check_is_fitted()
        return self._bank.make_information_table(abilities)

    def test_dif(
        self,
        X: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        anchors: Sequence[Hashable] | Literal["auto", "all"] = "auto",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Test whether each item's parameters differ between the groups, by likelihood ratio.

        The models are refitted without `fixed`. Guessing probabilities keep their fitted values.

        Parameters
        ----------
        X, groups, sample_weight
            As for `fit`. Weights whose mean is below 1 are scaled to a mean of 1.
        anchors : list of items, "auto" or "all", default "auto"
            The items that link the groups' scales, by having the same parameters in all. Listed
            items are not tested. "all" uses every item except the tested one. "auto" starts from
            "all", and repeats the tests without the anchors that show differential functioning.
        alpha : float, default 0.05
            The family-wise error rate.

        Returns
        -------
        DataFrame
            For each item: `statistic`, `df`, `p_value`, Holm's `adjusted_p_value` and `has_dif`.
            `effect_GROUP` is that group's mean item score, minus the one that it would have with
            the first group's item parameters.

        Raises
        ------
        DataError
            If the model has fewer than two groups, or `anchors` does not link them.
        """
        is_valid = anchors in ("auto", "all") if isinstance(anchors, str) else np.iterable(anchors)
        check_argument(is_valid, "anchors", anchors, "'auto', 'all' or a list of items")
        check_argument(
            isinstance(alpha, float) and 0 < alpha < 1, "alpha", alpha, "between 0 and 1"
        )
        if self._model.design.group_count < 2:
            raise DataError(
                "the test needs a model that was fitted with two or more ", Option("groups")
            )
        inputs = self.read_inputs(X, groups=groups, sample_weight=sample_weight)
        if inputs.weights is not None:
            inputs = replace(inputs, weights=inputs.weights * compute_weight_scale(inputs.weights))
        with use_threads(self.n_jobs):
            tester = DifTester(self._bank, self._encode_rows(inputs), self.n_jobs)
            return tester.test_items(anchors, alpha)

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Any, Array]:
        """Draw people from the population.

        Parameters
        ----------
        n_samples : int, default 1
        random_state : int or Generator, optional
            By default, that of the estimator.

        Returns
        -------
        responses : ndarray or DataFrame of shape (n_samples, n_items)
            A frame if the training columns have names. Groups are drawn in their training
            proportions; if `groups` was a column, the frame has it too.
        abilities : ndarray of shape (n_samples,) or (n_samples, n_abilities)
        """
        rng, design, schema = self._make_rng(random_state), self._model.design, self.fitted_.schema
        check_integer("n_samples", n_samples)
        groups = np.zeros(n_samples, dtype=np.intp)
        if design.group_names:
            groups = rng.choice(design.group_count, n_samples, p=design.group_proportions)
        columns, abilities = self._bank.sample_responses(groups, rng)
        if column := schema.roles.get("groups"):
            columns[column] = decode_levels(design.group_names, groups)
        abilities = abilities[:, 0] if design.factor_count == 1 else abilities
        return assemble_rows(columns, schema.has_names), abilities

    def pictures(self, X: Any = None, **fit_params: Any) -> list["Picture"]:
        """Return the item curves, the information or loadings and, with `X`, the abilities."""
        from softcount.models.irt.plots import make_pictures  # Matplotlib is slow to import.

        self._check_is_fitted()
        estimates = None if X is None else self._estimate_abilities(X, **fit_params)[1]
        return make_pictures(self._bank, estimates)

    def _set_fitted_attributes(self) -> None:
        design, self._bank = self._model.design, ItemBank(self._model, self._params)
        self.categories_, self.ability_names_ = design.response_levels, design.factor_names
        self.difficulties_ = self._bank.curves.difficulties.reshape(
            self._params["intercepts"].shape
        )
        if design.group_names:
            self.groups_ = list(design.group_names)

    def _encode_rows(self, inputs: FitInputs) -> EncodedData:
        design = self._model.design
        codes = encode_responses(design, inputs.table)
        return inputs.to_encoded_data((codes,), encode_groups(inputs, design.group_names))

    def _encode_inputs(self, inputs: FitInputs) -> GroupedResponses:
        design, rows = self._model.design, self._encode_rows(inputs)
        unknown_mask = find_unknown_responses(design, inputs.table, rows.encoded_groups[0])
        return replace(GroupedResponses.from_encoded(rows, design), unknown_mask=unknown_mask)

    def _compute_log_likelihood(self, data: GroupedResponses) -> tuple[float, float]:
        estimates = self._bank.estimate_abilities(data)
        return float(estimates.log_likelihoods @ estimates.weights), data.total_weight

    def _estimate_abilities(self, X: Any, **fit_params: Any) -> tuple[FitInputs, AbilityEstimates]:
        inputs, data = self.encode_inputs(X, **fit_params)
        with use_threads(self.n_jobs):
            return inputs, self._bank.estimate_abilities(data)

    def _title(self) -> str:
        design = self._model.design
        title = f"Item response model ({design.kind}) of {len(design.items):,} items"
        title += f" and {design.factor_count} abilities" * (design.factor_count > 1)
        return title + f" in {design.group_count} groups" * (design.group_count > 1)

    def _sections(self) -> list[Section]:
        return make_sections(self._bank)
