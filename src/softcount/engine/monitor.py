"""Runs a search to its end, with a progress bar, a callback and a checkpoint."""

from collections.abc import Callable
from typing import Any, TypeAlias

from softcount.core.progress import ProgressBar
from softcount.core.types import Params
from softcount.engine.checkpoint import Checkpoint
from softcount.engine.run import EMRun
from softcount.engine.run_batch import RunBatch
from softcount.engine.search import begin_next_stage, fuse_iterations, get_stage_budget
from softcount.engine.search_context import SEARCH_STAGES, SearchContext

OnStep: TypeAlias = Callable[[Params, float], None]
"""A callback that receives the parameters and the objective after each iteration."""


class SearchMonitor:
    """Advances the stages of a search that has begun, and reports each pass.

    Parameters
    ----------
    context : SearchContext
    on_step : callable or None
        If several runs complete an iteration together, it receives the highest objective.
    checkpoint : Checkpoint or None
    """

    def __init__(
        self, context: SearchContext, on_step: OnStep | None, checkpoint: Checkpoint | None
    ) -> None:
        self._context = context
        self._on_step = on_step
        self._checkpoint = checkpoint
        self._progress_bar = ProgressBar(context.settings.progress)

    def run_stages(self) -> None:
        """Resume from the checkpoint if it has a snapshot, and run all the remaining stages."""
        context, batch_state = self._context, None
        if self._checkpoint and (snapshot := self._checkpoint.load_snapshot(context)):
            context.restore_state(snapshot["search"])
            batch_state = snapshot["batch"]
        try:
            while context.state.stage != "done":
                self.run_stage(batch_state)
                batch_state = None
        finally:
            self._progress_bar.close()
        self._write_checkpoint(None)

    def run_stage(self, batch_state: dict[str, Any] | None = None) -> None:
        """Complete the current stage, resuming from any `batch_state`, and begin the next."""
        context = self._context
        budget = get_stage_budget(context)
        if moved := fuse_iterations(context, budget):
            self.report_fused_runs(moved)
        loop = context.current_loop
        loop.advance_runs(context.state.active, budget, self._report_pass, batch_state)
        begin_next_stage(context)

    def report_fused_runs(self, runs: list[EMRun]) -> None:
        """Report the `runs` that fused iterations have moved."""
        self._report_runs(runs, lambda index: runs[index].iterate.params)

    def _report_pass(self, batch: RunBatch) -> None:
        indices = batch.moved_indices
        runs = [batch.runs[index] for index in indices]
        self._report_runs(runs, lambda index: batch.get_params(indices[index]), batch)

    def _report_runs(
        self, runs: list[EMRun], get_params: Callable[[int], Params], batch: RunBatch | None = None
    ) -> None:
        """Report the best of `runs`, which have just moved, and write a checkpoint if it is due."""
        try:
            if runs and self._context.state.stage != "probe":
                index = max(range(len(runs)), key=lambda index: runs[index].objective_history[-1])
                self._update_progress_bar(runs[index])
                if self._on_step:
                    self._on_step(get_params(index), runs[index].objective)
        except KeyboardInterrupt:
            self._write_checkpoint(batch)
            raise
        if self._checkpoint and self._checkpoint.is_due:
            self._write_checkpoint(batch)

    def _update_progress_bar(self, run: EMRun) -> None:
        context, state = self._context, self._context.state
        if state.stage not in SEARCH_STAGES:
            progress = "iterations", run.n_iter, context.settings.max_iter
        elif state.incumbent:
            progress = "split and merge", state.failure_count, len(state.starts)
        else:
            progress = "starts", len(state.starts), context.start_count
        self._progress_bar.show_progress(*progress, f"objective {run.objective:.8g}")

    def _write_checkpoint(self, batch: RunBatch | None) -> None:
        def make_snapshot() -> dict[str, Any]:
            batch_state = batch and batch.to_state()  # First, because it updates the runs.
            return {"batch": batch_state, "search": self._context.to_state()}

        if self._checkpoint:
            self._checkpoint.write_snapshot(make_snapshot)
