"""`StudentDensity` on tiles. See `StudentTerms`."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from softcount.backends.cpu.densities.base import TileDensity
from softcount.backends.cpu.densities.gaussian import (
    FullGaussianDensity,
    GaussianFeatures,
    GaussianTileDensity,
    make_gaussian_density,
)
from softcount.backends.cpu.densities.numeric_tile import NumericTile
from softcount.backends.student_t import WEIGHT_SUM_COUNT, StudentTerms
from softcount.core.types import Array, Stats
from softcount.families.base import EncodedRows
from softcount.families.densities import StudentDensity
from softcount.runtime.buffers import get_thread_buffer
from softcount.runtime.jit import kernel


class StudentFeatures(NamedTuple):
    """The Gaussian features, the Gaussian log-densities at δ = 0, and w and log w (K, B)."""

    gaussian: GaussianFeatures
    log_normalizers: Array
    scale_weights: Array
    log_scale_weights: Array


class StudentTileDensity(
    StudentTerms[GaussianTileDensity], TileDensity[NumericTile, StudentFeatures]
):
    """Student's t, computed from the Gaussian with the same locations and scale matrices."""

    def __init__(self, density: StudentDensity) -> None:
        super().__init__(density, make_gaussian_density(density.gaussian))

    @staticmethod
    def make_tile(rows: EncodedRows) -> NumericTile:
        return NumericTile(rows)

    def compute_features(self, tile: NumericTile, buffer_key: Hashable) -> StudentFeatures:
        features = self.gaussian.compute_features(tile, buffer_key)
        weights, log_weights = get_thread_buffer(
            ("scale_weights", buffer_key), 2, len(self.degrees_of_freedom), len(tile.rows)
        )
        log_normalizers = self.gaussian.compute_log_densities_and_normalizers(
            features, weights, ("log_normalizers", buffer_key)
        )
        half_distances = np.subtract(log_normalizers, weights, out=weights)
        _convert_to_scale_weights(half_distances, self.degrees_of_freedom)
        return StudentFeatures(features, log_normalizers, weights, np.log(weights, out=log_weights))

    def compute_log_densities(self, features: StudentFeatures, out: Array) -> None:
        tile, _ = features.gaussian
        if tile.is_complete:
            np.multiply(features.log_scale_weights, self.exponents[:, -1:], out=out)
            out += features.log_normalizers + self.log_factors[:, -1:]
            return
        # The indices are valid; the default mode would copy through a temporary array.
        terms = get_thread_buffer("student_terms", *out.shape)
        self.exponents.take(tile.observed_counts, axis=1, out=terms, mode="clip")
        np.multiply(features.log_scale_weights, terms, out=out)
        self.log_factors.take(tile.observed_counts, axis=1, out=terms, mode="clip")
        out += np.add(features.log_normalizers, terms, out=terms)

    def accumulate_stats(
        self, features: StudentFeatures, responsibilities: Array, accumulators: Stats
    ) -> None:
        tile, _ = features.gaussian
        moment_weights = get_thread_buffer("student_terms", *responsibilities.shape)
        weight_sums = np.empty((len(responsibilities), WEIGHT_SUM_COUNT))
        _compute_moment_weights(
            responsibilities,
            features.scale_weights,
            features.log_scale_weights,
            tile.observed_counts,
            self.degrees_of_freedom,
            moment_weights,
            weight_sums,
        )
        accumulators["weight_sums"] += weight_sums
        counts, histogram = weight_sums[:, :1], accumulators["observed_histogram"]
        if tile.is_complete:
            histogram[:, -1:] += counts
        else:
            _add_to_histogram(responsibilities, tile.observed_counts, histogram)
        if isinstance(self.gaussian, FullGaussianDensity):
            self.gaussian.accumulate_stats(
                features.gaussian, moment_weights, accumulators, covariance_weights=responsibilities
            )
        else:
            self.gaussian.accumulate_stats(features.gaussian, moment_weights, accumulators)
            if not tile.is_complete:
                _, observed_mask = tile.masked_columns
                counts = responsibilities @ observed_mask.T
        accumulators["rows"] += counts


@kernel
def _convert_to_scale_weights(values: Array, degrees_of_freedom: Array) -> None:
    """Replace δ / 2 by w."""
    for k in range(len(values)):
        for row in range(values.shape[1]):
            half_distance = min(max(values[k, row], 0.0), 1e280)
            values[k, row] = 1.0 / (1.0 + half_distance * 2.0 / degrees_of_freedom[k])


@kernel
def _compute_moment_weights(
    responsibilities: Array,
    scale_weights: Array,
    log_scale_weights: Array,
    observed_counts: Array,
    degrees_of_freedom: Array,
    out: Array,
    weight_sums: Array,
) -> None:
    """Write responsibility × u to `out`, and sum responsibility × [1, u, log w, w, u w]."""
    for k in range(len(responsibilities)):
        total = sum_u = sum_log_w = sum_w = sum_uw = 0.0
        inverse_df = 1.0 / degrees_of_freedom[k]
        for row in range(responsibilities.shape[1]):
            responsibility, w = responsibilities[k, row], scale_weights[k, row]
            out[k, row] = weight = responsibility * w * (1.0 + observed_counts[row] * inverse_df)
            total += responsibility
            sum_u += weight
            sum_log_w += responsibility * log_scale_weights[k, row]
            sum_w += responsibility * w
            sum_uw += weight * w
        for index, value in enumerate((total, sum_u, sum_log_w, sum_w, sum_uw)):
            weight_sums[k, index] = value


@kernel
def _add_to_histogram(responsibilities: Array, bins: Array, histogram: Array) -> None:
    for row in range(len(bins)):
        for k in range(len(responsibilities)):
            histogram[k, bins[row]] += responsibilities[k, row]
