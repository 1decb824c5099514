"""Successive halving: many short runs, fewer long ones, and a few nearly finished.

The functions select the runs of the next stage from the results of the last one.
"""

import math

from softcount.core.types import Params
from softcount.engine.run import Budget, EMRun
from softcount.engine.search_context import SearchContext, get_sort_key

ROUND_BUDGETS = {
    "screening": Budget(3, 1e-4),
    "short": Budget(12, 1e-4),
    "halving": Budget(40, 1e-6),
    "final": Budget(150, 1e-8),
}

_SURVIVAL_FRACTION = 0.3
_TOP_RUN_COUNT = 3
# The size of the first group of starts, and the number of starts that must reach the best optimum.
_START_COUNT_RANGE, _CHEAP_START_COUNT = (5, 16), 32
_HIT_COUNT_RANGE = (3, 10)
# A run is pruned if it trails the best by more than a multiple of its recent gain. Small data have
# more spurious optima and cheaper passes, so they are pruned less aggressively.
_PRUNING_RATIO, _SMALL_DATA_PRUNING_RATIO = 10, 100
_MIN_LARGE_DATA_SIZE = 2000
# Without a subsample, a run is not pruned for a smaller deficit per observation.
_MIN_PRUNING_DEFICIT = 2e-3


def begin_trials(context: SearchContext, starts: list[Params]) -> None:
    """Begin the first round of a group of starts or neighbours."""
    state = context.state
    state.trials = context.search_loop.start_runs(starts)
    can_fuse = context.search_loop.can_fuse_iterations(state.trials)
    if context.is_subsampled or (_has_large_data(context) and not can_fuse):
        state.begin_stage("screening", state.trials)
    elif state.incumbent and (can_fuse or context.search_loop.evaluator.has_cheap_passes):
        # After a short round, neighbours that return to the incumbent outrank those that pass it.
        state.begin_stage("halving", state.trials, state.incumbent[0])
    else:
        state.begin_stage("short", state.trials)


def begin_more_starts(context: SearchContext) -> bool:
    """Begin the next group of starts, and return False if no more are needed."""
    indices = range(len(context.state.starts), _get_required_start_count(context))
    if not indices:
        return False
    evaluator = context.search_loop.evaluator
    starts = context.strategy.initializer.make_starts(evaluator, indices, context.rng)
    if starts:
        begin_trials(context, starts)
    return bool(starts)


def begin_short_round(context: SearchContext) -> None:
    """Continue the trials that screening has not excluded."""
    state = context.state
    runs = _prune_runs(context, state.trials, state.incumbent or state.starts)
    best = max([*state.incumbent, *state.starts, *runs], key=get_sort_key)
    state.begin_stage("short", runs, best if context.is_subsampled else None)


def begin_halving_round(context: SearchContext, runs: list[EMRun]) -> None:
    """Continue the best fraction of `runs`."""
    survivor_count = max(_TOP_RUN_COUNT, round(_SURVIVAL_FRACTION * len(runs)))
    survivors = context.rank_distinct_runs(runs)[:survivor_count]
    state = context.state
    reference_run = (state.incumbent or survivors)[0]
    state.begin_stage("halving", _prune_runs(context, survivors, state.incumbent), reference_run)


def queue_top_runs(context: SearchContext) -> None:
    """Queue the best survivors of the halving round for the final round."""
    context.state.waiting = context.rank_distinct_runs(context.state.active)[: 3 * _TOP_RUN_COUNT]


def begin_final_round(context: SearchContext) -> bool:
    """Continue queued runs until enough top runs are not degenerate; return False when done."""
    state = context.state
    count = _TOP_RUN_COUNT - sum(not run.degeneracy_count for run in state.top_runs)
    runs = _prune_runs(context, state.waiting, state.top_runs)[:count]
    state.waiting = [run for run in state.waiting if run not in runs]
    if runs:
        state.top_runs += runs
        state.begin_stage("final", runs, max(state.top_runs, key=get_sort_key))
    return bool(runs)


def have_starts_agreed(context: SearchContext) -> bool:
    """Return whether so many starts reached the best optimum that a better one is unlikely."""
    runs, required_count = context.state.starts, _get_required_hit_count(context)
    if context.search_loop.evaluator.has_cheap_passes:  # Small data have more rare optima.
        required_count = max(required_count, len(runs) // 2 + 1)
    return len(runs) < context.start_count or count_hits(runs) >= required_count


def _get_required_hit_count(context: SearchContext) -> int:
    return _clip_count(context.start_count // 6, _HIT_COUNT_RANGE)


def count_hits(runs: list[EMRun], best: EMRun | None = None) -> int:
    """Count the runs that are at the optimum of `best`, by default the best of them."""
    best = best or max(runs, key=get_sort_key)
    objective = best.objective
    margin = ROUND_BUDGETS["short"].tol * best.evaluator.n_observations
    return sum(abs(objective - run.objective) <= margin for run in runs)


def _get_required_start_count(context: SearchContext) -> int:
    """With `n_init="auto"`, estimate how many starts make the best optimum frequent enough."""
    runs, max_count = context.state.starts, context.start_count
    if context.settings.n_init != "auto":
        return max_count
    # With cheap passes, the fixed cost of a group exceeds that of many starts.
    is_cheap = context.search_loop.evaluator.has_cheap_passes
    if not runs:
        count = _CHEAP_START_COUNT if is_cheap else _clip_count(max_count // 4, _START_COUNT_RANGE)
        return min(max_count, count)
    hit_count = count_hits(runs)
    required_hit_count = _get_required_hit_count(context)
    if hit_count >= required_hit_count:
        return len(runs)
    surplus = 1.6 if is_cheap else 1.2  # It makes a further group unlikely.
    return min(max_count, math.ceil(surplus * len(runs) * required_hit_count / hit_count))


def _clip_count(count: int, bounds: tuple[int, int]) -> int:
    return min(max(count, bounds[0]), bounds[1])


def _has_large_data(context: SearchContext) -> bool:
    evaluator = context.search_loop.evaluator
    is_large = evaluator.n_observations >= _MIN_LARGE_DATA_SIZE and not evaluator.has_cheap_passes
    return context.is_subsampled or is_large


def _prune_runs(
    context: SearchContext, runs: list[EMRun], reference_runs: list[EMRun]
) -> list[EMRun]:
    """Drop the runs that gain too slowly to reach the best of `runs` and `reference_runs`."""
    if not runs:
        return runs
    best = max([*reference_runs, *runs], key=get_sort_key)
    ratio = _PRUNING_RATIO if _has_large_data(context) else _SMALL_DATA_PRUNING_RATIO
    min_deficit = (
        0 if context.is_subsampled else _MIN_PRUNING_DEFICIT * best.evaluator.n_observations
    )

    def can_reach_best(run: EMRun) -> bool:
        history = run.objective_history
        recent_gain = abs(history[-1] - history[max(-3, -len(history))])
        return (
            best.degeneracy_count > run.degeneracy_count
            or best.objective - run.objective <= max(ratio * recent_gain, min_deficit)
        )

    return list(filter(can_reach_best, runs))
