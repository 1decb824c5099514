"""Results of inference on sequences, the same for every back end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from softcount.core.types import Array


@dataclass(frozen=True, eq=False)
class FilterResult:
    """The result of the forward algorithm on sequences that may continue, so without STOP.

    Attributes
    ----------
    posteriors : ndarray of shape (n_rows, n_states)
        The probability of each state given the rows of its sequence up to and including this one.
    log_likelihoods : ndarray of shape (n_sequences,)
    next_log_probabilities : ndarray of shape (n_states,)
        The log-probability of each state at the step after the last row. With STOP, the
        probabilities sum to the probability that the last sequence continues. A semi-Markov chain
        has a second axis, for the step at which the stay began.
    """

    posteriors: Array
    log_likelihoods: Array
    next_log_probabilities: Array


@dataclass(frozen=True, eq=False)
class ForwardBackward:
    """The forward and backward tables of one sequence x, for states y.

    Attributes
    ----------
    log_alpha : ndarray of shape (n_steps, n_states)
        log P(x[:t], y[t]). It excludes x[t], unlike Rabiner's α.
    log_beta : ndarray of shape (n_steps, n_states)
        log P(x[t:] | y[t]). It includes x[t], and STOP if the model has one.
    posterior : ndarray of shape (n_steps, n_states)
        P(y[t] | x).
    log_likelihood : float
        log P(x).
    """

    log_alpha: Array
    log_beta: Array
    posterior: Array
    log_likelihood: float
    _compute_pair_posterior: Callable[[Array], Array] = field(repr=False)

    @cached_property
    def pair_posterior(self) -> Array:
        """P(y[t], y[t + 1] | x), of shape (n_steps - 1, n_states, n_states); computed lazily."""
        return self._compute_pair_posterior(self.posterior)
