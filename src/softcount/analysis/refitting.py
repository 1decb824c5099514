"""Warm-start refits of a model to new data, with the components aligned to the original fit."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import scipy

from softcount.core.errors import DataError
from softcount.core.types import Array, Params
from softcount.data.encoded import EncodedData
from softcount.engine.loop import EMLoop
from softcount.engine.run import Budget, EMRun
from softcount.engine.settings import MAX_ITER
from softcount.models.components.degeneracies import COLLAPSED, DUPLICATE
from softcount.models.components.initialization import ComponentInitializer
from softcount.models.components.model import AnyComponentModel
from softcount.models.specs import FitProblem

RefitStatus: TypeAlias = Literal["converged", "degenerate", "failed"]

# In total log-likelihood, which changes by 0.5 over one standard error.
_TOTAL_TOLERANCE = 1e-5
_SEARCH_TOLERANCE = 1e-3
_SCREENING_ITERATIONS = 5
_SEARCH_ITERATIONS = 200
_UNIFORM_WEIGHT = 0.01
_MAX_BATCH_CELLS = 1 << 20
_MAX_BATCH_SIZE = 256
# A component that moves less than this fraction of the way to any other has kept its identity.
_MAX_RELATIVE_SHIFT = 0.4


class Refit(NamedTuple):
    """The fit to one data set. After an error, `params` is empty and `log_likelihood` is NaN."""

    params: Params
    log_likelihood: float
    status: RefitStatus


def maximize_log_likelihoods(
    problem: FitProblem[AnyComponentModel],
    datasets: Sequence[EncodedData],
    starts: Sequence[Params],
) -> Array:
    """Return the maximized log-likelihood of each data set; NaN if its fit fails or collapses.

    Every data set takes a few iterations from each of `starts`, and then finishes the best run.
    """
    evaluator = problem.model.make_evaluator(problem.data).bind_replicates(datasets)
    loop = EMLoop(evaluator, "accelerated", problem.strategy)
    tol = _SEARCH_TOLERANCE / evaluator.n_observations
    try:
        best = [starts[0]] * len(datasets)
        if len(starts) > 1:
            trials = [loop.start_runs([start] * len(datasets)) for start in starts]
            runs = list(chain.from_iterable(trials))
            loop.finish_runs(runs, Budget(_SCREENING_ITERATIONS, tol, 1))
            loop.diagnose_runs(runs)
            best = [max(row, key=_rank_run).iterate.params for row in zip(*trials, strict=True)]
        runs = loop.start_runs(best)
        loop.finish_runs(runs, Budget(_SEARCH_ITERATIONS, tol, 2))
        loop.diagnose_runs(runs)
        return np.array(
            [run.iterate.log_likelihood if _rank_run(run)[0] else np.nan for run in runs]
        )
    except (DataError, np.linalg.LinAlgError):
        if len(datasets) == 1:
            return np.full(1, np.nan)
    middle = len(datasets) // 2  # Bisect, to isolate the data sets that fail.
    halves = datasets[:middle], datasets[middle:]
    return np.concatenate([maximize_log_likelihoods(problem, half, starts) for half in halves])


def _rank_run(run: EMRun) -> tuple[bool, float]:
    """A duplicate or empty component has a valid likelihood, but a collapsed one does not."""
    is_valid = all(item.kind != COLLAPSED for item in run.degeneracies or ())
    return is_valid, run.iterate.objective


class Refitter:
    """Fits the model of `problem` to many data sets, in batches of runs.

    Parameters
    ----------
    problem : FitProblem
    params : dict of str to ndarray
        The original fit. Each refit starts from a smoothed copy, because EM never leaves a 0.
    """

    def __init__(self, problem: FitProblem[AnyComponentModel], params: Params) -> None:
        self._problem = problem
        self._model = model = problem.model
        self._evaluator = model.make_evaluator(problem.data)
        initializer = problem.strategy.initializer if problem.strategy else None
        assert isinstance(initializer, ComponentInitializer)
        pooled = initializer.estimate_pooled_params(self._evaluator)
        start = {
            name: params[name] + _UNIFORM_WEIGHT / model.n_components
            for name in model.latent.domains
        }
        self._start = model.space.project(start | model.emission.smooth_params(params, pooled))
        self._coordinates = model.compute_emission_coordinates(params)
        distances = scipy.spatial.distance.cdist(self._coordinates, self._coordinates)
        np.fill_diagonal(distances, np.inf)
        self._max_shifts = _MAX_RELATIVE_SHIFT * distances.min(axis=1)

    def fit_replicates(
        self, replicates: Iterable[EncodedData], starts: Iterable[Params] | None = None
    ) -> Iterator[Refit]:
        """Yield the fit to each replicate, using the threads of the enclosing `use_threads`.

        Parameters
        ----------
        replicates : iterable of EncodedData
            Consumed one batch at a time. They may have missing cells only if the data do.
        starts : iterable of dict of str to ndarray, optional
            One for each replicate. By default, each starts from the original fit, and its
            components are aligned with the original ones.

        Yields
        ------
        Refit
        """
        pairs = zip(replicates, repeat(self._start) if starts is None else starts, strict=False)
        data = self._problem.data
        cell_count = len(data) * sum(rows.shape[1] for rows in data.encoded_groups)
        batch_size = min(1 + _MAX_BATCH_CELLS // cell_count, _MAX_BATCH_SIZE)
        while batch := list(islice(pairs, batch_size)):
            for (replicate, _), refit in zip(batch, self._fit_batch(batch), strict=True):
                if starts is None and refit.status == "converged":
                    params = self._align_components(refit.params, replicate)
                    yield refit._replace(params=self._align_values(params))
                else:
                    yield refit

    def _fit_batch(self, batch: Sequence[tuple[EncodedData, Params]]) -> list[Refit]:
        replicates, starts = zip(*batch, strict=True)
        evaluator = self._evaluator.bind_replicates(replicates)
        loop = EMLoop(evaluator, "accelerated", self._problem.strategy)
        tol = _TOTAL_TOLERANCE / evaluator.n_observations
        try:
            runs = loop.start_runs(starts)
            loop.finish_runs(runs, Budget(MAX_ITER, tol, 2 if evaluator.has_cheap_passes else 1))
            loop.diagnose_runs(runs)
            return [self._finish_run(run, tol) for run in runs]
        except (DataError, np.linalg.LinAlgError):
            if len(batch) == 1:
                return [Refit({}, np.nan, "failed")]
        middle = len(batch) // 2  # Bisect, to isolate the replicates that fail.
        return self._fit_batch(batch[:middle]) + self._fit_batch(batch[middle:])

    def _finish_run(self, run: EMRun, tol: float) -> Refit:
        params, log_likelihood = run.iterate.params, run.iterate.log_likelihood
        is_degenerate, stop_reason = bool(run.degeneracies), run.stop_reason
        if any(item.kind == DUPLICATE for item in run.degeneracies or ()):
            # A complete fit escapes from this saddle point, if it is one.
            result = self._problem.run_em(run.evaluator, params, tol=tol, n_jobs=1, progress=False)
            params, log_likelihood = result.params, result.log_likelihood
            is_degenerate, stop_reason = result.degenerate, result.stop_reason
        if is_degenerate:
            return Refit(params, log_likelihood, "degenerate")
        return Refit(
            params, log_likelihood, "converged" if stop_reason == "converged" else "failed"
        )

    def _align_values(self, params: Params) -> Params:
        """Choose among equivalent values, such as angles or signs, unless a fixed entry moves."""
        space, aligned = self._model.space, dict(params)
        for name, domain in space.domains.items():
            value = domain.align_value(params[name], self._start[name])
            if not np.any((value != params[name]) & space.fixed_masks.get(name, False)):
                aligned[name] = value
        return aligned

    def _align_components(self, params: Params, data: EncodedData) -> Params:
        """Match components to the originals by posterior overlap, unless a fixed entry moves."""
        shifts = self._model.compute_emission_coordinates(params) - self._coordinates
        has_moved = (np.linalg.norm(shifts, axis=1) >= self._max_shifts).any()
        if not has_moved or "component_weights" in params:  # An order could mix up their states.
            return params
        space, evaluator = self._model.space, self._model.make_evaluator(data)
        original = evaluator.compute_posteriors(self._start).T * data.row_weights
        overlaps = original @ evaluator.compute_posteriors(params)
        _, order = scipy.optimize.linear_sum_assignment(overlaps, maximize=True)
        aligned = space.reorder_components(params, order)
        changes_fixed_entry = any(
            (aligned[name] != params[name])[mask].any() for name, mask in space.fixed_masks.items()
        )
        return params if changes_fixed_entry else aligned
