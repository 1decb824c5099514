"""`MultinomialDensity`: a matrix product with the counts, dense or sparse."""

from collections.abc import Hashable

import numpy as np
from scipy import sparse

from softcount.backends.cpu import cost_model
from softcount.backends.cpu.densities.base import TileDensity
from softcount.core.types import Array, Stats
from softcount.families.base import EncodedRows
from softcount.families.count_encoding import split_counts
from softcount.families.densities import LinearDensity, MultinomialDensity, safe_log
from softcount.runtime.jit import as_read_only, kernel
from softcount.runtime.matmul import add_weighted_sums, multiply_coefficients

_MIN_OBSERVED_MASS = 1e-200


class CountTile:
    """B rows of counts.

    Attributes
    ----------
    cells : ndarray of shape (D + 1, B), or the (indptr, indices, data) of a CSR matrix
        The encoded rows, with 0 where missing.
    incomplete_rows : ndarray of shape (M,)
        The indices of the rows with missing cells. The next two are set only if M > 0.
    observed_mask : ndarray of shape (M, D)
    observed_totals : ndarray of shape (M,)
    """

    def __init__(self, rows: sparse.csr_array) -> None:
        self.incomplete_rows = np.empty(0, dtype=np.intp)
        if (is_missing := np.isnan(rows.data)).any():
            counts, missing_mask = split_counts(rows)
            self.incomplete_rows = np.flatnonzero(missing_mask.sum(axis=1))
            self.observed_mask: Array = ~missing_mask[self.incomplete_rows].toarray()
            self.observed_totals: Array = counts.sum(axis=1)[self.incomplete_rows]
            values = np.where(is_missing, 0.0, rows.data)
            rows = sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)
        self.cells: Array | tuple[Array, Array, Array]
        if rows.nnz > cost_model.MAX_SPARSE_FILL * np.prod(rows.shape):
            self.cells = rows.toarray(order="F").T
        else:
            indptr = as_read_only(rows.indptr, np.uintp)
            self.cells = indptr, as_read_only(rows.indices, np.uint32), as_read_only(rows.data)


class MultinomialTileDensity(TileDensity[CountTile, CountTile]):
    """A linear density, with a correction that renormalizes the rows with missing cells."""

    def __init__(self, density: MultinomialDensity) -> None:
        self._probabilities = density.probabilities
        linear_density = LinearDensity.from_blocks(safe_log(density.probabilities))
        # Column-major, so that the values of all components for a sparse cell are contiguous.
        self._coefficients = np.asfortranarray(linear_density.coefficients)

    @staticmethod
    def make_tile(rows: EncodedRows) -> CountTile:
        return CountTile(rows)

    def compute_features(self, tile: CountTile, buffer_key: Hashable) -> CountTile:
        return tile

    def _compute_observed_mass(self, tile: CountTile) -> Array:
        """Return the total probability of the observed columns of each incomplete row, (K, M)."""
        return np.maximum(self._probabilities @ tile.observed_mask.T, _MIN_OBSERVED_MASS)

    def compute_log_densities(self, features: CountTile, out: Array) -> None:
        if isinstance(features.cells, tuple):
            _multiply_sparse(*features.cells, self._coefficients.T, out)
        else:
            multiply_coefficients(self._coefficients, features.cells, out)
        if len(features.incomplete_rows):
            log_mass = np.log(self._compute_observed_mass(features))
            out[:, features.incomplete_rows] -= features.observed_totals * log_mass

    def make_accumulators(self) -> Stats:
        return {"sums": np.zeros_like(self._coefficients)}

    def accumulate_stats(
        self, features: CountTile, responsibilities: Array, accumulators: Stats
    ) -> None:
        sums = accumulators["sums"]
        if isinstance(features.cells, tuple):
            _add_sparse_weighted_sums(*features.cells, responsibilities, sums.T)
        else:
            add_weighted_sums(responsibilities, features.cells, sums)
        if len(features.incomplete_rows):
            totals = responsibilities[:, features.incomplete_rows] * features.observed_totals
            expected_totals = totals / self._compute_observed_mass(features)
            sums[:, :-1] += self._probabilities * (expected_totals @ ~features.observed_mask)


@kernel
def _multiply_sparse(
    indptr: Array, indices: Array, values: Array, table: Array, out: Array
) -> None:
    """Write (rows @ table)ᵀ to `out` (K, B), for CSR rows and `table` (D, K)."""
    totals = np.empty(len(out))
    for row in range(out.shape[1]):
        totals.fill(0.0)
        for cell in range(indptr[row], indptr[row + 1]):
            column, value = indices[cell], values[cell]
            for k in range(len(totals)):
                totals[k] += value * table[column, k]
        for k in range(len(totals)):
            out[k, row] = totals[k]


@kernel
def _add_sparse_weighted_sums(
    indptr: Array, indices: Array, values: Array, responsibilities: Array, sums: Array
) -> None:
    """Add (responsibilities @ rows)ᵀ to `sums` (D, K), for CSR rows."""
    for row in range(responsibilities.shape[1]):
        for k in range(len(responsibilities)):
            responsibility = responsibilities[k, row]
            if responsibility > 0.0:  # For a long document, nearly all are exactly 0.
                for cell in range(indptr[row], indptr[row + 1]):
                    sums[indices[cell], k] += responsibility * values[cell]
