"""Training data behind a map-reduce interface, so that one fit path serves data of any size."""

from collections.abc import Callable, Hashable, Sequence, Sized
from typing import Generic, Protocol, Self, TypeVar, cast

from softcount.core.types import Array
from softcount.engine.model import Model

T = TypeVar("T")
R = TypeVar("R")


class SupportsSampling(Protocol):
    """A collection of variable-length items, such as sentences, that can be sampled."""

    @property
    def lengths(self) -> Array:
        """The length of each item, shape (n_items,)."""

    def select_items(self, mask: Array, /) -> Self:
        """Return the items that the boolean `mask` of shape (n_items,) selects."""

    @classmethod
    def concatenate_items(cls, parts: Sequence[Self], /) -> Self:
        """Return the items of all `parts`, in order."""


class Dataset(Generic[T]):
    """Training data in memory, which are a single partition.

    `softcount.partitioned.dataset.PartitionedDataset` implements the same methods for data that
    are larger than memory. The functions that these methods take may be sent to other processes,
    so they must be picklable. They are not called for empty partitions.

    Parameters
    ----------
    inputs : object
    """

    is_sample = False
    """Whether `inputs` may be a subset of the data."""

    def __init__(self, inputs: T) -> None:
        self._inputs = inputs

    @property
    def inputs(self) -> T:
        """All the data or, if `is_sample` is true, a sample of them."""
        return self._inputs

    @property
    def row_count(self) -> int:
        """The number of rows in all the data."""
        return len(cast(Sized, self._inputs))

    def has_all_values(self, column: Hashable) -> bool:
        """Return whether `inputs` contains every distinct value of `column`."""
        return True

    def map_partitions(self, function: Callable[[T], R]) -> "Dataset[R]":
        """Return the dataset that results from applying `function` to each partition."""
        return Dataset(function(self._inputs))

    def map_inputs(self, function: Callable[[T], T]) -> "Dataset[T]":
        """As `map_partitions`, but retain the row count and the rare values in `inputs`."""
        return self.map_partitions(function)

    def reduce_partitions(self, function: Callable[[T], R], merge: Callable[[Sequence[R]], R]) -> R:
        """Apply `function` to each partition, and combine the results with `merge`.

        Parameters
        ----------
        function : callable
        merge : callable
            Combines a sequence of results into one. It must be associative.

        Returns
        -------
        object
        """
        return function(self._inputs)

    def persist_partitions(self) -> "Dataset[T]":
        """Return the same data, stored so that later passes do not recompute them."""
        return self

    def redraw_sample(self, max_size: int) -> "Dataset[T]":
        """Return the same data, with a new sample of items whose total length is about `max_size`.

        The partitions must implement `SupportsSampling`. Data in memory are not sampled.
        """
        return self

    def bind_model(self, model: Model) -> object:
        """Return these encoded data in the form that `softcount.em` takes for `model`."""
        return self._inputs
