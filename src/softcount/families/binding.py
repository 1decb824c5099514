"""Creates column groups from training data, from given parameters or from a model file."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace

from softcount.core.errors import DataError
from softcount.core.types import Params
from softcount.data.column_statistics import ColumnStatistics, TableStatistics
from softcount.data.state import State, get_distinct_values, get_field, get_list
from softcount.data.stored_statistics import StoredStatistics
from softcount.families import registry
from softcount.families.base import Family
from softcount.families.column_group import ColumnGroup
from softcount.families.protocols import SupportsColumnCount


def bind_to_data(assignment: registry.Assignment, statistics: TableStatistics) -> list[ColumnGroup]:
    """Bind each family to its training columns.

    Parameters
    ----------
    assignment : list of (Family, sequence of hashable)
    statistics : TableStatistics

    Returns
    -------
    list of ColumnGroup
        A group that has a parameter name in common with another is prefixed by its first column.
    """
    groups = [
        ColumnGroup(family.bind(statistics.select(columns)), columns)
        for family, columns in assignment
    ]
    name_counts = Counter(name for group in groups for name in group.parameter_names)
    return [
        replace(group, prefix=f"{group.columns[0]}.")
        if any(name_counts[name] > 1 for name in group.parameter_names)
        else group
        for group in groups
    ]


def bind_to_params(setting: registry.FamilySetting, params: Params) -> list[ColumnGroup]:
    """Bind each family to the shape of its location parameter.

    Parameters
    ----------
    setting : "auto", str, Family or mapping
    params : dict of str to ndarray

    Returns
    -------
    list of ColumnGroup
        Unless `setting` is a mapping, one group whose columns are named 0, 1, ....

    Raises
    ------
    DataError
        If a location parameter is absent or has the wrong number of columns.
    """
    if not isinstance(setting, Mapping):
        is_auto = registry.is_auto(setting)
        family = registry.infer_family(params) if is_auto else registry.make_family(setting)
        family = _bind_to_shape(family, params, "")
        return [ColumnGroup(family, range(family.n_columns_))]
    groups = []
    for family, columns in registry.parse_family_mapping(setting, ()):
        prefix = f"{columns[0]}."
        prefix = prefix if any(name.startswith(prefix) for name in params) else ""
        family = _bind_to_shape(family, params, prefix)
        if family.n_columns_ != len(columns):
            raise DataError(
                f"{family.location_parameter} has {family.n_columns_} columns, but `family` "
                f"assigns {len(columns)} to its family"
            )
        groups.append(ColumnGroup(family, columns, prefix))
    return groups


def _bind_to_shape(family: Family, params: Params, prefix: str) -> Family:
    name = prefix + family.location_parameter
    if name not in params:
        raise DataError(f"params is missing the required key {name!r}")
    if not params[name].size:
        raise DataError(f"{name} has no columns")
    shape = params[name].shape
    column_count = shape[1] if len(shape) > 1 else 1
    if isinstance(family, SupportsColumnCount):
        column_count = family.infer_column_count(shape)
    return family.bind(ColumnStatistics(range(column_count), level_count=shape[-1]))


def serialize_group(group: ColumnGroup) -> dict[str, object]:
    """Describe a group for a model file.

    Parameters
    ----------
    group : ColumnGroup

    Returns
    -------
    dict
        One entry of "parts".
    """
    family = group.family
    return {
        "family": family,
        "columns": list(group.columns),
        "prefix": group.prefix,
        "learned": {
            name.removesuffix("_"): getattr(family, name) for name in family.serialized_attributes
        },
    }


def deserialize_groups(state: State) -> tuple[list[ColumnGroup], list[Hashable]]:
    """Bind each family of a model file to its stored attributes.

    Parameters
    ----------
    state : mapping
        With the entries "columns" and "parts".

    Returns
    -------
    groups : list of ColumnGroup
    columns : list of hashable
        All training columns.

    Raises
    ------
    DataError
        If a field is absent or invalid.
    """
    columns = get_distinct_values(state, "columns")
    groups = [_deserialize_group(part) for part in get_list(state, "parts", dict)]
    used = [column for group in groups for column in group.columns]
    if not used or len(set(used).intersection(columns)) != len(used):
        raise DataError("the columns of the families must be distinct columns of the model")
    return groups, columns


def _deserialize_group(part: State) -> ColumnGroup:
    family = registry.make_family(get_field(part, "family", (Family, str)))
    columns = get_distinct_values(part, "columns")
    statistics = StoredStatistics(columns, get_field(part, "learned", dict))
    return ColumnGroup(family.bind(statistics), columns, get_field(part, "prefix", str))
