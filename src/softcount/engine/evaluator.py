"""A model bound to data: the only way in which the EM loop accesses the data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from softcount.core.stacking import stack_runs, unstack_runs
from softcount.core.types import Array, Params, Stats
from softcount.engine.model import Model, SupportsMinibatches
from softcount.engine.result import StopReason
from softcount.runtime.threads import map_and_sum, parallel_map

MANY_RUNS = 64
"""A typical `RunSelection.stage_run_count` of the first round of a search."""


@dataclass(frozen=True)
class Iterate:
    """Parameters, with the result of their E-step on all the data of an evaluator.

    Attributes
    ----------
    params, stats : dict of str to ndarray
    log_likelihood : float
    objective : float
        The log-likelihood plus the log prior.
    """

    params: Params
    stats: Stats
    log_likelihood: float
    objective: float


class RunSelection(NamedTuple):
    """Identifies the runs of a batch to an evaluator.

    Attributes
    ----------
    replicate_indices : ndarray of int, shape (n_runs,)
        The data set of each run. Only a `ReplicateEvaluator` has more than one.
    stage_run_count : int
        The number of runs with which the stage began. An evaluator may select its algorithm by
        this count but not by the size of the batch, which must not affect the results.
    """

    replicate_indices: Array
    stage_run_count: int


class FusedLimits(NamedTuple):
    """When each of R runs ends its fused iterations.

    Attributes
    ----------
    histories : list of list of float
        The objectives of each run so far.
    max_counts : list of int
        The maximum number of further iterations of each run, which is positive.
    thresholds, targets : list of float
        The arguments of `has_converged` and of `can_reach_objective` for each run.
    min_objectives : list of float
        A run that stops below its value is discarded: it has a stop reason, but does not move.
    """

    histories: list[list[float]]
    max_counts: list[int]
    thresholds: list[float]
    targets: list[float]
    min_objectives: list[float]


class FusedResult(NamedTuple):
    """The runs that fused iterations have advanced.

    Attributes
    ----------
    indices : ndarray of int
        The runs to which the next two fields belong. The others have not moved.
    params : dict of str to ndarray
        Stacked. They follow the last of `objectives`, and have yet to be evaluated.
    objectives : list of list of float
    stop_reasons : list of str or None
        For all R runs. None for one that has neither converged nor lost its chance to reach the
        target.
    e_step_count : int
    """

    indices: Array
    params: Params
    objectives: list[list[float]]
    stop_reasons: list[StopReason | None]
    e_step_count: int


class Evaluator(ABC):
    """Runs the E-step of a model on one data set, wherever the data reside.

    A subclass implements `evaluate`. Parameters and statistics are NumPy float64 arrays.

    Parameters
    ----------
    model : Model
    data : object
        The data in memory. For partitioned data, a sample of them.

    Attributes
    ----------
    model : Model
    data : object
    min_tol : float
        The smallest gain per observation that exceeds the rounding error of the E-step.
    """

    min_tol = 0.0

    def __init__(self, model: Model, data: Any) -> None:
        self.model = model
        self.data = data

    @cached_property
    def n_observations(self) -> float:
        """The number of observations that `evaluate` covers."""
        return self.model.n_observations(self.data)

    @property
    def local_evaluator(self) -> "Evaluator":
        """The evaluator of `data` alone, which is the one that strategies receive."""
        return self

    @property
    def is_sample(self) -> bool:
        """Whether `data` is only a sample of the observations that `evaluate` covers."""
        return self.local_evaluator is not self

    @property
    def has_cheap_passes(self) -> bool:
        """Whether an E-step costs little more than an extrapolation."""
        return False

    @abstractmethod
    def evaluate(self, params_batch: Sequence[Params]) -> list[tuple[Stats, float]]:
        """Run the E-step on all the observations, for each set of parameters.

        Parameters
        ----------
        params_batch : sequence of dict of str to ndarray

        Returns
        -------
        list of (dict of str to ndarray, float)
            The statistics and the log-likelihood, in the order of `params_batch`.
        """

    def evaluate_runs(
        self, params_batch: Sequence[Params], selection: RunSelection
    ) -> list[tuple[Stats, float]]:
        """Like `evaluate`, for the runs that `selection` identifies."""
        return self.evaluate(params_batch)

    def evaluate_stacked(self, params: Params, selection: RunSelection) -> tuple[Stats, Array]:
        """Like `evaluate_runs`, with a leading run axis on `params` and on the results."""
        results = self.evaluate_runs(unstack_runs(params), selection)
        stats, log_likelihoods = zip(*results, strict=True)
        return stack_runs(stats), np.array(log_likelihoods)

    def can_fuse_iterations(self, stage_run_count: int) -> bool:
        """Return whether `fuse_iterations` is faster than passes of the loop."""
        return False

    def fuse_iterations(
        self, params: Params, selection: RunSelection, limits: FusedLimits
    ) -> FusedResult:
        """Run many monotonic iterations, the first of which evaluates the stacked `params`.

        The model has no prior. The result of a run must not depend on the other runs.
        """
        raise NotImplementedError

    def bind_replicates(self, replicates: Sequence[Any]) -> "Evaluator":
        """Return a `ReplicateEvaluator` of data sets that are encoded like `data`."""
        return ReplicateEvaluator(self, replicates)

    def get_replicate(self, index: int) -> "Evaluator":
        """Return the evaluator of data set `index` alone; see `ReplicateEvaluator`."""
        return self

    def compute_iterate(self, params: Params, warm_start: Params | None = None) -> Iterate:
        """Run the E-step at `params`, with the arrays of `warm_start`, and add the log prior."""
        params = {name: np.asarray(value, dtype=np.float64) for name, value in params.items()}
        ((stats, log_likelihood),) = self.evaluate([params | (warm_start or {})])
        objective = log_likelihood + self.model.log_prior(params)
        return Iterate(params, stats, log_likelihood, objective)

    def count_minibatches(self) -> int:
        """Return the maximum useful number of minibatches; 1 if the model supports none."""
        model = self.model
        return model.n_batches(self.data) if isinstance(model, SupportsMinibatches) else 1

    def evaluate_minibatch(self, params: Params, index: int, count: int) -> tuple[Stats, float]:
        """Run the E-step at `params` on minibatch `index` of `count`.

        Returns
        -------
        stats : dict of str to ndarray
            Empty if the minibatch is empty.
        n_observations : float
            The size of the minibatch. Like `stats`, it is additive across partitions.
        """
        if (minibatch := self._select_minibatch(self.data, index, count)) is None:
            return {}, 0.0
        evaluator = make_evaluator(self.model, minibatch)
        return evaluator.evaluate([params])[0][0], evaluator.n_observations

    def _select_minibatch(self, data: Any, index: int, count: int) -> Any | None:
        if isinstance(self.model, SupportsMinibatches):
            return self.model.batch(data, index, count)
        return None if index else data


class ShardEvaluator(Evaluator):
    """The default evaluator: sums `model.e_step` over `model.shards(data)` on the thread pool."""

    @cached_property
    def _shards(self) -> list[Any]:
        return list(self.model.shards(self.data))

    def evaluate(self, params_batch: Sequence[Params]) -> list[tuple[Stats, float]]:
        e_step = self.model.e_step
        return [map_and_sum(partial(e_step, params), self._shards) for params in params_batch]

    def count_minibatches(self) -> int:
        model = self.model
        if not isinstance(model, SupportsMinibatches):
            return 1
        return max(model.n_batches(shard) for shard in self._shards)

    def evaluate_minibatch(self, params: Params, index: int, count: int) -> tuple[Stats, float]:
        # A minibatch has rows of every shard, so that it is representative of sorted data too.
        def evaluate_shard(shard: Any) -> tuple[Stats, float]:
            if (minibatch := self._select_minibatch(shard, index, count)) is None:
                return {}, 0.0
            return self.model.e_step(params, minibatch)[0], self.model.n_observations(minibatch)

        return map_and_sum(evaluate_shard, self._shards)


class ReplicateEvaluator(Evaluator):
    """Evaluates each run on its own data set, such as a bootstrap replicate.

    Parameters
    ----------
    original : Evaluator
        Supplies the model and `n_observations`, and the data for `evaluate`.
    replicates : sequence
        The data sets, in memory.
    """

    def __init__(self, original: Evaluator, replicates: Sequence[Any]) -> None:
        super().__init__(original.model, original.data)
        self._original, self.min_tol = original, original.min_tol
        self._evaluators = [make_evaluator(original.model, data) for data in replicates]

    @property
    def has_cheap_passes(self) -> bool:
        return self._original.has_cheap_passes

    def evaluate(self, params_batch: Sequence[Params]) -> list[tuple[Stats, float]]:
        return self._original.evaluate(params_batch)

    def evaluate_runs(
        self, params_batch: Sequence[Params], selection: RunSelection
    ) -> list[tuple[Stats, float]]:
        pairs = list(zip(selection.replicate_indices, params_batch, strict=True))
        return parallel_map(lambda pair: self._evaluators[pair[0]].evaluate([pair[1]])[0], pairs)

    def get_replicate(self, index: int) -> Evaluator:
        return self._evaluators[index]


@runtime_checkable
class ProvidesEvaluator(Protocol):
    """A model whose E-step is run by a back end."""

    def make_evaluator(self, data: Any) -> Evaluator:
        """Bind the model to `data`, which are in memory."""


def make_evaluator(model: Model, data: Any) -> Evaluator:
    """Bind `model` to `data`.

    Parameters
    ----------
    model : Model
    data : object
        Data in memory, or an `Evaluator`, which is returned unchanged.

    Returns
    -------
    Evaluator
        `model.make_evaluator(data)` if the model has that method, and otherwise a `ShardEvaluator`.
    """
    if isinstance(data, Evaluator):
        return data
    if isinstance(model, ProvidesEvaluator):
        return model.make_evaluator(data)
    return ShardEvaluator(model, data)
