"""`softcount sample`."""

from typing import Annotated

from softcount.cli.inputs import load_model
from softcount.cli.options import ModelFile, Output, Seed, make_file_option, make_option
from softcount.cli.output import check_output_paths


def write_samples(
    model_file: ModelFile,
    n: Annotated[
        int,
        make_option(
            None, "Rows, sentences, or steps per sequence; by default 10.", "-n", min=1, metavar="N"
        ),
    ] = 10,
    sequences: Annotated[
        int, make_option(None, "Sequences to draw; by default 1.", min=1, metavar="N")
    ] = 1,
    covariates: Annotated[
        str | None,
        make_file_option("A table of covariates; one row is drawn for each of its rows."),
    ] = None,
    output: Output = None,
    seed: Seed = None,
) -> None:
    """Draw new data from a model, with the hidden labels."""
    from softcount.io.model_data.samples import write_sample

    check_output_paths([output], [model_file, covariates])
    write_sample(
        load_model(model_file, "sample"),
        n,
        output,
        n_sequences=sequences,
        covariates=covariates,
        random_state=seed or 0,
    )
