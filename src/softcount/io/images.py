"""Read and write images and volumes: PNG, JPEG, TIFF, NIfTI and ``.npy``."""

import gzip
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from softcount.core.atomic_write import open_atomic
from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.geometry import Geometry, convert_nibabel, get_geometry
from softcount.data.multiband import MAX_COLOUR_CHANNELS, MultibandImage
from softcount.io.formats import BinaryFormat, require_extra
from softcount.io.nifti import encode_nifti, read_nifti
from softcount.io.source import Source, SourceLike, open_source

_FORMAT_BY_SUFFIX = {
    ".npy": BinaryFormat.NUMPY,
    ".nii": BinaryFormat.NIFTI,
    ".nii.gz": BinaryFormat.NIFTI,
    ".png": BinaryFormat.PNG,
    ".jpg": BinaryFormat.JPEG,
    ".jpeg": BinaryFormat.JPEG,
    ".tif": BinaryFormat.TIFF,
    ".tiff": BinaryFormat.TIFF,
}
_PNG_FORMAT_BYTES = slice(24, 26)  # The bit depth and the colour type, in the header.
_PNG_16_BIT_CHANNELS = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # RGB, grey with alpha, RGBA.
_GDAL_NODATA_TAG = 42113
_JPEG_QUALITY = 95
_MASKED_LABEL = 255  # The palette index of a pixel outside the mask.


def read_image(source: SourceLike) -> Array:
    """Read a PNG, JPEG, TIFF, NIfTI or ``.npy`` file without scaling its values.

    Parameters
    ----------
    source : str, path-like or file object
        The input, whose format is detected from the content. ``"-"`` selects standard input.

    Returns
    -------
    ndarray of shape ([n_pages,] height, width[, n_channels])
        A greyscale image has no channel axis, even if it is stored as RGB. If any pixel is fully
        transparent or has the no-data value, the result is a masked array. `Segmenter` recognizes
        the bands of a TIFF file as channels, whatever their number. A NIfTI image has the axes and
        the scaled values of its file, and an attribute `affine`.

    Raises
    ------
    DataError
        If the file has another format or is damaged.
    ImportError
        If the file is TIFF or a 16-bit PNG with several channels, and the ``images`` extra is not
        installed; or if it is NIfTI, and the ``nifti`` extra is not.
    """
    source = open_source(source)
    match source.detect_format():
        case BinaryFormat.TIFF:
            return _read_tiff(source)
        case BinaryFormat.PNG if source.read_bytes(32)[_PNG_FORMAT_BYTES] in _PNG_16_BIT_CHANNELS:
            return _read_16_bit_png(source)
        case BinaryFormat.PNG | BinaryFormat.JPEG:
            return _read_with_pillow(source)
        case BinaryFormat.NIFTI:
            return read_nifti(source)
        case BinaryFormat.NUMPY:
            with source.translate_errors("an image"), source.open_binary() as stream:
                return np.load(stream, allow_pickle=False)
        case _:
            raise source.make_error("this is not a PNG, JPEG, TIFF, NIfTI or .npy file.")


def _read_with_pillow(source: Source) -> Array:
    with source.translate_errors("an image"), source.open_binary() as stream:
        image = ImageOps.exif_transpose(Image.open(stream, formats=["PNG", "JPEG"]))
        if image.mode.startswith("I"):  # Greyscale with more than 8 bits.
            array = np.array(image)
            return _apply_mask(array, array == image.info.get("transparency", -1))
        return _split_alpha(np.array(image.convert("RGBA")))


def _read_16_bit_png(source: Source) -> Array:
    """Read a PNG file of which Pillow would keep only the high byte of each value."""
    require_extra("images")
    import imagecodecs

    with source.translate_errors("an image"):
        array = imagecodecs.png_decode(source.read_bytes())
    return _split_alpha(array)


def _read_tiff(source: Source) -> Array:
    require_extra("images")
    import tifffile

    with (
        source.translate_errors("TIFF"),
        source.open_binary() as stream,
        tifffile.TiffFile(stream) as tiff,
    ):
        masks = [series for series in tiff.series if series.keyframe.is_mask]
        series, *other_series = (series for series in tiff.series if series not in masks)
        array = series.asarray()
        # Pages that were appended one at a time form separate series.
        other_series = [other for other in other_series if not other.keyframe.is_reduced]
        if other_series and all(other.shape == series.shape for other in other_series):
            array = np.stack([array, *(other.asarray() for other in other_series)])
        elif other_series:
            source.issue_warning(
                f"the file contains {len(other_series) + 1} images of different sizes. "
                "Only the first is read."
            )
        is_transparent = masks[0].asarray() == 0 if masks else np.False_
        return _interpret_tiff_samples(array, series.axes, series.keyframe, is_transparent)


