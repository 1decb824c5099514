"""Treats an estimated zero as an event that has not been observed yet, for inference on new data.

Maximum likelihood gives probability 0 to whatever the training data lack: every first state but
one, a transition, or a category within a component. Such a zero would override any evidence. It is
replaced by the probability of half an observation. Structural zeros and fixed entries are retained.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from softcount.core.domains import Domain, Probability, Simplex
from softcount.core.parameter_space import ParameterSpace
from softcount.core.types import Array, Params
from softcount.core.validation import check_positive
from softcount.data.categories import factorize_table
from softcount.data.encoded import EncodedData
from softcount.data.state import State, get_field
from softcount.data.table import Table
from softcount.families.categorical import Categorical
from softcount.families.protocols import SupportsTrialCount
from softcount.models.components.model import AnyComponentModel

# EM approaches 0 gradually, so an entry whose expected count is below this counts as 0.
_ZERO_COUNT_THRESHOLD = 0.01
_UNOBSERVED_COUNT = 0.5


@dataclass(frozen=True)
class TrainingSize:
    """The amount of data behind estimated parameters.

    Attributes
    ----------
    row_count, sequence_count : float
        Weighted, with weights whose mean is at least 1.
    """

    row_count: float
    sequence_count: float

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Read and validate the fields from a model file."""
        counts = {name: get_field(state, name) for name in ("row_count", "sequence_count")}
        for name, count in counts.items():
            check_positive(name, count)
        return cls(**counts)


def smooth_estimated_zeros(model: AnyComponentModel, params: Params, size: TrainingSize) -> Params:
    """Return `params` with each estimated zero replaced by a small positive value.

    Parameters
    ----------
    model : ComponentModel
    params : dict of str to ndarray
    size : TrainingSize

    Returns
    -------
    dict of str to ndarray
        A parameter without estimated zeros is the same array as in `params`.
    """
    uniform = np.full(model.n_components, 1 / model.n_components)
    row_counts = size.row_count * params.get("weights", uniform)
    state_counts = row_counts.reshape(len(params.get("start", uniform)), -1).sum(1, keepdims=True)
    chain_counts = {"start": np.array(size.sequence_count), "transitions": state_counts}
    trial_counts = {name: chain_counts[name] for name in chain_counts if name in params}
    for group in model.emission.groups:
        family = group.family
        if isinstance(family, SupportsTrialCount) and not family.has_open_vocabulary:
            name = group.prefix + family.location_parameter
            counts = row_counts.reshape(-1, *[1] * (params[name].ndim - 1))
            trial_counts[name] = counts * family.get_trial_count()
    return params | {
        name: _smooth_parameter(model.space, name, params[name], np.maximum(counts, 1.0))
        for name, counts in trial_counts.items()
    }


def _smooth_parameter(space: ParameterSpace, name: str, value: Array, trial_counts: Array) -> Array:
    domain: Domain = space.domains[name]
    distances = np.minimum(value, 1 - value) if isinstance(domain, Probability) else value
    is_zero = distances * trial_counts < _ZERO_COUNT_THRESHOLD
    for mask in (space.fixed_masks.get(name), domain.padding):
        if mask is not None:
            is_zero &= ~mask
    if (initial := space.initial_params.get(name)) is not None:
        is_zero &= value != initial  # Given, not estimated: EM never leaves an initial zero.
    if not is_zero.any():
        return value
    floor = _UNOBSERVED_COUNT / (trial_counts + 1)
    if isinstance(domain, Probability):
        return np.where(is_zero, np.clip(value, floor, 1 - floor), value)
    if isinstance(domain, Simplex):  # Together, the zeros of a row get at most one observation.
        floor = floor / np.maximum(_UNOBSERVED_COUNT * is_zero.sum(axis=-1, keepdims=True), 1.0)
    return space.apply_constraints(name, np.where(is_zero, np.maximum(value, floor), value), value)


def compute_unseen_log_probabilities(
    model: AnyComponentModel, params: Params, table: Table, data: EncodedData
) -> Array | None:
    """Compute the log-probability of each row's categories that did not occur in training.

    They are encoded as missing, so they favour no component. Their probability is half the
    least positive one of their column in any component, so they score below a known category.

    Parameters
    ----------
    model : ComponentModel
    params : dict of str to ndarray
    table : Table
    data : EncodedData
        The encoding of `table`.

    Returns
    -------
    ndarray of shape (n_rows,), or None
        None if every category is known.
    """
    log_probabilities = None
    pairs = zip(model.emission.iter_groups(params), data.encoded_groups, strict=True)
    for (group, family_params), codes in pairs:
        family = group.family
        if not isinstance(family, Categorical) or family.has_open_vocabulary:
            continue
        if codes.max(initial=0) < family.missing_code:
            continue
        is_unseen = codes == family.missing_code
        rows = np.flatnonzero(is_unseen.any(axis=1))
        is_unseen = is_unseen[rows] & (
            factorize_table(table.select(group.columns).select_rows(rows))[0] >= 0
        )
        if is_unseen.any():
            tables = family.get_level_probabilities(family_params)
            minima = [item[item > 0].min() / 2 for item in tables]
            if log_probabilities is None:
                log_probabilities = np.zeros(len(data))
            log_probabilities[rows] += is_unseen @ np.log(np.maximum(minima, 1e-300))
    return log_probabilities
