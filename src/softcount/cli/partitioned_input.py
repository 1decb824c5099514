"""Training data that are in several files, larger than memory, or fitted on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

import typer

from softcount.cli.options import OutputOptions, ReadOptions, drop_unset, make_option
from softcount.core.errors import DataError

if TYPE_CHECKING:
    from softcount.io.model_data.loading import ContentKind, LoadedInput

Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...", help="The data: files, or patterns in quotes; - is standard input."
    ),
]
Scheduler = Annotated[
    str | None, make_option("Run", "Run on the Dask cluster at this address.", metavar="ADDRESS")
]

_CONNECTION_TIMEOUT_SECONDS = 10
_SEQUENCES_PER_PARTITION = 2000


def read_files(
    files: list[str],
    read_options: ReadOptions,
    kind: "ContentKind",
    output_options: OutputOptions,
    scheduler: str | None,
    *,
    columns: list[str],
    is_selection: bool,
    default_groups: str | None = None,
    **roles: Any,
) -> "LoadedInput":
    """Load the files or, if they are tables that are large or for a cluster, scan them.

    Model selection, a report and a bootstrap all need the data in memory. The column
    `default_groups` applies if the table has it, and `roles` has no groups.
    """
    from softcount.io.model_data.columns import ColumnRequest
    from softcount.io.model_data.loading import (
        concatenate_inputs,
        read_inputs,
        scan_input,
        should_stream,
    )

    if scheduler and is_selection:
        raise DataError("-k cannot be a range with --scheduler; choose the size on a sample")
    default_roles = drop_unset(groups=default_groups)
    request = ColumnRequest(
        columns, drop_unset(**roles), default_roles, includes_time=kind == "either"
    )
    options = read_options.get_arguments()
    needs_memory = is_selection or output_options.report or output_options.bootstrap
    should_scan = scheduler or (not needs_memory and should_stream(files))
    if should_scan and (scanned := scan_input(files, kind, request, options)):
        return scanned
    data = concatenate_inputs(read_inputs(files, kind, request, options))
    if kind == "either" and data.is_table and len(files) > 1 and "groups" not in data.fit_params:
        return data  # Each file is a sequence.
    data.fit_params.pop("lengths", None)
    return data


@contextmanager
def connect_to_cluster(
    scheduler: str | None, data: "LoadedInput", output_options: OutputOptions
) -> Iterator["LoadedInput"]:
    """Connect to the cluster, if there is one, and yield the data in partitions."""
    if scheduler is None:
        yield data
        return
    if output_options.report or output_options.bootstrap:
        raise DataError(
            "--report and --bootstrap need the data in memory, so they exclude --scheduler"
        )
    if find_spec("distributed") is None:
        raise ImportError(
            '--scheduler needs an extra. In your clone of softcount, run: pip install ".[dask]"'
        )
    from distributed import Client

    with Client(scheduler, timeout=_CONNECTION_TIMEOUT_SECONDS):
        yield data if data.is_table else _partition_sequences(data)


def _partition_sequences(data: "LoadedInput") -> "LoadedInput":
    """Wrap sequences that were read locally, so that they are sent to the workers."""
    from softcount.partitioned.sources import TableScan

    fit_params: dict[str, Any] = dict(data.fit_params)
    if "labels" in fit_params:
        pairs = zip(fit_params["labels"], data.X, strict=True)
        fit_params["labels"] = [tags or [None] * len(sequence) for tags, sequence in pairs]
    return replace(
        data, X=TableScan.from_items(data.X, _SEQUENCES_PER_PARTITION), fit_params=fit_params
    )
