"""Fitted components, column by column, for summaries and plots of any family."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.special import rel_entr

from softcount.backends.registry import get_backend
from softcount.core.types import Array, Params
from softcount.data.categories import factorize_column, get_level_indices
from softcount.data.table import Table
from softcount.families.column_group import ColumnGroup
from softcount.families.factor_analyzer import FactorAnalyzer
from softcount.families.product import ProductEmission
from softcount.families.protocols import SupportsCovariances, SupportsLevels, SupportsProportions

_MAX_ENUMERATED_LEVELS = 12


@dataclass(frozen=True, eq=False)
class NumericProfile:
    """The distribution of one numeric column under each component.

    Attributes
    ----------
    name : hashable
    group : ColumnGroup
    index : int
        The column's index in `group`.
    means, variances : ndarray of shape (K,)
    information : float
        About the mutual information of the column and the component, in nats.
    """

    name: Hashable
    group: ColumnGroup
    index: int
    means: Array
    variances: Array
    information: float

    @property
    def columns(self) -> Sequence[Hashable]:
        """A list of the column's name."""
        return [self.name]


@dataclass(frozen=True, eq=False)
class CategoricalProfile:
    """A distribution over V levels under each component.

    Attributes
    ----------
    name : hashable
    columns : sequence of hashable
        One categorical column, or the columns that are the levels.
    levels : sequence of hashable
    probabilities : ndarray of shape (K, V)
    divergences : ndarray of shape (K, V)
        The terms of each component's Kullback-Leibler divergence from the marginal distribution.
    information : float
        The mutual information of the level and the component, in nats.
    """

    name: Hashable
    columns: Sequence[Hashable]
    levels: Sequence[Hashable]
    probabilities: Array
    divergences: Array
    information: float

    @property
    def is_vocabulary(self) -> bool:
        """Whether there are too many levels to display all of them."""
        return len(self.levels) > _MAX_ENUMERATED_LEVELS

    def get_distinctive_levels(self, component: int, count: int) -> Array:
        """Find the levels that are frequent in a component and rarer in the others.

        Parameters
        ----------
        component : int
        count : int

        Returns
        -------
        ndarray of int
            At most `count` indices into `levels`, by decreasing divergence.
        """
        divergences, probabilities = self.divergences[component], self.probabilities[component]
        indices = np.lexsort((-probabilities, -divergences.round(12)))[:count]
        return indices[(divergences[indices] > -1e-12) & (probabilities[indices] > 0)]


_Profile = TypeVar("_Profile", bound=NumericProfile | CategoricalProfile)


@dataclass(frozen=True, eq=False)
class AssignedRows:
    """N data rows and the predicted component of each.

    Attributes
    ----------
    table : Table
        Under the training column names.
    components : ndarray of int, shape (N,)
    weights : ndarray of shape (N,), or None
    lengths : ndarray of int, shape (n_sequences,), or None
    sequence_names : sequence of hashable, or None
    """

    table: Table
    components: Array
    weights: Array | None
    lengths: Array | None
    sequence_names: Sequence[Hashable] | None

    def get_numbers(self, column: Hashable) -> Array:
        """Return the cells (N,) of a numeric `column`, with NaN where missing."""
        return self.table.select([column]).to_float_array()[:, 0]

    def get_codes(self, profile: CategoricalProfile) -> Array:
        """Return each row's index (N,) into the levels of `profile`; -1 if missing or unknown."""
        codes, values = factorize_column(self.table.select([profile.name]), 0)
        return np.append(get_level_indices(profile.levels, values), -1)[codes]


