"""Selection of the strength of the prior by cross-validation on thinned counts."""

from dataclasses import replace

import numpy as np
from scipy import fft

from softcount.core.types import Array, Rng
from softcount.models.tomography.data import ProjectionData
from softcount.models.tomography.model import TomographyModel
from softcount.models.tomography.prior import TotalVariationPrior
from softcount.models.tomography.projector import ParallelBeam
from softcount.models.tomography.strategy import get_max_subset_count, make_subsets

_INITIAL_STRENGTH = 0.2
_STRENGTH_RATIO = 2.0
_MAX_CANDIDATE_COUNT = 12
_MAX_SUBSET_COUNT = 6
# An unconverged image is smooth without a prior, so fewer steps would select too weak a prior.
_MIN_STEP_COUNT, _MIN_PASS_COUNT = 24, 10


def select_prior_strength(
    model: TomographyModel, data: ProjectionData, rng: Rng
) -> tuple[float, Array]:
    """Find the strength at which one half of the counts best predicts the other half.

    The search doubles or halves the strength until the error increases, starts each image from
    that of the adjacent strength, and interpolates the minimum.

    Parameters
    ----------
    model : TomographyModel
        Supplies the starting image and the constraints.
    data : ProjectionData
    rng : Generator

    Returns
    -------
    strength : float
    image : ndarray
        The best image of the search, as a start for the fit to all the counts.
    """
    held_out_counts = data.hold_out_counts(rng).held_out_counts
    assert held_out_counts is not None
    training_data = replace(
        data,
        counts=data.counts - held_out_counts,
        attenuation=data.attenuation / 2,
        background=data.background / 2,
    )
    subsets = make_subsets(
        training_data, min(get_max_subset_count(training_data), _MAX_SUBSET_COUNT)
    )
    unit_prior = TotalVariationPrior.from_data(training_data, 1.0)
    errors: dict[int, float] = {}
    images: dict[int, Array] = {}

    def evaluate_candidate(exponent: int, image: Array) -> None:
        strength = _INITIAL_STRENGTH * _STRENGTH_RATIO**exponent
        prior = replace(unit_prior, strength=strength, weights=strength * unit_prior.weights)
        images[exponent] = _approximate_map_image(model.with_prior(prior), subsets, image)
        residuals = held_out_counts - training_data.compute_expected_counts(images[exponent])
        errors[exponent] = _compute_validation_error(residuals, data)

    evaluate_candidate(0, model.start(data, rng)["image"])
    best = 0
    while len(errors) < _MAX_CANDIDATE_COUNT:
        if not (
            untried := [exponent for exponent in (best - 1, best + 1) if exponent not in errors]
        ):
            break
        evaluate_candidate(untried[0], images[best])
        best = min(errors, key=errors.__getitem__)
        images = {best: images[best]}
    lower, centre, upper = (errors.get(best + step, errors[best]) for step in (-1, 0, 1))
    shift = (lower - upper) / (2 * (lower - 2 * centre + upper) or 1.0)
    return _INITIAL_STRENGTH * _STRENGTH_RATIO ** (best + shift), images[best]


def _approximate_map_image(
    model: TomographyModel, subsets: list[ProjectionData], image: Array
) -> Array:
    """Make a fixed number of passes over `subsets`, with Nesterov momentum between passes."""
    extrapolated = image
    for pass_index in range(max(_MIN_STEP_COUNT // len(subsets), _MIN_PASS_COUNT)):
        params = {"image": extrapolated}
        for subset in subsets:
            params = model.m_step(model.e_step(params, subset)[0], params)
        previous, image = image, params["image"]
        momentum = pass_index / (pass_index + 3)
        extrapolated = np.maximum(image + momentum * (image - previous), image / 3)
    return image


def _compute_validation_error(residuals: Array, data: ProjectionData) -> float:
    """Return the squared error of the image if the system is a `ParallelBeam`, else of the counts.

    By the Fourier slice theorem, the former is the ramp-weighted power of the residual views.
    """
    if not isinstance(data.system, ParallelBeam):
        return float(np.square(residuals).sum())
    length = 2 * residuals.shape[-2]
    power = np.square(np.abs(fft.rfft(residuals, length, axis=-2)))
    return float((fft.rfftfreq(length) @ power).sum())
