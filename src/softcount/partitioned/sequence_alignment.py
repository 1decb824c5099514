"""Repartitioning that keeps each sequence within one partition."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, issue_warning
from softcount.core.formatting import to_python_scalar
from softcount.core.types import Array
from softcount.data.roles import is_nested
from softcount.partitioned.partitions import (
    Partition,
    PartitionedCollection,
    TaskSpec,
    add_error_context,
    concatenate_rows,
)
from softcount.partitioned.sources import TableScan
from softcount.partitioned.splitting import is_dask, is_dask_bag
from softcount.partitioned.streaming import StreamedCollection


def align_to_sequences(
    partitions: PartitionedCollection, data: Any, fit_params: Mapping[str, Any]
) -> PartitionedCollection:
    """Repartition the input so that no sequence crosses a partition boundary.

    Parameters
    ----------
    partitions : PartitionedCollection of Partition
    data, fit_params
        The input from which `partitions` were opened. Without `groups` or `lengths`, each file of
        a scan is one sequence.

    Returns
    -------
    PartitionedCollection of Partition

    Raises
    ------
    DataError
        If that would require merging partitions that the user or a cluster defined.
    """
    if fit_params.get("groups") is not None:
        can_merge = not is_dask(data) and isinstance(partitions, StreamedCollection)
        return _align_to_groups(partitions, can_merge)
    has_lengths = fit_params.get("lengths") is not None
    if has_lengths or len(partitions) == 1 or getattr(data, "ndim", 0) == 3:
        return partitions.map_partitions(partial(_normalize_sequences, allow_flat=True))
    if is_dask_bag(data) or (isinstance(data, TableScan) and not data.file_names[0]):
        return partitions.map_partitions(partial(_normalize_sequences, allow_flat=False))
    if is_dask(data):
        raise DataError(
            f"the data are one sequence, which their {len(partitions)} partitions would split; "
            "identify the sequences with groups or lengths, or use one partition"
        )
    file_names = data.file_names if isinstance(data, TableScan) else [""] * len(partitions)
    files = groupby(range(len(partitions)), key=file_names.__getitem__)
    return partitions.map_tasks([(merge_partitions, list(indices)) for _, indices in files])


def _normalize_sequences(partition: Partition, allow_flat: bool) -> Partition:
    """Convert lists of numbers to arrays, since lists of equal length are otherwise ambiguous."""
    items = partition.X
    if not isinstance(items, list) or not items:
        return partition
    if not is_nested(items):
        if allow_flat:
            return partition
        raise DataError(
            f"{partition.name}item 0 is {items[0]!r}; each item must be an entire sequence, such "
            "as a list of words, so that no partition boundary splits one"
        )
    return replace(partition, X=[np.array(x) if _is_number_list(x) else x for x in items])


def _is_number_list(item: object) -> bool:
    return isinstance(item, list | tuple) and all(isinstance(x, int | float) for x in item)


class _PartitionGroups(NamedTuple):
    """The distinct group ids of a partition, and the ids of its first and last rows."""

    ids: Array
    first_id: Any
    last_id: Any


def _get_group_ids(partition: Partition) -> Array:
    with add_error_context(partition.name):
        ids = partition.get_role_values("groups")
        if ids is None or ids.shape != (partition.item_count,):
            raise DataError("groups must have one entry for each row")
    return ids


def _summarize_groups(partition: Partition) -> _PartitionGroups | None:
    ids = _get_group_ids(partition) if partition.item_count else np.empty(0)
    ids = ids[pd.notna(ids)]  # A missing id is reported later, with its row.
    return _PartitionGroups(pd.unique(ids), ids[0], ids[-1]) if len(ids) else None


class _GroupLayout(NamedTuple):
    """Which groups cross partition boundaries. The keys are partition indices."""

    summaries: dict[int, _PartitionGroups]
    source_indices: dict[int, list[int]]  # The partition, and those that continue its last group.
    moved_ids: dict[int, list[Any]]  # The group that continues from an earlier partition.
    problem: str | None  # Describes a group that is not contiguous.


def _find_group_layout(partitions: PartitionedCollection, can_merge: bool) -> _GroupLayout:
    """Locate the groups in one pass. Unless `can_merge`, raise if one is not contiguous."""
    all_summaries = enumerate(partitions.collect_results(_summarize_groups))
    summaries = {index: summary for index, summary in all_summaries if summary}
    source_indices = {index: [index] for index in range(len(partitions))}
    retained_ids, moved_ids = {}, {}
    target = None  # The partition that begins the group in which the previous partition ends.
    for index, summary in summaries.items():
        retained_ids[index] = summary.ids
        if target is not None and summary.first_id == summaries[target].last_id:
            source_indices[target].append(index)
            retained_ids[index], moved_ids[index] = summary.ids[1:], [summary.first_id]
            if summary.last_id == summary.first_id:
                continue
        target = index
    if (problem := _describe_split_group(retained_ids)) and not can_merge:
        raise DataError(f"{problem}; sort the rows by sequence")
    return _GroupLayout(summaries, source_indices, moved_ids, problem)


def extract_spanning_groups(partitions: PartitionedCollection) -> PartitionedCollection:
    """Return each group that crosses a partition boundary, as a list of its `Partition` parts.

    Raises
    ------
    DataError
        If a group is not contiguous.
    """
    layout = _find_group_layout(partitions, can_merge=False)
    return partitions.map_tasks(
        [
            (partial(_select_group_parts, layout.summaries[index].last_id), indices)
            for index, indices in layout.source_indices.items()
            if len(indices) > 1
        ]
    )


def _select_group_parts(group_id: Any, *partitions: Partition) -> list[Partition]:
    return [select_rows(part, match_groups(part, [group_id])) for part in partitions]


def _align_to_groups(partitions: PartitionedCollection, can_merge: bool) -> PartitionedCollection:
    """Move a group that spans consecutive partitions to the first of them.

    If a group is not contiguous, all partitions are merged if `can_merge`; otherwise this raises.
    """
    summaries, source_indices, moved_ids, problem = _find_group_layout(partitions, can_merge)
    if problem:
        issue_warning(
            f"{problem}, so the data are read into memory; to stream them, sort them by sequence"
        )
        return partitions.map_tasks([(merge_partitions, range(len(partitions)))])
    tasks: list[TaskSpec] = []
    for index, indices in source_indices.items():
        last_ids = [summaries[index].last_id] if index in summaries else []
        tasks.append((partial(_move_boundary_groups, moved_ids.get(index, []), last_ids), indices))
    return partitions.map_tasks(tasks)


def _describe_split_group(ids_by_partition: dict[int, Array]) -> str | None:
    """Describe the first group that occurs in two partitions, if there is one."""
    if not ids_by_partition:
        return None
    all_ids = pd.Series(np.concatenate(list(ids_by_partition.values())))
    if not (is_duplicate := all_ids.duplicated()).any():
        return None
    group_id = all_ids[is_duplicate].iloc[0]
    first, second, *_ = (i for i, ids in ids_by_partition.items() if (ids == group_id).any())
    return (
        f"sequence {to_python_scalar(group_id)!r} has rows in partitions {first} and {second}, "
        "with other sequences between them"
    )


def _move_boundary_groups(
    removed_ids: list[Any], appended_ids: list[Any], partition: Partition, *following: Partition
) -> Partition:
    """Drop the groups `removed_ids`, and append the rows of `appended_ids` from `following`."""
    if removed_ids:
        partition = select_rows(partition, ~match_groups(partition, removed_ids))
    tails = (select_rows(other, match_groups(other, appended_ids)) for other in following)
    return merge_partitions(partition, *tails)


def match_groups(partition: Partition, ids: list[Any]) -> Array:
    """Return the mask of the rows whose group is one of `ids`."""
    return pd.Series(_get_group_ids(partition)).isin(ids).to_numpy()


def select_rows(partition: Partition, mask: Array) -> Partition:
    """Return the rows of a partition, and of its arguments, at which `mask` is True."""
    fit_params = {
        role: values if isinstance(values, str) else _to_rows(values)[mask]
        for role, values in partition.fit_params.items()
    }
    first_row = partition.first_row + int(np.argmax(mask))
    return replace(partition, X=partition.X[mask], fit_params=fit_params, first_row=first_row)


def _to_rows(values: Any) -> Any:
    """Convert per-row values to an array, except a Series, whose name identifies its column."""
    return values if isinstance(values, pd.Series) else np.asarray(values)


def merge_partitions(*partitions: Partition) -> Partition:
    """Concatenate partitions. The result has the name and index of the first."""
    first = partitions[0]
    if len(partitions) == 1:
        return first
    fit_params = {
        role: values
        if isinstance(values, str)
        else concatenate_rows([_to_rows(partition.fit_params[role]) for partition in partitions])
        for role, values in first.fit_params.items()
    }
    X = concatenate_rows([partition.X for partition in partitions])
    return replace(first, X=X, fit_params=fit_params)
