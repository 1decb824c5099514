"""The checks for degenerate components, combined over the column groups of an emission."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import TypeVar, cast

import numpy as np

from softcount.core.types import Array, Params
from softcount.families import protocols
from softcount.families.column_group import ColumnGroup

_Protocol = TypeVar("_Protocol")


class GroupChecks:
    """The part of `ProductEmission` that applies the families' optional checks."""

    groups: Sequence[ColumnGroup]

    @cached_property
    def min_row_count(self) -> float:
        """The number of distinct rows below which a component is degenerate."""
        checks = self._select_families(protocols.SupportsCollapseCheck)
        return max((family.get_min_row_count() for _, family in checks), default=0.0)

    def find_collapsed(self, params: Params, n_components: int) -> Array:
        """Return a mask (K,) of the components that are collapsed in any group."""
        mask = np.zeros(n_components, dtype=bool)
        for group, family in self._select_families(protocols.SupportsCollapseCheck):
            mask |= family.find_collapsed(group.select_params(params))
        return mask

    def find_singular(self, params: Params, n_components: int) -> Array:
        """Return a mask (K,) of the components that are collapsed onto a line or a plane."""
        mask = np.zeros(n_components, dtype=bool)
        for group, family in self._select_families(protocols.SupportsRankCheck):
            mask |= family.find_singular(group.select_params(params))
        return mask

    def find_narrow(self, params: Params, counts: Array, is_small: Array) -> Array:
        """Return a mask (K,) of the components that are spuriously narrow in any group."""
        mask = np.zeros(counts.shape, dtype=bool)
        for group, family in self._select_families(protocols.SupportsSeparationCheck):
            mask |= family.find_narrow(group.select_params(params), counts, is_small)
        return mask

    def find_separated_pairs(self, params: Params, n_components: int) -> Array:
        """Return a mask (K, K) of the pairs of components that any group separates."""
        mask = np.zeros((n_components, n_components), dtype=bool)
        for group, family in self._select_families(protocols.SupportsSeparationCheck):
            mask |= family.find_separated_pairs(group.select_params(params))
        return mask

    def find_overdispersed(self, params: Params, n_components: int) -> Array:
        """Return a mask (K,) of the components that outliers may dominate in any group."""
        mask = np.zeros(n_components, dtype=bool)
        for group, family in self._select_families(protocols.SupportsOutlierCheck):
            mask |= family.find_overdispersed(group.select_params(params))
        return mask

    def _select_families(
        self, protocol: Callable[..., _Protocol]
    ) -> list[tuple[ColumnGroup, _Protocol]]:
        """Each group whose family implements `protocol`, with that family."""
        protocol_class = cast(type, protocol)
        return [
            (g, cast(_Protocol, g.family))
            for g in self.groups
            if _implements_protocol(type(g.family), protocol_class)
        ]


@cache
def _implements_protocol(family_type: type, protocol: type) -> bool:
    """Cached, because the test of a protocol takes longer than most methods that it guards."""
    return issubclass(family_type, protocol)
