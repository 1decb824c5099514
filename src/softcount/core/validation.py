"""Argument checks. Each raises an `ArgumentError` that carries the name of the parameter."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from softcount.core.errors import ArgumentError, DataError, Option
from softcount.core.types import Array, Rng, Seed


def check_argument(condition: object, name: str, value: object, expected: str) -> None:
    """Raise "`name` must be `expected`, not `value`" unless `condition` is true."""
    if not condition:
        raise ArgumentError(Option(name), f" must be {expected}, not {value!r}")


def check_integer(name: str, value: object, minimum: int = 1) -> None:
    """Raise unless `value` is an integer, other than a bool, of at least `minimum`."""
    is_valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum
    check_argument(is_valid, name, value, f"an integer, {minimum} or more")


def check_non_negative(name: str, value: object) -> None:
    """Raise unless `value` is a finite real number, 0 or more."""
    check_argument(isinstance(value, Real) and 0 <= float(value) < np.inf, name, value, "0 or more")


def check_positive(name: str, value: object) -> None:
    """Raise unless `value` is a finite real number above 0."""
    check_argument(isinstance(value, Real) and 0 < float(value) < np.inf, name, value, "positive")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Raise unless `value` equals one of `choices`, of which there are two or more."""
    if isinstance(value, np.ndarray) or value not in choices:
        expected = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        check_argument(False, name, value, expected)


def to_float_array(name: str, value: object) -> Array:
    """Copy `value` to a C-contiguous float64 array, or raise a `DataError` that names `name`."""
    try:
        return np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"{name} must be a rectangular array of numbers") from None


def make_rng(random_state: Seed) -> Rng:
    """Return a generator for `random_state`, without using NumPy's global generator."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        check_seed(random_state)
        raise


def check_seed(random_state: object) -> None:
    """Raise unless `random_state` is a non-negative integer, a NumPy generator or None."""
    if not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        check_integer("random_state", random_state, minimum=0)
