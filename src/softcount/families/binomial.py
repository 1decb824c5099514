"""The binomial family."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from softcount.core.domains import Domain, Probability
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_argument, check_integer
from softcount.data.column_statistics import ColumnStatistics
from softcount.data.table import Table
from softcount.families.base import COLUMNWISE_AXES, Family, Moments, safe_divide
from softcount.families.count_encoding import center_observed, encode_counts
from softcount.families.densities import LinearDensity, safe_log, split_feature_blocks


@dataclass
class Binomial(Family):
    """Successes out of `trials`, independent across columns given the component.

    The parameter is `probabilities` (K, D). The likelihood includes the binomial coefficient.

    Parameters
    ----------
    trials : int or sequence of int
        One number for all columns, or one for each.
    """

    trials: int | Sequence[int]

    name = "binomial"
    location_parameter = "probabilities"
    supports_stacking = True
    summary_settings = ("trials",)

    def __post_init__(self) -> None:
        for trials in np.ravel(self.trials).tolist():
            check_integer("trials", trials)
            check_argument(trials <= 2**53, "trials", trials, "at most 2**53")
        check_argument(np.size(self.trials), "trials", self.trials, "at least one number")

    def bind(self, columns: ColumnStatistics) -> Self:
        n_columns = len(columns.names)
        is_valid = np.shape(self.trials) in ((), (n_columns,))
        expected = f"one number, or one for each of {n_columns} columns"
        check_argument(is_valid, "trials", self.trials, expected)
        return super().bind(columns)

    def encode(self, table: Table) -> Array:
        return encode_counts(table, np.full(self.n_columns_, self.trials))

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        return {"probabilities": Probability((n_components, self.n_columns_), axes=COLUMNWISE_AXES)}

    def get_default_params(self, n_components: int) -> Params:
        return {"probabilities": np.full((n_components, self.n_columns_), 0.5)}

    def make_density(self, params: Params) -> LinearDensity:
        blocks = safe_log(params["probabilities"]), safe_log(1 - params["probabilities"])
        return LinearDensity.from_blocks(*blocks, effective_feature_count=self.n_columns_)

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        successes, failures = split_feature_blocks(stats["sums"], 2)
        probabilities = safe_divide(successes, successes + failures, params["probabilities"])
        return {"probabilities": probabilities}

    def get_moments(self, params: Params) -> Moments:
        means = params["probabilities"] * np.asarray(self.trials)
        return Moments(means, means * (1 - params["probabilities"]))

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        return list(rng.binomial(np.asarray(self.trials), params["probabilities"][components]).T)

    def embed_rows(self, rows: Array) -> Array:
        """Return the centred arcsine square root transform (N, D) of the success fractions."""
        successes, failures = split_feature_blocks(rows, 2)
        angles = np.arctan2(np.sqrt(successes), np.sqrt(failures))
        return center_observed(angles * np.sqrt(self.trials), successes + failures > 0)

    def get_trial_count(self) -> Array:
        """Return `trials`."""
        return np.asarray(self.trials)

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the success probability (K, D)."""
        return {"probability": params["probabilities"]}
