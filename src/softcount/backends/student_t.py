"""The terms of `StudentDensity` that depend only on the parameters, for every back end.

For a row with p observed cells at squared Mahalanobis distance δ, let w = 1 / (1 + δ/df). The t
density is the Gaussian density at δ = 0, times a factor that depends on df and p, times
w^((df + p) / 2). The row enters the Gaussian moments with the weight u = w (1 + p/df).
"""

from typing import Generic, TypeVar

import numpy as np
from scipy.special import digamma, gammaln, zeta

from softcount.backends.gaussian import FullGaussianTerms, GaussianTerms
from softcount.core.types import Stats
from softcount.families.densities import StudentDensity

WEIGHT_SUM_COUNT = 5
"""The accumulator "weight_sums" holds the weighted sums of [1, u, log w, w, u w]."""

GaussianT = TypeVar("GaussianT", bound=GaussianTerms)


class StudentTerms(Generic[GaussianT]):
    """Tabulates the terms that depend only on df and p, with shape (K, D + 1)."""

    def __init__(self, density: StudentDensity, gaussian: GaussianT) -> None:
        self.gaussian = gaussian
        self.degrees_of_freedom = density.degrees_of_freedom
        self._half_df = half_df = density.degrees_of_freedom[:, None] / 2
        half_counts = np.arange(density.gaussian.means.shape[1] + 1) / 2
        self.exponents = half_df + half_counts
        self.log_factors = (
            gammaln(self.exponents) - gammaln(half_df) - half_counts * np.log(half_df)
        )

    def make_accumulators(self) -> Stats:
        """Return zeros for the sums that `finalize_stats` takes."""
        n_components, table_width = self.exponents.shape
        count_width = 1 if isinstance(self.gaussian, FullGaussianTerms) else table_width - 1
        return self.gaussian.make_accumulators() | {
            "weight_sums": np.zeros((n_components, WEIGHT_SUM_COUNT)),
            "observed_histogram": np.zeros((n_components, table_width)),
            "rows": np.zeros((n_components, count_width)),
        }

    def finalize_stats(self, accumulators: Stats) -> Stats:
        """Convert accumulated sums to the statistics of `StudentDensity`."""
        total, sum_u, sum_log_w, sum_w, sum_uw = accumulators["weight_sums"].T
        histogram = accumulators["observed_histogram"]
        digammas = np.vecdot(histogram, digamma(self.exponents) - digamma(self._half_df))
        trigammas = np.vecdot(histogram, zeta(2, self.exponents) - zeta(2, self._half_df))
        curvature = trigammas / 4 + (total - 2 * sum_w + sum_uw) / (2 * self.degrees_of_freedom)
        return self.gaussian.finalize_stats(accumulators) | {
            "rows": accumulators["rows"],
            "total": total,
            "weight": sum_u,
            "slope": (digammas + sum_log_w + total - sum_u) / 2,
            "curvature": curvature,
        }
