"""Optional methods of a family. A family opts in by defining them, without inheriting.

`ColumnGroup` and `ProductEmission` apply the default that each protocol names. In all methods,
`params` holds the family's parameters for K components, and `rows` comes from its `encode`.
"""

from collections.abc import Hashable, Sequence
from typing import Protocol, runtime_checkable

from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.column_statistics import TableStatistics
from softcount.families.base import EncodedRows, Family


@runtime_checkable
class SupportsCachedEncoding(Protocol):
    """Avoids parsing the training cells twice. Default: `Family.encode`."""

    def encode_cached(self, columns: TableStatistics) -> EncodedRows:
        """Return ``encode(columns.table)``, computed from the cells that `bind` parsed."""


@runtime_checkable
class SupportsColumnCount(Protocol):
    """For `from_params`. Default: the second axis of the location parameter is the columns."""

    def infer_column_count(self, shape: tuple[int, ...]) -> int:
        """Return D, given the `shape` of the location parameter."""


@runtime_checkable
class SupportsEmbedding(Protocol):
    """For the clustering that initializes a fit. Default: the standardized encoded rows."""

    def embed_rows(self, rows: EncodedRows) -> Array:
        """Return finite points (N, E) whose spread within a component is about 1."""


@runtime_checkable
class SupportsSmoothing(Protocol):
    """Moves a start off the boundary, which EM never leaves. Default: `interpolate_params`."""

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Return `params` moved towards `pooled`, the estimate from all rows."""


@runtime_checkable
class SupportsRecentring(Protocol):
    """For online EM, if the statistics depend on the parameters. Default: they do not."""

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Return `stats`, which are moments about `old`, as moments about `new`."""


@runtime_checkable
class SupportsRunAxis(Protocol):
    """For stacked runs, if components share entries. Default: `m_step` of all R x K components."""

    def m_step_stacked(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        """Run the M-step on `stats` and `params` that have a leading run axis; `fixed` has none."""


@runtime_checkable
class SupportsCollapseCheck(Protocol):
    """For a family whose likelihood is unbounded. Default: no component is collapsed."""

    def get_min_row_count(self) -> float:
        """Return the number of distinct rows below which a component is degenerate."""

    def find_collapsed(self, params: Params) -> Array:
        """Return a mask (K,) of the components at the variance floor in a non-constant column."""


@runtime_checkable
class SupportsSeparationCheck(Protocol):
    """Refines `SupportsCollapseCheck`. Default: no component is narrow, and none is separated."""

    def find_narrow(self, params: Params, counts: Array, is_small: Array) -> Array:
        """Return a mask (K,) of the components that fit rounding or a few nearly coplanar rows.

        `counts` (K,) is the weight of each component, and `is_small` marks those with few rows.
        For stacked runs, both of these and the result have shape (R, K).
        """

    def find_separated_pairs(self, params: Params) -> Array:
        """Return a mask (K, K): whether a column separates component k from component l."""


@runtime_checkable
class SupportsRankCheck(Protocol):
    """For a family with covariance matrices. Default: none is singular."""

    def find_singular(self, params: Params) -> Array:
        """Return a mask (K,): at the variance floor in a direction that is not one column."""


@runtime_checkable
class SupportsOutlierCheck(Protocol):
    """For a family that is sensitive to outliers. Default: outliers are not looked for."""

    def find_overdispersed(self, params: Params) -> Array:
        """Return a mask (K,) of the components that are far wider than the data's clusters."""


@runtime_checkable
class SupportsTrialCount(Protocol):
    """For a location parameter whose estimate can be 0. Default: predictions use it unchanged."""

    def get_trial_count(self) -> Array | float:
        """Return the number of trials in one row, for all columns or for each (D,)."""


@runtime_checkable
class SupportsOrdering(Protocol):
    """For the order of the fitted components. Default: the means."""

    def get_sort_keys(self, params: Params) -> Array:
        """Return keys (K, D), scaled so that a difference under 0.001 is a tie."""


@runtime_checkable
class SupportsImputation(Protocol):
    """Default: the posterior average of the means, which is exact for independent columns."""

    def impute(self, params: Params, rows: EncodedRows, posteriors: Array) -> Sequence[Array]:
        """Return D columns (N,) of predictions, given `posteriors` (N, K).

        Only the predictions for missing cells are used.
        """


@runtime_checkable
class SupportsConditionalSampling(Protocol):
    """For the bootstrap, if the density is conditional on part of a row. Default: `sample`."""

    def sample_like(
        self, params: Params, components: Array, rows: EncodedRows, rng: Rng
    ) -> EncodedRows:
        """Return encoded draws from `components` (N,), conditioned and masked like `rows`."""


@runtime_checkable
class SupportsDescription(Protocol):
    """For the parameter table of a summary. Default: mean, sd and the parameters."""

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the displayed quantities by name, as arrays that broadcast to (K, D)."""


@runtime_checkable
class SupportsCovariances(Protocol):
    """For an elliptical family, whose summary has correlations and whose plot has ellipses."""

    def get_covariances(self, params: Params) -> Array:
        """Return variances (K, D), or matrices (K, D, D), or one shared matrix (1, D, D)."""


@runtime_checkable
class SupportsLevels(Protocol):
    """For columns of categories, which are shown as probabilities instead of moments.

    Attributes
    ----------
    levels_ : list of list
        The categories of each column.
    pseudocount : float
        The prior count of each category.
    """

    levels_: list[list[Hashable]]
    pseudocount: float

    def get_level_probabilities(self, params: Params) -> list[Array]:
        """Return, for each column with V levels, their probabilities (K, V)."""


@runtime_checkable
class SupportsProportions(Protocol):
    """For columns that are the outcomes of one distribution, which is shown as a whole."""

    def get_proportions(self, params: Params) -> Array:
        """Return the probability of each column (K, D); rows sum to 1."""


def interpolate_params(params: Params, pooled: Params) -> Params:
    """Move parameters a tenth of the way to the pooled estimate.

    Parameters
    ----------
    params, pooled : dict of str to ndarray

    Returns
    -------
    dict of str to ndarray
    """
    return {name: 0.9 * value + 0.1 * pooled[name] for name, value in params.items()}


def impute_rows(
    family: Family, params: Params, rows: EncodedRows, posteriors: Array
) -> Sequence[Array]:
    """Predict every cell with `SupportsImputation`, or with its default.

    Parameters
    ----------
    family : Family
    params : dict of str to ndarray
    rows : ndarray or sparse array with N rows
    posteriors : ndarray of shape (N, K)

    Returns
    -------
    sequence of ndarray
        D columns of shape (N,).
    """
    if isinstance(family, SupportsImputation):
        return family.impute(params, rows, posteriors)
    return list((posteriors @ family.get_moments(params).means).T)
