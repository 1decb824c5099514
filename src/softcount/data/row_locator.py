"""The location of a row in the user's input, for error messages."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from softcount.core.types import Array


@dataclass(frozen=True, eq=False)
class RowLocator:
    """Formats the location of a row, without a reference to the cells.

    `index` is the index of a frame, or None. The other fields are those of `Table`.
    """

    index: pd.Index | None
    lengths: Array | None
    source_row_indices: Array | None
    format_position: Callable[[int, int], str]
    first_row: int
    source_names: str | Array

    def __call__(self, row: int) -> str:
        """Return the location of `row` in the user's input."""
        source_row = row if self.source_row_indices is None else self.source_row_indices[row]
        prefix = self.source_names if isinstance(self.source_names, str) else self.source_names[row]
        if self.lengths is not None:
            sequence = int(np.searchsorted(np.cumsum(self.lengths), source_row, side="right"))
            position = int(source_row - self.lengths[:sequence].sum())
            return prefix + self.format_position(sequence, position)
        label = self.first_row + source_row if self.index is None else self.index[row]
        return f"{prefix}row {label}"
