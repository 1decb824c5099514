"""Covariances of the state, which may be singular."""

import numpy as np

from softcount.core.domains import Covariance
from softcount.core.errors import DataError
from softcount.core.types import Array

# Eigenvalues of a correlation matrix within this of 0 are rounding error.
_EIGENVALUE_TOLERANCE = 1e-12
_INDEFINITE_TOLERANCE = 1e-8
_TINY_VARIANCE = 1e-100


class SemidefiniteCovariance(Covariance):
    """Positive semi-definite matrices, such as the noise of a state that integrates another."""

    def validate_value(self, name: str, value: Array) -> None:
        try:
            super().validate_value(name, inflate_variances(value))
        except DataError as error:
            raise DataError(
                str(error).replace("positive definite", "positive semi-definite")
            ) from None

    def to_coordinates(self, value: Array) -> Array:
        return factorize_covariance(value) / self.scale


def inflate_variances(covariance: Array) -> Array:
    """Return a matrix that is positive definite if `covariance` is nearly semi-definite."""
    variances = np.nan_to_num(np.abs(np.diag(covariance)))
    return covariance + np.diag(
        np.where(variances > 0, _INDEFINITE_TOLERANCE * variances, _TINY_VARIANCE)
    )


def factorize_covariance(covariance: Array) -> Array:
    """Return F with ``F @ F.T == covariance``: the Cholesky factor, if there is one."""
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        return eigenvectors * np.sqrt(eigenvalues.clip(0))[..., None, :] @ eigenvectors.mT


def is_singular(covariance: Array) -> bool:
    """Return whether some combination of the states has no variance."""
    if not (deviations := np.sqrt(np.diag(covariance))).all():
        return True
    eigenvalues = np.linalg.eigvalsh(covariance / np.outer(deviations, deviations))
    return bool(eigenvalues[0] < _EIGENVALUE_TOLERANCE)


def compute_precision(covariance: Array) -> Array:
    """Invert `covariance`. A direction without variance has a very large, but finite, precision."""
    variances = np.diag(covariance)
    scales = np.where(variances > 0, variances, variances.max() or 1.0)
    ridge = _EIGENVALUE_TOLERANCE * is_singular(covariance)
    return np.linalg.inv(covariance + ridge * np.diag(scales))
