"""Construction of a state-space model, from training data or from a model file."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from softcount.core.errors import DataError, Option
from softcount.core.parameter_space import Fixed
from softcount.core.validation import to_float_array
from softcount.data.schema import Schema
from softcount.data.state import State, get_field
from softcount.families.covariance.dependencies import find_dependencies, format_degenerate_columns
from softcount.models.specs import FitProblem
from softcount.models.statespace.channels import ChannelStatistics
from softcount.models.statespace.inputs import StateSpaceInputs
from softcount.models.statespace.mode_check import ModeCheck, ReferenceModes
from softcount.models.statespace.model import StateSpaceModel
from softcount.models.statespace.strategy import make_strategy
from softcount.models.statespace.time_base import TimeBase


def make_fit_problem(
    inputs: StateSpaceInputs,
    n_states: int,
    sampling_rate: float | None,
    init: Mapping[str, object] | None,
    fixed: Fixed,
    learn_initial: bool | Literal["auto"],
    stops_early: bool,
) -> FitProblem[StateSpaceModel]:
    """Build the model and its data. The parameters are the settings of `StateSpace`.

    Raises
    ------
    DataError
        If the data cannot determine the parameters.
    """
    data, time_base, statistics = inputs.encode_training_data(sampling_rate)
    if learn_initial == "auto":
        learn_initial = bool(data.weights.sum() > 2 * n_states)
    channels, input_scales = ChannelStatistics.from_data(data), data.input_rows.std(axis=0)
    model = StateSpaceModel(n_states, channels, init, fixed, learn_initial, input_scales.tolist())
    model.check_singular_noise()
    model.time_base, model.input_columns = time_base, inputs.input_columns
    n_parameters = model.count_free_params()
    if model.space.uninitialized_names and (value_count := data.count_values()) <= n_parameters:
        raise DataError(
            f"the data have {value_count:g} observed values, too few for {n_parameters:,} "
            "parameters; pass one row for each step and one column for each channel, or reduce ",
            Option("n_states"),
        )
    if not np.all(model.space.fixed_masks.get("transitions", False)):
        model.mode_check = ModeCheck(data)
    return FitProblem(
        Schema.from_inputs(inputs),
        model,
        data,
        format_degenerate_columns(statistics, find_dependencies(statistics)),
        make_strategy(model, model.mode_check if stops_early else None),
        n_parameters=n_parameters,
    )


def serialize_structure(model: StateSpaceModel) -> State:
    """Return what `restore_model` needs in addition to the schema and the parameters."""
    reference = model.reference_modes
    return {
        "time_base": vars(model.time_base),
        "input_columns": list(model.input_columns),
        "reference_modes": None if reference is None else reference.to_state(),
    }


def restore_model(
    schema: Schema, structure: State, params: State, n_states: int, sampling_rate: float | None
) -> StateSpaceModel:
    """Build the model of a file. `structure` is empty for format 1 and for known parameters."""
    has_structure = "time_base" in structure
    input_columns = get_field(structure, "input_columns", list) if has_structure else []
    n_inputs = to_float_array("input_gains", params.get("input_gains", ())).size // n_states
    used_input_count = sum(name in input_columns for name in schema.used_columns)
    if input_columns and not len(input_columns) == used_input_count == n_inputs:
        raise DataError("input_columns must name a used column for each column of input_gains")
    channels = ChannelStatistics.from_channel_count(len(schema.used_columns) - len(input_columns))
    model = StateSpaceModel(n_states, channels, params, input_scales=[1.0] * n_inputs)
    model.input_columns, model.time_base = input_columns, TimeBase.from_rate(sampling_rate)
    if has_structure:
        model.time_base = TimeBase.from_state(get_field(structure, "time_base", dict))
        if (reference := get_field(structure, "reference_modes")) is not None:
            model.reference_modes = ReferenceModes.from_state(reference)
    return model
