"""The chart parser for dense grammars in Chomsky normal form, which drives `dense_kernels`."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from softcount.core.types import Array, Stats
from softcount.models.pcfg import dense_kernels
from softcount.models.pcfg.data import WORD, EncodedSentences, SentenceBatch
from softcount.models.pcfg.dense_kernels import TILE_SIZE, UNROLL_FACTOR, ChartArrays, SpanIndex
from softcount.models.pcfg.dense_viterbi_kernels import backtrack_derivation, run_viterbi
from softcount.models.pcfg.grammar import NO_RULE, START_SYMBOL, Grammar
from softcount.runtime.buffers import allocate_aligned, get_thread_buffer, round_up
from softcount.runtime.simd import BLOCK
from softcount.runtime.threads import map_and_sum, parallel_map, split_into_blocks

_MIN_DENSITY = 0.05
_MAX_BLOCKS = 16
_TABLE_ENTRIES_PER_TOKEN = 1000
# Each word's probabilities are scaled to a maximum of 1, so no tree has a weight above 1. A term
# that underflows is then below about 1e-308, which is negligible for a sentence above this bound.
_MIN_RELIABLE_WEIGHT = 1e-250


class _RuleTables(NamedTuple):
    """Views of one flat vector, with an entry for each rule. `dense_kernels` defines N, P and T."""

    nonterminal_rules: Array  # (child pairs, P): both children are nonterminals.
    preterminal_rules: Array  # (T, (2N + T) P): at least one child is a preterminal.
    root: Array  # (N + T,)
    lexical: Array  # (V, T)


class DenseGrammar:
    """A grammar in Chomsky normal form, as tables for matrix products.

    Parameters
    ----------
    grammar : Grammar
    nonterminals, preterminals : ndarray of int
        The symbols that have binary rules, and those that have lexical rules.
    """

    def __init__(self, grammar: Grammar, nonterminals: Array, preterminals: Array) -> None:
        n, t = len(nonterminals), len(preterminals)
        padded_n = round_up(n, BLOCK)
        self._shapes = [
            (round_up(n, UNROLL_FACTOR) * padded_n, padded_n),
            (t, (2 * n + t) * padded_n),
            (n + t,),
            (len(grammar.words), t),
        ]
        self._offsets = np.cumsum([0, *map(math.prod, self._shapes)])
        _, preterminal_offset, root_offset, self._lexical_offset, self._size = self._offsets

        # Renumber the symbols: nonterminals first, then preterminals.
        ranks = np.zeros(len(grammar.symbols) + len(grammar.words), dtype=int)
        ranks[np.r_[nonterminals, preterminals]] = np.arange(n + t)
        parent, left = ranks[grammar.parents], ranks[grammar.first_items]
        right = ranks[grammar.items[grammar.offsets[1:] - 1]]
        preterminal_row = np.where(
            left < n,
            (right - n) * (2 * n + t) + n + left,
            (left - n) * (2 * n + t) + right + n * (right >= n),
        )
        words = grammar.first_items - len(grammar.symbols)
        self._rule_positions = np.select(
            [grammar.is_unary, grammar.lengths == 1, (left < n) & (right < n)],
            [
                root_offset + left,
                self._lexical_offset + words * t + parent - n,
                (left * padded_n + right) * padded_n + parent,
            ],
            preterminal_offset + preterminal_row * padded_n + parent,
        )
        # Without unary rules, the start symbol is itself the root of the chart, with weight 1.
        has_root_rules = grammar.is_unary.any()
        self._implicit_root = [] if has_root_rules else [root_offset + ranks[START_SYMBOL]]

        # The inverse maps, from table entries to rule indices.
        self._binary_rules = np.full((n, n + t, n + t), NO_RULE)
        binary = np.flatnonzero(grammar.lengths == 2)
        self._binary_rules[parent[binary], left[binary], right[binary]] = binary
        rules = np.full(self._size, NO_RULE)
        rules[self._rule_positions] = np.arange(len(grammar))
        self._rule_indices = self._view_tables(rules)

    @classmethod
    def from_grammar_if_dense(cls, grammar: Grammar) -> Self | None:
        """Return the dense form of a grammar, or None if it is not applicable.

        Each symbol must have only binary rules over symbols, or only lexical rules, except that a
        start symbol on no right-hand side may have only unary rules. At least `_MIN_DENSITY` of
        the possible binary rules must be present.
        """
        symbol_count, parents, is_unary = len(grammar.symbols), grammar.parents, grammar.is_unary
        is_binary = grammar.lengths == 2
        is_lexical = (grammar.lengths == 1) & ~is_unary
        nonterminals, preterminals = np.unique(parents[is_binary]), np.unique(parents[is_lexical])
        has_valid_root = not is_unary.any() or (
            (is_unary == (parents == START_SYMBOL)).all() and START_SYMBOL not in grammar.items
        )
        is_normal_form = (
            grammar.lengths.max() == 2
            and (grammar.items >= symbol_count).sum() == is_lexical.sum() > 0
            and len(nonterminals) + len(preterminals) + is_unary.any() == symbol_count
            and not np.intersect1d(nonterminals, preterminals).size
            and has_valid_root
        )
        min_rule_count = _MIN_DENSITY * round_up(len(nonterminals), BLOCK) * symbol_count**2
        if is_normal_form and is_binary.sum() >= min_rule_count:
            return cls(grammar, nonterminals, preterminals)
        return None

    def _view_tables(self, vector: Array) -> _RuleTables:
        bounds = zip(self._offsets[:-1], self._offsets[1:], self._shapes, strict=True)
        return _RuleTables(*(vector[start:end].reshape(shape) for start, end, shape in bounds))

    def _scatter_probabilities(self, probabilities: Array) -> Array:
        vector = allocate_aligned(self._size)
        vector.fill(0.0)
        vector[self._rule_positions] = probabilities
        vector[self._implicit_root] = 1.0
        return vector

    def run_inside_outside(
        self, probabilities: Array, sentences: EncodedSentences, count_rules: bool
    ) -> tuple[Array, Array]:
        """Implement `ChartParser.run_inside_outside` for at least one sentence.

        A sentence that may have underflowed gets the log-probability NaN and adds no counts.
        """
        vector = self._scatter_probabilities(probabilities)
        tables, log_probabilities = self._view_tables(vector), np.empty(len(sentences))

        def process_block(batches: Sequence[SentenceBatch]) -> tuple[Stats, float]:
            gradients = np.zeros(self._size if count_rules else 0)
            for batch in batches:
                chart = _DenseChart(tables, batch)
                weights = chart.run_inside()
                log_probabilities[batch.indices] = chart.to_log_probabilities(weights)
                if count_rules:
                    chart.accumulate_gradients(weights, self._view_tables(gradients))
            return {"gradients": gradients}, 0.0

        # Each block allocates its own gradient vector, so a large vocabulary gets few blocks.
        block_count = _TABLE_ENTRIES_PER_TOKEN * len(sentences.tokens) / len(vector)
        blocks = split_into_blocks(sentences.batches, min(max(2, block_count), _MAX_BLOCKS))
        counts = map_and_sum(process_block, blocks)[0]["gradients"]
        if not count_rules:
            return log_probabilities, counts
        # Count = probability × gradient. The lexical entries are counts already.
        counts[: self._lexical_offset] *= vector[: self._lexical_offset]
        return log_probabilities, counts[self._rule_positions]

    def find_best_derivations(
        self, probabilities: Array, sentences: EncodedSentences
    ) -> tuple[Array, list[list[int]]]:
        """Implement `ChartParser.find_best_derivations` for at least one sentence.

        A sentence that may have underflowed gets the log-probability NaN and no derivation.
        """
        tables = self._view_tables(self._scatter_probabilities(probabilities))
        is_rule = self._binary_rules != NO_RULE
        binary_probabilities = np.where(is_rule, probabilities[self._binary_rules], 0.0)
        log_probabilities = np.empty(len(sentences))
        derivations: list[list[int]] = [[] for _ in log_probabilities]

        def parse_batch(batch: SentenceBatch) -> None:
            chart = _DenseChart(tables, batch)
            weights, root_symbols = chart.run_viterbi()
            log_probabilities[batch.indices] = values = chart.to_log_probabilities(weights)
            for index in np.flatnonzero(~np.isnan(values)).tolist():
                steps = chart.backtrack_steps(index, root_symbols[index], binary_probabilities)
                derivations[batch.indices[index]] = self._to_rules(steps, batch.sentences.tokens)

        parallel_map(parse_batch, sentences.batches)
        return log_probabilities, derivations

    def _to_rules(self, steps: Array, tokens: Array) -> list[int]:
        """Convert the result of `backtrack_derivation` to rule indices."""
        parent, left, right = steps.T
        rules, is_binary = np.empty_like(parent), right >= 0
        rules[is_binary] = self._binary_rules[parent[is_binary], left[is_binary], right[is_binary]]
        words = tokens[left[~is_binary], WORD]
        preterminals = parent[~is_binary] - len(self._binary_rules)
        rules[~is_binary] = self._rule_indices.lexical[words, preterminals]
        root_rules = [] if self._implicit_root else [int(self._rule_indices.root[parent[0]])]
        return root_rules + rules.tolist()


class _DenseChart:
    """The chart of one batch, in the buffers of the current thread."""

    def __init__(self, tables: _RuleTables, batch: SentenceBatch) -> None:
        self._tables, self._batch = tables, batch
        sentences, (pair_count, padded_n) = batch.sentences, tables.nonterminal_rules.shape
        lexical = tables.lexical[batch.vocabulary]
        self._word_scales = np.maximum(lexical.max(axis=1), np.finfo(float).tiny)
        self._flat_word_rules = get_thread_buffer(
            "word rules", len(lexical), tables.preterminal_rules.shape[1]
        )
        self._pairs = get_thread_buffer("child pairs", TILE_SIZE, pair_count // padded_n, padded_n)
        self._spans = SpanIndex(
            *dense_kernels.index_spans(sentences.tokens, sentences.offsets, sentences.lengths.max())
        )
        self._values = ChartArrays(
            _get_zeroed_buffer("dense chart", len(self._spans.starts), padded_n),
            lexical / self._word_scales[:, None],
            self._flat_word_rules.reshape(len(lexical), -1, padded_n),
            tables.nonterminal_rules,
        )
        self._nonterminal_count = len(tables.root) - len(tables.preterminal_rules)
        # The root span of a sentence is a row of the chart, unless the sentence has one word.
        first_tokens = sentences.offsets[:-1]
        self._has_root_row = sentences.lengths > 1
        self._root_rows = self._spans.rows[sentences.lengths, first_tokens][self._has_root_row]
        self._single_words = batch.words[first_tokens[~self._has_root_row]]

    def _get_root_values(self) -> Array:
        """Return the value of each symbol over each entire sentence, shape (sentences, N + T)."""
        n, has_row = self._nonterminal_count, self._has_root_row
        root_values = np.zeros((len(has_row), len(self._tables.root)))
        root_values[has_row, :n] = self._values.chart[self._root_rows, :n]
        root_values[~has_row, n:] = self._values.lexical[self._single_words]
        return root_values

    def run_inside(self) -> Array:
        """Return each sentence's weight: its probability divided by the scales of its words."""
        np.matmul(self._values.lexical, self._tables.preterminal_rules, out=self._flat_word_rules)
        dense_kernels.run_inside(self._spans, self._batch.words, self._values, self._pairs)
        return self._get_root_values() @ self._tables.root

    def run_viterbi(self) -> tuple[Array, Array]:
        """Return the weight and the root symbol of each sentence's most probable tree."""
        self._flat_word_rules.fill(0.0)
        run_viterbi(self._spans, self._batch.words, self._values, self._tables.preterminal_rules)
        weights = self._get_root_values() * self._tables.root
        return weights.max(axis=1), weights.argmax(axis=1)

    def backtrack_steps(self, index: int, root_symbol: int, binary_probabilities: Array) -> Array:
        """Return the steps of one sentence's best derivation, after `run_viterbi`."""
        sentences, words = self._batch.sentences, self._batch.words
        root = root_symbol, sentences.offsets[index], sentences.lengths[index]
        return backtrack_derivation(self._spans, words, self._values, binary_probabilities, root)

    def to_log_probabilities(self, weights: Array) -> Array:
        """Undo the scaling of the words. The result is NaN where underflow may affect it."""
        words, first_tokens = self._batch.words, self._batch.sentences.offsets[:-1]
        log_scales = np.add.reduceat(np.log(self._word_scales)[words], first_tokens)
        return np.log(np.where(weights > _MIN_RELIABLE_WEIGHT, weights, np.nan)) + log_scales

    def accumulate_gradients(self, weights: Array, totals: _RuleTables) -> None:
        """Add expected counts to `totals.lexical`, and gradients to the other tables."""
        batch, root, n = self._batch, self._tables.root, self._nonterminal_count
        lexical, has_row = self._values.lexical, self._has_root_row
        is_reliable = weights > _MIN_RELIABLE_WEIGHT
        d_weights = batch.sentences.weights / np.where(is_reliable, weights, np.inf)
        d_chart = _get_zeroed_buffer("chart gradient", *self._values.chart.shape)
        d_chart[self._root_rows, :n] = d_weights[has_row, None] * root[:n]
        d_lexical = np.zeros_like(lexical)
        np.add.at(d_lexical, self._single_words, d_weights[~has_row, None] * root[n:])
        d_word_rules = _get_zeroed_buffer("word rule gradient", *self._flat_word_rules.shape)
        gradients = ChartArrays(
            d_chart,
            d_lexical,
            d_word_rules.reshape(self._values.word_rules.shape),
            totals.nonterminal_rules,
        )
        dense_kernels.run_outside(self._spans, batch.words, self._values, gradients, self._pairs)
        totals.preterminal_rules[:] += lexical.T @ d_word_rules
        totals.root[:] += d_weights @ self._get_root_values()
        d_lexical += d_word_rules @ self._tables.preterminal_rules.T
        totals.lexical[batch.vocabulary] += lexical * d_lexical


def _get_zeroed_buffer(key: str, *shape: int) -> Array:
    buffer = get_thread_buffer(key, *shape)
    buffer.fill(0.0)
    return buffer
