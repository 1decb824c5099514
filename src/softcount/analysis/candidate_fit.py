"""The fit of one candidate of a selection, and its row of the table."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sklearn.base import clone

from softcount.analysis.classification import Classification
from softcount.analysis.cross_validation import compute_held_out_log_likelihood
from softcount.core.errors import ArgumentError, InputError, suppress_fit_warnings
from softcount.core.validation import make_rng
from softcount.models.components.degeneracies import DegeneracyDetector
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.estimator import AnyEstimator, OnStep
from softcount.models.mixture.estimator import Mixture
from softcount.models.mixture.identifiability import count_unidentified_parameters
from softcount.models.summary import count_starts_at_best

_SCREENING_TOL = 1e-5


class CandidateFit(NamedTuple):
    """The outcome of one candidate: a `model`, or else the `error` that prevented it."""

    row: dict[str, Any]
    model: AnyEstimator | None = None
    is_screened: bool = False
    error: InputError | None = None


class LazyModels(Mapping[Any, AnyEstimator]):
    """Estimators by key. An entry that is a function is fitted on first access."""

    def __init__(self, entries: dict[Any, AnyEstimator | Callable[[], CandidateFit]]) -> None:
        self._entries = entries

    def __getitem__(self, key: Any) -> AnyEstimator:
        if callable(entry := self._entries[key]):
            if (fit := entry()).model is None:
                raise fit.error or KeyError(key)
            entry = self._entries[key] = fit.model
            entry.init = None
        return entry

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


class CandidateInterrupted(KeyboardInterrupt):
    """Ctrl-C during a candidate that has the unfinished `fit`."""

    def __init__(self, fit: CandidateFit) -> None:
        super().__init__()
        self.fit = fit


@dataclass(frozen=True, eq=False)
class CandidateFitter:
    """What all the candidates share. It is sent to other processes.

    Attributes
    ----------
    estimator, X, fit_params
        As for `select`.
    fold_count : int or None
        None unless the criterion is the held-out log-likelihood.
    """

    estimator: AnyEstimator
    X: Any
    fit_params: dict[str, Any]
    fold_count: int | None

    def fit_candidate(
        self,
        settings: dict[str, Any],
        may_screen: bool,
        n_jobs: int | None = 1,
        on_step: OnStep | None = None,
    ) -> CandidateFit:
        """Fit a clone with `settings`; if `may_screen` and `n_init` is "auto", from one start."""
        # A nested setting modifies its family in place, so each candidate has its own copies.
        model = clone(self.estimator).set_params(**copy.deepcopy(settings))
        model.progress, model.n_jobs = False, n_jobs
        if is_screened := may_screen and model.n_init == "auto":
            model.n_init, model.tol = 1, max(model.tol, _SCREENING_TOL)
        try:
            with suppress_fit_warnings():
                model.fit(self.X, on_step=on_step, **self.fit_params)
                row = _make_row(model)
                if isinstance(model, TabularEstimator):
                    self._add_data_columns(model, row, on_step)
            return CandidateFit(row, model, is_screened)
        except InputError as error:
            size_setting = model.input_spec.size_setting
            if isinstance(error, ArgumentError) and error.parameter != size_setting:
                raise
            flags = dict.fromkeys(("identified", "degenerate", "converged"), False)
            return CandidateFit(flags | {"problem": str(error)}, error=error)
        except KeyboardInterrupt:
            if not model.is_fitted:
                raise
            raise CandidateInterrupted(CandidateFit(_make_row(model), model)) from None
        finally:
            model.progress, model.n_jobs = self.estimator.progress, self.estimator.n_jobs

    def _add_data_columns(
        self, model: TabularEstimator[Any], row: dict[str, Any], on_step: OnStep | None
    ) -> None:
        """Add the entries of `row` that take further passes over the data."""
        classification = Classification.from_data(model, self.X, self.fit_params)
        row["icl"] = model.bic(self.X, **self.fit_params) + 2 * classification.total_entropy
        row["entropy"] = classification.relative_entropy
        row["smallest_class"] = classification.smallest_class
        fitted, counts = model.fitted_, classification.counts.sum(axis=0)
        detector = DegeneracyDetector(fitted.model)
        row["degenerate"] |= detector.has_spurious_cluster(fitted.params, counts)
        if self.fold_count:
            # The clone has a copy of a Generator, so every candidate gets the same folds.
            seed = int(make_rng(clone(self.estimator).random_state).integers(2**31))
            row["heldout"] = compute_held_out_log_likelihood(
                model, self.X, self.fit_params, self.fold_count, seed, on_step
            )


def _make_row(model: AnyEstimator) -> dict[str, object]:
    return {
        "log_likelihood": model.log_likelihood_,
        "n_parameters": model.n_parameters_,
        "bic": model.bic(),
        "aic": model.aic(),
        "n_starts_at_best": count_starts_at_best(model.result_.starts),
        "identified": not (
            isinstance(model, Mixture) and count_unidentified_parameters(model.fitted_.model)
        ),
        "degenerate": model.result_.degenerate,
        "converged": model.result_.converged,
        "problem": "",
    }
