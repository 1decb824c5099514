"""The neighbourhood structure of the pixels of an image or a volume."""

import math
from functools import cached_property

import numpy as np

from softcount.core.types import Array, Rng

MASKED_LABEL = -1
"""The label of a pixel that the mask excludes."""

_PATCH_SIDE_BY_NDIM = {2: 12, 3: 6}


class Lattice:
    """The pixels inside a mask, divided into the even and odd halves of a checkerboard.

    All neighbours of a pixel are in the other half, so each can be updated in parallel.
    The rows of the data are the pixels of the even half, followed by those of the odd half.

    Parameters
    ----------
    mask : ndarray of bool with 2 or 3 axes
        True for the pixels to include.
    spacing : ndarray of shape (ndim,), optional
        The distance between adjacent pixels along each axis; by default, 1.

    Attributes
    ----------
    shape : tuple of int
        The shape of `mask`.
    axis_weights : ndarray of shape (ndim,)
        The inverse of `spacing`, scaled so that the nearest neighbours have weight 1.
    half_sizes : tuple of two int
    pixel_indices : ndarray of shape (N,)
        The flat index in the image of each row.
    """

    def __init__(self, mask: Array, spacing: Array | None = None) -> None:
        self.shape = mask.shape
        self.spacing = np.ones(mask.ndim) if spacing is None else spacing
        # An axis of length 1 has no neighbours, so its spacing is irrelevant.
        nearest = self.spacing.min(where=np.array(self.shape) > 1, initial=self.spacing.max())
        self.axis_weights = np.minimum(nearest / self.spacing, 1.0)
        is_odd = np.zeros((), dtype=bool)
        for length in self.shape:
            is_odd = is_odd[..., None] ^ (np.arange(length) % 2 == 1)
        self._halves = np.flatnonzero(mask & ~is_odd), np.flatnonzero(mask & is_odd)
        self.half_sizes = len(self._halves[0]), len(self._halves[1])
        self.pixel_indices = np.concatenate(self._halves)

    @cached_property
    def neighbour_indices(self) -> list[Array]:
        """For each half, the indices (2 * ndim, size) of its neighbours in the other one.

        An absent neighbour has the size of the other half as its index.
        """
        tables = []
        for pixels, other_pixels in (self._halves, self._halves[::-1]):
            absent_index = len(other_pixels)
            indices = np.full(self.shape, absent_index, dtype=np.uint32)
            indices.ravel()[other_pixels] = np.arange(len(other_pixels), dtype=np.uint32)
            padded = np.pad(indices, 1, constant_values=absent_index)
            windows = [
                tuple(shift if other == axis else slice(1, -1) for other in range(indices.ndim))
                for axis in range(indices.ndim)
                for shift in (slice(None, -2), slice(2, None))
            ]
            tables.append(np.stack([padded[window].ravel()[pixels] for window in windows]))
        return tables

    @cached_property
    def pair_weight(self) -> float:
        """The total weight of the pairs of neighbouring pixels."""
        pair_counts = np.count_nonzero(self.neighbour_indices[0] < self.half_sizes[1], axis=1)
        return float(pair_counts @ self.axis_weights.repeat(2))

    def gather_neighbours(self, values: Array) -> Array:
        """Look up the values of the neighbours of each row.

        Parameters
        ----------
        values : ndarray of shape (N, ...)

        Returns
        -------
        ndarray of shape (2 * ndim, N, ...)
            NaN where a neighbour is absent.
        """
        padding = np.full((1, *values.shape[1:]), np.nan)
        opposite_values = np.split(values, self.half_sizes[:1])[::-1]
        gathered = [
            np.concatenate([source, padding])[indices]
            for source, indices in zip(opposite_values, self.neighbour_indices, strict=True)
        ]
        return np.concatenate(gathered, axis=1)

    def to_image(self, values: Array, fill_value: float) -> Array:
        """Arrange per-row values in the shape of the image.

        Parameters
        ----------
        values : ndarray of shape (N, ...)
        fill_value : float
            The value of the pixels outside the mask.

        Returns
        -------
        ndarray of shape (*shape, ...)
        """
        image = np.full((math.prod(self.shape), *values.shape[1:]), fill_value, dtype=values.dtype)
        image[self.pixel_indices] = values
        return image.reshape(*self.shape, *values.shape[1:])

    def sample_patches(self, pixel_count: int, rng: Rng) -> tuple["Lattice", Array]:
        """Draw random patches, with replacement.

        Parameters
        ----------
        pixel_count : int
            The approximate total number of pixels in the patches.
        rng : Generator

        Returns
        -------
        lattice : Lattice
            The patches, which are not connected to one another.
        row_indices : ndarray
            For each row of `lattice`, the row of this lattice that it comes from.
        """
        sides = np.minimum(self.shape, _PATCH_SIDE_BY_NDIM[len(self.shape)])
        row_indices = self.to_image(np.arange(len(self.pixel_indices)), MASKED_LABEL)
        centres = rng.choice(self.pixel_indices, math.ceil(pixel_count / sides.prod()))
        corners = np.transpose(np.unravel_index(centres, self.shape)) // sides * sides
        # The patches are stacked along the first axis, separated by a masked layer.
        stack = np.full((len(corners), sides[0] + 1, *sides[1:]), MASKED_LABEL)
        for destination, corner in zip(stack, corners, strict=True):
            patch = row_indices[tuple(map(slice, corner, corner + sides))]
            destination[tuple(map(slice, patch.shape))] = patch
        stack = stack.reshape(-1, *sides[1:])
        lattice = Lattice(stack != MASKED_LABEL, self.spacing)
        return lattice, stack.ravel()[lattice.pixel_indices]
