"""Partitions on one machine: a few in memory at a time, and the rest in a temporary file."""

import functools
import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

from softcount.partitioned.partitions import (
    Merge,
    PartitionedCollection,
    R,
    Reducer,
    SharedT,
    TaskSpec,
)
from softcount.runtime.threads import parallel_map

Reader: TypeAlias = Callable[[], Any]
"""A function that loads or computes one partition."""

_MAX_CONCURRENT_PARTITIONS = 4
_CACHE_LINE_BYTES = 64


class StreamedCollection(PartitionedCollection):
    """Values that are computed on demand in this process.

    Parameters
    ----------
    readers : sequence of callable
        Each returns one value.
    is_recomputable : bool, default False
    """

    def __init__(self, readers: Sequence[Reader], is_recomputable: bool = False) -> None:
        self._readers = readers
        self.is_recomputable = is_recomputable

    def __len__(self) -> int:
        return len(self._readers)

    def map_tasks(self, tasks: Sequence[TaskSpec]) -> "StreamedCollection":
        readers = [
            partial(_run_task, function, [self._readers[index] for index in indices])
            for function, indices in tasks
        ]
        return StreamedCollection(readers, self.is_recomputable)

    def persist_partitions(self) -> "StreamedCollection":
        return StreamedCollection(
            list(self.collect_results(SpillFile().store_value)), is_recomputable=True
        )

    def collect_results(self, function: Callable[[Any], R]) -> Iterator[R]:
        for start in range(0, len(self), _MAX_CONCURRENT_PARTITIONS):
            readers = self._readers[start : start + _MAX_CONCURRENT_PARTITIONS]
            yield from parallel_map(lambda read: function(read()), readers)

    def reduce_partitions(self, function: Callable[[Any], R], merge: Merge[R]) -> R:
        return _merge_in_order(self.collect_results(function), merge)

    def make_reducer(self, shared: SharedT) -> Reducer[SharedT]:
        # One partition at a time, because an E-step uses all the threads itself.
        def reduce_serially(function: Callable[[SharedT, Any], R], merge: Merge[R]) -> R:
            return _merge_in_order((function(shared, read()) for read in self._readers), merge)

        return reduce_serially


def _run_task(function: Callable[..., Any], readers: Sequence[Reader]) -> Any:
    return function(*(read() for read in readers))


def _merge_in_order(results: Iterable[R], merge: Merge[R]) -> R:
    return functools.reduce(lambda total, result: merge([total, result]), results)


def pickle_out_of_band(value: object) -> tuple[bytes, list[memoryview]]:
    """Return a pickle of `value` without the memory of its arrays, and views of that memory."""
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return header, [buffer.raw() for buffer in buffers]


class SpillFile:
    """An anonymous temporary file of values, which is removed however the process exits.

    The arrays of a value are memory-mapped, and leave the process's memory with the value.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="softcount-")  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def store_value(self, value: object) -> Reader:
        """Append `value` to the file, and return a function that loads it.

        Raises
        ------
        OSError
            If the temporary directory is full.
        """
        header, buffers = pickle_out_of_band(value)
        blocks = [*buffers, memoryview(header)]
        padded_sizes = (len(buffer) + -len(buffer) % _CACHE_LINE_BYTES for buffer in buffers)
        spans = [
            slice(start, start + len(block))
            for start, block in zip(accumulate(padded_sizes, initial=0), blocks, strict=True)
        ]
        with self._lock:
            end = self._file.seek(0, 2)
            offset = end + -end % mmap.ALLOCATIONGRANULARITY
            try:
                for span, block in zip(spans, blocks, strict=True):
                    self._file.seek(offset + span.start)
                    self._file.write(block)
                self._file.flush()
            except OSError as error:
                message = f"{error.strerror}; set TMPDIR to a directory with space for the data"
                raise OSError(error.errno, message, tempfile.gettempdir()) from None
        return partial(self._load_value, offset, spans)

    def _load_value(self, offset: int, spans: list[slice]) -> Any:
        # A copy-on-write mapping keeps the arrays writable. Numba would recompile for read-only.
        mapping = memoryview(
            mmap.mmap(self._file.fileno(), spans[-1].stop, access=mmap.ACCESS_COPY, offset=offset)
        )
        *buffers, header = (mapping[span] for span in spans)
        return pickle.loads(header, buffers=buffers)
