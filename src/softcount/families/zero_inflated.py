"""Counts with excess zeros."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from softcount.core.domains import Domain, Probability
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_choice
from softcount.data.column_statistics import ColumnStatistics
from softcount.data.table import Table
from softcount.families.base import COLUMNWISE_AXES, Family, Moments, safe_divide
from softcount.families.densities import Density, LinearDensity, safe_log, split_feature_blocks
from softcount.families.dispersion import add_dispersion_term
from softcount.families.negative_binomial import NegativeBinomial
from softcount.families.poisson import Poisson

_COUNT_CLASSES: dict[str, type[Poisson | NegativeBinomial]] = {
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}
_ZEROS = "zero_probabilities"
# EM cannot leave a probability of 0 or 1, so starts are within these bounds.
_START_RANGE = (0.02, 0.98)


@dataclass
class ZeroInflated(Family):
    """Each cell is a structural zero, or otherwise a count from `family`.

    The parameters are those of `family`, and `zero_probabilities` (K, D). Columns are independent
    given the component.

    Parameters
    ----------
    family : {"poisson", "negative_binomial"}, default "poisson"

    Attributes
    ----------
    counts_ : Poisson or NegativeBinomial
    """

    family: Literal["poisson", "negative_binomial"] = "poisson"

    name = "zero_inflated"
    supports_stacking = True
    summary_settings = ("family",)

    if TYPE_CHECKING:  # At run time, fields would be settings.
        counts_: Poisson | NegativeBinomial = field(init=False)

    def __post_init__(self) -> None:
        check_choice("the family of ZeroInflated", self.family, list(_COUNT_CLASSES))

    @property
    def location_parameter(self) -> str:  # type: ignore[override]
        """That of `family`."""
        return _COUNT_CLASSES[self.family].location_parameter

    def bind(self, columns: ColumnStatistics) -> Self:
        family = super().bind(columns)
        family.counts_ = _COUNT_CLASSES[self.family]().bind(columns)
        return family

    def encode(self, table: Table) -> Array:
        """Return the features ``[counts, is_positive, is_zero, -Σ log(count!)]``."""
        rows = self.counts_.encode(table)
        counts, is_observed = split_feature_blocks(rows, 2)
        is_positive = counts > 0
        return np.concatenate(
            [counts, is_positive, is_observed - is_positive, rows[:, -1:]], axis=1
        )

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        domain = Probability((n_components, self.n_columns_), axes=COLUMNWISE_AXES)
        return self.counts_.get_domains(n_components) | {_ZEROS: domain}

    def get_default_params(self, n_components: int) -> Params:
        probabilities = np.full((n_components, self.n_columns_), 0.5)
        return self.counts_.get_default_params(n_components) | {_ZEROS: probabilities}

    def make_density(self, params: Params) -> Density:
        slopes, log_sampling_zeros, log_zeros = self._compute_coefficients(params)
        linear = LinearDensity.from_blocks(slopes, log_sampling_zeros, log_zeros)
        if isinstance(self.counts_, Poisson):
            return linear
        return add_dispersion_term(linear, params["shapes"])

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        count_stats, structural_counts = self._remove_structural_zeros(stats, params)
        _, positive_counts, zero_counts = split_feature_blocks(stats["sums"], 3)
        probabilities = safe_divide(
            structural_counts, positive_counts + zero_counts, params[_ZEROS]
        )
        return self.counts_.m_step(count_stats, params, fixed) | {_ZEROS: probabilities}

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Move any derivatives to the `new` shapes."""
        if isinstance(self.counts_, Poisson):
            return stats
        count_stats, _ = self._remove_structural_zeros(stats, old)
        return self.counts_.recentre(count_stats, old, new) | {"sums": stats["sums"]}

    def get_moments(self, params: Params) -> Moments:
        counts, zeros = self.counts_.get_moments(params), params[_ZEROS]
        variances = (1 - zeros) * (counts.variances + zeros * counts.means**2)
        return Moments((1 - zeros) * counts.means, variances)

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        counts = np.array(self.counts_.sample(params, components, rng))
        return list(counts * (rng.random(counts.shape) >= params[_ZEROS][components].T))

    def embed_rows(self, rows: Array) -> Array:
        """Return the embedding (N, D) of `family`."""
        return self.counts_.embed_rows(_merge_zero_block(rows, 1.0))

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Move the parameters of `family`, and the zero probabilities, off their boundaries."""
        smoothed = self.counts_.smooth_params(params, pooled)
        return smoothed | {_ZEROS: np.clip(params[_ZEROS], *_START_RANGE)}

    def get_trial_count(self) -> float:
        """Return 1, the exposure of a row."""
        return 1.0

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the quantities of `family`, and the zero probability, each (K, D)."""
        return self.counts_.describe_params(params) | {"zero probability": params[_ZEROS]}

    def _compute_coefficients(self, params: Params) -> tuple[Array, Array, Array]:
        """The coefficient of a count, and the log-probabilities of a sampling zero and any zero."""
        counts = self.counts_
        make_linear = (
            counts.make_density if isinstance(counts, Poisson) else counts.make_linear_part
        )
        slopes, log_zeros = split_feature_blocks(make_linear(params).coefficients, 2)
        log_zeros = log_zeros + safe_log(1 - params[_ZEROS])
        return slopes, log_zeros, np.logaddexp(log_zeros, safe_log(params[_ZEROS]))

    def _remove_structural_zeros(self, stats: Stats, params: Params) -> tuple[Stats, Array]:
        """The statistics of `family`, and the expected numbers (K, D) of structural zeros."""
        _, log_sampling_zeros, log_zeros = self._compute_coefficients(params)
        log_fractions = log_sampling_zeros - log_zeros
        zero_counts = split_feature_blocks(stats["sums"], 3)[2]
        sums = _merge_zero_block(stats["sums"], np.exp(log_fractions))
        return stats | {"sums": sums}, zero_counts * (0.0 - np.expm1(log_fractions))


def _merge_zero_block(features: Array, zero_weights: Array | float) -> Array:
    """Convert rows or sums to the layout of the count family, with weights on the zeros."""
    counts, positives, zeros = split_feature_blocks(features, 3)
    return np.concatenate([counts, positives + zero_weights * zeros, features[:, -1:]], axis=1)
