"""Assignment of sequences to SIMD lanes, so that a step of the chain is a few vector operations.

Long sequences are split into *chunks*; a short sequence is one chunk. `LANES` chunks of similar
length form a *layer*, consecutive layers form a *batch*, and a batch is split in time into tiles.
Step s of lane b is column `s * LANES + b` of a batch.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from softcount.backends.chunking import split_sequences_evenly
from softcount.backends.cpu import cost_model
from softcount.backends.cpu.cost_model import MarkovCostModel
from softcount.backends.cpu.densities.joint import JointTile
from softcount.backends.cpu.tiling import TiledData
from softcount.core.types import Array
from softcount.runtime.buffers import round_up
from softcount.runtime.intrinsics import make_view
from softcount.runtime.jit import leaf_kernel
from softcount.runtime.simd import LANES
from softcount.runtime.threads import count_available_threads


class Lanes(NamedTuple):
    """The lane and the steps of each chunk.

    Attributes
    ----------
    chunk_starts, chunk_ends : ndarray of shape (n_events, 3)
        The (step, lane, chunk) of the first and of the last step of each chunk, sorted by batch
        and then by step.
    first_rows, lengths : ndarray of shape (n_layers, LANES)
        Those of the chunk in each lane. An empty lane has length 0.
    row_stride : int
        The difference between the rows of consecutive steps: -1 for reversed time.
    tile_step_count : int
        The steps in each tile of a batch but the last.
    """

    chunk_starts: Array
    chunk_ends: Array
    first_rows: Array
    lengths: Array
    row_stride: int
    tile_step_count: int


@leaf_kernel
def fill_row_indices(lanes: Lanes, first_event: int, stop_event: int, out: Array) -> None:
    """Write the row of the data in each column of a batch, or -1 for padding."""
    column = 0
    for layer in range(first_event // LANES, (stop_event + LANES - 1) // LANES):
        first_rows = make_view(lanes.first_rows, layer * LANES, (LANES,))
        lengths = make_view(lanes.lengths, layer * LANES, (LANES,))
        for step in range(lengths[0]):
            rows, offset = make_view(out, column, (LANES,)), step * lanes.row_stride
            for lane in range(len(rows)):
                row = first_rows[lane] + offset
                rows[lane] = row if step < lengths[lane] else -1
            column += LANES


class LaneSchedule:
    """Chunks in layers, and the layers in batches.

    Parameters
    ----------
    tiled_data : TiledData
    chunks : ndarray of shape (n_events,)
        The indices of the chunks to schedule; at least one.
    first_rows, lengths : ndarray of shape (n_chunks,)
    tile_step_count : int
    batch_step_count : int
        The layers that start within this many steps form one batch.
    row_stride : int

    Attributes
    ----------
    lanes : Lanes
    batches : ndarray of shape (n_batches, 3)
        The first event, the stop event and the step count of each batch.
    max_step_count : int
        The step count of the longest batch.
    max_block_count : float
        The number of threads for which there is enough work.
    """

    def __init__(
        self,
        tiled_data: TiledData[MarkovCostModel],
        chunks: Array,
        first_rows: Array,
        lengths: Array,
        tile_step_count: int,
        batch_step_count: int = 1,
        row_stride: int = 1,
    ) -> None:
        chunks = chunks[np.argsort(-lengths[chunks], kind="stable")]
        layer_lengths = lengths[chunks[::LANES]]
        layer_starts = np.cumsum(layer_lengths) - layer_lengths
        _, first_layers, layer_batches = np.unique(
            layer_starts // batch_step_count, return_index=True, return_inverse=True
        )
        layer_starts -= layer_starts[first_layers][layer_batches]
        layers, lane_indices = np.divmod(np.arange(len(chunks)), LANES)
        starts = np.column_stack([layer_starts[layers], lane_indices, chunks])
        # The chunks of a layer are longest first, so they end in reverse order.
        end_order = np.arange(round_up(len(chunks), LANES)) ^ (LANES - 1)
        ends = starts.take(end_order[end_order < len(chunks)], axis=0)
        ends[:, 0] += lengths[ends[:, 2]] - 1
        lane_rows, lane_lengths = np.zeros((2, len(layer_lengths), LANES), dtype=np.intp)
        lane_rows.ravel()[: len(chunks)] = first_rows[chunks]
        lane_lengths.ravel()[: len(chunks)] = lengths[chunks]
        self.lanes = Lanes(starts, ends, lane_rows, lane_lengths, row_stride, tile_step_count)
        bounds = np.append(first_layers * LANES, len(chunks))
        step_counts = np.add.reduceat(layer_lengths, first_layers)
        self.batches = np.column_stack([bounds[:-1], bounds[1:], step_counts])
        self.max_step_count = int(step_counts.max())
        self.max_block_count = tiled_data.cost_model.get_max_block_count(int(lane_lengths.sum()))
        self._tiled_data = tiled_data
        self._tiles: dict[int, list[JointTile]] = {}

    def should_recompute_tiles(self) -> bool:
        """Whether a fused backward pass should compute each tile again, instead of storing it."""
        thread_count = min(count_available_threads(), len(self.batches))
        return self._tiled_data.cost_model.should_recompute_tiles(
            thread_count * self.max_step_count
        )

    def get_tiles(self, batch: Array) -> list[JointTile]:
        """Return the tiles of a batch, for a pass that is not fused. They are cached."""
        if (key := int(batch[0])) not in self._tiles:
            rows, size = np.empty(batch[2] * LANES, np.intp), self.lanes.tile_step_count * LANES
            fill_row_indices(self.lanes, batch[0], batch[1], rows)
            self._tiles[key] = [
                self._tiled_data.make_tile(rows[start : start + size])
                for start in range(0, len(rows), size)
            ]
        return self._tiles[key]


@dataclass(frozen=True, eq=False)
class LaneLayout:
    """The chunks of all sequences. Those of split sequences are numbered first, in order.

    Attributes
    ----------
    tiled_data : TiledData
    is_fused : bool
        Whether the sizes of tiles and batches are those for a fused pass.
    chunk_sequences, first_rows, lengths : ndarray of shape (n_chunks,)
    boundary_indices : ndarray of shape (n_chunks, 2)
        The row of each chunk in the tables of entry probabilities and of exit likelihoods. It is 0
        at the start or end of a sequence, and otherwise the chunk index plus 1.
    split_chunk_count : int
    """

    tiled_data: TiledData[MarkovCostModel]
    is_fused: bool
    chunk_sequences: Array
    first_rows: Array
    lengths: Array
    boundary_indices: Array
    split_chunk_count: int

    @cached_property
    def max_active_lanes(self) -> float:
        """An upper bound of the mean number of lanes that hold a row."""
        return len(self.tiled_data.data) / int(self.lengths.max())

    @cached_property
    def schedule(self) -> LaneSchedule:
        """All chunks."""
        tiled_data, chunks = self.tiled_data, np.arange(len(self.lengths))
        batch_steps = tiled_data.cost_model.get_batch_step_count(
            len(tiled_data.data), self.is_fused
        )
        return self._make_schedule(chunks, self.first_rows, self.lengths, batch_steps)

    @cached_property
    def split_schedule(self) -> LaneSchedule:
        """The chunks of split sequences, with one layer in each batch."""
        return self._make_schedule(np.arange(self.split_chunk_count), self.first_rows, self.lengths)

    @cached_property
    def continued_chunks(self) -> Array:
        """The indices c for which chunk c + 1 continues the sequence of chunk c."""
        return np.flatnonzero(self.boundary_indices[: self.split_chunk_count, 1])

    @cached_property
    def forward_warm_up(self) -> LaneSchedule:
        """The last rows of each continued chunk."""
        return self._schedule_last_rows(self.continued_chunks)

    @cached_property
    def backward_warm_up(self) -> LaneSchedule:
        """The rows after each continued chunk, in reversed time."""
        chunks = self.continued_chunks + 1
        lengths = np.minimum(self.lengths[chunks], cost_model.WARM_UP_STEPS)
        first_rows = self.first_rows[chunks] + lengths - 1
        return self._make_schedule(np.arange(len(chunks)), first_rows, lengths, row_stride=-1)

    @cached_property
    def trial_warm_up(self) -> LaneSchedule:
        """One layer: the last rows of evenly spaced continued chunks, each twice in succession."""
        indices = np.arange(LANES) // 2 * len(self.continued_chunks) // (LANES // 2)
        return self._schedule_last_rows(self.continued_chunks[indices])

    def _schedule_last_rows(self, chunks: Array) -> LaneSchedule:
        lengths = np.minimum(self.lengths[chunks], cost_model.WARM_UP_STEPS)
        first_rows = self.first_rows[chunks + 1] - lengths
        return self._make_schedule(np.arange(len(chunks)), first_rows, lengths)

    def _make_schedule(
        self,
        chunks: Array,
        first_rows: Array,
        lengths: Array,
        batch_step_count: int = 1,
        row_stride: int = 1,
    ) -> LaneSchedule:
        tile_steps = self.tiled_data.cost_model.get_lane_tile_step_count(self.is_fused)
        return LaneSchedule(
            self.tiled_data, chunks, first_rows, lengths, tile_steps, batch_step_count, row_stride
        )


def build_lane_layout(tiled_data: TiledData[MarkovCostModel], is_fused: bool) -> LaneLayout:
    """Split the long sequences into chunks."""
    data = tiled_data.data
    chunk_length = tiled_data.cost_model.get_chunk_length(len(data))
    chunk_counts = np.where(data.sizes > 2 * chunk_length, -(-data.sizes // chunk_length), 1)
    sequence_order = np.argsort(chunk_counts == 1, kind="stable")
    chunk_sequences, first_rows, lengths = split_sequences_evenly(
        data, sequence_order, chunk_counts[sequence_order]
    )
    is_interior = np.zeros((len(lengths), 2), dtype=bool)
    is_interior[1:, 0] = is_interior[:-1, 1] = chunk_sequences[1:] == chunk_sequences[:-1]
    boundary_indices = is_interior * np.arange(1, len(lengths) + 1)[:, None]
    split_count = int(chunk_counts[chunk_counts > 1].sum())
    return LaneLayout(
        tiled_data, is_fused, chunk_sequences, first_rows, lengths, boundary_indices, split_count
    )
