"""`softcount coins`: the three-coins example, with one row for each iteration."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import softcount as sc
from softcount.cli.options import Algorithm, Json, make_file_option, make_option
from softcount.cli.output import check_output_paths, format_table, print_json, print_text
from softcount.core.atomic_write import open_atomic
from softcount.core.errors import DataError

if TYPE_CHECKING:
    from softcount.core.types import Array

_PLOT_FORMATS = ("png", "svg", "pdf")


def run_three_coins(
    tosses: Annotated[
        list[str], typer.Argument(metavar="TOSSES...", help="Sequences of one length, such as HHT.")
    ],
    start: Annotated[
        tuple[float, float, float], typer.Option(metavar="LAMBDA P1 P2", help="Starting values.")
    ] = (0.3, 0.3, 0.6),
    iterations: Annotated[
        int | None,
        make_option(
            None, "The iteration count; by default, until convergence.", min=0, metavar="N"
        ),
    ] = None,
    algorithm: Annotated[Algorithm, typer.Option(help="plain is textbook EM.")] = Algorithm.plain,
    plot: Annotated[str | None, make_file_option("Draw EM's path as .png, .svg or .pdf.")] = None,
    json: Json = False,
) -> None:
    """Print the EM iterations for the three-coins problem.

    A hidden coin has bias lambda. After heads a coin of bias p1 is tossed; after tails, one of p2.
    """
    import numpy as np

    check_output_paths([plot], [], files_only=True)
    if plot and _get_plot_format(plot) not in _PLOT_FORMATS:
        raise DataError(f"{plot}: a plot's name must end in .png, .svg or .pdf")
    if not all(0 <= value <= 1 for value in start):
        raise DataError("--start takes three probabilities, each from 0 to 1")
    heads, trials = np.array(_count_heads(tosses)), len(tosses[0])

    family = sc.Binomial(trials)
    init = {"weights": [start[0], 1 - start[0]], "probabilities": start[1:]}
    history = [sc.Mixture.from_params(init, family).params_]
    model = sc.Mixture(2, family, init=init).set_params(algorithm=algorithm.value)
    if iterations is not None:
        model.set_params(max_iter=iterations, tol=0)
    model.fit(heads, on_step=lambda params, _: history.append(params))
    if not np.array_equal(history[-1]["probabilities"], model.probabilities_):
        history.append(model.params_)  # A saddle escape is not reported as an iteration.
    rows = [_make_row(sc.Mixture.from_params(params, family), heads) for params in history]

    if plot:
        from softcount.models.mixture.plots import em_path

        with open_atomic(plot) as stream:
            em_path(history, heads, trials).savefig(stream.buffer, format=_get_plot_format(plot))
    columns = ["lambda", "p1", "p2", *(f"P(H|{sequence.upper()})" for sequence in tosses)]
    if json:
        totals = {
            "log_likelihood": model.log_likelihood_,
            "stop_reason": model.result_.stop_reason,
        }
        print_json({"columns": columns, "rows": rows, **totals})
    else:
        numbered = ([iteration, *row] for iteration, row in enumerate(rows))
        print_text(format_table(["iteration", *columns], numbered, float_format=".4f"))


def _count_heads(tosses: list[str]) -> list[int]:
    for sequence in tosses:
        if not sequence or set(sequence.upper()) - {"H", "T"}:
            raise DataError(f"{sequence!r} is not a sequence of H and T")
        if len(sequence) != len(tosses[0]):
            raise DataError(f"{sequence!r} and {tosses[0]!r} must have the same number of tosses")
    return [sequence.upper().count("H") for sequence in tosses]


def _make_row(model: "sc.Mixture", heads: "Array") -> list[float]:
    return [model.weights_[0], *model.probabilities_.ravel(), *model.predict_proba(heads)[:, 0]]


def _get_plot_format(plot: str) -> str:
    return Path(plot).suffix.lower().removeprefix(".")