@dataclass(frozen=True, eq=False)
class ComponentProfiles:
    """The profiles of all fitted columns.

    Attributes
    ----------
    emission : ProductEmission
    params : dict of str to ndarray
    names : sequence of hashable
        The name of each of the K components.
    component_term : str
        The word for a component, such as "state".
    proportions : ndarray of shape (K,)
        Each component's expected fraction of the rows.
    """

    emission: ProductEmission
    params: Params
    names: Sequence[Hashable]
    component_term: str
    proportions: Array

    @cached_property
    def average_weights(self) -> Array:
        """The proportions (K,), floored so that a rare component affects an average."""
        floored = np.maximum(self.proportions, 0.1 / len(self.proportions))
        return floored / floored.sum()

    @cached_property
    def numeric(self) -> list[NumericProfile]:
        """A profile for each numeric column."""
        profiles, weights = [], self.average_weights
        for group, params in self.emission.iter_groups(self.params):
            if isinstance(group.family, SupportsLevels | SupportsProportions):
                continue
            moments = group.family.get_moments(params)
            means, variances = moments.means, moments.variances
            total_variances = weights @ (variances + (means - weights @ means) ** 2)
            ratios = (total_variances + 1e-300) / (variances + 1e-3 * total_variances + 1e-300)
            information = weights @ np.log(ratios) / 2
            profiles += [
                NumericProfile(name, group, j, means[:, j], variances[:, j], information[j])
                for j, name in enumerate(group.columns)
            ]
        return profiles

    @cached_property
    def categorical(self) -> list[CategoricalProfile]:
        """A profile for each categorical column, and for each group of columns that are levels."""
        profiles = []
        for group, params in self.emission.iter_groups(self.params):
            family, columns = group.family, group.columns
            if isinstance(family, SupportsLevels):
                tables = family.get_level_probabilities(params)
                profiles += [
                    self._make_categorical(name, [name], levels, table)
                    for name, levels, table in zip(columns, family.levels_, tables, strict=True)
                ]
            elif isinstance(family, SupportsProportions):
                table = family.get_proportions(params)
                profiles.append(self._make_categorical("counts", columns, columns, table))
        return profiles

    def compute_log_densities(self, profile: NumericProfile, values: Array) -> Array:
        """Evaluate the marginal density of one column.

        Parameters
        ----------
        profile : NumericProfile
        values : ndarray of shape (N,)

        Returns
        -------
        ndarray of shape (K, N)
        """
        group = profile.group
        cells = np.full((len(values), len(group.columns)), np.nan)  # The others are marginalized.
        cells[:, profile.index] = values
        density = group.family.make_density(group.select_params(self.params))
        rows = group.encode(Table(cells, group.columns))
        return get_backend().compute_log_densities(density, rows, len(self.names))

    def get_pair_covariances(self, x: NumericProfile, y: NumericProfile) -> Array | None:
        """Return the covariance matrices of two columns.

        Parameters
        ----------
        x, y : NumericProfile

        Returns
        -------
        ndarray of shape (K, 2, 2), or None
            None unless the families of both columns are elliptical.
        """
        family = x.group.family
        if not all(
            isinstance(z.group.family, SupportsCovariances | FactorAnalyzer) for z in (x, y)
        ):
            return None
        matrices = np.column_stack([x.variances, y.variances])[:, :, None] * np.eye(2)
        if x.group is y.group and isinstance(family, SupportsCovariances):
            covariances = family.get_covariances(x.group.select_params(self.params))
            if covariances.ndim == 3:
                matrices[:, 0, 1] = matrices[:, 1, 0] = covariances[:, x.index, y.index]
        elif x.group is y.group and isinstance(family, FactorAnalyzer):
            params = x.group.select_params(self.params)
            matrices[:, 0, 1] = matrices[:, 1, 0] = family.compute_covariances(
                params, x.index, y.index
            )
        return matrices

    def _make_categorical(
        self,
        name: Hashable,
        columns: Sequence[Hashable],
        levels: Sequence[Hashable],
        probabilities: Array,
    ) -> CategoricalProfile:
        divergences = rel_entr(probabilities, self.average_weights @ probabilities + 1e-300)
        information = float(self.average_weights @ divergences.sum(axis=1))
        return CategoricalProfile(name, columns, levels, probabilities, divergences, information)


def select_informative_profiles(profiles: Sequence[_Profile], count: int) -> list[_Profile]:
    """Select the profiles that separate the components best.

    Parameters
    ----------
    profiles : sequence of NumericProfile or CategoricalProfile
    count : int

    Returns
    -------
    list
        At most `count` profiles, in their original order.
    """
    ranking = np.argsort([-profile.information for profile in profiles], kind="stable")
    return [profiles[index] for index in np.sort(ranking[:count])]
