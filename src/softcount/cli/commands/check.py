"""`softcount check` and `softcount compare`."""

from typing import Annotated

import typer

import softcount as sc
from softcount.cli.inputs import load_model
from softcount.cli.options import (
    File,
    Json,
    ModelFile,
    PredictOptions,
    ReadOptions,
    drop_unset,
    make_column_option,
    make_option,
)
from softcount.cli.output import check_output_paths, print_json, print_text

_Weights = Annotated[
    str | None, make_column_option("A column of weights; by default the fit's, and '' for none.")
]
_Seed = Annotated[int, make_option(None, "The seed of the random numbers.", min=0)]


def print_fit_statistics(
    model_file: ModelFile,
    file: File,
    *,
    residuals: Annotated[
        str | None, make_option(None, "Write the pseudo-residuals to this table.", metavar="FILE")
    ] = None,
    seed: _Seed = 0,
    json: Json = False,
    predict_options: PredictOptions,
    weights: _Weights = None,
    read_options: ReadOptions,
) -> None:
    """Print information criteria, classification statistics and tests of fit."""
    import numpy as np

    from softcount.io.model_data.inputs import read_model_input

    check_output_paths([residuals], [model_file, file], files_only=True)
    model = load_model(model_file, "score", predict_options.jobs, predict_options.device)
    data = read_model_input(
        model,
        file,
        sample_weight=weights,
        use_fitted_weights=weights is None,
        **predict_options.get_arguments(),
        **read_options.get_arguments(),
    )
    statistics = sc.compute_fit_statistics(model, data.X, **data.fit_params)
    if residuals:
        table = model.compute_residuals(data.X, random_state=seed, **data.fit_params)
        sc.write_table(np.concatenate(table) if isinstance(table, list) else table, residuals)
    if json:
        print_json(statistics.to_dict())
    else:
        print_text(str(statistics))


def print_comparison(
    null_file: Annotated[str, typer.Argument(metavar="NULL", help="The smaller model.")],
    alternative_file: Annotated[str, typer.Argument(metavar="ALTERNATIVE", help="The larger one.")],
    file: File,
    *,
    replicates: Annotated[
        int | None, make_option(None, "The number of simulated data sets; by default 199.", min=1)
    ] = None,
    seed: _Seed = 0,
    json: Json = False,
    predict_options: PredictOptions,
    weights: _Weights = None,
    read_options: ReadOptions,
) -> None:
    """Test one model against a larger one, by the bootstrap likelihood-ratio test."""
    from softcount.io.model_data.inputs import read_model_input

    null, alternative = (
        load_model(path, "score", predict_options.jobs, predict_options.device)
        for path in (null_file, alternative_file)
    )
    data = read_model_input(
        null,
        file,
        sample_weight=weights,
        use_fitted_weights=weights is None,
        **predict_options.get_arguments(),
        **read_options.get_arguments(),
    )
    arguments = drop_unset(n=replicates) | data.fit_params
    result = sc.compare_models(null, alternative, data.X, random_state=seed, **arguments)
    values = {name: getattr(result, name) for name in ("statistic", "p_value", "n_failed")}
    if json:
        print_json(values)
    else:
        print_text("\n".join(f"{name:<11}{value:.6g}" for name, value in values.items()))
