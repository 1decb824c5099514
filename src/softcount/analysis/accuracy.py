"""`accuracy`: the agreement of predicted states or tags with gold labels."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy import sparse

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.data.alignment import align_rows
from softcount.data.categories import factorize_values, get_level_indices, merge_codes
from softcount.data.roles import is_nested
from softcount.data.weights import validate_weights


@dataclass(frozen=True)
class Accuracy:
    """The fractions of the labelled positions that are predicted correctly.

    Attributes
    ----------
    plain : float
        The prediction must equal the gold label.
    many_to_one : float
        After mapping each state to its most frequent gold label.
    one_to_one : float
        After the best mapping in which no two states have the same label.
    n_labelled : int
    """

    plain: float
    many_to_one: float
    one_to_one: float
    n_labelled: int


def accuracy(gold: Any, predicted: Any, *, sample_weight: Any = None) -> Accuracy:
    """Compare predictions with gold labels, position by position or, for Series, by index.

    Parameters
    ----------
    gold : array-like of shape (n_positions,), or list of sequences
        None or NaN marks a position, or an entire sequence, that is unlabelled and not scored.
    predicted : array-like of shape (n_positions,), or list of sequences
        A missing prediction counts as incorrect.
    sample_weight : array-like of shape (n_positions,), optional

    Returns
    -------
    Accuracy

    Raises
    ------
    DataError
        If the lengths differ, or no position has a gold label.
    """
    if gold is None:
        raise DataError("there are no gold labels")
    if is_nested(predicted) and (is_nested(gold) or len(gold) == len(predicted)):
        gold = _align_gold_sequences(gold, predicted)
    if isinstance(predicted, pd.Series):
        gold = align_rows(gold, predicted.index, "gold", allow_partial=True)
    if index_sources := [values for values in (predicted, gold) if isinstance(values, pd.Series)]:
        sample_weight = align_rows(sample_weight, index_sources[0].index, "sample_weight")
    gold_codes, labels = _encode_labels(gold, "gold")
    predicted_codes, states = _encode_labels(predicted, "predicted")
    count = len(gold_codes)
    if count != len(predicted_codes):
        raise DataError(f"there are {count} gold labels, but {len(predicted_codes)} predictions")
    weights = np.ones(count)
    if sample_weight is not None:
        if np.shape(sample_weight) != weights.shape:
            raise DataError(
                Option("sample_weight"), f" must have a weight for each of {count} positions"
            )
        weights = validate_weights(np.asarray(sample_weight), "position {}".format)
    is_labelled = gold_codes >= 0
    if not (total := weights[is_labelled].sum()):
        raise DataError("no position has a gold label")
    mask = is_labelled & (predicted_codes >= 0)
    entries = weights[mask], (predicted_codes[mask], gold_codes[mask])
    confusion = sparse.coo_array(entries, shape=(len(states), len(labels))).toarray()
    label_indices = get_level_indices(labels, states, match_variants=True)
    is_label = label_indices >= 0
    return Accuracy(
        plain=float(confusion[is_label, label_indices[is_label]].sum() / total),
        many_to_one=float(confusion.max(axis=1).sum() / total),
        one_to_one=float(
            confusion[scipy.optimize.linear_sum_assignment(confusion, maximize=True)].sum() / total
        ),
        n_labelled=int(is_labelled.sum()),
    )


def _align_gold_sequences(gold: Any, predicted: Any) -> list[Any]:
    """Return `gold` with one label, or None, for every prediction."""
    if len(gold) != len(predicted):
        raise DataError(f"there are {len(gold)} gold sequences, but {len(predicted)} predicted")
    aligned = []
    for index, (labels, path) in enumerate(zip(gold, predicted, strict=True)):
        labels = [None] * len(path) if labels is None else labels
        aligned.append(labels if pd.api.types.is_list_like(labels) else [labels])
        if len(aligned[-1]) != len(path):
            raise DataError(
                f"sequence {index} has {len(aligned[-1])} gold labels, but {len(path)} predicted"
            )
    return aligned


def _encode_labels(values: Any, name: str) -> tuple[Array, list[Any]]:
    try:
        flat = list(chain.from_iterable(values)) if is_nested(values) else values
        return merge_codes(*factorize_values(pd.Series(flat).infer_objects()))
    except (TypeError, ValueError):
        raise DataError(f"{name} must have one label, a number or a string, per position") from None
