"""Weighted counts of a column's distinct values, which merge across partitions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.data.categories import factorize_column
from softcount.data.inputs import FitInputs


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """The total row weight of each distinct value of a column, without the missing cells.

    Attributes
    ----------
    values : list of hashable
    unlabelled, labelled : ndarray of shape (len(values),)
        The weight of the rows without a label, and of those with one.
    """

    values: list[Hashable]
    unlabelled: Array
    labelled: Array

    @classmethod
    def from_codes(cls, codes: Array, values: list[Hashable], inputs: FitInputs | None) -> Self:
        """Count a factorized column.

        Parameters
        ----------
        codes : ndarray of int, shape (N,)
            Indices into `values`, with -1 where missing.
        values : list of hashable
        inputs : FitInputs or None
            Supplies the weights and labels of the rows, if they have any.

        Returns
        -------
        ValueCounts
        """
        bins = 2 * (codes + 1)
        if inputs is not None and inputs.labels is not None:
            bins += pd.notna(inputs.labels)
        weights = None if inputs is None else inputs.row_weights
        counts = np.bincount(bins, weights, 2 * len(values) + 2).astype(np.float64)
        return cls(values, counts[2::2], counts[3::2])

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Add counts. The operation is associative, so partitions can be merged in any grouping.

        Parameters
        ----------
        parts : sequence of ValueCounts
            At least one. A value may occur repeatedly, within a part too.

        Returns
        -------
        ValueCounts
            With the values in order of first occurrence.
        """
        indices: dict[Hashable, int] = {}
        values = (value for part in parts for value in part.values)
        codes = np.fromiter((indices.setdefault(value, len(indices)) for value in values), np.intp)
        unlabelled = np.bincount(codes, np.concatenate([part.unlabelled for part in parts]))
        labelled = np.bincount(codes, np.concatenate([part.labelled for part in parts]))
        return cls(list(indices), unlabelled, labelled)


def count_values(columns: Sequence[Hashable], inputs: FitInputs) -> list[ValueCounts]:
    """Count the values in one partition.

    Parameters
    ----------
    columns : sequence of hashable
    inputs : FitInputs

    Returns
    -------
    list of ValueCounts
        One for each column.
    """
    table = inputs.table.select(columns)
    return [
        ValueCounts.from_codes(*factorize_column(table, index), inputs)
        for index in range(len(columns))
    ]


def merge_value_counts(partitions: Sequence[list[ValueCounts]]) -> list[ValueCounts]:
    """Merge the results of `count_values` for several `partitions`, column by column."""
    return [ValueCounts.from_parts(parts) for parts in zip(*partitions, strict=True)]
