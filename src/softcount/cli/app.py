"""The Typer application and its entry point."""

import atexit
import gc
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import softcount
from softcount.cli.commands import (
    check,
    coins,
    dif,
    fit_alleles,
    fit_haplotypes,
    fit_hmm,
    fit_irt,
    fit_mixture,
    fit_pcfg,
    fit_statespace,
    fit_variance,
    impute,
    kinship,
    modes,
    predict,
    reconstruct,
    sample,
    score,
    segment,
    show,
)
from softcount.cli.errors import EXIT_INVALID_INPUT, handle_cli_errors
from softcount.cli.option_groups import GroupedHelpCommand, flatten_option_groups

_GC_THRESHOLD = 500_000

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
fit_app = typer.Typer(rich_markup_mode=None)
app.add_typer(fit_app, name="fit")


def _register_commands(parent: typer.Typer, **commands: Callable[..., None]) -> None:
    for name, command in commands.items():
        short_help = inspect.cleandoc(command.__doc__ or "").partition("\n")[0]
        register = parent.command(name, cls=GroupedHelpCommand, short_help=short_help)
        register(flatten_option_groups(command))


_register_commands(
    fit_app,
    mixture=fit_mixture.fit_mixture,
    hmm=fit_hmm.fit_hmm,
    pcfg=fit_pcfg.fit_pcfg,
    irt=fit_irt.fit_irt,
    alleles=fit_alleles.fit_alleles,
    haplotypes=fit_haplotypes.fit_haplotypes,
    statespace=fit_statespace.fit_statespace,
    variance=fit_variance.fit_variance,
)
_register_commands(
    app,
    segment=segment.segment_image,
    reconstruct=reconstruct.reconstruct_image,
    modes=modes.print_modes,
    predict=predict.write_predictions,
    score=score.print_scores,
    check=check.print_fit_statistics,
    compare=check.print_comparison,
    impute=impute.write_imputed_table,
    sample=sample.write_samples,
    dif=dif.print_dif_tests,
    kinship=kinship.write_kinship,
    show=show.show_model,
    coins=coins.run_three_coins,
)


@fit_app.callback(invoke_without_command=True, help="Fit a model to a file.")
def _require_subcommand(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(EXIT_INVALID_INPUT)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"softcount {softcount.__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _handle_root_options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fit latent-variable models by Expectation-Maximization, and apply them to data."""
    _require_subcommand(context)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit with its status.

    Parameters
    ----------
    arguments : sequence of str, optional
        The command line after the program name. By default, that of the process.
    """
    if arguments is None:
        # Garbage collection over the imported libraries, repeatedly and again at exit, would take
        # a third of the time of a small fit.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
    with handle_cli_errors():
        sys.exit(app(arguments, prog_name="softcount", standalone_mode=False) or 0)
