"""Read and write NIfTI-1 and NIfTI-2 files through nibabel."""

from typing import Any

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.geometry import Geometry, VoxelImage
from softcount.io.formats import require_extra
from softcount.io.source import Source

_RGB_DTYPE = np.dtype([("R", "u1"), ("G", "u1"), ("B", "u1")])
_MAX_NIFTI1_LENGTH = 32_767


def read_nifti(source: Source) -> Array:
    """Return the scaled values of a NIfTI file as a `VoxelImage`, or raise `DataError`."""
    require_extra("nifti")
    from nibabel.nifti1 import Nifti1Image
    from nibabel.nifti2 import Nifti2Header, Nifti2Image

    header_type: Any = Nifti2Header
    is_version_2 = header_type.may_contain_header(source.read_bytes(header_type.sizeof_hdr))
    image_type: Any = Nifti2Image if is_version_2 else Nifti1Image
    with source.translate_errors("NIfTI"):
        return VoxelImage.from_nibabel(image_type.from_bytes(source.read_bytes()))


def encode_nifti(array: Array, geometry: Geometry | None, is_rgb: bool) -> bytes:
    """Return the content of a ``.nii`` file.

    Parameters
    ----------
    array : ndarray
    geometry : Geometry or None
        None writes the identity as the affine.
    is_rgb : bool
        Whether the last axis holds colours. Only uint8 colours are stored as RGB voxels.

    Returns
    -------
    bytes

    Raises
    ------
    DataError
        If the shape of `array` does not start with that of `geometry`.
    """
    from nibabel.nifti1 import Nifti1Header, Nifti1Image
    from nibabel.nifti2 import Nifti2Image

    if geometry and array.shape[: len(geometry.shape)] != geometry.shape:
        raise DataError(f"the image has shape {array.shape}, but like has shape {geometry.shape}")
    if is_rgb and array.dtype == np.uint8:
        array = np.ascontiguousarray(array).view(_RGB_DTYPE)[..., 0]
    elif array.dtype == bool:
        array = array.astype(np.uint8)
    image_type: Any = Nifti1Image if max(array.shape) <= _MAX_NIFTI1_LENGTH else Nifti2Image
    image = image_type(array, geometry.affine if geometry else np.eye(4), dtype=array.dtype)
    header: Any = geometry and geometry.header
    if isinstance(header, Nifti1Header):  # The codes identify the world coordinate system.
        image.set_qform(*header.get_qform(coded=True))
        image.set_sform(*header.get_sform(coded=True))
        image.header.set_xyzt_units(header.get_xyzt_units()[0])
    return image.to_bytes()
