"""Pseudo-residuals, before their conversion to the container type of the input."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from softcount.core.types import Array


class RowLayout(Protocol):
    """How the rows of validated inputs relate to `X`."""

    @property
    def lengths(self) -> Array | None:
        """The length of each sequence, or None if the rows are not sequences."""

    def format_output(self, values: Array, names: Sequence[Hashable], /) -> Any:
        """Return `values` (n_rows, n_columns) in the row order and container type of `X`."""


class Residuals(NamedTuple):
    """The `values` (n_rows, n_columns) of the columns `names`, in the row order of `inputs`."""

    inputs: RowLayout
    names: Sequence[Hashable]
    values: Array
