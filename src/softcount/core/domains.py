"""Parameter domains: validation, constraints, degrees of freedom and extrapolation coordinates."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array

COMPONENT_AXIS = "component"
"""An axis over components or states. It is permuted when they are reordered."""

COLUMN_AXIS = "column"
"""An axis over the data columns of a family."""

LEVEL_AXIS = "level"
"""An axis over the levels of a categorical column, which `Domain.levels` names."""

_SUM_TOLERANCE = 1e-6
_SYMMETRY_TOLERANCE = 1e-6
_MIN_CORRELATION_EIGENVALUE = 1e-15
_MAX_LOG = 200.0


@dataclass(frozen=True, eq=False)
class Domain:
    """The set of valid values of one parameter array. This is the base class of all domains.

    Parameters
    ----------
    shape : tuple of int
    scale : float or ndarray, default 1.0
        A typical magnitude of the coordinates, broadcast to `shape`. It makes extrapolation
        independent of the units of the data.
    axes : tuple of str, default ()
        A name for each axis, such as `(COMPONENT_AXIS, COLUMN_AXIS)`. Required for the parameters
        of a model whose components are reordered; the names also label entries in results.
    padding : ndarray of bool, optional
        Marks the entries that only make a ragged table rectangular. They must be 0.
    levels : sequence of sequences, optional
        The labels along `LEVEL_AXIS`, one sequence for each column.
    """

    shape: tuple[int, ...]
    scale: Array | float = 1.0
    _: KW_ONLY
    axes: tuple[str, ...] = ()
    padding: Array | None = field(default=None, repr=False)
    levels: Sequence[Sequence[object]] | None = field(default=None, repr=False)

    has_structural_zeros: ClassVar[bool] = False
    """Whether zeros in a starting value are fixed."""

    couples_components: ClassVar[bool] = False
    """Whether a constraint links the components. Stacked runs then retain their run axis."""

    @property
    def component_axes(self) -> tuple[int, ...]:
        """The indices of the axes that are named `COMPONENT_AXIS`."""
        return tuple(axis for axis, name in enumerate(self.axes) if name == COMPONENT_AXIS)

    def validate_value(self, name: str, value: Array) -> None:
        """Raise a `DataError` that names the first entry of `value` outside the domain."""
        _raise_if_invalid(name, ~np.isfinite(value), value, "is {}; it must be finite")
        if self.padding is not None:
            is_invalid = self.padding & (value != 0)
            _raise_if_invalid(name, is_invalid, value, "is {}, but is padding and must be 0")

    def count_free(self, fixed_mask: Array) -> int:
        """Return the degrees of freedom that remain when the entries in `fixed_mask` are fixed."""
        return int((~fixed_mask).sum())

    def iter_indices(self) -> Iterator[tuple[int, ...]]:
        """Yield the index of each entry, except padding and duplicates by symmetry."""
        for index in np.ndindex(self.shape):
            if self.padding is None or not self.padding[index]:
                yield index

    def to_coordinates(self, value: Array) -> Array:
        """Map `value` to unconstrained coordinates of the same shape, for extrapolation."""
        return value / self.scale

    def from_coordinates(self, coordinates: Array) -> Array:
        """Invert `to_coordinates`."""
        return coordinates * self.scale

    def to_canonical(self, value: Array) -> Array:
        """Return the equivalent of `value` that identifies the model, after a reordering."""
        return value

    def clip_to_bounds(self, value: Array) -> Array:
        """Return `value` within the bounds that the M-step enforces, such as a variance floor."""
        return value

    def align_value(self, value: Array, reference: Array) -> Array:
        """Return the value nearest to `reference` among those that give the same model."""
        return value

    def apply_constraints(self, value: Array, reference: Array, fixed_mask: Array | None) -> Array:
        """Return `value`, normalized, with the entries in `fixed_mask` taken from `reference`."""
        return value if fixed_mask is None else np.where(fixed_mask, reference, value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Real(Domain):
    """Real numbers.

    Parameters
    ----------
    shape, scale, axes, padding, levels
        As for `Domain`.
    lower_bound, upper_bound : float or ndarray, optional
        The bounds of `clip_to_bounds`, broadcast to `shape`. A starting value may exceed them.
    """

    lower_bound: Array | float | None = None
    upper_bound: Array | float | None = None

    def clip_to_bounds(self, value: Array) -> Array:
        if self.lower_bound is not None:
            value = np.maximum(value, self.lower_bound)
        return value if self.upper_bound is None else np.minimum(value, self.upper_bound)


class NonNegative(Real):
    """Numbers of 0 or more, extrapolated as square roots: an overshoot reflects, and 0 stays 0."""

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        _raise_if_invalid(name, value < 0, value, "is {}; it cannot be negative")

    def to_coordinates(self, value: Array) -> Array:
        return np.sqrt(value) / self.scale

    def from_coordinates(self, coordinates: Array) -> Array:
        return np.square(coordinates * self.scale)


class Positive(NonNegative):
    """Numbers above 0, extrapolated as square roots."""

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        _raise_if_invalid(name, value == 0, value, "is {}; it must be positive")


class LogPositive(Positive):
    """Numbers above 0 that range over many orders of magnitude, extrapolated as logarithms."""

    def to_coordinates(self, value: Array) -> Array:
        return np.log(value / self.scale)

    def from_coordinates(self, coordinates: Array) -> Array:
        return np.exp(np.clip(coordinates, -_MAX_LOG, _MAX_LOG)) * self.scale


class Probability(NonNegative):
    """Numbers from 0 to 1, extrapolated after the arcsine square root transform."""

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        _raise_if_invalid(name, value > 1, value, "is {}; a probability cannot exceed 1")

    def to_coordinates(self, value: Array) -> Array:
        return np.arcsin(np.sqrt(value))

    def from_coordinates(self, coordinates: Array) -> Array:
        return np.square(np.sin(coordinates))


class Simplex(NonNegative):
    """Probabilities that sum to 1 along the last axis. Zeros in a starting value are structural."""

    has_structural_zeros = True

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        sums = np.asarray(value.sum(axis=-1))
        is_invalid = np.abs(sums - 1) > _SUM_TOLERANCE
        _raise_if_invalid(name, is_invalid, sums, "sums to {:.7g}; it must sum to 1")

    def count_free(self, fixed_mask: Array) -> int:
        return int(np.maximum((~fixed_mask).sum(axis=-1) - 1, 0).sum())

    def apply_constraints(self, value: Array, reference: Array, fixed_mask: Array | None) -> Array:
        """Scale the free entries to the remaining mass. A row of zeros becomes `reference`."""
        if fixed_mask is None:
            totals = value.sum(axis=-1, keepdims=True)
            if totals.all():
                return value / totals
            fixed_mask = np.zeros(value.shape, dtype=bool)
        free = np.where(fixed_mask, 0.0, value)
        totals = free.sum(axis=-1, keepdims=True)
        fixed_mass = np.where(fixed_mask, reference, 0.0).sum(axis=-1, keepdims=True)
        normalized = free / np.where(totals, totals, 1.0) * np.maximum(1 - fixed_mass, 0.0)
        return np.where(fixed_mask | (totals == 0), reference, normalized)


class Covariance(Domain):
    """Positive definite matrices on the last two axes, extrapolated as Cholesky factors."""

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        deviations = np.sqrt(np.abs(np.diagonal(value, axis1=-2, axis2=-1)))
        magnitudes = deviations[..., :, None] * deviations[..., None, :]
        is_asymmetric = np.abs(value - value.mT) > _SYMMETRY_TOLERANCE * magnitudes
        _raise_if_invalid(name, is_asymmetric, value, "is {}; the matrix must be symmetric")
        correlations = value / np.where(magnitudes, magnitudes, 1.0)
        min_eigenvalues = np.asarray(np.linalg.eigvalsh(correlations)[..., 0])
        is_singular = min_eigenvalues <= _MIN_CORRELATION_EIGENVALUE
        _raise_if_invalid(name, is_singular, min_eigenvalues, "is not positive definite")

    def count_free(self, fixed_mask: Array) -> int:
        return int(np.tril(~fixed_mask).sum())

    def iter_indices(self) -> Iterator[tuple[int, ...]]:
        return (index for index in super().iter_indices() if index[-1] <= index[-2])

    def to_coordinates(self, value: Array) -> Array:
        return np.linalg.cholesky(value) / self.scale

    def from_coordinates(self, coordinates: Array) -> Array:
        factor = coordinates * self.scale
        return factor @ factor.mT


def _raise_if_invalid(name: str, invalid_mask: Array, values: Array, template: str) -> None:
    if invalid_mask.any():
        index = tuple(np.argwhere(invalid_mask)[0])
        subscript = f"[{', '.join(map(str, index))}]" if index else ""
        raise DataError(f"{name}{subscript} {template.format(values[index])}")
