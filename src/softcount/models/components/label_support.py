"""Detection of components that belong to a label, but describe only unlabelled rows."""

import numpy as np

from softcount.backends.base import ComponentEvaluator
from softcount.core.types import Params
from softcount.data.labels import LabelMap

# With fewer expected labelled rows, a component can lack them by chance.
_MIN_EXPECTED_COUNT = 10
_MIN_FRACTION_OF_EXPECTED = 0.05


def find_unsupported_components(
    params: Params, label_map: LabelMap | None, evaluator: ComponentEvaluator
) -> list[int]:
    """Return the components that have almost none of the labelled rows expected for their size.

    A spare component of one class can raise the likelihood by modelling unlabelled rows of another.
    It would then predict its own label for such rows, which no labelled row supports.
    """
    data = evaluator.data
    if label_map is None or data.label_codes is None:
        return []
    classes, is_labelled = label_map.class_indices, data.label_codes < len(label_map.classes)
    if len(label_map.classes) == len(classes) or is_labelled.all():
        return []
    assignments, weights = evaluator.predict_components(params), data.row_weights
    counts = np.bincount(assignments, weights, len(classes))
    labelled_counts = np.bincount(assignments, weights * is_labelled, len(classes))
    class_counts = np.maximum(np.bincount(classes, counts), np.finfo(float).tiny)
    expected_counts = counts * (np.bincount(classes, labelled_counts) / class_counts)[classes]
    is_unsupported = labelled_counts < _MIN_FRACTION_OF_EXPECTED * expected_counts
    return np.flatnonzero(is_unsupported & (expected_counts >= _MIN_EXPECTED_COUNT)).tolist()
