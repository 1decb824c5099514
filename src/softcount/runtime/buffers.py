"""Aligned arrays and reusable per-thread buffers for kernels."""

import math
import threading
from collections.abc import Hashable
from typing import Any

import numpy as np

from softcount.core.types import Array

_CACHE_LINE_BYTES = 64
_MAX_RETAINED_SIZE = 1 << 22
_EMPTY = np.empty(0)
_thread_local = threading.local()


def allocate_aligned(*shape: int) -> Array:
    """Allocate an uninitialized float64 array on a cache line, so no vector load spans two."""
    size = math.prod(shape)
    memory = np.empty(size + _CACHE_LINE_BYTES // 8)
    offset = -memory.ctypes.data % _CACHE_LINE_BYTES // 8
    return memory[offset : offset + size].reshape(shape)


def get_thread_buffer(key: Hashable, *shape: int) -> Array:
    """Return this thread's aligned buffer for `key`, valid until the thread requests `key` again.

    Newly allocated memory costs a page fault every 4 kB, which takes longer than a typical kernel
    spends on that memory.
    """
    buffers: dict[Any, tuple[Array, Array]] = _thread_local.__dict__
    memory, last_view = buffers.get(key, (_EMPTY, _EMPTY))
    if last_view.shape == shape:
        return last_view
    size = math.prod(shape)
    if size > _MAX_RETAINED_SIZE:
        return allocate_aligned(*shape)
    if memory.size < size:
        memory = allocate_aligned(size)
    buffers[key] = memory, memory[:size].reshape(shape)
    return buffers[key][1]


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is `count` or more."""
    return -(-count // multiple) * multiple
