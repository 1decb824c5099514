"""The map-reduce passes that prepare training sentences, in memory or in partitions."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

from softcount.core.errors import DataError, Message
from softcount.data.dataset import Dataset
from softcount.models.pcfg.data import EncodedSentences
from softcount.models.pcfg.inputs import SentenceInput
from softcount.models.pcfg.parser import ParseableSentences, ParseFailures, Parser
from softcount.models.pcfg.vocabulary import count_words, learn_word_classes

SAMPLE_WORD_COUNT = 20_000
"""The size of the sample of partitioned sentences on which starts are compared."""


def select_terminals(dataset: Dataset[SentenceInput], min_count: int) -> list[str]:
    """Return the words that occur at least `min_count` times, and classes for the others.

    Raises
    ------
    DataError
        If the sentences have no words.
    """
    word_counts = dataset.reduce_partitions(_count_partition_words, _sum_counters)
    terminals = list(dict.fromkeys(learn_word_classes(word_counts, min_count).symbols))
    if not terminals:
        raise DataError("the sentences have no words")
    return terminals


def encode_training_sentences(
    dataset: Dataset[SentenceInput], parser: Parser, max_chart_bytes: float
) -> tuple[Dataset[EncodedSentences], list[str]]:
    """Encode the sentences, excluding those that have no parse or are too long.

    Parameters
    ----------
    dataset : Dataset of SentenceInput
    parser : Parser
    max_chart_bytes : float

    Returns
    -------
    sentences : Dataset of EncodedSentences
    notes : list of str
        A warning about the excluded sentences, if there are any.

    Raises
    ------
    DataError
        If no sentence remains.
    """
    parseable = dataset.map_partitions(
        partial(_select_parseable, parser, max_chart_bytes)
    ).persist_partitions()
    failures = parseable.reduce_partitions(attrgetter("failures"), ParseFailures.merge_reports)
    sentences = parseable.map_partitions(attrgetter("sentences")).redraw_sample(SAMPLE_WORD_COUNT)
    if not len(sentences.inputs):
        reason = failures.message if failures.count else "there are no sentences"
        raise DataError("there is nothing to fit: ", reason)
    return sentences, [
        Message("excluded from the fit: ", failures.message)
    ] if failures.count else []


def _count_partition_words(inputs: SentenceInput) -> Counter[str]:
    return count_words(inputs.sentences, inputs.weights)


def _sum_counters(counters: Sequence[Counter[str]]) -> Counter[str]:
    return sum(counters, Counter())


def _select_parseable(
    parser: Parser, max_chart_bytes: float, inputs: SentenceInput
) -> ParseableSentences:
    return parser.encode(inputs, max_chart_bytes).select_parseable()
