"""The general chart parser: builds the rule trie and drives `sparse_kernels`."""

import math
from bisect import bisect
from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np

from softcount.core.types import Array, Stats
from softcount.models.pcfg import sparse_kernels
from softcount.models.pcfg.data import EncodedSentences
from softcount.models.pcfg.grammar import NO_RULE, Grammar
from softcount.models.pcfg.sparse_kernels import RuleTrie, SparseChart
from softcount.models.pcfg.unary_cycles import find_unary_cycles
from softcount.runtime.buffers import get_thread_buffer
from softcount.runtime.threads import map_and_sum, parallel_map, split_into_blocks

_BYTES_PER_ENTRY = 32
_MIN_SPLITS_PER_BLOCK = 20_000
_MAX_BLOCKS = 16


class SparseGrammar:
    """Any grammar, as a trie in which rules with a common prefix share their work.

    Each link of the trie represents one production: a rule that is not part of a unary cycle, or a
    path within such a cycle. Productions are numbered with the rules first, followed by the K × K
    paths of each cycle.

    Parameters
    ----------
    grammar : Grammar
    """

    def __init__(self, grammar: Grammar) -> None:
        self._cycles = find_unary_cycles(grammar)
        self._grammar_symbol_count = first_exit = len(grammar.symbols)
        cyclic_symbols = np.concatenate([np.arange(0), *(cycle.symbols for cycle in self._cycles)])
        self._symbol_count = first_exit + len(cyclic_symbols)
        exit_symbols = np.arange(first_exit)
        exit_symbols[cyclic_symbols] = np.arange(first_exit, self._symbol_count)
        item_count = self._symbol_count + len(grammar.words)
        items = grammar.items + len(cyclic_symbols) * (grammar.items >= first_exit)
        rule_nodes, edge_sources, edge_items = _build_prefix_edges(grammar, items, item_count)
        link_sources, link_targets = self._build_links(grammar, rule_nodes, exit_symbols)

        nodes = np.arange(item_count + len(edge_sources) + 1)
        edge_keys = edge_sources * item_count + edge_items
        arrays = (
            _sort_symbols_topologically(link_sources, link_targets, self._symbol_count),
            edge_keys.searchsorted(nodes[:, None] * item_count + [0, self._symbol_count]),
            edge_items,
            link_sources.searchsorted(nodes),
            link_targets,
        )
        self._trie = RuleTrie(*(array.astype(np.uint32) for array in arrays))
        self._max_entries_per_span = _count_max_entries(
            edge_sources, edge_items, self._symbol_count, item_count
        )

    def _build_links(
        self, grammar: Grammar, rule_nodes: Array, exit_symbols: Array
    ) -> tuple[Array, Array]:
        """Number the productions, and return each link's source and target, sorted by source."""
        sources, targets = [rule_nodes], [exit_symbols[grammar.parents]]
        for cycle in self._cycles:
            sources.append(np.tile(exit_symbols[cycle.symbols], len(cycle.symbols)))
            targets.append(np.repeat(cycle.symbols, len(cycle.symbols)))
        self._path_offsets: list[int] = np.cumsum(list(map(len, sources))).tolist()
        all_sources, all_targets = np.concatenate(sources), np.concatenate(targets)
        productions = np.argsort(all_sources, kind="stable")
        cyclic_rules = [r for cycle in self._cycles for r in cycle.rules[cycle.rules != NO_RULE]]
        self._link_productions = productions[~np.isin(productions, cyclic_rules)]
        return all_sources[self._link_productions], all_targets[self._link_productions]

    def estimate_chart_bytes(self, word_count: int) -> int:
        """Return an upper bound on the size of the chart of a sentence."""
        span_bytes = self._max_entries_per_span * _BYTES_PER_ENTRY + 4 * self._symbol_count + 16
        join_bytes = 12 * word_count * self._max_entries_per_span
        return math.comb(word_count + 1, 2) * span_bytes + join_bytes

    def _allocate_chart(self, word_count: int) -> SparseChart:
        span_count, node_count = math.comb(word_count + 1, 2), len(self._trie.link_offsets)
        entry_count = span_count * self._max_entries_per_span
        expected_counts = _get_typed_buffer("counts", np.float64, entry_count)
        return SparseChart(
            nodes=_get_typed_buffer("nodes", np.uint32, entry_count),
            values=_get_typed_buffer("values", np.complex128, entry_count),
            expected_counts=expected_counts,
            backpointers=expected_counts.view(np.uint32).reshape(-1, 2),  # No pass uses both.
            active_entries=_get_typed_buffer("active", np.uint32, entry_count),
            span_offsets=_get_typed_buffer("offsets", np.int64, span_count + 1, 2),
            symbol_entries=_get_typed_buffer("symbols", np.int32, span_count, self._symbol_count),
            joins=_get_typed_buffer("joins", np.uint32, word_count * self._max_entries_per_span, 3),
            node_values=np.zeros(node_count, dtype=np.complex128),
            node_pointers=_get_typed_buffer("pointers", np.uint32, node_count, 2),
        )

    def _get_link_weights(self, probabilities: Array, path_weights: Sequence[Array]) -> Array:
        return np.concatenate([probabilities, *map(np.ravel, path_weights)])[self._link_productions]

    def _split_sentences(self, sentences: EncodedSentences) -> list[Sequence[int]]:
        """Split the sentence indices into blocks, each with enough work to justify a task."""
        work = float((sentences.lengths**3).sum()) / 6 * math.sqrt(self._max_entries_per_span)
        block_count = work / max(_MIN_SPLITS_PER_BLOCK, len(self._link_productions))
        return split_into_blocks(range(len(sentences)), min(block_count, _MAX_BLOCKS))

    def run_inside_outside(
        self, probabilities: Array, sentences: EncodedSentences, count_rules: bool
    ) -> tuple[Array, Array]:
        """Implement `ChartParser.run_inside_outside` for at least one sentence."""
        path_weights = [cycle.sum_paths(probabilities) for cycle in self._cycles]
        link_weights = self._get_link_weights(probabilities, path_weights)
        log_probabilities = np.empty(len(sentences))

        def process_block(indices: Sequence[int]) -> tuple[Stats, float]:
            block = sentences.select_items(indices)
            chart = self._allocate_chart(int(block.lengths.max()))
            counts = np.zeros(len(link_weights) if count_rules else 0)
            log_probabilities[indices] = sparse_kernels.run_inside_outside(
                self._trie, link_weights, chart, block.tokens, block.offsets, block.weights, counts
            )
            return {"link_counts": counts}, 0.0

        stats, _ = map_and_sum(process_block, self._split_sentences(sentences))
        if not count_rules:
            return log_probabilities, np.empty(0)
        counts = np.zeros(self._path_offsets[-1])
        counts[self._link_productions] = stats["link_counts"]
        path_bounds = pairwise(self._path_offsets)
        for cycle, weights, (start, end) in zip(
            self._cycles, path_weights, path_bounds, strict=True
        ):
            path_counts = counts[start:end].reshape(weights.shape)
            rule_counts = cycle.compute_rule_counts(probabilities, weights, path_counts)
            is_rule = cycle.rules != NO_RULE
            counts[cycle.rules[is_rule]] = rule_counts[is_rule]
        return log_probabilities, counts[: len(probabilities)]

    def find_best_derivations(
        self, probabilities: Array, sentences: EncodedSentences
    ) -> tuple[Array, list[list[int]]]:
        """Implement `ChartParser.find_best_derivations` for at least one sentence."""
        best_paths = [cycle.find_best_paths(probabilities) for cycle in self._cycles]
        link_weights = self._get_link_weights(probabilities, [weights for weights, _ in best_paths])
        successors = [matrix for _, matrix in best_paths]
        log_probabilities = np.empty(len(sentences))
        derivations: list[list[int]] = [[] for _ in log_probabilities]

        def parse_block(indices: Sequence[int]) -> None:
            chart = self._allocate_chart(int(sentences.lengths[indices].max()))
            for index in indices:
                tokens = sentences.get_tokens(index)
                log_probabilities[index] = sparse_kernels.run_inside(
                    self._trie, link_weights, chart, tokens, maximize=True
                )
                if log_probabilities[index] > -np.inf:
                    links = sparse_kernels.backtrack_links(self._trie, chart, len(tokens))
                    productions = self._link_productions[links].tolist()
                    derivations[index] = self._expand_productions(productions, successors)

        parallel_map(parse_block, self._split_sentences(sentences))
        return log_probabilities, derivations

    def _expand_productions(self, productions: list[int], successors: list[Array]) -> list[int]:
        """Replace each path through a cycle with its rules."""
        rules = []
        for production in productions:
            index = bisect(self._path_offsets, production) - 1
            if index < 0:
                rules.append(production)
                continue
            source, target = divmod(production - self._path_offsets[index], len(successors[index]))
            rules += self._cycles[index].get_path_rules(successors[index], source, target)
        return rules

    def compute_span_posteriors(self, probabilities: Array, tokens: Array) -> Array | None:
        """Compute the posterior probability that each symbol covers each span of one sentence.

        Parameters
        ----------
        probabilities : ndarray of shape (n_rules,)
        tokens : ndarray of shape (n_words, 3)

        Returns
        -------
        ndarray of shape (n_spans, n_symbols), or None
            Spans are ordered by width, then by start. None if the sentence has no parse.
        """
        path_weights = [cycle.sum_paths(probabilities) for cycle in self._cycles]
        link_weights = self._get_link_weights(probabilities, path_weights)
        trie, chart = self._trie, self._allocate_chart(len(tokens))
        if sparse_kernels.run_inside(trie, link_weights, chart, tokens, maximize=False) == -np.inf:
            return None
        link_counts = np.zeros(len(link_weights))
        sparse_kernels.run_outside(trie, link_weights, chart, len(tokens), 1.0, link_counts)
        entries = chart.symbol_entries
        posteriors = np.where(entries >= 0, chart.expected_counts[np.maximum(entries, 0)], 0.0)
        for cycle, weights in zip(self._cycles, path_weights, strict=True):
            # The chart counts only the symbol at which a derivation enters the cycle. Add the
            # first visit to each other symbol of the cycle.
            entries = chart.symbol_entries[:, cycle.symbols]
            values = np.where(entries >= 0, chart.values[entries], 1.0)
            log_inside = sparse_kernels.extended_range_to_log(values)
            with np.errstate(divide="ignore"):
                log_entering = np.log(posteriors[:, cycle.symbols]) - log_inside
                log_first_visits = np.log(weights / weights.diagonal())
            log_outside = np.logaddexp.reduce(log_entering[:, :, None] + log_first_visits, axis=1)
            log_posteriors = np.where(entries >= 0, log_outside + log_inside, -np.inf)
            posteriors[:, cycle.symbols] = np.exp(log_posteriors)
        return posteriors[:, : self._grammar_symbol_count]


