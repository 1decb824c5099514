"""Independent rows: the responsibilities of a row are a softmax over the components."""

from collections.abc import Sequence

import numpy as np

from softcount.backends.base import make_impossible_error
from softcount.backends.cpu.cost_model import CostModel
from softcount.backends.cpu.densities.joint import JointDensity
from softcount.backends.cpu.evaluator import CpuEvaluator
from softcount.backends.cpu.fused import FusedDensity, fuse_density
from softcount.backends.cpu.mixture_kernels import (
    SCRATCH_ROW_COUNT,
    SoftmaxPass,
    normalize_tile,
    run_fused_blocks,
)
from softcount.backends.cpu.prepared import PreparedParams
from softcount.backends.cpu.softmax import may_contain_log_zero, restore_log_zero
from softcount.backends.cpu.tiling import RowTile, TiledData
from softcount.core.types import Array, Params, Stats
from softcount.latent.base import IndependentForm
from softcount.runtime.block_queue import sum_queued_blocks
from softcount.runtime.buffers import get_thread_buffer, round_up
from softcount.runtime.jit import as_read_only
from softcount.runtime.simd import LANES
from softcount.runtime.threads import accumulate_blocks


def make_accumulators(density: JointDensity | None, n_states: int) -> Stats:
    """Return zeros for the "lane_counts" of `normalize_rows`, and for `density` if it is given."""
    accumulators = density.make_accumulators() if density else {}
    return accumulators | {"lane_counts": np.zeros((n_states, LANES))}


def normalize_rows(
    softmax_pass: SoftmaxPass, first_row: int, row_count: int, values: Array, lane_counts: Array
) -> float:
    """Run `normalize_tile`, add to `lane_counts` (K, LANES), and return the log-likelihood."""
    scratch = get_thread_buffer("softmax_scratch", SCRATCH_ROW_COUNT, values.shape[1])
    return normalize_tile(softmax_pass, first_row, row_count, values, scratch, lane_counts)


class CpuMixtureEvaluator(CpuEvaluator[IndependentForm, CostModel]):
    """The evaluator of `IndependentForm`."""

    _cost_model_type = CostModel

    def _run_e_step(self, params: Params) -> tuple[Stats, float]:
        prepared = PreparedParams(self._spec, params)
        tiled_data, density = self._prepare_pass(prepared)
        softmax_pass = SoftmaxPass(as_read_only(prepared.form.log_weights))
        if self.data.weights is not None:
            softmax_pass = softmax_pass._replace(row_weights=as_read_only(self.data.weights))
        sums, total = _run_pass(tiled_data, density, softmax_pass, needs_stats=True)
        self._check_rows_possible(params, total)
        return {"weights": sums["lane_counts"].sum(axis=1)} | density.finalize_stats(sums), total

    def compute_log_likelihoods(self, params: Params) -> Array:
        result = np.empty(len(self.data))
        total = self._compute_row_outputs(params, log_likelihoods=result)
        return restore_log_zero(result) if may_contain_log_zero(total) else result

    def compute_posteriors(self, params: Params) -> Array:
        result = np.empty((len(self.data), self._n_states))
        self._check_rows_possible(params, self._compute_row_outputs(params, posteriors=result))
        return result

    def predict_components(self, params: Params) -> Array:
        result = np.empty(len(self.data), dtype=np.intp)
        self._check_rows_possible(params, self._compute_row_outputs(params, components=result))
        return result

    def _compute_row_outputs(self, params: Params, **outputs: Array) -> float:
        """Fill the named outputs of `SoftmaxPass`, and return the unweighted log-likelihood."""
        prepared = self._prepare_for_inference(params)
        softmax_pass = SoftmaxPass(as_read_only(prepared.form.log_weights), **outputs)
        return _run_pass(*self._prepare_pass(prepared), softmax_pass, needs_stats=False)[1]

    def _check_rows_possible(self, params: Params, log_likelihood: float) -> None:
        """Raise `DataError` at the first row of probability 0, if the total can have one."""
        if may_contain_log_zero(log_likelihood):
            is_possible = self.compute_log_likelihoods(params) > -np.inf
            if not is_possible.all():
                raise make_impossible_error(self.data, int(is_possible.argmin()))


def _run_pass(
    tiled_data: TiledData[CostModel],
    density: JointDensity,
    softmax_pass: SoftmaxPass,
    needs_stats: bool,
) -> tuple[Stats, float]:
    """Return the sums of `make_accumulators` and the log-likelihood."""
    n_states = len(softmax_pass.log_weights)

    def make_zeros() -> Stats:
        return make_accumulators(density if needs_stats else None, n_states)

    def add_tiles(tiles: Sequence[RowTile], accumulators: Stats) -> float:
        total, lane_counts = 0.0, accumulators["lane_counts"]
        for tile in tiles:
            values = get_thread_buffer("densities", n_states, tile.padded_row_count)
            features = density.compute_log_densities(tile.joint_tile, values)
            first_row = tile.rows.start
            total += normalize_rows(softmax_pass, first_row, tile.row_count, values, lane_counts)
            if needs_stats:
                density.accumulate_stats(features, values, accumulators)
        return total

    if fused := fuse_density(density, tiled_data, is_repeated=needs_stats):
        return _run_fused_pass(tiled_data, density, fused, softmax_pass, needs_stats)
    return accumulate_blocks(add_tiles, make_zeros, tiled_data.split_into_blocks(tiled_data.tiles))


def _run_fused_pass(
    tiled_data: TiledData[CostModel],
    density: JointDensity,
    fused: FusedDensity,
    softmax_pass: SoftmaxPass,
    needs_stats: bool,
) -> tuple[Stats, float]:
    cost_model, row_count = tiled_data.cost_model, len(tiled_data.data)
    tile_size = min(cost_model.get_fused_tile_step_count() * LANES, round_up(row_count, LANES))
    k = cost_model.n_states

    def run_blocks(queue: Array, sums: Array) -> None:
        rows = get_thread_buffer(
            "densities", k + fused.feature_count + SCRATCH_ROW_COUNT, tile_size
        )
        indices = get_thread_buffer("row_indices", tile_size).view(np.intp)
        run_fused_blocks(
            fused.terms, softmax_pass, row_count, needs_stats, rows, indices, queue, sums
        )

    stats_offset = (k + 1) * LANES
    size, tile_count = stats_offset + needs_stats * fused.stats_size, -(-row_count // tile_size)
    sums = sum_queued_blocks(
        run_blocks, tile_count, size, cost_model.get_max_block_count(row_count)
    )
    accumulators = fused.to_accumulators(sums[stats_offset:], density) if needs_stats else {}
    lane_sums = sums[:stats_offset].reshape(k + 1, LANES)
    return accumulators | {"lane_counts": lane_sums[:k]}, float(lane_sums[k, 0])
