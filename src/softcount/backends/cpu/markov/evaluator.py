"""The evaluator of hidden Markov models.

Forward-backward runs vectorized where that is faster. The sequences whose error bound is then too
large, and all small inputs, go through the sequential pass.
"""

from functools import partial

import numpy as np

from softcount.backends.base import MarkovEvaluator
from softcount.backends.cpu import cost_model
from softcount.backends.cpu.cost_model import MarkovCostModel
from softcount.backends.cpu.densities.joint import JointDensity, SymbolDensity
from softcount.backends.cpu.evaluator import CpuEvaluator
from softcount.backends.cpu.fused import fuse_density
from softcount.backends.cpu.markov.block_runner import BlockRunner
from softcount.backends.cpu.markov.chain import Chain
from softcount.backends.cpu.markov.layout import LaneLayout, build_lane_layout
from softcount.backends.cpu.markov.sequential import SequentialForwardBackward
from softcount.backends.cpu.markov.vectorized import VectorizedForwardBackward, allows_forward_only
from softcount.backends.cpu.markov.viterbi import run_viterbi
from softcount.backends.cpu.prepared import PreparedParams
from softcount.backends.cpu.tiling import TiledData
from softcount.backends.results import FilterResult, ForwardBackward
from softcount.core.types import Array, Params, Rng, Stats
from softcount.families.densities import LookupDensity
from softcount.latent.base import MarkovForm
from softcount.runtime.threads import sum_stats


