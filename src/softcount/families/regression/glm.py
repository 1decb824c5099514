"""The E-step of a generalized linear model on a block of encoded rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from softcount.core.coefficients import compute_weighted_grams
from softcount.core.types import Array, Rng, Stats
from softcount.families.regression.base import IS_OBSERVED, RESPONSE
from softcount.families.regression.responses import GaussianResponse, Response, compute_softplus

LOG_BASE, TRIALS, OFFSET, FIRST_TERM = range(RESPONSE + 1, RESPONSE + 5)
"""The columns that follow the response. The terms of the zero inflation precede the others."""


@dataclass(frozen=True, eq=False)
class GeneralizedLinearModel:
    """K regressions, with coefficients in orthonormal coordinates.

    The statistics are the weighted sums of `counts` (K,), the score `gradient` (K, P) and the
    negative Hessian `information` (K, P, P). Those of the zero inflation and of the shape have
    the prefixes "zero_" and "shape_". A Gaussian has the residual `squares` (K,).

    Attributes
    ----------
    response : Response
    coefficients : ndarray of shape (K, P)
    dispersions : ndarray of shape (K, 1)
    zero_coefficients : ndarray of shape (K, Q), or None
    """

    response: Response
    coefficients: Array
    dispersions: Array
    zero_coefficients: Array | None

    def compute_log_densities(self, rows: Array) -> Array:
        """Return the log-densities (N, K) of the encoded `rows`."""
        columns = np.ascontiguousarray(rows.T)
        values = self._compute_count_log_densities(columns, self._compute_predictor(columns))
        if (logits := self._compute_zero_logits(columns)) is not None:
            values += (columns[RESPONSE] == 0) * compute_softplus(logits - values)
            values -= compute_softplus(logits)
        values *= columns[IS_OBSERVED]
        return values.T

    def compute_stats(self, rows: Array, responsibilities: Array) -> Stats:
        """Return the statistics of the encoded `rows`, given weighted `responsibilities` (N, K)."""
        columns = np.ascontiguousarray(rows.T)
        y, predictor = columns[RESPONSE], self._compute_predictor(columns)
        weights, stats = responsibilities.T * columns[IS_OBSERVED], {}
        if (logits := self._compute_zero_logits(columns)) is not None:
            # Whether a zero is structural is a second latent variable.
            priors, zero_terms = expit(logits), self._get_zero_terms(columns)
            log_densities = self._compute_count_log_densities(columns, predictor)
            posteriors = (y == 0) * expit(logits - log_densities)
            stats["zero_gradient"] = (weights * (posteriors - priors)) @ zero_terms.T
            variances = weights * priors * (1 - priors)
            stats["zero_information"] = compute_weighted_grams(variances, zero_terms)
            weights *= 1 - posteriors
        terms, phi = columns[-self.coefficients.shape[1] :], self.dispersions
        scores, curvatures = self.response.differentiate_predictor(
            y, columns[TRIALS], predictor, phi
        )
        weighted_scores = weights * scores
        stats["counts"], stats["gradient"] = weights.sum(axis=1), weighted_scores @ terms.T
        stats["information"] = compute_weighted_grams(weights * curvatures, terms)
        if isinstance(self.response, GaussianResponse):
            stats["squares"] = np.vecdot(weighted_scores, scores)
        elif self.response.dispersion_name:
            first, second = self.response.differentiate_dispersion(y, predictor, phi)
            stats["shape_gradient"] = np.vecdot(weights, first)
            stats["shape_information"] = (weights * second).sum(axis=1)
        return stats

    def compute_moments(self, rows: Array) -> tuple[Array, Array]:
        """Return the mean and the variance (K, N) of the response of each of `rows`."""
        columns = rows.T
        means = self.response.compute_mean(self._compute_predictor(columns), columns[TRIALS])
        variances = self.response.compute_variance(means, columns[TRIALS], self.dispersions)
        if (logits := self._compute_zero_logits(columns)) is None:
            return means, variances
        nonzero = expit(-logits)
        return nonzero * means, nonzero * (variances + (1 - nonzero) * means**2)

    def draw_values(self, components: Array, rows: Array, rng: Rng) -> Array:
        """Draw a response (N,) for each of `rows` from its entry of `components`."""
        columns, indices = rows.T, (components, np.arange(len(rows)))
        trials = columns[TRIALS]
        means = self.response.compute_mean(self._compute_predictor(columns)[indices], trials)
        values = self.response.draw_values(means, trials, self.dispersions[components, 0], rng)
        if (logits := self._compute_zero_logits(columns)) is None:
            return values
        return values * (rng.random(len(rows)) >= expit(logits[indices]))

    def _compute_predictor(self, columns: Array) -> Array:
        return self.coefficients @ columns[-self.coefficients.shape[1] :] + columns[OFFSET]

    def _get_zero_terms(self, columns: Array) -> Array:
        return columns[FIRST_TERM : -self.coefficients.shape[1]]

    def _compute_zero_logits(self, columns: Array) -> Array | None:
        coefficients = self.zero_coefficients
        return None if coefficients is None else coefficients @ self._get_zero_terms(columns)

    def _compute_count_log_densities(self, columns: Array, predictor: Array) -> Array:
        """Return the log-densities (K, N) without zero inflation."""
        y, trials = columns[RESPONSE], columns[TRIALS]
        values = self.response.compute_log_kernel(y, trials, predictor, self.dispersions)
        values += columns[LOG_BASE]
        return values
