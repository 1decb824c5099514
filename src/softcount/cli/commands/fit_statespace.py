"""`softcount fit statespace`."""

from collections.abc import Sized
from typing import TYPE_CHECKING, Annotated

import softcount as sc
from softcount.cli.component_settings import parse_size_range
from softcount.cli.fitting import fit_and_write_outputs
from softcount.cli.inputs import read_initial_values
from softcount.cli.options import (
    Columns,
    File,
    FitOptions,
    Fixed,
    Groups,
    Init,
    OutputOptions,
    ReadOptions,
    TableReadOptions,
    Weights,
    drop_unset,
    make_model_option,
    split_names,
)

if TYPE_CHECKING:
    from softcount.io.model_data.loading import LoadedInput

SamplingRate = Annotated[
    float | None,
    make_model_option("Rows per second; by default from the time column.", metavar="X"),
]
Inputs = Annotated[
    list[str] | None,
    make_model_option("The columns of measured inputs, such as forces.", metavar="A,B"),
]


def fit_statespace(
    file: File,
    *,
    output_options: OutputOptions,
    states: Annotated[
        str | None,
        make_model_option(
            "The state dimension, at least two for each mode, or a range to select from. By "
            "default 2.",
            "-k",
            metavar="N|A:B",
        ),
    ] = None,
    sampling_rate: SamplingRate = None,
    inputs: Inputs = None,
    no_early_stopping: Annotated[
        bool, make_model_option("Continue after the modes have converged.", "--no-early-stopping")
    ] = False,
    init: Init = None,
    fixed: Fixed = None,
    columns: Columns = None,
    groups: Groups = None,
    weights: Weights = None,
    fit_options: FitOptions,
    read_options: TableReadOptions,
) -> None:
    """Fit a linear state-space model to sensor channels, and report its modes of vibration."""
    output_options.check_paths([file, init])
    initial = read_initial_values(init)
    size, sizes = parse_size_range("-k", states) if states else (None, None)
    if size is None and isinstance(initial.params.get("transitions"), Sized):
        size = len(initial.params["transitions"])
    data = read_sensor_input(
        file,
        read_options,
        split_names(columns) or initial.columns,
        split_names(inputs),
        groups=groups,
        sample_weight=weights,
    )
    settings = drop_unset(n_states=size, sampling_rate=sampling_rate) | fit_options.get_settings()
    model = sc.StateSpace(
        init=initial.params,
        fixed=split_names(fixed),
        early_stopping=not no_early_stopping,
        **settings,
    )
    fit_and_write_outputs(model, data, output_options, **drop_unset(sizes=sizes))


def read_sensor_input(
    file: str, read_options: ReadOptions, columns: list[str], inputs: list[str], **roles: str | None
) -> "LoadedInput":
    """Read the channels in `columns` (by default all), the columns of `inputs` and the times."""
    from softcount.io.model_data.columns import ColumnRequest
    from softcount.io.model_data.loading import read_input

    columns = columns and list(dict.fromkeys(columns + inputs))
    request = ColumnRequest(columns, drop_unset(**roles), includes_time=True)
    data = read_input(file, "table", request, read_options.get_arguments())
    data.fit_params.update(drop_unset(inputs=inputs or None))
    return data
