"""Inside-outside and Viterbi for encoded sentences, by the fastest method that is exact."""

import numpy as np

from softcount.core.types import Array
from softcount.models.pcfg.data import EncodedSentences
from softcount.models.pcfg.dense import DenseGrammar
from softcount.models.pcfg.grammar import Grammar
from softcount.models.pcfg.sparse import SparseGrammar


class ChartParser:
    """The chart algorithms of one set of rules, for any rule probabilities.

    A dense grammar in Chomsky normal form is parsed with matrix products in float64. Any other
    grammar, and any sentence for which those products may have underflowed, is parsed with the
    sparse chart in extended range.

    Parameters
    ----------
    grammar : Grammar

    Attributes
    ----------
    grammar : Grammar
    sparse : SparseGrammar
    dense : DenseGrammar or None
    """

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self.sparse = SparseGrammar(grammar)
        self.dense = DenseGrammar.from_grammar_if_dense(grammar)

    def run_inside_outside(
        self, probabilities: Array, sentences: EncodedSentences, count_rules: bool
    ) -> tuple[Array, Array]:
        """Run the inside pass and, optionally, the outside pass.

        Parameters
        ----------
        probabilities : ndarray of shape (n_rules,)
        sentences : EncodedSentences
        count_rules : bool
            Whether to run the outside pass.

        Returns
        -------
        log_probabilities : ndarray of shape (n_sentences,)
            -inf for a sentence with no parse.
        counts : ndarray of shape (n_rules,)
            The weighted expected count of each rule. Empty unless `count_rules`.
        """
        if not len(sentences):
            return np.empty(0), np.zeros(len(probabilities) if count_rules else 0)
        log_probabilities, counts = (self.dense or self.sparse).run_inside_outside(
            probabilities, sentences, count_rules
        )
        if (underflow_mask := np.isnan(log_probabilities)).any():
            log_probabilities[underflow_mask], remaining_counts = self.sparse.run_inside_outside(
                probabilities, sentences.select_items(underflow_mask), count_rules
            )
            counts += remaining_counts
        return log_probabilities, counts

    def find_best_derivations(
        self, probabilities: Array, sentences: EncodedSentences
    ) -> tuple[Array, list[list[int]]]:
        """Find the most probable derivation of each sentence.

        Parameters
        ----------
        probabilities : ndarray of shape (n_rules,)
        sentences : EncodedSentences

        Returns
        -------
        log_probabilities : ndarray of shape (n_sentences,)
            -inf for a sentence with no parse.
        derivations : list of list of int
            The rule indices of each leftmost derivation. Empty for a sentence with no parse.
        """
        if not len(sentences):
            return np.empty(0), []
        log_probabilities, derivations = (self.dense or self.sparse).find_best_derivations(
            probabilities, sentences
        )
        if (underflow_indices := np.flatnonzero(np.isnan(log_probabilities))).size:
            exact_values, exact_derivations = self.sparse.find_best_derivations(
                probabilities, sentences.select_items(underflow_indices)
            )
            log_probabilities[underflow_indices] = exact_values
            for index, rules in zip(underflow_indices, exact_derivations, strict=True):
                derivations[index] = rules
        return log_probabilities, derivations
