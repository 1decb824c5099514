"""The arguments and options that commands share.

An option that is None selects the library's default, so each default is defined only once.
"""

import csv
import functools
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from softcount.cli.option_groups import ExcludeFields
from softcount.cli.output import check_output_paths
from softcount.core.errors import DataError

_DATA_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet", ".npy"}


def make_option(panel: str | None, help: str, *flags: str, **details: Any) -> Any:
    """Declare an option that `--help` lists under the heading `panel`."""
    return typer.Option(*flags, help=help, rich_help_panel=panel, show_default=False, **details)


make_file_option = functools.partial(make_option, None, metavar="FILE")
make_column_option = functools.partial(make_option, "Columns", metavar="NAME")
make_model_option = functools.partial(make_option, "Model")


def drop_unset(**settings: Any) -> dict[str, Any]:
    """Return the settings that are not None."""
    return {name: value for name, value in settings.items() if value is not None}


def split_names(values: list[str] | None) -> list[str]:
    """Parse the values of a repeatable option. Each is a CSV line, so a name can be quoted."""
    try:
        rows = csv.reader(values or [], skipinitialspace=True)
        return list(dict.fromkeys(name.strip() for row in rows for name in row))
    except csv.Error:
        raise DataError(f"{values} is not a list of names, such as a,b") from None


Algorithm = StrEnum("Algorithm", "accelerated plain online")
Criterion = StrEnum("Criterion", "bic aic icl heldout")
Format = StrEnum("Format", "table text tagged conllu fasta trees brackets")
Precision = StrEnum("Precision", "float64 float32")
Tagset = StrEnum("Tagset", "upos xpos")
Alphabet = StrEnum("Alphabet", "nucleotide protein")

File = Annotated[str, typer.Argument(metavar="FILE", help="The data; - is standard input.")]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A model that `fit -o` saved.")]
Json = Annotated[bool, make_option(None, "Print one JSON object.", "--json")]
Output = Annotated[
    str | None, make_file_option("Write to this file instead of standard output.", "--output", "-o")
]
Save = Annotated[str | None, make_file_option("Save the model.")]
Report = Annotated[str | None, make_file_option("Write an HTML report.")]
Seed = Annotated[
    int | None, make_option("Run", "The random seed, by default 0.", min=0, metavar="N")
]
Jobs = Annotated[int | None, make_option("Run", "Threads; by default, every core.", metavar="N")]

Device = Annotated[
    str | None, make_option("Run", "cpu (the default), cuda or cuda:N.", metavar="NAME")
]

Columns = Annotated[
    list[str] | None, make_option("Columns", "The columns to use; by default all.", metavar="A,B")
]
Groups = Annotated[
    str | None, make_column_option("The column that names each row's sequence or group.")
]
Labels = Annotated[
    str | None, make_column_option("A column of known classes, which may have missing cells.")
]
Weights = Annotated[
    str | None, make_column_option("A column of weights; 2 is a repeated row or sequence.")
]

Init = Annotated[
    str | None,
    make_model_option("Start from a JSON of parameters, or a saved model.", metavar="FILE"),
]
Fixed = Annotated[
    list[str] | None, make_model_option("Parameters that keep their --init values.", metavar="A,B")
]
Kinship = Annotated[
    str | None,
    make_model_option("A relationship matrix, with names or in the rows' order.", metavar="FILE"),
]

_make_table_option = functools.partial(make_option, "Reading tables")
_make_text_option = functools.partial(make_option, "Reading any file")
_make_sequence_option = functools.partial(make_option, "Reading sequences")


@dataclass(frozen=True)
class ReadOptions:
    """Options that override the detection of a file's format."""

    format: Annotated[
        Format | None, _make_text_option("By default, detected from suffix and content.")
    ] = None
    encoding: Annotated[
        str | None, _make_text_option("If it is detected incorrectly.", metavar="NAME")
    ] = None
    separator: Annotated[
        str | None, _make_table_option(r"The delimiter, such as ; or \t.", metavar="CHAR")
    ] = None
    decimal: Annotated[str | None, _make_table_option("The decimal mark.", metavar="CHAR")] = None
    header: Annotated[
        bool | None,
        _make_table_option("Whether the first row holds names.", "--header/--no-header"),
    ] = None
    skip_rows: Annotated[
        int | None, _make_table_option("Lines above the table.", min=0, metavar="N")
    ] = None
    sheet: Annotated[str | None, _make_table_option("A worksheet's name.", metavar="NAME")] = None
    text_columns: Annotated[
        list[str] | None, _make_table_option("Keep these as text.", metavar="A,B")
    ] = None
    missing: Annotated[
        list[str] | None,
        _make_table_option("Missing-value markers, replacing the defaults.", metavar="A,B"),
    ] = None
    characters: Annotated[
        bool, _make_sequence_option("Each character is a symbol, not each word.", "--characters")
    ] = False
    tagset: Annotated[
        Tagset | None, _make_sequence_option("The CoNLL-U field that holds the tags.")
    ] = None
    alphabet: Annotated[Alphabet | None, _make_sequence_option("The alphabet of a FASTA file.")] = (
        None
    )
    simplify: Annotated[
        bool,
        _make_sequence_option("Drop a treebank's empty elements and function tags.", "--simplify"),
    ] = False

    def get_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for the readers."""
        converted = {
            "text_columns": split_names(self.text_columns) or None,
            "missing": split_names(self.missing) if self.missing else None,
            "characters": self.characters or None,
            "simplify": self.simplify or None,
        }
        return drop_unset(**vars(self) | converted)


TableReadOptions = Annotated[
    ReadOptions, ExcludeFields({"characters", "tagset", "alphabet", "simplify"})
]
SeriesReadOptions = Annotated[ReadOptions, ExcludeFields({"simplify"})]
SentenceReadOptions = Annotated[
    ReadOptions,
    ExcludeFields(
        {"separator", "decimal", "header", "skip_rows", "sheet", "text_columns", "missing"}
    ),
]


@dataclass(frozen=True)
class PredictOptions:
    """Options for applying a saved model to a file."""

    columns: Annotated[
        list[str] | None,
        make_column_option("The columns to use; by default the fit's.", metavar="A,B"),
    ] = None
    groups: Groups = None
    labels: Labels = None
    jobs: Jobs = None
    device: Device = None

    def get_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for `read_model_input`."""
        return drop_unset(columns=split_names(self.columns), groups=self.groups, labels=self.labels)


