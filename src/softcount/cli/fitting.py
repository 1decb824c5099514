"""The steps that every fitting command shares: fit or select, save, report and print."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import softcount as sc
from softcount.cli.errors import EXIT_INTERRUPTED, print_diagnostic
from softcount.cli.options import OutputOptions
from softcount.cli.output import print_model
from softcount.core.errors import DataError

if TYPE_CHECKING:
    from softcount.io.model_data.loading import LoadedInput
    from softcount.models.estimator import AnyEstimator
    from softcount.models.summary import SupportsTableErrors


def get_unfinished_path(path: str) -> str:
    """Return the path for an unfinished result: `path`, or NAME.unfinished.EXT if that exists."""
    file = Path(path)
    suffix = "".join(file.suffixes[-2:]) if file.suffix == ".gz" else file.suffix  # As in .nii.gz.
    name = f"{file.name.removesuffix(suffix)}.unfinished{suffix}"
    return str(file.with_name(name)) if file.is_file() else path


def fit_and_write_outputs(
    estimator: "AnyEstimator", data: "LoadedInput", options: OutputOptions, **select_arguments: Any
) -> None:
    """Fit `estimator`, or call `select` with `select_arguments`; then save, report and print.

    After Ctrl-C, the best model so far is printed, and saved without replacing any file.
    """
    if options.checkpoint and select_arguments:
        raise DataError("--checkpoint stores one fit, so -k cannot be a range")
    model, selection, tables, interruption_message = estimator, None, {}, None
    output = options.output
    try:
        if select_arguments:
            selection = sc.select(estimator, data.X, **select_arguments, **data.fit_params)
            model, tables["selection"] = selection.best, selection.table
        else:
            estimator.fit(data.X, checkpoint=options.checkpoint, **data.fit_params)
    except sc.Interrupted as interruption:
        model = vars(interruption).get("best", estimator)  # Only `select` supplies the best model.
        interruption_message = "the model is the best so far, and is unfinished"
        output = output and get_unfinished_path(output)
    model.set_reader_options(data.reader_options)
    # The fit is saved even if its errors are refused, or a closed pipe terminates the command.
    if output:
        sc.save(model, output)
    errors = None
    if not interruption_message:
        try:
            errors = _compute_errors(model, data, options, tables)
        except KeyboardInterrupt:
            task = "the bootstrap is" if options.bootstrap else "its standard errors are"
            interruption_message = f"the model is fitted, but {task} unfinished"
    if interruption_message:
        interruption_message += f"; it is saved in {output}" if output else ""
        interruption_message += "; no report is written" if options.report else ""
        print_diagnostic("interrupted", interruption_message)
    elif options.report:
        subject = model if selection is None else selection
        sc.write_report(subject, data.X, options.report, errors=errors, **data.fit_params)
    print_model(model, options.json, errors, **tables)
    if interruption_message:
        raise typer.Exit(EXIT_INTERRUPTED)


def _compute_errors(
    model: "AnyEstimator", data: "LoadedInput", options: OutputOptions, tables: dict[str, Any]
) -> "SupportsTableErrors | None":
    """Return the errors for the summary, and add those that were requested to `tables`."""
    from softcount.analysis.standard_errors import compute_default_errors

    errors: SupportsTableErrors | None = None
    if options.bootstrap:
        errors = bootstrap = sc.bootstrap(model, data.X, n=options.bootstrap, **data.fit_params)
        tables["bootstrap"] = bootstrap.table
    if options.errors == "auto":
        return errors or compute_default_errors(model, data.X, **data.fit_params)
    if options.errors == "none":
        return None
    requested = sc.compute_standard_errors(model, data.X, options.errors, **data.fit_params)
    tables["intervals"] = requested.table
    return requested
