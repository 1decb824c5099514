"""The order in which the candidates of a selection are screened and fitted."""

import copy
import threading
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import clone

from softcount.analysis.candidate_fit import (
    CandidateFit,
    CandidateFitter,
    CandidateInterrupted,
    LazyModels,
)
from softcount.analysis.candidates import Candidate, CandidateSet
from softcount.analysis.structure_screening import StructureScreening
from softcount.core.errors import InputError, issue_warning
from softcount.core.progress import ProgressBar
from softcount.core.types import Params
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.estimator import AnyEstimator, OnStep
from softcount.runtime.processes import WorkEstimate, map_in_processes
from softcount.runtime.threads import get_thread_count, parallel_map, use_threads

Criterion: TypeAlias = Literal["bic", "aic", "icl", "heldout"]

# Smaller fits hold the GIL nearly all the time, and a larger one occupies all threads by itself.
_MIN_THREADED_ROW_COUNT, _MAX_CONCURRENT_ROW_COUNT = 1000, 200_000
_MAX_UNSCREENED = 20
_MIN_REFITS, _MAX_REFITS = 3, 8


class CandidateSearch:
    """Fits the candidates, several at a time if that is faster, and retains the results so far."""

    def __init__(
        self,
        estimator: AnyEstimator,
        candidate_set: CandidateSet,
        criterion: Criterion,
        on_step: OnStep | None,
    ) -> None:
        self.models: dict[Candidate, AnyEstimator] = {}
        self._estimator = estimator
        self._set = candidate_set
        self._criterion = criterion
        self._on_step = on_step
        self._rows: dict[Candidate, dict[str, Any]] = {}
        self._errors: dict[Candidate, InputError] = {}
        self._screened: set[Candidate] = set()
        self._deferred_fits: dict[Candidate, partial[CandidateFit]] = {}
        self._is_cancelled = False
        self._thread = threading.current_thread()
        self._progress_bar = ProgressBar(estimator.progress)

    def fit_candidates(self, fitter: CandidateFitter) -> None:
        """Fit or screen every candidate, and then refit the contenders."""
        try:
            self._fit_each_candidate(fitter)
            for candidate in self._iter_contenders():
                cost, deferred_fit = (
                    self._get_cost(candidate),
                    self._deferred_fits.pop(candidate, None),
                )
                self._fit_candidate(fitter, False, self._estimator.n_jobs, candidate)
                if deferred_fit and not self._get_cost(candidate) <= cost:
                    self._polish_screened_fit(candidate, deferred_fit)
        finally:
            self._progress_bar.close()

    def _fit_each_candidate(self, fitter: CandidateFitter) -> None:
        """Fit in this process, until the timings show that a process pool finishes sooner."""
        n_jobs, may_screen = self._estimator.n_jobs, self._should_screen()
        first, *others = self._set.candidates
        self._fit_candidate(fitter, may_screen, n_jobs, first)
        if may_screen and not self._on_step and self._screen_structures(fitter, first):
            return
        row_count = self._count_concurrent_rows(self.models.get(first), len(others))
        estimate = WorkEstimate(len(others), n_jobs)
        deferred: list[Candidate] = []

        def fit_or_defer(thread_count: int | None, candidate: Candidate) -> None:
            if deferred or (row_count and estimate.prefers_processes):
                deferred.append(candidate)
                return
            with estimate.measure_task():
                self._fit_candidate(fitter, may_screen, thread_count, candidate)

        if row_count >= _MIN_THREADED_ROW_COUNT:
            thread_count = -(-get_thread_count(n_jobs) // len(others))
            with use_threads(n_jobs):  # The largest size takes longest, so it goes first.
                parallel_map(partial(fit_or_defer, thread_count), others[::-1])
        else:
            for candidate in others:
                fit_or_defer(n_jobs, candidate)
        if deferred:
            deferred.sort(reverse=True)
            fit = partial(fitter.fit_candidate, may_screen=may_screen)
            results = map_in_processes(fit, map(self._set.get_settings, deferred), n_jobs)
            for candidate, result in zip(deferred, results, strict=True):
                self._store_fit(candidate, result)
                self._show_progress(candidate)

    def _polish_screened_fit(self, candidate: Candidate, fit: partial[CandidateFit]) -> None:
        """Converge from the screened parameters, and keep that fit if it beats the full search."""
        polished = fit(may_screen=False)
        rank = polished.row["degenerate"], polished.row.get(self._criterion)
        if polished.model and rank < self._get_rank(candidate)[:2]:
            polished.model.init = None
            self._store_fit(candidate, polished)

    def _screen_structures(self, fitter: CandidateFitter, first: Candidate) -> bool:
        """Screen the candidates after `first` in batches, and return whether that was possible."""
        screening = StructureScreening.from_fit(self.models.get(first), fitter, self._set)
        if screening is None:
            return False
        # The deferred fits must not see later changes to the caller's objects.
        fitter = replace(fitter, estimator=clone(fitter.estimator), X=copy.deepcopy(fitter.X))
        for size in self._set.sizes:
            self._show_progress(Candidate(size, 0))
            for candidate, (row, params) in screening.screen_size(size, self._estimator.n_jobs):
                if candidate == first:
                    continue
                self._rows[candidate] = row
                self._screened.add(candidate)
                if params is not None:
                    settings = self._set.get_settings(candidate) | {"init": params}
                    fit = partial(fitter.fit_candidate, settings, may_screen=True)
                    self._deferred_fits[candidate] = fit
        return True

    def build_results(self, is_finished: bool) -> tuple[AnyEstimator, LazyModels, pd.DataFrame]:
        """Return the fields `best`, `models` and `table` of a `Selection`."""
        if not self.models:
            raise self._errors[min(self._errors)]
        candidates, winner = sorted(self._rows), self._find_best()
        scores = ["log_likelihood", "n_parameters", "bic", "aic", "icl", self._criterion]
        columns = [*dict.fromkeys(scores), "entropy", "smallest_class", "n_starts_at_best"]
        columns += ["identified", "degenerate", "converged", "problem"]
        index = self._set.make_index(candidates)
        table = pd.DataFrame([self._rows[c] for c in candidates], index=index, columns=columns)
        table = table.astype({"n_parameters": "Int64", "n_starts_at_best": "Int64"})
        table.insert(len(columns) - 1, "best", [c == winner for c in candidates])
        if index.nlevels > 1:
            table.insert(len(columns) - 1, "screened", [c in self._screened for c in candidates])
        best = self.models[winner]
        best.selection_ = table
        best.result_.notes.extend(self._format_notes(winner, is_finished))
        for note in best.result_.notes:
            issue_warning(note)
        entries: dict[Candidate, Any] = {**self._deferred_fits, **self.models}
        models = LazyModels({self._set.get_key(c): entries[c] for c in sorted(entries)})
        return best, models, table

    def _should_screen(self) -> bool:
        """Whether most candidates get one start, and only the contenders a full search."""
        is_large_grid = self._set.point_count > 1 and len(self._set.candidates) > _MAX_UNSCREENED
        return is_large_grid and self._criterion != "heldout"

    def _count_concurrent_rows(self, model: AnyEstimator | None, candidate_count: int) -> float:
        """Return the size of the data of `model`, or 0 if candidates must be fitted in turn."""
        if (
            isinstance(model, TabularEstimator)
            and model.device == "cpu"
            and model.n_observations_ <= _MAX_CONCURRENT_ROW_COUNT
            and min(candidate_count, get_thread_count(self._estimator.n_jobs)) > 1
            and self._on_step is None  # A user's callback need not be thread-safe.
        ):
            return model.n_observations_
        return 0

    def _get_cost(self, candidate: Candidate) -> float:
        value: float = self._rows[candidate].get(self._criterion, np.nan)
        return -value if self._criterion == "heldout" else value

    def _get_rank(self, candidate: Candidate) -> tuple[bool, float, Candidate]:
        row = self._rows[candidate]
        cost = np.nan_to_num(self._get_cost(candidate), nan=np.inf, posinf=np.inf)
        return row["degenerate"] or not row["identified"], cost, candidate

    def _find_best(self) -> Candidate:
        return min(self.models, key=self._get_rank)

    def _iter_contenders(self) -> Iterator[Candidate]:
        """Yield the screened candidates that a full search may make the best; the caller refits."""
        max_gain = 0.0
        for rank, candidate in enumerate(sorted(self._screened, key=self._get_rank)[:_MAX_REFITS]):
            cost = self._get_cost(candidate)
            if rank >= _MIN_REFITS and cost - max_gain > self._get_cost(self._find_best()):
                break
            yield candidate
            if candidate in self.models:
                max_gain = max(max_gain, cost - self._get_cost(candidate))
        # One start can miss a cluster, which makes an adjacent size look better than the right one.
        while self.models:
            size, point = min({**self._deferred_fits, **self.models}, key=self._get_rank)
            nearby = [Candidate(size + offset, point) for offset in (0, -1, 1)]
            if not (pending := [item for item in nearby if item in self._screened]):
                return
            yield pending[0]

    def _fit_candidate(
        self, fitter: CandidateFitter, may_screen: bool, n_jobs: int | None, candidate: Candidate
    ) -> None:
        def on_step(params: Params, objective: float) -> None:
            if self._is_cancelled:  # Ctrl-C reaches only the main thread.
                raise KeyboardInterrupt
            if threading.current_thread() is self._thread:
                self._show_progress(candidate)
            if self._on_step:
                self._on_step(params, objective)

        try:
            settings = self._set.get_settings(candidate)
            self._store_fit(candidate, fitter.fit_candidate(settings, may_screen, n_jobs, on_step))
        except KeyboardInterrupt as interruption:
            self._is_cancelled = True
            # An unfinished fit is better than none.
            if not self.models and isinstance(interruption, CandidateInterrupted):
                self._store_fit(candidate, interruption.fit)
            raise KeyboardInterrupt from None

    def _show_progress(self, candidate: Candidate) -> None:
        counts = len(self._rows), len(self._set.candidates)
        self._progress_bar.show_progress("sizes", *counts, f"fitting {candidate.size}")

    def _store_fit(self, candidate: Candidate, fit: CandidateFit) -> None:
        self._rows[candidate] = fit.row
        self._screened.discard(candidate)
        self.models.pop(candidate, None)
        if fit.model is not None:
            self.models[candidate] = fit.model
        if fit.error:
            self._errors[candidate] = fit.error
        if fit.is_screened:
            self._screened.add(candidate)

    def _format_notes(self, winner: Candidate, is_finished: bool) -> list[str]:
        size = winner.size
        if not is_finished:
            return [f"interrupted: size {size} is the best so far, and the search is unfinished"]
        notes, sizes = [], self._set.sizes
        if self.models[winner].result_.degenerate:
            notes.append("every size that could be fitted is degenerate")
        if self._get_cost(winner) == np.inf:
            notes.append("zeros in init give some held-out data probability 0 at every size")
        if self._set.point_count > 1 and len(set(map(_get_support, self.models.values()))) > 1:
            notes.append(
                "the criteria are not comparable: the candidates model different columns, or "
                "model a column both as continuous and as discrete"
            )
        if len(sizes) > 1 and size == sizes[-1]:
            notes.append(f"size {size} is the largest that was tried; a larger one may be better")
        if len(sizes) > 1 and size == sizes[0] > 1:
            notes.append(f"size {size} is the smallest that was tried; a smaller one may be better")
        return notes


def _get_support(model: AnyEstimator) -> frozenset[tuple[Hashable, bool]]:
    """Each modelled column, and whether it is continuous."""
    groups = model.fitted_.model.emission.groups if isinstance(model, TabularEstimator) else ()
    return frozenset((name, g.family.is_continuous) for g in groups for name in g.columns)
