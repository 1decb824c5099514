"""The layouts and the cost of the stacked E-step of each latent form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np

from softcount.backends.base import ComponentSpec
from softcount.backends.cpu.stacked import iteration_kernels, kernels
from softcount.backends.cpu.stacked.kernels import TILE_SIZE, WIDTH, MixtureRows
from softcount.core.types import Array, Stats
from softcount.data.encoded import EncodedData
from softcount.families.densities import LOG_ZERO
from softcount.latent.base import IndependentForm, MarkovForm
from softcount.latent.independent import IndependentProcess
from softcount.latent.markov import MarkovProcess
from softcount.runtime.buffers import allocate_aligned, get_thread_buffer, round_up
from softcount.runtime.threads import count_available_threads, parallel_map

FormT = TypeVar("FormT")

# In nanoseconds. A smaller task does not pay for waking a thread.
_MIN_TASK_COST = 250_000
_MIN_TRANSITION_COUNT = 1e-100


class StackedPass(ABC, Generic[FormT]):
    """The features of one or more data sets, in the layout of a kernel.

    Parameters
    ----------
    datasets : sequence of EncodedData
    compute_features : callable
        Returns the features (F, N) of a data set.
    feature_count : int
    """

    max_cost: ClassVar[float]
    """The cost per run above which the tiled E-step is as fast, its fixed cost included."""

    lane_count: ClassVar[int] = 1
    """The number of runs that take no longer than one."""

    plain_process_type: ClassVar[type]
    """The latent process whose estimates are its normalized counts."""

    @abstractmethod
    def __init__(
        self,
        datasets: Sequence[EncodedData],
        compute_features: Callable[[EncodedData], Array],
        feature_count: int,
    ) -> None: ...

    @staticmethod
    @abstractmethod
    def estimate_cost(row_count: int, size: int, feature_count: int, run_count: int) -> float:
        """Estimate the nanoseconds per run, for `run_count` runs with `size` states each."""

    @staticmethod
    @abstractmethod
    def count_latent_terms(size: int) -> int:
        """Return the number of columns of a table that follow the coefficients."""

    @abstractmethod
    def find_non_negative_features(self) -> Array:
        """Return a mask (F,) of the features that are not negative in any row."""

    @abstractmethod
    def make_tables(self, form: FormT, run_count: int, size: int) -> Array:
        """Return tables with the terms of the stacked `form`, and uninitialized coefficients."""

    @abstractmethod
    def run_e_steps(self, tables: Array, sources: Array) -> tuple[Array, Array]:
        """Return the sums and the log-likelihoods of `tables`, on the data sets `sources` (R,).

        The log-likelihood is NaN, or of the order of `LOG_ZERO`, if a run's results are invalid.
        """

    @abstractmethod
    def get_latent_stats(self, model: ComponentSpec[Any], sums: Array) -> Stats:
        """Return the statistics of the latent form."""

    @abstractmethod
    def estimate_latent_terms(self, model: ComponentSpec[Any], sums: Array, tables: Array) -> None:
        """Write the M-step of a `plain_process_type` with no fixed entries but zeros."""


class MixturePass(StackedPass[IndependentForm]):
    """Independent rows, in tiles. The runs are evaluated in turn, while the features are cached."""

    max_cost = 4_000_000
    plain_process_type = IndependentProcess

    def __init__(
        self,
        datasets: Sequence[EncodedData],
        compute_features: Callable[[EncodedData], Array],
        feature_count: int,
    ) -> None:
        row_counts = np.array(list(map(len, datasets)))
        shape = len(datasets), -(-int(row_counts.max()) // TILE_SIZE)
        self._features = allocate_aligned(*shape, feature_count, TILE_SIZE)
        weights = np.zeros((len(datasets), shape[1] * TILE_SIZE))
        for index, data in enumerate(datasets):
            weights[index, : len(data)] = data.row_weights
            features, tiles = compute_features(data), self._features[index].swapaxes(0, 1)
            count, remainder = divmod(len(data), TILE_SIZE)
            tiles[:, :count] = features[:, : count * TILE_SIZE].reshape(tiles[:, :count].shape)
            tiles[:, count:] = features[:, -1, None, None]  # Padding repeats the last row.
            tiles[:, count : count + 1, :remainder] = features[:, None, count * TILE_SIZE :]
        totals = np.array([data.total_weight for data in datasets])
        self.rows = MixtureRows(self._features, weights.reshape(*shape, -1), row_counts, totals)

    @cached_property
    def float32_rows(self) -> tuple[MixtureRows, Array]:
        """The rows with scaled float32 features, and the scales (F + 1,), which are powers of 2."""
        features = self._features
        scales = np.ldexp(1.0, np.frexp(np.abs(self._feature_ranges).max(axis=0))[1])
        rounded = allocate_aligned(*features.shape[:-1], TILE_SIZE // 2).view(np.float32)
        np.multiply(features, 1 / scales[:, None], out=rounded)
        return self.rows._replace(features=rounded), np.append(scales, 1.0)

    @cached_property
    def _feature_ranges(self) -> tuple[Array, Array]:
        tiles = self._features.reshape(-1, *self._features.shape[2:])
        return tiles.min(axis=0).min(axis=1), tiles.max(axis=0).max(axis=1)

    def get_workspace(self, size: int) -> Array:
        """Return this thread's workspace for E-steps with `size` components."""
        length = TILE_SIZE + (self._features.shape[2] + 1) * WIDTH
        return get_thread_buffer("stacked_values", (size + 1) * length)

    @staticmethod
    def estimate_cost(row_count: int, size: int, feature_count: int, run_count: int) -> float:
        return row_count * (3 + 2 * size + round_up(size, 2) * feature_count / 8)

    @staticmethod
    def count_latent_terms(size: int) -> int:
        return 1

    def find_non_negative_features(self) -> Array:
        return self._feature_ranges[0] >= 0

    def make_tables(self, form: IndependentForm, run_count: int, size: int) -> Array:
        tables = np.empty((run_count, size, self._features.shape[2] + 1))
        np.maximum(form.log_weights, LOG_ZERO, out=tables[..., -1])
        return tables

    def run_e_steps(self, tables: Array, sources: Array) -> tuple[Array, Array]:
        run_count, size, width = tables.shape
        sums, log_likelihoods = np.empty(tables.shape), np.empty(run_count)

        def run_task(first: int) -> None:
            runs = slice(first, first + step)
            arguments = sources[runs], tables[runs], sums[runs], log_likelihoods[runs]
            kernels.run_mixture_e_steps(self.rows, *arguments, self.get_workspace(size))

        cost = self.estimate_cost(self._features.shape[1] * TILE_SIZE, size, width, run_count)
        task_count = min(count_available_threads(), int(run_count * cost / _MIN_TASK_COST))
        step = -(-run_count // max(1, task_count))
        parallel_map(run_task, range(0, run_count, step))
        return sums, log_likelihoods

    def get_latent_stats(self, model: ComponentSpec[Any], sums: Array) -> Stats:
        return {"weights": sums[..., -1]}

    def estimate_latent_terms(self, model: ComponentSpec[Any], sums: Array, tables: Array) -> None:
        iteration_kernels.estimate_log_weights(sums, tables)


class MarkovPass(StackedPass[MarkovForm]):
    """Sequences, with one run in each SIMD lane. All data sets have equal lengths and weights."""

    max_cost = 700_000
    lane_count = WIDTH
    plain_process_type = MarkovProcess

    def __init__(
        self,
        datasets: Sequence[EncodedData],
        compute_features: Callable[[EncodedData], Array],
        feature_count: int,
    ) -> None:
        first = datasets[0]
        self._features = np.empty((len(datasets), len(first), feature_count))
        for index, data in enumerate(datasets):
            self._features[index] = compute_features(data).T
        self._bounds, self._weights = first.bounds, first.sequence_weights.astype(np.float64)
        self._max_length = int(first.sizes.max())

    @staticmethod
    def estimate_cost(row_count: int, size: int, feature_count: int, run_count: int) -> float:
        lane_cost = row_count * (4 + size * (3 + feature_count / 4 + size / 3))
        return lane_cost * round_up(run_count, WIDTH) / run_count

    @staticmethod
    def count_latent_terms(size: int) -> int:
        return size + 2

    def find_non_negative_features(self) -> Array:
        return self._features.min(axis=(0, 1)) >= 0

    def make_tables(self, form: MarkovForm, run_count: int, size: int) -> Array:
        tables = np.empty((run_count, size, self._features.shape[2] + size + 2))
        tables[..., -2 - size : -2], tables[..., -1] = form.transitions, form.start
        tables[..., -2] = 1.0 if form.stop is None else form.stop
        return tables

    def run_e_steps(self, tables: Array, sources: Array) -> tuple[Array, Array]:
        (run_count, size, _), feature_count = tables.shape, self._features.shape[2]
        lanes = np.minimum(np.arange(round_up(run_count, WIDTH)), run_count - 1).reshape(-1, WIDTH)
        lane_sources = sources[lanes]
        sums, log_likelihoods = np.empty((*lanes.shape, *tables.shape[1:])), np.empty(lanes.shape)

        def run_group(group: int) -> None:
            table, lane_sums = get_thread_buffer("stacked_sums", 2, *tables.shape[1:], WIDTH)
            table[:], lane_sums[:] = tables[lanes[group]].transpose(1, 2, 0), 0.0
            kernels.run_markov_e_steps(
                self._features,
                self._bounds,
                self._weights,
                lane_sources[group],
                table,
                lane_sums,
                log_likelihoods[group],
                get_thread_buffer("stacked_steps", self._max_length + 1, 2 * size + 1, WIDTH),
                get_thread_buffer("stacked_values", feature_count, WIDTH),
            )
            sums[group] = lane_sums.transpose(2, 0, 1)

        def run_task(first: int) -> None:
            for group in range(first, min(first + step, len(lanes))):
                run_group(group)

        step = 1 + int(
            _MIN_TASK_COST / self.estimate_cost(self._bounds[-1], size, feature_count, 1)
        )
        parallel_map(run_task, range(0, len(lanes), step))
        return sums.reshape(-1, *tables.shape[1:])[:run_count], log_likelihoods.ravel()[:run_count]

    def get_latent_stats(self, model: ComponentSpec[Any], sums: Array) -> Stats:
        counts = sums[..., self._features.shape[2] : -1 if _has_stop(model) else -2]
        counts = np.where(counts > _MIN_TRANSITION_COUNT * self._weights.min(), counts, 0.0)
        return {"start": sums[..., -1], "transitions": counts}

    def estimate_latent_terms(self, model: ComponentSpec[Any], sums: Array, tables: Array) -> None:
        can_start = ~model.space.fixed_masks.get("start", np.zeros(sums.shape[1], dtype=bool))
        iteration_kernels.estimate_chain_terms(sums, can_start, _has_stop(model), tables)


PASS_TYPES: dict[type, type[StackedPass[Any]]] = {
    IndependentForm: MixturePass,
    MarkovForm: MarkovPass,
}
"""The pass of each latent form that has one."""


def _has_stop(model: ComponentSpec[Any]) -> bool:
    return cast(MarkovProcess, model.latent).has_stop