class CpuMarkovEvaluator(CpuEvaluator[MarkovForm, MarkovCostModel], MarkovEvaluator):
    """The evaluator of `MarkovForm`."""

    _cost_model_type = MarkovCostModel

    def _run_e_step(self, params: Params) -> tuple[Stats, float]:
        prepared = PreparedParams(self._spec, params)
        chain, overhead = _get_chain(prepared), cost_model.VECTORIZED_PASS_OVERHEAD
        if vectorized := self._make_vectorized_pass(prepared, overhead, is_repeated=True):
            density = vectorized.density
            sums, total = self._compute_vectorized_sums(vectorized, prepared)
        else:
            tiled_data, density = self._prepare_pass(prepared)
            sums, total = _compute_sequential_sums(chain, density, tiled_data)
        counts = sums["transitions"]
        if chain.has_stop:
            counts = np.column_stack([counts, sums["stop"]])
        return {"start": sums["start"], "transitions": counts} | density.finalize_stats(sums), total

    def _compute_vectorized_sums(
        self, vectorized: VectorizedForwardBackward, prepared: PreparedParams[MarkovForm]
    ) -> tuple[Stats, float]:
        weights = self.data.sequence_weights
        sums = vectorized.compute_sums(weights)
        log_likelihoods, needs_exact_pass = vectorized.get_log_likelihoods(weights)
        is_accurate = ~needs_exact_pass
        total = float(log_likelihoods[is_accurate] @ weights[is_accurate])
        if is_accurate.all():
            return sums, total
        tiled_data, density = self._prepare_pass(prepared)
        subset = tiled_data.select_sequences(needs_exact_pass)
        terms = [_compute_sequential_sums(_get_chain(prepared), density, subset)]
        if is_accurate.any():
            terms.append((vectorized.compute_sums(weights * is_accurate), total))
        return sum_stats(terms)

    def compute_log_likelihoods(self, params: Params) -> Array:
        prepared = self._prepare_for_inference(params)
        # The sequential alternative is only a forward pass, at half the cost.
        overhead = 2 * cost_model.LAYOUT_OVERHEAD
        work_ratio = 1 if allows_forward_only(_get_chain(prepared)) else 4
        vectorized = self._make_vectorized_pass(prepared, overhead, work_ratio=work_ratio)
        if vectorized is None:
            return self._run_sequential_pass(prepared).compute_log_likelihoods()
        vectorized.compute_posteriors(None)
        log_likelihoods, needs_exact_pass = vectorized.get_log_likelihoods(self._unit_weights)
        if needs_exact_pass.any():
            sequential = self._run_sequential_pass(prepared, needs_exact_pass)
            log_likelihoods[needs_exact_pass] = sequential.compute_log_likelihoods()
        return log_likelihoods

    def compute_posteriors(self, params: Params) -> Array:
        prepared, weights = self._prepare_for_inference(params), self._unit_weights
        vectorized = self._make_vectorized_pass(prepared, cost_model.LAYOUT_OVERHEAD)
        if vectorized is None:
            return self._run_sequential_pass(prepared).run_smoother(weights)[0]
        posteriors = np.empty((len(self.data), self._n_states))
        vectorized.compute_posteriors(posteriors)
        _, needs_exact_pass = vectorized.get_log_likelihoods(weights)
        if needs_exact_pass.any():
            sequential = self._run_sequential_pass(prepared, needs_exact_pass)
            exact_posteriors, _ = sequential.run_smoother(weights)
            if needs_exact_pass.all():
                return exact_posteriors
            posteriors[np.repeat(needs_exact_pass, self.data.sizes)] = exact_posteriors
        return posteriors

    def predict_components(self, params: Params) -> Array:
        return self.compute_posteriors(params).argmax(axis=1)

    def run_viterbi(self, params: Params) -> tuple[Array, Array]:
        prepared = self._prepare_for_inference(params)
        tiled_data, density = self._prepare_pass(prepared)
        path, log_probabilities = run_viterbi(_get_chain(prepared), density, tiled_data)
        if (is_impossible := log_probabilities == -np.inf).any():
            self._run_sequential_pass(prepared, is_impossible).check_sequences_possible()
        return path, log_probabilities

    def filter_states(self, params: Params, log_start: Array | None = None) -> FilterResult:
        prepared = self._prepare_for_inference(params)
        tiled_data, density = self._prepare_pass(prepared)
        sequential = SequentialForwardBackward(
            _get_chain(prepared), density, tiled_data, include_stop=False, log_start=log_start
        )
        return FilterResult(
            sequential.compute_filtered(),
            sequential.compute_log_likelihoods(),
            sequential.compute_next_log_probabilities(),
        )

    def run_forward_backward(self, params: Params) -> ForwardBackward:
        prepared = self._prepare_for_inference(params)
        tiled_data, density = self._prepare_pass(prepared)
        sequential = SequentialForwardBackward(
            _get_chain(prepared), density, tiled_data, store_predictions=True
        )
        posteriors, _ = sequential.run_smoother(np.ones(1))
        return ForwardBackward(
            sequential.compute_log_alpha(),
            sequential.compute_log_beta(),
            posteriors,
            float(sequential.compute_log_likelihoods()[0]),
            sequential.compute_pair_posteriors,
        )

    def sample_paths(self, params: Params, n_paths: int, rng: Rng) -> Array:
        sequential = self._run_sequential_pass(self._prepare_for_inference(params))
        return sequential.sample_paths(n_paths, rng)

    @property
    def _unit_weights(self) -> Array:
        return np.ones(len(self.data.sizes))

    def _get_scaled_density(self, prepared: PreparedParams[MarkovForm]) -> JointDensity:
        """Return the density for the vectorized pass, which needs probabilities and not logs."""
        density, *other_densities = prepared.densities
        is_one_column = not other_densities and self.data.encoded_groups[0].shape[1] == 1
        if is_one_column and self.data.label_codes is None and isinstance(density, LookupDensity):
            return prepared.get_cached(SymbolDensity, partial(SymbolDensity, density))
        return self._get_joint_density(prepared)

    def _make_vectorized_pass(
        self,
        prepared: PreparedParams[MarkovForm],
        overhead: float,
        is_repeated: bool = False,
        work_ratio: int = 1,
    ) -> VectorizedForwardBackward | None:
        """Return None if the sequential pass is faster than a vectorized one with `overhead`.

        The vectorized pass takes `work_ratio` times its usual time, relative to the sequential one.
        """
        tiled_data = self._get_tiled_data(prepared)
        if not tiled_data.cost_model.should_vectorize(len(self.data), overhead):
            return None
        density = self._get_scaled_density(prepared)
        fused = fuse_density(density, tiled_data, is_repeated)
        is_fused = fused is not None
        layout = self.get_cached(
            (LaneLayout, is_fused), lambda: build_lane_layout(tiled_data, is_fused)
        )
        if layout.max_active_lanes < work_ratio * cost_model.MIN_ACTIVE_LANES:
            return None
        runner = BlockRunner(density, fused, self._n_states)
        return VectorizedForwardBackward(_get_chain(prepared), layout, runner)

    def _run_sequential_pass(
        self, prepared: PreparedParams[MarkovForm], sequence_mask: Array | None = None
    ) -> SequentialForwardBackward:
        tiled_data, density = self._prepare_pass(prepared)
        if sequence_mask is not None:
            tiled_data = tiled_data.select_sequences(sequence_mask)
        return SequentialForwardBackward(_get_chain(prepared), density, tiled_data)


def _get_chain(prepared: PreparedParams[MarkovForm]) -> Chain:
    return prepared.get_cached(Chain, lambda: Chain(prepared.form))


def _compute_sequential_sums(
    chain: Chain, density: JointDensity, tiled_data: TiledData[MarkovCostModel]
) -> tuple[Stats, float]:
    weights = tiled_data.data.sequence_weights
    sequential = SequentialForwardBackward(chain, density, tiled_data, reuse_buffers=True)
    counts, responsibilities = sequential.compute_counts(weights)
    sums = counts | tiled_data.accumulate_stats(density, responsibilities)
    return sums, float(sequential.compute_log_likelihoods() @ weights)
