"""Parsing of the caller's sentences, with results in their order and errors at their locations."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Message, Option, issue_warning
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.core.validation import check_non_negative
from softcount.models.pcfg.chart_parser import ChartParser
from softcount.models.pcfg.data import EncodedSentences
from softcount.models.pcfg.inputs import SentenceInput
from softcount.models.pcfg.trees import Tree
from softcount.models.pcfg.vocabulary import TerminalVocabulary

_MAX_ADDRESSABLE_CHART_BYTES = 6e10  # Chart entries have 32-bit indices.
_MAX_REPORTED_LOCATIONS = 3
_UNOBSERVED_PROBABILITY = 1e-30


@dataclass(frozen=True)
class ParseFailures:
    """A mergeable report on the sentences that have a positive weight but no parse.

    Attributes
    ----------
    count : int
    sentence_count : int
        The number of sentences that were examined.
    locations : list of str
        Those of the first few failures.
    unknown_words : list of str
        The words of the failed sentences that map to no terminal.
    length_error : Message or None
        Describes a sentence that was not parsed because it is too long.
    """

    count: int
    sentence_count: int
    locations: list[str]
    unknown_words: list[str]
    length_error: Message | None

    @classmethod
    def merge_reports(cls, reports: Sequence["ParseFailures"]) -> Self:
        """Combine the reports of consecutive partitions."""
        return cls(
            sum(report.count for report in reports),
            sum(report.sentence_count for report in reports),
            [x for report in reports for x in report.locations][:_MAX_REPORTED_LOCATIONS],
            list(dict.fromkeys(chain.from_iterable(report.unknown_words for report in reports))),
            next(filter(None, (report.length_error for report in reports)), None),
        )

    @property
    def message(self) -> Message:
        """The number of failures, their locations and their causes."""
        locations = ", ".join(self.locations + ["..."] * (self.count > len(self.locations)))
        message = f"no parse for {self.count:,} of {self.sentence_count:,} sentences ({locations})"
        if self.unknown_words:
            message += f"; the grammar lacks the words {format_list(self.unknown_words)}"
        return Message(message, *(("; ", self.length_error) if self.length_error else ()))


class ParseableSentences(NamedTuple):
    """The distinct sentences that have a parse and a positive weight, and the failures."""

    sentences: EncodedSentences
    failures: ParseFailures


def smooth_probabilities(probabilities: Array, possible_mask: Array) -> Array:
    """Replace each 0 that is not structural with a value too small to affect any sum."""
    return np.where((probabilities == 0) & possible_mask, _UNOBSERVED_PROBABILITY, probabilities)


class Parser:
    """A grammar with specific rule probabilities.

    Parameters
    ----------
    chart_parser : ChartParser
    probabilities : ndarray of shape (n_rules,)
    possible_mask : ndarray of shape (n_rules,), optional
        False for the structural zeros. By default, every probability of 0 is structural.

    Attributes
    ----------
    unobserved_rules : ndarray of int
        The rules whose probability of 0 is an estimate.
    """

    def __init__(
        self, chart_parser: ChartParser, probabilities: Array, possible_mask: Array | None = None
    ) -> None:
        self.chart_parser, self.grammar = chart_parser, chart_parser.grammar
        self.probabilities = probabilities
        self._vocabulary = TerminalVocabulary(self.grammar, probabilities)
        self._possible_mask = probabilities > 0 if possible_mask is None else possible_mask
        self.unobserved_rules = np.flatnonzero((probabilities == 0) & self._possible_mask)

    @cached_property
    def smoothed(self) -> "Parser":
        """The parser in which the unobserved rules are possible, but negligibly improbable."""
        if not self.unobserved_rules.size:
            return self
        return Parser(
            self.chart_parser, smooth_probabilities(self.probabilities, self._possible_mask)
        )

    def encode(self, inputs: SentenceInput, max_chart_bytes: float) -> "ParseBatch":
        """Encode sentences for parsing.

        Parameters
        ----------
        inputs : SentenceInput
        max_chart_bytes : float
            A sentence whose chart could be larger is not parsed.

        Returns
        -------
        ParseBatch

        Raises
        ------
        DataError
            If `inputs` is a single sentence, and that is too long.
        """
        max_length, length_error = self._find_max_length(inputs, max_chart_bytes)
        if length_error and inputs.is_single:
            raise DataError(length_error)
        word_indices = self._vocabulary.get_word_indices(inputs.sentences)
        encoded, inverse_indices = inputs.encode(word_indices, max_length)
        arrays = encoded.tokens, encoded.offsets, encoded.weights
        too_long_mask = inputs.lengths > max_length
        return ParseBatch(
            *arrays, self, inputs, word_indices, inverse_indices, too_long_mask, length_error
        )

    def _find_max_length(
        self, inputs: SentenceInput, max_chart_bytes: float
    ) -> tuple[int, Message | None]:
        """Return the length to which `inputs` can be parsed, and describe a longer sentence."""
        check_non_negative("max_chart_bytes", max_chart_bytes)
        limit = min(max_chart_bytes, _MAX_ADDRESSABLE_CHART_BYTES)
        estimate_bytes = self.chart_parser.sparse.estimate_chart_bytes
        longest_index = int(np.argmax(inputs.lengths))
        length = int(inputs.lengths[longest_index])
        if (required_bytes := estimate_bytes(length)) <= limit:
            return length, None
        max_length = bisect(range(1, length), limit, key=estimate_bytes)
        return max_length, Message(
            f"{inputs.format_location(longest_index)} has {length:,} words, and its chart "
            f"could need {required_bytes:.3g} bytes; ",
            Option("max_chart_bytes"),
            f"={limit:.3g} allows {max_length:,} words with this grammar",
        )


@dataclass(frozen=True, eq=False)
class ParseBatch(EncodedSentences):
    """The distinct sentences of one call, with what maps their results back to the caller's.

    Attributes
    ----------
    parser : Parser
    inputs : SentenceInput
    word_indices : dict of str to int
        The terminal of each word that has one.
    inverse_indices : ndarray of shape (len(inputs.sentences),)
        As `SentenceInput.encode` returns.
    too_long_mask : ndarray of shape (len(inputs.sentences),)
        The sentences that were not encoded because of `max_chart_bytes`.
    length_error : Message or None
        Describes the longest of them.
    """

    parser: Parser
    inputs: SentenceInput
    word_indices: dict[str, int]
    inverse_indices: Array
    too_long_mask: Array
    length_error: Message | None

    def _run_inside_outside(self, parser: Parser, count_rules: bool) -> tuple[Array, Array]:
        return parser.chart_parser.run_inside_outside(parser.probabilities, self, count_rules)

    def _expand_to_inputs(self, log_probabilities: Array) -> Array:
        """Map the values of distinct sentences to `inputs`. One that is too long gets NaN."""
        values = np.append(log_probabilities, -np.inf)[self.inverse_indices]  # -inf for index -1.
        return np.where(self.too_long_mask, np.nan, values)

    def _report_failures(self, log_probabilities: Array) -> ParseFailures:
        inputs = self.inputs
        indices = np.flatnonzero(~np.isfinite(log_probabilities) & (inputs.weights > 0)).tolist()
        words = dict.fromkeys(word for index in indices for word in inputs.sentences[index])
        return ParseFailures(
            len(indices),
            len(inputs.sentences),
            list(map(inputs.format_location, indices[:_MAX_REPORTED_LOCATIONS])),
            [word for word in words if word not in self.word_indices],
            self.length_error,
        )

    def warn_if_unparseable(self, log_probabilities: Array) -> None:
        """Warn if a sentence of `inputs` with positive weight has no finite log-probability."""
        if (failures := self._report_failures(log_probabilities)).count:
            issue_warning(failures.message)

    def select_parseable(self) -> ParseableSentences:
        """Select the sentences that can be used for training."""
        log_probabilities, _ = self._run_inside_outside(self.parser, count_rules=False)
        retained_mask = (log_probabilities > -np.inf) & (self.weights > 0)
        failures = self._report_failures(self._expand_to_inputs(log_probabilities))
        return ParseableSentences(self.select_items(retained_mask), failures)

    def compute_log_probabilities(self) -> Array:
        """Return each log-probability of `inputs`: -inf without a parse, and NaN if too long."""
        return self._expand_to_inputs(self._run_inside_outside(self.parser, count_rules=False)[0])

    def compute_expected_counts(self) -> Array:
        """Return the expected count of each rule, with a warning about any failures."""
        log_probabilities, counts = self._run_inside_outside(self.parser, count_rules=True)
        smoothed = self.parser.smoothed
        if smoothed is not self.parser and (mask := log_probabilities == -np.inf).any():
            log_probabilities[mask], remaining_counts = smoothed.chart_parser.run_inside_outside(
                smoothed.probabilities, self.select_items(mask), count_rules=True
            )
            counts = counts + remaining_counts
        self.warn_if_unparseable(self._expand_to_inputs(log_probabilities))
        return counts

    def find_best_trees(self) -> tuple[list[Tree | None], Array]:
        """Return the most probable tree of each sentence, or None, and its log-probability.

        A sentence that needs an unobserved rule has a tree, whose log-probability is -inf.
        """
        parser, find_derivations = self.parser, self.parser.chart_parser.find_best_derivations
        log_probabilities, derivations = find_derivations(parser.probabilities, self)
        failed_indices = np.flatnonzero(log_probabilities == -np.inf)
        if failed_indices.size and parser.smoothed is not parser:
            _, retried = find_derivations(
                parser.smoothed.probabilities, self.select_items(failed_indices)
            )
            for index, rules in zip(failed_indices, retried, strict=True):
                derivations[index] = rules
        derivations.append([])  # For the index -1.
        rule_lists = (derivations[index] for index in self.inverse_indices.tolist())
        trees = [
            Tree.from_derivation(parser.grammar, rules, list(words)) if rules else None
            for words, rules in zip(self.inputs.sentences, rule_lists, strict=True)
        ]
        return trees, self._expand_to_inputs(log_probabilities)

    def compute_span_posteriors(self) -> pd.DataFrame:
        """Implement `PCFG.span_posteriors`."""
        if (sentence_count := len(self.inputs.sentences)) > 1:
            raise DataError(f"span_posteriors expects one sentence, but received {sentence_count}")
        parser, tokens, posteriors = self.parser, self.tokens, None
        if len(tokens):
            sparse_grammar = parser.chart_parser.sparse
            posteriors = sparse_grammar.compute_span_posteriors(parser.probabilities, tokens)
            if posteriors is None and (smoothed := parser.smoothed) is not parser:
                posteriors = sparse_grammar.compute_span_posteriors(smoothed.probabilities, tokens)
        if posteriors is None:
            raise DataError(self._report_failures(np.array([-np.inf])).message)
        # These enumerate the spans in the order of the chart: by width, then by start.
        widths_minus_one, last_positions = np.triu_indices(len(tokens))
        spans, symbols = np.nonzero(posteriors)
        columns = {
            "start": (last_positions - widths_minus_one)[spans],
            "end": last_positions[spans] + 1,
            "symbol": np.array(parser.grammar.symbols, dtype=object)[symbols],
            "probability": np.minimum(posteriors[spans, symbols], 1.0),
        }
        return pd.DataFrame(columns)
