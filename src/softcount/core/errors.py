"""Exceptions and warnings, and the structured messages that they carry."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])
_are_warnings_suppressed = ContextVar("are_warnings_suppressed", default=False)


@dataclass(frozen=True)
class Option:
    """A reference to a keyword argument in a `Message`.

    Attributes
    ----------
    name : str
        The name of the argument in the Python API.
    value : object, optional
        The value that the message mentions. The default, `...`, mentions the name alone.
    """

    name: str
    value: object = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class Message(str):
    """A string that records which of its parts are `Option` references.

    Its value uses Python syntax. The command line calls `format_options` to show its flags instead.

    Parameters
    ----------
    *parts : str or Option
        Concatenated without a separator. A nested `Message` retains its options.

    Examples
    --------
    >>> Message("set ", Option("header", False), " to read the first line as data")
    'set header=False to read the first line as data'
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(
            leaf for part in parts for leaf in (part.parts if isinstance(part, Message) else [part])
        )
        return message

    def format_options(self, format_option: Callable[[Option], str]) -> str:
        """Return the text, with each `Option` formatted by `format_option`."""
        return "".join(
            format_option(part) if isinstance(part, Option) else part for part in self.parts
        )


class _HasMessage(Exception):
    def __init__(self, *parts: str | Option) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)


class InputError(_HasMessage, ValueError):
    """Base class of the errors that the caller's input causes, as opposed to a bug.

    Parameters
    ----------
    *parts : str or Option
        The parts of `message`.

    Attributes
    ----------
    message : Message
    """


class DataError(InputError):
    """Invalid data. The message names the cause and the row, column or position."""


class ArgumentError(InputError):
    """An invalid argument or setting. The first `Option` of the message identifies it."""

    @property
    def parameter(self) -> str | None:
        """The name of the invalid parameter."""
        return next((part.name for part in self.message.parts if isinstance(part, Option)), None)


class FitWarning(_HasMessage, UserWarning):
    """A warning about a fit, or about the data passed to a fitted model.

    Attributes
    ----------
    message : Message
    """


@contextmanager
def suppress_fit_warnings() -> Iterator[None]:
    """Disable `issue_warning` in the current context; a warning filter is not thread-safe."""
    token = _are_warnings_suppressed.set(True)
    try:
        yield
    finally:
        _are_warnings_suppressed.reset(token)


def issue_warning(*parts: str | Option) -> None:
    """Issue a `FitWarning`, attributed to the innermost caller outside this package.

    Parameters
    ----------
    *parts : str or Option
        The parts of the warning's `Message`.
    """
    if _are_warnings_suppressed.get():
        return
    frame, stack_level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(FitWarning(*parts), stacklevel=stack_level)
