"""The table of estimates, errors and intervals that every kind of standard error has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from softcount.analysis.entry_labels import EntryLabels
from softcount.core.types import Array, Params


def make_parameter_table(
    labels: Mapping[str, EntryLabels],
    estimates: Params,
    errors: Params,
    intervals: Mapping[str, tuple[Array, Array]],
    notes: Mapping[str, Any],
) -> pd.DataFrame:
    """Return a row for each labelled entry, indexed by `parameter` and `entry`."""
    rows = []
    for name, entry_labels in labels.items():
        columns = [*map(np.asarray, (estimates[name], errors[name], *intervals[name], notes[name]))]
        for index, label in entry_labels.items():
            rows.append((name, label, *(column[index].item() for column in columns)))
    names = ["parameter", "entry", "estimate", "standard_error", "low", "high", "note"]
    return pd.DataFrame(rows, columns=names).set_index(names[:2])
