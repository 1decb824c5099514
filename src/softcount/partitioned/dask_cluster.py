"""Partitions that Dask computes. Importing this module imports Dask."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask

from softcount.partitioned.partitions import (
    Merge,
    PartitionedCollection,
    R,
    Reducer,
    SharedT,
    TaskSpec,
)
from softcount.partitioned.streaming import (
    Reader,
    SpillFile,
    StreamedCollection,
    pickle_out_of_band,
)
from softcount.runtime.threads import use_threads

FAN_IN = 16
"""The number of results that one task of a tree reduction merges."""

# A partition moves only if that reduces the maximum load by this fraction of its own load.
_MIN_REBALANCING_GAIN = 0.1


def get_current_client() -> Any:
    """Return the default `dask.distributed` client, or None if there is none."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


class DaskCollection(PartitionedCollection):
    """Values that are the nodes of a Dask task graph.

    Parameters
    ----------
    nodes : sequence of Delayed or Future
        Futures, once the collection is persisted on a cluster.
    """

    def __init__(self, nodes: Sequence[Any]) -> None:
        self.nodes = nodes

    @classmethod
    def from_readers(cls, readers: Sequence[Reader]) -> "DaskCollection":
        """Create the collection whose values the workers compute by calling `readers`."""
        return cls([]).map_tasks([(read, ()) for read in readers])

    def __len__(self) -> int:
        return len(self.nodes)

    def map_tasks(self, tasks: Sequence[TaskSpec]) -> "DaskCollection":
        # A function that many tasks use is one node, so it is sent to each worker once.
        functions = {id(function): function for function, _ in tasks}
        function_nodes = {key: dask.delayed(_OpaqueValue(f)) for key, f in functions.items()}
        return DaskCollection(
            [
                dask.delayed(_run_task)(function_nodes[id(f)], *(self.nodes[i] for i in indices))
                for f, indices in tasks
            ]
        )

    def persist_partitions(self) -> PartitionedCollection:
        """Store the values on the cluster's workers or, without a client, in a spill file."""
        if (client := get_current_client()) is None:
            readers = dask.compute(
                *self.map_partitions(SpillFile().store_value).nodes, scheduler="threads"
            )
            return StreamedCollection(readers, is_recomputable=True)
        futures = client.compute(list(map(dask.delayed(_wrap_with_size), self.nodes)))
        return DaskCollection(_rebalance_partitions(client, futures))

    def collect_results(self, function: Callable[[Any], R]) -> Sequence[R]:
        return dask.compute(*self.map_partitions(function).nodes)

    def reduce_partitions(self, function: Callable[[Any], R], merge: Merge[R]) -> R:
        add_merge_task = dask.delayed(partial(_merge_arguments, merge))
        return _tree_reduce(list(self.map_partitions(function).nodes), add_merge_task).compute()

    def make_reducer(self, shared: SharedT) -> Reducer[SharedT]:
        client = get_current_client()
        # Submitted rather than scattered, so that the scheduler can recreate it if a worker fails.
        shared_future = client.submit(_wrap_with_size, _OpaqueValue(shared), pure=False)

        def reduce_on_cluster(function: Callable[[SharedT, Any], R], merge: Merge[R]) -> R:
            function_future = client.submit(_wrap_with_size, _OpaqueValue(function), pure=False)
            leaves = client.map(
                _run_leaf, self.nodes, function=function_future, shared=shared_future, pure=False
            )
            add_merge_task = partial(client.submit, partial(_merge_arguments, merge), pure=False)
            return _tree_reduce(leaves, add_merge_task).result()

        return reduce_on_cluster


class _OpaqueValue:
    """A value that Dask does not traverse, with an explicit size.

    Dask would estimate a shard at a few bytes, and so move it between workers for any small gain.
    """

    def __init__(self, value: Any, byte_count: int = 0) -> None:
        self.value, self._byte_count = value, byte_count

    def __sizeof__(self) -> int:
        return self._byte_count


def _wrap_with_size(value: object) -> _OpaqueValue:
    header, buffers = pickle_out_of_band(value := _unwrap_value(value))
    return _OpaqueValue(value, len(header) + sum(map(len, buffers)))


def _unwrap_value(value: object) -> Any:
    return value.value if isinstance(value, _OpaqueValue) else value


def _run_task(function: _OpaqueValue, *arguments: object) -> Any:
    with use_threads(1):  # Dask provides the parallelism.
        return function.value(*map(_unwrap_value, arguments))


def _run_leaf(value: _OpaqueValue, function: _OpaqueValue, shared: _OpaqueValue) -> Any:
    return _run_task(function, shared, value)


def _merge_arguments(merge: Merge[R], *results: R) -> R:
    return merge(results)


def _tree_reduce(nodes: list[Any], add_merge_task: Callable[..., Any]) -> Any:
    while len(nodes) > 1:
        nodes = [add_merge_task(*nodes[i : i + FAN_IN]) for i in range(0, len(nodes), FAN_IN)]
    return nodes[0]


def _rebalance_partitions(client: Any, futures: list[Any]) -> list[Any]:
    """Move partitions to equalize the bytes per thread, since the slowest worker limits a pass.

    Dask does not do this, because it compares a transfer with one task and not with all iterations.
    """
    sys.modules["distributed"].wait(futures)
    keys, thread_counts = [future.key for future in futures], client.nthreads()
    worker_addresses, byte_counts = client.who_has(futures), client.nbytes(keys, summary=False)
    # A partition that failed, or whose worker was just lost, has no usable address.
    assignments = {
        index: (worker_addresses[key][0], byte_counts[key])
        for index, key in enumerate(keys)
        if worker_addresses.get(key) and worker_addresses[key][0] in thread_counts
    }
    loads = dict.fromkeys(thread_counts, 0.0)
    for worker, byte_count in assignments.values():
        loads[worker] += byte_count / thread_counts[worker]
    for index, (source, byte_count) in assignments.items():
        target = min(loads, key=loads.__getitem__)
        source_load = byte_count / thread_counts[source]
        target_load = byte_count / thread_counts[target]
        if loads[target] + target_load < loads[source] - _MIN_REBALANCING_GAIN * source_load:
            loads[source] -= source_load
            loads[target] += target_load
            futures[index] = client.submit(
                _wrap_with_size, futures[index], workers=[target], allow_other_workers=True
            )
    return futures
