"""The canonical order of components, which does not depend on the start of the fit."""

from functools import cmp_to_key

import numpy as np

from softcount.core.types import Array, Params
from softcount.models.components.model import AnyComponentModel

TIE_TOLERANCE = 1e-3
"""Smaller differences are ties, in coordinates in which the data have a variance of about 1."""


def compute_component_order(model: AnyComponentModel, params: Params) -> Array:
    """Sort by label, then by the column means in turn; with any `init`, retain the order."""
    if model.space.initial_params:
        return np.arange(model.n_components)
    keys = model.emission.get_sort_keys(params)
    if label_map := model.label_map:
        label_keys = np.minimum(label_map.class_indices, label_map.n_labelled_classes)
        keys = np.column_stack([label_keys, keys])

    def compare_components(first: int, second: int) -> int:
        differences = keys[first] - keys[second]
        return -1 if differences[np.argmax(np.abs(differences) > TIE_TOLERANCE)] < 0 else 1

    return np.array(sorted(range(model.n_components), key=cmp_to_key(compare_components)))
