"""What the Gaussian and Student's t families share: means and a covariance structure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from softcount.core.domains import Domain, Real
from softcount.core.errors import DataError, Option
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_choice, check_non_negative
from softcount.data.column_statistics import ColumnStatistics, TableStatistics
from softcount.data.numeric_statistics import NumericStatistics
from softcount.families import separation
from softcount.families.base import COLUMNWISE_AXES, Family, Moments, safe_divide
from softcount.families.covariance.constraints import FLOOR_TOLERANCE, compute_variance_floor
from softcount.families.covariance.dependencies import (
    Dependencies,
    choose_floor,
    find_dependencies,
    format_degenerate_columns,
)
from softcount.families.covariance.prior import CovariancePrior
from softcount.families.covariance.registry import (
    STRUCTURE_NAMES,
    StructureCode,
    has_correlations,
    make_structure,
)
from softcount.families.covariance.structures import CovarianceStructure, StructureName
from softcount.families.densities import GaussianDensity

_MAX_COVARIANCE_ENTRIES = 1 << 25
# A small component is nearly coplanar if its variance in some direction is below this fraction of
# the average component's.
_MIN_RELATIVE_VARIANCE = 0.01


@dataclass
class EllipticalFamily(Family):
    """A family with the parameters `means` (K, D) and those of a `CovarianceStructure`.

    The settings are those of `Gaussian`.

    Attributes
    ----------
    structure_ : CovarianceStructure
    statistics_ : NumericStatistics
    dependencies_ : Dependencies
    """

    covariance: StructureName | StructureCode = "full"
    prior_strength: float = 0.0
    prior_covariance: ArrayLike | None = None

    location_parameter = "means"
    is_continuous = True
    serialized_attributes = ("scale_", "constants_", "floor_")
    summary_settings = ("covariance",)

    if TYPE_CHECKING:  # At run time, fields would be settings.
        structure_: CovarianceStructure = field(init=False)
        statistics_: NumericStatistics = field(init=False)
        dependencies_: Dependencies = field(init=False)

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, STRUCTURE_NAMES)
        check_non_negative("prior_strength", self.prior_strength)

    @property
    def scale_(self) -> Array:
        """The within-cluster scale (D,) of the training columns."""
        return self.statistics_.scale

    @property
    def constants_(self) -> list[float | None]:
        """The value of each constant training column, and None for the others."""
        return self.statistics_.list_constants()

    @property
    def floor_(self) -> Array:
        """The minimum variance (D,) of each column."""
        return self.structure_.floor

    def bind(self, columns: ColumnStatistics) -> Self:
        self._check_memory_limit(1, len(columns.names))
        family = super().bind(columns)
        family.statistics_ = statistics = columns.numeric
        is_correlated, prior = has_correlations(self.covariance), None
        if self.prior_strength:
            prior = CovariancePrior.from_setting(
                self.prior_strength, self.prior_covariance, statistics.scale, is_correlated
            )
        if is_correlated:
            family.dependencies_ = find_dependencies(columns)
        else:
            family.dependencies_ = Dependencies.from_constant_mask(statistics.is_constant)
        floor = choose_floor(columns, family.dependencies_)
        family.structure_ = make_structure(self.covariance, statistics.scale, prior, floor)
        family.warnings_ = format_degenerate_columns(columns, family.dependencies_)
        family.warnings_ += statistics.ties.format_code_warnings(columns.names)
        return family

    def encode_cached(self, columns: TableStatistics) -> Array:
        """Return the cells that `bind` parsed."""
        return columns.numbers

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        self._check_memory_limit(n_components, self.n_columns_)
        means = Real((n_components, self.n_columns_), self.scale_, axes=COLUMNWISE_AXES)
        return {"means": means, **self.structure_.get_domains(n_components)}

    def get_default_params(self, n_components: int) -> Params:
        means = np.tile(self.statistics_.location, (n_components, 1))
        return {"means": means, **self.structure_.get_default_params(n_components)}

    def get_covariances(self, params: Params) -> Array:
        """Return variances (K, D), or matrices (K, D, D), or one shared matrix (1, D, D)."""
        return self.structure_.get_covariances(params)

    def get_moments(self, params: Params) -> Moments:
        means, variances = params["means"], self.get_covariances(params)
        if self.structure_.is_correlated:
            variances = np.diagonal(variances, axis1=1, axis2=2)
        return Moments(means, np.broadcast_to(variances, means.shape))

    def log_prior(self, params: Params) -> float:
        prior = self.structure_.prior
        return (
            prior.compute_log_density(self.get_covariances(params), self.scale_) if prior else 0.0
        )

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Return `stats`, which are moments about the `old` means, about the `new` means."""
        shifts = new["means"] - old["means"]
        sums = stats["sums"] - stats["counts"] * shifts
        return stats | {"sums": sums, "squares": self._shift_squares(stats, shifts)}

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        samples = self._sample_deviations(params, components, rng)
        samples += params["means"].take(components, axis=0)
        return list(samples.T)

    def embed_rows(self, rows: Array) -> Array:
        """Return the standardized rows (N, D), with 0 where missing."""
        points = (rows - self.statistics_.location) / self.structure_.embedding_scale
        return np.nan_to_num(points, copy=False)

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Return `params` unchanged: every row already has a positive density."""
        return params

    def get_min_row_count(self) -> float:
        """Return the number of distinct rows that a non-singular covariance needs."""
        rank = self.n_columns_ - self.dependencies_.rank_deficiency
        return 0.0 if self.prior_strength else self.structure_.get_min_row_count(rank)

    def find_collapsed(self, params: Params) -> Array:
        """Return a mask (K,) of the components at the variance floor where the data vary."""
        is_exempt = separation.find_isolated_point_masses(
            self._get_separation_moments(params), self.statistics_
        )
        return self.structure_.find_collapsed(params, self.dependencies_, is_exempt)

    def find_singular(self, params: Params) -> Array:
        """Return a mask (K,): at the variance floor in a direction that is not one column."""
        is_tied = self.find_tied_columns(params)
        return self.structure_.find_collapsed(params, self.dependencies_, is_tied)

    def find_tied_columns(self, params: Params) -> Array:
        """Return a mask (K, D) of the non-constant columns that are at the variance floor."""
        is_tied = self.get_moments(params).variances <= FLOOR_TOLERANCE * self.structure_.floor
        return is_tied & ~self.dependencies_.is_constant

    def find_narrow(self, params: Params, counts: Array, is_small: Array) -> Array:
        """Return a mask (K,): narrower than the resolution, or small and nearly coplanar."""
        is_narrow = separation.find_unresolved_components(
            self._get_separation_moments(params), self.statistics_, counts.shape
        )
        if is_small.any():
            variances = self.structure_.compute_relative_variances(params, counts, is_small)
            is_narrow[is_small] |= variances < _MIN_RELATIVE_VARIANCE
        return is_narrow

    def find_separated_pairs(self, params: Params) -> Array:
        """Return a mask (K, K) of the pairs of components that a column separates."""
        return separation.find_separated_pairs(
            self._get_separation_moments(params), self.statistics_
        )

    def get_sort_keys(self, params: Params) -> Array:
        """Return the means (K, D) in units of the columns' scale."""
        return params["means"] / self.scale_

    def _get_separation_moments(self, params: Params) -> Moments:
        """The moments, in which a variance at a raised floor still indicates a point mass."""
        moments = self.get_moments(params)
        if not self.dependencies_.is_dependent.any():
            return moments
        is_tied = moments.variances <= FLOOR_TOLERANCE * self.floor_
        variances = np.where(is_tied, compute_variance_floor(self.scale_), moments.variances)
        return Moments(moments.means, variances)

    def _check_memory_limit(self, n_components: int, n_columns: int) -> None:
        is_correlated = has_correlations(self.covariance)
        if is_correlated and n_components * n_columns**2 > _MAX_COVARIANCE_ENTRIES:
            raise DataError(
                f"{self.covariance} covariances of {n_columns:,} columns would not fit in "
                f"{_MAX_COVARIANCE_ENTRIES * 8 >> 20} MiB; use ",
                Option("covariance", "diag"),
                ", or fewer columns",
            )

    def _make_gaussian_density(self, params: Params) -> GaussianDensity:
        covariances, floor = self.get_covariances(params), self.structure_.floor
        return GaussianDensity(params["means"], covariances, floor, self.statistics_.has_missing)

    def _update_means_and_covariances(
        self, stats: Stats, row_counts: Array, params: Params, fixed: dict[str, Array]
    ) -> Params:
        """The M-step on the statistics of a `GaussianDensity`; `row_counts` divides the scatter."""
        shifts = safe_divide(stats["sums"], stats["counts"], 0.0)
        if "means" in fixed:
            shifts = self._constrain_shifts(shifts, params, fixed["means"])
        scatter = self._shift_squares(stats, shifts)
        covariance_params = self.structure_.m_step(scatter, row_counts, params, fixed)
        return {"means": params["means"] + shifts, **covariance_params}

    def _shift_squares(self, stats: Stats, shifts: Array) -> Array:
        """The sums of squared deviations after the means move by `shifts`; exactly symmetric."""
        midpoint_sums = stats["sums"] - stats["counts"] * shifts / 2
        if not self.structure_.is_correlated:
            return stats["squares"] - 2 * shifts * midpoint_sums
        half = stats["squares"] / 2 - shifts[:, :, None] * midpoint_sums[:, None, :]
        return half + half.mT

    def _constrain_shifts(self, shifts: Array, params: Params, fixed_mask: Array) -> Array:
        """The optimal shifts of the free means, conditional on no shift of the fixed ones."""
        constrained = np.where(fixed_mask, 0.0, shifts)
        if not self.structure_.is_correlated:
            return constrained
        covariances = np.broadcast_to(
            self.get_covariances(params), (*shifts.shape, self.n_columns_)
        )
        for k in np.flatnonzero(fixed_mask.any(axis=1) & ~fixed_mask.all(axis=1)):
            covariance, is_fixed = covariances[k], fixed_mask[k]
            solution = np.linalg.solve(covariance[np.ix_(is_fixed, is_fixed)], shifts[k, is_fixed])
            constrained[k, ~is_fixed] -= covariance[np.ix_(~is_fixed, is_fixed)] @ solution
        return constrained

    def _sample_deviations(self, params: Params, components: Array, rng: Rng) -> Array:
        """Gaussian draws (N, D) with mean 0 and the covariances of `components`."""
        noise = rng.standard_normal((len(components), self.n_columns_))
        covariances = self.get_covariances(params)
        if not self.structure_.is_correlated:
            noise *= np.sqrt(covariances).take(components, axis=0)
            return noise
        factors = np.linalg.cholesky(covariances).mT
        if len(factors) == 1:
            return noise @ factors[0]
        # Each component transforms a contiguous block. Small integers get a radix sort.
        order = np.argsort(components.astype(np.min_scalar_type(len(factors))), kind="stable")
        stops = np.bincount(components, minlength=len(factors)).cumsum().tolist()
        for factor, start, stop in zip(factors, [0, *stops], stops, strict=False):
            noise[start:stop] = noise[start:stop] @ factor
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(order))
        return noise.take(inverse_order, axis=0)
