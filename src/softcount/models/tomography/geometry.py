"""The parallel-beam geometry of a sinogram: its defaults, and checks against the counts."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.core.validation import check_positive, to_float_array
from softcount.data import geometry as voxels
from softcount.data.state import State, get_field
from softcount.models.tomography.projector import ParallelBeam

GEOMETRY_FIELDS = ("pixel_size", "bin_size", "centre_offset")

# With fewer views or bins than this, the tests for radians and transposition are unreliable.
_MIN_SIZE_FOR_CHECKS = 8
# scikit-image and MATLAB pad a sinogram to the diagonal of the image, plus up to this many bins.
_MAX_DIAGONAL_PADDING = 4
_MAX_OUTSIDE_COUNT_FRACTION = 0.01
_SIGNIFICANT_Z_SCORE = 4
_MIN_FULL_TURN_RESIDUAL_RATIO = 5
_MIN_SLICE_VIEW_RATIO = 4
_MIN_REPORTED_OFFSET = 1.0  # In bins. Conventions for the central bin differ by half of one.


@dataclass(frozen=True, eq=False)
class Geometry:
    """The arguments of `Tomography.fit` that define a `ParallelBeam`. None selects the default."""

    angles: ArrayLike | None = None
    pixel_size: float | None = None
    bin_size: float | None = None
    centre_offset: float | Literal["auto"] | None = None

    @classmethod
    def from_system(cls, system: object) -> Self:
        """Return the geometry of a `ParallelBeam`, or the default for any other `system`."""
        if not isinstance(system, ParallelBeam):
            return cls()
        return cls(system.angles, *(float(getattr(system, name)) for name in GEOMETRY_FIELDS))

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore the fields from a model file. Format 1 has unit sizes and no offset."""
        if (angles := get_field(state, "angles")) is not None:
            angles = to_float_array("angles", angles)
        state = {"pixel_size": 1.0, "bin_size": 1.0, "centre_offset": 0.0} | state
        types = int, float, type(None)
        return cls(angles, *(get_field(state, name, types) for name in GEOMETRY_FIELDS))

    @property
    def passed_names(self) -> list[str]:
        """The names of the fields that are not None."""
        return [name for name, value in vars(self).items() if value is not None]

    def fill_defaults(self, stored: Self) -> Self:
        """Take the omitted fields from `stored`. The two sizes are replaced only together."""
        sizes = stored if self.pixel_size is None and self.bin_size is None else self
        return type(self)(
            stored.angles if self.angles is None else self.angles,
            sizes.pixel_size,
            sizes.bin_size,
            stored.centre_offset if self.centre_offset is None else self.centre_offset,
        )

    def attach_pixel_size(self, image: Array) -> Array:
        """Return `image` with the voxel grid for a NIfTI file, unless that is the default."""
        if self.pixel_size in (None, 1.0):
            return image
        affine = np.diag([self.pixel_size] * 3 + [1.0])
        return voxels.attach_geometry(image, voxels.Geometry(image.shape, affine, None))

    def make_projector(
        self,
        counts: Array,
        attenuation: Array,
        background: Array,
        image_shape: tuple[int, ...] | None,
    ) -> ParallelBeam:
        """Choose the omitted values, and create the projector.

        Parameters
        ----------
        counts, attenuation, background : ndarray of shape ([n_slices,] n_bins, n_angles)
            0 where the count is missing.
        image_shape : tuple of int or None

        Returns
        -------
        ParallelBeam
        """
        if counts.ndim not in (2, 3):
            raise DataError(
                f"the counts have shape {counts.shape}; pass a sinogram of bins by angles, a stack "
                "of slices by bins by angles, or ",
                Option("system"),
            )
        n_bins, n_views = counts.shape[-2:]
        angles = np.arange(n_views) * (180 / n_views) if self.angles is None else self.angles
        check_sinogram_shape(counts, ParallelBeam(1, angles, n_bins).angles, n_bins)
        offset = 0.0 if self.centre_offset is None else self.centre_offset
        if isinstance(offset, str) and offset == "auto":
            corrected = correct_counts(counts, attenuation, background)
            offset = _estimate_centre_offset(corrected, np.asarray(angles, dtype=float))
        for name in ("pixel_size", "bin_size"):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))

        def make_with_ratio(size: int, bins_per_pixel: float) -> ParallelBeam:
            bin_size = self.bin_size or (self.pixel_size or bins_per_pixel) / bins_per_pixel
            return ParallelBeam(
                size,
                angles,
                n_bins,
                pixel_size=self.pixel_size or bin_size * bins_per_pixel,
                bin_size=bin_size,
                centre_offset=offset,
                n_slices=len(counts) if counts.ndim == 3 else None,
            )

        size = _get_side_length(image_shape, counts.shape)
        if self.pixel_size and self.bin_size:
            ratio = self.pixel_size / self.bin_size
            return make_with_ratio(size or math.ceil(round(n_bins / ratio, 6)), ratio)
        size = size or n_bins
        if -1 <= n_bins - math.sqrt(2) * size <= _MAX_DIAGONAL_PADDING:
            projector = make_with_ratio(size, 1.0)
            if not is_object_truncated(projector, counts, background):
                return projector
        return make_with_ratio(size, n_bins / size)


