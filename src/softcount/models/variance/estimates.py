"""Quantities derived from fitted variances: standard errors, variance fractions and predictions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.core.validation import to_float_array
from softcount.data.state import State, get_field, get_list
from softcount.models.variance.data import DecorrelatedData
from softcount.models.variance.equations import Equations
from softcount.models.variance.terms import RandomTerm


@dataclass(frozen=True, eq=False)
class TermEstimates:
    """The predictions for a random term with G levels and q effects.

    Attributes
    ----------
    names : list of length G
    effects : ndarray of shape (G, 2 q + 1)
        The best linear unbiased predictions (BLUP), their standard errors, and the record count.
    moments : ndarray of shape (q, q)
        The mean products of the term's columns over the records, times the mean diagonal of the
        kinship matrix. Their inner product with the covariance is the variance of a record.
    """

    names: list[Hashable]
    effects: Array
    moments: Array

    @classmethod
    def from_equations(cls, equations: Equations, data: DecorrelatedData, index: int) -> Self:
        """Predict the effects of term `index`."""
        term, (values, covariances) = data.terms[index], equations.predict_effects(index, data)
        inverse = np.linalg.inv(term.factor)
        variances = np.maximum(np.einsum("ab,gbc,ac->ga", inverse, covariances, inverse), 0.0)
        effects = np.column_stack([values @ inverse.T, np.sqrt(variances), term.record_counts])
        return cls(term.kinship.names, effects, term.factor.T @ term.factor * term.mean_diagonal)

    @classmethod
    def from_state(cls, state: State, size: int) -> Self:
        """Invert `to_state` for `size` effects. Raise a `DataError` if a field is invalid."""
        names = get_list(state, "names", Hashable)
        effects = read_array(state, "effects", (len(names), 2 * size + 1))
        moments = read_array(state, "self_kinship", (size, size))
        is_finite = np.isfinite(effects).all() and np.isfinite(moments).all()
        if not (is_finite and (np.diag(moments) >= 0).all()):
            raise DataError("'effects' must be finite, and 'self_kinship' finite and non-negative")
        return cls(names, effects, moments)

    def to_state(self) -> State:
        """Return the fields under their model-file keys."""
        moments = self.moments.item() if self.moments.size == 1 else self.moments
        return {"names": self.names, "effects": self.effects, "self_kinship": moments}

    @property
    def values(self) -> Array:
        """The predicted effects, with shape (G, q)."""
        return self.effects[:, : len(self.moments)]

    def make_table(self, term: RandomTerm, effect_index: int) -> pd.DataFrame:
        """Return one effect by level, in the columns `value`, `standard_error` and `n_records`."""
        index = pd.Index(self.names, name=term.name, tupleize_cols=False)
        columns = {
            "value": self.effects[:, effect_index],
            "standard_error": self.effects[:, len(self.moments) + effect_index],
            "n_records": self.effects[:, -1].astype(int),
        }
        return pd.DataFrame(columns, index)


@dataclass(frozen=True, eq=False)
class Estimates:
    """The results of a fit that depend on the training data as well as on the parameters.

    Attributes
    ----------
    terms : list of TermEstimates
    standard_errors : ndarray
        Of the coefficients, the lower triangle of each term's covariance, the residual variance,
        the fractions of `make_fraction_weights`, and the correlations. NaN on a boundary.
    """

    terms: list[TermEstimates]
    standard_errors: Array

    @classmethod
    def from_terms(cls, n_coefficients: int, terms: Sequence[RandomTerm]) -> Self:
        """Return no random effects and standard errors of 0, for a model without training data."""
        sizes = [len(term.effect_names) for term in terms]
        empty = [TermEstimates([], np.zeros((0, 2 * size + 1)), np.eye(size)) for size in sizes]
        return cls(empty, np.zeros(_count_errors(n_coefficients, sizes)))

    @classmethod
    def from_state(cls, state: State, n_coefficients: int, terms: Sequence[RandomTerm]) -> Self:
        """Invert `to_state`. Raise a `DataError` if a field is missing or invalid."""
        states = [state, *(get_list(state, "other_terms", dict) if len(terms) > 1 else ())]
        if len(states) != len(terms):
            raise DataError(f"'other_terms' must have {len(terms) - 1} entries")
        sizes = [len(term.effect_names) for term in terms]
        error_count = _count_errors(n_coefficients, sizes)
        correlation_count = sum(size * (size - 1) // 2 for size in sizes)
        stored = to_float_array("'errors'", get_field(state, "errors"))
        if stored.shape == (error_count - correlation_count,):
            # The errors of the correlations are optional.
            state = state | {"errors": np.r_[stored, [-1.0] * correlation_count]}
        errors = read_array(state, "errors", (error_count,))
        return cls(
            list(map(TermEstimates.from_state, states, sizes)), np.where(errors < 0, np.nan, errors)
        )

    def to_state(self) -> State:
        """Return the fields under their model-file keys."""
        first, *others = (term.to_state() for term in self.terms)
        errors = np.nan_to_num(self.standard_errors, nan=-1.0)  # JSON has no NaN.
        return {**first, "errors": errors} | ({"other_terms": others} if others else {})


def make_fraction_weights(term_count: int) -> Array:
    """Return a row that sums the terms and, if there are several, a row that selects each."""
    weights = np.vstack([np.ones(term_count), np.eye(term_count)[: term_count * (term_count > 1)]])
    return np.column_stack([weights, np.zeros(len(weights))])  # The last column is the residual.


def read_array(state: State, key: str, shape: tuple[int, ...]) -> Array:
    """Return `state[key]` as a float array of `shape`, or raise a `DataError`."""
    array = to_float_array(repr(key), get_field(state, key))
    if array.size != np.prod(shape):
        raise DataError(f"{key!r} has shape {array.shape}; it must have shape {shape}")
    return array.reshape(shape)


def _count_errors(n_coefficients: int, sizes: Sequence[int]) -> int:
    entry_count = sum(size**2 for size in sizes) + 1  # With the correlations.
    return n_coefficients + entry_count + len(make_fraction_weights(len(sizes)))
