"""The directions in which parameters can move from an estimate without violating a constraint."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import singledispatch
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from softcount.core.coefficients import Coefficients
from softcount.core.domains import (
    Covariance,
    Domain,
    NonNegative,
    Probability,
    Real,
    Simplex,
)
from softcount.core.errors import DataError
from softcount.core.parameter_space import ParameterSpace
from softcount.core.types import Array, Params

_PROBE_FRACTION = 1e-3
_MAX_PROJECTED_ENTRIES = 500


class Tangent(NamedTuple):
    """One free direction of a parameter array.

    Attributes
    ----------
    direction : ndarray
        A change of typical magnitude, in the shape of the parameter.
    margin : float
        The multiple of `direction` that reaches the nearest boundary of the domain.
    """

    direction: Array
    margin: float


@singledispatch
def get_limits(domain: Domain) -> tuple[Array, Array]:
    """Return the lower and the upper limit of each entry of `domain`."""
    lower, upper = np.full(domain.shape, -np.inf), np.full(domain.shape, np.inf)
    if isinstance(domain, NonNegative):
        lower[...] = 0.0
    if isinstance(domain, Simplex | Probability):
        upper[...] = 1.0
    if isinstance(domain, Covariance):
        lower[..., np.eye(domain.shape[-1], dtype=bool)] = 0.0
    return lower, upper


@singledispatch
def iter_tangents(domain: Domain, value: Array, fixed_mask: Array) -> Iterator[Tangent]:
    """Yield directions that span the changes of `value` that leave `fixed_mask` unchanged."""
    lower, upper = get_limits(domain)
    if isinstance(domain, Real):
        lower = lower if domain.lower_bound is None else np.maximum(lower, domain.lower_bound)
        upper = upper if domain.upper_bound is None else np.minimum(upper, domain.upper_bound)
    if isinstance(domain, Probability):
        units = np.ones(domain.shape)
    else:
        typical = domain.from_coordinates(np.ones(domain.shape))
        units = np.maximum(np.abs(typical), np.abs(value) * isinstance(domain, NonNegative))
    margins = np.asarray(np.maximum(np.minimum(value - lower, upper - value), 0) / units)
    for index in map(tuple, np.argwhere(~fixed_mask)):
        direction = np.zeros(domain.shape)
        direction[index] = units[index]
        yield Tangent(direction, float(margins[index]))


@iter_tangents.register
def _iter_coefficient_tangents(
    domain: Coefficients, value: Array, fixed_mask: Array
) -> Iterator[Tangent]:
    if domain.count_free(fixed_mask):
        for step in domain.make_free_steps(fixed_mask):
            yield Tangent(step * domain.scale, math.inf)


@iter_tangents.register
def _iter_simplex_tangents(domain: Simplex, value: Array, fixed_mask: Array) -> Iterator[Tangent]:
    rows = np.arange(value.size).reshape(domain.shape) // domain.shape[-1]
    return iter_transfers(value, fixed_mask, rows)


def iter_transfers(value: Array, fixed_mask: Array, groups: Array) -> Iterator[Tangent]:
    """Yield transfers to each free probability from the largest with the same entry of `groups`."""
    for group in np.unique(groups[~fixed_mask]):
        indices = np.flatnonzero((groups == group) & ~fixed_mask)
        largest = indices[value.flat[indices].argmax()]
        for index in indices[indices != largest]:
            direction = np.zeros(value.shape)
            direction.flat[[index, largest]] = 1, -1
            yield Tangent(direction, float(value.flat[index]))


@iter_tangents.register
def _iter_covariance_tangents(
    domain: Covariance, value: Array, fixed_mask: Array
) -> Iterator[Tangent]:
    scales = np.broadcast_to(domain.scale, domain.shape)[..., 0]
    for index in np.ndindex(domain.shape[:-2]):
        scale = scales[index]
        variances, axes = np.linalg.eigh(value[index] / np.outer(scale, scale))
        if fixed_mask[index].any():  # Eigenvectors are better conditioned, but move every entry.
            variances = 1 / (axes**2 @ (1 / np.maximum(variances, 1e-200)))
            axes = np.eye(len(scale))
        variances, axes = np.maximum(variances, 0), axes * scale[:, None]
        for row, column in np.argwhere(np.tril(~fixed_mask[index])):
            direction, product = np.zeros(domain.shape), np.outer(axes[:, row], axes[:, column])
            direction[index] = (product + product.T) / 2
            yield Tangent(direction, math.sqrt(variances[row] * variances[column]))


@dataclass(frozen=True, eq=False)
class TangentBasis:
    """Linear coordinates for the P free parameters around `origin`.

    Attributes
    ----------
    origin : dict of str to ndarray
    directions : ndarray of shape (P, n_entries)
        Changes of the concatenated entries of all parameters.
    margins : ndarray of shape (P,)
        As for `Tangent`.
    names : ndarray of str, shape (P,)
        The parameter that each direction changes.
    projections : dict of str to Domain
        The domains with fewer degrees of freedom than directions, such as covariances of equal
        volume. `displace_params` projects onto them, so the surplus directions change nothing.
    """

    origin: Params
    directions: Array
    margins: Array
    names: Array
    projections: dict[str, Domain]

    @classmethod
    def from_space(
        cls, space: ParameterSpace, params: Params, fixed_names: Collection[str] = ()
    ) -> Self:
        """Create the basis of every free parameter of `space` that is not in `fixed_names`.

        Raises
        ------
        DataError
            If a parameter with further constraints has too many entries.
        """
        origin = {name: np.asarray(params[name], dtype=np.float64) for name in space.domains}
        entry_count = sum(value.size for value in origin.values())
        directions, margins, names, projections, stop = [], [], [], {}, 0
        for name, domain in space.domains.items():
            value, start, stop = origin[name], stop, stop + origin[name].size
            mask = space.fixed_masks.get(name, np.zeros(domain.shape, dtype=bool))
            mask = mask if domain.padding is None else mask | domain.padding
            if name in fixed_names or not domain.count_free(mask):
                continue
            tangents = iter_tangents(domain, value, mask)
            counted = list(islice(tangents, (count := domain.count_free(mask)) + 1))
            if len(counted) > count:
                if value.size > _MAX_PROJECTED_ENTRIES:
                    raise DataError(
                        f"{name} has {value.size:,} constrained entries, but the observed "
                        f"information is limited to {_MAX_PROJECTED_ENTRIES}; use the bootstrap"
                    )
                projections[name] = domain
            for tangent in [*counted, *tangents]:
                directions.append(np.zeros(entry_count))
                directions[-1][start:stop] = tangent.direction.ravel()
                is_clipped = name not in projections and _is_clipped(domain, value, tangent)
                margins.append(0.0 if is_clipped else tangent.margin)
                names.append(name)
        matrix = np.reshape(directions, (len(names), entry_count))
        return cls(origin, matrix, np.array(margins), np.array(names, dtype=str), projections)

    def __len__(self) -> int:
        return len(self.directions)

    def select(self, mask: Array) -> Self:
        """Return the directions that the boolean `mask` selects."""
        return replace(
            self,
            directions=self.directions[mask],
            margins=self.margins[mask],
            names=self.names[mask],
        )

    def rescale_directions(self, steps: Array) -> Self:
        """Return the basis with each direction multiplied by its entry of `steps`."""
        directions = self.directions * steps[:, None]
        return replace(self, directions=directions, margins=self.margins / steps)

    def displace_params(self, offsets: Array) -> Params:
        """Return `origin` plus `offsets` (..., n_entries), with the same leading axes."""
        params = self.unflatten_params(self.flatten_params(self.origin) + offsets)
        for name, domain in self.projections.items():
            values = params[name].reshape(-1, *domain.shape)
            params[name] = np.reshape(
                [domain.clip_to_bounds(value) for value in values], params[name].shape
            )
        return params

    def unflatten_params(self, vectors: Array) -> Params:
        """Split `vectors` (..., n_entries) into arrays like those of `origin`."""
        arrays, stop = {}, 0
        for name, value in self.origin.items():
            start, stop = stop, stop + value.size
            arrays[name] = vectors[..., start:stop].reshape(vectors.shape[:-1] + value.shape).copy()
        return arrays

    def flatten_params(self, arrays: Params) -> Array:
        """Concatenate `arrays` in the order of `origin`. An absent array counts as 0."""
        return np.concatenate(
            [
                np.ravel(arrays[name]) if name in arrays else np.zeros(value.size)
                for name, value in self.origin.items()
            ]
        )


def _is_clipped(domain: Domain, value: Array, tangent: Tangent) -> bool:
    """Return whether `value` is at a bound that only `domain.clip` knows, such as a floor."""
    if not isinstance(domain, Covariance):
        return False
    step = _PROBE_FRACTION * tangent.margin * tangent.direction
    return bool(
        np.abs(domain.clip_to_bounds(value - step) - (value - step)).max() > np.abs(step).max() / 10
    )
