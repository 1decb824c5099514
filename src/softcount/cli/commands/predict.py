"""`softcount predict`."""

from typing import Annotated

from softcount.cli.inputs import load_model
from softcount.cli.options import File, ModelFile, Output, PredictOptions, ReadOptions, make_option
from softcount.cli.output import check_output_paths, print_json


def write_predictions(
    model_file: ModelFile,
    file: File,
    *,
    output: Output = None,
    probabilities: Annotated[
        bool, make_option(None, "Add a column for each label's probability.", "--probabilities")
    ] = False,
    segments: Annotated[
        bool, make_option(None, "Write the runs of one state: sequence, start, end.", "--segments")
    ] = False,
    response: Annotated[
        bool, make_option(None, "Write a regression's expected response instead.", "--response")
    ] = False,
    lag: Annotated[
        int | None,
        make_option(
            None, "Label each step of an HMM from at most N later steps.", min=0, metavar="N"
        ),
    ] = None,
    json: Annotated[
        bool, make_option(None, "Print the predictions alone, as one JSON object.", "--json")
    ] = False,
    predict_options: PredictOptions,
    read_options: ReadOptions,
) -> None:
    """Copy a file, with a label for each row or symbol, or a tree for each sentence."""
    from softcount.io.model_data.predictions import predict_file

    check_output_paths([output], [model_file, file], files_only=json)
    predictions = predict_file(
        load_model(model_file, "predict", predict_options.jobs, predict_options.device),
        file,
        probabilities=probabilities,
        segments=segments,
        response=response,
        lag=lag,
        allow_scan=not json,
        **predict_options.get_arguments(),
        **read_options.get_arguments(),
    )
    if output or not json:
        predictions.write(output)
    if json:
        print_json(predictions.to_dict())
