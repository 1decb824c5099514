"""Readable labels for the entries of the parameters of a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from softcount.core.coefficients import TERM_AXIS, Coefficients
from softcount.core.domains import COLUMN_AXIS, COMPONENT_AXIS, LEVEL_AXIS, Domain
from softcount.core.types import Params
from softcount.families.product import ProductEmission
from softcount.latent.logit import COEFFICIENT_NAMES, make_logit_domain
from softcount.models.components.estimator import ComponentEstimator
from softcount.models.estimator import AnyEstimator

EntryLabels: TypeAlias = dict[tuple[int, ...], str]
"""The label of each entry of one parameter, by index."""


def label_estimator_entries(estimator: AnyEstimator) -> dict[str, EntryLabels]:
    """Label the entries of `estimator.params_`, except padding and duplicates by symmetry."""
    model, params = estimator.fitted_.model, estimator.params_
    if isinstance(estimator, ComponentEstimator):
        return label_parameter_entries(params, model.emission, estimator.component_names_)
    return label_entries(params, model.space.domains, estimator.get_entry_names)


def label_entries(
    params: Params,
    domains: Mapping[str, Domain],
    get_names: Callable[[str], Sequence[Sequence[object]]] = lambda _: (),
) -> dict[str, EntryLabels]:
    """Label entries by `get_names` on the leading axes, and by index on the others."""
    labels = {}
    for name, value in params.items():
        shape, names = np.shape(value), get_names(name)
        domain = domains.get(name)
        indices = domain.iter_indices() if domain and domain.shape == shape else np.ndindex(shape)
        axes = [*names, *map(range, shape[len(names) :])]
        labels[name] = {
            index: ", ".join(str(axis[i]) for axis, i in zip(axes, index, strict=True))
            for index in indices
        }
    return labels


def label_parameter_entries(
    public_params: Params, emission: ProductEmission, component_names: Sequence[object]
) -> dict[str, EntryLabels]:
    """Label the entries of each parameter, except padding and duplicates by symmetry."""
    labels = {}
    for group in emission.groups:
        domains = group.add_prefix(group.family.get_domains(len(component_names)))
        for name, domain in domains.items():
            labels[name] = {
                index: _format_label(domain, index, component_names, group.columns)
                for index in domain.iter_indices()
            }
    bases = emission.covariates.bases if emission.covariates else {}
    for table in bases.keys() & COEFFICIENT_NAMES.keys():
        name = COEFFICIENT_NAMES[table]
        domain = make_logit_domain(public_params[name].shape[:-1], bases[table])
        labels[name] = {
            index: _format_label(domain, index, component_names, ())
            for index in domain.iter_indices()
        }
    for name in public_params.keys() - labels.keys():  # Every latent axis is a component axis.
        labels[name] = {
            index: ", ".join(str(component_names[k]) for k in index)
            for index in np.ndindex(public_params[name].shape)
        }
    return {name: labels[name] for name in public_params}


def _format_label(
    domain: Domain,
    index: tuple[int, ...],
    component_names: Sequence[object],
    columns: Sequence[object],
) -> str:
    """Join the label of `index` on each axis. A column and its level form one "column=level"."""
    axis_labels = {COMPONENT_AXIS: component_names, COLUMN_AXIS: columns}
    if isinstance(domain, Coefficients):
        axis_labels[TERM_AXIS] = domain.basis.names
    positions = list(zip(domain.axes, index, strict=True))
    column = dict(positions).get(COLUMN_AXIS, 0)
    if LEVEL_AXIS in domain.axes and domain.levels is not None:
        positions = [(axis, position) for axis, position in positions if axis != COLUMN_AXIS]
    names = []
    for axis, position in positions:
        if axis == LEVEL_AXIS and domain.levels is not None:
            names.append(f"{columns[column]}={domain.levels[column][position]}")
        else:
            names.append(str(axis_labels[axis][position] if axis in axis_labels else position))
    return ", ".join(names)
