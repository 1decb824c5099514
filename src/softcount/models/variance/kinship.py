"""The individual that each row belongs to, and the relationships between individuals."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from softcount.core.errors import DataError, Option
from softcount.core.types import Array, Rng
from softcount.data.alignment import is_default_index
from softcount.data.categories import factorize_column, get_level_indices, merge_codes, order_levels
from softcount.data.table import Table, to_table

KinshipLike: TypeAlias = ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix

# The error of an entry, relative to the mean diagonal. Files store kinship to about four decimals.
_ROUNDING_TOLERANCE = 1e-4
_MIN_RELATIVE_EIGENVALUE = 1e-10


@dataclass(frozen=True, eq=False)
class KinshipStructure:
    """G individuals or groups, and their assignment to the rows.

    Attributes
    ----------
    names : list of length G
    individual_indices : ndarray of int, shape (n_rows,)
        Each row's index in `names`, or -1 if its group is missing.
    matrix : ndarray of shape (G, G), or None
        The kinship matrix. None represents the identity.
    cache : dict
        The last eigendecomposition, which the replicates of a bootstrap share.
    """

    names: list[Hashable]
    individual_indices: Array
    matrix: Array | None = None
    cache: dict[bytes, tuple[Array, Array]] = field(default_factory=dict, repr=False)

    @classmethod
    def from_inputs(cls, table: Table, groups: Table | None, kinship: KinshipLike | None) -> Self:
        """Validate `kinship` and align it with the rows.

        Parameters
        ----------
        table : Table
            The covariates. Without `groups`, its index names the individuals.
        groups : Table or None
            A single column.
        kinship : array-like, frame or None
            As for `VarianceComponents.fit`.

        Returns
        -------
        KinshipStructure

        Raises
        ------
        DataError
            If `groups` and `kinship` are both None, or `kinship` is invalid or cannot be aligned.
        """
        if kinship is None:
            if groups is None:
                raise DataError(
                    "pass ",
                    Option("groups"),
                    ", ",
                    Option("kinship"),
                    " or both, or set ",
                    Option("random_effects"),
                )
            codes, values = merge_codes(*factorize_column(groups, 0))
            names = order_levels(groups.get_dtype(0), values)
            return cls(names, np.append(get_level_indices(names, values), -1)[codes])

        matrix, labels = _validate_kinship(kinship)
        row_indices = np.arange(len(table))
        if groups is None:
            codes = row_indices
            values = (table.values.index if table.is_frame else row_indices).tolist()
        else:
            codes, values = factorize_column(groups, 0)
        if labels is None and isinstance(kinship, pd.DataFrame):
            # The default labels 0, 1, ... count only if they name all the individuals.
            default_labels: list[Hashable] = list(range(len(matrix)))
            is_used = groups is not None or table.has_row_labels
            labels = default_labels if is_used and set(values) <= set(default_labels) else None
        if labels is None:
            if not len(matrix) == len(values) == len(table):
                raise DataError(
                    f"the kinship matrix has {len(matrix):,} rows, but the data have "
                    f"{len(table):,} rows of {len(values):,} individuals; pass one row for each "
                    "individual, or label the matrix and pass each row's individual as ",
                    Option("groups"),
                )
            return cls([values[code] for code in codes], row_indices, matrix)
        indices = get_level_indices(labels, values, match_variants=True)
        # A default index, such as that of a table read from a file, does not name individuals.
        is_unnamed = values == row_indices.tolist() and sorted(indices) != list(range(len(labels)))
        if groups is None and (is_unnamed or (indices < 0).all()):
            raise DataError("the kinship matrix is labelled, so ", Option("groups"), " is required")
        if (indices < 0).any():
            unknown_code = int(np.argmin(indices))
            location = table.format_location(int(np.argmax(codes == unknown_code)))
            raise DataError(f"{location}: {values[unknown_code]!r} is not in the kinship matrix")
        return cls(labels, np.append(indices, -1)[codes], matrix)

    @property
    def diagonal(self) -> Array:
        """The diagonal of the kinship matrix, with shape (G,)."""
        return np.ones(len(self.names)) if self.matrix is None else np.diag(self.matrix)

    def compute_eigendecomposition(self, record_counts: Array) -> tuple[Array, Array]:
        """Decompose W K W, where K is the kinship of the R individuals that have records.

        Parameters
        ----------
        record_counts : ndarray of shape (G,)
            W is the diagonal matrix of the square roots of the nonzero counts.

        Returns
        -------
        eigenvalues : ndarray of shape (R,)
            Those that are negative or within rounding error of 0 are set to 0.
        eigenvectors : ndarray of shape (R, R)
        """
        if (key := record_counts.tobytes()) in self.cache:
            return self.cache[key]
        self.cache.clear()
        recorded = np.flatnonzero(record_counts)
        assert self.matrix is not None
        weights = np.sqrt(record_counts[recorded])
        scaled = self.matrix[np.ix_(recorded, recorded)] * weights * weights[:, None]
        values, vectors = linalg.eigh(scaled.T, overwrite_a=True, check_finite=False, driver="evd")
        values = np.where(values > _MIN_RELATIVE_EIGENVALUE * values[-1], values, 0.0)
        return self.cache.setdefault(key, (values, vectors))

    def sample_effects(self, record_counts: Array, size: int, rng: Rng) -> Array:
        """Draw `size` columns (G, size) with the kinship as covariance; 0 without records."""
        if self.matrix is None:
            return rng.standard_normal((len(self.names), size))
        values, vectors = self.compute_eigendecomposition(record_counts)
        recorded, effects = np.flatnonzero(record_counts), np.zeros((len(self.names), size))
        draws = vectors @ (np.sqrt(values)[:, None] * rng.standard_normal((len(values), size)))
        effects[recorded] = draws / np.sqrt(record_counts[recorded, None])
        return effects

    def project_kinship(self, record_counts: Array, eigenvectors: Array) -> Array:
        """Return the kinship (G, R) of each individual with each eigenvector of the records.

        The arguments are those of `compute_eigendecomposition`, and its result.
        """
        recorded = np.flatnonzero(record_counts)
        assert self.matrix is not None
        return (self.matrix[:, recorded] * np.sqrt(record_counts[recorded])) @ eigenvectors


def _validate_kinship(kinship: KinshipLike) -> tuple[Array, list[Hashable] | None]:
    """Return the symmetrized matrix and, if it is labelled, the names of its individuals."""
    try:
        table, labels = _extract_labels(kinship)
        matrix = table.to_float_array()
        if matrix.shape[0] != matrix.shape[1] or not len(matrix):
            raise DataError(f"it has shape {matrix.shape}, but must be square")
        table.raise_if_invalid(np.isnan(matrix), matrix, "is not a number")
        tolerance = _ROUNDING_TOLERANCE * np.abs(np.diag(matrix)).mean()
        is_asymmetric = np.abs(matrix - matrix.T) > 2 * tolerance
        table.raise_if_invalid(is_asymmetric, matrix, "differs from the transposed entry")
    except DataError as error:
        raise DataError("the kinship matrix: ", error.message) from None
    matrix = (matrix + matrix.T) / 2
    # Rounding the entries perturbs the eigenvalues by about sqrt(size) times the tolerance.
    shifted = matrix.copy().T
    shifted[np.diag_indices_from(shifted)] += tolerance * np.sqrt(len(matrix))
    if failed_minor_order := linalg.lapack.dpotrf(shifted, overwrite_a=True, clean=False)[1]:
        raise DataError(
            "the kinship matrix is not positive semi-definite: "
            f"{table.format_location(failed_minor_order - 1)} is inconsistent with earlier rows"
        )
    return matrix, labels


def _extract_labels(kinship: KinshipLike) -> tuple[Table, list[Hashable] | None]:
    """Return the matrix with its columns in row order, and its labels if it has any.

    The labels are those of either axis of a frame. Row labels may be in an extra first column.
    """
    table = to_table(sparse.csr_array(kinship).toarray() if sparse.issparse(kinship) else kinship)
    if not table.is_frame:
        return table, None
    frame = table.values
    if frame.shape[1] == len(frame) + 1:
        frame = frame.set_index(frame.columns[0])
    elif is_default_index(frame.columns):
        if is_default_index(frame.index) or frame.shape[1] != len(frame):
            return table, None
        if set(frame.index) != set(frame.columns):
            return table, frame.index.tolist()
    elif isinstance(frame.index, pd.RangeIndex) and set(frame.index) != set(frame.columns):
        return table, list(frame.columns)
    labels = frame.index.tolist()
    order = get_level_indices([str(name) for name in frame.columns], [str(name) for name in labels])
    if len(set(order)) < len(order) or (order < 0).any() or len(order) < frame.shape[1]:
        raise DataError("its rows and its columns must name the same individuals, each once")
    return to_table(frame.iloc[:, order]), labels
