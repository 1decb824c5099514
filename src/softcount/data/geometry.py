"""An array type that records the position of its voxels in physical space."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from softcount.core.types import Array


@dataclass(frozen=True, eq=False)
class Geometry:
    """The voxel grid of a NIfTI image.

    Attributes
    ----------
    shape : tuple of int
        The lengths of the spatial axes, which precede any channel axis.
    affine : ndarray of shape (4, 4)
        Maps voxel indices to world coordinates.
    header : nibabel header
    """

    shape: tuple[int, ...]
    affine: Array
    header: Any

    @property
    def spacing(self) -> Array:
        """The distance between adjacent voxels along each spatial axis."""
        return np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0)


class VoxelImage(np.ndarray[Any, Any]):
    """An array with a `geometry`. Arithmetic and copies retain it; slices and transposes do not."""

    geometry: Geometry | None = None

    @property
    def affine(self) -> Array | None:
        """The matrix (4, 4) that maps voxel indices to world coordinates."""
        return None if self.geometry is None else self.geometry.affine

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, VoxelImage) and source.shape == self.shape:
            is_reordered = self.strides != source.strides and np.may_share_memory(self, source)
            self.geometry = None if is_reordered else source.geometry

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, False)

    @classmethod
    def from_nibabel(cls, image: Any) -> Self:
        """Read the scaled values of a nibabel image, with any channels on a fourth axis."""
        array = np.asarray(image.dataobj)
        if array.dtype.names:  # RGB.
            array = np.stack([array[name] for name in array.dtype.names[:3]], axis=-1)
        shape = tuple(image.shape[:3])
        array = array.reshape(*shape, -1)
        voxels = (array[..., 0] if array.shape[-1] == 1 else array).view(cls)
        affine = image.header.get_best_affine() if image.affine is None else image.affine
        voxels.geometry = Geometry(shape, affine, image.header)
        return voxels


def convert_nibabel(image: Any) -> Any:
    """Return a nibabel image as a `VoxelImage`, and any other object unchanged."""
    return VoxelImage.from_nibabel(image) if hasattr(image, "dataobj") else image


def get_geometry(image: object) -> Geometry | None:
    """Return the geometry of a `VoxelImage` or of a masked array of one, and otherwise None."""
    geometry = getattr(image, "geometry", None)
    if not isinstance(geometry, Geometry):
        return None
    return geometry if np.asarray(image).shape[: len(geometry.shape)] == geometry.shape else None


def attach_geometry(array: Array, geometry: Geometry | None) -> Array:
    """Return a view of `array` with `geometry`, or `array` itself if that is None."""
    if geometry is None:
        return array
    voxels = array.view(VoxelImage)
    voxels.geometry = geometry
    return voxels
