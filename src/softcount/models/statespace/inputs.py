"""The input of `StateSpace`: channels, measured inputs and times, on a grid of equal steps."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.core.validation import to_float_array
from softcount.data.column_statistics import TableStatistics
from softcount.data.inputs import FitInputs
from softcount.data.roles import align_to_table, find_role_column, is_nested
from softcount.data.table import Table, to_array
from softcount.models.statespace.data import SequenceData
from softcount.models.statespace.time_base import RESTART, TimeBase

_MAX_ABSENT_STEPS_PER_ROW = 50
_ALLOWED_ABSENT_STEP_COUNT = 1_000_000


@dataclass(frozen=True, eq=False)
class StateSpaceInputs(FitInputs):
    """Sequences with the `inputs` argument, which is either columns of `table` or separate values.

    Parameters
    ----------
    input_columns : list of hashable
    input_values : ndarray of shape (n_rows, M), optional
        In the row order of `full_table`.
    """

    input_columns: list[Hashable] = field(default_factory=list)
    input_values: Array | None = None

    @classmethod
    def from_arguments(cls, X: object, inputs: Any = None, **fit_params: Any) -> Self:
        """Validate the arguments of `StateSpace.fit`."""
        sequences = FitInputs.from_sequences(X, **fit_params)
        if inputs is None:
            return cls(**vars(sequences))
        table = sequences.full_table
        if names := _find_input_columns(inputs, table):
            return cls(**vars(sequences), input_columns=names)
        inputs = align_to_table(inputs, table, "inputs")
        if table.lengths is not None and is_nested(inputs) and len(inputs) == len(table.lengths):
            inputs = np.concatenate([to_array(sequence) for sequence in inputs])
        return cls(**vars(sequences), input_values=validate_input_values(inputs, len(table)))

    @property
    def channel_names(self) -> list[Hashable]:
        """The columns of training data that are not inputs."""
        if not (names := [name for name in self.table.columns if name not in self.input_columns]):
            raise DataError("no channel is left to fit after removing ", Option("inputs"))
        return names

    def get_input_rows(self, columns: Sequence[Hashable]) -> Array:
        """Return the separate values, or else `columns`, as (n_rows, M) in the order of `table`."""
        if self.input_values is not None:
            rows = self.table.source_row_indices
            return self.input_values if rows is None else self.input_values[rows]
        if not columns:
            return np.empty((len(self), 0))
        table = self.table.select(list(columns))
        values = table.to_float_array()
        table.raise_if_invalid(np.isnan(values), values, "is missing, but every input is required")
        return values

    def encode_training_data(
        self, sampling_rate: float | None
    ) -> tuple[SequenceData, TimeBase, TableStatistics]:
        """Return the data, their time base and the statistics of their channels."""
        statistics = TableStatistics(self.table.select(self.channel_names))
        time_base, input_rows = (
            TimeBase.from_inputs(self, sampling_rate),
            self.get_input_rows(self.input_columns),
        )
        data = self.make_sequence_data(statistics.numbers, input_rows, time_base)
        statistics.check_observed()
        if (is_constant := np.ptp(input_rows, axis=0) == 0).any():
            name = (self.input_columns or range(len(is_constant)))[is_constant.argmax()]
            raise DataError(
                f"input {name!r} is constant, so its effect cannot be estimated; remove it from ",
                Option("inputs"),
            )
        return data, time_base, statistics

    def make_sequence_data(
        self, rows: Array, input_rows: Array, time_base: TimeBase
    ) -> SequenceData:
        """Insert a missing row for each absent step, and split sequences where they restart.

        The response to an unknown input cannot be computed, so with inputs every gap is a restart.
        """
        assert self.lengths is not None
        weights = np.ones(len(self.lengths)) if self.weights is None else self.weights
        counts = time_base.count_absent_steps(self)
        if not counts.any():
            return SequenceData(rows, self.lengths, weights, input_rows)
        is_first = counts != 0 if input_rows.size else counts == RESTART
        is_first[np.cumsum(self.lengths) - self.lengths] = True
        counts[is_first] = 0
        if counts.sum() > max(_ALLOWED_ABSENT_STEP_COUNT, _MAX_ABSENT_STEPS_PER_ROW * len(rows)):
            raise DataError(
                f"the times have {counts.sum():,} absent steps between {len(rows):,} rows; "
                "identify the separate recordings with ",
                Option("groups"),
            )
        positions = np.cumsum(counts + 1) - 1
        grid = np.full((positions[-1] + 1, rows.shape[1]), np.nan)
        grid[positions] = rows
        sources = np.repeat(np.arange(len(self.lengths)), self.lengths)[is_first]
        lengths = np.diff(positions[is_first], append=len(grid))
        input_rows = input_rows if input_rows.size else np.empty((len(grid), 0))
        return SequenceData(grid, lengths, weights[sources], input_rows, positions, sources)


def validate_input_values(
    values: object,
    row_count: int,
    input_count: int | None = None,
    name: str = "inputs",
    columns: Sequence[Hashable] = (),
) -> Array:
    """Return the argument `name` as a finite array (row_count, input_count).

    A frame that has the training `columns` is matched by name.
    """
    if values is None and not input_count:
        return np.empty((row_count, 0))
    if values is None:
        raise DataError("this model has measured inputs; pass ", Option(name))
    if columns and isinstance(values, pd.DataFrame) and set(columns).issubset(values.columns):
        values = values[list(columns)]
    array = to_float_array(name, to_array(values))
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or len(array) != row_count or input_count not in (None, array.shape[1]):
        width = "" if input_count is None else f" and {input_count} columns, one for each input"
        raise DataError(
            Option(name), f" has shape {array.shape}; it must have {row_count:,} rows{width}"
        )
    if not (is_finite := np.isfinite(array)).all():
        row, column = np.argwhere(~is_finite)[0]
        raise DataError(
            Option(name), f" is {array[row, column]} in row {row}, but every input is required"
        )
    return array


def _find_input_columns(inputs: object, table: Table) -> list[Hashable]:
    """Return the columns of `table` that `inputs` names or copies; none for separate values."""
    names: list[Any] = [None]
    if isinstance(inputs, str):
        names = [inputs]
    elif isinstance(inputs, list | tuple) and all(isinstance(name, str) for name in inputs):
        names = list(dict.fromkeys(inputs))
    elif isinstance(inputs, pd.Series | pd.DataFrame):
        columns = pd.DataFrame(inputs).items()
        names = [find_role_column(table, column) for _, column in columns]
        if None in names and any(name is not None for name in names):
            raise DataError(Option("inputs"), " must be all columns of X, or none")
    if None in names:
        return []
    if absent := [name for name in names if name not in table.columns]:
        raise DataError(Option("inputs"), f" names {format_list(absent)}, which the data lack")
    return names