@dataclass(frozen=True)
class FitOptions:
    """The settings that every estimator has."""

    algorithm: Annotated[
        Algorithm | None,
        make_option("Run", "By default accelerated; plain is textbook EM."),
    ] = None
    n_init: Annotated[
        int | None,
        make_option("Run", "The number of starts; by default, automatic.", min=1, metavar="N"),
    ] = None
    max_iter: Annotated[
        int | None, make_option("Run", "The maximum number of iterations.", min=0, metavar="N")
    ] = None
    tol: Annotated[
        float | None, make_option("Run", "Stop at this gain per observation.", min=0, metavar="X")
    ] = None
    seed: Seed = None
    jobs: Jobs = None

    def get_settings(self) -> dict[str, Any]:
        """Return the keyword arguments for the estimator."""
        return drop_unset(
            algorithm=self.algorithm and self.algorithm.value,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            random_state=self.seed,
            n_jobs=self.jobs,
        )


@dataclass(frozen=True)
class OutputOptions:
    """The outputs of a fit."""

    output: Annotated[str | None, make_file_option("Save the model.", "--output", "-o")] = None
    report: Report = None
    checkpoint: Annotated[
        str | None,
        make_option("Run", "Save progress to this file, and resume from it.", metavar="FILE"),
    ] = None
    bootstrap: Annotated[
        int | None, make_option(None, "Standard errors from this many refits.", min=2, metavar="N")
    ] = None
    errors: Annotated[
        Literal["auto", "observed", "sandwich", "none"],
        make_option(None, "Standard errors in the summary. auto: observed, if they are cheap."),
    ] = "auto"
    json: Json = False

    def check_paths(self, inputs: list[str | None], *other_outputs: str | None) -> None:
        """Raise an error, before fitting, if an output cannot be written."""
        if self.output and Path(self.output).suffix.lower() in _DATA_SUFFIXES:
            raise DataError(
                f"{self.output}: -o saves the model, which is JSON; for a table of results, run "
                "softcount predict on that model"
            )
        outputs = [self.output, self.report, self.checkpoint, *other_outputs]
        check_output_paths(outputs, inputs, files_only=True)


@dataclass(frozen=True)
class ComponentOptions:
    """The settings that mixtures and hidden Markov models share."""

    size: Annotated[
        str | None,
        make_model_option(
            "The number of components or states, or a range such as 1:6 to select from. By "
            "default, the number that --init or the labels imply, or else 2.",
            "-k",
            metavar="N|A:B",
        ),
    ] = None
    criterion: Annotated[
        Criterion | None, make_model_option("The criterion of a selection; by default bic.")
    ] = None
    family: Annotated[
        list[str] | None,
        make_model_option(
            "gaussian, student_t, factor_analyzer, gamma, von_mises, categorical, words, poisson, "
            "negative_binomial, zero_inflated, binomial, multinomial or autoregression. Repeat it "
            "as A,B=NAME for some columns. By default, chosen for each column.",
            metavar="NAME",
        ),
    ] = None
    covariance: Annotated[
        str | None,
        make_model_option(
            "full (the default), diag, tied, spherical or an mclust code such as VEV. With a list, "
            "or all, the best is selected.",
            metavar="A,B",
        ),
    ] = None
    factors: Annotated[
        int | None,
        make_model_option(
            "The factor analyser's number of factors; by default 1.", min=1, metavar="N"
        ),
    ] = None
    count_family: Annotated[
        str | None,
        make_model_option(
            "For zero_inflated: poisson (the default) or negative_binomial.", metavar="NAME"
        ),
    ] = None
    trials: Annotated[
        str | None,
        make_model_option(
            "The binomial family's number of trials or, with --formula, its column.", metavar="N"
        ),
    ] = None
    order: Annotated[
        int | None,
        make_model_option(
            "The number of previous rows on which a category or an autoregression depends.",
            min=0,
            metavar="N",
        ),
    ] = None
    per_label: Annotated[
        int,
        make_model_option("Components or states for each label; by default 1.", min=1, metavar="N"),
    ] = 1
    pseudocount: Annotated[
        float | None,
        make_model_option(
            "Added to the counts of weights, starts and transitions.", min=0, metavar="X"
        ),
    ] = None
    init: Init = None
    fixed: Fixed = None
    device: Device = None
    precision: Annotated[
        Precision | None, make_option("Run", "Of matrix products on a GPU; by default float64.")
    ] = None
