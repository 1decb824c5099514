"""`bootstrap`: standard errors and intervals from refits to replicates of the data."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from softcount.analysis.entry_labels import EntryLabels, label_estimator_entries
from softcount.analysis.parameter_table import make_parameter_table
from softcount.analysis.refitting import Refit, RefitStatus, Refitter
from softcount.analysis.replicates import SupportsSimulation, refit_separately
from softcount.analysis.resampling import resample_rows, simulate_sequences
from softcount.analysis.summary_errors import SummaryQuantities
from softcount.analysis.training_problem import check_exact_likelihood, prepare_training_problem
from softcount.core.domains import Domain, NonNegative, Positive, Probability, Simplex
from softcount.core.errors import DataError, issue_warning, suppress_fit_warnings
from softcount.core.formatting import format_list
from softcount.core.parameter_space import ParameterSpace
from softcount.core.progress import ProgressBar
from softcount.core.types import Array, Params, Rng, Seed
from softcount.core.validation import check_argument, check_integer, make_rng
from softcount.data.inputs import FitInputs
from softcount.data.weights import compute_weight_scale
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.estimator import AnyEstimator
from softcount.models.specs import FitProblem
from softcount.runtime.threads import use_threads

_BOUNDARY_TOLERANCE = 1e-6
_BOUNDARY_FRACTION = 0.975


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The result of `bootstrap`. Each dict has the names and shapes of the model's `params_`.

    Attributes
    ----------
    samples : dict of str to ndarray
        The parameters of each usable refit, along a new first axis.
    level : float
    n_failed, n_degenerate : int
        The numbers of excluded refits: those that did not converge, and degenerate ones.
    notes : list of str
    """

    samples: dict[str, Array] = field(repr=False)
    level: float
    n_failed: int
    n_degenerate: int
    notes: list[str]
    _estimates: Params = field(repr=False)
    _refits: list[Params] = field(repr=False)
    _entry_notes: dict[str, Array] = field(repr=False)
    _make_labels: Callable[[], dict[str, EntryLabels]] = field(repr=False)

    @cached_property
    def standard_errors(self) -> dict[str, Array]:
        """The standard deviation of each entry over the refits."""
        # Centred on the first refit, so that the error of a fixed entry is exactly 0.
        return {
            name: (values - values[0]).std(axis=0, ddof=1) for name, values in self.samples.items()
        }

    @cached_property
    def intervals(self) -> dict[str, tuple[Array, Array]]:
        """The lower and upper limits of the percentile interval of each entry."""
        quantiles = [(1 - self.level) / 2, (1 + self.level) / 2]
        # With NumPy's default method, a 95% interval from 200 refits would cover 94%.
        limits = {
            name: np.quantile(values, quantiles, axis=0, method="weibull")
            for name, values in self.samples.items()
        }
        return {name: (low, high) for name, (low, high) in limits.items()}

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per entry: `estimate`, `standard_error`, `low`, `high` and `note`.

        The note is "fixed", or "boundary" for an estimate of 0 or 1 that the refits reproduce,
        whose error is therefore unknown.
        """
        columns = self._estimates, self.standard_errors, self.intervals, self._entry_notes
        return make_parameter_table(self._make_labels(), *columns)

    def compute_table_errors(self, estimator: AnyEstimator) -> dict[str, pd.DataFrame]:
        """Return the standard deviation over the refits of the tables of `estimator.summary()`."""
        quantities = SummaryQuantities(estimator)
        values = pd.DataFrame(map(quantities.compute_values, self._refits))
        return quantities.make_tables((values - values.iloc[0]).std().to_numpy())

    def __str__(self) -> str:
        return self.table.to_string()


def bootstrap(
    model: AnyEstimator,
    X: Any,
    n: int = 200,
    level: float = 0.95,
    random_state: Seed = 0,
    **fit_params: Any,
) -> Bootstrap:
    """Estimate standard errors and intervals by refitting a model to replicates of its data.

    Independent rows and sentences are resampled with their labels, and weights count as
    repetitions. Sequences are simulated from the fit, with the observed lengths, missing cells and
    labelled positions; with STOP, the lengths are simulated too. A mixed model simulates new random
    effects and responses for the observed records.

    Parameters
    ----------
    model : estimator
        With an exact likelihood, and fitted to `X`. It is not modified.
    X : data
    n : int, default 200
        The number of refits.
    level : float, default 0.95
        The nominal coverage of the intervals.
    random_state : int, Generator or None, default 0
    **fit_params
        The other arguments that were passed to `fit`.

    Returns
    -------
    Bootstrap

    Raises
    ------
    DataError
        If the data are not the training data, or fewer than two refits are usable.
    """
    check_exact_likelihood("model", model)
    check_integer("n", n, minimum=2)
    check_argument(isinstance(level, float) and 0 < level < 1, "level", level, "between 0 and 1")
    rng, fitted = make_rng(random_state), model.fitted_
    with use_threads(model.n_jobs):
        inputs, problem = prepare_training_problem(model, X, fit_params)
        if isinstance(model, TabularEstimator):
            results = _refit_in_batches(model, problem, inputs, n, rng)
        else:
            results = refit_separately(model, problem, inputs, n, rng)
        refits, failures = _collect_refits(results, n, ProgressBar(model.progress))

    failed_count, degenerate_count = failures["failed"], failures["degenerate"]
    failure_text = f"{degenerate_count} of {n} refits were degenerate and {failed_count} failed"
    if len(refits) < 2:
        term = getattr(problem.model, "component_term", "parameter")
        raise DataError(f"{failure_text}; the data do not support this many {term}s")
    notes = []
    if failures:
        notes.append(f"{failure_text}; they are excluded, so the errors may be too small")
    has_invariance = model.n_parameters_ < problem.model.space.n_free
    if has_invariance and not isinstance(model, TabularEstimator | SupportsSimulation):
        notes.append(
            "the errors of entries that depend on the arbitrary basis or rotation of the latent "
            "variables have no meaning; summary(errors) has those of the invariant quantities"
        )
    entry_notes = model.to_public_params(
        _classify_entries(problem.model.space, fitted.params, refits)
    )
    if names := [name for name, values in entry_notes.items() if np.any(values == "boundary")]:
        notes.append(
            f"some entries of {format_list(names)} are 0 or 1 in the fit and in the refits; "
            'their errors are unknown, not 0, and the table marks them "boundary"'
        )
    for note in notes:
        issue_warning(note)
    public_refits = [model.to_public_params(refit) for refit in refits]
    estimates = model.params_
    samples = {name: np.stack([refit[name] for refit in public_refits]) for name in estimates}
    make_labels = partial(label_estimator_entries, model)
    return Bootstrap(
        samples,
        level,
        failed_count,
        degenerate_count,
        notes,
        estimates,
        refits,
        entry_notes,
        make_labels,
    )


def _refit_in_batches(
    estimator: AnyEstimator, problem: FitProblem[Any], inputs: FitInputs, count: int, rng: Rng
) -> Iterator[Refit]:
    params = estimator.fitted_.params
    if (scale := compute_weight_scale(inputs.weights)) != 1:
        weights = problem.data.sequence_weights * scale
        problem = replace(problem, data=replace(problem.data, weights=weights))
    if estimator.input_spec.kind == "rows":
        replicates = resample_rows(problem.data, rng)
    else:
        replicates = simulate_sequences(problem.model, params, problem.data, inputs.table, rng)
    return Refitter(problem, params).fit_replicates(islice(replicates, count))


def _collect_refits(
    results: Iterator[Refit], count: int, progress_bar: ProgressBar
) -> tuple[list[Params], Counter[RefitStatus]]:
    """Return the usable refits to `count` replicates, and the number of each kind of failure."""
    refits: list[Params] = []
    failures: Counter[RefitStatus] = Counter()
    try:
        with suppress_fit_warnings():
            for index, refit in enumerate(results):
                progress_bar.show_progress("refits", index, count)
                if refit.status == "converged":
                    refits.append(refit.params)
                else:
                    failures[refit.status] += 1
    finally:
        progress_bar.close()
    return refits, failures


def _classify_entries(
    space: ParameterSpace, params: Params, refits: list[Params]
) -> dict[str, Array]:
    """Return "fixed", "boundary" or "" for each entry of each parameter."""
    classes = {}
    for name, domain in space.domains.items():
        is_fixed = space.fixed_masks.get(name, np.zeros(domain.shape, dtype=bool))
        is_fixed = is_fixed if domain.padding is None else is_fixed | domain.padding
        if isinstance(domain, Simplex):  # The other entries determine a row's only free entry.
            is_fixed = is_fixed | ((~is_fixed).sum(axis=-1, keepdims=True) == 1)
        is_on_boundary = _find_boundary_entries(domain, [fit[name] for fit in [params, *refits]])
        classes[name] = np.select([is_fixed, is_on_boundary], ["fixed", "boundary"], "")
    return classes


def _find_boundary_entries(domain: Domain, fits: list[Array]) -> Array:
    """Mark the entries that are on the boundary in `fits[0]` and in nearly all of `fits`."""
    if not isinstance(domain, NonNegative) or isinstance(domain, Positive):
        return np.zeros(domain.shape, dtype=bool)
    distances = np.stack(fits)
    if isinstance(domain, Simplex | Probability):
        distances = np.minimum(distances, 1 - distances)
    is_on_boundary = distances < _BOUNDARY_TOLERANCE
    return is_on_boundary[0] & (is_on_boundary.mean(axis=0) > _BOUNDARY_FRACTION)
