"""Densities whose logarithm is linear in features of a row that do not depend on the parameters.

Such features are computed once, and serve every run. M is the total number of components of the
runs, and F the number of features.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from softcount.backends.cpu.densities.gaussian_kernels import add_completed_moments
from softcount.backends.cpu.densities.numeric_tile import order_columns
from softcount.backends.cpu.stacked import gaussian_kernels
from softcount.core.types import Array, Stats
from softcount.families.base import EncodedRows
from softcount.families.densities import (
    Density,
    GaussianDensity,
    LinearDensity,
    LookupDensity,
    safe_log,
)

DensityT = TypeVar("DensityT")

_CENTRE_SAMPLE_SIZE = 500
# The entries of the covariance matrices of all missingness patterns, for one component.
_MAX_PATTERN_ENTRY_COUNT = 800


class FeatureMap(ABC, Generic[DensityT]):
    """Expresses one density form as a product of coefficients and features.

    Attributes
    ----------
    feature_count : int
    """

    feature_count: int

    @abstractmethod
    def compute_features(self, rows: Array) -> Array:
        """Return the features (F, N) of encoded rows."""

    @abstractmethod
    def compute_coefficients(self, density: DensityT) -> tuple[Array, Array | None]:
        """Return the coefficients (M, F), and any factors (M,) by which they amplify rounding."""

    @abstractmethod
    def convert_sums(self, density: DensityT, sums: Array) -> Stats:
        """Convert weighted sums (M, F) of the features to the statistics of the form."""


class _LinearFeatures(FeatureMap[LinearDensity]):
    def __init__(self, density: LinearDensity) -> None:
        self.feature_count = density.coefficients.shape[1]

    def compute_features(self, rows: Array) -> Array:
        return rows.T

    def compute_coefficients(self, density: LinearDensity) -> tuple[Array, None]:
        return density.coefficients, None

    def convert_sums(self, density: LinearDensity, sums: Array) -> Stats:
        return {"sums": sums}


class OneHotFeatures(FeatureMap[LookupDensity]):
    """An indicator for each of `code_count` codes. The code of a missing cell has none."""

    def __init__(self, code_count: int) -> None:
        self.feature_count = code_count

    def compute_features(self, rows: Array) -> Array:
        features = np.zeros((self.feature_count + 1, len(rows)))
        features[rows.T, np.arange(len(rows))] = 1.0
        return features[:-1]

    def compute_coefficients(self, density: LookupDensity) -> tuple[Array, None]:
        return safe_log(density.probabilities), None

    def convert_sums(self, density: LookupDensity, sums: Array) -> Stats:
        return {"counts": sums}


class GaussianFeatures(FeatureMap[GaussianDensity]):
    """The monomials of the rows about `centre` (D,), up to degree 2.

    Attributes
    ----------
    indicator_count : int
        The number of features that mark observed cells, for a diagonal covariance; otherwise 0.
    """

    indicator_count = 0

    def __init__(self, centre: Array) -> None:
        self._centre = centre

    def compute_coefficients(self, density: GaussianDensity) -> tuple[Array, Array]:
        offsets = np.subtract(density.means, self._centre, order="C")
        coefficients = np.empty((len(offsets), self.feature_count))
        covariances = np.array(density.covariances, order="C")
        floor = np.array(density.variance_floor)
        return coefficients, self._write_coefficients(offsets, covariances, floor, coefficients)

    @abstractmethod
    def _write_coefficients(
        self, offsets: Array, covariances: Array, floor: Array, out: Array
    ) -> Array:
        """Write the first F columns of `out`, and return the cancellation factors."""


class _DiagonalGaussianFeatures(GaussianFeatures):
    """[observed, x, x²]. Complete data have one constant feature instead of the D indicators."""

    def __init__(self, centre: Array, has_missing: bool) -> None:
        super().__init__(centre)
        self.indicator_count = len(centre) if has_missing else 1
        self.feature_count = self.indicator_count + 2 * len(centre)

    def compute_features(self, rows: Array) -> Array:
        is_observed = ~np.isnan(rows.T)
        values = np.where(is_observed, rows.T - self._centre[:, None], 0.0)
        return np.concatenate([is_observed[: self.indicator_count], values, values * values])

    def _write_coefficients(
        self, offsets: Array, covariances: Array, floor: Array, out: Array
    ) -> Array:
        cancellations = np.empty(len(offsets))
        gaussian_kernels.compute_diagonal_coefficients(
            offsets, covariances, self.indicator_count, out, cancellations
        )
        return cancellations

    def convert_sums(self, density: GaussianDensity, sums: Array) -> Stats:
        offsets, first, size = (
            density.means - self._centre,
            self.indicator_count,
            len(self._centre),
        )
        counts = sums[:, :first].repeat(size // first, axis=1)
        totals = sums[:, first : first + size]
        recentred = totals - counts * offsets
        squares = sums[:, first + size :] - offsets * (totals + recentred)
        return {"counts": counts, "sums": recentred, "squares": squares}


class FullGaussianFeatures(GaussianFeatures):
    """1, x and the lower triangle of x xᵀ, for complete rows."""

    def __init__(self, centre: Array) -> None:
        super().__init__(centre)
        self.feature_count = (len(centre) + 1) * (len(centre) + 2) // 2

    def compute_features(self, rows: Array) -> Array:
        values = np.subtract(rows.T, self._centre[:, None], order="C")
        products = [values[: i + 1] * values[i] for i in range(len(values))]
        return np.concatenate([np.ones((1, len(rows))), values, *products])

    def _write_coefficients(
        self, offsets: Array, covariances: Array, floor: Array, out: Array
    ) -> Array:
        cancellations = np.empty(len(offsets))
        gaussian_kernels.compute_full_coefficients(offsets, covariances, floor, out, cancellations)
        return cancellations

    def convert_sums(self, density: GaussianDensity, sums: Array) -> Stats:
        offsets = np.subtract(density.means, self._centre, order="C")
        totals, squares = np.empty(offsets.shape), np.empty((*offsets.shape, len(self._centre)))
        gaussian_kernels.recentre_full_moments(np.ascontiguousarray(sums), offsets, totals, squares)
        return {"counts": sums[:, :1], "sums": totals, "squares": squares}


class _IncompleteGaussianFeatures(FeatureMap[GaussianDensity]):
    """Full covariances with missing cells: the monomials of the observed cells of each pattern.

    `missing_masks` (P, D) are the patterns. A row's features are 0 for every pattern but its own.
    """

    def __init__(self, centre: Array, missing_masks: Array) -> None:
        self._centre, self._missing_masks = centre, missing_masks
        self._pattern_columns = order_columns(missing_masks)
        self._monomials = FullGaussianFeatures(np.zeros(len(centre)))
        is_present = self._monomials.compute_features(1.0 - missing_masks).T > 0
        self._patterns, self._monomial_indices = is_present.nonzero()
        self.feature_count = len(self._patterns)

    def compute_features(self, rows: Array) -> Array:
        is_missing = np.isnan(rows)
        has_pattern = (is_missing == self._missing_masks[:, None]).all(axis=2)
        assert has_pattern.any(axis=0).all()
        monomials = self._monomials.compute_features(np.where(is_missing, 0.0, rows - self._centre))
        return monomials[self._monomial_indices] * has_pattern[self._patterns]

    def _get_offsets(self, density: GaussianDensity) -> Array:
        """Return the means minus the centre (P × M, D), with 0 for the missing columns."""
        offsets = (density.means - self._centre) * ~self._missing_masks[:, None]
        return offsets.reshape(-1, len(self._centre))

    def compute_coefficients(self, density: GaussianDensity) -> tuple[Array, Array]:
        # A missing column is made independent and evaluated at its mean, which adds a constant.
        masks, size = self._missing_masks, len(self._centre)
        is_retained = ~(masks[:, :, None] | masks[:, None, :]) | np.eye(size, dtype=bool)
        covariances = (density.covariances * is_retained[:, None]).reshape(-1, size, size)
        marginals = replace(density, means=self._get_offsets(density), covariances=covariances)
        coefficients, factors = self._monomials.compute_coefficients(marginals)
        coefficients = coefficients.reshape(len(masks), len(density.means), -1)
        variances = np.diagonal(density.covariances, axis1=1, axis2=2)
        coefficients[:, :, 0] += 0.5 * masks @ np.log(2 * np.pi * variances).T
        return (
            coefficients[self._patterns, :, self._monomial_indices].T,
            factors.reshape(len(masks), -1).max(axis=0),
        )

    def convert_sums(self, density: GaussianDensity, sums: Array) -> Stats:
        shape, size = (len(self._missing_masks), len(sums)), len(self._centre)
        padded = np.zeros((*shape, self._monomials.feature_count))
        padded[self._patterns, :, self._monomial_indices] = sums.T
        marginals = replace(density, means=self._get_offsets(density))
        observed = self._monomials.convert_sums(marginals, padded.reshape(-1, padded.shape[2]))
        moments = np.zeros((len(sums), size + 1, size + 1))
        add_completed_moments(
            *self._pattern_columns,
            np.array(density.covariances, order="C"),
            padded[:, :, 0].copy(),
            observed["sums"].reshape(*shape, size),
            observed["squares"].reshape(*shape, size, size),
            moments,
        )
        return {
            "counts": moments[:, 0, :1],
            "sums": moments[:, 0, 1:],
            "squares": moments[:, 1:, 1:],
        }


def make_feature_map(density: Density, rows: EncodedRows) -> FeatureMap[Any] | None:
    """Return the map for the form of `density` and for `rows`, or None if there is none."""
    match density:
        case LinearDensity():
            return _LinearFeatures(density)
        case LookupDensity():
            return OneHotFeatures(density.probabilities.shape[1])
        case GaussianDensity():
            has_missing = bool(np.isnan(rows).any())
            if density.is_diagonal:
                return _DiagonalGaussianFeatures(_estimate_centre(rows), has_missing)
            if has_missing:
                return _make_incomplete_features(rows)
            return FullGaussianFeatures(_estimate_centre(rows))
    return None


def _make_incomplete_features(rows: Array) -> _IncompleteGaussianFeatures | None:
    """Return None if `rows` have so many patterns that the tiled E-step is faster."""
    # A simulated replicate can have complete rows, even if these data have none.
    is_missing, complete_mask = np.isnan(rows), np.zeros(rows.shape[1], dtype=bool)
    masks = np.unique(np.vstack([complete_mask, is_missing[is_missing.any(axis=1)]]), axis=0)
    if masks.size * rows.shape[1] > _MAX_PATTERN_ENTRY_COUNT:
        return None
    return _IncompleteGaussianFeatures(_estimate_centre(rows), masks)


def _estimate_centre(rows: Array) -> Array:
    """Return the median of the observed cells of each column, in a sample of `rows`."""
    sample = np.sort(rows[:: 1 + len(rows) // _CENTRE_SAMPLE_SIZE], axis=0)  # NaN sorts last.
    medians = sample[(~np.isnan(sample)).sum(axis=0) // 2, np.arange(rows.shape[1])]
    return np.where(np.isnan(medians), 0.0, medians)
