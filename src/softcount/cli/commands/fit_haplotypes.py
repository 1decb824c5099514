"""`softcount fit haplotypes`."""

from typing import Annotated

import softcount as sc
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
    make_model_option,
    split_names,
)


def fit_haplotypes(
    file: File,
    *,
    output_options: OutputOptions,
    columns_per_snp: Annotated[
        int | None,
        make_model_option("2 if each allele has its own column. By default, inferred."),
    ] = None,
    columns: Columns = None,
    weights: Weights = None,
    fit_options: FitOptions,
    read_options: TableReadOptions,
) -> None:
    """Estimate haplotype frequencies from a table with one or two columns for each SNP."""
    output_options.check_paths([file])
    data = read_table_input(file, read_options, split_names(columns), sample_weight=weights)
    settings = drop_unset(columns_per_snp=columns_per_snp) | fit_options.get_settings()
    fit_and_write_outputs(sc.Haplotypes(**settings), data, output_options)
