"""The fit of one image, or of a stack whose slices are reconstructed independently."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from softcount.core.progress import ProgressBar
from softcount.core.types import Params, Seed
from softcount.core.validation import make_rng
from softcount.data.schema import Schema
from softcount.engine.em import OnStep
from softcount.engine.result import Interrupted, Result, StartResult
from softcount.models.specs import FitProblem
from softcount.models.tomography.data import ProjectionData
from softcount.models.tomography.model import TomographyModel
from softcount.models.tomography.prior import TotalVariationPrior
from softcount.models.tomography.strategy import make_strategy
from softcount.models.tomography.strength_selection import select_prior_strength

# A stack reports the first of these that any slice has.
_STOP_REASONS = "interrupted", "objective_fell", "max_iter", "early_stop", "converged"


def make_problem(
    model: TomographyModel,
    data: ProjectionData,
    n_subsets: int,
    stops_early: bool,
    prior_strength: float | Literal["auto"] | None,
    seed: Seed,
) -> FitProblem[TomographyModel]:
    """Return the problem for `data`. A `prior_strength` of None means that there is no prior."""
    if slices := data.split_slices():
        problems = [
            make_problem(model.select_slice(i), part, n_subsets, stops_early, prior_strength, seed)
            for i, part in enumerate(slices)
        ]
        if prior_strength is not None:
            model.prior_strength = np.array([problem.model.prior_strength for problem in problems])
        return _StackProblem(Schema(), model, data, slice_problems=problems)
    init = None  # `model.start` adds the validation image to any `init`.
    if prior_strength == "auto":
        prior_strength, image = select_prior_strength(model, data, make_rng(seed))
        init = {"image": image}
    if prior_strength is not None:
        model = model.with_prior(TotalVariationPrior.from_data(data, float(prior_strength)))
    elif stops_early:
        data = data.hold_out_counts(make_rng(seed))
    return FitProblem(Schema(), model, data, (), make_strategy(n_subsets, data, stops_early), init)


@dataclass(frozen=True, eq=False)
class _StackProblem(FitProblem[TomographyModel]):
    """One run for each slice, because the best stopping iteration depends on its counts."""

    slice_problems: Sequence[FitProblem[TomographyModel]] = field(default=(), kw_only=True)

    def run_em(self, data: Any = None, init: Params | None = None, **options: Any) -> Result:
        """Fit the slices in order. Slice i appends ".i" to the path of the checkpoint."""
        on_step, checkpoint = options.pop("on_step", None), options.pop("checkpoint", None)
        results = [_evaluate_start(problem) for problem in self.slice_problems]
        try:
            with closing(ProgressBar(options.pop("progress", "auto"))) as progress_bar:
                for index, problem in enumerate(self.slice_problems):
                    progress_bar.show_progress("slices", index, len(results))
                    results[index] = problem.run_em(
                        on_step=on_step and partial(_report_step, on_step, results, index),
                        checkpoint=checkpoint and f"{checkpoint}.{index}",
                        progress=False,
                        **options,
                    )
        except Interrupted as interruption:
            results[index] = interruption.result
            raise Interrupted(_merge_results(results)) from None
        return _merge_results(results)


def _evaluate_start(problem: FitProblem[TomographyModel]) -> Result:
    """Return the result of a slice whose run has not begun."""
    start = problem.model.start(problem.data, make_rng(0))
    params = {"image": (problem.init if isinstance(problem.init, dict) else start)["image"]}
    data = replace(problem.data, held_out_counts=None)
    log_likelihood = problem.model.e_step(params, data)[1]
    objective = np.array([log_likelihood + problem.model.log_prior(params)])
    return Result(params, log_likelihood, "interrupted", objective, 0, False, [], [])


def _report_step(
    on_step: OnStep, results: list[Result], index: int, params: Params, objective: float
) -> None:
    images = np.stack([result.params["image"] for result in results])
    images[index] = params["image"]
    others = results[:index] + results[index + 1 :]
    on_step({"image": images}, objective + sum(result.objective[-1] for result in others))


def _merge_results(results: list[Result]) -> Result:
    """Combine the slices as if they had iterated together, each until it stopped."""
    n_iter = max(result.n_iter for result in results)
    objective = np.sum([np.pad(r.objective, (0, n_iter - r.n_iter), "edge") for r in results], 0)
    stop_reason = min((result.stop_reason for result in results), key=_STOP_REASONS.index)
    return Result(
        params={"image": np.stack([result.params["image"] for result in results])},
        log_likelihood=sum(result.log_likelihood for result in results),
        stop_reason=stop_reason,
        objective=objective,
        n_e_steps=max(result.n_e_steps for result in results),
        degenerate=False,
        starts=[StartResult(float(objective[-1]), n_iter, stop_reason, False)],
        notes=list(dict.fromkeys(note for result in results for note in result.notes)),
    )
