"""Factor loadings: starting values from principal components, and the varimax rotation."""

import numpy as np

from softcount.core.types import Array
from softcount.models.irt.design import ItemDesign
from softcount.models.irt.patterns import GroupedResponses

_LOGISTIC_SCALE = 1.702  # Makes the logistic curve approximate the normal ogive.
_SAMPLE_SIZE = 5000
_MAX_INITIAL_COMMUNALITY = 0.8
_MAX_ROTATION_STEPS = 1000
_ROTATION_TOLERANCE = 1e-10


def estimate_slopes(design: ItemDesign, data: GroupedResponses) -> Array | float:
    """Return initial slopes: principal components (J, D) if exploratory, and otherwise 1."""
    if not design.is_exploratory:
        return 1.0
    scores, weights = data.sample_scores(design.scores, _SAMPLE_SIZE)
    is_observed = ~np.isnan(scores)
    means = weights @ np.nan_to_num(scores) / np.maximum(weights @ is_observed, 1e-300)
    centred = np.nan_to_num(scores - means) * np.sqrt(weights)[:, None]
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    eigenvalues, eigenvectors = np.linalg.eigh(centred.T @ centred)
    loadings = (eigenvectors * np.sqrt(np.abs(eigenvalues)))[:, ::-1][:, : design.factor_count]
    communalities = np.minimum((loadings**2).sum(axis=1), _MAX_INITIAL_COMMUNALITY)
    return _LOGISTIC_SCALE * loadings / np.sqrt(1 - communalities)[:, None]


def standardize_slopes(slopes: Array, covariance: Array) -> tuple[Array, Array]:
    """Return the loadings (J, D) and the communalities (J,) of the equivalent factor model."""
    common_variances = np.vecdot(slopes @ covariance, slopes)
    variances = common_variances + _LOGISTIC_SCALE**2
    loadings = slopes * np.sqrt(covariance.diagonal() / variances[:, None])
    return loadings, common_variances / variances


def find_varimax_rotation(loadings: Array) -> Array:
    """Return the rotation (D, D) that maximizes the variance of the squared `loadings` (J, D).

    The rotated factors are in descending order of explained variance.
    """
    rotation = np.eye(loadings.shape[1])
    # Planar rotations have a closed-form optimum, so they cannot stop at a saddle point.
    for _ in range(_MAX_ROTATION_STEPS):
        max_angle = 0.0
        for pair in np.transpose(np.triu_indices(len(rotation), 1)):
            squares = (loadings @ rotation[:, pair] @ [1, 1j]) ** 2
            angle = float(np.angle(((squares - squares.mean()) ** 2).sum())) / 4
            cosine, sine = np.cos(angle), np.sin(angle)
            rotation[:, pair] = rotation[:, pair] @ [[cosine, -sine], [sine, cosine]]
            max_angle = max(max_angle, abs(angle))
        if max_angle < _ROTATION_TOLERANCE:
            break
    return rotation[:, np.argsort(-np.linalg.norm(loadings @ rotation, axis=0))]
