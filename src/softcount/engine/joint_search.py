"""Searches on several data sets, such as folds, whose runs advance in one batch."""

from collections.abc import Sequence

from softcount.engine.loop import EMLoop
from softcount.engine.monitor import OnStep, SearchMonitor
from softcount.engine.run import EMRun
from softcount.engine.search import begin_search, get_stage_budget, review_fused_runs
from softcount.engine.search_context import SearchContext


def run_joint_search(
    loop: EMLoop, contexts: Sequence[SearchContext], on_step: OnStep | None = None
) -> list[EMRun]:
    """Run each search to its end, and return its best run.

    The searches share their fused iterations, even if they are at different stages. Each makes its
    own starts, and ranks only its own runs.

    Parameters
    ----------
    loop : EMLoop
        Its evaluator has the data of `contexts[i]` as replicate i, and a model with the same
        parameters and statistics.
    contexts : sequence of SearchContext
    on_step : callable, optional
        As for `softcount.em`.

    Returns
    -------
    list of EMRun
    """
    monitors = {context: SearchMonitor(context, on_step, None) for context in contexts}
    for context in contexts:
        begin_search(context, None)
    while unfinished := [context for context in contexts if context.state.stage != "done"]:
        budgets = {
            context: get_stage_budget(context)
            for context in unfinished
            if context.current_loop is context.full_loop  # `loop` does not have the subsamples.
        }
        for context in budgets:
            for run in context.state.active:
                run.replicate_index = contexts.index(context)
        runs = {run: budget for item, budget in budgets.items() for run in item.state.active}
        if loop.can_fuse_iterations(runs):
            moved = loop.fuse_iterations(runs)
            loop.diagnose_runs(moved)
            for context, budget in budgets.items():
                context_runs = [run for run in moved if contexts[run.replicate_index] is context]
                review_fused_runs(context, budget, bool(context_runs))
                monitors[context].report_fused_runs(context_runs)
        for context in unfinished:
            monitors[context].run_stage()
    return [context.state.incumbent[0] for context in contexts]
