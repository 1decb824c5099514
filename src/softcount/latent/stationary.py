"""A Markov chain that starts in its stationary distribution."""

from functools import cached_property

import numpy as np

from softcount.core.coefficients import solve_information
from softcount.core.domains import Domain
from softcount.core.types import Array, Params, Rng, Stats
from softcount.latent.base import MarkovForm
from softcount.latent.markov import MarkovProcess

_STEP_COUNT = 2
_MIN_STEP_RATIO = 0.01
_MAX_HALVINGS = 10
_RELATIVE_ROUNDING_ERROR = 1e-14
# Mixing in this much of the uniform distribution makes the stationary distribution unique.
_MIN_MIXING = 1e-13


class StationaryMarkovProcess(MarkovProcess):
    """A chain whose only parameter is `transitions`. The arguments are those of `MarkovProcess`."""

    supports_stacking = True

    @cached_property
    def domains(self) -> dict[str, Domain]:
        return {"transitions": MarkovProcess(self.n_states).domains["transitions"]}

    def get_probabilities(self, params: Params) -> Params:
        transitions = params["transitions"]
        return {"start": _solve_chain(transitions)[0], "transitions": transitions}

    def make_form(self, params: Params) -> MarkovForm:
        return super().make_form(self.get_probabilities(params))

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        """Take a few steps of Fisher scoring, since the start couples the rows of the matrix."""
        counts, previous = stats["transitions"] + self.pseudocount, params["transitions"]
        domain, mask = self.domains["transitions"], fixed.get("transitions")
        is_free = np.ones(domain.shape, dtype=bool) if mask is None else ~mask
        transitions = previous
        for _ in range(_STEP_COUNT):
            updated = _take_scoring_step(transitions, counts * is_free, stats["start"], is_free)
            updated = domain.apply_constraints(updated, previous, mask)
            transitions = _backtrack_step(transitions, updated, counts, stats["start"])
        return {"transitions": transitions}

    def sample(self, params: Params, n_samples: int, rng: Rng) -> Array:
        return super().sample(self.get_probabilities(params), n_samples, rng)


def _take_scoring_step(transitions: Array, counts: Array, starts: Array, is_free: Array) -> Array:
    """Return unnormalized rows (..., K, K), given the `counts` of the free transitions.

    The information of the start has rank K, so the Woodbury identity needs one K x K solve.
    """
    stationary, inverse = _solve_chain(transitions)
    free = transitions * is_free
    masses = free.sum(axis=-1, keepdims=True)
    proportions = free / np.maximum(masses, 1e-300)
    totals = counts.sum(axis=-1, keepdims=True)
    step_sizes = masses / np.maximum(totals, 1e-6)

    def differentiate_start(weights: Array) -> Array:
        """The gradient of ``weights @ stationary`` in the logits of the transitions."""
        values = np.vecdot(inverse, weights[..., None, :])[..., None, :]
        return stationary[..., None] * free * (values - np.vecdot(proportions, values)[..., None])

    gradient = counts - totals * proportions + differentiate_start(starts / stationary)
    # The response of the stationary distribution to the gradient, and its covariance.
    change = stationary[..., None, :] @ (step_sizes * gradient) @ inverse
    weighted = stationary[..., None] ** 2 * step_sizes * free
    spread = _make_diagonal(weighted.sum(axis=-2)) - weighted.mT @ proportions
    variances = stationary / np.maximum(starts.sum(axis=-1, keepdims=True), 1e-300)
    matrix = inverse.mT @ spread @ inverse + _make_diagonal(variances)
    gradient -= differentiate_start(solve_information(matrix, change.mT)[..., 0])
    return np.maximum(transitions + step_sizes * gradient, _MIN_STEP_RATIO * transitions)


def _backtrack_step(current: Array, updated: Array, counts: Array, starts: Array) -> Array:
    """Halve the step of each run until its expected log-likelihood does not fall."""

    def compute_objective(transitions: Array) -> Array:
        chain_term = (counts * np.log(np.maximum(transitions, 1e-300))).sum(axis=(-2, -1))
        return chain_term + np.vecdot(starts, np.log(_solve_chain(transitions)[0]))

    minimum = compute_objective(current) - _RELATIVE_ROUNDING_ERROR * counts.sum(axis=(-2, -1))
    for _ in range(_MAX_HALVINGS):
        if not (
            is_worse := np.asarray(compute_objective(updated) < minimum)[..., None, None]
        ).any():
            return updated
        updated = np.where(is_worse, (current + updated) / 2, updated)
    return np.where(is_worse, current, updated)


def _make_diagonal(values: Array) -> Array:
    return values[..., None] * np.eye(values.shape[-1])


def _solve_chain(transitions: Array) -> tuple[Array, Array]:
    """Return the stationary distribution, and a generalized inverse of ``I - transitions``."""
    size = transitions.shape[-1]
    inverse = np.linalg.inv(np.eye(size) - (1 - _MIN_MIXING) * transitions + 1 / size)
    stationary = np.maximum(inverse.mean(axis=-2), _MIN_MIXING / size)
    return stationary / stationary.sum(axis=-1, keepdims=True), inverse