def check_angles_are_degrees(angles: ArrayLike) -> None:
    """Raise a `DataError` if `angles` span at most 2π, which indicates radians."""
    values = to_float_array("angles", angles)
    if values.size < _MIN_SIZE_FOR_CHECKS and (values == values.round()).all():
        return
    if 0 < (span := np.ptp(values)) <= 2 * np.pi + 0.01:
        raise DataError(
            Option("angles"),
            f" span only {span:.3g} degrees, so they appear to be in radians; convert them to "
            "degrees, or for a scan this narrow pass the projector as ",
            Option("system"),
        )


def check_sinogram_shape(counts: Array, angles: Array, n_bins: int) -> None:
    """Raise a `DataError` unless the last two axes of `counts` are the bins and the `angles`."""
    if counts.shape[-2:] != (n_bins, len(angles)):
        is_transposed = len(angles) in counts.shape[:-1] and len(angles) != counts.shape[-1]
        raise DataError(
            f"the sinogram has shape {counts.shape}, but it must have one row for each bin and one "
            f"column for each of the {len(angles)} angles{'; transpose it' * is_transposed}"
        )


def check_sinogram_orientation(counts: Array, attenuation: Array) -> None:
    """Raise a `DataError` if the rows of `counts`, and not its columns, have similar totals.

    Every parallel view integrates the full image, so all views have the same corrected total.
    """
    is_usable = attenuation > 0
    if is_usable.mean() < 0.95 or min(counts.shape[-2:]) < _MIN_SIZE_FOR_CHECKS or not counts.any():
        return
    corrected = (counts / np.where(is_usable, attenuation, np.inf)).reshape(-1, *counts.shape[-2:])
    column_variation, row_variation = (
        np.std(totals) / np.mean(totals)
        for totals in (corrected.sum(axis=(0, 1)), corrected.sum(axis=(0, 2)))
    )
    noise_variation = math.sqrt(counts.shape[-1] / np.count_nonzero(counts))
    if column_variation > max(3 * row_variation, 2 * noise_variation, 0.2):
        raise DataError(
            "the row totals of the sinogram are similar and its column totals are not, so it is "
            "angles by bins; transpose it, or pass the relative exposure of each view as ",
            Option("attenuation"),
        )


def check_default_angles(net_counts: Array) -> None:
    """Raise a `DataError` if the last axis holds slices, or views over 360 degrees and not 180."""
    n_views = net_counts.shape[-1]
    if net_counts.ndim == 3 and _MIN_SLICE_VIEW_RATIO * n_views < min(net_counts.shape[:2]):
        raise DataError(
            f"the counts have shape {net_counts.shape}, so the last axis appears to hold slices; "
            f"pass slices by bins by angles or, if there are {n_views} views, pass ",
            Option("angles"),
        )
    if n_views < 2 * _MIN_SIZE_FOR_CHECKS:
        return
    half_turn, full_turn = (
        _fit_centroids(net_counts, np.arange(n_views) * span / n_views)[1] for span in (180, 360)
    )
    rounding_error = 1e-12 * np.square(net_counts.sum()) / n_views
    if half_turn > _MIN_FULL_TURN_RESIDUAL_RATIO * full_turn + rounding_error:
        raise DataError("the views span 360 degrees, not the default 180; pass ", Option("angles"))


