"""Plots of a segmentation. Images have their channels on the last axis."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.image import AxesImage

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.models.drawing import Picture, add_legend, get_colours
from softcount.models.segmentation.data import ImageInputs
from softcount.models.segmentation.lattice import MASKED_LABEL

_OVERLAY_OPACITY = 0.45


def make_overlay(image: Array, labels: Array, segment_count: int) -> Array:
    """Tint the greyscale image by segment, and draw the in-plane boundaries in full colour.

    Parameters
    ----------
    image : ndarray of shape (..., n_channels)
    labels : ndarray of int of shape (...)
    segment_count : int

    Returns
    -------
    ndarray of uint8 of shape (..., 3)

    Raises
    ------
    DataError
        If the shapes of `labels` and `image` do not match.
    """
    if labels.shape != image.shape[:-1]:
        raise DataError(
            f"labels has shape {labels.shape}, but the pixels have shape {image.shape[:-1]}"
        )
    opacity = np.full(labels.shape, _OVERLAY_OPACITY)
    for axis in (-2, -1):
        opacity[np.diff(labels, axis=axis, prepend=labels.take([0], axis)) != 0] = 1.0
    opacity[labels == MASKED_LABEL] = 0.0
    grey = _to_rgb(image).mean(axis=-1, keepdims=True)
    blended = grey + opacity[..., None] * (_get_segment_colours(labels, segment_count) - grey)
    return np.rint(255 * blended).astype(np.uint8)


def make_image_pictures(inputs: ImageInputs, labels: Array, segment_count: int) -> list[Picture]:
    """Make the panels of the segments and, if `inputs` has one, of the bias field.

    Parameters
    ----------
    inputs : ImageInputs
        Of a volume, one plane is drawn.
    labels : ndarray of int, with the shape of the lattice
    segment_count : int

    Returns
    -------
    list of Picture
    """
    plane = _choose_plane(inputs, labels)
    image, labels = plane.extract_pixels(inputs.raw_input), plane.extract_pixels(labels)
    height = float(np.clip(2.7 * plane.aspect * labels.shape[0] / labels.shape[1], 1.6, 4.5))
    caption = f"The image, the segment of each pixel, and their overlay.{plane.description}"
    draw = partial(_draw_segments, image, labels, segment_count, plane.aspect)
    pictures = [Picture("Segments", caption, height, draw)]
    if inputs.log_bias is not None:
        field = np.where(
            labels == MASKED_LABEL, np.nan, np.exp(plane.extract_pixels(inputs.log_bias))
        )
        caption = f"The image, the estimated bias field, and their quotient.{plane.description}"
        draw = partial(_draw_bias, image, field, plane.aspect)
        pictures.append(Picture("Bias field", caption, height, draw))
    return pictures


class _Plane(NamedTuple):
    """The displayed part of an image. `aspect` is the height of a pixel divided by its width."""

    selection: tuple[int | slice, ...]
    is_rotated: bool
    aspect: float
    description: str

    def extract_pixels(self, image: Array) -> Array:
        return np.rot90(image[self.selection], int(self.is_rotated))


def _choose_plane(inputs: ImageInputs, labels: Array) -> _Plane:
    """Choose the middle plane of the mask along the coarsest axis, or else along the slices."""
    # NIfTI stores the slices on the last axis, and the horizontal coordinate on the first.
    is_nifti, spacing = inputs.geometry is not None, inputs.lattice.spacing
    selection: tuple[int | slice, ...] = ()
    description = ""
    if labels.ndim == 3:
        axis = max((2, 1, 0) if is_nifti else (0, 1, 2), key=lambda i: spacing[i])
        index = int(np.ceil(np.median(np.nonzero(labels != MASKED_LABEL)[axis])))
        selection, spacing = (*[slice(None)] * axis, index), np.delete(spacing, axis)
        description = f" This is plane {index} of the volume, along axis {axis}."
    aspect = spacing[1] / spacing[0] if is_nifti else spacing[0] / spacing[1]
    return _Plane(selection, is_nifti, float(aspect), description)


def _draw_bias(image: Array, field: Array, aspect: float, figure: FigureBase) -> None:
    panel_images = _to_rgb(image), field, _to_rgb(image / field[..., None])
    figure.colorbar(_show_images(figure, panel_images, aspect)[1], shrink=0.8)


def _draw_segments(
    image: Array, labels: Array, segment_count: int, aspect: float, figure: FigureBase
) -> None:
    colours = _get_segment_colours(labels, segment_count)
    overlay = make_overlay(image, labels, segment_count)
    _show_images(figure, (_to_rgb(image), colours, overlay), aspect)
    add_legend(figure, "segment", range(segment_count), get_colours(segment_count))


def _show_images(figure: FigureBase, images: Sequence[Array], aspect: float) -> list[AxesImage]:
    artists = []
    for axes, image in zip(figure.subplots(1, len(images)), images, strict=True):
        axes.set_axis_off()
        artists.append(axes.imshow(image, aspect=aspect))
    return artists


def _to_rgb(image: Array) -> Array:
    """Scale the RGB channels of a colour image, or else the channel mean, to [0, 1]."""
    channels = image[..., :3] if image.shape[-1] in (3, 4) else image.mean(axis=-1, keepdims=True)
    finite = channels[np.isfinite(channels)]
    low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0.0, 1.0)
    scaled = np.nan_to_num((channels - low) / (high - low or 1.0)).clip(0, 1)
    return np.broadcast_to(scaled, (*image.shape[:-1], 3))


def _get_segment_colours(labels: Array, segment_count: int) -> Array:
    white = np.ones(3)  # The last row, which `MASKED_LABEL` indexes.
    return np.vstack([get_colours(segment_count)[:, :3], white])[labels]
