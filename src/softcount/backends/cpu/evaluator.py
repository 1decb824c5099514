"""What the CPU evaluators of all latent forms have in common."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Generic

from softcount.backends.base import ComponentEvaluator, ComponentSpec
from softcount.backends.cpu.cost_model import MAX_CHEAP_DENSITY_COUNT, estimate_minibatch_count
from softcount.backends.cpu.densities.joint import JointDensity, get_tile_factory
from softcount.backends.cpu.logit import stacked as logit_stacked
from softcount.backends.cpu.prepared import PreparedParams, prepare_for_inference
from softcount.backends.cpu.run_batches import (
    RunBatches,
    StateInference,
    can_batch_runs,
    repeat_inexact_runs,
)
from softcount.backends.cpu.stacked.e_step import (
    StackedEStep,
    StackedReplicateEvaluator,
)
from softcount.backends.cpu.tiling import CostModelT, TiledData
from softcount.core.stacking import get_run
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.evaluator import MANY_RUNS, Evaluator, FusedLimits, FusedResult, RunSelection
from softcount.latent.base import Form_co


class CpuEvaluator(ComponentEvaluator, Generic[Form_co, CostModelT]):
    """Owns the tiles of the data. A subclass supplies the E-step of one latent form."""

    _cost_model_type: type[CostModelT]

    def __init__(self, model: ComponentSpec[Form_co], data: EncodedData) -> None:
        super().__init__(model, data)
        self._spec = model
        self._n_states = model.latent.n_states

    @abstractmethod
    def _run_e_step(self, params: Params) -> tuple[Stats, float]:
        """Return the statistics and the log-likelihood at one set of parameters."""

    def evaluate(self, params_batch: Sequence[Params]) -> list[tuple[Stats, float]]:
        return [self._run_e_step(params) for params in params_batch]

    def evaluate_stacked(self, params: Params, selection: RunSelection) -> tuple[Stats, Array]:
        if (e_step := self._stacked_e_step) and e_step.estimate_cost(selection.stage_run_count):
            results = e_step.evaluate_stacked(params, selection)
            return repeat_inexact_runs(*results, params, selection, self._evaluate_tiles)
        return self._evaluate_tiles(params, selection)

    def _evaluate_tiles(self, params: Params, selection: RunSelection) -> tuple[Stats, Array]:
        if selection.stage_run_count == 1 or not (infer_states := self._batch_inference):
            return super().evaluate_stacked(params, selection)
        results = self._make_run_batches(params).evaluate_runs(params, infer_states)
        return repeat_inexact_runs(*results, params, selection, super().evaluate_stacked)

    def can_fuse_iterations(self, stage_run_count: int) -> bool:
        return bool((e_step := self._stacked_e_step) and e_step.estimate_cost(stage_run_count))

    def fuse_iterations(
        self, params: Params, selection: RunSelection, limits: FusedLimits
    ) -> FusedResult:
        assert self._stacked_e_step is not None
        return self._stacked_e_step.fuse_iterations(params, selection, limits)

    def accumulate_stacked_stats(self, params: Params, responsibilities: Array) -> Stats:
        if (e_step := self._stacked_e_step) and e_step.estimate_cost(MANY_RUNS):
            return e_step.accumulate_stats(params, responsibilities)
        if self._batch_inference:
            return self._make_run_batches(params).accumulate_runs(params, responsibilities)
        return super().accumulate_stacked_stats(params, responsibilities)

    @property
    def _batch_inference(self) -> StateInference | None:
        """None unless `RunBatches` is faster than a separate pass for each run."""
        if not can_batch_runs(self.model, self.data):
            return None
        return self._make_state_inference()

    def _make_state_inference(self) -> StateInference | None:
        if not logit_stacked.has_only_tables(self.model):
            return None
        return partial(logit_stacked.infer_states, self.model.latent, self.data)

    def _make_run_batches(self, stacked_params: Params) -> RunBatches:
        tiled_data = self.get_cached(
            TiledData,
            lambda: self._get_tiled_data(PreparedParams(self._spec, get_run(stacked_params, 0))),
        )
        return RunBatches(self.model, tiled_data)

    def bind_replicates(self, replicates: Sequence[EncodedData]) -> Evaluator:
        e_step = self._stacked_e_step
        if e_step and e_step.estimate_cost(MANY_RUNS) and e_step.has_same_layout(replicates):
            return StackedReplicateEvaluator(self, replicates, e_step.with_datasets(replicates))
        return super().bind_replicates(replicates)

    @property
    def has_cheap_passes(self) -> bool:
        is_small = len(self.data) * self._n_states <= MAX_CHEAP_DENSITY_COUNT
        is_batched = is_small and bool(self._stacked_e_step or self._batch_inference)
        return is_batched or super().has_cheap_passes

    def estimate_stacked_run_cost(self) -> float | None:
        e_step = self._stacked_e_step
        return e_step.estimate_cost(MANY_RUNS) if e_step else None

    @property
    def _stacked_e_step(self) -> StackedEStep | None:
        return self.get_cached(StackedEStep, lambda: StackedEStep.from_data(self.model, self.data))

    def count_minibatches(self) -> int:
        return estimate_minibatch_count(self.data, self._n_states)

    def _select_minibatch(self, data: EncodedData, index: int, count: int) -> EncodedData | None:
        return data.get_minibatch(index, count)

    def accumulate_stats(self, params: Params, responsibilities: Array) -> Stats:
        tiled_data, density = self._prepare_pass(PreparedParams(self._spec, params))
        return density.finalize_stats(tiled_data.accumulate_stats(density, responsibilities))

    def estimate_pass_cost(self, params: Params) -> float:
        tiled_data = self._get_tiled_data(PreparedParams(self._spec, params))
        return tiled_data.cost_model.estimate_pass_cost(self.data)

    def _prepare_for_inference(self, params: Params) -> PreparedParams[Form_co]:
        return prepare_for_inference(self._spec, params)

    def _prepare_pass(
        self, prepared: PreparedParams[Form_co]
    ) -> tuple[TiledData[CostModelT], JointDensity]:
        return self._get_tiled_data(prepared), self._get_joint_density(prepared)

    def _get_tiled_data(self, prepared: PreparedParams[Form_co]) -> TiledData[CostModelT]:
        """The tiling depends only on the types and shapes of the densities, so it is made once."""
        densities = prepared.densities

        def make_cost_model() -> CostModelT:
            widths = [rows.shape[1] for rows in self.data.encoded_groups]
            parameter_count = sum(
                math.prod(domain.shape) for domain in self.model.space.domains.values()
            )
            return self._cost_model_type(densities, widths, self._n_states, parameter_count)

        def make_tiled_data() -> TiledData[CostModelT]:
            cost_model = prepared.get_cached("cost_model", make_cost_model)
            return TiledData(self.data, list(map(get_tile_factory, densities)), cost_model)

        return self.get_cached(TiledData, make_tiled_data)

    def _get_joint_density(self, prepared: PreparedParams[Form_co]) -> JointDensity:
        return prepared.get_joint_density(has_labels=self.data.label_codes is not None)
