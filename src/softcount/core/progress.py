"""A progress bar on standard error."""

import time
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from rich.progress import Progress

_AUTO_DELAY_SECONDS = 1.0


class ProgressBar:
    """A progress bar that is created on the first update that is due.

    Parameters
    ----------
    show : bool or "auto"
        With "auto", the bar appears after one second, and only on a terminal or in a notebook.
    """

    def __init__(self, show: bool | Literal["auto"]) -> None:
        self._show = show
        self._display_time = time.monotonic() + (_AUTO_DELAY_SECONDS if show == "auto" else 0.0)
        self._bar: Progress | None = None

    def show_progress(self, stage: str, completed: int, total: int, detail: str = "") -> None:
        """Show that `completed` of the `total` steps of `stage` are done, followed by `detail`."""
        if not self._show or time.monotonic() < self._display_time:
            return
        self._bar = self._bar or self._start_display()
        if self._bar is not None:
            task = self._bar.task_ids[0]
            self._bar.update(
                task, description=stage, completed=completed, total=total, detail=detail
            )

    def _start_display(self) -> "Progress | None":
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        is_interactive = console.is_terminal or console.is_jupyter
        if self._show == "auto" and not is_interactive:
            self._show = False
            return None
        bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[detail]}"),
            progress.TimeElapsedColumn(),
            console=console,
            transient=is_interactive,
            redirect_stdout=False,
        )
        bar.add_task("", detail="")
        bar.start()
        return bar

    def close(self) -> None:
        """Stop the display, if it was started."""
        if self._bar is not None:
            self._bar.stop()