def _interpret_tiff_samples(array: Array, axes: str, page: Any, is_transparent: Any) -> Array:
    """Apply the tags of `page` to the stored samples, and move the channels to the last axis."""
    import tifffile

    axis_code = next((code for code in "SC" if code in axes), None)  # Samples, then channels.
    if axis_code is None:
        array = array[..., None]
    else:
        array = np.moveaxis(array, axes.index(axis_code) - len(axes), -1)
    mask = np.broadcast_to(is_transparent[..., None], array.shape)
    if (no_data := page.tags.valueof(_GDAL_NODATA_TAG)) is not None:
        no_data = float(no_data)
        mask = mask | (np.isnan(array) if np.isnan(no_data) else array == no_data)
    extra_samples = list(page.extrasamples) if axis_code == "S" else []
    # An extra sample of kind 0 is an ordinary band. The other kinds are alpha.
    alpha_index = next(
        (i - len(extra_samples) for i, kind in enumerate(extra_samples) if kind), None
    )
    if alpha_index is not None:
        mask = np.delete(mask | (array[..., [alpha_index]] == 0), alpha_index, axis=-1)
        array = np.delete(array, alpha_index, axis=-1)
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = page.colormap.T  # It has 16 bits, although some programs write 8.
        array = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[array[..., 0]]
        mask = mask[..., :1]
    elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and array.dtype.kind in "bu":
        array = ~array if array.dtype == bool else (1 << page.bitspersample) - 1 - array
    image = _reduce_channels(array, mask)
    if image.ndim == 3 == array.ndim and image.shape[-1] > MAX_COLOUR_CHANNELS:
        return _apply_mask(np.asarray(image).view(MultibandImage), np.ma.getmaskarray(image))
    return image


def _split_alpha(array: Array) -> Array:
    """Convert the alpha channel of a grey or RGB image, if it has one, to a mask."""
    if array.shape[-1] == 3:
        return _reduce_channels(array, np.zeros(array.shape, dtype=bool))
    return _reduce_channels(array[..., :-1], array[..., -1:] == 0)


def _reduce_channels(image: Array, mask: Array) -> Array:
    """Mask an image, and drop its last axis if all channels are equal."""
    mask = np.broadcast_to(mask, image.shape)
    if image.shape[-1] == 1 or (image == image[..., :1]).all():
        image, mask = image[..., 0], mask[..., 0]
    return _apply_mask(image, mask)


def _apply_mask(image: Array, mask: Array) -> Array:
    return np.ma.masked_array(image, mask.copy()) if mask.any() else image


def get_image_format(
    path: str | os.PathLike[str], axis_count: int = 2, lossless: bool = False
) -> BinaryFormat:
    """Return the output format that the suffix of `path` selects.

    Parameters
    ----------
    path : str or path-like
        The output file.
    axis_count : int, default 2
        The number of spatial axes of the image.
    lossless : bool, default False
        Whether the values must be stored exactly.

    Returns
    -------
    BinaryFormat

    Raises
    ------
    DataError
        If the suffix is unknown, or its format cannot store such an image.
    ImportError
        If the format is TIFF or NIfTI, and its extra is not installed.
    """
    name = Path(path).name.lower()
    format = next((f for suffix, f in _FORMAT_BY_SUFFIX.items() if name.endswith(suffix)), None)
    if format is None:
        raise DataError(f"{path}: the name must end in one of {', '.join(_FORMAT_BY_SUFFIX)}")
    if format in (BinaryFormat.PNG, BinaryFormat.JPEG) and axis_count != 2:
        raise DataError(f"{path}: {format.name} stores only 2-D images; use .tif or .npy")
    if format is BinaryFormat.JPEG and lossless:
        raise DataError(f"{path}: JPEG is lossy and would alter the labels; use .png, .tif or .npy")
    if format is BinaryFormat.TIFF:
        require_extra("images")
    elif format is BinaryFormat.NIFTI:
        require_extra("nifti")
    return format


