"""Inside, outside and Viterbi kernels for a grammar with rules of any length.

The right-hand sides form a trie. A node is a symbol, a word, or a longer prefix of a right-hand
side. An edge extends a node by one item, and a link completes a node as a left-hand symbol. For
each span the chart stores only the nodes that can cover it, so the work is proportional to the
number of applicable rules.

Values are extended-range numbers with an exponent each, so nothing underflows however much the
values of one span differ. The pair is stored as a complex number: m + ei represents m × 2^(−256 e).
"""

import math
from typing import NamedTuple

import numpy as np

from softcount.core.types import Array
from softcount.models.pcfg.data import MAX_END, MIN_START, WORD
from softcount.runtime.jit import kernel

_EXPONENT_BITS = 256
_RADIX = 2.0**-_EXPONENT_BITS
_MAX_EXPONENT_SHIFT = 8.0  # A larger shift also gives 0, but could overflow ldexp's argument.


class RuleTrie(NamedTuple):
    """The trie in CSR form. Nodes are numbered: symbols, words, then the target of each edge."""

    symbol_order: Array  # Topological: each symbol follows those that link to it.
    edge_offsets: Array  # (nodes + 1, 2): a node's first edge, and its first word edge.
    edge_items: Array  # (edges,)
    link_offsets: Array  # (nodes + 1,)
    link_targets: Array  # (links,)


class SparseChart(NamedTuple):
    """The chart of one sentence. An entry is a node over a span; spans are ordered by width."""

    nodes: Array  # (entries,)
    values: Array  # (entries,): inside probabilities, in extended range.
    expected_counts: Array  # (entries,)
    backpointers: Array  # (entries, 2): two entries, or an entry and a link.
    active_entries: Array  # The entries whose node has edges.
    span_offsets: Array  # (spans + 1, 2): a span's first entry, and its first active entry.
    symbol_entries: Array  # (spans, symbols): an entry, or -1.
    # Workspace for the current span.
    joins: Array  # (capacity, 3): a left entry, a right entry, and the node that they form.
    node_values: Array  # (nodes,): all zero between spans.
    node_pointers: Array  # (nodes, 2): backpointers, or in the outside pass each node's entry.


def extended_range_to_log(values: Array) -> Array:
    """Return the natural logarithms of extended-range numbers."""
    return np.log(values.real) + values.imag * math.log(_RADIX)


@kernel
def _multiply_values(left: complex, right: complex) -> complex:
    return complex(left.real * right.real, left.imag + right.imag)


@kernel
def _rescale_mantissa(value: complex, exponent: float) -> float:
    """Return the mantissa that `value` has when it is written with `exponent`."""
    if value.imag == exponent:
        return value.real
    shift = max(exponent - value.imag, -_MAX_EXPONENT_SHIFT)
    return math.ldexp(value.real, int(_EXPONENT_BITS * shift))


@kernel
def _divide_values(numerator: complex, denominator: complex) -> float:
    return _rescale_mantissa(numerator, denominator.imag) / denominator.real


@kernel
def _normalize_value(value: complex) -> complex:
    """Rescale a positive number so that a product of two mantissas cannot underflow."""
    mantissa, exponent = value.real, value.imag
    while mantissa < _RADIX:
        mantissa, exponent = mantissa / _RADIX, exponent + 1
    while mantissa > 1 and exponent > 0:
        mantissa, exponent = mantissa * _RADIX, exponent - 1
    return complex(mantissa, exponent)


@kernel
def _accumulate_term(total: complex, term: complex, maximize: bool) -> tuple[complex, bool]:
    """Return the sum or the maximum, and whether `term` replaced `total`."""
    if total.real == 0:
        return term, True
    exponent = min(total.imag, term.imag)
    old, new = _rescale_mantissa(total, exponent), _rescale_mantissa(term, exponent)
    if not maximize:
        return complex(old + new, exponent), False
    return (term, True) if new > old else (total, False)


@kernel
def _get_span_index(start: int, width: int, word_count: int) -> int:
    return (width - 1) * (2 * word_count - width + 2) // 2 + start


