"""The search for the best optimum, as a state machine. Each stage advances one batch of runs.

1. Successive halving over the starts, on a subsample if the data are large: the stages
   "screening", "short", "halving" and "final".
2. Local search: the same stages for each group of neighbours of the best run.
3. Convergence on the full data: "comparison" and "finish". A fit with one start begins here.
4. Saddle point escape: "probe".
"""

from softcount.core.types import Params
from softcount.engine import local_search, multistart
from softcount.engine.result import StartResult
from softcount.engine.run import Budget, EMRun
from softcount.engine.search_context import (
    SEARCH_STAGES,
    SearchContext,
    get_sort_key,
)

_PROBE_ITERATIONS = 60
# With many components, a neighbour can take dozens of iterations to pass the incumbent.
_FUSED_NEIGHBOUR_BUDGET = Budget(80, 1e-5)
# Overfitting gains about 0.5 for each parameter, so a larger deficit on a subsample is real.
_MAX_DEFICIT_PER_PARAMETER = 1.0


def begin_search(context: SearchContext, init: Params | None) -> None:
    """Begin the first stage, from `init` if it is not None."""
    if context.start_count > 1:
        multistart.begin_more_starts(context)
        return
    if not init:
        evaluator = context.search_loop.evaluator
        (start,) = context.strategy.initializer.make_starts(evaluator, range(1), context.rng)
        init = context.smooth_if_subsampled(start)
    state = context.state
    state.starts = state.top_runs = context.full_loop.start_runs([init])
    state.begin_stage("finish", state.starts)


def get_stage_budget(context: SearchContext) -> Budget:
    """Return the limits of the current stage."""
    settings, state = context.settings, context.state
    if state.stage == "probe":
        return Budget(_PROBE_ITERATIONS, settings.tol)
    if state.stage not in SEARCH_STAGES:
        max_iter = 1 if state.stage == "comparison" else settings.max_iter
        return Budget(min(max_iter, settings.max_iter), settings.tol)
    budget, loop = multistart.ROUND_BUDGETS[state.stage], context.search_loop
    if state.stage == "halving" and state.incumbent and loop.can_fuse_iterations(state.trials):
        # A neighbour matters only if it passes the incumbent.
        budget = _FUSED_NEIGHBOUR_BUDGET._replace(min_objective=state.target)
    tol, is_cheap = max(budget.tol, settings.tol), loop.evaluator.has_cheap_passes
    if context.is_subsampled:
        tol = max(tol, context.noise_tol)
    elif is_cheap and state.stage in (("final",) if state.incumbent else ("halving", "final")):
        tol = settings.tol  # A few more iterations take less time than another stage.
    max_iter = min(budget.max_iter, settings.max_iter)
    return Budget(max_iter, tol, 2 if is_cheap else 1, state.target, budget.min_objective)


def fuse_iterations(context: SearchContext, budget: Budget) -> list[EMRun]:
    """Begin the current stage with fused iterations, and return the runs that moved.

    A fit from the user's starting values has none, so that `on_step` sees each iteration.
    """
    state, loop = context.state, context.current_loop
    if state.has_fused or context.has_user_start:
        return []
    moved = loop.fuse_iterations(dict.fromkeys(state.active, budget))
    review_fused_runs(context, budget, bool(moved))
    return moved


def review_fused_runs(context: SearchContext, budget: Budget, has_moved: bool) -> None:
    """After the fused iterations of a stage, drop or stop the runs that are not worth more."""
    state, loop = context.state, context.current_loop
    state.has_fused = True
    state.active = [
        run for run in state.active if run.is_pending or run.objective >= budget.min_objective
    ]
    if has_moved and state.stage in SEARCH_STAGES:
        # Most runs that remain are collapsing, and their passes are slow. A component that is
        # narrow for a good reason gives its run a higher objective than the others have.
        loop.diagnose_runs(state.active)
        stopped = [run for run in state.active if not run.is_pending]
        best_key = max(map(get_sort_key, stopped + state.incumbent), default=None)
        for run in state.active:
            if run.is_pending and best_key and get_sort_key(run) < best_key:
                run.stop_iterating("max_iter")


def begin_next_stage(context: SearchContext) -> None:
    """Examine the runs of the stage that has just ended, and begin the stage that follows."""
    state = context.state
    context.current_loop.diagnose_runs(state.active)
    match state.stage:
        case "screening":
            multistart.begin_short_round(context)
        case "short" if state.incumbent:
            multistart.begin_halving_round(context, state.trials)
        case "short":
            state.starts += state.trials
            if not multistart.begin_more_starts(context):
                multistart.begin_halving_round(context, state.starts)
        case "halving" | "final" if state.incumbent:
            if not local_search.review_neighbours(context):
                _continue_local_search(context)
        case "halving":
            multistart.queue_top_runs(context)
            multistart.begin_final_round(context)
        case "final":
            if not multistart.begin_final_round(context):
                state.incumbent = [max(state.top_runs, key=get_sort_key)]
                _continue_local_search(context)
        case "comparison":
            _begin_finish(context, [max(state.active, key=get_sort_key)])
        case "finish":
            _review_finished_run(context)
        case "probe":
            local_search.review_probe(context)


def find_best_run(context: SearchContext) -> EMRun | None:
    """Return the best run so far, at any point of the search. It may be on the subsample."""
    state = context.state
    if state.stage in ("comparison", "finish"):
        runs = [*state.finished, *state.active]
    else:
        runs = state.incumbent or [*state.starts, *state.active]
    context.current_loop.diagnose_runs(runs)
    return max(runs, key=get_sort_key, default=None)


def summarize_starts(context: SearchContext) -> list[StartResult]:
    """Return the final state of the run from each start."""
    state = context.state
    context.current_loop.diagnose_runs(state.starts)
    return [
        StartResult(
            objective=run.objective,
            n_iter=run.n_iter,
            stop_reason=run.stop_reason if run in state.top_runs else "outranked",
            degenerate=bool(run.degeneracy_count),
        )
        for run in state.starts
    ]


def _continue_local_search(context: SearchContext) -> None:
    if local_search.begin_more_neighbours(context):
        return
    state = context.state
    runs = context.rank_distinct_runs([*state.incumbent, *state.top_runs])
    if context.is_subsampled:
        min_objective = runs[0].objective - _MAX_DEFICIT_PER_PARAMETER * context.entry_count
        runs = [run for run in runs if run.objective >= min_objective]
        starts = [context.smooth_if_subsampled(run.iterate.params) for run in runs]
        runs = context.full_loop.start_runs(starts)
        if len(runs) > 1:
            state.begin_stage("comparison", runs)
            return
    _begin_finish(context, runs)


def _begin_finish(context: SearchContext, ranked_runs: list[EMRun]) -> None:
    """Finish the first of `ranked_runs`, and queue the others."""
    state = context.state
    state.degeneracy_count = len(ranked_runs[0].degeneracies or ())
    state.waiting = ranked_runs[1:]
    state.begin_stage("finish", ranked_runs[:1])


def _review_finished_run(context: SearchContext) -> None:
    """Finish the next run if this one acquired a new degeneracy, and otherwise probe the best."""
    state, (run,) = context.state, context.state.active
    state.finished.append(run)
    if state.waiting and run.degeneracy_count > state.degeneracy_count:
        _begin_finish(context, state.waiting)
        return
    state.incumbent = [max(state.finished, key=get_sort_key)]
    local_search.propose_probes(context)
    local_search.begin_next_probe(context)
