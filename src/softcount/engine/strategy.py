"""How a model is fitted: initialization, subsampling, diagnostics and additional step rules.

Each class has defaults that suit any model; a subclass overrides the methods that it needs. The
`evaluator` argument is always that of data in memory. For partitioned data it covers their sample,
while an `Iterate` still has the statistics of all the data.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from softcount.core.types import Params, Rng
from softcount.engine.evaluator import Evaluator, Iterate
from softcount.engine.step_rules import StepRule, StopRule

EvaluatorT = TypeVar("EvaluatorT", bound=Evaluator)

_DEFAULT_START_COUNT = 10


@dataclass(frozen=True)
class Degeneracy:
    """A defect of a fit, such as an empty component. A fit with fewer of them ranks higher.

    Attributes
    ----------
    kind : str
    components : tuple of int
        The indices of the affected components.
    """

    kind: str
    components: tuple[int, ...] = ()


class Initializer(Generic[EvaluatorT]):
    """Supplies the parameters from which runs start.

    Attributes
    ----------
    neighbours_per_start : int
        The local search ends after this many unsuccessful neighbours for each start.
    """

    neighbours_per_start = 1

    def get_default_start_count(self, evaluator: EvaluatorT) -> int:
        """Return the number of starts for `n_init="auto"`; `evaluator` may be of a subsample."""
        return _DEFAULT_START_COUNT

    def generate_starts(self, evaluator: EvaluatorT, rng: Rng) -> Iterator[Params]:
        """Yield an unlimited sequence of starting values, with the most reliable first."""
        while True:
            yield evaluator.model.start(evaluator.data, rng)

    def make_starts(self, evaluator: EvaluatorT, indices: range, rng: Rng) -> list[Params]:
        """Return the starts at `indices`. Override it to compute them together."""
        return list(islice(self.generate_starts(evaluator, rng), indices.start, indices.stop))

    def propose_neighbours(
        self, params: Params, evaluator: EvaluatorT, indices: range, rng: Rng
    ) -> list[Params]:
        """Return starts near the local optimum `params`. Lower `indices` are more promising."""
        return []

    def propose_perturbations(
        self, params: Params, degeneracies: list[Degeneracy], evaluator: EvaluatorT, rng: Rng
    ) -> Iterator[Params]:
        """Yield starts from which EM reaches a higher objective if `params` is a saddle point."""
        other = evaluator.model.start(evaluator.data, rng)
        yield {
            name: 0.99 * value + 0.01 * np.asarray(other[name]) for name, value in params.items()
        }


class Subsampler(Generic[EvaluatorT]):
    """Selects the data on which starts are compared."""

    def draw_subsample(self, evaluator: EvaluatorT, rng: Rng) -> Any:
        """Return a subsample of `evaluator.data`, or that object itself if it is small enough."""
        return evaluator.data

    def smooth_params(self, params: Params) -> Params:
        """Smooth parameters that were estimated on a subsample, or on the sample of partitions.

        A category that is absent from the subsample has probability 0, so the full data would have
        log-likelihood -inf. Fixed entries and structural zeros must not change.
        """
        return params


class Diagnostics(Generic[EvaluatorT]):
    """Detects degenerate fits and prepares the final parameters."""

    def find_degeneracies(self, iterate: Iterate, evaluator: EvaluatorT) -> list[Degeneracy]:
        """Return the degeneracies of `iterate`."""
        return []

    def find_batch_degeneracies(
        self, iterates: Sequence[Iterate], evaluators: Sequence[EvaluatorT]
    ) -> list[list[Degeneracy]]:
        """Apply `find_degeneracies` to each pair. Override it to examine them together."""
        return list(map(self.find_degeneracies, iterates, evaluators))

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: EvaluatorT
    ) -> tuple[Params, list[str]]:
        """Return the parameters of `iterate` in their documented order, and any warnings."""
        return iterate.params, []


@dataclass(frozen=True)
class FitStrategy:
    """The model-specific parts of the search for the best optimum.

    Attributes
    ----------
    initializer : Initializer
        By default, ten calls of `model.start`.
    subsampler : Subsampler
        By default, starts are compared on all the data in memory.
    diagnostics : Diagnostics
        By default, no fit is degenerate.
    step_rules : sequence of callable
        Each creates a `StepRule` for one run from its evaluator. The rules are tried in order,
        before acceleration and the plain EM step.
    should_stop : callable, optional
        Receives the current and the next `Iterate`. If it returns True, the run ends at the
        current one with `stop_reason="early_stop"`. It is not applied to the first step.
    max_step_halvings : int, default 0
        For an M-step that can overshoot, such as a Newton step: the number of times that an update
        which lowers the objective is halved and evaluated again.
    """

    initializer: Initializer[Any] = field(default_factory=Initializer)
    subsampler: Subsampler[Any] = field(default_factory=Subsampler)
    diagnostics: Diagnostics[Any] = field(default_factory=Diagnostics)
    step_rules: Sequence[Callable[[Evaluator], StepRule]] = ()
    should_stop: StopRule | None = None
    max_step_halvings: int = 0
