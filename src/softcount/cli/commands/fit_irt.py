"""`softcount fit irt`."""

from enum import StrEnum
from typing import Annotated

import softcount as sc
from softcount.cli.component_settings import parse_size_range
from softcount.cli.fitting import fit_and_write_outputs
from softcount.cli.inputs import read_table_input
from softcount.cli.options import (
    Columns,
    File,
    FitOptions,
    OutputOptions,
    TableReadOptions,
    Weights,
    drop_unset,
    make_column_option,
    make_model_option,
    split_names,
)
from softcount.core.errors import DataError

ItemModel = StrEnum("ItemModel", "rasch 1pl 2pl 3pl graded pcm gpcm")


def fit_irt(
    file: File,
    *,
    output_options: OutputOptions,
    model: Annotated[
        ItemModel | None,
        make_model_option("By default 2pl; graded, pcm and gpcm take ordered responses."),
    ] = None,
    factors: Annotated[
        list[str] | None,
        make_model_option(
            "A number of exploratory abilities, a range to select from or, repeated for each "
            "ability, its items.",
            metavar="N|A:B|NAME=A,B",
        ),
    ] = None,
    categories: Annotated[
        list[str] | None,
        make_model_option("Text responses, from lowest to highest.", metavar="A,B"),
    ] = None,
    guessing_prior: Annotated[
        tuple[float, float] | None,
        make_model_option("The beta prior of 3pl; by default 5 17.", metavar="A B"),
    ] = None,
    columns: Columns = None,
    groups: Annotated[
        str | None, make_column_option("The column of groups, each with its own mean and variance.")
    ] = None,
    weights: Weights = None,
    fit_options: FitOptions,
    read_options: TableReadOptions,
) -> None:
    """Calibrate a test from a table with a row for each person and a column for each item."""
    output_options.check_paths([file])
    data = read_table_input(
        file, read_options, split_names(columns), groups=groups, sample_weight=weights
    )
    abilities, sizes = _parse_factors(factors) if factors else (None, None)
    settings = drop_unset(
        model=model and model.value,
        factors=abilities,
        categories=split_names(categories) or None,
        guessing_prior=guessing_prior,
    )
    estimator = sc.ItemResponse(**settings, **fit_options.get_settings())
    fit_and_write_outputs(estimator, data, output_options, **drop_unset(sizes=sizes))


def _parse_factors(values: list[str]) -> tuple[int | dict[str, list[str]], range | None]:
    if len(values) == 1 and values[0].replace(":", "").isdecimal():
        return parse_size_range("--factors", values[0])
    factors: dict[str, list[str]] = {}
    for value in values:
        name, separator, items = value.partition("=")
        if not (name and separator):
            raise DataError(f"--factors is {value!r}; expected a number, or NAME=ITEM,ITEM")
        factors.setdefault(name.strip(), []).extend(split_names([items]))
    return factors, None
