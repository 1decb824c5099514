"""The Poisson family."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softcount.core.domains import Domain, NonNegative
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.table import Table
from softcount.families.base import COLUMNWISE_AXES, Family, Moments, safe_divide
from softcount.families.count_encoding import center_observed, encode_counts
from softcount.families.densities import LinearDensity, safe_log, split_feature_blocks


@dataclass
class Poisson(Family):
    """Counts, independent across columns given the component. The parameter is `rates` (K, D)."""

    name = "poisson"
    location_parameter = "rates"
    supports_stacking = True

    def encode(self, table: Table) -> Array:
        return encode_counts(table)

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        return {"rates": NonNegative((n_components, self.n_columns_), axes=COLUMNWISE_AXES)}

    def get_default_params(self, n_components: int) -> Params:
        return {"rates": np.ones((n_components, self.n_columns_))}

    def make_density(self, params: Params) -> LinearDensity:
        blocks = safe_log(params["rates"]), -params["rates"]
        return LinearDensity.from_blocks(*blocks, effective_feature_count=self.n_columns_)

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        totals, observed_counts = split_feature_blocks(stats["sums"], 2)
        return {"rates": safe_divide(totals, observed_counts, params["rates"])}

    def get_moments(self, params: Params) -> Moments:
        return Moments(params["rates"], params["rates"])

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        return list(rng.poisson(params["rates"][components]).T)

    def embed_rows(self, rows: Array) -> Array:
        """Return the centred variance-stabilizing transform (N, D) of the counts."""
        counts, is_observed = split_feature_blocks(rows, 2)
        return center_observed(2 * np.sqrt(counts), is_observed)

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Raise each rate to at least a tenth of ``min(pooled rate, 1)``."""
        return {"rates": np.maximum(params["rates"], 0.1 * np.minimum(pooled["rates"], 1.0))}

    def get_trial_count(self) -> float:
        """Return 1, the exposure of a row."""
        return 1.0

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the rate (K, D)."""
        return {"rate": params["rates"]}
