"""The forward pass of a hidden semi-Markov model, and the results that derive from it."""

import math
from collections.abc import Iterator

import numpy as np

from softcount.backends.base import make_impossible_error
from softcount.backends.cpu.semi_markov import kernels, scaled_kernels
from softcount.backends.results import FilterResult
from softcount.core.types import Array, Stats
from softcount.data.encoded import EncodedData
from softcount.latent.base import SemiMarkovForm
from softcount.latent.durations import DURATION_STATS, DurationTables
from softcount.runtime.simd import BLOCK
from softcount.runtime.threads import parallel_map, split_range_evenly, sum_stats

# Each dropped start of a stay lowers the likelihood by at most this fraction. Viterbi is exact.
_LOG_TOLERANCE = math.log(scaled_kernels.TOLERANCE)
_MIN_TABLE_LENGTH = 256
_TABLE_GROWTH_FACTOR = 4
_MIN_ROWS_PER_BLOCK = 5000


def split_sequences(data: EncodedData) -> list[slice]:
    """Group the sequences into tasks for the thread pool."""
    sequence_count = len(data.sizes)
    return split_range_evenly(sequence_count, min(sequence_count, len(data) / _MIN_ROWS_PER_BLOCK))


def iter_duration_tables(
    form: SemiMarkovForm, min_length: int, max_length: int
) -> Iterator[DurationTables]:
    """Yield ever longer tables, until they cover stays of `max_length` steps."""
    length = max(_MIN_TABLE_LENGTH, min_length, int(4 * form.dwell_means.max()))
    while length < max_length:
        yield DurationTables.from_params(form.dwell_means, form.dwell_sizes, length)
        length *= _TABLE_GROWTH_FACTOR
    yield DurationTables.from_params(form.dwell_means, form.dwell_sizes, max_length)


