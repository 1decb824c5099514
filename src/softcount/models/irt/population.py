"""The normal distribution of the abilities in each group, and the constraints that identify it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from softcount.core.domains import Covariance, Domain, NonNegative, Real
from softcount.core.types import Array, Params
from softcount.families.covariance.constraints import optimize_free_entries
from softcount.models.irt.design import ItemDesign

MEAN = "ability_mean"


class Population(NamedTuple):
    """The means and covariances of D abilities in G groups, or a mask of their entries."""

    means: Array  # (G, D)
    covariances: Array  # (G, D, D)

    @classmethod
    def from_params(cls, design: ItemDesign, params: Params) -> "Population":
        """Extract the population. An absent parameter is that of a standard normal."""
        shape = design.group_count, design.factor_count
        means, covariances = params.get(MEAN), params.get(get_covariance_name(design))
        if covariances is None:
            covariances = np.tile(np.eye(shape[1]), (shape[0], 1, 1))
        means = np.zeros(shape) if means is None else means.reshape(shape)
        return cls(means, covariances.reshape(*shape, shape[1]))

    def to_params(self, design: ItemDesign) -> Params:
        """Invert `from_params`."""
        domains = make_population_domains(design).items()
        pairs = zip(domains, self, strict=True)
        return {name: value.reshape(domain.shape) for (name, domain), value in pairs}

    def transform(self, matrix: Array, shift: Array | float = 0.0) -> "Population":
        """Return the distribution of ``matrix @ ability + shift``."""
        return Population(self.means @ matrix.T + shift, matrix @ self.covariances @ matrix.T)

    @property
    def deviations(self) -> Array:
        """The standard deviations, shape (G, D)."""
        return np.sqrt(np.einsum("gdd->gd", self.covariances))


def get_covariance_name(design: ItemDesign) -> str:
    """Return the name of the parameter that holds `Population.covariances`."""
    return "ability_variance" if design.factor_count == 1 else "ability_covariance"


def make_population_domains(design: ItemDesign) -> dict[str, Domain]:
    """Return both domains. They omit the axis of a single population and of a single ability."""
    group_shape = (design.group_count,) if design.group_names else ()
    if (count := design.factor_count) == 1:
        return {MEAN: Real(group_shape), "ability_variance": NonNegative(group_shape)}
    covariance = Covariance((*group_shape, count, count))
    return {MEAN: Real((*group_shape, count)), "ability_covariance": covariance}


def find_fixed_entries(
    design: ItemDesign, fixed_masks: Mapping[str, Array], has_origin: Array, has_unit: Array
) -> Population:
    """Mark the entries that the user fixed, and those that must be fixed to identify the model.

    Parameters
    ----------
    design : ItemDesign
    fixed_masks : mapping of str to ndarray of bool
    has_origin, has_unit : ndarray of bool, shape (D,)
        Whether fixed item parameters determine the origin and the unit of each ability.

    Returns
    -------
    Population
        Where nothing else determines them, the first group sets the origin and the unit.
    """
    means, covariances = (
        np.array(fixed_masks.get(name, np.zeros(domain.shape, dtype=bool)))
        for name, domain in make_population_domains(design).items()
    )
    means = means.reshape(design.group_count, -1)
    covariances = covariances.reshape(*means.shape, -1)
    covariances = covariances | covariances.mT
    means[0] |= ~(has_origin | means.any(axis=0))
    lacks_unit = ~(has_unit | np.einsum("gdd->gd", covariances).any(axis=0))
    covariances[0] |= lacks_unit.any() if design.is_exploratory else np.diag(lacks_unit)
    covariances[0] |= design.nested_mask & (lacks_unit | lacks_unit[:, None])
    return Population(means, covariances)


def estimate_population(nodes: Sequence[Array], counts: Sequence[Array]) -> Population:
    """Return the moments of each group's `nodes` (Q, D), weighted by its `counts` (Q,)."""
    means, covariances = [], []
    for points, weights in zip(nodes, counts, strict=True):
        weights = weights / weights.sum()
        means.append(weights @ points)
        centred = (points - means[-1]) * np.sqrt(weights)[:, None]
        covariances.append(centred.T @ centred)
    return Population(np.array(means), np.array(covariances))


def constrain_population(
    estimate: Population, current: Population, fixed: Population
) -> Population:
    """Increase the likelihood of the moments `estimate` over the entries that are not `fixed`."""
    means, covariances = current.means.copy(), current.covariances.copy()
    for group, (is_fixed, fixed_mask) in enumerate(zip(*fixed, strict=True)):
        covariance, mean = covariances[group], estimate.means[group]
        # The free means are their regression on the fixed ones.
        differences = (means[group] - mean)[is_fixed]
        deviation = (
            covariance[:, is_fixed]
            @ np.linalg.pinv(covariance[is_fixed][:, is_fixed])
            @ differences
        )
        means[group] = np.where(is_fixed, means[group], mean + deviation)
        scatter = estimate.covariances[group] + np.outer(means[group] - mean, means[group] - mean)
        if not fixed_mask.any():
            covariances[group] = scatter
        elif not fixed_mask.all():
            optimum = optimize_free_entries(covariance, scatter, fixed_mask)
            covariances[group] = np.where(fixed_mask, covariance, optimum)
    return Population(means, covariances)
