"""The iterates of many runs, as arrays with a leading run axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from softcount.core.stacking import concatenate_runs, get_run, replace_runs, stack_runs, take_runs
from softcount.core.types import Array, Params, Stats
from softcount.engine.evaluator import Iterate

_MAX_SOURCE_COUNT = 16


@dataclass(frozen=True, eq=False)
class IterateBatch:
    """The fields of `Iterate` for R runs, each with a leading run axis."""

    params: Params
    stats: Stats
    log_likelihoods: Array
    objectives: Array

    def take_runs(self, indices: Array) -> "IterateBatch":
        """Return the runs at `indices`."""
        return IterateBatch(
            take_runs(self.params, indices),
            take_runs(self.stats, indices),
            self.log_likelihoods[indices],
            self.objectives[indices],
        )

    def replace_runs(self, indices: Array, other: "IterateBatch") -> "IterateBatch":
        """Return a batch in which the runs at the increasing `indices` are those of `other`."""
        if len(indices) == len(self.objectives):
            return other
        log_likelihoods, objectives = self.log_likelihoods.copy(), self.objectives.copy()
        log_likelihoods[indices], objectives[indices] = other.log_likelihoods, other.objectives
        return IterateBatch(
            replace_runs(self.params, indices, other.params),
            replace_runs(self.stats, indices, other.stats),
            log_likelihoods,
            objectives,
        )


class StackedIterate(Iterate):
    """Run `index` of `batch`. Its dicts are made on first use, which most runs never reach."""

    batch: IterateBatch
    index: int

    def __init__(self, batch: IterateBatch, index: int) -> None:
        vars(self).update(
            batch=batch,
            index=index,
            log_likelihood=batch.log_likelihoods.item(index),
            objective=batch.objectives.item(index),
        )

    def __getattr__(self, name: str) -> Any:
        if name not in ("params", "stats"):
            raise AttributeError(name)
        return vars(self).setdefault(name, get_run(getattr(self.batch, name), self.index))


def stack_iterates(
    iterates: Sequence[Iterate], stack_stats: Callable[[Sequence[Stats]], Stats] = stack_runs
) -> IterateBatch:
    """Combine `iterates` in a batch. Those that come from one batch are copied together."""
    stacked = [item for item in iterates if isinstance(item, StackedIterate)]
    if len(stacked) == len(iterates):
        offsets, count = {}, 0
        for source in dict.fromkeys(item.batch for item in stacked):
            offsets[source], count = count, count + len(source.objectives)
        if len(offsets) <= _MAX_SOURCE_COUNT:
            indices = np.array([offsets[item.batch] + item.index for item in stacked])
            return _concatenate_batches(list(offsets)).take_runs(indices)
    return IterateBatch(
        stack_runs([iterate.params for iterate in iterates]),
        stack_stats([iterate.stats for iterate in iterates]),
        np.array([iterate.log_likelihood for iterate in iterates]),
        np.array([iterate.objective for iterate in iterates]),
    )


def _concatenate_batches(batches: list[IterateBatch]) -> IterateBatch:
    if len(batches) == 1:
        return batches[0]
    return IterateBatch(
        concatenate_runs([batch.params for batch in batches]),
        concatenate_runs([batch.stats for batch in batches]),
        np.concatenate([batch.log_likelihoods for batch in batches]),
        np.concatenate([batch.objectives for batch in batches]),
    )
