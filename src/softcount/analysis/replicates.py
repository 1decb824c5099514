"""Replicates of the data of any estimator, and refits to them one at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd

from softcount.analysis.refitting import Refit, RefitStatus
from softcount.analysis.training_problem import get_weight_scale
from softcount.analysis.weights import expand_weights
from softcount.core.errors import DataError, Option, suppress_fit_warnings
from softcount.core.types import Array, Params, Rng
from softcount.data.inputs import FitInputs
from softcount.models.estimator import AnyEstimator
from softcount.models.specs import FitProblem
from softcount.runtime.processes import map_adaptively

FitArguments: TypeAlias = tuple[Any, dict[str, Any]]
"""`X`, and the other arguments of `fit`."""

# The weight of a row that is not drawn. With 0, the refit could make that row impossible.
_MIN_WEIGHT = 1e-9


@runtime_checkable
class SupportsSimulation(Protocol):
    """An estimator of dependent rows, which simulates new responses for given records."""

    def iter_simulated_datasets(self, inputs: Any, rng: Rng) -> Iterator[FitArguments]:
        """Yield unlimited data sets with the design of `inputs`."""


def refit_separately(
    estimator: AnyEstimator, problem: FitProblem[Any], inputs: object, count: int, rng: Rng
) -> Iterator[Refit]:
    """Yield warm-start fits to `count` replicates, for a model without batched refits."""
    settings = {name: getattr(estimator, name) for name in ("tol", "max_iter")}
    refit = partial(
        _refit_replicate, replace(problem, data=None), estimator.fitted_.params, settings
    )
    replicates = _iter_encoded_replicates(estimator, problem, inputs, rng)
    return map_adaptively(refit, replicates, count, estimator.n_jobs)


def _refit_replicate(
    problem: FitProblem[Any],
    params: Params,
    settings: dict[str, Any],
    data: Any,
    n_jobs: int | None,
) -> Refit:
    try:
        with suppress_fit_warnings():
            result = problem.run_em(data, params, progress=False, n_jobs=n_jobs, **settings)
    except (DataError, np.linalg.LinAlgError):
        return Refit({}, np.nan, "failed")
    is_finished = result.stop_reason in ("converged", "early_stop")
    status: RefitStatus = "converged" if is_finished else "failed"
    return Refit(
        result.params, result.log_likelihood, "degenerate" if result.degenerate else status
    )


def iter_simulated_datasets(estimator: Any, inputs: Any, rng: Rng) -> Iterator[FitArguments]:
    """Yield data sets from the fitted `estimator`, with the size and missing cells of `inputs`.

    Raises
    ------
    DataError
        If the estimator cannot be sampled.
    """
    if isinstance(estimator, SupportsSimulation):
        yield from estimator.iter_simulated_datasets(inputs, rng)
    if not hasattr(estimator, "sample") or estimator.input_spec.kind == "array":
        raise DataError(f"{type(estimator).__name__} cannot simulate data sets for the bootstrap")
    while True:
        if not isinstance(inputs, FitInputs):
            yield estimator.sample(round(inputs.weights.sum()), random_state=rng)[0], {}
        elif inputs.lengths is None:
            yield _simulate_rows(estimator, inputs, rng)
        else:
            yield _simulate_sequences(estimator, inputs, rng)


def _iter_encoded_replicates(
    estimator: AnyEstimator, problem: FitProblem[Any], inputs: Any, rng: Rng
) -> Iterator[Any]:
    """Resample independent rows and sentences, and simulate other data."""
    kind = estimator.input_spec.kind
    while kind == "sentences":
        counts = _draw_counts(problem.data.weights, rng)
        yield replace(problem.data, weights=counts).select_items(counts > 0)
    while kind == "rows" and isinstance(inputs, FitInputs):
        counts = np.maximum(_draw_counts(_get_repetitions(inputs), rng), _MIN_WEIGHT)
        yield estimator.encode_read_inputs(replace(inputs, weights=counts))
    for X, fit_params in iter_simulated_datasets(estimator, inputs, rng):
        if isinstance(estimator, SupportsSimulation):
            yield estimator.prepare_refit(X, **fit_params).data
        else:
            yield estimator.encode_inputs(X, **fit_params)[1]


def _draw_counts(weights: Array, rng: Rng) -> Array:
    return rng.multinomial(round(weights.sum()), weights / weights.sum()).astype(np.float64)


def _get_repetitions(inputs: FitInputs) -> Array:
    """Return the number of times that each row, or each sequence, was observed."""
    if inputs.weights is None:
        return np.ones(len(inputs if inputs.lengths is None else inputs.lengths))
    return inputs.weights * get_weight_scale(inputs)


def _simulate_rows(estimator: Any, inputs: FitInputs, rng: Rng) -> FitArguments:
    if inputs.groups is not None and "groups" not in inputs.role_columns:
        raise DataError("to simulate data sets, ", Option("groups"), " must be a column name")
    source_rows = expand_weights(_get_repetitions(inputs))[0]
    rows = estimator.sample(len(source_rows), random_state=rng)[0]
    fit_params = {} if inputs.groups is None else {"groups": inputs.role_columns["groups"]}
    return _copy_missing_cells(rows, inputs, source_rows), fit_params


def _simulate_sequences(estimator: Any, inputs: Any, rng: Rng) -> FitArguments:
    model, bounds = estimator.fitted_.model, np.cumsum(inputs.lengths)
    all_rows = np.split(np.arange(len(inputs)), bounds[:-1])
    source_rows = [all_rows[index] for index in expand_weights(_get_repetitions(inputs))[0]]
    forces = inputs.get_input_rows(model.input_columns) if getattr(model, "n_inputs", 0) else None
    sequences = []
    for rows in source_rows:
        options = {} if forces is None else {"inputs": forces[rows]}
        sequence = estimator.sample(len(rows), random_state=rng, **options)[0]
        sequences.append(_copy_missing_cells(sequence, inputs, rows))
    return sequences, {} if forces is None else {"inputs": [forces[rows] for rows in source_rows]}


def _copy_missing_cells(sample: Any, inputs: FitInputs, source_rows: Array) -> Any:
    """Return `sample` without the cells that are missing in the `source_rows` of `inputs`."""
    table = inputs.table
    if table.is_sparse or not (is_missing := np.asarray(pd.isna(table.values))).any():
        return sample
    frame, mask = pd.DataFrame(sample), pd.DataFrame(is_missing[source_rows], columns=table.columns)
    if not isinstance(sample, pd.DataFrame) and frame.shape == mask.shape:
        return frame.mask(mask.to_numpy()).to_numpy()
    return frame.mask(mask.reindex(columns=frame.columns, fill_value=False).to_numpy())
