"""Conversion of per-component results to the user's labels, columns and container types."""

from typing import Any

import numpy as np

from softcount.core.types import Array, Rng
from softcount.data.inputs import FitInputs
from softcount.data.labels import LabelMap
from softcount.data.outputs import assemble_rows
from softcount.models.components.model import ModelT
from softcount.models.specs import FittedModel


def to_labels(components: Array, label_map: LabelMap | None) -> Array:
    """Return the label of each of `components`, or `components` itself without a `label_map`."""
    if label_map is None:
        return components
    return label_map.decode_classes(label_map.class_indices[components])


def sum_by_label(posteriors: Array, label_map: LabelMap | None) -> Array:
    """Add up the posteriors of the components of each label.

    Parameters
    ----------
    posteriors : ndarray of shape (n_rows, n_components)
    label_map : LabelMap or None

    Returns
    -------
    ndarray of shape (n_rows, n_classes)
        `posteriors` itself unless some label has several components.
    """
    if label_map is None or len(label_map.classes) == posteriors.shape[1]:
        return posteriors
    return posteriors @ label_map.allowed_mask.astype(np.float64)


def format_probabilities(posteriors: Array, inputs: FitInputs, label_map: LabelMap | None) -> Any:
    """Format posteriors as the result of `predict_proba`.

    Parameters
    ----------
    posteriors : ndarray of shape (n_rows, n_components)
    inputs : FitInputs
    label_map : LabelMap or None

    Returns
    -------
    ndarray, frame or list of ndarray
        One column for each label or, without a `label_map`, for each component.
    """
    names = label_map.classes if label_map else range(posteriors.shape[1])
    return inputs.format_output(sum_by_label(posteriors, label_map), names)


def sample_rows(fitted: FittedModel[ModelT], components: Array, rng: Rng) -> Any:
    """Draw one row from each of `components`.

    Parameters
    ----------
    fitted : FittedModel
    components : ndarray of shape (n_rows,)
    rng : Generator

    Returns
    -------
    DataFrame or ndarray of shape (n_rows, n_columns)
        A frame if the training columns had names.
    """
    columns = fitted.model.emission.sample(fitted.params, components, rng)
    return assemble_rows(columns, fitted.schema.has_names)
