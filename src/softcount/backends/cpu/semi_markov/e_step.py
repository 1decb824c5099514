"""The E-step of hidden semi-Markov chains, given the log-densities of the rows."""

import numpy as np

from softcount.backends.cpu.semi_markov import scaled_kernels
from softcount.backends.cpu.semi_markov.passes import (
    SemiMarkovPass,
    iter_duration_tables,
    split_sequences,
)
from softcount.core.stacking import stack_runs
from softcount.core.types import Array, Stats
from softcount.data.encoded import EncodedData
from softcount.families.densities import LOG_ZERO
from softcount.latent.base import SemiMarkovForm
from softcount.latent.durations import DURATION_STATS
from softcount.runtime.buffers import get_thread_buffer
from softcount.runtime.jit import as_read_only
from softcount.runtime.simd import BLOCK
from softcount.runtime.threads import parallel_map


class SemiMarkovEStep:
    """Runs the scaled recursions on `data`, and repeats an inexact run in logarithms."""

    def __init__(self, data: EncodedData) -> None:
        self._data, self._blocks = data, split_sequences(data)
        self._bounds = as_read_only(data.bounds, np.intp)
        self._weights = as_read_only(data.sequence_weights)
        self._max_length = int(data.sizes.max())

    def infer_states(
        self, form: SemiMarkovForm, log_densities: Array
    ) -> tuple[Stats, Array, Array]:
        """Evaluate R stacked runs, whose `log_densities` have shape (R, K, N).

        Returns the statistics of the form, the weighted posteriors (R, K, N) and the
        log-likelihoods (R,). Raises `DataError` if the data have probability 0.
        """
        log_scales = log_densities.max(axis=1, initial=LOG_ZERO)
        values = np.subtract(log_densities.mT, log_scales[..., None], order="C")
        np.exp(values, out=values)
        posteriors, normalizers = np.empty(log_densities.shape), np.empty(log_scales.shape)
        run_stats = []
        for run in range(len(values)):
            chain = form.get_run(run)
            stats = self._run_scaled_pass(chain, values[run], normalizers[run], posteriors[run])
            if stats is None:
                exact = SemiMarkovPass(
                    chain, np.ascontiguousarray(log_densities[run].T), self._data
                )
                stats, posteriors[run] = exact.run_backward(self._weights)
                normalizers[run], log_scales[run] = 1.0, 0.0
                log_scales[run, self._bounds[:-1]] = exact.log_likelihoods
            run_stats.append(stats)
        stats = stack_runs(run_stats)
        stats["start"] = posteriors[..., self._bounds[:-1]].sum(axis=-1)
        stats["state_counts"] = posteriors.sum(axis=-1)
        terms = (np.log(normalizers) + log_scales) * self._data.row_weights
        return stats, posteriors, terms.sum(axis=-1)

    def _run_scaled_pass(
        self, form: SemiMarkovForm, values: Array, normalizers: Array, posteriors: Array
    ) -> Stats | None:
        """Return the statistics of the stays of one run, or None if they may be inexact."""
        start, transitions, k = (
            as_read_only(form.start),
            as_read_only(form.transitions),
            len(form.start),
        )

        def run_block(block: slice) -> tuple[int, Array, Array]:
            bounds = self._bounds[block.start : block.stop + 1]
            trellis = get_thread_buffer("stay_trellis", bounds[-1] - bounds[0], 4, k)
            windows = get_thread_buffer("stay_windows", k, self._max_length + 2 * BLOCK)
            arguments = values, normalizers, trellis, windows
            counts = np.zeros((k, k)), np.zeros((2, k, scaled.shape[2]))
            status = scaled_kernels.run_forward(start, transitions, scaled, bounds, *arguments)
            if status == scaled_kernels.DONE:
                weights, outputs = self._weights[block], (np.zeros((5, k)), posteriors, *counts)
                status = scaled_kernels.run_backward(
                    transitions, scaled, bounds, weights, *arguments, *outputs
                )
            return status, *counts

        for tables in iter_duration_tables(form, 0, self._max_length):
            scaled = scaled_kernels.make_scaled_tables(*tables[:3])
            statuses, pair_sums, draw_sums = zip(
                *parallel_map(run_block, self._blocks), strict=True
            )
            if max(statuses) != scaled_kernels.SHORT_TABLES:
                break
        length = tables.log_pmf.shape[1] - 1
        complete, censored = sum(draw_sums[1:], draw_sums[0])[..., :length]
        pair_counts = sum(pair_sums[1:], pair_sums[0])
        if max(statuses) != scaled_kernels.DONE or not np.isfinite(complete).all():
            return None
        complete = complete * scaled[:, scaled_kernels.PMF, BLOCK : BLOCK + length]
        draw_stats = tables.compute_stats(complete, np.ascontiguousarray(censored))
        stats = {"transitions": pair_counts * transitions}
        return stats | dict(zip(DURATION_STATS, draw_stats, strict=True))
