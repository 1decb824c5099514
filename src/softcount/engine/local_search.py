"""Leaving a converged solution: local search over neighbouring optima, and saddle point escape."""

from softcount.engine.multistart import begin_trials, count_hits, have_starts_agreed
from softcount.engine.search_context import SearchContext, get_sort_key

_MIN_GROUP_SIZE, _MIN_CHEAP_GROUP_SIZE = 8, 24
_MAX_NEIGHBOURS_PER_START = 8
_MAX_RARE_HIT_COUNT = 2
_RUNNER_UP_COUNT, _RUNNER_UP_MARGIN = 2, 0.5
_MIN_LARGE_GAIN = 10.0


def begin_more_neighbours(context: SearchContext) -> bool:
    """Begin trials of the next neighbours of the incumbent, such as split-merge moves.

    Returns
    -------
    bool
        False once the neighbours are exhausted, or too many of them have failed.
    """
    state, evaluator = context.state, context.search_loop.evaluator
    max_failure_count, group_size = _get_neighbour_limits(context)
    origins = state.incumbent
    if evaluator.has_cheap_passes and count_hits(state.starts, origins[0]) <= _MAX_RARE_HIT_COUNT:
        # If the best optimum is rare, so may be a better one. The runners-up can be closer to it.
        max_failure_count *= 2
        if state.neighbour_index:
            distinct = context.rank_distinct_runs(state.starts, _RUNNER_UP_MARGIN)
            origins = distinct[1 : 1 + _RUNNER_UP_COUNT] or origins
    if (
        context.settings.algorithm == "plain"
        or state.failure_count >= max_failure_count
        or state.neighbour_count >= _MAX_NEIGHBOURS_PER_START * len(state.starts)
    ):
        return False
    indices = range(state.neighbour_index, state.neighbour_index - (-group_size // len(origins)))
    propose = context.strategy.initializer.propose_neighbours
    neighbours = [
        params
        for origin in origins
        for params in propose(origin.iterate.params, evaluator, indices, context.rng)
    ]
    if neighbours:
        state.neighbour_index += len(neighbours)
        state.neighbour_count += len(neighbours)
        begin_trials(context, neighbours)
    return bool(neighbours)


def _get_neighbour_limits(context: SearchContext) -> tuple[int, int]:
    """Return the number of neighbours that may fail, and the size of the next group."""
    state, loop = context.state, context.search_loop
    count = context.strategy.initializer.neighbours_per_start * len(state.starts)
    is_cheap, can_fuse = loop.evaluator.has_cheap_passes, loop.can_fuse_iterations(state.starts)
    if have_starts_agreed(context):
        return 1, _MIN_CHEAP_GROUP_SIZE if is_cheap else _MIN_GROUP_SIZE
    # Fewer groups have less overhead, but the rest of a group is wasted after a success.
    if is_cheap:
        return count, max(_MIN_GROUP_SIZE, count)
    # On a subsample, neighbours are costly if even one run is too long to fuse. Otherwise the fused
    # ones are, because they are not screened; but after one success, more are likely.
    if context.is_subsampled:
        is_costly = not loop.can_fuse_iterations(state.incumbent)
    else:
        is_costly = can_fuse and state.incumbent[0] in state.starts
    if is_costly:
        count = len(state.starts)
    remaining_count = count - state.failure_count if can_fuse and state.neighbour_index else 0
    return count, max(_MIN_GROUP_SIZE, remaining_count)


def review_neighbours(context: SearchContext) -> bool:
    """After the halving or the final round, return True if another round of the trials began.

    A neighbour is compared after both rounds, because it may become degenerate in the second.
    """
    state = context.state
    candidate = max(state.active, key=get_sort_key, default=None)
    if candidate is None or not context.is_better_optimum(candidate, state.incumbent[0]):
        state.failure_count += len(state.trials)
    elif state.stage == "halving":
        state.begin_stage("final", [candidate])
        return True
    else:
        # With too many components, small gains from fitting noise would never end.
        is_small_gain = 0 < candidate.objective - state.incumbent[0].objective < _MIN_LARGE_GAIN
        if is_small_gain and not context.search_loop.evaluator.has_cheap_passes:
            state.failure_count += len(state.trials)
        state.incumbent, state.neighbour_index = [candidate], 0
    return False


def propose_probes(context: SearchContext) -> None:
    """Queue the perturbations of the incumbent, which may be at a saddle point if it converged."""
    state, (best,) = context.state, context.state.incumbent
    state.perturbations = []
    if best.stop_reason == "converged":
        state.perturbations += context.strategy.initializer.propose_perturbations(
            best.iterate.params,
            best.degeneracies or [],
            best.evaluator.local_evaluator,
            context.rng,
        )


def begin_next_probe(context: SearchContext) -> None:
    """Begin a run from the next perturbation, or end the search if there is none."""
    state = context.state
    if not state.perturbations:
        state.begin_stage("done", [])
        return
    start = context.smooth_if_subsampled(state.perturbations.pop(0))
    state.begin_stage("probe", context.probe_loop.start_runs([start]))


def review_probe(context: SearchContext) -> None:
    """Finish a probe that found a better optimum. Plain EM reports `stop_reason="saddle"`."""
    state = context.state
    (probe,), (best,) = state.active, state.incumbent
    if not (probe.objective > best.objective and context.is_better_optimum(probe, best)):
        begin_next_probe(context)
    elif context.settings.algorithm == "plain":
        best.stop_reason = "saddle"
        state.begin_stage("done", [])
    else:
        state.incumbent, state.finished, state.waiting = [probe], [], []
        state.begin_stage("finish", [probe])
