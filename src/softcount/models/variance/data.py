"""The orthogonal transformation that makes one random term of a mixed model block diagonal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.models.variance.design_matrix import MAX_DENSE_ORDER, DesignMatrix
from softcount.models.variance.fixed_basis import FixedBasis, compute_triangular_factor
from softcount.models.variance.kinship import KinshipStructure
from softcount.models.variance.matrices import Matrix, multiply_blocks, to_dense

_RANK_TOLERANCE = 1e-12
# With a common seed such as 0, the probe could equal a simulated covariate.
_PROBE_SEED = 7_340_981_226_515
# Below these column counts, the overhead of sparse matrices exceeds their savings.
_MIN_SPARSE_COLUMN_COUNT, _MIN_BLOCK_COLUMN_COUNT = 30, 200
_MIN_BLOCK_COUNT, _MAX_BLOCK_SIZE = 4, 1000


@dataclass(frozen=True, eq=False)
class TermData:
    """A random term with q effects for each of G levels, on N complete records.

    Attributes
    ----------
    kinship : KinshipStructure
    level_indices : ndarray of int, shape (N,)
    record_counts : ndarray of shape (G,)
        The total weight of each level.
    values : ndarray of shape (N, q)
        The weighted columns of the formula, transformed to be uncorrelated with mean square 1.
    factor : ndarray of shape (q, q)
        The original columns are ``values @ factor``.
    is_collinear : bool
        Whether the columns are linearly dependent, in which case they are not transformed.
    """

    kinship: KinshipStructure
    level_indices: Array
    record_counts: Array
    values: Array
    factor: Array
    is_collinear: bool

    @classmethod
    def from_rows(cls, kinship: KinshipStructure, values: Array, weights: Array) -> Self:
        """Select the rows with positive `weights` from `kinship` and from `values` (n_rows, q)."""
        rows = np.flatnonzero(weights)
        indices, weights = kinship.individual_indices[rows], weights[rows]
        values = values.take(rows, 0) * np.sqrt(weights)[:, None]
        factor = compute_triangular_factor(values) / np.sqrt(weights.sum())
        is_collinear = bool((np.diag(factor) ** 2 <= _RANK_TOLERANCE**2 * (factor**2).sum(0)).any())
        if is_collinear or ((values[:, 0] ** 2 == weights).all() and len(factor) == 1):
            factor = np.eye(len(factor))
        counts = np.bincount(indices, weights, len(kinship.names))
        return cls(kinship, indices, counts, values @ np.linalg.inv(factor), factor, is_collinear)

    @property
    def size(self) -> int:
        """The number q of effects of a level."""
        return len(self.factor)

    @property
    def column_count(self) -> int:
        """The number G × q of effects."""
        return len(self.record_counts) * self.size

    @property
    def mean_diagonal(self) -> float:
        """The diagonal of the kinship matrix, averaged over the records."""
        return float(self.kinship.diagonal @ self.record_counts / self.record_counts.sum())

    @property
    def unit_variance(self) -> float:
        """The ratio of an effect's variance to the residual's at which its reliability is 1/2."""
        mean_count = self.record_counts.sum() / np.count_nonzero(self.record_counts)
        return float(1 / (mean_count * (self.mean_diagonal or 1.0)))

    def make_matrix(self, values: Array, columns: Array, column_count: int) -> sparse.csr_array:
        """Place each row of `values` (N, q) in the `columns` (G, q) of its level."""
        pointers = np.arange(0, values.size + 1, self.size)
        contents = values.ravel(), columns.take(self.level_indices, 0).ravel(), pointers
        return sparse.csr_array(contents, shape=(len(values), column_count))


class Response(NamedTuple):
    """A column that is split as those of `DecorrelatedData` are."""

    between: Array  # Of shape (R × q,).
    within_products: Array  # With each of the M columns.
    within_square: float


@dataclass(frozen=True, eq=False)
class DecorrelatedData:
    """The records, rotated so that the primary random term and the residual are block diagonal.

    The primary term is the one with a kinship matrix, or else the largest. Each of its R levels
    contributes q rows with covariance ``loading @ covariance @ loading.T + residual_variance * I``.
    The remaining rows, within the levels, have only the residual variance, so their Gram matrix is
    sufficient. The M columns are the effects of the other terms, followed by the fixed effects.

    Attributes
    ----------
    terms : sequence of TermData
    primary_index : int
    loadings : ndarray of shape (R, q, q)
    eigenvectors : ndarray of shape (R, R), or None
        The rotation by the kinship matrix. With it, only the levels that have records have rows.
    between : ndarray or sparse array of shape (R × q, M)
    within : ndarray or sparse array of shape (M, M)
    has_within_rows : bool
    response, probe : Response
        The probe is white noise, for testing identifiability.
    term_columns : dict of int to ndarray of shape (G, q)
        The columns of each term other than the primary.
    block_shapes : list of (int, int)
        The independent blocks among the first columns; see `BlockCholesky`.
    basis : FixedBasis
    cache : dict
        The last solution of the mixed-model equations.
    """

    terms: Sequence[TermData]
    primary_index: int
    loadings: Array
    eigenvectors: Array | None = field(repr=False)
    between: Matrix
    within: Matrix
    has_within_rows: bool
    response: Response
    probe: Response
    term_columns: dict[int, Array]
    block_shapes: list[tuple[int, int]]
    basis: FixedBasis
    cache: dict[bytes, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_records(
        cls,
        design: DesignMatrix,
        response: Array,
        weights: Array,
        terms: Sequence[TermData],
        fixed_mask: Array,
        fixed_values: Array | float,
    ) -> Self:
        """Decorrelate complete records with positive frequency `weights`.

        The other parameters are those of `FixedBasis.from_design`. Only the first of `terms` may
        have a kinship matrix.

        Raises
        ------
        DataError
            If the equations are too large.
        """
        has_kinship = terms[0].kinship.matrix is not None
        primary_index = 0 if has_kinship else int(np.argmax([t.column_count for t in terms]))
        primary = terms[primary_index]
        term_columns, block_shapes = _order_columns(terms, primary_index, len(fixed_mask))
        basis, indicators, dense = FixedBasis.from_design(
            design, response, np.sqrt(weights), fixed_mask, fixed_values
        )
        dense = np.column_stack([dense, np.random.default_rng(_PROBE_SEED).normal(size=len(dense))])
        columns = _stack_columns(terms, term_columns, indicators, dense)

        loadings, projector, rank = _decompose_levels(primary)
        between = projector.T @ columns
        if not (has_within_rows := bool(weights.sum() > rank)):
            within = 0.0 * (between[:1].T @ between[:1])
        elif isinstance(columns, np.ndarray):
            columns -= projector @ between
            within = columns.T @ columns
        else:
            between = sparse.csr_array(between)
            within = columns.T @ columns - between.T @ between
        between = between if isinstance(between, np.ndarray) else sparse.csr_array(between)
        within = sparse.csr_array(within) if block_shapes else to_dense(within)
        eigenvectors = None
        if has_kinship:
            eigenvalues, eigenvectors = primary.kinship.compute_eigendecomposition(
                primary.record_counts
            )
            loadings = np.sqrt(eigenvalues)[:, None, None]
            between = eigenvectors.T @ between[np.flatnonzero(primary.record_counts)]
        last_rows, last_products = to_dense(between[:, -2:]), to_dense(within[:, -2:])
        responses = (
            Response(last_rows[:, i].copy(), last_products[:-2, i], max(last_products[i, i], 0.0))
            for i in (-2, -1)
        )
        return cls(
            terms=terms,
            primary_index=primary_index,
            loadings=loadings,
            eigenvectors=eigenvectors,
            between=between[:, :-2].copy(),
            within=within[:-2, :-2].copy(),
            has_within_rows=has_within_rows,
            response=next(responses),
            probe=next(responses),
            term_columns=term_columns,
            block_shapes=block_shapes,
            basis=basis,
        )

    @property
    def n_records(self) -> float:
        """The weighted number of complete records."""
        return float(self.terms[0].record_counts.sum())

    @property
    def ols_residual_variance(self) -> float:
        """The mean squared residual of ordinary least squares."""
        return self.basis.residual_sum_of_squares / self.n_records

    @property
    def random_column_count(self) -> int:
        """The number of columns that precede the fixed effects."""
        return sum(columns.size for columns in self.term_columns.values())


def _stack_columns(
    terms: Sequence[TermData],
    term_columns: dict[int, Array],
    indicators: sparse.csr_array | None,
    dense: Array,
) -> Matrix:
    parts = [] if indicators is None else [indicators]
    if term_columns:
        count = sum(columns.size for columns in term_columns.values())
        matrices = [
            terms[i].make_matrix(terms[i].values, c, count) for i, c in term_columns.items()
        ]
        parts.insert(0, sum(matrices[1:], matrices[0]))
    if sum(part.shape[1] for part in parts) < _MIN_SPARSE_COLUMN_COUNT:
        return np.hstack([*map(to_dense, parts), dense]) if parts else dense
    return sparse.hstack([*parts, sparse.csr_array(dense)], format="csr")


def _decompose_levels(term: TermData) -> tuple[Array, sparse.csr_array, int]:
    """Factor the term's matrix as orthonormal columns (N, G × q) times blocks (G, q, q).

    Return the blocks, the columns and the rank. A level of lower rank is padded with zeros.
    """
    columns = np.arange(term.column_count).reshape(-1, term.size)
    matrix = term.make_matrix(term.values, columns, columns.size)
    grams = (matrix.T @ term.values).reshape(-1, term.size, term.size)
    values, vectors = (
        (grams[:, 0], np.ones_like(grams)) if term.size == 1 else np.linalg.eigh(grams)
    )
    is_positive = values > _RANK_TOLERANCE * values[:, -1:]
    roots = np.sqrt(np.where(is_positive, values, 1.0))[:, :, None]
    rotations = vectors.mT * is_positive[:, :, None]
    rotated = multiply_blocks((rotations / roots).take(term.level_indices, 0), term.values.ravel())
    projector = term.make_matrix(rotated.reshape(term.values.shape), columns, columns.size)
    return roots * rotations, projector, int(is_positive.sum())


def _order_columns(
    terms: Sequence[TermData], primary_index: int, coefficient_count: int
) -> tuple[dict[int, Array], list[tuple[int, int]]]:
    """Return `term_columns` and `block_shapes`.

    Levels interact only within a connected component of the graph that joins the levels of each
    record. Nested factors have many small components, which become blocks.
    """
    others = {index: term for index, term in enumerate(terms) if index != primary_index}
    total = sum(term.column_count for term in others.values())
    columns, block_shapes = np.arange(total), []
    if total >= _MIN_BLOCK_COLUMN_COUNT and terms[primary_index].kinship.matrix is None:
        starts = np.cumsum([0, *(len(term.record_counts) for term in terms)])
        nodes = np.array([term.level_indices for term in terms]) + starts[:-1, None]
        edges = nodes[:-1].ravel(), nodes[1:].ravel()
        graph = sparse.coo_array((np.ones(len(edges[0])), edges), shape=(starts[-1],) * 2)
        labels = csgraph.connected_components(graph, directed=False)[1]
        labels = np.concatenate(
            [labels[starts[i] : starts[i + 1]].repeat(term.size) for i, term in others.items()]
        )
        sizes = np.bincount(labels)[labels]
        block_sizes = sizes[sizes <= min(_MAX_BLOCK_SIZE, total / _MIN_BLOCK_COUNT)]
        if len(block_sizes) >= _MIN_BLOCK_COLUMN_COUNT:
            columns = np.argsort(np.lexsort((labels, sizes)))
            distinct_sizes, counts = np.unique(block_sizes, return_counts=True)
            block_shapes = list(
                zip((counts // distinct_sizes).tolist(), distinct_sizes.tolist(), strict=True)
            )
    order = total - sum(count * size for count, size in block_shapes) + coefficient_count
    if order > MAX_DENSE_ORDER:
        raise DataError(
            f"the model has {order:,} fixed effects and crossed random effects besides those of "
            f"its largest factor or kinship matrix, but the limit is {MAX_DENSE_ORDER:,}"
        )
    parts = np.split(columns, np.cumsum([term.column_count for term in others.values()]))
    return {
        index: part.reshape(-1, term.size)
        for (index, term), part in zip(others.items(), parts, strict=False)
    }, block_shapes
