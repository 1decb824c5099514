"""Reuse of what predictions derive from a model's parameters."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from softcount.core.types import Params

Value = TypeVar("Value")


class ParamsCache(Generic[Value]):
    """The last value that was computed for each model, which it does not keep alive."""

    def __init__(self) -> None:
        self._entries: WeakKeyDictionary[Hashable, tuple[object, Value]] = WeakKeyDictionary()

    def get_value(
        self,
        model: Hashable,
        params: Params,
        compute: Callable[[Params], Value],
        key: object = None,
    ) -> Value:
        """Return `compute` of a copy of `params`, or its last result for equal `params` and `key`.

        Values are compared, and copied, because the caller may modify the arrays in place.
        """
        key = key, {name: values.tobytes() for name, values in params.items()}
        entry = self._entries.get(model)
        if entry is None or entry[0] != key:
            copies = {name: values.copy() for name, values in params.items()}
            entry = self._entries[model] = key, compute(copies)
        return entry[1]