def _get_typed_buffer(name: str, dtype: type[np.generic], *shape: int) -> Array:
    """View this thread's float64 buffer for `name` as an uninitialized array of `dtype`."""
    size = math.prod(shape)
    float_count = (size * np.dtype(dtype).itemsize // 8 + 2) & ~1  # Even, for the complex view.
    return get_thread_buffer(("sparse chart", name), float_count).view(dtype)[:size].reshape(shape)


def _build_prefix_edges(
    grammar: Grammar, items: Array, item_count: int
) -> tuple[Array, Array, Array]:
    """Return the final node of each rule, and the source node and item of each edge, sorted."""
    rule_nodes, edge_keys, node_count = items[grammar.offsets[:-1]], [np.arange(0)], item_count
    for depth in range(1, grammar.lengths.max()):
        rules = np.flatnonzero(grammar.lengths > depth)
        keys = rule_nodes[rules] * item_count + items[grammar.offsets[rules] + depth]
        distinct_keys, inverse_indices = np.unique(keys, return_inverse=True)
        rule_nodes[rules] = node_count + inverse_indices
        edge_keys.append(distinct_keys)
        node_count += len(distinct_keys)
    return rule_nodes, *np.divmod(np.concatenate(edge_keys), item_count)


def _sort_symbols_topologically(sources: Array, targets: Array, symbol_count: int) -> Array:
    """Order the symbols so that the source of each unary link precedes its target."""
    sorter = TopologicalSorter[int](dict.fromkeys(range(symbol_count), ()))
    is_unary = sources < symbol_count
    for source, target in zip(sources[is_unary].tolist(), targets[is_unary].tolist(), strict=True):
        sorter.add(target, source)
    return np.array(list(sorter.static_order()))


def _count_max_entries(
    edge_sources: Array, edge_items: Array, symbol_count: int, item_count: int
) -> int:
    """Bound the number of nodes over one span, which has one first word and one last word."""
    first_items = edge_sources.copy()
    while (is_prefix := first_items >= item_count).any():
        first_items[is_prefix] = edge_sources[first_items[is_prefix] - item_count]
    starts_with_word = first_items >= symbol_count
    ends_with_word = ~starts_with_word & (edge_items >= symbol_count)
    unlexicalized_count = (~starts_with_word & ~ends_with_word).sum()
    max_lexicalized_count = sum(
        np.bincount(words).max(initial=0)
        for words in (first_items[starts_with_word], edge_items[ends_with_word])
    )
    return int(symbol_count + 1 + unlexicalized_count + max_lexicalized_count)
