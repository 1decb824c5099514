"""Validation of the arguments of `Tomography.fit`, and detection of input errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from softcount.core.domains import NonNegative
from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.core.validation import check_integer, to_float_array
from softcount.data.table import to_array
from softcount.models.tomography.data import ProjectionData, SystemMatrix
from softcount.models.tomography.geometry import (
    Geometry,
    check_default_angles,
    check_sinogram_orientation,
    check_sinogram_shape,
    correct_counts,
    format_offset_warnings,
    is_object_truncated,
)
from softcount.models.tomography.projector import ParallelBeam

SystemLike: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix | LinearOperator

_MAX_EXACT_COUNT = 2**53
# Detector efficiencies scatter around 1, so only a typical factor above this is not a fraction.
_MAX_MEAN_ATTENUATION = 1.1
# About 1 m of water at 511 keV.
_MAX_OPTICAL_DEPTH = 10
_OFFSET_REFINEMENT_COUNT = 4


@dataclass(frozen=True, eq=False)
class TomographyInputs:
    """The result of `validate_counts`, and the other arguments of `Tomography.fit` as passed."""

    counts: Array
    geometry: Geometry
    system: SystemLike | None = None
    attenuation: ArrayLike | None = None
    attenuation_map: ArrayLike | None = None
    background: ArrayLike | None = None

    @property
    def correction_names(self) -> list[str]:
        """Which of "attenuation", "attenuation_map" and "background" were passed."""
        names = "attenuation", "attenuation_map", "background"
        return [name for name in names if getattr(self, name) is not None]


def parse_image_shape(shape: int | Sequence[int] | None) -> tuple[int, ...] | None:
    """Convert the `shape` setting to a tuple of positive integers. One number is a square."""
    if shape is None:
        return None
    side_lengths = np.array(shape, dtype=object)
    if side_lengths.ndim == 0:
        side_lengths = side_lengths.repeat(2)
    for side_length in side_lengths:
        check_integer("shape", side_length)
    return tuple(map(int, side_lengths))


def make_projection_data(
    inputs: TomographyInputs, image_shape: tuple[int, ...] | None
) -> ProjectionData:
    """Validate the measurement model against the counts.

    Parameters
    ----------
    inputs : TomographyInputs
    image_shape : tuple of int or None
        If None, it is inferred from the system.

    Returns
    -------
    ProjectionData

    Raises
    ------
    DataError
        If a value is invalid or the shapes are inconsistent.
    """
    observed_mask = ~np.isnan(inputs.counts)
    counts, system = np.nan_to_num(inputs.counts), inputs.system
    attenuation = _broadcast_to_bins("attenuation", inputs.attenuation, 1.0, observed_mask)
    background = _broadcast_to_bins("background", inputs.background, 0.0, observed_mask)
    if system is None:
        system = inputs.geometry.make_projector(counts, attenuation, background, image_shape)
        image_shape = system.image_shape
        if inputs.attenuation_map is not None and inputs.geometry.centre_offset == "auto":
            # The estimate needs the attenuation, whose projection depends on the offset.
            for _ in range(_OFFSET_REFINEMENT_COUNT):
                survival = _compute_survival(inputs.attenuation_map, system, image_shape)
                factors = attenuation * survival.reshape(counts.shape)
                system = inputs.geometry.make_projector(counts, factors, background, image_shape)
    elif names := inputs.geometry.passed_names:
        raise DataError("pass ", Option(names[0]), " or ", Option("system"), ", but not both")
    matrix: SystemMatrix
    if isinstance(system, ParallelBeam):
        check_sinogram_shape(counts, system.angles, system.n_bins)
        matrix, image_shape = system, image_shape or system.image_shape
    elif isinstance(system, LinearOperator):
        matrix = _validate_operator(system)
    else:
        matrix = _validate_matrix(system)
    n_bins, n_pixels = matrix.shape
    image_shape = image_shape or (n_pixels,)
    if math.prod(image_shape) != n_pixels:
        raise DataError(f"the system has {n_pixels:,} columns; the image has shape {image_shape}")
    if n_bins != counts.size:
        raise DataError(f"the system has {n_bins:,} rows, but there are {counts.size:,} counts")
    if inputs.attenuation_map is not None:
        survival = _compute_survival(inputs.attenuation_map, matrix, image_shape)
        attenuation = attenuation * survival.reshape(counts.shape)
    return ProjectionData(matrix, image_shape, counts, attenuation, background, observed_mask)


def validate_counts(X: ArrayLike) -> Array:
    """Return the counts as float64, with NaN where missing. Raise a `DataError` if invalid."""
    counts = np.atleast_1d(to_float_array("counts", to_array(X)))
    missing_mask = np.isnan(counts)
    if missing_mask.all():
        raise DataError("there are no counts: the input is empty, or every bin is missing")
    NonNegative(counts.shape).validate_value("counts", np.where(missing_mask, 0.0, counts))
    if (max_count := np.nanmax(counts)) > _MAX_EXACT_COUNT:
        raise DataError(f"a count of {max_count:g} is too large to represent exactly in float64")
    return counts


def check_training_inputs(inputs: TomographyInputs, data: ProjectionData) -> None:
    """Raise a `DataError` for correction factors, or a geometry that the counts contradict."""
    if inputs.attenuation is not None and data.counts.any():
        factors = _broadcast_to_bins("attenuation", inputs.attenuation, 1.0, data.observed_mask)
        mean_factor = 1 + np.average(factors - 1, weights=data.counts)
        if mean_factor > (1 if factors[data.observed_mask].min() >= 1 else _MAX_MEAN_ATTENUATION):
            raise DataError(
                Option("attenuation"),
                f" has a mean of {mean_factor:.3g}, but it is the fraction of the emissions that a "
                "bin records; for correction factors, pass their reciprocals",
            )
    if inputs.system is None and isinstance(projector := data.system, ParallelBeam):
        check_sinogram_orientation(data.counts, data.attenuation)
        if inputs.geometry.angles is None:
            check_default_angles(data.counts - data.background)
        if is_object_truncated(projector, data.counts, data.background):
            raise DataError(
                f"the object is wider than the image of {projector.size} pixels; increase ",
                Option("shape"),
                " or ",
                Option("pixel_size"),
            )


def collect_warnings(inputs: TomographyInputs, data: ProjectionData) -> list[str]:
    """Warn of an omitted centre offset, and of pixels in the field of view that no bin covers."""
    warnings, uncovered_mask = [], data.uncovered_mask
    if isinstance(projector := data.system, ParallelBeam):
        in_view = np.broadcast_to(projector.in_view, projector.image_shape)
        uncovered_mask = uncovered_mask & in_view.reshape(data.image_shape)
        if inputs.system is None and inputs.geometry.centre_offset is None:
            emissions = correct_counts(data.counts, data.attenuation, data.background)
            warnings += format_offset_warnings(emissions, projector.angles)
    if uncovered_mask.any():
        warnings.append(
            f"pixel {np.argwhere(uncovered_mask)[0].tolist()} is not covered by any bin "
            f"({uncovered_mask.sum():,} in total), so its value is not estimated; unseen_ marks "
            "such pixels"
        )
    return warnings


def _compute_survival(
    attenuation_map: ArrayLike, system: SystemMatrix, image_shape: tuple[int, ...]
) -> Array:
    """Return the probability that a photon pair crosses the whole ray of each bin."""
    coefficients = to_float_array("attenuation_map", to_array(attenuation_map))
    if coefficients.shape not in (image_shape, image_shape[-2:]):
        raise DataError(
            Option("attenuation_map"),
            f" has shape {coefficients.shape}; it must have the shape of the image, {image_shape}",
        )
    NonNegative(coefficients.shape).validate_value("attenuation_map", coefficients)
    depths = system @ np.broadcast_to(coefficients, image_shape).ravel()
    if (max_depth := depths.max()) > _MAX_OPTICAL_DEPTH:
        raise DataError(
            Option("attenuation_map"),
            f" has a line integral of {max_depth:.3g}, which no photon survives; it must hold "
            "linear attenuation coefficients, in the reciprocal of the unit of ",
            Option("pixel_size"),
        )
    return np.exp(-depths)


def _validate_operator(system: LinearOperator) -> LinearOperator:
    """Check the row and column sums, since the individual weights are not accessible."""
    try:
        row_sums, column_sums = (
            system @ np.ones(system.shape[1]),
            system.T @ np.ones(system.shape[0]),
        )
    except NotImplementedError:
        raise DataError("the system has no adjoint for back-projection; define rmatvec") from None
    for sums in (row_sums, column_sums):
        if not np.isfinite(sums).all() or sums.min() < -1e-9 * sums.max():
            raise DataError("the system has weights that are negative or not finite")
    return system


def _validate_matrix(system: SystemLike) -> sparse.csr_array:
    values = system if sparse.issparse(system) else to_float_array("system", system)
    if np.ndim(values) != 2:
        raise DataError(f"the system has shape {np.shape(values)}; it must be bins by pixels")
    matrix = sparse.csr_array(values, dtype=np.float64)
    if (invalid_mask := ~np.isfinite(matrix.data) | (matrix.data < 0)).any():
        entries, index = matrix.tocoo(), invalid_mask.argmax()
        raise DataError(
            f"system[{entries.row[index]}, {entries.col[index]}] is {entries.data[index]:g}; a "
            "weight must be finite and non-negative"
        )
    return matrix


def _broadcast_to_bins(
    name: str, value: ArrayLike | None, default: float, observed_mask: Array
) -> Array:
    values = to_float_array(name, default if value is None else to_array(value))
    if values.shape not in ((), observed_mask.shape):
        raise DataError(
            Option(name),
            f" has shape {values.shape}; it must be a scalar or have the shape of the counts, "
            f"{observed_mask.shape}",
        )
    values = np.where(observed_mask, values, 0.0)
    NonNegative(values.shape).validate_value(name, values)
    return values
