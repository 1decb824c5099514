"""`softcount dif`."""

from typing import Annotated

from softcount.cli.inputs import load_model
from softcount.cli.options import (
    File,
    Jobs,
    Json,
    ModelFile,
    TableReadOptions,
    drop_unset,
    make_column_option,
    make_model_option,
    split_names,
)
from softcount.cli.output import format_table, print_json, print_text


def print_dif_tests(
    model_file: ModelFile,
    file: File,
    *,
    anchors: Annotated[
        list[str] | None,
        make_model_option(
            "The items without DIF, or all. By default they are selected.", metavar="A,B"
        ),
    ] = None,
    alpha: Annotated[
        float | None, make_model_option("The family-wise error rate; by default 0.05.")
    ] = None,
    groups: Annotated[
        str | None, make_column_option("The column of groups; by default the fit's.")
    ] = None,
    weights: Annotated[
        str | None,
        make_column_option("A column of weights; by default the fit's, and '' for none."),
    ] = None,
    json: Json = False,
    jobs: Jobs = None,
    read_options: TableReadOptions,
) -> None:
    """Test each item of an item response model for differential functioning between groups."""
    from softcount.io.model_data.inputs import read_model_input

    model = load_model(model_file, "test_dif", jobs)
    data = read_model_input(
        model,
        file,
        groups=groups,
        sample_weight=weights,
        use_fitted_weights=weights is None,
        **read_options.get_arguments(),
    )
    names = "all" if anchors == ["all"] else split_names(anchors) or None
    arguments = drop_unset(anchors=names, alpha=alpha) | data.fit_params
    table = model.test_dif(data.X, **arguments).reset_index()
    if json:
        print_json({"items": table.to_dict("records")})
    else:
        print_text(format_table(table.columns, table.itertuples(index=False), ".4g"))
