"""Every tile size, block size and time estimate of the CPU back end.

Times are in nanoseconds on one core. They are fixed numbers rather than measurements, because they
determine the summation order and the default number of starts, which must be reproducible.
"""

from collections.abc import Sequence
from typing import assert_never

from softcount.backends.gaussian import should_use_monomials
from softcount.data.encoded import EncodedData
from softcount.families.densities import (
    CustomDensity,
    Density,
    GaussianDensity,
    LinearDensity,
    LookupDensity,
    MultinomialDensity,
    StudentDensity,
)
from softcount.runtime.simd import LANES

# In a pass that returns to Python for each tile, the working arrays stay in the L3 cache. With
# tiles small enough for L2, threads lose more by waiting for the GIL than they gain.
TILE_ELEMENT_COUNT = 400_000
MIN_TILE_STEPS = 8
MAX_TILE_STEPS = 1000

# In a fused pass they stay in the L2 cache. With more coefficients, BLAS is faster.
FUSED_TILE_ELEMENT_COUNT = 32_000
MIN_FUSED_TILE_STEPS = 5
MAX_FUSED_TILE_STEPS = 31
MAX_FUSED_COEFFICIENT_COUNT = 40_000
# From this many rows, categorical columns are merged into groups with this many joint codes.
MIN_MERGED_CODE_ROWS = 10_000
MAX_JOINT_CODES = 256

# A smaller block does not pay for waking a thread and adding up its copy of the statistics.
MIN_BLOCK_COST = 400_000
BLOCK_COST_PER_PARAMETER = 16
ITERATION_OVERHEAD = 200_000

# With covariates on the latent process, NumPy's temporary arrays for this many rows stay in cache.
CONDITIONAL_SHARD_ROWS = 8192
# Likewise for the runs times states times rows of a batch of runs of a model with formulas.
MAX_STACKED_DENSITY_COUNT = 65_536
# Up to this many states times rows, the fixed cost of such a batch exceeds that of its runs.
MAX_CHEAP_DENSITY_COUNT = 1000

MIN_MINIBATCH_ROWS = 1000
MIN_MINIBATCH_ROWS_PER_STATE = 30

# A multinomial tile with a larger fraction of nonzero cells is faster as a dense array.
MAX_SPARSE_FILL = 0.15

# The fixed cost of a vectorized forward-backward pass, with and without a reusable layout.
VECTORIZED_PASS_OVERHEAD = 130_000
LAYOUT_OVERHEAD = 1_000_000
# With fewer lanes in use on average, the sequential pass is faster.
MIN_ACTIVE_LANES = 3
# A batch stores two numbers for each state and step of a lane; this many stay in the L3 cache.
MAX_BATCH_STATE_STEPS = 8192
# Beyond this many for all threads, they leave it. If a state needs at most this many
# multiplications for a step, computing its numbers again is then faster than reading them.
MAX_CACHED_STATE_STEPS = 40_000
MAX_RECOMPUTED_MULTIPLICATIONS = 24
# From this many states, boundary messages are first estimated from this many neighbouring steps.
MIN_WARM_UP_STATES = 8
WARM_UP_STEPS = 320
MIN_VITERBI_TILES_PER_BLOCK = 6


