"""Fitted estimators as versioned JSON files. Loading a file never executes code from it."""

import json
import sys
from pathlib import Path
from typing import Any

import softcount
from softcount.core.atomic_write import open_atomic
from softcount.core.errors import DataError, InputError
from softcount.core.types import PathLike
from softcount.data.state import State, get_field
from softcount.io.model_json import decode_object, encode_value
from softcount.io.model_migration import FORMAT_VERSION, migrate_document
from softcount.models.estimator import AnyEstimator, Estimator

FORMAT_NAME = "softcount model"


def save(model: AnyEstimator, path: PathLike) -> None:
    """Write a fitted estimator to a file, atomically and without loss of precision.

    Parameters
    ----------
    model : Estimator
    path : str or path-like

    Raises
    ------
    TypeError
        If `model` is not an estimator.
    NotFittedError
        If it is not fitted.
    DataError
        If a column name, label or category cannot be represented in JSON.
    """
    if not isinstance(model, Estimator):
        raise TypeError(
            f"save takes a fitted estimator and then a path, not {type(model).__name__}"
        )
    document: State = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "estimator": type(model).__name__,
    }
    for key, value in model.to_state().items():
        # The parameters are already nested lists, and are by far the largest entry.
        document[key] = value if key == "params" else encode_value(value)
    lines = (
        f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in document.items()
    )
    with open_atomic(path) as stream:
        stream.write("{\n" + ",\n".join(lines) + "\n}\n")


def load(path: PathLike) -> Any:
    """Read an estimator that `save` wrote, in this or an earlier release.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Estimator
        Of the class that was saved.

    Raises
    ------
    DataError
        If the file is corrupt, or has a later format version.
    """
    try:
        document = _parse_document(Path(path).read_bytes())
        return _get_estimator_class(document).from_state(document)
    except InputError as error:
        raise DataError(f"{path} is not a usable softcount model: {error}") from None


def _parse_document(content: bytes) -> State:
    """Parse a model file, and migrate it to the current format version."""
    try:
        document = json.loads(content, object_hook=decode_object, parse_int=_parse_integer)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise DataError("it is not text") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"it is not JSON, or is truncated ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise DataError(f'it does not contain "format": "{FORMAT_NAME}"')
    return migrate_document(document)


def _parse_integer(text: str) -> int:
    if len(text) > sys.float_info.max_10_exp:
        raise DataError(f"an integer of {len(text)} digits exceeds the range of a float")
    return int(text)


def _get_estimator_class(document: State) -> type[AnyEstimator]:
    name = get_field(document, "estimator", str)
    exported = getattr(softcount, name) if name in softcount.__all__ else None
    if not (isinstance(exported, type) and issubclass(exported, Estimator)):
        raise DataError(f"there is no estimator named {name!r}")
    return exported
