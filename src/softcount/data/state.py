"""Validated access to the fields of a saved state, which may come from a corrupt file."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias, TypeVar, overload

from softcount.core.errors import DataError

State: TypeAlias = dict[str, Any]
"""Nested Python values, arrays and families, which `softcount.save` writes as JSON."""

T = TypeVar("T")


@overload
def get_field(state: object, key: str, expected_type: type[T]) -> T: ...
@overload
def get_field(state: object, key: str, expected_type: tuple[type, ...] = ...) -> Any: ...
def get_field(state: object, key: str, expected_type: type | tuple[type, ...] = object) -> Any:
    """Return `state[key]`, after checking its type.

    Parameters
    ----------
    state : mapping
    key : str
    expected_type : type or tuple of types, optional
        By default, any value is accepted.

    Returns
    -------
    object

    Raises
    ------
    DataError
        If `state` is not a mapping, `key` is absent, or the value has another type.
    """
    if not isinstance(state, Mapping) or key not in state:
        raise DataError(f"the required key {key!r} is missing")
    _check_type(repr(key), state[key], expected_type)
    return state[key]


def get_list(state: object, key: str, item_type: type | tuple[type, ...] = object) -> list[Any]:
    """Return the list `state[key]`, after checking the type of each item.

    The parameters and exceptions are those of `get_field`.
    """
    items = get_field(state, key, list)
    for item in items:
        _check_type(f"each item of {key!r}", item, item_type)
    return items


def get_distinct_values(state: object, key: str) -> list[Hashable]:
    """Return the list `state[key]`, which must be non-empty and have no duplicates.

    The parameters and exceptions are those of `get_field`.
    """
    values = get_field(state, key, list)
    check_distinct(key, values)
    return values


def check_distinct(name: str, values: object) -> None:
    """Raise `DataError` unless `values` is a non-empty list of distinct hashable values."""
    try:
        is_valid = isinstance(values, list) and 0 < len(values) == len(set(values))
    except TypeError:  # An item is not hashable.
        is_valid = False
    if not is_valid:
        raise DataError(f"{name} must be a list of distinct values")


def _check_type(subject: str, value: object, expected_type: type | tuple[type, ...]) -> None:
    if not isinstance(value, expected_type):
        types = expected_type if isinstance(expected_type, tuple) else (expected_type,)
        expected = " or ".join(option.__name__ for option in types)
        raise DataError(f"{subject} must have type {expected}, not {type(value).__name__}")
