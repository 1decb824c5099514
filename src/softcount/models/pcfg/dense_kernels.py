"""Inside and outside kernels for dense grammars in Chomsky normal form.

There are N nonterminals, padded to P (a multiple of the vector width), and T preterminals. Spans
of equal width from many sentences are processed together. For each span, the outer products of
its left and right children are summed over the split points, and one matrix product for each tile
of spans applies the rules with two nonterminal children.

Rules with a preterminal child are far more numerous, so they are contracted with the lexical
probabilities of each distinct word beforehand. The result is `word_rules`, of shape
(words, 2N + T, P): N rows for the word before a nonterminal, N for the word after a nonterminal,
and T for the word before another word.

The outside pass is reverse-mode differentiation of the inside pass.
"""

from typing import NamedTuple

import numpy as np

from softcount.core.types import Array
from softcount.models.pcfg.data import MAX_END, MIN_START
from softcount.runtime.jit import kernel
from softcount.runtime.simd import BLOCK, load, splat, store, sum_of

TILE_SIZE = 64
"""The number of spans in one matrix product."""

UNROLL_FACTOR = 4
"""The number of left children that `_sum_child_pairs` keeps in registers."""


class SpanIndex(NamedTuple):
    """The spans of at least two words that cross no bracket. Each is a row of the chart."""

    rows: Array  # (widths, tokens): the row of the span that starts at a token, or -1.
    starts: Array  # (rows,)
    width_offsets: Array  # (widths + 1,): the first row of each width.


class ChartArrays(NamedTuple):
    """The inputs and outputs of the inside pass, or the gradients with respect to them."""

    chart: Array  # (rows, P)
    lexical: Array  # (words, T)
    word_rules: Array  # (words, 2N + T, P)
    nonterminal_rules: Array  # (child pairs, P)


@kernel
def index_spans(tokens: Array, offsets: Array, max_length: int) -> tuple[Array, Array, Array]:
    """Return the fields of the `SpanIndex` of a batch of sentences."""
    rows = np.full((max_length + 1, len(tokens)), -1)
    starts, width_offsets = np.empty(rows.size, np.int64), np.zeros(max_length + 2, np.int64)
    row_count = 0
    for width in range(2, max_length + 1):
        for sentence in range(len(offsets) - 1):
            for token in range(offsets[sentence], offsets[sentence + 1] - width + 1):
                start = token - offsets[sentence]
                if (
                    start + width <= tokens[token, MAX_END]
                    and start >= tokens[token + width - 1, MIN_START]
                ):
                    rows[width, token], starts[row_count] = row_count, token
                    row_count += 1
        width_offsets[width + 1] = row_count
    return rows, starts[:row_count], width_offsets


@kernel
def _find_splits(rows: Array, start: int, width: int, splits: Array) -> int:
    """Fill `splits` with the pairs of rows that make up a span, and return the count."""
    count = 0
    for split in range(2, width - 1):
        left, right = rows[split, start], rows[width - split, start + split]
        splits[count, 0], splits[count, 1] = left, right
        count += min(left, right) >= 0
    return count


@kernel
def _sum_child_pairs(
    chart: Array, splits: Array, split_count: int, pairs: Array, index: int
) -> None:
    """pairs[index] = the sum of outer(chart[left], chart[right]) over the splits"""
    for i in range(0, pairs.shape[1], UNROLL_FACTOR):
        for j in range(0, pairs.shape[2], BLOCK):
            sum0 = sum1 = sum2 = sum3 = splat(0.0, BLOCK)
            for split in range(split_count):
                left, right_values = splits[split, 0], load(chart, (splits[split, 1], j), BLOCK)
                sum0 += chart[left, i] * right_values
                sum1 += chart[left, i + 1] * right_values
                sum2 += chart[left, i + 2] * right_values
                sum3 += chart[left, i + 3] * right_values
            store(pairs, (index, i, j), sum0)
            store(pairs, (index, i + 1, j), sum1)
            store(pairs, (index, i + 2, j), sum2)
            store(pairs, (index, i + 3, j), sum3)


@kernel
def _add_vector_matrix(
    out: Array, row: int, x: Array, x_row: int, matrices: Array, index: int, offset: int, size: int
) -> None:
    """out[row] += x[x_row, :size] @ matrices[index, offset : offset + size]"""
    for j in range(0, out.shape[1], BLOCK):
        total = load(out, (row, j), BLOCK)
        for i in range(size):
            total += x[x_row, i] * load(matrices, (index, offset + i, j), BLOCK)
        store(out, (row, j), total)


@kernel
def _add_matrix_vector(
    out: Array, row: int, x: Array, x_row: int, matrices: Array, index: int, offset: int, size: int
) -> None:
    """out[row, :size] += matrices[index, offset : offset + size] @ x[x_row]"""
    for i in range(size):
        total = splat(0.0, BLOCK)
        for j in range(0, x.shape[1], BLOCK):
            total += load(x, (x_row, j), BLOCK) * load(matrices, (index, offset + i, j), BLOCK)
        out[row, i] += sum_of(total)