def correct_counts(counts: Array, attenuation: Array, background: Array) -> Array:
    """Remove the background and the attenuation, and interpolate missing bins within each view."""
    is_usable = attenuation > 0
    views = np.moveaxis((counts - background) / np.where(is_usable, attenuation, np.inf), -1, -2)
    is_usable = np.moveaxis(is_usable, -1, -2)
    for index in map(tuple, np.argwhere(is_usable.any(axis=-1) & ~is_usable.all(axis=-1))):
        bins = np.flatnonzero(is_usable[index])
        views[index] = np.interp(np.arange(views.shape[-1]), bins, views[index][bins])
    return np.moveaxis(views, -1, -2)


def format_offset_warnings(emissions: Array, angles: Array) -> list[str]:
    """Return a warning if an offset explains most of the error of the views' centroids."""
    offset, residual = _fit_centroids(emissions, angles)
    if offset is None or abs(offset) < _MIN_REPORTED_OFFSET or len(angles) < _MIN_SIZE_FOR_CHECKS:
        return []
    if _fit_centroids(emissions, angles, has_offset=False)[1] < 2 * residual:
        return []
    return [
        f"the centroids of the views indicate an axis of rotation {offset:+.1f} bins from the "
        "centre, which blurs the image; set centre_offset to 'auto', or to 0 if the axis is centred"
    ]


def is_object_truncated(projector: ParallelBeam, counts: Array, background: Array) -> bool:
    """Return whether the bins beyond the sides of the image have counts above their background."""
    if projector.size * projector.pixel_size >= projector.n_bins * projector.bin_size:
        return False
    is_outside = (projector @ np.ones(projector.shape[1])).reshape(counts.shape) == 0
    excess = counts - background
    noise_bound = _SIGNIFICANT_Z_SCORE * math.sqrt(background[is_outside].sum())
    threshold = max(noise_bound, _MAX_OUTSIDE_COUNT_FRACTION * excess.sum())
    return bool(excess[is_outside].sum() > threshold)


def _get_side_length(image_shape: tuple[int, ...] | None, shape: tuple[int, ...]) -> int | None:
    """Return the side of each square slice of the image, for counts with the given `shape`."""
    if image_shape is None:
        return None
    size = image_shape[-1]
    if image_shape not in ((size, size), (*shape[:-2], size, size)):
        raise DataError(
            f"the built-in projector requires one square image for each sinogram, but the image "
            f"has shape {image_shape} and the counts {shape}; change ",
            Option("shape"),
            " or pass ",
            Option("system"),
        )
    return size


def _fit_centroids(
    net_counts: Array, angles: Array, has_offset: bool = True
) -> tuple[float | None, float]:
    """Fit the centroid of each view, which is ``offset + x cos - y sin`` for a parallel beam.

    Returns the offset, or None if the views do not determine it, and the residual sum of squares.
    """
    views = net_counts.reshape(-1, *net_counts.shape[-2:]).sum(axis=0)
    totals, radians = views.sum(axis=0), np.radians(angles)
    moments = (np.arange(len(views)) - len(views) // 2) @ views
    design = np.column_stack([np.full(len(angles), has_offset), np.cos(radians), np.sin(radians)])
    design *= totals[:, None]
    coefficients, _, rank, _ = np.linalg.lstsq(design, moments, rcond=0.05)
    residual = float(np.square(moments - design @ coefficients).sum())
    return float(coefficients[0]) if rank == 3 else None, residual


def _estimate_centre_offset(net_counts: Array, angles: Array) -> float:
    if (offset := _fit_centroids(net_counts, angles)[0]) is None:
        raise DataError(
            "the views with counts span too small an angle to estimate ",
            Option("centre_offset"),
            "; pass its value",
        )
    return offset
