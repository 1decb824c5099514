"""All the parameters of a model: their domains, starting values and fixed entries."""

import math
from collections.abc import Collection, Mapping
from typing import TypeAlias

import numpy as np

from softcount.core.domains import Domain
from softcount.core.errors import DataError
from softcount.core.types import Array, Params
from softcount.core.validation import check_argument, to_float_array

Fixed: TypeAlias = str | Collection[str] | Mapping[str, object]
"""The `fixed` setting: a parameter name, several names, or a mapping from name to mask."""


class ParameterSpace:
    """Validates, counts, constrains and flattens the parameters of a model.

    Parameters
    ----------
    domains : dict of str to Domain
    init : mapping of str to array-like, optional
        Starting values for any subset of the parameters.
    fixed : str, collection of str, or mapping of str to boolean mask, default ()
        The parameters or entries that retain their `init` value.

    Attributes
    ----------
    domains : dict of str to Domain
    initial_params : dict of str to ndarray
        `init`, validated and reshaped.
    fixed_masks : dict of str to ndarray of bool
        A mask for each parameter that has a fixed entry or a structural zero.

    Raises
    ------
    DataError
        If a name is unknown, a value is outside its domain, or `init` lacks a fixed parameter.
    """

    def __init__(
        self,
        domains: Mapping[str, Domain],
        init: Mapping[str, object] | None = None,
        fixed: Fixed = (),
    ) -> None:
        check_argument(isinstance(init, Mapping | None), "init", init, "a dict of values by name")
        self.domains = dict(domains)
        self.initial_params = self.validate_params(init or {})
        self.fixed_masks = {
            name: value == 0
            for name, value in self.initial_params.items()
            if domains[name].has_structural_zeros and not value.all()
        }
        for name, mask in parse_fixed(fixed).items():
            self._check_name(name)
            if name not in self.initial_params:
                raise DataError(f"{name} is fixed, so init must give its value")
            full_mask = _broadcast_mask(name, mask, domains[name].shape)
            self.fixed_masks[name] = full_mask | self.fixed_masks.get(name, False)

    @property
    def uninitialized_names(self) -> list[str]:
        """The names of the parameters that have no starting value."""
        return [name for name in self.domains if name not in self.initial_params]

    @property
    def n_free(self) -> int:
        """The number of free parameters."""
        return self.count_free_parameters()

    def count_free_parameters(self, excluded_names: Collection[str] = ()) -> int:
        """Return the number of free parameters, apart from those of `excluded_names`."""
        count = 0
        for name in self.domains.keys() - excluded_names:
            domain = self.domains[name]
            mask = self.fixed_masks.get(name, np.zeros(domain.shape, dtype=bool))
            count += domain.count_free(mask if domain.padding is None else mask | domain.padding)
        return count

    def validate_params(self, values: Mapping[str, object]) -> Params:
        """Return float64 copies of `values`, any subset of the parameters, in their full shapes.

        Raises
        ------
        DataError
            If a name is unknown, or a value has the wrong shape or is outside its domain.
        """
        params = {}
        for name, value in values.items():
            self._check_name(name)
            params[name] = _to_shape(name, value, self.domains[name].shape)
            self.domains[name].validate_value(name, params[name])
        return params

    def apply_constraints(self, name: str, value: Array, previous: Array) -> Array:
        """Return `value` with the fixed entries of `previous`. A simplex is also normalized."""
        return self.domains[name].apply_constraints(value, previous, self.fixed_masks.get(name))

    def clip_to_bounds(self, params: Params) -> Params:
        """Return `params` within the bounds of their domains."""
        return {name: self.domains[name].clip_to_bounds(value) for name, value in params.items()}

    def project(self, params: Params) -> Params:
        """Return `params`, normalized, with fixed entries reset to their starting values."""
        return {
            name: self.apply_constraints(name, value, self.initial_params.get(name, value))
            for name, value in params.items()
        }

    def flatten_params(self, params: Params) -> Array:
        """Return the extrapolation coordinates of `params` as one vector, or one for each run."""
        blocks = []
        for name, domain in self.domains.items():
            coordinates = domain.to_coordinates(params[name])
            run_shape = coordinates.shape[: coordinates.ndim - len(domain.shape)]
            blocks.append(coordinates.reshape(*run_shape, math.prod(domain.shape)))
        return np.concatenate(blocks, axis=-1)

    def unflatten_params(self, vector: Array) -> Params:
        """Invert `flatten_params`."""
        params, start = {}, 0
        for name, domain in self.domains.items():
            stop = start + math.prod(domain.shape)
            coordinates = vector[..., start:stop].reshape(vector.shape[:-1] + domain.shape)
            params[name] = domain.from_coordinates(coordinates)
            start = stop
        return params

    def reorder_components(self, params: Params, order: Array) -> Params:
        """Return `params` with component `order[k]` at index k of every component axis.

        Indices from `len(order)` on, such as the STOP column of a transition table, do not move.

        Raises
        ------
        ValueError
            If a domain does not name all of its axes.
        """
        reordered = dict(params)
        for name, domain in self.domains.items():
            if len(domain.axes) != len(domain.shape):
                raise ValueError(
                    f"the domain of {name} has shape {domain.shape} but axes={domain.axes}; "
                    "name every axis so that components can be reordered"
                )
            for axis in domain.component_axes:
                indices = np.append(order, np.arange(len(order), domain.shape[axis]))
                reordered[name] = np.take(reordered[name], indices, axis=axis)
            reordered[name] = domain.to_canonical(reordered[name])
        return reordered

    def _check_name(self, name: str) -> None:
        if name not in self.domains:
            raise DataError(f"unknown parameter {name!r}; this model has {', '.join(self.domains)}")


def parse_fixed(fixed: Fixed | None) -> dict[str, object]:
    """Convert any form of the `fixed` setting to a dict from parameter name to mask."""
    if isinstance(fixed, Mapping):
        return dict(fixed)
    names = [fixed] if isinstance(fixed, str) else () if fixed is None else fixed
    is_valid = isinstance(names, Collection) and all(isinstance(name, str) for name in names)
    check_argument(is_valid, "fixed", fixed, "parameter names, or a dict from name to mask")
    return dict.fromkeys(names, True)


def _to_shape(name: str, value: object, shape: tuple[int, ...]) -> Array:
    """Copy `value` to an array of `shape`. Axes of length 1 may be omitted from `value`."""
    array = to_float_array(name, value)
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise DataError(f"{name} has shape {array.shape}; it must have shape {shape}")
    return array.reshape(shape)


def _broadcast_mask(name: str, mask: object, shape: tuple[int, ...]) -> Array:
    """Return `mask` in `shape`. A mask of the leading axes applies to all trailing entries."""
    try:
        array = np.asarray(mask)
    except ValueError:
        raise DataError(f"the mask of fixed {name} has rows of different lengths") from None
    if array.dtype == bool and array.shape == shape[: array.ndim]:
        return np.broadcast_to(array.reshape(array.shape + (1,) * (len(shape) - array.ndim)), shape)
    entries = _to_shape(f"the mask of fixed {name}", mask, shape)
    if not np.isin(entries, (0, 1)).all():
        raise DataError(f"the mask of fixed {name} must contain only True and False")
    return entries == 1
