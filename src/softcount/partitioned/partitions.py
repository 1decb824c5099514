"""One partition of the input, and the interface of a lazy collection of partitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.table import to_table

R = TypeVar("R")
SharedT = TypeVar("SharedT")

Merge: TypeAlias = Callable[[Sequence[R]], R]
"""An associative function that combines the results of several partitions."""

TaskSpec: TypeAlias = tuple[Callable[..., Any], Sequence[int]]
"""A function, and the indices of the partitions that are its arguments."""


@dataclass(frozen=True, eq=False)
class Partition:
    """A part of the user's input.

    Parameters
    ----------
    X : ndarray, sparse matrix, frame, Series or list
    fit_params : dict
        The arguments that accompany `X`: column names, or the values for these rows.
    index : int
        The position in the collection.
    name : str, optional
        A prefix for error messages, where `first_row` does not identify the rows.
    first_row : int, default 0
        The offset of an array in the entire input.
    """

    X: Any
    fit_params: dict[str, Any]
    index: int
    name: str = ""
    first_row: int = 0

    @property
    def item_count(self) -> int:
        """The number of rows, or of sequences in a list."""
        return self.X.shape[0] if sparse.issparse(self.X) else len(self.X)

    @property
    def is_empty(self) -> bool:
        """Whether there is no observation of positive weight."""
        if not self.item_count:
            return True
        if isinstance(self.X, list) and all(isinstance(x, Sized) and not len(x) for x in self.X):
            return True
        weights = self.get_role_values("sample_weight")
        return weights is not None and weights.dtype.kind in "biuf" and not weights.any()

    @property
    def data(self) -> Any:
        """`X`, in a form whose error messages use the row numbers of the entire input."""
        if self.first_row and isinstance(self.X, np.ndarray) and self.X.ndim < 3:
            return replace(to_table(self.X), first_row=self.first_row)
        return self.X

    def get_role_values(self, role: str) -> Array | None:
        """Return the values of an argument such as "groups", even if it names a column."""
        values = self.fit_params.get(role)
        if isinstance(values, str):
            values = to_table(self.X).select([values]).get_column(0)
        return None if values is None else np.asarray(values)


class PartitionedCollection(ABC):
    """A lazy list of values. Its methods take functions that may be sent to other processes."""

    is_recomputable = False
    """Whether recomputing a value costs less than storing it."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def map_tasks(self, tasks: Sequence[TaskSpec]) -> Self:
        """Return the lazy collection that has the result of each of `tasks`."""

    def map_partitions(self, function: Callable[[Any], Any]) -> Self:
        """Return the lazy collection that has `function` of each value."""
        return self.map_tasks([(function, [index]) for index in range(len(self))])

    @abstractmethod
    def persist_partitions(self) -> "PartitionedCollection":
        """Compute the values, and store them until the returned collection is released."""

    @abstractmethod
    def collect_results(self, function: Callable[[Any], R]) -> Iterable[R]:
        """Return `function` of each value, in order."""

    @abstractmethod
    def reduce_partitions(self, function: Callable[[Any], R], merge: Merge[R]) -> R:
        """Merge `function` of each value, in an order that depends only on the partition count."""

    @abstractmethod
    def make_reducer(self, shared: SharedT) -> "Reducer[SharedT]":
        """Prepare repeated reductions over a persisted collection.

        Parameters
        ----------
        shared : object
            The first argument of every task. It is sent to each worker only once.

        Returns
        -------
        callable
            Takes `function(shared, value)` and `merge`, and returns the merged result.
        """


Reducer: TypeAlias = Callable[[Callable[[SharedT, Any], Any], Merge[Any]], Any]


@contextmanager
def add_error_context(partition_name: str) -> Iterator[None]:
    """Prefix the message of a `DataError` with `partition_name`, unless it has that prefix."""
    try:
        yield
    except DataError as error:
        if error.message.startswith(partition_name):
            raise
        raise type(error)(partition_name, error.message) from None


def concatenate_rows(parts: Sequence[Any]) -> Any:
    """Concatenate frames, arrays, sparse matrices or lists along the first axis."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], pd.DataFrame | pd.Series):
        return pd.concat(parts)
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
