"""Report warnings and invalid input as single lines on standard error."""

import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from softcount.cli.option_groups import DECLARED_FLAGS
from softcount.core.errors import FitWarning, InputError, Option
from softcount.io.output import escape_controls

EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130

# Typer does not export this class, and its module differs between versions.
_UsageError: Any = typer.BadParameter.__base__

# Any other argument has a flag of the same name, or none.
_CLI_OPTION_NAMES = {
    "components_per_label": "--per-label",
    "n_components": "-k",
    "n_factors": "--factors",
    "n_jobs": "--jobs",
    "n_nonterminals": "--nonterminals",
    "n_preterminals": "--preterminals",
    "n_segments": "-k",
    "n_states": "-k",
    "n_subsets": "--subsets",
    "random_state": "--seed",
    "sample_weight": "--weights",
    "states_per_label": "--per-label",
}


def format_option(option: Option) -> str:
    """Format an argument of the Python API as the equivalent command-line option, if any."""
    dashed_name = option.name.replace("_", "-")
    flag, value = _CLI_OPTION_NAMES.get(option.name, f"--{dashed_name}"), option.value
    if value is False and f"--no-{dashed_name}" in DECLARED_FLAGS:
        return f"--no-{dashed_name}"
    if flag not in DECLARED_FLAGS:
        return str(option)
    if value is ... or value is True:
        return flag
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"{flag} {shlex.quote(text)}"


def print_diagnostic(severity: str, text: str) -> None:
    """Print one line on standard error, with control characters escaped."""
    print(f"{severity}: {escape_controls(' '.join(text.splitlines()))}", file=sys.stderr)


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Print each warning once, and exit on invalid input. Any other exception is a bug."""
    printed: set[str] = set()

    def print_warning(message: Warning | str, *_: object, **__: object) -> None:
        if (text := _format_exception(message)) not in printed:
            printed.add(text)
            print_diagnostic("warning", text)

    with warnings.catch_warnings():
        warnings.simplefilter("always", FitWarning)
        warnings.showwarning = print_warning
        try:
            yield
        except (_UsageError, InputError, OSError, ImportError, MemoryError) as error:
            print_diagnostic("error", _format_exception(error))
            raise SystemExit(EXIT_INVALID_INPUT) from None


def _format_exception(error: Exception | str) -> str:
    if isinstance(error, InputError | FitWarning):
        return error.message.format_options(format_option)
    if isinstance(error, _UsageError):
        command = error.ctx.command_path if error.ctx else "softcount"
        return f"{error.format_message()} (see `{command} --help`)"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return str(error)
