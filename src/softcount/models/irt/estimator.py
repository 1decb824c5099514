"""The `ItemResponse` estimator."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from softcount.core.domains import Simplex
from softcount.core.errors import DataError, Option
from softcount.core.parameter_space import ParameterSpace
from softcount.core.types import PathLike
from softcount.core.validation import check_argument, check_choice, to_float_array
from softcount.data.dataset import Dataset
from softcount.data.inputs import FitInputs
from softcount.data.schema import Schema
from softcount.data.state import State, check_distinct, get_list
from softcount.data.weights import compute_weight_scale
from softcount.models.estimator import OnStep
from softcount.models.irt.calibrated_test import CalibratedTest
from softcount.models.irt.design import (
    KINDS,
    POLYTOMOUS_KINDS,
    FactorSetting,
    ItemDesign,
    check_factors,
)
from softcount.models.irt.groups import check_group_responses, infer_groups
from softcount.models.irt.model import ItemResponseModel
from softcount.models.irt.parameters import ItemParameters
from softcount.models.irt.patterns import GroupedResponses
from softcount.models.irt.response_levels import count_anchored_levels, infer_response_levels
from softcount.models.irt.strategy import make_strategy
from softcount.models.specs import FitProblem, InputSpec


@dataclass(eq=False, repr=False)
class ItemResponse(CalibratedTest):
    """A test whose items measure abilities that are normally distributed in the population.

    The data have a row for each person and a column for each item. Missing responses are
    marginalized. A binary item is answered correctly with probability
    ``logistic(slopes @ abilities + intercept)``. Items that `fixed` anchors set the scale of
    ability, so the population's `ability_mean` and `ability_variance` are then estimated.

    Parameters
    ----------
    model : {"2pl", "rasch", "1pl", "3pl", "graded", "pcm", "gpcm"}, default "2pl"
        "2pl" has `slopes` and `intercepts`, one per item. "1pl" has one slope for all items.
        "rasch" has slopes of 1 and an `ability_variance`, which is 1 in the other models. "3pl"
        adds `guessing`. The others are for ordered responses, and have a row of intercepts for
        each item: "graded" has cumulative logits, "gpcm" (generalized partial credit) has
        adjacent-category logits, and "pcm" is "gpcm" with the slopes and variance of "rasch".
    factors : int or dict, default 1
        The number of exploratory abilities, which are uncorrelated and rotated by varimax; or a
        dict from each ability's name to its items, with a free `ability_covariance`. At most 4.
    categories : sequence, or one sequence per item, optional
        The responses from lowest to highest. Not needed for numbers or ordered pandas categories.
    guessing_prior : (float, float), default (5, 17)
        The beta prior of each guessing probability. The default has mode 0.2, for five choices.
    {settings}

    Attributes
    ----------
    categories_ : list of list
        The responses that occur for each item, lowest first.
    difficulties_ : ndarray with the shape of `intercepts_`
        The ability at each boundary: ``-intercept / slope``, or the step difficulties of a partial
        credit model. It is NaN where an item has fewer levels than the others, or only one; the
        parameters there are 0, and are not counted.
    ability_names_ : list of str
    groups_ : list
        Set if the fit had groups, in the order of the first axis of `ability_mean_`.
    """

    model: str = "2pl"
    _: KW_ONLY
    factors: FactorSetting = 1
    categories: Sequence[Any] | None = None
    guessing_prior: tuple[float, float] = (5.0, 17.0)

    input_spec = InputSpec(
        "rows",
        fit_params=("groups", "sample_weight"),
        remembered_roles=("groups",),
        size_setting="factors",
        latent_name="ability",
    )

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit the items by marginal maximum likelihood.

        Parameters
        ----------
        X : array-like or frame of shape (n_persons, n_items)
        y : ignored
        groups : array-like of shape (n_persons,) or column name, optional
            The groups share the items, and each has its own mean and variance of ability. The
            first, in sorted order or that of an ordered category, sets the scale.
        sample_weight : array-like of shape (n_persons,) or column name, optional
            A weight of 2 is equivalent to a repeated row.
        on_step, checkpoint : optional
            As for `softcount.em`.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If a column is not a valid item for this model.
        """
        return self._run_fit(
            X, {"groups": groups, "sample_weight": sample_weight}, on_step, checkpoint
        )

    @classmethod
    def from_params(
        cls,
        params: Mapping[str, Any],
        model: str = "2pl",
        items: Sequence[Hashable] | None = None,
        groups: Sequence[Hashable] = (),
        **settings: Any,
    ) -> Self:
        """Create a test from calibrated items, without fitting.

        Parameters
        ----------
        params : dict of str to array-like
            Every parameter, as in `params_`.
        model : str, default "2pl"
        items : sequence of hashable, optional
            The column names. By default, 0, 1, ....
        groups : sequence of hashable, optional
            The names of the groups, if `params` has several.
        **settings
            The other settings. Without `categories`, the responses are 0, 1, ....

        Returns
        -------
        ItemResponse

        Raises
        ------
        DataError
            If a parameter is missing or invalid.
        """
        estimator = cls(model, **settings)
        estimator._validate_settings()
        intercepts = to_float_array("intercepts", params.get("intercepts", ()))
        if not intercepts.size or not intercepts.ndim:
            raise DataError("params must have intercepts for each item")
        item_count, categories = len(intercepts), estimator.categories
        levels: list[Any] = list(
            range(intercepts[0].size + 1) if categories is None else categories
        )
        if not all(map(pd.api.types.is_list_like, levels)):
            levels = [levels] * item_count
        schema = Schema(list(range(item_count) if items is None else items))
        structure: State = {"answers": [list(item_levels) for item_levels in levels]}
        structure["groups"] = list(groups)
        item_model = estimator._restore_model(schema, structure, dict(params))
        parameter_count = ItemParameters(item_model.design).parameter_count
        return estimator._set_initialized_model(schema, item_model, parameter_count)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        check_choice("model", self.model, KINDS)
        check_factors(self.factors, self.model)
        prior = to_float_array("guessing_prior", self.guessing_prior)
        is_valid = prior.shape == (2,) and ((prior > 1) & np.isfinite(prior)).all()
        check_argument(is_valid, "guessing_prior", self.guessing_prior, "two numbers above 1")

    def get_entry_names(self, name: str) -> list[Sequence[object]]:
        is_shared = name.startswith("ability") or (name, self.model) == ("slopes", "1pl")
        return [] if is_shared else [self._model.design.items]

    def _get_declared_columns(self) -> Collection[Hashable]:
        factors = self.factors if isinstance(self.factors, Mapping) else {}
        return {item for items in factors.values() for item in items}

    def _prepare_fit(self, dataset: Dataset[FitInputs]) -> FitProblem[ItemResponseModel]:
        inputs, items = dataset.inputs, dataset.inputs.table.columns
        anchored_counts = count_anchored_levels(self.init, self.fixed, len(items))
        levels, scales, codes, notes = infer_response_levels(
            inputs.table, self.categories, self.model in POLYTOMOUS_KINDS, anchored_counts
        )
        group_names, group_codes = infer_groups(inputs)
        encoded = inputs.to_encoded_data((codes,), group_codes)
        sizes = np.zeros(0) if group_codes is None else np.bincount(group_codes, inputs.weights)
        proportions = (sizes / sizes.sum()).tolist()
        design = ItemDesign(
            self.model, items, levels, scales, self.factors, group_names, proportions
        )
        parameters = ItemParameters(design, self.init, self.fixed)
        _check_identifiable(parameters)
        # Relative weights must not let the prior outweigh the data.
        prior_weight = 1 / compute_weight_scale(inputs.weights)
        model = ItemResponseModel(parameters, self.guessing_prior, prior_weight)
        data = GroupedResponses.from_encoded(encoded, design, deduplicate=True)
        check_group_responses(design, data)
        schema, strategy = Schema.from_inputs(inputs), make_strategy(model)
        return FitProblem(
            schema, model, data, notes, strategy, n_parameters=parameters.parameter_count
        )

    def _serialize_structure(self) -> State:
        design = self._model.design
        return {
            "answers": design.response_levels,
            "scales": design.response_scales,
            "groups": list(design.group_names),
            "group_proportions": list(design.group_proportions),
        }

    def _restore_model(self, schema: Schema, structure: State, params: State) -> ItemResponseModel:
        items, levels = schema.used_columns, get_list(structure, "answers", list)
        structure = {"scales": levels, "groups": []} | structure
        scales, group_names = get_list(structure, "scales", list), get_list(structure, "groups")
        if not levels or not len(set(items)) == len(items) == len(levels) == len(scales):
            raise DataError(f"items must have {len(levels)} distinct names, one for each item")
        for item_levels, scale in zip(levels, scales, strict=True):
            check_distinct("the responses of each item", scale)
            if not item_levels or [level for level in scale if level in item_levels] != item_levels:
                raise DataError("the responses of each item must be part of its scale, in order")
        proportions = _restore_group_proportions(structure, group_names)
        design = ItemDesign(
            self.model, items, levels, scales, self.factors, group_names, proportions
        )
        # With every parameter fixed, a guessing probability of 0 is valid.
        parameters = ItemParameters(design, params, list(params), has_anchors=False)
        return ItemResponseModel(parameters, self.guessing_prior)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _check_identifiable(parameters: ItemParameters) -> None:
    """Raise `DataError` if there are more parameters than independent response patterns."""
    design = parameters.design
    max_count = design.group_count * (math.prod(design.level_counts.tolist()) - 1)
    # The prior identifies the guessing probabilities.
    guessing_count = parameters.free_item_mask[:, -1].sum() * (design.kind == "3pl")
    if (count := parameters.parameter_count - guessing_count) > max_count:
        raise DataError(
            f"there are too few items to identify {count} parameters; add items, use a simpler ",
            Option("model"),
            " such as 'rasch', or give known values with ",
            Option("init"),
            " and ",
            Option("fixed"),
        )


def _restore_group_proportions(structure: State, group_names: list[Any]) -> list[float]:
    if not group_names:
        return []
    check_distinct("groups", group_names)
    name, count = "group_proportions", len(group_names)
    values = {name: structure.get(name, [1 / count] * count)}
    proportions = ParameterSpace({name: Simplex((count,))}, values).initial_params[name]
    return proportions.tolist()
