"""Passes over shards of whole sequences, each small enough for the processor's cache."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from softcount.backends.cpu.cost_model import CONDITIONAL_SHARD_ROWS, CostModel
from softcount.backends.cpu.densities.joint import JointDensity, get_tile_factory
from softcount.backends.cpu.evaluator import CpuEvaluator
from softcount.backends.cpu.logit.markov import ForwardPass
from softcount.backends.cpu.logit.mixture import UnitPosteriors
from softcount.backends.cpu.prepared import PreparedParams
from softcount.backends.cpu.tiling import TiledData
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.latent.base import LatentForm
from softcount.runtime.threads import map_and_sum, parallel_map

FormT = TypeVar("FormT", bound=LatentForm)
Result = TypeVar("Result")


class ShardedEvaluator(CpuEvaluator[FormT, CostModel]):
    """Computes densities and emission statistics; `_inference_type` infers a shard's states."""

    _cost_model_type = CostModel
    _inference_type: Callable[..., UnitPosteriors | ForwardPass]

    def _run_e_step(self, params: Params) -> tuple[Stats, float]:
        prepared = PreparedParams(self._spec, params)
        form, density = prepared.form, self._get_joint_density(prepared)

        def evaluate_shard(shard: TiledData[CostModel]) -> tuple[Stats, float]:
            inference = self._inference_type(form, shard.data, self._compute_logs(density, shard))
            inference.check_possible()
            stats, responsibilities = inference.compute_stats()
            stats |= density.finalize_stats(shard.accumulate_stats(density, responsibilities))
            return stats, float(inference.log_likelihoods @ shard.data.sequence_weights)

        return map_and_sum(evaluate_shard, self._get_shards(prepared))

    def compute_log_likelihoods(self, params: Params) -> Array:
        shards = self._map_shards(params, self._inference_type)
        return np.concatenate([inference.log_likelihoods for inference in shards])

    def predict_components(self, params: Params) -> Array:
        return self.compute_posteriors(params).argmax(axis=1)

    def _map_shards(
        self, params: Params, function: Callable[[FormT, EncodedData, Array], Result]
    ) -> list[Result]:
        """Call `function` with the form, the data and the log-densities (K, N) of each shard."""
        prepared = self._prepare_for_inference(params)
        compute_logs = partial(self._compute_logs, self._get_joint_density(prepared))
        return parallel_map(
            lambda shard: function(prepared.form, shard.data, compute_logs(shard)),
            self._get_shards(prepared),
        )

    def _compute_logs(self, density: JointDensity, shard: TiledData[CostModel]) -> Array:
        return shard.compute_log_densities(density, np.empty((self._n_states, len(shard.data))))

    def _get_shards(self, prepared: PreparedParams[FormT]) -> list[TiledData[CostModel]]:
        def make_shards() -> list[TiledData[CostModel]]:
            data, tiled_data = self.data, self._get_tiled_data(prepared)
            targets = np.arange(0, len(data), CONDITIONAL_SHARD_ROWS)
            cuts = np.unique(np.searchsorted(data.bounds, [*targets, len(data)]))
            if len(cuts) <= 2:
                return [tiled_data]
            factories = list(map(get_tile_factory, prepared.densities))
            return [
                TiledData(_select_range(data, part), factories, tiled_data.cost_model)
                for part in map(slice, cuts[:-1], cuts[1:])
            ]

        return self.get_cached("shards", make_shards)


def _select_range(data: EncodedData, sequences: slice) -> EncodedData:
    rows = np.arange(data.bounds[sequences.start], data.bounds[sequences.stop])
    weights, lengths = (
        None if values is None else values[sequences] for values in (data.weights, data.lengths)
    )
    return data.select_rows(rows, weights, lengths)
