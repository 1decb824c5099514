"""One mean-field sweep over a Potts lattice: the even half of the checkerboard, then the odd."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from softcount.backends.base import ComponentSpec, PottsEvaluator
from softcount.backends.cpu.cost_model import CostModel
from softcount.backends.cpu.densities.joint import JointDensity
from softcount.backends.cpu.mixture import CpuMixtureEvaluator, make_accumulators, normalize_rows
from softcount.backends.cpu.mixture_kernels import SoftmaxPass
from softcount.backends.cpu.prepared import PreparedParams
from softcount.backends.cpu.tiling import RowTile, TiledData
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.evaluator import Evaluator
from softcount.latent.base import CHECKERBOARD_KEYS, PottsForm
from softcount.latent.potts import SupportsLattice
from softcount.runtime.buffers import get_thread_buffer
from softcount.runtime.jit import as_read_only, kernel
from softcount.runtime.threads import accumulate_blocks, sum_stats


class CpuPottsEvaluator(CpuMixtureEvaluator, PottsEvaluator):
    """The evaluator of `PottsForm`."""

    def __init__(
        self, model: ComponentSpec[PottsForm], data: EncodedData, needs_emission_stats: bool = True
    ) -> None:
        super().__init__(model, data)
        self._potts_model = model
        self._needs_emission_stats = needs_emission_stats

    def without_emission_stats(self) -> Evaluator:
        return CpuPottsEvaluator(self._potts_model, self.data, needs_emission_stats=False)

    def _run_e_step(self, params: Params) -> tuple[Stats, float]:
        tiled_data, density = self._prepare_pass(PreparedParams(self._spec, params))
        form = self._potts_model.latent.make_form(params)
        lattice = cast(SupportsLattice, self.data).lattice
        neighbour_posteriors = form.odd_posteriors
        if neighbour_posteriors is None:
            neighbour_posteriors = np.zeros((self._n_states, lattice.half_sizes[1] + 1))
        stats: Stats = {}
        terms = []
        for half, key in enumerate(CHECKERBOARD_KEYS):
            posteriors = np.empty((self._n_states, lattice.half_sizes[half] + 1))
            posteriors[:, -1] = 0.0
            if lattice.half_sizes[half]:
                terms.append(
                    self._update_half(
                        tiled_data, density, form, half, neighbour_posteriors, posteriors
                    )
                )
            stats[key] = neighbour_posteriors = posteriors
        sums, bound = sum_stats(terms)
        self._check_rows_possible(params, bound)
        stats["weights"] = sums["lane_counts"].sum(axis=1)
        if self._needs_emission_stats:
            stats |= density.finalize_stats(sums)
        return stats, bound - form.smoothing * lattice.pair_weight

    def _update_half(
        self,
        tiled_data: TiledData[CostModel],
        density: JointDensity,
        form: PottsForm,
        half: int,
        neighbour_posteriors: Array,
        out: Array,
    ) -> tuple[Stats, float]:
        """Write the posteriors of one half to `out`; return its sums and its term of the bound."""
        lattice = cast(SupportsLattice, self.data).lattice
        softmax_pass = SoftmaxPass(as_read_only(form.compute_external_field(len(lattice.shape))))
        couplings = form.smoothing * lattice.axis_weights
        neighbour_indices = lattice.neighbour_indices[half]
        first_row = half * lattice.half_sizes[0]

        def make_blocks() -> list[Sequence[RowTile]]:
            tiles = tiled_data.iter_tiles(first_row, first_row + lattice.half_sizes[half])
            return tiled_data.split_into_blocks(list(tiles))

        def update_block(block: Sequence[RowTile], accumulators: Stats) -> float:
            bound, lane_counts = 0.0, accumulators["lane_counts"]
            for tile in block:
                first = tile.rows.start - first_row
                field = get_thread_buffer("neighbour_field", self._n_states, tile.row_count)
                values = get_thread_buffer("densities", self._n_states, tile.padded_row_count)
                features = density.compute_log_densities(tile.joint_tile, values)
                _add_neighbour_field(
                    neighbour_posteriors, neighbour_indices, first, couplings, field, values
                )
                bound += normalize_rows(softmax_pass, 0, tile.row_count, values, lane_counts)
                if self._needs_emission_stats:
                    density.accumulate_stats(features, values, accumulators)
                posteriors = values[:, : tile.row_count]
                out[:, first : first + tile.row_count] = posteriors
                if half == 0:  # Each pair is counted once, at its pixel in the odd half.
                    bound -= sum(map(np.dot, field, posteriors))
            return bound

        blocks = self.get_cached(("half_blocks", half), make_blocks)
        return accumulate_blocks(
            update_block, lambda: make_accumulators(density, self._n_states), blocks
        )


@kernel
def _add_neighbour_field(
    posteriors: Array,
    neighbour_indices: Array,
    first: int,
    couplings: Array,
    field: Array,
    tile: Array,
) -> None:
    """Sum the neighbours' posteriors times their axes' `couplings`, and add that to `tile`.

    `posteriors` (K, M + 1) are those of the other half, and `neighbour_indices` (4 or 6, N) index
    them. The n pixels of `field` (K, n) begin at column `first`. `tile` is (K, B), with B ≥ n.
    """
    n_states, n_pixels = field.shape
    stop = first + n_pixels
    up, down = neighbour_indices[0, first:stop], neighbour_indices[1, first:stop]
    left, right = neighbour_indices[2, first:stop], neighbour_indices[3, first:stop]
    front, back = neighbour_indices[-2, first:stop], neighbour_indices[-1, first:stop]
    is_volume = len(neighbour_indices) == 6
    vertical, horizontal, axial = couplings[0], couplings[1], couplings[-1]
    for k in range(n_states):
        posterior = posteriors[k]
        for i in range(n_pixels):
            total = vertical * (posterior[up[i]] + posterior[down[i]])
            total += horizontal * (posterior[left[i]] + posterior[right[i]])
            if is_volume:
                total += axial * (posterior[front[i]] + posterior[back[i]])
            field[k, i] = total
            tile[k, i] += total
