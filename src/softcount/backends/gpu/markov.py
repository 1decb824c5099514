"""Hidden Markov models on the device.

Forward-backward runs on probabilities, with a floor on the transitions. A batch in which the floor
may have affected any row is computed again in log space, which is exact for every chain.
"""

from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from softcount.backends.base import MarkovEvaluator
from softcount.backends.gpu.batches import Batch, get_memory_bytes
from softcount.backends.gpu.density import Sums
from softcount.backends.gpu.evaluator import (
    IMPOSSIBLE_THRESHOLD,
    GpuEvaluator,
    JointDensity,
)
from softcount.backends.gpu.markov_kernels import Semiring, combine_messages
from softcount.backends.gpu.product_kernels import Features, sum_features
from softcount.backends.gpu.recursions import ChunkLayout, compute_messages, decode_paths
from softcount.backends.gpu.softmax_kernels import apply_softmax
from softcount.backends.results import FilterResult
from softcount.core.errors import ArgumentError, DataError, Option
from softcount.core.types import Array, Params, Rng, Stats
from softcount.latent.base import MarkovForm

_MAX_PAIR_ELEMENTS = 1 << 24
_WORKING_ARRAY_COUNT = 6


class _Chain(NamedTuple):
    """The arguments of `compute_messages` for both directions, as probabilities."""

    transitions: Tensor
    initial: Tensor


class _Smoothed(NamedTuple):
    """The arrays that `combine_messages` describes. With `is_log`, the factors are logarithms."""

    posteriors: Tensor
    log_likelihoods: Tensor
    source_factors: Tensor
    target_factors: Tensor
    is_log: bool


