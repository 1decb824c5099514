"""The result of a fit."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from softcount.core.types import Array, Params

StopReason: TypeAlias = Literal[
    "converged", "early_stop", "max_iter", "saddle", "objective_fell", "interrupted"
]


@dataclass(frozen=True)
class StartResult:
    """The final state of the run from one start, on the subsample if the data are large.

    Attributes
    ----------
    objective : float
    n_iter : int
    stop_reason : str
        As for `Result`, or "outranked" if the run was pruned.
    degenerate : bool
    """

    objective: float
    n_iter: int
    stop_reason: StopReason | Literal["outranked"]
    degenerate: bool


@dataclass(frozen=True)
class Result:
    """The result of EM.

    Attributes
    ----------
    params : dict of str to ndarray
    log_likelihood : float
        The log-likelihood at `params`, without the prior.
    stop_reason : {"converged", "early_stop", "max_iter", "saddle", "objective_fell", "interrupted"}
    objective : ndarray of shape (n_iter + 1,)
        The log-likelihood plus the log prior at each iteration of the best run. Entry 0 is that
        of its starting values.
    n_e_steps : int
        The number of passes over the data or the subsample, by all runs.
    degenerate : bool
        Whether a component is empty, collapsed or a duplicate of another; `notes` names it.
    starts : list of StartResult
    notes : list of str
        The warnings of the fit.
    """

    params: Params = field(repr=False)
    log_likelihood: float
    stop_reason: StopReason
    objective: Array = field(repr=False)
    n_e_steps: int
    degenerate: bool
    starts: list[StartResult] = field(repr=False)
    notes: list[str]

    @property
    def n_iter(self) -> int:
        """The number of iterations of the best run."""
        return len(self.objective) - 1

    @property
    def converged(self) -> bool:
        """Whether `stop_reason` is "converged"."""
        return self.stop_reason == "converged"


class Interrupted(KeyboardInterrupt):
    """Raised on Ctrl-C during a fit.

    Attributes
    ----------
    result : Result
        The best fit so far. An estimator also stores it as its fitted state.
    """

    def __init__(self, result: Result) -> None:
        super().__init__("the fit was interrupted")
        self.result = result
