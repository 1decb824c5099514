"""The sandwich form of the covariance, from the scores of independent units."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from softcount.backends.base import ComponentEvaluator
from softcount.core.errors import DataError, Option, suppress_fit_warnings
from softcount.core.types import Array, Params
from softcount.core.validation import check_argument
from softcount.data.inputs import FitInputs
from softcount.engine.evaluator import Evaluator
from softcount.engine.information import Uncertainty
from softcount.models.estimator import AnyEstimator

_MAX_SCORE_CELLS = 1 << 27


def make_unit_scorer(
    estimator: AnyEstimator,
    evaluator: Evaluator,
    X: Any,
    inputs: Any,
    fit_params: Mapping[str, Any],
) -> tuple[Callable[[Params], Array], Array]:
    """Return a function for the log-likelihoods of the independent units, and their weights."""
    if isinstance(evaluator, ComponentEvaluator):
        return evaluator.compute_log_likelihoods, evaluator.data.sequence_weights
    is_supported = hasattr(estimator, "score_samples")
    check_argument(is_supported, "method", "sandwich", f"'observed' for {type(estimator).__name__}")
    context = {name: value for name, value in fit_params.items() if name != "sample_weight"}

    weights, units = getattr(inputs, "weights", None), None
    if isinstance(inputs, FitInputs):  # These have dropped the units of weight 0.
        is_rows = inputs.lengths is None
        units = inputs.table.source_row_indices if is_rows else inputs.retained_mask
        X = inputs.full_table if is_rows and isinstance(X, Mapping) else X  # A dict of counts.
    elif weights is not None:
        weights = weights[units := weights > 0]

    def score_units(params: Params) -> Array:
        with suppress_fit_warnings():
            scores = cast(Any, estimator.with_params(params)).score_samples(X, **context)
        return np.asarray(scores)[slice(None) if units is None else units]

    if weights is None:
        weights = np.ones(len(score_units(estimator.fitted_.params)))
    return score_units, weights


def apply_sandwich(
    uncertainty: Uncertainty, score_units: Callable[[Params], Array], weights: Array
) -> Uncertainty:
    """Return the robust form of `uncertainty`, from the result of `make_unit_scorer`."""
    count = uncertainty.factor.shape[1]
    if (unit_count := max(len(weights), weights.sum())) <= count:
        raise DataError(
            f"the sandwich form requires more independent rows or sequences than the {count} "
            f"parameters, but the data have {unit_count:g}; use ",
            Option("method", "observed"),
        )
    if len(weights) * count > _MAX_SCORE_CELLS:
        raise DataError(
            f"the sandwich form is limited to {_MAX_SCORE_CELLS:,} rows times parameters; "
            "use the bootstrap"
        )
    return uncertainty.to_sandwich(uncertainty.compute_jacobian(score_units), weights)
