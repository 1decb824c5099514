"""Input arrays in GPU memory, from any library that implements DLPack.

Validation and initialization read a copy on the host. The copy remembers its source, so that the
GPU back end evaluates the original array instead of transferring the rows back.
"""

import weakref
from typing import Any

import numpy as np

from softcount.core.types import Array

_DLPACK_CUDA_DEVICES = (2, 13)  # Device memory and managed memory.

_SOURCES: dict[int, Any] = {}


def is_device_array(data: object) -> bool:
    """Return whether `data` is an array in the memory of a CUDA device."""
    get_device = getattr(type(data), "__dlpack_device__", None)
    return get_device is not None and get_device(data)[0] in _DLPACK_CUDA_DEVICES


def copy_to_host(data: Any) -> Array:
    """Return a NumPy copy of a device array, for which `find_device_source` returns `data`."""
    array = np.from_dlpack(data, device="cpu", copy=True)
    _SOURCES[id(array)] = data
    weakref.finalize(array, _SOURCES.pop, id(array))
    return array


def find_device_source(array: Array) -> Any | None:
    """Return the device array that has the same cells as `array`, in the same order, if any."""
    base = array.base
    if not isinstance(base, np.ndarray) or (base.size, base.dtype) != (array.size, array.dtype):
        return None
    is_same_order = base.flags.c_contiguous and array.flags.c_contiguous
    return _SOURCES.get(id(base)) if is_same_order else None


def copy_to_device_of(data: Any, values: Array) -> Any:
    """Return numeric `values` as an array of the same library and device as `data`."""
    if values.dtype.kind not in "biuf":
        return values
    import array_api_compat

    namespace = array_api_compat.array_namespace(data)
    return namespace.asarray(values, device=array_api_compat.device(data))
