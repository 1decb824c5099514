"""The data of an evaluator as batches of rows: resident on the device, or streamed through it."""

from collections.abc import Callable, Hashable, Iterator
from itertools import pairwise
from typing import TypeVar, cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from softcount.backends.gpu.rows import CountRows, DenseRows, ResidentArray, copy_to_device
from softcount.core.types import Array
from softcount.data.device_arrays import find_device_source
from softcount.data.encoded import EncodedData

Value = TypeVar("Value")

# The remainder is for sorted copies of codes, masks of missing cells and the arrays of a batch.
_MAX_RESIDENT_FRACTION = 0.3


def get_memory_bytes(device: torch.device) -> float:
    """Return the memory that this process can allocate on `device`."""
    if device.type == "cpu":
        return np.inf
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


def _is_on_device(rows: Array | sparse.csr_array, device: torch.device) -> bool:
    if not isinstance(rows, np.ndarray):
        return False
    return ResidentArray.find_copy(rows, device) is not None or find_device_source(rows) is not None


class Batch:
    """Consecutive rows on the device. They consist of entire sequences, if there are any.

    Attributes
    ----------
    rows : slice
        Their position in the data.
    groups : list of DenseRows or CountRows
    labels : DenseRows or None
    weights : Tensor of shape (n_rows,) or None
    lengths : ndarray of shape (n_sequences,)
        Empty for independent rows.
    """

    def __init__(
        self,
        data: EncodedData,
        units: slice,
        copy_rows: Callable[[Array, slice], Tensor],
        device: torch.device,
    ) -> None:
        self.device, self.rows, self.lengths = device, units, np.empty(0, dtype=np.intp)
        if data.lengths is not None:
            self.rows = slice(int(data.bounds[units.start]), int(data.bounds[units.stop]))
            self.lengths = data.lengths[units]
        self.groups = [
            CountRows(group[self.rows], device)
            if sparse.issparse(group)
            else DenseRows(copy_rows(group, self.rows))
            for group in data.encoded_groups
        ]
        self.labels, self.weights = None, None
        if data.label_codes is not None:
            self.labels = DenseRows(copy_rows(data.label_codes, self.rows)[:, None].int())
        if data.weights is not None:
            weights = data.weights[units]
            weights = weights if data.lengths is None else np.repeat(weights, self.lengths)
            self.weights = copy_to_device(weights, device)
        self._cache: dict[Hashable, object] = {}

    def get_cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return a value derived from the rows; `compute` runs once for each key."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(Value, self._cache[key])


class BatchedData:
    """Iterates over batches, whose bounds depend only on the shape of the data.

    Parameters
    ----------
    data : EncodedData
    max_row_count : int
        A batch of sequences can exceed it by one sequence.
    device : torch.device
    """

    def __init__(self, data: EncodedData, max_row_count: int, device: torch.device) -> None:
        self._data, self._device = data, device
        first_units = np.arange(0, len(data), max_row_count)
        unit_count = len(data)
        if data.lengths is not None:
            first_units, unit_count = np.searchsorted(data.bounds, first_units), len(data.lengths)
        self._units = [
            slice(*pair) for pair in pairwise(np.union1d(first_units, [unit_count]).tolist())
        ]
        self._resident_arrays: list[ResidentArray] = []
        self._resident_batches: list[Batch] = []
        required_bytes = sum(
            3 * group.data.nbytes if sparse.issparse(group) else group.nbytes
            for group in data.encoded_groups
            if not _is_on_device(group, device)
        )
        if required_bytes <= _MAX_RESIDENT_FRACTION * get_memory_bytes(device):
            self._resident_batches = list(self._make_batches(self._get_resident_rows))

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._resident_batches or self._make_batches(self._copy_rows))

    def _make_batches(self, copy_rows: Callable[[Array, slice], Tensor]) -> Iterator[Batch]:
        return (Batch(self._data, units, copy_rows, self._device) for units in self._units)

    def _copy_rows(self, array: Array, rows: slice) -> Tensor:
        return copy_to_device(array[rows], self._device)

    def _get_resident_rows(self, array: Array, rows: slice) -> Tensor:
        self._resident_arrays.append(resident := ResidentArray.from_array(array, self._device))
        return resident.tensor[rows]
