"""The sample of an image from which its bias field is estimated."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.ndimage import find_objects

from softcount.core.types import Array
from softcount.models.segmentation.data import ImageInputs
from softcount.models.segmentation.splines import SplineGrid, evaluate_spline

_SAMPLE_SIZE = 30_000
_MAX_GRID_SIZE = 1_000_000


@dataclass(frozen=True, eq=False)
class Subgrid:
    """Local means and gradients at regularly spaced pixels of the bounding box of a mask.

    Attributes
    ----------
    splines : SplineGrid
    origin : list of int
        The first pixel of the bounding box.
    mask : ndarray of bool
        The N points of the subgrid that are inside the mask.
    means : ndarray of shape (N, n_channels)
        Of each point and its neighbours. Averaging separates segments that noise blends.
    gradient_norms : ndarray of shape (N,)
        Up to a constant factor.
    """

    splines: SplineGrid
    origin: list[int]
    mask: Array
    means: Array
    gradient_norms: Array

    @classmethod
    def from_inputs(cls, inputs: ImageInputs, mask: Array) -> Self:
        """Sample the pixels of `inputs` inside `mask`, which must not be empty."""
        lattice, (box,) = inputs.lattice, find_objects(mask.view(np.uint8))
        origin, strides = [side.start for side in box], _choose_strides(mask[box], lattice.spacing)
        point_mask = mask[box][tuple(slice(None, None, stride) for stride in strides)]
        points = np.argwhere(point_mask) * strides + origin
        is_fine = lattice.axis_weights > 0.5  # Thick slices are not averaged.
        offsets = np.array([*product(*((-1, 0, 1) if flag else (0,) for flag in is_fine))])
        indices = np.clip(points + offsets[:, None], 0, np.subtract(mask.shape, 1))
        window = tuple(np.moveaxis(indices, -1, 0))
        values, is_inside = inputs.raw_input[window], mask[window][..., None]
        means = values.mean(axis=0, where=is_inside, dtype=np.float64)
        gradients = np.tensordot(offsets.T, np.where(is_inside, values - means, 0), 1)
        splines = SplineGrid(mask[box].shape, lattice.spacing, strides)
        return cls(splines, origin, point_mask, means, np.linalg.norm(gradients, axis=(0, 2)))

    def to_grid(self, values: Array) -> Array:
        """Arrange `values` (N,) in the shape of the subgrid, with 0 outside the mask."""
        grid = np.zeros(self.mask.shape)
        grid[self.mask] = values
        return grid

    def evaluate_points(self, coefficients: Array) -> Array:
        """Evaluate a spline at the N points, and subtract its mean."""
        values = evaluate_spline(self.splines.bases, coefficients)[self.mask]
        return values - values.mean()

    def evaluate_image(self, coefficients: Array, shape: tuple[int, ...]) -> Array:
        """Evaluate a spline at every pixel of the image, which has `shape`."""
        indices = [np.arange(length) - i for length, i in zip(shape, self.origin, strict=True)]
        return evaluate_spline(self.splines.make_bases(indices), coefficients)


def _choose_strides(mask: Array, spacing: Array) -> list[int]:
    """Return the strides of a nearly isotropic subgrid with at most `_SAMPLE_SIZE` pixels."""
    strides, shape = np.ones(mask.ndim, dtype=int), np.array(mask.shape)
    excess = max(np.count_nonzero(mask) / _SAMPLE_SIZE, mask.size / _MAX_GRID_SIZE)
    while (shape / np.ceil(shape / strides)).prod() < excess:
        strides[np.where(strides < shape, strides * spacing, np.inf).argmin()] += 1
    return strides.tolist()
