"""The model and the encoded data of a finished fit, for inference about its estimates."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from softcount.core.errors import DataError, Option, suppress_fit_warnings
from softcount.core.validation import check_argument
from softcount.data.inputs import FitInputs
from softcount.data.weights import compute_weight_scale
from softcount.engine.evaluator import make_evaluator
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.estimator import AnyEstimator, Estimator
from softcount.models.specs import FitProblem

_LIKELIHOOD_TOLERANCE = 1e-5


def check_exact_likelihood(name: str, estimator: object) -> None:
    """Raise `ArgumentError` unless the argument `name` is an estimator with an exact likelihood."""
    is_exact = isinstance(estimator, Estimator) and estimator.input_spec.has_exact_likelihood
    check_argument(is_exact, name, estimator, "a fitted estimator with an exact likelihood")


def prepare_training_problem(
    estimator: AnyEstimator, X: Any, fit_params: Mapping[str, Any]
) -> tuple[Any, FitProblem[Any]]:
    """Return the inputs and the problem of the fit of `estimator` to `X`.

    Raises
    ------
    DataError
        If the data evidently differ from the training data.
    """
    with suppress_fit_warnings():  # The fit has issued them.
        fitted, inputs = estimator.fitted_, estimator.read_inputs(X, **fit_params)
        # After `from_params` or `partial_fit`, the training data are unknown.
        is_trained = hasattr(estimator, "result_") and bool(estimator.result_.starts)
        if is_trained and isinstance(estimator, TabularEstimator):
            _check_training_rows(estimator, inputs)
        problem = estimator.prepare_refit(X, **fit_params)
    if is_trained and not isinstance(estimator, TabularEstimator):
        _check_observation_count(estimator, problem.model.n_observations(problem.data))
    for name, domain in problem.model.space.domains.items():
        if name not in fitted.params or np.shape(fitted.params[name]) != domain.shape:
            raise DataError(f"{name} does not match these data; pass the data of the fit")
    if is_trained:
        _check_log_likelihood(estimator, problem, X, fit_params)
    return inputs, problem


def get_weight_scale(inputs: object) -> float:
    """Return the factor that converts the weights of `inputs` to repetition counts."""
    return compute_weight_scale(inputs.weights) if isinstance(inputs, FitInputs) else 1.0


def _check_log_likelihood(
    estimator: AnyEstimator, problem: FitProblem[Any], X: Any, fit_params: Mapping[str, Any]
) -> None:
    """Detect other data of the same size. The fit stored the total of its E-step or `measure`."""
    expected = estimator.log_likelihood_
    is_expected = partial(math.isclose, expected, rel_tol=_LIKELIHOOD_TOLERANCE, abs_tol=0.01)
    evaluator = make_evaluator(problem.model, problem.data)
    if is_expected(evaluator.evaluate([estimator.fitted_.params])[0][1]):
        return
    with suppress_fit_warnings():
        actual = estimator.measure(X, **fit_params)[0]
    if not is_expected(actual):
        raise DataError(
            f"the log-likelihood of the fit was {expected:,.2f}, but that of these data is "
            f"{actual:,.2f}; pass the data and the other arguments that were passed to fit"
        )


def _check_observation_count(estimator: AnyEstimator, count: float) -> None:
    if not np.isclose(estimator.n_observations_, count):
        raise DataError(
            f"the model was fitted to {estimator.n_observations_:g} observations, but these data "
            f"have {count:g}; pass the data and the ",
            Option("sample_weight"),
            " that were passed to fit",
        )


def _check_training_rows(estimator: TabularEstimator[Any], inputs: FitInputs) -> None:
    # Encoding without columns applies the weights, which are 0 for a row of missing cells.
    modelled = inputs.drop_unused_columns(estimator.fitted_.model.emission.used_columns)
    weights = modelled.to_encoded_data((np.empty((len(inputs), 0)),)).row_weights
    _check_observation_count(estimator, weights.sum())
    supervision = estimator.fitted_.model.supervision
    if supervision.label_map and not supervision.dictionary and inputs.labels is None:
        raise DataError("the model was fitted with labels; pass the same ", Option("labels"))
