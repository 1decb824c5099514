"""Alignment of labelled pandas objects by label."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.data.categories import get_level_indices


def align_rows(values: Any, index: pd.Index, name: str, allow_partial: bool = False) -> Any:
    """Reorder a Series or a frame to the row labels `index`.

    Labels that cannot identify the rows, such as a default index that differs from `index`, are
    ignored, so that the rows are matched by position.

    Parameters
    ----------
    values : object
        Anything but a pandas object is returned unchanged.
    index : Index
    name : str
        The name of the argument, for the error message.
    allow_partial : bool, default False
        Whether `values` may omit rows, which are then missing.

    Returns
    -------
    object

    Raises
    ------
    DataError
        If the labels are repeated, or match only in part.
    """
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(index):
        return values
    labels = values.index
    default_count = int(is_default_index(labels)) + int(is_default_index(index))
    if default_count == 2 or labels.nlevels != index.nlevels:
        return values
    is_present = index.isin(labels)
    if is_present.all() or (
        allow_partial and len(labels) < len(index) and labels.isin(index).all()
    ):
        if labels.is_unique and (index.is_unique or not is_default_index(labels)):
            return values.reindex(index)
        if default_count:
            return values
        problem = "its index has duplicate labels"
    elif default_count or not is_present.any():
        return values
    else:
        problem = f"its index lacks {format_list(index[~is_present])}"
    raise DataError(
        f"{name} cannot be aligned with the rows, because {problem}; pass its to_numpy() to match "
        "by position"
    )


def has_labelled_values(values: object) -> bool:
    """Return whether `values` is a mapping that contains a Series or a frame."""
    return isinstance(values, Mapping) and any(
        isinstance(value, pd.Series | pd.DataFrame) for value in values.values()
    )


def align_parameters(values: Any, label_lists: Sequence[Sequence[Hashable]]) -> Any:
    """Reorder the labelled axes of the values of `init` or `fixed`.

    Parameters
    ----------
    values : object
        A mapping from parameter name to value. Anything else is returned unchanged.
    label_lists : sequence of sequence of hashable
        The labels of the model's axes, such as its columns, levels and components, in order.

    Returns
    -------
    object
        An axis that has no known label keeps its order.

    Raises
    ------
    DataError
        If an axis has both known and unknown names.
    """
    if not isinstance(values, Mapping):
        return values
    aligned = dict(values)
    for name, value in values.items():
        if isinstance(value, pd.Series | pd.DataFrame):
            for axis, labels in enumerate(value.axes):
                aligned[name] = aligned[name].take(_order_axis(name, labels, label_lists), axis)
    return aligned


def _order_axis(
    name: str, labels: pd.Index, label_lists: Sequence[Sequence[Hashable]]
) -> Sequence[int]:
    if is_default_index(labels):
        return range(len(labels))
    matches = [get_level_indices(known, labels.tolist()) for known in label_lists]
    for indices in sorted(matches, key=lambda indices: indices.max(initial=0)):
        if (indices >= 0).all():
            return np.argsort(indices, kind="stable").tolist()
    for known, indices in zip(label_lists, matches, strict=True):
        if labels.inferred_type == "string" and (indices >= 0).any():
            raise DataError(
                f"{name} has the label {format_list(labels[indices < 0])}, but the model has "
                f"{format_list(known)}"
            )
    return range(len(labels))


def is_default_index(index: pd.Index) -> bool:
    """Return whether the labels are 0, 1, ..., which may be mere positions."""
    return index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))
