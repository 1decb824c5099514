"""The density forms: plain data that a family produces and a back end evaluates.

A form holds the parameters of all K components. It defines the layout of the encoded rows, the
log-density of a row, and the names and shapes of the statistics that `Family.m_step` receives.
Every statistic is a sum over rows, weighted by responsibility times row weight, so statistics add
across shards. Missing cells are marginalized.

Shapes use N for rows, K for components, D for columns, F for features and V for codes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from softcount.core.types import Array, Stats

LOG_ZERO = -1e300
"""A finite substitute for log(0) in matrix products, where 0 * -inf would be NaN."""


def safe_log(values: Array) -> Array:
    """Compute logarithms for use as coefficients.

    Parameters
    ----------
    values : ndarray
        Non-negative numbers.

    Returns
    -------
    ndarray
        ``log(values)``, with `LOG_ZERO` where a value is 0.
    """
    return np.log(values, out=np.full(values.shape, LOG_ZERO), where=values > 0)


@dataclass(frozen=True, eq=False)
class LinearDensity:
    """An exponential family: ``log p(row | k) = coefficients[k] @ row``.

    Rows are finite float64 features of shape (N, F). The statistic is ``"sums"`` (K, F), the
    weighted sum of the rows.

    Attributes
    ----------
    coefficients : ndarray of shape (K, F)
        Finite numbers; see `safe_log`.
    effective_feature_count : int, optional
        The row width that cost estimates assume; by default F. It does not affect the density.
    """

    coefficients: Array
    effective_feature_count: int | None = None

    @classmethod
    def from_blocks(cls, *blocks: Array, effective_feature_count: int | None = None) -> Self:
        """Create the density of rows that consist of feature blocks and a log base measure.

        Parameters
        ----------
        *blocks : ndarray of shape (K, D)
            The coefficients of each block. The last feature has coefficient 1.
        effective_feature_count : int, optional
            See the class attribute.

        Returns
        -------
        LinearDensity
            A density with ``F = len(blocks) * D + 1``.
        """
        ones = np.ones((len(blocks[0]), 1))
        return cls(np.concatenate([*blocks, ones], axis=1), effective_feature_count)


def split_feature_blocks(features: Array, block_count: int) -> list[Array]:
    """Split the rows or the statistic of `LinearDensity.from_blocks` into its blocks.

    Parameters
    ----------
    features : ndarray of shape (M, block_count * D + 1)
    block_count : int

    Returns
    -------
    list of ndarray of shape (M, D)
        Views, without the log base measure.
    """
    width = (features.shape[1] - 1) // block_count
    return [features[:, index * width : (index + 1) * width] for index in range(block_count)]


@dataclass(frozen=True, eq=False)
class LookupDensity:
    """Independent categorical columns: ``p(row | k) = prod(probabilities[k, row])``.

    Rows are uint32 codes of shape (N, D). Each column has a separate range of codes, and code V
    marks a missing cell, which has probability 1. The statistic is ``"counts"`` (K, V), the
    weighted count of each code.

    Attributes
    ----------
    probabilities : ndarray of shape (K, V)
    """

    probabilities: Array


@dataclass(frozen=True, eq=False)
class GaussianDensity:
    """A multivariate Gaussian.

    Rows are float64 values of shape (N, D), with NaN where missing. The statistics are moments of
    the deviations ``row - means[k]``:

    ============= ========= ===========
    Statistic     Diagonal  Correlated
    ============= ========= ===========
    ``"counts"``  (K, D)    (K, 1)
    ``"sums"``    (K, D)    (K, D)
    ``"squares"`` (K, D)    (K, D, D)
    ============= ========= ===========

    Diagonal statistics cover the observed cells only. Correlated statistics are expectations of
    the complete row, given its observed cells.

    Attributes
    ----------
    means : ndarray of shape (K, D)
    covariances : ndarray of shape (K, D), (K, D, D) or (1, D, D)
        Variances, one matrix for each component, or one matrix for all components.
    variance_floor : ndarray of shape (D,)
        The lower bound of the M-step. An eigenvalue at this bound is treated as exactly equal to
        it in the log-determinant.
    expects_missing : bool, default False
        Whether cost estimates assume missing cells. It does not affect the density.
    """

    means: Array
    covariances: Array
    variance_floor: Array
    expects_missing: bool = False

    @property
    def is_diagonal(self) -> bool:
        """Whether `covariances` holds variances only."""
        return self.covariances.ndim == 2


@dataclass(frozen=True, eq=False)
class StudentDensity:
    """A multivariate Student's t.

    Rows are as for `GaussianDensity`. A row with p observed cells at squared Mahalanobis distance
    δ has the scale weight ``u = (df + p) / (df + δ)``. The statistics are those of `gaussian` with
    each row also weighted by u (the conditional covariance of missing cells is not), and:

    - ``"rows"``: ``"counts"`` without the factor u, in the same shape.
    - ``"total"``, ``"weight"`` (K,): the weighted sums of 1 and of u.
    - ``"slope"``, ``"curvature"`` (K,): the weighted sums of the first and second derivatives of
      the log-density with respect to the degrees of freedom.

    Attributes
    ----------
    gaussian : GaussianDensity
        The locations and scale matrices.
    degrees_of_freedom : ndarray of shape (K,)
    """

    gaussian: GaussianDensity
    degrees_of_freedom: Array


@dataclass(frozen=True, eq=False)
class MultinomialDensity:
    """Counts conditional on their total.

    Rows are a CSR array of shape (N, D + 1): the counts, with NaN where missing, and then the log
    multinomial coefficient. For a row with missing cells, the probabilities are renormalized over
    its observed columns. The statistic is ``"sums"`` (K, D + 1), the weighted sum of the rows with
    each missing count replaced by its expectation.

    Attributes
    ----------
    probabilities : ndarray of shape (K, D)
    effective_feature_count : int
        The row width that cost estimates assume. It does not affect the density.
    """

    probabilities: Array
    effective_feature_count: int


@dataclass(frozen=True, eq=False)
class CustomDensity:
    """Any density, as two NumPy functions. Only the CPU back end evaluates it.

    Rows are a two-dimensional array, as `Family.encode` returns it. Both functions receive blocks
    of rows, possibly on several threads at once, and must not modify their arguments. A block can
    contain repeated rows with responsibility 0.

    Attributes
    ----------
    log_density : callable
        ``log_density(rows)`` returns the log-density of each row under each component, with shape
        (N, K). An impossible row has ``-inf``.
    compute_stats : callable
        ``compute_stats(rows, responsibilities)`` returns a dict of arrays that add across blocks.
        `responsibilities` has shape (N, K) and includes the row weights.
    """

    log_density: Callable[[Array], Array]
    compute_stats: Callable[[Array, Array], Stats]


Density: TypeAlias = (
    LinearDensity
    | LookupDensity
    | GaussianDensity
    | StudentDensity
    | MultinomialDensity
    | CustomDensity
)
