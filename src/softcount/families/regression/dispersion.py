"""The variance or shape of a regression, which the components may share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from softcount.core.dispersion import update_shapes
from softcount.core.domains import LogPositive
from softcount.core.errors import DataError
from softcount.core.tangents import Tangent, iter_tangents
from softcount.core.types import Array

SHAPE_BOUNDS = (1e-4, 1e6)
"""At the upper bound, a negative binomial is a Poisson distribution."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Dispersion(LogPositive):
    """Positive numbers (K,), which are all equal if `is_shared`."""

    is_shared: bool = False

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        if self.is_shared and not np.allclose(value, value[0], atol=0):
            raise DataError(f"{name} is shared, so it must be equal in all components")

    def count_free(self, fixed_mask: Array) -> int:
        return int(not fixed_mask.any()) if self.is_shared else super().count_free(fixed_mask)

    def apply_constraints(self, value: Array, reference: Array, fixed_mask: Array | None) -> Array:
        if self.is_shared and fixed_mask is not None and fixed_mask.any():
            fixed_mask = np.ones_like(fixed_mask)
        return super().apply_constraints(value, reference, fixed_mask)

    def pool_stats(self, values: Array) -> Array:
        """Return the statistic (K,) from which each entry is estimated."""
        return (
            np.broadcast_to(values.sum(axis=-1, keepdims=True), values.shape)
            if self.is_shared
            else values
        )

    def compute_newton_update(self, value: Array, gradient: Array, information: Array) -> Array:
        """Take a Newton step in the logarithm, of limited length where it is not concave."""
        slope = self.pool_stats(value * gradient)
        curvature = slope - self.pool_stats(value**2 * information)
        return self.clip_to_bounds(update_shapes(value, slope, curvature))


@iter_tangents.register
def _iter_dispersion_tangents(
    domain: Dispersion, value: Array, fixed_mask: Array
) -> Iterator[Tangent]:
    tangents = list(iter_tangents.dispatch(LogPositive)(domain, value, fixed_mask))
    if domain.is_shared:
        tangents = [Tangent(np.sum([item.direction for item in tangents], 0), tangents[0].margin)]
    return iter(tangents)
