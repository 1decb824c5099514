"""The training columns and their roles, and the matching of new data to them."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

from softcount.core.errors import DataError
from softcount.data.column_roles import ColumnRoles
from softcount.data.inputs import FitInputs
from softcount.data.state import State, check_distinct, get_distinct_values, get_field, get_list
from softcount.data.table import Table, is_number
from softcount.data.time_index import TimeIndex

REMEMBERED_READER_OPTIONS = {
    "missing": list,
    "characters": bool,
    "tagset": str,
    "alphabet": str,
    "simplify": bool,
}
"""The types of the reader options that change the values, as opposed to the layout, of a file."""

_ROLE_NAMES = {"y": "response", "sample_weight": "weights"}


@dataclass(frozen=True)
class Schema:
    """What a fitted estimator stores about the columns of its training data.

    Input without columns, such as sentences or a sinogram, has the empty schema.

    Parameters
    ----------
    columns : sequence of hashable, optional
        The names of the training columns, excluding those in `roles`. The columns of an array are
        named 0, 1, ....
    unused_columns : sequence of hashable, optional
        The subset of `columns` that the model ignores, such as identifiers.
    roles : mapping of str to str, optional
        For each argument of `fit` that referred to a column, such as `groups`, the column's name.
    column_roles : ColumnRoles, optional
        The `unused_columns` that are times, row numbers or identifiers, and the source of times.
    reader_options : mapping, optional
        The `REMEMBERED_READER_OPTIONS` with which the training file was read.
    covariate_columns : sequence of hashable, optional
        The `used_columns` that formulas read, and that are not modelled.
    """

    columns: Sequence[Hashable] = ()
    unused_columns: Sequence[Hashable] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    column_roles: ColumnRoles = field(default_factory=ColumnRoles)
    reader_options: Mapping[str, Any] = field(default_factory=dict)
    covariate_columns: Sequence[Hashable] = ()

    @classmethod
    def from_inputs(
        cls, inputs: FitInputs, used_columns: Collection[Hashable] | None = None
    ) -> Self:
        """Create the schema of training data.

        Parameters
        ----------
        inputs : FitInputs
        used_columns : collection of hashable, optional
            The columns that the model uses. By default, all of `inputs.table`.

        Returns
        -------
        Schema
        """
        columns = inputs.all_columns or inputs.table.columns
        used = set(inputs.table.columns if used_columns is None else used_columns)
        roles = {role: name for role, name in inputs.role_columns.items() if isinstance(name, str)}
        unused = [name for name in columns if name not in used]
        return cls(columns, unused, roles, inputs.column_roles)

    @property
    def time_index(self) -> TimeIndex | None:
        """The source of the times by which a sequence model sorts its rows."""
        return self.column_roles.time_index

    def with_reader_options(self, options: Mapping[str, Any]) -> Self:
        """Return the schema with those of `options` that are `REMEMBERED_READER_OPTIONS`."""
        remembered = {
            name: options[name] for name in REMEMBERED_READER_OPTIONS if options.get(name)
        }
        if codes := remembered.get("missing"):
            remembered["missing"] = [codes] if isinstance(codes, str) else list(map(str, codes))
        return replace(self, reader_options=remembered)

    def get_role_names(self) -> dict[Hashable, str]:
        """Return the role of every training column, as the summary shows it."""
        names: dict[Hashable, str] = dict.fromkeys(self.columns, "fitted")
        names |= dict.fromkeys(self.unused_columns, "not used") | dict(self.column_roles.excluded)
        names |= dict.fromkeys(self.covariate_columns, "covariate")
        if self.time_index is not None:
            names |= dict.fromkeys(self.time_index.parts, "time (orders the rows)")
        return names | {name: _ROLE_NAMES.get(role, role) for role, name in self.roles.items()}

    def match_inputs(self, inputs: FitInputs, estimator_name: str) -> FitInputs:
        """Prepare new data as the training data were; see `match_columns` and `apply_roles`."""
        if inputs.role_columns:
            inputs = inputs.restore_columns(self.used_columns)
        table = self.match_columns(inputs.table, estimator_name)
        if missing_codes := self.reader_options.get("missing"):
            table = mask_missing_codes(table, missing_codes)
        inputs = inputs if table is inputs.table else replace(inputs, table=table)
        return inputs.apply_roles(self.column_roles)

    @cached_property
    def used_columns(self) -> list[Hashable]:
        """The columns that the model uses, in training order."""
        unused = set(self.unused_columns)
        return [name for name in self.columns if name not in unused]

    @cached_property
    def has_names(self) -> bool:
        """Whether the columns have names other than their indices."""
        return _has_names(self.columns)

    @property
    def feature_names(self) -> list[str] | None:
        """`columns` if all are strings, as scikit-learn requires of feature names, else None."""
        names = [name for name in self.columns if isinstance(name, str)]
        return names if names and len(names) == len(self.columns) else None

    def match_columns(self, table: Table, estimator_name: str) -> Table:
        """Rename the columns of new data to the training columns.

        Columns are matched by name if both sides have names, and otherwise by position. A name
        that differs from an absent training column only in case matches that column. Without
        names, `table` may have either all the training columns or only the used ones.

        Parameters
        ----------
        table : Table
        estimator_name : str
            For the error message.

        Returns
        -------
        Table
            The same cells, in the same order. `Table.select` reports any absent column.

        Raises
        ------
        DataError
            If the columns are matched by position and their count differs.
        """
        table_has_names = _has_names(table.columns)
        if self.has_names and table_has_names:
            if renamed := match_names_ignoring_case(table.columns, self.columns):
                return replace(table, columns=[renamed.get(name, name) for name in table.columns])
            return table
        column_count = len(table.columns)
        # The integer labels of a frame identify its columns, unless they may be mere positions.
        if (
            table.is_frame
            and (self.has_names or table_has_names or column_count == len(self.columns))
            and set(self.used_columns).issubset(table.columns)
        ):
            return table
        for columns in (self.columns, self.used_columns):
            if column_count == len(columns):
                return table if columns == table.columns else replace(table, columns=columns)
        # scikit-learn's estimator checks require this wording.
        raise DataError(
            f"X has {column_count} features, but {estimator_name} is expecting "
            f"{len(self.used_columns)} features as input. Reshape your data to rows by columns."
        )

    def to_state(self) -> State:
        """Return the schema as the `schema` entry of a model file."""
        return {
            "columns": list(self.columns),
            "unused_columns": list(self.unused_columns),
            "roles": dict(self.roles),
            "column_roles": self.column_roles.to_state(),
            "reader_options": dict(self.reader_options),
        } | ({"covariate_columns": list(self.covariate_columns)} if self.covariate_columns else {})

    @classmethod
    def from_state(cls, state: object) -> Self:
        """Create the schema that `to_state` returned.

        Raises
        ------
        DataError
            If a field is missing or invalid.
        """
        columns, unused = (get_field(state, key, list) for key in ("columns", "unused_columns"))
        for key, names in (("columns", columns), ("unused_columns", unused)):
            if names:
                check_distinct(key, names)
        if not set(unused).issubset(columns):
            raise DataError("unused_columns must be a subset of columns")
        roles = get_field(state, "roles", dict)
        schema = cls(columns, unused, {role: get_field(roles, role, str) for role in roles})
        if "column_roles" not in cast(State, state):  # Format 1 has neither key.
            return schema
        column_roles = ColumnRoles.from_state(get_field(state, "column_roles"))
        if not set(column_roles.excluded).issubset(unused):
            raise DataError("the excluded columns must be a subset of unused_columns")
        options = get_field(state, "reader_options", dict)
        for name in options:
            if name not in REMEMBERED_READER_OPTIONS:
                raise DataError(f"reader_options has the unknown key {name!r}")
            get_field(options, name, REMEMBERED_READER_OPTIONS[name])
        if "missing" in options:
            get_list(options, "missing", str)
        if "covariate_columns" in cast(State, state):
            covariate_columns = get_distinct_values(state, "covariate_columns")
            schema = replace(schema, covariate_columns=covariate_columns)
        return replace(schema, column_roles=column_roles, reader_options=options)


def mask_missing_codes(table: Table, codes: Sequence[str]) -> Table:
    """Return a frame's table in which the cells that equal one of `codes` are missing."""
    if not table.is_frame:
        return table
    mask = table.values.isin([*codes, *map(float, filter(is_number, codes))])
    return replace(table, values=table.values.mask(mask)) if mask.to_numpy().any() else table


def match_names_ignoring_case(
    names: Collection[Any], expected_names: Iterable[Any]
) -> dict[Hashable, Hashable]:
    """Match each absent expected name to the one name that differs from it only in case.

    Parameters
    ----------
    names : collection of hashable
    expected_names : iterable of hashable

    Returns
    -------
    dict of str to str
        Maps an item of `names` to its expected name. Ambiguous matches are omitted.
    """
    expected = set(expected_names)
    unmatched = [name for name in names if name not in expected]
    renamed: dict[Hashable, Hashable] = {}
    for absent in sorted(expected.difference(names), key=str):
        matches = [name for name in unmatched if str(name).casefold() == str(absent).casefold()]
        if len(matches) == 1 and isinstance(absent, str) and isinstance(matches[0], str):
            renamed[matches[0]] = absent
    return renamed


def _has_names(columns: Sequence[Hashable]) -> bool:
    """Whether `columns` differ from 0, 1, .... The integer label of a single column is no name."""
    if len(columns) == 1:
        return isinstance(columns[0], str)
    return any(name != index for index, name in enumerate(columns))
