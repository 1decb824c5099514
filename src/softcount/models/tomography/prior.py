"""The total-variation prior, and the M-step of maximum a posteriori EM under it.

The penalty of a slice is ``weight * sum(sqrt(|gradient|² + smoothing²))``, with forward differences
between covered pixels. It is quadratic in differences below `smoothing`, which suppresses noise,
and linear above it, which preserves edges.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from softcount.core.types import Array
from softcount.models.tomography.data import ProjectionData
from softcount.runtime.jit import kernel
from softcount.runtime.threads import parallel_map

_RELATIVE_SMOOTHING = 0.25
_SWEEP_COUNT = 3


@dataclass(frozen=True, eq=False)
class TotalVariationPrior:
    """A prior on an image whose last two axes form each of its S slices.

    Attributes
    ----------
    strength : float
    weights, smoothings : ndarray of shape (S,)
    sensitivity : ndarray of shape (S, H, W)
        That of all the views.
    """

    strength: float
    weights: Array
    smoothings: Array
    sensitivity: Array

    @classmethod
    def from_data(cls, data: ProjectionData, strength: float) -> Self:
        """Scale `strength` by each slice's noise level, which makes it dimensionless."""
        height, width = (1, *data.image_shape)[-2:]
        sensitivity = data.sensitivity.reshape(-1, height, width)
        uniform_means = data.compute_expected_counts(np.ones(data.image_shape))
        ratios = data.counts / np.where(uniform_means > 0, uniform_means, np.inf)
        # The emissions of one MLEM step apportion the counts among the slices.
        slice_counts = data.back_project(ratios).reshape(sensitivity.shape).sum(axis=(1, 2))
        if data.background.any():
            slice_counts *= _get_net_count(data) / (slice_counts.sum() or 1.0)
        slice_counts = np.where(slice_counts > 0, slice_counts, 1.0)
        totals = np.maximum(sensitivity.sum(axis=(1, 2)), math.sqrt(np.finfo(float).tiny))
        activities = slice_counts / totals
        covered_counts = np.maximum(np.count_nonzero(sensitivity, axis=(1, 2)), 1)
        weights = strength * np.sqrt(slice_counts / covered_counts) / activities
        return cls(strength, weights, _RELATIVE_SMOOTHING * activities, sensitivity)

    def compute_log_density(self, image: Array) -> float:
        """Return minus the penalty, which is 0 for a uniform image."""
        slices = zip(self._split_slices(image), self.sensitivity, self.smoothings, strict=True)
        penalties = [
            (_compute_gradient_norms(pixels, sensitivity, smoothing) - smoothing).sum()
            for pixels, sensitivity, smoothing in slices
        ]
        return -float(self.weights @ penalties)

    def update_image(
        self, image: Array, emissions: Array, sensitivity: Array, fixed_mask: Array
    ) -> Array:
        """Return an image with a higher penalized complete-data log-likelihood than `image`.

        `emissions` and `sensitivity` may be those of a subset, which takes its fraction of the
        penalty.
        """
        fraction = sensitivity.sum() / (self.sensitivity.sum() or 1.0)
        updated, emissions, sensitivity = map(
            self._split_slices, (image.copy(), emissions, sensitivity)
        )
        free_mask = (sensitivity > 0) & ~fixed_mask.reshape(sensitivity.shape)

        def update_slice(index: int) -> None:
            pixels, weight = updated[index], fraction * self.weights[index]
            for _ in range(_SWEEP_COUNT):
                norms = _compute_gradient_norms(
                    pixels, self.sensitivity[index], self.smoothings[index]
                )
                _sweep_pixels(
                    pixels,
                    emissions[index],
                    sensitivity[index],
                    free_mask[index],
                    self.sensitivity[index],
                    weight / norms,
                )

        parallel_map(update_slice, range(len(updated)))
        return updated.reshape(image.shape)

    def _split_slices(self, values: Array) -> Array:
        return np.require(values, np.float64, ["C", "W"]).reshape(self.sensitivity.shape)


def _get_net_count(data: ProjectionData) -> float:
    """Return the total count above the background, or its standard deviation if that is larger."""
    total = float(data.counts.sum())
    return max(total - float(data.background.sum()), math.sqrt(total))


@kernel
def _compute_gradient_norms(image: Array, coverage: Array, smoothing: float) -> Array:
    """Return the smoothed gradient norm of each pixel, over the pairs with positive `coverage`."""
    height, width = image.shape
    norms = np.empty((height, width))
    for i in range(height):
        below = min(i + 1, height - 1)
        for j in range(width):
            right = min(j + 1, width - 1)
            vertical = (image[below, j] - image[i, j]) * (coverage[below, j] > 0)
            horizontal = (image[i, right] - image[i, j]) * (coverage[i, right] > 0)
            squared_norm = (vertical**2 + horizontal**2) * (coverage[i, j] > 0)
            norms[i, j] = math.sqrt(squared_norm + smoothing**2)
    return norms


@kernel
def _sweep_pixels(
    image: Array,
    emissions: Array,
    sensitivity: Array,
    free_mask: Array,
    coverage: Array,
    curvatures: Array,
) -> None:
    """Maximize over each free pixel in turn, in place, under a quadratic bound on the penalty.

    `curvatures[i, j]` weights the squared differences from pixel (i, j) to its right and lower
    neighbours. In checkerboard order, consecutive updates are independent.
    """
    height, width = image.shape
    for parity in range(2):
        for i in range(height):
            for j in range((i + parity) % 2, width, 2):
                if not free_mask[i, j]:
                    continue
                a, b, c = 0.0, sensitivity[i, j], emissions[i, j]
                if i > 0 and coverage[i - 1, j] > 0:
                    a += curvatures[i - 1, j]
                    b -= curvatures[i - 1, j] * image[i - 1, j]
                if j > 0 and coverage[i, j - 1] > 0:
                    a += curvatures[i, j - 1]
                    b -= curvatures[i, j - 1] * image[i, j - 1]
                if i + 1 < height and coverage[i + 1, j] > 0:
                    a += curvatures[i, j]
                    b -= curvatures[i, j] * image[i + 1, j]
                if j + 1 < width and coverage[i, j + 1] > 0:
                    a += curvatures[i, j]
                    b -= curvatures[i, j] * image[i, j + 1]
                # The positive root of a x² + b x = c, in the form that avoids cancellation.
                root = math.sqrt(b * b + 4 * a * c)
                image[i, j] = 2 * c / (root + b) if b > 0 else (root - b) / (2 * a)
