"""Encoded rows on the device."""

import math
from collections.abc import Hashable
from functools import cached_property, partial
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from softcount.core.types import Array
from softcount.data.device_arrays import find_device_source
from softcount.families.count_encoding import split_counts


def copy_to_device(array: Array, device: torch.device) -> Tensor:
    """Return a contiguous copy of `array`. Unsigned codes become signed, which PyTorch needs."""
    array = np.ascontiguousarray(array)
    return torch.tensor(array.view(np.int32) if array.dtype == np.uint32 else array, device=device)


class ResidentArray:
    """A host array with its copy on a device. Evaluators of the same rows share one copy.

    Parameters
    ----------
    array : ndarray
    tensor : Tensor
        The same values.
    """

    _instances: ClassVar[WeakValueDictionary[Hashable, "ResidentArray"]] = WeakValueDictionary()

    def __init__(self, array: Array, tensor: Tensor) -> None:
        self._array = array  # Keeps its identity from being reused.
        self.tensor = tensor
        self._instances[id(array), tensor.device] = self

    @classmethod
    def find_copy(cls, array: object, device: torch.device) -> "ResidentArray | None":
        """Return the copy of `array` that is in use on `device`, if there is one."""
        return cls._instances.get((id(array), device))

    @classmethod
    def from_array(cls, array: Array, device: torch.device) -> "ResidentArray":
        """Return the copy of `array` in use on `device`, or its source, or a new one."""
        if (instance := cls.find_copy(array, device)) is not None:
            return instance
        if (source := find_device_source(array)) is not None:
            return cls(array, torch.from_dlpack(source).to(device).reshape(array.shape))
        return cls(array, copy_to_device(array, device))


class SparseMatrix:
    """A CSR matrix whose products with dense matrices are deterministic.

    Parameters
    ----------
    indptr, indices : Tensor
    values : Tensor, optional
        By default, all ones.
    """

    def __init__(self, indptr: Tensor, indices: Tensor, values: Tensor | None = None) -> None:
        self._indptr, self._indices, self._values = indptr.to(indices.dtype), indices, values
        self._transpose: tuple[SparseMatrix, SparseMatrix] | None = None

    def multiply_dense(self, table: Tensor) -> Tensor:
        """Return ``self @ table``."""
        return embedding_bag(
            self._indices,
            table,
            self._indptr,
            mode="sum",
            per_sample_weights=self._values,
            include_last_offset=True,
        )

    def multiply_transposed(self, weights: Tensor, column_count: int) -> Tensor:
        """Return ``self.T @ weights``, of shape (column_count, n_outputs)."""
        if self._transpose is None:
            self._transpose = self._factor_transpose(column_count)
        segments, columns = self._transpose
        return columns.multiply_dense(segments.multiply_dense(weights.double()))

    def _factor_transpose(self, column_count: int) -> "tuple[SparseMatrix, SparseMatrix]":
        """Split long columns into segments, because one thread sums each row of a product."""
        entry_count, device = len(self._indices), self._indices.device
        sorted_columns, order = self._indices.sort(stable=True)
        rows = torch.searchsorted(self._indptr, order.to(self._indptr.dtype), right=True) - 1
        column_bounds = torch.searchsorted(
            sorted_columns, torch.arange(column_count + 1, device=device)
        )
        regular_bounds = torch.arange(0, entry_count, 1 + math.isqrt(entry_count), device=device)
        bounds = torch.cat([column_bounds, regular_bounds]).unique()
        values = None if self._values is None else self._values[order]
        segment_indices = torch.arange(len(bounds) - 1, device=device)
        return (
            SparseMatrix(bounds, rows, values),
            SparseMatrix(torch.searchsorted(bounds, column_bounds), segment_indices),
        )


class DenseRows:
    """A batch of rows, with the derived arrays that are the same in every pass.

    Parameters
    ----------
    values : Tensor of shape (n_rows, n_columns)
    """

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self._patterns: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    @cached_property
    def is_complete(self) -> bool:
        """Whether no cell is NaN."""
        return not self.values.isnan().any().item()

    @cached_property
    def observed_mask(self) -> Tensor:
        """1.0 for each cell that is not NaN."""
        return (~self.values.isnan()).double()

    @cached_property
    def one_hot(self) -> SparseMatrix:
        """The rows, which must be codes, as counts of each code."""
        row_count, width = self.values.shape
        indptr = width * torch.arange(row_count + 1, device=self.values.device)
        return SparseMatrix(indptr, self.values.reshape(-1))

    def find_missing_patterns(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Return the distinct missing-cell masks of `rows`, and the index of each row's mask."""
        if (key := (rows.start, rows.stop)) not in self._patterns:
            self._patterns[key] = self.values[rows].isnan().unique(dim=0, return_inverse=True)
        return self._patterns[key]


class CountRows:
    """A batch of the rows of `MultinomialDensity`.

    Attributes
    ----------
    counts : SparseMatrix
        The encoded rows, with 0 where missing.
    incomplete_rows : Tensor of shape (M,)
        The indices of the rows with missing cells.
    observed_mask : Tensor of shape (M, n_columns)
    observed_totals : Tensor of shape (M, 1)
    """

    def __init__(self, rows: sparse.csr_array, device: torch.device) -> None:
        counts, missing_mask = split_counts(rows)
        indices = np.flatnonzero(missing_mask.sum(axis=1))
        copy = partial(copy_to_device, device=device)
        self.counts = SparseMatrix(
            copy(rows.indptr), copy(rows.indices), copy(rows.data).nan_to_num_()
        )
        self.incomplete_rows = copy(indices)
        self.observed_mask = copy(~missing_mask[indices].toarray()).double()
        self.observed_totals = copy(counts.sum(axis=1)[indices, None])
