"""The distribution of a row: a product of families, each over a group of columns."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from softcount.core.domains import Domain
from softcount.core.stacking import get_run, merge_run_axis, split_run_axis
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.column_statistics import TableStatistics
from softcount.data.formulas.covariates import Covariates
from softcount.data.formulas.inputs import CovariateTable
from softcount.data.state import State, get_list
from softcount.data.table import Table, to_table
from softcount.families import binding, protocols
from softcount.families.base import EncodedRows
from softcount.families.column_group import ColumnGroup
from softcount.families.densities import Density
from softcount.families.group_checks import GroupChecks
from softcount.families.registry import Assignment, FamilySetting, assign_families


@dataclass(frozen=True)
class FamilyChoice:
    """The families of the training columns.

    Attributes
    ----------
    assignment : list of (Family, sequence of hashable)
    reasons : sequence of str
        A sentence for each family that differs from the default of its column type.
    warnings : sequence of str
    """

    assignment: Assignment
    reasons: Sequence[str] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class ProductEmission(GroupChecks):
    """Groups of columns that are independent given the component.

    Most methods combine the `Family` method, or the optional protocol, of the same name over the
    groups; the arguments are described there. Here, `params` has the model's parameter names and
    may include those of the latent process, and statistics are named by `merge_group_stats`.

    Attributes
    ----------
    groups : sequence of ColumnGroup
    columns : sequence of hashable
        All training columns, including those that no group uses.
    warnings : sequence of str
        Warnings about the training columns.
    reasons : sequence of str
        As for `FamilyChoice`.
    covariates : Covariates or None
        The formulas on which the rows, and their components, are conditioned.
    """

    groups: Sequence[ColumnGroup]
    columns: Sequence[Hashable]
    warnings: Sequence[str] = ()
    reasons: Sequence[str] = ()
    covariates: Covariates | None = None

    @classmethod
    def from_statistics(
        cls,
        setting: FamilySetting,
        statistics: TableStatistics,
        choose_families: Callable[[Assignment], FamilyChoice] = FamilyChoice,
    ) -> Self:
        """Create the emission for training data, in memory or partitioned.

        Parameters
        ----------
        setting : "auto", str, Family or mapping
            The estimator's `family`.
        statistics : TableStatistics
        choose_families : callable, optional
            May replace the families that `setting` assigns.

        Returns
        -------
        ProductEmission
        """
        assignment, warnings = assign_families(setting, statistics.table)
        choice = choose_families(assignment)
        groups = binding.bind_to_data(choice.assignment, statistics)
        warnings += [warning for group in groups for warning in group.family.warnings_]
        table, warnings = statistics.table, [*warnings, *choice.warnings]
        covariates = table.covariates if isinstance(table, CovariateTable) else None
        return cls(groups, statistics.names, warnings, choice.reasons, covariates)

    @classmethod
    def from_params(cls, setting: FamilySetting, params: Params) -> Self:
        """Create the emission that given parameters belong to.

        Parameters
        ----------
        setting : "auto", str, Family or mapping
        params : dict of str to ndarray

        Returns
        -------
        ProductEmission

        Raises
        ------
        DataError
            If the names or shapes of `params` do not match `setting`.
        """
        groups = binding.bind_to_params(setting, params)
        if not isinstance(setting, Mapping):
            return cls(groups, groups[0].columns)
        columns = [column for group in groups for column in group.columns]
        indices = [column for column in columns if type(column) is int]
        return cls(groups, sorted(indices) if len(indices) == len(columns) else columns)

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore an emission.

        Parameters
        ----------
        state : mapping
            The result of `to_state`.

        Returns
        -------
        ProductEmission

        Raises
        ------
        DataError
            If a field is invalid.
        """
        reasons = get_list(state, "reasons", str) if "reasons" in state else ()
        covariates = Covariates.from_state(state["covariates"]) if "covariates" in state else None
        return cls(*binding.deserialize_groups(state), reasons=reasons, covariates=covariates)

    def to_state(self) -> State:
        """Return the entries "columns", "parts", "reasons" and any "covariates" of a model file."""
        parts = [binding.serialize_group(group) for group in self.groups]
        state = {"columns": list(self.columns), "parts": parts, "reasons": list(self.reasons)}
        return state | ({"covariates": self.covariates.to_state()} if self.covariates else {})

    def rebind_to_data(self, statistics: TableStatistics) -> Self:
        """Bind the continuous families to data again, since a model file has only their scale.

        Parameters
        ----------
        statistics : TableStatistics
            Of a table with the training column names.

        Returns
        -------
        ProductEmission
        """
        groups = [
            replace(group, family=group.family.bind(statistics.select(group.columns)))
            if group.family.is_continuous
            else group
            for group in self.groups
        ]
        return replace(self, groups=groups)

    @cached_property
    def used_columns(self) -> list[Hashable]:
        """The columns of all groups, in the training order."""
        used = {column for group in self.groups for column in group.columns}
        return [column for column in self.columns if column in used]

    @property
    def is_continuous(self) -> bool:
        """Whether any family is continuous."""
        return any(group.family.is_continuous for group in self.groups)

    @property
    def has_open_vocabulary(self) -> bool:
        """Whether any family models natural-language tokens."""
        return any(group.family.has_open_vocabulary for group in self.groups)

    def iter_groups(self, params: Params) -> Iterator[tuple[ColumnGroup, Params]]:
        """Yield each group, and its entries of `params` under the family's names."""
        return ((group, group.select_params(params)) for group in self.groups)

    def has_locations(self, params: Params) -> bool:
        """Return whether `params`, which may be incomplete, has any location parameter."""
        return any(g.prefix + g.family.location_parameter in params for g in self.groups)

    def encode(self, source: Table | TableStatistics) -> tuple[EncodedRows, ...]:
        """Return the encoded rows of each group; see `ColumnGroup.encode`."""
        return tuple(group.encode(source) for group in self.groups)

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        """Return the domain of every emission parameter."""
        domains: dict[str, Domain] = {}
        for group in self.groups:
            domains |= group.add_prefix(group.family.get_domains(n_components))
        return domains

    def get_default_params(self, n_components: int) -> Params:
        """Return emission parameters under which every row has a positive density."""
        params: Params = {}
        for group in self.groups:
            params |= group.add_prefix(group.family.get_default_params(n_components))
        return params

    def make_densities(self, params: Params) -> list[Density]:
        """Return the density form of each group."""
        return [group.family.make_density(values) for group, values in self.iter_groups(params)]

    def m_step(
        self, stats: Stats, params: Params, fixed: dict[str, Array], run_count: int = 0
    ) -> Params:
        """Return the updated emission parameters, before the domains' constraints.

        With a `run_count`, the arguments have the components of that many stacked runs.
        """
        updated: Params = {}
        for index, (group, values) in enumerate(self.iter_groups(params)):
            arguments = select_group_stats(stats, index), values, group.select_params(fixed)
            if run_count and hasattr(group.family, "m_step_stacked"):
                *arrays, masks = (split_run_axis(item, run_count) for item in arguments)
                result = merge_run_axis(group.family.m_step_stacked(*arrays, get_run(masks, 0)))
            else:
                result = group.family.m_step(*arguments)
            updated |= group.add_prefix(result)
        return updated

    def log_prior(self, params: Params) -> float:
        """Return the sum of the families' log priors."""
        return math.fsum(g.family.log_prior(values) for g, values in self.iter_groups(params))

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Return all of `stats`, with moments about `old` converted to moments about `new`."""
        group_stats = [
            group.family.recentre(
                select_group_stats(stats, index), values, group.select_params(new)
            )
            if isinstance(group.family, protocols.SupportsRecentring)
            else {}
            for index, (group, values) in enumerate(self.iter_groups(old))
        ]
        return stats | merge_group_stats(group_stats)

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Return the emission parameters, moved off the boundary towards `pooled`."""
        smoothed: Params = {}
        for group, values in self.iter_groups(params):
            smooth = protocols.interpolate_params
            if isinstance(group.family, protocols.SupportsSmoothing):
                smooth = group.family.smooth_params
            smoothed |= group.add_prefix(smooth(values, group.select_params(pooled)))
        return smoothed

    def embed_rows(self, encoded_groups: Sequence[EncodedRows]) -> Array:
        """Return points (N, E) for clustering, given the encoded rows of each group."""
        pairs = zip(self.groups, encoded_groups, strict=True)
        return np.concatenate([group.embed_rows(rows) for group, rows in pairs], axis=1)

    def get_sort_keys(self, params: Params) -> Array:
        """Return the keys that order the components, with one row for each."""
        keys = [
            group.family.get_sort_keys(values)
            if isinstance(group.family, protocols.SupportsOrdering)
            else group.family.get_moments(values).means
            for group, values in self.iter_groups(params)
        ]
        return np.concatenate(keys, axis=1)

    def sample(self, params: Params, components: Array, rng: Rng) -> dict[Hashable, Array]:
        """Return a row drawn from each of `components` (N,), as values (N,) by column name."""
        return self._arrange_columns(
            [g.family.sample(values, components, rng) for g, values in self.iter_groups(params)]
        )

    def predict_values(self, params: Params, posteriors: Array) -> dict[Hashable, Array]:
        """Return the predictions (N,) by column name, for unobserved rows with `posteriors`."""
        predictions = []
        for group, values in self.iter_groups(params):
            missing_cells = to_table(np.full((len(posteriors), len(group.columns)), np.nan))
            predictions.append(group.impute(values, group.family.encode(missing_cells), posteriors))
        return self._arrange_columns(predictions)

    def _arrange_columns(self, group_columns: list[Sequence[Array]]) -> dict[Hashable, Array]:
        by_name: dict[Hashable, Array] = {}
        for group, columns in zip(self.groups, group_columns, strict=True):
            by_name.update(zip(group.columns, columns, strict=True))
        return {name: by_name[name] for name in self.used_columns}


def merge_group_stats(group_stats: Sequence[Stats]) -> Stats:
    """Combine the statistics of all groups in one flat dict, which the engine can add.

    Parameters
    ----------
    group_stats : sequence of dict of str to ndarray

    Returns
    -------
    dict of str to ndarray
        The statistic `name` of group `index` has the key ``f"{index}.{name}"``.
    """
    return {
        f"{index}.{name}": value
        for index, stats in enumerate(group_stats)
        for name, value in stats.items()
    }


def select_group_stats(stats: Stats, index: int) -> Stats:
    """Extract the statistics of one group; the inverse of `merge_group_stats`.

    Parameters
    ----------
    stats : dict of str to ndarray
    index : int

    Returns
    -------
    dict of str to ndarray
    """
    prefix = f"{index}."
    return {name[len(prefix) :]: value for name, value in stats.items() if name.startswith(prefix)}
