"""The built-in parallel-beam projector."""

import math
from collections.abc import Callable
from numbers import Real as RealNumber
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import LinearOperator
from scipy.special import cosdg, sindg

from softcount.core.domains import Real
from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.core.validation import check_argument, check_integer, check_positive, to_float_array
from softcount.models.tomography.kernels import PADDING, back_project, forward_project
from softcount.runtime.jit import as_read_only
from softcount.runtime.threads import parallel_map, split_into_blocks

# A block with fewer interpolations than this does not amortize the dispatch to a thread.
_MIN_INTERPOLATIONS_PER_BLOCK = 400_000
_MAX_BLOCK_COUNT = 16


class ParallelBeam(LinearOperator):
    """Line integrals through a square image, in the geometry of scikit-image's `radon`.

    The operator maps a flattened (size, size) image to a flattened (n_bins, n_angles) sinogram, and
    `.T` is its exact adjoint. The axis of rotation passes through the pixel at index ``size // 2``
    and the detector at index ``n_bins // 2 + centre_offset``.

    Parameters
    ----------
    size : int
        The side length of the image, in pixels.
    angles : array-like of shape (n_angles,)
        The projection angles, in degrees.
    n_bins : int, optional
        The number of detector bins; by default `size`.
    pixel_size, bin_size : float, default 1
        The widths of a pixel and of a bin, in the unit of length of the line integrals.
    centre_offset : float, default 0
        The displacement of the axis of rotation along the detector, in bins.
    n_slices : int, optional
        If passed, the image and the sinogram have a first axis of this many independent slices.

    Attributes
    ----------
    in_view : ndarray of bool, shape (size, size)
        The field of view: the pixels within ``n_bins // 2`` bins of the axis. The others have
        weight 0.
    image_shape : tuple of int

    Raises
    ------
    ValueError
        If a size is not positive, `angles` is not a finite vector, or the axis of rotation is
        outside the detector.
    """

    def __init__(
        self,
        size: int,
        angles: ArrayLike,
        n_bins: int | None = None,
        *,
        pixel_size: float = 1.0,
        bin_size: float = 1.0,
        centre_offset: float = 0.0,
        n_slices: int | None = None,
    ) -> None:
        self.size, self.n_bins = size, size if n_bins is None else n_bins
        self.pixel_size, self.bin_size, self.centre_offset = pixel_size, bin_size, centre_offset
        self.angles, self.n_slices = to_float_array("angles", angles), n_slices
        self._validate_arguments()
        self.image_shape = (size, size) if n_slices is None else (n_slices, size, size)
        row_count = (n_slices or 1) * self.n_bins * len(self.angles)
        super().__init__(np.float64, (row_count, math.prod(self.image_shape)))

        radius = min(self.n_bins // 2 * bin_size / pixel_size, size)
        squared_offsets = np.square(np.arange(size) - size // 2)
        self.in_view = squared_offsets[:, None] + squared_offsets <= radius**2
        first_indices = self.in_view.argmax(axis=1)
        spans = np.column_stack([first_indices, first_indices + self.in_view.sum(axis=1) - 1])
        degrees = self.angles % 360
        self._geometry = spans, as_read_only(cosdg(degrees)), as_read_only(sindg(degrees))
        self._n_rays = 2 * math.ceil(radius) + 3
        self._resampler = self._make_resampler()

    def select_views(self, views: slice) -> Self:
        """Return the projector for the angles that `views` selects."""
        return self._make_copy(self.angles[views], self.n_slices)

    def select_slice(self) -> Self:
        """Return the projector for one slice of a stack."""
        return self._make_copy(self.angles, None)

    def _make_copy(self, angles: Array, n_slices: int | None) -> Self:
        return type(self)(
            self.size,
            angles,
            self.n_bins,
            pixel_size=self.pixel_size,
            bin_size=self.bin_size,
            centre_offset=self.centre_offset,
            n_slices=n_slices,
        )

    def _validate_arguments(self) -> None:
        check_integer("size", self.size)
        check_integer("n_bins", self.n_bins)
        check_integer("n_slices", 1 if self.n_slices is None else self.n_slices)
        check_positive("pixel_size", self.pixel_size)
        check_positive("bin_size", self.bin_size)
        offset, limit = self.centre_offset, self.n_bins / 2
        is_valid = isinstance(offset, RealNumber) and abs(offset) <= limit
        check_argument(
            is_valid, "centre_offset", offset, f"a number of bins from {-limit:g} to {limit:g}"
        )
        if self.angles.ndim != 1 or not self.angles.size:
            raise DataError(
                Option("angles"),
                f" has shape {self.angles.shape}; it must be a non-empty list of degrees",
            )
        Real(self.angles.shape).validate_value("angles", self.angles)

    def _make_resampler(self) -> sparse.csr_array:
        """Return the weights (n_bins, n_rays) of the kernels' rays, which are one pixel apart.

        A bin interpolates linearly between rays or, if it is wider than a pixel, averages them.
        """
        spacing = self.pixel_size / self.bin_size
        rays = spacing * (np.arange(self._n_rays) - self._n_rays // 2) + self.centre_offset
        bins, width = np.arange(self.n_bins) - self.n_bins // 2, max(spacing, 1.0)
        overlaps = np.clip((width + spacing) / 2 - np.abs(bins[:, None] - rays), 0.0, spacing)
        return sparse.csr_array(overlaps * (self.pixel_size / width))

    def _matvec(self, pixels: Array) -> Array:
        images = np.reshape(pixels, (-1, self.size, self.size))
        return np.concatenate([self._project_slice(image) for image in images])

    def _rmatvec(self, bins: Array) -> Array:
        sinograms = np.reshape(bins, (-1, self.n_bins, len(self.angles)))
        return np.concatenate([self._back_project_slice(sinogram) for sinogram in sinograms])

    def _project_slice(self, image: Array) -> Array:
        image = np.where(self.in_view, image, 0.0)
        lines = np.zeros((2, self.size, self.size + 2 * PADDING))
        lines[:, :, PADDING:-PADDING] = image, image.T
        views = np.empty((len(self.angles), self._n_rays))
        return (self._resampler @ self._run_kernel(forward_project, lines, views).T).ravel()

    def _back_project_slice(self, sinogram: Array) -> Array:
        views = np.zeros((len(self.angles), self._n_rays + 2 * PADDING))
        views[:, PADDING:-PADDING] = (self._resampler.T @ sinogram).T
        return self._run_kernel(back_project, views, np.zeros(self.in_view.shape)).ravel()

    def _run_kernel(self, kernel: Callable[..., None], source: Array, output: Array) -> Array:
        """Compute the rows of `output` in parallel blocks, and return it."""
        interpolation_count = len(self.angles) * self.size**2
        block_count = min(interpolation_count / _MIN_INTERPOLATIONS_PER_BLOCK, _MAX_BLOCK_COUNT)
        blocks = split_into_blocks(range(len(output)), block_count)
        parallel_map(lambda rows: kernel(source, *self._geometry, np.array(rows), output), blocks)
        return output
