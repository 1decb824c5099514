"""The M-step of a shape parameter θ: one damped Newton step in log θ.

EM updates of a shape stall if it is large, and its exact maximum has no additive statistics.
"""

from typing import NamedTuple

import numpy as np

from softcount.core.types import Array

# A step multiplies or divides a shape by at most 1 plus this. Near the Poisson limit, where
# the objective is quadratic in 1 / θ, a factor above 2 can decrease it.
_MAX_RELATIVE_STEP = 0.8


def update_shapes(shapes: Array, slope: Array, curvature: Array) -> Array:
    """Return new `shapes`, given the first two derivatives of the objective in log θ."""
    information = np.maximum(-curvature, np.abs(slope) / _MAX_RELATIVE_STEP)
    steps = slope / np.maximum(information, 1e-300)
    return shapes * (1 + np.abs(steps)) ** np.sign(steps)


class NegativeBinomialSums(NamedTuple):
    """Weighted sums over negative binomial draws x. All arrays have the same shape.

    Attributes
    ----------
    totals, counts : ndarray
        The sums of x and of 1.
    slope, curvature : ndarray
        The sums of the first two derivatives in log θ of ``Σ log(1 + j / θ)`` over j < x: the
        term of the log-density that is not linear in x. They hold at the θ of the E-step.
    """

    totals: Array
    counts: Array
    slope: Array
    curvature: Array

    def estimate_shapes(self, means: Array, shapes: Array) -> Array:
        """Return the update of the E-step's `shapes`, given the new `means`."""
        slope, curvature = self._differentiate_linear_term(means, shapes)
        return update_shapes(shapes, slope + self.slope, curvature + self.curvature)

    def move_derivatives(self, means: Array, old: Array, new: Array) -> tuple[Array, Array]:
        """Return `slope` and `curvature` at the `new` shapes, along a quadratic objective."""
        before, after = (self._differentiate_linear_term(means, shapes) for shapes in (old, new))
        curvature = np.minimum(before[1] + self.curvature, 0.0)
        slope = before[0] + self.slope + curvature * np.log(new / old)
        return slope - after[0], curvature - after[1]

    def _differentiate_linear_term(self, means: Array, shapes: Array) -> tuple[Array, Array]:
        fractions = means / (means + shapes)
        remainders = np.log1p(means / shapes) - fractions
        scaled_totals, scaled_counts = self.totals * fractions, self.counts * shapes
        curvature = scaled_counts * (fractions**2 - remainders) - scaled_totals * (1 - fractions)
        return scaled_totals - scaled_counts * remainders, curvature
