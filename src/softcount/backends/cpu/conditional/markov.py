"""The evaluator of hidden Markov models with covariates on the transitions or the start."""

from functools import partial

import numpy as np

from softcount.backends.base import MarkovEvaluator
from softcount.backends.cpu.conditional.base import ShardedEvaluator
from softcount.backends.cpu.logit import markov_kernels as kernels
from softcount.backends.cpu.logit.markov import ForwardPass, add_log_start, get_chain_arguments
from softcount.backends.results import FilterResult, ForwardBackward
from softcount.core.types import Array, Params, Rng
from softcount.data.encoded import EncodedData
from softcount.latent.base import LogitMarkovForm


class LogitMarkovEvaluator(ShardedEvaluator[LogitMarkovForm], MarkovEvaluator):
    """The evaluator of `LogitMarkovForm`."""

    _inference_type = ForwardPass

    def compute_posteriors(self, params: Params) -> Array:
        weighted = np.concatenate([item.compute_stats()[1].T for item in self._run_forward(params)])
        return weighted / weighted.sum(axis=1, keepdims=True)

    def run_viterbi(self, params: Params) -> tuple[Array, Array]:
        paths, scores = zip(*self._map_shards(params, _decode_shard), strict=True)
        if np.isneginf(log_probabilities := np.concatenate(scores)).any():
            self._run_forward(params)  # Raises, with the location.
        return np.concatenate(paths), log_probabilities

    def filter_states(self, params: Params, log_start: Array | None = None) -> FilterResult:
        """As in the base class. The next state depends on later covariates, so it is NaN."""
        passes = self._run_forward(params, log_start)
        return FilterResult(
            np.concatenate([item.values for item in passes]),
            np.concatenate([item.log_likelihoods for item in passes]),
            np.full(self._n_states, np.nan),
        )

    def run_forward_backward(self, params: Params) -> ForwardBackward:
        (forward,) = self._run_forward(params)
        transitions = self._spec.latent.make_form(params).transitions
        matrices = np.exp(transitions.compute_logs(self.data.get_covariates()[1:]))
        joint = forward.values[:-1, :, None] * matrices
        predicted = np.maximum(np.vstack([np.exp(forward.log_start.T), joint.sum(axis=1)]), 1e-300)
        log_prefixes = np.cumsum(forward.step_log_likelihoods) - forward.step_log_likelihoods
        log_alpha = np.log(predicted) + log_prefixes[:, None]
        posteriors, total = forward.compute_stats()[1].T, float(forward.log_likelihoods[0])
        with np.errstate(divide="ignore"):
            log_beta = np.log(posteriors) + total - log_alpha
        compute_pairs = partial(_compute_pair_posteriors, joint / predicted[1:, None])
        return ForwardBackward(log_alpha, log_beta, posteriors, total, compute_pairs)

    def sample_paths(self, params: Params, n_paths: int, rng: Rng) -> Array:
        results, form = [], self._spec.latent.make_form(params)
        for forward in self._run_forward(params):
            uniforms = rng.random((len(forward.data), n_paths))
            results.append(paths := np.empty(uniforms.shape, dtype=np.intp))
            chain = get_chain_arguments(form, forward.data)
            kernels.sample_paths(*chain, forward.values, uniforms, paths)
        return np.concatenate(results)

    def _run_forward(self, params: Params, log_start: Array | None = None) -> list[ForwardPass]:
        passes = self._map_shards(params, partial(ForwardPass, log_start=log_start))
        for forward in passes:
            forward.check_possible()
        return passes


def _decode_shard(
    form: LogitMarkovForm, data: EncodedData, log_densities: Array
) -> tuple[Array, Array]:
    add_log_start(form, data, log_densities)
    scores, path = np.ascontiguousarray(log_densities.T), np.empty(len(data), dtype=np.intp)
    kernels.run_viterbi(*get_chain_arguments(form, data), scores, path)
    return path, scores[data.bounds[1:] - 1].max(axis=1)


def _compute_pair_posteriors(reverse_transitions: Array, posteriors: Array) -> Array:
    return reverse_transitions * posteriors[1:, None]
