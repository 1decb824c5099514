"""`softcount fit mixture`."""

from typing import Annotated

import softcount as sc
from softcount.cli.component_settings import (
    add_formula_columns,
    is_selection,
    make_settings,
    make_structure_grid,
    parse_size,
)
from softcount.cli.fitting import fit_and_write_outputs
from softcount.cli.formula_settings import RegressionOptions, make_formula_option
from softcount.cli.inputs import read_initial_values
from softcount.cli.options import (
    Columns,
    ComponentOptions,
    FitOptions,
    Groups,
    Labels,
    OutputOptions,
    TableReadOptions,
    Weights,
    split_names,
)
from softcount.cli.partitioned_input import Files, Scheduler, connect_to_cluster, read_files
from softcount.io.source import expand_paths


def fit_mixture(
    files: Files,
    *,
    output_options: OutputOptions,
    component_options: ComponentOptions,
    regression_options: RegressionOptions,
    weights_formula: Annotated[
        str | None, make_formula_option("Covariates of the weights, such as '~ age'.")
    ] = None,
    columns: Columns = None,
    groups: Groups = None,
    labels: Labels = None,
    weights: Weights = None,
    scheduler: Scheduler = None,
    fit_options: FitOptions,
    read_options: TableReadOptions,
) -> None:
    """Fit a mixture or latent class model to the rows of a table."""
    files = expand_paths(files)
    output_options.check_paths([*files, component_options.init])
    initial = read_initial_values(component_options.init)
    names = split_names(columns) or initial.columns
    formulas = initial.complete_settings(weights_formula=weights_formula)
    data = read_files(
        files,
        read_options,
        "table",
        output_options,
        scheduler,
        columns=add_formula_columns(names, component_options, regression_options, formulas),
        groups=groups,
        default_groups=initial.groups,
        is_selection=is_selection(component_options),
        labels=labels,
        sample_weight=weights,
    )
    size, select_arguments = parse_size(component_options, initial, data)
    mixture = sc.Mixture(
        size,
        components_per_label=component_options.per_label,
        **make_settings(component_options, initial, data, sc.Mixture, regression_options, formulas),
        **fit_options.get_settings(),
    )
    select_arguments |= make_structure_grid(component_options, mixture.family)
    with connect_to_cluster(scheduler, data, output_options) as data:
        fit_and_write_outputs(mixture, data, output_options, **select_arguments)
