"""The gamma family, for positive quantities such as durations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import digamma, gammaln, zeta

from softcount.core.domains import Domain, LogPositive
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.column_statistics import ColumnStatistics, TableStatistics
from softcount.data.numeric_statistics import NumericStatistics, check_positive_cells
from softcount.data.table import Table
from softcount.families import separation
from softcount.families.base import COLUMNWISE_AXES, Family, Moments, safe_divide
from softcount.families.covariance.dependencies import Dependencies, format_degenerate_columns
from softcount.families.densities import LinearDensity, split_feature_blocks
from softcount.runtime.jit import kernel
from softcount.runtime.threads import map_rows

# A coefficient of variation of 1e-4. Beyond it, rounding errors dominate the log-density.
_MAX_SHAPE = 1e8
# A constant column adds that error to every row, where it would exceed the gain of an iteration.
_MAX_CONSTANT_COLUMN_SHAPE = 1e4
_MIN_SHAPE = 1e-4
_NEWTON_STEP_COUNT = 5


@dataclass
class Gamma(Family):
    """Positive numbers, independent across columns given the component.

    The parameters are `shapes` and `scales`, both (K, D); their product is the mean. A fitted
    shape is at most 1e8. A component that reaches it in a non-constant column is degenerate,
    unless it is separated from the other rows.

    Attributes
    ----------
    unit_ : ndarray of shape (D,)
        About the median of each training column. The features are relative to it.
    """

    name = "gamma"
    location_parameter = "scales"
    supports_stacking = True
    is_continuous = True
    serialized_attributes = ("unit_",)

    if TYPE_CHECKING:  # At run time, fields would be settings.
        unit_: Array = field(init=False)
        statistics_: NumericStatistics = field(init=False)
        log_statistics_: NumericStatistics = field(init=False)
        max_shapes_: Array = field(init=False)

    def bind(self, columns: ColumnStatistics) -> Self:
        family = super().bind(columns)
        family.unit_, family.log_statistics_ = columns.unit, columns.log_numeric
        # A model file has no scale for this family; only the diagnostics of a fit need one.
        family.statistics_ = (
            columns if columns.has_data else ColumnStatistics(columns.names)
        ).numeric
        is_constant = columns.log_numeric.is_constant
        family.max_shapes_ = np.where(is_constant, _MAX_CONSTANT_COLUMN_SHAPE, _MAX_SHAPE)
        dependencies = Dependencies.from_constant_mask(is_constant)
        family.warnings_ = format_degenerate_columns(columns, dependencies)
        return family

    def encode(self, table: Table) -> Array:
        numbers = table.to_float_array()
        check_positive_cells(table, numbers)
        return self._compute_features(numbers)

    def encode_cached(self, columns: TableStatistics) -> Array:
        """Encode the cells that `bind` parsed and validated."""
        return self._compute_features(columns.numbers)

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        shape, axes = (n_components, self.n_columns_), COLUMNWISE_AXES
        shapes = LogPositive(shape, axes=axes, lower_bound=_MIN_SHAPE, upper_bound=self.max_shapes_)
        return {"shapes": shapes, "scales": LogPositive(shape, self.unit_, axes=axes)}

    def get_default_params(self, n_components: int) -> Params:
        ones = np.ones((n_components, self.n_columns_))
        return {"shapes": ones, "scales": ones * self.unit_}

    def make_density(self, params: Params) -> LinearDensity:
        shapes, rates = params["shapes"], self.unit_ / params["scales"]
        log_normalizers = shapes * np.log(rates) - gammaln(shapes)
        return LinearDensity.from_blocks(-rates, shapes - 1, log_normalizers)

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        totals, log_totals, counts = split_feature_blocks(stats["sums"], 3)
        has_counts = np.minimum(counts, totals) > 1e-300
        means = np.where(has_counts, safe_divide(totals, counts, 1.0), 1.0)
        mean_logs = safe_divide(log_totals, counts, 0.0)
        shapes = _solve_shape_equation(np.log(means) - mean_logs)
        if "scales" in fixed:
            conditional_shapes = _invert_digamma(mean_logs - np.log(params["scales"] / self.unit_))
            shapes = np.where(fixed["scales"], conditional_shapes, shapes)
        is_free = has_counts & ~fixed.get("shapes", np.False_)
        shapes = np.where(is_free, np.clip(shapes, _MIN_SHAPE, self.max_shapes_), params["shapes"])
        scales = np.where(has_counts, means * self.unit_ / shapes, params["scales"])
        return {"shapes": shapes, "scales": scales}

    def get_moments(self, params: Params) -> Moments:
        means = params["shapes"] * params["scales"]
        return Moments(means, means * params["scales"])

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        samples = rng.gamma(params["shapes"][components], params["scales"][components])
        return list(np.maximum(samples, 1e-300).T)  # With a small shape, a draw can underflow to 0.

    def embed_rows(self, rows: Array) -> Array:
        """Return the standardized logarithms (N, D), with 0 where missing."""
        return split_feature_blocks(rows, 3)[1] / self.log_statistics_.scale

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Return `params` unchanged: every row already has a positive density."""
        return params

    def get_min_row_count(self) -> float:
        """Return the number of distinct rows that a finite shape needs."""
        return 2.5

    def find_collapsed(self, params: Params) -> Array:
        """Return a mask (K,) of the components at the maximum shape in a non-constant column."""
        is_at_limit = params["shapes"] > 0.99 * _MAX_SHAPE
        return np.any(is_at_limit & ~self.log_statistics_.is_constant, axis=1)

    def find_narrow(self, params: Params, counts: Array, is_small: Array) -> Array:
        """Return a mask (K,) of the components that are narrower than the resolution."""
        return separation.find_unresolved_components(
            self.get_moments(params), self.statistics_, counts.shape
        )

    def find_separated_pairs(self, params: Params) -> Array:
        """Return a mask (K, K) of the pairs of components that a column separates."""
        return separation.find_separated_pairs(self.get_moments(params), self.statistics_)

    def get_sort_keys(self, params: Params) -> Array:
        """Return the logarithms of the means (K, D)."""
        return np.log(params["shapes"] * params["scales"])

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the mean, the standard deviation, the shape and the scale, each (K, D)."""
        shapes, scales = params["shapes"], params["scales"]
        deviations = np.sqrt(shapes) * scales
        return {"mean": shapes * scales, "sd": deviations, "shape": shapes, "scale": scales}

    def _compute_features(self, numbers: Array) -> Array:
        """``[y, log y, is_observed, log Jacobian]`` for ``y = x / unit_``, with 0 where missing."""
        features, log_units = np.empty((len(numbers), 3 * self.n_columns_ + 1)), np.log(self.unit_)

        def encode_block(rows: slice) -> None:
            values = numbers[rows] / self.unit_
            _write_features(values, np.log(values), log_units, features[rows])

        map_rows(encode_block, numbers)
        return features


@kernel
def _write_features(values: Array, log_values: Array, log_units: Array, out: Array) -> None:
    n_columns = len(log_units)
    for row in range(len(values)):
        log_jacobian = 0.0
        for j in range(n_columns):
            is_observed = not np.isnan(values[row, j])
            out[row, j] = values[row, j] if is_observed else 0.0
            out[row, n_columns + j] = log_values[row, j] if is_observed else 0.0
            out[row, 2 * n_columns + j] = is_observed
            log_jacobian -= log_units[j] * is_observed
        out[row, 3 * n_columns] = log_jacobian


def _solve_shape_equation(targets: Array) -> Array:
    """Solve log a - ψ(a) = target by Newton's method on 1 / a, in which it is nearly linear."""
    targets = np.maximum(targets, 0.25 / _MAX_SHAPE)
    shapes = (3 - targets + np.sqrt((targets - 3) ** 2 + 24 * targets)) / (12 * targets)
    for _ in range(_NEWTON_STEP_COUNT):
        residuals = np.log(shapes) - digamma(shapes) - targets
        shapes = 1 / (1 / shapes + residuals / (shapes - shapes**2 * zeta(2, shapes)))
    return shapes


def _invert_digamma(targets: Array) -> Array:
    """Solve ψ(a) = target by Newton's method, from an asymptotic approximation."""
    targets = np.minimum(targets, np.log(2 * _MAX_SHAPE))
    small_shapes = -1 / (np.minimum(targets, -2.0) + np.euler_gamma)
    shapes = np.where(targets < -2.22, small_shapes, np.exp(targets) + 0.5)
    for _ in range(_NEWTON_STEP_COUNT):
        shapes -= (digamma(shapes) - targets) / zeta(2, shapes)
    return shapes
