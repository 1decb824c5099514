"""The state of EM from one set of starting values."""

import math
from dataclasses import astuple, dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from softcount.engine.evaluator import Evaluator, Iterate
from softcount.engine.result import StopReason
from softcount.engine.step_rules import StepRule
from softcount.engine.strategy import Degeneracy

_PROGRESS_FIELDS = ("stop_reason", "is_pending", "rejection_count", "halving_count")


class Budget(NamedTuple):
    """The limits of a stage.

    Attributes
    ----------
    max_iter : int
        The total number of iterations of a run, including those of earlier stages.
    tol : float
        The gain per observation below which a run has converged. 0 disables the test.
    extrapolation_period : int, default 1
        Acceleration makes a proposal in one of this many passes.
    target : float, default -inf
        A run stops early if `can_reach_objective` is false for this objective.
    min_objective : float, default -inf
        The caller discards a run that stops below it, so its `iterate` need not be up to date.
    """

    max_iter: int
    tol: float
    extrapolation_period: int = 1
    target: float = -math.inf
    min_objective: float = -math.inf

    def get_threshold(self, evaluator: Evaluator) -> float:
        """Return the total gain below which a run on the data of `evaluator` has converged."""
        tol = self.tol and max(self.tol, evaluator.local_evaluator.min_tol)
        return tol * evaluator.n_observations


@dataclass
class PassCounter:
    """The number of E-steps of all the runs of one fit."""

    count: int = 0


@dataclass(eq=False)
class EMRun:
    """One run, which an `EMLoop` creates and advances. It can be paused and resumed.

    Attributes
    ----------
    evaluator : Evaluator
    iterate : Iterate
        The current parameters and their statistics.
    objective_history : list of float
    step_rules : list of StepRule
    replicate_index : int
        The data set of the run; see `RunSelection`.
    stop_reason : str
        Why the run last stopped.
    is_pending : bool
        Whether `EMLoop.advance_runs` has yet to bring the run to a stop.
    rejection_count : int
        The number of step rules that the current iteration has finished with.
    halving_count : int
        The number of times that the current iteration has halved the EM update.
    degeneracies : list of Degeneracy, or None
        Of `iterate`. None until `EMLoop.diagnose_runs` computes them.
    """

    evaluator: Evaluator
    iterate: Iterate
    objective_history: list[float]
    step_rules: list[StepRule] = field(default_factory=list)
    replicate_index: int = 0
    stop_reason: StopReason = "max_iter"
    is_pending: bool = True
    rejection_count: int = 0
    halving_count: int = 0
    degeneracies: list[Degeneracy] | None = None

    @property
    def n_iter(self) -> int:
        """The number of completed iterations."""
        return len(self.objective_history) - 1

    @property
    def objective(self) -> float:
        """The objective of the current iterate."""
        return self.objective_history[-1]

    @property
    def degeneracy_count(self) -> int:
        """The length of `degeneracies`, which must have been computed."""
        assert self.degeneracies is not None
        return len(self.degeneracies)

    def stop_iterating(self, stop_reason: StopReason) -> None:
        """End the current stage of the run."""
        self.stop_reason, self.is_pending = stop_reason, False
        self.rejection_count = self.halving_count = 0

    def to_state(self) -> dict[str, Any]:
        """Return the state for a checkpoint, as JSON values and arrays."""
        return {
            "iterate": {item.name: getattr(self.iterate, item.name) for item in fields(Iterate)},
            "objective_history": np.array(self.objective_history),
            "step_rules": [rule.to_state() for rule in self.step_rules],
            "degeneracies": self.degeneracies and list(map(astuple, self.degeneracies)),
            "progress": {name: getattr(self, name) for name in _PROGRESS_FIELDS},
        }

    @classmethod
    def from_state(
        cls, state: dict[str, Any], evaluator: Evaluator, step_rules: list[StepRule]
    ) -> "EMRun":
        """Restore the result of `to_state`, given new instances of the run's step rules."""
        for rule, rule_state in zip(step_rules, state["step_rules"], strict=True):
            rule.restore_state(rule_state)
        history = state["objective_history"].tolist()
        run = cls(evaluator, Iterate(**state["iterate"]), history, step_rules, **state["progress"])
        if (items := state["degeneracies"]) is not None:
            run.degeneracies = [Degeneracy(kind, tuple(indices)) for kind, indices in items]
        return run
