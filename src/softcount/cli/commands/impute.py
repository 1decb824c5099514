"""`softcount impute`."""

from softcount.cli.inputs import load_model
from softcount.cli.options import File, ModelFile, Output, PredictOptions, TableReadOptions
from softcount.cli.output import check_output_paths


def write_imputed_table(
    model_file: ModelFile,
    file: File,
    *,
    output: Output = None,
    predict_options: PredictOptions,
    read_options: TableReadOptions,
) -> None:
    """Copy a table, with its missing cells imputed."""
    from softcount.io.model_data.predictions import impute_file

    check_output_paths([output], [model_file, file])
    model = load_model(model_file, "impute", predict_options.jobs, predict_options.device)
    impute_file(
        model, file, output, **predict_options.get_arguments(), **read_options.get_arguments()
    )
