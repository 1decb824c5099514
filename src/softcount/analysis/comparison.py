"""`compare_models`: the parametric bootstrap likelihood-ratio test."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, compress, islice
from typing import Any

import numpy as np
from sklearn.base import clone

from softcount.analysis.refitting import maximize_log_likelihoods
from softcount.analysis.replicates import SupportsSimulation, iter_simulated_datasets
from softcount.analysis.resampling import simulate_rows, simulate_sequences
from softcount.analysis.training_problem import check_exact_likelihood, prepare_training_problem
from softcount.core.errors import DataError, Option, issue_warning, suppress_fit_warnings
from softcount.core.progress import ProgressBar
from softcount.core.types import Array, Rng, Seed
from softcount.core.validation import check_argument, check_integer, make_rng
from softcount.data.encoded import EncodedData
from softcount.families.regression.base import RESPONSE, ConditionalFamily
from softcount.models.components.model import AnyComponentModel
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.estimator import AnyEstimator
from softcount.runtime.threads import use_threads

_START_COUNT = 6
_MAX_FAILED_FRACTION = 0.1
_MAX_BATCH_CELLS = 1 << 20
_MAX_BATCH_SIZE = 256


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare_models`.

    Attributes
    ----------
    statistic : float
        Twice the difference of the log-likelihoods of the two models.
    p_value : float
        The fraction of `samples`, plus the data, whose statistic is at least `refit_statistic`.
    refit_statistic : float
        The statistic of the data after the same search as that of each replicate. It is below
        `statistic` if the fit of the alternative found a maximum that this shorter search does not.
    samples : ndarray
        The statistic of each usable replicate.
    n_failed : int
        The number of replicates that could not be fitted, and were replaced by others.
    """

    statistic: float
    p_value: float
    refit_statistic: float
    samples: Array = field(repr=False)
    n_failed: int


def compare_models(
    null: AnyEstimator,
    alternative: AnyEstimator,
    X: Any,
    n: int = 199,
    random_state: Seed = 0,
    **context: Any,
) -> Comparison:
    """Test `null` against `alternative`, by refitting both to data simulated from `null`.

    Parameters
    ----------
    null, alternative : estimator
        Of the same class, with an exact likelihood. They are not modified: a clone of an unfitted
        one is fitted to `X`. They must model the same columns, and may differ in covariates.
    X : data
        In memory.
    n : int, default 199
        The number of replicates. The smallest p-value is 1 / (n + 1).
    random_state : int, Generator or None, default 0
    **context
        The other arguments of `fit`.

    Returns
    -------
    Comparison

    Raises
    ------
    DataError
        If the models were fitted to other data or columns, or no replicate can be fitted.
    """
    check_exact_likelihood("null", null)
    is_same_class = type(alternative) is type(null)
    check_argument(is_same_class, "alternative", alternative, f"a {type(null).__name__}, like null")
    check_integer("n", n)
    rng = make_rng(random_state)
    null, alternative = (
        model if model.is_fitted else clone(model).fit(X, **context)
        for model in (null, alternative)
    )
    _check_nested(null, alternative)
    statistic = 2 * (alternative.log_likelihood(X, **context) - null.log_likelihood(X, **context))
    progress_bar, samples, failed_count = ProgressBar(null.progress), list[float](), 0
    try:
        with use_threads(null.n_jobs), suppress_fit_warnings():
            can_batch = _have_same_encoding(null, alternative, X, context)
            iterate = _iter_batched_statistics if can_batch else _iter_statistics
            values = iterate(null, alternative, X, context, n, rng)
            observed = max(statistic if np.isnan(value := next(values)) else value, 0.0)
            while len(samples) < n and failed_count < n:
                if np.isfinite(value := next(values)):
                    samples.append(max(value, 0.0))
                else:  # It is replaced, because fewer replicates would change the test's level.
                    failed_count += 1
                progress_bar.show_progress("replicates", len(samples), n)
    finally:
        progress_bar.close()
    if not samples:
        raise DataError(f"none of the {n} simulated data sets could be fitted")
    if failed_count > _MAX_FAILED_FRACTION * n:
        issue_warning(
            f"{failed_count} replicates were degenerate or failed; {len(samples)} others are used"
        )
    p_value = (1 + sum(value >= observed for value in samples)) / (1 + len(samples))
    return Comparison(statistic, p_value, observed, np.array(samples), failed_count)


def _check_nested(null: AnyEstimator, alternative: AnyEstimator) -> None:
    if _get_modelled_columns(null) != _get_modelled_columns(alternative):
        raise DataError("the two models must be fitted to the same columns")
    counts = [getattr(model, "n_observations_", np.nan) for model in (null, alternative)]
    if abs(counts[0] - counts[1]) > 1e-6 * counts[0]:
        raise DataError(
            f"the null model was fitted to {counts[0]:g} observations and the alternative to "
            f"{counts[1]:g}; fit both to the rows that have every covariate and lag"
        )
    methods = {model.get_params().get("method") for model in (null, alternative)}
    if "reml" in methods and (
        len(methods) > 1 or _list_fixed_effects(null) != _list_fixed_effects(alternative)
    ):
        raise DataError(
            "restricted likelihoods are comparable only for the same fixed effects; fit both "
            "models with ",
            Option("method", "ml"),
        )
    if null.n_parameters_ >= alternative.n_parameters_:
        raise DataError(
            f"the null model has {null.n_parameters_} parameters and the alternative has "
            f"{alternative.n_parameters_}; pass the smaller model first"
        )


def _get_modelled_columns(estimator: AnyEstimator) -> set[Hashable]:
    """Return the columns whose distribution the likelihood describes, without the covariates."""
    fitted = estimator.fitted_
    if isinstance(estimator, TabularEstimator):
        return {name for group in fitted.model.emission.groups for name in group.columns}
    if isinstance(estimator, SupportsSimulation):
        return {fitted.schema.roles.get("y")}
    return set(fitted.schema.used_columns)


