"""The `result` entry of an estimator's saved state."""

import math
from numbers import Real
from typing import get_args

from softcount.core.types import Params
from softcount.core.validation import check_argument, check_choice, to_float_array
from softcount.data.state import State, get_field, get_list
from softcount.engine.result import Result, StartResult, StopReason


def serialize_result(result: Result) -> State:
    """Return the fields of `result`, except for the parameters, which are stored separately."""
    return {
        "log_likelihood": result.log_likelihood,
        "stop_reason": result.stop_reason,
        "objective": result.objective,
        "n_e_steps": result.n_e_steps,
        "degenerate": result.degenerate,
        "starts": [_serialize_start(start) for start in result.starts],
        "notes": result.notes,
    }


def deserialize_result(state: object, params: Params) -> Result:
    """Return the result that `serialize_result` stored, with these `params`.

    Raises
    ------
    InputError
        If a field is missing or invalid.
    """
    log_likelihood = get_number(state, "log_likelihood")
    check_argument(math.isfinite(log_likelihood), "log_likelihood", log_likelihood, "finite")
    check_choice(
        "stop_reason", stop_reason := get_field(state, "stop_reason"), get_args(StopReason)
    )
    return Result(
        params=params,
        log_likelihood=log_likelihood,
        stop_reason=stop_reason,
        objective=to_float_array("objective", get_field(state, "objective")).ravel(),
        n_e_steps=get_field(state, "n_e_steps", int),
        degenerate=get_field(state, "degenerate", bool),
        starts=[_deserialize_start(start) for start in get_list(state, "starts")],
        notes=get_list(state, "notes", str),
    )


def get_number(state: object, key: str) -> float:
    """Return the number `state[key]` as a float, or raise `DataError`."""
    return float(to_float_array(key, get_field(state, key, (Real,))))


def _serialize_start(start: StartResult) -> State:
    return {
        "objective": start.objective,
        "n_iter": start.n_iter,
        "stop_reason": start.stop_reason,
        "degenerate": start.degenerate,
    }


def _deserialize_start(state: object) -> StartResult:
    stop_reason = get_field(state, "stop_reason")
    check_choice("stop_reason", stop_reason, (*get_args(StopReason), "outranked"))
    return StartResult(
        objective=get_number(state, "objective"),
        n_iter=get_field(state, "n_iter", int),
        stop_reason=stop_reason,
        degenerate=get_field(state, "degenerate", bool),
    )
