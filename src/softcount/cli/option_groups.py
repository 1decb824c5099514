"""Option groups, and help output that lists options under headings.

A group is a dataclass. A command with a parameter of that type has an option for each field.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Annotated, Any, get_args, get_origin

from typer.core import TyperCommand

DECLARED_FLAGS: set[str] = set()
"""The flags of all commands that have been built."""


class ExcludeFields(frozenset[str]):
    """In `Annotated[Group, ExcludeFields({...})]`, the fields that a command does not offer."""


def flatten_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` in a function whose signature has each group replaced by its fields."""
    groups, flat_parameters = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        members, group, excluded_names = [parameter], parameter.annotation, ()
        if get_origin(group) is Annotated:
            group, excluded_names = get_args(group)
        if is_dataclass(group) and isinstance(group, type):
            fields = inspect.signature(group).parameters.values()
            members = [field for field in fields if field.name not in excluded_names]
            groups[name] = group, [member.name for member in members]
        flat_parameters += [member.replace(kind=member.KEYWORD_ONLY) for member in members]

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        for name, (group, names) in groups.items():
            values[name] = group(**{field: values.pop(field) for field in names})
        command(**values)

    run_command.__signature__ = inspect.Signature(flat_parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in flat_parameters
    }
    return run_command


class GroupedHelpCommand(TyperCommand):
    """Plain-text help, with headings and without the Python types that Typer would display."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for param in self.params:
            DECLARED_FLAGS.update(param.opts, param.secondary_opts)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [param for param in self.params if param.param_type_name == "argument"]
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {"Arguments": [], "Options": []}
        params: list[Any] = self.get_params(ctx)
        for param in params:
            if param.param_type_name == "argument":
                sections["Arguments"].append((param.metavar, param.help))
            else:
                heading = getattr(param, "rich_help_panel", None) or "Options"
                sections.setdefault(heading, []).append(param.get_help_record(ctx))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)
