"""Maximum-likelihood expectation maximization (MLEM) for emission tomography.

The E-step apportions each count among the pixels on its ray and the background. The M-step divides
the expected emissions of each pixel by its sensitivity.

At convergence, the image fits the noise. For early stopping, a validation image takes the same
steps on a random half of the counts and is scored on the held-out half. The score is the squared
error, because empty bins continue to increase the held-out likelihood long after the image error
has reached its minimum.
"""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np
from scipy.special import xlogy

from softcount.core.domains import NonNegative
from softcount.core.parameter_space import Fixed, ParameterSpace
from softcount.core.types import Array, Params, Rng, Stats
from softcount.engine.model import Model
from softcount.families.base import safe_divide
from softcount.models.tomography.data import ProjectionData
from softcount.models.tomography.geometry import Geometry
from softcount.models.tomography.prior import TotalVariationPrior

# A subset with no counts through a pixel would set it to 0, which is a fixed point of EM.
_MIN_SUBSET_UPDATE_FACTOR = 0.01


class TomographyModel(Model):
    """The parameters are `image` and, if the data have held-out counts, `validation_image`.

    Parameters
    ----------
    uncovered_mask : ndarray of bool
        The pixels that contribute to no training bin. Its shape is that of the image.
    geometry : Geometry
        That of the training data. Its angles are None unless they used the built-in projector.
    correction_names : list of str
        The `TomographyInputs.correction_names` of the training data. The values are not stored.
    init, fixed
        As for `ParameterSpace`.

    Attributes
    ----------
    prior : TotalVariationPrior or None
    prior_strength : float, ndarray of shape (n_slices,) or None
        That of the fit. A loaded model has it, but no `prior`.
    """

    space: ParameterSpace
    prior: TotalVariationPrior | None = None
    prior_strength: float | Array | None = None

    def __init__(
        self,
        uncovered_mask: Array,
        geometry: Geometry,
        correction_names: list[str],
        init: Mapping[str, object] | None = None,
        fixed: Fixed = (),
    ) -> None:
        self.uncovered_mask = uncovered_mask
        self.image_shape = uncovered_mask.shape
        self.geometry = geometry
        self.correction_names = correction_names
        self.space = ParameterSpace({"image": NonNegative(self.image_shape)}, init, fixed)

    def with_prior(self, prior: TotalVariationPrior) -> Self:
        """Return a copy that maximizes the posterior density under `prior`."""
        model = copy.copy(self)
        model.prior, model.prior_strength = prior, prior.strength
        return model

    def select_slice(self, index: int) -> Self:
        """Return the model of one slice of a stack."""
        init = {name: value[index] for name, value in self.space.initial_params.items()}
        fixed = {name: mask[index] for name, mask in self.space.fixed_masks.items()}
        mask = self.uncovered_mask[index]
        return type(self)(mask, self.geometry, self.correction_names, init, fixed)

    def log_prior(self, params: Params) -> float:
        """Return minus the penalty of the image."""
        return self.prior.compute_log_density(params["image"]) if self.prior else 0.0

    def count_free_params(self) -> int:
        """Return the number of pixels that are covered and not fixed."""
        return int(np.sum(~self.uncovered_mask & ~self.space.fixed_masks.get("image", np.False_)))

    def n_observations(self, data: ProjectionData) -> float:
        """Return the number of observed bins."""
        return float(data.observed_mask.sum())

    def start(self, data: ProjectionData, rng: Rng) -> Params:
        """Return the image in `init`, or a uniform one that projects to the total count."""
        activity = data.counts.sum() / (data.sensitivity.sum() or 1.0)
        image = self.space.initial_params.get("image", activity * ~self.uncovered_mask)
        if data.held_out_counts is None:
            return {"image": image}
        return {"image": image, "validation_image": image}

    def e_step(self, params: Params, shard: ProjectionData) -> tuple[Stats, float]:
        """Return the expected emissions under each image's name, and the log-likelihood.

        The other statistics are `sensitivity` and, with held-out counts, `validation_error`.
        """
        emissions, means = _compute_expected_emissions(params["image"], shard.counts, shard)
        stats = {"image": emissions, "sensitivity": shard.sensitivity}
        if (held_out_counts := shard.held_out_counts) is not None:
            # Doubling the training half puts both images on the same scale.
            stats["validation_image"], validation_means = _compute_expected_emissions(
                params["validation_image"], 2 * (shard.counts - held_out_counts), shard
            )
            errors = held_out_counts - validation_means / 2
            stats["validation_error"] = np.array(np.square(errors).sum())
        return stats, float(np.sum(xlogy(shard.counts, means) - means)) - shard.log_factorial_sum

    def m_step(self, stats: Stats, params: Params) -> Params:
        """Divide the expected emissions of each image by the sensitivity, or apply the prior."""
        if self.prior:
            fixed_mask = self.space.fixed_masks.get("image", np.zeros(self.image_shape, dtype=bool))
            arguments = params["image"], stats["image"], stats["sensitivity"], fixed_mask
            return {"image": self.prior.update_image(*arguments)}
        updated = {}
        for name, previous in params.items():
            image = safe_divide(stats[name], stats["sensitivity"], previous.ravel())
            updated[name] = self.space.apply_constraints(
                "image", image.reshape(self.image_shape), previous
            )
        return updated

    def project(self, params: Params) -> Params | None:
        """Reject extrapolation under early stopping, where it could skip the best iteration."""
        return None if "validation_image" in params else self.space.project(params)


def _compute_expected_emissions(
    image: Array, counts: Array, data: ProjectionData
) -> tuple[Array, Array]:
    """Return how many of `counts` each pixel is expected to have emitted, and each bin's mean."""
    means = data.compute_expected_counts(image)
    back_projection = data.back_project(safe_divide(counts, means, 0.0))
    if data.is_subset:
        back_projection = np.maximum(back_projection, _MIN_SUBSET_UPDATE_FACTOR * data.sensitivity)
    return image.ravel() * back_projection, means
