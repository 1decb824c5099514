"""Gaussian and Student's t densities on the device. See `softcount.backends.gaussian`."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from softcount.backends.gaussian import DiagonalGaussianTerms, FullGaussianTerms, GaussianTerms
from softcount.backends.gpu.density import DeviceDensity, Sums
from softcount.backends.gpu.product_kernels import Features, multiply_features, sum_features
from softcount.backends.gpu.rows import DenseRows, copy_to_device
from softcount.backends.student_t import StudentTerms
from softcount.core.types import Array
from softcount.families.densities import GaussianDensity, StudentDensity

_MAX_FLOAT32_CANCELLATION = 1e3
_MAX_TEMPORARY_ELEMENTS = 1 << 25


@cache
def _get_monomial_factors(n_columns: int, is_diagonal: bool, device: torch.device) -> Tensor:
    columns = np.arange(n_columns)
    left, right = (columns, columns) if is_diagonal else np.tril_indices(n_columns)
    factors = [np.r_[-1, columns, left], np.r_[np.full(n_columns + 1, -1), right]]
    return copy_to_device(np.array(factors, dtype=np.int32), device)


class DeviceGaussian(GaussianTerms, DeviceDensity[DenseRows]):
    """What the diagonal and full implementations have in common, and Student's t builds on."""

    @abstractmethod
    def compute_with_normalizers(self, rows: DenseRows) -> tuple[Tensor, Tensor]:
        """Return the log-densities, and their values at Mahalanobis distance 0."""

    def _make_monomials(self, rows: DenseRows, is_diagonal: bool) -> Features:
        factors = _get_monomial_factors(len(self.centre), is_diagonal, self.device)
        return Features(rows.values, self.get_tensor(self.centre), factors)

    def _choose_monomial_dtype(self) -> torch.dtype:
        return self.dtype if self.cancellation < _MAX_FLOAT32_CANCELLATION else torch.float64

    def _multiply_monomials(self, monomials: Features, coefficients: Array) -> Tensor:
        table = copy_to_device(coefficients.T, self.device).to(self._choose_monomial_dtype())
        return multiply_features(monomials, table)

    def _sum_monomials(self, monomials: Features, responsibilities: Tensor) -> Tensor:
        return sum_features(monomials, responsibilities.to(self._choose_monomial_dtype()))

    def _iter_deviations(self, rows: DenseRows, cell_size: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield slices of the rows, and their deviations (K, n, D), with 0 where missing."""
        step = max(_MAX_TEMPORARY_ELEMENTS // (self.means.size * cell_size), 1)
        for start in range(0, len(rows.values), step):
            selection = slice(start, start + step)
            deviations = rows.values[selection] - self.get_tensor(self.means)[:, None]
            yield selection, deviations if rows.is_complete else deviations.nan_to_num_()


class DeviceDiagonalGaussian(DiagonalGaussianTerms, DeviceGaussian):
    """Diagonal covariances."""

    def __init__(self, density: GaussianDensity, device: torch.device, dtype: torch.dtype) -> None:
        DiagonalGaussianTerms.__init__(self, density)
        DeviceDensity.__init__(self, device, dtype)

    def _make_features(self, rows: DenseRows) -> Features:
        if rows.is_complete:
            return self._make_monomials(rows, is_diagonal=True)
        deviations = (rows.values - self.get_tensor(self.centre)).nan_to_num_()
        return Features(torch.cat([rows.observed_mask, deviations, deviations.square()], dim=1))

    def _compute_normalizers(self, rows: DenseRows) -> Tensor:
        normalizers = self.get_tensor(self.log_normalizers)
        return normalizers.sum(dim=1) if rows.is_complete else rows.observed_mask @ normalizers.T

    def compute_log_densities(self, rows: DenseRows) -> Tensor:
        if self.uses_monomials:
            table = self.complete_coefficients if rows.is_complete else self.masked_coefficients
            return self._multiply_monomials(self._make_features(rows), table)
        half_precisions = self.get_tensor(self.half_precisions)
        half_distances = [
            torch.einsum("knd,kd->nk", deviations.square_(), half_precisions)
            for _, deviations in self._iter_deviations(rows, 1)
        ]
        return self._compute_normalizers(rows) - torch.cat(half_distances)

    def compute_with_normalizers(self, rows: DenseRows) -> tuple[Tensor, Tensor]:
        return self.compute_log_densities(rows), self._compute_normalizers(rows)

    def compute_sums(self, rows: DenseRows, responsibilities: Tensor) -> Sums:
        if self.uses_monomials:
            sums = self._sum_monomials(self._make_features(rows), responsibilities)
            return {"complete" if rows.is_complete else "masked": sums}
        weights = responsibilities.double()
        moments = weights.new_zeros((3, *self.means.shape))
        moments[0] = weights.T @ rows.observed_mask
        for selection, deviations in self._iter_deviations(rows, 1):
            weighted = deviations * weights[selection].T[:, :, None]
            moments[1] += weighted.sum(dim=1)
            moments[2] += (weighted * deviations).sum(dim=1)
        return {"direct": moments}


class _CompletedRows(NamedTuple):
    """Rows whose missing cells are replaced by their conditional expectations."""

    selection: slice
    deviations: Tensor  # (K, n, D)
    log_normalizers: Tensor  # (K, n)
    conditional_covariances: Tensor | None  # (K, n, D, D)


class DeviceFullGaussian(FullGaussianTerms, DeviceGaussian):
    """Full covariances."""

    def __init__(self, density: GaussianDensity, device: torch.device, dtype: torch.dtype) -> None:
        FullGaussianTerms.__init__(self, density)
        DeviceDensity.__init__(self, device, dtype)

    def _iter_completed_rows(self, rows: DenseRows) -> Iterator[_CompletedRows]:
        n_columns = len(self.centre)
        normalizers = self.get_tensor(self.log_normalizers)[:, None]
        if rows.is_complete:
            for selection, deviations in self._iter_deviations(rows, 1):
                yield _CompletedRows(
                    selection, deviations, normalizers.expand(deviations.shape[:2]), None
                )
            return
        precisions = self.get_tensor(self.precisions)
        identity = torch.eye(n_columns, dtype=torch.float64, device=self.device)
        for selection, deviations in self._iter_deviations(rows, n_columns):
            # The conditional covariance of the missing cells inverts their minor of the precision.
            patterns, indices = rows.find_missing_patterns(selection)
            minor_mask = patterns[:, :, None] & patterns[:, None, :]
            factors, _ = torch.linalg.cholesky_ex(
                torch.where(minor_mask, precisions[:, None], identity)
            )
            inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
            covariances = (inverses.mT @ inverses * minor_mask)[:, indices]
            deviations -= (covariances * (deviations @ precisions)[:, :, None]).sum(dim=3)
            marginal_normalizers = (
                normalizers
                - factors.diagonal(dim1=2, dim2=3).log().sum(dim=2)
                + patterns.sum(dim=1, dtype=torch.float64) * (math.log(2 * math.pi) / 2)
            )
            row_normalizers = torch.where(patterns.any(dim=1), marginal_normalizers, normalizers)
            yield _CompletedRows(selection, deviations, row_normalizers[:, indices], covariances)

    def compute_log_densities(self, rows: DenseRows) -> Tensor:
        if self.coefficients is None or not rows.is_complete:
            return self._compute_directly(rows)[0]
        monomials = self._make_monomials(rows, is_diagonal=False)
        return self._multiply_monomials(monomials, self.coefficients)

    def compute_with_normalizers(self, rows: DenseRows) -> tuple[Tensor, Tensor]:
        if rows.is_complete:
            return self.compute_log_densities(rows), self.get_tensor(self.log_normalizers)
        return self._compute_directly(rows)

    def _compute_directly(self, rows: DenseRows) -> tuple[Tensor, Tensor]:
        whiteners = self.get_tensor(self.whiteners)
        log_densities, normalizers = rows.values.new_empty((2, len(rows.values), len(self.means)))
        for block in self._iter_completed_rows(rows):
            distances = (block.deviations @ whiteners.mT).square_().sum(dim=2)
            normalizers[block.selection] = block.log_normalizers.T
            log_densities[block.selection] = (block.log_normalizers - distances / 2).T
        return log_densities, normalizers

    def compute_sums(
        self, rows: DenseRows, responsibilities: Tensor, covariance_weights: Tensor | None = None
    ) -> Sums:
        """`covariance_weights` replace `responsibilities` for the conditional covariances."""
        if self.coefficients is not None and rows.is_complete:
            monomials = self._make_monomials(rows, is_diagonal=False)
            return {"monomials": self._sum_monomials(monomials, responsibilities)}
        weights = responsibilities.double()
        covariance_weights = weights if covariance_weights is None else covariance_weights
        size = len(self.centre) + 1
        moments = weights.new_zeros((len(self.means), size, size))
        for block in self._iter_completed_rows(rows):
            augmented = torch.nn.functional.pad(block.deviations, (1, 0), value=1.0)
            moments += (augmented * weights[block.selection].T[:, :, None]).mT @ augmented
            if block.conditional_covariances is not None:
                block_weights = covariance_weights[block.selection].T[:, :, None, None]
                moments[:, 1:, 1:] += (block_weights * block.conditional_covariances).sum(dim=1)
        return {"direct": moments}


def make_device_gaussian(
    density: GaussianDensity, device: torch.device, dtype: torch.dtype
) -> DeviceGaussian:
    """Return the implementation for the covariance shape of `density`."""
    implementation = DeviceDiagonalGaussian if density.is_diagonal else DeviceFullGaussian
    return implementation(density, device, dtype)


class DeviceStudent(StudentTerms[DeviceGaussian], DeviceDensity[DenseRows]):
    """Student's t, which is computed in float64 at either precision."""

    def __init__(self, density: StudentDensity, device: torch.device, dtype: torch.dtype) -> None:
        gaussian = make_device_gaussian(density.gaussian, device, torch.float64)
        StudentTerms.__init__(self, density, gaussian)
        DeviceDensity.__init__(self, device, dtype)

    def _compute_scale_weights(self, rows: DenseRows) -> tuple[Tensor, Tensor, Tensor]:
        """Return w, the Gaussian normalizers, and the number of observed cells of each row."""
        log_densities, normalizers = self.gaussian.compute_with_normalizers(rows)
        distances = 2 * (normalizers - log_densities).clamp_(0.0, 1e280)
        scale_weights = 1 / (1 + distances / self.get_tensor(self.degrees_of_freedom))
        return scale_weights, normalizers, rows.observed_mask.sum(dim=1).long()

    def compute_log_densities(self, rows: DenseRows) -> Tensor:
        scale_weights, normalizers, observed_counts = self._compute_scale_weights(rows)
        exponents = self.get_tensor(self.exponents).T[observed_counts]
        log_factors = self.get_tensor(self.log_factors).T[observed_counts]
        return scale_weights.log_() * exponents + normalizers + log_factors

    def compute_sums(self, rows: DenseRows, responsibilities: Tensor) -> Sums:
        weights = responsibilities.double()
        w, _, observed_counts = self._compute_scale_weights(rows)
        u = w * (1 + observed_counts[:, None] / self.get_tensor(self.degrees_of_freedom))
        terms = (weights, weights * u, weights * w.log(), weights * w, weights * u * w)
        weight_sums = torch.stack([term.sum(dim=0) for term in terms], dim=1)
        bins = torch.nn.functional.one_hot(observed_counts, rows.values.shape[1] + 1).double()
        if isinstance(self.gaussian, DeviceFullGaussian):
            sums = self.gaussian.compute_sums(rows, terms[1], covariance_weights=weights)
            counts = weight_sums[:, :1]
        else:
            sums = self.gaussian.compute_sums(rows, terms[1])
            counts = sum_features(Features(rows.observed_mask), weights)
        histogram = sum_features(Features(bins), weights)
        return sums | {"weight_sums": weight_sums, "observed_histogram": histogram, "rows": counts}
