"""Step rules: proposals that an iteration tries before the plain EM update."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from softcount.core.types import Params
from softcount.engine.evaluator import Iterate
from softcount.engine.model import Model

StopRule: TypeAlias = Callable[[Iterate, Iterate], bool]


@dataclass(frozen=True)
class StepContext:
    """The state of a run at the beginning of one iteration.

    Attributes
    ----------
    current : Iterate
    em_update : dict of str to ndarray
        The M-step from `current`.
    n_iter : int
        The number of completed iterations.
    stop_rule : callable or None
    """

    current: Iterate
    em_update: Params
    n_iter: int
    stop_rule: StopRule | None

    def should_stop(self, candidate: Iterate) -> bool:
        """Return whether the stop rule ends the run instead of moving to `candidate`."""
        if self.stop_rule is None or self.n_iter == 0:  # A start is not yet an estimate.
            return False
        return self.stop_rule(self.current, candidate)


class StepRule(ABC):
    """Proposes parameters that may be better than the EM update. An instance serves one run.

    Attributes
    ----------
    is_active : bool
        A rule sets this to False to be skipped for the remainder of the run.
    """

    passes_per_proposal: ClassVar[int] = 0
    """The passes over the data that `propose_params` makes, for `Result.n_e_steps`."""

    is_active = True

    @abstractmethod
    def propose_params(self, context: StepContext) -> Params | None:
        """Return the parameters to evaluate, or None to defer to the next rule."""

    @abstractmethod
    def review_candidate(self, context: StepContext, candidate: Iterate | None) -> bool:
        """Update the rule's state, and return whether the run should move to `candidate`.

        `candidate` is the evaluated proposal, or None if it made an observation impossible.
        """

    def to_state(self) -> dict[str, Any]:
        """Return the state for a checkpoint, as JSON values and arrays."""
        return {"is_active": self.is_active}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `to_state`."""
        self.is_active = state["is_active"]


class OrderedSubsetsStep(StepRule):
    """Ordered-subsets EM: one EM step on each subset in turn, while that improves the objective.

    Near the optimum these steps enter a limit cycle, so steps on the full data finish the run.

    Parameters
    ----------
    model : Model
    subsets : sequence
        Shards for `model.e_step`, in the order of use.
    """

    passes_per_proposal = 1

    def __init__(self, model: Model, subsets: Sequence[Any]) -> None:
        self._model = model
        self._subsets = subsets
        self.is_active = bool(subsets)

    def propose_params(self, context: StepContext) -> Params:
        params = context.current.params
        for subset in self._subsets:
            params = self._model.m_step(self._model.e_step(params, subset)[0], params)
        return params

    def review_candidate(self, context: StepContext, candidate: Iterate | None) -> bool:
        self.is_active = bool(
            candidate is not None
            and context.current.objective < candidate.objective
            and not context.should_stop(candidate)
        )
        return self.is_active
