"""Read a file in the form that a fitted estimator accepts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from softcount.core.errors import DataError, Option
from softcount.io.matrices import read_array, read_kinship
from softcount.io.model_data.columns import ColumnRequest
from softcount.io.model_data.loading import (
    ContentKind,
    LoadedInput,
    ReaderOptions,
    read_input,
    read_sentences,
    scan_input,
    should_stream,
    use_tags_as_words,
)
from softcount.io.source import SourceLike, open_source
from softcount.io.tables.cells import split_unit
from softcount.models.estimator import AnyEstimator

_ROLES = ("groups", "labels", "sample_weight")


def read_model_input(
    estimator: AnyEstimator,
    source: SourceLike,
    *,
    columns: Iterable[str] = (),
    kinship: SourceLike | None = None,
    use_fitted_weights: bool = False,
    needs_responses: bool = True,
    allow_scan: bool = False,
    **options: Any,
) -> LoadedInput:
    """Read a table, sequences, sentences or an array, according to ``estimator.input_spec``.

    Parameters
    ----------
    estimator : Estimator
        A fitted estimator.
    source : str, path-like or file object
        The input. ``"-"`` selects standard input.
    columns : iterable of str, optional
        The feature columns. The default is the training columns.
    kinship : str, path-like or file object, optional
        The file of the relationship matrix, for `VarianceComponents`.
    use_fitted_weights : bool, default False
        Use the column that held the training weights, if the table has it.
    needs_responses : bool, default True
        If false, the table must have the covariates, but the modelled columns are optional.
    allow_scan : bool, default False
        Scan a table of more than 256 MiB instead of loading it, if the estimator supports that.
    **options
        `groups`, `labels` and `sample_weight` name columns. The others are passed to the readers,
        and default to those of the training file; see `Estimator.set_reader_options`.

    Returns
    -------
    LoadedInput

    Raises
    ------
    DataError
        If the file is invalid, or the estimator does not accept one of the roles.
    """
    spec, schema = estimator.input_spec, estimator.fitted_.schema
    roles = {role: name for role in _ROLES if (name := options.pop(role, None))}
    for role in [*roles, *(["kinship"] if kinship else [])]:
        if role not in spec.fit_params:
            raise DataError(f"a {type(estimator).__name__} model has no ", Option(role))
    options = {**schema.reader_options, **options}
    if spec.kind == "array":
        source = open_source(source)
        return LoadedInput(read_array(source), {}, source)
    if spec.kind == "sentences":
        return _read_grammar_input(source, estimator.words_, options)

    request = ColumnRequest(
        columns=list(columns) or get_fitted_columns(estimator),
        roles=roles,
        default_roles=_get_default_roles(estimator, use_fitted_weights),
        text_columns=_find_code_columns(estimator),
        optional_columns=list(map(str, schema.time_index.parts)) if schema.time_index else (),
    )
    if not needs_responses and schema.covariate_columns:
        optional_columns = [*request.optional_columns, *request.columns]
        covariates = list(map(str, schema.covariate_columns))
        request = replace(request, columns=covariates, optional_columns=optional_columns)
    kind = get_content_kind(estimator)
    loaded = None
    if allow_scan and spec.supports_partitions and should_stream([source]):
        loaded = scan_input([str(source)], kind, request, options)
    loaded = loaded or read_input(source, kind, request, options)
    if kinship:
        loaded.fit_params["kinship"] = read_kinship(kinship)
    return loaded


def get_content_kind(estimator: AnyEstimator) -> ContentKind:
    """Return whether a fitted estimator of rows or sequences reads a table, a corpus or either."""
    schema = estimator.fitted_.schema
    if estimator.input_spec.kind != "sequences" or schema.feature_names:
        return "table"
    levels = estimator.get_column_levels().get(0, ())
    emits_symbols = len(schema.columns) == 1 and len(levels) > 0 and isinstance(levels[0], str)
    return "sequences" if emits_symbols else "either"


def get_fitted_columns(estimator: AnyEstimator) -> list[str]:
    """Return the columns to select for a fitted estimator, or an empty list to select all.

    All columns are selected if the training columns had no names, or if the estimator itself
    extracts a response column from the table.
    """
    schema = estimator.fitted_.schema
    if not schema.feature_names or "y" in estimator.input_spec.remembered_roles:
        return []
    return list(map(str, schema.used_columns))


def _get_default_roles(estimator: AnyEstimator, use_fitted_weights: bool) -> dict[str, str]:
    training_roles = estimator.fitted_.schema.roles
    roles = ("groups", "sample_weight") if use_fitted_weights else ("groups",)
    return {role: training_roles[role] for role in roles if role in training_roles}


def _find_code_columns(estimator: AnyEstimator) -> list[str]:
    """Return the columns with levels such as "007", which must remain text in any new file."""
    return [
        str(name)
        for name, levels in estimator.get_column_levels().items()
        if any(isinstance(level, str) and split_unit(level) for level in levels)
    ]


def _read_grammar_input(
    source: SourceLike, vocabulary: Iterable[str], options: ReaderOptions
) -> LoadedInput:
    """Read sentences, and use their tags instead if most of the tags are in `vocabulary`."""
    loaded = read_sentences(source, options)
    tags = {tag for sentence_tags in loaded.X.tags or () for tag in sentence_tags}
    known_count = len(tags.intersection(vocabulary))
    return use_tags_as_words(loaded) if 2 * known_count > len(tags) else loaded
