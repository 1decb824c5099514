"""The E-step of an HMM with mixture emissions, over its states instead of their components."""

import copy
from typing import cast

import numpy as np

from softcount.backends.cpu.cost_model import MarkovCostModel
from softcount.backends.cpu.densities.joint import JointDensity, JointTile
from softcount.backends.cpu.markov.evaluator import CpuMarkovEvaluator
from softcount.backends.cpu.prepared import PreparedParams
from softcount.backends.cpu.softmax import add_logs, apply_softmax
from softcount.core.types import Array, Params, Stats
from softcount.families.densities import safe_log
from softcount.latent.base import MarkovForm
from softcount.latent.markov import MarkovProcess
from softcount.latent.mixture_markov import MixtureMarkovProcess
from softcount.runtime.buffers import allocate_aligned, get_thread_buffer
from softcount.runtime.jit import kernel
from softcount.runtime.simd import LANES

# With fewer components, the fused pass over all of them is faster. On short data that pass is
# dominated by joining its chunks, and the lower bound applies.
_MIN_COMPONENT_COUNT, _MIN_COMPONENT_COUNT_OF_SHORT_DATA = 48, 12
_SHORT_DATA_ROWS_PER_STATE = 1500
# A pass visits each tile two or three times. It keeps this many values between the visits.
_MAX_CACHED_VALUE_COUNT = 1 << 22


class StateMixtureDensity(JointDensity):
    """The density of each state: a mixture of `components` with `weights` (K, M).

    The statistics are those of the components, and their expected counts "component_counts".
    """

    is_fusible = False

    def __init__(self, components: JointDensity, weights: Array) -> None:
        super().__init__([], None)
        self._components, self._log_weights = components, safe_log(weights)
        self._cache: dict[JointTile, Array] = {}

    def compute_features(self, tile: JointTile) -> list[object]:
        return [tile]

    def compute_log_densities(self, tile: JointTile, out: Array) -> list[object]:
        out[:] = self._split_states(tile, out.shape[1])[self._log_weights.size :]
        return [tile]

    def make_accumulators(self) -> Stats:
        counts = np.zeros(self._log_weights.size)
        return self._components.make_accumulators() | {"component_counts": counts}

    def accumulate_stats(
        self, features: list[object], responsibilities: Array, accumulators: Stats
    ) -> None:
        tile, width = cast(JointTile, features[0]), responsibilities.shape[1]
        values = get_thread_buffer("component_values", self._log_weights.size, width)
        fractions, counts = self._split_states(tile, width), accumulators["component_counts"]
        _distribute_responsibilities(responsibilities, fractions, values, counts)
        self._components.accumulate_stats(
            self._components.compute_features(tile), values, accumulators
        )

    def finalize_stats(self, sums: Stats) -> Stats:
        counts = {"component_counts": sums["component_counts"]}
        return self._components.finalize_stats(sums) | counts

    def _split_states(self, tile: JointTile, width: int) -> Array:
        """Return each component's fraction of its state, above the states' log-densities."""
        if (values := self._cache.get(tile)) is None:
            size = self._log_weights.size
            values = allocate_aligned(size + len(self._log_weights), width)
            self._components.compute_log_densities(tile, values[:size])
            _normalize_states(values[:size], self._log_weights, values[size:])
            if len(self._cache) * values.size < _MAX_CACHED_VALUE_COUNT:
                self._cache[tile] = values
        return values


@kernel
def _normalize_states(values: Array, log_weights: Array, log_sums: Array) -> None:
    m, width = log_weights.shape[1], values.shape[1]
    ones, totals, lane_counts = np.ones(width), np.empty(width), np.zeros((m, LANES))
    for k in range(len(log_weights)):
        tile = values[k * m : (k + 1) * m]
        apply_softmax(tile, log_weights[k], ones, log_sums[k], totals, lane_counts)
        add_logs(totals, log_sums[k])


@kernel
def _distribute_responsibilities(
    responsibilities: Array, fractions: Array, out: Array, counts: Array
) -> None:
    for component in range(len(out)):
        state, total = component * len(responsibilities) // len(out), 0.0
        for row in range(out.shape[1]):
            out[component, row] = value = responsibilities[state, row] * fractions[component, row]
            total += value
        counts[component] += total


class _StateCostModel(MarkovCostModel):
    def should_vectorize(self, row_count: int, overhead: float) -> bool:
        """The vectorized pass evaluates more densities, which dominate on short data."""
        is_short = row_count < _SHORT_DATA_ROWS_PER_STATE * self.n_states
        return not is_short and super().should_vectorize(row_count, overhead)


class _StateEvaluator(CpuMarkovEvaluator):
    """Runs the E-step of a model with a chain of K states and an emission of K * M components."""

    _cost_model_type = _StateCostModel

    def _get_joint_density(self, prepared: PreparedParams[MarkovForm]) -> JointDensity:
        weights = prepared.params["component_weights"]
        return StateMixtureDensity(super()._get_joint_density(prepared), weights)

    _get_scaled_density = _get_joint_density


class CpuMixtureMarkovEvaluator(CpuMarkovEvaluator):
    """The evaluator of a `MixtureMarkovProcess`."""

    def _run_e_step(self, params: Params) -> tuple[Stats, float]:
        is_short = len(self.data) < _SHORT_DATA_ROWS_PER_STATE * self._n_states
        if self._n_states < (
            _MIN_COMPONENT_COUNT_OF_SHORT_DATA if is_short else _MIN_COMPONENT_COUNT
        ):
            return super()._run_e_step(params)
        latent = cast(MixtureMarkovProcess, self._spec.latent)

        def make_state_evaluator() -> _StateEvaluator:
            model = copy.copy(self._spec)
            model.latent = MarkovProcess(latent.state_count, has_stop=latent.has_stop)
            return _StateEvaluator(model, self.data)

        [(stats, total)] = self.get_cached(_StateEvaluator, make_state_evaluator).evaluate([params])
        counts = stats.pop("component_counts")
        return stats | latent.expand_stats(stats["start"], stats["transitions"], counts), total
