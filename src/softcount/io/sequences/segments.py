"""Run-length encoding of label sequences."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.roles import is_nested


class _Runs(NamedTuple):
    starts: Array
    ends: Array
    states: Array


def segments(
    labels_per_sequence: Sequence[Any], names: Sequence[Any] | None = None
) -> pd.DataFrame:
    """List the runs of equal labels in each sequence.

    Parameters
    ----------
    labels_per_sequence : sequence of array-like of shape (n_steps,)
        The label of each step of each sequence. The labels of a single sequence are also accepted.
    names : sequence, optional
        The name of each sequence. The default is its zero-based index.

    Returns
    -------
    pandas.DataFrame
        One row for each run, with the columns ``sequence``, ``start``, ``end`` and ``state``.
        As in a BED file, positions are zero-based and ``end`` is exclusive.

    Raises
    ------
    DataError
        If `names` has the wrong length, or a sequence of labels is not one-dimensional.
    """
    if len(labels_per_sequence) and not is_nested(labels_per_sequence):
        labels_per_sequence = [labels_per_sequence]
    sequence_count = len(labels_per_sequence)
    names = range(sequence_count) if names is None else names
    if len(names) != sequence_count:
        raise DataError(f"There are {len(names)} names for {sequence_count} sequences.")
    sequence_runs = [_find_runs(np.asarray(labels)) for labels in labels_per_sequence]
    sequence_names = pd.Index(names).repeat([len(runs.starts) for runs in sequence_runs])
    # An empty list converts to a float array, which would promote all states to float.
    nonempty_runs = [runs for runs in sequence_runs if len(runs.starts)]
    nonempty_runs = nonempty_runs or [_find_runs(np.empty(0, dtype=int))]
    starts, ends, states = map(np.concatenate, zip(*nonempty_runs, strict=True))
    return pd.DataFrame({"sequence": sequence_names, "start": starts, "end": ends, "state": states})


def _find_runs(labels: Array) -> _Runs:
    if labels.ndim != 1:
        raise DataError(
            f"Expected one label for each step, but a sequence has shape {labels.shape}."
        )
    boundary_mask = np.ones(len(labels) + 1, dtype=bool)
    boundary_mask[1:-1] = labels[1:] != labels[:-1]
    boundaries = np.flatnonzero(boundary_mask)
    return _Runs(boundaries[:-1], boundaries[1:], labels[boundaries[:-1]])
