"""The response distributions of generalized linear models.

Linear predictors have shape (K, N), responses and trials (N,), and dispersions (K, 1).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from scipy.special import digamma, expit, gammaln, zeta

from softcount.core.types import Array, Rng

ResponseName: TypeAlias = Literal["gaussian", "binomial", "poisson", "negative_binomial", "gamma"]

_MAX_LOG_MEAN = 230.0
_compute_trigamma = partial(zeta, 2.0)


class Response(ABC):
    """A distribution with a link function.

    Attributes
    ----------
    dispersion_name : str or None
        The name of the parameter (K,) that it has besides the mean.
    is_count : bool
    """

    dispersion_name: ClassVar[str | None] = None
    is_count: ClassVar[bool] = True

    def compute_mean(self, predictor: Array, trials: Array) -> Array:
        """Apply the inverse link; by default, the exponential."""
        return np.exp(np.minimum(predictor, _MAX_LOG_MEAN))

    def apply_link(self, y: Array, trials: Array) -> Array:
        """Return a finite estimate of the linear predictor from each response."""
        return np.log(y + 0.5)

    def compute_log_base(self, y: Array, trials: Array) -> Array:
        """Return the term of the log-density that depends on no parameter."""
        return -gammaln(y + 1)

    @abstractmethod
    def compute_log_kernel(self, y: Array, trials: Array, predictor: Array, phi: Array) -> Array:
        """Return the rest of the log-density, for the dispersion `phi`."""

    @abstractmethod
    def differentiate_predictor(
        self, y: Array, trials: Array, predictor: Array, phi: Array
    ) -> tuple[Array, Array]:
        """Return the first and the negative second derivative of the log-density."""

    def differentiate_dispersion(
        self, y: Array, predictor: Array, phi: Array
    ) -> tuple[Array, Array]:
        """As `differentiate_predictor`, with respect to the dispersion."""
        raise NotImplementedError

    @abstractmethod
    def compute_variance(self, mean: Array, trials: Array, phi: Array) -> Array:
        """Return the variance of a response with this `mean`."""

    @abstractmethod
    def draw_values(self, mean: Array, trials: Array, phi: Array, rng: Rng) -> Array:
        """Draw one response for each entry of `mean`."""


class GaussianResponse(Response):
    """The identity link. Its derivatives omit the factor 1 / variance, which the M-step applies."""

    dispersion_name = "variances"
    is_count = False

    def compute_mean(self, predictor: Array, trials: Array) -> Array:
        return predictor

    def apply_link(self, y: Array, trials: Array) -> Array:
        return y

    def compute_log_base(self, y: Array, trials: Array) -> Array:
        return np.full(y.shape, -0.5 * np.log(2 * np.pi))

    def compute_log_kernel(self, y: Array, trials: Array, predictor: Array, phi: Array) -> Array:
        return np.square(y - predictor) * (-0.5 / phi) - 0.5 * np.log(phi)

    def differentiate_predictor(
        self, y: Array, trials: Array, predictor: Array, phi: Array
    ) -> tuple[Array, Array]:
        return y - predictor, np.ones(1)

    def compute_variance(self, mean: Array, trials: Array, phi: Array) -> Array:
        return phi + 0.0 * mean

    def draw_values(self, mean: Array, trials: Array, phi: Array, rng: Rng) -> Array:
        return rng.normal(mean, np.sqrt(phi))


class BinomialResponse(Response):
    """The logit link."""

    def compute_mean(self, predictor: Array, trials: Array) -> Array:
        return trials * expit(predictor)

    def apply_link(self, y: Array, trials: Array) -> Array:
        return np.log((y + 0.5) / (trials - y + 0.5))

    def compute_log_base(self, y: Array, trials: Array) -> Array:
        return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)

    def compute_log_kernel(self, y: Array, trials: Array, predictor: Array, phi: Array) -> Array:
        return y * predictor - trials * compute_softplus(predictor)

    def differentiate_predictor(
        self, y: Array, trials: Array, predictor: Array, phi: Array
    ) -> tuple[Array, Array]:
        odds = np.exp(np.minimum(predictor, _MAX_LOG_MEAN))
        failure = 1 / (1 + odds)
        mean = trials * odds * failure
        return y - mean, mean * failure

    def compute_variance(self, mean: Array, trials: Array, phi: Array) -> Array:
        return mean * (1 - mean / np.maximum(trials, 1))

    def draw_values(self, mean: Array, trials: Array, phi: Array, rng: Rng) -> Array:
        return rng.binomial(trials.astype(np.int64), mean / np.maximum(trials, 1))


class PoissonResponse(Response):
    """The log link."""

    def compute_log_kernel(self, y: Array, trials: Array, predictor: Array, phi: Array) -> Array:
        return y * predictor - self.compute_mean(predictor, trials)

    def differentiate_predictor(
        self, y: Array, trials: Array, predictor: Array, phi: Array
    ) -> tuple[Array, Array]:
        mean = self.compute_mean(predictor, trials)
        return y - mean, mean

    def compute_variance(self, mean: Array, trials: Array, phi: Array) -> Array:
        return mean

    def draw_values(self, mean: Array, trials: Array, phi: Array, rng: Rng) -> Array:
        return rng.poisson(mean)


class NegativeBinomialResponse(Response):
    """The log link, and the variance ``mean + mean**2 / shape``."""

    dispersion_name = "shapes"

    def compute_log_kernel(self, y: Array, trials: Array, predictor: Array, phi: Array) -> Array:
        log_ratio = predictor - np.log(phi)
        increase = _compute_increase(gammaln, phi, y)
        return increase + y * log_ratio - (y + phi) * compute_softplus(log_ratio)

    def differentiate_predictor(
        self, y: Array, trials: Array, predictor: Array, phi: Array
    ) -> tuple[Array, Array]:
        mean = self.compute_mean(predictor, trials)
        ratio = phi / (mean + phi)
        return (y - mean) * ratio, (y + phi) * ratio * mean / (mean + phi)

    def differentiate_dispersion(
        self, y: Array, predictor: Array, phi: Array
    ) -> tuple[Array, Array]:
        mean = self.compute_mean(predictor, y)
        inverse = 1 / (mean + phi)
        deviation = (mean - y) * inverse
        first = _compute_increase(digamma, phi, y) - np.log1p(mean / phi) + deviation
        second = _compute_increase(_compute_trigamma, phi, y) + (mean / phi - deviation) * inverse
        return first, -second

    def compute_variance(self, mean: Array, trials: Array, phi: Array) -> Array:
        return mean + mean**2 / phi

    def draw_values(self, mean: Array, trials: Array, phi: Array, rng: Rng) -> Array:
        return rng.poisson(rng.gamma(phi, mean / phi))


class GammaResponse(Response):
    """The log link, and the variance ``mean**2 / shape``."""

    dispersion_name = "shapes"
    is_count = False

    def apply_link(self, y: Array, trials: Array) -> Array:
        return np.log(y)

    def compute_log_base(self, y: Array, trials: Array) -> Array:
        return -np.log(y)

    def compute_log_kernel(self, y: Array, trials: Array, predictor: Array, phi: Array) -> Array:
        log_ratio = np.log(y) - predictor
        return phi * (np.log(phi) + log_ratio - self.compute_mean(log_ratio, y)) - gammaln(phi)

    def differentiate_predictor(
        self, y: Array, trials: Array, predictor: Array, phi: Array
    ) -> tuple[Array, Array]:
        scaled_ratio = phi * self.compute_mean(np.log(y) - predictor, y)
        return scaled_ratio - phi, scaled_ratio

    def differentiate_dispersion(
        self, y: Array, predictor: Array, phi: Array
    ) -> tuple[Array, Array]:
        log_ratio = np.log(y) - predictor
        first = log_ratio - self.compute_mean(log_ratio, y) + (np.log(phi) + 1 - digamma(phi))
        return first, _compute_trigamma(phi) - 1 / phi

    def compute_variance(self, mean: Array, trials: Array, phi: Array) -> Array:
        return mean**2 / phi

    def draw_values(self, mean: Array, trials: Array, phi: Array, rng: Rng) -> Array:
        return rng.gamma(phi, mean / phi)


RESPONSES: dict[ResponseName, Response] = {
    "gaussian": GaussianResponse(),
    "binomial": BinomialResponse(),
    "poisson": PoissonResponse(),
    "negative_binomial": NegativeBinomialResponse(),
    "gamma": GammaResponse(),
}


def compute_softplus(values: Array) -> Array:
    """Return ``log(1 + exp(values))``, several times faster than `numpy.logaddexp`."""
    return np.maximum(values, 0.0) + np.log1p(np.exp(-np.abs(values)))


def _compute_increase(function: Callable[[Array], Array], shape: Array, counts: Array) -> Array:
    """Return ``function(shape + counts) - function(shape)``, from a table if counts repeat."""
    if (max_count := counts.max()) >= len(counts):
        return function(shape + counts) - function(shape)
    table = function(shape + np.arange(max_count + 1))
    return (table - table[:, :1]).take(counts.astype(np.intp), axis=1)
