"""The factor analyser: a Gaussian whose covariance is low rank plus diagonal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy

from softcount.core.domains import Domain, Positive, Real
from softcount.core.errors import DataError, Option
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_integer
from softcount.data.column_statistics import ColumnStatistics, TableStatistics
from softcount.data.numeric_statistics import NumericStatistics
from softcount.families import separation
from softcount.families.base import COLUMNWISE_AXES, Family, Moments
from softcount.families.covariance.constraints import FLOOR_TOLERANCE, compute_variance_floor
from softcount.families.covariance.dependencies import Dependencies, format_degenerate_columns
from softcount.families.densities import CustomDensity
from softcount.families.factor_posterior import FactorComponents

_NOISE = "noise_variances"
# Below this, rounding errors dominate the fraction of a noise variance that the rows determine.
_MIN_EXPLAINED_FRACTION = 1e-7
_MAX_NOISE_RATIO = 4.0


class _Loadings(Real):
    """Matrices (K, D, Q), each of which is identified only up to a rotation."""

    def count_free(self, fixed_mask: Array) -> int:
        _, column_count, factor_count = self.shape
        rotation_count = factor_count * (factor_count - 1) // 2
        counts = column_count * factor_count - np.maximum(
            fixed_mask.sum(axis=(1, 2)), rotation_count
        )
        return int(np.minimum(counts, column_count * (column_count - 1) // 2).sum())

    def align_value(self, value: Array, reference: Array) -> Array:
        """Match the order and the signs of the factors."""
        aligned, products = np.empty(value.shape), (reference / self.scale**2).mT @ value
        for k, matrix in enumerate(products):
            factors, order = scipy.optimize.linear_sum_assignment(np.abs(matrix), maximize=True)
            aligned[k] = value[k][:, order] * np.where(matrix[factors, order] < 0, -1.0, 1.0)
        return aligned


@dataclass
class FactorAnalyzer(Family):
    """A Gaussian with the covariance ``loadings @ loadings.T + diag(noise_variances)``.

    The parameters are `means` (K, D), `loadings` (K, D, n_factors) and `noise_variances` (K, D).
    With one component, this is maximum-likelihood factor analysis. No D x D matrix is formed.

    Unless some are fixed, the loadings are rotated so that ``loadings.T @ (loadings / noise)`` is
    diagonal and decreasing, and each factor's standardized loadings have a positive sum.

    Parameters
    ----------
    n_factors : int, default 1
        Less than the number of columns.

    Attributes
    ----------
    statistics_ : NumericStatistics
    """

    n_factors: int = 1

    name = "factor_analyzer"
    location_parameter = "means"
    supports_stacking = True
    is_continuous = True
    serialized_attributes = ("scale_", "constants_")
    summary_settings = ("n_factors",)

    if TYPE_CHECKING:  # At run time, fields would be settings.
        statistics_: NumericStatistics = field(init=False)

    def __post_init__(self) -> None:
        check_integer("n_factors", self.n_factors)

    @property
    def scale_(self) -> Array:
        """The within-cluster scale (D,) of the training columns."""
        return self.statistics_.scale

    @property
    def constants_(self) -> list[float | None]:
        """The value of each constant training column, and None for the others."""
        return self.statistics_.list_constants()

    def bind(self, columns: ColumnStatistics) -> Self:
        family, column_count = super().bind(columns), len(columns.names)
        if self.n_factors >= column_count:
            raise DataError(
                Option("n_factors", self.n_factors),
                f" must be less than the number of columns, {column_count}",
            )
        family.statistics_ = columns.numeric
        dependencies = Dependencies.from_constant_mask(columns.numeric.is_constant)
        family.warnings_ = format_degenerate_columns(columns, dependencies)
        if (column_count - self.n_factors) ** 2 < column_count + self.n_factors:
            family.warnings_ = [
                *family.warnings_,
                f"{column_count} columns do not identify {self.n_factors} factors: other loadings "
                "and noise variances have the same likelihood",
            ]
        return family

    def encode_cached(self, columns: TableStatistics) -> Array:
        """Return the cells that `bind` parsed."""
        return columns.numbers

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        shape, axes, scale = (n_components, self.n_columns_), COLUMNWISE_AXES, self.scale_
        return {
            "means": Real(shape, scale, axes=axes),
            "loadings": _Loadings((*shape, self.n_factors), scale[:, None], axes=(*axes, "factor")),
            _NOISE: Positive(shape, scale, axes=axes, lower_bound=compute_variance_floor(scale)),
        }

    def get_default_params(self, n_components: int) -> Params:
        # EM cannot leave loadings of 0. From generic ones, it acts as a subspace iteration.
        directions = np.random.default_rng(0).normal(size=(self.n_columns_, self.n_factors))
        return {
            "means": np.tile(self.statistics_.location, (n_components, 1)),
            "loadings": np.tile(directions * self.scale_[:, None], (n_components, 1, 1)),
            _NOISE: np.tile(self.scale_**2, (n_components, 1)),
        }

    def make_density(self, params: Params) -> CustomDensity:
        components = _make_components(params)
        return CustomDensity(components.compute_log_densities, components.compute_stats)

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        counts = stats["gram"][:, 0, 0]
        is_used = counts > 1e-100
        updated = {name: value.copy() for name, value in params.items()}
        moments = {name: (value[is_used].T / counts[is_used]).T for name, value in stats.items()}
        is_fixed = np.zeros(stats["cross"].shape, dtype=bool)
        is_fixed[..., 0] = fixed.get("means", False)
        is_fixed[..., 1:] = fixed.get("loadings", False)
        shifts = _regress_residuals(moments, is_fixed[is_used])
        means = params["means"][is_used] + shifts[..., 0]
        loadings = params["loadings"][is_used] + shifts[..., 1:]
        noise = _estimate_noise(moments, shifts, params[_NOISE][is_used])
        noise = np.maximum(noise, compute_variance_floor(self.scale_))
        if _NOISE in fixed:
            noise = np.where(fixed[_NOISE][is_used], params[_NOISE][is_used], noise)
        if "loadings" not in fixed:
            # Parameter expansion (PX-EM): absorb the mean and the covariance of the factors.
            # Without it, EM hardly changes the scale of the loadings if there are many columns.
            if "means" in fixed:
                loadings = loadings @ np.linalg.cholesky(moments["gram"][:, 1:, 1:])
            else:
                roots = np.linalg.cholesky(moments["gram"])
                means += (loadings @ roots[:, 1:, :1])[..., 0]
                loadings = loadings @ roots[:, 1:, 1:]
            loadings = _rotate_to_principal_axes(loadings, noise)
        for name, value in {"means": means, "loadings": loadings, _NOISE: noise}.items():
            updated[name][is_used] = value
        return updated

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Return `stats` for the `new` residuals, with the factors rotated to match."""
        left, _, right = np.linalg.svd(
            old["loadings"].mT @ (new["loadings"] / new[_NOISE][..., None])
        )
        rotations = np.zeros(stats["gram"].shape)
        rotations[:, 0, 0], rotations[:, 1:, 1:] = 1.0, left @ right
        rotated = {
            "gram": rotations.mT @ stats["gram"] @ rotations,
            "cross": stats["cross"] @ rotations,
        }
        shifts = np.dstack(
            [new["means"] - old["means"], new["loadings"] - old["loadings"] @ left @ right]
        )
        return _shift_residuals(stats | rotated, shifts)

    def get_moments(self, params: Params) -> Moments:
        return Moments(params["means"], np.square(params["loadings"]).sum(axis=-1) + params[_NOISE])

    def compute_covariances(self, params: Params, first: int, second: int) -> Array:
        """Return the covariances (K,) of two different columns."""
        return np.vecdot(params["loadings"][:, first], params["loadings"][:, second])

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        samples = rng.standard_normal((len(components), self.n_columns_))
        factors = rng.standard_normal((len(components), self.n_factors))
        for k, (mean, loadings) in enumerate(zip(params["means"], params["loadings"], strict=True)):
            mask = components == k
            samples[mask] = (
                mean + factors[mask] @ loadings.T + samples[mask] * np.sqrt(params[_NOISE][k])
            )
        return list(samples.T)

    def impute(self, params: Params, rows: Array, posteriors: Array) -> Sequence[Array]:
        """Return the expectation of each cell, given the observed cells of its row."""
        return list(_make_components(params).predict_rows(rows, posteriors).T)

    def embed_rows(self, rows: Array) -> Array:
        """Return the standardized rows (N, D), with 0 where missing."""
        return np.nan_to_num((rows - self.statistics_.location) / self.scale_, copy=False)

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Return `params` unchanged: every row already has a positive density."""
        return params

    def get_min_row_count(self) -> float:
        """Return the number of distinct rows that the factors cannot fit exactly."""
        return self.n_factors + 1.5

    def find_collapsed(self, params: Params) -> Array:
        """Return a mask (K,) of the components with a singular covariance where the data vary.

        Up to `n_factors` columns may have no noise (a Heywood case), since factors replace it.
        """
        moments, is_variable = self.get_moments(params), ~self.statistics_.is_constant
        is_variable = is_variable & ~separation.find_isolated_point_masses(
            moments, self.statistics_
        )
        floor = FLOOR_TOLERANCE * compute_variance_floor(self.scale_)
        noiseless_counts = np.sum((params[_NOISE] <= floor) & is_variable, axis=1)
        has_point_mass = np.any((moments.variances <= floor) & is_variable, axis=1)
        return has_point_mass | (noiseless_counts > self.n_factors)

    def find_narrow(self, params: Params, counts: Array, is_small: Array) -> Array:
        """Return a mask (K,) of the components that are narrower than the resolution."""
        return separation.find_unresolved_components(
            self.get_moments(params), self.statistics_, counts.shape
        )

    def find_separated_pairs(self, params: Params) -> Array:
        """Return a mask (K, K) of the pairs of components that a column separates."""
        return separation.find_separated_pairs(self.get_moments(params), self.statistics_)

    def get_sort_keys(self, params: Params) -> Array:
        """Return the means (K, D) in units of the columns' scale."""
        return params["means"] / self.scale_

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the mean, the standard deviation, the noise variance and each factor's loading."""
        deviations = np.sqrt(self.get_moments(params).variances)
        loadings = {f"loading {q}": params["loadings"][..., q] for q in range(self.n_factors)}
        return {
            "mean": params["means"],
            "sd": deviations,
            "noise variance": params[_NOISE],
        } | loadings


