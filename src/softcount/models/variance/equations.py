"""Henderson's mixed-model equations, and the derivatives of the likelihood."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.models.variance.data import DecorrelatedData, Response
from softcount.models.variance.matrices import (
    BlockCholesky,
    Matrix,
    compute_diagonal_blocks,
    invert_blocks,
    multiply_blocks,
    to_dense,
)

# The derivatives require an invertible covariance. This variance, relative to the sampling variance
# of an effect, is negligible in the likelihood and still leaves them six digits.
_RELATIVE_VARIANCE_FLOOR = 1e-10


@cache
def make_symmetric_basis(size: int) -> Array:
    """Return the derivatives (K, size, size) of a symmetric matrix by its lower triangle."""
    rows, columns = np.tril_indices(size)
    basis = np.zeros((len(rows), size, size))
    basis[range(len(rows)), rows, columns] = basis[range(len(rows)), columns, rows] = 1.0
    return basis


class Equations:
    """The solution of the mixed-model equations at given variances.

    The primary term is absorbed into the precisions of the rows. The effects of the other terms
    are scaled to unit variance, which keeps the equations well conditioned as a variance vanishes.

    Parameters
    ----------
    data : DecorrelatedData
    covariances : sequence of ndarray of shape (q, q)
        Of each term, in the coordinates of `TermData.values`, and last of the residual (1, 1).
    response : Response

    Attributes
    ----------
    effects : ndarray of shape (M,)
        The predicted random effects and the generalized least-squares fixed effects, by column.
    squared_distance : float
        The squared Mahalanobis distance of the response from the fixed effects.
    """

    def __init__(
        self, data: DecorrelatedData, covariances: Sequence[Array], response: Response
    ) -> None:
        # Not `data` itself, whose cache would form a reference cycle with this object.
        self._between, self._within, self._loadings = data.between, data.within, data.loadings
        self._term_columns, self._primary_index = data.term_columns, data.primary_index
        self._basis, self._has_within_rows = data.basis, data.has_within_rows
        self._random_count, self._record_count = data.random_column_count, data.n_records
        self.covariances = covariances
        self._variance = variance = covariances[-1].item()

        loadings = data.loadings
        row_covariances = np.einsum(
            "gab,gcb->gac", np.tensordot(loadings, covariances[data.primary_index], 1), loadings
        )
        self._precisions, self._row_log_determinant = invert_blocks(
            row_covariances + variance * np.eye(loadings.shape[1])
        )
        self._within_count = data.n_records - data.between.shape[0]
        self._weighted = multiply_blocks(self._precisions, data.between)
        gram = data.between.T @ self._weighted
        gram = (gram if data.block_shapes else to_dense(gram)) + data.within / variance
        self._roots = {
            index: _compute_root(covariances[index], gram.diagonal()[columns].mean())
            for index, columns in data.term_columns.items()
        }
        self._scaling = self._make_scaling(gram.shape[0])
        if self._scaling is not None:
            prior = sparse.diags_array(1.0 * (np.arange(gram.shape[0]) < self._random_count))
            gram = self._scaling.T @ (self._scaling.T @ gram).T + prior
        try:
            self._cholesky = BlockCholesky(gram, data.block_shapes)
        except np.linalg.LinAlgError:
            raise DataError(
                f"the mixed-model equations are singular at residual_variance {variance:.3g}: the "
                "fixed and random effects explain the response exactly"
            ) from None

        products = self._weighted.T @ response.between + response.within_products / variance
        self._scaled_effects = self._cholesky.solve_system(self._scale_rows(products))
        self.effects = effects = self._scale_rows(self._scaled_effects)
        residuals = response.between - data.between @ effects
        self._weighted_residuals = multiply_blocks(self._precisions, residuals)
        self._within_products = response.within_products - data.within @ effects
        explained = effects @ (response.within_products + self._within_products)
        self._within_square = max(response.within_square - explained, 0.0)
        self.squared_distance = float(
            residuals @ self._weighted_residuals
            + self._within_square / variance
            + (self._scaled_effects[: self._random_count] ** 2).sum()
        )

    @property
    def coefficients(self) -> Array:
        """The generalized least-squares estimates, and the fixed values."""
        return self._basis.to_coefficients(self.effects[self._random_count :])

    def compute_normalizer(self, is_restricted: bool) -> tuple[float, float]:
        """Return the degrees of freedom and the log-determinant term of the deviance."""
        log_determinant = self._row_log_determinant + self._within_count * np.log(self._variance)
        log_determinant += self._cholesky.compute_log_determinant(self._get_order(is_restricted))
        if not is_restricted:
            return self._record_count, log_determinant
        log_determinant += 2 * np.log(np.abs(np.diag(self._basis.triangular_factor))).sum()
        return self._record_count - len(self._basis.indices), log_determinant

    def compute_log_likelihood(self, coefficients: Array, is_restricted: bool) -> float:
        """Return the log-likelihood at `coefficients`, on which the restricted does not depend."""
        degrees_of_freedom, log_determinant = self.compute_normalizer(is_restricted)
        deviance = degrees_of_freedom * np.log(2 * np.pi) + log_determinant + self.squared_distance
        if not is_restricted:
            deviance += (self.whiten_coefficients(coefficients - self.coefficients) ** 2).sum()
        return float(-deviance / 2)

    def whiten_coefficients(self, differences: Array) -> Array:
        """Map `differences` (n_coefficients, ...) to coordinates with unit sampling covariance."""
        coordinates = self._basis.to_coordinates(differences)
        start = len(self._cholesky.factor) - len(coordinates)
        return self._cholesky.factor[start:, start:].T @ coordinates

    def compute_gradients(self, is_restricted: bool) -> list[Array]:
        """Return the gradient of the profile log-likelihood by each of `covariances`."""
        order, loadings, precisions = (
            self._get_order(is_restricted),
            self._loadings,
            self._precisions,
        )
        forms = self._compute_forms(self._weighted, loadings.shape[1], order)
        projections = precisions - forms  # The diagonal blocks of the matrix P of the literature.
        projected = multiply_blocks(projections, loadings.reshape(-1, loadings.shape[1]))
        traces = {self._primary_index: loadings.reshape(projected.shape).T @ projected}
        leverage = float(order)
        for index, root in self._roots.items():
            blocks = self._compute_scaled_covariances(index, order)
            inverse = np.linalg.inv(root)
            traces[index] = inverse.T @ (np.eye(len(root)) - blocks).sum(axis=0) @ inverse
            leverage -= np.einsum("gaa->", blocks)
        trace = np.einsum("gaa->", projections) + self._within_count / self._variance
        if self._has_within_rows:  # Their leverage is the total less that of the other rows.
            trace -= (leverage - (invert_blocks(precisions)[0] * forms).sum()) / self._variance
        square = (self._weighted_residuals**2).sum() + self._within_square / self._variance**2
        gradients = [(score.T @ score - traces[i]) / 2 for i, score in enumerate(self._scores)]
        return [*gradients, np.array([[square - trace]]) / 2]

    @cached_property
    def information(self) -> Array:
        """The average information matrix of the lower triangles of `covariances`.

        It is the mean of the observed and the expected information, and requires no traces: it is
        half the Gram matrix, under P, of the working variates (dV/dθ) P y.
        """
        between, combinations = [], []
        for index, score in enumerate(self._scores):
            for derivative in make_symmetric_basis(score.shape[1]):
                combination = np.zeros(len(self.effects))
                if index == self._primary_index:
                    between.append(multiply_blocks(self._loadings, (score @ derivative).ravel()))
                else:
                    combination[self._term_columns[index]] = score @ derivative
                    between.append(self._between @ combination)
                combinations.append(combination)
        variates, columns = np.array([*between, self._weighted_residuals]).T, np.array(combinations)
        within_products = np.column_stack(
            [self._within @ columns.T, self._within_products / self._variance]
        )
        within_gram = np.empty((variates.shape[1],) * 2)
        within_gram[:-1] = columns @ within_products
        within_gram[-1] = np.r_[within_gram[:-1, -1], self._within_square / self._variance**2]
        gram = (
            variates.T @ multiply_blocks(self._precisions, variates) + within_gram / self._variance
        )
        products = self._scale_rows(self._weighted.T @ variates + within_products / self._variance)
        gram -= products.T @ self._cholesky.solve_system(products)
        return (gram + gram.T) / 4

    def compute_coefficient_variances(self) -> Array:
        """Return the sampling variance of each coefficient, which is 0 if it is not estimated."""
        basis, order = self._basis, len(self.effects)
        variances = np.zeros(len(basis.offsets))
        if len(basis.indices):
            blocks = sparse.eye_array(basis.indicator_count), np.linalg.inv(basis.triangular_factor)
            padding = sparse.csr_array((0, self._random_count))
            rows = sparse.block_diag([padding, *blocks], format="csr")
            variances[basis.indices] = self._compute_forms(rows, 1, order)[:, 0, 0]
        return variances

    def predict_effects(self, index: int, data: DecorrelatedData) -> tuple[Array, Array]:
        """Return the effects (G, q) of term `index`, and their error covariances (G, q, q)."""
        order, covariance, term = len(self.effects), self.covariances[index], data.terms[index]
        if index != self._primary_index:
            root, blocks = self._roots[index], self._compute_scaled_covariances(index, order)
            return self._scores[index] @ covariance, root @ blocks @ root.T
        if data.eigenvectors is None:
            gains = covariance @ self._loadings.mT
            predictions = self._scores[index] @ covariance
            explained = gains @ self._precisions @ gains.mT
            rows = multiply_blocks(gains, self._weighted)
        else:
            gains = term.kinship.project_kinship(term.record_counts, data.eigenvectors)
            gains *= covariance.item() * (self._loadings.ravel() > 0)
            predictions, rows = (gains @ self._weighted_residuals)[:, None], gains @ self._weighted
            explained = compute_diagonal_blocks(gains * self._precisions.ravel(), gains, 1)
        prior = term.kinship.diagonal[:, None, None] * covariance
        return predictions, prior - explained + self._compute_forms(rows, term.size, order)

    @cached_property
    def _scores(self) -> list[Array]:
        """For each term, Zᵀ P y with shape (G, q)."""
        primary = multiply_blocks(self._loadings.mT, self._weighted_residuals)
        scores = {self._primary_index: primary.reshape(self._loadings.shape[:2])}
        for index, columns in self._term_columns.items():
            scores[index] = self._scaled_effects[columns] @ np.linalg.inv(self._roots[index])
        return [scores[index] for index in range(len(scores))]

    def _get_order(self, is_restricted: bool) -> int:
        """Return the number of columns whose effects are integrated out."""
        return len(self.effects) if is_restricted else self._random_count

    def _make_scaling(self, order: int) -> sparse.csr_array | None:
        """Return the symmetric matrix (M, M) that maps scaled effects to effects, if any differ."""
        if not self._roots:
            return None
        fixed_columns = np.arange(self._random_count, order)
        parts = [(np.ones(len(fixed_columns)), fixed_columns, fixed_columns)]
        for index, columns in self._term_columns.items():
            arrays = np.broadcast_arrays(self._roots[index], columns[:, :, None], columns[:, None])
            parts.append((arrays[0].ravel(), arrays[1].ravel(), arrays[2].ravel()))
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((values, (rows, columns)), shape=(order, order))

    def _scale_rows(self, array: Array) -> Array:
        return array if self._scaling is None else self._scaling @ array

    def _compute_forms(self, rows: Matrix, size: int, order: int) -> Array:
        """Return the posterior covariance of each `size` consecutive `rows` times the effects."""
        rows = rows if self._scaling is None else rows @ self._scaling
        return self._cholesky.compute_quadratic_forms(rows, size, order)

    def _compute_scaled_covariances(self, index: int, order: int) -> Array:
        """Return the posterior covariances (G, q, q) of the scaled effects of term `index`."""
        columns = self._term_columns[index]
        contents = np.ones(columns.size), columns.ravel(), np.arange(columns.size + 1)
        rows = sparse.csr_array(contents, shape=(columns.size, len(self.effects)))
        return self._cholesky.compute_quadratic_forms(rows, columns.shape[1], order)


def solve_equations(data: DecorrelatedData, covariances: Sequence[Array]) -> Equations:
    """Return the `Equations` of the response, reusing the last if `covariances` are the same."""
    key = b"".join(covariance.tobytes() for covariance in covariances)
    if (equations := data.cache.get(key)) is None:
        data.cache.clear()
        equations = data.cache[key] = Equations(data, covariances, data.response)
    return equations


def _compute_root(covariance: Array, precision: float) -> Array:
    """Return the symmetric square root of `covariance`, whose effects have sampling `precision`."""
    values, vectors = np.linalg.eigh(covariance)
    floor = _RELATIVE_VARIANCE_FLOOR / precision if precision > 0 else 1.0
    return vectors * np.sqrt(np.maximum(values, floor)) @ vectors.T
