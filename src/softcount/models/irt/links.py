"""The response probabilities of J items with up to C levels, and their derivatives.

Both links are functions of the predictor ``slopes @ ability`` (J, Q), evaluated at Q abilities.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from softcount.core.types import Array

# A boundary with this intercept is always exceeded, and one with its negative never is.
_SATURATING_INTERCEPT = 1e4
_MAX_LOGIT = 230.0  # The product of two probabilities at this logit does not underflow.
_MIN_PROBABILITY = 1e-100


class Derivatives(NamedTuple):
    """The gradient and the Fisher information of a multinomial log-likelihood.

    `gradient` and `information` are those of the intercepts.
    """

    predictor_gradient: Array  # (J, Q)
    predictor_information: Array  # (J, Q)
    cross_information: Array  # (J, C - 1, Q), between the intercepts and the predictor.
    gradient: Array  # (J, C - 1)
    information: Array  # (J, C - 1, C - 1)


class AdjacentLogits:
    """The partial credit link: P(k) is proportional to ``exp(score_k * predictor + intercept_k)``.

    Parameters
    ----------
    predictors : ndarray of shape (J, Q)
    intercepts, boundary_mask : ndarray of shape (J, C - 1)
    scores : ndarray of shape (J, C)
        The lowest level has the score 0 and the intercept 0.

    Attributes
    ----------
    probabilities : ndarray of shape (J, C, Q)
    """

    def __init__(
        self, predictors: Array, intercepts: Array, boundary_mask: Array, scores: Array
    ) -> None:
        self._scores = scores
        logits = scores[:, :, None] * predictors[:, None]
        logits[:, 1:] += np.where(boundary_mask, intercepts, -_SATURATING_INTERCEPT)[:, :, None]
        logits -= logits.max(axis=1, keepdims=True)
        self._logits = np.maximum(logits, -_MAX_LOGIT, out=logits)
        self.probabilities = np.exp(logits)
        self._sums = self.probabilities.sum(axis=1, keepdims=True)
        self.probabilities /= self._sums

    @cached_property
    def log_probabilities(self) -> Array:
        """The logarithms of `probabilities`."""
        return self._logits - np.log(self._sums)

    def compute_curvatures(self) -> Array:
        """Return minus the second derivative (J, Q) of a log-probability by the predictor."""
        first, second = (
            np.stack([self._scores, self._scores**2], 1) @ self.probabilities
        ).swapaxes(0, 1)
        return np.maximum(second - first**2, 0.0)

    def compute_derivatives(self, counts: Array) -> Derivatives:
        """Differentiate the log-likelihood of `counts` (J, C, Q)."""
        scores, probabilities = self._scores[:, 1:], self.probabilities[:, 1:]
        expected = counts.sum(axis=1, keepdims=True) * probabilities
        residuals = counts[:, 1:] - expected
        means = np.einsum("jk,jkq->jq", scores, probabilities)
        cross = expected * (scores[:, :, None] - means[:, None])
        information = -expected @ probabilities.mT
        np.einsum("jkk->jk", information)[:] = np.vecdot(expected, 1 - probabilities)
        return Derivatives(
            np.einsum("jk,jkq->jq", scores, residuals),
            np.einsum("jk,jkq->jq", scores, cross),
            cross,
            residuals.sum(axis=2),
            information,
        )


class CumulativeLogits:
    """The graded link: P(level > k) is ``logistic(predictor + intercept_k)``, unless guessed.

    Parameters
    ----------
    predictors : ndarray of shape (J, Q)
    intercepts, boundary_mask : ndarray of shape (J, C - 1)
    guessing : ndarray of shape (J,), optional
        The probability of guessing the higher of two levels. `Derivatives` then has it as an
        additional, last intercept.

    Attributes
    ----------
    probabilities : ndarray of shape (J, C, Q)
    """

    def __init__(
        self, predictors: Array, intercepts: Array, boundary_mask: Array, guessing: Array | None
    ) -> None:
        edges = np.where(boundary_mask, intercepts, -_SATURATING_INTERCEPT)
        odds = np.exp(np.clip(edges[:, :, None] + predictors[:, None], -_MAX_LOGIT, _MAX_LOGIT))
        lower_tails = 1 / (1 + odds)
        upper_tails = odds * lower_tails
        self._densities, self._guessing = upper_tails * lower_tails, guessing
        # The difference of two logistic functions as a product, to avoid cancellation in the tails.
        factors = -np.expm1(np.minimum(np.diff(edges), 0.0))
        inner = upper_tails[:, :-1] * lower_tails[:, 1:] * factors[:, :, None]
        probabilities = np.concatenate([lower_tails[:, :1], inner, upper_tails[:, -1:]], axis=1)
        if guessing is not None:
            probabilities *= 1 - guessing[:, None, None]
            probabilities[:, 1] += guessing[:, None]
        self.probabilities = np.maximum(probabilities, _MIN_PROBABILITY, out=probabilities)

    @cached_property
    def log_probabilities(self) -> Array:
        """The logarithms of `probabilities`."""
        return np.log(self.probabilities)

    def compute_curvatures(self) -> Array:
        """Return a bound (J, Q) on minus the second derivative of a log-probability."""
        return self._densities.sum(axis=1)

    def compute_derivatives(self, counts: Array) -> Derivatives:
        """Differentiate the log-likelihood of `counts` (J, C, Q)."""
        ratio_steps = np.diff(counts / self.probabilities, axis=1)
        precisions = counts.sum(axis=1, keepdims=True) / self.probabilities
        if self._guessing is not None:
            return self._compute_guessing_derivatives(ratio_steps, precisions, self._guessing)
        # An intercept moves probability between two adjacent levels, so the matrix is tridiagonal.
        densities = self._densities
        gradients = densities * ratio_steps
        cross = densities**2 * (precisions[:, :-1] + precisions[:, 1:])
        off_diagonal = densities[:, :-1] * densities[:, 1:] * precisions[:, 1:-1]
        information = cross.sum(axis=2)[:, :, None] * np.eye(cross.shape[1])
        k = np.arange(off_diagonal.shape[1])
        information[:, k, k + 1] = information[:, k + 1, k] = -off_diagonal.sum(axis=2)
        cross[:, :-1] -= off_diagonal
        cross[:, 1:] -= off_diagonal
        return Derivatives(
            gradients.sum(axis=1), cross.sum(axis=1), cross, gradients.sum(axis=2), information
        )

    def _compute_guessing_derivatives(
        self, ratio_steps: Array, precisions: Array, guessing: Array
    ) -> Derivatives:
        unguessed = 1 - guessing[:, None, None]
        # The derivatives of the higher level's probability, by the intercept and by `guessing`.
        jacobian = np.concatenate(
            [self._densities * unguessed, self.probabilities[:, :1] / unguessed], axis=1
        )
        gradients = jacobian * ratio_steps
        weighted = jacobian * precisions.sum(axis=1, keepdims=True)
        cross = weighted * jacobian[:, :1]
        return Derivatives(
            gradients[:, 0], cross[:, 0], cross, gradients.sum(axis=2), weighted @ jacobian.mT
        )


Link = AdjacentLogits | CumulativeLogits
