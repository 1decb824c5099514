"""The von Mises family, for angles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import i0e, i1e

from softcount.core.domains import Domain, NonNegative, Real
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.table import Table
from softcount.families.base import COLUMNWISE_AXES, Family, Moments, safe_divide
from softcount.families.densities import LinearDensity, split_feature_blocks

# A standard deviation of 0.001 radians. Beyond it, rounding errors dominate the Newton step.
_MAX_CONCENTRATION = 1e6
_MAX_ANGLE = 6.3  # 2π, rounded up as a data file might.
_NEWTON_STEP_COUNT = 4


class _Angle(Real):
    """Radians, which `clip_to_bounds` wraps to the range from -π to π."""

    def clip_to_bounds(self, value: Array) -> Array:
        return value - 2 * np.pi * np.round(value / (2 * np.pi))

    def align_value(self, value: Array, reference: Array) -> Array:
        return reference + self.clip_to_bounds(value - reference)


@dataclass
class VonMises(Family):
    """Angles in radians, from -2π to 2π, independent across columns given the component.

    The parameters are `means`, from -π to π, and `concentrations`, both (K, D). A concentration of
    0 is the uniform distribution. A component that reaches the maximum, 1e6, is degenerate.
    """

    name = "von_mises"
    location_parameter = "means"
    supports_stacking = True
    is_continuous = True

    def encode(self, table: Table) -> Array:
        """Return the features ``[cos, sin, is_observed, 0]``, with 0 where missing."""
        angles = table.to_float_array()
        problem = "is not an angle in radians, from -2π to 2π; multiply degrees by π / 180"
        table.raise_if_invalid(np.abs(angles) > _MAX_ANGLE, angles, problem)
        blocks = [np.cos(angles), np.sin(angles), ~np.isnan(angles), np.zeros((len(angles), 1))]
        return np.nan_to_num(np.concatenate(blocks, axis=1), copy=False)

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        shape, axes = (n_components, self.n_columns_), COLUMNWISE_AXES
        concentrations = NonNegative(shape, axes=axes, upper_bound=_MAX_CONCENTRATION)
        return {"means": _Angle(shape, axes=axes), "concentrations": concentrations}

    def get_default_params(self, n_components: int) -> Params:
        shape = (n_components, self.n_columns_)
        return {"means": np.zeros(shape), "concentrations": np.ones(shape)}

    def make_density(self, params: Params) -> LinearDensity:
        means, concentrations = params["means"], params["concentrations"]
        log_normalizers = -np.log(2 * np.pi * i0e(concentrations)) - concentrations
        return LinearDensity.from_blocks(
            concentrations * np.cos(means), concentrations * np.sin(means), log_normalizers
        )

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        cosines, sines, counts = split_feature_blocks(stats["sums"], 3)
        has_counts = counts > 1e-300
        is_free = has_counts & ~fixed.get("means", np.False_)
        means = np.where(is_free, np.arctan2(sines, cosines), params["means"])
        lengths = safe_divide(cosines * np.cos(means) + sines * np.sin(means), counts, 0.0)
        concentrations = np.where(
            has_counts, _solve_concentrations(lengths), params["concentrations"]
        )
        return {"means": means, "concentrations": concentrations}

    def get_moments(self, params: Params) -> Moments:
        """Return the mean directions and the squared circular standard deviations.

        The latter are limited to π² / 3, the variance of a uniform angle.
        """
        lengths = _compute_resultant_lengths(params["concentrations"])
        return Moments(params["means"], -2 * np.log(np.maximum(lengths, np.exp(-(np.pi**2) / 6))))

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        return list(
            rng.vonmises(params["means"][components], params["concentrations"][components]).T
        )

    def impute(self, params: Params, rows: Array, posteriors: Array) -> Sequence[Array]:
        """Return the circular means of the predictive distributions."""
        lengths = _compute_resultant_lengths(params["concentrations"])
        return list(np.angle(posteriors @ (lengths * np.exp(1j * params["means"]))).T)

    def embed_rows(self, rows: Array) -> Array:
        """Return points (N, 2 * D) on circles of radius 2, with 0 where missing."""
        return 2 * rows[:, : 2 * self.n_columns_]

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Return `params` unchanged: every row already has a positive density."""
        return params

    def get_min_row_count(self) -> float:
        """Return the number of distinct rows that a finite concentration needs."""
        return 2.5

    def find_collapsed(self, params: Params) -> Array:
        """Return a mask (K,) of the components at the maximum concentration."""
        return np.any(params["concentrations"] > 0.99 * _MAX_CONCENTRATION, axis=1)

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the mean direction and the concentration, each (K, D)."""
        return {"mean": params["means"], "concentration": params["concentrations"]}


def _compute_resultant_lengths(concentrations: Array) -> Array:
    """The expected cosine of the deviation from the mean."""
    return i1e(concentrations) / i0e(concentrations)


def _solve_concentrations(lengths: Array) -> Array:
    """Invert `_compute_resultant_lengths` by Newton's method, from a rational approximation."""
    lengths = np.clip(lengths, 1e-100, 1 - 0.25 / _MAX_CONCENTRATION)
    concentrations = lengths * (2 - lengths**2) / (1 - lengths**2)
    for _ in range(_NEWTON_STEP_COUNT):
        current = _compute_resultant_lengths(concentrations)
        concentrations -= (current - lengths) / (1 - current / concentrations - current**2)
    return np.minimum(concentrations, _MAX_CONCENTRATION)
