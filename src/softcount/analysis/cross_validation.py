"""The cross-validated log-likelihood. A fold is a vector of weights, so no data are copied."""

from collections.abc import Iterator
from itertools import tee
from typing import Any

import numpy as np
from sklearn.base import clone

from softcount.analysis.fold_fitting import can_fit_folds_jointly, fit_folds_jointly
from softcount.analysis.weights import expand_weights
from softcount.core.errors import DataError
from softcount.core.types import Array, Params
from softcount.data.formulas.inputs import ConditionalInputs
from softcount.data.table import Table
from softcount.data.weights import compute_weight_scale
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.estimator import OnStep
from softcount.runtime.threads import use_threads


def compute_held_out_log_likelihood(
    estimator: TabularEstimator[Any],
    X: Any,
    fit_params: dict[str, Any],
    fold_count: int,
    seed: int,
    on_step: OnStep | None,
) -> float:
    """Sum the log-likelihood of each fold under a clone of `estimator` fitted to the other folds.

    Parameters
    ----------
    estimator : Mixture or HMM
        Fitted to all of `X`.
    X, fit_params, on_step
        As for `fit`.
    fold_count : int
    seed : int
        For the assignment of rows or sequences to folds.

    Returns
    -------
    float

    Raises
    ------
    DataError
        If the data are too small to split.
    """
    # With family="auto", a fold could otherwise select different families.
    fold_estimator = clone(estimator).set_params(family=estimator.families_)
    inputs = estimator.read_inputs(X, **fit_params)
    inputs = inputs.source if isinstance(inputs, ConditionalInputs) else inputs
    table, lengths = inputs.table, inputs.lengths
    fold_params: dict[str, Any] = {"labels": inputs.labels}
    if "dictionary" in fit_params:
        fold_params["dictionary"] = fit_params["dictionary"]
    item_count = len(table if lengths is None else lengths)
    weights = np.ones(item_count) if inputs.weights is None else inputs.weights
    weights = weights * compute_weight_scale(weights)
    if lengths is not None and estimator.input_spec.kind == "rows":
        fold_params["groups"] = np.repeat(np.arange(len(lengths)), lengths)
    elif lengths is not None:
        fold_params["lengths"] = lengths
        # With STOP, the end of a block would count as the end of a sequence.
        if len(expand_weights(weights)[0]) < fold_count and "stop" not in estimator.params_:
            return _cross_validate_blocks(
                fold_estimator, table, fold_params, weights, fold_count, on_step
            )
    if can_fit_folds_jointly(estimator):
        return _cross_validate_jointly(estimator, table, weights, fold_count, seed, on_step)
    total = 0.0
    for training_weights, test_weights in _split_folds(weights, fold_count, seed):
        fold_estimator.fit(table, sample_weight=training_weights, on_step=on_step, **fold_params)
        scorer = fold_estimator.with_params(_get_predictive_params(fold_estimator))
        total += _score_fold(scorer, table, test_weights, fold_params)
    return total


def _cross_validate_jointly(
    estimator: TabularEstimator[Any],
    table: Table,
    weights: Array,
    fold_count: int,
    seed: int,
    on_step: OnStep | None,
) -> float:
    folds, total = tee(_split_folds(weights, fold_count, seed)), 0.0
    with use_threads(estimator.n_jobs):
        data = estimator.encode_inputs(table)[1]
        fits = fit_folds_jointly(estimator, table, (pair[0] for pair in folds[0]), seed, on_step)
        for fit, (_, test_weights) in zip(fits, folds[1], strict=True):
            rows = np.flatnonzero(test_weights)
            evaluator = fit.model.make_evaluator(data.select_rows(rows))
            total += float(evaluator.compute_log_likelihoods(fit.params) @ test_weights[rows])
    return total


def _score_fold(
    estimator: TabularEstimator[Any], table: Table, weights: Array, fit_params: dict[str, Any]
) -> float:
    """Return the log-likelihood. A label that the training folds lack counts as unknown."""
    if (labels := fit_params["labels"]) is not None:
        label_map = estimator.fitted_.model.label_map
        labels = label_map and label_map.mask_unknown_labels(labels)
    return estimator.log_likelihood(table, sample_weight=weights, **fit_params | {"labels": labels})


def _get_predictive_params(estimator: TabularEstimator[Any]) -> Params:
    """With an estimated zero, one held-out row would give every size the score -inf."""
    return estimator.smooth_estimated_zeros(estimator.fitted_.params)


def _split_folds(weights: Array, fold_count: int, seed: int) -> Iterator[tuple[Array, Array]]:
    """Yield the training and test weights of each fold. Repetitions are assigned separately."""
    items, repetition_weights = expand_weights(np.asarray(weights, dtype=np.float64))
    if len(items) < 2:
        raise DataError("one row, or one sequence with STOP, leaves nothing to hold out")
    folds = np.random.default_rng(seed).permutation(len(items)) % fold_count
    for fold in range(min(fold_count, len(items))):
        yield (
            np.bincount(items, repetition_weights * (folds != fold), len(weights)),
            np.bincount(items, repetition_weights * (folds == fold), len(weights)),
        )


def _cross_validate_blocks(
    estimator: TabularEstimator[Any],
    table: Table,
    fit_params: dict[str, Any],
    weights: Array,
    fold_count: int,
    on_step: OnStep | None,
) -> float:
    """Hold out one contiguous block of every sequence in each fold."""
    lengths, total = fit_params["lengths"], 0.0
    if lengths.max() < fold_count:
        raise DataError(f"sequences of {lengths.max()} steps are too short for {fold_count} folds")
    training_weights, test_weights = np.kron(weights, [1, 0, 1]), np.kron(weights, [0, 1, 0])
    for fold in range(fold_count):
        starts, stops = lengths * fold // fold_count, lengths * (fold + 1) // fold_count
        block_lengths = np.column_stack([starts, stops - starts, lengths - stops]).ravel()
        block_params = fit_params | {"lengths": block_lengths}
        estimator.fit(table, sample_weight=training_weights, on_step=on_step, **block_params)
        # A test block begins in mid-sequence, so its start distribution is the state occupancy.
        _, data = estimator.encode_inputs(table, sample_weight=training_weights, **block_params)
        fitted = estimator.fitted_
        posteriors = fitted.model.make_evaluator(data).compute_posteriors(fitted.params)
        occupancy = data.row_weights @ posteriors
        start = occupancy / occupancy.sum()
        scorer = estimator.with_params(_get_predictive_params(estimator) | {"start": start})
        total += _score_fold(scorer, table, test_weights, block_params)
    return total