def estimate_minibatch_count(data: EncodedData, n_states: int) -> int:
    """Return the largest number of minibatches that each give a useful M-step."""
    unit_count = len(data) if data.lengths is None else len(data.lengths)
    min_row_count = max(MIN_MINIBATCH_ROWS, MIN_MINIBATCH_ROWS_PER_STATE * n_states)
    return max(1, min(unit_count, len(data) // min_row_count))


def _estimate_row_work(density: Density, encoded_width: int) -> tuple[int, int]:
    """Return the size of a row's working set, and its multiplications for each component."""
    match density:
        case GaussianDensity():
            return _estimate_gaussian_row_work(density, extra_feature_count=0)
        case StudentDensity():
            return _estimate_gaussian_row_work(density.gaussian, 3 * len(density.gaussian.means))
        case LinearDensity() | MultinomialDensity():
            feature_count = density.effective_feature_count or encoded_width
        case LookupDensity():
            feature_count = encoded_width // 2  # A code is half the size of a float64.
        case CustomDensity():
            feature_count = encoded_width
        case _:
            assert_never(density)
    return feature_count, feature_count


def _estimate_gaussian_row_work(
    density: GaussianDensity, extra_feature_count: int
) -> tuple[int, int]:
    n_components, n_columns = density.means.shape
    feature_count = 2 * n_columns + 1 + extra_feature_count
    if density.is_diagonal:
        return feature_count, feature_count
    if density.expects_missing:
        return feature_count, 10 * n_columns**2
    if not should_use_monomials(n_components, n_columns):
        return feature_count, n_columns**2
    feature_count = (n_columns + 1) * (n_columns + 2) // 2 + extra_feature_count
    return feature_count, feature_count


class CostModel:
    """The sizes and times of a pass over independent rows.

    Parameters
    ----------
    densities : sequence of Density
        The form of each column group. Only types and shapes are read.
    encoded_widths : sequence of int
        The width of the encoded rows of each column group.
    n_states : int
    parameter_count : int
        The total size of the parameter arrays, which approximates that of the statistics.
    """

    def __init__(
        self,
        densities: Sequence[Density],
        encoded_widths: Sequence[int],
        n_states: int,
        parameter_count: int,
    ) -> None:
        row_work = list(map(_estimate_row_work, densities, encoded_widths))
        self._feature_count = sum(feature_count for feature_count, _ in row_work)
        self._multiplication_count = sum(count for _, count in row_work)
        self._parameter_count = parameter_count
        self.n_states = n_states

    def get_tile_step_count(self, state_array_count: int = 1) -> int:
        """Return B / LANES for a pass that uses `state_array_count` arrays of shape (K, B).

        The result is odd, so that the rows of those arrays do not map to the same cache sets.
        """
        row_size = self._feature_count + state_array_count * self.n_states + 2
        return min(max(TILE_ELEMENT_COUNT // row_size // LANES, MIN_TILE_STEPS), MAX_TILE_STEPS) | 1

    def get_fused_tile_step_count(self, state_array_count: int = 1) -> int:
        """As `get_tile_step_count`, for a fused pass."""
        row_size = self._feature_count + state_array_count * self.n_states
        step_count = max(FUSED_TILE_ELEMENT_COUNT // row_size // LANES, MIN_FUSED_TILE_STEPS)
        return min(step_count, MAX_FUSED_TILE_STEPS, MAX_TILE_STEPS) | 1

    def get_max_block_count(self, row_count: int) -> float:
        """Return the number of blocks beyond which their overhead outweighs their work."""
        min_block_cost = MIN_BLOCK_COST + BLOCK_COST_PER_PARAMETER * self._parameter_count
        return row_count * self.estimate_row_cost() / min_block_cost

    def estimate_row_cost(self) -> float:
        """Estimate the time that an E-step spends on one row."""
        return self.n_states * (1 + self._multiplication_count / 16) + self._feature_count / 4

    def estimate_pass_cost(self, data: EncodedData) -> float:
        """Estimate the time of one iteration on `data`."""
        return ITERATION_OVERHEAD + self._count_processed_rows(data) * self.estimate_row_cost()

    def _count_processed_rows(self, data: EncodedData) -> int:
        return len(data)


class MarkovCostModel(CostModel):
    """The sizes and times of a forward-backward pass."""

    def estimate_row_cost(self) -> float:
        return 2 * super().estimate_row_cost() + self.n_states**2 / 12

    def _count_processed_rows(self, data: EncodedData) -> int:
        """Include padding: short data leave lanes empty, which cost as much as full ones."""
        padded_row_count = LANES * min(int(data.sizes.max()), 16 * self.n_states)
        return max(len(data), min(padded_row_count, 8 * len(data)))

    def should_vectorize(self, row_count: int, overhead: float) -> bool:
        """Whether a sequential pass, forward and backward, would cost at least `overhead`."""
        k = self.n_states
        return row_count * (50 + 12 * k + 0.8 * k * k) >= overhead

    def should_recompute_tiles(self, step_count: int) -> bool:
        """Whether a second forward pass over a batch costs less than storing the first.

        `step_count` is the total of the batches of all threads. The results are the same bits.
        """
        is_cheap = self._multiplication_count + self.n_states <= MAX_RECOMPUTED_MULTIPLICATIONS
        return is_cheap and step_count * self.n_states > MAX_CACHED_STATE_STEPS

    def get_chunk_length(self, row_count: int) -> int:
        """Return the target length of the chunks into which long sequences are split."""
        # A step of a transfer matrix costs K forward steps until the matrix has rank one, so chunks
        # must be much longer than that takes.
        min_length = max(16 * self.n_states, 64)
        max_length = MAX_BATCH_STATE_STEPS // self.n_states
        length = max(min_length, min(row_count // (2 * LANES) + 1, max_length))
        # An even number of full layers leaves no lane empty, and divides between two threads.
        chunk_count = round(row_count / length / (2 * LANES)) * 2 * LANES
        return -(-row_count // chunk_count) if chunk_count > 2 * LANES else length

    def get_lane_tile_step_count(self, is_fused: bool) -> int:
        """Return B / LANES for the vectorized pass."""
        get_step_count = self.get_fused_tile_step_count if is_fused else self.get_tile_step_count
        return get_step_count(state_array_count=3)

    def get_batch_step_count(self, row_count: int, is_fused: bool) -> int:
        """Return the approximate number of steps in a batch of layers of short sequences."""
        return min(self.get_lane_tile_step_count(is_fused), max(row_count // (8 * LANES), 128))
