"""The interface of a density form on the device, and the forms that are one matrix product."""

from abc import ABC, abstractmethod
from typing import Generic, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from softcount.backends.gpu.product_kernels import Features, multiply_features, sum_features
from softcount.backends.gpu.rows import CountRows, DenseRows, copy_to_device
from softcount.core.types import Array, Stats
from softcount.families.densities import (
    LinearDensity,
    LookupDensity,
    MultinomialDensity,
    safe_log,
)

RowsT = TypeVar("RowsT")
Sums: TypeAlias = dict[str, Tensor]

_MIN_OBSERVED_MASS = 1e-200


class DeviceDensity(ABC, Generic[RowsT]):
    """A density form at one set of parameters, with K components.

    Parameters
    ----------
    device : torch.device
    dtype : torch.dtype
        The lowest precision that the density may use.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._tensors: dict[int, Tensor] = {}

    def get_tensor(self, attribute: Array) -> Tensor:
        """Return the copy on the device of an array that this object holds."""
        if id(attribute) not in self._tensors:
            self._tensors[id(attribute)] = copy_to_device(attribute, self.device)
        return self._tensors[id(attribute)]

    @abstractmethod
    def compute_log_densities(self, rows: RowsT) -> Tensor:
        """Return a new array of shape (n_rows, K)."""

    @abstractmethod
    def compute_sums(self, rows: RowsT, responsibilities: Tensor) -> Sums:
        """Return terms for some accumulators, given weighted `responsibilities` (n_rows, K)."""

    def make_accumulators(self) -> Stats:
        """Return zeros for any accumulators that `compute_sums` may omit."""
        return {}

    def finalize_stats(self, accumulators: Stats) -> Stats:
        """Convert accumulators to the statistics of the form."""
        return accumulators


class DeviceLinear(DeviceDensity[DenseRows]):
    """`LinearDensity`."""

    def __init__(self, density: LinearDensity, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        self._coefficients = copy_to_device(density.coefficients.T, device)

    def compute_log_densities(self, rows: DenseRows) -> Tensor:
        return multiply_features(Features(rows.values), self._coefficients)

    def compute_sums(self, rows: DenseRows, responsibilities: Tensor) -> Sums:
        return {"sums": sum_features(Features(rows.values), responsibilities.double())}


class DeviceLookup(DeviceDensity[DenseRows]):
    """`LookupDensity`. The last row of the table is for missing cells."""

    def __init__(self, density: LookupDensity, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        log_probabilities = copy_to_device(density.probabilities, device).log_()
        self._table = torch.nn.functional.pad(log_probabilities.T, (0, 0, 0, 1)).contiguous()

    def compute_log_densities(self, rows: DenseRows) -> Tensor:
        return rows.one_hot.multiply_dense(self._table)

    def compute_sums(self, rows: DenseRows, responsibilities: Tensor) -> Sums:
        counts = rows.one_hot.multiply_transposed(responsibilities, len(self._table))
        return {"counts": counts[:-1].T}


class DeviceMultinomial(DeviceDensity[CountRows]):
    """`MultinomialDensity`."""

    def __init__(
        self, density: MultinomialDensity, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(device, dtype)
        self._probabilities = np.ascontiguousarray(density.probabilities.T)
        linear_density = LinearDensity.from_blocks(safe_log(density.probabilities))
        self._coefficients = copy_to_device(linear_density.coefficients.T, device)

    def _compute_observed_mass(self, rows: CountRows) -> Tensor:
        mass = rows.observed_mask @ self.get_tensor(self._probabilities)
        return mass.clamp_(min=_MIN_OBSERVED_MASS)

    def compute_log_densities(self, rows: CountRows) -> Tensor:
        log_densities = rows.counts.multiply_dense(self._coefficients)
        if len(indices := rows.incomplete_rows):
            log_densities[indices] -= (
                rows.observed_totals * self._compute_observed_mass(rows).log_()
            )
        return log_densities

    def compute_sums(self, rows: CountRows, responsibilities: Tensor) -> Sums:
        sums = rows.counts.multiply_transposed(responsibilities, len(self._coefficients))
        if len(indices := rows.incomplete_rows):
            totals = responsibilities[indices] * rows.observed_totals
            expected_totals = (1 - rows.observed_mask).T @ (
                totals / self._compute_observed_mass(rows)
            )
            sums[:-1] += self.get_tensor(self._probabilities) * expected_totals
        return {"sums": sums.T}
