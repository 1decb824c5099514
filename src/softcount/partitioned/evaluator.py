"""The evaluator of partitioned data, which sums the E-steps of the partitions."""

from collections.abc import Sequence, Sized
from functools import cached_property, partial
from typing import Any

from softcount.core.types import Params, Stats
from softcount.engine.evaluator import Evaluator, make_evaluator
from softcount.engine.model import Model
from softcount.partitioned.partitions import PartitionedCollection
from softcount.runtime.threads import sum_stats


class PartitionedEvaluator(Evaluator):
    """Runs the model's own evaluator on each partition, and sums the results.

    Parameters
    ----------
    model : Model
    partitions : PartitionedCollection
        The encoded data of each partition, or None for an empty one. They are computed and
        persisted immediately.
    sample : object
        An encoded sample in memory, from which the starts are generated.
    """

    def __init__(self, model: Model, partitions: PartitionedCollection, sample: Any) -> None:
        super().__init__(model, sample)
        self._reduce = partitions.map_partitions(_Shard).persist_partitions().make_reducer(model)
        self.n_observations = self._reduce(_count_observations, sum)

    @cached_property
    def local_evaluator(self) -> Evaluator:
        return make_evaluator(self.model, self.data)

    def evaluate(self, params_batch: Sequence[Params]) -> list[tuple[Stats, float]]:
        return self._reduce(partial(_evaluate_shard, params_batch), _sum_batches)

    def count_minibatches(self) -> int:
        return self._reduce(_count_minibatches, max)

    def evaluate_minibatch(self, params: Params, index: int, count: int) -> tuple[Stats, float]:
        return self._reduce(partial(_evaluate_minibatch, params, index, count), sum_stats)


class _Shard:
    """The encoded data of one partition. While it stays in memory, it caches its evaluator."""

    def __init__(self, data: Sized | None) -> None:
        self.data = data if data is not None and len(data) else None
        self._evaluator: Evaluator | None = None

    def __reduce__(self) -> tuple[object, ...]:
        # The caches of an evaluator contain views of the data, which pickling would copy.
        return _Shard, (self.data,)

    def get_evaluator(self, model: Model) -> Evaluator:
        if self._evaluator is None:
            self._evaluator = make_evaluator(model, self.data)
        return self._evaluator


def _count_observations(model: Model, shard: _Shard) -> float:
    return 0.0 if shard.data is None else model.n_observations(shard.data)


def _evaluate_shard(
    params_batch: Sequence[Params], model: Model, shard: _Shard
) -> list[tuple[Stats, float]]:
    if shard.data is None:
        return [({}, 0.0) for _ in params_batch]
    return shard.get_evaluator(model).evaluate(params_batch)


def _sum_batches(batches: Sequence[list[tuple[Stats, float]]]) -> list[tuple[Stats, float]]:
    return [sum_stats(terms) for terms in zip(*batches, strict=True)]


def _count_minibatches(model: Model, shard: _Shard) -> int:
    return 1 if shard.data is None else shard.get_evaluator(model).count_minibatches()


def _evaluate_minibatch(
    params: Params, index: int, count: int, model: Model, shard: _Shard
) -> tuple[Stats, float]:
    if shard.data is None:
        return {}, 0.0
    return shard.get_evaluator(model).evaluate_minibatch(params, index, count)
