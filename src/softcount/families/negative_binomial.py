"""The negative binomial family, for overdispersed counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softcount.core.dispersion import NegativeBinomialSums
from softcount.core.domains import Domain, LogPositive, NonNegative
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.table import Table
from softcount.families.base import COLUMNWISE_AXES, Family, Moments, safe_divide
from softcount.families.count_encoding import center_observed, encode_counts
from softcount.families.densities import (
    CustomDensity,
    LinearDensity,
    safe_log,
    split_feature_blocks,
)
from softcount.families.dispersion import add_dispersion_term

_MIN_SHAPE, _MAX_SHAPE = 1e-6, 1e10
_INITIAL_SHAPE = 10.0


@dataclass
class NegativeBinomial(Family):
    """Overdispersed counts, independent across columns given the component.

    The parameters are `means` and `shapes`, both (K, D). The variance is
    ``mean + mean**2 / shape``, so a large shape gives a Poisson distribution; it is R's
    `size` or `theta`, and SciPy's `n`. A fitted shape is between 1e-6 and 1e10.
    """

    name = "negative_binomial"
    location_parameter = "means"
    supports_stacking = True

    def encode(self, table: Table) -> Array:
        return encode_counts(table)

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        shape, axes = (n_components, self.n_columns_), COLUMNWISE_AXES
        shapes = LogPositive(shape, axes=axes, lower_bound=_MIN_SHAPE, upper_bound=_MAX_SHAPE)
        return {"means": NonNegative(shape, axes=axes), "shapes": shapes}

    def get_default_params(self, n_components: int) -> Params:
        ones = np.ones((n_components, self.n_columns_))
        return {"means": ones, "shapes": _INITIAL_SHAPE * ones}

    def make_density(self, params: Params) -> CustomDensity:
        return add_dispersion_term(self.make_linear_part(params), params["shapes"])

    def make_linear_part(self, params: Params) -> LinearDensity:
        """Return the terms of the log-density that are linear in the Poisson family's features."""
        means, shapes = params["means"], params["shapes"]
        log_ratios = np.log1p(means / shapes)
        return LinearDensity.from_blocks(safe_log(means) - log_ratios, -shapes * log_ratios)

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        sums = _select_sums(stats)
        means = safe_divide(sums.totals, sums.counts, params["means"])
        means = np.where(fixed.get("means", False), params["means"], means)
        shapes = sums.estimate_shapes(means, params["shapes"])
        return {"means": means, "shapes": shapes.clip(_MIN_SHAPE, _MAX_SHAPE)}

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Move the derivatives to the `new` shapes, along a quadratic objective."""
        sums = _select_sums(stats)
        slope, curvature = sums.move_derivatives(new["means"], old["shapes"], new["shapes"])
        return stats | {"slope": slope, "curvature": curvature}

    def get_moments(self, params: Params) -> Moments:
        means = params["means"]
        return Moments(means, means + means**2 / params["shapes"])

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        means, shapes = params["means"][components], params["shapes"][components]
        return list(rng.poisson(rng.gamma(shapes, means / shapes)).T)

    def embed_rows(self, rows: Array) -> Array:
        """Return the centred counts (N, D), transformed to unit variance at the initial θ."""
        counts, is_observed = split_feature_blocks(rows, 2)
        values = np.arcsinh(np.sqrt(counts / _INITIAL_SHAPE))
        return center_observed(2 * np.sqrt(_INITIAL_SHAPE) * values, is_observed)

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Raise each mean to at least a tenth of ``min(pooled mean, 1)``."""
        return params | {"means": np.maximum(params["means"], 0.1 * np.minimum(pooled["means"], 1))}

    def get_trial_count(self) -> float:
        """Return 1, the exposure of a row."""
        return 1.0

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the mean, the standard deviation and the shape, each (K, D)."""
        deviations = np.sqrt(self.get_moments(params).variances)
        return {"mean": params["means"], "sd": deviations, "shape": params["shapes"]}


def _select_sums(stats: Stats) -> NegativeBinomialSums:
    totals, counts = split_feature_blocks(stats["sums"], 2)
    return NegativeBinomialSums(totals, counts, stats["slope"], stats["curvature"])
