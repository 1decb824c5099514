"""`softcount fit hmm`."""

from itertools import chain
from typing import Annotated

import softcount as sc
from softcount.cli.component_settings import (
    add_formula_columns,
    is_selection,
    make_settings,
    make_structure_grid,
    parse_size,
)
from softcount.cli.fitting import fit_and_write_outputs
from softcount.cli.formula_settings import RegressionOptions, make_formula_option
from softcount.cli.inputs import read_initial_values
from softcount.cli.options import (
    Columns,
    ComponentOptions,
    FitOptions,
    Groups,
    Labels,
    OutputOptions,
    ReadOptions,
    SeriesReadOptions,
    Weights,
    drop_unset,
    make_model_option,
    split_names,
)
from softcount.cli.partitioned_input import Files, Scheduler, connect_to_cluster, read_files
from softcount.core.errors import DataError
from softcount.io.source import expand_paths


def fit_hmm(
    files: Files,
    *,
    output_options: OutputOptions,
    component_options: ComponentOptions,
    stop: Annotated[
        bool, make_model_option("End each sequence with a transition to STOP.", "--stop")
    ] = False,
    topology: Annotated[
        str | None,
        make_model_option("The allowed transitions: full or left_to_right.", metavar="NAME"),
    ] = None,
    durations: Annotated[
        str | None,
        make_model_option("Model each stay: poisson or negative_binomial.", metavar="NAME"),
    ] = None,
    min_mean_duration: Annotated[
        float | None,
        make_model_option(
            "The least expected stay in a state; by default 1, or 50 for a genome.", metavar="X"
        ),
    ] = None,
    components_per_state: Annotated[
        int | None, make_model_option("The size of each state's mixture.", min=1, metavar="N")
    ] = None,
    ignore_tags: Annotated[
        bool, make_model_option("Do not use a tagged file's tags as labels.", "--ignore-tags")
    ] = False,
    labelled: Annotated[
        int | None, make_model_option("Use the tags of the first N sequences.", min=0, metavar="N")
    ] = None,
    unlabelled_weight: Annotated[
        float | None,
        make_model_option(
            "The weight of an unlabelled sequence; by default, automatic.", metavar="X"
        ),
    ] = None,
    dictionary: Annotated[
        str | None,
        make_model_option(
            "A tagged file that lists the allowed tags of each word.", metavar="FILE"
        ),
    ] = None,
    regression_options: RegressionOptions,
    transitions_formula: Annotated[
        str | None, make_formula_option("Covariates of the transition into a row, such as '~ x'.")
    ] = None,
    start_formula: Annotated[
        str | None, make_formula_option("Covariates of the first state of a sequence.")
    ] = None,
    stationary: Annotated[
        bool, make_model_option("Start in the stationary distribution.", "--stationary")
    ] = False,
    columns: Columns = None,
    groups: Groups = None,
    labels: Labels = None,
    weights: Weights = None,
    scheduler: Scheduler = None,
    fit_options: FitOptions,
    read_options: SeriesReadOptions,
) -> None:
    """Fit a hidden Markov model to a time series, text or genome."""
    from softcount.models.hmm.variants import infer_structure_settings

    files = expand_paths(files)
    output_options.check_paths([*files, component_options.init, dictionary])
    initial = read_initial_values(component_options.init)
    names = split_names(columns) or initial.columns
    formulas = initial.complete_settings(
        transitions_formula=transitions_formula, start_formula=start_formula
    )
    data = read_files(
        files,
        read_options,
        "either",
        output_options,
        scheduler,
        is_selection=is_selection(component_options),
        columns=add_formula_columns(names, component_options, regression_options, formulas),
        groups=groups,
        default_groups=initial.groups,
        labels=labels,
        sample_weight=weights,
    )
    tags = None if data.is_table or ignore_tags else data.X.tags
    if labelled is not None and not tags:
        raise DataError("--labelled needs a tagged file, and no --ignore-tags")
    if tags and labelled != 0:
        used_tags = tags[:labelled]
        data.fit_params["labels"] = used_tags + [None] * (len(tags) - len(used_tags))
    if dictionary:
        if data.is_table:
            raise DataError("--dictionary is for text, not for a table")
        data.fit_params["dictionary"] = _read_dictionary(dictionary, read_options)
    size, select_arguments = parse_size(component_options, initial, data)
    structure = infer_structure_settings(initial.params) | drop_unset(
        stop=stop or None,
        durations=durations and durations.replace("-", "_"),
        components_per_state=components_per_state,
    )
    hmm = sc.HMM(
        size,
        **structure,
        stationary=stationary or initial.settings.get("stationary", False),
        states_per_label=component_options.per_label,
        **drop_unset(
            unlabelled_weight=unlabelled_weight,
            min_mean_duration=min_mean_duration,
            topology=topology and topology.replace("-", "_"),
        ),
        **make_settings(component_options, initial, data, sc.HMM, regression_options, formulas),
        **fit_options.get_settings(),
    )
    select_arguments |= make_structure_grid(component_options, hmm.family)
    with connect_to_cluster(scheduler, data, output_options) as data:
        fit_and_write_outputs(hmm, data, output_options, **select_arguments)


def _read_dictionary(path: str, read_options: ReadOptions) -> dict[str, set[str]]:
    corpus = sc.read_sequences(path, **drop_unset(encoding=read_options.encoding))
    if not corpus.tags:
        raise DataError(f"{path}: a dictionary needs tags, as in 'flies/NOUN flies/VERB'")
    entries: dict[str, set[str]] = {}
    for word, tag in zip(chain(*corpus), chain(*corpus.tags), strict=True):
        if tag is not None:
            entries.setdefault(word, set()).add(tag)
    return entries
