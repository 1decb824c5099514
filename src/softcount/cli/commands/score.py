"""`softcount score`."""

from typing import Annotated

from softcount.cli.inputs import load_model
from softcount.cli.options import (
    File,
    Json,
    Kinship,
    ModelFile,
    PredictOptions,
    ReadOptions,
    make_column_option,
)
from softcount.cli.output import print_json, print_text


def print_scores(
    model_file: ModelFile,
    file: File,
    *,
    json: Json = False,
    predict_options: PredictOptions,
    weights: Annotated[
        str | None,
        make_column_option("A column of weights; by default the fit's, and '' for none."),
    ] = None,
    kinship: Kinship = None,
    read_options: ReadOptions,
) -> None:
    """Print the log-likelihood of a file under a model, and its accuracy on gold labels."""
    from softcount.analysis.evaluation import evaluate
    from softcount.io.model_data.inputs import read_model_input

    model = load_model(model_file, "score", predict_options.jobs, predict_options.device)
    data = read_model_input(
        model,
        file,
        kinship=kinship,
        sample_weight=weights,
        use_fitted_weights=weights is None,
        allow_scan=predict_options.labels is None,
        **predict_options.get_arguments(),
        **read_options.get_arguments(),
    )
    scores = evaluate(model, data.X, **data.fit_params)
    if json:
        print_json(scores)
    else:
        print_text("\n".join(f"{name:<21}{value:.12g}" for name, value in scores.items()))
