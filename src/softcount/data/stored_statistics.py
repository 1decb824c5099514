"""The column statistics that a model file stores."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np

from softcount.core.domains import Positive
from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.column_statistics import ColumnStatistics
from softcount.data.numeric_statistics import NumericStatistics
from softcount.data.state import check_distinct


class StoredStatistics(ColumnStatistics):
    """The statistics in a model file. Each is validated when it is read.

    Parameters
    ----------
    names : sequence of hashable
    state : mapping
        The values by key. The keys "scale" and "constants" supply `numeric`; "unit", "total" and
        "levels" supply `unit`, `median_total` and `get_levels`.
    """

    def __init__(self, names: Sequence[Hashable], state: Mapping[str, object]) -> None:
        super().__init__(names)
        self._state = state

    @cached_property
    def numeric(self) -> NumericStatistics:
        scale = self._read_positive_vector("scale")
        constants = self._state.get("constants", [None] * len(scale))  # Older files have none.
        if not (
            isinstance(constants, list)
            and len(constants) == len(scale)
            and all(value is None or type(value) in (int, float) for value in constants)
        ):
            raise DataError("constants must have a number or null for each column")
        return NumericStatistics.from_scale(scale, np.array(constants, dtype=np.float64))

    @cached_property
    def unit(self) -> Array:
        return self._read_positive_vector("unit")

    @cached_property
    def median_total(self) -> int:
        total = self.get_stored("total")
        if type(total) is not int or total < 1:
            raise DataError(f"total must be an integer, 1 or more, not {total!r}")
        return total

    def get_levels(self, declared: list[list[Hashable]] | None) -> list[list[Hashable]]:
        levels = self.get_stored("levels")
        if not isinstance(levels, list) or len(levels) != len(self.names):
            raise DataError("levels must have an entry for each column")
        for column_levels in levels:
            check_distinct("a column's categories", column_levels)
        return levels

    def get_stored(self, key: str) -> object:
        if self._state.get(key) is None:
            raise DataError(f"the learned values of a family are missing the key {key!r}")
        return self._state[key]

    def get_stored_floor(self) -> Array | None:
        return self._read_positive_vector("floor") if "floor" in self._state else None

    def _read_positive_vector(self, key: str) -> Array:
        vector = np.asarray(self.get_stored(key))
        if vector.shape != (len(self.names),) or vector.dtype.kind not in "iuf":
            raise DataError(f"{key} must have a number for each column")
        Positive(vector.shape).validate_value(key, vector)
        return vector.astype(np.float64)