class SemiMarkovPass:
    """The recursions in logarithms, at one value of the parameters.

    The constructor runs the forward pass.

    Parameters
    ----------
    form : SemiMarkovForm
    log_densities : ndarray of shape (N, K)
    data : EncodedData
    use_max : bool, default False
        Whether to maximize over paths, instead of summing.
    is_filter : bool, default False
        Whether `make_filter_result` is needed.
    log_start : ndarray of shape (K,) or (K, A), optional
        As for `MarkovEvaluator.filter_states`.

    Attributes
    ----------
    log_likelihoods : ndarray of shape (n_sequences,)
        With `use_max`, the log-probability of the best path.
    """

    def __init__(
        self,
        form: SemiMarkovForm,
        log_densities: Array,
        data: EncodedData,
        *,
        use_max: bool = False,
        is_filter: bool = False,
        log_start: Array | None = None,
    ) -> None:
        self._data, (row_count, k) = data, log_densities.shape
        sequence_count = len(data.sizes)
        self._blocks = [np.arange(block.start, block.stop) for block in split_sequences(data)]
        self._trellis = trellis = kernels.Trellis(
            log_densities,
            shifts=np.zeros(row_count),
            entries=np.empty((row_count, k)),
            exits=np.empty((row_count, k)),
            window_lengths=np.empty((row_count, k), dtype=np.int32),
            finals=np.zeros((sequence_count, k)),
            occupancies=np.empty((row_count if is_filter else 0, k)),
        )
        with np.errstate(divide="ignore"):
            initial = np.log(form.start) if log_start is None else log_start
        self._run_forward(form, np.ascontiguousarray(initial.reshape(k, -1)), use_max)
        self._log_totals = (np.maximum if use_max else np.logaddexp).reduce(trellis.finals, axis=1)
        self.log_likelihoods = np.add.reduceat(trellis.shifts, data.bounds[:-1]) + self._log_totals

    def _run_forward(self, form: SemiMarkovForm, initial: Array, use_max: bool) -> None:
        """Repeat the pass with longer duration tables until they cover every window."""
        tolerance, history = 0.0 if use_max else _LOG_TOLERANCE, initial.shape[1] - 1

        def run_block(sequences: Array) -> bool:
            self._last_windows = windows = self._allocate_windows(sequences, history)
            arguments = self._data.bounds, sequences, initial, use_max, tolerance, windows
            return kernels.run_forward(self._chain, self._trellis, *arguments)

        max_length = int(self._data.sizes.max()) + history
        for tables in iter_duration_tables(form, 2 * history, max_length):
            self._tables, self._chain = tables, _make_log_chain(form.transitions, tables)
            if all(parallel_map(run_block, self._blocks)):
                return

    def _allocate_windows(self, sequences: Array, history: int = 0) -> Array:
        length = int(self._data.sizes[sequences].max()) + history + BLOCK + 1
        return np.empty((self._trellis.finals.shape[1], length))

    def _check_sequences_possible(self) -> None:
        if self._trellis.shifts[row := int(self._trellis.shifts.argmin())] == -np.inf:
            raise make_impossible_error(self._data, row)

    def run_backward(self, weights: Array) -> tuple[Stats, Array]:
        """Return the statistics of the stays and the posteriors (K, N), with sequence `weights`."""
        self._check_sequences_possible()
        bounds, (k, length) = self._data.bounds, self._chain.envelope.shape
        posteriors = np.zeros((k, len(self._data)))

        def run_block(sequences: Array) -> tuple[Stats, float]:
            counts = np.zeros((k, k)), np.zeros((k, length)), np.zeros((k, length))
            windows = self._allocate_windows(sequences)
            arguments = bounds, sequences, self._log_totals, weights, windows, posteriors, counts
            kernels.run_backward(self._chain, self._trellis, *arguments)
            return dict(zip(("transitions", "complete", "censored"), counts, strict=True)), 0.0

        stats, _ = sum_stats(parallel_map(run_block, self._blocks))
        draw_stats = self._tables.compute_stats(stats.pop("complete"), stats.pop("censored"))
        stats |= zip(DURATION_STATS, draw_stats, strict=True)
        return stats, posteriors

    def trace_path(self, uniforms: Array) -> Array:
        """Draw a path (N,) with `uniforms` (N, 2) or, if they are negative, return the best."""
        self._check_sequences_possible()
        path = np.empty(len(self._data), dtype=np.intp)
        kernels.trace_path(self._chain, self._trellis, self._data.bounds, uniforms, path)
        return path

    def make_filter_result(self) -> FilterResult:
        """Return the filtered probabilities. Only a single sequence can be continued."""
        self._check_sequences_possible()
        occupancies = self._trellis.occupancies
        filtered = np.exp(occupancies - np.logaddexp.reduce(occupancies, axis=1, keepdims=True))
        windows = self._last_windows[:, :-BLOCK]
        if len(self.log_likelihoods) > 1:
            return FilterResult(filtered, self.log_likelihoods, windows[:, :0])
        first = min(np.isfinite(windows).argmax(axis=1)[np.isfinite(windows).any(axis=1)])
        return FilterResult(filtered, self.log_likelihoods, windows[:, first:] - self._log_totals)


def _make_log_chain(transitions: Array, tables: DurationTables) -> kernels.LogChain:
    length = tables.log_pmf.shape[1] - 1
    with np.errstate(divide="ignore"):
        outgoing = np.log(transitions)
    pmf, survival = tables.log_pmf[:, :length], tables.compute_log_survival()[:, :length]
    arrays = outgoing.T, outgoing, pmf, survival, pmf[:, ::-1], survival[:, ::-1]
    envelope = np.ascontiguousarray(tables.log_envelope[:, :length])
    return kernels.LogChain._make([*map(_pad_rows, arrays), envelope])


def _pad_rows(values: Array) -> Array:
    padded = np.full((len(values), values.shape[1] + BLOCK), -np.inf)
    padded[:, :-BLOCK] = values
    return padded
