"""Apply a fitted estimator to a file, and write the file with the results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.io.model_data.inputs import read_model_input
from softcount.io.model_data.loading import LoadedInput, get_table_options
from softcount.io.output import Destination
from softcount.io.sequences.segments import segments as find_segments
from softcount.io.sequences.treebank import write_trees
from softcount.io.sequences.write import write_tagged
from softcount.io.source import SourceLike
from softcount.io.tables.write import write_table
from softcount.io.tables.write_back import RowResults, write_back
from softcount.models.estimator import AnyEstimator
from softcount.partitioned.sources import TableScan

_DECIMAL_COUNT = 6


@dataclass(frozen=True)
class Predictions:
    """The result of `predict_file`.

    Attributes
    ----------
    values : pandas.DataFrame, iterator of pandas.DataFrame, list or ndarray
        New columns or segments for a table, a path for each sequence, a tree for each sentence, or
        the labels of an image. For a scanned table, an iterator that can be consumed once.
    write : callable
        ``write(destination)`` writes the input file with `values`. None and ``"-"`` select
        standard output.
    """

    values: Any
    write: Callable[[Destination], None]

    def to_dict(self) -> dict[str, Any]:
        """Return a list for each column of `values`, or else the single entry ``"predicted"``."""
        if isinstance(self.values, pd.DataFrame):
            return {str(name): column.tolist() for name, column in self.values.items()}
        return {"predicted": self.values}


def predict_file(
    estimator: AnyEstimator,
    source: SourceLike,
    *,
    probabilities: bool = False,
    segments: bool = False,
    response: bool = False,
    lag: int | None = None,
    allow_scan: bool = False,
    **options: Any,
) -> Predictions:
    """Label each row, symbol or pixel of a file, or parse each sentence.

    Parameters
    ----------
    estimator : Estimator
        A fitted estimator.
    source : str, path-like or file object
        The input. ``"-"`` selects standard input.
    probabilities : bool, default False
        Add a column with the probability of each label.
    segments : bool, default False
        Return the runs of equal labels, as `softcount.segments` does.
    response : bool, default False
        Return the result of `predict_response`, for which the file need not have the response.
    lag : int, optional
        For an HMM, choose each step's most probable state from ``filter(X, lag=lag)``.
    allow_scan, **options
        As for `read_model_input`.

    Returns
    -------
    Predictions

    Raises
    ------
    DataError
        If the file is invalid, or `probabilities` or `segments` does not apply to it.
    """
    spec = estimator.input_spec
    if (segments or probabilities) and (spec.kind == "array" or not spec.predicts_probabilities):
        raise DataError(f"a {type(estimator).__name__} model has no segments or probabilities")
    if lag is not None and (spec.latent_name != "state" or not spec.predicts_probabilities):
        raise DataError(Option("lag"), " applies to a hidden Markov model")
    # Runs and sequences can cross the boundary of a partition.
    allow_scan = allow_scan and not segments and _has_independent_rows(estimator)
    if response:
        if segments or probabilities or not hasattr(estimator, "predict_response"):
            raise DataError(Option("response"), " applies to a regression, with no other output")
        loaded = read_model_input(
            estimator, source, needs_responses=False, allow_scan=allow_scan, **options
        )
        columns = _map_partitions(
            partial(_predict_responses, estimator, loaded.fit_params), loaded.X
        )
        return Predictions(columns, partial(_write_results, loaded, new_columns=columns))
    loaded = read_model_input(estimator, source, allow_scan=allow_scan, **options)
    if probabilities and (segments or not loaded.is_table):
        raise DataError("probabilities are new columns for a table, not for sequences or segments")

    X, fit_params = loaded.X, loaded.fit_params
    if spec.kind == "sentences":
        trees = estimator.predict(X, brackets=X if X.format == "brackets" else None)
        return Predictions(trees, partial(write_trees, trees, sentences=X))
    if loaded.is_table and not segments:
        columns = _map_partitions(
            partial(_predict_columns, estimator, fit_params, probabilities, lag), X
        )
        return Predictions(columns, partial(_write_results, loaded, new_columns=columns))
    labels = _predict_labels(estimator, X, fit_params, lag)
    if segments:
        table = _make_segment_table(loaded, labels)
        return Predictions(table, partial(write_table, table))
    if spec.kind == "array":
        return Predictions(labels, partial(_write_pixel_labels, labels))
    return Predictions(labels, partial(write_tagged, X, labels))


def impute_file(
    estimator: AnyEstimator, source: SourceLike, destination: Destination = None, **options: Any
) -> None:
    """Copy a table, with its missing cells imputed.

    Parameters
    ----------
    estimator : Estimator
        A fitted estimator.
    source : str, path-like or file object
        The input. ``"-"`` selects standard input.
    destination : str or path-like, optional
        As for `write_back`.
    **options
        As for `read_model_input`.

    Raises
    ------
    DataError
        If the file is invalid or is not a table.
    """
    allow_scan = _has_independent_rows(estimator)
    loaded = read_model_input(estimator, source, allow_scan=allow_scan, **options)
    if not loaded.is_table:
        raise loaded.source.make_error("impute fills tables, and this is not read as a table.")
    cells = _map_partitions(partial(_impute_cells, estimator, loaded.fit_params), loaded.X)
    _write_results(loaded, destination, imputed_cells=cells)


def _has_independent_rows(estimator: AnyEstimator) -> bool:
    return (
        estimator.input_spec.kind != "sequences" and "groups" not in estimator.fitted_.schema.roles
    )


def _predict_responses(
    estimator: AnyEstimator, fit_params: dict[str, Any], rows: pd.DataFrame
) -> pd.DataFrame:
    return pd.DataFrame(estimator.predict_response(rows, **fit_params)).add_prefix("expected_")


def _map_partitions(
    function: Callable[[pd.DataFrame], pd.DataFrame], table: pd.DataFrame | TableScan
) -> pd.DataFrame | Iterator[pd.DataFrame]:
    """Apply `function` to a frame, or lazily to each non-empty partition of a scan."""
    if isinstance(table, TableScan):
        return (function(partition) for partition in table if len(partition))
    return function(table)


def _write_results(
    loaded: LoadedInput,
    destination: Destination,
    new_columns: RowResults | None = None,
    imputed_cells: RowResults | None = None,
) -> None:
    write_back(
        loaded.source.name if isinstance(loaded.X, TableScan) else loaded.source,
        destination,
        added=new_columns,
        filled=imputed_cells,
        **get_table_options(loaded.reader_options),
    )


def _predict_labels(
    estimator: AnyEstimator, X: Any, fit_params: dict[str, Any], lag: int | None
) -> Any:
    if lag is None:
        return estimator.predict(X, **fit_params)
    posteriors = estimator.filter(X, lag=lag, **fit_params)
    if isinstance(posteriors, pd.DataFrame):
        return posteriors.idxmax(axis=1).rename("state")
    classes = getattr(estimator, "classes_", np.arange(posteriors[0].shape[1]))
    return [classes[values.argmax(axis=1)] for values in posteriors]


def _predict_columns(
    estimator: AnyEstimator,
    fit_params: dict[str, Any],
    all_probabilities: bool,
    lag: int | None,
    rows: pd.DataFrame,
) -> pd.DataFrame:
    """Return the predictions for `rows` and, if the estimator has them, their probabilities."""
    labels = _predict_labels(estimator, rows, fit_params, lag)
    columns = pd.DataFrame(labels)
    if not estimator.input_spec.predicts_probabilities:
        return columns
    predict_proba = estimator.predict_proba if lag is None else partial(estimator.filter, lag=lag)
    posteriors = predict_proba(rows, **fit_params).round(_DECIMAL_COUNT)
    # This is not the row maximum: the Viterbi path can avoid a step's most probable state.
    label_indices = posteriors.columns.get_indexer(labels)
    columns["probability"] = posteriors.to_numpy()[np.arange(len(posteriors)), label_indices]
    if all_probabilities:
        return pd.concat([columns, posteriors.add_prefix("probability_of_")], axis=1)
    return columns


def _impute_cells(
    estimator: AnyEstimator, fit_params: dict[str, Any], rows: pd.DataFrame
) -> pd.DataFrame:
    """Return the imputed values for `rows`, with NaN in every unchanged cell."""
    imputed = estimator.impute(rows, **fit_params)
    dtypes = {name: object for name in rows if rows[name].dtype.kind not in "iuf"}
    return imputed.where(imputed.astype(dtypes) != rows.astype(dtypes))


def _make_segment_table(loaded: LoadedInput, labels: pd.Series | list[Array]) -> pd.DataFrame:
    if not loaded.is_table:
        return find_segments(labels, loaded.X.names)
    if "groups" not in loaded.fit_params:
        return find_segments([labels])
    groups = loaded.X[loaded.fit_params["groups"]]
    names, paths = zip(*pd.Series(labels).groupby(groups, sort=False), strict=True)
    return find_segments(paths, list(names))


def _write_pixel_labels(labels: Array, destination: Destination) -> None:
    from softcount.io.images import write_labels  # Pillow is slow to import.

    if destination is None or destination == "-":
        raise DataError("an image's labels require an output file that ends in .png, .tif or .npy")
    write_labels(labels, destination)
