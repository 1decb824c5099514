"""The sections of a summary that describe the emission, for any family."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, combinations, starmap

import numpy as np
import pandas as pd

from softcount.core.formatting import escape_and_truncate, format_names
from softcount.core.types import Array, Params
from softcount.families.base import COLUMNWISE_AXES, Family
from softcount.families.column_group import ColumnGroup
from softcount.families.protocols import SupportsCovariances, SupportsDescription, SupportsLevels
from softcount.models.components.profiles import (
    CategoricalProfile,
    ComponentProfiles,
    NumericProfile,
    select_informative_profiles,
)
from softcount.models.summary import Section

_MAX_COLUMNS = 12
_MAX_VOCABULARIES = 3
_MAX_PAIRS = 10
_MAX_LEVELS = 8
_MAX_LIST_LENGTH = 80

# The labels of R rows of a table, and their values (K, R).
_Block = tuple[list[tuple[Hashable, Hashable]], Array]


def format_component_count(profiles: ComponentProfiles) -> str:
    """Return the size of the model in words, such as "3 components"."""
    count = len(profiles.names)
    return f"{count} {profiles.component_term}{'s' * (count != 1)}"


def make_families_section(profiles: ComponentProfiles) -> Section:
    """Return the section that lists each family's columns."""
    emission = profiles.emission
    names, by_family = [], dict[str, list[Hashable]]()
    for group in emission.groups:
        names.append(name := _format_family_name(group.family))
        by_family.setdefault(name, []).extend(group.columns)
    columns = [list(group.columns) for group in emission.groups]
    table = pd.DataFrame({"columns": columns}, pd.Index(names, name="family"))
    lines = list(map(format_names, by_family.values()))
    preview_table = pd.DataFrame({"columns": lines}, pd.Index(list(by_family), name="family"))
    return Section("families", "Families", table, " ".join(emission.reasons), preview_table)


def make_emission_sections(profiles: ComponentProfiles) -> Iterator[Section]:
    """Yield the parameters and, where they exist, distinctive values and correlations."""
    yield _make_parameters_section(profiles)
    vocabularies = [profile for profile in profiles.categorical if profile.is_vocabulary]
    for profile in select_informative_profiles(vocabularies, _MAX_VOCABULARIES):
        yield _make_distinctive_values_section(profiles, profile)
    if blocks := list(_iter_correlation_blocks(profiles)):
        table, preview_table = _stack_blocks(blocks, ["column", "with"], profiles), None
        caption = f"Within each {profiles.component_term}."
        if len(table) > _MAX_PAIRS:
            caption += f" The {_MAX_PAIRS} strongest of {len(table):,} pairs."
            order = np.argsort(-np.fmax.reduce(np.abs(table.to_numpy()), axis=1), kind="stable")
            preview_table = table.iloc[np.sort(order[:_MAX_PAIRS])]
        yield Section("correlations", "Correlations", table, caption, preview_table, 2)


def _format_family_name(family: Family) -> str:
    settings = [
        f"{getattr(family, name)} {name.removeprefix('n_')}".removesuffix(" family")
        for name in family.summary_settings
    ]
    return ", ".join([type(family).__name__, *settings])


def _make_parameters_section(profiles: ComponentProfiles) -> Section:
    blocks = starmap(_make_parameter_block, profiles.emission.iter_groups(profiles.params))
    table = _stack_blocks(blocks, ["column", "quantity"], profiles)
    candidates: list[NumericProfile | CategoricalProfile] = [*profiles.numeric]
    candidates += [profile for profile in profiles.categorical if not profile.is_vocabulary]
    selected = select_informative_profiles(candidates, _MAX_COLUMNS)
    caption = f"One column for each {profiles.component_term}."
    if any(isinstance(profile, CategoricalProfile) for profile in selected):
        caption += " Beside a category is its probability."
    if len(selected) < len(candidates):
        caption += (
            f" Of {len(candidates):,} variables, the {len(selected)} that separate them most."
        )
    hidden = set(profiles.emission.columns).difference(*(profile.columns for profile in selected))
    preview_table = table[~table.index.get_level_values(0).isin(list(hidden))] if hidden else None
    return Section("parameters", "Parameters", table, caption, preview_table)


def _stack_blocks(
    blocks: Iterable[_Block], names: list[str], profiles: ComponentProfiles
) -> pd.DataFrame:
    """Build one frame for all groups, because standard errors repeat the summary many times."""
    labels, values = zip(*blocks, strict=True)
    index = pd.MultiIndex.from_tuples(list(chain.from_iterable(labels)), names=names)
    return pd.DataFrame(np.hstack(values).T, index, list(profiles.names))


def _make_parameter_block(group: ColumnGroup, params: Params) -> _Block:
    """A row for each (column, level or quantity)."""
    family = group.family
    if isinstance(family, SupportsLevels):
        index = [
            (column, str(level) if isinstance(level, bool) else level)  # pandas equates True and 1.
            for column, levels in zip(group.columns, family.levels_, strict=True)
            for level in levels
        ]
        values = np.concatenate(family.get_level_probabilities(params), axis=1)
    else:
        quantities = _describe_params(family, params)
        index = [(column, name) for column in group.columns for name in quantities]
        values = np.stack(np.broadcast_arrays(*quantities.values()), axis=-1)
    return index, values.reshape(len(values), -1)


def _describe_params(family: Family, params: Params) -> dict[str, Array]:
    """By default: the mean, the standard deviation and every parameter of shape (K,) or (K, D)."""
    if isinstance(family, SupportsDescription):
        return family.describe_params(params)
    moments = family.get_moments(params)
    n_components = len(moments.means)
    quantities = {"mean": moments.means, "sd": np.sqrt(moments.variances)}
    for name, domain in family.get_domains(n_components).items():
        if domain.axes in (COLUMNWISE_AXES, COLUMNWISE_AXES[:1]):
            quantities[name] = params[name].reshape(n_components, -1)
    return quantities


def _make_distinctive_values_section(
    profiles: ComponentProfiles, profile: CategoricalProfile
) -> Section:
    term = profiles.component_term
    values = [
        [profile.levels[index] for index in profile.get_distinctive_levels(component, _MAX_LEVELS)]
        for component in range(len(profiles.names))
    ]
    table = pd.DataFrame({"values": values}, pd.Index(profiles.names, name=term))
    suffix = f" of {profile.name}" if isinstance(profile.name, str) else ""
    return Section(
        f"telling values{suffix}",
        f"Most telling values{suffix}",
        table,
        f"Of {len(profile.levels):,} values, those common in a {term} and rarer elsewhere.",
        table.map(_format_levels),
    )


def _format_levels(levels: list[Hashable]) -> str:
    """As many as fit on a line, separated by spaces because a level can be a comma."""
    words = [escape_and_truncate(level, 20) for level in levels]
    while len(line := "  ".join(words)) > _MAX_LIST_LENGTH:
        words.pop()
    return line


def _iter_correlation_blocks(profiles: ComponentProfiles) -> Iterator[_Block]:
    """For each group with covariance matrices, a row for each pair of columns."""
    for group, params in profiles.emission.iter_groups(profiles.params):
        if len(group.columns) == 1 or not isinstance(group.family, SupportsCovariances):
            continue
        if (covariances := group.family.get_covariances(params)).ndim < 3:
            continue
        deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        first, second = np.triu_indices(len(group.columns), 1)
        correlations = covariances[:, first, second] / deviations[:, first] / deviations[:, second]
        correlations = np.broadcast_to(correlations, (len(profiles.names), len(first)))
        yield list(combinations(group.columns, 2)), correlations
