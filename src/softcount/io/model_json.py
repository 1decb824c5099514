"""The JSON encoding of the values in a model file.

A value that JSON lacks is an object with one key: "$array", "$tuple", "$dict" or "$family".
"""

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.families.base import Family
from softcount.families.registry import make_family


def encode_value(value: object) -> Any:
    """Convert `value` to JSON types, recursively.

    Raises
    ------
    DataError
        If `value` contains an object that has no encoding.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return encode_value(value.item())
    if isinstance(value, pd.Interval | pd.Period | datetime.date | datetime.time):
        return str(value)  # Such categories and labels match new data by their string form.
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # Its state has advanced since the fit, so it could not reproduce the fit.
    if isinstance(value, Family) and dataclasses.is_dataclass(value):
        settings = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"$family": [value.name, encode_value(settings)]}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode_value(item) for key, item in value.items()}
        return {"$dict": [[encode_value(key), encode_value(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"$tuple": encode_value(list(value))}
    if isinstance(value, list | range | set | frozenset):
        return [encode_value(item) for item in value]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        is_numeric = array.dtype.kind in "biuf"
        return {"$array": array.tolist()} if is_numeric else encode_value(array.tolist())
    raise DataError(
        f"{value!r} cannot be saved; use text or numbers for names, labels and categories"
    )


def decode_object(json_object: dict[str, Any]) -> Any:
    """Invert `encode_value` for one object; the `object_hook` of `json.loads`.

    Raises
    ------
    InputError
        If the object has one of the reserved keys, with an invalid value.
    """
    match json_object:
        case {"$array": values}:
            return _decode_array(values)
        case {"$tuple": list(values)}:
            return tuple(values)
        case {"$dict": list(pairs)}:
            return _decode_dict(pairs)
        case {"$family": [str(name), dict(settings)]}:
            return make_family(name, **settings)
        case {"$tuple": _} | {"$dict": _} | {"$family": _}:
            raise DataError(f"an object with the keys {list(json_object)} has an invalid value")
    return json_object


def _decode_array(values: object) -> Any:
    try:
        array = np.array(values)
    except ValueError:  # The rows have unequal lengths.
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise DataError('"$array" must be a rectangular array of numbers')
    return array


def _decode_dict(pairs: list[Any]) -> dict[Any, Any]:
    try:
        return dict(pairs)
    except (TypeError, ValueError):
        raise DataError('"$dict" must be a list of pairs of a hashable key and a value') from None
