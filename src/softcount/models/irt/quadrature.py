"""The E-step: a mixture whose components are the quadrature nodes of ability."""

from collections.abc import Callable, Sequence

import numpy as np

from softcount.core.types import Array, Stats
from softcount.models.irt import kernels
from softcount.models.irt.curves import ItemCurves
from softcount.models.irt.grid import Grid
from softcount.models.irt.patterns import ResponsePatterns
from softcount.runtime.buffers import allocate_aligned, get_thread_buffer, round_up
from softcount.runtime.threads import map_and_sum, parallel_map, split_into_blocks

_MAX_ROWS_PER_TILE = 512
_MIN_ROWS_PER_TILE = 8
_CELLS_PER_TILE = 1 << 16
_MAX_COUNT_CELLS = 1 << 24  # In the tables of all blocks together.
_TILES_PER_BLOCK = 24


class QuadratureEStep:
    """The posterior of each person's abilities on the Q nodes of `grid`.

    Parameters
    ----------
    curves : ItemCurves
    grid : Grid
    data : ResponsePatterns
    """

    def __init__(self, curves: ItemCurves, grid: Grid, data: ResponsePatterns) -> None:
        log_weights = grid.log_weights
        self._data, self._count_shape = data, (*curves.design.scores.shape, len(log_weights))
        self._node_count = node_count = len(log_weights)
        self._log_prior = np.full(round_up(node_count, kernels.WIDTH), -np.inf)
        self._log_prior[:node_count] = log_weights
        link = curves.evaluate_abilities(grid.nodes)
        log_probabilities = link.log_probabilities.reshape(-1, node_count)
        self._pattern_table = self._make_zero_table()
        self._pattern_table[:, :node_count] = data.indicators @ log_probabilities
        size = min(max(_CELLS_PER_TILE // node_count, _MIN_ROWS_PER_TILE), _MAX_ROWS_PER_TILE)
        self._tiles = [slice(start, start + size) for start in range(0, len(data), size)]

    def compute_expected_counts(self) -> tuple[Array, Array, float]:
        """Return the expected counts of responses (J, C, Q) and people (Q,), and the likelihood."""
        if not self._tiles:
            return np.zeros(self._count_shape), np.zeros(self._node_count), 0.0
        block_count = min(
            len(self._tiles) / _TILES_PER_BLOCK, _MAX_COUNT_CELLS / self._pattern_table.size
        )
        blocks = split_into_blocks(self._tiles, block_count)
        stats, log_likelihood = map_and_sum(self._accumulate_block, blocks)
        counts = (self._data.indicators.T @ stats["counts"])[:, : self._node_count]
        node_counts = stats["node_counts"][: self._node_count]
        return counts.reshape(self._count_shape), node_counts, log_likelihood

    def compute_posterior_means(
        self, values: Array, transform: Callable[[Array], Array] = np.asarray
    ) -> tuple[Array, Array]:
        """Return each person's posterior means of `values` (Q, M), and their log-likelihoods.

        `transform` is applied to the means (B, M) of each tile, so that they need not be stored.
        """

        def process_tile(rows: slice) -> tuple[Array, Array]:
            posteriors, sums, log_likelihoods = self._compute_tile_posteriors(rows)
            means = posteriors[:, : self._node_count] @ values / sums[:, None]
            return transform(means), log_likelihoods

        means, log_likelihoods = zip(*parallel_map(process_tile, self._tiles), strict=True)
        return np.concatenate(means), np.concatenate(log_likelihoods)

    def _accumulate_block(self, block: Sequence[slice]) -> tuple[Stats, float]:
        data, counts, total = self._data, self._make_zero_table(), 0.0
        node_counts = np.zeros(len(self._log_prior))
        for rows in block:
            posteriors, sums, log_likelihoods = self._compute_tile_posteriors(rows)
            offsets, weights = data.offsets[rows.start :], data.weights[rows]
            scales = weights / sums
            kernels.accumulate_counts(data.codes, offsets, posteriors, scales, counts)
            node_counts += scales @ posteriors
            total += float(log_likelihoods @ weights)
        return {"counts": counts, "node_counts": node_counts}, total

    def _compute_tile_posteriors(self, rows: slice) -> tuple[Array, Array, Array]:
        """Return unnormalized posteriors in a thread buffer, their sums and the log-likelihoods."""
        data, log_prior = self._data, self._log_prior
        maxima = np.empty(len(data.weights[rows]))
        posteriors = get_thread_buffer("ability_posteriors", len(maxima), len(log_prior))
        kernels.compute_log_posteriors(
            data.codes,
            data.offsets[rows.start :],
            self._pattern_table,
            log_prior,
            posteriors,
            maxima,
        )
        sums = np.exp(posteriors, out=posteriors) @ np.ones(len(log_prior))
        return posteriors, sums, maxima + np.log(sums)

    def _make_zero_table(self) -> Array:
        table = allocate_aligned(self._data.indicators.shape[0], len(self._log_prior))
        table.fill(0.0)
        return table
