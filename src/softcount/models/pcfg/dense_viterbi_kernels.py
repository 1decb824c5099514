"""Viterbi kernels for dense grammars: the chart of `dense_kernels` in the max-product semiring."""

import numpy as np

from softcount.core.types import Array
from softcount.models.pcfg.dense_kernels import ChartArrays, SpanIndex
from softcount.runtime.jit import kernel
from softcount.runtime.simd import BLOCK, load, maximum, splat, store


@kernel
def _update_maximum(
    out: Array, row: int, x: Array, x_row: int, matrix: Array, offset: int, size: int
) -> None:
    """out[row] = max(out[row], x[x_row, i] * matrix[offset + i] for i in range(size))"""
    for j in range(0, out.shape[1], BLOCK):
        best = load(out, (row, j), BLOCK)
        for i in range(size):
            best = maximum(best, x[x_row, i] * load(matrix, (offset + i, j), BLOCK))
        store(out, (row, j), best)


@kernel
def run_viterbi(
    spans: SpanIndex, words: Array, values: ChartArrays, preterminal_rules: Array
) -> None:
    """Fill `values.word_rules` and `values.chart`, which must be zero on entry."""
    rows, starts, width_offsets = spans
    chart, lexical, word_rules, nonterminal_rules = values
    t, (word_count, stride, padded_n) = lexical.shape[1], word_rules.shape
    n = (stride - t) // 2
    rules_by_word, stacked = word_rules.reshape(word_count, -1), word_rules.reshape(-1, padded_n)
    for word in range(word_count):
        _update_maximum(rules_by_word, word, lexical, word, preterminal_rules, 0, t)
    pairs, splits = np.empty((1, n * padded_n)), np.empty((len(rows), 2), np.int64)
    for width in range(2, len(rows)):
        for row in range(width_offsets[width], width_offsets[width + 1]):
            start = starts[row]
            first, last = words[start], words[start + width - 1]
            if width == 2:
                _update_maximum(chart, row, lexical, last, stacked, first * stride + 2 * n, t)
                continue
            suffix, prefix = rows[width - 1, start + 1], rows[width - 1, start]
            if suffix >= 0:
                _update_maximum(chart, row, chart, suffix, stacked, first * stride, n)
            if prefix >= 0:
                _update_maximum(chart, row, chart, prefix, stacked, last * stride + n, n)
            split_count = 0
            for split in range(2, width - 1):
                left, right = rows[split, start], rows[width - split, start + split]
                splits[split_count, 0], splits[split_count, 1] = left, right
                split_count += min(left, right) >= 0
            for i in range(n):
                for j in range(0, padded_n, BLOCK):
                    best = splat(0.0, BLOCK)
                    for split in range(split_count):
                        right_values = load(chart, (splits[split, 1], j), BLOCK)
                        best = maximum(best, chart[splits[split, 0], i] * right_values)
                    store(pairs, (0, i * padded_n + j), best)
            _update_maximum(chart, row, pairs, 0, nonterminal_rules, 0, n * padded_n)


@kernel
def _get_cell(
    spans: SpanIndex, words: Array, values: ChartArrays, start: int, width: int
) -> tuple[Array, int]:
    """Return the values of a span, and the index of the symbol that the first belongs to."""
    n = (values.word_rules.shape[1] - values.lexical.shape[1]) // 2
    if width == 1:
        return values.lexical[words[start]], n
    row = spans.rows[width, start]
    return values.chart[row, :n] if row >= 0 else values.nonterminal_rules[0, :0], 0


@kernel
def backtrack_derivation(
    spans: SpanIndex,
    words: Array,
    values: ChartArrays,
    binary_probabilities: Array,
    root: tuple[int, int, int],
) -> Array:
    """Recover the best leftmost derivation of `root`, a (symbol, start, width).

    Each argmax is recomputed, so the chart needs no backpointers. Nonterminals are numbered before
    preterminals, and `binary_probabilities` has shape (N, N + T, N + T). Each row of the result is
    (nonterminal, left child, right child) or (preterminal, token index, -1).
    """
    steps, stack = np.empty((2 * root[2] - 1, 3), np.int64), [root]
    for step in range(len(steps)):
        parent, start, width = stack.pop()
        best_weight, best_split, best_left, best_right = 0.0, 0, start, -1
        for split in range(1, width):
            left_values, first_left = _get_cell(spans, words, values, start, split)
            right_values, first_right = _get_cell(
                spans, words, values, start + split, width - split
            )
            for i in range(len(left_values)):
                for j in range(len(right_values)):
                    left, right = first_left + i, first_right + j
                    probability = binary_probabilities[parent, left, right]
                    weight = probability * left_values[i] * right_values[j]
                    if weight > best_weight:
                        best_weight, best_split, best_left, best_right = weight, split, left, right
        steps[step, 0], steps[step, 1], steps[step, 2] = parent, best_left, best_right
        if width > 1:
            stack.append((best_right, start + best_split, width - best_split))
            stack.append((best_left, start, best_split))
    return steps
