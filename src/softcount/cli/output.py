"""Print results, and validate output paths."""

import json
import math
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from softcount.core.atomic_write import check_writable
from softcount.core.errors import DataError
from softcount.io.output import escape_controls, write_text

if TYPE_CHECKING:
    import pandas as pd

    from softcount.models.estimator import AnyEstimator
    from softcount.models.summary import SupportsTableErrors


def check_output_paths(
    outputs: Iterable[str | None], inputs: Iterable[str | None], *, files_only: bool = False
) -> None:
    """Raise an error if an output is not writable, or is an input or another output."""
    descriptions = {_get_file_identity(path): "an input" for path in inputs if path is not None}
    for path in outputs:
        if path == "-" and files_only:
            raise DataError("the summary goes to standard output; give a file name instead of -")
        if path is None or path == "-":
            continue
        check_writable(path)
        if Path(path).is_file() or not Path(path).exists():  # A device can be shared.
            if (identity := _get_file_identity(path)) in descriptions:
                raise DataError(f"{path} is also {descriptions[identity]}; write to another file")
            descriptions[identity] = "another output"


def _get_file_identity(path: str) -> object:
    """Return a value that is equal for all paths of one file."""
    with suppress(OSError, AttributeError):  # No such file yet, or no standard input.
        status = os.fstat(sys.stdin.fileno()) if path == "-" else Path(path).expanduser().stat()
        return status.st_dev, status.st_ino
    return os.path.realpath(path)


def print_text(*blocks: str) -> None:
    """Print paragraphs, with a blank line between them."""
    write_text([escape_controls("\n\n".join(block.rstrip() for block in blocks)), "\n"], None)


def print_json(document: dict[str, Any]) -> None:
    """Print one object as strict JSON, in which a non-finite number is null."""
    from softcount.core.formatting import to_json_value

    write_text([json.dumps(to_json_value(document)), "\n"], None)


def format_table(
    header: Sequence[Any], rows: Iterable[Sequence[Any]], float_format: str = ".7g"
) -> str:
    """Format a table as aligned columns, without truncating any cell."""
    from softcount.models.display import align_columns, align_decimal_points

    def format_column(values: Sequence[Any]) -> list[str]:
        if not all(isinstance(value, float) for value in values):
            return [escape_controls(str(value)) for value in values]
        return align_decimal_points(
            ["" if math.isnan(v) else format(v, float_format) for v in values]
        )

    columns = list(zip(*rows, strict=True))
    cells = [format_column(header), *zip(*map(format_column, columns), strict=True)]
    return "\n".join(align_columns(cells, [isinstance(column[0], str) for column in columns]))


def describe_model(
    model: "AnyEstimator", errors: "SupportsTableErrors | None" = None
) -> dict[str, Any]:
    """Return the summary, with the parameters in the form that `--init` accepts."""
    summary = model.summary(errors).to_dict()
    totals = {name: summary["fit"].get(name) for name in ("log_likelihood", "n_observations")}
    return summary | totals | {"params": model.params_}


def print_model(
    model: "AnyEstimator",
    as_json: bool,
    errors: "SupportsTableErrors | None" = None,
    **tables: "pd.DataFrame",
) -> None:
    """Print the summary of `model`, followed by the named `tables`."""
    flat = {name: item.reset_index(drop=not any(item.index.names)) for name, item in tables.items()}
    if as_json:
        records = {name: table.to_dict("records") for name, table in flat.items()}
        print_json(describe_model(model, errors) | records)
        return
    blocks = [str(model.summary(errors))]
    if flat.pop("selection", None) is not None:
        from softcount.report.selection import make_size_section

        blocks.append("\n".join(make_size_section(tables["selection"], None).iter_lines()))
    for name, table in flat.items():
        rows = table.itertuples(index=False)
        blocks.append(f"{name.title()}\n{format_table(table.columns, rows, '.5g')}")
    print_text(*blocks)
