"""The contexts of a categorical column whose symbol depends on the previous `order` symbols.

With V symbols there are C = V ** order contexts, numbered in base V with the oldest symbol first.
Context C stands for an incomplete one: the start of a sequence, or a missing symbol. The code of a
row is ``context * V + symbol``, and that of a missing cell is ``(C + 1) * V``.
"""

import numpy as np

from softcount.core.types import Array, Rng
from softcount.runtime.jit import kernel

_MAX_POWER_ITERATIONS = 2000


def add_uniform_context(probabilities: Array) -> Array:
    """Return the probability of each code (K, (C + 1) * V), given those of shape (K, C, V)."""
    component_count, _, level_count = probabilities.shape
    uniform = np.full((component_count, level_count), 1 / level_count)
    return np.concatenate([probabilities.reshape(component_count, -1), uniform], axis=1)


def compute_stationary_frequencies(probabilities: Array) -> Array:
    """Return the long-run symbol frequencies (K, V) of the chains `probabilities` (K, C, V)."""
    component_count, context_count, level_count = probabilities.shape
    contexts = np.full((component_count, context_count), 1 / context_count)
    for _ in range(_MAX_POWER_ITERATIONS):
        joint = contexts[:, :, None] * probabilities
        change = joint.reshape(component_count, level_count, -1).sum(axis=1) - contexts
        if np.abs(change).max() < 1e-13:
            break
        contexts += change / 2  # The lazy chain is aperiodic.
    return joint.sum(axis=1)


def sample_symbols(probabilities: Array, components: Array, order: int, rng: Rng) -> Array:
    """Draw the symbol indices (N,) of one sequence whose steps are in `components` (N,)."""
    symbols = rng.integers(probabilities.shape[2], size=len(components))
    cdfs = probabilities.cumsum(axis=2)
    _sample_symbols(cdfs, components.astype(np.intp), order, rng.random(len(symbols)), symbols)
    return symbols


@kernel
def _sample_symbols(
    cdfs: Array, components: Array, order: int, uniforms: Array, symbols: Array
) -> None:
    """Overwrite all but the first `order` of `symbols`."""
    _, context_count, level_count = cdfs.shape
    context = 0
    for t in range(len(symbols)):
        if t >= order:
            k, symbol = components[t], 0
            while cdfs[k, context, symbol] < uniforms[t] * cdfs[k, context, level_count - 1]:
                symbol += 1
            symbols[t] = symbol
        context = (context * level_count + symbols[t]) % context_count


@kernel
def encode_contexts(codes: Array, bounds: Array, level_count: int, order: int, out: Array) -> None:
    """Write `codes` (N, 1) to `out`, with their contexts within the sequences at `bounds`."""
    context_count = level_count**order
    missing_code = (context_count + 1) * level_count
    for sequence in range(len(bounds) - 1):
        context = known_count = 0
        for t in range(bounds[sequence], bounds[sequence + 1]):
            if codes[t, 0] == missing_code:
                out[t, 0], known_count = missing_code, 0
                continue
            symbol = codes[t, 0] % level_count
            out[t, 0] = (context if known_count >= order else context_count) * level_count + symbol
            context = (context * level_count + symbol) % context_count
            known_count += 1
