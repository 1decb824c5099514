"""Tag dictionaries: the tags that each word may have."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.formatting import to_python_scalar
from softcount.core.types import Array
from softcount.data.categories import (
    factorize_column,
    factorize_values,
    get_level_indices,
    sort_levels,
)
from softcount.data.inputs import FitInputs
from softcount.data.labels import LabelMap
from softcount.models.components.model import TagDictionary


def validate_dictionary(dictionary: object) -> TagDictionary:
    """Convert a mapping from word to one or more tags to its canonical form.

    Parameters
    ----------
    dictionary : mapping

    Returns
    -------
    dict of str to list
        The distinct tags of each word, sorted.

    Raises
    ------
    DataError
        If `dictionary` is not a mapping, or a word has no tags or a tag of another type.
    """
    if not isinstance(dictionary, Mapping):
        type_name = type(dictionary).__name__
        raise DataError(
            Option("dictionary"), f" must map each word to its tags; this is a {type_name}"
        )
    entries: TagDictionary = {}
    for word, value in dictionary.items():
        tags = list(map(to_python_scalar, value if pd.api.types.is_list_like(value) else [value]))
        if not tags or not all(isinstance(tag, str | int) for tag in tags):
            raise DataError(
                f"the dictionary gives {word!r} the tags {value!r}; give one or more strings or "
                "integers, or omit the word to allow every tag"
            )
        entries[str(word)] = sort_levels(set(tags))
    return entries


def make_training_dictionary(inputs: FitInputs) -> TagDictionary | None:
    """Validate `inputs.dictionary`, and add to each entry the labels that its word has in `inputs`.

    Parameters
    ----------
    inputs : FitInputs

    Returns
    -------
    dict of str to list, or None
        None if there is no dictionary.
    """
    if inputs.dictionary is None:
        return None
    entries = validate_dictionary(inputs.dictionary)
    if inputs.labels is not None and len(inputs.table.columns) == 1:
        word_codes, words = factorize_column(inputs.table, 0)
        tag_codes, tags = factorize_values(pd.Series(inputs.labels).infer_objects())
        pairs = np.column_stack([word_codes, tag_codes])
        for word_code, tag_code in np.unique(pairs[pairs.min(axis=1) >= 0], axis=0):
            if (word := str(words[word_code])) in entries:
                entries[word] = sort_levels({*entries[word], tags[tag_code]})
    return entries


def make_label_map(
    dictionary: TagDictionary | None, labels: Array | None, state_count: int, states_per_label: int
) -> tuple[LabelMap | None, Array | None]:
    """Call `LabelMap.from_labels` with the tags of `dictionary` as additional classes.

    Parameters
    ----------
    dictionary : dict of str to list, or None
    labels : ndarray of shape (n_rows,), or None
    state_count, states_per_label : int

    Returns
    -------
    label_map : LabelMap or None
    label_codes : ndarray of shape (n_rows,), or None
        None without `labels`.
    """
    if not dictionary:
        if labels is None:
            return None, None
        return LabelMap.from_labels(labels, state_count, states_per_label)
    tags = np.array([*set().union(*dictionary.values())], dtype=object)
    values = tags if labels is None else np.concatenate([labels.astype(object), tags])
    label_map, codes = LabelMap.from_labels(values, state_count, states_per_label)
    return label_map, None if codes is None or labels is None else codes[: len(labels)]


def compute_allowed_emissions(
    dictionary: TagDictionary, symbols: Sequence[object], label_map: LabelMap
) -> Array:
    """Determine which states may emit each symbol.

    Parameters
    ----------
    dictionary : dict of str to list
    symbols : sequence of length V
        The vocabulary. Any state may emit a symbol that is not in `dictionary`.
    label_map : LabelMap

    Returns
    -------
    ndarray of bool of shape (n_states, V)

    Raises
    ------
    DataError
        If a tag of `dictionary` is not a class of `label_map`.
    """
    tags = [tag for entry in dictionary.values() for tag in entry]
    class_indices = get_level_indices(label_map.classes, tags)
    if (class_indices < 0).any():
        raise DataError(f"the model has no label {tags[np.argmin(class_indices)]!r}")
    symbol_indices = np.repeat(
        get_level_indices(symbols, list(dictionary)), [len(entry) for entry in dictionary.values()]
    )
    in_vocabulary = symbol_indices >= 0
    allowed = np.ones((len(label_map.classes), len(symbols)), dtype=bool)
    allowed[:, symbol_indices[in_vocabulary]] = False
    allowed[class_indices[in_vocabulary], symbol_indices[in_vocabulary]] = True
    return allowed[label_map.class_indices]
