"""`softcount modes`."""

from typing import Annotated

import softcount as sc
from softcount.cli.commands.fit_statespace import Inputs, SamplingRate, read_sensor_input
from softcount.cli.options import (
    Columns,
    File,
    Groups,
    Json,
    Report,
    TableReadOptions,
    make_file_option,
    make_model_option,
    split_names,
)
from softcount.cli.output import check_output_paths, print_json, print_text


def print_modes(
    file: File,
    *,
    output: Annotated[
        str | None,
        make_file_option("Write the modes and their shapes as a table.", "--output", "-o"),
    ] = None,
    report: Report = None,
    json: Json = False,
    sampling_rate: SamplingRate = None,
    orders: Annotated[
        int | None,
        make_model_option("The highest model order; by default chosen from the data.", metavar="N"),
    ] = None,
    horizon: Annotated[
        int | None, make_model_option("The number of block rows of the Hankel matrix.", metavar="N")
    ] = None,
    columns: Columns = None,
    inputs: Inputs = None,
    groups: Groups = None,
    read_options: TableReadOptions,
) -> None:
    """Identify the vibration modes of a structure from its sensor channels."""
    check_output_paths([output, report], [file], files_only=True)
    data = read_sensor_input(
        file, read_options, split_names(columns), split_names(inputs), groups=groups
    )
    modes = sc.identify_modes(
        data.X,
        sampling_rate,
        "auto" if orders is None else orders,
        horizon=horizon,
        **data.fit_params,
    )
    if output:
        sc.write_table(modes.to_frame().reset_index(), output)
    if report:
        sc.write_report(modes, None, report)
    if json:
        print_json(modes.summary().to_dict())
    else:
        print_text(str(modes.summary()))
