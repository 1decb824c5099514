"""The Numba decorators for all compiled loops."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys

from softcount.core.types import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would also remove the tests for NaN and infinity.
_SAFE_FASTMATH = {"reassoc", "contract", "arcp", "nsz"}
# An index written by another release can name an argument class that has since moved.
_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError, ImportError, AttributeError)


@cache
def hash_imported_kernels(module_name: str) -> str:
    """Hash the source of the modules from which a module imports kernels, recursively."""
    imported_names = {
        value.__module__
        for value in vars(sys.modules[module_name]).values()
        if isinstance(value, Dispatcher | _Intrinsic)
    }
    hasher = hashlib.sha256()
    for name in sorted(imported_names - {module_name}):
        hasher.update(inspect.getsource(sys.modules[name]).encode())
        hasher.update(hash_imported_kernels(name).encode())
    return hasher.hexdigest()


class _OptionalCache(FunctionCache):
    """Numba's disk cache, with three changes.

    A full disk or a truncated file only costs a compilation, a change to a callee in another file
    invalidates its callers, and loading a kernel does not initialize the compiler.
    """

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), hash_imported_kernels(self._py_func.__module__)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class would first load the compiler's registries, which takes longer than a
        # small fit. Machine code needs only the runtime, and a compilation loads them itself.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except _CACHE_ERRORS:
            self._clear_index()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except _CACHE_ERRORS:
            self._clear_index()  # It is written first, and could now refer to outdated code.

    def _clear_index(self) -> None:
        with suppress(OSError):
            self.flush()


def kernel(function: Function, **options: object) -> Function:
    """Compile a serial loop that releases the GIL, and cache it on disk.

    A kernel of another file must be imported by name (`from module import kernel_name`), so that
    the cache is invalidated when that file changes.

    Parameters
    ----------
    function : callable
    **options
        Passed to `numba.njit`.

    Returns
    -------
    callable
    """
    options.setdefault("_nrt", True)  # Otherwise it is inherited from the first caller.
    compiled = numba.njit(
        nogil=True, fastmath=_SAFE_FASTMATH, error_model="numpy", no_cfunc_wrapper=True, **options
    )(function)
    with suppress(RuntimeError):  # No writable cache directory: compile in each process.
        compiled._cache = _OptionalCache(function)  # noqa: SLF001 - As in `enable_caching`.
    return compiled


def inlined(function: Function) -> Function:
    """Compile a kernel that is inlined into other kernels and cannot be called from Python.

    A call that is not inlined updates the reference count of each array argument atomically.
    """
    return kernel(function, forceinline=True, no_cpython_wrapper=True)


def leaf_kernel(function: Function) -> Function:
    """Compile a kernel that neither allocates nor returns an array, without reference counting."""
    return kernel(function, _nrt=False)


def internal_kernel(function: Function) -> Function:
    """Compile a `leaf_kernel` that only other kernels call."""
    return kernel(function, _nrt=False, no_cpython_wrapper=True)


def as_read_only(array: Array, dtype: type = np.float64) -> Array:
    """Return `array` as a read-only, C-contiguous array of `dtype`, copying only if necessary.

    Numba compiles a kernel again for each combination of dtype, layout and writeability.
    """
    view: Array = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
