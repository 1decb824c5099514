"""A Dask array, frame or bag as partitions. Importing this module imports Dask."""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from softcount.core.errors import DataError
from softcount.partitioned.dask_cluster import DaskCollection
from softcount.partitioned.partitions import Partition
from softcount.partitioned.splitting import (
    is_dask,
    is_dask_frame,
    snap_to_sequence_ends,
    split_by_partition,
)


def open_dask_partitions(data: Any, fit_params: Mapping[str, Any]) -> DaskCollection:
    """Pair each partition of a Dask collection with its part of the other arguments.

    Parameters
    ----------
    data : Dask array, DataFrame, Series or bag
    fit_params : mapping
        Column names, Dask collections or, if `data` is an array, in-memory values.

    Returns
    -------
    DaskCollection of Partition

    Raises
    ------
    DataError
        If an argument cannot be aligned with the partitions of `data`.
    """
    if not hasattr(data, "to_delayed"):
        raise DataError(f"expected a Dask array, DataFrame or bag, not a {type(data).__name__}")
    offsets = None
    if hasattr(data, "chunks") and not np.isnan(data.shape[0]):
        offsets = snap_to_sequence_ends([0, *accumulate(data.chunks[0])], fit_params)
    nodes = _to_nodes(data, offsets)
    partition_count = len(nodes)

    lazy_roles = [role for role, values in fit_params.items() if is_dask(values)]
    for role in lazy_roles:
        if offsets and getattr(fit_params[role], "shape", (None,))[0] != offsets[-1]:
            raise DataError(f"{role} must be a Dask array with an entry for each row")
        role_nodes = _to_nodes(fit_params[role], offsets)
        if len(role_nodes) != partition_count:
            raise DataError(
                f"{role} has {len(role_nodes)} partitions, but the data have {partition_count}"
            )
        nodes += role_nodes

    eager_params = {role: values for role, values in fit_params.items() if role not in lazy_roles}
    tasks = []
    for index, params in enumerate(split_by_partition(eager_params, offsets, partition_count)):
        name, first_row = (
            ("", offsets[index]) if offsets and data.ndim < 3 else (f"partition {index}, ", 0)
        )
        make_partition = partial(_make_partition, lazy_roles, params, index, name, first_row)
        tasks.append((make_partition, range(index, len(nodes), partition_count)))
    return DaskCollection(nodes).map_tasks(tasks)


def _to_nodes(collection: Any, row_offsets: list[int] | None) -> list[Any]:
    """Return a `Delayed` for each partition. An array is rechunked to have entire rows."""
    if is_dask_frame(collection):
        # Full optimization merges Parquet partitions, by a factor that depends on the columns.
        return list(collection.simplify().to_delayed(optimize_graph=False))
    if not hasattr(collection, "chunks"):
        return list(collection.to_delayed())
    chunks: dict[int, int | tuple[int, ...]] = dict.fromkeys(range(1, collection.ndim), -1)
    if row_offsets is not None:
        chunks[0] = tuple(np.diff(row_offsets).tolist())
    return list(collection.rechunk(chunks).to_delayed().ravel())


def _make_partition(
    lazy_roles: list[str],
    eager_params: dict[str, Any],
    index: int,
    name: str,
    first_row: int,
    *values: Any,
) -> Partition:
    # A partition of a bag can be an iterator.
    X, *role_values = (value if hasattr(value, "shape") else list(value) for value in values)
    fit_params = eager_params | dict(zip(lazy_roles, role_values, strict=True))
    return Partition(X, fit_params, index, name, first_row)