@kernel
def _find_joins(trie: RuleTrie, chart: SparseChart, start: int, width: int, word_count: int) -> int:
    """Fill `chart.joins` with every extension of an entry to this span, and return the count."""
    edge_offsets, edge_items = trie.edge_offsets, trie.edge_items
    nodes, span_offsets, joins = chart.nodes, chart.span_offsets, chart.joins
    active_entries, symbol_entries = chart.active_entries, chart.symbol_entries
    first_prefix_node, count = len(edge_offsets) - 1 - len(edge_items), 0
    for split in range(1, width):
        left_span = _get_span_index(start, split, word_count)
        right_span = _get_span_index(start + split, width - split, word_count)
        if span_offsets[right_span, 0] == span_offsets[right_span + 1, 0]:
            continue
        for position in range(span_offsets[left_span, 1], span_offsets[left_span + 1, 1]):
            left = active_entries[position]
            node = nodes[left]
            for edge in range(edge_offsets[node, 0], edge_offsets[node, 1]):
                # The store is unconditional, which avoids an unpredictable branch.
                right = symbol_entries[right_span, edge_items[edge]]
                joins[count, 0], joins[count, 1] = left, right
                joins[count, 2] = first_prefix_node + edge
                count += right >= 0
            if split == width - 1:  # Binary search for an edge with the span's last word.
                right = span_offsets[right_span, 0]  # A word is the first entry of its span.
                low, high = np.int64(edge_offsets[node, 1]), np.int64(edge_offsets[node + 1, 0])
                while high - low > 1:
                    middle = (low + high) // 2
                    if edge_items[middle] <= nodes[right]:
                        low = middle
                    else:
                        high = middle
                if low < high and edge_items[low] == nodes[right]:
                    joins[count, 0], joins[count, 1] = left, right
                    joins[count, 2] = first_prefix_node + low
                    count += 1
    return count


@kernel
def run_inside(
    trie: RuleTrie, link_weights: Array, chart: SparseChart, tokens: Array, maximize: bool
) -> float:
    """Fill the chart of a sentence, and return its log-probability.

    With `maximize`, return that of its most probable tree and record backpointers.
    """
    symbol_order, edge_offsets, _, link_offsets, link_targets = trie
    nodes, values, backpointers = chart.nodes, chart.values, chart.backpointers
    active_entries, span_offsets = chart.active_entries, chart.span_offsets
    symbol_entries, joins = chart.symbol_entries, chart.joins
    node_values, node_pointers = chart.node_values, chart.node_pointers
    word_count, symbol_count = len(tokens), len(symbol_order)
    entry_count, active_count = 0, 0
    span_offsets[0, 0], span_offsets[0, 1] = 0, 0
    for width in range(1, word_count + 1):
        for start in range(word_count - width + 1):
            span, entry = _get_span_index(start, width, word_count), entry_count
            if width == 1:
                nodes[entry_count] = symbol_count + tokens[start, WORD]
                node_values[nodes[entry_count]] = 1.0
                entry_count += 1
            for join in range(_find_joins(trie, chart, start, width, word_count)):
                left, right, node = joins[join, 0], joins[join, 1], joins[join, 2]
                if node_values[node].real == 0:
                    nodes[entry_count] = node
                    entry_count += 1
                term = _multiply_values(values[left], values[right])
                node_values[node], is_best = _accumulate_term(node_values[node], term, maximize)
                if is_best:
                    node_pointers[node, 0], node_pointers[node, 1] = left, right

            # A prefix of a rule may cross a bracket; only a complete constituent may not.
            end = start + width
            is_allowed = end <= tokens[start, MAX_END] and start >= tokens[end - 1, MIN_START]
            for symbol in range(symbol_count):
                symbol_entries[span, symbol] = -1
            rank = 0 if entry < entry_count else symbol_count
            while entry < entry_count or rank < symbol_count:
                if entry == entry_count:  # Every link into the next symbol has been applied.
                    symbol, rank = symbol_order[rank], rank + 1
                    if node_values[symbol].real == 0:
                        continue
                    nodes[entry_count], symbol_entries[span, symbol] = symbol, entry_count
                    entry_count += 1
                node = nodes[entry]
                values[entry] = value = _normalize_value(node_values[node])
                node_values[node] = 0.0
                if maximize:
                    backpointers[entry, 0] = node_pointers[node, 0]
                    backpointers[entry, 1] = node_pointers[node, 1]
                active_entries[active_count] = entry
                active_count += edge_offsets[node, 0] < edge_offsets[node + 1, 0]
                for link in range(link_offsets[node], link_offsets[node + 1]):
                    if is_allowed and link_weights[link] > 0:
                        target = link_targets[link]
                        term = _multiply_values(value, _normalize_value(link_weights[link] + 0j))
                        total, is_best = _accumulate_term(node_values[target], term, maximize)
                        node_values[target] = total
                        if is_best:
                            node_pointers[target, 0], node_pointers[target, 1] = entry, link
                entry += 1
            span_offsets[span + 1, 0], span_offsets[span + 1, 1] = entry_count, active_count
    root = symbol_entries[_get_span_index(0, word_count, word_count), 0]
    if root < 0:
        return -np.inf
    return math.log(values[root].real) + values[root].imag * math.log(_RADIX)


