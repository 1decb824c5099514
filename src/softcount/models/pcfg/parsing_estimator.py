"""The methods of a fitted grammar: scoring, parsing and sampling."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option, issue_warning
from softcount.core.types import Array, Params, Seed
from softcount.core.validation import check_integer
from softcount.data.dataset import Dataset
from softcount.models.incremental import PartialFitMixin
from softcount.models.lazy_output import supports_lazy_input
from softcount.models.pcfg.data import EncodedSentences
from softcount.models.pcfg.inputs import SentenceInput
from softcount.models.pcfg.model import (
    PROBABILITIES,
    PCFGModel,
)
from softcount.models.pcfg.parser import ParseBatch, Parser, smooth_probabilities
from softcount.models.pcfg.sampling import sample_trees
from softcount.models.pcfg.text import format_grammar, format_rules
from softcount.models.pcfg.training_data import encode_training_sentences
from softcount.models.pcfg.trees import Tree
from softcount.runtime.threads import use_threads

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


class ParsingEstimator(PartialFitMixin[PCFGModel, SentenceInput, ParseBatch]):
    """The part of `PCFG` that uses its rule probabilities, however they were obtained."""

    max_chart_bytes: float

    @property
    def rules_(self) -> list[str]:
        """The text of each rule, in the order of `probabilities_`."""
        return format_rules(self._model.grammar)

    @property
    def words_(self) -> list[str]:
        """The terminals of the grammar, including word classes."""
        return list(self._model.grammar.words)

    def to_text(self) -> str:
        """Return the grammar in NLTK's format, which `from_text` reads back exactly."""
        return format_grammar(self._model.grammar, self._params[PROBABILITIES])

    @supports_lazy_input
    def score_samples(self, X: object, **fit_params: Any) -> Array:
        """Compute the log-probability of each sentence, summed over its trees.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_sentences,)
            -inf for a sentence with no parse. NaN, with a warning, beyond `max_chart_bytes`.
        """
        with use_threads(self.n_jobs):
            batch = self.encode_inputs(X, **fit_params)[1]
            if batch.length_error:
                issue_warning(batch.length_error)
            return batch.compute_log_probabilities()

    def viterbi(self, X: object, **fit_params: Any) -> tuple[Any, Array]:
        """Find the most probable tree of each sentence, and its log-probability.

        Parameters
        ----------
        X, **fit_params
            As for `parse`.

        Returns
        -------
        trees : Tree, None, or a list of them
            As `parse` returns.
        log_probabilities : ndarray of shape (n_sentences,)
            -inf if the tree needs a rule whose estimated probability is 0.
        """
        self._check_is_fitted()
        batch = self._encode_inputs(
            SentenceInput.from_raw(X, **fit_params, use_tree_brackets=False)
        )
        with use_threads(self.n_jobs):
            trees, log_probabilities = batch.find_best_trees()
        batch.warn_if_unparseable(np.array([0.0 if tree else -np.inf for tree in trees]))
        return trees[0] if batch.inputs.is_single else trees, log_probabilities

    @supports_lazy_input
    def parse(self, X: object, **fit_params: Any) -> Any:
        """Find the most probable tree of each sentence.

        Parameters
        ----------
        X : sentence or list of sentences
            Only the words of a `Tree` are used, so that the result can be evaluated against it.
            To constrain the parse to its brackets, pass it as `brackets` too.
        **fit_params
            `brackets`, as for `fit`.

        Returns
        -------
        Tree, None, or a list of them
            A list unless `X` is one sentence. A sentence with no parse gets None, with a warning.
        """
        return self.viterbi(X, **fit_params)[0]

    predict = parse

    def expected_counts(self, X: object, **fit_params: Any) -> pd.Series:
        """Compute the expected number of uses of each rule in the sentences.

        Parameters
        ----------
        X, **fit_params
            As for `fit`, in memory.

        Returns
        -------
        pandas.Series
            Indexed by `rules_`.
        """
        with use_threads(self.n_jobs):
            counts = self.encode_inputs(X, **fit_params)[1].compute_expected_counts()
        return pd.Series(counts, pd.Index(self.rules_, name="rule"), name="count")

    def span_posteriors(self, sentence: object, **fit_params: Any) -> pd.DataFrame:
        """Compute the posterior probability that each symbol covers each span of one sentence.

        Parameters
        ----------
        sentence : str, list of str or Tree
        **fit_params
            `brackets`, as for `fit`.

        Returns
        -------
        pandas.DataFrame
            A row for each positive `probability` that `symbol` covers `words[start:end]`.

        Raises
        ------
        DataError
            If there are several sentences, or the sentence has no parse.
        """
        return self.encode_inputs(sentence, **fit_params)[1].compute_span_posteriors()

    def sample(
        self, n_samples: int = 1, *, max_length: int = 200, random_state: Seed = None
    ) -> tuple[list[list[str]], list[Tree]]:
        """Draw sentences and their trees.

        Parameters
        ----------
        n_samples : int, default 1
        max_length : int, default 200
            A sentence with more words is rejected and drawn again, with a warning.
        random_state : int or Generator, optional
            By default, that of the estimator.

        Returns
        -------
        sentences : list of list of str
        trees : list of Tree

        Raises
        ------
        DataError
            If almost every sentence exceeds `max_length`.
        """
        rng = self._make_rng(random_state)
        check_integer("n_samples", n_samples)
        check_integer("max_length", max_length)
        grammar, probabilities = self._model.grammar, self._params[PROBABILITIES]
        trees, rejection_count = sample_trees(grammar, probabilities, n_samples, max_length, rng)
        if rejection_count:
            issue_warning(
                f"{rejection_count:,} of {rejection_count + n_samples:,} draws exceeded ",
                Option("max_length", max_length),
                " and were rejected, so the sample is conditional on that length",
            )
        return [list(tree.words) for tree in trees], trees

    def pictures(self, X: object = None, **fit_params: Any) -> list["Picture"]:
        """Return panels with the trees of up to three sentences of `X`, and the top rules."""
        from softcount.models.pcfg.plots import make_pictures  # Matplotlib is slow to import.

        self._check_is_fitted()
        inputs = None if X is None else self.read_inputs(X, **fit_params)
        return make_pictures(self._parser, inputs, self.max_chart_bytes)

    # Estimator hooks

    def _set_fitted_attributes(self) -> None:
        model = self._model
        self._parser = Parser(model.chart_parser, self._params[PROBABILITIES], model.possible_mask)

    def smooth_estimated_zeros(self, params: Params) -> Params:
        """Return `params` with a negligible probability for each unobserved rule."""
        probabilities = params[PROBABILITIES]
        return {PROBABILITIES: smooth_probabilities(probabilities, self._model.possible_mask)}

    def _encode_inputs(self, inputs: SentenceInput) -> ParseBatch:
        return self._parser.encode(inputs, self.max_chart_bytes)

    def _encode_batch(self, X: object, **fit_params: Any) -> EncodedSentences:
        dataset = Dataset(self.read_inputs(X, **fit_params))
        data, notes = encode_training_sentences(
            dataset, self._parser.smoothed, self.max_chart_bytes
        )
        for note in notes:
            issue_warning(note)
        return data.inputs

    def _compute_log_likelihood(self, data: ParseBatch) -> tuple[float, float]:
        log_probabilities, weights = data.compute_log_probabilities(), data.inputs.weights
        if data.too_long_mask.all():
            raise DataError(data.length_error or "")
        data.warn_if_unparseable(log_probabilities)
        weights = weights * ~data.too_long_mask  # As in `fit`, these are not observations.
        total = log_probabilities[weights > 0] @ weights[weights > 0]
        return float(total), float(data.inputs.lengths @ weights)
