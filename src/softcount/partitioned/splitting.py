"""Division among partitions of the arguments that accompany `X`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from softcount.core.errors import DataError
from softcount.data.sequences import validate_lengths


def is_dask(data: object) -> bool:
    """Return whether `data` is a Dask collection, without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def is_dask_bag(data: object) -> bool:
    """Return whether `data` is a Dask bag."""
    return is_dask(data) and not hasattr(data, "ndim")


def is_dask_frame(data: object) -> bool:
    """Return whether `data` is a Dask DataFrame or Series."""
    return is_dask(data) and hasattr(type(data), "map_partitions") and not is_dask_bag(data)


def snap_to_sequence_ends(row_offsets: Sequence[int], fit_params: Mapping[str, Any]) -> list[int]:
    """Move each partition boundary forward to the end of the sequence that it falls in.

    Parameters
    ----------
    row_offsets : sequence of int
        The first row of each partition, followed by the row count.
    fit_params : mapping
        Without `lengths`, the boundaries are unchanged.

    Returns
    -------
    list of int
    """
    if "lengths" not in fit_params:
        return list(row_offsets)
    ends = np.append(0, np.cumsum(validate_lengths(fit_params["lengths"], row_offsets[-1])))
    return np.unique(ends[np.searchsorted(ends, row_offsets)]).tolist()


def split_by_partition(
    fit_params: Mapping[str, Any], row_offsets: Sequence[int] | None, partition_count: int
) -> list[dict[str, Any]]:
    """Divide in-memory arguments among the partitions.

    Parameters
    ----------
    fit_params : mapping
        Column names, which every partition receives, or a value for each row or sequence.
    row_offsets : sequence of int or None
        The first row of each partition, followed by the row count; None if unknown.
    partition_count : int

    Returns
    -------
    list of dict
        The arguments of each partition.

    Raises
    ------
    DataError
        If values cannot be aligned with the partitions.
    """
    partition_params: list[dict[str, Any]] = [{} for _ in range(partition_count)]
    for role, values in fit_params.items():
        if isinstance(values, str):
            slices: list[Any] = [values] * partition_count
        elif row_offsets is None or is_dask(values):
            advice = "use groups" if role == "lengths" else "pass the name of a column"
            raise DataError(f"{role} cannot be matched to the partitions of these data; {advice}")
        else:
            offsets = row_offsets
            if "lengths" in fit_params and role in ("lengths", "sample_weight"):
                ends = np.cumsum(fit_params["lengths"])
                if len(values) == len(ends):  # One value for each sequence.
                    offsets = [0, *np.searchsorted(ends, row_offsets[1:], side="right")]
            if len(values) != offsets[-1]:
                raise DataError(f"{role} has {len(values)} entries, but needs {offsets[-1]}")
            values = values if isinstance(values, list) else np.asarray(values)
            slices = [values[start:stop] for start, stop in pairwise(offsets)]
        for params, partition_values in zip(partition_params, slices, strict=True):
            params[role] = partition_values
    return partition_params