def _make_components(params: Params) -> FactorComponents:
    return FactorComponents(params["means"], params["loadings"], params[_NOISE])


def _regress_residuals(stats: Stats, is_fixed: Array) -> Array:
    """The least-squares shifts (K, D, Q + 1) of the means and loadings, with 0 where `is_fixed`."""
    if not is_fixed.any():
        return stats["cross"] @ np.linalg.inv(stats["gram"])
    is_excluded = is_fixed[..., :, None] | is_fixed[..., None, :]
    grams = np.where(is_excluded, np.eye(is_fixed.shape[-1]), stats["gram"][:, None])
    return np.linalg.solve(grams, np.where(is_fixed, 0.0, stats["cross"])[..., None])[..., 0]


def _shift_residuals(stats: Stats, shifts: Array) -> Stats:
    """The statistics after the means and loadings move by `shifts` (K, D, Q + 1)."""
    cross = stats["cross"] - shifts @ stats["gram"]
    squares = stats["squares"] - np.einsum("kdq,kdq->kd", shifts, stats["cross"] + cross)
    return stats | {"cross": cross, "squares": squares}


def _estimate_noise(moments: Stats, shifts: Array, current: Array) -> Array:
    """The EM update of the noise variances, or the multiplicative MM update if it goes further.

    As a variance tends to 0 (a Heywood case), so does the relative step of EM, but not that of the
    MM update for variance components, which does not treat the factors as missing data.
    """
    estimates = _shift_residuals(moments, shifts)["squares"]
    # The change that holds both before and after the means and loadings move.
    changes = np.clip(current, estimates, moments["squares"]) / current - 1
    ratios = 1 + changes / np.maximum(moments["explained"], _MIN_EXPLAINED_FRACTION)
    factors = np.sqrt(ratios.clip(1 / _MAX_NOISE_RATIO, _MAX_NOISE_RATIO)) / (1 + changes + 1e-300)
    return estimates * np.where((factors - 1) * changes > 0, factors, 1.0)


def _rotate_to_principal_axes(loadings: Array, noise_variances: Array) -> Array:
    standardized = loadings / np.sqrt(noise_variances)[..., None]
    axes = np.linalg.eigh(standardized.mT @ standardized).eigenvectors[..., ::-1]
    sums = standardized.sum(axis=1, keepdims=True) @ axes
    return loadings @ np.where(sums < 0, -axes, axes)
