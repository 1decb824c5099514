"""The EM loop, which advances any number of runs in batches."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from softcount.core.errors import DataError
from softcount.core.stacking import stack_runs
from softcount.core.types import Params
from softcount.engine.batch_steps import make_batch_steps
from softcount.engine.convergence import has_converged, is_objective_decrease
from softcount.engine.evaluator import Evaluator, FusedLimits, RunSelection
from softcount.engine.online import StepwiseStep
from softcount.engine.run import Budget, EMRun, PassCounter
from softcount.engine.run_batch import RunBatch
from softcount.engine.settings import Algorithm
from softcount.engine.step_rules import StepRule
from softcount.engine.strategy import FitStrategy

# The parameters of a batch have at most this many entries, unless it has only one run.
_MAX_BATCH_ENTRIES = 1 << 17
# A run that needs more converges slowly, and Anderson acceleration then takes fewer E-steps.
_MAX_FUSED_ITERATIONS = 150


class EMLoop:
    """Creates, advances and diagnoses runs on the data of one evaluator.

    The result of a run is bitwise independent of the other runs and of the batch size.

    Parameters
    ----------
    evaluator : Evaluator
    algorithm : {"plain", "accelerated", "online"}, default "plain"
    strategy : FitStrategy, optional
    pass_counter : PassCounter, optional
    """

    def __init__(
        self,
        evaluator: Evaluator,
        algorithm: Algorithm = "plain",
        strategy: FitStrategy | None = None,
        pass_counter: PassCounter | None = None,
    ) -> None:
        self.evaluator = evaluator
        self.algorithm = algorithm
        self.strategy = strategy or FitStrategy()
        self.pass_counter = pass_counter or PassCounter()
        self._steps = make_batch_steps(evaluator)

    def start_runs(self, starts: Sequence[Params]) -> list[EMRun]:
        """Evaluate each start, and return its run. Run i uses data set i of the evaluator.

        Raises
        ------
        DataError
            If the log-likelihood of a start is not finite.
        """
        runs: list[EMRun] = []
        while len(runs) < len(starts):
            batch = starts[len(runs) : len(runs) + _get_batch_size(starts[0])]
            selection = RunSelection(len(runs) + np.arange(len(batch)), len(starts))
            iterates = self._steps.run_e_step(stack_runs(batch), selection, None)
            self.pass_counter.count += len(batch)
            for index in range(len(batch)):
                iterate = self._steps.get_iterate(iterates, index)
                if not math.isfinite(iterate.log_likelihood):
                    raise DataError(
                        f"the log-likelihood of the starting values is {iterate.log_likelihood}; "
                        "use starting values under which the data have positive probability"
                    )
                evaluator = self.evaluator.get_replicate(len(runs))
                rules = self.make_step_rules(evaluator)
                runs.append(EMRun(evaluator, iterate, [iterate.objective], rules, len(runs)))
        return runs

    def make_step_rules(self, evaluator: Evaluator) -> list[StepRule]:
        """Create the step rules of one run on the data of `evaluator`."""
        rules: list[StepRule] = [StepwiseStep(evaluator)] if self.algorithm == "online" else []
        return rules + [make_rule(evaluator) for make_rule in self.strategy.step_rules]

    def finish_runs(self, runs: Sequence[EMRun], budget: Budget) -> None:
        """Like `advance_runs`, but begin with fused iterations."""
        self.fuse_iterations(dict.fromkeys(runs, budget))
        self.advance_runs(runs, budget)

    def can_fuse_iterations(self, runs: Collection[EMRun]) -> bool:
        """Return whether the evaluator can iterate `runs` by itself."""
        strategy = self.strategy
        return (
            len(runs) > 0
            and self.algorithm == "accelerated"
            and not (strategy.step_rules or strategy.should_stop or strategy.max_step_halvings)
            and self.evaluator.can_fuse_iterations(len(runs))
            and all(run.objective == run.iterate.log_likelihood for run in runs)  # No prior.
        )

    def fuse_iterations(self, budgets: Mapping[EMRun, Budget]) -> list[EMRun]:
        """Let the evaluator iterate each run within its budget, and return those that moved.

        A run remains pending if it needs more iterations, or the general E-step or M-step.
        """
        if not self.can_fuse_iterations(budgets):
            return []
        pending = []
        for run, budget in budgets.items():
            threshold = budget.get_threshold(run.evaluator)
            if threshold > 0 and has_converged(run.objective_history, threshold, True):
                run.stop_iterating("converged")
            elif run.is_pending and run.n_iter + 1 < budget.max_iter:
                pending.append(run)
        return [run for runs in _split_batches(pending) for run in self._fuse_batch(runs, budgets)]

    def _fuse_batch(self, runs: list[EMRun], budgets: Mapping[EMRun, Budget]) -> list[EMRun]:
        steps, replicates = self._steps, np.array([run.replicate_index for run in runs])
        pairs = [(run, budgets[run]) for run in runs]
        limits = FusedLimits(
            [run.objective_history for run in runs],
            [min(budget.max_iter - run.n_iter - 1, _MAX_FUSED_ITERATIONS) for run, budget in pairs],
            [budget.get_threshold(run.evaluator) for run, budget in pairs],
            [budget.target for _, budget in pairs],
            [budget.min_objective for _, budget in pairs],
        )
        updates = steps.run_m_step(steps.stack_iterates([run.iterate for run in runs]))
        selection = RunSelection(replicates, len(budgets))
        result = self.evaluator.fuse_iterations(updates, selection, limits)
        self.pass_counter.count += result.e_step_count + len(result.indices)
        stop_reasons, moved = list(result.stop_reasons), []
        if len(result.indices):
            selection = RunSelection(replicates[result.indices], len(budgets))
            iterates = steps.run_e_step(result.params, selection, None)
        for position, index in enumerate(result.indices.tolist()):
            (run, budget), iterate = pairs[index], steps.get_iterate(iterates, position)
            history = run.objective_history + result.objectives[position]
            if is_objective_decrease(history, iterate.objective, run.evaluator.n_observations):
                stop_reasons[index] = None
                continue
            history.append(iterate.objective)
            run.iterate, run.objective_history, run.degeneracies = iterate, history, None
            moved.append(run)
            if run.n_iter >= budget.max_iter:
                stop_reasons[index] = stop_reasons[index] or "max_iter"
        for run, stop_reason in zip(runs, stop_reasons, strict=True):
            if stop_reason:
                run.stop_iterating(stop_reason)
        return moved

    def advance_runs(
        self,
        runs: Sequence[EMRun],
        budget: Budget,
        on_pass: Callable[[RunBatch], None] | None = None,
        batch_state: dict[str, Any] | None = None,
    ) -> None:
        """Iterate each pending run until it converges or exhausts `budget`, and set `stop_reason`.

        Parameters
        ----------
        runs : sequence of EMRun
        budget : Budget
        on_pass : callable, optional
            Called with the current batch after each pass.
        batch_state : dict, optional
            The result of `RunBatch.to_state` for the first of the pending runs, to resume from.
        """
        while pending := [run for run in runs if run.is_pending]:
            size = batch_state["size"] if batch_state else _get_batch_size(runs[0].iterate.params)
            batch = RunBatch(
                pending[:size],
                budget,
                self._steps,
                self.strategy,
                self.pass_counter,
                is_accelerated=self.algorithm != "plain",
                stage_run_count=len(runs),
            )
            if batch_state:
                batch.restore_state(batch_state)
                batch_state = None
            try:
                while batch.remove_stopped_runs():
                    batch.run_pass()
                    if on_pass:
                        on_pass(batch)
            finally:
                batch.store_iterates()

    def diagnose_runs(self, runs: Sequence[EMRun]) -> None:
        """Compute the `degeneracies` of the runs that lack them."""
        for batch in _split_batches([run for run in runs if run.degeneracies is None]):
            results = self.strategy.diagnostics.find_batch_degeneracies(
                [run.iterate for run in batch], [run.evaluator.local_evaluator for run in batch]
            )
            for run, degeneracies in zip(batch, results, strict=True):
                run.degeneracies = degeneracies


def _split_batches(runs: list[EMRun]) -> list[list[EMRun]]:
    size = _get_batch_size(runs[0].iterate.params) if runs else 1
    return [runs[first : first + size] for first in range(0, len(runs), size)]


def _get_batch_size(params: Params) -> int:
    return max(1, _MAX_BATCH_ENTRIES // max(1, sum(np.size(value) for value in params.values())))
