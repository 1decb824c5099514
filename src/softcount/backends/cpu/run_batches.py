"""The E-steps of many runs on small data, with their components evaluated as one emission.

Unlike `stacked`, this covers every density form, since the densities are computed by tiles.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from softcount.backends.base import ComponentSpec
from softcount.backends.cpu.cost_model import MAX_STACKED_DENSITY_COUNT
from softcount.backends.cpu.densities.joint import JointDensity
from softcount.backends.cpu.tiling import TiledData
from softcount.core.stacking import (
    concatenate_runs,
    count_runs,
    is_stackable,
    replace_runs,
    split_run_axis,
    take_runs,
)
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.evaluator import RunSelection
from softcount.latent.base import LatentForm
from softcount.runtime.threads import parallel_map

StateInference: TypeAlias = Callable[[Params, Array], tuple[Stats, Array, Array]]
"""Maps stacked parameters and log-densities (R, K, N) to the statistics of the latent form, the
weighted responsibilities (R, K, N) and the log-likelihoods (R,). A run whose log-likelihood is not
finite is evaluated again on its own."""

_MIN_BATCH_SIZE = 4


def can_batch_runs(model: ComponentSpec[LatentForm], data: EncodedData) -> bool:
    """Return whether `RunBatches` applies, and is faster than separate passes."""
    is_small = _MIN_BATCH_SIZE * len(data) * model.latent.n_states <= MAX_STACKED_DENSITY_COUNT
    return is_small and data.label_codes is None and is_stackable(model)


def repeat_inexact_runs(
    stats: Stats,
    log_likelihoods: Array,
    params: Params,
    selection: RunSelection,
    evaluate_exactly: Callable[[Params, RunSelection], tuple[Stats, Array]],
) -> tuple[Stats, Array]:
    """Replace the results of the runs of stacked `params` whose log-likelihood is not finite."""
    if not len(indices := np.flatnonzero(~np.isfinite(log_likelihoods))):
        return stats, log_likelihoods
    subset = selection._replace(replicate_indices=selection.replicate_indices[indices])
    exact_stats, log_likelihoods[indices] = evaluate_exactly(take_runs(params, indices), subset)
    return replace_runs(stats, indices, exact_stats), log_likelihoods


class RunBatches:
    """Evaluates stacked runs of `model` on `tiled_data`, in batches that fit the cache."""

    def __init__(self, model: ComponentSpec[LatentForm], tiled_data: TiledData[Any]) -> None:
        self._model, self._tiled_data = model, tiled_data
        self._shape = model.latent.n_states, len(tiled_data.data)

    def evaluate_runs(self, params: Params, infer_states: StateInference) -> tuple[Stats, Array]:
        """Return the statistics and the log-likelihoods of stacked `params`."""

        def evaluate_batch(batch: Params, density: JointDensity, runs: slice) -> Stats:
            log_densities = np.empty((count_runs(batch), *self._shape))
            merged = log_densities.reshape(-1, self._shape[1])
            self._tiled_data.compute_log_densities(density, merged)
            stats, responsibilities, log_likelihoods = infer_states(batch, log_densities)
            stats["log_likelihoods"] = log_likelihoods
            return stats | self._accumulate_batch(density, responsibilities)

        stats = self._map_batches(params, evaluate_batch)
        return stats, stats.pop("log_likelihoods")

    def accumulate_runs(self, params: Params, responsibilities: Array) -> Stats:
        """Return the emission's statistics for stacked `params` and responsibilities (R, K, N)."""
        return self._map_batches(
            params, lambda _, density, runs: self._accumulate_batch(density, responsibilities[runs])
        )

    def _accumulate_batch(self, density: JointDensity, responsibilities: Array) -> Stats:
        merged = responsibilities.reshape(-1, self._shape[1])
        sums = self._tiled_data.accumulate_stats(density, merged)
        return split_run_axis(density.finalize_stats(sums), len(responsibilities))

    def _map_batches(
        self, params: Params, function: Callable[[Params, JointDensity, slice], Stats]
    ) -> Stats:
        model, size = self._model, MAX_STACKED_DENSITY_COUNT // (self._shape[0] * self._shape[1])

        def run_batch(first: int) -> Stats:
            batch = take_runs(params, runs := slice(first, first + size))
            densities = model.emission.make_densities(model.merge_runs(batch))
            return function(batch, JointDensity(densities, None), runs)

        return concatenate_runs(parallel_map(run_batch, range(0, count_runs(params), size)))
