"""Joseph's parallel-beam projection and its exact adjoint.

The pixel at offset (x, y) from the centre projects to the detector coordinate t = x cos − y sin.
A ray takes one linearly interpolated sample from each line of pixels that it crosses, so the weight
of the pixel in the bin at b is max(0, 1 − |b − t| / m) / m, where m = max(|cos|, |sin|). Both
kernels gather into their output rows, so threads can compute disjoint rows without locks.
"""

import math

import numpy as np

from softcount.core.types import Array
from softcount.runtime.jit import kernel

PADDING = 2
"""The number of zeros at each end of an interpolated line, which replace bounds checks."""


@kernel
def forward_project(
    lines: Array, spans: Array, cosines: Array, sines: Array, view_indices: Array, views: Array
) -> None:
    """Project an image along the selected views.

    Parameters
    ----------
    lines : ndarray of shape (2, size, size + 2 * PADDING)
        The padded rows of the image, then its padded columns.
    spans : ndarray of int, shape (size, 2)
        The indices of the first and last pixel of each line that are in the field of view.
    cosines, sines : ndarray of shape (n_views,)
    view_indices : ndarray of int
        The rows of `views` to compute.
    views : ndarray of shape (n_views, n_bins)
        Output.
    """
    size, n_bins = lines.shape[1], views.shape[1]
    for view_index in view_indices:
        cos, sin, view = cosines[view_index], sines[view_index], views[view_index]
        uses_columns = abs(sin) > abs(cos)
        step, shear = (-1 / sin, cos / sin) if uses_columns else (1 / cos, sin / cos)
        view[:] = 0.0
        for line_index in range(size):
            line = lines[int(uses_columns), line_index]
            origin = size // 2 + (line_index - size // 2) * shear - (n_bins // 2) * step
            first_edge = (spans[line_index, 0] - 1 - origin) / step
            last_edge = (spans[line_index, 1] + 1 - origin) / step
            start = max(math.ceil(min(first_edge, last_edge)), 0)
            stop = max(min(math.floor(max(first_edge, last_edge)) + 1, n_bins), 0)
            for ray in range(np.uintp(start), np.uintp(stop)):
                position = origin + PADDING + np.intp(ray) * step
                index = np.intp(position)
                lower, upper = line[np.uintp(index)], line[np.uintp(index + 1)]
                view[ray] += lower + (position - index) * (upper - lower)
        for ray in range(n_bins):
            view[ray] *= abs(step)


@kernel
def back_project(
    views: Array, spans: Array, cosines: Array, sines: Array, row_indices: Array, image: Array
) -> None:
    """Add the back-projection of all views to the selected rows of an image.

    Parameters
    ----------
    views : ndarray of shape (n_views, n_bins + 2 * PADDING)
        The padded projections.
    spans, cosines, sines
        As for `forward_project`.
    row_indices : ndarray of int
        The rows of `image` to update.
    image : ndarray of shape (size, size)
        Updated in place.
    """
    image_centre, detector_centre = len(image) // 2, views.shape[1] // 2
    for view_index in range(len(views)):
        cos, sin, view = cosines[view_index], sines[view_index], views[view_index]
        inverse_width = 1 / max(abs(cos), abs(sin))
        for row_index in row_indices:
            row = image[row_index]
            origin = detector_centre - image_centre * cos - (row_index - image_centre) * sin
            for column in range(np.uintp(spans[row_index, 0]), np.uintp(spans[row_index, 1] + 1)):
                position = origin + np.intp(column) * cos
                index = np.intp(position)
                fraction = position - index
                lower = max(1 - fraction * inverse_width, 0.0) * view[np.uintp(index)]
                upper = max(1 - (1 - fraction) * inverse_width, 0.0) * view[np.uintp(index + 1)]
                row[column] += inverse_width * (lower + upper)
