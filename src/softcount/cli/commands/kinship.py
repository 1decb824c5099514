"""`softcount kinship`."""

from typing import Annotated

import softcount as sc
from softcount.cli.inputs import read_table_input
from softcount.cli.options import Output, TableReadOptions, drop_unset, make_file_option
from softcount.cli.output import check_output_paths


def write_kinship(
    *,
    pedigree: Annotated[
        str | None, make_file_option("A table with the columns individual, sire and dam.")
    ] = None,
    genotypes: Annotated[
        str | None, make_file_option("VCF, or a table of calls or dosages by individual.")
    ] = None,
    output: Output = None,
    read_options: TableReadOptions,
) -> None:
    """Compute a relationship matrix from a pedigree or from genotypes."""
    check_output_paths([output], [pedigree, genotypes])
    files = drop_unset(pedigree=pedigree, genotypes=genotypes)
    tables = {name: read_table_input(file, read_options, []).X for name, file in files.items()}
    sc.write_table(sc.compute_kinship(**tables).reset_index(), output or "-")
