"""`compute_standard_errors`: standard errors and intervals from the observed information."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from softcount.analysis.entry_labels import label_entries, label_estimator_entries
from softcount.analysis.sandwich import apply_sandwich, make_unit_scorer
from softcount.analysis.training_problem import (
    check_exact_likelihood,
    get_weight_scale,
    prepare_training_problem,
)
from softcount.analysis.wald import Method, StandardErrors, make_standard_errors
from softcount.backends.registry import get_backend
from softcount.core.errors import DataError, InputError, issue_warning
from softcount.core.types import Params
from softcount.core.validation import check_argument, check_choice
from softcount.engine.evaluator import make_evaluator
from softcount.engine.information import (
    MAX_E_STEP_COUNT,
    check_parameter_count,
    compute_uncertainty,
)
from softcount.engine.model import adapt_model
from softcount.models.components.model import ComponentModel
from softcount.models.estimator import AnyEstimator, Estimator
from softcount.models.mixture.identifiability import count_unidentified_parameters
from softcount.models.mixture.model import MixtureModel
from softcount.partitioned.sources import is_partitioned
from softcount.runtime.threads import use_threads

# Without a request, errors are computed only within these limits.
_MAX_DEFAULT_PARAMETER_COUNT = 200
_MAX_DEFAULT_E_STEP_COUNT = 2500
_MAX_DEFAULT_ROW_VISITS = 20_000_000


def compute_standard_errors(
    model: Any, X: Any, method: Method = "observed", level: float = 0.95, **context: Any
) -> StandardErrors:
    """Compute standard errors and intervals from the observed information.

    Parameters
    ----------
    model : estimator or Model
        An estimator with an exact likelihood, fitted to `X`, or a `Model` with a `space`.
    X : data
        In memory.
    method : {"observed", "sandwich"}, default "observed"
        "sandwich" is robust to a misspecified model. It treats rows, or whole sequences, as
        independent units. The units of a `Model` are its shards.
    level : float, default 0.95
        The nominal coverage of the intervals.
    **context
        The other arguments that were passed to `fit`. For a `Model`, the estimate as `params`.

    Returns
    -------
    StandardErrors

    Raises
    ------
    DataError
        If the data are not the training data, or the model has over 1,000 free parameters.
    """
    check_choice("method", method, get_args(Method))
    check_argument(isinstance(level, float) and 0 < level < 1, "level", level, "between 0 and 1")
    if isinstance(model, Estimator):
        errors = _compute_estimator_errors(model, X, context, method, level, MAX_E_STEP_COUNT)
    else:
        errors = _compute_model_errors(model, X, method, level, **context)
    for note in errors.notes:
        issue_warning(note)
    return errors


def compute_default_errors(model: object, X: Any, **context: Any) -> StandardErrors | None:
    """Return the errors that reports show by default, or None if they are costly or undefined."""
    if not isinstance(model, Estimator) or X is None or not hasattr(model, "result_"):
        return None
    if is_partitioned(X) or model.input_spec.kind == "array":
        return None
    is_usable = model.result_.converged and not model.result_.degenerate
    if not is_usable or model.n_parameters_ > _MAX_DEFAULT_PARAMETER_COUNT:
        return None
    budget = min(_MAX_DEFAULT_E_STEP_COUNT, _MAX_DEFAULT_ROW_VISITS / model.n_observations_)
    if 2 * model.n_parameters_ > budget:
        return None
    if any(section.has_error_column for section in model.summary().sections):
        return None  # The fit has computed them.
    try:
        return _compute_estimator_errors(model, X, context, "observed", 0.95, budget)
    except (InputError, np.linalg.LinAlgError):
        return None


def _compute_estimator_errors(
    estimator: AnyEstimator,
    X: Any,
    fit_params: Mapping[str, Any],
    method: Method,
    level: float,
    max_e_step_count: float,
) -> StandardErrors:
    check_exact_likelihood("model", estimator)
    params = estimator.fitted_.params
    check_parameter_count(estimator.n_parameters_)
    with use_threads(estimator.n_jobs):
        inputs, problem = prepare_training_problem(estimator, X, fit_params)
        model, scale = problem.model.make_information_model(problem.data), get_weight_scale(inputs)
        if isinstance(model, ComponentModel):  # Differences require double precision.
            model = model.with_backend(get_backend(estimator.get_params().get("device", "cpu")))
        evaluator = make_evaluator(model, problem.data)
        uncertainty = compute_uncertainty(
            evaluator, params, estimator.n_parameters_, max_e_step_count
        )
        if method == "sandwich":
            score_units, weights = make_unit_scorer(estimator, evaluator, X, inputs, fit_params)
            uncertainty = apply_sandwich(uncertainty, score_units, weights)
    uncertainty = replace(uncertainty, factor=uncertainty.factor / np.sqrt(scale))
    if isinstance(model, MixtureModel) and count_unidentified_parameters(model):
        # A ridge can end on a boundary, where the information of the other entries is regular.
        null_space = np.eye(len(uncertainty.basis))
        uncertainty = replace(uncertainty, null_space=null_space, is_identified=False)
    make_labels = partial(label_estimator_entries, estimator)
    return make_standard_errors(
        uncertainty, model.space, params, estimator.to_public_params, make_labels, method, level
    )


def _compute_model_errors(
    model: Any, data: Any, method: Method, level: float, params: Params | None = None
) -> StandardErrors:
    check_argument(hasattr(model, "e_step"), "model", model, "a fitted estimator or a Model")
    adapted = adapt_model(model)
    if adapted.space is None:
        raise DataError("the model must have a space, which declares its parameters' constraints")
    check_argument(isinstance(params, Mapping), "params", params, "the estimate, result.params")
    assert params is not None
    estimates = adapted.space.validate_params(params)
    uncertainty = compute_uncertainty(make_evaluator(adapted, data), estimates)
    if method == "sandwich":
        shards = adapted.shards(data)
        uncertainty = apply_sandwich(
            uncertainty,
            lambda point: np.array([adapted.e_step(point, shard)[1] for shard in shards]),
            np.ones(len(shards)),
        )
    make_labels = partial(label_entries, estimates, adapted.space.domains)
    return make_standard_errors(
        uncertainty, adapted.space, estimates, dict, make_labels, method, level
    )
