"""The distribution of a stay of a semi-Markov chain: 1 plus a Poisson or negative binomial draw X.

A Poisson distribution is represented as a negative binomial of infinite size.
"""

from typing import NamedTuple

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import kernel

MEAN_RANGE = (1e-8, 1e8)
SIZE_RANGE = (1e-2, 1e6)

DURATION_STATS = ("draw_sums", "stay_counts", "size_slopes", "size_curvatures")
"""The names of the statistics (K,) of the draws: the fields of `NegativeBinomialSums`."""

# Limits the draws that complete a censored stay, if the mean far exceeds every observed stay.
_MIN_TAIL_LIMIT, _TAIL_LIMIT_RATIO = 1 << 16, 64
# A larger tail probability is accurate as a complement, and a smaller one as a sum.
_MIN_COMPLEMENT = 1e-3


class DurationTables(NamedTuple):
    """The distribution of X in each of K states, for x = 0, 1, ..., L.

    Attributes
    ----------
    log_pmf : ndarray of shape (K, L + 1)
    inverse_hazards : ndarray of shape (K, L + 1)
        P(X >= x) / P(X = x). It is infinite only where P(X >= x) rounds to 1.
    log_envelope : ndarray of shape (K, L + 1)
        A bound u(x) >= `log_pmf`, such that log P(x + m) - log P(y + m) <= u(x) - u(y) for all
        x > y and m >= 0. It is `log_pmf` if that is concave, and else its geometric majorant.
    sizes : ndarray of shape (K,)
    tail_stats : ndarray of shape (K, 4)
        Given X >= L, the expectations of the terms of `DURATION_STATS`, less those of X = L.
    """

    log_pmf: Array
    inverse_hazards: Array
    log_envelope: Array
    sizes: Array
    tail_stats: Array

    @classmethod
    def from_params(cls, means: Array, sizes: Array, length: int) -> "DurationTables":
        """Tabulate the draws up to L = `length`."""
        log_pmf, inverse_hazards, log_envelope = np.empty((3, len(means), length + 1))
        tail_stats = np.zeros((len(means), len(DURATION_STATS)))
        tables = cls(log_pmf, inverse_hazards, log_envelope, np.array(sizes), tail_stats)
        _fill_tables(np.array(means), *tables)
        return tables

    def compute_log_survival(self) -> Array:
        """Return log P(X >= x), of shape (K, L + 1)."""
        return np.minimum(self.log_pmf + np.log(self.inverse_hazards), 0.0)

    def compute_stats(self, complete_counts: Array, censored_counts: Array) -> Array:
        """Reduce histograms (K, L) of the draws to `DURATION_STATS`, of shape (4, K).

        A censored stay is distributed over the draws that are at least as large.
        """
        stats = np.empty(self.tail_stats.T.shape)
        arguments = self.inverse_hazards, self.sizes, self.tail_stats
        _reduce_histograms(complete_counts, censored_counts, *arguments, stats)
        return stats


@kernel
def _fill_tables(
    means: Array,
    log_pmf: Array,
    inverse_hazards: Array,
    log_envelope: Array,
    sizes: Array,
    tail_stats: Array,
) -> None:
    length = log_pmf.shape[1] - 1
    for k in range(len(means)):
        mean, size, ratios = means[k], sizes[k], inverse_hazards[k]
        rate = mean / (1 + mean / size)  # P(x + 1) / P(x) is rate (1 + x / size) / (x + 1).
        log_pmf[k, 0] = -mean if size == np.inf else -size * np.log1p(mean / size)
        complement, log_decay = 1.0, np.log(rate / size)
        for x in range(length):
            ratios[x] = rate * (1 + x / size) / (x + 1)
            log_pmf[k, x + 1] = log_pmf[k, x] + np.log(ratios[x])
            if complement > _MIN_COMPLEMENT:
                complement -= np.exp(log_pmf[k, x])
        for x in range(length + 1):
            log_envelope[k, x] = log_pmf[k, 0] + x * log_decay if size < 1 else log_pmf[k, x]
        term = total = 1.0
        slope = curvature = draw_sum = slope_sum = curvature_sum = 0.0
        for x in range(length, length + max(_MIN_TAIL_LIMIT, _TAIL_LIMIT_RATIO * length)):
            fraction = x / (size + x)
            slope, curvature = slope - fraction, curvature + fraction * (1 - fraction)
            term *= rate * (1 + x / size) / (x + 1)
            total, draw_sum = total + term, draw_sum + term * (x + 1 - length)
            slope_sum, curvature_sum = slope_sum + term * slope, curvature_sum + term * curvature
            if term < 1e-18 * total:
                break
            if total > 1e100:  # The terms grow up to the mode.
                term, draw_sum = term / total, draw_sum / total
                slope_sum, curvature_sum, total = slope_sum / total, curvature_sum / total, 1.0
        tail_stats[k, 0], tail_stats[k, 2] = draw_sum / total, slope_sum / total
        tail_stats[k, 3] = curvature_sum / total
        if complement > _MIN_COMPLEMENT:
            total = complement * np.exp(-log_pmf[k, length])
        inverse_hazards[k, length] = total
        for x in range(length - 1, -1, -1):
            inverse_hazards[k, x] = total = 1 + ratios[x] * total


@kernel
def _reduce_histograms(
    complete_counts: Array,
    censored_counts: Array,
    inverse_hazards: Array,
    sizes: Array,
    tail_stats: Array,
    stats: Array,
) -> None:
    length = complete_counts.shape[1]
    for k in range(len(sizes)):
        ongoing = slope = curvature = 0.0
        for index in range(len(stats)):
            stats[index, k] = 0.0
        for x in range(length + 1):
            count = ongoing
            if x < length:
                ongoing += censored_counts[k, x]
                ended = ongoing / inverse_hazards[k, x]
                count, ongoing = complete_counts[k, x] + ended, max(ongoing - ended, 0.0)
            stats[0, k] += count * x
            stats[1, k] += count
            stats[2, k] += count * slope
            stats[3, k] += count * curvature
            fraction = x / (sizes[k] + x)
            slope, curvature = slope - fraction, curvature + fraction * (1 - fraction)
        for index in range(len(stats)):
            stats[index, k] += ongoing * tail_stats[k, index]
