"""One pass of EM over a batch of runs.

In each pass, every run of a batch evaluates one candidate: the proposal of a step rule, an
extrapolation, or the EM update. A run that rejects its candidate tries the next in the following
pass, so a pass is always one M-step and one E-step for the entire batch.
"""

import math
from typing import Any

import numpy as np

from softcount.core.errors import DataError
from softcount.core.stacking import get_run, replace_runs, stack_runs, take_runs
from softcount.core.types import Params
from softcount.engine.acceleration import AndersonAcceleration
from softcount.engine.batch_steps import BatchSteps
from softcount.engine.convergence import (
    MIN_PASSES_BEFORE_PRUNING,
    can_reach_objective,
    has_converged,
    is_objective_decrease,
)
from softcount.engine.evaluator import RunSelection
from softcount.engine.iterate_batch import IterateBatch
from softcount.engine.run import Budget, EMRun, PassCounter
from softcount.engine.step_rules import StepContext
from softcount.engine.strategy import FitStrategy

_RELATIVE_ROUNDING_ERROR = 1e-13


class RunBatch:
    """Runs that advance together. Their iterates stay stacked until they stop.

    Attributes
    ----------
    runs : list of EMRun
        Those that have not been removed. Their `iterate` is stale until `store_iterates`.
    moved_indices : list of int
        The runs that completed an iteration in the last pass.
    """

    def __init__(
        self,
        runs: list[EMRun],
        budget: Budget,
        steps: BatchSteps,
        strategy: FitStrategy,
        pass_counter: PassCounter,
        is_accelerated: bool,
        stage_run_count: int,
    ) -> None:
        self._steps, self._budget, self._strategy = steps, budget, strategy
        self._pass_counter, self._stage_run_count = pass_counter, stage_run_count
        self._n_observations = steps.evaluator.n_observations
        self._threshold = budget.get_threshold(steps.evaluator)
        self.runs = runs
        self.moved_indices: list[int] = []
        self._iterates = steps.stack_iterates([run.iterate for run in runs])
        self._replicate_indices = np.array([run.replicate_index for run in runs])
        self._updates: Params | None = None
        self._pass_count = 0
        self._acceleration = None
        if is_accelerated:
            space = steps.evaluator.model.space
            self._acceleration = AndersonAcceleration(space, steps.project_params, len(runs))

    def get_params(self, index: int) -> Params:
        """Return the current parameters of run `index`."""
        return get_run(self._iterates.params, index)

    def store_iterates(self) -> None:
        """Copy the current iterate of each run to its `EMRun`."""
        for index in range(len(self.runs)):
            self._store_iterate(index)

    def to_state(self) -> dict[str, Any]:
        """Return the state that the runs do not hold. Call it only between passes."""
        self.remove_stopped_runs()
        self.store_iterates()
        acceleration = self._acceleration and self._acceleration.to_state()
        state = {"size": len(self.runs), "passes": self._pass_count, "acceleration": acceleration}
        return state if self.runs else {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `to_state` in a new batch of the same runs."""
        self._pass_count = state["passes"]
        if self._acceleration:
            self._acceleration.restore_state(state["acceleration"])

    def remove_stopped_runs(self) -> bool:
        """Remove the runs that have converged or must stop, and return whether any remain."""
        max_iter, is_accelerated = self._budget.max_iter, self._acceleration is not None
        threshold = self._threshold
        is_early, target = self._pass_count < MIN_PASSES_BEFORE_PRUNING, self._budget.target
        retained = []
        for index, run in enumerate(self.runs):
            history = run.objective_history
            if not run.is_pending:
                pass
            elif threshold > 0 and has_converged(history, threshold, is_accelerated):
                run.stop_iterating("converged")
            elif len(history) > max_iter or not (is_early or can_reach_objective(history, target)):
                run.stop_iterating("max_iter")
            else:
                retained.append(index)
                continue
            self._store_iterate(index)
        if not retained:
            self.runs = []
        elif len(retained) < len(self.runs):
            indices = np.array(retained)
            runs = [self.runs[index] for index in retained]
            self.runs, self._iterates = runs, self._iterates.take_runs(indices)
            self._replicate_indices, self._updates = self._replicate_indices[indices], None
            if self._acceleration:
                self._acceleration.retain_runs(indices)
        return bool(retained)

    def run_pass(self) -> None:
        """Evaluate one candidate for each run, and move the runs that accept theirs."""
        current, acceleration = self._iterates, self._acceleration
        updates = self._updates = self._updates or self._steps.run_m_step(current)
        self._pass_count += 1
        contexts = self._make_contexts(updates)
        proposals = self._collect_proposals(contexts)
        params, extrapolated = updates, np.empty(0, dtype=np.intp)
        if acceleration:
            acceleration.record_updates(current.params, updates)
            for index in proposals:
                acceleration.restart_run(index)
            if self._pass_count % self._budget.extrapolation_period == 0:
                params, extrapolated = acceleration.propose_params(current.params, updates)
        if proposals:
            params = replace_runs(params, np.array([*proposals]), stack_runs([*proposals.values()]))
        extrapolated_set = set(extrapolated.tolist())
        candidates = self._evaluate_candidates(params, extrapolated_set | proposals.keys())
        objectives = candidates.objectives.tolist()
        moved = [
            index
            for index, objective in enumerate(objectives)
            if self._review_candidate(
                index, objective, index in extrapolated_set, contexts.get(index), candidates
            )
        ]
        if acceleration and extrapolated_set:
            moved_set = set(moved)
            is_accepted = np.array([index in moved_set for index in extrapolated.tolist()])
            acceleration.record_outcomes(extrapolated, is_accepted)
        if len(moved) == len(objectives):
            self._iterates, self._updates = candidates, None
        elif moved:
            indices = np.array(moved)
            self._iterates = current.replace_runs(indices, candidates.take_runs(indices))
            self._updates = None
        for index in moved:
            run = self.runs[index]
            run.objective_history.append(objectives[index])
            run.rejection_count = run.halving_count = 0
            run.degeneracies = None
        self.moved_indices = moved

    def _store_iterate(self, index: int) -> None:
        self.runs[index].iterate = self._steps.get_iterate(self._iterates, index)

    def _make_contexts(self, updates: Params) -> dict[int, StepContext]:
        """Return the context of each run whose step involves code that handles one run."""
        stop_rule = self._strategy.should_stop
        return {
            index: StepContext(
                self._steps.get_iterate(self._iterates, index),
                get_run(updates, index),
                run.n_iter,
                stop_rule,
            )
            for index, run in enumerate(self.runs)
            if stop_rule or run.step_rules or run.halving_count
        }

    def _collect_proposals(self, contexts: dict[int, StepContext]) -> dict[int, Params]:
        """Return the proposals of the step rules, and the halved EM updates, by run index."""
        proposals = {}
        for index, context in contexts.items():
            run = self.runs[index]
            if (proposal := self._propose_by_rule(run, context)) is not None:
                proposals[index] = proposal
            elif run.halving_count:
                proposals[index] = {
                    name: value + 0.5**run.halving_count * (context.em_update[name] - value)
                    for name, value in context.current.params.items()
                }
        return proposals

    def _propose_by_rule(self, run: EMRun, context: StepContext) -> Params | None:
        """Return the next proposal; `run.rejection_count` is then the index of its rule."""
        for rule in run.step_rules[run.rejection_count :]:
            if rule.is_active:
                self._pass_counter.count += rule.passes_per_proposal
                try:
                    if (proposal := rule.propose_params(context)) is not None:
                        return proposal
                except DataError:
                    rule.review_candidate(context, None)
            run.rejection_count += 1
        return None

    def _evaluate_candidates(self, params: Params, optional_indices: set[int]) -> IterateBatch:
        """Run the E-step. An optional candidate that makes the data impossible gets NaN."""
        current, count = self._iterates, len(self.runs)
        self._pass_counter.count += count
        selection = RunSelection(self._replicate_indices, self._stage_run_count)
        try:
            return self._steps.run_e_step(params, selection, current.stats)
        except DataError:
            if not optional_indices:
                raise
        invalid = np.full(count, np.nan)
        candidates = IterateBatch(params, current.stats, invalid, invalid)
        for index in range(count) if count > 1 else ():
            indices = np.array([index])
            try:
                candidate = self._steps.run_e_step(
                    take_runs(params, indices),
                    selection._replace(replicate_indices=self._replicate_indices[indices]),
                    take_runs(current.stats, indices),
                )
                candidates = candidates.replace_runs(indices, candidate)
            except DataError:
                if index not in optional_indices:
                    raise
        return candidates

    def _review_candidate(
        self,
        index: int,
        objective: float,
        is_extrapolated: bool,
        context: StepContext | None,
        candidates: IterateBatch,
    ) -> bool:
        """Return whether run `index` moves to its candidate. If it must stop instead, stop it."""
        run = self.runs[index]
        history = run.objective_history
        candidate = self._steps.get_iterate(candidates, index) if context else None
        if context and run.rejection_count < len(run.step_rules):
            rule, is_valid = run.step_rules[run.rejection_count], not math.isnan(objective)
            if not (rule.review_candidate(context, candidate if is_valid else None) and is_valid):
                run.rejection_count += 1
                return False
        elif is_extrapolated:
            if not history[-1] <= objective < math.inf:
                return False
        elif run.halving_count < self._strategy.max_step_halvings and not (
            objective >= history[-1] - _RELATIVE_ROUNDING_ERROR * abs(history[-1])
        ):
            run.halving_count += 1
            return False
        if is_objective_decrease(history, objective, self._n_observations):
            run.stop_iterating("objective_fell")
        elif context and candidate and context.should_stop(candidate):
            run.stop_iterating("early_stop")
        return run.is_pending