def write_image(image: ArrayLike, path: str | os.PathLike[str], *, like: Any = None) -> None:
    """Write an image or a volume.

    TIFF, NIfTI and ``.npy`` preserve the values. PNG and JPEG are for viewing: values that are not
    uint8 are rescaled to the range 0 to 255.

    Parameters
    ----------
    image : array-like of shape ([n_pages,] height, width[, 3])
        A last axis of length 3 that follows two or more other axes is RGB.
    path : str or path-like
        The output file, which is replaced atomically. Its suffix selects the format.
    like : image, optional
        A NIfTI image whose affine is written. By default, that of the array itself, which the
        results of `Segmenter` inherit from its input.

    Raises
    ------
    DataError
        If the suffix is unknown, or a volume is written as PNG or JPEG.
    """
    array, geometry = np.asarray(image), _select_geometry(image, like)
    is_rgb = array.ndim > (len(geometry.shape) if geometry else 2) and array.shape[-1] == 3
    _write_array(array, path, get_image_format(path, array.ndim - is_rgb), is_rgb, geometry)


def write_labels(labels: ArrayLike, path: str | os.PathLike[str], *, like: Any = None) -> None:
    """Write a segmentation losslessly, as TIFF, NIfTI, ``.npy`` or PNG.

    A PNG file stores the labels as palette indices, so that a viewer shows the segments in colour.
    The label -1, for a pixel outside the mask, is stored there as 255.

    Parameters
    ----------
    labels : array-like of int, of shape ([n_pages,] height, width)
        The segment of each pixel.
    path : str or path-like
        The output file, which is replaced atomically. Its suffix selects the format.
    like : image, optional
        A NIfTI image whose affine is written. By default, that of the array itself, which the
        results of `Segmenter` inherit from its input.

    Raises
    ------
    DataError
        If the format cannot store `labels` exactly.
    """
    array = np.asarray(labels).astype(np.int32, casting="same_kind")
    if (format := get_image_format(path, array.ndim, lossless=True)) is BinaryFormat.PNG:
        _write_palette_png(array, path)
    else:
        _write_array(array, path, format, is_rgb=False, geometry=_select_geometry(labels, like))


def _select_geometry(image: ArrayLike, like: Any) -> Geometry | None:
    return get_geometry(image if like is None else convert_nibabel(like))


def _write_palette_png(labels: Array, path: str | os.PathLike[str]) -> None:
    from softcount.models.drawing import get_colours  # Matplotlib is slow to import.

    if (label_count := int(labels.max()) + 1) > _MASKED_LABEL:
        raise DataError(f"{path}: PNG stores at most {_MASKED_LABEL} labels; use .tif or .npy")
    palette = np.ones((_MASKED_LABEL + 1, 3))
    palette[:label_count] = get_colours(label_count)[:, :3]
    image = Image.fromarray(np.where(labels < 0, _MASKED_LABEL, labels).astype(np.uint8))
    image.putpalette(np.rint(255 * palette).astype(np.uint8).tobytes())
    with open_atomic(path) as stream:
        image.save(stream.buffer, "PNG")


def _write_array(
    array: Array,
    path: str | os.PathLike[str],
    format: BinaryFormat,
    is_rgb: bool,
    geometry: Geometry | None,
) -> None:
    content = io.BytesIO()  # These writers seek, and `path` can be a pipe.
    if format is BinaryFormat.NUMPY:
        np.save(content, array, allow_pickle=False)
    elif format is BinaryFormat.NIFTI:
        encoded, is_gzip = encode_nifti(array, geometry, is_rgb), Path(path).suffix.lower() == ".gz"
        content.write(gzip.compress(encoded, compresslevel=1, mtime=0) if is_gzip else encoded)
    elif format is BinaryFormat.TIFF:
        import tifffile

        tifffile.imwrite(content, array, photometric="rgb" if is_rgb else "minisblack")
    else:
        Image.fromarray(_rescale_to_uint8(array)).save(content, format.name, quality=_JPEG_QUALITY)
    with open_atomic(path) as stream:
        stream.buffer.write(content.getbuffer())


def _rescale_to_uint8(array: Array) -> Array:
    if array.dtype == np.uint8:
        return array
    shifted = np.nan_to_num(array.astype(np.float64) - np.nanmin(array))
    return np.rint(shifted * (255 / (shifted.max() or 1.0))).astype(np.uint8)
