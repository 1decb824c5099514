"""`softcount fit alleles`."""

from typing import Annotated, Any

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
    make_model_option,
    split_names,
)
from softcount.core.errors import DataError


def fit_alleles(
    file: File,
    *,
    output_options: OutputOptions,
    phenotypes: Annotated[
        str | None,
        make_model_option(
            "A table with the columns genotype and phenotype. By default, the ABO blood groups.",
            metavar="FILE",
        ),
    ] = None,
    columns: Columns = None,
    weights: Weights = None,
    fit_options: FitOptions,
    read_options: TableReadOptions,
) -> None:
    """Estimate a gene's allele frequencies from a column of phenotypes."""
    output_options.check_paths([file, phenotypes])
    data = read_table_input(file, read_options, split_names(columns), sample_weight=weights)
    mapping = _read_phenotype_map(phenotypes) if phenotypes else "abo"
    fit_and_write_outputs(
        sc.AlleleFrequencies(mapping, **fit_options.get_settings()), data, output_options
    )


def _read_phenotype_map(path: str) -> dict[str, Any]:
    from softcount.io.model_data.columns import ColumnRequest
    from softcount.io.model_data.loading import read_input

    names = ["genotype", "phenotype"]
    table = read_input(path, "table", ColumnRequest(names, text_columns=names), {"header": True}).X
    if len(duplicates := table["genotype"][table["genotype"].duplicated()]):
        raise DataError(
            f"{path}, row {duplicates.index[0]}: {duplicates.iloc[0]!r} is listed twice"
        )
    return dict(table.itertuples(index=False))
