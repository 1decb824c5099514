"""The E-step, the M-step and the projection of many runs at once."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from softcount.core.stacking import (
    get_run,
    is_stackable,
    stack_runs,
    unstack_runs,
)
from softcount.core.types import Params, Stats
from softcount.engine.evaluator import Evaluator, Iterate, RunSelection
from softcount.engine.iterate_batch import IterateBatch, StackedIterate, stack_iterates
from softcount.engine.model import SupportsStacking, SupportsWarmStart

_UNSTACKED_STATS = "unstacked"


class BatchSteps:
    """The steps of any model, whose methods are called once for each run.

    The shapes of its statistics may differ between runs, so a batch stores them as Python objects.

    Parameters
    ----------
    evaluator : Evaluator
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self._model = evaluator.model

    def run_e_step(
        self, params: Params, selection: RunSelection, previous_stats: Stats | None
    ) -> IterateBatch:
        """Evaluate stacked `params`. `previous_stats` of the same runs supply any warm starts."""
        runs = arguments = unstack_runs(params)
        if previous_stats is not None and isinstance(self._model, SupportsWarmStart):
            warm_starts = map(self._model.get_warm_start, previous_stats[_UNSTACKED_STATS])
            arguments = [run | extra for run, extra in zip(runs, warm_starts, strict=True)]
        stats, totals = zip(*self.evaluator.evaluate_runs(arguments, selection), strict=True)
        log_likelihoods = np.array(totals, dtype=np.float64)
        objectives = log_likelihoods + [self._model.log_prior(run) for run in runs]
        return IterateBatch(params, _wrap_stats(stats), log_likelihoods, objectives)

    def run_m_step(self, batch: IterateBatch) -> Params:
        """Return the stacked EM updates of `batch`."""
        stats, params = batch.stats[_UNSTACKED_STATS], unstack_runs(batch.params)
        return stack_runs(list(map(self._model.m_step, stats, params)))

    def project_params(self, params: Params) -> Params | None:
        """Project stacked `params`, or return None if the model rejects any of the runs."""
        projected = [self._model.project(run) for run in unstack_runs(params)]
        return None if None in projected else stack_runs(cast(list[Params], projected))

    def stack_iterates(self, iterates: Sequence[Iterate]) -> IterateBatch:
        """Combine `iterates` in a batch."""
        return stack_iterates(iterates, _wrap_stats)

    def get_iterate(self, batch: IterateBatch, index: int) -> Iterate:
        """Return run `index` of `batch`."""
        return Iterate(
            get_run(batch.params, index),
            batch.stats[_UNSTACKED_STATS][index],
            batch.log_likelihoods.item(index),
            batch.objectives.item(index),
        )


def _wrap_stats(stats: Sequence[Stats]) -> Stats:
    return {_UNSTACKED_STATS: np.fromiter(stats, dtype=object)}


class _StackedSteps(BatchSteps):
    """The steps of a model with `SupportsStacking`: one call for all runs."""

    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__(evaluator)
        self._stacked_model = cast(SupportsStacking, evaluator.model)

    def run_e_step(
        self, params: Params, selection: RunSelection, previous_stats: Stats | None
    ) -> IterateBatch:
        stats, log_likelihoods = self.evaluator.evaluate_stacked(params, selection)
        objectives = log_likelihoods + self._stacked_model.log_prior_stacked(params)
        return IterateBatch(params, stats, log_likelihoods, objectives)

    def run_m_step(self, batch: IterateBatch) -> Params:
        return self._stacked_model.m_step_stacked(batch.stats, batch.params)

    def project_params(self, params: Params) -> Params | None:
        return self._model.project(params)

    def stack_iterates(self, iterates: Sequence[Iterate]) -> IterateBatch:
        return stack_iterates(iterates)

    def get_iterate(self, batch: IterateBatch, index: int) -> Iterate:
        return StackedIterate(batch, index)


def make_batch_steps(evaluator: Evaluator) -> BatchSteps:
    """Return the fastest steps that the model of `evaluator` supports."""
    return _StackedSteps(evaluator) if is_stackable(evaluator.model) else BatchSteps(evaluator)
