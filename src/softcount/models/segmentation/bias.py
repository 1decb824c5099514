"""Estimation of a bias field: a smooth positive factor that multiplies every channel.

The logarithm of the field is a spline, fitted on a subgrid in two stages. The differences between
nearby pixels give an estimate and its precision. With those as a Gaussian prior, EM refines it
jointly with a Gaussian mixture of the corrected pixels. The mixture has no Potts prior, which would
let the labels follow the field and so conceal it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize_scalar

from softcount.core.errors import suppress_fit_warnings
from softcount.core.types import Array, Params
from softcount.core.validation import check_argument
from softcount.data.column_statistics import TableStatistics
from softcount.data.encoded import EncodedData
from softcount.data.table import to_table
from softcount.engine.em import em
from softcount.engine.strategy import FitStrategy
from softcount.families.elliptical import EllipticalFamily
from softcount.families.product import FamilyChoice, ProductEmission
from softcount.latent.independent import IndependentProcess
from softcount.models.components.initialization import ComponentInitializer
from softcount.models.components.model import AnyComponentModel, ComponentModel
from softcount.models.components.subsampling import ComponentSubsampler
from softcount.models.segmentation.data import ImageInputs
from softcount.models.segmentation.differences import fit_differences
from softcount.models.segmentation.model import PottsModel
from softcount.models.segmentation.splines import compute_gram_matrix, project_values
from softcount.models.segmentation.subgrid import Subgrid

_PILOT_SAMPLE_SIZE = 4000
# Spare components model partial volumes and texture, which the field would otherwise absorb.
_COMPONENTS_PER_SEGMENT = 2
_MIN_DISTINCT_PER_COMPONENT = 2
# The weight of the differences relative to the mixture. In a plane their errors accumulate with
# distance. In a volume they do not, and the mixture's error is larger: it attributes regional
# differences in the proportions of the segments to the field.
_PLANE_PRIOR_WEIGHT, _VOLUME_PRIOR_WEIGHT = 0.1, 3.0
# Relative to the information in the differences, so independent of the resolution.
_PLANE_BENDING_PENALTY, _VOLUME_BENDING_PENALTY = 8e-3, 1.5e-2
_MIN_VOLUME_SIDE = 12
# A narrower component would not attract the regions of its segment that are not yet corrected.
_MIN_RELATIVE_DEVIATION = 0.04
_MAX_ITERATIONS = 100
_LOG_FIELD_TOLERANCE = 2e-4
_MAX_LOG_STEP = 0.5
_LOG_GAINS = np.linspace(-2, 2, 81)


def check_scalable(emission: ProductEmission) -> None:
    """Raise `ArgumentError` unless every family accepts pixels that a field has divided."""
    for family in (group.family for group in emission.groups):
        expected = "'gaussian' or 'student_t' with a bias field"
        check_argument(isinstance(family, EllipticalFamily), "family", family.name, expected)


def estimate_log_bias(inputs: ImageInputs, segment_count: int, stiffness: float) -> Array:
    """Estimate the logarithm of the bias field, up to a constant.

    Parameters
    ----------
    inputs : ImageInputs
    segment_count : int
    stiffness : float
        Multiplies the bending penalty.

    Returns
    -------
    ndarray with the spatial shape of the image
        0 if the image has too few distinct values to determine a field.
    """
    lattice = inputs.lattice
    mask = lattice.to_image(_find_informative_rows(inputs.pixel_values), False)
    if not mask.any():
        return np.zeros(lattice.shape)
    subgrid = Subgrid.from_inputs(inputs, mask)
    component_count = _COMPONENTS_PER_SEGMENT * segment_count
    if len(np.unique(subgrid.means.sum(axis=1))) < _MIN_DISTINCT_PER_COMPONENT * component_count:
        return np.zeros(lattice.shape)
    is_volume = mask.ndim == 3 and min(subgrid.mask.shape) >= _MIN_VOLUME_SIDE
    penalty = _VOLUME_BENDING_PENALTY if is_volume else _PLANE_BENDING_PENALTY
    prior_mean, precision = fit_differences(subgrid, stiffness * penalty)
    precision *= _VOLUME_PRIOR_WEIGHT if is_volume else _PLANE_PRIOR_WEIGHT
    coefficients = _refine_field(subgrid, prior_mean, precision, component_count)
    log_bias = subgrid.evaluate_image(coefficients, mask.shape)
    observed = log_bias[mask]
    return log_bias.clip(observed.min(), observed.max()) - observed.mean()


def estimate_log_gain(
    model: PottsModel, params: Params, inputs: ImageInputs, data: EncodedData
) -> float:
    """Return the logarithm of the constant divisor with which `data` best fit the segments."""
    rows = np.flatnonzero(_find_informative_rows(inputs.pixel_values))
    if not len(rows):
        return 0.0
    sample = data.select_rows(rows[:: 1 + len(rows) // _PILOT_SAMPLE_SIZE])
    channel_count = inputs.raw_input.shape[-1]

    def compute_loss(log_gain: float) -> float:
        groups = tuple(group / np.exp(log_gain) for group in sample.encoded_groups)
        evaluator = model.make_evaluator(replace(sample, encoded_groups=groups))
        return channel_count * log_gain - float(evaluator.compute_log_likelihoods(params).mean())

    best, step = min(_LOG_GAINS, key=compute_loss), _LOG_GAINS[1] - _LOG_GAINS[0]
    return float(minimize_scalar(compute_loss, bounds=(best - step, best + step)).x)


def _find_informative_rows(pixels: Array) -> Array:
    """Exclude incomplete, black and saturated pixels, whose values do not scale with the field."""
    is_complete = np.asarray(np.isfinite(pixels).all(axis=1))
    maximum = pixels.max(where=is_complete[:, None], initial=0)
    return is_complete & pixels.any(axis=1) & (pixels != maximum).any(axis=1)


def _fit_mixture(pixels: Array, component_count: int) -> tuple[AnyComponentModel, Params]:
    """Roughly fit a Gaussian mixture. The seed is constant, so an image has only one field."""
    pixels = pixels[:: 1 + len(pixels) // _PILOT_SAMPLE_SIZE]
    statistics = TableStatistics(to_table(pixels))
    emission = ProductEmission.from_statistics("gaussian", statistics, FamilyChoice)
    model: AnyComponentModel = ComponentModel(IndependentProcess(component_count), emission)
    strategy = FitStrategy(ComponentInitializer(model, ComponentSubsampler(model)))
    settings: dict[str, Any] = {"n_init": 4, "max_iter": 10, "random_state": 0, "progress": False}
    with suppress_fit_warnings():
        return model, em(model, EncodedData((pixels,), str), strategy=strategy, **settings).params


def _refine_field(
    subgrid: Subgrid, prior_mean: Array, precision: Array, component_count: int
) -> Array:
    """Alternate the mixture's EM step with a Gauss-Newton step on the spline's coefficients."""

    def divide_pixels(coefficients: Array) -> Array:
        return subgrid.means / np.exp(subgrid.evaluate_points(coefficients))[:, None]

    coefficients = prior_mean
    model, params = _fit_mixture(divide_pixels(coefficients), component_count)
    for _ in range(_MAX_ITERATIONS):
        corrected = divide_pixels(coefficients)
        evaluator = model.make_evaluator(EncodedData((corrected,), str))
        params = model.m_step(evaluator.compute_iterate(params).stats, params)
        params = _apply_variance_floor(params)
        posteriors = evaluator.compute_posteriors(params)
        gradient, hessian = _compute_derivatives(subgrid, corrected, params, posteriors)
        gradient -= precision @ (coefficients - prior_mean)
        step = solve(hessian + precision, gradient, assume_a="pos")
        change = subgrid.evaluate_points(step)
        coefficients = coefficients + step / max(1, np.abs(change).max() / _MAX_LOG_STEP)
        if change.std() < _LOG_FIELD_TOLERANCE:
            break
    return coefficients


def _apply_variance_floor(params: Params) -> Params:
    """Apply `_MIN_RELATIVE_DEVIATION` along each mean, the direction in which a field acts."""
    means, covariances = params["means"], params["covariances"]
    squared_norms = (means**2).sum(axis=1).clip(np.finfo(np.float32).tiny)
    variances = np.einsum("ki,kij,kj->k", means, covariances, means) / squared_norms**2
    deficits = np.maximum(_MIN_RELATIVE_DEVIATION**2 - variances, 0)
    return params | {"covariances": covariances + np.einsum("k,ki,kj->kij", deficits, means, means)}


def _compute_derivatives(
    subgrid: Subgrid, corrected: Array, params: Params, posteriors: Array
) -> tuple[Array, Array]:
    """Return the coefficients' score and information for each pixel, times the image's contrast.

    The contrast is the variance divided by the mean square. A field can imitate segments of low
    contrast, so the mixture then has less weight against the prior.
    """
    means, bases = params["means"], subgrid.splines.bases
    directions = np.linalg.solve(params["covariances"], means[..., None])[..., 0]
    information = posteriors @ (directions * means).sum(axis=1)
    scores = np.einsum("nd,nd->n", posteriors @ directions, corrected) - information
    weight = corrected.var(axis=0).sum() / (corrected**2).sum()
    gradient = project_values(bases, subgrid.to_grid(weight * scores))
    return gradient, compute_gram_matrix(bases, subgrid.to_grid(weight * information))
