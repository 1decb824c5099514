"""The state that all stages of a search share, and the ranking of runs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, TypeAlias

from softcount.core.types import Params, Rng
from softcount.engine.evaluator import Evaluator, make_evaluator
from softcount.engine.loop import EMLoop
from softcount.engine.run import EMRun, PassCounter
from softcount.engine.settings import Settings
from softcount.engine.strategy import FitStrategy

Stage: TypeAlias = Literal[
    "screening", "short", "halving", "final", "comparison", "finish", "probe", "done"
]

SEARCH_STAGES = ("screening", "short", "halving", "final")
"""The stages whose runs are on the subsample, if the data are large."""

# Objectives that differ by less than the sum of these margins belong to the same optimum.
_OPTIMUM_MARGIN, _OPTIMUM_MARGIN_PER_OBSERVATION = 1e-4, 1e-7
# On a subsample, each parameter gains about 0.5 by fitting noise. Far smaller gains are ignored.
_SUBSAMPLE_GAIN_PER_PARAMETER = 0.005
_MIN_SUBSAMPLE_TOL, _MAX_SUBSAMPLE_TOL = 1e-5, 5e-4


@dataclass
class SearchState:
    """Everything that a search has computed. A checkpoint stores it.

    Attributes
    ----------
    stage : str
    active : list of EMRun
        The runs that `stage` advances.
    trials : list of EMRun
        The latest group of starts or of neighbours.
    starts : list of EMRun
        The run from each start.
    top_runs : list of EMRun
        The starts that reached the final round.
    waiting : list of EMRun
        The runs that `stage` will advance if the active ones become degenerate, best first.
    finished : list of EMRun
        The runs that converged on the full data.
    incumbent : list of EMRun
        The best run of an earlier stage; empty until the final round of the starts has ended.
    perturbations : list of dict of str to ndarray
        The starts of the remaining saddle point probes.
    neighbour_count, failure_count, neighbour_index : int
        The number of neighbours tried, of those that failed, and of those of the incumbent.
    degeneracy_count : int
        That of the active run before the stage "finish".
    target : float
        The objective that the active runs must be able to reach; see `Budget`.
    has_fused : bool
        Whether the stage has had its fused iterations, with which it begins.
    """

    stage: Stage = "short"
    active: list[EMRun] = field(default_factory=list)
    trials: list[EMRun] = field(default_factory=list)
    starts: list[EMRun] = field(default_factory=list)
    top_runs: list[EMRun] = field(default_factory=list)
    waiting: list[EMRun] = field(default_factory=list)
    finished: list[EMRun] = field(default_factory=list)
    incumbent: list[EMRun] = field(default_factory=list)
    perturbations: list[Params] = field(default_factory=list)
    neighbour_count: int = 0
    failure_count: int = 0
    neighbour_index: int = 0
    degeneracy_count: int = 0
    target: float = -math.inf
    has_fused: bool = False

    def begin_stage(
        self, stage: Stage, runs: list[EMRun], reference_run: EMRun | None = None
    ) -> None:
        """Begin `stage`, in which `runs` advance while they can reach `reference_run`."""
        self.target = (
            -math.inf
            if reference_run is None or reference_run.degeneracy_count
            else reference_run.objective
        )
        self.stage, self.active, self.has_fused = stage, runs, False
        for run in runs:
            run.is_pending = True


_RUN_FIELDS = [item.name for item in fields(SearchState) if item.type == list[EMRun]]


class SearchContext:
    """The loops, settings and state of one search.

    Parameters
    ----------
    evaluator : Evaluator
    strategy : FitStrategy
    settings : Settings
    rng : numpy.random.Generator
    has_init : bool
        Whether the only start is given, so that no subsample is needed.
    has_few_starts : bool, default False
        Whether `n_init="auto"` makes a third of the usual starts, as it does on a subsample.

    Attributes
    ----------
    full_loop : EMLoop
        On all the data.
    search_loop : EMLoop
        On the data on which starts are compared: a subsample, or else `full_loop` itself.
    start_count : int
        The maximum number of starts.
    has_user_start : bool
        Whether there is one start, and the user has supplied some or all of its values.
    state : SearchState
    """

    def __init__(
        self,
        evaluator: Evaluator,
        strategy: FitStrategy,
        settings: Settings,
        rng: Rng,
        has_init: bool,
        has_few_starts: bool = False,
    ) -> None:
        self.strategy, self.settings, self.rng = strategy, settings, rng
        self.pass_counter = PassCounter()
        self.state = SearchState()
        self.full_loop = EMLoop(evaluator, settings.algorithm, strategy, self.pass_counter)
        self.probe_loop = self.full_loop
        if settings.algorithm == "plain":
            self.probe_loop = EMLoop(evaluator, "accelerated", strategy, self.pass_counter)
        self.search_loop = self.full_loop if has_init else self._make_search_loop()
        # Large data leave less time for the search, and have fewer spurious optima.
        has_few_starts |= self.is_subsampled
        self.start_count = 1 if has_init else self._get_start_count(has_few_starts)
        space = evaluator.model.space
        has_values = has_init or bool(space and space.initial_params)
        self.has_user_start = has_values and self.start_count == 1

    @property
    def is_subsampled(self) -> bool:
        """Whether starts are compared on fewer than all observations."""
        return self.search_loop is not self.full_loop

    @property
    def current_loop(self) -> EMLoop:
        """The loop that advances the runs of the current stage."""
        if self.state.stage == "probe":
            return self.probe_loop
        return self.search_loop if self.state.stage in SEARCH_STAGES else self.full_loop

    @cached_property
    def entry_count(self) -> int:
        """The total size of the parameter arrays. The search must have begun."""
        state = self.state
        return sum(
            value.size for value in (state.starts or state.trials)[0].iterate.params.values()
        )

    @property
    def noise_tol(self) -> float:
        """The gain per observation of the subsample that is not worth an iteration."""
        n_observations = self.search_loop.evaluator.n_observations
        noise = _SUBSAMPLE_GAIN_PER_PARAMETER * self.entry_count / n_observations
        return float(min(max(noise, _MIN_SUBSAMPLE_TOL), _MAX_SUBSAMPLE_TOL))

    def is_better_optimum(
        self, candidate: EMRun, incumbent: EMRun, min_margin: float = 0.0
    ) -> bool:
        """Return whether `candidate` is at a better optimum, not merely closer to the same one."""
        degeneracy_key, objective = get_sort_key(incumbent)
        evaluator = incumbent.evaluator
        is_on_subsample = evaluator is not self.full_loop.evaluator
        tol = self.noise_tol if is_on_subsample else _OPTIMUM_MARGIN_PER_OBSERVATION
        margin = _OPTIMUM_MARGIN + tol * evaluator.n_observations
        return get_sort_key(candidate) > (degeneracy_key, objective + max(margin, min_margin))

    def rank_distinct_runs(self, runs: Iterable[EMRun], min_margin: float = 0.0) -> list[EMRun]:
        """Sort `runs`, best first, and keep one at each optimum, at least `min_margin` apart."""
        distinct: list[EMRun] = []
        for run in sorted(runs, key=get_sort_key, reverse=True):
            if not distinct or self.is_better_optimum(distinct[-1], run, min_margin):
                distinct.append(run)
        return distinct

    def smooth_if_subsampled(self, params: Params) -> Params:
        """Return `params`, smoothed for the full data if they may stem from a sample."""
        if self.is_subsampled or self.full_loop.evaluator.is_sample:
            return self.strategy.subsampler.smooth_params(params)
        return params

    def to_state(self) -> dict[str, Any]:
        """Return a snapshot of the search, as JSON values and arrays."""
        values = dict(vars(self.state))
        indices: dict[EMRun, int] = {}
        for name in _RUN_FIELDS:
            values[name] = [indices.setdefault(run, len(indices)) for run in values[name]]
        return {
            "fields": values,
            "runs": [run.to_state() for run in indices],
            "is_on_full_data": [run.evaluator is self.full_loop.evaluator for run in indices],
            "rng": self.rng.bit_generator.state,
            "pass_count": self.pass_counter.count,
        }

    def restore_state(self, snapshot: dict[str, Any]) -> None:
        """Restore the result of `to_state`."""
        values, runs = snapshot["fields"], []
        for state, is_full in zip(snapshot["runs"], snapshot["is_on_full_data"], strict=True):
            loop = self.full_loop if is_full else self.search_loop
            runs.append(
                EMRun.from_state(state, loop.evaluator, loop.make_step_rules(loop.evaluator))
            )
        run_lists = {name: [runs[index] for index in values[name]] for name in _RUN_FIELDS}
        self.state = SearchState(**values | run_lists)
        self.rng.bit_generator.state = snapshot["rng"]
        self.pass_counter.count = snapshot["pass_count"]

    def _make_search_loop(self) -> EMLoop:
        evaluator = self.full_loop.evaluator.local_evaluator
        subsample = self.strategy.subsampler.draw_subsample(evaluator, self.rng)
        if subsample is not evaluator.data:
            evaluator = make_evaluator(evaluator.model, subsample)
        if evaluator is self.full_loop.evaluator:
            return self.full_loop
        is_plain = self.settings.algorithm == "plain"
        return EMLoop(
            evaluator, "plain" if is_plain else "accelerated", self.strategy, self.pass_counter
        )

    def _get_start_count(self, has_few_starts: bool) -> int:
        if self.settings.n_init != "auto":
            return self.settings.n_init
        count = self.strategy.initializer.get_default_start_count(self.search_loop.evaluator)
        return min(count, max(6, count // 3)) if has_few_starts else count


def get_sort_key(run: EMRun) -> tuple[int, float]:
    """Return a key that is larger for fewer degeneracies, and then for a higher objective."""
    return -run.degeneracy_count, run.objective_history[-1]