@kernel
def _add_outer_product(
    x: Array, x_row: int, y: Array, y_row: int, out: Array, index: int, offset: int, size: int
) -> None:
    """out[index, offset : offset + size] += outer(x[x_row, :size], y[y_row])"""
    for j in range(0, y.shape[1], BLOCK):
        y_values = load(y, (y_row, j), BLOCK)
        for i in range(size):
            total = load(out, (index, offset + i, j), BLOCK) + x[x_row, i] * y_values
            store(out, (index, offset + i, j), total)


@kernel
def _split_off_word(
    rows: Array, words: Array, start: int, width: int, side: int
) -> tuple[int, int]:
    """Return a span's first word (side 0) or last word (side 1), and the row of the remainder."""
    return words[start + side * (width - 1)], rows[width - 1, start + 1 - side]


@kernel
def run_inside(spans: SpanIndex, words: Array, values: ChartArrays, pairs: Array) -> None:
    """Fill `values.chart`, which must be zero on entry.

    `pairs` is a workspace of shape (TILE_SIZE, N rounded up to UNROLL_FACTOR, P).
    """
    rows, starts, width_offsets = spans
    chart, lexical, word_rules, nonterminal_rules = values
    t = lexical.shape[1]
    n = (word_rules.shape[1] - t) // 2
    flat_pairs, splits = pairs.reshape(TILE_SIZE, -1), np.empty((len(rows), 2), np.int64)
    for row in range(width_offsets[min(3, len(rows))]):
        first, second = words[starts[row]], words[starts[row] + 1]
        _add_vector_matrix(chart, row, lexical, second, word_rules, first, 2 * n, t)
    for width in range(3, len(rows)):
        for low in range(width_offsets[width], width_offsets[width + 1], TILE_SIZE):
            high = min(low + TILE_SIZE, width_offsets[width + 1])
            if width > 3:
                for row in range(low, high):
                    split_count = _find_splits(rows, starts[row], width, splits)
                    _sum_child_pairs(chart, splits, split_count, pairs, row - low)
                np.dot(flat_pairs[: high - low], nonterminal_rules, chart[low:high])
            for row in range(low, high):
                for side in range(2):
                    word, child = _split_off_word(rows, words, starts[row], width, side)
                    if child >= 0:
                        _add_vector_matrix(chart, row, chart, child, word_rules, word, side * n, n)


@kernel
def run_outside(
    spans: SpanIndex, words: Array, values: ChartArrays, gradients: ChartArrays, pairs: Array
) -> None:
    """Backpropagate from the root rows of `gradients.chart`, adding to every array of it."""
    rows, starts, width_offsets = spans
    chart, lexical, word_rules, nonterminal_rules = values
    d_chart, d_lexical, d_word_rules, d_nonterminal_rules = gradients
    t = lexical.shape[1]
    n = (word_rules.shape[1] - t) // 2
    flat_pairs, splits = pairs.reshape(TILE_SIZE, -1), np.empty((len(rows), 2), np.int64)
    tile_gradient, transposed_rules = np.empty_like(nonterminal_rules), nonterminal_rules.T.copy()
    for width in range(len(rows) - 1, 2, -1):
        for low in range(width_offsets[width], width_offsets[width + 1], TILE_SIZE):
            high = min(low + TILE_SIZE, width_offsets[width + 1])
            if width > 3:
                for row in range(low, high):  # Recomputing is faster than loading stored sums.
                    split_count = _find_splits(rows, starts[row], width, splits)
                    _sum_child_pairs(chart, splits, split_count, pairs, row - low)
                np.dot(flat_pairs[: high - low].T, d_chart[low:high], tile_gradient)
                for i in range(len(tile_gradient)):
                    for j in range(0, tile_gradient.shape[1], BLOCK):
                        total = load(d_nonterminal_rules, (i, j), BLOCK)
                        total += load(tile_gradient, (i, j), BLOCK)
                        store(d_nonterminal_rules, (i, j), total)
                np.dot(d_chart[low:high], transposed_rules, flat_pairs[: high - low])
            for row in range(low, high):
                for split in range(_find_splits(rows, starts[row], width, splits)):
                    left, right = splits[split, 0], splits[split, 1]
                    _add_matrix_vector(d_chart, left, chart, right, pairs, row - low, 0, n)
                    _add_vector_matrix(d_chart, right, chart, left, pairs, row - low, 0, n)
                for side in range(2):
                    word, child = _split_off_word(rows, words, starts[row], width, side)
                    if child < 0:
                        continue
                    _add_matrix_vector(d_chart, child, d_chart, row, word_rules, word, side * n, n)
                    _add_outer_product(chart, child, d_chart, row, d_word_rules, word, side * n, n)
    for row in range(width_offsets[min(3, len(rows))]):
        first, second = words[starts[row]], words[starts[row] + 1]
        _add_matrix_vector(d_lexical, second, d_chart, row, word_rules, first, 2 * n, t)
        _add_outer_product(lexical, second, d_chart, row, d_word_rules, first, 2 * n, t)
