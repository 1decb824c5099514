"""Matrix products with the features of rows: the rows themselves, or their monomials.

Monomials are computed in registers, and never stored.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

_MIN_DOT_SIZE = 16
# Several programs for each multiprocessor. A constant, so that sums do not depend on the GPU.
_PARTIAL_SUM_COUNT = 1056


@dataclass(frozen=True)
class Features:
    """The features of some rows.

    Attributes
    ----------
    rows : Tensor of shape (n_rows, n_columns)
    centre : Tensor of shape (n_columns,), optional
        Subtracted from the rows before monomials are formed.
    factors : Tensor of shape (2, n_features), optional
        The two columns whose product is each monomial; -1 stands for the constant 1. By default,
        the features are the rows.
    """

    rows: Tensor
    centre: Tensor | None = None
    factors: Tensor | None = None

    @property
    def count(self) -> int:
        """The number of features of a row."""
        return (self.rows if self.factors is None else self.factors).shape[1]


def choose_block_size(size: int, maximum: int) -> int:
    """Return the power of 2 that covers `size`, within the limits of a matrix product."""
    return min(max(triton.next_power_of_2(size), _MIN_DOT_SIZE), maximum)


def _get_input_precision(dtype: torch.dtype) -> str:
    # Three TF32 products on the tensor cores are as accurate as one float32 product.
    return "tf32x3" if dtype == torch.float32 else "ieee"


def multiply_features(features: Features, coefficients: Tensor) -> Tensor:
    """Return ``features @ coefficients``, in the dtype of `coefficients`."""
    (row_count, width), output_count = features.rows.shape, coefficients.shape[1]
    out = coefficients.new_empty((row_count, output_count))
    output_block = choose_block_size(output_count, 64)
    row_block = 64
    grid = (triton.cdiv(row_count, row_block) * triton.cdiv(output_count, output_block),)
    _multiply_features[grid](
        features.rows,
        features.centre,
        features.factors,
        coefficients.contiguous(),
        out,
        row_count,
        width,
        features.count,
        output_count,
        ROW_BLOCK=row_block,
        FEATURE_BLOCK=_MIN_DOT_SIZE,
        OUTPUT_BLOCK=output_block,
        PRECISION=_get_input_precision(out.dtype),
        enable_fp_fusion=True,
    )
    return out


def sum_features(features: Features, weights: Tensor) -> Tensor:
    """Return ``weights.T @ features`` in float64, for `weights` of shape (n_rows, n_outputs)."""
    (row_count, width), output_count = features.rows.shape, weights.shape[1]
    output_block = choose_block_size(output_count, 64)
    row_block, feature_block = 32, choose_block_size(features.count, 32)
    tile_count = triton.cdiv(output_count, output_block) * triton.cdiv(
        features.count, feature_block
    )
    part_count = min(triton.cdiv(_PARTIAL_SUM_COUNT, tile_count), 1 + row_count // (8 * row_block))
    partial_sums = weights.new_empty((part_count, output_count, features.count))
    _sum_features[tile_count, part_count](
        features.rows,
        features.centre,
        features.factors,
        weights,
        partial_sums,
        row_count,
        width,
        features.count,
        output_count,
        ROW_BLOCK=row_block,
        FEATURE_BLOCK=feature_block,
        OUTPUT_BLOCK=output_block,
        PRECISION=_get_input_precision(weights.dtype),
        enable_fp_fusion=True,
    )
    return partial_sums.sum(dim=0, dtype=torch.float64)


@triton.jit
def _load_factor(
    row_pointers: tl.tensor, row_mask: tl.tensor, centre: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    is_column = columns >= 0
    values = tl.load(row_pointers + columns[None, :], row_mask & is_column[None, :], 1.0)
    return values - tl.load(centre + columns, is_column, 0.0)[None, :]


@triton.jit
def _load_features(
    row_pointers: tl.tensor,
    row_mask: tl.tensor,
    centre: tl.tensor,
    factors: tl.tensor,
    features: tl.tensor,
    feature_count: int,
) -> tl.tensor:
    """Return a block of features. Entries outside the array are finite, and otherwise arbitrary."""
    feature_mask = features < feature_count
    if factors is None:
        block = tl.load(row_pointers + features[None, :], row_mask & feature_mask[None, :], 0.0)
    else:
        left = tl.load(factors + features, feature_mask, -1)
        right = tl.load(factors + feature_count + features, feature_mask, -1)
        block = _load_factor(row_pointers, row_mask, centre, left)
        block *= _load_factor(row_pointers, row_mask, centre, right)
    return block


@triton.jit(do_not_specialize=["row_count"])
def _multiply_features(
    rows: tl.tensor,
    centre: tl.tensor,
    factors: tl.tensor,
    coefficients: tl.tensor,
    out: tl.tensor,
    row_count: int,
    width: int,
    feature_count: int,
    output_count: int,
    ROW_BLOCK: tl.constexpr,
    FEATURE_BLOCK: tl.constexpr,
    OUTPUT_BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    # Consecutive programs have the same rows, which they find in the cache.
    block_count = tl.cdiv(output_count, OUTPUT_BLOCK)
    first_row = (tl.program_id(0) // block_count).to(tl.int64) * ROW_BLOCK
    indices = (first_row + tl.arange(0, ROW_BLOCK))[:, None]
    outputs = ((tl.program_id(0) % block_count) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK))[
        None, :
    ]
    row_mask, output_mask = indices < row_count, outputs < output_count
    total = tl.zeros((ROW_BLOCK, OUTPUT_BLOCK), out.dtype.element_ty)
    for first_feature in range(0, feature_count, FEATURE_BLOCK):
        features = first_feature + tl.arange(0, FEATURE_BLOCK)
        block = _load_features(
            rows + indices * width, row_mask, centre, factors, features, feature_count
        )
        coefficient_block = tl.load(
            coefficients + features[:, None] * output_count + outputs,
            (features < feature_count)[:, None] & output_mask,
            0.0,
        )
        total = tl.dot(
            block.to(total.dtype), coefficient_block, total, PRECISION, out_dtype=total.dtype
        )
    tl.store(out + indices * output_count + outputs, total, row_mask & output_mask)


@triton.jit(do_not_specialize=["row_count"])
def _sum_features(
    rows: tl.tensor,
    centre: tl.tensor,
    factors: tl.tensor,
    weights: tl.tensor,
    partial_sums: tl.tensor,
    row_count: int,
    width: int,
    feature_count: int,
    output_count: int,
    ROW_BLOCK: tl.constexpr,
    FEATURE_BLOCK: tl.constexpr,
    OUTPUT_BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    block_count, part = tl.cdiv(feature_count, FEATURE_BLOCK), tl.program_id(1)
    features = (tl.program_id(0) % block_count) * FEATURE_BLOCK + tl.arange(0, FEATURE_BLOCK)
    outputs = (tl.program_id(0) // block_count) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK)
    output_mask = (outputs < output_count)[:, None]
    total = tl.zeros((OUTPUT_BLOCK, FEATURE_BLOCK), weights.dtype.element_ty)
    for first_row in range(part * ROW_BLOCK, row_count, tl.num_programs(1) * ROW_BLOCK):
        indices = (first_row + tl.arange(0, ROW_BLOCK)).to(tl.int64)
        row_mask = indices < row_count
        row_pointers = rows + indices[:, None] * width
        block = _load_features(
            row_pointers, row_mask[:, None], centre, factors, features, feature_count
        )
        weight_block = tl.load(
            weights + indices[None, :] * output_count + outputs[:, None],
            row_mask[None, :] & output_mask,
            0.0,
        )
        total = tl.dot(weight_block, block.to(total.dtype), total, PRECISION, out_dtype=total.dtype)
    offsets = (part * output_count + outputs[:, None]) * feature_count + features[None, :]
    tl.store(partial_sums + offsets, total, output_mask & (features < feature_count)[None, :])
