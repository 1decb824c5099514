"""Write data that are sampled from a fitted estimator."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.types import Array, Seed
from softcount.core.validation import make_rng
from softcount.io.formats import TABLE_SUFFIXES, get_suffix
from softcount.io.model_data.inputs import get_content_kind
from softcount.io.output import Destination
from softcount.io.sequences.corpus import Corpus
from softcount.io.sequences.treebank import write_trees
from softcount.io.sequences.write import write_tagged
from softcount.io.source import SourceLike
from softcount.io.tables.names import make_default_names, make_unique_name
from softcount.io.tables.read import read_table
from softcount.io.tables.write import write_table
from softcount.models.estimator import AnyEstimator


def write_sample(
    estimator: AnyEstimator,
    n_samples: int,
    destination: Destination = None,
    *,
    n_sequences: int = 1,
    covariates: SourceLike | None = None,
    random_state: Seed = 0,
) -> None:
    """Sample new data, and write them with their latent values.

    A grammar writes trees. A model of symbols writes ``word/TAG`` lines, unless `destination` has
    the suffix of a table. Every other model writes a table.

    Parameters
    ----------
    estimator : Estimator
        A fitted estimator.
    n_samples : int
        The number of rows or sentences, or of steps in each sequence.
    destination : str or path-like, optional
        A file is replaced atomically. None and ``"-"`` select standard output.
    n_sequences : int, default 1
        The number of sequences.
    covariates : str, path-like or file object, optional
        A table with the covariates of each row to draw, which replaces `n_samples`.
    random_state : int, Generator or None, default 0
        The seed.

    Raises
    ------
    DataError
        If `n_sequences` exceeds 1 and the estimator does not model sequences.
    """
    spec = estimator.input_spec
    if n_sequences > 1 and spec.kind != "sequences":
        raise DataError(f"a {type(estimator).__name__} model has no sequences; draw more rows")
    rng = make_rng(random_state)
    arguments = {}
    if covariates is not None:
        if not hasattr(estimator, "predict_response"):
            raise DataError(f"a {type(estimator).__name__} model has no ", Option("covariates"))
        arguments["covariates"] = read_table(covariates)
    draws = [estimator.sample(n_samples, random_state=rng, **arguments) for _ in range(n_sequences)]
    observations, latent_values = zip(*draws, strict=True)
    is_table_suffix = get_suffix(destination) in TABLE_SUFFIXES
    if spec.kind == "sentences":
        write_trees(latent_values[0], destination)
    elif get_content_kind(estimator) == "sequences" and not is_table_suffix:
        corpus = Corpus(symbols.ravel().tolist() for symbols in observations)
        write_tagged(corpus, latent_values, destination)
    else:
        table = _make_sample_table(observations, np.concatenate(latent_values), spec.latent_name)
        write_table(table, destination)


def _make_sample_table(
    observations: Sequence[pd.DataFrame | Array], latent_values: Array, latent_name: str
) -> pd.DataFrame:
    """Concatenate sequences, and add their indices and one column per latent dimension."""
    table = pd.concat(map(pd.DataFrame, observations), ignore_index=True)
    if not isinstance(observations[0], pd.DataFrame):
        table.columns = make_default_names(table.shape[1])
    if len(observations) > 1:
        sequence_indices = np.repeat(np.arange(len(observations)), list(map(len, observations)))
        table.insert(0, make_unique_name("sequence", table.columns), sequence_indices)
    for index, column in enumerate(latent_values.reshape(len(latent_values), -1).T):
        name = latent_name if latent_values.ndim == 1 else f"{latent_name}_{index}"
        table[make_unique_name(name, table.columns)] = column
    return table
