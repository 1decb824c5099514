"""The multinomial family, for counts such as the words of a document."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from softcount.core.domains import Domain, Simplex
from softcount.core.errors import DataError
from softcount.core.priors import compute_dirichlet_log_prior
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_integer, check_non_negative
from softcount.data.column_statistics import ColumnStatistics
from softcount.data.table import Table
from softcount.families.base import COLUMNWISE_AXES, Family, Moments
from softcount.families.count_encoding import encode_sparse_counts, split_counts
from softcount.families.densities import MultinomialDensity

# The floors of all columns sum to this probability.
_TOTAL_FLOOR = 1e-10
_EMBEDDING_SIZE = 32
_MAX_DENSE_CELLS = 1 << 20


class _FlooredSimplex(Simplex):
    def clip_to_bounds(self, value: Array) -> Array:
        return _apply_floor(value)


@dataclass
class Multinomial(Family):
    """A row's counts, conditional on their total. The parameter is `probabilities` (K, D).

    A sparse matrix stays sparse. Fitted probabilities are at least 1e-10 / D, so no new row is
    impossible. A row with missing cells is multinomial in its observed columns.

    Parameters
    ----------
    pseudocount : float, default 0
        Added to every expected count: a Dirichlet prior with concentration `1 + pseudocount`.
    total : int, optional
        The total of each row that `sample` draws. By default, the median in training, or else 1.

    Attributes
    ----------
    total_ : int
        The value of `total` in use.
    """

    pseudocount: float = 0.0
    total: int | None = None

    name = "multinomial"
    location_parameter = "probabilities"
    supports_stacking = True
    serialized_attributes = ("total_",)

    if TYPE_CHECKING:  # At run time, fields would be settings.
        total_: int = field(init=False)

    def __post_init__(self) -> None:
        check_non_negative("pseudocount", self.pseudocount)
        if self.total is not None:
            check_integer("total", self.total)

    def bind(self, columns: ColumnStatistics) -> Self:
        if columns.has_data and len(columns.names) < 2:
            raise DataError(
                "a multinomial needs a column of counts for each outcome; for one column, "
                "use Categorical or Poisson"
            )
        family = super().bind(columns)
        median_total = columns.median_total  # Raises if every count is 0.
        family.total_ = self.total or median_total
        return family

    def encode(self, table: Table) -> sparse.csr_array:
        return encode_sparse_counts(table)

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        shape = (n_components, self.n_columns_)
        return {"probabilities": _FlooredSimplex(shape, axes=COLUMNWISE_AXES)}

    def get_default_params(self, n_components: int) -> Params:
        return {"probabilities": np.full((n_components, self.n_columns_), 1 / self.n_columns_)}

    def make_density(self, params: Params) -> MultinomialDensity:
        return MultinomialDensity(params["probabilities"], min(self.n_columns_, 4 * self.total_))

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        return {"probabilities": _apply_floor(stats["sums"][:, :-1] + self.pseudocount)}

    def log_prior(self, params: Params) -> float:
        return compute_dirichlet_log_prior(params["probabilities"], self.pseudocount)

    def get_moments(self, params: Params) -> Moments:
        means = params["probabilities"] * self.total_
        return Moments(means, means * (1 - params["probabilities"]))

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        probabilities = params["probabilities"] / params["probabilities"].sum(axis=1, keepdims=True)
        return list(rng.multinomial(self.total_, probabilities[components]).T)

    def sample_like(
        self, params: Params, components: Array, rows: sparse.csr_array, rng: Rng
    ) -> sparse.csr_array:
        """Return encoded draws from `components`, with the totals and missing cells of `rows`."""
        counts, missing_mask = split_counts(rows)
        totals, blocks = counts.sum(axis=1).astype(np.int64), []
        block_size = max(1, _MAX_DENSE_CELLS // self.n_columns_)
        for start in range(0, len(totals), block_size):
            block = slice(start, start + block_size)
            is_missing = missing_mask[block].toarray()
            probabilities = np.where(is_missing, 0.0, params["probabilities"][components[block]])
            probabilities /= np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-300)
            samples = rng.multinomial(totals[block], probabilities)
            blocks.append(sparse.csr_array(np.where(is_missing, np.nan, samples)))
        return self.encode(Table(sparse.vstack(blocks, format="csr"), range(self.n_columns_)))

    def impute(self, params: Params, rows: sparse.csr_array, posteriors: Array) -> Sequence[Array]:
        """Predict counts in proportion to a row's observed counts or, with none, to `total_`."""
        counts, missing_mask = split_counts(rows)
        probabilities, is_observed = params["probabilities"], ~missing_mask.toarray()
        totals = counts.sum(axis=1)[:, None] / np.maximum(is_observed @ probabilities.T, 1e-200)
        totals[~is_observed.any(axis=1)] = self.total_
        return list(((posteriors * totals) @ probabilities).T)

    def embed_rows(self, rows: sparse.csr_array) -> Array:
        """Return the square roots of the proportions, reduced by truncated SVD if D is large."""
        from sklearn.utils.extmath import randomized_svd

        counts = split_counts(rows)[0]
        totals = np.maximum(counts.sum(axis=1), 1.0)
        roots = (sparse.diags_array(4 * np.median(totals) / totals) @ counts).sqrt()
        if self.n_columns_ <= 2 * _EMBEDDING_SIZE:
            return roots.toarray()
        vectors, singular_values, _ = randomized_svd(
            roots, _EMBEDDING_SIZE, n_iter=2, random_state=0
        )
        return vectors * singular_values

    def get_proportions(self, params: Params) -> Array:
        """Return the probability of each column (K, D)."""
        return params["probabilities"]

    def get_sort_keys(self, params: Params) -> Array:
        """Return the probabilities (K, D), which do not depend on `total_`."""
        return params["probabilities"]

    def get_trial_count(self) -> float:
        """Return the typical total of a row."""
        return self.total_

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the probability (K, D)."""
        return {"probability": params["probabilities"]}


def _apply_floor(weights: Array) -> Array:
    """Floor unnormalized probabilities (K, D), relative to each row's sum."""
    return np.maximum(weights, _TOTAL_FLOOR * weights.mean(axis=-1, keepdims=True), order="C")