@kernel
def run_outside(
    trie: RuleTrie,
    link_weights: Array,
    chart: SparseChart,
    word_count: int,
    sentence_weight: float,
    link_counts: Array,
) -> None:
    """Propagate expected counts down a filled chart, and add them to `link_counts`."""
    link_offsets, link_targets = trie.link_offsets, trie.link_targets
    nodes, values, counts = chart.nodes, chart.values, chart.expected_counts
    span_offsets, symbol_entries = chart.span_offsets, chart.symbol_entries
    joins, node_pointers = chart.joins, chart.node_pointers
    span = _get_span_index(0, word_count, word_count)
    for entry in range(span_offsets[span + 1, 0]):
        counts[entry] = 0.0
    counts[symbol_entries[span, 0]] = sentence_weight
    for width in range(word_count, 0, -1):
        for start in range(word_count - width, -1, -1):
            span, is_used = _get_span_index(start, width, word_count), False
            for entry in range(span_offsets[span + 1, 0] - 1, span_offsets[span, 0] - 1, -1):
                node, entry_total = nodes[entry], counts[entry]
                for link in range(link_offsets[node], link_offsets[node + 1]):
                    parent = symbol_entries[span, link_targets[link]]
                    if parent >= 0 and counts[parent] > 0 and link_weights[link] > 0:
                        weight = _normalize_value(link_weights[link] + 0j)
                        term = _multiply_values(values[entry], weight)
                        count = counts[parent] * _divide_values(term, values[parent])
                        link_counts[link] += count
                        entry_total += count
                counts[entry], node_pointers[node, 0] = entry_total, entry
                is_used |= entry_total > 0
            for join in range(_find_joins(trie, chart, start, width, word_count) if is_used else 0):
                left, right = joins[join, 0], joins[join, 1]
                parent = node_pointers[joins[join, 2], 0]
                term = _multiply_values(values[left], values[right])
                count = counts[parent] * _divide_values(term, values[parent])
                counts[left] += count
                counts[right] += count


@kernel
def run_inside_outside(
    trie: RuleTrie,
    link_weights: Array,
    chart: SparseChart,
    tokens: Array,
    offsets: Array,
    sentence_weights: Array,
    link_counts: Array,
) -> Array:
    """Return each sentence's log-probability, and add to `link_counts` unless it is empty."""
    log_probabilities = np.empty(len(sentence_weights))
    maximize = bool(np.bool_(False))  # A literal would compile `run_inside` a second time.
    for index in range(len(log_probabilities)):
        sentence = tokens[offsets[index] : offsets[index + 1]]
        log_probabilities[index] = run_inside(trie, link_weights, chart, sentence, maximize)
        if len(link_counts) and log_probabilities[index] > -np.inf:
            weight = sentence_weights[index]
            run_outside(trie, link_weights, chart, len(sentence), weight, link_counts)
    return log_probabilities


@kernel
def backtrack_links(trie: RuleTrie, chart: SparseChart, word_count: int) -> list[int]:
    """Return the links of the most probable tree in preorder, from a maximized chart."""
    first_prefix_node = len(trie.edge_offsets) - 1 - len(trie.edge_items)
    links, stack = [], [chart.symbol_entries[_get_span_index(0, word_count, word_count), 0]]
    while stack:
        entry = stack.pop()
        first, second = chart.backpointers[entry, 0], chart.backpointers[entry, 1]
        if chart.nodes[entry] < len(trie.symbol_order):
            links.append(second)
            stack.append(first)
        elif chart.nodes[entry] >= first_prefix_node:
            stack.append(second)
            stack.append(first)
    return links