def _list_fixed_effects(estimator: AnyEstimator) -> set[str]:
    model = estimator.fitted_.model
    return set(compress(model.design.coefficient_names, ~model.fixed_coefficient_mask))


def _have_same_encoding(
    null: AnyEstimator, alternative: AnyEstimator, X: Any, context: Mapping[str, Any]
) -> bool:
    """Return whether `_transfer_responses` can convert replicates of `null` for `alternative`."""
    if not isinstance(null, TabularEstimator):
        return False
    first, second = (model.encode_inputs(X, **context)[1] for model in (null, alternative))
    if first.label_codes is not None:
        raise DataError("the likelihood-ratio test does not support ", Option("labels"))
    models = null.fitted_.model, alternative.fitted_.model
    if getattr(models[0].latent, "has_stop", False) and any(m.emission.covariates for m in models):
        raise DataError("the likelihood-ratio test does not support formulas with ", Option("stop"))
    groups, other_groups = (model.emission.groups for model in models)
    if [list(item.columns) for item in groups] != [list(item.columns) for item in other_groups]:
        return False
    return all(
        (isinstance(group.family, ConditionalFamily) and type(group.family) is type(other.family))
        or (isinstance(rows, np.ndarray) and np.array_equal(rows, other_rows, equal_nan=True))
        for group, other, rows, other_rows in zip(
            groups, other_groups, first.encoded_groups, second.encoded_groups, strict=True
        )
    )


def _transfer_responses(
    model: AnyComponentModel, template: EncodedData, replicate: EncodedData
) -> EncodedData:
    """Return `replicate` with the covariates of `template`, a replicate that `model` simulated."""
    encoded_groups = tuple(
        group.family.replace_responses(template_rows, rows[:, RESPONSE:][:, : len(group.columns)])
        if isinstance(group.family, ConditionalFamily)
        else rows
        for group, template_rows, rows in zip(
            model.emission.groups, template.encoded_groups, replicate.encoded_groups, strict=True
        )
    )
    return replace(replicate, encoded_groups=encoded_groups, covariates=template.covariates)


def _iter_batched_statistics(
    null: AnyEstimator,
    alternative: AnyEstimator,
    X: Any,
    context: Mapping[str, Any],
    count: int,
    rng: Rng,
) -> Iterator[float]:
    """Yield the statistic of the data, and then of replicates, of which `count` are required.

    All have the same starts, which depend on the data only through the null model. A more thorough
    search of the data than of the replicates would inflate the false-positive rate.
    """
    problems = [prepare_training_problem(model, X, context)[1] for model in (null, alternative)]
    replicates, model = _iter_replicates(null, X, context, rng), problems[1].model
    template = next(_iter_replicates(alternative, X, context, rng))

    def encode_pair(replicate: EncodedData) -> list[EncodedData]:
        pair = [replicate, _transfer_responses(model, template, replicate)]
        if model.emission.is_continuous:
            return pair
        return list(map(model.prepare_training_data, pair))

    examples, starts = encode_pair(next(replicates)), []
    for problem, example in zip(problems, examples, strict=True):
        assert problem.strategy is not None
        evaluator, initializer = problem.model.make_evaluator(example), problem.strategy.initializer
        start_count = min(_START_COUNT, initializer.get_default_start_count(evaluator))
        starts.append(initializer.make_starts(evaluator, range(start_count), rng))
    starts[0] = [null.smooth_estimated_zeros(null.fitted_.params), *starts[0][1:3]]
    cell_count = len(examples[1]) * sum(rows.shape[1] for rows in examples[1].encoded_groups)
    pairs = chain([[item.data for item in problems]], map(encode_pair, replicates))
    max_size, count = min(1 + _MAX_BATCH_CELLS // cell_count, _MAX_BATCH_SIZE), count + 1
    while True:
        batch = islice(pairs, min(max(count, 1), max_size))
        first, second = map(maximize_log_likelihoods, problems, zip(*batch, strict=True), starts)
        count -= int(np.isfinite(second - first).sum())
        yield from (2 * (second - first)).tolist()


def _iter_replicates(
    estimator: AnyEstimator, X: Any, context: Mapping[str, Any], rng: Rng
) -> Iterator[EncodedData]:
    (inputs, data), fitted = estimator.encode_inputs(X, **context), estimator.fitted_
    simulate = simulate_rows if estimator.input_spec.kind == "rows" else simulate_sequences
    return simulate(fitted.model, fitted.params, data, inputs.table, rng)


def _iter_statistics(
    null: AnyEstimator,
    alternative: AnyEstimator,
    X: Any,
    context: Mapping[str, Any],
    count: int,
    rng: Rng,
) -> Iterator[float]:
    """Like `_iter_batched_statistics`, with a complete fit of each model to each replicate."""
    inputs = prepare_training_problem(null, X, context)[0]
    yield 2 * (alternative.log_likelihood(X, **context) - null.log_likelihood(X, **context))
    for rows, fit_params in iter_simulated_datasets(null, inputs, rng):
        try:
            first, second = (
                _maximize_log_likelihood(model, rows, fit_params) for model in (null, alternative)
            )
            yield 2 * (second - first)
        except DataError:
            yield np.nan


def _maximize_log_likelihood(estimator: AnyEstimator, X: Any, fit_params: dict[str, Any]) -> float:
    if isinstance(estimator, SupportsSimulation):  # `X` may have the covariates of both models.
        return estimator.prepare_refit(X, **fit_params).run_em(progress=False).log_likelihood
    return clone(estimator).set_params(progress=False).fit(X, **fit_params).log_likelihood_
