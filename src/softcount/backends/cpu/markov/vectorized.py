"""Forward-backward on `LANES` chunks at once, on the thread pool."""

import numpy as np

from softcount.backends.cpu.markov.block_runner import BlockRunner
from softcount.backends.cpu.markov.boundaries import Boundaries
from softcount.backends.cpu.markov.chain import Chain
from softcount.backends.cpu.markov.layout import LaneLayout
from softcount.backends.cpu.markov.recursion_kernels import ChunkPass
from softcount.backends.cpu.markov.step_kernels import MIN_PROBABILITY
from softcount.backends.cpu.markov.vectorized_kernels import run_batches
from softcount.backends.cpu.softmax import restore_log_zero
from softcount.core.types import Array, Stats

# The expected number of floor transitions in a chunk bounds the relative error of its results.
_MAX_FLOOR_ERROR = 1e-18
# If every transition is this probable, the forward pass alone gives a useful bound of that number.
_MIN_FORWARD_ONLY_TRANSITION = 1e-60


def allows_forward_only(chain: Chain) -> bool:
    """Whether the error of a log-likelihood can be bounded without a backward pass."""
    return bool(chain.transitions.min() > _MIN_FORWARD_ONLY_TRANSITION)


class VectorizedForwardBackward:
    """The vectorized pass at one value of the parameters.

    Given the messages at the boundaries of split sequences, all chunks are independent.
    """

    def __init__(self, chain: Chain, layout: LaneLayout, runner: BlockRunner) -> None:
        self._chain, self._layout, self._runner = chain, layout, runner
        self.density = runner.density
        self._boundaries = Boundaries(chain, layout, runner)
        self._has_boundaries = not layout.split_chunk_count
        chunk_count = len(layout.chunk_sequences)
        self._log_likelihoods, self._floor_counts = np.empty(chunk_count), np.empty(chunk_count)
        boundary_shape = layout.split_chunk_count, chain.n_states
        self._last_filtered, self._first_messages = np.empty((2, *boundary_shape))

    def compute_sums(self, sequence_weights: Array) -> Stats:
        """Return the counts `start`, `transitions` and `stop`, and the merged accumulators."""
        sums = self._run_pass(sequence_weights[self._layout.chunk_sequences], None)
        products = sums.pop("products")
        if self._layout.split_chunk_count:
            products += self._boundaries.compute_products(self._last_filtered, self._first_messages)
        sums["transitions"] = products * self._chain.transitions
        for name in ("transitions", "stop"):
            sums[name][sums[name] < MIN_PROBABILITY] = 0.0
        return sums

    def compute_posteriors(self, out: Array | None) -> None:
        """Write the posteriors to `out` (N, K). With None, run only for `get_log_likelihoods`."""
        no_output = np.empty((0, 0))
        if out is None and allows_forward_only(self._chain):
            self._run_pass(np.empty(0), no_output)
            self._floor_counts /= self._chain.transitions.min()
        else:
            self._run_pass(np.ones(len(self._floor_counts)), no_output if out is None else out)

    def get_log_likelihoods(self, sequence_weights: Array) -> tuple[Array, Array]:
        """Return the log-likelihood of each sequence, and a mask of those that need an exact pass.

        Call it after `compute_sums` or `compute_posteriors`, with the weights of that pass.
        """
        sequences = self._layout.chunk_sequences
        log_likelihoods = restore_log_zero(np.bincount(sequences, self._log_likelihoods))
        is_accurate = self._floor_counts <= _MAX_FLOOR_ERROR * sequence_weights[sequences]
        needs_exact_pass = ~np.isfinite(log_likelihoods)
        needs_exact_pass[sequences[~is_accurate]] = True
        return log_likelihoods, needs_exact_pass

    def _run_pass(self, chunk_weights: Array, posteriors: Array | None) -> Stats:
        """Run all chunks. With `posteriors` None, compute the statistics instead."""
        has_backward_pass = len(chunk_weights) > 0
        if not self._has_boundaries:
            self._has_boundaries = True
            if self._boundaries.should_try_warm_up():
                self._boundaries.estimate_by_warm_up(has_backward_pass)
                sums = self._run_chunks(chunk_weights, posteriors)
                messages = self._first_messages if has_backward_pass else None
                if self._boundaries.is_consistent(self._last_filtered, messages):
                    return sums
            self._boundaries.compute_exactly()
        return self._run_chunks(chunk_weights, posteriors)

    def _run_chunks(self, chunk_weights: Array, posteriors: Array | None) -> Stats:
        chunk_pass = ChunkPass(
            self._chain.matrices,
            self._layout.boundary_indices,
            self._boundaries.entries,
            self._boundaries.exits,
            chunk_weights,
            self._log_likelihoods,
            self._floor_counts,
            self._last_filtered,
            self._first_messages,
            np.empty((0, 0)) if posteriors is None else posteriors,
        )
        counts, accumulators = self._runner.run_kernel(
            run_batches,
            self._layout.schedule,
            (chunk_pass,),
            has_backward_pass=len(chunk_weights) > 0,
            needs_stats=posteriors is None,
        )
        return accumulators | {"start": counts[0], "stop": counts[1], "products": counts[2:]}
