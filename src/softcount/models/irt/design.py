"""The structure of an item response model: everything except the values of its parameters."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from softcount.core.errors import ArgumentError, DataError, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.core.validation import check_argument, check_integer

KINDS = ("rasch", "1pl", "2pl", "3pl", "graded", "pcm", "gpcm")
POLYTOMOUS_KINDS = ("graded", "pcm", "gpcm")
UNIT_SLOPE_KINDS = ("rasch", "pcm")

MAX_FACTOR_COUNT = 4
"""The number of quadrature nodes is exponential in the number of abilities."""

FactorSetting: TypeAlias = int | Mapping[Any, Sequence[Hashable]]

ResponseLevels: TypeAlias = list[list[Any]]
"""For each item, responses from lowest to highest."""


@dataclass(frozen=True, eq=False)
class ItemDesign:
    """J items with up to C levels, which measure D abilities in G groups.

    Attributes
    ----------
    kind : str
        One of `KINDS`.
    items : sequence of hashable
    response_levels : list of list
        The responses that have a positive probability. An item with only one has no parameters.
    response_scales : list of list
        For each item, `response_levels` and the valid responses that did not occur in training.
    factors : int or mapping
        The setting of `ItemResponse`.
    group_names : sequence of hashable
        Empty for a single population.
    group_proportions : sequence of float
        The fraction of the training data in each of `group_names`.

    Raises
    ------
    DataError
        If `kind` does not support the number of levels, or `factors` does not match `items`.
    """

    kind: str
    items: Sequence[Hashable]
    response_levels: ResponseLevels
    response_scales: ResponseLevels
    factors: FactorSetting = 1
    group_names: Sequence[Hashable] = ()
    group_proportions: Sequence[float] = ()

    def __post_init__(self) -> None:
        max_count = self.level_counts.max()
        if max_count < 2 or (max_count > 2 and self.kind not in POLYTOMOUS_KINDS):
            raise DataError(f"the {self.kind!r} model cannot have items with {max_count} levels")
        if isinstance(self.factors, Mapping):
            _check_factor_items(self.factors, self.items)

    @cached_property
    def level_counts(self) -> Array:
        """The number of levels of each item, shape (J,)."""
        return np.array([len(levels) for levels in self.response_levels])

    @cached_property
    def boundary_mask(self) -> Array:
        """Marks the intercepts (J, C - 1) that are not padding."""
        return np.arange(1, self.level_counts.max()) < self.level_counts[:, None]

    @cached_property
    def scores(self) -> Array:
        """The steps (J, C) from an item's lowest level to each level, counting unused responses."""
        scores = np.zeros((len(self.items), self.level_counts.max()))
        pairs = zip(self.response_levels, self.response_scales, strict=True)
        for row, (levels, scale) in zip(scores, pairs, strict=True):
            row[: len(levels)] = [scale.index(level) - scale.index(levels[0]) for level in levels]
        return scores

    @cached_property
    def factor_names(self) -> list[str]:
        """The names of the abilities."""
        if isinstance(self.factors, Mapping):
            return list(map(str, self.factors))
        numbers = range(1, self.factors + 1)
        return ["ability"] if self.factors == 1 else [f"ability_{number}" for number in numbers]

    @property
    def factor_count(self) -> int:
        """D."""
        return len(self.factor_names)

    @property
    def group_count(self) -> int:
        """G."""
        return max(len(self.group_names), 1)

    @property
    def is_exploratory(self) -> bool:
        """Whether there are several abilities, and every item measures all of them."""
        return self.factor_count > 1 and not isinstance(self.factors, Mapping)

    @cached_property
    def loading_mask(self) -> Array:
        """Marks the slopes (J, D) that may differ from 0."""
        mask = np.ones((len(self.items), self.factor_count), dtype=bool)
        if isinstance(self.factors, Mapping):
            members = list(map(set, self.factors.values()))
            mask = np.array([[item in items for items in members] for item in self.items])
        return mask & (self.level_counts > 1)[:, None]

    @cached_property
    def nested_mask(self) -> Array:
        """Marks the pairs (D, D) of confirmatory abilities where one has all items of the other.

        Their correlation is not identified, because the slopes of the former can absorb it.
        """
        is_subset = ~(self.loading_mask.T @ ~self.loading_mask)
        return is_subset ^ is_subset.T


def check_factors(factors: Any, kind: str) -> None:
    """Raise `ArgumentError` unless `factors` is a valid setting for a model of this `kind`."""
    if isinstance(factors, Mapping):
        is_valid = len(set(map(str, factors))) == len(factors) > 0 and all(
            pd.api.types.is_list_like(items)
            and isinstance(items, Sequence | pd.Index | np.ndarray)
            and all(map(pd.api.types.is_hashable, items))
            for items in factors.values()
        )
        expected = "a number, or a dict from each ability's name to a list of items"
        check_argument(is_valid, "factors", factors, expected)
    else:
        check_integer("factors", factors)
    count = len(factors) if isinstance(factors, Mapping) else factors
    if count > MAX_FACTOR_COUNT:
        raise ArgumentError(
            Option("factors"),
            f" has {count} abilities, but the limit is {MAX_FACTOR_COUNT}; fit subsets of the "
            "scales separately",
        )
    is_confirmatory_rasch = kind in UNIT_SLOPE_KINDS and isinstance(factors, Mapping)
    if count > 1 and kind in ("1pl", *UNIT_SLOPE_KINDS) and not is_confirmatory_rasch:
        raise ArgumentError(
            Option("factors"),
            f" cannot be estimated from the equal slopes of the {kind!r} model; use '2pl' or "
            "'gpcm', or use 'rasch' or 'pcm' and list the items of each ability",
        )


def _check_factor_items(
    factors: Mapping[Any, Sequence[Hashable]], items: Sequence[Hashable]
) -> None:
    listed = dict.fromkeys(item for members in factors.values() for item in members)
    known = set(items)
    if unknown := [item for item in listed if item not in known]:
        raise DataError(
            Option("factors"),
            f" lists {format_list(unknown)}, but the items are {format_list(items)}",
        )
    if unlisted := [item for item in items if item not in listed]:
        raise DataError(
            Option("factors"),
            f" assigns no ability to {format_list(unlisted)}; assign one, or exclude the column",
        )
    if len(set(map(frozenset, factors.values())) - {frozenset()}) < len(factors):
        raise DataError("each ability in ", Option("factors"), " needs its own set of items")
