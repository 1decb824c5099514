"""`softcount fit variance`."""

from enum import StrEnum
from typing import Annotated

import softcount as sc
from softcount.cli.fitting import fit_and_write_outputs
from softcount.cli.options import (
    File,
    FitOptions,
    Kinship,
    OutputOptions,
    TableReadOptions,
    Weights,
    drop_unset,
    make_column_option,
    make_file_option,
    make_model_option,
    split_names,
)
from softcount.core.errors import DataError

Method = StrEnum("Method", "reml ml")


def fit_variance(
    file: File,
    *,
    output_options: OutputOptions,
    response: Annotated[str, make_column_option("The trait or measurement.")],
    groups: Annotated[str | None, make_column_option("Each row's group or individual.")] = None,
    covariates: Annotated[
        list[str] | None,
        make_column_option("Fixed effects; by default, only the mean.", metavar="A,B"),
    ] = None,
    fixed_effects: Annotated[
        str | None,
        make_column_option("A formula instead of --covariates: '~ a * b'.", metavar="FORMULA"),
    ] = None,
    random_effects: Annotated[
        list[str] | None,
        make_column_option(
            "A grouping column such as cage or school/class, with an optional formula: "
            "'school ~ 1 + ses'. Repeat it for crossed effects.",
            metavar="TERM",
        ),
    ] = None,
    weights: Weights = None,
    kinship: Kinship = None,
    method: Annotated[Method | None, make_model_option("By default reml.")] = None,
    effects: Annotated[
        str | None, make_file_option("Write every breeding value or group effect.")
    ] = None,
    fit_options: FitOptions,
    read_options: TableReadOptions,
) -> None:
    """Estimate the variance components of a linear mixed model, and predict its random effects."""
    from softcount.io.matrices import read_kinship
    from softcount.io.model_data.columns import ColumnRequest
    from softcount.io.model_data.loading import read_input
    from softcount.models.variance.terms import list_candidate_columns

    output_options.check_paths([file, kinship], effects)
    terms = (text.partition("~") for text in random_effects or ())
    formulas = {key.strip(): f"~ {formula.strip() or 1}" for key, _, formula in terms}
    names = split_names(covariates)
    if names and fixed_effects:
        raise DataError("give --covariates or --fixed-effects, but not both")
    if grouping := set(names).intersection(list_candidate_columns(dict.fromkeys(formulas, "1"))):
        raise DataError(
            f"--covariates has {min(grouping)!r}, which also groups a random effect; give the "
            "fixed effects as a formula, with --fixed-effects"
        )
    request = ColumnRequest(
        [response, *names],
        drop_unset(groups=groups, sample_weight=weights),
        optional_columns=list_candidate_columns(formulas | {response: fixed_effects or "1"}),
    )
    data = read_input(file, "table", request, read_options.get_arguments())
    data.fit_params.update(
        drop_unset(y=response, kinship=read_kinship(kinship) if kinship else None)
    )
    model = sc.VarianceComponents(
        **drop_unset(method=method and method.value, random_effects=formulas or None),
        fixed_effects=fixed_effects,
        **fit_options.get_settings(),
    )
    try:
        fit_and_write_outputs(model, data, output_options)
    finally:
        if effects and model.is_fitted:  # Even if the output's pipe is closed.
            sc.write_table(model.make_effects_table(), effects)
