"""The evaluator of hidden semi-Markov models."""

import numpy as np

from softcount.backends.base import MarkovEvaluator
from softcount.backends.cpu.cost_model import CostModel
from softcount.backends.cpu.evaluator import CpuEvaluator
from softcount.backends.cpu.prepared import PreparedParams
from softcount.backends.cpu.run_batches import StateInference
from softcount.backends.cpu.semi_markov.e_step import SemiMarkovEStep
from softcount.backends.cpu.semi_markov.passes import SemiMarkovPass
from softcount.backends.results import FilterResult, ForwardBackward
from softcount.core.errors import DataError, Option
from softcount.core.stacking import get_run
from softcount.core.types import Array, Params, Rng, Stats
from softcount.latent.base import SemiMarkovForm

_RECURSION_COST_PER_STATE = 80
_RUN_OVERHEAD = 60_000


class SemiMarkovCostModel(CostModel):
    """The times of a pass with windows of a few dozen steps."""

    def estimate_row_cost(self) -> float:
        return super().estimate_row_cost() + _RECURSION_COST_PER_STATE * self.n_states


class CpuSemiMarkovEvaluator(CpuEvaluator[SemiMarkovForm, SemiMarkovCostModel], MarkovEvaluator):
    """The evaluator of `SemiMarkovForm`."""

    _cost_model_type = SemiMarkovCostModel

    def _run_e_step(self, params: Params) -> tuple[Stats, float]:
        prepared = PreparedParams(self._spec, params)
        tiled_data, density = self._prepare_pass(prepared)
        log_densities = np.empty((1, self._n_states, len(self.data)))
        tiled_data.compute_log_densities(density, log_densities[0])
        stats, posteriors, totals = self._e_step.infer_states(
            prepared.form.get_run(None), log_densities
        )
        sums = tiled_data.accumulate_stats(density, posteriors[0])
        return get_run(stats, 0) | density.finalize_stats(sums), float(totals[0])

    def _make_state_inference(self) -> StateInference:
        make_form = self._spec.latent.make_form
        return lambda params, logs: self._e_step.infer_states(make_form(params), logs)

    def estimate_stacked_run_cost(self) -> float | None:
        cost = _RUN_OVERHEAD + _RECURSION_COST_PER_STATE * self._n_states * len(self.data)
        return cost if self._batch_inference else None

    @property
    def _e_step(self) -> SemiMarkovEStep:
        return self.get_cached(SemiMarkovEStep, lambda: SemiMarkovEStep(self.data))

    def compute_log_likelihoods(self, params: Params) -> Array:
        return self._run_forward(params).log_likelihoods

    def compute_posteriors(self, params: Params) -> Array:
        posteriors = self._run_forward(params).run_backward(np.ones(len(self.data.sizes)))[1]
        return np.ascontiguousarray((posteriors / posteriors.sum(axis=0)).T)

    def predict_components(self, params: Params) -> Array:
        return self.compute_posteriors(params).argmax(axis=1)

    def run_viterbi(self, params: Params) -> tuple[Array, Array]:
        forward = self._run_forward(params, use_max=True)
        return forward.trace_path(np.full((len(self.data), 2), -1.0)), forward.log_likelihoods

    def filter_states(self, params: Params, log_start: Array | None = None) -> FilterResult:
        return self._run_forward(params, is_filter=True, log_start=log_start).make_filter_result()

    def run_forward_backward(self, params: Params) -> ForwardBackward:
        raise DataError(
            "forward_backward does not support ", Option("durations"), "; use predict_proba"
        )

    def sample_paths(self, params: Params, n_paths: int, rng: Rng) -> Array:
        forward, shape = self._run_forward(params), (len(self.data), 2)
        return np.column_stack([forward.trace_path(rng.random(shape)) for _ in range(n_paths)])

    def _compute_log_densities(self, prepared: PreparedParams[SemiMarkovForm]) -> Array:
        tiled_data, density = self._prepare_pass(prepared)
        log_densities = np.empty((len(self.data), self._n_states))
        tiled_data.compute_log_densities(density, log_densities.T)
        return log_densities

    def _run_forward(
        self,
        params: Params,
        *,
        use_max: bool = False,
        is_filter: bool = False,
        log_start: Array | None = None,
    ) -> SemiMarkovPass:
        prepared = self._prepare_for_inference(params)
        return SemiMarkovPass(
            prepared.form,
            self._compute_log_densities(prepared),
            self.data,
            use_max=use_max,
            is_filter=is_filter,
            log_start=log_start,
        )
