"""Per-partition results as a Dask collection. Importing this module imports Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from softcount.partitioned.dask_cluster import DaskCollection
from softcount.partitioned.partitions import PartitionedCollection


def to_dask_bag(results: PartitionedCollection) -> Any:
    """Return a lazy bag of the items of each result. An empty partition has the result None."""
    import dask.bag

    return dask.bag.from_delayed(_get_nodes(results.map_partitions(_to_list)))


def to_dask_array(results: PartitionedCollection, X: Any, meta: Any, is_aligned: bool) -> Any:
    """Return per-row results as a lazy array.

    Parameters
    ----------
    results : PartitionedCollection
        The result for each partition of `X`, or None for an empty partition.
    X : Dask array, DataFrame or Series
    meta : ndarray
        A result without rows.
    is_aligned : bool
        Whether each result has the rows of the corresponding partition of `X`.

    Returns
    -------
    Dask array
    """
    nodes = _get_nodes(results.map_partitions(partial(_replace_none, meta)))
    import dask.array

    row_counts = X.chunks[0] if is_aligned else [np.nan] * len(nodes)
    return dask.array.concatenate(
        [
            dask.array.from_delayed(node, (row_count, *meta.shape[1:]), meta=meta)
            for node, row_count in zip(nodes, row_counts, strict=True)
        ]
    )


def get_dask_meta(X: Any) -> Any:
    """Return the array, frame or series without rows that describes a Dask collection."""
    return X._meta  # noqa: SLF001 - Dask documents this attribute.


def infer_dask_meta(method: Callable[[Any], Any], example_rows: Any, X: Any) -> Any:
    """Return the result of `method` without rows, without computing any partition of `X`.

    Parameters
    ----------
    method : callable
        Returns a result for each row of in-memory data.
    example_rows : ndarray or DataFrame of shape (n_rows, n_columns)
    X : Dask array, DataFrame or Series

    Returns
    -------
    ndarray, DataFrame or Series
    """
    is_array = hasattr(X, "chunks")
    result = method(example_rows if is_array else pd.DataFrame(example_rows))
    if is_array or isinstance(result, np.ndarray):
        return np.asarray(result)[:0]
    return result.iloc[:0].set_axis(get_dask_meta(X).index)


def _get_nodes(collection: PartitionedCollection) -> list[Any]:
    assert isinstance(collection, DaskCollection)
    return list(collection.nodes)


def _replace_none(default: object, result: object) -> object:
    return default if result is None else result


def _to_list(result: Any) -> list[Any]:
    return [] if result is None else list(result)
