"""Per-row results for a Dask frame, which can be assigned to it as columns.

Dask assigns by position only a result that derives from the frame through `map_partitions`. It
joins any other result on the index, which is often not unique. Its optimizer also merges and
renumbers partitions, so nothing here depends on a partition's number.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.formatting import to_python_scalar
from softcount.core.types import Array
from softcount.partitioned.dask_cluster import DaskCollection
from softcount.partitioned.partitions import Partition, PartitionedCollection
from softcount.partitioned.sequence_alignment import match_groups, merge_partitions, select_rows
from softcount.partitioned.splitting import is_dask
from softcount.runtime.threads import use_threads


def map_frame(
    compute_result: Callable[[Partition], Any],
    X: Any,
    fit_params: Mapping[str, Any],
    meta: pd.DataFrame | pd.Series,
    spanning_groups: PartitionedCollection | None,
) -> Any:
    """Apply a method lazily to each partition of a Dask frame.

    Parameters
    ----------
    compute_result : callable
        Returns a Series or frame with the rows of a partition, or None if it is empty.
    X : Dask DataFrame or Series
    fit_params : mapping
        Column names, or Dask Series with the partitions of `X`.
    meta : DataFrame or Series
        A result without rows.
    spanning_groups : PartitionedCollection or None
        The result of `extract_spanning_groups`, if the rows form sequences.

    Returns
    -------
    Dask DataFrame or Series
        With the partitions, divisions and index of `X`.
    """
    lazy_params = {role: values for role, values in fit_params.items() if is_dask(values)}
    column_params = {role: name for role, name in fit_params.items() if isinstance(name, str)}
    groups = DaskCollection([]) if spanning_groups is None else spanning_groups
    group_results = groups.map_partitions(partial(_GroupResult.from_parts, compute_result))
    assert isinstance(group_results, DaskCollection)
    make_mapper = partial(_FrameMapper, compute_result, column_params, list(lazy_params), meta)
    mapper = group_results.map_tasks(
        [(partial(_gather_results, make_mapper), range(len(groups)))]
    ).nodes[0]
    return X.map_partitions(
        _map_partition, mapper, *lazy_params.values(), meta=meta, enforce_metadata=False
    )


def infer_imputed_meta(meta: Any, numeric_columns: Set[Hashable]) -> Any:
    """Return the dtypes of the frame or Series `meta` after imputation, for every partition."""
    from dask.dataframe.utils import clear_known_categories

    def promote_dtype(column: pd.Series, is_numeric: bool) -> Any:
        is_nullable_integer = column.dtype.kind in "iu" and not isinstance(column.dtype, np.dtype)
        return "Float64" if is_numeric and is_nullable_integer else column.dtype

    if isinstance(meta, pd.Series):
        meta = meta.astype(promote_dtype(meta, bool(numeric_columns)))
    else:
        meta = meta.astype(
            {name: promote_dtype(meta[name], name in numeric_columns) for name in meta}
        )
    return clear_known_categories(meta, index=False)  # Imputation can add categories.


@dataclass(frozen=True, eq=False)
class _GroupResult:
    """The result for a sequence that spans several partitions."""

    group_id: Any
    row_hashes: Array
    part_offsets: list[int]
    result: Any

    @classmethod
    def from_parts(
        cls, compute_result: Callable[[Partition], Any], parts: list[Partition]
    ) -> "_GroupResult":
        group = merge_partitions(*parts)
        ids = group.get_role_values("groups")
        assert ids is not None
        offsets = np.cumsum([0, *(part.item_count for part in parts)]).tolist()
        return cls(ids[0], _hash_rows(group.X), offsets, compute_result(group))

    def get_result(self, rows: Any) -> Any:
        """Return the result for `rows`, which are one or more consecutive parts of the sequence."""
        hashes, count = _hash_rows(rows), len(rows)
        matches = [
            self.result.iloc[start : start + count]
            for start in self.part_offsets
            if start + count in self.part_offsets
            and np.array_equal(self.row_hashes[start : start + count], hashes)
        ]
        matches = [match for match in matches if match.index.equals(rows.index)] or matches
        matches = [match.set_axis(rows.index) for match in matches]
        if not matches or not all(match.equals(matches[0]) for match in matches):
            raise DataError(
                f"the partitions of sequence {to_python_scalar(self.group_id)!r} are identical or "
                "change between passes; use a unique index, or one partition for each sequence"
            )
        return matches[0]


@dataclass(frozen=True, eq=False)
class _FrameMapper:
    """The state that all tasks share. It is one node, so it is sent to each worker once."""

    compute_result: Callable[[Partition], Any]
    column_params: dict[str, str]
    lazy_roles: list[str]
    meta: Any
    group_results: Sequence[_GroupResult]

    def map_rows(self, rows: Any, role_values: Sequence[Any], index: int) -> Any:
        if not len(rows):
            return self.meta
        fit_params = self.column_params | dict(zip(self.lazy_roles, role_values, strict=True))
        partition = Partition(rows, fit_params, index, f"partition {index}, ")
        if not self.group_results:
            return self._cast_result(self.compute_result(partition))
        ids = partition.get_role_values("groups")
        assert ids is not None
        results, positions, remaining_mask = [], [], np.ones(len(rows), dtype=bool)
        present_ids = set(pd.unique(ids).tolist())
        for group in self.group_results:
            if to_python_scalar(group.group_id) in present_ids:
                mask = match_groups(partition, [group.group_id])
                results.append(group.get_result(rows[mask]))
                positions.append(np.flatnonzero(mask))
                remaining_mask &= ~mask
        if remaining_mask.any():
            results.append(self.compute_result(select_rows(partition, remaining_mask)))
            positions.append(np.flatnonzero(remaining_mask))
        result = pd.concat(map(self._cast_result, results))
        return result.iloc[np.argsort(np.concatenate(positions))]

    def _cast_result(self, result: Any) -> Any:
        """Promote the integer columns that happen to have no missing cell in this partition."""
        if isinstance(result, pd.Series):
            return result.astype("Float64") if self.meta.dtype == "Float64" else result
        names = [name for name, dtype in self.meta.dtypes.items() if dtype == "Float64"]
        return result.astype(dict.fromkeys(names, "Float64")) if names else result


def _gather_results(function: Callable[[Sequence[Any]], Any], *values: Any) -> Any:
    return function(values)


def _map_partition(
    rows: Any, mapper: _FrameMapper, *role_values: Any, partition_info: Any = None
) -> Any:
    with use_threads(1):  # Dask provides the parallelism.
        return mapper.map_rows(rows, role_values, partition_info["number"])


def _hash_rows(rows: Any) -> Array:
    return pd.util.hash_pandas_object(rows, index=False).to_numpy()
