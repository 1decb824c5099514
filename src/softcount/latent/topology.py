"""Presets of the structural zeros of a Markov chain."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np

from softcount.core.errors import DataError, Option
from softcount.core.parameter_space import Fixed, parse_fixed
from softcount.core.validation import to_float_array

Topology: TypeAlias = Literal["full", "left_to_right"]

_ADVANCE_PROBABILITY = 0.1
_STOP_PROBABILITY = 0.01


def make_left_to_right_init(
    n_states: int, has_stop: bool, init: Mapping[str, object] | None, fixed: Fixed
) -> dict[str, object]:
    """Complete `init` with a chain that starts in state 0, and stays or advances by one state.

    Parameters
    ----------
    n_states : int
    has_stop : bool
        Whether each state can also move to STOP.
    init, fixed
        As for `HMM`.

    Returns
    -------
    dict

    Raises
    ------
    DataError
        If `init` has a positive probability that the topology excludes.
    """
    init = dict(init or {})
    transitions = _ADVANCE_PROBABILITY * np.eye(n_states, k=1)
    transitions += np.diag(1 - transitions.sum(axis=1))
    if has_stop:
        stop = to_float_array("stop", init.get("stop", _STOP_PROBABILITY)).reshape(-1, 1)
        transitions *= 1 - (stop if len(stop) == n_states else _STOP_PROBABILITY)
    for name, preset in {"start": np.eye(n_states)[0], "transitions": transitions}.items():
        if name not in init:
            if name not in parse_fixed(fixed):  # Only the caller's own values can be fixed.
                init[name] = preset
            continue
        value = to_float_array(name, init[name])
        if value.shape == preset.shape and len(excluded := np.argwhere((value > 0) > (preset > 0))):
            raise DataError(
                f"{name}{excluded[0].tolist()} is positive, but must be 0 with ",
                Option("topology", "left_to_right"),
            )
    return init
