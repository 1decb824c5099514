"""An image as a table with one row for each pixel and one column for each channel."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array, Rng
from softcount.core.validation import check_argument, to_float_array
from softcount.data.encoded import EncodedData
from softcount.data.geometry import Geometry, attach_geometry, convert_nibabel, get_geometry
from softcount.data.inputs import FitInputs
from softcount.data.multiband import MAX_COLOUR_CHANNELS, is_multiband
from softcount.data.table import Table, to_array
from softcount.models.segmentation.lattice import Lattice

ChannelAxis: TypeAlias = int | Literal["auto"] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class PixelData(EncodedData):
    """Encoded pixels, in the row order of `lattice`."""

    lattice: Lattice

    def sample_patches(self, pixel_count: int, rng: Rng) -> "PixelData":
        """Return random patches of the image, with about `pixel_count` pixels in total."""
        lattice, rows = self.lattice.sample_patches(pixel_count, rng)
        subset = self.select_rows(rows)
        return PixelData(subset.encoded_groups, subset.format_location, lattice=lattice)


@dataclass(frozen=True, eq=False, kw_only=True)
class _PixelTable(Table):
    """A table whose locations are pixels and channels. `source_row_indices` are flat indices."""

    shape: tuple[int, ...]

    def format_location(self, row: int, column: int | None = None) -> str:
        assert self.source_row_indices is not None
        coordinates = np.unravel_index(self.source_row_indices[row], self.shape)
        location = f"pixel {tuple(map(int, coordinates))}"
        if column is None or len(self.columns) == 1:
            return location
        return f"{location}, channel {self.columns[column]}"


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageInputs(FitInputs):
    """The pixels inside a mask. `raw_input` is the image, with its channels on the last axis.

    If `log_bias` is set, `table` has been divided by its exponential, and `raw_input` has not.
    """

    lattice: Lattice
    pixel_values: Array
    geometry: Geometry | None = None
    log_bias: Array | None = None

    @classmethod
    def from_image(
        cls, image: Any, mask: Any, channel_axis: ChannelAxis, spacing: Any = None
    ) -> Self:
        """Validate an image and its mask.

        Parameters
        ----------
        image : array-like with 2 or 3 spatial axes, and optionally a channel axis
            In a masked array, a pixel is excluded if all its channels are masked.
        mask : array-like with the spatial shape of `image`, or None
            Nonzero for the pixels to use.
        channel_axis : int, None or "auto"
            As for `Segmenter`.
        spacing : array-like with an entry for each spatial axis, optional
            By default, that of a NIfTI image, and otherwise 1.

        Returns
        -------
        ImageInputs

        Raises
        ------
        DataError
            If `image` or `mask` is invalid, or no pixel is inside the mask.
        """
        if hasattr(image, "columns"):
            raise DataError(
                "a Segmenter takes an image, not a table; pass an array or, on the command line, "
                "use softcount segment IMAGE --model MODEL"
            )
        if isinstance(image, str | os.PathLike):
            raise DataError("a Segmenter takes an array; read the file with read_image")
        image, mask = convert_nibabel(image), convert_nibabel(mask)
        geometry = get_geometry(image)
        _check_affines_match(geometry, get_geometry(mask))
        if channel_axis == "auto" and geometry:
            channel_axis = -1 if image.ndim > len(geometry.shape) else None
        elif channel_axis == "auto" and is_multiband(image):
            channel_axis = -1
        array = _move_channels_last(to_array(image), channel_axis)
        pixel_mask = _validate_mask(mask, array.shape[:-1])
        if np.ma.is_masked(image):
            pixel_mask &= ~_move_channels_last(image.mask, channel_axis).all(axis=-1)
        if not pixel_mask.any():
            raise DataError("the mask excludes every pixel")
        if geometry and geometry.shape != pixel_mask.shape:
            geometry = None  # `channel_axis` selects one of its spatial axes.
        if spacing is None and geometry:
            spacing = geometry.spacing
        lattice = Lattice(pixel_mask, _validate_spacing(spacing, pixel_mask.ndim))
        values = array.reshape(-1, array.shape[-1]).take(lattice.pixel_indices, axis=0)
        table = _make_table(values, lattice)
        return cls(array, table, table, lattice=lattice, pixel_values=values, geometry=geometry)

    def remove_bias(self, log_bias: Array) -> Self:
        """Return the pixels divided by ``exp(log_bias)``, which has the shape of the lattice."""
        divisors = np.exp(log_bias.take(self.lattice.pixel_indices))
        table = _make_table(self.pixel_values / divisors[:, None], self.lattice)
        return replace(self, table=table, full_table=table, log_bias=log_bias)

    def to_image(self, values: Array, fill_value: float) -> Array:
        """As `Lattice.to_image`, with the geometry of the input."""
        return attach_geometry(self.lattice.to_image(values, fill_value), self.geometry)

    def to_encoded_data(
        self, encoded_groups: tuple[Any, ...], label_codes: Array | None = None
    ) -> PixelData:
        return PixelData(encoded_groups, self.table.format_location, lattice=self.lattice)


def _make_table(values: Array, lattice: Lattice) -> _PixelTable:
    columns, indices = range(values.shape[1]), lattice.pixel_indices
    return _PixelTable(values, columns, source_row_indices=indices, shape=lattice.shape)


def _check_affines_match(image: Geometry | None, mask: Geometry | None) -> None:
    if (
        image
        and mask
        and not np.allclose(image.affine, mask.affine, atol=0.01 * min(image.spacing))
    ):
        raise DataError(
            f"the mask has the affine {mask.affine[:3].round(3).tolist()}, but the image has "
            f"{image.affine[:3].round(3).tolist()}; resample the mask to the grid of the image"
        )


def _validate_spacing(spacing: Any, axis_count: int) -> Array | None:
    if spacing is None:
        return None
    array = to_float_array("spacing", spacing)
    is_valid = array.shape == (axis_count,) and bool((np.isfinite(array) & (array > 0)).all())
    expected = f"{axis_count} positive numbers, one for each spatial axis"
    check_argument(is_valid, "spacing", spacing, expected)
    return array


def _move_channels_last(image: Array, channel_axis: ChannelAxis) -> Array:
    """Validate `image`, and return a view of it with a channel axis at the end."""
    if image.dtype.kind not in "biuf":
        raise DataError("an image must be an array of real numbers")
    if channel_axis == "auto":
        is_colour_image = image.ndim == 3 and image.shape[2] <= MAX_COLOUR_CHANNELS
        channel_axis = -1 if is_colour_image or image.ndim == 4 else None
    is_valid = channel_axis is None or channel_axis in range(-image.ndim, image.ndim)
    check_argument(is_valid, "channel_axis", channel_axis, "'auto', None or an axis of the image")
    view = image[..., None] if channel_axis is None else np.moveaxis(image, channel_axis, -1)
    if view.ndim not in (3, 4) or not view.size:
        raise DataError(
            f"the image has shape {image.shape}; it must have 2 or 3 non-empty spatial axes, and "
            "optionally a channel axis"
        )
    return view


def _validate_mask(mask: Any, shape: tuple[int, ...]) -> Array:
    """Return `mask` as a new boolean array of `shape`. None selects every pixel."""
    if mask is None:
        return np.ones(shape, dtype=bool)
    array = to_array(mask.filled(0) if np.ma.is_masked(mask) else mask)
    if array.shape != shape:
        raise DataError(f"the mask has shape {array.shape}, but the pixels have shape {shape}")
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise DataError(
            "the mask must be True or nonzero for the pixels to use, and have no missing values"
        )
    return array != 0
