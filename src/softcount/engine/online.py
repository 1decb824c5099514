"""Stepwise online EM: an M-step after each minibatch, from a running average of the statistics."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softcount.core.types import Array, Params, Stats
from softcount.engine.evaluator import Evaluator, Iterate
from softcount.engine.model import Model, recentre_stats
from softcount.engine.step_rules import StepContext, StepRule

# The step size tends to `step_multiplier` times the minibatch's fraction of all observations so
# far, to this power. Any power from 0.5 to 1 converges; a lower one forgets a poor start sooner.
_STEP_SIZE_EXPONENT = 0.6
# A pass can take larger steps than `partial_fit`, because it is discarded if it fails.
_PASS_STEP_MULTIPLIER = 3
_MAX_MINIBATCH_COUNT = 64
# Below this gain per observation, the sampling noise of a pass outweighs its benefit.
_MIN_PASS_GAIN = 1e-3


@dataclass(frozen=True, eq=False)
class StepwiseState:
    """The state of stepwise EM.

    Attributes
    ----------
    params : dict of str to ndarray
    stats : dict of str to ndarray
        The running average of the statistics, per observation and relative to `params`.
    observation_count : float
        The number of observations so far.
    step_multiplier : int
    base_params : dict of str to ndarray, or None
        The parameters of an earlier fit whose statistics are not available.
    base_weight : float
        The weight of `base_params` in `params`. It decays as their statistics would.
    """

    params: Params
    stats: Stats
    observation_count: float
    step_multiplier: int = 1
    base_params: Params | None = None
    base_weight: float = 0.0

    @classmethod
    def from_params(cls, params: Params, observation_count: float) -> Self:
        """Continue from `params`, which were fitted to `observation_count` observations."""
        return cls(params, {}, observation_count, base_params=params, base_weight=1.0)

    def update_state(
        self, model: Model, batch_stats: Stats, batch_size: float, total_size: float | None = None
    ) -> Self:
        """Return the state after one minibatch.

        Parameters
        ----------
        model : Model
        batch_stats : dict of str to ndarray
            The statistics of the minibatch, computed at `self.params`.
        batch_size : float
            The number of observations in the minibatch.
        total_size : float, optional
            The number of observations against which priors are weighted. By default, all so far.

        Returns
        -------
        StepwiseState
        """
        count = self.observation_count + batch_size
        step_size = 1 - (1 - (batch_size / count) ** _STEP_SIZE_EXPONENT) ** self.step_multiplier
        base_weight = (1 - step_size) * self.base_weight
        batch_weight = step_size / (1 - base_weight)
        stats = {
            name: (1 - batch_weight) * self.stats.get(name, 0.0) + batch_weight / batch_size * value
            for name, value in batch_stats.items()
        }
        params = model.m_step(scale_stats(stats, total_size or count), self.params)
        if (base := self.base_params) is not None:
            # In this form, a fixed value is reproduced exactly.
            params = {
                name: value + base_weight * (base[name] - value) for name, value in params.items()
            }
        stats = recentre_stats(model, stats, self.params, params)
        return replace(
            self, params=params, stats=stats, observation_count=count, base_weight=base_weight
        )


class StepwiseStep(StepRule):
    """One pass of stepwise EM per iteration, until the gain is small.

    Parameters
    ----------
    evaluator : Evaluator
    """

    passes_per_proposal = 1

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._minibatch_count = min(evaluator.count_minibatches(), _MAX_MINIBATCH_COUNT)
        self.is_active = self._minibatch_count > 1

    def propose_params(self, context: StepContext) -> Params:
        evaluator, count, params = self._evaluator, self._minibatch_count, context.em_update
        model, total_size, current = evaluator.model, evaluator.n_observations, context.current
        stats = scale_stats(current.stats, 1 / total_size)
        state = StepwiseState(
            params,
            recentre_stats(model, stats, current.params, params),
            observation_count=total_size * (context.n_iter + 1 / count),
            step_multiplier=_PASS_STEP_MULTIPLIER,
        )
        for index in range(count):
            stats, batch_size = evaluator.evaluate_minibatch(state.params, index, count)
            if stats:
                state = state.update_state(model, stats, batch_size, total_size)
        return state.params

    def review_candidate(self, context: StepContext, candidate: Iterate | None) -> bool:
        objective = -math.inf if candidate is None else candidate.objective
        gain = (objective - context.current.objective) / self._evaluator.n_observations
        self.is_active = bool(_MIN_PASS_GAIN < gain < math.inf)
        return 0 <= gain < math.inf


def get_minibatch_indices(item_count: int, index: int, count: int) -> Array:
    """Return the item indices of minibatch `index` of `count`, by stratified sampling.

    Each run of `count` consecutive items contributes one pseudorandom item to each minibatch.
    """
    starts = np.arange(0, item_count, count)
    offsets = np.random.default_rng(0).integers(count, size=len(starts))
    indices = starts + (offsets + index) % count
    return indices[indices < item_count]


def scale_stats(stats: Stats, factor: float) -> Stats:
    """Multiply every statistic by `factor`."""
    return {name: factor * value for name, value in stats.items()}
