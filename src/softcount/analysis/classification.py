"""How clearly a mixture or a hidden Markov model assigns rows to its components."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.data.weights import compute_weight_scale
from softcount.models.components.tabular_estimator import TabularEstimator, sum_entropies
from softcount.runtime.threads import map_rows, use_threads


@dataclass(frozen=True, eq=False)
class Classification:
    """Sums over the posteriors of the rows.

    Attributes
    ----------
    total_entropy : float
    counts : ndarray of shape (K, K)
        The expected number of rows of each component, by the most probable component.
    """

    total_entropy: float
    counts: Array

    @classmethod
    def from_data(cls, model: TabularEstimator[Any], X: Any, fit_params: Mapping[str, Any]) -> Self:
        """Compute the posteriors of `X` under `model`, and sum them."""
        with use_threads(model.n_jobs):
            data, fitted = model.encode_inputs(X, **fit_params)[1], model.fitted_
            posteriors = fitted.model.make_evaluator(data).compute_posteriors(fitted.params)
            weights = data.row_weights * compute_weight_scale(data.weights)
            return cls.from_posteriors(posteriors, weights)

    @classmethod
    def from_posteriors(cls, posteriors: Array, weights: Array) -> Self:
        """Sum `posteriors` (N, K) with the row `weights` (N,)."""

        def sum_block(rows: slice) -> Array:
            block = posteriors[rows]
            is_assigned = block.argmax(axis=1) == np.arange(block.shape[1])[:, None]
            return is_assigned * weights[rows] @ block

        counts = np.sum(map_rows(sum_block, posteriors), axis=0)
        return cls(sum_entropies(posteriors, weights), counts)

    @property
    def relative_entropy(self) -> float:
        """From 0 for uniform posteriors to 1 for certain ones. NaN for a single component."""
        max_entropy = self.counts.sum() * np.log(len(self.counts))
        return float(1 - self.total_entropy / max_entropy) if max_entropy else np.nan

    @property
    def proportions(self) -> Array:
        """The expected fraction (K,) of the rows in each component."""
        return self.counts.sum(axis=0) / self.counts.sum()

    @property
    def smallest_class(self) -> float:
        """The expected fraction of the rows in the smallest component."""
        return float(self.proportions.min())

    def make_table(self, names: list[Any]) -> pd.DataFrame:
        """Return the mean posteriors of the rows that are assigned to each component."""
        totals = self.counts.sum(axis=1, keepdims=True)
        means = self.counts / np.where(totals, totals, np.nan)
        return pd.DataFrame(means, pd.Index(names, name="assigned"), names)
