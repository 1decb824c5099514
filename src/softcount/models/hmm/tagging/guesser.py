"""A multinomial logistic regression of the state of an unknown word on its spelling."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Self

import numpy as np
import pandas as pd
import scipy
from scipy import sparse
from scipy.special import log_softmax, softmax

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.core.validation import to_float_array
from softcount.data.state import State, get_field, get_list
from softcount.data.word_features import extract_word_features

_MAX_TRAINING_WORDS = 20_000
_MAX_FEATURE_COUNT = 25_000  # Bounds the time and the size of the model file.
_MIN_WORD_WEIGHT = 0.1
# By cross-validation within English, Vietnamese and Chinese training text, as is `_SYMBOL_WEIGHT`.
_RIDGE_PENALTY = 0.1
_MAX_ITERATIONS = 20
_WEIGHT_DECIMALS = 2  # Keeps model files small.
# The weight of the posterior of a word's symbol, which is its class or its case variant.
_SYMBOL_WEIGHT = 0.25
# The same for an untagged word, whose own symbol has learned from its contexts.
_UNTAGGED_SYMBOL_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class StateGuesser:
    """The distribution of the state of a word, given its orthographic features.

    Attributes
    ----------
    features : list of str
    weights : ndarray of shape (n_features, n_states)
    proportions : ndarray of shape (n_states,)
        The positive fraction of the training tokens in each state.
    untagged_words : frozenset of str
        The symbols that are guessed too, because they occurred only in text without tags.
    """

    features: list[str]
    weights: Array
    proportions: Array
    untagged_words: frozenset[str]

    @classmethod
    def from_counts(cls, words: Sequence[str], counts: Array) -> Self | None:
        """Fit the expected `counts` (n_states, n_words) of `words`.

        A word has a weight of at most 1, because unknown words resemble types and not tokens.
        The result is None if no word has a weight of `_MIN_WORD_WEIGHT`.
        """
        totals = counts.sum(axis=0)
        state_counts = counts.sum(axis=1) + 1
        weights = np.minimum(totals, 1.0)
        selected = np.lexsort((totals, -weights.round(6)))[:_MAX_TRAINING_WORDS]
        if not len(selected := selected[weights[selected] >= _MIN_WORD_WEIGHT]):
            return None
        targets = (counts / np.maximum(totals, 1.0)).T[selected]
        rows = [extract_word_features(words[index]) for index in selected]
        feature_counts = Counter(chain.from_iterable(rows))
        features = [name for name, _ in feature_counts.most_common(_MAX_FEATURE_COUNT)]
        coefficients = _fit_coefficients(_make_design(rows, pd.Index(features)), targets)
        proportions = state_counts / state_counts.sum()
        untagged_words = frozenset(compress(words, weights < _MIN_WORD_WEIGHT))
        return cls(features, coefficients.round(_WEIGHT_DECIMALS), proportions, untagged_words)

    @classmethod
    def from_state(cls, state: object, state_count: int) -> Self:
        """Restore the result of `to_state`, or raise `DataError` if a field is invalid."""
        features = get_list(state, "features", str)
        weights, proportions = (
            to_float_array(key, get_field(state, key, list)) for key in ("weights", "proportions")
        )
        is_valid = (
            weights.shape
            == (len(features), state_count)
            == (len(set(features)), *proportions.shape)
            and (np.abs(weights) < 1e6).all()
            and ((proportions > 0) & (proportions <= 1)).all()
        )
        if not is_valid:
            raise DataError(f"guesser must have finite weights for each of {state_count} states")
        return cls(features, weights, proportions, frozenset(get_list(state, "untagged", str)))

    def to_state(self) -> State:
        """Return the attributes as JSON values."""
        return {
            "features": self.features,
            "weights": self.weights.tolist(),
            "proportions": self.proportions.tolist(),
            "untagged": sorted(self.untagged_words),
        }

    def compute_emissions(self, words: Sequence[str], symbol_emissions: Array) -> Array:
        """Redistribute the probability of each word's symbol among the states, by Bayes' rule.

        Parameters
        ----------
        words : sequence of str
        symbol_emissions : ndarray of shape (n_states, n_words)
            The emission probabilities of the symbols of `words`. Their zeros are preserved.

        Returns
        -------
        ndarray of shape (n_states, n_words)
        """
        design = _make_design(list(map(extract_word_features, words)), self._feature_index)
        posteriors = softmax(design @ self.weights, axis=1).T
        marginals = self.proportions @ symbol_emissions
        guessed = posteriors * marginals / self.proportions[:, None] * (symbol_emissions > 0)
        is_untagged = [word in self.untagged_words for word in words]
        weights = np.where(is_untagged, _UNTAGGED_SYMBOL_WEIGHT, _SYMBOL_WEIGHT)
        return np.minimum(weights * symbol_emissions + (1 - weights) * guessed, 1.0)

    @cached_property
    def _feature_index(self) -> pd.Index:
        return pd.Index(self.features)


def _make_design(rows: list[list[str]], features: pd.Index) -> sparse.csr_array:
    """Return the indicators (len(rows), len(features)); other features are ignored."""
    columns = features.get_indexer(list(chain.from_iterable(rows)))
    bounds = np.cumsum([0, *map(len, rows)])
    entries = (columns >= 0).astype(np.float64), np.maximum(columns, 0), bounds
    return sparse.csr_array(entries, shape=(len(rows), len(features)))


def _fit_coefficients(design: sparse.csr_array, targets: Array) -> Array:
    """Minimize the penalized cross-entropy with the weighted `targets` (n_words, n_states)."""
    row_weights = targets.sum(axis=1, keepdims=True)
    # A diagonal preconditioner, without which frequent features slow L-BFGS down.
    scales = (_RIDGE_PENALTY + 0.1 * (design.T @ row_weights)) ** -0.5

    def compute_loss(scaled: Array) -> tuple[float, Array]:
        coefficients = scales * scaled.reshape(len(scales), -1)
        log_posteriors = log_softmax(design @ coefficients, axis=1)
        loss = _RIDGE_PENALTY / 2 * np.sum(coefficients**2) - np.sum(targets * log_posteriors)
        residuals = row_weights * np.exp(log_posteriors) - targets
        return loss, (scales * (design.T @ residuals + _RIDGE_PENALTY * coefficients)).ravel()

    start = np.zeros(len(scales) * targets.shape[1])
    options = {"maxiter": _MAX_ITERATIONS, "maxcor": 5}
    solution = scipy.optimize.minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", options=options
    ).x
    return scales * solution.reshape(len(scales), -1)
