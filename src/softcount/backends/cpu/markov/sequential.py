"""Forward-backward one step at a time: for small data, and where the vectorized pass is inexact."""

from collections.abc import Callable

import numpy as np

from softcount.backends.base import make_impossible_error
from softcount.backends.cpu.cost_model import MarkovCostModel
from softcount.backends.cpu.densities.joint import JointDensity
from softcount.backends.cpu.markov import sequential_kernels as kernels
from softcount.backends.cpu.markov.chain import Chain
from softcount.backends.cpu.markov.sequential_kernels import BlockedMatrix, extended_range_to_log
from softcount.backends.cpu.tiling import TiledData
from softcount.core.types import Array, Rng, Stats
from softcount.runtime.buffers import get_thread_buffer, round_up
from softcount.runtime.simd import BLOCK


def _allocate_array(key: str, *shape: int) -> Array:
    return np.empty(shape)


class SequentialForwardBackward:
    """The sequential pass at one value of the parameters. The constructor runs the forward pass.

    Parameters
    ----------
    chain : Chain
    density : JointDensity
    tiled_data : TiledData
    include_stop : bool, default True
        If false, the sequences may continue, so the transition to STOP is omitted.
    log_start : ndarray of shape (K,), optional
        Replaces the log start probabilities of `chain`.
    store_predictions : bool, default False
        Whether to store the prediction of every step, instead of only the last.
    reuse_buffers : bool, default False
        Whether the (T, K) arrays are thread buffers, which the thread's next such pass overwrites.
    """

    def __init__(
        self,
        chain: Chain,
        density: JointDensity,
        tiled_data: TiledData[MarkovCostModel],
        *,
        include_stop: bool = True,
        log_start: Array | None = None,
        store_predictions: bool = False,
        reuse_buffers: bool = False,
    ) -> None:
        data, k = tiled_data.data, chain.n_states
        self._chain, self._bounds, self._data = chain, data.bounds, data
        self._allocate: Callable[..., Array] = (
            get_thread_buffer if reuse_buffers else _allocate_array
        )
        width = round_up(len(data), BLOCK)
        log_densities = self._allocate("step_log_densities", k, width)
        tiled_data.compute_log_densities(density, log_densities)
        log_densities[:, len(data) :] = 0.0
        if include_stop and chain.has_stop:
            log_densities[:, self._bounds[1:] - 1] += chain.log_stop[:, None]
        self._log_densities = log_densities
        if log_start is None:
            start = chain.extended_range_start
        else:
            start = kernels.log_to_extended_range(log_start)
        self._predicted = np.empty((len(data) if store_predictions else 1, k))
        self._filtered, self._normalizers, self._log_scales = self._run_forward(
            log_densities, start, chain.outgoing_blocks, self._predicted
        )

    def _run_forward(
        self, log_densities: Array, start: Array, outgoing: BlockedMatrix, predicted: Array
    ) -> tuple[Array, Array, Array]:
        """Scale the padded `log_densities` in place; return `filtered`, normalizers, log scales."""
        (k, width), row_count = log_densities.shape, len(self._data)
        densities, log_scales = self._allocate("step_values", k, width), np.empty(width)
        kernels.scale_densities(log_densities, densities, log_scales)
        filtered, normalizers = self._allocate("step_filtered", row_count, k), np.empty(row_count)
        kernels.run_forward(
            log_densities,
            densities,
            self._bounds,
            start,
            outgoing,
            predicted,
            filtered,
            normalizers,
        )
        return filtered, normalizers, log_scales[:row_count]

    def _compute_step_log_likelihoods(self) -> Array:
        """Return the log-likelihood of each step given the previous steps."""
        return extended_range_to_log(self._normalizers) + self._log_scales

    def compute_log_likelihoods(self) -> Array:
        """Return the log-likelihood of each sequence."""
        return np.add.reduceat(self._compute_step_log_likelihoods(), self._bounds[:-1])

    def check_sequences_possible(self) -> None:
        """Raise `DataError` at the first step that has probability 0."""
        row = int(self._normalizers.argmin())
        if self._normalizers[row] == -np.inf:
            raise make_impossible_error(self._data, row)

    def compute_filtered(self) -> Array:
        """Return the probability (T, K) of each state given the steps up to and including it."""
        self.check_sequences_possible()
        return np.maximum(self._filtered, 0.0)

    def compute_next_log_probabilities(self) -> Array:
        """Return the log-probability of each state after the last step."""
        return extended_range_to_log(self._predicted[-1])

    def run_smoother(self, sequence_weights: Array) -> tuple[Array, Array]:
        """Return the weighted posteriors (T, K) and the expected transition counts (K, K)."""
        self.check_sequences_possible()
        posteriors = self._allocate("step_values", *self._filtered.shape)
        counts, incoming = np.zeros_like(self._chain.transitions), self._chain.incoming_band
        kernels.run_smoother(
            self._filtered, self._bounds, incoming, sequence_weights, posteriors, counts
        )
        return posteriors, counts.T

    def compute_counts(self, sequence_weights: Array) -> tuple[Stats, Array]:
        """Return the counts `start`, `transitions` and `stop`, and weighted posteriors (K, T)."""
        posteriors, transitions = self.run_smoother(sequence_weights)
        start = posteriors[self._bounds[:-1]].sum(axis=0)
        stop = posteriors[self._bounds[1:] - 1].sum(axis=0)
        return {"start": start, "stop": stop, "transitions": transitions}, posteriors.T

    def sample_paths(self, n_paths: int, rng: Rng) -> Array:
        """Draw paths (T, n_paths) from the posterior."""
        self.check_sequences_possible()
        uniforms = rng.random((len(self._filtered), n_paths))
        paths = np.empty(uniforms.shape, dtype=np.intp)
        kernels.sample_paths_backward(
            self._filtered, self._bounds, self._chain.incoming_band, uniforms, paths
        )
        return paths

    # The remaining methods require one sequence, `store_predictions`, and no `reuse_buffers`.

    def compute_log_alpha(self) -> Array:
        """Return log P(x[:t], y[t]), of shape (T, K)."""
        log_prefixes = np.cumsum(self._compute_step_log_likelihoods()[:-1])
        log_alpha = np.empty_like(self._predicted)
        log_alpha[0] = self._chain.log_start
        extended_range_to_log(self._predicted[:-1], out=log_alpha[1:])
        log_alpha[1:] += log_prefixes[:, None]
        return log_alpha

    def compute_log_beta(self) -> Array:
        """Return log P(x[t:] | y[t]), of shape (T, K), by a forward pass in reversed time."""
        k, row_count = self._chain.n_states, len(self._data)
        reversed_log_densities = np.zeros(self._log_densities.shape)
        reversed_log_densities[:, :row_count] = self._log_densities[:, row_count - 1 :: -1]
        filtered, normalizers, _ = self._run_forward(
            reversed_log_densities,
            np.ones(k),
            self._chain.reversed_blocks,
            np.empty((1, k)),
        )
        log_suffixes = np.cumsum(extended_range_to_log(normalizers) + self._log_scales[::-1])
        log_beta = extended_range_to_log(filtered, out=filtered)
        log_beta += log_suffixes[:, None]
        return log_beta[::-1]

    def compute_pair_posteriors(self, posteriors: Array) -> Array:
        """Return P(y[t], y[t + 1] | x), of shape (T - 1, K, K), given `posteriors` (T, K)."""
        log_filtered = extended_range_to_log(self._filtered[:-1])
        log_predicted = np.maximum(extended_range_to_log(self._predicted[:-1]), kernels.MIN_LOG)
        log_joint = log_filtered[:, :, None] + self._chain.log_transitions
        return np.exp(log_joint - log_predicted[:, None]) * posteriors[1:, None]
