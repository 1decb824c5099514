"""The group of each person."""

from collections.abc import Hashable, Sequence

import numpy as np

from softcount.core.errors import DataError, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.categories import factorize_values, get_level_indices, order_levels
from softcount.data.inputs import FitInputs
from softcount.models.irt.design import ItemDesign
from softcount.models.irt.patterns import GroupedResponses

_MAX_GROUP_COUNT = 200
_MIN_GROUP_SIZE = 3


def infer_groups(inputs: FitInputs) -> tuple[list[Hashable], Array | None]:
    """Return the sorted names of the training groups, and each person's index into them.

    Raises
    ------
    DataError
        If a group is missing or too small, or there are too many groups.
    """
    if inputs.groups is None:
        return [], None
    full_table, column = inputs.full_table, inputs.role_columns.get("groups")
    dtype = None if column is None else full_table.select([column]).get_dtype(0)
    names = order_levels(dtype, factorize_values(inputs.groups)[1])
    if len(names) > _MAX_GROUP_COUNT:
        raise DataError(
            Option("groups"), f" has {len(names):,} groups, but the limit is {_MAX_GROUP_COUNT}"
        )
    codes = encode_groups(inputs, names)
    assert codes is not None
    sizes = np.maximum(np.bincount(codes), np.bincount(codes, inputs.weights))
    if small := [name for name, size in zip(names, sizes, strict=True) if size < _MIN_GROUP_SIZE]:
        raise DataError(
            f"group {format_list(small)} has fewer than {_MIN_GROUP_SIZE} people, so its mean and "
            "variance cannot be estimated; merge it with another group"
        )
    return names, codes


def check_group_responses(design: ItemDesign, data: GroupedResponses) -> None:
    """Raise `DataError` if a group's responses leave its mean ability without a finite estimate."""
    levels, highest = np.arange(design.scores.shape[1]), design.level_counts[:, None] - 1
    for name, group in zip(design.group_names, data.groups, strict=False):
        is_used = (group.count_responses().reshape(design.scores.shape) > 0) & (highest > 0)
        if not (is_used & (levels > 0)).any() or not (is_used & (levels < highest)).any():
            raise DataError(
                f"group {name!r} has only the highest responses, only the lowest, or none, so its "
                "mean ability cannot be estimated; merge it with another group"
            )


def encode_groups(inputs: FitInputs, names: Sequence[Hashable]) -> Array | None:
    """Return each person's index into `names`, or None for a single population.

    Raises
    ------
    DataError
        If `inputs` has a missing or unknown group, or has groups only if `names` is empty.
    """
    if inputs.groups is None:
        if names:
            raise DataError(
                f"the model has the groups {format_list(names)}; set ",
                Option("groups"),
                " to each person's group",
            )
        return None
    if not names:
        raise DataError("the model was fitted without ", Option("groups"))
    codes, values = factorize_values(inputs.groups)
    indices = np.append(get_level_indices(names, values), -1)[codes]
    if indices.min() < 0:
        row = int(np.argmin(indices))
        problem = "is missing" if codes[row] < 0 else f"{values[codes[row]]!r} is unknown"
        raise DataError(
            f"{inputs.table.format_location(row)}: the group {problem}; expected one of "
            f"{format_list(names)}"
        )
    return indices
