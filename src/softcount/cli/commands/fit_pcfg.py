"""`softcount fit pcfg`."""

from typing import Annotated

import softcount as sc
from softcount.cli.component_settings import parse_size_range
from softcount.cli.fitting import fit_and_write_outputs
from softcount.cli.options import (
    FitOptions,
    OutputOptions,
    SentenceReadOptions,
    drop_unset,
    make_model_option,
    make_option,
    split_names,
)
from softcount.cli.partitioned_input import Files, Scheduler, connect_to_cluster
from softcount.core.errors import DataError
from softcount.io.source import expand_paths, open_source

_INDUCTION_PANEL = "Inducing a grammar"


def fit_pcfg(
    files: Files,
    *,
    output_options: OutputOptions,
    grammar: Annotated[
        str | None,
        make_model_option(
            "Rules in NLTK's format. By default, those of a treebank, or induced.", metavar="FILE"
        ),
    ] = None,
    fixed: Annotated[
        list[str] | None,
        make_model_option("Symbols whose rules keep their probabilities.", metavar="A,B"),
    ] = None,
    tags: Annotated[
        bool, make_model_option("Take a tagged file's tags as its words.", "--tags")
    ] = False,
    min_count: Annotated[
        int | None,
        make_model_option("Rarer words are read as classes; by default 2.", min=1, metavar="N"),
    ] = None,
    pseudocount: Annotated[
        float | None, make_model_option("Added to the count of each rule.", min=0, metavar="X")
    ] = None,
    max_chart_bytes: Annotated[
        float | None,
        make_model_option("The memory limit for one sentence; by default 4e9.", min=0, metavar="X"),
    ] = None,
    nonterminals: Annotated[
        str | None,
        make_option(
            _INDUCTION_PANEL,
            "The number of nonterminals, by default 8, or a range to select from.",
            metavar="N|A:B",
        ),
    ] = None,
    preterminals: Annotated[
        int | None,
        make_option(
            _INDUCTION_PANEL, "The number of preterminals; by default 16.", min=1, metavar="N"
        ),
    ] = None,
    scheduler: Scheduler = None,
    fit_options: FitOptions,
    read_options: SentenceReadOptions,
) -> None:
    """Train a grammar on sentences, induce one from them, or estimate one from a treebank."""
    from softcount.io.encoding import convert_to_utf8
    from softcount.io.model_data.loading import (
        concatenate_inputs,
        read_sentences,
        use_tags_as_words,
    )

    files = expand_paths(files)
    output_options.check_paths([*files, grammar])
    count, counts = (
        parse_size_range("--nonterminals", nonterminals) if nonterminals else (None, None)
    )
    sizes = drop_unset(n_nonterminals=count, n_preterminals=preterminals)
    if grammar and sizes:
        raise DataError("give --grammar, or the numbers of symbols to induce one, but not both")
    data = concatenate_inputs(
        [read_sentences(file, read_options.get_arguments()) for file in files]
    )
    data = use_tags_as_words(data) if tags else data
    vocabulary_settings = drop_unset(min_count=min_count)
    if grammar:
        rules = convert_to_utf8(open_source(grammar)).read_bytes().decode()
    elif data.X.format == "trees" and not sizes:
        # A treebank's relative frequencies are the estimate, so EM runs only on request.
        rules, sizes = (
            sc.PCFG.from_trees(data.X, **vocabulary_settings).to_text(),
            {"max_iter": 0, "tol": 0},
        )
    else:
        rules = None
    settings = (
        drop_unset(pseudocount=pseudocount, max_chart_bytes=max_chart_bytes) | vocabulary_settings
    )
    model = sc.PCFG(
        rules, fixed=split_names(fixed), **settings, **sizes | fit_options.get_settings()
    )
    with connect_to_cluster(scheduler, data, output_options) as data:
        fit_and_write_outputs(model, data, output_options, **drop_unset(sizes=counts))