class GpuMarkovEvaluator(GpuEvaluator[MarkovForm], MarkovEvaluator):
    """The evaluator of `MarkovForm`."""

    _max_batch_elements = 1 << 27

    def _run_e_step(self, density: JointDensity, form: MarkovForm) -> tuple[Stats, Stats, Array]:
        chain = self._make_chain(form)

        def evaluate_batch(batch: Batch) -> Sums:
            smoothed = self._run_smoother(batch, density, chain, batch.weights)
            if smoothed.is_log:
                self._check_rows_possible(batch, smoothed.log_likelihoods)
            layout, totals = ChunkLayout.from_batch(batch), smoothed.log_likelihoods
            totals = totals if batch.weights is None else totals * batch.weights[:, None]
            return density.compute_sums(batch, smoothed.posteriors) | {
                "start": smoothed.posteriors[layout.first_rows].sum(dim=0),
                "transitions": _count_transitions(smoothed, chain.transitions[0]),
                "stop": smoothed.posteriors[layout.last_rows].sum(dim=0),
                "log_likelihood": totals.sum(dim=0),
            }

        sums = self._sum_batches(evaluate_batch)
        counts = sums["transitions"]
        if form.stop is not None:
            counts = np.concatenate([counts, sums["stop"][:, :, None]], axis=2)
        latent_stats = {
            "start": sums["start"].reshape(form.start.shape),
            "transitions": counts.reshape(*form.start.shape, -1),
        }
        return latent_stats, density.finalize_stats(sums), sums["log_likelihood"]

    def _make_chain(self, form: MarkovForm) -> _Chain:
        k = self._n_states
        stop = np.ones_like(form.start) if form.stop is None else form.stop
        transitions = np.stack([form.transitions, form.transitions.mT]).reshape(2, -1, k, k)
        initial = np.stack([form.start, stop]).reshape(2, -1, k)
        return _Chain(self._to_device(transitions), self._to_device(initial))

    def _prepare_pass(self, params: Params) -> tuple[JointDensity, _Chain]:
        return self._make_density(params), self._make_chain(self._latent.make_form(params))

    def _compute_emissions(self, batch: Batch, density: JointDensity) -> Tensor:
        batch.get_cached("memory_check", lambda: self._check_memory(batch))
        return density.compute_log_densities(batch).double()

    def _check_memory(self, batch: Batch) -> None:
        required_bytes = _WORKING_ARRAY_COUNT * 8 * self._n_states * int(batch.lengths.sum())
        if required_bytes > (available_bytes := get_memory_bytes(self._device)):
            raise DataError(
                f"a sequence of {batch.lengths.max():,} steps with {self._n_states} states needs "
                f"{required_bytes / 1e9:.1f} GB on the device, which has "
                f"{available_bytes / 1e9:.1f} GB free; split the sequence, or set ",
                Option("device", "cpu"),
            )

    def _run_smoother(
        self, batch: Batch, density: JointDensity, chain: _Chain, weights: Tensor | None
    ) -> _Smoothed:
        values = self._compute_emissions(batch, density)
        log_likelihoods, _ = apply_softmax(values, None, None)
        messages, layout = compute_messages(batch, values, *chain, Semiring.SUM_PRODUCT)
        combine_messages(messages, values, log_likelihoods, layout.is_last, weights)
        if log_likelihoods.min() > IMPOSSIBLE_THRESHOLD:  # False for NaN too.
            forward, backward = messages[:, : len(values)]
            return _Smoothed(values, log_likelihoods, forward, backward, is_log=False)
        del messages, values
        return self._run_exact_smoother(batch, density, chain, weights)

    def _run_log_recursion(
        self, batch: Batch, density: JointDensity, chain: _Chain, semiring: Semiring
    ) -> tuple[Tensor, Tensor, ChunkLayout]:
        """Return the log-densities, the messages and their layout."""
        emissions = self._compute_emissions(batch, density)
        emissions.masked_fill_(emissions < IMPOSSIBLE_THRESHOLD, -np.inf)
        log_chain = chain.transitions.log(), chain.initial.log()
        return emissions, *compute_messages(batch, emissions, *log_chain, semiring)

    def _run_exact_smoother(
        self, batch: Batch, density: JointDensity, chain: _Chain, weights: Tensor | None
    ) -> _Smoothed:
        emissions, messages, layout = self._run_log_recursion(
            batch, density, chain, Semiring.LOG_SUM
        )
        predicted, future = messages[:, : len(emissions)]
        future += emissions
        filtered, joint = emissions.add_(predicted), predicted.add_(future)
        log_likelihoods, normalizers = filtered.logsumexp(dim=2), joint.logsumexp(dim=2)
        filtered -= log_likelihoods[:, :, None]
        filtered[layout.last_rows] = -np.inf
        log_likelihoods[layout.last_rows] = normalizers[layout.last_rows]
        if weights is not None:
            normalizers -= weights.log()[:, None]
        future -= normalizers[:, :, None]
        posteriors = joint.sub_(normalizers[:, :, None]).exp_()
        return _Smoothed(posteriors, log_likelihoods, filtered, future, is_log=True)

    def _compute_posteriors(self, batch: Batch, density: JointDensity, chain: _Chain) -> Tensor:
        smoothed = self._run_smoother(batch, density, chain, None)
        self._check_rows_possible(batch, smoothed.log_likelihoods)
        return smoothed.posteriors[:, 0]

    def _sum_by_sequence(self, row_values: Array) -> Array:
        return np.add.reduceat(row_values, self.data.bounds[:-1])

    def compute_posteriors(self, params: Params) -> Array:
        terms = self._prepare_pass(params)
        return self._collect_rows(lambda batch: self._compute_posteriors(batch, *terms))

    def predict_components(self, params: Params) -> Array:
        terms = self._prepare_pass(params)
        return self._collect_rows(lambda batch: self._compute_posteriors(batch, *terms).argmax(1))

    def compute_log_likelihoods(self, params: Params) -> Array:
        terms = self._prepare_pass(params)
        row_values = self._collect_rows(
            lambda batch: self._run_smoother(batch, *terms, None).log_likelihoods[:, 0]
        )
        return self._sum_by_sequence(row_values)

    def run_viterbi(self, params: Params) -> tuple[Array, Array]:
        density, chain = self._prepare_pass(params)
        forward_chain = _Chain(chain.transitions[:1], chain.initial[:1])
        log_transitions, log_stop = chain.transitions[0, 0].log(), chain.initial[1, 0].log()
        increments = []

        def decode_batch(batch: Batch) -> Tensor:
            scores, messages, layout = self._run_log_recursion(
                batch, density, forward_chain, Semiring.MAX_SUM
            )
            scores += messages[0, : len(scores)]
            maxima = scores.amax(dim=2)
            maxima[layout.last_rows] = (scores[layout.last_rows] + log_stop).amax(dim=2)
            self._check_rows_possible(batch, maxima)
            increments.append(maxima[:, 0].cpu().numpy())
            return decode_paths(layout, scores[:, 0], log_transitions, log_stop)

        path = self._collect_rows(decode_batch)
        return path, self._sum_by_sequence(np.concatenate(increments))

    def filter_states(self, params: Params, log_start: Array | None = None) -> FilterResult:
        density, chain = self._prepare_pass(params)
        increments, next_messages = [], []

        def filter_batch(batch: Batch) -> Tensor:
            emissions = self._compute_emissions(batch, density)
            emissions.masked_fill_(emissions < IMPOSSIBLE_THRESHOLD, -np.inf)
            initial = chain.initial[:1].log()
            if log_start is not None:
                initial[:] = self._to_device(log_start)
            messages, layout = compute_messages(
                batch, emissions, chain.transitions[:1].log(), initial, Semiring.LOG_SUM
            )
            emissions += messages[0, : len(emissions)]
            log_likelihoods, _ = apply_softmax(emissions, None, None)
            self._check_rows_possible(batch, log_likelihoods)
            increments.append(log_likelihoods[:, 0].cpu().numpy())
            next_messages.append(messages[0, len(emissions) + layout.final_chunk, 0].cpu().numpy())
            return emissions[:, 0]

        posteriors = self._collect_rows(filter_batch)
        log_likelihoods = self._sum_by_sequence(np.concatenate(increments))
        return FilterResult(posteriors, log_likelihoods, next_messages[-1])

    def run_forward_backward(self, params: Params) -> NoReturn:
        raise _make_unsupported_error("forward_backward")

    def sample_paths(self, params: Params, n_paths: int, rng: Rng) -> NoReturn:
        raise _make_unsupported_error("sample_paths")


def _make_unsupported_error(method_name: str) -> ArgumentError:
    return ArgumentError(f"{method_name} does not run on a GPU; set ", Option("device", "cpu"))


def _count_transitions(smoothed: _Smoothed, transitions: Tensor) -> Tensor:
    """Return the expected counts (n_runs, K, K), without forming them for all rows at once."""
    sources, targets = smoothed.source_factors[:-1], smoothed.target_factors[1:]
    run_count, state_count, _ = transitions.shape
    counts = torch.zeros_like(transitions)
    if smoothed.is_log:
        step, log_transitions = max(_MAX_PAIR_ELEMENTS // transitions.numel(), 1), transitions.log()
        for source, target in zip(sources.split(step), targets.split(step), strict=True):
            counts += (source[..., None] + log_transitions + target[:, :, None]).exp_().sum(dim=0)
    elif len(sources):
        # The blocks that pair different runs are discarded.
        products = sum_features(Features(targets.flatten(1)), sources.flatten(1))
        blocks = products.view(run_count, state_count, run_count, state_count)
        counts = blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1) * transitions
    return counts
