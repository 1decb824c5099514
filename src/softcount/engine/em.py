"""`em`: fit any model by expectation-maximization."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from softcount.core.errors import Message, Option, issue_warning
from softcount.core.types import PathLike
from softcount.core.validation import make_rng
from softcount.engine.checkpoint import Checkpoint
from softcount.engine.evaluator import make_evaluator
from softcount.engine.model import adapt_model
from softcount.engine.monitor import OnStep, SearchMonitor
from softcount.engine.result import Interrupted, Result, StopReason
from softcount.engine.run import EMRun
from softcount.engine.search import begin_search, find_best_run, summarize_starts
from softcount.engine.search_context import SearchContext
from softcount.engine.settings import Settings, validate_settings
from softcount.engine.strategy import FitStrategy
from softcount.runtime.threads import use_threads

__all__ = ["OnStep", "em"]


def em(
    model: object,
    data: object,
    *,
    init: Mapping[str, Any] | None = None,
    strategy: FitStrategy | None = None,
    on_step: OnStep | None = None,
    checkpoint: PathLike | None = None,
    **settings: Any,
) -> Result:
    """Fit a model by expectation-maximization.

    Parameters
    ----------
    model : object
        An object with `start`, `e_step` and `m_step`, and any other method of `softcount.Model`.
    data : object
        The data that the methods of `model` take, or an `Evaluator` of `model`.
    init : dict of str to array-like, optional
        The starting value of every parameter. The fit then has one start.
    strategy : FitStrategy, optional
        Model-specific initialization, subsampling, diagnostics and step rules.
    on_step : callable, optional
        Called with the parameters and the objective after each iteration. While several starts
        iterate together, it receives those of the start with the highest objective. On small
        data, a mixture or an HMM without starting values reports only each round of its search.
    checkpoint : str or path-like, optional
        A file in which to save the progress of the fit. If it exists, the fit resumes from it and
        returns the same result as an uninterrupted fit.
    algorithm : {"accelerated", "plain", "online"}, default "accelerated"
        "plain" is textbook EM, without extrapolation, local search or saddle point escape.
        "online" updates the parameters after each minibatch, while that converges faster.
    n_init : int or "auto", default "auto"
        The number of starts. Each runs for a few iterations, and only the best are finished.
    max_iter : int, default 2000
    tol : float, default 1e-10
        The gain per observation below which the fit has converged. With 0, the fit makes exactly
        `max_iter` iterations.
    random_state : int, Generator or None, default 0
    n_jobs : int, default -1
        The number of threads; -1 is every core. It does not affect the result.
    progress : bool or "auto", default "auto"
        "auto" shows a progress bar on a terminal or in a notebook after one second.

    Returns
    -------
    Result

    Raises
    ------
    ValueError
        If a setting is invalid.
    DataError
        If the starting values have no finite log-likelihood, or `checkpoint` is from a fit with
        other data or settings.
    Interrupted
        On Ctrl-C. It is a `KeyboardInterrupt` that carries the best fit so far.
    """
    options = validate_settings(Settings(**settings))
    rng = make_rng(options.random_state)
    with use_threads(options.n_jobs):
        evaluator = make_evaluator(adapt_model(model), data)
        file = None if checkpoint is None else Checkpoint(checkpoint, options, rng)
        context = SearchContext(
            evaluator, strategy or FitStrategy(), options, rng, has_init=init is not None
        )
        try:
            begin_search(context, None if init is None else dict(init))
            SearchMonitor(context, on_step, file).run_stages()
            (best,) = context.state.incumbent
            result = _build_result(context, best, best.stop_reason)
        except KeyboardInterrupt:
            if (run := find_best_run(context)) is None:
                raise
            if run.evaluator is not evaluator:
                params = context.smooth_if_subsampled(run.iterate.params)
                (run,) = context.full_loop.start_runs([params])
                context.full_loop.diagnose_runs([run])
            raise Interrupted(_build_result(context, run, "interrupted")) from None
    for note in result.notes:
        issue_warning(note)
    return result


def _build_result(context: SearchContext, run: EMRun, stop_reason: StopReason) -> Result:
    params, notes = context.strategy.diagnostics.finalize_params(
        run.iterate, run.degeneracies or [], run.evaluator.local_evaluator
    )
    if warning := _format_stop_warning(stop_reason, run.n_iter, context.settings.tol):
        notes = [*notes, warning]
    return Result(
        params={name: np.array(value) for name, value in params.items()},
        log_likelihood=run.iterate.log_likelihood,
        stop_reason=stop_reason,
        objective=np.array(run.objective_history),
        n_e_steps=context.pass_counter.count,
        degenerate=bool(run.degeneracies),
        starts=summarize_starts(context),
        notes=notes,
    )


def _format_stop_warning(stop_reason: StopReason, n_iter: int, tol: float) -> str | None:
    """Return the warning for a fit that ended before it converged, or None."""
    match stop_reason:
        case "max_iter" if tol > 0:  # With tol=0, the user requested exactly max_iter iterations.
            return Message(
                "stopped after ",
                Option("max_iter", n_iter),
                " iterations without converging; raise ",
                Option("max_iter"),
            )
        case "saddle":
            return Message(
                "stopped at a saddle point, not a maximum; change the starting values, or use ",
                Option("algorithm", "accelerated"),
                ", which escapes saddle points",
            )
        case "objective_fell":
            return (
                f"stopped after {n_iter} iterations because the next step lowered the objective "
                "or made it infinite; the cause is rounding in a nearly singular model, such as "
                "one with redundant columns, or an error in the E-step or the M-step"
            )
        case "interrupted":
            return "interrupted: this is the best fit so far, and it is unfinished"
    return None
