"""The columns that a command reads from a table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from softcount.data.column_names import TIME_HINTS, classify_name
from softcount.data.column_roles import infer_column_roles
from softcount.data.dates import classify_dates
from softcount.data.inputs import FitInputs
from softcount.data.table import to_table

_PROBE_SIZE = 200


@dataclass(frozen=True)
class ColumnRequest:
    """The columns to read from a table. Invalid cells in any other column are ignored.

    Attributes
    ----------
    columns : sequence of str
        The feature columns. If empty, every column is read.
    roles : mapping of str to str
        The column for each argument of `fit`, such as `groups`, `labels` or `sample_weight`.
    default_roles : mapping of str to str
        Roles that apply only if the table has the column.
    text_columns : collection of str
        Columns that must not be converted to numbers.
    optional_columns : sequence of str
        Read in addition to `columns`, if the table has them.
    includes_time : bool
        Whether to detect the time column of a sequence, and read it in addition to `columns`.
    """

    columns: Sequence[str] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    default_roles: Mapping[str, str] = field(default_factory=dict)
    text_columns: Collection[str] = ()
    optional_columns: Sequence[str] = ()
    includes_time: bool = False

    @property
    def typed_columns(self) -> list[str] | None:
        """The `interpret` option of `read_table` for this request."""
        if not self.columns:
            return None
        names = [
            *self.columns,
            *self.optional_columns,
            *self.roles.values(),
            *self.default_roles.values(),
        ]
        return [name for name in names if name not in self.text_columns]

    @property
    def depends_on_table(self) -> bool:
        """Whether `resolve_columns` reads its argument."""
        has_time = self.includes_time and self.columns
        return bool(self.default_roles or self.optional_columns or has_time)

    def find_untyped_times(self, frame: pd.DataFrame) -> list[str]:
        """Return the unrequested columns of `frame` that may be times with a decimal comma."""
        return [
            name
            for name in (frame.columns if self.includes_time and self.columns else ())
            if classify_name(name) in TIME_HINTS
            and frame[name].head(_PROBE_SIZE).astype(str).str.fullmatch(r"-?\d+,\d+").any()
        ]

    def resolve_columns(self, frame: pd.DataFrame) -> tuple[list[str], dict[str, str]]:
        """Return the required columns and the roles for a table, or for its first partition."""
        roles = {role: name for role, name in self.default_roles.items() if name in frame.columns}
        roles |= self.roles
        columns = [*self.columns, *roles.values()]
        columns += [name for name in self.optional_columns if name in frame.columns]
        if self.includes_time and self.columns and len(frame):
            columns += _find_time_columns(frame, columns, roles.get("groups"))
        return list(dict.fromkeys(columns)), roles


def find_decimal_names(frame: pd.DataFrame, roles: Mapping[str, str]) -> list[str]:
    """Return the columns of groups or labels that were read as fractions: 1.10 is not 1.1."""
    names = [roles[role] for role in ("groups", "labels") if roles.get(role) in frame.columns]
    return [name for name in names if frame[name].dtype.kind == "f" and (frame[name] % 1 > 0).any()]


def restore_text(numbers: pd.Series, texts: pd.Series) -> pd.Series:
    """Return `texts`, unless `numbers` have the same spelling. Missing cells remain missing."""
    texts = texts.where(numbers.notna())
    return numbers if texts.dropna().tolist() == list(map(str, numbers.dropna())) else texts


def _find_time_columns(frame: pd.DataFrame, columns: list[str], groups: str | None) -> list[str]:
    """The columns that order the rows of a sequence, even if they are not among `columns`."""
    names = [
        name
        for name in frame.columns
        if name in columns
        or classify_name(name) in TIME_HINTS
        or classify_dates(frame[name].iloc[:1].tolist())
    ]
    inputs = FitInputs.from_sequences(
        to_table(frame).select([*dict.fromkeys([*columns, *names])]), groups=groups
    )
    time_index = infer_column_roles(inputs.table, inputs.lengths).time_index
    return [] if time_index is None else list(map(str, time_index.parts))
