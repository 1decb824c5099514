"""The mapping between known class labels and the components of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.core.validation import to_float_array
from softcount.data.categories import (
    decode_levels,
    factorize_values,
    get_level_indices,
    merge_codes,
    sort_levels,
)
from softcount.data.state import State, get_distinct_values, get_field


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Assigns each component to a class.

    Parameters
    ----------
    classes : sequence
        The training labels, followed by a generated name for each component that has no label.
        Such a component can model a group that occurs only among the unlabelled rows.
    class_indices : ndarray of shape (n_components,)
        The index in `classes` of each component's class.
    n_labelled_classes : int
        The number of training labels.
    """

    classes: Sequence[Any]
    class_indices: Array
    n_labelled_classes: int

    @classmethod
    def from_labels(
        cls, labels: Array, n_components: int, components_per_label: int
    ) -> tuple[Self | None, Array | None]:
        """Create the map for training labels, and encode them.

        Parameters
        ----------
        labels : ndarray of shape (n_rows,)
            None or NaN where the label is unknown.
        n_components, components_per_label : int

        Returns
        -------
        label_map : LabelMap or None
        label_codes : ndarray of shape (n_rows,) or None
            Both are None if no row has a label.

        Raises
        ------
        DataError
            If there are too few components for the labels.
        """
        classes = sort_levels(merge_codes(*_factorize_labels(labels))[1])
        if not classes:
            return None, None
        if classes[:2] == [-1, 0] and not pd.isna(labels).any():
            classes = _resolve_minus_one(classes, labels, n_components // components_per_label)
        required_count = components_per_label * len(classes)
        if (unlabelled_count := n_components - required_count) < 0:
            raise DataError(
                f"the {len(classes)} labels ({format_list(classes)}) need {required_count} "
                f"components, but the model has {n_components}; an unknown label is None or NaN"
            )
        component_counts = [components_per_label] * len(classes) + [1] * unlabelled_count
        label_map = cls(
            classes + _name_unlabelled_classes(classes, unlabelled_count),
            np.repeat(range(len(component_counts)), component_counts),
            len(classes),
        )
        return label_map, label_map.encode(labels, str)

    def to_state(self) -> State:
        """Return the map as it is stored in a model file."""
        return {
            "classes": self.classes,
            "owners": self.class_indices,
            "n_given": self.n_labelled_classes,
        }

    @classmethod
    def from_state(cls, state: object, n_components: int) -> Self:
        """Create the map that `to_state` returned, for a model with `n_components`.

        Raises
        ------
        DataError
            If a field is missing or invalid.
        """
        classes = get_distinct_values(state, "classes")
        class_indices = to_float_array("owners", get_field(state, "owners"))
        if class_indices.shape != (n_components,) or set(class_indices) != set(range(len(classes))):
            raise DataError("the labels do not match the components")
        return cls(classes, class_indices.astype(np.intp), get_field(state, "n_given", int))

    def encode(self, labels: Array, format_location: Callable[[int], str]) -> Array:
        """Encode labels as class indices.

        Parameters
        ----------
        labels : ndarray of shape (n_rows,)
        format_location : callable
            Formats the location of a row, for the error message.

        Returns
        -------
        ndarray of uint32, shape (n_rows,)
            `len(classes)` where the label is unknown.

        Raises
        ------
        DataError
            If a label is not in `classes`.
        """
        codes, values = _factorize_labels(labels)
        indices = get_level_indices(self.classes, values, match_variants=True)
        if -1 in values and indices[values.index(-1)] < 0:
            indices[values.index(-1)] = len(self.classes)
        if (indices < 0).any():
            code = int(np.argmin(indices))
            row = int(np.argmax(codes == code))
            raise DataError(f"{format_location(row)}: the model has no label {values[code]!r}")
        return np.append(indices, len(self.classes)).astype(np.uint32)[codes]

    def mask_unknown_labels(self, labels: Array) -> Array:
        """Return `labels` (n_rows,), with None in place of those that training lacked."""
        codes, values = _factorize_labels(labels)
        trained_classes = self.classes[: self.n_labelled_classes]
        indices = get_level_indices(trained_classes, values, match_variants=True)
        return np.where(np.append(indices, -1)[codes] < 0, np.array(None), labels)

    def decode_classes(self, class_indices: Array) -> Array:
        """Return the label of each of `class_indices`, in an array of the same shape."""
        return decode_levels(self.classes, class_indices)

    @property
    def allowed_mask(self) -> Array:
        """Whether each component may emit a row of each class, shape (n_components, n_classes)."""
        return self.class_indices[:, None] == np.arange(len(self.classes))

    @property
    def component_names(self) -> list[Any]:
        """The label of each component, with a number appended if any label has several."""
        indices = self.class_indices
        if len(indices) == len(self.classes):
            return list(self.classes)
        ranks = np.arange(len(indices)) - np.searchsorted(indices, indices)
        return [f"{self.classes[i]} {rank + 1}" for i, rank in zip(indices, ranks, strict=True)]


def _factorize_labels(labels: Array) -> tuple[Array, list[Any]]:
    try:
        return factorize_values(pd.Series(labels).infer_objects())
    except TypeError:
        raise DataError("labels must be numbers or text, one for each row") from None


def _resolve_minus_one(classes: list[Any], labels: Array, max_class_count: int) -> list[Any]:
    """Return `classes`, without -1 if that marks an unknown label, as it does in scikit-learn."""
    is_majority = 2 * np.count_nonzero(labels == -1) > len(labels)
    if len(classes) > max_class_count:
        return classes[1:]
    if len(classes) == max_class_count and not is_majority:
        return classes
    raise DataError(
        "the label -1 could be a class or an unknown label; pass None or NaN for an unknown label, "
        "or rename the class"
    )


def _name_unlabelled_classes(labels: list[Any], count: int) -> list[Any]:
    if all(type(label) is int for label in labels):
        return list(range(labels[-1] + 1, labels[-1] + 1 + count))
    names = (f"other {number}" for number in range(1, count + len(labels) + 1))
    return [name for name in names if name not in labels][:count]
