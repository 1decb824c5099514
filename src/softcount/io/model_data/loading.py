"""Load tables and corpora as the arguments of an estimator's methods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.data.table import to_table
from softcount.io.formats import TABLE_SUFFIXES
from softcount.io.model_data.columns import ColumnRequest, find_decimal_names, restore_text
from softcount.io.sequences.corpus import Corpus
from softcount.io.sequences.detection import sequence_format
from softcount.io.sequences.read import read_sequences
from softcount.io.sequences.treebank import is_treebank, read_trees
from softcount.io.source import Source, SourceLike, open_source
from softcount.io.tables.options import TableOptions
from softcount.io.tables.parquet import list_dataset_files
from softcount.io.tables.read import read_numbered_table, read_numbered_tables
from softcount.io.tables.scan import scan_table
from softcount.partitioned import sources
from softcount.partitioned.dataset import sample_scan
from softcount.partitioned.sources import TableScan

ContentKind: TypeAlias = Literal["table", "sequences", "either"]
"""The content that an estimator accepts from a file."""

ReaderOptions: TypeAlias = Mapping[str, Any]
"""Any of the options of `read_table`, `read_sequences` and `read_trees`."""

_SEQUENCE_OPTIONS = {"format", "characters", "tagset", "alphabet"}
_TREE_OPTIONS = {"simplify"}


@dataclass(frozen=True)
class LoadedInput:
    """Data from a file, to be passed to an estimator as ``X, **fit_params``.

    Attributes
    ----------
    X : pandas.DataFrame, TableScan, Corpus or ndarray
        The data.
    fit_params : dict
        The arguments that accompany `X`, such as the name of the `groups` column.
    source : Source
        The file, or the first of several.
    reader_options : mapping, optional
        The options with which it was read.
    """

    X: Any
    fit_params: dict[str, Any]
    source: Source
    reader_options: ReaderOptions = field(default_factory=dict)

    @property
    def is_table(self) -> bool:
        """Whether `X` is a frame or a scan."""
        return isinstance(self.X, pd.DataFrame | TableScan)

    @cached_property
    def sample_frame(self) -> pd.DataFrame:
        """The table or, for a scan, a sample that covers its column types and its labels."""
        if isinstance(self.X, TableScan):
            return sample_scan(self.X, self.fit_params.get("labels"))[0]
        return self.X


def read_input(
    file: SourceLike, kind: ContentKind, request: ColumnRequest, options: ReaderOptions
) -> LoadedInput:
    """Read a table or a corpus into memory.

    Parameters
    ----------
    file : str, path-like or file object
        The input. ``"-"`` selects standard input.
    kind : {"table", "sequences", "either"}
        The content that the estimator accepts.
    request : ColumnRequest
        The columns to read from a table.
    options : mapping
        Options for the readers.

    Returns
    -------
    LoadedInput

    Raises
    ------
    DataError
        If the file is invalid, has the wrong kind of content, or lacks a requested column.
    """
    return read_inputs([file], kind, request, options)[0]


def read_inputs(
    files: Sequence[SourceLike], kind: ContentKind, request: ColumnRequest, options: ReaderOptions
) -> list[LoadedInput]:
    """Read each of `files` as `read_input` does, with the same type for a column in every table."""
    inputs = list(map(open_source, files))
    tables = [source for source in inputs if not _is_sequence_file(source, kind, options)]
    loaded_tables = dict(zip(tables, _read_tables(tables, request, options), strict=True))
    return [
        loaded_tables.get(source) or _read_corpus(source, request, options) for source in inputs
    ]


def _read_tables(
    tables: list[Source], request: ColumnRequest, options: ReaderOptions
) -> Iterator[LoadedInput]:
    if not tables:
        return
    table_options = TableOptions.from_keywords(
        interpret=request.typed_columns, **get_table_options(options)
    )
    frames = read_numbered_tables(tables, table_options)
    if times := request.find_untyped_times(frames[0]):
        table_options = replace(table_options, interpret=[*(request.typed_columns or ()), *times])
        frames = read_numbered_tables(tables, table_options)
    requests = [request.resolve_columns(frame) for frame in frames]
    names = {name for frame in frames for name in find_decimal_names(frame, requests[0][1])}
    for source, frame, (required_columns, roles) in zip(tables, frames, requests, strict=True):
        if text_names := names.intersection(frame.columns):
            texts = read_numbered_table(source, replace(table_options, interpret=()))
            frame = frame.assign(
                **{name: restore_text(frame[name], texts[name]) for name in text_names}
            )
        selection = to_table(frame).select(required_columns)  # Raises if a column is absent.
        yield LoadedInput(selection.values if request.columns else frame, roles, source, options)


def _read_corpus(source: Source, request: ColumnRequest, options: ReaderOptions) -> LoadedInput:
    if request.columns or request.roles:
        raise source.make_error(
            "this is read as sequences, which have no columns. If it is a table, set ",
            Option("format", "table"),
            ".",
        )
    names = options.keys() & {*_SEQUENCE_OPTIONS, "encoding"}
    corpus = read_sequences(source, **{name: options[name] for name in names})
    return LoadedInput(corpus, {}, source, options)


def scan_input(
    files: list[str], kind: ContentKind, request: ColumnRequest, options: ReaderOptions
) -> LoadedInput | None:
    """Open tables to be read in partitions.

    Parameters
    ----------
    files : list of str
        The names of regular files.
    kind, request, options
        As for `read_input`.

    Returns
    -------
    LoadedInput or None
        None if the files contain sequences, which cannot be scanned.

    Raises
    ------
    DataError
        If an input is a pipe, or the top of a file is invalid.
    """
    source = open_source(files[0])
    if _is_sequence_file(source, kind, options):
        return None
    if not _are_regular_files(files):
        raise DataError("a cluster's workers can read only regular files, not a pipe")
    scan_options: dict[str, Any] = get_table_options(options) | {"interpret": request.typed_columns}
    # Opening a scan reads the text once, so only a request that depends on the table opens two.
    first_partition = pd.DataFrame()
    if request.depends_on_table:
        first_partition = next(iter(scan_table(files[0], **scan_options)))
    if times := request.find_untyped_times(first_partition):
        scan_options["interpret"] += times
        first_partition = next(iter(scan_table(files[0], **scan_options)))
    required_columns, roles = request.resolve_columns(first_partition)
    scan_options["columns"] = required_columns if request.columns else None
    scan = scan_table(files, **scan_options)
    if roles and (names := find_decimal_names(next(iter(scan)), roles)):
        scan_options["text_columns"] = [*scan_options.get("text_columns", ()), *names]
        scan = scan_table(files, **scan_options)
    return LoadedInput(scan, roles, source, options)


def should_stream(files: Sequence[SourceLike]) -> bool:
    """Return whether `files` are regular files that together are too large to load at once."""
    inputs = (Source(str(file), Path(str(file)).expanduser()) for file in files)
    sizes = (file.size for source in inputs for file in list_dataset_files(source))
    return _are_regular_files(files) and sum(sizes) > sources.STREAMED_BYTES


def read_sentences(file: SourceLike, options: ReaderOptions) -> LoadedInput:
    """Read a treebank, partly bracketed lines or plain sequences, for a grammar.

    Parameters
    ----------
    file, options
        As for `read_input`. The `format` option can also be ``"trees"`` or ``"brackets"``.

    Returns
    -------
    LoadedInput
        Its `X` is a `Corpus`.

    Raises
    ------
    DataError
        If the file is invalid or is a table.
    """
    source, encoding, format = open_source(file), options.get("encoding"), options.get("format")
    if not format and not options.get("characters") and is_treebank(source, encoding=encoding):
        format = "trees"
    if format in ("trees", "brackets"):
        simplify = options.get("simplify", False)
        trees = read_trees(source, labelled=format == "trees", simplify=simplify, encoding=encoding)
        return LoadedInput(trees, {}, source, options)
    if not _is_sequence_file(source, "sequences", options):
        raise source.make_error(
            "a grammar needs sentences, not a table. If these are sentences, set ",
            Option("format", "text"),
            ".",
        )
    return read_input(source, "sequences", ColumnRequest(), options)


def use_tags_as_words(loaded: LoadedInput) -> LoadedInput:
    """Replace each word of a corpus with its tag, in place. Raise if there are no tags."""
    if not loaded.X.tags:
        raise loaded.source.make_error("there are no tags.")
    loaded.X[:] = loaded.X.tags
    return loaded


def concatenate_inputs(parts: list[LoadedInput]) -> LoadedInput:
    """Join the contents of several files into one table or one corpus.

    Parameters
    ----------
    parts : list of LoadedInput
        The files, in memory.

    Returns
    -------
    LoadedInput
        For two or more tables, ``fit_params["lengths"]`` is the row count of each.

    Raises
    ------
    DataError
        If the files have different columns or different kinds of content.
    """
    first = parts[0]
    if len(parts) == 1:
        return first
    expected = _describe_content(first)
    for part in parts:
        if (actual := _describe_content(part)) != expected:
            raise part.source.make_error(
                f"this has {actual}, but {first.source.name} has {expected}."
            )
    if not first.is_table:
        return replace(first, X=Corpus.from_corpora({part.source.name: part.X for part in parts}))
    frames = [
        part.X.set_axis(part.X.index.astype(str) + f" of {part.source.name}") for part in parts
    ]
    fit_params = first.fit_params | {"lengths": [len(frame) for frame in frames]}
    return replace(first, X=pd.concat(frames), fit_params=fit_params)


def get_table_options(options: ReaderOptions) -> dict[str, Any]:
    """Return the `options` that `read_table` accepts."""
    return {name: options[name] for name in options.keys() - _SEQUENCE_OPTIONS - _TREE_OPTIONS}


def _is_sequence_file(source: Source, kind: ContentKind, options: ReaderOptions) -> bool:
    """Decide whether to read sequences. Raise if they are sequences but `kind` is "table"."""
    format: str | None
    if options.get("format") or options.get("characters"):
        format = options.get("format") or "text"
    elif get_table_options(options).keys() - {"encoding"}:
        format = "table"
    elif kind == "sequences" and source.suffix not in TABLE_SUFFIXES:
        format = "text"
    else:
        format = sequence_format(source, encoding=options.get("encoding"))
        if format == "text" and kind == "table":  # "text" is only the detector's fallback.
            format = "table"
    if format in (None, "table"):
        return False
    if kind == "table":
        raise source.make_error(
            f"this model needs a table, not {format} sequences. If it is a table, set ",
            Option("format", "table"),
            ".",
        )
    return True


def _are_regular_files(files: Sequence[SourceLike]) -> bool:
    return all(
        isinstance(file, str | Path)
        and file != "-"
        and ((path := Path(file).expanduser()).is_file() or path.is_dir())
        for file in files
    )


def _describe_content(loaded: LoadedInput) -> str:
    """Return a description that is equal for inputs that can be concatenated."""
    if loaded.is_table:
        return f"the columns {sorted(map(str, loaded.X.columns))}"
    return "words" if loaded.X.format in ("text", "tagged", "conllu") else loaded.X.format
