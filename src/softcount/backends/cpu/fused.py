"""Densities that a kernel evaluates without returning to Python between tiles.

A fused pass does not hold the GIL, so its tiles can be small enough for the L1 or L2 cache. It
reads the encoded rows in place. It covers at most one group of complete numeric columns with
`PolynomialTerms`, and at most one group of categorical columns.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from softcount.backends.cpu import cost_model
from softcount.backends.cpu.densities.joint import JointDensity
from softcount.backends.cpu.densities.lookup import LookupTileDensity, count_codes, sum_table_rows
from softcount.backends.cpu.densities.polynomial import LINEAR, compute_polynomial_features
from softcount.backends.cpu.tiling import CostModelT, TiledData
from softcount.core.types import Array, Stats
from softcount.runtime.buffers import allocate_aligned
from softcount.runtime.intrinsics import call_lazily, make_view
from softcount.runtime.jit import as_read_only, internal_kernel
from softcount.runtime.matmul import add_products, multiply_tile

_EMPTY_MATRIX = np.empty((0, 0))


class FusedTerms(NamedTuple):
    """The kernels' view of the densities and of all N rows. An absent group has empty arrays."""

    rows: Array = as_read_only(_EMPTY_MATRIX)
    feature_kind: int = LINEAR
    centre: Array = np.empty(0)
    coefficients: Array = _EMPTY_MATRIX
    codes: Array = as_read_only(_EMPTY_MATRIX, np.uint32)
    table: Array = _EMPTY_MATRIX
    use_logs: bool = True


class FusedDensity(NamedTuple):
    """`terms`, and the keys of their statistics in `JointDensity.make_accumulators`.

    The statistics are flat: one for each entry of `terms.table`, then of `terms.coefficients`.
    `code_indicators` is set if `terms.codes` are `MergedCodes`.
    """

    terms: FusedTerms = FusedTerms()
    feature_sums_key: str = ""
    code_counts_key: str = ""
    code_indicators: sparse.csr_array | None = None

    @property
    def feature_count(self) -> int:
        return int(self.terms.coefficients.shape[1])

    @property
    def stats_size(self) -> int:
        return self.terms.table.size + self.terms.coefficients.size

    def to_accumulators(self, stats: Array, density: JointDensity) -> Stats:
        """Convert the flat `stats` of `add_fused_stats` to the accumulators of `density`."""
        table, coefficients = self.terms.table, self.terms.coefficients
        accumulators = density.make_accumulators() if coefficients.size else {}
        if coefficients.size:
            accumulators[self.feature_sums_key] = stats[table.size :].reshape(coefficients.shape)
        if table.size:
            counts, indicators = stats[: table.size].reshape(table.shape), self.code_indicators
            counts = counts if indicators is None else indicators.T @ counts
            accumulators[self.code_counts_key] = counts
        return accumulators


def fuse_density(
    density: JointDensity, tiled_data: TiledData[CostModelT], is_repeated: bool = False
) -> FusedDensity | None:
    """Return `density` on the rows of `tiled_data`, or None if a fused pass does not cover it.

    If the pass `is_repeated` on these rows, a faster encoding of them may be worth computing.
    """
    if tiled_data.data.label_codes is not None or not density.is_fusible:
        return None
    terms, sums_key, counts_key, indicators = FusedDensity()
    for index, group in enumerate(density.groups):
        if isinstance(group, LookupTileDensity) and not counts_key:
            codes, table = tiled_data.get_contiguous_rows(index, np.uint32), group.table
            if is_repeated and (merged := tiled_data.get_merged_codes(index, len(table) - 1)):
                codes, indicators = merged
                table = allocate_aligned(indicators.shape[0], table.shape[1])
                table[:] = indicators @ group.table
            terms = terms._replace(codes=codes, table=table, use_logs=group.use_logs)
            counts_key = f"{index}.counts"
        elif (
            (polynomial := group.polynomial)
            and not sums_key
            and 0 < polynomial.coefficients.size <= cost_model.MAX_FUSED_COEFFICIENT_COUNT
            and tiled_data.is_group_complete(index)
        ):
            terms = FusedTerms(
                tiled_data.get_contiguous_rows(index, np.float64),
                polynomial.feature_kind,
                np.array(polynomial.centre),
                np.array(polynomial.coefficients, order="C"),
                terms.codes,
                terms.table,
            )
            sums_key = f"{index}.{polynomial.accumulator_name}"
        else:
            return None
    return FusedDensity(terms, sums_key, counts_key, indicators)


@internal_kernel
def compute_fused_features(terms: FusedTerms, row_indices: Array, features: Array) -> None:
    """Write the `features` (F, B) of the numeric group, if there is one."""
    if terms.coefficients.size:
        rows, kind, centre = terms.rows, terms.feature_kind, terms.centre
        call_lazily(compute_polynomial_features, rows, row_indices, kind, centre, features)


@internal_kernel
def compute_fused_densities(
    terms: FusedTerms, row_indices: Array, features: Array, out: Array
) -> None:
    """Write the `features`, and the log-densities (K, B) or, without `use_logs`, the densities."""
    has_numbers = terms.coefficients.size > 0
    if has_numbers:
        call_lazily(compute_fused_features, terms, row_indices, features)
        call_lazily(multiply_tile, terms.coefficients, features, out)
    if terms.table.size:
        call_lazily(sum_table_rows, terms.codes, row_indices, terms.table, has_numbers, out)


@internal_kernel
def add_fused_stats(
    terms: FusedTerms, row_indices: Array, features: Array, responsibilities: Array, stats: Array
) -> None:
    """Add the statistics of a tile to the flat `stats`."""
    if terms.table.size:
        counts = make_view(stats, 0, terms.table.shape)
        call_lazily(count_codes, terms.codes, row_indices, responsibilities, counts)
    if terms.coefficients.size:
        sums = make_view(stats, terms.table.size, terms.coefficients.shape)
        call_lazily(add_products, responsibilities, features, sums)
